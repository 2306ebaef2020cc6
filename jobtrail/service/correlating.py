"""Runs the correlator inside the service: a thread for each kind of work, so that an ended job waits for no rollup.

One thread watches the queue and wakes the others. Work that can wait is taken a few shards at a time, at a fixed
number of nodes a second. So it costs the same share of the processor on any fleet, and a large fleet's round takes longer.

While this process is behind with Kafka, that work slows down, and if it falls far behind so does the rest. No verdict
can use what has not been read, and a larger batch costs hardly more than a small one.
"""

import threading
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial

from jobtrail.correlator.sweep import Sweep
from jobtrail.correlator.worker import Correlator
from jobtrail.logs import log
from jobtrail.schemas.errors import StoreError
from jobtrail.schemas.facts import WorkKind
from jobtrail.schemas.settings import Settings
from jobtrail.store import retention, work_queue
from jobtrail.store.database import Database

_RETRY_SECONDS = 2
_SWEEP_SECONDS = 5
_UPKEEP_SECONDS = 3600
# How often the queue is looked at, and for how long after it last had work. This process's own ingestion needs no poll.
_BUSY_POLL_SECONDS, _IDLE_POLL_SECONDS, _STAYS_BUSY_SECONDS = 0.25, 5, 600
# A turn at work that can wait takes shards until it has about this many seconds' worth.
_TURN_SECONDS = 5
# While ingestion is behind, work that can wait goes this many times slower.
_BEHIND_SLOWDOWN = 4
# From this many batches behind, all work rests this long after a pass.
FAR_BEHIND, _REST_SECONDS = 8, 3


class _StoppingError(Exception):
    """Leaves a long pass early. Its items stay unacknowledged, so the work is done on the next start."""


@dataclass
class _Lane:
    kinds: tuple[WorkKind, ...]
    # A round of all shards takes at least this long.
    round_seconds: float = 0
    # None for work that is done at once.
    nodes_a_second: float | None = None
    has_work: threading.Event = field(default_factory=threading.Event)


class Correlating:
    def __init__(self, database: Database, settings: Settings) -> None:
        self.shards = work_queue.ALL_SHARDS
        self.batches_behind: Callable[[], int] = lambda: 0
        self._database, self._settings = database, settings
        self._correlator = Correlator(database, settings)
        self._stopping = threading.Event()
        self._problems: dict[object, str] = {}
        self._lanes = (
            _Lane((WorkKind.NODES, WorkKind.REFOLD, WorkKind.FOLDS, WorkKind.JOBS)),
            _Lane((WorkKind.SIGNS,), 4),
            _Lane((WorkKind.LOGS,), 1, 100),
            _Lane((WorkKind.SAMPLES,), 2, 100),
            _Lane((WorkKind.DEFERRED,), settings.running_job_interval_seconds, 10),
        )
        self._lane_of = {kind: lane for lane in self._lanes for kind in lane.kinds}
        self._queued_at = time.monotonic()

    @property
    def problem(self) -> str:
        return max(self._problems.copy().values(), default="")

    @property
    def leads(self) -> bool:
        """One correlator sends the notifications and does the upkeep."""
        return 0 in self.shards

    def threads(self) -> list[Callable[[], None]]:
        sweep = Sweep(self._database, self._settings.hangs)
        steps: list[Callable[[], None]] = [
            *(partial(self._take_turn, lane) for lane in self._lanes),
            self._poll,
            partial(self._sweep, sweep),
        ]
        return [*(partial(self._repeat, step) for step in steps), self._keep_up]

    def wake(self, kinds: Collection[WorkKind]) -> None:
        for kind in kinds:
            self._lane_of[kind].has_work.set()

    def stop(self) -> None:
        self._stopping.set()
        self.wake(self._lane_of)

    def _repeat(self, step: Callable[[], None]) -> None:
        while not self._stopping.is_set():
            try:
                step()
                self._problems[step] = ""
            except _StoppingError:
                return
            except StoreError as error:
                if not self.problem:
                    log.warning("correlator paused until the database works", error=str(error))
                self._problems[step] = f"paused, because the database failed: {error}"
                self._stopping.wait(_RETRY_SECONDS)
                self.wake(self._lane_of)

    def _wait(self, seconds: float) -> None:
        if self._stopping.wait(seconds):
            raise _StoppingError

    def _poll(self) -> None:
        """Finds what other processes have queued."""
        if kinds := {kind for kind, _, _ in work_queue.owed(self._database, self.shards)}:
            self._queued_at = time.monotonic()
            self.wake(kinds)
        # Only a database on a server has other processes that queue work and leave it.
        is_shared = self._settings.is_on_a_server and time.monotonic() - self._queued_at < _STAYS_BUSY_SECONDS
        self._wait(_BUSY_POLL_SECONDS if is_shared else _IDLE_POLL_SECONDS)

    def _sweep(self, sweep: Sweep) -> None:
        if self.shards and sweep.run(self.shards):
            self.wake([WorkKind.JOBS])
        self._wait(_SWEEP_SECONDS)

    def _take_turn(self, lane: _Lane) -> None:
        lane.has_work.wait()
        lane.has_work.clear()
        self._wait(0)
        began = due = time.monotonic()

        def keep_pace(nodes: float) -> None:
            nonlocal due
            self._wait(due - time.monotonic())
            if lane.nodes_a_second:
                due += nodes / lane.nodes_a_second * (_BEHIND_SLOWDOWN if self.batches_behind() else 1)

        shards, share = self._next_shards(lane)
        if shards and self._correlator.work(lane.kinds, shards, before_slice=keep_pace):
            # It may have queued jobs to judge at once, and a paced lane has taken only some of its shards.
            self.wake([*lane.kinds, WorkKind.JOBS] if lane.nodes_a_second else [WorkKind.JOBS])
            rest = max(due, began + share * lane.round_seconds) - time.monotonic()
            self._wait(max(rest, _REST_SECONDS) if self.batches_behind() >= FAR_BEHIND else rest)

    def _next_shards(self, lane: _Lane) -> tuple[Collection[int], float]:
        """Those that have waited longest, and what share they are of all that wait."""
        if lane.nodes_a_second is None:
            return self.shards, 1
        owed = [row[1:] for row in work_queue.owed(self._database, self.shards) if row[0] in lane.kinds]
        taken, room = [], lane.nodes_a_second * _TURN_SECONDS
        for shard, size in owed:
            taken.append(shard)
            if (room := room - size) <= 0:
                break
        return taken, len(taken) / max(len(owed), 1)

    def _keep_up(self) -> None:
        """At the start and then hourly, tries again what was set aside, and drops old raw records."""
        due = 0.0
        while not self._stopping.wait(1):
            if self.leads and time.monotonic() >= due:
                due = time.monotonic() + _UPKEEP_SECONDS
                try:
                    self._correlator.retry_set_aside()
                    retention.expire(self._database, self._settings.retention, datetime.now(UTC))
                except StoreError as error:
                    log.warning("upkeep failed, and is tried again in an hour", error=str(error))
