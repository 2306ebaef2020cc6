"""Works off the queue: reads pending items, reads the facts, writes the results, and acknowledges exactly those items.

Work on nodes gives rollups and health events, and queues the jobs that were on those nodes. Work on jobs gives
evidence and verdicts. Every result is stamped with a time taken before its facts were read, so where two
correlators overlap, the result that saw more facts is the one that stays.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial

from jobtrail.correlator import aliases, node_states, notifications, stats_files
from jobtrail.correlator.results import correlate
from jobtrail.correlator.rolling_up import Rollups
from jobtrail.correlator.scheduling import Scheduler
from jobtrail.evidence.tenants import read_tenants
from jobtrail.health.rules import Rules
from jobtrail.ingest.isolation import isolated, isolated_jobs
from jobtrail.ingest.job_folding import fold_jobs
from jobtrail.schemas.facts import Subject, WorkItem, WorkKind
from jobtrail.schemas.jobs import JobFold
from jobtrail.schemas.settings import Settings
from jobtrail.schemas.verdicts import JobResult
from jobtrail.store import derived, rollups, set_aside, stamps, work_queue
from jobtrail.store.database import MAX_HOSTS, MAX_IDS, Database, chunks
from jobtrail.store.stamps import Stamp
from jobtrail.store.work_queue import ALL_SHARDS

NODE_KINDS = (WorkKind.NODES, WorkKind.SAMPLES, WorkKind.LOGS, WorkKind.SIGNS)
JOB_KINDS = (WorkKind.REFOLD, WorkKind.FOLDS, WorkKind.JOBS, WorkKind.DEFERRED)
_ITEMS_AT_ONCE = 5000
_JOBS_AT_ONCE = 2000
# A pass costs about the same for one job as for this many, so these are judged again together with those that ended.
_JOBS_ALONGSIDE = 50
# Work that can wait is done in small slices, so that it holds up no other for long.
_DEFERRED_NODES_AT_ONCE = 128

# It is given the number of nodes in the slice, and may wait.
BeforeSlice = Callable[[float], object]


class Correlator:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings = database, settings
        self._rules = Rules.of(settings)
        self._look_ahead = settings.look_ahead
        self._scheduler = Scheduler(database, self._look_ahead)
        self._stamp = partial(stamps.take, database, stamps.clock_lag(database))
        self._rollups = Rollups(database, self._rules, self._scheduler, self._stamp)
        self._publishing = threading.Lock()
        aliases.adopt_configured(database, settings, self._stamp().version)

    def drain(self) -> None:
        """Does all the work that is queued now. It does not wait for what other writers queue meanwhile."""
        self.retry_set_aside(only_after_upgrade=True)
        # Nodes go first, because verdicts are made from their rollups. Judging a job that changed queues its neighbours.
        for kinds in (NODE_KINDS, JOB_KINDS, (WorkKind.JOBS, WorkKind.DEFERRED)):
            up_to = work_queue.latest_id(self._database)
            while self.work(kinds, up_to=up_to):
                pass

    def retry_set_aside(self, *, only_after_upgrade: bool = False) -> None:
        """Queues the work that raised errors. With `only_after_upgrade`, just what another release set aside."""
        subjects = defaultdict(list)
        for one in set_aside.read(self._database):
            if not only_after_upgrade or one.release != set_aside.this_release():
                subjects[one.kind].append(one.subject)
        for kind, own in subjects.items():
            work_queue.enqueue(self._database, work_queue.work_on(kind, own))

    def work(
        self,
        kinds: Collection[WorkKind],
        shards: Collection[int] = ALL_SHARDS,
        *,
        up_to: str | None = None,
        before_slice: BeforeSlice = lambda _: None,
    ) -> bool:
        """One pass over pending items. False if there were none."""
        pending = work_queue.pending(self._database, kinds, _ITEMS_AT_ONCE, shards, up_to)
        if any(item.kind is WorkKind.FOLDS for item in pending):
            pending = list(_with_few_jobs_alongside(pending))

        def items(*wanted: WorkKind) -> list[WorkItem]:
            return [item for item in pending if item.kind in wanted]

        def job_ids(*wanted: WorkKind) -> set[int]:
            return {job_id for item in items(*wanted) for job_id in item.job_ids}

        self._update_nodes(items(WorkKind.NODES))
        following = []
        for kind, *others in ((WorkKind.SAMPLES,), (WorkKind.LOGS, WorkKind.SIGNS)):
            following += self._rollups.work_off(
                kind, ((item.bucket, item.hosts) for item in items(kind, *others)), before_slice
            )
        fold_jobs(self._database, self._settings, sorted(job_ids(WorkKind.REFOLD)))
        due, can_wait = job_ids(*JOB_KINDS), set(kinds) == {WorkKind.DEFERRED}
        following += self._judge(due, job_ids(WorkKind.REFOLD, WorkKind.FOLDS), can_wait, before_slice)
        work_queue.enqueue(self._database, following, done=pending)
        return bool(pending)

    def _update_nodes(self, pending: list[WorkItem]) -> None:
        if not pending:
            return
        # Work that is tried again, and not caused by an event, has no bucket.
        buckets = {item.bucket for item in pending if item.bucket}
        rollups.note_node_feed(self._database, buckets)
        latest_first = sorted(pending, key=lambda item: -item.bucket)
        first_buckets = {host: item.bucket for item in latest_first for host in item.hosts}

        def fold(subjects: Sequence[Subject]) -> None:
            own = {one.host: first_buckets[one.host] for one in subjects}
            aliases.fold_aliases(self._database, list(own), self._stamp().version, self._scheduler.for_aliases)
            node_states.fold_nodes(self._database, own, self._stamp().version, self._rules, self._scheduler.for_buckets)

        for hosts in chunks(sorted(first_buckets), MAX_HOSTS):
            isolated(self._database, WorkKind.NODES, [Subject(host=host) for host in hosts], fold)
        if buckets:
            self._scheduler.for_node_feed(min(buckets), max(buckets))

    def _judge(self, due: set[int], changed: set[int], can_wait: bool, before_slice: BeforeSlice) -> list[WorkItem]:
        """Returns the work that follows from it: the neighbours of the jobs whose folds changed."""
        ended: set[int] = set()
        running: set[int] = set()

        def judge(stamp: Stamp, job_ids: Sequence[int]) -> None:
            folds = derived.read_job_folds(self._database, job_ids)
            tenants = read_tenants(self._database, folds, self._look_ahead)
            beside = self._scheduler.neighbours([fold for fold in folds if fold.job_id in changed], tenants)
            ended.update(beside[0] - due)
            running.update(beside[1] - due)
            bring_forward = partial(self._rollups.bring_forward, stamp)
            results = correlate(
                stamp.database, folds, tenants, stamp.version, self._look_ahead, self._rules, bring_forward
            )
            with self._publishing:
                if self._settings.notify.enabled or self._settings.gpu_stats_dir:
                    self._publish(folds, results, stamp.version)
                derived.write_results(self._database, results)

        in_bulk = ((some, 0) for some in chunks(sorted(due), _JOBS_AT_ONCE))
        for job_ids, nodes in self._small_slices(sorted(due)) if can_wait else in_bulk:
            before_slice(nodes)
            stamp = self._stamp()
            isolated_jobs(stamp.database, WorkKind.JOBS, job_ids, partial(judge, stamp))
        return work_queue.job_work(WorkKind.JOBS, ended) + work_queue.job_work(WorkKind.DEFERRED, running)

    def _small_slices(self, job_ids: Sequence[int]) -> Iterator[tuple[list[int], int]]:
        some, nodes = [], 0
        for part in chunks(job_ids, MAX_IDS):
            for job_id, hosts in sorted(derived.read_hosts(self._database, part).items()):
                some.append(job_id)
                if (nodes := nodes + max(len(hosts), 1)) >= _DEFERRED_NODES_AT_ONCE:
                    yield some, nodes
                    some, nodes = [], 0
        if some:
            yield some, nodes

    def _publish(self, folds: Sequence[JobFold], results: Sequence[JobResult], version: int) -> None:
        """A stored result gives way to a newer one by itself. A notification or a file does not."""
        overtaken = derived.jobs_judged_after(self._database, [fold.job_id for fold in folds], version)
        folds = [fold for fold in folds if fold.job_id not in overtaken]
        results = [result for result in results if result.job_id not in overtaken]
        if self._settings.notify.enabled:
            notifications.enqueue(self._database, folds, results, self._settings.notify, datetime.now(UTC))
        if self._settings.gpu_stats_dir:
            stats_files.write_for_ended(self._settings.gpu_stats_dir, folds, results)


def _with_few_jobs_alongside(pending: Sequence[WorkItem]) -> Iterator[WorkItem]:
    """The others stay queued for the next pass, so that a job that has just ended does not wait for them."""
    room = _JOBS_ALONGSIDE
    for item in pending:
        if item.kind is not WorkKind.JOBS or room > 0:
            yield item
        room -= len(item.job_ids) * (item.kind is WorkKind.JOBS)
