"""The parsable output of sacct, squeue, sinfo and `sacctmgr show event`. The columns tell which it is."""

import re

from jobtrail.ingest.batch import MissingOptionError
from jobtrail.ingest.formats import tables
from jobtrail.ingest.formats.base import Format, Probe
from jobtrail.ingest.formats.slurm_fields import gpu_count, job_identity, node_list
from jobtrail.ingest.formats.slurm_records import (
    SACCT_COMMAND,
    report_job,
    report_node,
    text_time,
    text_value,
    time_limit,
)
from jobtrail.ingest.output import Output
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.jobs import Source

_USED = {
    "jobid",
    "jobidraw",
    "jobname",
    "state",
    "submit",
    "start",
    "end",
    "nodelist",
    "user",
    "account",
    "cluster",
    "partition",
    "alloctres",
}
_NODE_USED = _USED | {"reason", "timestart", "timeend", "timestamp"}
_STATE_CELL = re.compile(
    r"(?:^|[|\x1f]#?) *(?:COMPLETED|FAILED|CANCELLED|TIMEOUT|RUNNING|PENDING|NODE_FAIL|idle|allocated|mixed|drained|draining|down)\b"
)
# The default layouts pad and cut off their columns. (header, the command to use instead)
_CUT_OFF = (
    (re.compile(r" *JobID(?:Raw)? +\w+ .*\n *--+ +--"), SACCT_COMMAND),
    (re.compile(r" *JOBID +PARTITION "), "squeue --json, or scontrol --details show job"),
    (re.compile(r" *Cluster +NodeName "), "sacctmgr --parsable2 show event"),
    (
        re.compile(r"REASON +USER +TIMESTAMP|PARTITION +AVAIL +TIMELIMIT|NODELIST +NODES +PARTITION"),
        "scontrol show nodes",
    ),
)


def recognises(probe: Probe) -> bool:
    if probe.text.startswith(("{", "[")):
        return False
    has_header = any(map(tables.read_header, probe.text.splitlines()[: tables.TITLE_LINES]))
    is_headerless = len(re.findall(r"[|\x1f]", probe.first_line)) >= 3 and _STATE_CELL.search(probe.first_line)
    return bool(has_header or is_headerless)


def decode(payload: bytes, out: Output) -> None:
    text = payload.decode(errors="replace").strip("\r\n")
    heading, _, body = text.partition("\n")
    header = tables.read_header(heading.strip("\r"))
    if header is None:
        if not out.options.format and not recognises(Probe(payload, out.options)) and not out.options.columns:
            raise InputError("not a table")
        header, body = tables.header_for(out.options.columns, text), text
    is_jobs = not {"jobid", "jobidraw"}.isdisjoint(header.names)
    if is_jobs and {"submit", "start", "end"}.isdisjoint(header.names):
        raise MissingOptionError(
            f"without Submit, Start and End, these columns cannot tell when a job ran. Use: {SACCT_COMMAND}"
        )

    def read_row(row_text: str, out: Output) -> None:
        cells = list(
            zip(header.names, tables.split_row(header, row_text, _USED if is_jobs else _NODE_USED), strict=True)
        )
        row = {name: cell.strip() for name, cell in cells}
        if is_jobs:
            # squeue can print both the job's own id and its array form under one heading.
            ids = [cell.strip() for name, cell in cells if name == "jobid"]
            row |= (
                {
                    "jobid": max(ids, key=lambda text: not text.isdecimal()),
                    "jobidraw": min(ids, key=lambda text: not text.isdecimal()),
                }
                if len(ids) > 1
                else {}
            )
            _job(row, header.is_squeue or "end" not in row, out)
        else:
            (_node_event if "timestart" in row else _node)(row, out)

    # A message can hold a whole table, or one row that has line breaks in it.
    lines = body.split("\n")
    if len(lines) > 1 and lines[0].count(header.delimiter) >= len(header.names) - 1:
        out.each_line(body.encode(), read_row)
    elif body:
        read_row(body, out)
    else:
        out.skip("a table with no rows")


def _job(row: dict[str, str], is_snapshot: bool, out: Output) -> None:
    label, raw = row.get("jobid") or row.get("jobidraw", ""), row.get("jobidraw", "")
    if re.search(r"\.\w", label):
        return out.skip("a job step")
    identity = job_identity(label, int(raw) if raw.isdecimal() and len(raw) < 16 else None)
    if identity.get("names_task_only"):
        raise InputError(
            f"array task {label} has a job id of its own, which only the JobIDRaw column (%A in squeue) gives"
        )
    return report_job(
        out,
        Source.SNAPSHOT if is_snapshot else Source.ACCOUNTING,
        row["state"],
        (text_time(row.get("submit"), out), text_time(row.get("start"), out), text_time(row.get("end"), out)),
        None,
        cluster=out.cluster(text_value(row.get("cluster"))),
        name=row.get("jobname", ""),
        nodes=() if row.get("nodelist", "").startswith("(") else node_list(row.get("nodelist")),
        exit_code=row.get("exitcode") or None,
        failed_node=text_value(row.get("failednode")) or None,
        time_limit=time_limit(row.get("timelimit")),
        gpu_count=gpu_count(row.get("alloctres") or row.get("allocgres")),
        **{name: text_value(row.get(name)) for name in ("user", "account", "partition", "sluid")},
        **identity,
    )


def _node_event(row: dict[str, str], out: Output) -> None:
    start, end = text_time(row["timestart"], out), text_time(row.get("timeend"), out)
    if not row["nodelist"]:
        return out.skip("an event of the cluster and not of a node")
    if start is None or not row["state"]:
        raise InputError("a node event needs its State and its TimeStart")
    cluster, actor = row.get("cluster", ""), row.get("user", "").partition("(")[0]
    for node in node_list(row["nodelist"]):
        out.node(node, start, Source.ACCOUNTING, row["state"], row.get("reason", ""), actor, cluster)
        if end:
            out.node(node, end, Source.ACCOUNTING, "IDLE", cluster=cluster)
    return None


def _node(row: dict[str, str], out: Output) -> None:
    nodes = node_list(row["nodelist"])
    if not nodes:
        return out.skip("a partition with no nodes")
    reason, actor, cluster = (text_value(row.get(name)) for name in ("reason", "user", "cluster"))
    for node in nodes:
        report_node(
            out, node, row["state"], out.undated(), reason, text_time(row.get("timestamp"), out), actor, cluster
        )
    return None


def refuse_cut_off_layout(head: str) -> None:
    for header, command in _CUT_OFF:
        if header.match(head.lstrip("\n")):
            raise InputError(f"this layout cuts off or leaves out what identifies a job or a node. Use: {command}")


FORMAT = Format("slurm-table", recognises, decode, split=tables.split_table)
