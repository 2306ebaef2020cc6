"""What somebody meets in the first hour."""

import json

import pytest
from typer.testing import CliRunner

from jobtrail.cli.commands import app
from tests.support.messages import end, start


def test_init_ends_with_the_next_commands_on_lines_of_their_own(site, monkeypatch):
    monkeypatch.setenv("PATH", "")
    told = site.run("init", "--out", site.folder / "new.toml").out
    assert "\n\nThe step that would add most: Run jobtrail on a host" in told
    assert "\n\nWrote " in told


def test_a_timeline_is_written_in_the_format_that_its_name_says(site):
    site.feed(start(1, 0), end(1, 9))
    for name in ("1.JSON", "1.txt"):
        site.run("timeline", 1, "--out", site.folder / name)
    assert json.loads((site.folder / "1.JSON").read_text())["job_id"] == 1
    assert (site.folder / "1.txt").read_text().startswith("# Job 1")


def test_a_misspelt_destination_is_not_taken_for_one_with_nothing_to_retry(site):
    assert "no destination is named 'opertors'" in site.run("notify", "retry", "opertors", expect=2).err


@pytest.mark.parametrize(
    ("group", "sentence"),
    [
        ((), "Run the service: read the sources, correlate, and serve the dashboards."),
        (("node",), "its GPUs, faults and checks, and the jobs that it killed."),
    ],
)
def test_help_lists_commands_in_whole_sentences(group, sentence):
    listed = CliRunner().invoke(app, [*group, "--help"]).output
    assert sentence in " ".join(listed.partition("Commands:")[2].split())
