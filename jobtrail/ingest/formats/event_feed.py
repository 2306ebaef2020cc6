"""The jobtrail event feed, which schemas/feed.py defines."""

from typing import get_args

from jobtrail.ingest.formats.base import Format, Probe
from jobtrail.ingest.formats.slurm_fields import completion, job_identity, node_list
from jobtrail.ingest.output import Output
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.feed import FEED, JobMessage, NodeMessage
from jobtrail.schemas.jobs import EventKind, JobEvent, JobState, NodeGpus, Source

_TYPES = (*get_args(JobMessage.model_fields["type"].annotation), "NodeState", "Heartbeat")
_SHARED_FIELDS = {"user", "account", "partition", "failed_node", "time_limit", "gpu_count", "sluid"}
_ID_FIELDS = {"array_job_id", "array_task_id", "het_job_id", "het_job_offset"}


def recognises(probe: Probe) -> bool:
    return probe.has("jobIdList") or (probe.has("type") and probe.document["type"] in _TYPES)


def decode(payload: bytes, out: Output) -> None:
    message = FEED.validate_json(payload.rstrip(b"\0"))
    source = Source(message.source)
    if isinstance(message, JobMessage):
        for event in [_job_event(message, str(job_id), out) for job_id in message.job_id_list]:
            out.job(event)
    elif isinstance(message, NodeMessage):
        nodes = node_list(message.node)
        if not nodes or not message.state:
            raise InputError("a NodeState needs a node and a state")
        for node in nodes:
            out.node(node, message.time, source, message.state, message.reason or "", message.user, message.cluster)
    else:
        out.node("", message.time, source, cluster=message.cluster)


def _kind(message: JobMessage) -> tuple[EventKind, JobState | None]:
    if message.type == "CANCEL":
        return EventKind.END, JobState.CANCELLED
    if message.type != "JobEnd":
        return EventKind.START if message.type == "STARTED" else EventKind(message.type), None
    if not message.status:
        raise InputError("a JobEnd needs a status, such as COMPLETED or FAILED")
    return completion(message.status.partition(" ")[0])


def _job_event(message: JobMessage, job_id: str, out: Output) -> JobEvent:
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
        exit_code=f"{exit_code}:0" if exit_code and ":" not in exit_code else exit_code,
        actor=message.cancelled_by,
        gpus=tuple(NodeGpus(held.node, tuple(held.indices), tuple(held.uuids)) for held in message.gpus),
        **message.model_dump(include=_SHARED_FIELDS | _ID_FIELDS, exclude_none=True) | job_identity(job_id),
    )


FORMAT = Format("events", recognises, decode)
