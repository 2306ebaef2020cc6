"""Reads, for a set of jobs at once, everything that their verdicts depend on."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from jobtrail.health.rules import Rules
from jobtrail.rca import never_seen
from jobtrail.rca.case import Case, build_case
from jobtrail.rca.gpu_profile import profile
from jobtrail.rca.job_output import output_evidence
from jobtrail.rca.node_view import FEED_LOOK_BEHIND, NodeView, same_cluster
from jobtrail.rca.trouble import AT_ONCE
from jobtrail.schemas.health import FleetEvent, Origin
from jobtrail.schemas.jobs import Attempt
from jobtrail.schemas.times import BUCKET, BUCKET_SECONDS, bucket_of
from jobtrail.store import derived, facts, surroundings
from jobtrail.store.database import MAX_HOSTS, Database
from jobtrail.store.rollups import ANY_LOG_LINE, ANY_NODE_EVENT, Scope

# Nodes change state rarely, so their feed counts as present if it sent anything this close to the job.
NODE_FEED_REACH = timedelta(days=1)
# Bounds the telemetry that is in memory at once: about 12,000 GPU-hours.
_NODE_HOURS_AT_ONCE = 1500

Period = tuple[datetime, datetime]


@dataclass
class Gathered:
    case: Case
    nodes: list[NodeView]
    awaits_log_history: bool = False


def widest(periods: Iterable[tuple[str, Period]]) -> dict[str, Period]:
    """For each host, one period that covers all of its own."""
    merged: dict[str, Period] = {}
    for host, (since, until) in periods:
        old = merged.get(host, (since, until))
        merged[host] = min(since, old[0]), max(until, old[1])
    return merged


def gather(database: Database, attempts: Sequence[Attempt], look_ahead: timedelta, rules: Rules) -> list[Gathered]:
    views = [[NodeView(attempt, held, look_ahead) for held in attempt.allocations] for attempt in attempts]
    by_host: dict[str, list[NodeView]] = defaultdict(list)
    for view in (view for own in views for view in own):
        by_host[view.allocation.host].append(view)
    periods = widest((host, view.period) for host, own in by_host.items() for view in own)
    for tenancy in derived.read_tenancies(database, periods):
        for view in by_host[tenancy.host]:
            if tenancy.attempt_id != view.attempt.attempt_id and same_cluster(tenancy.cluster, view.attempt.cluster):
                view.others.append(tenancy)
    for scope in _scopes(periods):
        _read_nodes(database, scope, by_host)
    node_feed = _node_feed(database, periods.values())
    gathered = [
        Gathered(build_case(attempt, own, _has_node_feed(node_feed, own)), own)
        for attempt, own in zip(attempts, views, strict=True)
    ]
    _add_job_output(database, gathered, rules)
    _count_spread(database, gathered)
    _find_never_seen(database, gathered, rules)
    return gathered


def _scopes(periods: dict[str, Period]) -> Iterator[Scope]:
    now = datetime.now(UTC)
    hosts: list[str] = []
    span: Period | None = None
    for host, (since, until) in sorted(periods.items(), key=lambda pair: pair[1]):
        wider = (span[0], max(until, span[1])) if span else (since, until)
        hours = (min(wider[1], now) - wider[0]) / timedelta(hours=1)
        if span and (len(hosts) == MAX_HOSTS or hours * (len(hosts) + 1) > _NODE_HOURS_AT_ONCE):
            yield Scope(hosts, *map(bucket_of, span))
            hosts, wider = [], (since, until)
        hosts.append(host)
        span = wider
    if span:
        yield Scope(hosts, *map(bucket_of, span))


def _read_nodes(database: Database, scope: Scope, by_host: dict[str, list[NodeView]]) -> None:
    def concerned(cluster: str, host: str) -> Iterator[NodeView]:
        return (view for view in by_host[host] if same_cluster(cluster, view.attempt.cluster))

    coverage = surroundings.read_coverage(database, scope)
    if not coverage:
        return
    for cluster, host, origin, heard in coverage:
        for view in concerned(cluster, host) if origin is Origin.LOG else ():
            view.logged_in_run |= _heard_between(heard, view.last_stretch, view.end)
            view.logged_nearby |= _heard_between(heard, view.last_stretch - FEED_LOOK_BEHIND, view.period[1])
    for cluster, host, event in surroundings.read_events(database, scope):
        for view in concerned(cluster, host):
            view.events.append(event)
    reporting = sorted({host for _, host, origin, _ in coverage if origin is Origin.METRIC})
    for series in surroundings.read_series(database, scope._replace(hosts=reporting)) if reporting else ():
        for view in concerned(series.cluster, series.host):
            if gpu := profile(series, view.node, view.start.timestamp(), view.end.timestamp()):
                # Two collectors can report one GPU. The one that gives its UUID comes last, and wins.
                view.gpus = [old for old in view.gpus if old.stats.gpu_uuid or old.stats.gpu != gpu.stats.gpu] + [gpu]


def _heard_between(heard: Sequence[int], since: datetime, until: datetime) -> bool:
    """`heard` holds one epoch second for each bucket in which the feed spoke, in order."""
    position = bisect_left(heard, int(since.timestamp()))
    return position < len(heard) and heard[position] < bucket_of(until) + BUCKET_SECONDS


def _node_feed(database: Database, periods: Iterable[Period]) -> list[int]:
    moments = [moment for period in periods for moment in period]
    if not moments:
        return []
    first, last = bucket_of(min(moments) - NODE_FEED_REACH), bucket_of(max(moments) + NODE_FEED_REACH)
    return surroundings.read_sightings(database, [ANY_NODE_EVENT], first, last).get(ANY_NODE_EVENT, [])


def _has_node_feed(buckets: list[int], nodes: list[NodeView]) -> bool:
    return not nodes or _heard_between(
        buckets, nodes[0].start - NODE_FEED_REACH + BUCKET, max(view.end for view in nodes) + NODE_FEED_REACH
    )


def _add_job_output(database: Database, gathered: list[Gathered], rules: Rules) -> None:
    # Slurm truncates the file when it requeues a job, so it is the last run's.
    last_runs = {
        (one.case.attempt.cluster, one.case.attempt.job_id): one
        for one in gathered
        if one.nodes and one.case.attempt.end
    }
    ids = {int(re.split("[_+]", one.case.attempt.label)[0]) for one in last_runs.values()} | {
        job_id for _, job_id in last_runs
    }
    lines = defaultdict(list)
    for line in facts.read_output_lines(database, ids) if ids else ():
        lines[f"{line.job_id}" if line.array_task_id is None else f"{line.job_id}_{line.array_task_id}"].append(line)
    for (cluster, job_id), one in last_runs.items():
        own = [line for name in sorted({str(job_id), one.case.attempt.label}) for line in lines[name]]
        one.case.evidence += output_evidence(
            [line for line in own if same_cluster(line.cluster, cluster)], one.nodes, rules
        )


def _count_spread(database: Database, gathered: list[Gathered]) -> None:
    buckets = {
        bucket_of(item.time) + step * BUCKET_SECONDS
        for one in gathered
        for item in one.case.evidence
        for step in (-1, 0, 1)
    }
    by_summary: dict[str, list[FleetEvent]] = defaultdict(list)
    for event in surroundings.read_shareable_events(database, buckets):
        by_summary[event.summary].append(event)
    for case in (one.case for one in gathered):
        for position, item in enumerate(case.evidence):
            hosts = {
                event.host
                for event in by_summary.get(item.summary, ())
                if event.time <= item.time + AT_ONCE
                and event.last_time >= item.time - AT_ONCE
                and same_cluster(event.cluster, case.attempt.cluster)
            }
            if len(hosts) > 1:
                case.evidence[position] = replace(item, spread=len(hosts))


def _find_never_seen(database: Database, gathered: list[Gathered], rules: Rules) -> None:
    places = [
        {(bucket, view.allocation.host): view for view in one.nodes if view.has_logs for bucket in buckets}
        for one in gathered
        for buckets in [never_seen.buckets_near(never_seen.trouble_moments(one.case))]
    ]
    lines = defaultdict(list)
    for line in surroundings.read_templates(database, {place for own in places for place in own}):
        lines[bucket_of(line.first), line.host].append(line)
    starts = [
        one.case.attempt.start for one, own in zip(gathered, places, strict=True) if own and one.case.attempt.start
    ]
    if not lines:
        return
    templates = {ANY_LOG_LINE, *(line.template for found in lines.values() for line in found)}
    sightings = surroundings.read_sightings(
        database, templates, bucket_of(min(starts) - never_seen.BASELINE), bucket_of(max(starts))
    )
    for one, own in zip(gathered, places, strict=True):
        cluster = one.case.attempt.cluster
        near = [
            (view.node, line)
            for place, view in own.items()
            for line in lines[place]
            if same_cluster(line.cluster, cluster)
        ]
        one.awaits_log_history = bool(near) and never_seen.add_never_seen(one.case, near, sightings, rules)
