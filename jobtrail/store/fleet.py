"""The totals behind `incidents` and `report`."""

from datetime import datetime

from msgspec import Struct

from jobtrail.schemas.health import Cause
from jobtrail.schemas.jobs import CHECK_JOB_PREFIX
from jobtrail.store.database import Database
from jobtrail.store.listings import IN_PERIOD, Selection

# Health checks run as jobs too, and are no part of the fleet's work.
USERS_JOBS = f"NOT startsWith(name, '{CHECK_JOB_PREFIX}')"


def _outside_maintenance(node: str, time: str) -> str:
    windows = """(SELECT groupArray((lower(node), host, assumeNotNull(starts), assumeNotNull(ends))) FROM node_actions
                  WHERE action = 'maintain' AND outcome = 'done')"""
    return f"NOT arrayExists(w -> has([w.1, w.2], lower(ifNull({node}, ''))) AND ifNull({time} BETWEEN w.3 AND w.4, 0), {windows})"


_UNPLANNED = f"{USERS_JOBS} AND {_outside_maintenance('culprit_node', 'fault_time')}"


class HitAttempt(Struct, frozen=True):
    """An attempt that the infrastructure ended or stalled."""

    cluster: str
    job_id: int
    label: str
    user: str
    cause: Cause
    culprit_node: str | None
    culprit_gpu: int | None
    time: datetime
    summary: str
    gpu_hours_lost: float


class Outcome(Struct):
    """Ended attempts that share a state, a cause and a size class."""

    state: str
    cause: str
    blame: str
    # The least power of two that is not below the GPU count. 0 where the count is not known.
    gpus_up_to: int
    attempts: int
    hours: float
    node_hours: float
    gpu_hours: float
    gpu_hours_lost: float


class NodeFault(Struct, frozen=True):
    node: str
    time: datetime
    what: str


def read_hit_attempts(database: Database, selection: Selection) -> list[HitAttempt]:
    return database.rows(
        HitAttempt,
        f"""SELECT cluster, job_id, label, user, cause, culprit_node, culprit_gpu, summary, gpu_hours_lost,
                coalesce(fault_time, end, start, submit) AS time
            FROM jobs WHERE blame = 'infrastructure' AND {_UNPLANNED} AND {selection.jobs} AND {IN_PERIOD} ORDER BY time, job_id""",
        **selection.bound(),
    )


def read_outcomes(database: Database, selection: Selection) -> list[Outcome]:
    return database.rows(
        Outcome,
        f"""WITH ifNull(dateDiff('millisecond', start, end), 0) / 3600000 AS ran, ifNull(gpu_count, 0) AS gpus
            SELECT state, ifNull(jobs.cause, 'unknown') AS cause, ifNull(jobs.blame, 'unknown') AS blame,
                if(gpus = 0, 0, toUInt64(exp2(ceil(log2(greatest(gpus, 1)))))) AS gpus_up_to, count() AS attempts,
                sum(ran) AS hours, sum(ran * length(nodes)) AS node_hours,
                sum(jobs.gpu_hours) AS gpu_hours,
                sum(jobs.gpu_hours_lost) AS gpu_hours_lost
            FROM jobs WHERE end BETWEEN {{since:Time}} AND {{until:Time}} AND {selection.jobs} AND {_UNPLANNED}
            GROUP BY state, cause, blame, gpus_up_to""",
        **selection.bound(),
    )


def read_node_faults(database: Database, selection: Selection) -> list[NodeFault]:
    """Faults that a node owns, whether or not a job was on it."""
    of_jobs = f"node IN (SELECT host FROM job_allocations WHERE {selection.jobs})" if selection.job_ids else "1"
    return database.rows(
        NodeFault,
        f"""SELECT node, time, summary AS what FROM health_events
            WHERE severity = 'fault' AND role IN ('lethal', 'harmful', 'check') AND node != ''
                AND NOT shared AND time BETWEEN {{since:Time}} AND {{until:Time}}
                AND {of_jobs} AND {_outside_maintenance("node", "time")}
            ORDER BY time, node, what""",
        **selection.bound(),
    )
