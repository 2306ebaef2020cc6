"""Follows the output of all of a cluster's jobs, a pass at a time, and says which digests are due to be sent."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import islice

from msgspec.structs import replace as replace_fields

from jobtrail.collect.output.attempt import AttemptOutput
from jobtrail.collect.output.following import Followed
from jobtrail.collect.output.jobs import BatchJob
from jobtrail.collect.output.path_patterns import batch_paths
from jobtrail.collect.output.reader import Reader
from jobtrail.logs import log
from jobtrail.output.digest.messages import as_messages
from jobtrail.schemas.output import OutputFile
from jobtrail.schemas.settings import Settings

# The messages of each file's latest digest, by job, start and path.
Digests = dict[tuple[int, datetime | None, str], list[bytes]]

PASS_SECONDS = 20
# A node's last writes can take this long to show on another host. A new job's file can take as long to appear.
SETTLE_SECONDS = 90
# Jobs take turns of this many pieces, so that one large file does not hold up the small ones.
_PIECES_IN_A_TURN = 8
# A running job's large digest is sent less often, so that it takes no more than this of the topic.
_BYTES_PER_SECOND = 5000
RESTARTED = "the job was started again before the end of this attempt's output had been read"


@dataclass
class _Watch:
    output: AttemptOutput
    began: float
    # When it was first read to the end after the job was over.
    finished: float | None = None
    search_due: float = 0
    send_due: float = 0
    last_turn: float = 0
    reading: Iterator[None] | None = None
    sent: dict[str, tuple[object, ...]] = field(default_factory=dict)


class Watcher:
    def __init__(self, settings: Settings, cluster: str, reader: Reader) -> None:
        self._settings, self._cluster, self._reader = settings, cluster, reader
        self._zone = settings.timezone or getattr(settings.display_zone, "key", None) or ""
        self._watches: dict[int, _Watch] = {}
        # The start of each job's last attempt that is done with.
        self._done: dict[int, datetime | None] = {}
        self._digests: Digests = {}

    @property
    def is_behind(self) -> bool:
        return any(watch.reading for watch in self._watches.values())

    def look(self, queued: Sequence[BatchJob], accounted: Sequence[BatchJob] | None = None) -> Digests:
        """`accounted` is what accounting says of recent jobs, on the passes when it was asked."""
        now = time.monotonic()
        self._update(queued, accounted, now)
        for watch in self._watches.values():
            watch.reading = watch.reading or self._round(watch)
        while time.monotonic() < now + PASS_SECONDS and (waiting := self._in_turn()):
            for watch in waiting:
                if time.monotonic() < now + PASS_SECONDS:
                    self._take_turn(watch)
        for job_id, watch in list(self._watches.items()):
            end = watch.output.job.end
            is_old = end is not None and end.timestamp() + SETTLE_SECONDS < time.time()
            if watch.finished is not None and (is_old or now >= watch.finished + SETTLE_SECONDS):
                self._retire(job_id)
        digests, self._digests = self._digests, {}
        return digests

    def _update(self, queued: Sequence[BatchJob], accounted: Sequence[BatchJob] | None, now: float) -> None:
        listed = {job.job_id: job for job in queued}
        for job_id, watch in self._watches.items():
            if job_id not in listed and not watch.output.job.is_over:
                watch.output.job = replace(watch.output.job, state="GONE")
        for job in queued:
            self._see(job, now)
        for job in accounted or ():
            if watch_of_job := self._watches.get(job.job_id):
                watch_of_job.output.job = replace(watch_of_job.output.job, step_patterns=job.step_patterns)
            elif job.job_id not in listed and job.is_over and job.state != "COMPLETED":
                # It came and went while the collector was away.
                self._see(job, now)
        self._mark_taken_paths(queued)
        if accounted is not None:
            known = listed.keys() | {job.job_id for job in accounted}
            self._done = {job_id: start for job_id, start in self._done.items() if job_id in known}

    def _mark_taken_paths(self, queued: Sequence[BatchJob]) -> None:
        """With no job id in its name, a file goes to each job in turn."""
        started = sorted(((job.start, job.job_id, job) for job in queued if job.start), key=lambda one: one[:2])
        latest = {path: (start, job_id) for start, job_id, job in started for path in batch_paths(job)}
        for job_id, watch in self._watches.items():
            if end := watch.output.job.end:
                users = ((path, *latest[path]) for path in batch_paths(watch.output.job) if path in latest)
                watch.output.taken.update(path for path, start, other in users if other != job_id and start >= end)

    def _see(self, job: BatchJob, now: float) -> None:
        watch = self._watches.get(job.job_id)
        if watch is None:
            if job.job_id not in self._done or job.start not in (None, self._done[job.job_id]):
                self._watches[job.job_id] = _Watch(AttemptOutput(job, self._settings.output), now)
            return
        old = watch.output.job
        if job.start in (None, old.start) and not (old.start is None and job.restarts != old.restarts):
            # Slurm counts a restart, and forgets the nodes, as soon as it requeues the job.
            watch.output.job = replace(old, state=job.state, end=job.end)
            return
        files = list(watch.output.files.values())
        if watch.finished is None:
            for followed in files:
                followed.note(RESTARTED)
            self._send(watch)
        output = AttemptOutput(job, self._settings.output, carried=files if watch.finished is not None else ())
        self._watches[job.job_id] = _Watch(output, now)

    def _retire(self, job_id: int) -> None:
        """A requeued job stays, so that its next attempt knows where this one's output ends."""
        job = self._watches[job_id].output.job
        if job.end or job.state == "GONE":
            del self._watches[job_id]
            self._done[job_id] = job.start

    def _in_turn(self) -> list[_Watch]:
        """Jobs that have just ended come first, since a requeue is about to truncate their files."""
        waiting = [watch for watch in self._watches.values() if watch.reading]
        return sorted(waiting, key=lambda one: (not one.output.job.is_over or bool(one.finished), one.last_turn))

    def _take_turn(self, watch: _Watch) -> None:
        watch.last_turn = time.monotonic()
        try:
            if len(list(islice(watch.reading or (), _PIECES_IN_A_TURN))) < _PIECES_IN_A_TURN:
                watch.reading = None
        except Exception:
            # One job's files must not stop the reading of the others.
            log.exception("a job's output cannot be read", job=watch.output.job.job_id)
            watch.reading = None
            watch.finished = watch.finished or (watch.last_turn if watch.output.job.is_over else None)

    def _round(self, watch: _Watch) -> Iterator[None]:
        """Reads all of a job's files to their ends, over as many turns as that takes."""
        output, now, period = watch.output, time.monotonic(), self._settings.collect.output_seconds
        is_over = output.job.is_over
        if watch.finished is not None and now > watch.finished + SETTLE_SECONDS:
            return
        yield from output.read(self._reader)
        # Twice for a job that is new and over: what it said decides whether dumps are looked for.
        for _ in range(1 + (is_over and not output.files) if is_over or now >= watch.search_due else 0):
            watch.search_due = now + period
            output.search(self._reader)
            yield from output.read(self._reader)
        if is_over or now >= watch.send_due:
            size = self._send(watch, is_new=not is_over and now < watch.began + SETTLE_SECONDS)
            watch.send_due = now + max(period, size / _BYTES_PER_SECOND) if size else 0
        if is_over and watch.finished is None:
            watch.finished = time.monotonic()
            for followed in output.files.values():
                followed.is_final = True

    def _send(self, watch: _Watch, is_new: bool = False) -> int:
        """Returns how many bytes that was."""
        output, size = watch.output, 0
        for followed in output.worth_telling():
            if watch.sent.get(followed.path) != followed.state and (followed.size or not is_new):
                watch.sent[followed.path] = followed.state
                size += self._add(output.job, followed.file(), followed)
        if output.surplus and watch.sent.get("") != (output.surplus,):
            watch.sent[""] = (output.surplus,)
            size += self._add(output.job, output.surplus, None)
        return size

    def _add(self, job: BatchJob, file: OutputFile, followed: Followed | None) -> int:
        # Without a start, the time of the last write says which attempt it was.
        time_of = datetime.now(UTC) if job.start else file.modified or datetime.now(UTC)
        messages = self._digests[job.job_id, job.start, file.path] = as_messages(
            replace_fields(file, zone=self._zone),
            str(job.job_id),
            time_of,
            followed.size if followed else 0,
            cluster=self._cluster,
            start=job.start,
            file_id="" if job.start else f"restart {job.restarts}",
        )
        return sum(map(len, messages))
