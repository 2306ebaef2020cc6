"""Finds the verdict for `should-retry`: in the database if there is one, and as `why` does."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from jobtrail.correlator.results import correlate
from jobtrail.evidence.tenants import read_tenants
from jobtrail.health.rules import Rules
from jobtrail.recovery.advice import advise
from jobtrail.reports.job_history import read_history
from jobtrail.reports.judged_attempts import JudgedAttempt
from jobtrail.reports.owners_view import for_owner
from jobtrail.reports.runs import attempts_of_run
from jobtrail.schemas.errors import InputError, NotFoundError, SlurmError
from jobtrail.schemas.jobs import JobState
from jobtrail.schemas.runs import RetryAdvice
from jobtrail.schemas.settings import Settings
from jobtrail.schemas.verdicts import Blame, Retry
from jobtrail.store import derived
from jobtrail.store.connect import open_database
from jobtrail.store.database import Database
from jobtrail.why.judging import Inquiry
from jobtrail.why.slurm_records import SlurmRecords


def ask(settings: Settings, job: str, cluster: str | None) -> RetryAdvice:
    location, stored = settings.db.get_secret_value(), None
    has_slurm = bool(shutil.which("scontrol"))
    # The site's settings can name the service's folder, which is closed to users.
    if "://" in location or os.access(Path(location).expanduser(), os.W_OK) or not has_slurm:
        with open_database(location) as database, suppress(*[NotFoundError] * has_slurm):
            stored = stored_run(database, settings, job, cluster)
    if stored is None:
        return advise(_from_slurm(settings, job))
    if has_slurm and not _is_certain(stored[-1]):
        # The last lines of a job that has only just failed have not been collected yet.
        with suppress(NotFoundError, SlurmError, InputError):
            seen = _from_slurm(settings, job)[-1]
            if (seen.attempt.start, seen.attempt.user) == (stored[-1].attempt.start, stored[-1].attempt.user):
                stored[-1] = seen if _is_certain(seen) else stored[-1]
    return advise(stored)


def stored_run(database: Database, settings: Settings, job: str, cluster: str | None) -> list[JudgedAttempt]:
    """The run up to the job's last attempt that has started, which is judged as ended if it is not."""
    history = read_history(database, job, cluster)
    if len(clusters := sorted({one.attempt.cluster for one in history})) > 1:
        raise InputError(f"job {job} is on several clusters: choose one of {', '.join(clusters)}")
    last = [history[0], *_started(history)][-1]
    earlier = [
        one
        for one in _started(attempts_of_run(database, last.attempt.attempt_id)[1])
        if one.attempt.anchor < last.attempt.anchor
    ]
    is_settled = last.result and (last.attempt.state is not JobState.RUNNING or last.result.verdict.stalled_since)
    return [*earlier, last if is_settled else _judged_now(database, settings, last)]


def _started(attempts: list[JudgedAttempt]) -> Iterator[JudgedAttempt]:
    return (one for one in attempts if one.attempt.start)


def _is_certain(judged: JudgedAttempt) -> bool:
    verdict = judged.result and judged.result.verdict
    return bool(verdict and (verdict.blame is Blame.INFRASTRUCTURE or verdict.retry is not Retry.UNKNOWN))


def _judged_now(database: Database, settings: Settings, judged: JudgedAttempt) -> JudgedAttempt:
    ended = judged.attempt.as_if_failed(max(judged.feed_time, judged.attempt.anchor))
    (fold,) = derived.read_job_folds(database.whole, [ended.job_id])
    look_ahead = settings.look_ahead
    tenants = read_tenants(database.whole, [fold], look_ahead)
    (result,) = correlate(
        database.whole, [replace(fold, attempts=(ended,))], tenants, 0, look_ahead, Rules.of(settings)
    )
    now = JudgedAttempt(ended, result.attempts[0], judged.feed_time)
    return for_owner(now) if database.scope.owners else now


def _from_slurm(settings: Settings, job: str) -> list[JudgedAttempt]:
    attempts = Inquiry.of(settings).about_job(SlurmRecords(), job, (), ended_at=datetime.now(UTC))
    if len({one.attempt.job_id for one in attempts}) > 1:
        # An array's id is also the id of its last task.
        attempts = [one for one in attempts if job in (str(one.attempt.job_id), one.attempt.label)]
    if not attempts:
        raise InputError(f"{job!r} names several jobs: give one")
    return list(_started(attempts)) or attempts
