"""The watcher, with real files and made-up answers from Slurm."""

import json
import os
import pickle
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from jobtrail.collect.output import following, watcher
from jobtrail.collect.output.attempt import read_output
from jobtrail.collect.output.file_server import Owner
from jobtrail.collect.output.jobs import BatchJob, accounted_jobs
from jobtrail.collect.output.path_patterns import batch_paths
from jobtrail.schemas.judging_settings import OutputSettings
from jobtrail.schemas.settings import Settings
from tests.support.flight import dump, entry

ME = Owner(os.geteuid(), os.getegid(), "ann")


def ago(seconds):
    return datetime.now(UTC).replace(microsecond=0) - timedelta(seconds=seconds)


def write(path, text, age=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(text)
    if age:
        os.utime(path, (ago(age).timestamp(),) * 2)


@pytest.fixture
def job(folder):
    return BatchJob(job_id=4711, owner=ME, work_dir=str(folder), start=ago(600), restarts=0)


@pytest.fixture
def out(folder):
    return folder / "slurm-4711.out"


def watching(reader, **collect):
    running = watcher.Watcher(Settings(collect={"output_seconds": 0} | collect), "c", reader)

    def look(*jobs, accounted=None):
        """For each digest that is sent, its lines and then its problem."""
        messages = [json.loads(part) for parts in running.look(jobs, accounted).values() for part in parts]
        return [
            [*(line["text"] for line in one.get("lines", ())), *filter(None, [one.get("problem")])] for one in messages
        ]

    return look


@pytest.fixture
def look(reader, monkeypatch):
    monkeypatch.setattr(watcher, "_BYTES_PER_SECOND", float("inf"))
    return watching(reader)


@pytest.mark.parametrize(
    ("fields", "paths"),
    [
        ({}, ["/w/slurm-14.out"]),
        ({"array": (10, 3), "stdout": "/w/slurm-14.out", "stderr": "/w/slurm-14.out"}, ["/w/slurm-10_3.out"]),
        ({"stdout": "l/%x-%4j.out", "stderr": "/e/%u/%J.%s"}, ["/w/l/a%j-0014.out", "/e/ann/14.batch"]),
        ({"stdout": "%N-%n-%t-%a-%A-%%j-%q-%r"}, ["/w/n1-0-0-4294967294-14-%j-%q-2"]),
        ({"array": (10, 23), "stdout": "%A_%3a_%b_%20j"}, ["/w/10_023_3_0000000014"]),
        ({"stdout": "%S", "sluid": "s8FXJCCS3F9Z00"}, ["/w/s8FXJCCS3F9Z00"]),
        ({"stdout": "%S"}, ["/w/%S"]),
        ({"stdout": "e\\%j.err"}, ["/w/e%j.err"]),
    ],
)
def test_patterns_expand_as_slurm_expands_them(fields, paths):
    job = BatchJob(job_id=14, owner=ME, work_dir="/w", name="a%j", batch_host="n1.lab", restarts=2, **fields)
    assert batch_paths(job) == paths


def test_only_growth_is_sent_and_secrets_are_masked(look, job, out):
    assert look(job) == []
    write(out, "one\nWANDB_API_KEY=0123")
    assert look(job) == [["one", "WANDB_API_KEY=[masked]"]]
    assert look(job) == []
    write(out, "456789\nthree\n")
    assert look(job) == [["one", "WANDB_API_KEY=[masked]", "three"]]


def test_a_running_job_is_sent_seldom_and_its_end_at_once(reader, job, out):
    look = watching(reader, output_seconds=3600)
    write(out, "one\n")
    assert look(job) == [["one"]]
    write(out, "two\n")
    assert look(job) == []
    assert look(replace(job, state="FAILED", end=ago(0))) == [["one", "two"]]


@pytest.mark.parametrize(("truncates", "second"), [(True, "second, and longer"), (True, "first"), (False, "second")])
def test_each_attempt_of_a_requeued_job_gets_its_own_lines(look, job, out, truncates, second):
    write(out, "first\n", age=200)
    assert look(job) == [["first"]]
    look(replace(job, state="PENDING", start=None))
    if truncates:
        out.write_text("")
    write(out, f"{second}\n")
    assert look(replace(job, start=ago(1), restarts=1)) == [[second]]


def test_a_truncation_after_the_end_was_read_takes_nothing_away(look, job, out):
    write(out, "first\n")
    waiting = replace(job, state="PENDING", start=None)
    assert look(waiting) == [["first"]]
    out.write_text("second\n")
    assert look(waiting) == []


def test_an_attempt_whose_end_was_missed_says_so(look, job, out):
    write(out, "first\n")
    look(job)
    out.write_text("second\n")
    assert look(replace(job, start=ago(1), restarts=1)) == [["first", watcher.RESTARTED], ["second"]]


def test_what_an_earlier_job_left_in_the_file_is_not_this_ones(look, job, out):
    write(out, "old\n", age=5000)
    assert look(job) == []
    write(out, "new\n")
    assert look(job) == [["new"]]


def test_what_a_later_job_wrote_to_the_file_is_not_this_ones(look, job, folder):
    first, second = replace(job, stdout="log"), replace(job, stdout="log", job_id=4712, start=ago(1))
    write(folder / "log", "first\n")
    look(first)
    (folder / "log").write_text("second\n")
    assert look(replace(first, state="FAILED", end=ago(2)), second) == [["first", following.OVERWRITTEN], ["second"]]


def test_a_failed_job_that_only_accounting_knows_is_read_once(look, job, out):
    write(out, "boom\n", age=400)
    over = replace(job, state="FAILED", end=ago(400))
    assert [look(accounted=[over]) for _ in range(2)] == [[["boom"]], []]


def test_too_large_a_backlog_loses_its_middle_and_says_so(look, job, out, monkeypatch):
    monkeypatch.setattr(following, "MAX_BACKLOG_BYTES", 400)
    monkeypatch.setattr(following, "CHUNK_BYTES", 100)
    write(out, "first\n" + "filler\n" * 500 + "last\n")
    [lines] = look(job)
    assert (lines[0], lines[-2], len(lines) < 50) == ("first", "last", True)
    assert "too much to catch up on" in lines[-1]


def found(job, reader):
    files = read_output(job, reader, OutputSettings())
    return {file.path.removeprefix(job.work_dir + "/"): file for file in files}


def test_the_files_of_steps_and_ranks_are_found_and_other_jobs_are_not(job, reader, folder):
    own = {"slurm-4711.out", "slurm-4711.0.out", "step_4711_2.err", "run-4711/x_1/attempt_0/1/stderr.log"}
    for name in (
        *own,
        "slurm-47110.out",
        "slurm-12.4711.out",
        "rank-4711.log",
        "c4711.out",
        "data-4711.csv",
        "x-4711.err/a.pt",
    ):
        write(folder / name, "x\n")
    write(folder / "old-4711.log", "x\n", age=5000)
    assert found(job, reader).keys() == own


@pytest.mark.parametrize("array", [None, (4700, 3)])
def test_a_size_or_a_hash_that_begins_with_the_jobs_id_is_not_the_id(job, reader, folder, array):
    for name in ("run-4711/a.log", "llama-4711b/a.log", "slurm-4711ggy/a.log", "4711fe9c.log", "steps_4711K.log"):
        write(folder / name, "a line\n")
    assert {name for name in found(replace(job, array=array), reader) if ".log" in name} == {"run-4711/a.log"}


def test_an_arrays_last_task_has_the_arrays_id_but_not_its_other_files(job, reader, folder):
    for name in ("slurm-4711_1.out", "slurm-4711_2.out", "a-4711_1.err", "a-4711_2.err", "a-4711_20.err"):
        write(folder / name, "x\n")
    assert found(replace(job, array=(4711, 2)), reader).keys() == {"slurm-4711_2.out", "a-4711_2.err"}


def test_accounting_gives_the_patterns_of_steps(site, job, reader, folder, monkeypatch):
    start = int(job.start.timestamp())
    rows = [
        f"4711|4711|{ME.uid}|{ME.gid}|ann|{start}|Unknown|n[1-2]|two\\nlines|{folder}|main.txt||RUNNING",
        f"4711.batch|4711.batch||||{start}|Unknown|n1|batch||||RUNNING",
        f"4711.0|4711.0||||{start}|Unknown|n[1-2]|a||{folder}/%N/%J-%2t|none|RUNNING",
        f"4712|4712|{ME.uid}|{ME.gid}|ann|{start}|Unknown|n1|interactive|{folder}|||RUNNING",
    ]
    answer = "\\n".join(f"{row}|" for row in rows)
    script = f"printf '%b\\n' '{answer}' | sed \"s/|/${{3#*=}}/g\""
    site.file("sacct", ["#!/bin/sh", script]).chmod(0o755)
    monkeypatch.setenv("PATH", f"{site.folder}:{os.environ['PATH']}")
    [accounted] = accounted_jobs("25.05.1")
    assert (accounted.name, accounted.owner, accounted.is_over) == ("two\nlines", ME, False)
    for name in ("main.txt", "n2/4711.0-03", "n2/4712.0-03"):
        write(folder / name, "x\n")
    files = found(accounted, reader)
    assert {path: (file.node, file.task) for path, file in files.items()} == {
        "main.txt": ("", None),
        "n2/4711.0-03": ("n2", 3),
    }


def test_dumps_with_no_job_id_count_only_after_a_timeout_and_if_they_are_of_this_jobs_time(job, reader, folder, out):
    (folder / "outputs/comm_traces").mkdir(parents=True)
    for rank, age in enumerate((10, 5000)):
        data = dump([entry(1, time_created_ns=int(ago(age).timestamp()) * 10**9)])
        (folder / f"outputs/comm_traces/rank_{rank}").write_bytes(pickle.dumps(data))
    write(out, "fine\n")
    assert len(found(job, reader)) == 1
    write(out, "[Rank 0] Watchdog caught collective operation timeout\n")
    assert [(file.rank, bool(file.flight), file.problem) for file in list(found(job, reader).values())[1:]] == [
        (0, True, ""),
        (1, False, "it is the dump of a job that began earlier"),
    ]
