"""The queries behind the dashboards' tables and charts."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from jobtrail.schemas.times import BUCKET_SECONDS
from jobtrail.store.clusters import is_shared_name
from jobtrail.store.database import Database
from jobtrail.store.listings import IN_PERIOD, USERS_JOBS, JobFilter, Selection, on_hosts

CHART_METRICS = ("util", "power", "temperature", "memory_used")
IN_BUCKETS = f"bucket BETWEEN toUnixTimestamp({{since:Time}}) - {BUCKET_SECONDS} AND toUnixTimestamp({{until:Time}})"
_POINTS = f"""gpu_series FINAL ARRAY JOIN times AS second, {", ".join(f"{metric} AS {metric}_milli" for metric in CHART_METRICS)}
    WHERE slice = '' AND {IN_BUCKETS} AND second BETWEEN toUnixTimestamp({{since:Time}}) AND toUnixTimestamp({{until:Time}})"""


class GpuPoint(Struct, frozen=True):
    """One slot of time, for one GPU or for many. The values are by metric, and None where it had no samples."""

    # The slot's first second.
    slot: int
    mean: dict[str, float | None]
    # Only for many GPUs.
    least: dict[str, float | None] = {}
    most: dict[str, float | None] = {}
    # Only for one GPU.
    host: str = ""
    gpu: int = -1


class Levels(Struct, frozen=True):
    util_mean: float | None
    power_mean: float | None
    temperature_max: float | None
    memory_max: float | None


class GpuLevels(Levels, frozen=True):
    cluster: str
    host: str
    # -1 where the exporter gave no index.
    gpu: int
    gpu_uuid: str


class FleetLevels(Levels, frozen=True):
    gpus: int


class NodeHealth(Struct, frozen=True):
    cluster: str
    host: str
    samples: int
    lines: int
    gpu_faults: int
    gpu_warnings: int
    nvlink_faults: int
    nvlink_warnings: int
    phy_faults: int
    phy_warnings: int
    other_faults: int
    other_warnings: int
    phy_errors: int
    last_sample: datetime | None
    last_line: datetime | None


def _over(function: str, metric: str) -> str:
    return f"round({function}OrNullIf({metric}_milli, {metric}_milli >= 0) / 1000, 1)"


def _by_metric(function: str) -> str:
    pairs = ", ".join(f"'{metric}', {_over(function, metric)}" for metric in CHART_METRICS)
    return f"map({pairs})"


def job_window(database: Database, selection: Selection) -> tuple[datetime, datetime]:
    sql = f"""SELECT min(coalesce(start, submit, end)), max(ifNull(end, greatest(coalesce(start, submit), (SELECT time FROM feed_clock))))
              FROM job_folds FINAL ARRAY JOIN attempts.submit AS submit, attempts.start AS start, attempts.end AS end
              WHERE {selection.jobs}"""
    return database.tuples(tuple[datetime, datetime], sql, **selection.bound())[0]


def count_by_state(database: Database, selection: Selection, only: JobFilter | None = None) -> dict[str, int]:
    """The jobs of health checks are counted apart, under an empty name."""
    only = only or JobFilter()
    sql = f"""SELECT if({USERS_JOBS}, state, ''), count() FROM {"jobs" if only.needs_verdicts else "attempts"}
              WHERE {selection.jobs} AND {IN_PERIOD} AND {only.conditions()} GROUP BY 1"""
    return dict(database.tuples(tuple[str, int], sql, **selection.bound(), **vars(only)))


def gpu_lines(
    database: Database,
    selection: Selection,
    step: int,
    *,
    attempt_id: str = "",
    hosts: Sequence[str] = (),
    each: bool = False,
) -> list[GpuPoint]:
    """Each chart metric over time: a line for `each` GPU, or else the least, the mean and the most over all."""
    own = f"{selection.jobs} AND attempt_id = {{attempt_id:String}}"
    of_attempt = f"""host IN (SELECT host FROM job_allocations WHERE {own})
        AND (uuid, gpu) IN (SELECT gpu_uuid, ifNull(gpu, -1) FROM job_gpu_stats WHERE {own})"""
    functions = {"mean": "avg"} if each else {"least": "min", "mean": "avg", "most": "max"}
    values = ", ".join(f"{_by_metric(function)} AS {name}" for name, function in functions.items())
    return database.rows(
        GpuPoint,
        f"""SELECT {"host, gpu," * each} intDiv(second, {{step:UInt32}}) * {{step:UInt32}} AS slot, {values} FROM {_POINTS}
                AND {of_attempt if attempt_id else "1"} AND {on_hosts(Selection(), hosts)}
            GROUP BY ALL ORDER BY {"host, gpu," * each} slot LIMIT 20000""",
        step=step,
        attempt_id=attempt_id,
        hosts=hosts,
        **selection.bound(),
    )


_LEVELS = {
    "util_mean": _over("avg", "util"),
    "power_mean": _over("avg", "power"),
    "temperature_max": _over("max", "temperature"),
    "memory_max": _over("max", "memory_used"),
}
_EACH_GPU = f"""SELECT cluster, host, gpu, uuid AS gpu_uuid, {", ".join(f"{value} AS {name}" for name, value in _LEVELS.items())}
    FROM {_POINTS}"""


def gpu_levels(database: Database, selection: Selection, hosts: Sequence[str] = ()) -> list[GpuLevels]:
    """Each GPU's mean utilisation and power, and its peak temperature and memory, in the period."""
    sql = f"{_EACH_GPU} AND {on_hosts(selection, hosts)} GROUP BY cluster, host, gpu, uuid ORDER BY host, gpu"
    return database.rows(GpuLevels, sql, hosts=hosts, **selection.bound())


