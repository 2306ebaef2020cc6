"""A job or a node as sacct, squeue, scontrol, sinfo or slurmrestd describe it, turned into events."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Protocol

from jobtrail.fsm.node_table import reduce_state
from jobtrail.ingest.formats.slurm.fields import job_state
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.hosts import host_key
from jobtrail.schemas.jobs import EventKind, JobEvent, JobState, NodeGpus, Source
from jobtrail.schemas.nodes import OUT_OF_SERVICE, NodeEvent
from jobtrail.schemas.patterns import linear

SACCT_FIELDS = (
    "JobID,JobIDRaw,Cluster,User,Account,Partition,State,ExitCode,Submit,Start,End,Timelimit,NodeList,AllocTRES,JobName"
)
SACCT_COMMAND = f"SLURM_TIME_FORMAT=%s sacct -a -D -P -S now-7days -o {SACCT_FIELDS}"
_UNSET = ("", "none", "unknown", "n/a", "(null)", "0")
_DURATION = linear(r"(?:(\d{1,5})-)?(?:(\d{1,6}):)??(\d{1,9})(?::(\d\d))?")
_INDICES = linear(r"gpu[^(,]*\(IDX:([\d,-]+)\)")


class SlurmSink(Protocol):
    """The part of the pipeline's `Sink` that Slurm's records need. `jobtrail why` has its own, which needs no Arrow."""

    keep_domain: bool

    def time(self, text: str) -> datetime: ...
    def possible_times(self, text: str) -> tuple[datetime, ...]: ...
    def undated(self) -> datetime: ...
    def cluster(self, named: str | None = None) -> str: ...
    def skip(self, rule: str) -> None: ...
    def job(self, event: JobEvent) -> None: ...
    def node(self, event: NodeEvent) -> None: ...


def text_time(text: str | None, out: SlurmSink) -> datetime | None:
    return None if (text or "").strip().lower() in _UNSET else out.time(text or "")


def text_value(text: str | None) -> str:
    return "" if (text or "").strip().lower() in _UNSET else (text or "").strip()


def time_limit(text: str | None) -> int | None:
    return duration_seconds(text) or None


def duration_seconds(text: str | None) -> int | None:
    """Seconds in `1-00:00:00`, `10:00` or a bare count of minutes. None for UNLIMITED and the like."""
    if not (match := _DURATION.fullmatch((text or "").strip())):
        return None
    days, hours, minutes, seconds = (int(group or 0) for group in match.groups())
    return min(((days * 24 + hours) * 60 + minutes) * 60 + seconds, 2**31)


def held_gpus(nodes: Sequence[str], gres: str) -> list[NodeGpus]:
    """From `gpu:h100:4(IDX:2-5)`."""
    ranges = [part.split("-") for found in _INDICES.findall(gres) for part in found.split(",")]
    indices = sorted({index for ends in ranges for index in range(int(ends[0]), min(int(ends[-1]), 999) + 1)})
    return [NodeGpus(node, tuple(indices)) for node in nodes if indices]


def are_forecast(start: datetime | None, end: datetime | None, limit: int | None = None) -> bool:
    """Whether a COMPLETING job may be one that was just requeued, and so no longer shows when it ran.

    Until its nodes are free, Slurm gives such a job the present as its start, and its time limit later as its end.
    """
    if start is None or end is None:
        return True
    seconds = (end - start).total_seconds()
    # A limit is a whole number of minutes.
    return seconds == limit if limit else seconds > 0 and seconds % 60 == 0


def report_job(
    out: SlurmSink,
    source: Source,
    state_word: str,
    times: tuple[datetime | None, datetime | None, datetime | None],
    suspend_time: datetime | None = None,
    **fields: Any,
) -> None:
    """`times` holds submit, start and end. For a live job the last two can be forecasts, and are then ignored."""
    submit, start, end = times
    word, _, by = state_word.strip().partition(" ")
    state = None if word.upper() == "RESIZING" else job_state(word)
    if source is Source.SNAPSHOT:
        # The queue shows a requeued job as waiting, under its next attempt's submit time.
        state = JobState.PENDING if state is JobState.REQUEUED else state or JobState.RUNNING
    if word.upper() == "COMPLETING" and are_forecast(start, end, fields.get("time_limit")):
        if submit is None:
            out.skip("a completing job with no certain start")
            return
        state = JobState.PENDING
    fields |= {"source": source, "submit": submit, "user_id": owners_id(fields.get("user_id"), state)}
    if state is JobState.PENDING:
        waiting: dict[str, Any] = {"nodes": (), "gpus": (), "exit_code": None, "gpu_count": None, "failed_node": None}
        out.job(JobEvent(kind=EventKind.SUBMIT, time=_needed(submit, "Submit", word), **fields | waiting))
    elif state in (JobState.RUNNING, JobState.SUSPENDED):
        fields["exit_code"] = None
        out.job(JobEvent(kind=EventKind.START, time=_needed(start, "Start", word), **fields))
        if suspend_time:
            kind = EventKind.SUSPEND if state is JobState.SUSPENDED else EventKind.RESUME
            out.job(JobEvent(fields["job_id"], kind, source, suspend_time, fields.get("cluster", ""), submit))
    else:
        # Older releases give a job that never ran a start equal to its end.
        ran = bool(fields.get("nodes")) or start != end
        if by.lower().startswith("by "):
            fields["actor"] = f"uid {by[3:].strip()}"
        kind = EventKind.END if state else EventKind.RESIZE
        out.job(
            JobEvent(kind=kind, time=_needed(end, "End", word), start=start if ran else None, state=state, **fields)
        )


def owners_id(written: object, state: JobState | None) -> int | None:
    """Kept only for a cancelled job, where it tells whether the uid that cancelled it was its owner's."""
    text = str(written)
    return int(text) if state is JobState.CANCELLED and text.isdecimal() and len(text) <= 10 else None


def _needed(time: datetime | None, column: str, state: str) -> datetime:
    if time is None:
        raise InputError(f"a job that is {state} needs its {column} time. Use: {SACCT_COMMAND}")
    return time


def report_node(
    out: SlurmSink,
    node: str,
    state: str,
    seen: datetime,
    reason: str,
    since: datetime | None,
    actor: str,
    cluster: str = "",
) -> None:
    """A snapshot also tells when a node that is out of service was taken out."""
    is_out = reduce_state(state) in OUT_OF_SERVICE
    why, who = (reason, actor.partition("(")[0]) if is_out else ("", "")
    for time in {seen, since if is_out and since else seen}:
        report_state(out, node, time, Source.SNAPSHOT, state, why, who, cluster)


def report_state(
    out: SlurmSink,
    node: str,
    time: datetime,
    source: Source,
    state: str = "",
    reason: str = "",
    actor: str = "",
    cluster: str = "",
) -> None:
    out.node(NodeEvent(out.cluster(cluster), node, host_key(node, out.keep_domain), time, source, state, reason, actor))
