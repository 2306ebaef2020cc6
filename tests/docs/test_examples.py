"""The examples in the manual are run, or at least read by the code that users give them to."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest
import typer.main

from jobtrail.cli.commands import program
from jobtrail.health.rules import Rules
from jobtrail.ingest.formats.slurm.records import SACCT_COMMAND
from jobtrail.schemas.settings import Settings, load_settings

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(language, *names):
    pages = [ROOT / "docs" / name for name in names] or PAGES
    return [block for page in pages for block in re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())]


@pytest.mark.parametrize("query", blocks("sql"), ids=range(len(blocks("sql"))))
def test_each_query_finds_rows_in_the_demo(demo, query):
    assert demo.sql(query)


def test_each_command_and_flag_exists():
    lines = [line for block in blocks("sh") for line in block.splitlines() if line.startswith("jobtrail ")]
    assert lines
    for line in lines:
        words, command = shlex.split(line.partition(" -- ")[0], comments=True)[1:], typer.main.get_command(program())
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        flags = {word.partition("=")[0] for word in words if word.startswith("--")}
        assert flags <= {flag for parameter in command.params for flag in parameter.opts}, line


def test_the_sacct_command_is_the_one_that_errors_suggest():
    shown = [" ".join(block.replace("\\\n", "").split()) for block in blocks("sh") if " sacct " in block]
    assert len(shown) == 2
    assert all(SACCT_COMMAND in block for block in shown)


def test_the_settings_are_accepted(site):
    pages = "access.md alerts.md checks.md node-names.md remediation.md runs.md write-back.md"
    pages += " feeds/job-output.md feeds/logs.md"
    examples = [
        *blocks("toml", *pages.split()),
        blocks("toml", "feeds/metrics.md")[0],
    ]
    assert all(load_settings(site.file("example.toml", [text])) != Settings() for text in examples)


def test_the_example_configuration_works_with_every_line_uncommented(site):
    text = re.sub(r"(?m)^# (?=\w+ = )", "", (ROOT / "deploy/jobtrail.toml").read_text())
    assert load_settings(site.file("example.toml", [text])).kafka.username == "jobtrail"
    assert set(Settings.model_fields) - set(tomllib.loads(text)) == {"checks", "log_fields"}


def test_the_site_rules_load(site):
    examples = blocks("toml", "signatures.md")
    reasons, metrics = ("".join(one for one in examples if table in one) for table in ("[[reason]]", "[metric."))
    rules = Rules([site.file("signatures.toml", [reasons])], [site.file("metrics.toml", [metrics])])
    assert rules.aliases["site_gpu_milliwatts"] == ("power", 0.001)


def test_the_steps_for_adding_a_signature_change_the_verdict(site):
    times = {"time": "2026-11-03T09:14:10Z", "startTime": "2026-11-03T08:00:00Z"}
    ended = {"type": "JobEnd", "jobIdList": [4711], "status": "FAILED", "nodes": "gpu-007", **times}
    site.feed(ended, blocks("text", "add-a-signature.md")[0].strip())
    assert site.json("jobs")[0]["cause"] != "storage"
    signature, setting = blocks("toml", "add-a-signature.md")
    site.configure(setting.replace("/etc/jobtrail/signatures.toml", str(site.file("signatures.toml", [signature]))))
    site.run("rebuild")
    assert "Weka I/O is stuck" in site.run("events", "--node", "gpu-007").out
    assert site.json("jobs")[0]["cause"] == "storage"


def test_the_event_feed_example_gives_a_verdict(site):
    site.feed(*blocks("json", "feeds/events.md")[0].splitlines())
    assert [(job["cause"], job["culprit_node"]) for job in site.json("jobs")] == [("node_lost", "gpu-002")]


def test_the_readme_shows_real_output(demo):
    shown = blocks("console")[0].partition("\n")[2]
    assert shown.split() == demo.run("explain", 5149, "--timezone", "UTC").out.split()


def test_each_link_leads_somewhere():
    for page in PAGES:
        for target, _, anchor in (
            link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text())
        ):
            path = page.parent / target if target else page
            assert path.exists(), (page, target)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
                assert anchor in {re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings}, (
                    page,
                    anchor,
                )
