"""How much the correlator asks of the database, and how it gives way to ingestion."""

import asyncio
import threading
from unittest import mock

import pytest

from jobtrail.correlator.worker import Correlator
from jobtrail.ingest.consumer import Consumer
from jobtrail.ingest.pipeline import Pipeline
from jobtrail.schemas.facts import WorkKind
from jobtrail.schemas.settings import Settings
from jobtrail.service.correlating import FAR_BEHIND, Correlating
from jobtrail.store import work_queue
from jobtrail.store.database import Database
from tests.support.in_process import in_background, until_committed
from tests.support.messages import encoded, end, log, start, working, xid
from tests.support.site import soon


def test_a_batch_of_verdicts_takes_few_statements_however_many_jobs_it_has(site):
    jobs = range(1, 21)
    site.feed(*(one for job in jobs for one in (start(job, 0, f"n{job}"), xid(f"n{job}", 8.9, 79), end(job, 9))))
    site.feed(*working("n1", 0, 9))
    counts = []
    with site.database() as database:
        correlator = Correlator(Database(backend := mock.Mock(wraps=database.backend)), Settings())
        for batch in ([1], jobs):
            work_queue.enqueue(database, work_queue.job_work(WorkKind.JOBS, batch))
            backend.reset_mock()
            correlator.work([WorkKind.JOBS])
            counts.append(len(backend.mock_calls))
    assert counts == [15, 15]


def test_a_job_that_ended_takes_only_a_few_others_into_its_pass(site):
    kinds = WorkKind.FOLDS, WorkKind.JOBS
    with site.database() as database:
        work_queue.enqueue(database, work_queue.job_work(WorkKind.JOBS, range(1, 161)))
        work_queue.enqueue(database, work_queue.job_work(WorkKind.FOLDS, [200]))
        correlator = Correlator(database, Settings())
        correlator.work(kinds)
        left = work_queue.pending(database, kinds, 100)
        assert ({item.kind for item in left}, sum(len(item.job_ids) for item in left)) == ({WorkKind.JOBS}, 110)
        assert (correlator.work(kinds), correlator.work(kinds)) == (True, False)


@pytest.mark.parametrize("batches", [0, FAR_BEHIND - 1, FAR_BEHIND])
def test_an_ended_jobs_lane_rests_only_while_ingestion_is_far_behind(site, batches):
    with site.database() as database:
        work_queue.enqueue(database, work_queue.job_work(WorkKind.FOLDS, [1]))
        correlating = Correlating(database, Settings())
        correlating.batches_behind = lambda: batches
        correlating.wake([WorkKind.FOLDS])
        with mock.patch.object(correlating, "_wait") as wait:
            correlating._take_turn(correlating._lane_of[WorkKind.FOLDS])
        assert work_queue.pending(database, list(WorkKind), 1) == []
    assert (wait.call_args.args[0] > 0) == (batches == FAR_BEHIND)


async def test_a_consumer_is_behind_until_it_has_read_its_backlog(site, broker, monkeypatch):
    monkeypatch.setattr("jobtrail.ingest.consumer.REPORT_SECONDS", 0.05)
    # Each fetch takes at most 1 MiB, so most of these stay in Kafka while the store is held.
    lines = [encoded(log("n1", 0, f"{number} {'x' * 4000}")) for number in range(2000)]
    topic = await asyncio.to_thread(broker.topic, lines, 1)
    settings = Settings(kafka={"brokers": broker.address, "topics": [topic], "group": topic, "batch_messages": 10})
    may_store = threading.Event()
    with site.database() as database:
        pipeline = Pipeline(database, settings)
        monkeypatch.setattr(pipeline, "store", lambda _: may_store.wait(90))
        consumer = Consumer(pipeline, "UTC")
        async with in_background(lambda stop: consumer.run(stop, until_idle=False)):
            await soon(lambda: consumer.batches_behind >= FAR_BEHIND)
            may_store.set()
            await until_committed(broker, topic, len(lines))
            await soon(lambda: consumer.batches_behind == 0)
