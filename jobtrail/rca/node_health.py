"""The correlator's first stage: from marked raw records to each node's rollups and health events."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import asdict, replace

from jobtrail.fsm.node_fold import fold_node
from jobtrail.health import counters, log_lines, xid
from jobtrail.health.episodes import identity, join_episodes
from jobtrail.health.reasons import node_state_events
from jobtrail.health.rules import Rules
from jobtrail.schemas.health import HealthEvent, NodeBucket, Origin
from jobtrail.schemas.nodes import NodeFold
from jobtrail.schemas.times import LATEST, bucket_of, bucket_start
from jobtrail.store import derived, facts, retention, rollups
from jobtrail.store.database import Database
from jobtrail.store.rollups import BucketCount, Scope

Place = tuple[str, str, int]
_LOOK_BACK = int(counters.LOOK_BACK.total_seconds())


def roll_up_samples(database: Database, scope: Scope, version: int, rules: Rules) -> Scope:
    """Returns what was recomputed. A late sample can also change what the samples after it mean."""
    rollups.roll_up_series(database, scope)
    scope = scope._replace(last=scope.last + _LOOK_BACK)
    watched = rollups.watched_series(
        database, scope._replace(first=scope.first - _LOOK_BACK), counters.watch_floors(rules)
    )
    events = [
        (series.cluster, series.host, event) for series in watched for event in counters.series_events(series, rules)
    ]
    _replace_buckets(database, scope, Origin.METRIC, version, rollups.count_samples(database, scope), events)
    return scope


def roll_up_logs(database: Database, scope: Scope, version: int, rules: Rules) -> Scope:
    rollups.roll_up_templates(database, scope)
    events = [
        (line.cluster, line.host, replace(event, last_time=line.last, count=line.count))
        for line in rollups.matching_lines(database, scope, log_lines.candidate_pattern(rules), xid.FLOOD_HEAD)
        if (event := log_lines.classify(line.message, line.program, line.first, rules))
    ]
    _replace_buckets(database, scope, Origin.LOG, version, rollups.count_lines(database, scope), events)
    return scope


def _by_place(events: Iterable[tuple[str, str, HealthEvent]]) -> dict[Place, tuple[HealthEvent, ...]]:
    grouped: dict[Place, list[HealthEvent]] = defaultdict(list)
    for cluster, host, event in events:
        grouped[cluster, host, bucket_of(event.time)].append(event)
    return {place: tuple(join_episodes(own)) for place, own in grouped.items()}


def _replace_buckets(
    database: Database,
    scope: Scope,
    origin: Origin,
    version: int,
    counts: list[BucketCount],
    events: list[tuple[str, str, HealthEvent]],
) -> None:
    episodes = _by_place(events)
    rows = {}
    for one in counts:
        place = one.cluster, one.host, one.bucket
        rows[place] = NodeBucket(**asdict(one), origin=origin, version=version, events=episodes.get(place, ()))
    expired = retention.expired_days(database, origin)
    lacking = {
        place for place in rows if {place[2] // retention.DAY, (place[2] - _LOOK_BACK) // retention.DAY} & expired
    }
    for stored in rollups.read_buckets(database, scope, origin) if lacking else ():
        if (place := (stored.cluster, stored.host, stored.bucket)) in lacking:
            rows[place] = _merged(stored, rows[place])
    rollups.write_buckets(database, list(rows.values()))


def _merged(stored: NodeBucket, fresh: NodeBucket) -> NodeBucket:
    """Where raw records have expired, what was derived from them is all that is left, so it is only added to."""

    def is_new(event: HealthEvent) -> bool:
        known = any(
            identity(old) == identity(event) and old.time <= event.time <= old.last_time for old in stored.events
        )
        return not known and event.signature != "xid_gauge_old"

    events = sorted([*stored.events, *filter(is_new, fresh.events)], key=lambda event: event.time)
    records, last_time = max(stored.records, fresh.records), max(stored.last_time, fresh.last_time)
    return replace(
        fresh, records=records, last_time=last_time, events=tuple(events), covers=stored.covers or fresh.covers
    )


def fold_nodes(
    database: Database, hosts: Sequence[str], version: int, rules: Rules, owe: Callable[[list[NodeBucket]], None]
) -> None:
    by_host = defaultdict(list)
    for event in facts.read_node_events(database, hosts):
        by_host[event.host].append(event)
    folds = [NodeFold(host, version, fold_node(events)) for host, events in by_host.items()]
    fresh = _by_place(
        (cluster, fold.host, event) for fold in folds for cluster, event in node_state_events(fold.changes, rules)
    )
    stored = {
        (row.cluster, row.host, row.bucket): row.events
        for row in rollups.read_buckets(database, Scope(hosts, 0, bucket_of(LATEST)), Origin.SCHEDULER)
    }
    rows = [
        NodeBucket(
            cluster,
            host,
            Origin.SCHEDULER,
            bucket,
            version,
            0,
            bucket_start(bucket),
            fresh.get((cluster, host, bucket), ()),
        )
        for cluster, host, bucket in fresh.keys() | stored.keys()
    ]
    changed = [row for row in rows if row.events != stored.get((row.cluster, row.host, row.bucket), ())]
    # Before the write, because after a crash the difference would be gone. After it, for a second correlator.
    owe(changed)
    derived.write_node_folds(database, folds)
    rollups.write_buckets(database, rows)
    owe(changed)
