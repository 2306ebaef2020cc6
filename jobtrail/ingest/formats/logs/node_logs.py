"""Logs of one node that do not name it: dmesg, fabric manager, slurmd, and plain lines with no times at all."""

import io
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from typing import IO

from jobtrail.ingest.batch import MissingOptionError
from jobtrail.ingest.clock import parse_time, without_year
from jobtrail.ingest.formats.base import Format
from jobtrail.ingest.formats.logs.log_entry import read_entry
from jobtrail.ingest.formats.logs.syslog import A_MARKER, JOURNAL_MARKER, match_line, read_match
from jobtrail.ingest.formats.slurm import slurmctld_log
from jobtrail.ingest.line_order import LineOrder
from jobtrail.ingest.sink import MAX_LINE_LENGTH, Sink
from jobtrail.ingest.splitting import records_in, split_log_lines, split_records
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.patterns import Match, linear
from jobtrail.schemas.settings import SourceOptions
from jobtrail.schemas.times import to_utc

_DMESG = linear(
    r"(?s)(?:\w+ *: ?\w+ *: |<\d+>)?(?:"
    r"\[ *(?P<uptime>\d{1,9}\.\d+)(?: *<[ \d.*]+>)?\]"
    r"|\[ *\+(?P<delta>\d{1,9}\.\d+)\]"
    r"|\[\pL+\.? (?P<month>\pL+)\.? +(?P<day>\d\d?) (?P<clock>\d\d:\d\d:\d\d) (?P<year>\d{4})\]"
    r"|(?P<iso>\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d,\d+[+-]\d\d:?\d\d)"
    r"|\d+,\d+,(?P<microseconds>\d{1,15}),[^;]*;"
    r") ?(?:\[ *[TC]\d+\] )?(?P<text>.*)"
)
# journalctl's short-monotonic puts a host and a program after the uptime.
_JOURNAL_ENTRY = linear(r"(?P<host>\w[\w.-]*) (?:kernel|(?P<program>[^\s:\[]+)\[\d+\]): ")
_JOURNAL_TITLE = linear(r"\A(?:-- .*\n)+")
_DMESG_BEGINS = linear(r"-- |[\[<\d]|\w+ *: ?\w+ *: ")
_FABRIC_MANAGER = linear(r"\[(\w{3}) (\d\d) (\d{4}) (\d\d:\d\d:\d\d)\] \[[A-Z]+\] (?:\[tid \d+\] )?")


def _dmesg_time(match: Match[str], boot: datetime | None, previous: datetime | None, out: Sink) -> datetime:
    if match["iso"]:
        return out.time(match["iso"])
    if match["year"]:
        return out.line_time(without_year(match["month"], match["day"], match["clock"], int(match["year"]), None))
    if match["delta"] and previous:
        return previous + timedelta(seconds=float(match["delta"]))
    if boot and not match["delta"]:
        seconds = float(match["uptime"]) if match["uptime"] else int(match["microseconds"]) / 1e6
        return boot + timedelta(seconds=seconds)
    # Neither the file's date nor --time will do: dmesg repeats faults from long ago, which would then look new.
    raise MissingOptionError("its times count from boot: use `dmesg --time-format iso`, or give --boot-time")


def _read_dmesg_record(record: str, boot: datetime | None, out: Sink) -> None:
    if JOURNAL_MARKER.match(record):
        out.skip(A_MARKER)
        return
    order = out.batch.order or LineOrder()
    previous, order.last_dmesg = order.last_dmesg, None
    if not (match := _DMESG.match(record)):
        raise InputError("not a dmesg line")
    time = order.last_dmesg = _dmesg_time(match, boot, previous, out)
    if entry := _JOURNAL_ENTRY.match(match["text"]):
        read_entry(entry["host"], to_utc(time), entry["program"] or "kernel", match["text"][entry.end() :], out)
    else:
        read_entry(None, to_utc(time), "kernel", match["text"], out)


def _read_dmesg(payload: bytes, out: Sink) -> None:
    # A line with no prefix continues the one before it.
    records = records_in(payload.decode(errors="replace").strip(), _DMESG_BEGINS)
    out.each(records, lambda record: _read_dmesg_record(record, out.options.boot_time, out))


def _read_fabric_manager(payload: bytes, out: Sink) -> None:
    text = payload.decode(errors="replace")
    if not (match := _FABRIC_MANAGER.match(text)):
        raise InputError("not a fabric manager line")
    time = out.line_time(without_year(match[1], match[2], match[4], int(match[3]), None))
    read_entry(None, time, "nv-fabricmanager", " ".join(text[match.end() :].splitlines()), out)


def _read_slurmd(line: str, out: Sink) -> None:
    if not (match := slurmctld_log.PREFIX.match(line)):
        raise InputError("a slurmd log line must begin with its time in brackets")
    read_entry(None, out.line_time(parse_time(match[1])), "slurmd", match[2], out)


def split_loose_records(stream: IO[bytes], _options: SourceOptions) -> Iterator[tuple[int, bytes]]:
    """A line for each message, but a line that has a time keeps the indented lines after it."""
    first, record, is_dated = 0, b"", False
    for number, line in split_log_lines(stream):
        text = line.decode(errors="replace")
        has_time = bool(match_line(text.lstrip()) or _DMESG.match(text.lstrip()))
        if is_dated and not has_time and text[0] in " \t" and len(record) + len(line) < MAX_LINE_LENGTH:
            record += b"\n" + line
            continue
        if record:
            yield first, record
        first, record, is_dated = number, line, has_time
    if record:
        yield first, record


def read_loose_record(record: str, out: Sink, boot: datetime | None, undated: Callable[[], datetime]) -> None:
    """A line among others of any kind. If it has a time of its own, in whatever form, that is the one that counts."""
    text = record.lstrip()
    if match := match_line(text):
        read_match(match, out)
    elif _DMESG.match(text):
        _read_dmesg_record(text, boot, out)
    else:
        read_entry(None, undated(), "", record, out)


def _read_plain(payload: bytes, out: Sink) -> None:
    out.each(
        split_loose_records(io.BytesIO(payload), out.options),
        lambda record: read_loose_record(record[1].decode(errors="replace"), out, out.options.boot_time, out.undated),
    )


DMESG_FORMAT = Format(
    "dmesg",
    lambda probe: bool(_DMESG.match(_JOURNAL_TITLE.sub("", probe.text))),
    _read_dmesg,
    split=split_records(_DMESG_BEGINS, split_log_lines),
)
FABRIC_MANAGER_FORMAT = Format(
    "fabric-manager",
    lambda probe: bool(_FABRIC_MANAGER.match(probe.text)),
    _read_fabric_manager,
    split=split_records(_FABRIC_MANAGER, split_log_lines),
)
SLURMD_FORMAT = Format(
    "slurmd-log",
    lambda _: False,
    lambda data, out: out.each_line(data, _read_slurmd),
    file_name=r"slurmd[._-].*log.*|slurmd\.log.*",
)
PLAIN_FORMAT = Format("plain", lambda _: False, _read_plain, split=split_loose_records)
