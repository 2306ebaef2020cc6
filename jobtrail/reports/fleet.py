"""Incidents, and the fleet's reliability figures. docs/verdicts.md defines each of them."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime, timedelta

from msgspec import Struct

from jobtrail.reports.offenders import Offender, rank_offenders
from jobtrail.schemas.health import Cause
from jobtrail.schemas.hosts import host_key
from jobtrail.schemas.jobs import JobState
from jobtrail.schemas.verdicts import Blame
from jobtrail.store import fleet, progress
from jobtrail.store.database import Database
from jobtrail.store.fleet import HitAttempt, NodeFault, Outcome
from jobtrail.store.listings import Selection

# Attempts that one node, or one shared service, ends within this time of each other are one incident.
INCIDENT_GAP = timedelta(minutes=30)
FAILED_STATES = (
    JobState.FAILED,
    JobState.NODE_FAIL,
    JobState.OUT_OF_MEMORY,
    JobState.BOOT_FAIL,
    JobState.TIMEOUT,
    JobState.DEADLINE,
)


class Incident(Struct):
    cluster: str
    time: datetime
    last_time: datetime
    cause: Cause
    node: str | None
    gpu: int | None
    summary: str
    job_ids: list[int]
    users: list[str]
    attempts: int
    gpu_hours_lost: float


class CauseTotal(Struct):
    cause: str
    blame: str
    attempts: int
    gpu_hours_lost: float


class SizeClass(Struct):
    gpus_up_to: int | None
    attempts: int
    hours: float
    failures: int
    mttf_hours: float | None


class Report(Struct):
    attempts: int
    completed: int
    failed: int
    by_state: dict[str, int]
    gpu_hours: float
    gpu_hours_lost: float
    goodput: float | None
    node_days: float
    infrastructure_failures: int
    failures_per_1000_node_days: float | None
    lost_by_cause: list[CauseTotal]
    mttf_by_size: list[SizeClass]
    repeat_offenders: list[Offender]


def group_incidents(attempts: Iterable[HitAttempt]) -> list[Incident]:
    groups: list[list[HitAttempt]] = []
    latest: dict[tuple[str, str | None, Cause], list[HitAttempt]] = {}
    for attempt in attempts:
        key = attempt.cluster, attempt.culprit_node, attempt.cause
        if key not in latest or attempt.time - latest[key][-1].time > INCIDENT_GAP:
            latest[key] = []
            groups.append(latest[key])
        latest[key].append(attempt)
    return [
        Incident(
            first.cluster,
            first.time,
            group[-1].time,
            first.cause,
            first.culprit_node,
            first.culprit_gpu if len({attempt.culprit_gpu for attempt in group}) == 1 else None,
            first.summary,
            sorted({attempt.job_id for attempt in group}),
            sorted({attempt.user for attempt in group if attempt.user}),
            len(group),
            round(sum(attempt.gpu_hours_lost for attempt in group), 3),
        )
        for group in groups
        for first in group[:1]
    ]


def list_incidents(database: Database, selection: Selection) -> list[Incident]:
    """For given jobs, the incidents that hit them, with every other job that was hit too."""
    incidents = group_incidents(
        fleet.read_hit_attempts(database, Selection(since=selection.since, until=selection.until))
    )
    wanted = [one for one in incidents if not selection.job_ids or not set(selection.job_ids).isdisjoint(one.job_ids)]
    return wanted[: max(0, len(wanted) - selection.offset)][-selection.limit :]


def build_report(database: Database, selection: Selection, keep_domain: bool) -> Report:
    outcomes = fleet.read_outcomes(database, selection)
    by_state: Counter[str] = Counter()
    for outcome in outcomes:
        by_state[outcome.state] += outcome.attempts
    gpu_hours, lost = sum(one.gpu_hours for one in outcomes), sum(one.gpu_hours_lost for one in outcomes)
    node_days, failures = sum(one.node_hours for one in outcomes) / 24, _failures(outcomes)
    return Report(
        attempts=by_state.total(),
        completed=by_state[JobState.COMPLETED],
        failed=sum(by_state[state] for state in FAILED_STATES),
        by_state=dict(sorted(by_state.items())),
        gpu_hours=round(gpu_hours, 3),
        gpu_hours_lost=round(lost, 3),
        goodput=round(1 - lost / gpu_hours, 4) if gpu_hours else None,
        node_days=round(node_days, 4),
        infrastructure_failures=failures,
        failures_per_1000_node_days=round(1000 * failures / node_days, 2) if node_days else None,
        lost_by_cause=_by_cause(outcomes),
        mttf_by_size=_by_size(outcomes),
        repeat_offenders=_offenders(database, selection, keep_domain)[: selection.limit or None],
    )


def _failures(outcomes: Iterable[Outcome]) -> int:
    return sum(outcome.attempts for outcome in outcomes if outcome.blame == Blame.INFRASTRUCTURE)


def _by_cause(outcomes: list[Outcome]) -> list[CauseTotal]:
    totals = [
        CauseTotal(cause, blame, sum(one.attempts for one in own), round(sum(one.gpu_hours_lost for one in own), 3))
        for cause, blame in {(outcome.cause, outcome.blame) for outcome in outcomes if outcome.cause != Cause.NONE}
        for own in [[outcome for outcome in outcomes if outcome.cause == cause]]
    ]
    return sorted(totals, key=lambda total: (-total.gpu_hours_lost, total.cause))


def _by_size(outcomes: list[Outcome]) -> list[SizeClass]:
    classes = []
    for size in sorted({outcome.gpus_up_to for outcome in outcomes if outcome.hours}):
        own = [outcome for outcome in outcomes if outcome.gpus_up_to == size]
        hours, failures = sum(one.hours for one in own), _failures(own)
        mttf = round(hours / failures, 3) if failures else None
        classes.append(SizeClass(size or None, sum(one.attempts for one in own), round(hours, 3), failures, mttf))
    return classes


def _offenders(database: Database, selection: Selection, keep_domain: bool) -> list[Offender]:
    blamed = [
        NodeFault(host_key(attempt.culprit_node, keep_domain), attempt.time, attempt.summary)
        for attempt in fleet.read_hit_attempts(database, selection)
        if attempt.culprit_node
    ]
    now = min(filter(None, (selection.until, progress.feed_clock(database))))
    return rank_offenders(
        fleet.read_node_faults(database, selection) + blamed, Counter(fault.node for fault in blamed), now
    )
