from contextlib import asynccontextmanager
from unittest import mock

import pytest

from jobtrail.correlator.worker import Correlator
from jobtrail.schemas.facts import WorkKind
from jobtrail.schemas.settings import Settings
from jobtrail.service import notifier
from jobtrail.store import outbox, work_queue
from jobtrail.store.stamps import Stamp
from tests.support.in_process import in_background
from tests.support.messages import end, minutes_now, start, working, xid
from tests.support.site import soon
from tests.support.webhook import webhook_server


@pytest.fixture
def webhook(site):
    with webhook_server() as server:
        site.configure(f'[notify]\nwebhook = "{server.url}"')
        yield server


@pytest.fixture
def waiting(served):
    """A database whose outbox has two revisions of one id, written in the wrong order."""
    with served.database() as database:
        outbox.add(database, [outbox.Notification("a", revision, "", f"[{revision}]") for revision in (2, 1)])
        yield database


@asynccontextmanager
async def delivering(database, settings, is_active=lambda: True):
    with mock.patch.object(notifier, "POLL_SECONDS", 0.01):
        async with in_background(lambda stop: notifier.keep_delivering(database, settings, stop, is_active)):
            yield


async def test_a_later_revision_waits_until_the_webhook_takes_the_earlier_one(waiting, webhook):
    webhook.status = 503
    async with delivering(waiting, Settings(notify={"webhook": webhook.url})):
        await soon(lambda: len(webhook.attempts) >= 3)
        webhook.status = 200
        await soon(lambda: not outbox.unsent(waiting))
    assert set(webhook.attempts[:-2]) == {("a-1", 503)}
    assert webhook.attempts[-2:] == [("a-1", 200), ("a-2", 200)]


async def test_only_the_leading_correlator_sends(waiting, webhook):
    is_active = mock.Mock(return_value=False)
    async with delivering(waiting, Settings(notify={"webhook": webhook.url}), is_active):
        await soon(lambda: is_active.call_count >= 3)
        assert webhook.received == []
        is_active.return_value = True
        await soon(lambda: webhook.received == [[1], [2]])


async def test_the_topic_and_the_webhook_both_get_each_revision_after_an_outage(waiting, served, webhook, broker):
    topic = await broker.aio.topic(partitions=1)
    settings = Settings(notify={"webhook": webhook.url, "topic": topic}, kafka={"brokers": broker.address})
    served.set_mode("down")
    assert not await notifier.deliver_pending(waiting, settings)
    served.set_mode("up")
    assert await notifier.deliver_pending(waiting, settings)
    assert [(record.key, record.value) for record in await broker.aio.read(topic)] == [(b"a", b"[1]"), (b"a", b"[2]")]
    assert (webhook.received, outbox.unsent(waiting)) == ([[1], [2]], [])


def test_a_refused_message_is_set_aside_and_shown_and_blocks_nothing(site, webhook):
    now = minutes_now()
    webhook.status = 400
    site.feed(start(1, now - 9), xid("n1", now - 0.1, 79), end(1, now))
    site.run("run", "--until-idle")
    webhook.status = 200
    site.feed(start(2, now - 9, "n2"), xid("n2", now - 0.1, 79), end(2, now))
    site.run("run", "--until-idle")
    assert [one["job_id"] for one in webhook.received] == [1, 2]
    status = site.json("status")
    assert [(one["destination"], one["state"], one["messages"]) for one in status["undelivered"]] == [
        ("webhook", "refused", 1)
    ]
    assert any("HTTP 400" in line and "hunter2" not in line for line in status["diagnosis"])
    site.run("notify", "retry")
    site.run("run", "--until-idle")
    assert ([one["job_id"] for one in webhook.received], site.json("status")["undelivered"]) == ([1, 2, 1], [])


async def test_a_failing_webhook_does_not_make_the_topic_get_anything_twice(waiting, webhook, broker):
    topic, webhook.status = await broker.aio.topic(partitions=1), 503
    settings = Settings(notify={"webhook": webhook.url, "topic": topic}, kafka={"brokers": broker.address})
    assert [await notifier.deliver_pending(waiting, settings) for _ in range(2)] == [False, False]
    assert [record.value for record in await broker.aio.read(topic)] == [b"[1]", b"[2]"]
    assert [(one.destination, one.last_error) for one in outbox.troubles(waiting)] == [("webhook", "HTTP 503")]


def test_a_stall_and_its_revisions_share_an_id_and_are_sent_until_taken(site, webhook):
    began = int(minutes_now()) - 25
    webhook.status = 503
    site.feed(
        start(1, began),
        *working("n1", int(began), int(began) + 10),
        *working("n1", int(began) + 10, int(began) + 20, util=100, power=120),
    )
    assert "hunter2" not in site.run("run", "--until-idle").err
    webhook.status = 200
    site.feed(xid("n1", began + 9.5, 119))
    site.feed(end(1, began + 21, "CANCELLED"))
    for command in (["rebuild"], ["run", "--until-idle"], ["run", "--until-idle"]):
        site.run(*command)
    sent = [(one["revision"], one["kind"], one["verdict"]["cause"]) for one in webhook.received]
    assert sent == [(1, "stall", "unknown"), (1, "stall", "unknown"), (2, "stall", "gpu"), (3, "verdict", "gpu")]
    assert len({one["id"] for one in webhook.received}) == 1


def test_backfilled_history_sends_nothing(site, webhook):
    site.feed(start(1, -3e6), xid("n1", -3e6 + 8.9, 79), end(1, -3e6 + 9))
    site.run("run", "--until-idle")
    assert (site.json("jobs")[0]["cause"], webhook.received) == ("gpu", [])


def test_a_result_that_was_overtaken_announces_nothing(site):
    site.feed(start(1, 0), end(1, 20), xid("n1", 19.9, 79))
    settings = Settings(notify={"webhook": "http://127.0.0.1/", "max_age_minutes": 1e8})
    with site.database() as database:
        correlator = Correlator(database, settings)
        work_queue.enqueue(database, work_queue.job_work(WorkKind.JOBS, [1]))
        with mock.patch.object(correlator, "_stamp", return_value=Stamp(1, database)):
            correlator.drain()
        assert outbox.unsent(database) == []
        work_queue.enqueue(database, work_queue.job_work(WorkKind.JOBS, [1]))
        correlator.drain()
        assert len(outbox.unsent(database)) == 1
