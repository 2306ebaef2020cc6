"""Slurm's delimited tables: finds the header, and splits a row even where free text holds the delimiter.

Slurm does not escape anything, so a job name can contain the delimiter or a line break.
"""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from functools import cache, lru_cache
from itertools import chain, islice
from typing import IO, NamedTuple

from jobtrail.ingest.batch import MissingOptionError
from jobtrail.ingest.formats.slurm_fields import JOB_ID
from jobtrail.ingest.splitting import split_lines
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.settings import SourceOptions

TITLE_LINES = 20
NO_HEADER = "the table has no header: name its columns with --columns, such as --columns JobID,State,Submit,Start,End"
_MAX_SURPLUS = 100
_DELIMITERS = ("|#", "\x1f", "|", "\t", ";", ",")
_KEY_COLUMN = re.compile(r'(?i)(?<![a-z_])(?:job_?id(?:raw)?|state|nodename|nodelist|hostnames)(?![a-z_])"? *')
_SEPARATOR = re.compile(r'[^\w"]+')
_ALIASES = {
    **{"name": "jobname", "submittime": "submit", "starttime": "start", "endtime": "end", "timelimitraw": "timelimit"},
    **{
        "tresalloc": "alloctres",
        "nodename": "nodelist",
        "hostnames": "nodelist",
        "node": "nodelist",
        "username": "user",
    },
}
_FREE_TEXT = (
    "jobname",
    "comment",
    "admincomment",
    "systemcomment",
    "extra",
    "submitline",
    "workdir",
    "constraints",
    "command",
)
_COMMA_LISTS = ("alloctres", "reqtres", "nodelist", "jobid", "flags", "partition", "features")
_TIME = r"|\d[\d\-/.:TtZz +]+|(?i:unknown|none|n/a)"
_FLAG = r"(?:Sched[A-Z][a-z]+|StartRec[a-z]+|Altered)"
_TRES = r"(?!(?:.*,)?([^=,]+)=.*,\1=)(?:[^=,\s]+=[^=,\s]+(?:,[^=,\s]+=[^=,\s]+)*)?"
# What the columns that are not free text look like, which pins down where free text ends.
_SHAPES = {
    name: re.compile(shape)
    for names, shape in (
        (("jobid", "jobidraw"), rf"{JOB_ID}(?:\.\S+)?"),
        (("state",), r"[A-Za-z_+*~#!%$@^-]*(?: by \d+)?"),
        (("submit", "start", "end", "eligible", "timestart", "timeend", "timestamp"), _TIME),
        (("exitcode", "derivedexitcode"), r"(?:\d+:\d+)?"),
        (("nnodes", "ncpus", "elapsedraw", "restarts", "stateraw", "uid", "gid"), r"[\d.KM]*"),
        (("nodelist",), r"(?:[\w.,-]|\[[\d,-]+\])*|None assigned|\(\w+\)"),
        (("alloctres", "reqtres"), _TRES),
        (("suspended", "elapsed", "systemcpu", "totalcpu", "usercpu", "cputime"), r"[\d:.-]*|INVALID"),
        (("flags",), rf"(?:{_FLAG},?)*"),
        (("jobname",), rf"(?s)(?!{_FLAG},).*"),
    )
    for name in names
}


class Header(NamedTuple):
    names: tuple[str, ...]
    delimiter: str
    # squeue writes SUBMIT_TIME where sacct writes Submit.
    is_squeue: bool


def _header(written: Sequence[str], delimiter: str) -> Header:
    names = [re.sub(r"[^a-z]", "", name.lower()) for name in written]
    is_squeue = not {"submittime", "starttime"}.isdisjoint(names)
    return Header(tuple(_ALIASES.get(name, name) for name in names), delimiter, is_squeue)


@lru_cache(maxsize=64)
def read_header(line: str) -> Header | None:
    keys = list(_KEY_COLUMN.finditer(line))
    if len(keys) < 2 or "=" in line or line.lstrip().startswith(("{", "[")):
        return None
    separator = _SEPARATOR.match(line, keys[0].end())
    delimiter = separator[0].strip(" ") if separator else ""
    header = _header(line.split(delimiter), delimiter) if delimiter else None
    has_keys = header and "state" in header.names and not {"jobid", "jobidraw", "nodelist"}.isdisjoint(header.names)
    return header if has_keys else None


