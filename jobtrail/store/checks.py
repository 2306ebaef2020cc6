"""Check results, the audit trail and fabric captures."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from jobtrail.schemas.checks import CheckRun, FabricCapture, NodeAction
from jobtrail.schemas.health import HealthEvent
from jobtrail.schemas.times import BUCKET_SECONDS
from jobtrail.store.clusters import is_shared_name
from jobtrail.store.database import Database
from jobtrail.store.listings import Selection, on_hosts
from jobtrail.store.rows import PAGE, Rows

_PERIOD = "time BETWEEN {since:Time} AND {until:Time}"


class Observed(Struct):
    """A node's last word in one feed, and its faults and warnings in the hour before that."""

    # Given only where several clusters have a node of this name.
    cluster: str
    host: str
    feed: str
    last_time: datetime
    events: list[HealthEvent]
    # As in `NodeBucket`, over that hour.
    seen: list[str]


class NodeSign(Struct):
    cluster: str
    host: str
    event: HealthEvent


def latest_runs(database: Database, selection: Selection) -> list[CheckRun]:
    """For each check and node, the last run that found anything."""
    sql = f"""SELECT * FROM check_facts WHERE result IN ('Healthy', 'Degraded', 'Failed') AND {_PERIOD} AND {on_hosts(selection)}
              ORDER BY time DESC, result = 'Failed' DESC LIMIT 1 BY check, host, cluster"""
    return database.rows(CheckRun, sql, **selection.bound())


def run_history(database: Database, selection: Selection, check: str) -> Rows[CheckRun]:
    sql = f"SELECT * FROM check_facts FINAL WHERE check = {{check:String}} AND {_PERIOD} AND {on_hosts(selection)}"
    return Rows(database, CheckRun, sql, "time DESC, host", selection.bound() | {"check": check})


def runs_on(database: Database, selection: Selection, host: str) -> list[CheckRun]:
    """Each check's first and last run there, and those whose result differs from the one before."""
    sql = f"""SELECT * FROM (
                  SELECT *, result != lagInFrame(toString(result)) OVER (PARTITION BY check ORDER BY time)
                      OR time = max(time) OVER (PARTITION BY check) AS is_news
                  FROM check_facts FINAL WHERE host = {{host:String}} AND {_PERIOD}
              ) WHERE is_news ORDER BY time, check"""
    return database.rows(CheckRun, sql, host=host, **selection.bound())


def observed(database: Database, selection: Selection) -> list[Observed]:
    """Looks back 30 days from the fleet's newest record. A node silent for longer has left it."""
    newest = "least(toUnixTimestamp({until:Time}), toUnixTimestamp((SELECT time FROM feed_clock)))"
    in_period = f"""bucket BETWEEN greatest(toInt64({newest}) - 30 * 86400, toUnixTimestamp({{since:Time}}) - {BUCKET_SECONDS})
        AND toUnixTimestamp({{until:Time}})"""
    return database.rows(
        Observed,
        f"""SELECT if({is_shared_name(database)}, said, '') AS cluster, host, feed, max(heard) AS last_time,
                arrayFilter(e -> e.last_time > last_time - INTERVAL 1 HOUR, groupArrayArray(found)) AS events,
                (maxMap(names, arrayMap(name -> toUnixTimestamp(heard), names)) AS lasts).1 AS all_names,
                arrayFilter((name, last) -> last + 3600 > toUnixTimestamp(last_time), all_names, lasts.2) AS seen
            FROM (
                SELECT cluster AS said, host, toString(origin) AS feed, node_buckets.last_time AS heard, CAST(node_buckets.seen, 'Array(String)') AS names,
                    arrayFilter(e -> e.program != 'gpud' AND (e.severity != 'info' OR e.role = 'recovery'), node_buckets.events) AS found
                FROM node_buckets FINAL WHERE origin != 'scheduler' AND covers AND {in_period}
                UNION ALL
                SELECT cluster, host, 'gpud', e.last_time, ['gpud'], [e] FROM node_buckets FINAL ARRAY JOIN node_buckets.events AS e
                WHERE e.program = 'gpud' AND {in_period}
            ) WHERE {on_hosts(selection)} GROUP BY cluster, host, feed""",
        **selection.bound(),
    )


def lethal_faults_and_resets(database: Database, selection: Selection) -> list[NodeSign]:
    """The last of each kind on each node and GPU. Xid 154 is the driver asking for a reset, or withdrawing that."""
    return database.rows(
        NodeSign,
        f"""SELECT cluster, host, event FROM node_buckets FINAL ARRAY JOIN events AS event
            WHERE bucket BETWEEN toInt64(toUnixTimestamp({{since:Time}})) - {BUCKET_SECONDS} AND toUnixTimestamp({{until:Time}})
                AND event.last_time >= {{since:Time}} AND origin != 'scheduler' AND {on_hosts(selection)} AND NOT event.shared
                AND (event.role = 'lethal' OR event.category = 'restart' OR event.signature = 'xid_154')
            ORDER BY event.last_time DESC LIMIT 1 BY cluster, host, event.signature, event.role, event.pci""",
        **selection.bound(),
    )


def record_action(database: Database, action: NodeAction) -> None:
    database.write("node_action_facts", [action])


def read_actions(database: Database, selection: Selection) -> list[NodeAction]:
    about = f"({on_hosts(selection)} OR ifNull({selection.jobs}, 0))"
    sql = f"SELECT * FROM node_actions WHERE {_PERIOD} AND {about} ORDER BY time DESC, id DESC {PAGE}"
    return database.rows(NodeAction, sql, **selection.bound())[::-1]


def hosts_in_maintenance(database: Database, moment: datetime) -> set[str]:
    sql = "SELECT host FROM node_actions WHERE action = 'maintain' AND outcome = 'done' AND {moment:Time} BETWEEN starts AND ends"
    return set(database.column(str, sql, moment=moment))


def store_captures(database: Database, captures: Sequence[FabricCapture]) -> None:
    database.write("fabric_facts", captures)


def latest_captures(database: Database) -> list[FabricCapture]:
    return database.rows(FabricCapture, "SELECT * FROM fabric_facts ORDER BY device, time DESC LIMIT 1 BY device")
