"""Paces the correlator inside the service: ended jobs at once, telemetry and running jobs on timers."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

import structlog

from jobtrail.rca.correlator import JOB_KINDS, TELEMETRY, Correlator
from jobtrail.schemas.errors import StoreError
from jobtrail.schemas.facts import MarkKind
from jobtrail.schemas.settings import Settings
from jobtrail.store import retention
from jobtrail.store.database import Database

log = structlog.get_logger()

# A timed task rests this many times as long as it worked, so it cannot starve ingestion of processor time.
_REST = 3


@dataclass
class _Timer:
    least_seconds: float
    task: Callable[[], object]
    due: float = 0


class _StoppingError(Exception):
    """Leaves a long pass early. Its marks stay unacknowledged, so the work is done on the next start."""


class CorrelatorLoop:
    def __init__(self, database: Database, settings: Settings) -> None:
        self.problem = ""
        self.is_active = True
        self.stopping = threading.Event()
        self._correlator = correlator = Correlator(database, settings)
        self._timers = [
            _Timer(0.2, self._urgent),
            _Timer(2, lambda: correlator.work(TELEMETRY, between=self._between_slices)),
            _Timer(
                settings.running_job_seconds, lambda: correlator.work([MarkKind.RUNNING], between=self._between_slices)
            ),
            _Timer(3600, lambda: retention.expire(database, settings.retention, datetime.now(UTC))),
        ]

    def run(self) -> None:
        while not self.stopping.wait(2 if self.problem else 0.05):
            try:
                for timer in self._timers if self.is_active else ():
                    self._run_if_due(timer)
                self.problem = ""
            except _StoppingError:
                return
            except StoreError as error:
                self.problem = f"paused, because the database failed: {error}"
                log.warning("correlator paused until the database works", error=str(error))

    def _run_if_due(self, timer: _Timer) -> None:
        began = time.monotonic()
        if began >= timer.due:
            timer.task()
            rest = 0 if timer is self._timers[0] else _REST * (time.monotonic() - began)
            timer.due = time.monotonic() + max(timer.least_seconds, rest)

    def _urgent(self) -> None:
        self._correlator.work((MarkKind.NODES, *JOB_KINDS), between=self._check_stopping)

    def _between_slices(self) -> None:
        self._check_stopping()
        self._run_if_due(self._timers[0])

    def _check_stopping(self) -> None:
        if self.stopping.is_set():
            raise _StoppingError
