"""Settles a file's format where its name, or the user's options, say more than its first line."""

import io
from itertools import islice
from pathlib import PurePath

from jobtrail.ingest.formats import job_output
from jobtrail.ingest.formats.logs import node_logs, syslog
from jobtrail.ingest.formats.metrics import nvidia_smi, prometheus_text, telegraf
from jobtrail.ingest.formats.registry import FORMATS, recognise
from jobtrail.ingest.formats.slurm import slurmctld_log, table, topology
from jobtrail.ingest.opening import refuse_if_not_text
from jobtrail.ingest.splitting import spans_lines, split_log_lines
from jobtrail.output.file_names import job_by_likely_name, job_by_slurms_name
from jobtrail.output.flight_recorder import is_dump
from jobtrail.schemas.patterns import linear
from jobtrail.schemas.settings import SourceOptions

_LINES_LOOKED_AT = 50
# Programs also begin a line with a time, or print `loss 1.5` or `a=1 b=2`. So one line cannot tell these from output.
_LIKE_OUTPUT = (syslog.FORMAT, slurmctld_log.FORMAT, prometheus_text.FORMAT, telegraf.LINE_FORMAT)


def options_for_file(name: str, head: bytes, options: SourceOptions) -> SourceOptions:
    refuse_if_not_text(head)
    if options.format.lower() == job_output.FORMAT.name if options.format else _is_job_output(name, head, options):
        return options.model_copy(update={"format": job_output.FORMAT.name})
    table.refuse_cut_off_layout(head.decode(errors="replace"))
    if options.format:
        return options
    for one in FORMATS.values():
        if one.file_name and linear(one.file_name).fullmatch(PurePath(name).name):
            return options.model_copy(update={"format": one.name})
    if one_format := topology.format_of_file(head, options):
        return options.model_copy(update={"format": one_format.name})
    if options.columns and recognise(head, options) is None:
        is_smi = any("." in column for column in options.columns)
        return options.model_copy(update={"format": (nvidia_smi if is_smi else table).FORMAT.name})
    if options.node and _is_plain_text(head, options):
        return options.model_copy(update={"format": node_logs.PLAIN_FORMAT.name})
    return options


def _is_job_output(name: str, head: bytes, options: SourceOptions) -> bool:
    if options.job or job_by_slurms_name(name) or is_dump(head):
        return True
    if options.node or options.columns or not job_by_likely_name(name) or spans_lines(head):
        return False
    if recognise(head, options) not in (None, *_LIKE_OUTPUT):
        return False
    lines = [line for _, line in islice(split_log_lines(io.BytesIO(head)), _LINES_LOOKED_AT)]
    return 2 * sum(_is_a_feeds(line, options) for line in lines) < len(lines)


def _is_a_feeds(line: bytes, options: SourceOptions) -> bool:
    owner = recognise(line, options)
    if owner is syslog.FORMAT:
        return syslog.names_its_sender(line.decode(errors="replace"))
    if owner is slurmctld_log.FORMAT:
        # Slurm has a T between the date and the time, where Python's logging has a space.
        return b"T" in line.partition(b"]")[0]
    return owner is not None


def _is_plain_text(head: bytes, options: SourceOptions) -> bool:
    lines = head.splitlines()[:_LINES_LOOKED_AT]
    is_text = b"\0" not in head and not head.lstrip().startswith((b"{", b"["))
    return (
        is_text
        and not recognise(head, options)
        and 2 * sum(bool(recognise(line, options)) for line in lines) < len(lines)
    )
