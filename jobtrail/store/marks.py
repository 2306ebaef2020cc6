"""Owed work. A mark is written after the facts that it stands for, and acknowledged after the results."""

import time
import uuid
from collections.abc import Collection, Sequence
from datetime import datetime

from msgspec import Struct

from jobtrail.schemas.facts import Mark, MarkKind
from jobtrail.store.database import MAX_IDS, Database, chunks


class _Acknowledgement(Struct):
    id: str
    done: int = 1


def _fresh_id() -> str:
    # Time comes first, so that marks are worked off roughly in the order in which they were written.
    return f"{time.time_ns():016x}{uuid.uuid4().hex[:12]}"


def host_mark(kind: MarkKind, bucket: int, hosts: Collection[str], newest: datetime | None = None) -> Mark:
    return Mark(_fresh_id(), kind, bucket, hosts=tuple(hosts), newest=newest)


def job_marks(kind: MarkKind, job_ids: Collection[int], newest: datetime | None = None) -> list[Mark]:
    return [Mark(_fresh_id(), kind, job_ids=tuple(ids), newest=newest) for ids in chunks(sorted(job_ids), MAX_IDS)]


def write_marks(database: Database, marks: Sequence[Mark]) -> None:
    database.write("marks", marks)


def pending_marks(database: Database, kinds: Collection[MarkKind], limit: int, up_to: str | None = None) -> list[Mark]:
    return database.rows(
        Mark,
        """SELECT id, kind, bucket, hosts, job_ids FROM marks FINAL
           WHERE NOT done AND kind IN {kinds:Array(String)} AND ifNull(id <= {up_to:Nullable(String)}, 1)
           ORDER BY id LIMIT {limit:UInt32}""",
        kinds=kinds,
        limit=limit,
        up_to=up_to,
    )


def latest_mark(database: Database) -> str:
    return database.column(str, "SELECT max(id) FROM marks")[0]


def acknowledge(database: Database, marks: Sequence[Mark]) -> None:
    database.write("marks", [_Acknowledgement(mark.id) for mark in marks])
