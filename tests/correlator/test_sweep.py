"""The sweep queues the jobs whose condition changed, and no others. Nothing here takes the routine work off the queue."""

import time
from types import SimpleNamespace

import pytest

from jobtrail.correlator.sweep import Sweep
from jobtrail.correlator.worker import Correlator
from jobtrail.ingest.pipeline import Pipeline
from jobtrail.schemas.facts import WorkKind
from jobtrail.schemas.settings import Settings
from jobtrail.store import work_queue
from jobtrail.store.work_queue import ALL_SHARDS
from tests.support.messages import at, decode, end, log, start, working, xid

WORK, SPIN, IDLE = (98, 640), (100, 120), (0, 110)
H100 = {"modelName": "NVIDIA H100 80GB HBM3"}


class Fleet:
    def __init__(self, database):
        self.database, self.minute = database, 0
        self.pipeline, self.correlator = Pipeline(database, Settings()), Correlator(database, Settings())
        self.sweep = Sweep(database, Settings().hangs)

    def store(self, *messages):
        self.pipeline.store(decode(*messages, sent=at(100)))
        self.correlator.work([WorkKind.NODES, WorkKind.FOLDS])

    def run_until(self, minute, shards=ALL_SHARDS, **loads):
        """Returns the jobs that the sweep then queued."""
        first, self.minute = self.minute, minute
        self.store(
            *(one for node, load in loads.items() for one in working(node, first, minute, (0, 1), *load, **H100))
        )
        queued = self.sweep.run(shards)
        self.correlator.work([WorkKind.JOBS])
        return queued

    def column(self, name):
        return dict(self.database.tuples(tuple[int, str | None], f"SELECT job_id, {name} FROM jobs"))


@pytest.fixture
def fleet(site):
    with site.database() as database:
        yield Fleet(database)


def test_a_hang_is_suspected_and_confirmed_on_time_and_cleared_when_work_resumes(fleet):
    fleet.store(start(1, 0, "n1"), start(2, 0, "n2"))
    assert fleet.run_until(20, n1=WORK, n2=WORK) == set()
    assert fleet.run_until(22, n1=SPIN, n2=WORK) == set()
    assert fleet.run_until(24, n1=SPIN, n2=WORK) == {1}
    assert (fleet.sweep.run(ALL_SHARDS), fleet.column("hang")) == (set(), {1: None, 2: None})
    assert fleet.run_until(26, n1=SPIN, n2=WORK) == {1}
    assert fleet.column("hang") == {1: "suspected", 2: None}
    assert fleet.run_until(39, n1=SPIN, n2=WORK) == set()
    assert fleet.run_until(41, n1=SPIN, n2=WORK) == {1}
    assert fleet.column("hang")[1] == "confirmed"
    assert fleet.run_until(60, n1=SPIN, n2=WORK) == set()
    assert fleet.run_until(62, n1=WORK, n2=WORK) == {1}
    assert fleet.column("hang")[1] is None


def test_loads_are_compared_once_the_samples_or_the_clock_have_moved_on(fleet, monkeypatch):
    monkeypatch.setattr("jobtrail.correlator.sweep._COMPARE_SECONDS", 600)
    fleet.store(start(1, 0, "n1"))
    assert [fleet.run_until(20, n1=WORK), fleet.run_until(24, n1=SPIN)] == [set(), set()]
    later = time.monotonic() + 600
    monkeypatch.setattr("jobtrail.correlator.sweep.time", SimpleNamespace(monotonic=lambda: later))
    assert fleet.sweep.run(ALL_SHARDS) == {1}


def test_a_short_pause_costs_nothing(fleet):
    fleet.store(start(1, 0, "n1"))
    turns = ((20, WORK), (21, IDLE), *((minute, WORK) for minute in range(22, 28)))
    assert [fleet.run_until(minute, n1=load) for minute, load in turns] == [set()] * len(turns)


def test_a_node_is_followed_under_its_other_name_and_only_by_the_jobs_owner(fleet):
    fleet.store({"type": "NodeNames", "time": at(-30).isoformat(), "node": "n1", "names": ["ip7"]}, start(1, 0, "n1"))
    fleet.run_until(20, ip7=WORK)
    assert fleet.run_until(23, ALL_SHARDS - {work_queue.job_shard(1)}, ip7=SPIN) == set()
    assert fleet.run_until(24, ip7=SPIN) == {1}
    assert fleet.run_until(30, ip7=SPIN) == {1}
    assert fleet.column("hang") == {1: "suspected"}


def test_an_ended_job_sees_telemetry_that_still_waits_for_its_turn(fleet):
    fleet.store(start(1, 0, "n1"), xid("n1", 19, 79), *working("n1", 10, 20))
    fleet.store(end(1, 20))
    assert fleet.database.column(list[str], "SELECT missing_feeds FROM verdicts") == [["slurm_node_events"]]


def test_only_a_line_with_a_signature_goes_ahead_of_its_turn(fleet):
    fleet.store(start(1, 0, "n1"), end(1, 20), log("n2", 19, "tick", "cron"))
    assert not fleet.correlator.work([WorkKind.SIGNS])
    fleet.store(xid("n1", 19.9, 79))
    assert fleet.correlator.work([WorkKind.SIGNS])
    assert fleet.correlator.work([WorkKind.JOBS])
    assert fleet.column("cause") == {1: "gpu"}
