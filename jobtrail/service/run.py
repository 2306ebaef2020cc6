"""`jobtrail run`: the consumers, the correlator, the notifier and the web app in one process."""

import asyncio
import signal
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from enum import StrEnum
from functools import cache, partial

from jobtrail.correlator.worker import Correlator
from jobtrail.ingest.consumer import Consumer
from jobtrail.ingest.formats.registry import format_named
from jobtrail.ingest.pipeline import Pipeline
from jobtrail.logs import log
from jobtrail.schemas.errors import InputError, SourceError
from jobtrail.schemas.settings import Settings
from jobtrail.service import notifier
from jobtrail.service.correlating import Correlating
from jobtrail.service.interpreter import tune_interpreter
from jobtrail.service.sharding import hold_shards
from jobtrail.service.sources import Sources, default_zone, live_sources
from jobtrail.store.database import Database

# The correlator keeps eight for good. The rest serve Slurm, Prometheus, Loki and short queries.
_SHARED_THREADS = 22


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
    stop = asyncio.Event()
    with asyncio.Runner() as runner:
        for number in (signal.SIGTERM, signal.SIGINT):
            runner.get_loop().add_signal_handler(number, stop.set)
        runner.run(run_roles(database, settings, roles, stop, until_idle=until_idle))


async def run_roles(
    database: Database, settings: Settings, roles: Collection[Role], stop: asyncio.Event, *, until_idle: bool = False
) -> None:
    """Runs until `stop` is set or a part fails. With `until_idle` it reads what is waiting, judges it and returns."""
    # Each topic or source has two threads: one decodes while the other stores.
    asyncio.get_running_loop().set_default_executor(
        ThreadPoolExecutor(
            _SHARED_THREADS + len(settings.notify.destinations) + 2 * len([*settings.topic_names, *settings.follow])
        )
    )
    reads_kafka = settings.kafka.brokers and Role.INGEST in roles
    zone = cache(partial(default_zone, settings))
    correlating = Correlating(database, settings) if Role.CORRELATE in roles and not until_idle else None
    pipeline = partial(Pipeline, database, settings, correlating.wake if correlating else lambda _: None)
    consumer = Consumer(pipeline(), zone()) if reads_kafka else None
    sources = Sources(database, live_sources(pipeline(), zone, until_idle) if Role.INGEST in roles else [])
    if not until_idle:
        await _keep_running(database, settings, roles, consumer, sources, correlating, stop)
        return
    if consumer:
        await consumer.run(stop, until_idle=True)
    if sources:
        await sources.run(stop, until_idle=True)
    if Role.CORRELATE in roles and not stop.is_set():
        await asyncio.to_thread(Correlator(database, settings).drain)
        if settings.notify.enabled:
            await notifier.deliver_pending(database, settings)
    if sources.failures:
        raise SourceError("; ".join(sources.failures))


async def _keep_running(
    database: Database,
    settings: Settings,
    roles: Collection[Role],
    consumer: Consumer | None,
    sources: Sources,
    correlating: Correlating | None,
    stop: asyncio.Event,
) -> None:
    from jobtrail.service import serving
    from jobtrail.web.app import create_app

    lanes = list(consumer.lanes.values()) if consumer else []

    def problems() -> list[str]:
        found = [f"topic {lane.topic} is {lane.problem}" for lane in lanes if lane.problem]
        return found + ([f"the correlator is {correlating.problem}"] if correlating and correlating.problem else [])

    # Every role answers /healthz, /readyz and /metrics.
    app = create_app(database, settings, problems, with_pages=Role.WEB in roles)
    listener, url = serving.listen(settings.web)
    # Links in notifications lead to the port that was really bound.
    settings = settings.model_copy(update={"web": settings.web.model_copy(update={"port": listener.getsockname()[1]})})
    parts = [serving.serve(app, listener, stop), *([consumer.run(stop, until_idle=False)] if consumer else [])]
    if sources:
        parts.append(sources.run(stop, until_idle=False))
    if correlating:
        correlating.batches_behind = lambda: consumer.batches_behind if consumer else 0
        parts += map(asyncio.to_thread, correlating.threads())
        if settings.notify.enabled:
            parts.append(notifier.keep_delivering(database, settings, stop, lambda: correlating.leads))
        # Only a database on a server can have several correlators. This one waits until it is dealt its shards.
        if settings.is_on_a_server and settings.kafka.brokers and settings.topic_names:
            correlating.shards = frozenset()
            parts.append(hold_shards(settings, stop, partial(setattr, correlating, "shards")))
    tasks = [asyncio.create_task(part) for part in parts]
    try:
        log.info("running", url=url, roles=",".join(roles), kafka=settings.kafka.brokers)
        # When any part ends, by a signal or by an error, all the others are told to end.
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        # Python waits for the correlator's threads before it exits, so they must be told however this ends.
        stop.set()
        if correlating:
            correlating.stop()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
    log.info("stopped")
