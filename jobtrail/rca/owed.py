"""Which jobs a change touches, and so which verdicts are owed again."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from jobtrail.rca.gather import NODE_FEED_REACH, Period, widest
from jobtrail.rca.never_seen import BASELINE
from jobtrail.rca.node_view import FEED_LOOK_BEHIND, LOOK_BEHIND
from jobtrail.schemas.facts import MarkKind
from jobtrail.schemas.health import NodeBucket
from jobtrail.schemas.jobs import JobFold
from jobtrail.schemas.times import BUCKET, BUCKET_SECONDS, LATEST, bucket_start
from jobtrail.store import derived, marks, surroundings
from jobtrail.store.database import Database
from jobtrail.store.rollups import Scope


class Owed:
    def __init__(self, database: Database, look_ahead: timedelta) -> None:
        self._database, self._look_ahead = database, look_ahead

    def for_scope(self, scope: Scope) -> None:
        period = bucket_start(scope.first), bucket_start(scope.last) + BUCKET
        self._for_hosts(dict.fromkeys(scope.hosts, period), range(scope.first, scope.last + 1, BUCKET_SECONDS))

    def for_buckets(self, rows: list[NodeBucket]) -> None:
        periods = widest((row.host, (bucket_start(row.bucket), bucket_start(row.bucket) + BUCKET)) for row in rows)
        self._for_hosts(periods, {row.bucket for row in rows})

    def for_log_history(self, scope: Scope) -> None:
        """Jobs that had too little history behind them to tell a never-seen line."""
        self._awaiting("awaits_log_history", bucket_start(scope.first), bucket_start(scope.last) + BUCKET + BASELINE)

    def for_node_feed(self, first: int, last: int) -> None:
        """Jobs whose verdicts say that there were no node events."""
        since, until = bucket_start(first) - BUCKET, bucket_start(last) + FEED_LOOK_BEHIND
        self._awaiting("awaits_node_events", since - NODE_FEED_REACH, until + NODE_FEED_REACH)

    def neighbours(self, job_ids: Sequence[int]) -> tuple[set[int], set[int]]:
        """A job's start ends the look-ahead of the one before it, and its stay makes a node a shared one."""
        folds = derived.read_job_folds(self._database, job_ids)
        return self._tenants(
            widest((host, stay) for fold in folds for stay in [self._stay(fold)] for host in fold.hosts)
        )

    def _stay(self, fold: JobFold) -> Period:
        latest_start = max((attempt.anchor for attempt in fold.attempts), default=fold.first_time)
        return fold.first_time - self._look_ahead, fold.last_time if fold.last_time < LATEST else latest_start

    def _for_hosts(self, periods: dict[str, Period], buckets: Iterable[int]) -> None:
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

    def _awaiting(self, flag: str, since: datetime, until: datetime) -> None:
        job_ids = derived.jobs_awaiting(self._database, flag, since, min(until, LATEST))
        marks.write_marks(self._database, marks.job_marks(MarkKind.RUNNING, job_ids))

    def _tenants(self, periods: dict[str, Period]) -> tuple[set[int], set[int]]:
        """The jobs that were on these hosts then: those that have ended, and those still running."""
        tenancies = derived.read_tenancies(self._database, periods)
        ended = {tenancy.job_id for tenancy in tenancies if tenancy.end}
        return ended, {tenancy.job_id for tenancy in tenancies} - ended
