"""Slurm's JSON, from slurmrestd or from --json on sacct, squeue, scontrol and sinfo: 21.08 to 26.05."""

from collections.abc import Iterator
from datetime import datetime
from typing import IO, Any

from jobtrail.ingest.formats.base import EMPTY_LISTING, PROBE_BYTES, Format, Probe
from jobtrail.ingest.formats.slurm.fields import exit_code_of, gpu_count, job_identity, node_list, run_links
from jobtrail.ingest.formats.slurm.node_names import report_names
from jobtrail.ingest.formats.slurm.records import held_gpus, report_job, report_node
from jobtrail.ingest.formats.slurm.steps import report_step
from jobtrail.ingest.sink import Sink
from jobtrail.ingest.splitting import compact, json_object, json_values
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.jobs import Source
from jobtrail.schemas.patterns import linear
from jobtrail.schemas.settings import SourceOptions
from jobtrail.schemas.times import from_epoch

Json = dict[str, Any]
_ENVELOPE = linear(r'"(jobs|nodes|sinfo)"\s*:\s*\[\s*[{\]]')
_BARE_OBJECT = linear(r'"(?:job_state|slurmd_start_time)"\s*:')
_EMPTY_LIST = linear(rb'"(?:jobs|nodes)"\s*:\s*\[\s*\]')
_UNSET = 2**32 - 2
_STEP_KEYS = ("step", "state", "exit_code", "time", "nodes")
_STEPS_IN_A_MESSAGE = 500


def recognises(probe: Probe) -> bool:
    if probe.document is not None:
        return any(
            probe.has(key) and isinstance(probe.document[key], list) for key in ("jobs", "nodes", "sinfo")
        ) or any(probe.has(*keys) for keys in (("job_id", "job_state"), ("name", "slurmd_start_time")))
    return bool(
        linear(r"\{\s*[\r\n]|\{[^\n]*$").match(probe.text)
        and (_ENVELOPE.search(probe.text) or _BARE_OBJECT.search(probe.text))
    )


def split(stream: IO[bytes], _options: SourceOptions) -> Iterator[tuple[int, bytes]]:
    """Jobs are streamed, since accounting can hold millions. A list of nodes is only as long as the cluster."""
    envelope = _ENVELOPE.search(stream.peek(PROBE_BYTES).decode(errors="replace"))  # type: ignore[attr-defined]
    if envelope and envelope[1] == "jobs":
        messages: Iterator[Json] = (
            part for job in json_values(stream, "jobs.item") if isinstance(job, dict) for part in _by_steps(job)
        )
    else:
        messages = (part for document in json_values(stream, "") for part in _by_node(document))
    return enumerate(map(compact, messages), 1)


def _by_steps(job: Json) -> Iterator[Json]:
    """A job can have more steps than fit in one message, and most of a step is usage figures that are not read."""
    steps = job["steps"] if isinstance(job.get("steps"), list) else []
    steps = [{key: step.get(key) for key in _STEP_KEYS} if isinstance(step, dict) else step for step in steps]
    for first in range(0, len(steps) or 1, _STEPS_IN_A_MESSAGE):
        yield {"jobs": [job | {"steps": steps[first : first + _STEPS_IN_A_MESSAGE] or None}]}


def _by_node(document: Any) -> list[Json]:
    if not isinstance(document, dict) or not isinstance(document.get("nodes"), list):
        return [document]
    return [document | {"nodes": [node]} for node in document["nodes"]]


def why_query_failed(payload: bytes) -> str:
    """When its query fails, `scontrol --json` can still print an empty list and exit with 0."""
    if not _EMPTY_LIST.search(payload):
        return ""
    document = json_object(payload)
    if document.get("jobs") or document.get("nodes"):
        return ""
    errors = [error.get("description") or error.get("error") for error in document.get("errors") or ()]
    never_updated = "last_update" in document and not _number(document["last_update"])
    return str(errors[0]) if errors else "it gave an empty list that was never updated" if never_updated else ""


def decode(payload: bytes, out: Sink) -> None:
    document = json_object(payload)
    if "job_state" in document or "slurmd_start_time" in document:
        document = {"jobs" if "job_state" in document else "nodes": [document]}
    lists = {key: value for key in ("jobs", "nodes", "sinfo") if isinstance(value := document.get(key), list)}
    if not lists or "type" in document:
        raise InputError("not Slurm's JSON: it has no list of jobs or nodes")
    if not any(lists.values()):
        out.skip(EMPTY_LISTING)
    for job in lists.get("jobs", ()):
        (_queued_job if "job_state" in job else _accounted_job)(job, out)
    meta = document.get("meta") or {}
    cluster = (meta.get("slurm") or meta.get("Slurm") or {}).get("cluster") or ""
    for node in [*lists.get("nodes", ()), *(node for group in lists.get("sinfo", ()) for node in _sinfo_nodes(group))]:
        state = "+".join(_words(node["state"]) + _words(node.get("state_flags"))).upper()
        seen, since = _time(document.get("last_update")) or out.undated(), _time(node.get("reason_changed_at"))
        report_node(
            out,
            node["name"],
            state,
            seen,
            node.get("reason") or "",
            since,
            node.get("reason_set_by_user") or "",
            cluster,
        )
        if "hostname" in node or "address" in node:
            names = node.get("hostname"), node.get("address")
            report_names(out, node["name"], names, seen, _time(node.get("boot_time")), cluster)


