"""Recomputes buckets from raw samples and log lines."""

from collections.abc import Collection, Sequence
from datetime import datetime
from itertools import chain
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from jobtrail.schemas.health import AGENTS, NodeBucket, Origin
from jobtrail.schemas.telemetry import (
    ACTIVITY_SERIES,
    ANY_LOG_LINE,
    ANY_NODE_EVENT,
    SERIES_METRICS,
    SLICE_METRICS,
    XID,
    XID_COUNT,
    RepeatedLine,
    WatchedSeries,
)
from jobtrail.schemas.times import BUCKET_SECONDS, bucket_start
from jobtrail.store.database import Database

BUCKET_OF_TIME = f"intDiv(toUnixTimestamp(time), {BUCKET_SECONDS}) * {BUCKET_SECONDS}"
RAW = "host IN {hosts:Array(String)} AND time >= {since:Time} AND time < {until:Time}"
ROLLED = "host IN {hosts:Array(String)} AND bucket BETWEEN {first:UInt32} AND {last:UInt32}"
# Each distinct line, counted as often as it stands in the source that has the most of it.
_LINES = f"""
    SELECT cluster, host, time, program, message, max(in_source) AS copies FROM (
        SELECT cluster, host, time, program, message, count() AS in_source FROM log_facts FINAL
        WHERE {RAW} AND %s GROUP BY cluster, host, time, program, message, source
    ) GROUP BY cluster, host, time, program, message"""
# A template is a line with every word that holds a digit or a slash blanked. It needs no state, so unlike
# Drain's clusters it cannot depend on the order in which lines arrive.
# With their digits made alike most lines are equal, and the slow expression then runs once for each distinct one.
_TEMPLATE = r"""cityHash64(
    replaceRegexpAll(program, '[0-9]+', ''),
    replaceRegexpAll(toLowCardinality(translate(leftUTF8(message, 300), '123456789', '000000000')),
        '(?:[^ ]*[0-9/][^ ]*(?: +|$))+', '# '))"""
# However dense a log is, what does not fit in this goes to disk.
_SPILLING = "SETTINGS max_bytes_before_external_group_by = 50000000"
_FEW_HOST_SECONDS = 50 * 2 * BUCKET_SECONDS
_FLOOR = "{floors:Array(Float64)}[indexOf({metrics:Array(String)}, metric)]"
_IS_NOTABLE = f"if({_FLOOR} < 0, min(milli) != max(milli), max(milli) >= {_FLOOR} * 1000)"


class HostBuckets(NamedTuple):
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
    seen: tuple[str, ...] = ()


class _Sighting(Struct):
    template: int
    bucket: int


def roll_up_series(database: Database, region: HostBuckets) -> None:
    """A card with MIG on gets a row of its own, for the pages about nodes, and one for each instance, for jobs."""
    per_second = [f"maxIf(milli + 1, metric = '{metric}') - 1 AS {metric}_now" for metric in SERIES_METRICS]
    # With MIG on there is no utilisation, and the busiest instance's activity stands in for it.
    per_second[0] = """if(countIf(metric = 'util') > 0, maxIf(milli, metric = 'util'),
                          maxIf(milli + 1, metric = 'engine_active') - 1) AS util_now"""
    per_second += [
        f"maxIf(milli + 1, has({list(metrics)}, metric)) - 1 AS {name}_now" for name, metrics in ACTIVITY_SERIES.items()
    ]
    columns = [*SERIES_METRICS, *ACTIVITY_SERIES]
    values = [f"{column}_now" for column in columns]
    database.execute(
        f"""INSERT INTO gpu_series
                (cluster, host, gpu, uuid, slice, bucket, version, pci, rated_watts, labels, times, {", ".join(columns)})
            WITH arraySort(groupArray((second, {", ".join(values)}))) AS points,
                minMap(jobs, arrayMap(job -> second, jobs)) AS firsts,
                maxMap(jobs, arrayMap(job -> second, jobs)) AS lasts
            SELECT cluster, host, gpu, uuid, slice, intDiv(second, {BUCKET_SECONDS}) * {BUCKET_SECONDS} AS bucket,
                sum(length(jobs) + {" + ".join(f"({value} >= 0)" for value in values)}), max(address), max(rating),
                arrayZip(firsts.1, firsts.2, lasts.2), {", ".join(f"points.{n + 1}" for n in range(len(values) + 1))}
            FROM (
                SELECT cluster, host, gpu, uuid, slice, toUnixTimestamp(time) AS second, max(pci) AS address,
                    max(rated_watts) AS rating,
                    groupUniqArrayIf(toString(hpc_job), hpc_job != '') AS jobs, {", ".join(per_second)}
                FROM sample_facts ARRAY JOIN arrayResize(['', splitByChar('/', part)[1]],
                    1 + (part LIKE 'mig%' AND metric IN {{of_slices:Array(String)}})) AS slice
                WHERE {RAW} AND metric IN {{metrics:Array(String)}} AND (gpu >= 0 OR uuid != '')
                GROUP BY cluster, host, gpu, uuid, slice, second
            )
            GROUP BY cluster, host, gpu, uuid, slice, bucket""",
        of_slices=SLICE_METRICS,
        metrics=[*SERIES_METRICS, "engine_active", *chain(*ACTIVITY_SERIES.values())],
        **region.bound(),
    )


