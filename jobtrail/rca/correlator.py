"""Works off the marks: reads them, reads the facts, writes the results, and acknowledges exactly those marks.

Marks on nodes become rollups, health events, and marks on the jobs that were there. Marks on jobs become
evidence and verdicts. Every result is stamped with a time taken before its facts were read, so where two
correlators overlap, the result that saw more facts is the one that stays.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta

from jobtrail.health.rules import Rules
from jobtrail.rca import node_health, notifications, stats_files
from jobtrail.rca.gather import NODE_FEED_REACH, Period, widest
from jobtrail.rca.never_seen import BASELINE
from jobtrail.rca.node_view import FEED_LOOK_BEHIND, LOOK_BEHIND
from jobtrail.rca.results import correlate
from jobtrail.schemas.facts import Mark, MarkKind
from jobtrail.schemas.health import NodeBucket
from jobtrail.schemas.settings import Settings
from jobtrail.schemas.times import BUCKET, BUCKET_SECONDS, LATEST, bucket_start
from jobtrail.store import derived, marks, rollups, surroundings
from jobtrail.store.database import MAX_HOSTS, Database, chunks
from jobtrail.store.rollups import Scope

TELEMETRY = (MarkKind.SAMPLES, MarkKind.LOGS)
NODE_KINDS = (MarkKind.NODES, *TELEMETRY)
JOB_KINDS = (MarkKind.FOLDS, MarkKind.JOBS)
_MARKS_AT_ONCE = 2000
_JOBS_AT_ONCE = 1000
# Hosts times buckets in one rollup query. It bounds the query's memory, and the wait of a job that ends meanwhile.
_SCOPE_SIZE = {MarkKind.SAMPLES: 1000, MarkKind.LOGS: 10_000}
_ROLL_UP = {MarkKind.SAMPLES: node_health.roll_up_samples, MarkKind.LOGS: node_health.roll_up_logs}


class Correlator:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings = database, settings
        self._rules = Rules.of(settings)
        self._look_ahead = timedelta(minutes=settings.look_ahead_minutes)
        # If the clock has gone back since results were stored, new ones must still win.
        self._clock_lag = max(0, derived.latest_version(database) - derived.server_nanoseconds(database))

    def drain(self) -> None:
        """Does all that is owed now. Marks that other writers add meanwhile are not waited for."""
        for kinds in (NODE_KINDS, (*JOB_KINDS, MarkKind.RUNNING)):
            up_to = marks.latest_mark(self._database)
            while self.work(kinds, up_to):
                pass
        self.work([MarkKind.RUNNING])

    def work(self, kinds: Collection[MarkKind], up_to: str = "g", between: Callable[[], object] = lambda: None) -> bool:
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
        for job_ids in chunks(self._owed_jobs(of_kind), _JOBS_AT_ONCE):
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
            node_health.fold_nodes(self._database, hosts, self._version(), self._rules, self._owe_for_buckets)
        since, until = bucket_start(min(buckets)), bucket_start(max(buckets))
        self._owe_awaiting(
            "awaits_node_events", since - NODE_FEED_REACH - BUCKET, until + NODE_FEED_REACH + FEED_LOOK_BEHIND
        )

    def _roll_up(self, kind: MarkKind, marked: Scope) -> None:
        scope = _ROLL_UP[kind](self._database, marked, self._version(), self._rules)
        period = bucket_start(scope.first), bucket_start(scope.last) + BUCKET
        self._owe_for_hosts(dict.fromkeys(scope.hosts, period), range(scope.first, scope.last + 1, BUCKET_SECONDS))
        if kind is MarkKind.LOGS:
            self._owe_awaiting("awaits_log_history", period[0], period[1] + BASELINE)

    def _owe_for_buckets(self, rows: list[NodeBucket]) -> None:
        periods = widest((row.host, (bucket_start(row.bucket), bucket_start(row.bucket) + BUCKET)) for row in rows)
        self._owe_for_hosts(periods, {row.bucket for row in rows})

    def _owe_for_hosts(self, periods: dict[str, Period], buckets: Iterable[int]) -> None:
        # A fault on these hosts can show that the same one elsewhere was a shared service's.
        around = {bucket + step * BUCKET_SECONDS for bucket in buckets for step in (-1, 0, 1)}
        elsewhere = [
            (e.host, (e.time, e.last_time)) for e in surroundings.read_shareable_events(self._database, around)
        ]
        reach = max(self._look_ahead, LOOK_BEHIND) + BUCKET, FEED_LOOK_BEHIND + LOOK_BEHIND + BUCKET
        wider = (
            (host, (since - reach[0], until + reach[1])) for host, (since, until) in [*periods.items(), *elsewhere]
        )
        ended, running = self._tenants(widest(wider))
        marks.write_marks(
            self._database, marks.job_marks(MarkKind.JOBS, ended) + marks.job_marks(MarkKind.RUNNING, running)
        )

    def _owe_awaiting(self, flag: str, since: datetime, until: datetime) -> None:
        job_ids = derived.jobs_awaiting(self._database, flag, since, min(until, LATEST))
        marks.write_marks(self._database, marks.job_marks(MarkKind.RUNNING, job_ids))

    def _tenants(self, periods: dict[str, Period]) -> tuple[set[int], set[int]]:
        """The jobs that were on these hosts then: those that have ended, and those still running."""
        tenancies = derived.read_tenancies(self._database, periods)
        ended = {tenancy.job_id for tenancy in tenancies if tenancy.end}
        return ended, {tenancy.job_id for tenancy in tenancies} - ended

    def _owed_jobs(self, of_kind: dict[MarkKind, list[Mark]]) -> list[int]:
        owed = {job_id for kind in (*JOB_KINDS, MarkKind.RUNNING) for mark in of_kind[kind] for job_id in mark.job_ids}
        changed = sorted({job_id for mark in of_kind[MarkKind.FOLDS] for job_id in mark.job_ids})
        for job_ids in chunks(changed, _JOBS_AT_ONCE):
            # A job's start ends the look-ahead of the one before it, and its stay makes a node a shared one.
            stays = widest(
                (
                    host,
                    (fold.first_time - self._look_ahead, fold.last_time if fold.last_time < LATEST else latest_start),
                )
                for fold in derived.read_job_folds(self._database, job_ids)
                for latest_start in [max((attempt.anchor for attempt in fold.attempts), default=fold.first_time)]
                for host in fold.hosts
            )
            ended, running = self._tenants(stays)
            marks.write_marks(self._database, marks.job_marks(MarkKind.RUNNING, running - owed))
            owed |= ended
        return sorted(owed)

    def _correlate(self, job_ids: Sequence[int]) -> None:
        version = self._version()
        folds = derived.read_job_folds(self._database, job_ids)
        results = correlate(self._database, folds, version, self._look_ahead, self._rules)
        if self._settings.notify.enabled:
            notifications.enqueue(self._database, folds, results, self._settings.notify, datetime.now(UTC))
        derived.write_results(self._database, results)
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
