"""Requeues the jobs that opted in, after a confirmed hang or a failure of the infrastructure."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from jobtrail.checks.actions import as_reason, audited
from jobtrail.clients.slurm import formatted, slurm
from jobtrail.collect.output.jobs import PENDING_STATES
from jobtrail.correlator import notifications
from jobtrail.recovery.advice import advise
from jobtrail.reports.job_history import history_of
from jobtrail.reports.judged_attempts import JudgedAttempt
from jobtrail.reports.run_patterns import crash_loop
from jobtrail.reports.runs import attempts_of_run
from jobtrail.schemas.checks import REMEDIATION, Action, NodeAction
from jobtrail.schemas.errors import SlurmError
from jobtrail.schemas.hosts import expand_hosts, fold_hosts
from jobtrail.schemas.jobs import Attempt, JobState
from jobtrail.schemas.patterns import linear
from jobtrail.schemas.settings import RemediationSettings, Settings
from jobtrail.schemas.verdicts import Blame, Confidence, Hang, Retry
from jobtrail.store import listings
from jobtrail.store.database import MAX_IDS, Database, chunks
from jobtrail.store.listings import JobFilter, Selection

_OPT_IN = linear(r"(?:^|[\s,;])jobtrail[.:_=-]requeue(?:$|[\s,;])")
_FIELDS = {"JobID": "id", "State": "state", "StartTime": "start", "PriorityLong": "priority", "Comment": "comment"}
# Without --array, a requeued task is merged into the row of the tasks that have yet to start.
_EVERY_JOB = "--states=all", "--array"
_FAILED = (JobState.FAILED, JobState.NODE_FAIL, JobState.TIMEOUT, JobState.BOOT_FAIL, JobState.COMPLETED)


class Queued(NamedTuple):
    """A job that opted in, as the controller has it at this moment."""

    # What scontrol takes for it. An array's id is also its last task's, and alone it means every task.
    name: str
    state: str
    start: str
    is_held: bool
    # By name: the job, or each component of a heterogeneous one.
    excluded: dict[str, tuple[str, ...]]
    required: frozenset[str]


class Step(NamedTuple):
    action: NodeAction
    job: Queued
    judged: JudgedAttempt


class Plan(NamedTuple):
    steps: list[Step]
    # The jobs that a cap kept from being requeued.
    held_back: list[int]


def plan(
    database: Database, settings: RemediationSettings, cluster: str, audit: Sequence[NodeAction], now: datetime
) -> Plan:
    done, found = {action.id for action in audit}, Plan([], [])
    if not settings.requeue:
        return found
    requeues = [action for action in audit if action.action is Action.REQUEUE]
    room = settings.max_requeues_per_hour - sum(now - one.time < timedelta(hours=1) for one in requeues)
    since = now - timedelta(minutes=settings.max_age_minutes)
    for job_id, job in _in_trouble(database, cluster, since):
        own = [
            one for one in history_of(database, job_id) if one.attempt.cluster in ("", cluster) and one.attempt.start
        ]
        step = _step(database, job, own[-1], now) if own else None
        # The components of a heterogeneous job are requeued and held together.
        if step is None or step.action.id in done or any(one.job.name == job.name for one in found.steps):
            continue
        earlier = sum(one.job_id == job_id and one.time >= own[0].attempt.anchor for one in requeues)
        if step.action.action is Action.REQUEUE and (earlier >= settings.max_requeues or (room := room - 1) < 0):
            found.held_back.append(job_id)
        else:
            found.steps.append(step)
    return found


def opted_in() -> dict[int, Queued]:
    rows = {row["id"]: row for row in formatted("squeue", _FIELDS, *_EVERY_JOB) if _OPT_IN.search(row["comment"])}
    if not rows:
        return {}
    names: dict[str, str] = {}
    excluded: dict[str, dict[str, tuple[str, ...]]] = defaultdict(dict)
    required: dict[str, set[str]] = defaultdict(set)
    # Before Slurm 24.05, --Format has no field for the excluded nodes.
    for job_id, part, without, within in _listed("squeue", "%A|%i|%x|%n", *_EVERY_JOB):
        name = names[job_id] = part.partition("+")[0]
        if job_id in rows or "+" in part:
            excluded[name][part] = _hosts(without)
            required[name].update(_hosts(within))
    return {
        int(job_id): Queued(
            name,
            JobState.PENDING if row["state"] in PENDING_STATES else row["state"],
            row["start"],
            row["priority"] == "0",
            excluded[name],
            frozenset(required[name]),
        )
        for job_id, row in rows.items()
        if job_id.isdecimal() and (name := names.get(job_id, ""))
    }


def _in_trouble(database: Database, cluster: str, since: datetime) -> Iterator[tuple[int, Queued]]:
    queued = opted_in()
    for some in chunks(sorted(queued), MAX_IDS):
        rows = listings.list_jobs(database, Selection(some, since), JobFilter())
        troubled = (row for row in rows if row.cluster in ("", cluster) and row.blame not in (None, Blame.NONE))
        yield from {row.job_id: queued[row.job_id] for row in troubled}.items()


def _hosts(text: str) -> tuple[str, ...]:
    return () if text in ("", "(null)") else expand_hosts(text)


def _step(database: Database, job: Queued, judged: JudgedAttempt, now: datetime) -> Step | None:
    attempt = judged.attempt
    run = attempts_of_run(database, attempt.attempt_id)[1]
    so_far = [one for one in run if one.attempt.start and one.attempt.anchor <= attempt.anchor]

    def step(action: Action, key: str, reason: str, nodes: Sequence[str] = ()) -> Step:
        planned = NodeAction(
            id=f"{action}/{key}",
            time=now,
            node=fold_hosts(nodes),
            host="",
            action=action,
            reason=as_reason(reason),
            actor=REMEDIATION,
            job_id=attempt.job_id,
        )
        return Step(planned, job, judged)

    if loop := crash_loop(so_far):
        # One id for the whole loop, so that a job which its owner releases is not held again.
        key = f"{attempt.job_id}/{loop.since.timestamp()}"
        return step(Action.STOP, key, f"a crash loop: {loop.failures} tries failed alike, and none got further")
    if not (judged.result and _needs_requeueing(job, judged)):
        return None
    # After a job's end, the next one of its chain does the work.
    has_successor = attempt.end and any(_follows(one.attempt, attempt) for one in run)
    advice = advise(so_far)
    if has_successor or advice.retry not in (Retry.YES, Retry.ELSEWHERE):
        return None
    # Slurm lets a node be both required and excluded, and the job then never starts.
    if job.required.intersection(advice.exclude):
        return None
    verdict, without = judged.result.verdict, advice.exclude
    reason = f"{verdict.cause}: {verdict.summary}"
    if without and not _fits_without(job, without):
        reason, without = f"{reason}. It has too few nodes to do without {fold_hosts(without)}", ()
    if job.state == JobState.PENDING and all(set(without) <= set(own) for own in job.excluded.values()):
        return None
    return step(Action.REQUEUE, attempt.attempt_id, reason, without)


def _fits_without(job: Queued, nodes: Sequence[str]) -> bool:
    """Slurm holds a job that its exclusions leave too few nodes, and does not release it when they are repaired."""
    partitions: dict[str, set[str]] = defaultdict(set)
    for name, hosts in _listed("sinfo", "%R|%N"):
        partitions[name].update(_hosts(hosts))
    return all(
        any(len(partitions[name].difference(job.excluded[part], nodes)) >= int(count) for name in names.split(","))
        for part, names, count in _listed("squeue", "%i|%P|%D", *_EVERY_JOB)
        if part in job.excluded and count.isdecimal()
    )


def _listed(command: str, fields: str, *options: str) -> Iterator[list[str]]:
    listing = slurm(command, "--all", "--noheader", f"--format={fields}", *options).decode(errors="replace")
    rows = (line.split("|") for line in listing.splitlines())
    return (row for row in rows if len(row) == len(fields.split("|")))


def _follows(other: Attempt, attempt: Attempt) -> bool:
    """Another job that started later, or still waits. One that was cancelled while it waited will do no work."""
    if other.job_id == attempt.job_id:
        return False
    return other.anchor > attempt.anchor if other.start else other.end is None


def _needs_requeueing(job: Queued, judged: JudgedAttempt) -> bool:
    assert judged.result
    attempt, verdict = judged.attempt, judged.result.verdict
    is_broken = verdict.blame is Blame.INFRASTRUCTURE and verdict.confidence is not Confidence.LOW
    if job.state == JobState.PENDING:
        # Slurm has requeued it, and only the culprit is left to exclude.
        return is_broken
    # The stored verdict may be about an earlier attempt than the one that the controller has now.
    is_same = job.start.isdecimal() and attempt.start and abs(int(job.start) - attempt.start.timestamp()) <= 1
    # A requeue ends with a release, which would undo someone's hold.
    if not is_same or job.state != attempt.state or job.is_held:
        return False
    if attempt.state is JobState.RUNNING:
        return verdict.hang is Hang.CONFIRMED and not judged.unwatched_since
    return attempt.state in _FAILED and (is_broken or verdict.hang is Hang.CONFIRMED)


def perform(database: Database, settings: Settings, step: Step) -> NodeAction:
    if step.action.action is Action.REQUEUE:
        return audited(database, step.action, lambda: requeue(step.job, _hosts(step.action.node)))
    if settings.notify.routes and step.judged.result:
        notifications.announce_crash_loop(database, step.action, step.judged.attempt, step.judged.result.verdict)
    return audited(database, step.action, lambda: hold(step.job))


def hold(job: Queued) -> None:
    """A hold leaves a running job alone, and keeps it from starting again. Its owner can release it."""
    # Holding it again would make an administrator's hold one that the owner can release.
    if job.is_held:
        return
    # COMPLETING does not say whether a job has ended or has been requeued, so Slurm decides.
    try:
        slurm("scontrol", "uhold", job.name)
    except SlurmError as error:
        if "already finished" not in str(error):
            raise


def requeue(job: Queued, without: Sequence[str]) -> None:
    """Slurm changes a job's exclusions only while it waits."""
    if job.state == JobState.PENDING:
        _exclude(job, without)
        return
    slurm("scontrol", "requeuehold", job.name)
    try:
        _exclude(job, without)
    except SlurmError as error:
        raise SlurmError(f"it is requeued, but may run on {fold_hosts(without)} again: {error}") from None
    finally:
        slurm("scontrol", "release", job.name)


def _exclude(job: Queued, nodes: Sequence[str]) -> None:
    """An update replaces the whole list."""
    for part, own in job.excluded.items() if nodes else ():
        slurm("scontrol", "update", f"JobId={part}", f"ExcNodeList={fold_hosts(sorted({*own, *nodes}))}")
