"""How far each feed has come: the figures behind `status`."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from jobtrail.schemas.facts import OffsetGap
from jobtrail.schemas.times import horizon
from jobtrail.store.database import Database
from jobtrail.store.node_folds import NEWEST_PARTS
from jobtrail.store.work_queue import OWED

# Each file keeps its own copy of an event, so events are counted with these and not by the row.
DISTINCT_JOB_EVENTS = "uniqExact(digest)"
DISTINCT_NODE_EVENTS = "uniqExact(sipHash64(host, time, cluster, node, source, slurm_state, reason, actor))"


class Position(Struct):
    consumer_group: str
    topic: str
    partition: int
    position: int
    end_offset: int
    problem: str
    seen: datetime


class TopicLag(Struct):
    group: str
    topic: str
    lag_messages: int
    problem: str
    seen: datetime


class Counts(Struct):
    slurm_records: int
    slurm_node_events: int
    gpu_samples: int
    log_lines: int
    dead_letters: int
    rejected_transitions: int
    attempts: int
    inferred_starts: int
    stuck_attempts: int
    # The items in the correlator's queue. The name is public, in `status --json` and in /metrics.
    owed_marks: int
    # How long the oldest of them has waited, except for jobs that only wait for their routine turn.
    correlator_lag_seconds: int
    last_heartbeat: datetime | None


class Arrival(Struct):
    kind: str
    last_event: datetime | None
    last_arrival: datetime


def write_positions(database: Database, positions: Sequence[Position]) -> None:
    database.write("consumer_positions", positions)


def read_counts(database: Database) -> Counts:
    """Each is a recount of distinct records, so a replay cannot raise it."""
    sql = f"""SELECT
        (SELECT {DISTINCT_JOB_EVENTS} FROM job_event_facts
            WHERE source NOT IN ('controller_log', 'prolog') AND NOT is_step) AS slurm_records,
        (SELECT {DISTINCT_NODE_EVENTS} FROM node_event_facts WHERE host != '') AS slurm_node_events,
        (SELECT (sumIf(records, origin = 'metric'), sumIf(records, origin = 'log')) FROM node_buckets FINAL).1 AS gpu_samples,
        (SELECT (sumIf(records, origin = 'metric'), sumIf(records, origin = 'log')) FROM node_buckets FINAL).2 AS log_lines,
        (SELECT count() FROM dead_letter_facts FINAL WHERE NOT resolved) AS dead_letters,
        (SELECT sum(arrayCount(ok -> NOT ok, flatten(attempts.transitions.accepted))) FROM job_folds FINAL)
            AS rejected_transitions,
        count() AS attempts, countIf(start_inferred) AS inferred_starts, countIf(stuck) AS stuck_attempts,
        (SELECT count() FROM {OWED}) AS owed_marks,
        (SELECT ifNull(now() - minOrNull(written), 0) FROM {OWED} AND kind != 'running') AS correlator_lag_seconds,
        (SELECT maxOrNull(time) FROM node_event_facts WHERE host = '' AND source != 'controller_log'
            AND time <= {{horizon:Time}}) AS last_heartbeat
        FROM attempts"""
    return database.rows(Counts, sql, horizon=horizon())[0]


def read_arrivals(database: Database) -> list[Arrival]:
    """A record dated far ahead comes from a broken clock, and must not hide that its feed has stopped."""
    return database.rows(
        Arrival,
        """SELECT kind, argMaxOrNullIf(newest, (newest <= arrived + INTERVAL 1 HOUR, newest), newest <= {horizon:Time})
               AS last_event, max(arrived) AS last_arrival FROM arrivals FINAL GROUP BY kind""",
        horizon=horizon(),
    )


def read_topics(database: Database) -> list[TopicLag]:
    return database.rows(
        TopicLag,
        """SELECT consumer_group AS `group`, topic, sum(greatest(toInt64(end_offset - position), 0)) AS lag_messages,
               max(problem) AS problem, max(seen) AS seen
           FROM consumer_positions FINAL GROUP BY consumer_group, topic ORDER BY topic""",
    )


def read_gaps(database: Database) -> list[OffsetGap]:
    return database.rows(OffsetGap, "SELECT * FROM offset_gaps FINAL ORDER BY topic, partition, expected")


def read_skips(database: Database) -> dict[str, int]:
    return dict(
        database.tuples(tuple[str, int], "SELECT rule, sum(messages) FROM skipped_messages GROUP BY 1 ORDER BY 1")
    )


def hosts_heard(database: Database, since: datetime) -> dict[str, tuple[datetime, datetime]]:
    """The hosts that have sent logs or samples since then, each with about its first time and its last."""
    sql = """SELECT host, (min(last_time), max(last_time)) FROM node_buckets
             WHERE bucket >= toUnixTimestamp({since:Time}) AND origin != 'scheduler' GROUP BY host"""
    return dict(database.tuples(tuple[str, tuple[datetime, datetime]], sql, since=since))


def slurm_nodes(database: Database, since: datetime) -> dict[str, bool]:
    """Every host that Slurm has named, and whether it has run a job or been in service since then."""
    sql = f"""SELECT host, max(up) FROM (
                 SELECT toString(arrayJoin(hosts)) AS host, last_time >= {{since:Time}} AS up FROM job_folds FINAL
                 UNION ALL
                 SELECT host, changes.state[-1] IN ('IDLE', 'ALLOCATED')
                     AND NOT match(changes.slurm_state[-1], '(?i)POWER|FUTURE|~') FROM {NEWEST_PARTS} AND notEmpty(changes)
             ) GROUP BY host"""
    return dict(database.tuples(tuple[str, bool], sql, since=since))


def last_heard(database: Database) -> list[tuple[str, str, str, datetime]]:
    """Each cluster, host and feed, with its last record."""
    sql = """SELECT max(cluster), host, if(origin = 'metric', 'gpu_samples', 'log_lines') AS feed, max(last_time) FROM node_buckets
             WHERE origin != 'scheduler' AND covers AND last_time <= {horizon:Time} GROUP BY host, feed ORDER BY host, feed"""
    return database.tuples(tuple[str, str, str, datetime], sql, horizon=horizon())


def switched_off(database: Database) -> set[str]:
    sql = f"SELECT host FROM {NEWEST_PARTS} AND match(changes.slurm_state[-1], '(?i)POWER|FUTURE|~')"
    return set(database.column(str, sql))


def feed_clock(database: Database) -> datetime:
    return database.column(datetime, "SELECT time FROM feed_clock")[0]
