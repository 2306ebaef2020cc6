"""Keeps job names, reasons and log lines as text in places that would otherwise act on them."""

import csv
import io
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, tzinfo
from typing import TypeVar

from jobtrail.schemas.patterns import linear

T = TypeVar("T")

# Control characters, and the marks that reorder the text around them.
_UNPRINTABLE = (*range(0x20), *range(0x7F, 0xA0), *range(0x2028, 0x202F), *range(0x2066, 0x206A))
_ESCAPES = {code: chr(code).encode("unicode_escape").decode() for code in _UNPRINTABLE}
# rsyslog writes the escape character as #033.
_TERMINAL_CODES = r"\x1b(?:\[[0-9;?]*[ -/]*[@-~]|\][^\x07\x1b]*\x07|[()][A-Z])|#033\[[0-9;]*m"


def undecorated(text: str) -> str:
    """Without a terminal's colours, and with ordinary spaces where a web page or a mail program put no-break ones."""
    if "\x1b" in text or "#033" in text:
        text = linear(_TERMINAL_CODES).sub("", text)
    return text.replace("\xa0", " ")


def printable(text: str) -> str:
    """For a terminal or a line of Markdown: escape sequences and line breaks are shown and not obeyed."""
    return text if text.isprintable() else text.translate(_ESCAPES)


def in_natural_order(text: str) -> str:
    """A key that sorts `n2` before `n10`."""
    return linear(r"\d+").sub(lambda number: number[0].zfill(20), text)


def small_number(text: str | None, digits: int = 9) -> int | None:
    """None for anything but a whole number of at most so many digits. Nine always fit a 32-bit column."""
    return int(text) if text and text.isdecimal() and len(text) <= digits else None


def cell_text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.1f}" if abs(value) >= 10 or value == 0 else f"{value:.2f}"
    return "" if value is None else printable(str(value))


def spreadsheet_cell(value: T) -> T | str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def as_csv_text(headings: Sequence[str], rows: Iterable[Iterable[object]], zone: tzinfo = UTC) -> str:
    """A CSV is also read in terminals, so its control characters are spelled out."""

    def cell(value: object) -> object:
        if isinstance(value, datetime):
            return value.astimezone(zone).isoformat()
        text = " ".join(map(str, value)) if isinstance(value, list | tuple) else value
        return printable(spreadsheet_cell(text)) if isinstance(text, str) else text

    text = io.StringIO()
    csv.writer(text).writerows((headings, *(map(cell, row) for row in rows)))
    return text.getvalue()
