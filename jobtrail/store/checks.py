"""Check results, the audit trail and fabric captures."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from jobtrail.schemas.checks import CheckRun, FabricCapture, NodeAction
from jobtrail.schemas.health import HealthEvent
from jobtrail.schemas.times import BUCKET_SECONDS
from jobtrail.store.database import Database
from jobtrail.store.listings import PAGE, Selection, on_hosts

_PERIOD = "time BETWEEN {since:Time} AND {until:Time}"


class Observed(Struct):
    """A node's last word in one feed, and its faults and warnings in the hour before that."""

    host: str
    feed: str
    last_time: datetime
    events: list[HealthEvent]


def latest_runs(database: Database, selection: Selection) -> list[CheckRun]:
    """For each check and node, the last run that found anything."""
    sql = f"""SELECT * FROM check_facts WHERE result IN ('Healthy', 'Degraded', 'Failed') AND {_PERIOD} AND {on_hosts(selection)}
              ORDER BY time DESC, result = 'Failed' DESC LIMIT 1 BY check, host, cluster"""
    return database.rows(CheckRun, sql, **selection.bound())


def run_history(database: Database, selection: Selection, check: str) -> list[CheckRun]:
    sql = f"SELECT * FROM check_facts FINAL WHERE check = {{check:String}} AND {_PERIOD} AND {on_hosts(selection)} ORDER BY time DESC, host {PAGE}"
    return database.rows(CheckRun, sql, check=check, **selection.bound())


def observed(database: Database, selection: Selection) -> list[Observed]:
    """Looks back 30 days from the fleet's newest record. A node silent for longer has left it."""
    newest = "least(toUnixTimestamp({until:Time}), toUnixTimestamp((SELECT time FROM feed_clock)))"
    in_period = f"""bucket BETWEEN greatest(toInt64({newest}) - 30 * 86400, toUnixTimestamp({{since:Time}}) - {BUCKET_SECONDS})
        AND toUnixTimestamp({{until:Time}})"""
    return database.rows(
        Observed,
        f"""SELECT host, feed, max(heard) AS last_time,
                arrayFilter(e -> e.last_time > last_time - INTERVAL 1 HOUR, groupArrayArray(found)) AS events
            FROM (
                SELECT host, toString(origin) AS feed, node_buckets.last_time AS heard,
                    arrayFilter(e -> e.program != 'gpud' AND (e.severity != 'info' OR e.role = 'recovery'), node_buckets.events) AS found
                FROM node_buckets FINAL WHERE origin != 'scheduler' AND covers AND {in_period}
                UNION ALL
                SELECT host, 'gpud', e.last_time, [e] FROM node_buckets FINAL ARRAY JOIN node_buckets.events AS e
                WHERE e.program = 'gpud' AND {in_period}
            ) WHERE {on_hosts(selection)} GROUP BY host, feed""",
        **selection.bound(),
    )


def record_action(database: Database, action: NodeAction) -> None:
    database.write("node_action_facts", [action])


def read_actions(database: Database, selection: Selection) -> list[NodeAction]:
    sql = f"SELECT * FROM node_actions WHERE {_PERIOD} AND {on_hosts(selection)} ORDER BY time DESC, id DESC {PAGE}"
    return database.rows(NodeAction, sql, **selection.bound())[::-1]


def hosts_in_maintenance(database: Database, moment: datetime) -> set[str]:
    sql = "SELECT host FROM node_actions WHERE action = 'maintain' AND outcome = 'done' AND {moment:Time} BETWEEN starts AND ends"
    return set(database.column(str, sql, moment=moment))


def store_captures(database: Database, captures: Sequence[FabricCapture]) -> None:
    database.write("fabric_facts", captures)


def latest_captures(database: Database) -> list[FabricCapture]:
    return database.rows(FabricCapture, "SELECT * FROM fabric_facts ORDER BY device, time DESC LIMIT 1 BY device")
