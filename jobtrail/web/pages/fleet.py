"""The pages about the fleet as a whole: its trends, its checks and its feeds."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from jobtrail.checks.registry import read_registry
from jobtrail.reports import fleet
from jobtrail.reports.status import read_status
from jobtrail.schemas.jobs import JobState
from jobtrail.schemas.times import BUCKET_SECONDS, bucket_of, bucket_start
from jobtrail.store import checks, listings, over_time
from jobtrail.store.fleet import Outcome, read_outcomes
from jobtrail.store.listings import JobFilter, Selection
from jobtrail.web import charts
from jobtrail.web.page_filter import PageFilter


def _outcome(one: Outcome) -> str:
    if one.last_step_failed or one.state in fleet.FAILED_STATES:
        return "failed"
    return "completed" if one.state == JobState.COMPLETED else "other"


def trends(page_filter: PageFilter) -> dict[str, Any]:
    database, selection, step = page_filter.database, page_filter.select(), page_filter.step(30, 60)
    # The engine plans a query on one core, so the small ones are asked beside the large one.
    with ThreadPoolExecutor() as reads:
        reading = reads.submit(read_outcomes, database, selection, step=step)
        hits = fleet.read_hits(database, selection)
        offenders = fleet.repeat_offenders(database, selection, page_filter.settings.keep_domain, hits)
    outcomes, incidents = reading.result(), fleet.incidents_among(hits, selection)
    report = fleet.totals(outcomes)
    report.repeat_offenders = offenders
    series: dict[str, list[tuple[str, int, float]]] = {
        "Outcomes": [(_outcome(row), row.slot, row.attempts) for row in outcomes],
        "GPU-hours lost by cause": [(row.cause, row.slot, row.gpu_hours_lost) for row in outcomes],
        "Incidents by cause": [(str(one.cause), int(one.time.timestamp()) // step * step, 1) for one in incidents],
    }
    period, zone = (page_filter.since, page_filter.until), page_filter.settings.display_zone
    return {
        "figures": {title: charts.stacked_bars(points, step, period, zone) for title, points in series.items()},
        "report": report,
        "incidents": incidents[::-1],
        "rows": listings.job_rows(database, replace(selection, since=None), JobFilter(stuck=True)),
    }


def telemetry_health(page_filter: PageFilter) -> dict[str, Any]:
    database, step, now = page_filter.database, page_filter.step(60, BUCKET_SECONDS), datetime.now(UTC)
    status, volumes = read_status(database, now), over_time.feed_volumes(database, page_filter.select(), step)
    rates: Counter[str] = Counter()
    # The hour is cut to whole buckets, since samples and lines are counted by those.
    since = bucket_start(bucket_of(now - timedelta(hours=1)) + BUCKET_SECONDS)
    for feed, _, records in over_time.feed_volumes(database, Selection((), since + timedelta(seconds=1), now), 3600):
        rates[feed] += records
    period, zone = (page_filter.since, page_filter.until), page_filter.settings.display_zone
    own = {feed.feed: [point for point in volumes if point.feed == feed.feed] for feed in status.feeds}
    return {
        "status": status,
        "in_scope": {feed: sum(point.records for point in points) for feed, points in own.items()},
        "rates": {feed: records / ((now - since) / timedelta(minutes=1)) for feed, records in rates.items()},
        "figures": {feed.title: charts.stacked_bars(own[feed.feed], step, period, zone) for feed in status.feeds},
        "letters": replace(
            listings.dead_letter_rows(database, Selection()), order="sent DESC, origin, partition, position DESC"
        ),
    }


def health_checks(page_filter: PageFilter) -> dict[str, Any]:
    is_narrowed = page_filter.query.keys() & {"jobIdList", "from", "to"}
    database, selection = page_filter.database, page_filter.select() if is_narrowed else Selection()
    states = read_registry(database, page_filter.settings, selection, datetime.now(UTC))
    opened = next((state for state in states if state.check == page_filter.query.get("check")), None)
    overdue = {(run.cluster, run.host) for state in states for run in state.runs if run.time < state.fresh_since}
    named = {host for cluster, host in overdue if cluster}
    return {
        "states": states,
        "overdue": sum(bool(cluster) or host not in named for cluster, host in overdue),
        "opened": opened,
        "history": checks.run_history(database, selection, opened.check) if opened else [],
        "actions": checks.read_actions(database, selection)[::-1],
    }