def fleet_levels(database: Database, selection: Selection) -> FleetLevels:
    """For each level, the median over every GPU that sent samples in the period."""
    medians = ", ".join(f"medianOrNull(each_gpu.{name}) AS {name}" for name in _LEVELS)
    return database.rows(
        FleetLevels,
        f"SELECT count() AS gpus, {medians} FROM ({_EACH_GPU} GROUP BY cluster, host, gpu, uuid) AS each_gpu",
        **selection.bound(),
    )[0]


def sampling_interval(database: Database, selection: Selection) -> float | None:
    sql = f"""SELECT medianOrNull(arrayJoin(arrayPopFront(arrayDifference(times)))) FROM gpu_series FINAL
              WHERE {IN_BUCKETS} AND {on_hosts(selection)}"""
    return database.tuples(tuple[float | None], sql, **selection.bound())[0][0]


def node_health(database: Database, selection: Selection) -> list[NodeHealth]:
    """For each node, worst first: which feeds it had, and its faults and warnings by area."""
    areas = {
        "gpu": "e.cause IN ('gpu', 'gpu_memory', 'thermal', 'pcie')",
        "nvlink": "e.cause = 'nvlink'",
        "phy": "e.category IN ('ib_phy', 'infiniband')",
    }
    areas["other"] = f"NOT ({' OR '.join(areas.values())})"
    counts = ", ".join(
        f"sum(arrayCount(e -> {condition} AND e.severity = '{severity}', recent)) AS {area}_{severity}s"
        for area, condition in areas.items()
        for severity in ("fault", "warning")
    )
    return database.rows(
        NodeHealth,
        f"""WITH arrayFilter(e -> e.last_time >= {{since:Time}} AND e.time <= {{until:Time}}
                AND e.role != 'application', events) AS recent
            SELECT max(node_buckets.cluster) AS cluster, host,
                sumIf(records, origin = 'metric') AS samples, sumIf(records, origin = 'log') AS lines, {counts},
                sum(arraySum(e -> if(e.category = 'ib_phy' AND e.role != 'recovery', e.count, 0), recent)) AS phy_errors,
                maxOrNullIf(last_time, origin = 'metric') AS last_sample, maxOrNullIf(last_time, origin = 'log' AND covers) AS last_line
            FROM node_buckets FINAL WHERE {IN_BUCKETS} AND {on_hosts(selection)}
            GROUP BY host, if({is_shared_name(database)}, node_buckets.cluster, '')
            ORDER BY gpu_faults + nvlink_faults + phy_faults + other_faults DESC,
                gpu_warnings + nvlink_warnings + phy_warnings + other_warnings DESC, host, cluster""",
        **selection.bound(),
    )


def newest_sample(database: Database, selection: Selection, hosts: Sequence[str] = ()) -> datetime | None:
    sql = f"SELECT max(last_time) FROM node_buckets WHERE origin = 'metric' AND {IN_BUCKETS} AND {on_hosts(selection, hosts)} HAVING count() > 0"
    return next(iter(database.column(datetime, sql, hosts=hosts, **selection.bound())), None)


def job_hosts(database: Database, selection: Selection) -> list[str]:
    """The hosts of the selected jobs, or with none selected of every job."""
    sql = f"SELECT DISTINCT arrayJoin(hosts) FROM job_folds WHERE {selection.jobs} ORDER BY 1"
    return database.column(str, sql, **selection.bound())
