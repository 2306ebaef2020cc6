"""Incidents, and the fleet's reliability figures. docs/reports.md defines each of them.

The records here are made to be shown: their fields are the keys of `incidents --json` and `report --json`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from msgspec import Struct

from jobtrail.evidence.aliases import Aliases
from jobtrail.reports.offenders import Offender, rank_offenders
from jobtrail.schemas.health import Cause
from jobtrail.schemas.hosts import host_key
from jobtrail.schemas.jobs import JobState
from jobtrail.schemas.times import EARLIEST
from jobtrail.schemas.verdicts import Blame
from jobtrail.store import fleet, progress
from jobtrail.store.database import Database
from jobtrail.store.fleet import HitAttempt, NodeFault, Outcome
from jobtrail.store.listings import Selection

# Attempts that one node, switch or shared service ends within this time of each other are one incident.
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
    switch: str | None = None


class CauseTotal(Struct):
    cause: str
    blame: str
    attempts: int
    gpu_hours_lost: float
    # Steps and runs that failed before an attempt's last one.
    earlier_failures: int


class SizeClass(Struct):
    gpus_up_to: int | None
    attempts: int
    hours: float
    failures: int
    mttf_hours: float | None


class GroupTotal(Struct):
    name: str
    attempts: int
    failed: int
    infrastructure_failures: int
    gpu_hours: float
    gpu_hours_lost: float
    goodput: float | None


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
    lost_is_upper_bound: bool
    repeat_offenders: list[Offender] = []
    groups: list[GroupTotal] = []
    # The period of the same length that ends where this one begins.
    previous: "Report | None" = None


def group_incidents(attempts: Iterable[HitAttempt]) -> list[Incident]:
    groups: list[list[HitAttempt]] = []
    latest: dict[tuple[str, str | None, str], list[HitAttempt]] = {}
    for attempt in attempts:
        # One job may lose its links to a failed switch and another its nodes, so there the cause does not divide them.
        what = f"switch {attempt.culprit_switch}" if attempt.culprit_switch else attempt.cause
        key = attempt.cluster, attempt.culprit_node, what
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
            len({attempt.attempt_id for attempt in group}),
            round(sum(attempt.gpu_hours_lost for attempt in group), 3),
            first.culprit_switch,
        )
        for group in groups
        for first in group[:1]
    ]


def read_hits(database: Database, selection: Selection) -> list[HitAttempt]:
    """All of the period, whichever jobs are selected."""
    return fleet.read_hit_attempts(database, Selection(since=selection.since, until=selection.until))


def list_incidents(database: Database, selection: Selection) -> list[Incident]:
    return incidents_among(read_hits(database, selection), selection)


def incidents_among(hits: list[HitAttempt], selection: Selection) -> list[Incident]:
    """For given jobs, the incidents that hit them, with every other job that was hit too."""
    incidents = group_incidents(hits)
    wanted = [one for one in incidents if not selection.job_ids or not set(selection.job_ids).isdisjoint(one.job_ids)]
    return wanted[: max(0, len(wanted) - selection.offset)][-selection.limit :]


def build_report(database: Database, selection: Selection, keep_domain: bool, by: str | None = None) -> Report:
    outcomes = fleet.read_outcomes(database, selection, by)
    report, hits = totals(outcomes), fleet.read_hit_attempts(database, selection)
    report.repeat_offenders = repeat_offenders(database, selection, keep_domain, hits)
    report.groups = _by_group(outcomes) if by else []
    if (since := selection.since) and (length := (selection.until or datetime.now(UTC)) - since) > timedelta():
        before = replace(selection, since=max(since - length, EARLIEST), until=since - timedelta(milliseconds=1))
        report.previous = totals(fleet.read_outcomes(database, before))
    return report


def _by_group(outcomes: list[Outcome]) -> list[GroupTotal]:
    grouped = defaultdict(list)
    for outcome in outcomes:
        grouped[outcome.group].append(outcome)
    groups = [
        GroupTotal(
            name, own.attempts, own.failed, own.infrastructure_failures, own.gpu_hours, own.gpu_hours_lost, own.goodput
        )
        for name, own in zip(grouped, map(totals, grouped.values()), strict=True)
    ]
    return sorted(groups, key=lambda total: (-total.gpu_hours_lost, total.name))


def totals(outcomes: list[Outcome]) -> Report:
    """A report with no offenders, no groups and no period before it."""
    by_state: Counter[str] = Counter()
    for outcome in outcomes:
        by_state[outcome.state] += outcome.attempts
    gpu_hours, lost = sum(one.gpu_hours for one in outcomes), sum(one.gpu_hours_lost for one in outcomes)
    node_days, failures = sum(one.node_hours for one in outcomes) / 24, count_failures(outcomes)
    masked = sum(one.attempts for one in outcomes if one.last_step_failed)
    return Report(
        attempts=by_state.total(),
        completed=by_state[JobState.COMPLETED] - masked,
        failed=sum(by_state[state] for state in FAILED_STATES) + masked,
        by_state=dict(sorted(by_state.items())),
        gpu_hours=round(gpu_hours, 3),
        gpu_hours_lost=round(lost, 3),
        goodput=round(1 - lost / gpu_hours, 4) if gpu_hours else None,
        node_days=round(node_days, 4),
        infrastructure_failures=failures,
        failures_per_1000_node_days=round(1000 * failures / node_days, 2) if node_days else None,
        lost_by_cause=_by_cause(outcomes),
        mttf_by_size=_by_size(outcomes),
        lost_is_upper_bound=any(one.lost_is_upper_bound for one in outcomes),
    )


def count_failures(outcomes: Iterable[Outcome]) -> int:
    return sum(one.attempts + one.earlier_failures for one in outcomes if one.blame == Blame.INFRASTRUCTURE)


def _by_cause(outcomes: list[Outcome]) -> list[CauseTotal]:
    causes = [
        CauseTotal(
            cause,
            blame,
            sum(one.attempts for one in own),
            round(sum(one.gpu_hours_lost for one in own), 3),
            sum(one.earlier_failures for one in own),
        )
        for cause, blame in {(outcome.cause, outcome.blame) for outcome in outcomes if outcome.cause != Cause.NONE}
        for own in [[outcome for outcome in outcomes if outcome.cause == cause]]
    ]
    return sorted(causes, key=lambda total: (-total.gpu_hours_lost, total.cause))


def _by_size(outcomes: list[Outcome]) -> list[SizeClass]:
    classes = []
    for size in sorted({outcome.gpus_up_to for outcome in outcomes if outcome.hours}):
        own = [outcome for outcome in outcomes if outcome.gpus_up_to == size]
        hours, failures = sum(one.hours for one in own), count_failures(own)
        mttf = round(hours / failures, 3) if failures else None
        classes.append(SizeClass(size or None, sum(one.attempts for one in own), round(hours, 3), failures, mttf))
    return classes


def repeat_offenders(
    database: Database, selection: Selection, keep_domain: bool, hits: list[HitAttempt]
) -> list[Offender]:
    chosen = set(selection.job_ids)
    blamed = [
        NodeFault(host_key(attempt.culprit_node, keep_domain), attempt.time, attempt.summary, attempt.cluster)
        for attempt in hits
        if attempt.culprit_node and (not chosen or attempt.job_id in chosen)
    ]
    now = min(filter(None, (selection.until, progress.feed_clock(database))))
    faults = fleet.read_node_faults(database, selection)
    aliases = Aliases.of_names(database, {fault.node for fault in faults})
    faults = [NodeFault(aliases.node_at(one.node, "", one.time), one.time, one.what, one.cluster) for one in faults]
    named = defaultdict(set)
    for fault in faults + blamed:
        named[fault.node].add(fault.cluster)
    by_cluster = defaultdict(list)
    for fault in faults + blamed:
        # A fault that names no cluster counts for each that has a node of that name.
        for cluster in {fault.cluster} - {""} or named[fault.node] - {""} or {""}:
            by_cluster[cluster].append(NodeFault(fault.node, fault.time, fault.what, cluster))
    ranked = (
        offender
        for cluster, own in by_cluster.items()
        for offender in rank_offenders(own, Counter(one.node for one in blamed if one.cluster in ("", cluster)), now)
    )
    return sorted(ranked, key=lambda one: (-one.score, one.node, one.cluster))[: selection.limit or None]
