"""`why` on output files alone, with no Slurm."""

import bz2
import gzip
import lzma
import pickle
import subprocess
import sys

import pytest

from tests.support import recordings
from tests.support.flight import dump, entry

FAILED = recordings.DATA / "failures/first/accelerate-rich-ecc/slurm-8005.out"


@pytest.fixture(autouse=True)
def _no_slurm(monkeypatch):
    monkeypatch.setenv("PATH", "")


def test_a_file_gets_a_verdict_that_says_what_was_not_seen(site):
    told = site.run("why", FAILED).out
    assert "infrastructure: gpu_memory, ecc_uncorrectable  (medium confidence)" in told
    assert "rank 13 on c105-012" in told
    assert "Only the output was read" in told


def test_any_name_and_a_compressed_copy_give_the_same_root_line(site):
    copy = site.folder / "pasted text.gz"
    copy.write_bytes(gzip.compress(FAILED.read_bytes()))
    [original], [copied] = site.json("why", FAILED), site.json("why", copy)
    assert copied["verdict"]["root_line"] == original["verdict"]["root_line"]


def test_output_that_was_pasted_from_a_web_page_gets_the_same_verdict(site):
    [original] = site.json("why", FAILED)
    [pasted] = site.json("why", site.file(FAILED.name, [FAILED.read_text().replace(" ", "\xa0")]))
    for key in ("cause", "blame", "root_line", "culprit_node"):
        assert pasted["verdict"][key] == original["verdict"][key]


@pytest.mark.parametrize(
    "line",
    [
        "/var/spool/slurmd/job00007/slurm_script: 4: ./key.py: Permission denied",
        "/var/spool/slurmd/job00007/slurm_script: 2: DATA: parameter not set",
        "/var/spool/slurmd/job00007/slurm_script: line 2: DATA: unbound variable",
        "./train.sh: 9: torchrun: not found",
    ],
)
def test_a_shells_error_is_the_root_line_in_bashs_form_or_dashs(site, line):
    verdict = site.json("why", site.file("job.out", ["starting", line]))[0]["verdict"]
    assert (verdict["blame"], verdict["root_line"]) == ("user", line)


@pytest.mark.parametrize(("name", "pack"), [("rank_3", bytes), ("traceback-2", bytes), ("saved", gzip.compress)])
def test_a_file_is_read_by_its_content_and_not_by_its_name(site, name, pack):
    (site.folder / name).write_bytes(pack(b"step 1\nValueError: bad shard\n"))
    assert site.json("why", site.folder / name)[0]["verdict"]["root_line"] == "ValueError: bad shard"


@pytest.mark.parametrize(
    ("pack", "advice"),
    [(lambda text: text.decode().encode("utf-16"), "UTF-8"), (lzma.compress, "xzcat"), (bz2.compress, "bzcat")],
)
def test_what_is_not_text_is_refused_and_not_found_free_of_errors(site, pack, advice):
    (site.folder / "slurm-7.out").write_bytes(pack(b"ValueError: bad shard\n"))
    assert advice in site.run("why", site.folder / "slurm-7.out", expect=2).err


def test_of_a_cut_off_archive_what_came_before_the_cut_is_read(site):
    steps = [f"step {number} loss {1 / number}" for number in range(1, 5000)]
    packed = gzip.compress("\n".join([*steps, "ValueError: bad shard", "", *[" "] * 300_000]).encode())
    (path := site.folder / "slurm-7.out.gz").write_bytes(packed[:-20])
    verdict = site.json("why", path)[0]["verdict"]
    assert verdict["root_line"] == "ValueError: bad shard"
    assert "cannot be read to its end" in " ".join(verdict["caveats"])


def test_a_dump_can_have_any_name_that_ends_in_its_rank(site):
    paths = [site.folder / f"nccl_debug.{rank}" for rank in range(4)]
    for rank, path in enumerate(paths):
        path.write_bytes(pickle.dumps(dump([entry(1), *([entry(2, state="scheduled")] * (rank != 3))]), 2))
    assert "rank 3 never entered collective 2" in site.json("why", *paths)[0]["verdict"]["root_line"]


def test_output_with_no_error_blames_nobody(site):
    [attempt] = site.json("why", site.file("train.log", ["step 1 loss 2.0", "step 2 loss 1.9"]))
    assert (attempt["verdict"]["blame"], attempt["verdict"]["root_line"]) == ("unknown", None)
    assert attempt["verdict"]["next_step"].startswith("Ask the cluster's operators")


def test_an_empty_file_is_said_to_be_empty(site):
    (path := site.folder / "train.log").touch()
    told = site.run("why", path).out
    assert told.startswith(f"{path}\n")
    assert f"{path} is empty" in told


def test_slurms_own_line_gives_the_state(site):
    line = "slurmstepd: error: *** JOB 77 ON n1 CANCELLED AT 2026-03-02T10:00:00 DUE TO TIME LIMIT ***"
    [attempt] = site.json("why", site.file("out", ["step 1 loss 2.0", line]))
    assert (attempt["job_id"], attempt["state"], attempt["verdict"]["cause"]) == (77, "TIMEOUT", "time_limit")


def test_files_of_several_jobs_are_grouped(site):
    files = [site.file(f"slurm-9_{task}.out", [f"ValueError: bad shard {task}"]) for task in (1, 2, 3)]
    told = site.run("why", *files, site.file("slurm-9_4.out", ["KeyError: 'batch'"])).out
    assert "9_[1-3]" in told
    assert told.endswith("\n\nThat is one job of the largest group. --all shows one of each.\n")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(("missing.out",), "No such file"), (("4711",), "is not on the PATH"), (("1", "2", "x.out"), "only one job")],
)
def test_bad_usage(site, arguments, words):
    assert words in site.run("why", *arguments, expect=2).err


def test_it_loads_neither_the_database_nor_arrow():
    command = sys.executable, "-X", "importtime", "-m", "jobtrail", "why", FAILED
    loaded = {
        line.rpartition("|")[2].strip()
        for line in subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    }
    assert "jobtrail.verdict.judge" in loaded
    assert not loaded & {"jobtrail.store", "chdb", "pyarrow", "numpy", "aiokafka", "structlog", "pydantic_settings"}


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        (b"\x7fELF\x02\x01\nmemory exhausted\n", "a program or a core dump"),
        (b"JobID|State|JobName\n7|COMPLETED|train\n8|FAILED|ValueError: bad\n", "jobtrail ingest"),
    ],
)
def test_what_is_no_jobs_output_is_refused(site, content, advice):
    (path := site.folder / "given").write_bytes(content)
    assert advice in site.run("why", path, expect=2).err


def test_output_that_begins_with_a_table_is_read(site):
    [job] = site.json("why", site.file("slurm-8.out", ["JobID|State", "7|COMPLETED", "ValueError: bad"]))
    assert job["verdict"]["root_line"] == "ValueError: bad"


def test_output_with_no_error_is_said_to_have_none(site):
    [job] = site.json("why", site.file("slurm-8.out", ["done"]))
    assert job["verdict"]["summary"] == "The output shows no error that jobtrail knows"
