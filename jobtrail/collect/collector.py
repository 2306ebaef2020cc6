"""`jobtrail collect`: polls Slurm, and publishes what changed. It outlasts a silent controller or broker."""

import asyncio
import signal
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain

from jobtrail.clients.kafka import publish
from jobtrail.collect.changes import Changes
from jobtrail.collect.output_feed import OutputFeed
from jobtrail.collect.queries import ACCOUNTING_OVERLAP_SECONDS, SlurmQueries
from jobtrail.logs import log
from jobtrail.schemas.errors import BrokerError, InputError, SlurmError
from jobtrail.schemas.feed import FeedMessage, Heartbeat
from jobtrail.schemas.settings import Settings

# With this many messages waiting for the broker, polling stops. Accounting then makes up for the jobs missed.
MAX_WAITING = 200_000


class Collector:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._timing = settings, settings.collect
        self._queries: SlurmQueries | None = None
        self._changes = Changes()
        self._snapshot_due = self._accounting_due = 0.0
        self._accounted_until = time.time() - self._timing.backfill_hours * 3600
        self._waiting: list[bytes] = []
        self._output = OutputFeed(settings) if self._timing.job_output else None

    async def run(self, once: bool) -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        try:
            await self._keep_polling(stop, once)
        finally:
            await self.close()
        if self._output and self._output.waiting:
            await self._attempt(self._publish(), once)

    async def _keep_polling(self, stop: asyncio.Event, once: bool) -> None:
        while not stop.is_set():
            began = time.monotonic()
            await self._attempt(asyncio.to_thread(self.poll), once)
            asking = time.monotonic() - began
            await self._attempt(self.poll_output(to_the_end=once), once)
            await self._attempt(self._publish(), once)
            if once:
                return
            # A controller that answers slowly is asked less often.
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), max(self._timing.interval_seconds, 2 * asking))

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
        nodes = queries.nodes(now)
        self._add(self._changes.nodes(nodes.node_events, full=is_snapshot))
        self._add(self._changes.names(nodes.node_names, full=is_snapshot))
        if is_snapshot:
            self._add(self._changes.switches(queries.topology(now).switches))
            self._snapshot_due = time.monotonic() + self._timing.snapshot_seconds
        self._add(self._changes.queue(queries.jobs(now).job_events, now))
        # Only once the controller has answered, so that a heartbeat means "no news is no change".
        self._add([Heartbeat(type="Heartbeat", time=now, cluster=queries.cluster, source="snapshot")])
        if queries.has_accounting and time.monotonic() >= self._accounting_due:
            self._accounting_due = time.monotonic() + self._timing.accounting_seconds
            seconds = int(now.timestamp() - self._accounted_until) + ACCOUNTING_OVERLAP_SECONDS
            self._add(self._changes.accounted(queries.accounted_jobs(seconds, now).job_events))
            self._accounted_until = now.timestamp()
            try:
                self._add(self._changes.accounted_nodes(queries.accounted_nodes(seconds, now).node_events))
            except (InputError, SlurmError) as error:
                log.warning("drains that came and went between two polls are not seen", error=str(error))

    async def poll_output(self, to_the_end: bool) -> None:
        if self._output and self._queries:
            await self._output.poll(self._queries, to_the_end)

    async def close(self) -> None:
        if self._output:
            await self._output.close()

    @property
    def accounted_until(self) -> int:
        """The epoch millisecond before which accounting has nothing more to tell."""
        return round((self._accounted_until - ACCOUNTING_OVERLAP_SECONDS) * 1000)

    def hand_over(self, store: Callable[[list[bytes]], None]) -> None:
        """In place of publishing. If `store` raises, the messages go on waiting."""
        store(self._all_waiting())
        self._clear()

    def _all_waiting(self) -> list[bytes]:
        """The output comes first, so that a job's end is judged with it."""
        return [*chain.from_iterable(self._output.waiting.values() if self._output else ()), *self._waiting]

    def _clear(self) -> None:
        self._waiting = []
        if self._output:
            self._output.waiting.clear()

    def _add(self, messages: Sequence[FeedMessage]) -> None:
        self._waiting += [
            message.model_dump_json(by_alias=True, exclude_defaults=True).encode() for message in messages
        ]

    async def _publish(self) -> None:
        messages = self._all_waiting()
        if messages and self._settings.kafka.brokers:
            await publish(self._settings.kafka, self._settings.kafka.events_topic, messages)
        else:
            sys.stdout.buffer.writelines(message + b"\n" for message in messages)
            sys.stdout.flush()
        self._clear()
