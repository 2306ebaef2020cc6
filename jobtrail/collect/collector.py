"""`jobtrail collect`: polls Slurm, and publishes what changed. It outlasts a silent controller or broker."""

import asyncio
import signal
import sys
import time
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from datetime import UTC, datetime

import structlog

from jobtrail.clients.kafka import publish
from jobtrail.collect.changes import Changes
from jobtrail.collect.queries import SlurmQueries
from jobtrail.schemas.errors import BrokerError, SlurmError
from jobtrail.schemas.feed import FeedMessage, Heartbeat
from jobtrail.schemas.settings import Settings

log = structlog.get_logger()

# With this many messages waiting for the broker, polling stops. Accounting then makes up for the jobs missed.
MAX_WAITING = 200_000
# slurmdbd can hear of a job's end some time after it.
_ACCOUNTING_OVERLAP = 600


class Collector:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._timing = settings, settings.collect
        self._queries: SlurmQueries | None = None
        self._changes = Changes()
        self._snapshot_due = self._accounting_due = 0.0
        self._accounted_until = time.time() - self._timing.backfill_hours * 3600
        self._waiting: list[bytes] = []

    async def run(self, once: bool) -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        while not stop.is_set():
            began = time.monotonic()
            await self._attempt(asyncio.to_thread(self.poll), once)
            await self._attempt(self._publish(), once)
            if once:
                return
            # A controller that answers slowly is asked less often.
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), max(self._timing.interval_seconds, 2 * (time.monotonic() - began)))

    async def _attempt(self, step: Awaitable[None], once: bool) -> None:
        try:
            await step
        except (SlurmError, BrokerError) as error:
            if once:
                raise
            log.warning("will try again", error=str(error), waiting=len(self._waiting))

    def poll(self) -> None:
        if len(self._waiting) >= MAX_WAITING:
            return
        queries = self._queries = self._queries or SlurmQueries(self._settings)
        now, is_snapshot = datetime.now(UTC), time.monotonic() >= self._snapshot_due
        self._add(self._changes.nodes(queries.nodes(now).node_events, full=is_snapshot))
        if is_snapshot:
            self._snapshot_due = time.monotonic() + self._timing.snapshot_seconds
        self._add(self._changes.queue(queries.jobs(now).job_events, now))
        # Only once the controller has answered, so that a heartbeat means "no news is no change".
        self._add([Heartbeat(type="Heartbeat", time=now, cluster=queries.cluster, source="snapshot")])
        if queries.has_accounting and time.monotonic() >= self._accounting_due:
            self._accounting_due = time.monotonic() + self._timing.accounting_seconds
            seconds = int(now.timestamp() - self._accounted_until) + _ACCOUNTING_OVERLAP
            self._add(self._changes.accounted(queries.accounted_jobs(seconds, now).job_events))
            self._accounted_until = now.timestamp()

    def _add(self, messages: Sequence[FeedMessage]) -> None:
        self._waiting += [
            message.model_dump_json(by_alias=True, exclude_defaults=True).encode() for message in messages
        ]

    async def _publish(self) -> None:
        if self._waiting and self._settings.kafka.brokers:
            await publish(self._settings.kafka, self._settings.kafka.events_topic, self._waiting)
        else:
            sys.stdout.buffer.writelines(message + b"\n" for message in self._waiting)
            sys.stdout.flush()
        self._waiting = []
