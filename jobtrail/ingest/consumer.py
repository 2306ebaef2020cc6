"""Consumes the topics in a consumer group, and commits each offset once its rows are durable.

One loop fetches messages and hands them to their topic's lane, which decodes, stores and commits them. Storing a
message twice changes nothing, so after a crash or a rebalance whatever was not committed is simply read again.
"""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import IllegalStateError, KafkaError

from jobtrail.clients.kafka import broker_error, connection_options, idle
from jobtrail.ingest.fetching import as_fetched, packing
from jobtrail.ingest.lane import Lane
from jobtrail.ingest.pipeline import Pipeline
from jobtrail.logs import log
from jobtrail.schemas.errors import BrokerError, InputError, StoreError
from jobtrail.schemas.facts import OffsetGap
from jobtrail.store import progress

# How long a batch in flight may hold up a rebalance or a shutdown. After that it is simply delivered again.
FLUSH_BUDGET_SECONDS = 20
REPORT_SECONDS = 5


class Consumer(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, pipeline: Pipeline, default_zone: str) -> None:
        self._pipeline = pipeline
        self._settings = settings = pipeline.settings.kafka
        self.lanes: dict[str, Lane] = {}
        for topic in pipeline.settings.topic_names:
            options = pipeline.settings.topic_options(topic)
            options = options.model_copy(update={"timezone": options.timezone or default_zone})
            self.lanes[topic] = Lane(topic, options, pipeline, self._commit, self._hurry_log_lines)
        # The offset that should come next on each assigned partition, or None where the group has committed nothing.
        # The whole mapping is None during a rebalance.
        self._expected: dict[TopicPartition, int | None] | None = None
        self._assigned_at = 0.0
        # How many full batches waited in Kafka when it last looked.
        self.batches_behind = 0
        self._kafka = AIOKafkaConsumer(
            **connection_options(settings),
            **packing(),
            group_id=settings.group,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            session_timeout_ms=int(settings.session_timeout_seconds * 1000),
            heartbeat_interval_ms=1000,
            rebalance_timeout_ms=(FLUSH_BUDGET_SECONDS + 10) * 1000,
            # Nothing is polled while the database is down, and that must not cost the member its place.
            max_poll_interval_ms=2**31 - 1,
            metadata_max_age_ms=10_000,
            # Ten large fetches a second cost both sides much less than a hundred small ones.
            fetch_min_bytes=2**20,
            fetch_max_wait_ms=100,
            fetch_max_bytes=16 * 2**20,
        )

    async def run(self, stop: asyncio.Event, until_idle: bool) -> None:
        try:
            await self._kafka.start()
            await self._subscribe(until_idle)
            await self._consume(stop, until_idle)
            await self._finish_batches()
            await self._report()
        except KafkaError as error:
            raise broker_error(self._settings, error) from None
        finally:
            for lane in self.lanes.values():
                if lane.flushing:
                    lane.flushing.cancel()
            with suppress(TimeoutError, KafkaError):
                await asyncio.wait_for(self._kafka.stop(), 5)
        if until_idle and (halted := [lane for lane in self.lanes.values() if lane.halted]):
            raise BrokerError(f"topic {halted[0].topic} {halted[0].problem}")

    async def _subscribe(self, until_idle: bool) -> None:
        existing = await self._kafka.topics()
        missing = [topic for topic in self.lanes if topic not in existing]
        if not self.lanes or (until_idle and len(missing) == len(self.lanes)):
            problem = f"no topic is named {', '.join(missing)}" if missing else "name the topics to read with --topic"
            raise InputError(f"{problem}. The broker has: {', '.join(sorted(existing)[:50]) or 'none'}")
        for topic in missing:
            log.warning("topic does not exist yet, and will be read once it does", topic=topic)
        self._kafka.subscribe(list(self.lanes), listener=self)

    async def _consume(self, stop: asyncio.Event, until_idle: bool) -> None:
        reported = time.monotonic()
        targets: dict[TopicPartition, int] = {}
        while not stop.is_set():
            # A full lane's partitions are not polled. aiokafka holds at most one fetch for each, so memory is bounded.
            wanted = [partition for partition in self._expected or () if not self.lanes[partition.topic].is_full]
            if not wanted:
                await idle(self._kafka, 0.005)
            fetched = await self._kafka.getmany(*wanted, timeout_ms=20) if wanted else {}
            jumps = []
            for partition, records in fetched.items():
                messages = as_fetched(records)
                self.lanes[partition.topic].add(partition.partition, messages)
                jumps.append((partition, self._advance(partition, messages.offsets[-1] + 1), messages.offsets[0]))
            for jump in jumps:
                await self._note_gap(*jump)
            for lane in self.lanes.values():
                lane.flush_if_due()
            if time.monotonic() - reported > REPORT_SECONDS:
                reported = time.monotonic()
                await self._report()
            if until_idle and await self._has_caught_up(targets):
                return

    def _hurry_log_lines(self) -> None:
        for lane in self.lanes.values():
            lane.hurry_log_lines()

    def _advance(self, partition: TopicPartition, offset: int) -> int | None:
        """Records the offset that should come next, and returns the one that was expected until now."""
        if self._expected is None:
            return None
        before, self._expected[partition] = self._expected.get(partition), offset
        return before

    async def _first_kept(self, partition: TopicPartition) -> int:
        return int((await self._kafka.beginning_offsets([partition]))[partition])

    async def _note_gap(self, partition: TopicPartition, expected: int | None, found: int) -> None:
        """Reports a jump in the offsets if retention caused it.

        Offsets also jump over transaction markers and compacted records, and nothing is lost then.
        """
        if expected is None or found <= expected:
            return
        first_kept = await self._first_kept(partition)
        if first_kept > expected:
            gap = OffsetGap(partition.topic, partition.partition, expected, min(found, first_kept))
            log.error("Kafka deleted messages before they were read", topic=gap.topic, lost=gap.found - expected)
            self.lanes[partition.topic].gaps.append(gap)

    async def _pass_markers(self) -> None:
        """Commits past the transaction markers at the end of each partition.

        A marker takes an offset and is never delivered. Left uncommitted it would look like lag, and later like a gap.
        """
        expected = self._expected or {}
        with suppress(KafkaError, TimeoutError):
            async with asyncio.timeout(1):
                for partition, offset in list(expected.items()):
                    position = await self._kafka.position(partition)
                    if offset is None or position <= offset or not self.lanes[partition.topic].is_drained:
                        continue
                    first_kept = await self._first_kept(partition)
                    if first_kept <= offset and expected is self._expected:
                        await self._kafka.commit({partition: position})
                        expected[partition] = position

    async def _has_caught_up(self, targets: dict[TopicPartition, int]) -> bool:
        """Whether everything that the topics held when they were assigned has been stored."""
        if self._expected is None:
            return False
        partitions = [partition for partition in self._expected if not self.lanes[partition.topic].halted]
        try:
            if unknown := [partition for partition in partitions if partition not in targets]:
                targets |= await self._kafka.end_offsets(unknown)
            for partition in partitions:
                if await self._kafka.position(partition) < targets[partition]:
                    return False
        except IllegalStateError:
            return False
        for lane in self.lanes.values():
            lane.flush_if_due(now=True)
        return all(lane.is_drained or lane.halted for lane in self.lanes.values()) and self._others_are_alive()

    def _others_are_alive(self) -> bool:
        """A member that has just died is still dealt partitions. They come to this one when its session runs out."""
        total = sum(len(self._kafka.partitions_for_topic(topic) or ()) for topic in self.lanes)
        waited = time.monotonic() - self._assigned_at
        return self._expected is not None and (
            len(self._expected) >= total or waited > self._settings.session_timeout_seconds + 3
        )

    async def _commit(self, offsets: dict[TopicPartition, int]) -> None:
        try:
            await self._kafka.commit(offsets)
        except KafkaError as error:
            log.warning("offsets not committed, so these messages will be read again", error=str(error))

    async def _finish_batches(self) -> None:
        flushing = [lane.flushing for lane in self.lanes.values() if lane.flushing]
        if flushing:
            await asyncio.wait(flushing, timeout=FLUSH_BUDGET_SECONDS)

    async def _report(self) -> None:
        """Stores how far each partition has been read, for `status`. A slow database is not waited for."""
        await self._pass_markers()
        now, assigned = datetime.now(UTC), self._kafka.assignment()
        positions = []
        for partition, position in (self._expected or {}).items():
            if partition in assigned:
                end, problem = self._kafka.highwater(partition) or 0, self.lanes[partition.topic].problem
                positions.append(
                    progress.Position(
                        self._settings.group, partition.topic, partition.partition, position or 0, end, problem, now
                    )
                )
        unread = sum(max(0, one.end_offset - one.position) for one in positions if not one.problem)
        self.batches_behind = unread // self._settings.batch_messages
        with suppress(StoreError, TimeoutError):
            await asyncio.wait_for(asyncio.to_thread(progress.write_positions, self._pipeline.database, positions), 1)

    async def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        """Batches on their way are finished first, so that a partition's next owner starts after them."""
        self._expected = None
        for lane in self.lanes.values():
            lane.discard()
        await self._finish_batches()

    async def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        self._assigned_at = time.monotonic()
        expected: dict[TopicPartition, int | None] = dict.fromkeys(assigned)
        # aiokafka swallows a listener's exceptions, so a failure here must not leave the partitions unread.
        with suppress(KafkaError):
            for partition in assigned:
                expected[partition] = await self._kafka.committed(partition)
        self._expected = expected
        log.info("consuming", partitions=len(assigned), topics=sorted({partition.topic for partition in assigned}))
