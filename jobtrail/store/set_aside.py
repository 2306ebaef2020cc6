"""Work that raised an error. It is kept here with that error, so that the work queue can move on without it."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version

from msgspec import Struct

from jobtrail.schemas.facts import Subject, WorkKind
from jobtrail.store.database import Database
from jobtrail.store.migrate import STORAGE_VERSION

_FAILING = "set_aside_work FINAL WHERE error != ''"


class SetAside(Struct, frozen=True):
    kind: WorkKind
    job_id: int
    host: str
    bucket: int
    error: str
    # The jobtrail that last tried it, and when.
    release: str
    time: datetime

    @property
    def subject(self) -> Subject:
        return Subject(self.job_id, self.host, self.bucket)


@cache
def this_release() -> str:
    return f"{version('jobtrail')}, storage {STORAGE_VERSION}"


def record(database: Database, kind: WorkKind, tried: Collection[Subject], errors: Mapping[Subject, str]) -> None:
    """Sets aside the subjects that have errors, and clears the others that were tried."""
    sql = f"SELECT job_id, host, bucket FROM {_FAILING} AND kind = {{kind:String}}"
    failing = [] if "set_aside_work" in database.empty_tables else database.tuples(Subject, sql, kind=kind)
    cleared = set(failing).intersection(tried)
    outcomes, now = dict.fromkeys(cleared, "") | dict(errors), datetime.now(UTC)
    database.write(
        "set_aside_work", [SetAside(kind, *subject, error, this_release(), now) for subject, error in outcomes.items()]
    )


def read(database: Database, limit: int = 2**32) -> list[SetAside]:
    """The latest first."""
    sql = f"SELECT * FROM {_FAILING} ORDER BY time DESC, kind, job_id, host, bucket LIMIT {{limit:UInt64}}"
    return database.rows(SetAside, sql, limit=limit)


def count(database: Database) -> tuple[int, int]:
    """How many jobs, and how many nodes."""
    sql = f"SELECT uniqExactIf(job_id, host = ''), uniqExactIf(host, host != '') FROM {_FAILING}"
    return database.tuples(tuple[int, int], sql)[0]
