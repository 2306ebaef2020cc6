"""Fills views of nodes with what their feeds said: when they spoke, their health events and their GPU samples."""

import dataclasses
from bisect import bisect_left
from collections.abc import Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from jobtrail.evidence.aliases import Aliases
from jobtrail.evidence.gpu_feeds import read_gpus
from jobtrail.evidence.node_groups import Readers
from jobtrail.schemas.aliases import Alias
from jobtrail.schemas.health import HealthEvent, Origin
from jobtrail.schemas.hosts import same_cluster
from jobtrail.schemas.jobs import Attempt
from jobtrail.schemas.judging_settings import HangSettings
from jobtrail.schemas.times import BUCKET, BUCKET_SECONDS, bucket_of, bucket_start
from jobtrail.store import clocks, node_signals
from jobtrail.store.database import MAX_HOSTS, Database, chunks
from jobtrail.store.rollups import HostBuckets
from jobtrail.verdict.case_building import Outline
from jobtrail.verdict.clocks import arrival_lead, estimate_clocks
from jobtrail.verdict.coverage import FEED_LOOK_BEHIND, PATIENCE, Heard
from jobtrail.verdict.node_view import NodeView

_NODE_HOURS_AT_ONCE = 30_000


def read_node_feeds(database: Database, views: Sequence[NodeView], hangs: HangSettings) -> None:
    """The views must have their names. Log times stay as the nodes gave them, until `correct_clocks`."""
    readers = Readers(views)
    for scope in readers.groups(_NODE_HOURS_AT_ONCE):
        _read_nodes(database, scope, readers)
    read_gpus(database, views, hangs)


def correct_clocks(outlined: Outline) -> None:
    """Moves what each node's feeds said onto the controller's clock."""
    estimates = estimate_clocks(outlined.nodes)
    for view in outlined.views:
        clock, sample_offset = estimates[view.node], arrival_lead(view, Origin.METRIC)
        view.clock = dataclasses.replace(clock, sample_doubt=timedelta() if sample_offset else clock.offset)
        offsets = {Origin.LOG: clock.offset, Origin.METRIC: sample_offset}
        view.events = [_earlier_by(event, offsets.get(event.origin)) for event in view.events]
        view.logs, view.samples = view.logs.earlier_by(clock.offset), view.samples.earlier_by(sample_offset)


def _earlier_by(event: HealthEvent, offset: timedelta | None) -> HealthEvent:
    if not offset:
        return event
    since = event.since and event.since - offset
    return replace(event, time=event.time - offset, last_time=event.last_time - offset, since=since)


def last_samples_of(database: Database, attempt: Attempt, until: datetime) -> dict[str, datetime]:
    """For each node that the attempt still holds and that has sent samples during it, the time of the last."""
    held = [one for one in attempt.allocations if one.end is None]
    aliases = Aliases.of_nodes(database, [one.host for one in held], attempt.anchor, until)
    nodes = {alias.name: one.node for one in held for alias in aliases.of(one.host, attempt.cluster, until, until)}
    last: dict[str, datetime] = {}
    for hosts in chunks(sorted(nodes), MAX_HOSTS):
        scope = HostBuckets(hosts, bucket_of(attempt.anchor), bucket_of(until))
        for cluster, host, time in node_signals.read_last_samples(database, scope):
            if same_cluster(cluster, attempt.cluster):
                last[nodes[host]] = max(time, last.get(nodes[host], time))
    return last


def _read_nodes(database: Database, scope: HostBuckets, readers: Readers) -> None:
    with_history = scope._replace(first=scope.first - int(FEED_LOOK_BEHIND.total_seconds()))
    reach = bucket_of(bucket_start(scope.last) + PATIENCE + BUCKET)
    if not (feeds := node_signals.read_feeds(database, scope, with_history.first, reach)):
        return
    for cluster, host, origin, seconds, events in feeds:
        events.sort(key=lambda event: bucket_of(event.time))
        for view, alias in readers.of(cluster, host):
            first, last = (bisect_left(seconds, moment.timestamp()) for moment in (alias.since, alias.until))
            _hear(view, origin, seconds[first:last])
            _add_events(view, alias, events)
    for mark in clocks.read_marks(database, with_history):
        for view, alias in readers.of(mark.cluster, mark.host):
            if alias.holds_at(mark.time) and view.start - FEED_LOOK_BEHIND <= mark.time <= view.period[1]:
                view.marks.append(mark)
    for lead in clocks.read_leads(database, scope):
        for view, alias in readers.of(lead.cluster, lead.host):
            if alias.holds_at(bucket_start(lead.bucket)) and lead.bucket >= bucket_of(view.period[0]):
                view.leads.append(lead)


def _add_events(view: NodeView, alias: Alias, events: Sequence[HealthEvent]) -> None:
    """`events` are in the order of their buckets. One host can have thousands of views and of events."""
    first, last = map(bucket_of, view.period)
    begin, end = (bisect_left(events, edge, key=lambda one: bucket_of(one.time)) for edge in (first, last + 1))
    # Slurm's own events are about the node of that name, whatever else the name is used for.
    view.events += [
        event
        for event in events[begin:end]
        if alias.name == alias.host or (event.origin is not Origin.SCHEDULER and alias.holds_at(event.time))
    ]


def _hear(view: NodeView, origin: Origin, seconds: Sequence[int]) -> None:
    """Keeps only the view's own stretch of time, so that its verdict does not depend on what else is being read."""
    first = bisect_left(seconds, (view.start - FEED_LOOK_BEHIND).timestamp())
    last = bisect_left(seconds, bucket_of(view.period[1]) + BUCKET_SECONDS)
    own = [second for second in seconds[first : last + 1] if second <= (view.look_ahead_end + PATIENCE).timestamp()]
    if origin is Origin.LOG:
        view.logs = Heard(sorted({*view.logs.seconds, *own}))
    elif origin is Origin.METRIC:
        view.samples = Heard(sorted({*view.samples.seconds, *own}))
