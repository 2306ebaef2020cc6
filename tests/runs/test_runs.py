"""Which jobs are one run, and its figures against a hand calculation."""

import socket

import pytest

from jobtrail.store.listings import Selection
from jobtrail.store.runs import run_rows
from tests.support.messages import at, checkpoint, end, start, step, working, xid
from tests.support.scenes import quiet_log


def job(number, first, last, state="TIMEOUT", name="train", user="u", nodes="n1", **fields):
    begun = start(number, first, nodes, jobName=name, user=user, gpuCount=8, **fields)
    return [begun, *([end(number, last, state)] if last else [])]


CHAINS = {
    "one name in turn": ([job(1, 0, 60), job(2, 65, 120), job(3, 125, None)], [[1, 2, 3]]),
    "other users and names": ([job(1, 0, 60), job(2, 65, 120, user="v"), job(3, 125, 180, name="eval")], []),
    "a requeue": ([job(1, 0, 60, "NODE_FAIL"), job(1, 65, 120, "COMPLETED")], [[1]]),
    "a sweep": ([job(1, 0, 60), job(2, 1, 50, nodes="n2"), job(3, 55, 90, nodes="n2")], []),
    "an array that runs one task at a time": (
        [job(11 + task, 60 * task, 60 * task + 50, "COMPLETED", arrayJobId=10, arrayTaskId=task) for task in range(3)],
        [],
    ),
    "days apart": ([job(1, 0, 60), job(2, 65, 120), job(3, 5000, 5060), job(4, 5070, 5100)], [[1, 2], [3, 4]]),
    "dependencies under other names": (
        [
            job(1, 0, 60, name="a"),
            job(2, 65, 120, name="b", dependency="afterany:1"),
            job(3, 125, 180, name="c", dependency="afterok:2"),
        ],
        [[1, 2, 3]],
    ),
    "keys": (
        [
            job(1, 0, 60, comment="run=a"),
            job(2, 65, 120, comment="x run=b"),
            job(3, 9000, 9060, name="z", comment="run=a"),
        ],
        [[1, 3], [2]],
    ),
}