def count_samples(database: Database, region: HostBuckets) -> list[BucketCount]:
    return database.rows(
        BucketCount,
        f"""SELECT cluster, host, {BUCKET_OF_TIME} AS bucket, max(time) AS last_time,
                arraySort(groupUniqArray(toString(metric))) AS seen, uniqExact(cityHash64(gpu, metric, time, uuid, part, hpc_job, milli)) AS records
            FROM sample_facts WHERE {RAW} GROUP BY cluster, host, bucket""",
        **region.bound(),
    )


def watched_series(database: Database, region: HostBuckets, floors: dict[str, float | None]) -> list[WatchedSeries]:
    """The series that reach their metric's floor or, where it has none, that changed."""
    values = {"metrics": list(floors), "floors": [-1.0 if floor is None else float(floor) for floor in floors.values()]}
    # Most hosts have none, and finding that out needs no series to be put together.
    notable = database.column(
        str,
        f"""SELECT DISTINCT host FROM sample_facts WHERE {RAW} AND metric IN {{metrics:Array(String)}}
            GROUP BY host, gpu, metric HAVING {_IS_NOTABLE}""",
        **values,
        **region.bound(),
    )
    if not notable:
        return []
    series = database.rows(
        WatchedSeries,
        f"""SELECT cluster, host, gpu, uuid, max(pci) AS pci, replaceRegexpOne(part, '^mig[^/]*/?', '') AS port, metric,
                arraySort(groupArray((toUnixTimestamp64Milli(time), milli))) AS points
            FROM sample_facts WHERE {RAW} AND metric IN {{metrics:Array(String)}}
            GROUP BY cluster, host, gpu, uuid, port, metric HAVING {_IS_NOTABLE}""",
        **values,
        **region._replace(hosts=notable).bound(),
    )
    hosts = sorted({one.host for one in series if one.metric in (XID, XID_COUNT)})
    if not hosts:
        return series
    rows = database.tuples(
        tuple[str, str, int, str, list[int]],
        f"""SELECT cluster, host, gpu, uuid, groupUniqArray(toUnixTimestamp(time) * 1000) FROM sample_facts
            WHERE {RAW} AND metric != 'xid' GROUP BY cluster, host, gpu, uuid""",
        **region._replace(hosts=hosts).bound(),
    )
    scrapes = {row[:4]: row[4] for row in rows}
    return [
        replace(one, scrapes=scrapes.get((one.cluster, one.host, one.gpu, one.uuid), []))
        if one.metric in (XID, XID_COUNT)
        else one
        for one in series
    ]


