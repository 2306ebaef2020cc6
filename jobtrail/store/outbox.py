"""Notifications, kept until they have been delivered."""

from collections.abc import Collection, Sequence

from msgspec import Struct
from msgspec.structs import replace

from jobtrail.store.database import MAX_HOSTS, Database, chunks


class Notification(Struct, frozen=True):
    id: str
    revision: int
    # What a revision must differ in.
    fingerprint: str
    payload: str
    sent: bool = False


def latest(database: Database, ids: Collection[str]) -> dict[str, Notification]:
    sql = "SELECT * FROM outbox FINAL WHERE id IN {ids:Array(String)} ORDER BY revision"
    return {
        row.id: row for some in chunks(sorted(ids), MAX_HOSTS) for row in database.rows(Notification, sql, ids=some)
    }


def add(database: Database, notifications: Sequence[Notification]) -> None:
    database.write("outbox", notifications)


def unsent(database: Database) -> list[Notification]:
    return database.rows(Notification, "SELECT * FROM outbox FINAL WHERE NOT sent ORDER BY revision, id LIMIT 100")


def mark_sent(database: Database, notification: Notification) -> None:
    database.write("outbox", [replace(notification, sent=True)])
