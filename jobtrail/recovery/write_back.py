"""Puts a verdict where its job's owner already looks: beside the output, and in `sacct`."""

import posixpath
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial

from jobtrail.clients.slurm import accounted, slurm
from jobtrail.collect.output.jobs import BatchJob, accounted_jobs, queued_jobs
from jobtrail.collect.output.path_patterns import WILD, batch_paths
from jobtrail.collect.output.reader import Reader, UnreadableError
from jobtrail.collect.queries import SlurmQueries
from jobtrail.correlator.stats_files import stats_files
from jobtrail.reports.exports import as_markdown
from jobtrail.reports.job_history import history_of
from jobtrail.reports.judged_attempts import JudgedAttempt, headline
from jobtrail.reports.owners_view import for_owner
from jobtrail.schemas.errors import InputError, SlurmError
from jobtrail.schemas.health import Cause
from jobtrail.schemas.listed import JobRow
from jobtrail.schemas.notify_settings import ADMIN_COMMENT, FILES
from jobtrail.schemas.patterns import linear
from jobtrail.schemas.settings import Settings
from jobtrail.store import listings, outbox
from jobtrail.store.database import Database
from jobtrail.store.listings import JobFilter, Selection
from jobtrail.store.outbox import Delivery, State

_OURS = "jobtrail:"
# sacctmgr reads quotes and equals signs in a value as syntax.
_NOT_PLAIN = linear(r"[^\w .,:()-]")
_JOBS_IN_A_PASS = 500


class DeclinedError(Exception):
    """There is rightly nothing to write."""


def write_verdicts(database: Database, settings: Settings, now: datetime) -> Iterator[tuple[int, Delivery]]:
    """Writes each verdict once, and again if it changes. What could not be written is shown by `status`."""
    queries, rules = SlurmQueries(settings), settings.write_back
    since, until = now - timedelta(hours=rules.max_age_hours), now - timedelta(seconds=rules.delay_seconds)
    rows = listings.list_jobs(database, Selection(since=since), JobFilter())
    latest = {row.job_id: row for row in rows if row.cluster in ("", queries.cluster) and row.start}
    ended = [row for row in latest.values() if row.end and row.end <= until and row.cause]
    with Reader(settings.collect.read_timeout_seconds) as writer:
        if rules.files and (due := _due(database, FILES, ended, since)):
            write = partial(_write_files, writer, settings, _batch_jobs(queries, [row.job_id for row in due]))
            yield from (_written(database, FILES, row, write) for row in due)
    if rules.admin_comment:
        if not queries.has_accounting:
            raise InputError("write_back.admin_comment needs slurmdbd, and this cluster keeps no accounting")
        for row in _due(database, ADMIN_COMMENT, ended, since):
            yield _written(database, ADMIN_COMMENT, row, partial(_write_comment, queries.cluster))


def _revision(row: JobRow) -> int:
    return zlib.crc32(
        repr((row.cause, row.confidence, row.summary, row.culprit_node, row.culprit_gpu, row.root_line)).encode()
    )


def _due(database: Database, destination: str, rows: Sequence[JobRow], since: datetime) -> list[JobRow]:
    last = {one.id: one for one in outbox.deliveries_since(database, destination, since)}
    done = {(one.id, one.revision) for one in last.values() if one.state is not State.WAITING}
    is_comment = destination == ADMIN_COMMENT
    news = (row for row in rows if not is_comment or row.cause is not Cause.NONE or row.attempt_id in last)
    return [row for row in news if (row.attempt_id, _revision(row)) not in done][:_JOBS_IN_A_PASS]


def _written(
    database: Database, destination: str, row: JobRow, write: Callable[[Sequence[JudgedAttempt]], None]
) -> tuple[int, Delivery]:
    history = [for_owner(one) for one in history_of(database, row.job_id) if one.attempt.cluster == row.cluster]
    last = next(place for place, one in enumerate(history) if one.attempt.attempt_id == row.attempt_id)
    state, error = State.DONE, ""
    try:
        # An earlier job with the same id may have been another user's.
        write(history[max(0, last - row.attempt + 1) : last + 1])
    except DeclinedError as why:
        error = str(why)
    except (UnreadableError, SlurmError) as why:
        state, error = State.REFUSED, f"job {row.job_id}: {why}"
    outbox.record(database, [delivery := Delivery(destination, row.attempt_id, _revision(row), state, error)])
    return row.job_id, delivery


def _batch_jobs(queries: SlurmQueries, job_ids: Sequence[int]) -> dict[int, BatchJob]:
    version, wanted = queries.config.get("SLURM_VERSION", ""), f"--jobs={','.join(map(str, job_ids))}"
    known = accounted_jobs(version, wanted) if queries.has_accounting else []
    with suppress(SlurmError):
        known += queued_jobs()
    return {job.job_id: job for job in known}


def _write_files(
    writer: Reader, settings: Settings, jobs: dict[int, BatchJob], history: Sequence[JudgedAttempt]
) -> None:
    attempt = history[-1].attempt
    job = jobs.get(attempt.job_id)
    if job is None or attempt.user not in (job.owner.name, str(job.owner.uid)):
        raise DeclinedError("Slurm knows no batch job of that id and owner")
    folder = posixpath.dirname(batch_paths(job)[0])
    if folder == "/dev" or WILD in folder:
        raise DeclinedError("its output goes to no one folder")
    files = {f"{job.job_id}.jobtrail.md": as_markdown(history, settings.display_zone)}
    stats = stats_files([(one.attempt, one.result) for one in history if one.result])
    files |= {f"{job.job_id}.gpu_stats/{name}": text for name, text in stats.items()}
    for name, text in files.items():
        writer.write(job.owner, folder, name, text.encode())


def _write_comment(cluster: str, history: Sequence[JudgedAttempt]) -> None:
    """Every user can read it, so it has nothing of the job's output."""
    attempt, result = history[-1].attempt, history[-1].result
    if result is None or attempt.end is None:
        raise DeclinedError("it has no verdict")
    verdict = result.verdict
    line = _NOT_PLAIN.sub("_", f"{_OURS} {headline(verdict)} ({verdict.blame}, {verdict.confidence} confidence)")
    set_comment(cluster, attempt.job_id, attempt.start or attempt.end, attempt.end, line)


def set_comment(cluster: str, job_id: int, start: datetime, end: datetime, line: str) -> None:
    """For the attempt that ran between these times. sacctmgr changes only the latest record of a job."""
    fields, selection = ("JobIDRaw", "JobID", "Submit", "AdminComment"), ("--allusers", "--allocations")
    chosen = "--duplicates", f"--jobs={job_id}", *selection
    rows = [row for row in accounted(fields, *chosen) if row["jobidraw"] == str(job_id)]
    if not rows:
        raise DeclinedError("accounting has no such job")
    latest = max(rows, key=lambda row: int(row["submit"]))
    if int(latest["submit"]) > start.timestamp() and int(latest["submit"]) >= int(end.timestamp()):
        raise DeclinedError("it has been requeued, and the comment would go to its next attempt")
    comment = latest["admincomment"]
    if comment and not (comment.startswith(_OURS) and comment.endswith(" confidence)")):
        raise DeclinedError("its AdminComment is another tool's, and stays")
    # As `100_7` or `100+0`. The bare id of an array or a heterogeneous job means all of its parts.
    where = f"jobid={latest['jobid']}", f"cluster={cluster}"
    slurm("sacctmgr", "--immediate", "modify", "job", "where", *where, "set", f"AdminComment={line}")
