"""`jobtrail run`: the consumers, the correlator and the notifier in one process."""

import asyncio
import gc
import signal

import structlog
from tzlocal import get_localzone_name

from jobtrail.ingest.consumer import Consumer
from jobtrail.ingest.formats.registry import format_named
from jobtrail.ingest.pipeline import Pipeline
from jobtrail.rca.correlator import Correlator
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.settings import Settings
from jobtrail.service import notifier
from jobtrail.service.correlating import CorrelatorLoop
from jobtrail.store.database import Database

log = structlog.get_logger()


def run_service(database: Database, settings: Settings, *, until_idle: bool) -> None:
    for options in settings.topics.values():
        if options.format:
            format_named(options.format)
    if not settings.kafka.brokers and (settings.notify.topic or settings.kafka.topics):
        raise InputError("topics are named but no broker: give --kafka HOST:PORT")
    # Every message is a few short-lived objects. By default the collector would scan the heap for them constantly.
    gc.freeze()
    gc.set_threshold(200_000, 20, 20)
    asyncio.run(_run(database, settings, until_idle))


async def _run(database: Database, settings: Settings, until_idle: bool) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    consumer = Consumer(Pipeline(database, settings), _default_zone(settings)) if settings.kafka.brokers else None
    if until_idle:
        if consumer:
            await consumer.run(stop, until_idle=True)
        if not stop.is_set():
            await asyncio.to_thread(Correlator(database, settings).drain)
        if settings.notify.enabled:
            await notifier.deliver_pending(database, settings)
        return
    correlating = CorrelatorLoop(database, settings)
    parts = [asyncio.create_task(asyncio.to_thread(correlating.run))]
    parts.append(asyncio.create_task(consumer.run(stop, until_idle=False) if consumer else _wait(stop)))
    sending = [asyncio.create_task(notifier.keep_delivering(database, settings))] if settings.notify.enabled else []
    log.info("running", kafka=settings.kafka.brokers)
    # If any part ends, by a signal or by an error, all do.
    await asyncio.wait([*parts, *sending], return_when=asyncio.FIRST_COMPLETED)
    stop.set()
    correlating.stopping.set()
    for task in sending:
        task.cancel()
    for outcome in await asyncio.gather(*parts, *sending, return_exceptions=True):
        if isinstance(outcome, Exception):
            raise outcome
    log.info("stopped")


async def _wait(stop: asyncio.Event) -> None:
    await stop.wait()


def _default_zone(settings: Settings) -> str:
    if settings.timezone:
        return settings.timezone
    zone = get_localzone_name() or "UTC"
    log.warning(
        "times that name no zone are read in this machine's; if the cluster's differs, give --timezone", zone=zone
    )
    return zone
