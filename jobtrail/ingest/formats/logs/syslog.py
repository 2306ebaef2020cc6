"""Syslog as text: rsyslog's default file format, RFC 3164, RFC 5424, and journalctl's one-line layouts."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import IO

import pyarrow as pa

from jobtrail.ingest.clock import MONTHS, in_named_zone, parse_time, without_year
from jobtrail.ingest.formats.base import Format, Probe
from jobtrail.ingest.formats.columns import compute, matching, split
from jobtrail.ingest.formats.logs.log_entry import ROUTED_PROGRAMS, UPTIME, read_entry
from jobtrail.ingest.sink import MAX_LINE_LENGTH, Sink
from jobtrail.ingest.splitting import split_log_lines
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.patterns import Match, linear
from jobtrail.schemas.settings import SourceOptions

# The host may be missing, and so may the tag.
_HOST_TAG_TEXT = r" +(?:(?P<host>[^\s\[]*[^\s:\]]) +)?(?:(?P<program>[^\s:\[]+)(?:\[[^\]]*\])?:(?: +|$))?(?P<text>.*)"
_ISO_TIME = r"(?P<time>\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:[Zz]|[+-]\d\d:?\d\d)?)"
_FILE_FORMAT = linear(rf"(?:<\d{{1,3}}>)?{_ISO_TIME}{_HOST_TAG_TEXT}")
_RFC_3164 = linear(
    rf"(?:<\d{{1,3}}>)?(?P<month>(?i:{'|'.join(MONTHS)}))\.? +(?P<day>\d\d?) (?:(?P<year>\d{{4}}) )?"
    rf"(?P<clock>\d\d:\d\d:\d\d(?:\.\d+)?){_HOST_TAG_TEXT}"
)
_RFC_5424 = linear(
    r'<\d{1,3}>1 (?P<time>\S+) (?P<host>\S+) (?P<program>\S+) \S+ \S+ (?:-|(?:\[(?:[^\]"]|"(?:[^"\\]|\\.)*")*\])+)'
    r"(?: +\x{feff}?|$)(?P<text>.*)"
)
# journalctl's short-full and with-unit, and its short-unix.
_WEEKDAY_FIRST = linear(
    rf"[^\s\d]{{2,5}} (?P<time>\d{{4}}-\d\d-\d\d \d\d:\d\d:\d\d(?:\.\d+)?) (?P<zone>[A-Z]{{3,5}}|[+-]\d\d(?:\d\d)?){_HOST_TAG_TEXT}"
)
_EPOCH_FIRST = linear(rf"(?P<time>\d{{10}}\.\d{{6}}){_HOST_TAG_TEXT}")
# rsyslog writes no colon after a tag that reached it as RFC 5424. Without a process id, only its name marks it as one.
_BARE_TAG = linear(
    r"(?:([^\s:\[]+)\[\d+\]|(-|kernel|jobtrail|slurm(?:ctld|d|stepd)|nhc|smartd|dhclient|sudo|nv-fabricmanager)) +"
)
_COMMON_LINE = (
    r"20[1-8]\d-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,6})?(?:Z|[+-]\d\d:\d\d) \w[\w.-]{0,99} [\w./-]+(?:\[\d+\])?: [ -~]*"
)
# A program's own log has one of these after its time, where syslog has the host.
_NOT_HOSTS = ("DEBUG", "INFO", "NOTICE", "WARN", "WARNING", "ERROR", "CRITICAL", "FATAL", "-", "--", "|")
A_MARKER = "a marker that journalctl adds"
JOURNAL_MARKER = linear(r"-- (?:Boot|Reboot|Logs begin|Journal begins|No entries)")


def match_line(line: str) -> Match[str] | None:
    for form in (_FILE_FORMAT, _RFC_3164, _RFC_5424, _WEEKDAY_FIRST, _EPOCH_FIRST):
        if match := form.match(line):
            return match
    return None


def _is_a_programs_own(match: Match[str]) -> bool:
    return match.re is _FILE_FORMAT and match["host"] in _NOT_HOSTS


def names_its_sender(line: str) -> bool:
    """Whether it has both a host and a program. Any line that begins with a time can be read as syslog without them."""
    if not (match := match_line(line)) or not match["host"] or _is_a_programs_own(match):
        return False
    if program := match["program"]:
        return program[0].isalpha() and program not in _NOT_HOSTS
    return bool(_BARE_TAG.match(match["text"]))


def _continues(line: str) -> bool:
    """journalctl and dmesg indent the later lines of a message."""
    return line.startswith((" ", "\t")) and not match_line(line.lstrip())


def split_messages(stream: IO[bytes], _options: SourceOptions) -> Iterator[tuple[int, bytes]]:
    first, message = 0, b""
    for number, line in split_log_lines(stream):
        is_indented = line.startswith((b" ", b"\t"))
        if is_indented and 0 < len(message) < MAX_LINE_LENGTH - len(line) and _continues(line.decode(errors="replace")):
            message += b"\n" + line
            continue
        if message:
            yield first, message
        first, message = number, line
    if message:
        yield first, message


def decode(payload: bytes, out: Sink) -> None:
    if b"\n " not in payload and b"\n\t" not in payload:
        return out.each_line(payload, read_line)
    messages: list[list[str]] = []
    for line in filter(str.strip, payload.decode(errors="replace").strip("\0").replace("\r\n", "\n").split("\n")):
        if messages and _continues(line):
            messages[-1].append(line)
        else:
            messages.append([line])
    return out.each(messages, lambda lines: read_line("\n".join(lines), out))


def read_line(line: str, out: Sink) -> None:
    if match := match_line(line) or match_line(line.lstrip("\ufeff \t")):
        read_match(match, out)
    elif JOURNAL_MARKER.match(line):
        out.skip(A_MARKER)
    else:
        raise InputError("not a syslog line: it must begin with an RFC 3339 or RFC 3164 time, or an RFC 5424 header")


def read_match(match: Match[str], out: Sink, default_host: str | None = None) -> None:
    """What follows the match is the later lines of its message."""
    host, program, text = match["host"] or default_host, match["program"] or "", match["text"]
    if _is_a_programs_own(match):
        host, program, text = default_host, "", match.string[match.end(1) : match.end()].lstrip()
    elif not program and (tag := _BARE_TAG.match(text)):
        program, text = tag[1] or tag[2], text[tag.end() :]
    if later_lines := match.string[match.end() :]:
        text += "\n".join(map(str.strip, later_lines.split("\n")))
    read_entry(host, _time(match, host, out), program, text, out)


def _time(match: Match[str], host: str | None, out: Sink) -> datetime:
    if match.re is _WEEKDAY_FIRST:
        return in_named_zone(parse_time(match["time"]), match["zone"], out.zone)
    if match.re is not _RFC_3164:
        return out.line_time(parse_time(match["time"]), host)
    date = match["month"], match["day"], match["clock"]
    local = without_year(*date, int(match["year"]), None) if match["year"] else out.date_without_year(*date)
    return out.line_time(local, host)


def read_all(out: Sink) -> Sequence[int]:
    """What rsyslog sends by default, in plain ASCII. Lines that are more than log lines are left to `read_line`."""
    lines, indices, others = matching(out.batch.column, _COMMON_LINE)
    if not len(indices) or out.batch.longest > MAX_LINE_LENGTH:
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
    is_unnamed = compute.is_in(host, pa.array(("localhost", *_NOT_HOSTS)))
    special = compute.or_(compute.is_in(program, pa.array(ROUTED_PROGRAMS)), is_unnamed)
    plain = ~special.to_numpy(zero_copy_only=False)
    out.log_columns(
        host.filter(plain), time.filter(plain), program.filter(plain), message.filter(plain), indices[plain]
    )
    return [*others, *indices[~plain].tolist()]


def recognises(probe: Probe) -> bool:
    if match := match_line(probe.text):
        return bool(probe.options.node) or not _is_a_programs_own(match)
    return bool(JOURNAL_MARKER.match(probe.text))


FORMAT = Format("syslog", recognises, decode, read_all, split_messages, lenient=True)
