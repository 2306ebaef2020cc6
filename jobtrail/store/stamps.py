"""The first statement of each piece of the correlator's work: the time, and which tables there is no need to read."""

from typing import NamedTuple

from jobtrail.store.database import Database

# Many sites have nothing in these. Whoever adds a row then queues the work that it bears on, so a look that is a
# moment old misses nothing. A table that the same piece of work writes and then reads must not be listed.
_OFTEN_EMPTY = (
    *("alias_folds", "alias_settings", "arrival_leads", "correction_facts"),
    *("output_facts", "output_parts", "set_aside_work"),
)


class Stamp(NamedTuple):
    # Nanoseconds on the database's clock.
    version: int
    # It knows which tables were empty then.
    database: Database


def take(database: Database, clock_lag: int = 0) -> Stamp:
    sql = """SELECT toUnixTimestamp64Nano(now64(9)), groupArrayIf(name, total_rows = 0) FROM system.tables
             WHERE database = currentDatabase() AND name IN {tables:Array(String)}"""
    [(now, empty)] = database.tuples(tuple[int, frozenset[str]], sql, tables=_OFTEN_EMPTY)
    return Stamp(now + clock_lag, Database(database.backend, database.scope, empty))


def clock_lag(database: Database) -> int:
    """How far the clock has gone back since results were stored. Added to new stamps, it lets new results still win."""
    sql = """SELECT greatest((SELECT max(version) FROM job_results), (SELECT max(version) FROM node_buckets),
                             (SELECT max(version) FROM node_folds))"""
    return max(0, database.column(int, sql)[0] - take(database).version)
