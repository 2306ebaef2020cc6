"""The parsable output of sacct, squeue, sinfo and `sacctmgr show event`. The columns tell which it is."""

from jobtrail.ingest.batch import MissingOptionError
from jobtrail.ingest.formats.base import Format, Probe
from jobtrail.ingest.formats.slurm import delimited, rows
from jobtrail.ingest.formats.slurm.records import SACCT_COMMAND
from jobtrail.ingest.sink import Sink
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.patterns import linear

# A row that can be split in two ways is refused only if the ways disagree about one of these columns.
_JOB_USED = {
    *("jobid", "jobidraw", "jobname", "state", "submit", "start", "end"),
    *("nodelist", "user", "account", "cluster", "partition", "alloctres"),
}
_NODE_USED = _JOB_USED | {"reason", "timestart", "timeend", "timestamp"}
_STATE_CELL = linear(
    r"(?:^|[|\x1f]#?) *(?:COMPLETED|FAILED|CANCELLED|TIMEOUT|RUNNING|PENDING|NODE_FAIL|idle|allocated|mixed|drained|draining|down)\b"
)
# The default layouts pad and cut off their columns. (header, the command to use instead)
_CUT_OFF = (
    (linear(r" *JobID(?:Raw)? +\w+ .*\n *--+ +--"), SACCT_COMMAND),
    (linear(r" *JOBID +PARTITION "), "squeue --json, or scontrol --details show job"),
    (linear(r" *Cluster +NodeName "), "sacctmgr --parsable2 show event"),
    (linear(r"REASON +USER +TIMESTAMP +NODELIST"), "sinfo --list-reasons --long, or scontrol show nodes"),
    (linear(r"PARTITION +AVAIL +TIMELIMIT +NODES\(A/I/O/T\)"), "sinfo --Node, or scontrol show nodes"),
)


def recognises(probe: Probe) -> bool:
    if probe.text.startswith(("{", "[")):
        return False
    has_header = any(map(delimited.read_header, probe.text.splitlines()[: delimited.TITLE_LINES]))
    is_headerless = sum(map(probe.first_line.count, "|\x1f")) >= 3 and _STATE_CELL.search(probe.first_line)
    return bool(has_header or is_headerless)


def decode(payload: bytes, out: Sink) -> None:
    text = payload.decode(errors="replace").strip("\r\n")
    heading, _, body = text.partition("\n")
    header = delimited.read_header(heading.strip("\r"))
    if header is None:
        if not out.options.format and not recognises(Probe(payload, out.options)) and not out.options.columns:
            raise InputError("not a table")
        header, body = delimited.header_for(out.options.columns, text), text
    is_jobs = not {"jobid", "jobidraw"}.isdisjoint(header.names)
    if is_jobs and {"submit", "start", "end"}.isdisjoint(header.names):
        raise MissingOptionError(
            f"without Submit, Start and End, these columns cannot tell when a job ran. Use: {SACCT_COMMAND}"
        )

    def read_row(row_text: str, out: Sink) -> None:
        cells = list(
            zip(header.names, delimited.split_row(header, row_text, _JOB_USED if is_jobs else _NODE_USED), strict=True)
        )
        row = {name: cell.strip() for name, cell in cells}
        if is_jobs:
            # squeue can print both the job's own id and its array form under one heading.
            ids = [cell.strip() for name, cell in cells if name == "jobid"]
            if len(ids) > 1:
                row["jobidraw"], row["jobid"] = max(ids, key=str.isdecimal), min(ids, key=str.isdecimal)
            rows.read_job(row, header.is_squeue or "end" not in row, out)
        else:
            (rows.read_node_event if "timestart" in row else rows.read_node)(row, out)

    # A message can hold a whole table, or one row that has line breaks in it.
    lines = body.split("\n")
    if len(lines) > 1 and lines[0].count(header.delimiter) >= len(header.names) - 1:
        out.each_line(body.encode(), read_row)
    elif body:
        read_row(body, out)
    else:
        out.skip("a table with no rows")


def refuse_cut_off_layout(head: str) -> None:
    for header, command in _CUT_OFF:
        if header.match(head.lstrip("\n")):
            raise InputError(f"this layout cuts off or leaves out what identifies a job or a node. Use: {command}")


FORMAT = Format("slurm-table", recognises, decode, split=delimited.split_table)
