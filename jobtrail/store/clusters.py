"""The clusters that a store holds."""

import time
from weakref import WeakKeyDictionary

from jobtrail.schemas.errors import NotFoundError
from jobtrail.store.database import Backend, Database

# Every page needs the names, and finding them reads every job. So those of a large store are kept for a while.
LARGE_STORE_JOBS, KEPT_SECONDS = 50_000, 60
_kept: WeakKeyDictionary[Backend, tuple[float, list[str]]] = WeakKeyDictionary()

_NAMES = """SELECT arraySort(groupUniqArray(name)), (SELECT count() FROM job_folds) FROM (
    SELECT DISTINCT arrayJoin(attempts.cluster) AS name FROM job_folds
    UNION ALL SELECT DISTINCT arrayJoin(changes.cluster) FROM node_folds WHERE part = 0) WHERE name != ''"""
_IS_SHARED_NAME = """host IN (SELECT host FROM (
        SELECT host, arrayJoin(changes.cluster) AS of FROM node_folds WHERE part = 0
        UNION ALL SELECT DISTINCT toString(arrayJoin(hosts)), attempts.cluster[1] FROM job_folds
        WHERE length(arrayDistinct(attempts.cluster)) = 1
    ) WHERE of != '' GROUP BY host HAVING uniqExact(of) > 1)"""


def cluster_names(database: Database) -> list[str]:
    until, names = _kept.get(database.backend, (0, []))
    return names if time.monotonic() < until else _read_names(database)


def _read_names(database: Database) -> list[str]:
    [(names, jobs)] = database.whole.tuples(tuple[list[str], int], _NAMES)
    _kept[database.backend] = time.monotonic() + KEPT_SECONDS * (jobs >= LARGE_STORE_JOBS), names
    return names


def in_cluster(database: Database, cluster: str | None) -> Database:
    if cluster and cluster not in cluster_names(database) and cluster not in (known := _read_names(database)):
        raise NotFoundError(
            f"nothing is stored for a cluster named {cluster[:40]!r}. Those known: {', '.join(known) or 'none'}"
        )
    return database.of_cluster(cluster or None)


def is_shared_name(database: Database) -> str:
    """A condition on `host`. Feeds that name no cluster are joined to those that do, unless several have that name."""
    return _IS_SHARED_NAME if len(cluster_names(database)) > 1 else "false"
