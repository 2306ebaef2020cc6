"""The figures behind the charts that run over a page's whole period."""

from typing import NamedTuple

from jobtrail.store.dashboards import IN_BUCKETS
from jobtrail.store.database import Database
from jobtrail.store.listings import (
    IN_PERIOD,
    USERS_JOBS,
    Selection,
    on_hosts,
)
from jobtrail.store.progress import DISTINCT_JOB_EVENTS, DISTINCT_NODE_EVENTS

# A state, the first second of a slot, and how many more were in that state after the slot than before it.
Change = tuple[str, int, int]
_SLOT = "intDiv(toUnixTimestamp(greatest(change.2, {since:Time})), {step:UInt32}) * {step:UInt32}"


class FeedVolume(NamedTuple):
    feed: str
    # The first second of a slot of event time.
    slot: int
    records: int


def feed_volumes(database: Database, selection: Selection, step: int) -> list[FeedVolume]:
    slot = "intDiv(toUnixTimestamp(time), {step:UInt32}) * {step:UInt32}"
    period = "time BETWEEN {since:Time} AND {until:Time}"
    return database.tuples(
        FeedVolume,
        f"""SELECT * FROM (
                SELECT if(origin = 'metric', 'gpu_samples', 'log_lines'), intDiv(bucket, {{step:UInt32}}) * {{step:UInt32}}, sum(records)
                FROM node_buckets FINAL WHERE origin != 'scheduler' AND {IN_BUCKETS} AND {on_hosts(selection)} GROUP BY 1, 2
                UNION ALL SELECT 'slurm_records', {slot}, {DISTINCT_JOB_EVENTS} FROM job_event_facts
                WHERE source NOT IN ('controller_log', 'prolog') AND NOT is_step AND {period} AND {selection.jobs} GROUP BY 2
                UNION ALL SELECT 'slurm_node_events', {slot}, {DISTINCT_NODE_EVENTS} FROM node_event_facts
                WHERE host != '' AND {period} AND {on_hosts(selection)} GROUP BY 2
            ) ORDER BY 1, 2""",
        step=step,
        **selection.bound(),
    )


def job_changes(database: Database, selection: Selection, step: int) -> list[Change]:
    changes = """[('waiting', submit, 1), ('waiting', if(isNull(submit), NULL, coalesce(start, end)), -1),
                  ('running', start, 1), ('running', if(isNull(start), NULL, end), -1)]"""
    sql = f"""SELECT change.1, assumeNotNull({_SLOT}), sum(change.3) FROM attempts ARRAY JOIN {changes} AS change
              WHERE change.2 <= {{until:Time}} AND {IN_PERIOD} AND {selection.jobs} AND {USERS_JOBS} GROUP BY 1, 2"""
    return database.tuples(tuple[str, int, int], sql, step=step, **selection.bound())


def node_changes(database: Database, selection: Selection, step: int) -> list[Change]:
    sql = f"""SELECT lower(change.1), {_SLOT}, sum(change.3) FROM node_history
              ARRAY JOIN [(state, time, 1), (from_state, time, -1)] AS change
              WHERE time <= {{until:Time}} AND change.1 != 'UNKNOWN' AND {on_hosts(selection)} GROUP BY 1, 2"""
    return database.tuples(tuple[str, int, int], sql, step=step, **selection.bound())
