"""Slurm's JSON, from slurmrestd or from --json on sacct, squeue, scontrol and sinfo: 21.08 to 26.05."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import IO, Any

import msgspec

from jobtrail.ingest.formats.base import PROBE_BYTES, Format, Probe
from jobtrail.ingest.formats.slurm_fields import gpu_count, job_identity, node_list
from jobtrail.ingest.formats.slurm_records import held_gpus, report_job, report_node
from jobtrail.ingest.output import Output
from jobtrail.ingest.splitting import compact, json_values
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.jobs import Source
from jobtrail.schemas.settings import SourceOptions
from jobtrail.schemas.times import from_epoch

Json = dict[str, Any]
_ENVELOPE = re.compile(r'"(jobs|nodes|sinfo)"\s*:\s*\[\s*[{\]]')
_BARE_OBJECT = re.compile(r'"(?:job_state|slurmd_start_time)"\s*:')
_UNSET = 2**32 - 2


def recognises(probe: Probe) -> bool:
    if probe.document is not None:
        return any(
            probe.has(key) and isinstance(probe.document[key], list) for key in ("jobs", "nodes", "sinfo")
        ) or any(probe.has(*keys) for keys in (("job_id", "job_state"), ("name", "slurmd_start_time")))
    return bool(
        re.match(r"\{\s*[\r\n]|\{[^\n]*$", probe.text)
        and (_ENVELOPE.search(probe.text) or _BARE_OBJECT.search(probe.text))
    )


def split(stream: IO[bytes], _options: SourceOptions) -> Iterator[tuple[int, bytes]]:
    """Jobs are streamed, since accounting can hold millions. A list of nodes is only as long as the cluster."""
    envelope = _ENVELOPE.search(stream.peek(PROBE_BYTES).decode(errors="replace"))  # type: ignore[attr-defined]
    if envelope and envelope[1] == "jobs":
        messages: Iterator[Json] = (
            {"jobs": [job | {"steps": None}]} for job in json_values(stream, "jobs.item") if isinstance(job, dict)
        )
    else:
        messages = (part for document in json_values(stream, "") for part in _by_node(document))
    return enumerate(map(compact, messages), 1)


def _by_node(document: Any) -> list[Json]:
    if not isinstance(document, dict) or not isinstance(document.get("nodes"), list):
        return [document]
    return [document | {"nodes": [node]} for node in document["nodes"]]


def decode(payload: bytes, out: Output) -> None:
    document = msgspec.json.decode(payload, type=Json)
    if "job_state" in document or "slurmd_start_time" in document:
        document = {"jobs" if "job_state" in document else "nodes": [document]}
    lists = {key: value for key in ("jobs", "nodes", "sinfo") if isinstance(value := document.get(key), list)}
    if not lists or "type" in document:
        raise InputError("not Slurm's JSON: it has no list of jobs or nodes")
    if not any(lists.values()):
        out.skip("a listing with nothing in it")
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
    if isinstance(value, dict):
        signal = value.get("signal") or {}
        return f"{_number(value.get('return_code')) or 0}:{_number(signal.get('id', signal.get('signal_id'))) or 0}"
    # Older releases give the raw wait status.
    return None if (status := _number(value)) is None else f"{status >> 8 & 255}:{status & 127}"


def _common(job: Json, array: tuple[Any, Any], het: tuple[Any, Any], minutes: Any, out: Output) -> Json:
    label = str(job["job_id"])
    for mark, (parent, member) in (("_", array), ("+", het)):
        if _number(parent) and _number(member) is not None:
            label = f"{_number(parent)}{mark}{_number(member)}"
    return job_identity(label, int(job["job_id"])) | {
        "cluster": out.cluster(job.get("cluster")),
        "user": job.get("user_name") or job.get("user") or "",
        "nodes": node_list(job.get("nodes")),
        "exit_code": _exit_code(job.get("exit_code")),
        "failed_node": job.get("failed_node") or None,
        "time_limit": min(60 * limit, 2**31) if (limit := _number(minutes)) else None,
        "sluid": job.get("sluid") or (job.get("step_id") or {}).get("sluid") or "",
        **{key: job.get(key) or "" for key in ("name", "account", "partition")},
    }


def _queued_job(job: Json, out: Output) -> None:
    array, het = (job.get("array_job_id"), job.get("array_task_id")), (job.get("het_job_id"), job.get("het_job_offset"))
    fields = _common(job, array, het, job.get("time_limit"), out)
    details = zip(fields["nodes"], job.get("gres_detail") or (), strict=False)
    report_job(
        out,
        Source.SNAPSHOT,
        _words(job["job_state"])[0],
        (_time(job.get("submit_time")), _time(job.get("start_time")), _time(job.get("end_time"))),
        _time(job.get("suspend_time")),
        gpu_count=gpu_count(job.get("tres_alloc_str")),
        gpus=tuple(held for node, gres in details for held in held_gpus([node], gres)),
        **fields,
    )


def _accounted_job(job: Json, out: Output) -> None:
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
        actor=job.get("kill_request_user") or None,
        **_common(
            job,
            (array.get("job_id"), array.get("task_id")),
            (het.get("job_id"), het.get("job_offset")),
            times.get("limit"),
            out,
        ),
    )


FORMAT = Format("slurm-json", recognises, decode, split=split)
