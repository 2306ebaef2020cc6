"""What the correlator reads about the nodes of a set of jobs."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from jobtrail.schemas.health import FleetEvent, HealthEvent, Origin
from jobtrail.schemas.telemetry import TemplateSeen
from jobtrail.store.database import MAX_HOSTS, MAX_IDS, Database, chunks
from jobtrail.store.rollups import ROLLED, HostBuckets

_SHAREABLE = "['storage', 'network', 'node_lost', 'nvlink']"


class NodeFeed(NamedTuple):
    cluster: str
    host: str
    origin: Origin
    # Its last second in each bucket in which it sent anything.
    seconds: list[int]
    # Episodes are still split by bucket.
    events: list[HealthEvent]


def read_feeds(database: Database, scope: HostBuckets, first: int, reach: int) -> list[NodeFeed]:
    """The events in the scope, and when each feed spoke from the bucket `first` on.

    Of the buckets after the scope, up to the bucket `reach`, only the first in which it spoke is given.
    """
    return database.tuples(
        NodeFeed,
        f"""WITH toUnixTimestamp(last_time) AS second, bucket > {{until_bucket:UInt32}} AS later
            SELECT cluster, host, origin, arrayFilter(one -> one > 0, arraySort(
                    arrayPushBack(groupArrayIf(second, covers AND NOT later), minIf(second, covers AND later)))),
                groupArrayArrayIf(events, bucket >= {{since_bucket:UInt32}} AND NOT later)
            FROM node_buckets FINAL WHERE {ROLLED} GROUP BY cluster, host, origin ORDER BY cluster, host, origin""",
        since_bucket=scope.first,
        until_bucket=scope.last,
        **HostBuckets(scope.hosts, first, reach).bound(),
    )


def read_hosts(database: Database, first: int, last: int) -> list[str]:
    sql = "SELECT DISTINCT host FROM node_buckets WHERE bucket BETWEEN {first:UInt32} AND {last:UInt32}"
    return database.column(str, sql, first=first, last=last)


def read_last_samples(database: Database, scope: HostBuckets) -> list[tuple[str, str, datetime]]:
    sql = f"SELECT cluster, host, max(last_time) FROM node_buckets WHERE {ROLLED} AND origin = 'metric' GROUP BY 1, 2"
    return database.tuples(tuple[str, str, datetime], sql, **scope.bound())


def read_shareable_events(database: Database, buckets: Collection[int]) -> list[FleetEvent]:
    """The faults and warnings, on any node, that a shared service could have caused."""
    during = "bucket IN {buckets:Array(UInt32)} AND bucket BETWEEN {first:UInt32} AND {last:UInt32}"
    # Few hosts have any, and without FINAL they are found for a fraction of the cost.
    find_hosts = f"SELECT DISTINCT host FROM node_buckets WHERE {during} AND hasAny(events.cause, {_SHAREABLE})"
    sql = f"""SELECT cluster, host, event.summary AS summary, event.time AS time, event.last_time AS last_time
              FROM node_buckets FINAL ARRAY JOIN events AS event
              WHERE {during} AND host IN {{hosts:Array(String)}} AND has({_SHAREABLE}, event.cause)
                  AND event.severity != 'info' AND event.category != 'disk'"""
    events = []
    for some in chunks(sorted(buckets), MAX_IDS):
        values = {"buckets": some, "first": some[0], "last": some[-1]}
        for hosts in chunks(sorted(database.column(str, find_hosts, **values)), MAX_HOSTS):
            events += database.rows(FleetEvent, sql, hosts=hosts, **values)
    return events


def read_fleet_history(
    database: Database, cluster: str, summary: str, first: int, last: int
) -> tuple[int, list[tuple[int, int]]]:
    """How many hosts were heard from and, for each bucket in which any was, how many had an event with this summary."""
    sql = """SELECT uniqExactMerge(heard), arraySort(groupArray((bucket, affected))) FROM (
                 SELECT bucket, uniqExactState(host) AS heard,
                     uniqExactIf(host, has(events.summary, {summary:String})) AS affected
                 FROM node_buckets FINAL
                 WHERE bucket BETWEEN {first:UInt32} AND {last:UInt32} AND (records > 0 OR notEmpty(events.summary))
                     AND ({cluster:String} = '' OR cluster IN ('', {cluster:String}))
                 GROUP BY bucket)"""
    values = {"cluster": cluster, "summary": summary, "first": first, "last": last}
    return database.tuples(tuple[int, list[tuple[int, int]]], sql, **values)[0]


def read_templates(database: Database, places: Collection[tuple[int, str]]) -> list[TemplateSeen]:
    """`places` holds (bucket, host)."""
    sql = f"""SELECT * EXCEPT bucket FROM log_templates FINAL
              WHERE {ROLLED} AND (bucket, host) IN arrayZip({{buckets:Array(UInt32)}}, {{hosts:Array(String)}})"""
    return [
        line
        for some in chunks(sorted(places), MAX_HOSTS)
        for buckets, hosts in [zip(*some, strict=True)]
        for line in database.rows(TemplateSeen, sql, buckets=buckets, hosts=hosts, first=buckets[0], last=buckets[-1])
    ]


def read_sightings(database: Database, templates: Collection[int], first: int, last: int) -> dict[int, list[int]]:
    """For each template, the buckets in which the fleet printed it, in order."""
    sql = """SELECT template, arraySort(groupUniqArray(bucket)) FROM sightings
             WHERE template IN {templates:Array(UInt64)} AND bucket BETWEEN {first:UInt32} AND {last:UInt32}
             GROUP BY template"""
    return {
        template: buckets
        for some in chunks(sorted(templates), MAX_IDS)
        for template, buckets in database.tuples(tuple[int, list[int]], sql, templates=some, first=first, last=last)
    }
