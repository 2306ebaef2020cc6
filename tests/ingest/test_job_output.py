"""From a job's files, through `ingest` and the store, to what each attempt's verdict is given."""

import gzip
import json
import os
import random
import subprocess

import pytest

from jobtrail.ingest.formats.file_options import options_for_file
from jobtrail.output.digest.messages import as_messages
from jobtrail.output.file_names import job_by_likely_name, job_by_slurms_name, named_file
from jobtrail.schemas.output import OutputFile, OutputLine, Progress, ProgressKind
from jobtrail.schemas.settings import SourceOptions
from jobtrail.store import job_output
from tests.support.messages import at, end, log, start
from tests.support.output import output_of, texts_of


def written(site, name, lines, minutes=9):
    (site.folder / name).parent.mkdir(parents=True, exist_ok=True)
    path = site.file(name, lines)
    os.utime(path, (at(minutes).timestamp(),) * 2)
    return path


@pytest.fixture
def job(site):
    site.feed(start(4711, 0, "n[1-2]"), end(4711, 9))


@pytest.fixture
def requeued(site):
    site.feed(start(4711, 0), end(4711, 9, "REQUEUED"), start(4711, 20), end(4711, 31))


@pytest.mark.parametrize(
    ("name", "sure", "likely"),
    [
        ("logs/slurm-4711.out", "4711", None),
        ("slurm-10_2.err.gz", "10_2", None),
        ("slurm-4711.0.out", "4711", None),
        ("slurm-004711-gpu-001.out", "4711", None),
        ("llama-70b-4711.out", None, "4711"),
        ("run_2_4711_3.err", None, "4711_3"),
        ("train.o4711", None, "4711"),
        ("slurmd-4711.log", None, None),
        ("train.out", None, None),
    ],
)
def test_the_job_in_a_name(name, sure, likely):
    assert job_by_slurms_name(name) == sure
    assert sure or job_by_likely_name(name) == likely


@pytest.mark.parametrize(
    ("path", "place"),
    [
        ("/l/none_x1/attempt_2/3/stderr.log", {"restart": 2, "local_rank": 3}),
        ("/l/1/rank.03/stdout", {"rank": 3}),
        ("/l/out.prterun-n1-77@1.12.err", {"rank": 12}),
        ("/l/rsl.error.0017", {"rank": 17}),
        ("/l/train_rank5.log.gz", {"rank": 5}),
        ("/l/local_rank_5.log", {"local_rank": 5}),
        ("/l/node_rank1.log", {"task": 1}),
        ("/l/lora_rank16/slurm-5.out", {}),
        ("/l/frank1.log", {}),
    ],
)
def test_the_writer_in_a_path(path, place):
    assert named_file(path) == OutputFile(path=path, **place)


def test_a_file_arrives_whole_and_masked_before_or_after_its_job(site):
    path = written(site, "slurm-4711.out", ["HF_TOKEN=abcdef123456", "", "ValueError: no"])
    site.ingest(path, timezone="Europe/Berlin")
    site.feed(start(4711, 0), end(4711, 9))
    lines = OutputLine(1, "HF_TOKEN=[masked]"), OutputLine(2, ""), OutputLine(3, "ValueError: no")
    expected = OutputFile(path=str(path), lines=lines, line_count=3, modified=at(9), zone="Europe/Berlin")
    assert output_of(site, 4711) == [[expected]]


def test_another_name_is_a_stated_guess_or_needs_the_flag(site, job):
    assert "output of job 4711" in site.run("ingest", written(site, "train-4711.err", ["one"])).err
    assert "--job" in site.run("ingest", written(site, "train.log", ["two"]), expect=2).err
    site.run("ingest", site.folder / "train.log", "--job", 4711)
    site.run("ingest", written(site, "syslog-4711.out", [log("n1", 1, "hello")]))
    assert texts_of(site, 4711) == [[["two"], ["one"]]]


@pytest.mark.parametrize(
    "layout",
    [
        "2026-03-02 10:15:07,412 INFO %s",
        "2026-03-02T10:15:07Z INFO trainer: %s",
        "2026-03-02 10:15:07,412 - trainer - INFO - %s",
        "\x1b[32m2026-03-02 10:15:07.412\x1b[0m | INFO | %s",
        "2026-03-02 10:15:07 trainer INFO: %s",
        "2026-03-02 10:15:07 epoch 1: %s",
        "Mar 02 10:15:07 %s",
        "[2026-03-02 10:15:07,412] [INFO] [engine.py:7:load] %s",
        "[rank0]: %s",
        "{'loss': 1.2, 'note': '%s'}",
    ],
)
@pytest.mark.parametrize(
    "banner", [[], ["starting"], ["nodes 4"], ["SLURM_NNODES=4 SLURM_NTASKS=8"], ["starting", "\0"]]
)
def test_output_under_a_likely_name_is_not_taken_for_a_feed(layout, banner):
    head = "\n".join([*banner, *[layout % "loading the data"] * 3]).encode()
    assert options_for_file("train-4711.out", head, SourceOptions()).format == "job-output"


@pytest.mark.parametrize(
    "head",
    [
        "-- Boot 1 --\n" + "Mar 02 10:15:07 n1 kernel: hello\n" * 2,
        "[2026-03-02T10:15:07.412] sched: Allocate JobId=7 NodeList=n1",
        "JobID|State|Start|End\n7|FAILED|2026-03-02T10:15:07|2026-03-02T10:16:07\n",
        json.dumps(start(7, 0)),
        json.dumps([start(7, 0)], indent=2),
    ],
)
def test_a_feed_under_such_a_name_stays_a_feed(head):
    assert options_for_file("saved-20260302.out", head.encode(), SourceOptions()).format is None


