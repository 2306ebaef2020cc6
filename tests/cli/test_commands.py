import csv
import json
import subprocess
import sys

import pytest

from jobtrail.ingest.pipeline import Pipeline
from jobtrail.schemas.settings import Settings
from tests.support.messages import decode, end, log, node_state, start, working, xid
from tests.support.recordings import ODD_NAME


def test_help_loads_neither_clickhouse_nor_arrow():
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "jobtrail", "--help"], capture_output=True, text=True, check=True
    )
    assert "explain" in imports.stdout
    assert not [name for name in ("pyarrow", "chdb", "clickhouse", "aiokafka", "numpy") if name in imports.stderr]


@pytest.mark.parametrize(
    ("arguments", "job_ids"),
    [
        (["--job", "10_1", "--job", "11+1,7"], [7, 12, 14]),
        (["--job", "10_*"], [13, 14, 17, 19, 21]),
        (["--state", "node_fail", "--user", "bob"], [36]),
        (["--node", "GPU-008.example.org"], [4, 6]),
        (["--since", "2026-12-25T11:30:20Z"], [40]),
        (["--until", "2026-12-25T17:12:00"], [1]),
        (["--limit", "2"], [40, 41]),
    ],
)
def test_job_filters(alpha, arguments, job_ids):
    assert [row["job_id"] for row in alpha.json("jobs", *arguments)] == job_ids


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["explain", "999"], 1, "no job 999"),
        (["jobs", "--job", "999"], 1, "no job 999"),
        (["explain", "1; DROP"], 2, "not a job id"),
        (["jobs", "--since", "01/02/2026"], 2, "cannot read the time"),
        (["jobs", "--cause", "gremlins"], 2, "choose from"),
        (["ingest", "nowhere.log"], 2, "No such file"),
        (["sql", "SELECT * FROM nothing"], 2, "nothing"),
        (["correct", "36", "--cause", "gpu", "--note", "x"], 2, "--attempt"),
    ],
)
def test_errors_name_their_cause(alpha, arguments, code, words):
    assert words in alpha.run(*arguments, expect=code).err


def test_explain_covers_every_attempt_on_one_screen(demo):
    text = demo.run("explain", 36).out
    assert len(text.splitlines()) <= 24
    for words in (
        "Attempt 1: NODE_FAIL",
        "infrastructure: nvlink",
        "gpu-004, GPU 2",
        "Attempt 2: COMPLETED",
        "GPU-hours",
        "Next step",
    ):
        assert words in text


def test_the_demo_says_what_is_simulated_and_shows_several_causes(demo):
    assert all(
        word in demo.demo_output for word in ("simulated", "nvlink", "storage", "gpu_memory", "node_lost", "Verdict")
    )


def test_users_text_stays_text_in_the_terminal(alpha, site):
    assert ODD_NAME in alpha.run("jobs", "--job", 26).out
    name = "[bold red]\x1b]0;owned\x07\n:smile:"
    site.feed(
        start(1, 0, jobName=name),
        end(1, 5),
        node_state("n1", 5, "DOWN", name),
        log("n1", 4.9, f"ValueError: {name[:-8]}"),
    )
    for command in (["jobs"], ["explain", 1], ["nodes"], ["events"], ["sql", "SELECT name FROM jobs"]):
        assert r"[bold red]\x1b]0;owned\x07\n:smile:" in site.run(*command).out


def test_node_states_now_then_and_from_jobs(alpha, site):
    then = {
        row["node"]: (row["state"], row["reason"]) for row in alpha.json("nodes", "--until", "2026-12-25T11:29:10Z")
    }
    assert (then["gpu-001"], then["gpu-002"]) == (("DRAINED", "Prolog error"), ("DOWN", "GPU 5 fell off the bus"))
    assert (then["gpu-005"], then["gpu-008"]) == (("ALLOCATED", None), ("IDLE", None))
    assert [row["state"] for row in alpha.json("nodes")] == ["IDLE"] * 8
    assert [row["state"] for row in alpha.json("nodes", "--history", "--node", "gpu-004")] == [
        "DRAINED",
        "DRAINED",
        "IDLE",
        "DOWN",
        "IDLE",
    ]
    site.feed(start(1, 0), end(1, 5))
    assert site.json("nodes") == []


