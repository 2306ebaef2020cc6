"""The marks and arrival times that show each node's clock, and the offsets that were found from them."""

from datetime import datetime

from jobtrail.schemas.clocks import ArrivalLead, ClockMark, MarkKind, NodeClock
from jobtrail.schemas.times import bucket_of
from jobtrail.store.database import Database
from jobtrail.store.rollups import RAW, ROLLED, HostBuckets

# Each has one group, which is the job id. Slurm's releases word these differently.
_MARKS = {
    MarkKind.PROLOG: r"^prolog job=(\d{1,15}) ",
    MarkKind.EPILOG: r"^epilog job=(\d{1,15}) ",
    MarkKind.BATCH_LAUNCH: r"Launching batch (?:job |JobId=)(\d{1,15}) ",
    MarkKind.STEP_LAUNCH: r"launch task (?:StepId=)?(\d{1,15})\.\d",
    MarkKind.BATCH_DONE: r"\[(\d{1,15})\.batch\] (?:stepd_cleanup: )?done with (?:job|step)",
}


def roll_up_marks(database: Database, region: HostBuckets) -> None:
    # The engine compiles an expression again at each step of its planning, so one for all marks is much quicker.
    database.execute(
        f"""INSERT INTO clock_marks (cluster, host, time, kind, job_id, step_id)
            WITH extractGroups(message, {{marks:String}}) AS found, arrayFirstIndex(one -> one != '', found) AS which
            SELECT DISTINCT cluster, host, time, {{kinds:Array(String)}}[which], toUInt64OrZero(found[which]),
                extract(message, {{step:String}})
            FROM log_facts
            PREWHERE {RAW} AND (program = 'jobtrail' OR program LIKE 'slurmd%' OR program LIKE 'slurmstepd%')
            WHERE which > 0""",
        kinds=list(_MARKS),
        step=r"launch task (?:StepId=)?\d+\.(\d{1,10})",
        marks="|".join(_MARKS.values()),
        **region.bound(),
    )


def read_marks(database: Database, region: HostBuckets) -> list[ClockMark]:
    return database.rows(ClockMark, f"SELECT DISTINCT * FROM clock_marks WHERE {RAW}", **region.bound())


def read_leads(database: Database, region: HostBuckets) -> list[ArrivalLead]:
    if "arrival_leads" in database.empty_tables:
        return []
    return database.rows(ArrivalLead, f"SELECT * FROM arrival_leads WHERE {ROLLED}", **region.bound())


def read_skewed(database: Database, measured_since: datetime, arrived_since: datetime) -> list[NodeClock]:
    """The nodes whose clocks were off when they were last measured, the furthest off first."""
    return database.rows(
        NodeClock,
        """SELECT argMax(name, time) AS node, max(time) AS measured, argMax(ahead, (time, ahead)) AS seconds_ahead
           FROM (
               SELECT one.node AS name, one.measured AS time, one.seconds_ahead AS ahead
               FROM job_results FINAL ARRAY JOIN clocks AS one WHERE last_time >= {since:Time}
               UNION ALL
               SELECT host, toDateTime64(max(bucket), 3, 'UTC'), round(medianExact(seconds)) FROM arrival_leads FINAL
               WHERE bucket >= {first:UInt32} GROUP BY host HAVING uniqExact(bucket) > 1
           ) GROUP BY lower(name) HAVING seconds_ahead != 0 ORDER BY abs(seconds_ahead) DESC, node""",
        since=measured_since,
        first=max(0, bucket_of(arrived_since)),
    )
