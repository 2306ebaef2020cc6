"""The correlator's queue, which is the table `marks`.

An item is written after the facts that it stands for, and acknowledged after the results. So a crash can cause work
to be done twice, but never loses any. Each item belongs to one shard, so that several correlators can share the queue.
"""

import time
import uuid
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from jobtrail.schemas.facts import Subject, WorkItem, WorkKind
from jobtrail.store.database import MAX_HOSTS, MAX_IDS, Database, chunks

SHARDS = 16
ALL_SHARDS = frozenset(range(SHARDS))
# Acknowledged items are kept for hours. The inner query spares FINAL nearly all of them, so conditions go there.
_OWED_WHERE = "marks FINAL WHERE id IN (SELECT id FROM marks WHERE NOT done AND %s) AND NOT done"
_IS_CHOSEN = "kind IN {kinds:Array(String)} AND shard IN {shards:Array(UInt8)}"
OWED, _CHOSEN = _OWED_WHERE % "1", _OWED_WHERE % _IS_CHOSEN


class _Arrival(Struct):
    kind: WorkKind
    newest: datetime


def job_shard(job_id: int) -> int:
    return job_id % SHARDS


def host_shard(host: str) -> int:
    """Hosts whose names differ only at the end stay together, because their rows are stored together."""
    return zlib.crc32(host[:-2].encode(errors="replace")) % SHARDS


def _fresh_id() -> str:
    # Time comes first, so that items are worked off roughly in the order in which they were written.
    return f"{time.time_ns():016x}{uuid.uuid4().hex[:12]}"


def host_work(kind: WorkKind, bucket: int, hosts: Collection[str], newest: datetime | None = None) -> WorkItem:
    return WorkItem(_fresh_id(), kind, bucket, hosts=tuple(hosts), newest=newest)


def job_work(kind: WorkKind, job_ids: Collection[int], newest: datetime | None = None) -> list[WorkItem]:
    return [WorkItem(_fresh_id(), kind, job_ids=tuple(ids), newest=newest) for ids in chunks(sorted(job_ids), MAX_IDS)]


def work_on(kind: WorkKind, subjects: Collection[Subject]) -> list[WorkItem]:
    hosts = defaultdict(list)
    for subject in subjects:
        if subject.host:
            hosts[subject.bucket].append(subject.host)
    on_jobs = job_work(kind, {subject.job_id for subject in subjects if subject.job_id})
    return on_jobs + [host_work(kind, bucket, own) for bucket, own in hosts.items()]


def _by_shard(item: WorkItem) -> Iterator[WorkItem]:
    hosts, job_ids = defaultdict(list), defaultdict(list)
    for host in item.hosts:
        hosts[host_shard(host)].append(host)
    for job_id in item.job_ids:
        job_ids[job_shard(job_id)].append(job_id)
    for shard in hosts.keys() | job_ids.keys() or {0}:
        own = {"hosts": tuple(hosts[shard]), "job_ids": tuple(job_ids[shard])}
        yield replace(item, id=f"{item.id}{shard:x}", shard=shard, **own)


def enqueue(database: Database, items: Sequence[WorkItem], done: Sequence[WorkItem] = ()) -> None:
    """The items in `done` are acknowledged in the same write."""
    acknowledgements = [WorkItem(item.id, item.kind, done=True) for item in done]
    database.write("marks", [*(part for item in items for part in _by_shard(item)), *acknowledgements])


def move_feed_clock(database: Database, items: Sequence[WorkItem]) -> None:
    database.write("arrivals", [_Arrival(item.kind, item.newest) for item in items if item.newest])


def pending(
    database: Database,
    kinds: Collection[WorkKind],
    limit: int,
    shards: Collection[int] = ALL_SHARDS,
    up_to: str | None = None,
) -> list[WorkItem]:
    return database.rows(
        WorkItem,
        f"""SELECT id, kind, bucket, hosts, job_ids FROM {_CHOSEN} AND ifNull(id <= {{up_to:Nullable(String)}}, 1)
            ORDER BY id LIMIT {{limit:UInt32}}""",
        kinds=kinds,
        shards=shards,
        limit=limit,
        up_to=up_to,
    )


def owed(database: Database, shards: Collection[int]) -> list[tuple[WorkKind, int, int]]:
    """Each kind and shard that has work, with about how many hosts or jobs. The one that has waited longest is first."""
    sql = f"""SELECT kind, shard, uniqArray(hosts) + uniqArray(job_ids) FROM {_CHOSEN}
              GROUP BY kind, shard ORDER BY min(id)"""
    return database.tuples(tuple[WorkKind, int, int], sql, kinds=list(WorkKind), shards=shards)


def owed_rollups(
    database: Database, hosts: Collection[str], first: int, last: int, newest: int
) -> list[tuple[WorkKind, int, list[str]]]:
    """For samples and for signs, the `newest` buckets in this range in which any of these hosts has work."""
    chosen = _OWED_WHERE % f"{_IS_CHOSEN} AND bucket BETWEEN {{first:UInt32}} AND {{last:UInt32}}"
    sql = f"""SELECT kind, bucket, groupUniqArray(toString(host))
              FROM (SELECT kind, bucket, arrayJoin(hosts) AS host FROM {chosen})
              WHERE host IN {{wanted:Array(String)}} GROUP BY kind, bucket ORDER BY bucket DESC LIMIT {newest} BY kind"""
    values = {"kinds": (WorkKind.SAMPLES, WorkKind.SIGNS), "first": first, "last": last}
    return [
        row
        for some in chunks(sorted(hosts), MAX_HOSTS)
        for row in database.tuples(
            tuple[WorkKind, int, list[str]], sql, wanted=some, shards=set(map(host_shard, some)), **values
        )
    ]


def latest_id(database: Database) -> str:
    return database.column(str, "SELECT max(id) FROM marks")[0]
