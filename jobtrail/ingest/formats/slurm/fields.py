"""Values that several of Slurm's formats spell alike."""

from typing import Any

from jobtrail.schemas.errors import InputError
from jobtrail.schemas.hosts import expand_hosts
from jobtrail.schemas.jobs import MAX_JOB_ID, EventKind, JobState
from jobtrail.schemas.patterns import linear

_NO_NODES = ("", "(null)", "none", "none assigned", "n/a")
# 7, 10_1(14), 11+1(12), 10_* and 10_[5-6,8-9%2]
JOB_ID = r"\d{1,15}(?:_(?:\d{1,10}|\*|\[[^\]]*\])|\+\d{1,9})?(?:\(\d{1,15}\))?"
_JOB_ID = linear(r"(\d{1,15})(?:_(?:(\d{1,10})|\*|\[[^\]]*\])|\+(\d{1,9}))?(?:\((\d{1,15})\))?")
_TRES_GPUS = linear(r"(?:gres[/:])?gpu(:[^=,]+?)?[=:](\d{1,9})(?:$|\()")
_RUN_KEY = linear(r"(?:^|[\s,;])(?:jobtrail[.:_-])?run[=:]([^\s,;]{1,100})")
# Plain `after` waits only for the other job to begin, so the two run side by side.
_AFTER, _AFTER_ID = linear(r"after(?:any|ok|notok|corr)((?::[\d_*]+)+)"), linear(r":(\d{1,15})")
_MAX_PARENTS = 100
_STATES = {
    **{state.value: state for state in JobState},
    **dict.fromkeys(("REQUEUE_HOLD", "REQUEUE_FED", "SPECIAL_EXIT"), JobState.REQUEUED),
    **dict.fromkeys(("CANCELED", "REVOKED"), JobState.CANCELLED),
    **dict.fromkeys(("CONFIGURING", "COMPLETING", "STOPPED", "SIGNALING", "STAGE_OUT"), JobState.RUNNING),
    **dict.fromkeys(("RESV_DEL_HOLD", "EXPEDITING"), JobState.PENDING),
    "LAUNCH_FAILED": JobState.FAILED,
}


def job_state(word: str) -> JobState:
    if state := _STATES.get(word.strip().upper()):
        return state
    raise InputError(f"{word[:40]!r} is not a Slurm job state")


def completion(word: str) -> tuple[EventKind, JobState | None]:
    """What a jobcomp record's state means. PENDING there is a job that has just been requeued."""
    if word.upper() == "RESIZING":
        return EventKind.RESIZE, None
    state = job_state(word)
    if state in (JobState.RUNNING, JobState.SUSPENDED):
        raise InputError(f"a job cannot end as {state}")
    return EventKind.END, JobState.REQUEUED if state is JobState.PENDING else state


def exit_code_of(wait_status: int) -> str:
    """As sacct writes it: the status, a colon and the signal."""
    return f"{wait_status >> 8 & 255}:{wait_status & 127}"


def job_identity(text: str, raw_id: int | None = None) -> dict[str, Any]:
    """The JobEvent fields that an id such as `10_1(14)` gives."""
    if text.isascii() and text.isdecimal() and len(text) <= 15 and 0 < int(text) < MAX_JOB_ID:
        return {"job_id": raw_id or int(text)}
    match = _JOB_ID.fullmatch(text.strip())
    if not match or not 0 < int(match[1]) < MAX_JOB_ID:
        raise InputError(f"{text[:40]!r} is not a job id")
    first, task, offset, own = (int(group) if group else None for group in match.groups())
    own = raw_id or own
    if task is not None:
        return {"job_id": own or first, "array_job_id": first, "array_task_id": task, "names_task_only": not own}
    if offset is not None:
        return {"job_id": own or int(match[1]) + offset, "het_job_id": first, "het_job_offset": offset}
    return {"job_id": own or first}


def node_list(value: str | list[str] | None) -> tuple[str, ...]:
    text = (",".join(value) if isinstance(value, list) else value or "").strip()
    return () if text.lower() in _NO_NODES else expand_hosts(text)


def gpu_count(tres: str | None) -> int | None:
    """None where the list has no GPUs, because a site need not account for them."""
    entries = [
        found.groups() for entry in (tres or "").split(",") if "gpu" in entry and (found := _TRES_GPUS.match(entry))
    ]
    # A typed entry repeats the untyped one.
    untyped = [int(count) for gpu_type, count in entries if not gpu_type]
    return untyped[0] if untyped else min(sum(int(count) for _, count in entries), 2**31) or None


def run_links(comment: object, dependency: object) -> dict[str, Any]:
    """The JobEvent fields that tie a job to others. `dependency` is as in `afterany:7:8(unfulfilled),singleton`."""
    key = _RUN_KEY.search(comment) if isinstance(comment, str) else None
    lists = _AFTER.findall(dependency) if isinstance(dependency, str) else ()
    others = {int(number) for ids in lists for number in _AFTER_ID.findall(ids)}
    return {
        "run_key": key[1] if key else "",
        "depends_on": tuple(sorted(filter(lambda one: one < MAX_JOB_ID, others))[-_MAX_PARENTS:]),
    }
