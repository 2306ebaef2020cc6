"""Paces the correlator inside the service: ended jobs at once, and then logs, samples and running jobs on timers."""

import threading
import time
from dataclasses import dataclass
from datetime import UTC, datetime

import structlog

from jobtrail.rca.correlator import JOB_KINDS, Correlator
from jobtrail.schemas.errors import StoreError
from jobtrail.schemas.facts import MarkKind
from jobtrail.schemas.settings import Settings
from jobtrail.store import retention
from jobtrail.store.database import Database

log = structlog.get_logger()

# A task that can wait rests this many times as long as it worked, so it cannot starve ingestion of processor time.
_REST = 3
_RETENTION_SECONDS = 3600


@dataclass
class _Timer:
    kinds: tuple[MarkKind, ...]
    least_seconds: float
    rest: float = _REST
    due: float = 0


class _StoppingError(Exception):
    """Leaves a long pass early. Its marks stay unacknowledged, so the work is done on the next start."""


class CorrelatorLoop:
    def __init__(self, database: Database, settings: Settings) -> None:
        self.problem = ""
        self.is_active = True
        self.stopping = threading.Event()
        self._database, self._retention = database, settings.retention
        self._retention_due = 0.0
        self._correlator = Correlator(database, settings)
        # Most urgent first. Between the slices of its work, each gives way to those before it.
        self._timers = [
            _Timer((MarkKind.NODES, *JOB_KINDS), 0.1, rest=0),
            _Timer((MarkKind.LOGS,), 0.5, rest=1),
            _Timer((MarkKind.SAMPLES,), 2),
            _Timer((MarkKind.RUNNING,), settings.running_job_interval_seconds),
        ]

    def run(self) -> None:
        while not self.stopping.wait(2 if self.problem else 0.05):
            try:
                if self.is_active:
                    self._run_due(self._timers)
                    self._expire_if_due()
                self.problem = ""
            except _StoppingError:
                return
            except StoreError as error:
                self.problem = f"paused, because the database failed: {error}"
                log.warning("correlator paused until the database works", error=str(error))

    def _run_due(self, timers: list[_Timer]) -> None:
        for position, timer in enumerate(timers):
            if self.stopping.is_set():
                raise _StoppingError
            if time.monotonic() >= timer.due:
                self._work(timer, timers[:position])

    def _work(self, timer: _Timer, more_urgent: list[_Timer]) -> None:
        began, given_way = time.monotonic(), 0.0

        def give_way() -> None:
            nonlocal given_way
            paused = time.monotonic()
            if self.stopping.is_set():
                raise _StoppingError
            self._run_due(more_urgent)
            given_way += time.monotonic() - paused

        self._correlator.work(timer.kinds, between=give_way)
        worked = time.monotonic() - began - given_way
        timer.due = time.monotonic() + max(timer.least_seconds, timer.rest * worked)

    def _expire_if_due(self) -> None:
        if time.monotonic() < self._retention_due:
            return
        self._retention_due = time.monotonic() + _RETENTION_SECONDS
        try:
            retention.expire(self._database, self._retention, datetime.now(UTC))
        except StoreError as error:
            log.warning("old raw records were not dropped, which will be tried again in an hour", error=str(error))
