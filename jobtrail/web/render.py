"""Pages as HTML: served, or as one self-contained file."""

import base64
import hashlib
from collections.abc import Sequence
from datetime import datetime, timedelta, tzinfo
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import jinja2
import orjson
from ClusterShell.RangeSet import RangeSet
from markupsafe import Markup, escape

from jobtrail.reports import exports, runs, steps
from jobtrail.reports.documents import Document
from jobtrail.reports.judged_attempts import (
    JudgedAttempt,
    file_place,
    first_place,
    headline,
    loss_words,
    main_attempt,
    retry_words,
    split_jobs,
)
from jobtrail.reports.timeline import entries
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.hosts import fold_hosts
from jobtrail.schemas.patterns import linear
from jobtrail.schemas.settings import Settings
from jobtrail.schemas.text import cell_text, printable
from jobtrail.schemas.times import spell_duration
from jobtrail.schemas.verdicts import FEED_WORDS, AttemptResult, CheckStatus
from jobtrail.store.database import Database
from jobtrail.web import charts, gpu_charts, tables
from jobtrail.web.page_filter import DEFAULT_RANGE, RANGES, SHARED, PageFilter, make_filter
from jobtrail.web.pages import NAVIGATION, USERS_NAVIGATION, Page

STATIC = Path(__file__).with_name("static")
ASSETS = {
    "app.css": STATIC / "app.css",
    "app.js": STATIC / "app.js",
    "plotly.min.js": Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js"))),
}
# The Content Security Policy. It allows inline styles because plotly.js styles its charts that way.
POLICY = "default-src 'none'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; base-uri 'none'; script-src {}"
# Each format's media type and file ending.
TIMELINE_FORMATS = {
    "md": ("text/markdown", "md"),
    "html": ("text/html", "html"),
    "json": ("application/json", "json"),
    "csv": ("text/csv", "csv"),
    "perfetto": ("application/json", "trace.json"),
}


@jinja2.pass_context
def _when(context: Any, value: datetime | None, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    return value.astimezone(context["zone"]).strftime(pattern) if value else ""


def _number(value: float | None, digits: int = 0) -> str:
    return "" if value is None else f"{value:,.{digits}f}"


def _lasted(start: datetime | None, end: datetime | None) -> str:
    return spell_duration(end - start) if start and end else ""


def _daily_rows(result: AttemptResult) -> list[dict[str, str]]:
    """One for each node, with the quiet ones last."""
    by_node: dict[str, dict[str, str]] = {}
    for check in result.daily_checks:
        by_node.setdefault(check.node, {"node": check.node})[check.program] = check.status
    return sorted(by_node.values(), key=lambda row: list(row.values()).count(CheckStatus.QUIET))


def _rank_rows(result: AttemptResult) -> list[tuple[str, str]]:
    """The ranks that reported each error, the weightiest first."""
    ranks: dict[str, list[str]] = {}
    for item in sorted(result.evidence, key=lambda item: item.weight):
        if item.process_rank is not None:
            ranks.setdefault(item.summary, []).append(str(item.process_rank))
    return [(str(RangeSet.fromlist(own)), summary) for summary, own in ranks.items()]


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("jobtrail.web"),
    autoescape=True,
    # Escaping takes care of markup, and this of control characters.
    finalize=lambda value: printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "when": _when,
    "number": _number,
    "hosts": fold_hosts,
    "step_outcome": steps.outcome,
    "daily_rows": _daily_rows,
    "rank_rows": _rank_rows,
    "slug": lambda text: linear(r"[^A-Za-z0-9]+").sub("-", text),
    "headline": headline,
    "loss_words": loss_words,
    "retry_words": retry_words,
    "first_place": first_place,
    "file_place": file_place,
    "main_attempt": main_attempt,
    "split_jobs": split_jobs,
    "cell_text": cell_text,
    "lasted": _lasted,
    "entries": entries,
    "findings": runs.findings,
}
_TEMPLATES.filters |= {
    "json": lambda value: escape(orjson.dumps(value).decode()),
    "seconds": lambda value: spell_duration(timedelta(seconds=value)),
}
_TEMPLATES.globals |= {
    "ranges": RANGES,
    "charts": charts,
    "kind_words": runs.KIND_WORDS,
    "feed_words": FEED_WORDS,
    "timeline_formats": TIMELINE_FORMATS,
    "gpu_charts": gpu_charts,
    "open_table": tables.open_table,
    "PAGE_ROWS": tables.PAGE_ROWS,
    "DEFAULT_RANGE": DEFAULT_RANGE,
    "SHARED": SHARED,
}


@cache
def _inlined() -> dict[str, Any]:
    scripts = [ASSETS[name].read_text(encoding="utf-8") for name in ("plotly.min.js", "app.js")]
    hashes = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts)
    return {
        "scripts": list(map(Markup, scripts)),
        "style": Markup(ASSETS["app.css"].read_text(encoding="utf-8")),
        "policy": POLICY.format(" ".join(f"'sha256-{digest}'" for digest in hashes)),
    }


def render(template: str, title: str, page_filter: PageFilter, *, standalone: bool = False, **context: Any) -> str:
    common = {"page_filter": page_filter, "zone": page_filter.settings.display_zone, "title": title}
    context["navigation"] = NAVIGATION if page_filter.is_operator else USERS_NAVIGATION
    return _TEMPLATES.get_template(template).render(inlined=_inlined() if standalone else None, **common, **context)


def render_page(page: Page, page_filter: PageFilter, *, standalone: bool = False) -> str:
    return render(page.template, page.title, page_filter, standalone=standalone, **page.gather(page_filter))


def render_document(document: Document) -> str:
    style = Markup(ASSETS["app.css"].read_text(encoding="utf-8"))
    return _TEMPLATES.get_template("document.html").render(document=document, style=style)


def export_timeline(database: Database, settings: Settings, history: Sequence[JudgedAttempt], kind: str) -> str:
    if kind not in TIMELINE_FORMATS:
        raise InputError(f"unknown timeline format {kind[:20]!r}: choose from {', '.join(TIMELINE_FORMATS)}")
    zone: tzinfo = settings.display_zone
    if kind != "html":
        return {
            "md": exports.as_markdown,
            "json": exports.as_json,
            "csv": exports.as_csv,
            "perfetto": exports.as_perfetto,
        }[kind](history, zone)
    last = history[-1].attempt
    return render(
        "post_mortem.html",
        f"Job {last.label}",
        make_filter(database, settings, {"jobIdList": last.label}),
        standalone=True,
        history=history,
    )