def header_for(columns: Sequence[str], row: str) -> Header:
    if not columns:
        raise MissingOptionError(NO_HEADER)
    delimiter = next((one for one in _DELIMITERS if row.count(one) >= len(columns) - 1), None)
    if delimiter is None:
        raise InputError(f"the row has fewer than the {len(columns)} columns that --columns names")
    return _header(columns, delimiter)


def split_table(stream: IO[bytes], options: SourceOptions) -> Iterator[tuple[int, bytes]]:
    """Each message is the header and one row."""
    lines = split_lines(stream)
    top = list(islice(lines, TITLE_LINES))
    found = [(n, header) for n, (_, line) in enumerate(top) if (header := read_header(line.decode(errors="replace")))]
    if not found:
        yield from chain(top, lines)
        return
    position, header = found[0]
    heading, delimiter = top[position][1], header.delimiter.encode()
    for number, row in _whole_rows(chain(top[position + 1 :], lines), delimiter, len(header.names)):
        if row != heading and row.replace(delimiter, b"").strip(b' "'):
            yield number, heading + b"\n" + row


def _whole_rows(lines: Iterator[tuple[int, bytes]], delimiter: bytes, columns: int) -> Iterator[tuple[int, bytes]]:
    """A short line is continued by the short lines after it. Before a whole one, it was simply cut off."""
    first, pieces, found = 0, list[bytes](), 0
    for number, line in lines:
        delimiters = line.count(delimiter)
        if pieces and (delimiters >= columns - 1 or len(pieces) > 1000):
            yield first, b"\n".join(pieces)
            pieces, found = [], 0
        first, found = first if pieces else number, found + delimiters
        pieces.append(line)
        if found >= columns - 1:
            yield first, b"\n".join(pieces)
            pieces, found = [], 0
    if pieces:
        yield first, b"\n".join(pieces)


def split_row(header: Header, row: str, used: Collection[str]) -> list[str]:
    columns, cells = len(header.names), row.split(header.delimiter)
    if '"' in row and len(header.delimiter) == 1:
        # Slurm never quotes, but a spreadsheet that saved the file again does.
        try:
            quoted = next(csv.reader([row], delimiter=header.delimiter, strict=True))
            cells = quoted if len(quoted) == columns else cells
        except csv.Error:
            pass
    # Some commands end each row with the delimiter.
    if len(cells) == columns or (cells[columns:] == [""] and header.names[-1] not in _FREE_TEXT):
        return cells[:columns]
    readings = (
        [_join_surplus(header, cells, greedy) for greedy in (False, True)]
        if 0 < len(cells) - columns <= _MAX_SURPLUS
        else []
    )
    if not readings or not readings[0]:
        raise InputError(
            f"the row has {len(cells)} fields for {columns} columns, so it is cut off or damaged: export it again"
        )
    if any(one != other for name, one, other in zip(header.names, *readings, strict=True) if name in used):
        raise InputError("free text holds the delimiter, so the row can be read in two ways: use a rarer --delimiter")
    return readings[0]


def _join_surplus(header: Header, cells: list[str], greedy: bool) -> list[str]:
    """Gives the extra cells to the first columns that can hold them, or to the last."""
    surplus = len(cells) - len(header.names)

    @cache
    def read(column: int, taken: int) -> tuple[str, ...] | None:
        if column == len(header.names):
            return () if taken == surplus else None
        name = header.names[column]
        # A node's reason is free text. A job's is one of Slurm's words.
        is_free = name in _FREE_TEXT or (name == "reason" and "jobid" not in header.names)
        can_grow = is_free or (name in _COMMA_LISTS and header.delimiter == ",")
        for extra in sorted(range(surplus - taken + 1 if can_grow else 1), reverse=greedy):
            value = header.delimiter.join(cells[column + taken : column + taken + extra + 1])
            if (name not in _SHAPES or _SHAPES[name].fullmatch(value.strip())) and (
                rest := read(column + 1, taken + extra)
            ) is not None:
                return (value, *rest)
        return None

    return list(read(0, 0) or ())