def _sinfo_nodes(group: Json) -> Iterator[Json]:
    names, reason = group["nodes"]["nodes"], group.get("reason") or {}
    # sinfo groups nodes of equal state and keeps one of their reasons, which may be another node's.
    own = {"reason": reason.get("description"), "reason_changed_at": reason.get("time")} if len(names) == 1 else {}
    return ({"name": name, "state": group["node"]["state"]} | own for name in names)


def _number(value: Any) -> int | None:
    if isinstance(value, dict):
        value = value.get("number") if value.get("set") and not value.get("infinite") else None
    return value if isinstance(value, int) and 0 <= value < _UNSET else None


def _time(value: Any) -> datetime | None:
    return from_epoch(seconds) if (seconds := _number(value)) else None


def _words(value: Any) -> list[str]:
    return [value] if isinstance(value, str) else list(value or ())


def _exit_code(value: Any) -> str | None:
    if isinstance(value, dict) and "number" not in value:
        signal = value.get("signal") or {}
        return f"{_number(value.get('return_code')) or 0}:{_number(signal.get('id', signal.get('signal_id'))) or 0}"
    # Up to 23.02 the queue gives the raw wait status.
    return None if (status := _number(value)) is None else exit_code_of(status)


def _accounted_exit_code(value: Any, state: str) -> str | None:
    """Accounting in 22.05 and 23.02, whose return code is a bare number, gives 0 for every normal exit."""
    code = _exit_code(value)
    is_old = isinstance(value, dict) and isinstance(value.get("return_code"), int)
    return None if is_old and code == "0:0" and state != "COMPLETED" else code


def _common(job: Json, array: tuple[Any, Any], het: tuple[Any, Any], minutes: Any, out: Sink) -> Json:
    label = str(job["job_id"])
    for mark, (parent, member) in (("_", array), ("+", het)):
        if _number(parent) and _number(member) is not None:
            label = f"{_number(parent)}{mark}{_number(member)}"
    # Accounting has three comments in one object, and the dependencies only in the command line.
    comment = job["comment"].get("job") if isinstance(job.get("comment"), dict) else job.get("comment")
    return job_identity(label, int(job["job_id"])) | {
        **run_links(comment, job.get("dependency") or job.get("submit_line")),
        "cluster": out.cluster(job.get("cluster")),
        "user": job.get("user_name") or job.get("user") or "",
        "nodes": node_list(job.get("nodes")),
        "failed_node": job.get("failed_node") or None,
        "time_limit": min(60 * limit, 2**31) if (limit := _number(minutes)) else None,
        "sluid": job.get("sluid") or (job.get("step_id") or {}).get("sluid") or "",
        **{key: job.get(key) or "" for key in ("name", "account", "partition")},
    }


def _queued_job(job: Json, out: Sink) -> None:
    array, het = (job.get("array_job_id"), job.get("array_task_id")), (job.get("het_job_id"), job.get("het_job_offset"))
    fields = _common(job, array, het, job.get("time_limit"), out)
    details = zip(fields["nodes"], job.get("gres_detail") or (), strict=False)
    report_job(
        out,
        Source.SNAPSHOT,
        _words(job["job_state"])[0],
        (_time(job.get("submit_time")), _time(job.get("start_time")), _time(job.get("end_time"))),
        _time(job.get("suspend_time")),
        exit_code=_exit_code(job.get("exit_code")),
        user_id=job.get("user_id"),
        gpu_count=gpu_count(job.get("tres_alloc_str")),
        gpus=tuple(held for node, gres in details for held in held_gpus([node], gres)),
        **fields,
    )


def _accounted_job(job: Json, out: Sink) -> None:
    times, array, het = job["time"], job.get("array") or {}, job.get("het") or {}
    states = _words(job["state"]["current"])
    allocated = (job.get("tres") or {}).get("allocated") or ()
    report_job(
        out,
        Source.ACCOUNTING,
        next((flag for flag in ("RESIZING", "REQUEUED") if flag in states), states[0]),
        (_time(times.get("submission")), _time(times.get("start")), _time(times.get("end"))),
        gpu_count=gpu_count(
            ",".join(f"{tres['name']}={tres['count']}" for tres in allocated if tres.get("type") == "gres")
        ),
        exit_code=_accounted_exit_code(job.get("exit_code"), states[0]),
        actor=job.get("kill_request_user") or None,
        **_common(
            job,
            (array.get("job_id"), array.get("task_id")),
            (het.get("job_id"), het.get("job_offset")),
            times.get("limit"),
            out,
        ),
    )
    out.each(job.get("steps") or (), lambda step: _accounted_step(job, step, out))


def _accounted_step(job: Json, step: Json, out: Sink) -> None:
    # Releases write the id as `4711.batch`, as `batch` or 0 alone, or as an object that holds one of those.
    written = step["step"]["id"]
    report_step(
        out,
        str(written["step_id"] if isinstance(written, dict) else written).rpartition(".")[2],
        _words(step["state"])[0],
        _time(step["time"].get("start")),
        _time(step["time"].get("end")),
        cluster=out.cluster(job.get("cluster")),
        name=step["step"].get("name") or "",
        nodes=node_list((step.get("nodes") or {}).get("range")),
        exit_code=_accounted_exit_code(step.get("exit_code"), _words(step["state"])[0]),
        **job_identity(str(job["job_id"])),
    )


FORMAT = Format("slurm-json", recognises, decode, split=split)
