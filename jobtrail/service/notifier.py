"""Delivers the outbox to a Kafka topic, a webhook or both, at least once and each id's revisions in order."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import httpx
import structlog

from jobtrail.clients.kafka import open_producer
from jobtrail.schemas.errors import BrokerError, StoreError
from jobtrail.schemas.settings import Settings
from jobtrail.store import outbox
from jobtrail.store.database import Database

log = structlog.get_logger()


async def deliver_pending(database: Database, settings: Settings) -> bool:
    """False if something is left to try again."""
    try:
        while pending := await asyncio.to_thread(outbox.unsent, database):
            if settings.notify.topic:
                async with open_producer(settings.kafka) as producer:
                    for one in pending:
                        await producer.send_and_wait(settings.notify.topic, one.payload.encode(), key=one.id.encode())
            for one in pending:
                if settings.notify.webhook:
                    await _post(settings.notify.webhook.get_secret_value(), one)
                await asyncio.to_thread(outbox.mark_sent, database, one)
    except (BrokerError, StoreError) as error:
        log.warning("notifications will be tried again", error=str(error))
    except httpx.HTTPError as error:
        # The error's own text has the URL, which often holds a token.
        why = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else type(error).__name__
        log.warning("the webhook failed, and will be tried again", error=why)
    else:
        return True
    return False


async def _post(url: str, notification: outbox.Notification) -> None:
    headers = {"Content-Type": "application/json", "Idempotency-Key": f"{notification.id}-{notification.revision}"}
    async with httpx.AsyncClient(timeout=10) as client:
        (await client.post(url, content=notification.payload, headers=headers)).raise_for_status()


async def keep_delivering(
    database: Database, settings: Settings, stop: asyncio.Event, is_active: Callable[[], bool]
) -> None:
    delay = 1
    while not stop.is_set():
        delay = 1 if not is_active() or await deliver_pending(database, settings) else min(2 * delay, 60)
        with suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), delay)
