"""A lane on its own: what it stores and commits, in which order, and when it asks for no more."""

import itertools
import threading
from types import SimpleNamespace

import pytest

from jobtrail.ingest.fetching import Fetched
from jobtrail.ingest.lane import FLOOD_BATCHES, Lane
from jobtrail.ingest.pipeline import Pipeline
from jobtrail.schemas.settings import Settings, SourceOptions
from tests.support.in_process import quick_retries
from tests.support.messages import encoded, end, sample, start, xid
from tests.support.site import soon

BATCH = 2


class Driver:
    """Stands where the consumer does. Clearing `door` holds each batch just before it is stored."""

    def __init__(self, database, on_job_end=lambda: None):
        self.database, self.commits, self.at_door, self._offset = database, [], 0, 0
        self.door = threading.Event()
        self.door.set()
        pipeline = Pipeline(database, Settings(kafka={"batch_messages": BATCH, "max_bad_run": 3}))
        self._store, pipeline.store = pipeline.store, self._store_when_let
        self.lane = Lane("jobs", SourceOptions(timezone="UTC"), pipeline, self._commit, on_job_end)

    def _store_when_let(self, facts):
        self.at_door += 1
        assert self.door.wait(90)
        self._store(facts)

    async def _commit(self, offsets):
        self.commits.append((*offsets.values(), self.stored()))

    def stored(self):
        return self.database.column(int, "SELECT job_id FROM jobs ORDER BY job_id")

    def add(self, *messages):
        for message in messages:
            self.lane.add(0, Fetched([SimpleNamespace(value=encoded(message), offset=self._offset, timestamp=0)]))
            self._offset += 1

    async def until(self, probe):
        await soon(lambda: self.lane.flush_if_due(now=True) or probe())

    async def drain(self):
        await self.until(lambda: self.lane.is_drained or self.lane.halted)


@pytest.fixture
def driver(served):
    with served.database() as database, quick_retries():
        yield (driver := Driver(database))
        driver.door.set()


async def test_a_slow_store_holds_two_batches_and_commits_each_after_its_rows(driver):
    driver.door.clear()
    driver.add(start(1, 0), start(2, 0))
    await driver.until(lambda: driver.at_door)
    driver.add(start(3, 0), start(4, 0))
    await driver.until(lambda: not driver.lane.is_full)
    driver.add(start(5, 0), start(6, 0))
    driver.lane.flush_if_due(now=True)
    assert (driver.lane.is_full, driver.at_door, driver.commits) == (True, 1, [])
    driver.door.set()
    await driver.drain()
    assert driver.commits == [(2, [1, 2]), (4, [1, 2, 3, 4]), (6, [1, 2, 3, 4, 5, 6])]


async def test_a_failing_database_pauses_the_lane_and_loses_nothing(driver, served):
    served.set_mode("down")
    driver.add(start(1, 0))
    await driver.until(lambda: driver.at_door >= 3)
    assert "paused, because the database failed" in driver.lane.problem
    assert driver.commits == []
    served.set_mode("up")
    await driver.drain()
    assert (driver.commits, driver.lane.problem) == ([(1, [1])], "")


async def test_a_good_message_ends_a_bad_run_and_a_long_run_halts_the_lane(driver):
    for batch in ([b"bad"] * 3, [b"bad", start(1, 0)], [b"bad"] * 3, [b"bad"], [start(2, 0)]):
        driver.add(*batch)
        await driver.drain()
    assert driver.commits == [(3, []), (5, [1]), (8, [1])]
    assert driver.lane.is_full
    assert "stopped after 4 bad messages" in driver.lane.problem


async def test_a_jobs_end_brings_on_the_log_lines_that_wait_for_their_batch(driver, monkeypatch):
    monkeypatch.setattr("jobtrail.ingest.lane.LOG_PATIENCE", 10**10)
    jobs = Driver(driver.database, driver.lane.hurry_log_lines)
    driver.add(xid("n1", 1, 13))
    await driver.drain()
    driver.add(xid("n1", 9, 79))
    for event, is_sent_on in ((start(1, 0), False), (end(1, 10), True)):
        jobs.add(event)
        await jobs.drain()
        driver.lane.flush_if_due()
        assert bool(driver.lane.flushing) == is_sent_on
    await driver.drain()
    assert driver.database.column(int, "SELECT count() FROM log_lines") == [2]


@pytest.fixture
async def flooded(driver, monkeypatch):
    """One batch of samples is stored, and as many as a flood's insert holds, less one, are decoded after it."""
    monkeypatch.setattr("jobtrail.ingest.lane.FLOOD_SAMPLES", BATCH)
    monkeypatch.setattr("jobtrail.ingest.lane.FLOOD_PATIENCE", 10**6)
    minutes = itertools.count()

    async def add_batch():
        driver.add(*(sample("n1", next(minutes), "GPU_UTIL", 5) for _ in range(BATCH)))
        await soon(lambda: driver.lane.flush_if_due() or not (driver.lane.is_full or driver.lane.flushing))
        return [offset for offset, _ in driver.commits], driver.database.column(int, "SELECT count() FROM samples")[0]

    for _ in range(FLOOD_BATCHES):
        assert await add_batch() == ([BATCH], BATCH)
    assert not driver.lane.is_drained
    return add_batch


async def test_a_flood_of_samples_is_stored_and_committed_several_batches_at_a_time(flooded):
    total = BATCH * (1 + FLOOD_BATCHES)
    assert await flooded() == ([BATCH, total], total)


@pytest.mark.parametrize(("is_revoked", "stored"), [(False, BATCH * FLOOD_BATCHES), (True, BATCH)])
async def test_held_samples_are_stored_in_the_end_or_else_never_committed(driver, flooded, is_revoked, stored):
    if is_revoked:
        driver.lane.discard()
    await driver.drain()
    assert [driver.commits[-1][0]] == driver.database.column(int, "SELECT count() FROM samples") == [stored]
