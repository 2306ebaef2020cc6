"""How far each feed has come: the figures behind `status`."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from jobtrail.schemas.facts import OffsetGap
from jobtrail.store.database import Database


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
    owed_marks: int
    # How long the oldest of them has waited.
    correlator_lag_seconds: int
    last_heartbeat: datetime | None


class Arrival(Struct):
    kind: str
    last_event: datetime
    last_arrival: datetime


def write_positions(database: Database, positions: Sequence[Position]) -> None:
    database.write("consumer_positions", positions)


def read_counts(database: Database) -> Counts:
    """Each is a recount of distinct records, so a replay cannot raise it."""
    sql = """SELECT
        (SELECT count() FROM job_event_facts FINAL WHERE source NOT IN ('controller_log', 'prolog')) AS slurm_records,
        (SELECT count() FROM node_event_facts FINAL WHERE host != '') AS slurm_node_events,
        (SELECT (sumIf(records, origin = 'metric'), sumIf(records, origin = 'log')) FROM node_buckets FINAL).1 AS gpu_samples,
        (SELECT (sumIf(records, origin = 'metric'), sumIf(records, origin = 'log')) FROM node_buckets FINAL).2 AS log_lines,
        (SELECT count() FROM dead_letter_facts FINAL WHERE NOT resolved) AS dead_letters,
        (SELECT sum(arrayCount(ok -> NOT ok, flatten(attempts.transitions.accepted))) FROM job_folds FINAL)
            AS rejected_transitions,
        count() AS attempts, countIf(start_inferred) AS inferred_starts, countIf(stuck) AS stuck_attempts,
        (SELECT count() FROM marks FINAL WHERE NOT done) AS owed_marks,
        (SELECT ifNull(now() - minOrNull(written), 0) FROM marks FINAL WHERE NOT done) AS correlator_lag_seconds,
        (SELECT maxOrNull(time) FROM node_event_facts WHERE host = '' AND source != 'controller_log') AS last_heartbeat
        FROM attempts"""
    return database.rows(Counts, sql)[0]


def read_arrivals(database: Database) -> list[Arrival]:
    """A record dated far ahead comes from a broken clock, and must not hide that its feed has stopped."""
    return database.rows(
        Arrival,
        """SELECT kind, argMax(newest, (newest <= arrived + INTERVAL 1 HOUR, newest)) AS last_event,
               max(arrived) AS last_arrival FROM arrivals FINAL GROUP BY kind""",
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


def unmatched_hosts(database: Database, origin: str) -> list[str]:
    """A few of a feed's hosts, if not one of them is a node that any job ran on."""
    return database.column(
        str,
        """WITH hosts AS (SELECT DISTINCT toString(host) AS host FROM node_buckets WHERE origin = {origin:String})
           SELECT host FROM hosts
           WHERE (SELECT count() FROM hosts WHERE host IN (SELECT DISTINCT arrayJoin(job_folds.hosts) FROM job_folds)) = 0
           ORDER BY host LIMIT 3""",
        origin=origin,
    )


def feed_clock(database: Database) -> datetime:
    return database.column(datetime, "SELECT time FROM feed_clock")[0]