def test_status_says_in_words_what_is_missing(site):
    assert "Nothing has been stored" in site.run("status").out
    site.feed(start(1, 0, timeLimit=60), log("pod-7f9c", 600, "hello"))
    diagnosis = " ".join(site.json("status")["diagnosis"])
    assert all(
        words in diagnosis
        for words in ("no node events: Slurm does not publish them", "No GPU samples", "pod-7f9c", "--stuck")
    )
    assert [(row["state"], row["end"]) for row in site.json("jobs", "--stuck")] == [("RUNNING", None)]


def test_the_timeline_explains_a_rejected_start(site):
    site.feed(start(1, 0), end(1, 5, "CANCELLED"), start(1, 6))
    last = json.loads(site.run("timeline", 1, "--format", "json").out)["entries"][-2]
    assert (last["title"], "CANCELLED is terminal" in last["detail"]) == ("JobStart rejected", True)
    assert site.json("status")["rejected_transitions"] == 1


def test_a_correction_survives_a_rebuild_and_an_earlier_attempt_arriving(site):
    site.feed(start(1, 20), end(1, 30), xid("n1", 29.9, 79))
    site.run("correct", 1, "--cause", "thermal", "--node", "n1", "--note", "a blocked vent")
    site.feed(start(1, 0), end(1, 5, "PREEMPTED"))
    site.run("rebuild")
    assert [(row["cause"], row["summary"]) for row in site.json("jobs")][1] == ("thermal", "a blocked vent")
    assert "jobtrail's own verdict was gpu" in site.run("explain", 1).out


def test_gpu_stats_files_by_command_and_as_each_job_ends(site):
    site.configure(f'gpu_stats_dir = "{site.folder / "auto"}"')
    site.feed(start(1, 0, "n[1-2]"), *working("n1", 0, 5, (0, 1)), *working("n2", 0, 5))
    assert not (site.folder / "auto").exists()
    site.feed(end(1, 5, "COMPLETED"))
    site.run("gpu-stats", 1, "--out", site.folder / "asked")
    for parent in ("auto", "asked"):
        folder = site.folder / parent / "1.gpu_stats"
        assert sorted(path.name for path in folder.iterdir()) == ["n1.csv", "n2.csv"]
        rows = csv.DictReader((folder / "n1.csv").read_text().splitlines())
        assert [(row["gpu"], row["util_mean"], row["energy_joules"]) for row in rows] == [
            (gpu, "97.0", "153600.0") for gpu in "01"
        ]


def test_a_replay_uses_the_corrected_log_fields(site):
    site.feed(start(1, 0), {"body": "hello", "host": "n1", "time": "2026-03-02T10:00:00Z"})
    site.configure('[log_fields]\nmessage = "body"')
    assert site.json("dead-letters", "--replay") == {"resolved": 1, "still_bad": 0}
    assert site.sql("SELECT host, message FROM log_lines") == [{"host": "n1", "message": "hello"}]


def test_the_display_zone_does_not_move_what_is_stored(site):
    site.configure('timezone = "Europe/Berlin"\ndisplay_timezone = "Asia/Tokyo"')
    site.run("ingest", site.file("syslog", ["2026-03-02T11:00:00 n1 kernel: NVRM: Xid (PCI:0000:1b:00): 79, pid=1"]))
    assert site.json("events")[0]["time"].startswith("2026-03-02T10:00:00")
    assert "19:00:00" in site.run("events").out


def test_what_was_said_of_a_running_job_does_not_outlive_its_end(site):
    site.feed(start(1, 0))
    with site.database() as database:
        Pipeline(database, Settings()).store(decode(end(1, 10)))
    assert [(job["state"], job["cause"]) for job in site.json("jobs")] == [("FAILED", None)]
    assert "None yet" in site.run("explain", 1).out
