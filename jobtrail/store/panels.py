"""The queries behind the dashboards' panels. Each is bounded, whatever the size of the fleet."""

from datetime import datetime

from jobtrail.schemas.times import BUCKET_SECONDS, bucket_of
from jobtrail.store.database import Database
from jobtrail.store.fleet import USERS_JOBS
from jobtrail.store.listings import IN_PERIOD, JobFilter, Row, Selection, on_hosts

CHART_METRICS = ("util", "power", "temperature", "memory_used")
MAX_NODE_ROWS = 200
_IN_BUCKETS = f"bucket BETWEEN toUnixTimestamp({{since:Time}}) - {BUCKET_SECONDS} AND toUnixTimestamp({{until:Time}})"
_POINTS = f"""gpu_series FINAL ARRAY JOIN times AS second, {", ".join(f"{metric} AS {metric}_milli" for metric in CHART_METRICS)}
    WHERE {_IN_BUCKETS} AND second BETWEEN toUnixTimestamp({{since:Time}}) AND toUnixTimestamp({{until:Time}})"""


def _over(function: str, metric: str) -> str:
    return f"round({function}OrNullIf({metric}_milli, {metric}_milli >= 0) / 1000, 1)"


def job_window(database: Database, selection: Selection) -> tuple[datetime, datetime]:
    sql = f"""SELECT min(coalesce(start, submit, end)), max(ifNull(end, greatest(coalesce(start, submit), (SELECT time FROM feed_clock))))
              FROM job_folds FINAL ARRAY JOIN attempts.submit AS submit, attempts.start AS start, attempts.end AS end
              WHERE {selection.jobs}"""
    return database.tuples(tuple[datetime, datetime], sql, **selection.bound())[0]


def count_by_state(database: Database, selection: Selection) -> dict[str, int]:
    sql = f"SELECT state, count() FROM attempts WHERE {selection.jobs} AND {IN_PERIOD} AND {USERS_JOBS} GROUP BY state"
    return dict(database.tuples(tuple[str, int], sql, **selection.bound()))


def count_jobs(database: Database, selection: Selection, only: JobFilter) -> int:
    sql = f"SELECT count() FROM {only.view} WHERE {selection.jobs} AND {IN_PERIOD} AND {only.conditions()}"
    return database.column(int, sql, **selection.bound(), **vars(only))[0]


def gpu_lines(
    database: Database, selection: Selection, step: int, *, attempt_id: str = "", host: str = "", each: bool = False
) -> list[Row]:
    """Each chart metric over time: a line for `each` GPU, or else the least, the mean and the most over all."""
    own = f"{selection.jobs} AND attempt_id = {{attempt_id:String}}"
    of_attempt = f"""host IN (SELECT host FROM job_allocations WHERE {own})
        AND (uuid, gpu) IN (SELECT gpu_uuid, ifNull(gpu, -1) FROM job_gpu_stats WHERE {own})"""
    functions = ("avg",) if each else ("min", "avg", "max")
    values = ", ".join(
        f"{_over(function, metric)} AS {metric}_{function}" for metric in CHART_METRICS for function in functions
    )
    return database.dicts(
        f"""SELECT {"host, gpu," * each} intDiv(second, {{step:UInt32}}) * {{step:UInt32}} AS slot, {values} FROM {_POINTS}
                AND {of_attempt if attempt_id else "1"} AND {"host = {host:String}" if host else "1"}
            GROUP BY ALL ORDER BY {"host, gpu," * each} slot LIMIT 20000""",
        step=step,
        attempt_id=attempt_id,
        host=host,
        **selection.bound(),
    )


_LEVELS = {
    "util_mean": _over("avg", "util"),
    "power_mean": _over("avg", "power"),
    "temperature_max": _over("max", "temperature"),
    "memory_max": _over("max", "memory_used"),
}
_EACH_GPU = f"""SELECT host, gpu, any(uuid) AS gpu_uuid, {", ".join(f"{value} AS {name}" for name, value in _LEVELS.items())}
    FROM {_POINTS}"""


def gpu_levels(database: Database, selection: Selection, hosts: list[str]) -> list[Row]:
    """Each GPU's mean utilisation and power, and its peak temperature and memory, in the period."""
    sql = f"{_EACH_GPU} AND host IN {{hosts:Array(String)}} GROUP BY host, gpu ORDER BY host, gpu"
    return database.dicts(sql, hosts=hosts, **selection.bound())


def fleet_levels(database: Database, selection: Selection) -> Row:
    """The median GPU's level, for each of those."""
    medians = ", ".join(f"medianOrNull({name}) AS usual_{name}" for name in _LEVELS)
    return database.dicts(
        f"SELECT count() AS gpus, {medians} FROM ({_EACH_GPU} GROUP BY host, gpu)", **selection.bound()
    )[0]


