"""One topic's messages on their way from the consumer to the store.

Each topic has a lane of its own, so a backlog of telemetry does not hold up job events. A lane decodes one batch
while it stores the one before, and stores and commits them in order. In a flood of samples, several batches are
stored as one: decoded samples are small, and the database merges a few large inserts much more cheaply than many.
"""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from aiokafka import TopicPartition

from jobtrail.ingest.batch import Batch, Packed
from jobtrail.ingest.fetching import Fetched
from jobtrail.ingest.pipeline import Pipeline
from jobtrail.logs import log
from jobtrail.schemas.errors import StoreError
from jobtrail.schemas.facts import Facts, OffsetGap
from jobtrail.schemas.jobs import EventKind
from jobtrail.schemas.settings import SourceOptions

MAX_BUFFERED_BYTES = 32 * 2**20
MAX_RETRY_SECONDS = 10
# A topic of samples, or of logs, waits this many times as long between batches. Each insert has a fixed cost.
FLOOD_PATIENCE, SAMPLE_PATIENCE, LOG_PATIENCE = 16, 8, 3
# An insert of this many samples shows a flood, and the next insert then holds up to this many batches.
FLOOD_SAMPLES, FLOOD_BATCHES = 50_000, 4

Commit = Callable[[dict[TopicPartition, int]], Awaitable[None]]


@dataclass
class _Insert:
    facts: Facts = field(default_factory=Facts)
    # What to commit once the facts are stored.
    offsets: dict[TopicPartition, int] = field(default_factory=dict)
    messages: int = 0
    batches: int = 0


class Lane:
    def __init__(
        self, topic: str, options: SourceOptions, pipeline: Pipeline, commit: Commit, on_job_end: Callable[[], object]
    ) -> None:
        self.topic = topic
        # Why the lane is not moving, if it is not.
        self.problem = ""
        self.halted = False
        # Offsets that Kafka deleted unread. They are stored with the next batch, because once that batch is committed
        # nothing else shows that they were missed.
        self.gaps: list[OffsetGap] = []
        # The task that handles the newest batch. It waits for the one before, so when it is done they all are.
        self.flushing: asyncio.Task[None] | None = None
        self._decoder_is_free = True
        self._options, self._pipeline, self._commit, self._on_job_end = options, pipeline, commit, on_job_end
        self._settings = pipeline.settings.kafka
        # How many messages in a row could not be read.
        self._bad_run = 0
        self._patience = 1
        self._last_flush = 0.0
        self.discard()

    def discard(self) -> None:
        """Forgets what is buffered. It was never committed, so it will be delivered again."""
        self._insert = _Insert()
        self._empty_buffer()

    def _empty_buffer(self) -> None:
        self._buffer: dict[int, Fetched] = defaultdict(Fetched)
        self._messages = self._bytes = 0

    @property
    def is_full(self) -> bool:
        return self.halted or self._messages >= self._settings.batch_messages or self._bytes >= MAX_BUFFERED_BYTES

    @property
    def is_drained(self) -> bool:
        """Whether all that was fetched has been stored."""
        return not (self._buffer or self._insert.batches) and self.flushing is None and not self.halted

    def add(self, partition: int, messages: Fetched) -> None:
        self._buffer[partition].extend(messages)
        self._messages += len(messages.offsets)
        self._bytes += sum(map(len, messages.pieces))

    def hurry_log_lines(self) -> None:
        """A job that has just ended is about to be judged, and the line that says why may be waiting here."""
        if self._patience == LOG_PATIENCE:
            self._last_flush = -math.inf

    def flush_if_due(self, *, now: bool = False) -> None:
        """Starts the buffered messages on their way, if it is time. Raises the error of an earlier batch that failed."""
        if self.flushing and self.flushing.done():
            finished, self.flushing = self.flushing, None
            finished.result()
        # The wait is counted from the last batch, so a lone message on a quiet topic does not wait at all.
        is_due = now or time.monotonic() - self._last_flush >= self._patience * self._settings.batch_seconds
        is_waiting = self._buffer or self._insert.batches
        if is_waiting and (is_due or self.is_full) and self._decoder_is_free and not self.halted:
            source, insert = f"kafka:{self.topic}", self._insert
            batches = [
                Batch(
                    source,
                    self.topic,
                    number,
                    self._options,
                    Packed(own.pieces, own.sizes),
                    own.offsets,
                    own.timestamps,
                )
                for number, own in self._buffer.items()
            ]
            insert.offsets |= {TopicPartition(self.topic, one.partition): one.positions[-1] + 1 for one in batches}
            insert.messages += self._messages
            insert.batches += 1
            self._empty_buffer()
            if is_complete := is_due or self._patience != FLOOD_PATIENCE or insert.batches == FLOOD_BATCHES:
                self._insert, self._last_flush = _Insert(), time.monotonic()
            self._decoder_is_free = False
            self.flushing = asyncio.create_task(self._flush(batches, insert, is_complete, self.flushing))

    async def _flush(
        self, batches: list[Batch], insert: _Insert, is_complete: bool, before: asyncio.Task[None] | None
    ) -> None:
        facts = insert.facts
        await asyncio.to_thread(self._decode, batches, facts)
        self._decoder_is_free = not is_complete
        if before:
            await before
        if not is_complete or self._is_all_bad(facts, insert.messages):
            return
        self._decoder_is_free, self._patience = True, _patience_after(facts)
        facts.gaps, self.gaps = self.gaps, []
        if any(event.kind is EventKind.END for event in facts.job_events):
            self._on_job_end()
        await self._store(facts)
        await self._commit(insert.offsets)

    def _decode(self, batches: list[Batch], facts: Facts) -> None:
        # Each partition's raw messages are freed at once, because the wait for the database can be long.
        while batches:
            self._pipeline.decode(batches.pop(0), facts)

    def _is_all_bad(self, facts: Facts, messages: int) -> bool:
        """Halts the lane after a long run of unreadable messages, and says whether it is halted.

        A topic in the wrong format would fill the disk with dead letters. Its messages wait in Kafka instead.
        """
        self._bad_run = self._bad_run + messages if len(facts.dead_letters) == messages else 0
        if self._bad_run > self._settings.max_bad_run:
            self.halted = True
            self.problem = (
                f"stopped after {self._bad_run:,} bad messages in a row ({facts.dead_letters[-1].reason}). Nothing is "
                "lost: fix the topic's settings or raise kafka.max_bad_run, then restart"
            )
            log.error("topic stopped", topic=self.topic, why=self.problem)
        return self.halted

    async def _store(self, facts: Facts) -> None:
        """Tries until the database takes them. Meanwhile the buffer fills, and the consumer stops fetching this topic."""
        delay = 0.25
        while True:
            try:
                await asyncio.to_thread(self._pipeline.store, facts)
                break
            except StoreError as error:
                self.problem = f"paused, because the database failed: {error}"
                log.warning("topic paused until the database works", topic=self.topic, error=str(error))
            await asyncio.sleep(delay := min(2 * delay, MAX_RETRY_SECONDS))
        if self.problem:
            log.info("topic resumed", topic=self.topic)
        self.problem = ""


def _patience_after(facts: Facts) -> int:
    if facts.samples:
        return FLOOD_PATIENCE if sum(map(len, facts.samples)) >= FLOOD_SAMPLES else SAMPLE_PATIENCE
    return LOG_PATIENCE if facts.log_lines else 1