def test_which_jobs_form_a_run(site):
    def renumbered(message, base):
        changed = {"jobIdList": [str(base + int(message["jobIdList"][0]))]}
        if "user" in message:
            changed["user"] = f"{message['user']}{base}"
        if "dependency" in message:
            kind, other = message["dependency"].split(":")
            changed["dependency"] = f"{kind}:{base + int(other)}"
        return message | changed

    cases = dict(zip(range(100, 10_000, 100), CHAINS, strict=False))
    site.feed(*(renumbered(one, base) for base, name in cases.items() for own in CHAINS[name][0] for one in own))
    found = {name: [] for name in CHAINS}
    for run in site.json("runs"):
        found[cases[run["job_ids"][0] // 100 * 100]].append([number % 100 for number in run["job_ids"]])
    assert found == {name: expected for name, (_, expected) in CHAINS.items()}
    with site.database() as database:
        rows = run_rows(database, Selection())
        assert rows.first_page(2) == (rows.fetch(2), 7)


@pytest.fixture
def chain(site):
    """An Xid 20 min after a checkpoint, a time limit 4 min after one, and a completion. Each checkpoint takes 2 min."""
    site.feed(
        *(
            *job(1, 0, 60, "FAILED"),
            checkpoint(1, 18, 20),
            checkpoint(1, 38, 40),
            xid("n1", 59.9, 79),
            *quiet_log("n1"),
        ),
        *(*working("n1", 0, 5, util=0, power=70), *working("n1", 5, 60)),
        *(*job(2, 70, 130, nodes="n2"), checkpoint(2, 124, 126), *job(3, 140, 200, "COMPLETED", nodes="n2")),
    )
    return site


def test_a_runs_figures(chain):
    report = chain.json("explain", 2, "--run")
    minutes = {kind: round(hours * 60) for kind, hours in report["hours"].items()}
    assert minutes == {
        "productive": 13 + 18 + 54 + 60,
        "start_up": 5,
        "checkpointing": 6,
        "lost": 24,
        "stalled": 0,
        "queued": 20,
    }
    assert [report["run"][key] for key in ("goodput", "gpu_hours_lost", "lost_is_upper_bound")] == [
        145 / 200,
        3.2,
        False,
    ]
    causes = [(one["cause"], one["blame"], one["planned"]) for one in report["interruptions"]]
    assert causes == [("gpu", "infrastructure", False), ("time_limit", "none", True)]
    # The fleet has one failure in three node-hours.
    assert report["checkpoint_advice"]["interval_seconds"] == round((2 * 120 * 3 * 3600) ** 0.5)
    assert [(one["job_ids"], one["goodput"]) for one in chain.json("runs")] == [([1, 2, 3], 0.725)]
    assert "72.5% of the time" in chain.run("explain", 1, "--run").out


def test_a_loss_counts_from_the_last_checkpoint_or_says_that_it_is_a_bound(site):
    lines = [
        f"{at(minute):%Y-%m-%d %H:%M:%S} {text}"
        for minute, text in ((1, "step 10 loss 2.0"), (45, "Saved checkpoint to /ckpt/step_900"))
    ]
    site.ingest(site.file("jobs", [*job(1, 0, 60), *job(2, 0, 60, name="b")]), site.file("slurm-1.out", lines))
    assert [(row["gpu_hours_lost"], row["lost_is_upper_bound"]) for row in site.json("jobs")] == [(2, False), (8, True)]
    assert "at most 8.00 GPU-hours" in site.run("explain", 2).out


@pytest.mark.parametrize(("steps", "is_loop"), [((50, 50, 50), True), ((50, 90, 130), False)])
def test_the_same_error_with_no_progress_is_a_crash_loop(site, steps, is_loop):
    error = "Traceback (most recent call last):", '  File "t.py", line 9, in <module>'
    files = [
        site.file(f"slurm-{n}.out", [f"step {last} loss 2.0", *error, f"KeyError: 'x{n}'"])
        for n, last in enumerate(steps, 1)
    ]
    site.ingest(site.file("jobs", [one for n in (1, 2, 3) for one in job(n, 10 * n, 10 * n + 5, "FAILED")]), *files)
    assert bool(site.json("explain", 3, "--run")["crash_loop"]) == is_loop
    assert ("crash loop" in site.run("should-retry", 3, expect=1).err) == is_loop


@pytest.mark.parametrize(
    ("nodes", "suspects"), [("bad,n{0}a,n{0}b,n{0}c", ["bad"]), ("n[1-4]", []), ("n{0}a,n{0}b", [])]
)
def test_a_node_in_too_many_unexplained_failures_is_named(site, nodes, suspects):
    site.feed(
        *(
            one
            for n in range(1, 7)
            for one in [
                *job(n, 70 * n, 70 * n + 60, "FAILED", nodes=nodes.format(n)),
                checkpoint(n, 70 * n + 9, 70 * n + 10),
            ]
        )
    )
    assert [one["node"] for one in site.json("explain", 1, "--run")["suspect_nodes"]] == suspects


def test_should_retry_gives_an_exit_code_and_the_nodes_to_avoid(chain, monkeypatch):
    monkeypatch.setenv("PATH", "")
    running = (
        *job(4, 300, None, name="b", nodes="n[3-4]"),
        step(4, 0, 300, 320, "FAILED", exitCode=1),
        xid("n4", 319.9, 48),
    )
    chain.feed(*running, *job(5, 0, 9, "FAILED", name="c", nodes="n9"))
    answers = [chain.run("should-retry", number, expect=None)[:2] for number in (1, 2, 3, 4, 5)]
    assert answers == [(0, "n1\n"), (0, "n1\n"), (1, ""), (0, "n4\n"), (3, "")]


def test_an_outage_is_not_a_no(site):
    # The port is held, and nothing listens on it.
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        site.db = f"http://127.0.0.1:{unanswered.getsockname()[1]}/jobtrail"
        assert "ClickHouse" in site.run("should-retry", 1, expect=3).err
