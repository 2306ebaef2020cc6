"""What somebody meets in the first hour."""

import json

import pytest
from typer.testing import CliRunner

from jobtrail.cli import demo
from jobtrail.cli.commands import program
from jobtrail.schemas.settings import Settings
from jobtrail.web import pages
from jobtrail.web.page_filter import make_filter
from jobtrail.web.render import render_page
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
    listed = CliRunner().invoke(program(), [*group, "--help"]).output
    assert sentence in " ".join(listed.partition("Commands:")[2].split())


@pytest.mark.parametrize(("arguments", "advised"), [((), "FILE"), ((4711,), "FILE"), ((4711, "a b.log"), "'a b.log'")])
def test_why_with_no_slurm_says_that_a_file_is_enough(site, monkeypatch, arguments, advised):
    monkeypatch.setenv("PATH", "")
    assert site.run("why", *arguments, expect=2).err.endswith(f"try: jobtrail why {advised}\n")


def test_a_file_with_no_times_is_not_said_to_have_run_for_no_time(site):
    assert "\nFAILED at " in site.run("why", site.file("train.log", ["KeyError: 'batch'"])).out


def test_explain_sends_a_file_to_why(site):
    file = site.file("slurm-7.out", ["KeyError: 'batch'"])
    assert site.run("explain", file, expect=2).err.endswith(f"try: jobtrail why {file}\n")


def test_explain_takes_an_id_for_a_job_even_if_a_file_has_that_name(site, monkeypatch):
    site.feed(start(1, 0), end(1, 9))
    monkeypatch.chdir(site.file("1", []).parent)
    assert site.run("explain", 1).out.startswith("Job 1")


@pytest.mark.parametrize(
    ("started", "on_path", "advised"),
    [(".venv/bin/jobtrail", False, ".venv/bin/jobtrail"), ("/opt/bin/jobtrail", True, "jobtrail")],
)
def test_the_demo_suggests_a_command_that_the_shell_can_find(site, monkeypatch, started, on_path, advised):
    site.file("jobtrail", []).chmod(0o755)
    monkeypatch.setenv("PATH", str(site.folder) if on_path else "")
    monkeypatch.setattr("sys.argv", [started, "demo"])
    assert demo._program() == advised


def rendered(site, page):
    with site.database() as database:
        return render_page(page, make_filter(database, Settings(), {}, page.path))


def test_a_small_loss_is_not_shown_as_none(site):
    site.feed(start(1, 0, gpuCount=1), end(1, 1))
    assert ">&lt; 0.1<" in rendered(site, pages.JOB_RCA)


def test_cluster_health_says_how_quiet_differs_from_silent(site):
    assert "A silent one has stopped reporting" in rendered(site, pages.CLUSTER_HEALTH)


def test_a_job_that_did_not_fail_is_not_said_to_fail_again(site):
    site.feed(start(1, 0), end(1, 5, "COMPLETED"), start(2, 0, "n2"), end(2, 5, "CANCELLED"))
    told = [site.run(*command, job).out for job in (1, 2) for command in (["explain"], ["timeline", "--format", "md"])]
    assert [text for text in told if "fail again" in text] == []
    assert "cancelled, cancelled" not in site.run("jobs").out
