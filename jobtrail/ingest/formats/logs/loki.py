"""What Loki gives back: the answers of its query API, and the lines that logcli prints.

Loki holds whatever a shipper sent. So a line can be a bare message whose labels name its host and program, a whole
line of a log file, or a JSON record.
"""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import IO, Any

import msgspec
import orjson

from jobtrail.ingest.formats.api_answers import OF_LINES, head_of, results_in, saved_results
from jobtrail.ingest.formats.base import EMPTY_LISTING, Format, Probe
from jobtrail.ingest.formats.logs import json_log, syslog
from jobtrail.ingest.formats.logs.log_entry import read_entry
from jobtrail.ingest.formats.slurm import slurmctld_log
from jobtrail.ingest.samples import host_in
from jobtrail.ingest.sink import Sink
from jobtrail.ingest.splitting import compact, split_lines
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.patterns import linear
from jobtrail.schemas.settings import SourceOptions
from jobtrail.schemas.times import from_epoch

# Best first.
HOST_LABELS = ("host", "hostname", "host_name", "nodename", "node_name", "node", "instance")
_PROGRAM_LABELS = (
    *("syslog_identifier", "identifier", "programname", "program", "ident"),
    *("appname", "app_name", "application", "app", "tag", "unit", "systemd_unit"),
)
# These often name only the shipper's own task, such as "varlogs", so they count only where they name a known log.
_LOG_NAME_LABELS = ("filename", "log_file_name", "log_file_path", "job", "service_name")
_KNOWN_LOG = linear(r"(?:^|/)(slurmctld|slurmd|fabricmanager|kernel|kern|dmesg)(?:[._-][^/]*)?$")
_PROGRAM_OF_LOG = {"fabricmanager": "nv-fabricmanager", "kern": "kernel", "dmesg": "kernel"}

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_LABEL = linear(rf"([\w.]+)=({_QUOTED})")
_PRINTED = linear(
    r"(?s)(\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-]\d\d:\d\d)) " rf"\{{((?:[\w.]+={_QUOTED}(?:, )?)*)\}}(?: +(.*)|$)"
)


class Entry(msgspec.Struct):
    """One line, as `logcli --output jsonl` prints it. The time may also be the API's nanoseconds."""

    line: str
    timestamp: str
    labels: dict[str, str] = {}


class _Stream(msgspec.Struct):
    stream: dict[str, str]
    # Nanoseconds, the line and, if it was asked for, its metadata.
    values: list[list[Any]]


def _program(labels: dict[str, str]) -> str:
    if labels.get("transport") == "kernel" or labels.get("facility") == "kern":
        return "kernel"
    if named := next(filter(None, map(labels.get, _PROGRAM_LABELS)), ""):
        return named.removesuffix(":").partition("[")[0].removesuffix(".service")
    for name in filter(None, map(labels.get, _LOG_NAME_LABELS)):
        if known := _KNOWN_LOG.search(name):
            return _PROGRAM_OF_LOG.get(known[1], known[1])
    return ""


def _time(stamp: str, out: Sink) -> datetime:
    return from_epoch(int(stamp) // 10**6 / 1000) if stamp.isdecimal() else out.time(stamp)


def _record_in(line: str) -> dict[str, Any] | None:
    with suppress(ValueError):
        return dict(orjson.loads(line)) if line.startswith("{") else None
    return None


def _read(entry: Entry, out: Sink) -> None:
    labels, line = entry.labels, entry.line.strip()
    host = host_in(next(filter(None, map(labels.get, (out.options.host_label or "", *HOST_LABELS))), ""))
    program, time = _program(labels), _time(entry.timestamp, out)
    if (record := _record_in(line)) and program != "jobtrail" and json_log.has_message(record, out.options.log_fields):
        json_log.read_record(record, out, {"host": host or None, "time": time.isoformat(), "program": program})
    # A line of a file has its own time. Loki's is only when the shipper read it.
    elif program in ("slurmctld", "slurmd") and (match := slurmctld_log.PREFIX.match(line)):
        read_entry(host, out.time(match[1]), program, match[2], out)
    elif (nested := syslog.match_line(line)) and (not program or (nested["host"] and nested["program"])):
        syslog.read_match(nested, out, host)
    else:
        read_entry(host, time, program, line, out)


def _entries(stream: _Stream) -> Iterator[Entry]:
    for stamp, line, *_ in stream.values:
        yield Entry(str(line), str(stamp), stream.stream)


def _unquoted(text: str) -> str:
    return text[1:-1].replace('\\"', '"').replace("\\\\", "\\")


def _read_printed(line: str, out: Sink) -> None:
    if not (match := _PRINTED.match(line)):
        raise InputError("not a line of logcli: use --output jsonl for lines that hold line breaks")
    _read(Entry(match[3] or "", match[1], {name: _unquoted(text) for name, text in _LABEL.findall(match[2])}), out)


def decode(payload: bytes, out: Sink) -> None:
    if not payload.lstrip().startswith(b"{"):
        return out.each_line(payload, _read_printed)
    # Loki takes lines that are not UTF-8, and can give them back as they are.
    payload = payload if payload.isascii() else payload.decode(errors="replace").encode()
    document = orjson.loads(payload)
    if "line" in document:
        return _read(msgspec.convert(document, Entry), out)
    results = [payload] if "stream" in document else results_in(payload)
    entries = [entry for result in results for entry in _entries(msgspec.json.decode(result, type=_Stream))]
    return out.each(entries, lambda entry: _read(entry, out)) if entries else out.skip(EMPTY_LISTING)


def split(stream: IO[bytes], _options: SourceOptions) -> Iterator[tuple[int, bytes]]:
    if not OF_LINES.match(head_of(stream)):
        return split_lines(stream)
    return (pair for result in saved_results(stream) for pair in _saved_entries(result))


def _saved_entries(result: Any) -> list[tuple[int, bytes]]:
    """A line's position is its time, so one that stands on two pages of a file is still one line."""
    try:
        entries = list(_entries(msgspec.convert(result, _Stream)))
        return [(int(entry.timestamp) % 2**63, msgspec.json.encode(entry)) for entry in entries]
    except ValueError:
        return [(0, compact(result))]


def recognises(probe: Probe) -> bool:
    if probe.text.startswith("{"):
        return probe.has("line", "timestamp") or probe.has("stream", "values") or bool(OF_LINES.match(probe.text))
    return bool(_PRINTED.match(probe.first_line))


FORMAT = Format("loki", recognises, decode, split=split)
