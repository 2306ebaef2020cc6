"""The sweep's queries: each host's load in its last minutes, and the jobs whose verdicts time alone will change."""

from collections.abc import Collection
from datetime import datetime

from jobtrail.store.database import Database
from jobtrail.store.work_queue import SHARDS

# A GPU's latest stretch is compared with this many seconds before it.
_BEFORE = 120
_DELAY = 60


def last_arrival(database: Database) -> tuple[int, int]:
    """It changes when samples arrive."""
    return database.tuples(tuple[int, int], "SELECT count(), toUnixTimestamp(max(arrived)) FROM recent_loads")[0]


def _recent(seconds: int) -> str:
    return f"recent_loads WHERE arrived > now() - {seconds + _BEFORE + _DELAY}"


def _newest(seconds: int) -> str:
    return f"SELECT host, max(second) AS newest FROM {_recent(seconds)} GROUP BY host"


def read_newest(database: Database, seconds: int) -> dict[str, int]:
    """For each host, the epoch second of its newest sample."""
    return dict(database.tuples(tuple[str, int], _newest(seconds)))


def read_changed(database: Database, seconds: int, power_share: float, idle_util: float) -> dict[str, int]:
    """The same for the hosts with a GPU whose peak in the last `seconds` differs from before: in power, or in being idle."""
    sql = f"""WITH second + {seconds} > newest AS is_late, maxIf(power, is_late) AS power_now,
                  maxIf(power, NOT is_late) AS power_before
              SELECT DISTINCT any(host), any(newest) FROM (SELECT * FROM {_recent(seconds)}) AS loads
              JOIN ({_newest(seconds)}) AS hosts USING host WHERE second + {seconds + _BEFORE} > newest
              GROUP BY device HAVING NOT min(is_late) AND (
                  least(power_now, power_before) < {power_share} * greatest(power_now, power_before)
                  OR (maxIf(util, is_late) > {1000 * idle_util}) != (maxIf(util, NOT is_late) > {1000 * idle_util}))"""
    return dict(database.tuples(tuple[str, int], sql))


def read_deadlines(database: Database, until: datetime, shards: Collection[int]) -> dict[int, datetime]:
    sql = f"""SELECT job_id, changes_at FROM job_results FINAL
              WHERE job_id IN (SELECT job_id FROM job_results WHERE changes_at <= {{until:Time}})
                  AND changes_at <= {{until:Time}} AND job_id % {SHARDS} IN {{shards:Array(UInt8)}}"""
    return dict(database.tuples(tuple[int, datetime], sql, until=until, shards=shards))
