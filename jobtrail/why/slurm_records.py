"""Asks Slurm about one job, its steps and its nodes, with an ordinary user's rights."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property

from jobtrail.clients.slurm import Row, accounted, controller_config, formatted, slurm
from jobtrail.fsm.job_fold import fold_job
from jobtrail.ingest.formats.slurm import rows
from jobtrail.ingest.formats.slurm.fields import exit_code_of
from jobtrail.ingest.formats.slurm.records import SACCT_FIELDS
from jobtrail.schemas.errors import InputError, NotFoundError, SlurmError
from jobtrail.schemas.hosts import fold_hosts
from jobtrail.schemas.jobs import OUT_OF_TIME, Attempt, JobEvent, JobState
from jobtrail.schemas.nodes import NodeEvent
from jobtrail.verdict.segments import has_failed

LAST_FAILURE_WITHIN = timedelta(days=7)
_FAILURES = (*OUT_OF_TIME, JobState.FAILED, JobState.NODE_FAIL, JobState.OUT_OF_MEMORY, JobState.BOOT_FAIL)
_ACCOUNTING_FIELDS = (*SACCT_FIELDS.split(","), "UID")
# What sacct calls each of squeue's fields.
_QUEUE_FIELDS = {
    **{"JobID": "jobidraw", "JobArrayID": "jobid", "UserName": "user", "UserID": "uid", "Account": "account"},
    **{"Partition": "partition", "State": "state", "exit_code": "exitcode", "SubmitTime": "submit"},
    **{"StartTime": "start", "EndTime": "end", "NodeList": "nodelist", "tres-alloc": "alloctres"},
    **{"Name": "jobname", "TimeLimit": "timelimit"},
}
_NODE_FIELDS = {"NodeList": "nodelist", "StateComplete": "state", "TimeStamp": "timestamp", "Reason": "reason"}
_EVENT_FIELDS = {
    "NodeName": "nodelist",
    "TimeStart": "timestart",
    "TimeEnd": "timeend",
    "State": "state",
    "Reason": "reason",
}


@dataclass
class _Sink:
    """Takes the place of the pipeline's sink. Slurm is asked for epoch times, so no zone is needed."""

    own_cluster: str
    keep_domain: bool = False
    jobs: dict[int, list[JobEvent]] = field(default_factory=lambda: defaultdict(list))
    nodes: dict[str, list[NodeEvent]] = field(default_factory=lambda: defaultdict(list))

    def time(self, text: str) -> datetime:
        if not text.strip().isdecimal():
            raise InputError(f"Slurm gave {text[:40]!r} as a time")
        return datetime.fromtimestamp(int(text), UTC)

    def possible_times(self, text: str) -> tuple[datetime, ...]:
        return (self.time(text),)

    def undated(self) -> datetime:
        return datetime.now(UTC)

    def cluster(self, named: str | None = None) -> str:
        return named or self.own_cluster

    def skip(self, rule: str) -> None:
        """Nothing is counted here."""

    def job(self, event: JobEvent) -> None:
        self.jobs[event.job_id].append(event)

    def node(self, event: NodeEvent) -> None:
        self.nodes[event.node].append(event)


