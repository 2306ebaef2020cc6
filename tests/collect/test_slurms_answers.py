"""Answers that only newer releases of Slurm give, or that take a live cluster too long."""

import os
from datetime import UTC, datetime

import pytest

from jobtrail.collect.accounting import as_source_errors
from jobtrail.collect.output import jobs
from jobtrail.recovery import requeueing, write_back
from jobtrail.schemas.errors import OverLimitError, SlurmError, SourceError
from tests.support.messages import end, start, xid


def restarted_once(monkeypatch, state, end):
    row = f"7|7|N/A|N/A|5|5|ann|{state}|1800000000|{end}|1|n/a|1|a|/w|%S.out|(null)|s8FXJCCS3F9Z00|\n"

    def squeue(*_, environment):
        return row.replace("|", environment["SQUEUE_FORMAT2"].rpartition(":")[2]).encode()

    monkeypatch.setattr("jobtrail.clients.slurm.slurm", squeue)
    [job] = jobs.queued_jobs()
    return job


@pytest.mark.parametrize(
    ("state", "end", "is_over"),
    [("EXPEDITING", 1800000600, True), ("COMPLETING", 1800000600, False), ("COMPLETING", "NONE", False)],
)
def test_the_forecast_start_of_a_requeued_job_is_no_new_attempt(monkeypatch, state, end, is_over):
    job = restarted_once(monkeypatch, state, end)
    assert (job.start, job.end, job.restarts, job.is_over, job.sluid) == (None, None, 0, is_over, "s8FXJCCS3F9Z00")


def test_a_completing_job_that_has_ended_keeps_its_start(monkeypatch):
    job = restarted_once(monkeypatch, "COMPLETING", 1800000433)
    assert (job.start.timestamp(), job.restarts) == (1800000000, 1)


@pytest.mark.parametrize(("version", "sluid"), [("25.05.3", ""), ("25.11.0", "SLUID"), ("26.05.1", "OriginalSLUID")])
def test_accounting_is_asked_for_the_sluid_that_names_the_files(monkeypatch, version, sluid):
    def sacct(*words):
        options = dict(word.split("=", 1) for word in words if "=" in word)
        rows = ({"JobIDRaw": step, "UID": "5", "GID": "5"} for step in ("7", "7.batch"))
        names = options["--format"].split(",")
        lines = ("".join(row.get(name, name) + options["--delimiter"] for name in names) for row in rows)
        return os.fsencode("\n".join(lines) + "\n")

    monkeypatch.setattr("jobtrail.clients.slurm.slurm", sacct)
    assert [job.sluid for job in jobs.accounted_jobs(version)] == [sluid]


def test_a_heterogeneous_job_is_requeued_whole_and_each_component_keeps_its_exclusions(monkeypatch):
    row = {"id": "101", "state": "RUNNING", "start": "2000", "priority": "9", "comment": "jobtrail.requeue"}
    commands = []

    def run(command, *words):
        commands.extend([" ".join(words)] * (command == "scontrol"))
        return b"100|100+0|c1|\n101|100+1|c2|c4\n102|102|c5|\n"

    monkeypatch.setattr(requeueing, "formatted", lambda *_: [row])
    monkeypatch.setattr(requeueing, "slurm", run)
    job = requeueing.opted_in()[101]
    requeueing.requeue(job, ["c3"])
    assert job.required == {"c4"}
    assert commands == [
        "requeuehold 100",
        "update JobId=100+0 ExcNodeList=c[1,3]",
        "update JobId=100+1 ExcNodeList=c[2-3]",
        "release 100",
    ]


def comment_targets(monkeypatch, *records):
    """For an attempt of job 100 that ran from second 2000 to second 3000."""
    rows = [dict(zip(("jobidraw", "jobid", "submit", "admincomment"), one, strict=True)) for one in records]
    commands = []
    monkeypatch.setattr(write_back, "accounted", lambda *_: rows)
    monkeypatch.setattr(write_back, "slurm", lambda *words: commands.extend(words))
    write_back.set_comment("c", 100, *(datetime.fromtimestamp(second, UTC) for second in (2000, 3000)), "line")
    return [word for word in commands if word.startswith("jobid=")]


@pytest.mark.parametrize(("own", "other"), [("100_7", "100_0"), ("100+0", "100+1")])
def test_a_comment_goes_to_one_part_of_a_job_only(monkeypatch, own, other):
    assert comment_targets(monkeypatch, ("101", other, "1000", "JS1:x"), ("100", own, "1000", "")) == [f"jobid={own}"]


def test_a_comment_does_not_go_to_the_next_attempt(monkeypatch):
    first, resized, requeued = (("100", "100", submit, "") for submit in ("1000", "2500", "3000"))
    assert comment_targets(monkeypatch, first, resized) == ["jobid=100"]
    with pytest.raises(write_back.DeclinedError, match="requeued"):
        comment_targets(monkeypatch, first, requeued)


@pytest.mark.parametrize(
    ("said", "outcome"),
    [
        ("Unable to connect to database", "try again"),
        ("Rate limit exceeded, please retry momentarily", "try again"),
        ("Slurm backup controller in standby mode", "try again"),
        ("Message receive failure", "try again"),
        ("Too wide of a date range in query", "ask for less"),
        ("Insane message length", "ask for less"),
        ("Access/permission denied", "give up"),
    ],
)
def test_what_is_done_about_each_of_slurms_errors(said, outcome):
    with pytest.raises((SourceError, OverLimitError)) as caught, as_source_errors():
        raise SlurmError(f"sacct: error: {said}")
    error = caught.value
    assert (
        "ask for less" if isinstance(error, OverLimitError) else "try again" if error.passing else "give up"
    ) == outcome


def test_pull_stores_the_nodes_other_names_and_their_switches_once(site, monkeypatch):
    answers = {
        "nodes": "NodeName=n1 Arch=x86_64\n   NodeAddr=n1 NodeHostName=rack7-a\n   State=IDLE ThreadsPerCore=1\n",
        "jobs": "No jobs in the system\n",
        "topology": "SwitchName=leaf1 Level=0 LinkSpeed=1 Nodes=n1\n",
    }

    def scontrol(*words):
        if "--json" in words or words[-1] not in answers:
            raise SlurmError("unrecognized option")
        return answers[words[-1]].encode()

    monkeypatch.setattr("jobtrail.collect.queries.slurm", scontrol)
    monkeypatch.setattr("jobtrail.collect.queries.controller_config", lambda: {"ClusterName": "c"})
    site.feed(start(1, 0), xid("rack7-a", 8.9, 79), end(1, 9))
    for _ in range(2):
        site.run("pull", "--slurm", "--since", "1h")
    assert site.json("jobs")[0]["culprit_node"] == "n1"
    assert site.sql("SELECT name FROM switch_facts") == [{"name": "leaf1"}]
