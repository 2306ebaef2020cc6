"""Keeps the sources other than Kafka going inside the service, and reports how each is doing."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from tzlocal import get_localzone_name

from jobtrail.collect.in_service import SlurmSource
from jobtrail.ingest.formats.registry import format_named
from jobtrail.ingest.pipeline import Pipeline
from jobtrail.ingest.sources.base import Archive, LiveSource
from jobtrail.ingest.sources.following import Follower
from jobtrail.ingest.sources.loki import LokiArchive
from jobtrail.ingest.sources.polling import Poller
from jobtrail.ingest.sources.prometheus import PrometheusArchive
from jobtrail.logs import log
from jobtrail.schemas.errors import InputError, SourceError, StoreError
from jobtrail.schemas.settings import ServerSettings, Settings
from jobtrail.store import positions
from jobtrail.store.database import Database

REPORT_SECONDS = 2
SLOW_SECONDS = 30
MAX_RETRY_SECONDS = 30


def default_zone(settings: Settings) -> str:
    if settings.timezone:
        return settings.timezone
    zone = get_localzone_name() or "UTC"
    log.warning(
        "times that name no zone are read in this machine's; if the cluster's differs, give --timezone", zone=zone
    )
    return zone


def server_archives(settings: Settings, zone: Callable[[], str]) -> list[tuple[Archive, ServerSettings]]:
    archives: list[tuple[Archive, ServerSettings]] = []
    if settings.prometheus.url:
        archives.append((PrometheusArchive(settings), settings.prometheus))
    if settings.loki.url:
        archives.append((LokiArchive(settings, settings.loki.timezone or zone()), settings.loki))
    return archives


def live_sources(pipeline: Pipeline, zone: Callable[[], str], until_idle: bool) -> list[LiveSource]:
    settings = pipeline.settings
    sources: list[LiveSource] = [SlurmSource(pipeline, reads_to_the_end=until_idle)] if settings.slurm else []
    sources += [Poller(archive, pipeline, server) for archive, server in server_archives(settings, zone)]
    for pattern, options in settings.follow.items():
        if options.format:
            format_named(options.format)
        defaults = {"timezone": options.timezone or zone(), "log_fields": options.log_fields or settings.log_fields}
        sources.append(Follower(pattern, options.model_copy(update=defaults), pipeline))
    return sources


@dataclass
class _Watched:
    source: LiveSource
    failure: str = ""
    step_began: float | None = None

    @property
    def problem(self) -> str:
        taken = time.monotonic() - self.step_began if self.step_began else 0
        slow = f"it is slow: the current read has taken {taken:.0f} s" if taken > SLOW_SECONDS else ""
        return self.failure or slow or self.source.problem

    def report(self, now: datetime) -> positions.SourceReport:
        source = self.source
        read_until = datetime.fromtimestamp(source.read_until / 1000, UTC) if source.read_until else None
        return positions.SourceReport(source.kind, source.name, read_until, source.unread_bytes, self.problem, now)


class Sources:
    def __init__(self, database: Database, sources: list[LiveSource]) -> None:
        self._database, self._watched = database, list(map(_Watched, sources))

    def __len__(self) -> int:
        return len(self._watched)

    @property
    def failures(self) -> list[str]:
        return [f"{one.source.kind} {one.source.name}: {one.problem}" for one in self._watched if one.problem]

    async def run(self, stop: asyncio.Event, until_idle: bool) -> None:
        """A step that is cut short by a stop has saved no position, so it is done again at the next start."""
        readers = [asyncio.create_task(self._read(one, until_idle)) for one in self._watched]
        all_idle = asyncio.create_task(asyncio.wait(readers, return_when=asyncio.FIRST_EXCEPTION))
        ends: list[asyncio.Task[Any]] = [all_idle, *map(asyncio.create_task, (stop.wait(), self._keep_reporting()))]
        try:
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            for task in (*readers, *ends):
                if task.done():
                    task.result()
        finally:
            for task in (*readers, *ends):
                task.cancel()
            await asyncio.gather(*readers, *ends, return_exceptions=True)
            for one in self._watched:
                await one.source.close()
        await self._report()

    async def _read(self, watched: _Watched, until_idle: bool) -> None:
        retry, source = 0.25, watched.source
        while True:
            before, watched.step_began = watched.problem, time.monotonic()
            try:
                pause, watched.failure, retry = await source.step(), "", 0.25
            except (SourceError, StoreError, InputError) as error:
                watched.failure = f"the database failed: {error}" if isinstance(error, StoreError) else str(error)
                pause = retry = min(2 * retry, MAX_RETRY_SECONDS)
            watched.step_began = None
            if watched.problem and watched.problem != before:
                log.warning("source has a problem", source=source.name, why=watched.problem)
            elif before and not watched.problem:
                log.info("source resumed", source=source.name)
            if until_idle and pause:
                return
            await asyncio.sleep(pause)

    async def _keep_reporting(self) -> None:
        while True:
            await asyncio.sleep(REPORT_SECONDS)
            await self._report()

    async def _report(self) -> None:
        reports = [one.report(datetime.now(UTC)) for one in self._watched]
        with suppress(StoreError, TimeoutError):
            await asyncio.wait_for(asyncio.to_thread(positions.write_reports, self._database, reports), 5)
