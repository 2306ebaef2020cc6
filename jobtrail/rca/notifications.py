"""Decides which verdicts are news: a stall, a fault of the infrastructure, and any later change to one of those."""

import hashlib
from collections.abc import Sequence
from datetime import datetime, timedelta

import msgspec

from jobtrail.schemas.jobs import Attempt, JobFold
from jobtrail.schemas.settings import NotifySettings
from jobtrail.schemas.verdicts import AttemptResult, Blame, JobResult
from jobtrail.store import outbox
from jobtrail.store.database import Database

_ATTEMPT_FIELDS = ("cluster", "job_id", "label", "name", "user", "state", "nodes", "start", "end")


def enqueue(
    database: Database, folds: Sequence[JobFold], results: Sequence[JobResult], settings: NotifySettings, now: datetime
) -> None:
    judged = {
        hashlib.blake2b(attempt.attempt_id.encode(), digest_size=12).hexdigest(): (attempt, result)
        for fold, job_result in zip(folds, results, strict=True)
        for attempt, result in zip(fold.attempts, job_result.attempts, strict=True)
    }
    earlier = outbox.latest(database, judged)
    fresh_since = now - timedelta(minutes=settings.max_age_minutes)
    news = []
    for key, (attempt, result) in judged.items():
        verdict, before = result.verdict, earlier.get(key)
        is_stalled = attempt.end is None and verdict.stalled_since is not None
        fingerprint = f"{is_stalled}/{verdict.cause}/{verdict.culprit_node}/{verdict.culprit_gpu}"
        if before and before.fingerprint == fingerprint:
            continue
        # Backfilled history is old by the time it arrives, and sends nothing.
        if before or (
            (is_stalled or verdict.blame is Blame.INFRASTRUCTURE) and _last_sign(attempt, result) >= fresh_since
        ):
            revision = before.revision + 1 if before else 1
            payload = {"id": key, "revision": revision, "kind": "stall" if is_stalled else "verdict"}
            payload |= {name: getattr(attempt, name) for name in _ATTEMPT_FIELDS} | {"verdict": verdict}
            news.append(outbox.Notification(key, revision, fingerprint, msgspec.json.encode(payload).decode()))
    outbox.add(database, news)


def _last_sign(attempt: Attempt, result: AttemptResult) -> datetime:
    return attempt.end or max([attempt.anchor, *(item.last_time for item in result.evidence)])
