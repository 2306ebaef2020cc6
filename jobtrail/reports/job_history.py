"""Reads one job's attempts and their verdicts, for `explain`, the timeline and the job's page."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import asdict, replace

from jobtrail.reports.judged_attempts import JudgedAttempt
from jobtrail.schemas.errors import InputError, NotFoundError
from jobtrail.schemas.health import Cause
from jobtrail.schemas.hosts import fold_hosts
from jobtrail.schemas.jobs import Attempt, JobState
from jobtrail.schemas.listed import JobRow
from jobtrail.schemas.times import EARLIEST, STALE_AFTER, spell_duration
from jobtrail.schemas.verdicts import AttemptResult, Confidence
from jobtrail.store import derived, progress
from jobtrail.store.database import Database
from jobtrail.store.job_ids import choose_jobs


def read_history(database: Database, reference: str, cluster: str | None = None) -> list[JudgedAttempt]:
    """Every attempt under the job id that a user typed, oldest first."""
    job_ids = choose_jobs(database, [reference], whole_arrays=False).job_ids
    if len(job_ids) != 1:
        raise InputError(f"{reference[:40]!r} names {len(job_ids)} jobs: give one. `jobtrail jobs --job` lists several")
    history = [judged for judged in history_of(database, job_ids[0]) if cluster in (None, judged.attempt.cluster)]
    if not history:
        raise NotFoundError(f"no job {reference} is stored for cluster {cluster}")
    return history


def read_jobs(database: Database, reference: str, cluster: str | None = None) -> list[JudgedAttempt]:
    """The same, but an array's id gives all of its tasks."""
    database = database.of_cluster(cluster)
    return histories_of(database, choose_jobs(database, [reference]).job_ids)


def history_of(database: Database, job_id: int) -> list[JudgedAttempt]:
    return histories_of(database, [job_id])


def histories_of(database: Database, job_ids: Sequence[int]) -> list[JudgedAttempt]:
    results = {result.attempt_id: result for job in derived.read_results(database, job_ids) for result in job.attempts}
    feed_time = progress.feed_clock(database)
    history = [
        _as_of_now(
            database.whole, JudgedAttempt(attempt, _current(attempt, results.get(attempt.attempt_id)), feed_time)
        )
        for fold in derived.read_job_folds(database, job_ids)
        for attempt in fold.attempts
    ]
    if not database.scope.owners:
        return history
    # It loads the rules, which `explain` is spared.
    from jobtrail.reports.owners_view import for_owner

    return list(map(for_owner, history))


def as_rows(history: Sequence[JudgedAttempt]) -> list[JobRow]:
    """What the `jobs` view gives for attempts that all have verdicts, newest first. The view takes long to plan."""
    rows: list[dict[str, Any]] = [
        asdict(one.attempt)
        | asdict(one.result.verdict)
        | {"stuck": one.stuck, "provisional": one.provisional}
        | {"stalled": bool(one.result.verdict.stalled_since) and one.attempt.state is JobState.RUNNING}
        for one in history
        if one.result
    ]
    rows.sort(key=lambda row: (row["job_id"], row["cluster"], row["submit"] or EARLIEST, row["attempt"]), reverse=True)
    return [JobRow(*(row[name] for name in JobRow.__struct_fields__)) for row in rows]


def _as_of_now(database: Database, judged: JudgedAttempt) -> JudgedAttempt:
    """A feed that stops brings no fact to judge a job again by, so its silence is found when the verdict is read."""
    attempt, result = judged.attempt, judged.result
    if result is None or attempt.state is not JobState.RUNNING or result.verdict.cause is not Cause.NONE:
        return judged
    # Importing this takes a fifth of a second, and most jobs that are asked about have ended.
    from jobtrail.evidence.node_feeds import last_samples_of

    last_samples = last_samples_of(database, attempt, judged.feed_time)
    silent = {node: time for node, time in last_samples.items() if judged.feed_time - time > STALE_AFTER}
    if not silent:
        return judged
    since = max(silent.values())
    summary = (
        f"The job is running, but no GPU telemetry has come from {fold_hosts(sorted(silent))} "
        f"for {spell_duration(judged.feed_time - since)}, so it is not known whether it is working"
    )
    verdict = replace(result.verdict, summary=summary, confidence=Confidence.LOW)
    return JudgedAttempt(attempt, replace(result, verdict=verdict), judged.feed_time, unwatched_since=since)


def _current(attempt: Attempt, result: AttemptResult | None) -> AttemptResult | None:
    """A verdict that was given while the attempt ran no longer holds once the attempt has ended."""
    return result if result and (attempt.end is None) == (result.settles_at is None) else None
