"""Finds the running jobs whose condition has changed, from the whole fleet's last minutes. It only queues them.

A job is queued when its GPUs' load falls or rises. Its verdict then says when the rest will have lasted long enough
to matter, and it is queued again once its samples reach that time.
"""

import time
from collections.abc import Collection

from jobtrail.evidence.aliases import Aliases
from jobtrail.schemas.facts import WorkKind
from jobtrail.schemas.judging_settings import HangSettings
from jobtrail.schemas.times import utc_time
from jobtrail.store import derived, recent_loads, work_queue
from jobtrail.store.database import Database
from jobtrail.verdict.gpu_activity import DIPPED, IDLE_UTIL

# A change is looked at this long before it could be a hang. Shorter pauses, such as checkpoints, cost nothing.
_LEAD_SECONDS = 120
_SHORTEST, _LONGEST = 60, 600
# A change shows for two minutes, and its job is judged once in each.
_AGAIN_SECONDS = 60
# Comparing every GPU's load is most of a sweep's cost, and the lead leaves time. So it waits until the samples, or the
# clock, have moved on by this much.
_COMPARE_SECONDS = 20


class Sweep:
    def __init__(self, database: Database, hangs: HangSettings) -> None:
        self._database = database
        soonest = 60 * min(hangs.suspect_minutes, hangs.idle_suspect_minutes)
        self._seconds = round(min(max(soonest - _LEAD_SECONDS, _SHORTEST), _LONGEST))
        # How far its samples had come when each host was last taken as changed, and each job as due.
        self._changed: dict[str, int] = {}
        self._due: dict[int, int] = {}
        self._swept: object = None
        # The clock, and the newest sample's time, at the last comparison.
        self._compared = time.monotonic(), 0

    def run(self, shards: Collection[int]) -> set[int]:
        """Returns the jobs that it queued."""
        state = recent_loads.last_arrival(self._database), shards
        if state == self._swept:
            return set()
        if not (newest := recent_loads.read_newest(self._database, self._seconds)):
            self._swept = state
            return set()
        now = time.monotonic(), max(newest.values())
        compares = any(later - earlier >= _COMPARE_SECONDS for later, earlier in zip(now, self._compared, strict=True))
        changed, due = self._read_changed() if compares else self._changed, self._past_their_deadlines(newest, shards)
        job_ids = self._running_on(dict(changed.items() - self._changed.items()))
        job_ids = {job_id for job_id in job_ids if work_queue.job_shard(job_id) in shards}
        job_ids |= {job_id for job_id, _ in due.items() - self._due.items()}
        work_queue.enqueue(self._database, work_queue.job_work(WorkKind.JOBS, job_ids))
        self._changed, self._due = changed, due
        if compares:
            self._swept, self._compared = state, now
        return job_ids

    def _read_changed(self) -> dict[str, int]:
        return {
            host: told if (told := self._changed.get(host, 0)) + _AGAIN_SECONDS > newest else newest
            for host, newest in recent_loads.read_changed(self._database, self._seconds, DIPPED, IDLE_UTIL).items()
        }

    def _running_on(self, newest: dict[str, int]) -> set[int]:
        if not newest:
            return set()
        aliases = Aliases.of_names(self._database, newest)
        periods = {
            host: (utc_time(second), utc_time(second))
            for name, second in newest.items()
            for host in (name, *(alias.host for alias in aliases.named(name)))
        }
        return {one.job_id for one in derived.read_tenancies(self._database, periods) if one.end is None}

    def _past_their_deadlines(self, newest: dict[str, int], shards: Collection[int]) -> dict[int, int]:
        """Each with the time of the newest sample from its own nodes."""
        until = utc_time(max(newest.values()))
        if not (deadlines := recent_loads.read_deadlines(self._database, until, shards)):
            return {}
        hosts = derived.read_hosts(self._database, deadlines)
        since = utc_time(min(newest.values()))
        aliases = Aliases.of_nodes(self._database, {host for own in hosts.values() for host in own}, since, until)
        reached = {
            job_id: max(
                (newest.get(one.name, 0) for host in own for one in aliases.of(host, "", since, until)), default=0
            )
            for job_id, own in hosts.items()
        }
        return {job_id: second for job_id, second in reached.items() if utc_time(second) >= deadlines[job_id]}
