"""Rolls up queued buckets of hosts, in slices of bounded size."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import datetime
from functools import partial

from jobtrail.correlator import node_health
from jobtrail.correlator.scheduling import Scheduler
from jobtrail.health.rules import Rules
from jobtrail.ingest.isolation import isolated
from jobtrail.schemas.facts import Subject, WorkItem, WorkKind
from jobtrail.schemas.health import Origin
from jobtrail.schemas.times import BUCKET_SECONDS, bucket_of
from jobtrail.store import work_queue
from jobtrail.store.database import MAX_HOSTS, Database, chunks
from jobtrail.store.rollups import HostBuckets
from jobtrail.store.stamps import Stamp

# A slice covers at most this many hosts times buckets.
_HOST_BUCKETS_AT_ONCE = {WorkKind.SAMPLES: 500, WorkKind.LOGS: 10_000}
_ROLL_UP = {WorkKind.SAMPLES: node_health.roll_up_samples, WorkKind.LOGS: node_health.roll_up_logs}
# A live feed owes no more buckets than this. The rest of a backlog waits for its turn.
_BUCKETS_OUT_OF_TURN = 3

Owed = Iterable[tuple[int, Iterable[str]]]


class Rollups:
    def __init__(self, database: Database, rules: Rules, scheduler: Scheduler, stamp: Callable[[], Stamp]) -> None:
        self._database, self._rules, self._scheduler, self._stamp = database, rules, scheduler, stamp

    def work_off(self, kind: WorkKind, owed: Owed, before_slice: Callable[[float], object]) -> list[WorkItem]:
        """Returns the last slice's jobs, still to be queued. `before_slice` is given each slice's share of the hosts."""
        origin, following = Origin.LOG if kind is WorkKind.LOGS else Origin.METRIC, list[WorkItem]()

        def roll_up(stamp: Stamp, subjects: Sequence[Subject]) -> None:
            following.extend(self._scheduler.after_rollup(origin, *self._recompute(kind, stamp, subjects)))

        slices = list(_slices(owed, _HOST_BUCKETS_AT_ONCE[kind]))
        hosts = len({host for own in slices for hosts in own.values() for host in hosts})
        for own in slices:
            work_queue.enqueue(self._database, following)
            following.clear()
            before_slice(hosts / len(slices))
            stamp = self._stamp()
            isolated(stamp.database, kind, _subjects(own), partial(roll_up, stamp))
        return following

    def bring_forward(self, stamp: Stamp, hosts: Collection[str], since: datetime, until: datetime) -> None:
        """Rolls up these hosts' newest buckets now, so that a verdict sees all of its nodes up to the same moment.

        Logs without a signature are left to their turn, which comes soon and rarely changes a verdict.
        The work stays queued, and queues the other jobs that it touches when its turn comes.
        """
        owed = work_queue.owed_rollups(self._database, hosts, bucket_of(since), bucket_of(until), _BUCKETS_OUT_OF_TURN)
        for queued_as, kind in ((WorkKind.SAMPLES, WorkKind.SAMPLES), (WorkKind.SIGNS, WorkKind.LOGS)):
            for own in _slices([row[1:] for row in owed if row[0] is queued_as], _HOST_BUCKETS_AT_ONCE[kind]):
                isolated(stamp.database, kind, _subjects(own), partial(self._recompute, kind, stamp))

    def _recompute(self, kind: WorkKind, stamp: Stamp, subjects: Sequence[Subject]) -> node_health.Recomputed:
        # One query covers every host over the whole run of buckets. Recomputing more than was asked does no harm.
        buckets = [one.bucket for one in subjects]
        asked = HostBuckets(sorted({one.host for one in subjects}), min(buckets), max(buckets))
        return _ROLL_UP[kind](self._database, asked, stamp.version, self._rules)


def _subjects(by_bucket: dict[int, set[str]]) -> list[Subject]:
    return sorted(Subject(0, host, bucket) for bucket, hosts in by_bucket.items() for host in hosts)


def _slices(owed: Owed, size: int) -> Iterator[dict[int, set[str]]]:
    """Each slice has hosts by bucket, and its hosts times its span of buckets is at most `size`."""
    by_bucket: dict[int, set[str]] = defaultdict(set)
    for bucket, own in owed:
        by_bucket[bucket].update(own)
    runs: list[tuple[set[str], list[int]]] = []
    for bucket, hosts in sorted(by_bucket.items()):
        if runs and len(runs[-1][0] | hosts) * ((bucket - runs[-1][1][0]) // BUCKET_SECONDS + 1) <= size:
            runs[-1][0].update(hosts)
            runs[-1][1].append(bucket)
        else:
            runs.append((set(hosts), [bucket]))
    for hosts, buckets in runs:
        for some in chunks(sorted(hosts), min(size, MAX_HOSTS)):
            yield {bucket: by_bucket[bucket].intersection(some) for bucket in buckets}
