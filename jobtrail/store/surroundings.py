"""What the correlator reads about the nodes of a set of jobs."""

from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa

from jobtrail.schemas.health import FleetEvent, HealthEvent, Origin
from jobtrail.schemas.telemetry import SERIES_METRICS, GpuSeries, TemplateSeen
from jobtrail.store.database import MAX_HOSTS, MAX_IDS, Database, chunks
from jobtrail.store.rollups import ROLLED, Scope


def read_events(database: Database, scope: Scope) -> list[tuple[str, str, HealthEvent]]:
    """(cluster, host, event), with episodes still split by bucket."""
    sql = f"SELECT cluster, host, event FROM node_buckets FINAL ARRAY JOIN events AS event WHERE {ROLLED}"
    return database.tuples(tuple[str, str, HealthEvent], sql, **scope.bound())


def read_coverage(database: Database, scope: Scope) -> list[tuple[str, str, Origin, list[int]]]:
    """(cluster, host, origin, its last second in each bucket in which it sent anything)"""
    return database.tuples(
        tuple[str, str, Origin, list[int]],
        f"""SELECT cluster, host, origin, arraySort(groupArrayIf(toUnixTimestamp(last_time), covers))
            FROM node_buckets FINAL
            WHERE {ROLLED} GROUP BY cluster, host, origin""",
        **scope.bound(),
    )


def read_shareable_events(database: Database, buckets: Collection[int]) -> list[FleetEvent]:
    """Trouble on any node that a shared service could have caused."""
    sql = """SELECT cluster, host, event.summary AS summary, event.time AS time, event.last_time AS last_time
             FROM node_buckets FINAL ARRAY JOIN events AS event
             WHERE bucket IN {buckets:Array(UInt32)} AND bucket BETWEEN {first:UInt32} AND {last:UInt32}
                 AND event.cause IN ('storage', 'network', 'node_lost') AND event.severity != 'info'
                 AND event.category != 'disk'"""
    return [
        event
        for some in chunks(sorted(buckets), MAX_IDS)
        for event in database.rows(FleetEvent, sql, buckets=some, first=some[0], last=some[-1])
    ]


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


def read_series(database: Database, scope: Scope) -> Iterator[GpuSeries]:
    arrays = ", ".join(f"groupArrayArray({column}) AS {column}" for column in ("labels", "times", *SERIES_METRICS))
    table = database.arrow(
        f"""SELECT toString(cluster) AS cluster_name, toString(host) AS host_name, gpu, toString(uuid) AS gpu_uuid,
                toString(max(pci)) AS address, {arrays}
            FROM gpu_series FINAL WHERE {ROLLED} GROUP BY cluster, host, gpu, uuid ORDER BY host, gpu, uuid, cluster""",
        **scope.bound(),
    )
    for batch in table.to_batches() if table else ():
        yield from _split_series(batch)


def _split_series(batch: pa.RecordBatch) -> Iterator[GpuSeries]:
    offsets = np.asarray(batch["times"].offsets)  # type: ignore[attr-defined]
    offsets = offsets - offsets[0]
    times = np.asarray(batch["times"].flatten(), dtype=np.float64)  # type: ignore[attr-defined]
    milli = np.array([batch[metric].flatten() for metric in SERIES_METRICS])  # type: ignore[attr-defined]
    values = np.where(milli < 0, np.nan, milli / 1000)
    identities = batch.select(["cluster_name", "host_name", "gpu", "gpu_uuid", "address", "labels"]).to_pylist()
    for position, row in enumerate(identities):
        order = offsets[position] + np.argsort(times[offsets[position] : offsets[position + 1]])
        yield GpuSeries(
            row["cluster_name"],
            row["host_name"],
            row["gpu"] if row["gpu"] >= 0 else None,
            row["gpu_uuid"],
            row["address"],
            times[order],
            dict(zip(SERIES_METRICS, values[:, order], strict=True)),
            [(label["job"], label["first"], label["last"]) for label in row["labels"]],
        )