def roll_up_templates(database: Database, region: HostBuckets) -> None:
    # Only a host with several sources needs its lines compared, which is most of the work. If a second source arrives
    # after this look, it is counted apart. The count is then too low until its own turn, and never too high.
    several = f"SELECT count() > 0 FROM (SELECT host FROM log_facts WHERE {RAW} GROUP BY host HAVING min(source) != max(source))"
    alone = f"SELECT cluster, host, time, program, message, source, 1 AS copies FROM log_facts FINAL WHERE {RAW}"
    lines, apart = (_LINES % "1", "") if database.column(bool, several, **region.bound())[0] else (alone, ", source")
    database.execute(
        f"""INSERT INTO log_templates (cluster, host, bucket, template, program, message, first, last, count)
            WITH min((time, toString(program), leftUTF8(message, 1000))) AS example
            SELECT cluster, host, {BUCKET_OF_TIME} AS bucket, {_TEMPLATE} AS template, example.2, example.3,
                min(time), max(time), sum(copies)
            FROM ({lines}) GROUP BY cluster, host, bucket, template{apart} {_SPILLING}""",
        **region.bound(),
    )
    database.execute(
        f"""INSERT INTO sightings SELECT DISTINCT arrayJoin([template, {ANY_LOG_LINE}]), bucket
            FROM log_templates WHERE {ROLLED}""",
        **region.bound(),
    )


def count_lines(database: Database, region: HostBuckets) -> list[BucketCount]:
    return database.rows(
        BucketCount,
        f"""SELECT cluster, host, bucket, sum(count) AS records, max(last) AS last_time,
                max(program NOT IN {{agents:Array(String)}}) AS covers, if(max(program = 'nhc'), ['nhc'], []) AS seen
            FROM log_templates FINAL WHERE {ROLLED} GROUP BY cluster, host, bucket""",
        agents=AGENTS,
        **region.bound(),
    )


def matching_lines(database: Database, region: HostBuckets, pattern: str, flood_head: str) -> list[RepeatedLine]:
    """Lines that match, with repeats counted by the minute, so that a flood stays small.

    Lines that begin with the same `flood_head` are repeats even where the numbers after it differ.
    """
    matches = "match(message, {pattern:String})"
    # The engine compiles the pattern again for each block that it reads. A few hosts' lines are first made one block.
    is_small = len(region.hosts) * (region.last - region.first) <= _FEW_HOST_SECONDS
    lines = f"{_LINES % '1'} HAVING {matches}" if is_small else _LINES % matches
    return database.rows(
        RepeatedLine,
        f"""WITH extract(line, {{flood_head:String}}) AS head
            SELECT cluster, host, program, min((time, line)).2 AS message, min(time) AS first, max(time) AS last,
                sum(copies) AS count
            FROM (SELECT * EXCEPT message, message AS line FROM ({lines}))
            GROUP BY cluster, host, program, toStartOfMinute(time), head,
                if(head = '', line, replaceRegexpAll(line, '[0-9][0-9a-fx_]*', ''))
            {_SPILLING}, query_plan_filter_push_down = 0""",
        pattern=pattern,
        flood_head=flood_head,
        **region.bound(),
    )


def note_node_feed(database: Database, buckets: Collection[int]) -> None:
    database.write("sightings", [_Sighting(ANY_NODE_EVENT, bucket) for bucket in buckets])


def read_buckets(database: Database, region: HostBuckets, origin: Origin) -> list[NodeBucket]:
    sql = f"SELECT * FROM node_buckets FINAL WHERE {ROLLED} AND origin = {{origin:String}}"
    return database.rows(NodeBucket, sql, origin=origin, **region.bound())


def write_buckets(database: Database, buckets: Sequence[NodeBucket]) -> None:
    database.write("node_buckets", buckets)


def raw_buckets(database: Database, table: str) -> list[tuple[int, list[str]]]:
    """Every bucket that still has raw records, with its hosts."""
    sql = f"SELECT {BUCKET_OF_TIME} AS bucket, groupUniqArray(toString(host)) FROM {{table:Identifier}} GROUP BY 1 ORDER BY 1"
    return database.tuples(tuple[int, list[str]], sql, table=table)
