"""Recomputes marked buckets from raw samples and log lines."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from jobtrail.schemas.health import AGENTS, NodeBucket, Origin
from jobtrail.schemas.telemetry import SERIES_METRICS, RepeatedLine, WatchedSeries
from jobtrail.schemas.times import BUCKET_SECONDS, bucket_start
from jobtrail.store.database import Database

ANY_LOG_LINE = 0
ANY_NODE_EVENT = 1

_BUCKET = f"intDiv(toUnixTimestamp(time), {BUCKET_SECONDS}) * {BUCKET_SECONDS}"
_RAW = "host IN {hosts:Array(String)} AND time >= {since:Time} AND time < {until:Time}"
ROLLED = "host IN {hosts:Array(String)} AND bucket BETWEEN {first:UInt32} AND {last:UInt32}"
# Each distinct line, counted as often as it stands in the source that has the most of it.
_LINES = f"""
    SELECT cluster, host, time, program, message, max(in_source) AS copies FROM (
        SELECT cluster, host, time, program, message, count() AS in_source FROM log_facts FINAL
        WHERE {_RAW} AND %s GROUP BY cluster, host, time, program, message, source
    ) GROUP BY cluster, host, time, program, message"""
# A template is a line with every word that holds a digit or a slash blanked. It needs no state, so unlike
# Drain's clusters it cannot depend on the order in which lines arrive.
_TEMPLATE = r"""cityHash64(
    replaceRegexpAll(program, '[0-9]+', ''),
    replaceRegexpAll(leftUTF8(message, 300), '(?:[^ ]*[0-9/][^ ]*(?: +|$))+', '# '))"""


class Scope(NamedTuple):
    """Some hosts over a run of buckets, both ends included."""

    hosts: Sequence[str]
    first: int
    last: int

    def bound(self) -> dict[str, Any]:
        return self._asdict() | {"since": bucket_start(self.first), "until": bucket_start(self.last + BUCKET_SECONDS)}


class BucketCount(Struct):
    cluster: str
    host: str
    bucket: int
    records: int
    last_time: datetime
    covers: bool = True


class _Sighting(Struct):
    template: int
    bucket: int


def roll_up_series(database: Database, scope: Scope) -> None:
    per_second = [f"maxIf(milli + 1, metric = '{metric}') - 1 AS {metric}_now" for metric in SERIES_METRICS]
    # With MIG on there is no utilisation, and the busiest instance's activity stands in for it.
    per_second[0] = """if(countIf(metric = 'util') > 0, maxIf(milli, metric = 'util'),
                          maxIf(milli + 1, metric = 'engine_active') - 1) AS util_now"""
    values = [f"{metric}_now" for metric in SERIES_METRICS]
    database.execute(
        f"""INSERT INTO gpu_series
                (cluster, host, gpu, uuid, bucket, version, pci, labels, times, {", ".join(SERIES_METRICS)})
            WITH arraySort(groupArray((second, {", ".join(values)}))) AS points,
                minMap(jobs, arrayMap(job -> second, jobs)) AS firsts,
                maxMap(jobs, arrayMap(job -> second, jobs)) AS lasts
            SELECT cluster, host, gpu, uuid, intDiv(second, {BUCKET_SECONDS}) * {BUCKET_SECONDS} AS bucket,
                sum(length(jobs) + {" + ".join(f"({value} >= 0)" for value in values)}), max(address),
                arrayZip(firsts.1, firsts.2, lasts.2), {", ".join(f"points.{n + 1}" for n in range(len(values) + 1))}
            FROM (
                SELECT cluster, host, gpu, uuid, toUnixTimestamp(time) AS second, max(pci) AS address,
                    groupUniqArrayIf(toString(hpc_job), hpc_job != '') AS jobs, {", ".join(per_second)}
                FROM sample_facts
                WHERE {_RAW} AND metric IN {{metrics:Array(String)}} AND (gpu >= 0 OR uuid != '')
                GROUP BY cluster, host, gpu, uuid, second
            )
            GROUP BY cluster, host, gpu, uuid, bucket""",
        metrics=[*SERIES_METRICS, "engine_active"],
        **scope.bound(),
    )


def count_samples(database: Database, scope: Scope) -> list[BucketCount]:
    return database.rows(
        BucketCount,
        f"""SELECT cluster, host, {_BUCKET} AS bucket, max(time) AS last_time,
                uniqExact(cityHash64(gpu, metric, time, uuid, part, hpc_job, milli)) AS records
            FROM sample_facts WHERE {_RAW} GROUP BY cluster, host, bucket""",
        **scope.bound(),
    )


def watched_series(database: Database, scope: Scope, floors: dict[str, float | None]) -> list[WatchedSeries]:
    """The series that reach their metric's floor or, where it has none, that changed."""
    series = database.rows(
        WatchedSeries,
        f"""WITH {{floors:Array(Float64)}}[indexOf({{metrics:Array(String)}}, metric)] AS floor
            SELECT cluster, host, gpu, uuid, max(pci) AS pci, if(part LIKE 'mig%', '', part) AS port, metric,
                arraySort(groupArray((toUnixTimestamp64Milli(time), milli))) AS points
            FROM sample_facts WHERE {_RAW} AND metric IN {{metrics:Array(String)}}
            GROUP BY cluster, host, gpu, uuid, port, metric
            HAVING if(floor < 0, min(milli) != max(milli), max(milli) >= floor * 1000)""",
        metrics=list(floors),
        floors=[-1.0 if floor is None else float(floor) for floor in floors.values()],
        **scope.bound(),
    )
    hosts = sorted({one.host for one in series if one.metric == "xid"})
    if not hosts:
        return series
    rows = database.tuples(
        tuple[str, str, int, str, list[int]],
        f"""SELECT cluster, host, gpu, uuid, groupUniqArray(toUnixTimestamp(time) * 1000) FROM sample_facts
            WHERE {_RAW} AND metric != 'xid' GROUP BY cluster, host, gpu, uuid""",
        **scope._replace(hosts=hosts).bound(),
    )
    scrapes = {row[:4]: row[4] for row in rows}
    return [
        replace(one, scrapes=scrapes.get((one.cluster, one.host, one.gpu, one.uuid), []))
        if one.metric == "xid"
        else one
        for one in series
    ]


