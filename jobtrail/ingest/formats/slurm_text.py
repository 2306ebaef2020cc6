"""Slurm's Key=Value text: `scontrol show job`, `scontrol show nodes` and jobcomp/filetxt.

Nothing in it is quoted, and a job name can imitate a key. So free text is cut out first, by what must follow it.
"""

import re
from collections.abc import Callable
from typing import Any

from jobtrail.ingest.formats.base import Format
from jobtrail.ingest.formats.slurm_fields import completion, gpu_count, job_identity, node_list
from jobtrail.ingest.formats.slurm_records import held_gpus, report_job, report_node, text_time, text_value, time_limit
from jobtrail.ingest.output import Output
from jobtrail.ingest.splitting import split_records
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.jobs import EventKind, JobEvent, Source

_PAIR = re.compile(r"(?<!\S)(\w+)=(\S*)")
_SCONTROL_JOB = re.compile(
    r"(JobId=\d+(?: (?:Array|Het|Pack)\w+=\S+)*) JobName=(.*?)\s+((?:(?:SLUID|\w+JobIdSet)=\S+\s+){0,2}UserId=\S+\s+GroupId=.*)",
    re.S,
)
_FILETXT = re.compile(
    r"(JobId=\d+ UserId=\S+ GroupId=.+?\(\d+\)) Name=(.*) (JobState=\w+ Partition=\S* TimeLimit=.*? WorkDir=)(.*)", re.S
)
_JOB_GRES = re.compile(r"(?<!\S)Nodes=(\S+) CPU_IDs=\S+ Mem=\S+ GRES(?:_IDX)?=(\S*)")
_AFTER_REASON = r"Comment|Extra|Instance(?:Id|Type)|ReservationName|TLSCert\w+|Topology|Parameters"
# Who set the reason, and when, follows its first line.
_REASON = re.compile(
    rf"\sReason=([^\n]*?)(?: \[(\S*)@([^\]]*)\](.*?)|(\n.*?))??(?:\s+(?:{_AFTER_REASON})=.*)?\s*$", re.S
)


def _pairs(text: str) -> dict[str, str]:
    """Where a key comes twice, the first is Slurm's and the second is in somebody's free text."""
    return dict(reversed(_PAIR.findall(text)))


def _identity(pairs: dict[str, str]) -> dict[str, Any]:
    label = pairs["JobId"]
    if pairs.get("ArrayTaskId", "").isdecimal() and int(pairs["ArrayTaskId"]) < 2**32 - 2:
        label = f"{pairs['ArrayJobId']}_{pairs['ArrayTaskId']}"
    elif "HetJobOffset" in pairs:
        label = f"{pairs['HetJobId']}+{pairs['HetJobOffset']}"
    return job_identity(label, int(pairs["JobId"][:15]))


def _common(pairs: dict[str, str], name: str, out: Output) -> dict[str, Any]:
    return _identity(pairs) | {
        "cluster": out.cluster(text_value(pairs.get("Cluster"))),
        "name": name,
        "user": pairs["UserId"].partition("(")[0],
        "account": text_value(pairs.get("Account")),
        "partition": text_value(pairs.get("Partition")),
        "nodes": node_list(pairs.get("NodeList")),
        "exit_code": pairs.get("ExitCode"),
        "time_limit": time_limit(pairs.get("TimeLimit")),
        "gpu_count": gpu_count(pairs.get("AllocTRES") or pairs.get("Tres") or pairs.get("TRES")),
    }


def _read_job(text: str, out: Output) -> None:
    if not (match := _SCONTROL_JOB.match(text)):
        raise InputError("not a job from `scontrol show job`")
    pairs = _pairs(f"{match[1]} {match[3]}")
    submit, start, end, suspended = (
        text_time(pairs.get(f"{name}Time"), out) for name in ("Submit", "Start", "End", "Suspend")
    )
    report_job(
        out,
        Source.SNAPSHOT,
        pairs["JobState"],
        (submit, start, end),
        suspended,
        failed_node=text_value(pairs.get("FailedNode")) or None,
        sluid=pairs.get("SLUID", ""),
        gpus=tuple(held for nodes, gres in _JOB_GRES.findall(match[3]) for held in held_gpus(node_list(nodes), gres)),
        **_common(pairs, match[2], out),
    )


def _read_completion(text: str, out: Output) -> None:
    if not (match := _FILETXT.match(text)):
        raise InputError("not a jobcomp/filetxt line")
    # The working directory is free text too, and the real keys come after it.
    pairs = dict(_PAIR.findall(match[4])) | _pairs(f"{match[1]} {match[3]}")
    kind, state = completion(pairs["JobState"])
    fields = _common(pairs, match[2], out)
    start = text_time(pairs["StartTime"], out) if kind is EventKind.END and fields["nodes"] else None
    submit = text_time(pairs.get("SubmitTime"), out)
    out.job(
        JobEvent(
            kind=kind,
            source=Source.JOBCOMP,
            time=out.time(pairs["EndTime"]),
            submit=submit,
            start=start,
            state=state,
            **fields,
        )
    )


def _read_node(text: str, out: Output) -> None:
    pairs, reason = _pairs(text), _REASON.search(text)
    if not text.startswith("NodeName=") or "State" not in pairs:
        raise InputError("not a node from `scontrol show nodes`")
    first, actor, since, *rest = reason.groups("") if reason else ("", "", "")
    why = " ".join(filter(None, map(str.strip, "\n".join([first, *rest]).split("\n"))))
    report_node(out, pairs["NodeName"], pairs["State"], out.undated(), why, text_time(since, out), actor)


def _format(name: str, begins: str, read: Callable[[str, Output], None]) -> Format:
    def decode(payload: bytes, out: Output) -> None:
        for record in re.split(rf"\n(?={begins})", payload.decode(errors="replace").strip()):
            read(record, out)

    return Format(
        name, lambda probe: bool(re.match(begins, probe.text)), decode, split=split_records(re.compile(begins.encode()))
    )


FILETXT_FORMAT = _format("jobcomp-filetxt", r"JobId=\d+ UserId=", _read_completion)
JOBS_FORMAT = _format("scontrol-jobs", r"JobId=\d+ (?:JobName|ArrayJobId|HetJobId|PackJobId)=", _read_job)
NODES_FORMAT = _format("scontrol-nodes", r"NodeName=\S+ ", _read_node)