def test_a_later_reading_or_a_copy_replaces_the_earlier_in_any_order(site, job):
    whole = written(site, "copy/slurm-4711.out", ["one", "two", "three"])
    packed = site.folder / "slurm-4711.out.gz"
    packed.write_bytes(gzip.compress(whole.read_bytes()))
    site.ingest(whole, packed, whole, written(site, "slurm-4711.out", ["one", "tw"], minutes=5))
    site.ingest(written(site, "copy/slurm-4711.out", ["one"], minutes=1))
    assert texts_of(site, 4711) == [[["one", "two", "three"]]]


def test_namesakes_from_different_nodes_are_all_kept(site, job):
    files = [written(site, f"{node}/attempt_0/0/stderr.log", ["same"]) for node in ("n1", "n2")]
    files += [written(site, "a/out.log", ["same", "a"]), written(site, "b/out.log", ["same", "b"])]
    site.run("ingest", *files, "--job", 4711)
    [found] = output_of(site, 4711)
    assert [(file.node, file.local_rank) for file in found] == [("", None), ("", None), ("n1", 0), ("n2", 0)]


def test_one_file_named_after_a_node_is_not_that_nodes_alone(site, job):
    site.run("ingest", written(site, "slurm-4711-n1.out", ["hello"]), "--node", "n2")
    assert output_of(site, 4711)[0][0].node == ""


def test_each_attempt_keeps_the_file_that_it_wrote(site, requeued):
    site.ingest(written(site, "slurm-4711.out", ["first"], minutes=9))
    site.ingest(written(site, "slurm-4711.out", ["second"], minutes=31))
    assert texts_of(site, 4711) == [[["first"]], [["second"]]]


@pytest.mark.parametrize("clock", ["10:09:01", "15:54:01"])
def test_a_file_that_attempts_appended_to_is_taken_apart_in_any_zone(site, requeued, clock):
    stop = f"slurmstepd: error: *** JOB 4711 ON n1 CANCELLED AT 2026-03-02T{clock} DUE TO JOB REQUEUE ***"
    first = ["first", stop, "srun: Job step aborted"]
    site.ingest(written(site, "slurm-4711.out", [*first, "second"], minutes=31))
    assert texts_of(site, 4711) == [[first], [["second"]]]


def test_a_large_file_keeps_its_error_and_the_sites_own_progress(site, job):
    site.configure("[output]\nprogress = ['sweep (?P<step>\\d+) done']")
    lines = [f"sweep {n} done" if n % 100 == 0 else f"reading shard {n} of the training set" for n in range(60_000)]
    lines[30_001] = "OSError: [Errno 5] Input/output error"
    [report] = site.ingest(written(site, "slurm-4711.out", lines))
    [[file]] = output_of(site, 4711)
    assert (report["stored"], report["skipped"]) == (len(file.lines), 60_000 - len(file.lines))
    assert len(file.lines) < 1000
    assert OutputLine(30_002, lines[30_001]) in file.lines
    assert OutputLine(30_001, "sweep 30000 done", progress=Progress(ProgressKind.STEP, 30_000)) in file.lines


@pytest.mark.parametrize("pattern", ["(", "x*", "(?<=x)y"])
def test_a_bad_pattern_is_refused_by_name(site, pattern):
    site.configure(f"[output]\nprogress = ['{pattern}']")
    assert "output.progress.0" in site.run("jobs", expect=2).err


def test_a_cut_off_archive_keeps_its_beginning_and_says_so(site, job):
    packed = gzip.compress("".join(f"line {n**5}\n" for n in range(40_000)).encode())
    (site.folder / "slurm-4711.out.gz").write_bytes(packed[:-200])
    assert "cannot be read to its end" in site.run("ingest", site.folder / "slurm-4711.out.gz", expect=2).err
    [[file]] = output_of(site, 4711)
    assert 35_000 < file.line_count < 40_000
    assert "cannot be read to its end" in file.problem


def test_standard_input_is_another_file_each_time(site, job):
    for text in (b"one\n", b"two\n"):
        with site.process("ingest", "-", "--job", 4711, stdin=subprocess.PIPE) as child:
            child.communicate(text, 60)
    assert sorted(texts_of(site, 4711)[0]) == [["one"], ["two"]]


def digest(count, minutes, **fields):
    lines = tuple(OutputLine(number, f"{minutes}" * 4000) for number in range(1, count + 1))
    messages = as_messages(OutputFile(path="/a", lines=lines, **fields), "4711", at(minutes), 4001 * count)
    return list(map(json.loads, messages))


def test_parts_join_in_any_order_and_a_missing_one_shows(site, job):
    old, new = digest(500, 1), digest(300, 2)
    assert (len(old), len(new)) == (5, 3)
    assert max(len(json.dumps(part)) for part in old) < 1_000_000
    site.feed(*new[:2])
    assert output_of(site, 4711)[0][0].problem == job_output.INCOMPLETE
    site.feed(*random.Random(0).sample(old + new, 8), *digest(0, 3, problem="it is gone"))
    [[file]] = output_of(site, 4711)
    assert ([line.text[0] for line in file.lines], file.problem) == (["2"] * 300, "")


def test_forgetting_a_job_removes_its_output(site, job):
    site.ingest(written(site, "slurm-4711.out", ["one"]), written(site, "slurm-4712.out", ["two"]))
    with site.database() as database:
        job_output.forget(database, [(4711, None)], [])
        assert job_output.count_stored(database, [(4711, None), (4712, None)], []) == {(4712, None): 1}
