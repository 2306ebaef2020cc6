"""One job's whole story, as `explain`, the timeline and the job's page tell it."""

from dataclasses import dataclass
from datetime import datetime

from jobtrail.schemas.errors import InputError, NotFoundError
from jobtrail.schemas.jobs import Attempt
from jobtrail.schemas.verdicts import AttemptResult
from jobtrail.store import derived, progress
from jobtrail.store.database import Database
from jobtrail.store.listings import resolve_jobs


@dataclass(frozen=True)
class Chapter:
    attempt: Attempt
    # None until the correlator has reached the attempt.
    result: AttemptResult | None
    clock: datetime

    @property
    def provisional(self) -> bool:
        return self.result is None or self.result.settles_at is None or self.result.settles_at > self.clock

    @property
    def stuck(self) -> bool:
        return self.attempt.stuck_after is not None and self.attempt.stuck_after <= self.clock


def read_story(database: Database, reference: str, cluster: str | None = None) -> list[Chapter]:
    """Every attempt under one job id, oldest first."""
    job_ids = resolve_jobs(database, [reference])
    if len(job_ids) != 1:
        raise InputError(f"{reference[:40]!r} names {len(job_ids)} jobs: give one. `jobtrail jobs --job` lists several")
    story = [chapter for chapter in story_of(database, job_ids[0]) if cluster in (None, chapter.attempt.cluster)]
    if not story:
        raise NotFoundError(f"no job {reference} is stored for cluster {cluster}")
    return story


def story_of(database: Database, job_id: int) -> list[Chapter]:
    results = {result.attempt_id: result for job in derived.read_results(database, [job_id]) for result in job.attempts}
    clock = progress.feed_clock(database)
    return [
        Chapter(attempt, _current(attempt, results.get(attempt.attempt_id)), clock)
        for fold in derived.read_job_folds(database, [job_id])
        for attempt in fold.attempts
    ]


def _current(attempt: Attempt, result: AttemptResult | None) -> AttemptResult | None:
    """What was said of a running attempt does not outlive its end."""
    return result if result and (attempt.end is None) == (result.settles_at is None) else None
