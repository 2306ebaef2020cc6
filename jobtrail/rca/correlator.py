"""Works off the marks: reads them, reads the facts, writes the results, and acknowledges exactly those marks.

Marks on nodes become rollups, health events, and marks on the jobs that were there. Marks on jobs become
evidence and verdicts. Every result is stamped with a time taken before its facts were read, so where two
correlators overlap, the result that saw more facts is the one that stays.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import UTC, datetime, timedelta

from jobtrail.health.rules import Rules
from jobtrail.rca import node_health, notifications, stats_files
from jobtrail.rca.owed import Owed
from jobtrail.rca.results import correlate
from jobtrail.schemas.facts import Mark, MarkKind
from jobtrail.schemas.jobs import JobFold
from jobtrail.schemas.settings import Settings
from jobtrail.schemas.times import BUCKET_SECONDS
from jobtrail.schemas.verdicts import JobResult
from jobtrail.store import derived, marks, rollups
from jobtrail.store.database import MAX_HOSTS, Database, chunks
from jobtrail.store.rollups import Scope

TELEMETRY = (MarkKind.SAMPLES, MarkKind.LOGS)
NODE_KINDS = (MarkKind.NODES, *TELEMETRY)
JOB_KINDS = (MarkKind.FOLDS, MarkKind.JOBS)
_MARKS_AT_ONCE = 2000
_JOBS_AT_ONCE = 1000
# Work that can wait is done in slices, with rests between: the nodes of running jobs that are judged together, and
# hosts times buckets in one rollup query.
_RUNNING_NODES_AT_ONCE = 64
_SCOPE_SIZE = {MarkKind.SAMPLES: 300, MarkKind.LOGS: 10_000}
_ROLL_UP = {MarkKind.SAMPLES: node_health.roll_up_samples, MarkKind.LOGS: node_health.roll_up_logs}


class Correlator:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings = database, settings
        self._rules = Rules.of(settings)
        self._look_ahead = timedelta(minutes=settings.look_ahead_minutes)
        self._owed = Owed(database, self._look_ahead)
        self._publishing = threading.Lock()
        # If the clock has gone back since results were stored, new ones must still win.
        self._clock_lag = max(0, derived.latest_version(database) - derived.server_nanoseconds(database))

    def drain(self) -> None:
        """Does all that is owed now. Marks that other writers add meanwhile are not waited for."""
        for kinds in (NODE_KINDS, (*JOB_KINDS, MarkKind.RUNNING)):
            up_to = marks.latest_mark(self._database)
            while self.work(kinds, up_to):
                pass
        self.work([MarkKind.RUNNING])

    def work(
        self, kinds: Collection[MarkKind], up_to: str | None = None, between: Callable[[], object] = lambda: None
    ) -> bool:
        """One pass over pending marks, with `between` called after each slice. False if there were none."""
        pending = marks.pending_marks(self._database, kinds, _MARKS_AT_ONCE, up_to)
        of_kind: dict[MarkKind, list[Mark]] = defaultdict(list)
        for mark in pending:
            of_kind[mark.kind].append(mark)
        self._fold_nodes(of_kind[MarkKind.NODES])
        for kind in TELEMETRY:
            for scope in _scopes(of_kind[kind], _SCOPE_SIZE[kind]):
                self._roll_up(kind, scope)
                between()
        owed = self._owed_jobs(of_kind)
        for job_ids in chunks(owed, _JOBS_AT_ONCE) if MarkKind.FOLDS in kinds else self._small_slices(owed):
            self._correlate(job_ids)
            between()
        marks.acknowledge(self._database, pending)
        return bool(pending)

    def _version(self) -> int:
        return derived.server_nanoseconds(self._database) + self._clock_lag

    def _fold_nodes(self, pending: list[Mark]) -> None:
        if not pending:
            return
        buckets = {mark.bucket for mark in pending}
        rollups.note_node_feed(self._database, buckets)
        for hosts in chunks(sorted({host for mark in pending for host in mark.hosts}), MAX_HOSTS):
            node_health.fold_nodes(self._database, hosts, self._version(), self._rules, self._owed.for_buckets)
        self._owed.for_node_feed(min(buckets), max(buckets))

    def _roll_up(self, kind: MarkKind, marked: Scope) -> None:
        scope = _ROLL_UP[kind](self._database, marked, self._version(), self._rules)
        self._owed.for_scope(scope)
        if kind is MarkKind.LOGS:
            self._owed.for_log_history(scope)

    def _owed_jobs(self, of_kind: dict[MarkKind, list[Mark]]) -> list[int]:
        owed = {job_id for kind in (*JOB_KINDS, MarkKind.RUNNING) for mark in of_kind[kind] for job_id in mark.job_ids}
        changed = sorted({job_id for mark in of_kind[MarkKind.FOLDS] for job_id in mark.job_ids})
        for job_ids in chunks(changed, _JOBS_AT_ONCE):
            ended, running = self._owed.neighbours(job_ids)
            marks.write_marks(self._database, marks.job_marks(MarkKind.RUNNING, running - owed))
            owed |= ended
        return sorted(owed)

    def _small_slices(self, job_ids: Sequence[int]) -> Iterator[list[int]]:
        some, nodes = [], 0
        for job_id, count in derived.count_hosts(self._database, job_ids):
            some.append(job_id)
            if (nodes := nodes + max(count, 1)) >= _RUNNING_NODES_AT_ONCE:
                yield some
                some, nodes = [], 0
        if some:
            yield some

    def _correlate(self, job_ids: Sequence[int]) -> None:
        version = self._version()
        folds = derived.read_job_folds(self._database, job_ids)
        results = correlate(self._database, folds, version, self._look_ahead, self._rules)
        with self._publishing:
            if self._settings.notify.enabled or self._settings.gpu_stats_dir:
                self._publish(folds, results, version)
            derived.write_results(self._database, results)

    def _publish(self, folds: Sequence[JobFold], results: Sequence[JobResult], version: int) -> None:
        """A stored result gives way to a newer one by itself. A notification or a file does not."""
        overtaken = derived.jobs_judged_after(self._database, [fold.job_id for fold in folds], version)
        folds = [fold for fold in folds if fold.job_id not in overtaken]
        results = [result for result in results if result.job_id not in overtaken]
        if self._settings.notify.enabled:
            notifications.enqueue(self._database, folds, results, self._settings.notify, datetime.now(UTC))
        if self._settings.gpu_stats_dir:
            stats_files.write_for_ended(self._settings.gpu_stats_dir, folds, results)


def _scopes(pending: list[Mark], size: int) -> Iterator[Scope]:
    """Covers the marks with runs of buckets. Recomputing a host that was not marked does no harm."""
    by_bucket: dict[int, set[str]] = defaultdict(set)
    for mark in pending:
        by_bucket[mark.bucket].update(mark.hosts)
    runs: list[tuple[set[str], int, int]] = []
    for bucket, hosts in sorted(by_bucket.items()):
        if runs and len(runs[-1][0] | hosts) * ((bucket - runs[-1][1]) // BUCKET_SECONDS + 1) <= size:
            runs[-1] = runs[-1][0] | hosts, runs[-1][1], bucket
        else:
            runs.append((hosts, bucket, bucket))
    for hosts, first, last in runs:
        for some in chunks(sorted(hosts), min(size, MAX_HOSTS)):
            yield Scope(some, first, last)
