"""Syslog as text: rsyslog's default file format, RFC 3164 and RFC 5424."""

import re
from collections.abc import Sequence

import pyarrow as pa

from jobtrail.ingest.clock import MONTHS, without_year
from jobtrail.ingest.formats.base import Format, Probe
from jobtrail.ingest.formats.columns import compute, matching, split
from jobtrail.ingest.formats.log_entry import ROUTED_PROGRAMS, UPTIME, read_entry
from jobtrail.ingest.output import MAX_LINE_LENGTH, Output
from jobtrail.schemas.errors import InputError

# The host may be missing, and so may the tag.
_HOST_TAG_TEXT = r" +(?:(?P<host>[^\s\[]*[^\s:\]]) +)?(?:(?P<program>[^\s:\[]+)(?:\[[^\]]*\])?:(?: +|$))?(?P<text>.*)"
_ISO_TIME = r"(?P<time>\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:[Zz]|[+-]\d\d:?\d\d)?)"
_FILE_FORMAT = re.compile(rf"(?:<\d{{1,3}}>)?{_ISO_TIME}{_HOST_TAG_TEXT}")
_RFC_3164 = re.compile(
    rf"(?:<\d{{1,3}}>)?(?P<month>(?i:{'|'.join(MONTHS)}))\.? +(?P<day>\d\d?) (?:(?P<year>\d{{4}}) )?"
    rf"(?P<clock>\d\d:\d\d:\d\d(?:\.\d+)?){_HOST_TAG_TEXT}"
)
_RFC_5424 = re.compile(
    r'<\d{1,3}>1 (?P<time>\S+) (?P<host>\S+) (?P<program>\S+) \S+ \S+ (?:-|(?:\[(?:[^\]"]|"(?:[^"\\]|\\.)*")*\])+)'
    r"(?: +\ufeff?|$)(?P<text>.*)"
)
_COMMON_LINE = (
    r"20[1-8]\d-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,6})?(?:Z|[+-]\d\d:\d\d) \w[\w.-]{0,99} [\w./-]+(?:\[\d+\])?: [ -~]*"
)
_JOURNAL_MARKER = re.compile(r"-- (?:Boot|Reboot|Logs begin|Journal begins|No entries)")


def match_line(line: str) -> re.Match[str] | None:
    return _FILE_FORMAT.match(line) or _RFC_3164.match(line) or _RFC_5424.match(line)


def read_line(line: str, out: Output) -> None:
    if match := match_line(line) or match_line(line.lstrip("\ufeff \t")):
        read_match(match, out)
    elif _JOURNAL_MARKER.match(line):
        out.skip("a marker that journalctl adds")
    else:
        raise InputError("not a syslog line: it must begin with an RFC 3339 or RFC 3164 time, or an RFC 5424 header")


def read_match(match: re.Match[str], out: Output, default_host: str | None = None) -> None:
    if match.re is _RFC_3164:
        year = int(match["year"]) if match["year"] else out.options.year
        if not year:
            out.assume(
                "its times name no year, so it is taken from when the file was last written. --year gives another"
            )
        time = out.localise(without_year(match["month"], match["day"], match["clock"], year, out.sent))
    else:
        time = out.time(match["time"])
    read_entry(match["host"] or default_host, time, match["program"] or "", match["text"], out)


def read_all(out: Output) -> Sequence[int]:
    """What rsyslog sends by default, in plain ASCII. Lines that are more than log lines are left to `read_line`."""
    lines, indices, others = matching(out.batch.payloads, _COMMON_LINE)
    if not len(indices) or max(map(len, out.batch.payloads)) > MAX_LINE_LENGTH:
        return range(len(out.batch.payloads))
    stamp, host, tag, text = split(lines, " ", 4)
    try:
        time = stamp.cast(pa.timestamp("us", "UTC")).cast(pa.timestamp("ms", "UTC"), safe=False)
    except pa.ArrowInvalid:
        return range(len(out.batch.payloads))
    program = compute.list_element(compute.split_pattern(compute.ascii_rtrim(tag, ":"), "["), 0)
    message = compute.replace_substring_regex(
        compute.ascii_trim(text, " "), f"^{UPTIME.pattern}", "", max_replacements=1
    )
    special = compute.or_(compute.is_in(program, pa.array(ROUTED_PROGRAMS)), compute.equal(host, "localhost"))
    plain = ~special.to_numpy(zero_copy_only=False)
    out.log_columns(
        host.filter(plain), time.filter(plain), program.filter(plain), message.filter(plain), indices[plain]
    )
    return [*others, *indices[~plain].tolist()]


def recognises(probe: Probe) -> bool:
    return match_line(probe.text) is not None or bool(_JOURNAL_MARKER.match(probe.text))


FORMAT = Format("syslog", recognises, lambda payload, out: out.each_line(payload, read_line), read_all, lenient=True)
