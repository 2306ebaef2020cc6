"""Correlates a set of jobs: from their folds and what surrounded them to the rows that are stored."""

from collections.abc import Sequence
from datetime import timedelta

from msgspec.structs import replace

from jobtrail.health.rules import Rules
from jobtrail.rca.case import Case, daily_checks, gpu_stats
from jobtrail.rca.gather import Gathered, gather
from jobtrail.rca.verdict import judge
from jobtrail.schemas.health import Cause
from jobtrail.schemas.jobs import Attempt, JobFold
from jobtrail.schemas.verdicts import (
    AttemptResult,
    Confidence,
    Correction,
    Evidence,
    Feed,
    JobResult,
    Verdict,
    blame_for,
)
from jobtrail.store.database import Database
from jobtrail.store.facts import read_corrections

MAX_EVIDENCE = 2000


def correlate(
    database: Database, folds: Sequence[JobFold], version: int, look_ahead: timedelta, rules: Rules
) -> list[JobResult]:
    attempts = [attempt for fold in folds for attempt in fold.attempts]
    gathered = {one.case.attempt.attempt_id: one for one in gather(database, attempts, look_ahead, rules)}
    by_id = {fold.job_id: fold for fold in folds}
    corrections = {
        _corrected_attempt(by_id[correction.job_id], correction): correction
        for correction in read_corrections(database, list(by_id))
    }
    results = []
    for fold in folds:
        own = [gathered[attempt.attempt_id] for attempt in fold.attempts]
        results.append(
            JobResult(
                fold.job_id,
                version,
                fold.first_time,
                fold.last_time,
                awaits_log_history=any(one.awaits_log_history for one in own),
                awaits_node_events=any(not one.case.has(Feed.NODE_EVENTS) for one in own),
                attempts=tuple(_result(one, corrections.get(one.case.attempt.attempt_id)) for one in own),
            )
        )
    return results


def _result(gathered: Gathered, correction: Correction | None) -> AttemptResult:
    case, nodes = gathered.case, gathered.nodes
    verdict, evidence = judge(case)
    if len(evidence) > MAX_EVIDENCE:
        note = f"Only the {MAX_EVIDENCE:,} weightiest of {len(evidence):,} events are kept with the job"
        verdict = replace(verdict, caveats=(*verdict.caveats, note))
    return AttemptResult(
        attempt_id=case.attempt.attempt_id,
        verdict=_corrected(case, verdict, correction) if correction else verdict,
        settles_at=case.attempt.end and max((view.look_ahead_end for view in nodes), default=case.attempt.end),
        evidence=_weightiest(evidence),
        gpu_stats=gpu_stats(nodes),
        daily_checks=daily_checks(nodes, evidence),
    )


def _weightiest(evidence: list[Evidence]) -> tuple[Evidence, ...]:
    by_weight = sorted(range(len(evidence)), key=lambda position: evidence[position].weight)
    return tuple(evidence[position] for position in sorted(by_weight[:MAX_EVIDENCE]))


def _corrected_attempt(fold: JobFold, correction: Correction) -> str | None:
    def distance(attempt: Attempt) -> tuple[bool, timedelta]:
        return attempt.cluster != correction.cluster, abs(attempt.anchor - correction.during)

    return min(fold.attempts, key=distance).attempt_id if fold.attempts else None


def _corrected(case: Case, verdict: Verdict, correction: Correction) -> Verdict:
    same_gpu = (correction.node, correction.gpu) == (verdict.culprit_node, verdict.culprit_gpu)
    return replace(
        verdict,
        cause=correction.cause,
        blame=blame_for(correction.cause),
        confidence=Confidence.HIGH,
        summary=correction.note,
        next_step="",
        culprit_node=correction.node,
        culprit_gpu=correction.gpu,
        culprit_gpu_uuid=verdict.culprit_gpu_uuid if same_gpu else None,
        culprit_pci=verdict.culprit_pci if same_gpu else None,
        fault_time=verdict.fault_time or case.attempt.end,
        gpu_hours_lost=0.0 if correction.cause is Cause.NONE else verdict.gpu_hours or verdict.gpu_hours_lost,
        caveats=(f"jobtrail's own verdict was {verdict.cause}: {verdict.summary}",),
        corrected_by=correction.author,
    )