class SlurmRecords:
    def __init__(self) -> None:
        # What could not be asked, in words for the user.
        self.gaps: list[str] = []

    @cached_property
    def _config(self) -> dict[str, str]:
        try:
            return controller_config()
        except SlurmError as error:
            self.gaps.append(f"Slurm's controller did not answer ({error})")
            return {}

    @property
    def version(self) -> str:
        return self._config.get("SLURM_VERSION", "")

    @property
    def has_controller(self) -> bool:
        return bool(self._config)

    @property
    def has_accounting(self) -> bool:
        return not self._config or "slurmdbd" in self._config.get("AccountingStorageType", "")

    def attempts(self, job: str) -> list[Attempt]:
        """Of one job, or of every task of an array or component of a heterogeneous job. Oldest first."""
        found = self._attempts([f"--jobs={job}", "--allusers"], [f"--jobs={job}"])
        if not found:
            forgets = (
                "" if self.has_accounting else ". It keeps no accounting here, so it forgets a job soon after its end"
            )
            raise NotFoundError(
                f"Slurm knows no job {job} that you may see{forgets}. With its output, try: jobtrail why FILE"
            )
        if not self.has_accounting:
            self.gaps.append("Slurm keeps no accounting here, so the job's steps and earlier attempts are not known")
        return found

    def last_failure(self, uid: int) -> str:
        period = f"--starttime=now-{LAST_FAILURE_WITHIN.days}days", "--endtime=now"
        attempts = self._attempts([f"--user={uid}", *period], [f"--user={uid}"])
        failed = [
            (attempt.end, attempt.job_id, attempt.label) for attempt in attempts if attempt.end and _went_wrong(attempt)
        ]
        if not failed:
            raise NotFoundError(
                f"Slurm knows of no job of yours that failed in the last {LAST_FAILURE_WITHIN.days} days"
            )
        return max(failed)[-1]

    def node_events(self, nodes: Sequence[str], since: datetime) -> tuple[Mapping[str, list[NodeEvent]], bool]:
        """The drains and downs of each node, and whether their history could be read as well as their present state."""
        events, hosts, has_history = _Sink(self._config.get("ClusterName", "")), fold_hosts(nodes), False
        with suppress(SlurmError):
            for row in formatted("sinfo", _NODE_FIELDS, "--Node", f"--nodes={hosts}") if self.has_controller else ():
                rows.read_node(row, events)
        # A site can hide the history from its users, and Slurm then answers with an empty list.
        if self.has_accounting and "events" not in self._config.get("PrivateData", ""):
            start = f"start=now-{int((datetime.now(UTC) - since).total_seconds())}seconds"
            with suppress(SlurmError):
                for row in _delimited(_EVENT_FIELDS, "sacctmgr", "show", "event", f"nodes={hosts}", start):
                    rows.read_node_event(row, events)
                has_history = True
        return events.nodes, has_history

    def _attempts(self, in_accounting: list[str], in_queue: list[str]) -> list[Attempt]:
        events = _Sink(self._config.get("ClusterName", ""))
        # FailedNode came with Slurm 23.02.
        fields = ("FailedNode",) * (self.version >= "23.02") + _ACCOUNTING_FIELDS
        try:
            for row in accounted(fields, "--duplicates", *in_accounting) if self.has_accounting else ():
                rows.read_job(row, False, events)
        except SlurmError as error:
            if not self.has_controller:
                raise
            self.gaps.append(f"Slurm's accounting did not answer, so the job's steps are not known ({error})")
        # The controller refuses the id of a job that it has forgotten.
        with suppress(SlurmError):
            for row in formatted("squeue", _QUEUE_FIELDS, "--states=all", *in_queue) if self.has_controller else ():
                rows.read_job(row | {"exitcode": _exit_code(row["exitcode"])}, True, events)
        return [attempt for job_id, own in sorted(events.jobs.items()) for attempt in fold_job(job_id, own).attempts]


def _went_wrong(attempt: Attempt) -> bool:
    steps = [step for step in attempt.steps if step.is_srun]
    return attempt.state in _FAILURES or bool(attempt.state is JobState.COMPLETED and steps and has_failed(steps[-1]))


def _exit_code(text: str) -> str:
    """Older releases of squeue print the raw status of wait()."""
    return exit_code_of(int(text)) if text.isdecimal() else text


def _delimited(fields: Mapping[str, str], command: str, *words: str) -> Iterator[Row]:
    """sacctmgr takes no delimiter of ours, so its one free field comes last."""
    answer = slurm(command, "--noheader", "--parsable2", *words, f"format={','.join(fields)}")
    for line in answer.decode(errors="replace").splitlines():
        if len(values := line.split("|", len(fields) - 1)) == len(fields):
            yield dict(zip(fields.values(), values, strict=True))
