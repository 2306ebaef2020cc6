"""The jobtrail event feed, which schemas/feed.py defines."""

from typing import Any, get_args

from jobtrail.ingest.formats.base import Format, Probe
from jobtrail.ingest.formats.job_output import add_digest
from jobtrail.ingest.formats.logs.agents import agent_finding
from jobtrail.ingest.formats.slurm.fields import completion, job_identity, node_list, run_links
from jobtrail.ingest.formats.slurm.node_names import report_names
from jobtrail.ingest.formats.slurm.records import report_state
from jobtrail.ingest.formats.slurm.topology import report_switch
from jobtrail.ingest.sink import Sink
from jobtrail.schemas.checks import CheckRun, Result
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.feed import (
    FEED,
    CheckMessage,
    FeedMessage,
    JobMessage,
    NamesMessage,
    NodeMessage,
    OutputMessage,
    SwitchMessage,
)
from jobtrail.schemas.hosts import host_key
from jobtrail.schemas.jobs import EventKind, JobEvent, JobState, NodeGpus, Source
from jobtrail.schemas.times import believed
from jobtrail.schemas.topology import Switch, SwitchKind

_TYPES = [name for model in get_args(FeedMessage) for name in get_args(model.model_fields["type"].annotation)]
_LEVELS = {Result.HEALTHY: "healthy", Result.DEGRADED: "warning", Result.FAILED: "fault"}
_SHARED_FIELDS = {"user", "account", "partition", "failed_node", "time_limit", "gpu_count", "sluid"}
_ID_FIELDS = {"array_job_id", "array_task_id", "het_job_id", "het_job_offset"}


def recognises(probe: Probe) -> bool:
    return probe.has("jobIdList") or (probe.has("type") and probe.document["type"] in _TYPES)


def decode(payload: bytes, out: Sink) -> None:
    message = FEED.validate_json(payload)
    source = Source(message.source)
    believed(message.time)
    if isinstance(message, JobMessage):
        for event in [_job_event(message, str(job_id), out) for job_id in message.job_id_list]:
            out.job(event)
    elif isinstance(message, NodeMessage):
        nodes = node_list(message.node)
        if not nodes or not message.state:
            raise InputError("a NodeState needs a node and a state")
        for node in nodes:
            report_state(
                out, node, message.time, source, message.state, message.reason or "", message.user, message.cluster
            )
    elif isinstance(message, NamesMessage):
        report_names(out, message.node, message.names, message.time, None, message.cluster)
    elif isinstance(message, SwitchMessage):
        members = node_list(message.nodes), node_list(message.switches)
        report_switch(out, Switch(message.cluster, message.time, SwitchKind(message.kind), message.name, *members))
    elif isinstance(message, CheckMessage):
        _check_runs(message, out)
    elif isinstance(message, OutputMessage):
        add_digest(message, out)
    else:
        report_state(out, "", message.time, source, cluster=message.cluster)


def read_check_result(text: str, out: Sink) -> None:
    """From syslog, which any user can write to. So it carries check results, and no other kind of event."""
    message = CheckMessage.model_validate_json(text)
    believed(message.time)
    _check_runs(message, out)


def _check_runs(message: CheckMessage, out: Sink) -> None:
    nodes, fields = node_list(message.node), message.model_dump(exclude={"type", "source", "node", "cluster"})
    if not nodes:
        raise InputError("a CheckResult needs a node")
    for node in nodes:
        place: dict[str, Any] = {
            "node": node,
            "host": host_key(node, out.keep_domain),
            "cluster": out.cluster(message.cluster),
        }
        out.facts.check_runs.append(CheckRun(**fields | place, node_count=len(nodes)))
        if level := _LEVELS.get(message.result):
            # As evidence. A failure that is not one node's own is only a warning about each.
            level = "warning" if level == "fault" and (message.shared or len(nodes) > 1) else level
            out.log_line(node, message.time, "check", agent_finding(level, message.check, message.summary), polled=True)


def _kind(message: JobMessage) -> tuple[EventKind, JobState | None]:
    if message.type == "CANCEL":
        return EventKind.END, JobState.CANCELLED
    if message.type not in ("JobEnd", "StepEnd"):
        return EventKind.START if message.type == "STARTED" else EventKind(message.type), None
    if not message.status:
        raise InputError(f"a {message.type} needs a status, such as COMPLETED or FAILED")
    kind, state = completion(message.status.partition(" ")[0])
    if message.type == "StepEnd" and state is None:
        raise InputError(f"a step cannot end as {message.status[:40]}")
    return EventKind.STEP_END if message.type == "StepEnd" else kind, state


def _step_id(message: JobMessage) -> str:
    if message.type not in ("StepStart", "StepEnd"):
        return ""
    # The id may have the job's before it, as in `4711.0`.
    if step_id := str(message.step_id).rpartition(".")[2]:
        return step_id
    raise InputError(f"a {message.type} needs a stepId, such as 0 or batch")


def _job_event(message: JobMessage, job_id: str, out: Sink) -> JobEvent:
    kind, state = _kind(message)
    exit_code = None if message.exit_code is None else str(message.exit_code)
    return JobEvent(
        kind=kind,
        source=Source(message.source),
        time=message.time,
        cluster=out.cluster(message.cluster),
        submit=message.submit_time,
        start=message.start_time,
        state=state,
        nodes=node_list(message.nodes),
        name=message.job_name,
        step_id=_step_id(message),
        exit_code=f"{exit_code}:0" if exit_code and ":" not in exit_code else exit_code,
        actor=message.cancelled_by,
        **run_links(message.comment, message.dependency),
        gpus=tuple(NodeGpus(held.node, tuple(held.indices), tuple(held.uuids)) for held in message.gpus),
        **message.model_dump(include=_SHARED_FIELDS | _ID_FIELDS, exclude_none=True) | job_identity(job_id),
    )


FORMAT = Format("events", recognises, decode)
