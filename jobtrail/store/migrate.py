"""Applies the numbered files in migrations/ that a database has not had yet.

Every statement is safe to repeat. So a migration that was cut short is run again from its start, and workers
that start together need no lock.
"""

import re
from pathlib import Path

from jobtrail.schemas.errors import InputError
from jobtrail.store.database import Database

MIGRATIONS = {int(path.name[:4]): path for path in sorted(Path(__file__).with_name("migrations").glob("*.sql"))}
STORAGE_VERSION = max(MIGRATIONS)


def stored_version(database: Database) -> int:
    if not database.column(bool, "EXISTS TABLE schema_versions")[0]:
        return 0
    return database.column(int, "SELECT max(version) FROM schema_versions")[0]


def migrate(database: Database) -> None:
    current = stored_version(database)
    if current > STORAGE_VERSION:
        raise InputError(
            f"the database has storage version {current}, and this jobtrail knows versions up to {STORAGE_VERSION}: "
            "upgrade jobtrail. Nothing was changed."
        )
    if current == 0:
        database.execute(
            "CREATE TABLE IF NOT EXISTS schema_versions (version UInt32, applied DateTime('UTC') DEFAULT now()) "
            "ENGINE = ReplacingMergeTree ORDER BY version"
        )
    for version in range(current + 1, STORAGE_VERSION + 1):
        for statement in _statements(MIGRATIONS[version]):
            database.execute(statement)
        database.execute("INSERT INTO schema_versions (version) SELECT {version:UInt32}", version=version)


def _statements(path: Path) -> list[str]:
    text = re.sub(r"(?m)^\s*--.*$", "", path.read_text(encoding="utf-8"))
    return [statement.strip() for statement in text.split(";\n") if statement.strip()]