def sampling_interval(database: Database, selection: Selection) -> float | None:
    sql = f"""SELECT medianOrNull(arrayJoin(arrayPopFront(arrayDifference(times)))) FROM gpu_series FINAL
              WHERE {_IN_BUCKETS} AND {on_hosts(selection)}"""
    return database.tuples(tuple[float | None], sql, **selection.bound())[0][0]


def node_health(database: Database, selection: Selection) -> list[Row]:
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
    return database.dicts(
        f"""WITH arrayFilter(e -> e.last_time >= {{since:Time}} AND e.time <= {{until:Time}}, events) AS recent
            SELECT host, sumIf(records, origin = 'metric') AS samples, sumIf(records, origin = 'log') AS lines, {counts},
                sum(arraySum(e -> if(e.category = 'ib_phy' AND e.role != 'recovery', e.count, 0), recent)) AS phy_errors,
                maxOrNullIf(last_time, origin = 'metric') AS last_sample, count() OVER () AS total
            FROM node_buckets FINAL WHERE {_IN_BUCKETS} AND {on_hosts(selection)} GROUP BY host
            ORDER BY gpu_faults + nvlink_faults + phy_faults + other_faults DESC,
                gpu_warnings + nvlink_warnings + phy_warnings + other_warnings DESC, host
            LIMIT {MAX_NODE_ROWS}""",
        **selection.bound(),
    )


def outcomes_over_time(database: Database, selection: Selection, step: int) -> list[Row]:
    return database.dicts(
        f"""SELECT intDiv(toUnixTimestamp(assumeNotNull(end)), {{step:UInt32}}) * {{step:UInt32}} AS slot, state,
                ifNull(cause, 'unknown') AS why, count() AS attempts, sum(gpu_hours_lost) AS lost
            FROM jobs WHERE end BETWEEN {{since:Time}} AND {{until:Time}} AND {selection.jobs} AND {USERS_JOBS}
            GROUP BY ALL ORDER BY slot""",
        step=step,
        **selection.bound(),
    )


def feed_volumes(database: Database, selection: Selection, step: int) -> list[tuple[str, int, int]]:
    """(feed, the first second of a slot, records), by event time."""
    slot = "intDiv(toUnixTimestamp(time), {step:UInt32}) * {step:UInt32}"
    period = "time BETWEEN {since:Time} AND {until:Time}"
    return database.tuples(
        tuple[str, int, int],
        f"""SELECT * FROM (
                SELECT if(origin = 'metric', 'gpu_samples', 'log_lines'), intDiv(bucket, {{step:UInt32}}) * {{step:UInt32}}, sum(records)
                FROM node_buckets FINAL WHERE origin != 'scheduler' AND {_IN_BUCKETS} AND {on_hosts(selection)} GROUP BY 1, 2
                UNION ALL SELECT 'slurm_records', {slot}, count() FROM job_event_facts FINAL
                WHERE source NOT IN ('controller_log', 'prolog') AND {period} AND {selection.jobs} GROUP BY 2
                UNION ALL SELECT 'slurm_node_events', {slot}, count() FROM node_event_facts FINAL
                WHERE host != '' AND {period} AND {on_hosts(selection)} GROUP BY 2
            ) ORDER BY 1, 2""",
        step=step,
        **selection.bound(),
    )


def silent_nodes(database: Database, selection: Selection, newest: datetime) -> list[Row]:
    """Nodes that sent GPU samples in the day before `newest`, but not in its last ten minutes."""
    return database.dicts(
        f"""SELECT host, max(last_time) AS last_sample FROM node_buckets
            WHERE origin = 'metric' AND bucket BETWEEN {{last:UInt32}} - 86400 AND {{last:UInt32}} AND {on_hosts(selection)}
            GROUP BY host HAVING last_sample < {{newest:Time}} - INTERVAL 10 MINUTE ORDER BY last_sample, host LIMIT {MAX_NODE_ROWS}""",
        last=bucket_of(newest),
        newest=newest,
        **selection.bound(),
    )


def newest_sample(database: Database, selection: Selection, host: str = "") -> datetime | None:
    sql = f"SELECT max(last_time) FROM node_buckets WHERE origin = 'metric' AND {_IN_BUCKETS} AND has(['', host], {{host:String}}) HAVING count() > 0"
    return next(iter(database.column(datetime, sql, host=host, **selection.bound())), None)


def job_hosts(database: Database, selection: Selection) -> list[str]:
    """The hosts of the selected jobs, or with none selected of every job."""
    sql = f"SELECT DISTINCT arrayJoin(hosts) FROM job_folds WHERE {selection.jobs} ORDER BY 1"
    return database.column(str, sql, **selection.bound())
