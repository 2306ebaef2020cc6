"""Runs the correlator inside the service: a thread for each kind of work, so that an ended job waits for none."""

import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

import structlog

from jobtrail.rca.correlator import JOB_KINDS, Correlator
from jobtrail.schemas.errors import StoreError
from jobtrail.schemas.facts import MarkKind
from jobtrail.schemas.settings import Settings
from jobtrail.store import retention
from jobtrail.store.database import Database

log = structlog.get_logger()

_RETRY_SECONDS = 2
# While ingestion is behind, rests are up to this much longer: what would be rolled up is old already.
_YIELD_TO_BACKLOG = 4
_RETENTION_SECONDS = 3600


class _StoppingError(Exception):
    """Leaves a long pass early. Its marks stay unacknowledged, so the work is done on the next start."""


class Correlating:
    def __init__(self, database: Database, settings: Settings, is_ingest_behind: Callable[[], bool]) -> None:
        self._is_ingest_behind = is_ingest_behind
        self.is_active = True
        self.stopping = threading.Event()
        self._database, self._settings = database, settings
        self._correlator = Correlator(database, settings)
        self._problems: dict[tuple[MarkKind, ...], str] = {}

    @property
    def problem(self) -> str:
        return max(self._problems.copy().values(), default="")

    def threads(self, beside_ingest: bool) -> list[Callable[[], None]]:
        # (the marks, the seconds between passes, and how many times as long as a slice of work it rests after it)
        paces = (
            ((MarkKind.NODES, *JOB_KINDS), 0.1, 0),
            ((MarkKind.LOGS,), 0.3, 0.5 * beside_ingest),
            ((MarkKind.SAMPLES,), 2, 3 * beside_ingest),
            ((MarkKind.RUNNING,), self._settings.running_job_interval_seconds, 5 if beside_ingest else 1),
        )
        return [*(partial(self._keep_working, *pace) for pace in paces), self._keep_expiring]

    def _keep_working(self, kinds: tuple[MarkKind, ...], pause: float, rest: float) -> None:
        while not self.stopping.is_set():
            try:
                if self.is_active:
                    self._work(kinds, rest)
                self._problems[kinds] = ""
            except _StoppingError:
                return
            except StoreError as error:
                if not self.problem:
                    log.warning("correlator paused until the database works", error=str(error))
                self._problems[kinds] = f"paused, because the database failed: {error}"
            self.stopping.wait(_RETRY_SECONDS if self._problems[kinds] else max(pause, 0.1))

    def _work(self, kinds: tuple[MarkKind, ...], rest: float) -> None:
        began = time.monotonic()

        def take_rest() -> None:
            nonlocal began
            seconds = rest * (time.monotonic() - began)
            for _ in range(_YIELD_TO_BACKLOG):
                if self.stopping.wait(seconds):
                    raise _StoppingError
                if not self._is_ingest_behind():
                    break
            began = time.monotonic()

        self._correlator.work(kinds, between=take_rest)

    def _keep_expiring(self) -> None:
        due = 0.0
        while not self.stopping.wait(1):
            if self.is_active and time.monotonic() >= due:
                due = time.monotonic() + _RETENTION_SECONDS
                try:
                    retention.expire(self._database, self._settings.retention, datetime.now(UTC))
                except StoreError as error:
                    log.warning("old raw records were not dropped, which is tried again in an hour", error=str(error))
