"""Output for people and for scripts. Users' text is always printed as text, never as markup or escapes."""

import sys
from collections.abc import Iterable, Sequence
from datetime import datetime, tzinfo

import msgspec
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from jobtrail.schemas.text import printable

_STYLES = {
    **dict.fromkeys(
        ("fault", "infrastructure", "DOWN", "FAILED", "NODE_FAIL", "BOOT_FAIL", "OUT_OF_MEMORY", "Failed", "FAIL"),
        "red",
    ),
    **dict.fromkeys(("warning", "unknown", "DRAINED", "TIMEOUT", "DEADLINE", "Degraded", "Overdue"), "yellow"),
    **dict.fromkeys(("COMPLETED", "Healthy", "PASS"), "green"),
    **dict.fromkeys(("RUNNING", "ALLOCATED"), "cyan"),
}


def console(*, errors: bool = False) -> Console:
    stream = sys.stderr if errors else sys.stdout
    # In a pipe nothing is wrapped, so that a line can be found with grep.
    return Console(file=stream, markup=False, highlight=False, emoji=False, width=None if stream.isatty() else 10_000)


def say(message: str, style: str = "") -> None:
    console().print(Text(printable(message), style), soft_wrap=True)


def warn(message: str, style: str = "yellow") -> None:
    console(errors=True).print(Text(printable(message), style), soft_wrap=True)


def print_json(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def clock(moment: datetime | str | None, zone: tzinfo, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    if moment is None:
        return ""
    return (datetime.fromisoformat(moment) if isinstance(moment, str) else moment).astimezone(zone).strftime(pattern)


def cell(value: object) -> Text:
    if isinstance(value, Text):
        return value
    if isinstance(value, float):
        return Text(f"{value:,.1f}" if abs(value) >= 10 or value == 0 else f"{value:.2f}")
    text = "" if value is None else printable(str(value))
    return Text(text, _STYLES.get(text, ""))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str = "", limit: int = 0) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header in headers:
        table.add_column(cell(header), overflow="fold")
    for row in rows:
        table.add_row(*map(cell, row))
    if not table.row_count:
        warn(empty or "Nothing to show.")
        return
    console().print(table)
    if limit and table.row_count >= limit:
        warn(f"Only {limit} rows are shown. --limit 0 shows all.")
