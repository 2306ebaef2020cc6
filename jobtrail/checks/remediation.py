"""Decides which nodes to drain, repair and resume. `plan` is pure, and holds every safety rule."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from jobtrail.checks.actions import as_reason
from jobtrail.checks.registry import read_registry
from jobtrail.collect.queries import SlurmQueries
from jobtrail.fsm.node_table import reduce_state
from jobtrail.schemas.checks import DONE, REMEDIATION, Action, CheckRun, NodeAction, Result
from jobtrail.schemas.health import Cause
from jobtrail.schemas.hosts import host_key
from jobtrail.schemas.nodes import OUT_OF_SERVICE, NodeEvent, NodeState
from jobtrail.schemas.settings import RemediationSettings, Settings
from jobtrail.schemas.verdicts import Blame, Confidence
from jobtrail.store import checks, listings
from jobtrail.store.database import Database
from jobtrail.store.listings import JobFilter, Selection


class Trigger(NamedTuple):
    id: str
    host: str
    time: datetime
    reason: str
    check: str = ""


@dataclass
class Situation:
    now: datetime
    # By host, as the controller reports them at this moment.
    nodes: Mapping[str, NodeEvent]
    triggers: Sequence[Trigger]
    # The last run of each check that can drain a node.
    runs: Sequence[CheckRun]
    audit: Sequence[NodeAction]
    in_maintenance: set[str]


class Plan(NamedTuple):
    actions: list[NodeAction]
    # Drains that a cap prevented.
    held_back: list[Trigger]


def plan(situation: Situation, settings: RemediationSettings) -> Plan:
    now, done_before = situation.now, {action.id for action in situation.audit}
    ours = _our_drains(situation)
    resumes = [
        _action(situation, f"resume/{drain.id}", drain.host, Action.RESUME, "its checks pass")
        for drain in ours
        if _passes(drain, situation)
    ]
    actions, held_back = [action for action in resumes if action.id not in done_before], []
    drains = [action for action in situation.audit if action.action is Action.DRAIN and action.actor == REMEDIATION]
    room = min(
        settings.max_drained - len(ours),
        settings.max_per_hour - sum(now - drain.time < timedelta(hours=1) for drain in drains),
    )
    last_touched = {action.host: action.time for action in situation.audit}
    for trigger in {one.host: one for one in sorted(situation.triggers, key=lambda one: one.time)}.values():
        node = situation.nodes.get(trigger.host)
        is_recent = abs(now - trigger.time) <= timedelta(minutes=settings.max_age_minutes)
        # What came before the last action on a node has been dealt with.
        is_new = trigger.id not in done_before and trigger.time > last_touched.get(
            trigger.host, trigger.time - timedelta(1)
        )
        if (
            not (node and is_recent and is_new)
            or reduce_state(node.slurm_state) in OUT_OF_SERVICE
            or trigger.host in situation.in_maintenance
        ):
            continue
        if (room := room - 1) < 0:
            held_back.append(trigger)
            continue
        reason = as_reason(f"jobtrail: {trigger.reason}")
        actions.append(_action(situation, trigger.id, trigger.host, Action.DRAIN, reason, trigger.check))
        if settings.repair_hook:
            actions.append(_action(situation, f"repair/{trigger.id}", trigger.host, Action.REPAIR, reason))
    return Plan(actions, held_back)


def _action(situation: Situation, key: str, host: str, action: Action, reason: str, check: str = "") -> NodeAction:
    node = situation.nodes[host].node
    return NodeAction(
        id=key, time=situation.now, node=node, host=host, action=action, reason=reason, actor=REMEDIATION, check=check
    )


def _our_drains(situation: Situation) -> list[NodeAction]:
    """A drain is ours only while Slurm still gives our reason for it, word for word."""
    last = {
        action.host: action
        for action in situation.audit
        if action.action is Action.DRAIN and action.outcome in (DONE, "")
    }
    return [
        drain
        for host, drain in last.items()
        if drain.actor == REMEDIATION and host in situation.nodes and situation.nodes[host].reason == drain.reason
    ]


def _passes(drain: NodeAction, situation: Situation) -> bool:
    own = [run for run in situation.runs if run.host == drain.host]
    passed_since = {run.check for run in own if run.result is Result.HEALTHY and run.time > drain.time}
    is_only_drained = reduce_state(situation.nodes[drain.host].slurm_state) is NodeState.DRAINED
    has_passed = drain.check in passed_since if drain.check else bool(passed_since)
    return (
        is_only_drained
        and has_passed
        and all(run.result is not Result.FAILED for run in own)
        and drain.host not in situation.in_maintenance
    )


def survey(database: Database, settings: Settings, queries: SlurmQueries, now: datetime) -> Situation:
    registry = read_registry(database, settings, Selection(), now)
    runs = [
        run
        for state in registry
        if state.scope == "node"
        for run in state.runs
        if not run.shared and run.cluster in ("", queries.cluster)
    ]
    runs = [run for run in runs if run.check not in settings.checks or not settings.checks[run.check].shared]
    site = settings.web.public_url.rstrip("/")
    triggers = [
        Trigger(
            f"{run.check}/{run.host}/{run.time.timestamp()}",
            run.host,
            run.time,
            f"check {run.check} failed: {run.summary[:200]} {site}/checks?check={run.check}",
            run.check,
        )
        for run in runs
        # A run across several nodes does not say which of them is at fault.
        if run.result is Result.FAILED and run.node_count == 1
    ]
    nodes = {event.host: event for event in sorted(queries.nodes(now).node_events, key=lambda event: event.time)}
    audit = checks.read_actions(database, Selection())
    return Situation(
        now,
        nodes,
        [*triggers, *_verdicts(database, settings, queries.cluster, now)],
        runs,
        audit,
        checks.hosts_in_maintenance(database, now),
    )


def _verdicts(database: Database, settings: Settings, cluster: str, now: datetime) -> Iterator[Trigger]:
    recent = Selection(since=now - timedelta(minutes=settings.remediation.max_age_minutes))
    for row in listings.list_jobs(database, recent, JobFilter(cause=Blame.INFRASTRUCTURE)):
        is_hardware = row["confidence"] == Confidence.HIGH and row["culprit_node"] and row["cause"] != Cause.NODE_LOST
        if is_hardware and row["fault_time"] and row["cluster"] in ("", cluster):
            link = f"{settings.web.public_url.rstrip('/')}/?jobIdList={row['job_id']}"
            reason = f"{row['cause']} fault in job {row['job_id']}: {row['summary'][:200]} {link}"
            host = host_key(row["culprit_node"], settings.keep_domain)
            yield Trigger(f"{row['attempt_id']}/{host}", host, datetime.fromisoformat(row["fault_time"]), reason)
