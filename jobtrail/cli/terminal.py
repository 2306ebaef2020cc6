"""Output for people and for scripts. Users' text is always printed as text, never as markup or escapes."""

import sys
from collections.abc import Iterable, Sequence
from datetime import datetime, tzinfo
from itertools import zip_longest

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from jobtrail.schemas.public import to_json
from jobtrail.schemas.text import cell_text, printable

_GAP = "  "
# A longer word, such as a path, may be broken to keep a table's columns.
_LONGEST_WORD = 24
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
    sys.stdout.buffer.write(to_json(value, indent=True))


def clock(moment: datetime | None, zone: tzinfo, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    return moment.astimezone(zone).strftime(pattern) if moment else ""


def cell(value: object) -> Text:
    if isinstance(value, Text):
        return value
    text = cell_text(value)
    return Text(text, _STYLES.get(text, ""))


def print_labelled(sections: Iterable[tuple[str, Sequence[str | Text]]]) -> None:
    """Each label beside its lines. One with no lines is left out."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, lines in sections:
        for position, line in enumerate(lines):
            grid.add_row(f"  {label}" if position == 0 else "", cell(line))
    for rendered in console().render_lines(grid, pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in rendered))
        text.rstrip()
        console().print(text)


def print_table(
    headers: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    empty: str = "",
    limit: int = 0,
    clusters: Sequence[str] = (),
) -> None:
    """`clusters` has each row's, and is shown where they differ."""
    if len(set(clusters) - {""}) > 1:
        headers, rows = ("Cluster", *headers), ((cluster, *row) for cluster, row in zip(clusters, rows, strict=True))
    heads, cells = list(map(cell, headers)), [list(map(cell, row)) for row in rows]
    if not cells:
        warn(empty or "Nothing to show.")
        return
    out = console()
    widths = _column_widths([heads, *cells], out.width) if sys.stdout.isatty() else [None] * len(heads)
    if widths:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for head, width in zip(heads, widths, strict=False):
            table.add_column(head, overflow="fold", width=width)
        for row in cells:
            table.add_row(*row)
        out.print(table)
    else:
        for row in cells:
            out.print(_labelled_row(heads, row, out.width), overflow="fold")
    if limit and len(cells) >= limit:
        warn(f"Only {limit} rows are shown. --limit 0 shows all.")


def _column_widths(rows: list[list[Text]], screen: int) -> Sequence[int | None]:
    """Widths that fit the screen and break no ordinary word, or none if it is too narrow for that."""
    columns = [[text.plain for text in column if text] for column in zip_longest(*rows)]
    full = [max(map(cell_len, column), default=0) for column in columns]
    room = screen - len(_GAP) * (len(columns) - 1)
    if sum(full) <= room:
        return [None] * len(columns)
    words = ([word for text in column for word in text.split()] for column in columns)
    widths = [min(max(map(cell_len, column), default=1), _LONGEST_WORD) for column in words]
    if sum(widths) > room:
        return []
    for _ in range(room - sum(widths)):
        _, narrowest = min((width, at) for at, width in enumerate(widths) if width < full[at])
        widths[narrowest] += 1
    return widths


def _labelled_row(heads: list[Text], row: list[Text], screen: int) -> Text:
    """Each value after its heading, on as few lines as it takes."""
    lines = [Text()]
    for head, value in zip(heads, row, strict=False):
        if value:
            pair = Text.assemble((f"{head.plain}: " if head else "", "dim"), value)
            if lines[-1] and lines[-1].cell_len + len(_GAP) + pair.cell_len > screen:
                lines.append(Text(_GAP))
            lines[-1].append(_GAP if lines[-1] else "").append(pair)
    return Text("\n").join(lines)