def roll_up_templates(database: Database, scope: Scope) -> None:
    database.execute(
        f"""INSERT INTO log_templates (cluster, host, bucket, template, program, message, first, last, count)
            WITH min((time, toString(program), leftUTF8(message, 1000))) AS example
            SELECT cluster, host, {_BUCKET} AS bucket, {_TEMPLATE} AS template, example.2, example.3,
                min(time), max(time), sum(copies)
            FROM ({_LINES % "1"}) GROUP BY cluster, host, bucket, template""",
        **scope.bound(),
    )
    database.execute(
        f"""INSERT INTO sightings SELECT DISTINCT arrayJoin([template, {ANY_LOG_LINE}]), bucket
            FROM log_templates WHERE {ROLLED}""",
        **scope.bound(),
    )


def count_lines(database: Database, scope: Scope) -> list[BucketCount]:
    return database.rows(
        BucketCount,
        f"""SELECT cluster, host, bucket, sum(count) AS records, max(last) AS last_time,
                max(program NOT IN {{agents:Array(String)}}) AS covers
            FROM log_templates FINAL WHERE {ROLLED} GROUP BY cluster, host, bucket""",
        agents=AGENTS,
        **scope.bound(),
    )


def matching_lines(database: Database, scope: Scope, pattern: str, flood_head: str) -> list[RepeatedLine]:
    """Lines that match, with repeats counted by the minute, so that a flood stays small.

    Lines that begin with the same `flood_head` are repeats even where the numbers after it differ.
    """
    return database.rows(
        RepeatedLine,
        f"""WITH extract(line, {{flood_head:String}}) AS head
            SELECT cluster, host, program, min((time, line)).2 AS message, min(time) AS first, max(time) AS last,
                sum(copies) AS count
            FROM (SELECT * EXCEPT message, message AS line FROM ({_LINES % "match(message, {pattern:String})"}))
            GROUP BY cluster, host, program, toStartOfMinute(time), head,
                if(head = '', line, replaceRegexpAll(line, '[0-9][0-9a-fx_]*', ''))""",
        pattern=pattern,
        flood_head=flood_head,
        **scope.bound(),
    )


def note_node_feed(database: Database, buckets: Collection[int]) -> None:
    database.write("sightings", [_Sighting(ANY_NODE_EVENT, bucket) for bucket in buckets])


def read_buckets(database: Database, scope: Scope, origin: Origin) -> list[NodeBucket]:
    sql = f"SELECT * FROM node_buckets FINAL WHERE {ROLLED} AND origin = {{origin:String}}"
    return database.rows(NodeBucket, sql, origin=origin, **scope.bound())


def write_buckets(database: Database, buckets: Sequence[NodeBucket]) -> None:
    database.write("node_buckets", buckets)


def raw_buckets(database: Database, table: str) -> list[tuple[int, list[str]]]:
    """Every bucket that still has raw records, with its hosts."""
    sql = f"SELECT {_BUCKET} AS bucket, groupUniqArray(toString(host)) FROM {{table:Identifier}} GROUP BY 1 ORDER BY 1"
    return database.tuples(tuple[int, list[str]], sql, table=table)
