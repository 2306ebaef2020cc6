"""The totals behind `incidents` and `report`."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from jobtrail.schemas.errors import InputError
from jobtrail.schemas.health import Cause
from jobtrail.store.database import Database
from jobtrail.store.listings import HAS_SEGMENTS, IN_PERIOD, MERGING_JOIN, USERS_JOBS, Selection, results_where

GROUPINGS = ("account", "user", "partition", "cluster")
_LAST_STEP_FAILED = "toBool(jobs.state = 'COMPLETED' AND ifNull(jobs.cause, 'none') != 'none')"
# Ids grow with time, so few blocks of them have a job in the period. Neither side of the join reads the others.
_ENDED_IN_PERIOD = """intDiv(job_id, 4096) IN (
    SELECT DISTINCT intDiv(job_id, 4096) FROM job_folds WHERE first_time <= {until:Time} AND last_time >= {since:Time})"""


def _outside_maintenance(node: str, time: str) -> str:
    windows = """(SELECT groupArray((lower(node), host, assumeNotNull(starts), assumeNotNull(ends))) FROM node_actions
                  WHERE action = 'maintain' AND outcome = 'done')"""
    return f"NOT arrayExists(w -> has([w.1, w.2], lower(ifNull({node}, ''))) AND ifNull({time} BETWEEN w.3 AND w.4, 0), {windows})"


_UNPLANNED = f"{USERS_JOBS} AND {_outside_maintenance('culprit_node', 'fault_time')}"
_MAY_BE_HIT = results_where(f"has(attempts.verdict.blame, 'infrastructure') OR {HAS_SEGMENTS}")


# What a node reports within five minutes of the failure of a switch above it is that switch's fault.
_DURING_A_SWITCH_OUTAGE = f"""(host, intDiv(toUnixTimestamp(time), 60)) IN (
    WITH outages AS (
        SELECT DISTINCT assumeNotNull(culprit_switch) AS name, intDiv(toUnixTimestamp(assumeNotNull(fault_time)), 60) AS minute
        FROM verdicts WHERE culprit_switch IS NOT NULL
            AND {results_where("arrayExists(switch -> isNotNull(switch), attempts.verdict.culprit_switch)")}
    ), links AS (SELECT DISTINCT name, arrayJoin(arrayPushBack(children, name)) AS below FROM switch_facts)
    SELECT arrayJoin(leaves.hosts), arrayJoin(range(toUInt32(minute - 5), toUInt32(minute + 6)))
    FROM outages JOIN links AS one ON outages.name = one.name JOIN links AS two ON one.below = two.name
        JOIN (SELECT DISTINCT name, hosts FROM switch_facts) AS leaves ON two.below = leaves.name)"""


class HitAttempt(Struct, frozen=True):
    """An attempt, or an earlier segment of one, that the infrastructure ended or stalled."""

    cluster: str
    job_id: int
    attempt_id: str
    label: str
    user: str
    cause: Cause
    culprit_node: str | None
    culprit_gpu: int | None
    culprit_switch: str | None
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
    # Slurm calls them COMPLETED, but their last step failed.
    last_step_failed: bool = False
    # These are failures that attempts worked past. They add lost hours, and no attempts or hours run.
    earlier_failures: int = 0
    lost_is_upper_bound: bool = False
    # The account, user, partition or cluster, if they were grouped by one.
    group: str = ""
    # The first second of the slot of time in which they ended, if they were grouped by that.
    slot: int = 0


class SeenGpu(Struct):
    gpu: int | None
    uuid: str
    pci: str
    first_seen: datetime
    last_seen: datetime


class NodeFault(Struct, frozen=True):
    node: str
    time: datetime
    what: str
    cluster: str = ""


def read_hit_attempts(database: Database, selection: Selection) -> list[HitAttempt]:
    return database.rows(
        HitAttempt,
        f"""SELECT cluster, job_id, attempt_id, label, user, cause, culprit_node, culprit_gpu, culprit_switch, summary, gpu_hours_lost,
                coalesce(fault_time, end, start, submit) AS time
            FROM job_losses WHERE blame = 'infrastructure' AND {_MAY_BE_HIT}
                AND {_UNPLANNED} AND {selection.jobs} AND {IN_PERIOD} ORDER BY time, job_id, segment""",
        **selection.bound(),
    )


def read_outcomes(database: Database, selection: Selection, by: str | None = None, step: int = 0) -> list[Outcome]:
    """With `step`, each slot of that many seconds has outcomes of its own."""
    if by not in (None, *GROUPINGS):
        raise InputError(f"cannot group by {by!r}: choose from {', '.join(GROUPINGS)}")
    group = f"`{by}`" if by else "''"
    slot = f"intDiv(toUnixTimestamp(assumeNotNull(end)), {step}) * {step}" if step else "toUInt32(0)"
    size = "if(ifNull(gpu_count, 0) = 0, 0, toUInt64(exp2(ceil(log2(greatest(ifNull(gpu_count, 0), 1))))))"
    chosen = f"end BETWEEN {{since:Time}} AND {{until:Time}} AND {selection.jobs} AND {_UNPLANNED}"
    earlier = database.rows(
        Outcome,
        f"""SELECT state, cause, blame, {size} AS gpus_up_to, 0 AS attempts, 0. AS hours, 0. AS node_hours,
                0. AS gpu_hours, sum(job_losses.gpu_hours_lost) AS gpu_hours_lost, count() AS earlier_failures, {group} AS group, {slot} AS slot,
                max(job_losses.lost_is_upper_bound) AS lost_is_upper_bound
            FROM job_losses WHERE segment != '' AND {results_where(HAS_SEGMENTS)} AND {chosen}
            GROUP BY state, cause, blame, gpus_up_to, group, slot""",
        **selection.bound(),
    )
    return earlier + database.rows(
        Outcome,
        f"""WITH ifNull(dateDiff('millisecond', start, end), 0) / 3600000 AS ran
            SELECT state, ifNull(jobs.cause, 'unknown') AS cause, ifNull(jobs.blame, 'unknown') AS blame,
                {_LAST_STEP_FAILED} AS last_step_failed, {size} AS gpus_up_to, count() AS attempts,
                sum(ran) AS hours, sum(ran * length(nodes)) AS node_hours,
                sum(jobs.gpu_hours) AS gpu_hours,
                sum(jobs.gpu_hours_lost) AS gpu_hours_lost, max(jobs.lost_is_upper_bound) AS lost_is_upper_bound, {group} AS group,
                {slot} AS slot
            FROM jobs WHERE {_ENDED_IN_PERIOD} AND {chosen}
            GROUP BY state, cause, blame, last_step_failed, gpus_up_to, group, slot {MERGING_JOIN}""",
        **selection.bound(),
    )


def read_node_faults(database: Database, selection: Selection) -> list[NodeFault]:
    """Faults that a node owns, whether or not a job was on it."""
    of_jobs = f"node IN (SELECT host FROM job_allocations WHERE {selection.jobs})" if selection.job_ids else "1"
    return database.rows(
        NodeFault,
        f"""SELECT node, time, summary AS what, cluster FROM health_events
            WHERE severity = 'fault' AND role IN ('lethal', 'harmful', 'check') AND node != ''
                AND NOT shared AND time BETWEEN {{since:Time}} AND {{until:Time}}
                AND NOT (cause IN ('network', 'node_lost', 'nvlink') AND {_DURING_A_SWITCH_OUTAGE})
                AND {of_jobs} AND {_outside_maintenance("node", "time")}
            ORDER BY time, node, what""",
        **selection.bound(),
    )


def read_gpus(database: Database, hosts: Sequence[str], selection: Selection) -> list[SeenGpu]:
    """Every card that these hosts have reported, also one that has since vanished or been swapped."""
    return database.rows(
        SeenGpu,
        """SELECT nullIf(card.gpu, -1) AS gpu, uuid, max(card.pci) AS pci,
               toDateTime64(min(times[1]), 3, 'UTC') AS first_seen, toDateTime64(max(times[-1]), 3, 'UTC') AS last_seen
           FROM gpu_series AS card WHERE host IN {hosts:Array(String)} AND slice = ''
               AND times[-1] >= toUnixTimestamp({since:Time}) AND bucket <= toUnixTimestamp({until:Time})
           GROUP BY card.gpu, uuid ORDER BY card.gpu, first_seen""",
        hosts=hosts,
        **selection.bound(),
    )
