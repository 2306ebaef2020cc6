"""Asks Slurm who owns each batch job and where its output goes.

`scontrol show job` will not do: nothing in it is quoted, so a job's name can imitate another owner or another job.
Here the fields are parted by a random word, and are decoded as file names are, so that a path keeps its exact bytes.
"""

import os
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime

from jobtrail.clients.slurm import accounted, formatted
from jobtrail.collect.output.file_server import Owner
from jobtrail.ingest.formats.slurm.records import are_forecast

_QUEUE_FIELDS = (
    *("JobID", "ArrayJobID", "ArrayTaskID", "HetJobOffset", "UserID", "GroupID", "UserName", "State"),
    *("StartTime", "EndTime", "BatchFlag", "BatchHost", "RestartCnt", "Name", "WorkDir", "StdOut", "StdErr"),
    # Before Slurm 25.11, squeue leaves it empty.
    "SLUID",
)
_ACCOUNTING_FIELDS = "JobIDRaw", "JobID", "UID", "GID", "User", "Start", "End", "NodeList", "JobName", "WorkDir"
_AT_WORK = ("RUNNING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING", "STAGE_OUT", "COMPLETING")
# What squeue can call a job that is pending.
PENDING_STATES = ("PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "SPECIAL_EXIT", "RESV_DEL_HOLD", "EXPEDITING")
_WAITING = (*PENDING_STATES, "CONFIGURING")
_UNSET = ("", "(null)", "N/A")


@dataclass(frozen=True, kw_only=True)
class BatchJob:
    """The latest attempt of a job that has run."""

    job_id: int
    owner: Owner
    # The array's id and this task's index.
    array: tuple[int, int] | None = None
    name: str = ""
    state: str = "RUNNING"
    # Slurm forgets both times when it requeues a job.
    start: datetime | None = None
    end: datetime | None = None
    batch_host: str = ""
    restarts: int | None = None
    sluid: str = ""
    work_dir: str
    # As the user gave them, or empty for the default.
    stdout: str = ""
    stderr: str = ""
    step_patterns: tuple[str, ...] = ()

    @property
    def is_over(self) -> bool:
        return self.state not in _AT_WORK


def queued_jobs(*selection: str) -> list[BatchJob]:
    """Those that the controller still knows. `selection` is options of squeue, such as `--jobs=4711`."""
    # Without --array, a requeued task is merged into the row of the tasks that have yet to start.
    options = "--array", "--states=all", *selection
    rows = formatted("squeue", {field: field for field in _QUEUE_FIELDS}, *options, decode=os.fsdecode)
    return list(filter(None, map(_queued, rows)))


def _queued(row: dict[str, str]) -> BatchJob | None:
    job_id, restarts = _number(row["JobID"]), _number(row["RestartCnt"]) or 0
    uid, gid = _number(row["UserID"]), _number(row["GroupID"])
    start, end = _time(row["StartTime"]), _time(row["EndTime"])
    is_leaving = restarts > 0 and row["State"] == "COMPLETING" and are_forecast(start, end)
    is_waiting = is_leaving or row["State"] in _WAITING
    has_run = restarts or (not is_waiting and row["BatchHost"].lower() not in ("", "n/a", "(null)"))
    # The script of a heterogeneous job runs in its first component.
    is_batch = _number(row["BatchFlag"]) and not _number(row["HetJobOffset"])
    if job_id is None or uid is None or gid is None or not is_batch or not has_run:
        return None
    array, task = _number(row["ArrayJobID"]), _number(row["ArrayTaskID"])
    return BatchJob(
        job_id=job_id,
        owner=Owner(uid, gid, row["UserName"]),
        array=None if array is None or task is None else (array, task),
        name=row["Name"],
        state=row["State"],
        start=None if is_waiting else start,
        end=None if is_waiting or row["State"] in _AT_WORK else end,
        batch_host=row["BatchHost"],
        restarts=max(0, restarts - is_waiting),
        sluid=row["SLUID"],
        work_dir=row["WorkDir"],
        stdout=_pattern(row["StdOut"]),
        stderr=_pattern(row["StdErr"]),
    )


def accounted_jobs(slurm_version: str, *selection: str) -> list[BatchJob]:
    """Accounting has the paths of jobs from Slurm 24.05, and of steps from 25.05. Before, the default is assumed."""
    paths = ("StdOut", "StdErr") if slurm_version >= "24.05" else ()
    # A resize gives the record a new SLUID, and the files keep the first.
    sluid = ("OriginalSLUID",) if slurm_version >= "26.05" else ("SLUID",) if slurm_version >= "25.11" else ()
    fields = (*_ACCOUNTING_FIELDS, *paths, *sluid, "State")
    by_job: dict[str, dict[str, dict[str, str]]] = defaultdict(dict)
    for found in accounted(fields, "--allusers", *selection, decode=os.fsdecode):
        row = dict(zip(fields, found.values(), strict=True))
        job_id, _, step = row["JobIDRaw"].partition(".")
        by_job[job_id][step] = row
    return list(filter(None, map(_accounted, by_job.values())))


def _accounted(steps: dict[str, dict[str, str]]) -> BatchJob | None:
    row, batch = steps.pop("", None), steps.pop("batch", None)
    if not row or not batch:
        return None
    job_id, uid, gid = _number(row["JobIDRaw"]), _number(row["UID"]), _number(row["GID"])
    if job_id is None or uid is None or gid is None:
        return None
    array, task = map(_number, row["JobID"].partition("_")[::2])
    patterns = (_pattern(step.get(field, "")) for step in steps.values() for field in ("StdOut", "StdErr"))
    return BatchJob(
        job_id=job_id,
        owner=Owner(uid, gid, row["User"]),
        array=None if array is None or task is None else (array, task),
        name=row["JobName"],
        state=row["State"].partition(" ")[0],
        start=_time(row["Start"]),
        end=_time(row["End"]),
        batch_host=batch["NodeList"],
        sluid=row.get("OriginalSLUID") or row.get("SLUID", ""),
        work_dir=row["WorkDir"],
        stdout=_pattern(row.get("StdOut", "")),
        stderr=_pattern(row.get("StdErr", "")),
        step_patterns=tuple(dict.fromkeys(filter(None, patterns))),
    )


def _number(text: str) -> int | None:
    return int(text) if text.strip().isdecimal() and int(text) < 2**32 - 2 else None


def _time(text: str) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if (seconds := _number(text)) else None


def _pattern(text: str) -> str:
    return "" if text in _UNSET else text
