"""`jobtrail run`: the consumers, the correlator, the notifier and the web app in one process."""

import asyncio
import signal
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from enum import StrEnum
from functools import partial

import structlog
from tzlocal import get_localzone_name

from jobtrail.ingest.consumer import Consumer
from jobtrail.ingest.formats.registry import format_named
from jobtrail.ingest.pipeline import Pipeline
from jobtrail.rca.correlator import Correlator
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.settings import Settings
from jobtrail.service import notifier
from jobtrail.service.correlating import Correlating
from jobtrail.service.interpreter import tune_interpreter
from jobtrail.service.standby import stand_for_election
from jobtrail.store.database import Database

log = structlog.get_logger()


class Role(StrEnum):
    INGEST = "ingest"
    CORRELATE = "correlate"
    WEB = "web"


def run_service(
    database: Database, settings: Settings, roles: Collection[Role] = tuple(Role), *, until_idle: bool
) -> None:
    for options in settings.topics.values():
        if options.format:
            format_named(options.format)
    if not settings.kafka.brokers and (settings.notify.topic or settings.kafka.topics):
        raise InputError("topics are named but no broker: give --kafka HOST:PORT")
    tune_interpreter()
    asyncio.run(_run(database, settings, roles, until_idle))


async def _run(database: Database, settings: Settings, roles: Collection[Role], until_idle: bool) -> None:
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    # Enough for the correlator's threads and two for each topic, so that none waits for another's insert.
    loop.set_default_executor(ThreadPoolExecutor(12 + 2 * len(settings.topic_names)))
    reads_kafka = settings.kafka.brokers and Role.INGEST in roles
    consumer = Consumer(Pipeline(database, settings), _default_zone(settings)) if reads_kafka else None
    if not until_idle:
        await _keep_running(database, settings, roles, consumer, stop)
        return
    if consumer:
        await consumer.run(stop, until_idle=True)
    if Role.CORRELATE in roles and not stop.is_set():
        await asyncio.to_thread(Correlator(database, settings).drain)
        if settings.notify.enabled:
            await notifier.deliver_pending(database, settings)


async def _keep_running(
    database: Database, settings: Settings, roles: Collection[Role], consumer: Consumer | None, stop: asyncio.Event
) -> None:
    from jobtrail.service import serving
    from jobtrail.web.app import create_app

    lanes = list(consumer.lanes.values()) if consumer else []

    def is_behind() -> bool:
        return any(lane.is_behind for lane in lanes)

    correlating = Correlating(database, settings, is_behind) if Role.CORRELATE in roles else None

    def problems() -> list[str]:
        found = [f"topic {lane.topic} is {lane.problem}" for lane in lanes if lane.problem]
        return found + ([f"the correlator is {correlating.problem}"] if correlating and correlating.problem else [])

    # Every role answers /healthz, /readyz and /metrics.
    app = create_app(database, settings, problems, with_pages=Role.WEB in roles)
    listener, url = serving.listen(settings.web)
    parts = [serving.serve(app, listener, stop), *([consumer.run(stop, until_idle=False)] if consumer else [])]
    if correlating:
        parts += map(asyncio.to_thread, correlating.threads(beside_ingest=consumer is not None))
        if settings.notify.enabled:
            parts.append(notifier.keep_delivering(database, settings, stop, lambda: correlating.is_active))
        if "://" in settings.db.get_secret_value() and settings.kafka.brokers and settings.topic_names:
            correlating.is_active = False
            parts.append(stand_for_election(settings, stop, partial(setattr, correlating, "is_active")))
    tasks = [asyncio.create_task(part) for part in parts]
    log.info("running", url=url, roles=",".join(roles), kafka=settings.kafka.brokers)
    # If any part ends, by a signal or by an error, all do.
    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    stop.set()
    if correlating:
        correlating.stopping.set()
    for outcome in await asyncio.gather(*tasks, return_exceptions=True):
        if isinstance(outcome, Exception):
            raise outcome
    log.info("stopped")


def _default_zone(settings: Settings) -> str:
    if settings.timezone:
        return settings.timezone
    zone = get_localzone_name() or "UTC"
    log.warning(
        "times that name no zone are read in this machine's; if the cluster's differs, give --timezone", zone=zone
    )
    return zone
