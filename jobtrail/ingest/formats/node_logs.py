"""Logs of one node that do not name it: dmesg, fabric manager, slurmd, and plain lines with no times at all."""

import re
from datetime import datetime, timedelta

from jobtrail.ingest.batch import MissingOptionError
from jobtrail.ingest.clock import without_year
from jobtrail.ingest.formats import slurmctld_log
from jobtrail.ingest.formats.base import Format
from jobtrail.ingest.formats.log_entry import read_entry
from jobtrail.ingest.formats.syslog import match_line, read_match
from jobtrail.ingest.output import Output
from jobtrail.ingest.splitting import split_records
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.times import to_utc

_DMESG = re.compile(
    r"(?:\w+ *: ?\w+ *: |<\d+>)?(?:"
    r"\[ *(?P<uptime>\d{1,9}\.\d+)\]"
    r"|\[ *(?P<delta>\+)\d+\.\d+\]"
    r"|\[\w+\.? (?P<month>\w+)\.? +(?P<day>\d\d?) (?P<clock>\d\d:\d\d:\d\d) (?P<year>\d{4})\]"
    r"|(?P<iso>\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d,\d+[+-]\d\d:?\d\d)"
    r"|\d+,\d+,(?P<microseconds>\d{1,15}),[^;]*;"
    r") ?(?:\[ *[TC]\d+\] )?(?P<text>.*)",
    re.DOTALL,
)
_FABRIC_MANAGER = r"\[(\w{3}) (\d\d) (\d{4}) (\d\d:\d\d:\d\d)\] \[[A-Z]+\] (?:\[tid \d+\] )?"


def _dmesg_time(match: re.Match[str], out: Output) -> datetime:
    if match["iso"]:
        return out.time(match["iso"])
    if match["year"]:
        return out.localise(without_year(match["month"], match["day"], match["clock"], int(match["year"]), None))
    if out.options.boot_time and not match["delta"]:
        seconds = float(match["uptime"]) if match["uptime"] else int(match["microseconds"]) / 1e6
        return to_utc(out.options.boot_time + timedelta(seconds=seconds))
    # Not the file's date: dmesg repeats faults from long ago, which would then look new.
    if out.options.time:
        return out.undated()
    raise MissingOptionError("its times count from boot: use `dmesg --time-format iso`, or give --boot-time or --time")


def _read_dmesg(payload: bytes, out: Output) -> None:
    # A line with no prefix continues the one before it.
    records = re.split(r"\n(?=[\[<\d]|\w+ *: ?\w+ *: )", payload.decode(errors="replace").strip())

    def read(record: str) -> None:
        if not (match := _DMESG.match(record)):
            raise InputError("not a dmesg line")
        read_entry(None, _dmesg_time(match, out), "kernel", " ".join(match["text"].splitlines()), out)

    out.each(records, read)


def _read_fabric_manager(payload: bytes, out: Output) -> None:
    text = payload.decode(errors="replace")
    if not (match := re.match(_FABRIC_MANAGER, text)):
        raise InputError("not a fabric manager line")
    time = out.localise(without_year(match[1], match[2], match[4], int(match[3]), None))
    read_entry(None, time, "nv-fabricmanager", " ".join(text[match.end() :].splitlines()), out)


def _read_slurmd(line: str, out: Output) -> None:
    if not (match := slurmctld_log.PREFIX.match(line)):
        raise InputError("a slurmd log line must begin with its time in brackets")
    read_entry(None, out.time(match[1]), "slurmd", match[2], out)


def _read_plain(line: str, out: Output) -> None:
    if match := match_line(line):
        read_match(match, out)
    else:
        read_entry(None, out.undated(), "", line, out)


DMESG_FORMAT = Format(
    "dmesg",
    lambda probe: bool(_DMESG.match(probe.text)),
    _read_dmesg,
    split=split_records(re.compile(rb"[\[<\d]|\w+ *: ?\w+ *: ")),
)
FABRIC_MANAGER_FORMAT = Format(
    "fabric-manager",
    lambda probe: bool(re.match(_FABRIC_MANAGER, probe.text)),
    _read_fabric_manager,
    split=split_records(re.compile(_FABRIC_MANAGER.encode())),
)
SLURMD_FORMAT = Format(
    "slurmd-log",
    lambda _: False,
    lambda data, out: out.each_line(data, _read_slurmd),
    file_name=r"slurmd[._-].*log.*|slurmd\.log.*",
)
PLAIN_FORMAT = Format("plain", lambda _: False, lambda payload, out: out.each_line(payload, _read_plain))
