"""The evidence pack: the report, self-contained pages, and screenshots where there is a browser."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from msgspec import Struct

from jobtrail.readiness.criteria import Criterion, Review, criterion
from jobtrail.reports.exports import markdown_text
from jobtrail.schemas.public import to_json
from jobtrail.schemas.settings import Settings
from jobtrail.store.database import Database
from jobtrail.web import pages
from jobtrail.web.page_filter import make_filter
from jobtrail.web.render import export_timeline, render_page

_BASELINE_PAGES = {
    "baseline-job-rca.html": pages.JOB_RCA,
    "baseline-slurm.html": pages.SLURM,
    "baseline-telemetry-health.html": pages.TELEMETRY_HEALTH,
}
_BROWSERS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome", "microsoft-edge")
_BROWSER_OPTIONS = (
    "--disable-gpu",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)


class ReviewReport(Struct):
    """What `validate --json` gives."""

    passed: bool
    criteria: Sequence[Criterion]


def baseline_pages(database: Database, settings: Settings, until: datetime | None = None) -> dict[str, str]:
    """The pages that show the idle cluster, as HTML by file name."""
    page_filter = make_filter(database, settings, {}, until=until)
    return {name: render_page(page, page_filter, standalone=True) for name, page in _BASELINE_PAGES.items()}


def archive(folder: Path, review: Review, baseline: dict[str, str] | None) -> Criterion:
    """`baseline` holds pages taken before the jobs were submitted. Without it they are drawn for that time now."""
    name = "Idle-baseline snapshots are archived"
    files = dict(baseline or baseline_pages(review.database, review.settings, review.baseline_time))
    pictures = list(files)
    for history in filter(None, review.histories):
        files[f"job-{history[0].attempt.job_id}.html"] = export_timeline(
            review.database, review.settings, history, "html"
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file_name, html in files.items():
            (folder / file_name).write_text(html, encoding="utf-8")
    except OSError as error:
        return criterion(
            10, name, "", [(f"cannot write to {folder}: {error.strerror}", "Give another folder with --out")]
        )
    taken = sum(_screenshot(folder / file_name) for file_name in pictures)
    how = "taken before the jobs" if baseline else "drawn afterwards for the time before the jobs"
    return criterion(10, name, f"{len(pictures)} pages {how}, and {taken or 'no'} screenshots, in {folder}", [])


def _screenshot(page: Path) -> bool:
    browser, picture = next(filter(None, map(shutil.which, _BROWSERS)), None), page.with_suffix(".png").resolve()
    picture.unlink(missing_ok=True)
    if browser is None:
        return False
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        options = [
            "--headless",
            *_BROWSER_OPTIONS,
            f"--user-data-dir={profile}",
            "--window-size=1400,1400",
            f"--screenshot={picture}",
        ]
        # Chromium will not start as root with its sandbox on.
        options += ["--no-sandbox"] if os.geteuid() == 0 else []
        try:
            subprocess.run([browser, *options, page.resolve().as_uri()], capture_output=True, timeout=60, check=False)
        except subprocess.TimeoutExpired:
            return False
    return picture.exists()


def report(criteria: Sequence[Criterion]) -> ReviewReport:
    return ReviewReport(all(one.passed for one in criteria), criteria)


def write_report(folder: Path, criteria: Sequence[Criterion]) -> None:
    lines = [
        f"# Operational readiness: {'passed' if report(criteria).passed else 'failed'}",
        "",
        "| | Criterion | Result | Seen | Fix |",
        "|---|---|---|---|---|",
    ]
    for one in criteria:
        lines.append(
            f"| {' | '.join(map(markdown_text, (one.id, one.name, 'pass' if one.passed else 'FAIL', one.detail, one.fix)))} |"
        )
    lines += [f"\n**Warning:** {markdown_text(one.warning)}" for one in criteria if one.warning]
    (folder / "report.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
    (folder / "report.json").write_bytes(to_json(report(criteria), indent=True))
