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
import msgspec
from markupsafe import Markup

from jobtrail.reports import exports
from jobtrail.reports.story import Chapter
from jobtrail.reports.timeline import entries, headline
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.hosts import fold_hosts
from jobtrail.schemas.settings import Settings
from jobtrail.schemas.times import spell_duration
from jobtrail.schemas.verdicts import FEED_WORDS
from jobtrail.store.database import Database
from jobtrail.web import charts
from jobtrail.web.pages import NAVIGATION, Page
from jobtrail.web.scope import RANGES, Scope, make_scope

STATIC = Path(__file__).with_name("static")
ASSETS = {
    "app.css": STATIC / "app.css",
    "app.js": STATIC / "app.js",
    "plotly.min.js": Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js"))),
}
# plotly.js styles its charts inline.
POLICY = "default-src 'none'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; base-uri 'none'; script-src {}"
# format -> (media type, file ending)
TIMELINE_FORMATS = {
    "md": ("text/markdown", "md"),
    "html": ("text/html", "html"),
    "json": ("application/json", "json"),
    "csv": ("text/csv", "csv"),
    "perfetto": ("application/json", "trace.json"),
}


def _moment(value: datetime | str) -> datetime:
    return datetime.fromisoformat(value) if isinstance(value, str) else value


@jinja2.pass_context
def _when(context: Any, value: datetime | str | None, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    return _moment(value).astimezone(context["zone"]).strftime(pattern) if value else ""


def _number(value: float | None, digits: int = 0) -> str:
    return "" if value is None else f"{value:,.{digits}f}"


def _lasted(start: datetime | str | None, end: datetime | str | None) -> str:
    return spell_duration(_moment(end) - _moment(start)) if start and end else ""


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("jobtrail.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "when": _when,
    "number": _number,
    "hosts": fold_hosts,
    "headline": headline,
    "lasted": _lasted,
    "entries": entries,
}
_TEMPLATES.filters |= {
    "json": lambda value: msgspec.json.encode(value).decode(),
    "seconds": lambda value: spell_duration(timedelta(seconds=value)),
}
_TEMPLATES.globals |= {
    "navigation": NAVIGATION,
    "ranges": RANGES,
    "charts": charts,
    "feed_words": FEED_WORDS,
    "timeline_formats": TIMELINE_FORMATS,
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


def render(template: str, title: str, scope: Scope, *, standalone: bool = False, path: str = "", **context: Any) -> str:
    common = {"scope": scope, "zone": scope.settings.display_zone, "title": title, "path": path}
    return _TEMPLATES.get_template(template).render(inlined=_inlined() if standalone else None, **common, **context)


def render_page(page: Page, scope: Scope, *, standalone: bool = False) -> str:
    return render(page.template, page.title, scope, standalone=standalone, path=page.path, **page.gather(scope))


def export_timeline(database: Database, settings: Settings, story: Sequence[Chapter], kind: str) -> str:
    if kind not in TIMELINE_FORMATS:
        raise InputError(f"unknown timeline format {kind[:20]!r}: choose from {', '.join(TIMELINE_FORMATS)}")
    zone: tzinfo = settings.display_zone
    if kind != "html":
        return {
            "md": exports.as_markdown,
            "json": exports.as_json,
            "csv": exports.as_csv,
            "perfetto": exports.as_perfetto,
        }[kind](story, zone)
    last = story[-1].attempt
    return render(
        "post_mortem.html",
        f"Job {last.label}",
        make_scope(database, settings, str(last.job_id)),
        standalone=True,
        story=story,
    )
