"""Keeps job names, reasons and log lines as text in places that would otherwise act on them."""

import re
from typing import TypeVar

T = TypeVar("T")

# Control characters, and the marks that reorder the text around them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """For a terminal or a line of Markdown: escape sequences and line breaks are shown and not obeyed."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def spreadsheet_cell(value: T) -> T | str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
