"""What each page shows, gathered for its template. Each function takes the scope and nothing else."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from jobtrail.checks.registry import graded_history, read_registry
from jobtrail.reports import fleet
from jobtrail.reports.status import read_status
from jobtrail.reports.story import story_of
from jobtrail.schemas.errors import InputError, NotFoundError
from jobtrail.schemas.hosts import host_key
from jobtrail.schemas.jobs import CHECK_JOB_PREFIX, JobState
from jobtrail.schemas.times import BUCKET_SECONDS
from jobtrail.store import checks, listings, panels
from jobtrail.store.listings import JobFilter, Selection
from jobtrail.web import charts
from jobtrail.web.scope import Scope

Context = dict[str, Any]
PAGE_ROWS = 25
EVENT_ROWS = 100
JOBS_IN_FULL = 4
LIVE = timedelta(minutes=5)
_GRID_NODES = 2000


def job_rca(scope: Scope) -> Context:
    database, number = scope.database, scope.query.get("page", "")
    page = int(number) if number.isdecimal() and len(number) < 9 and int(number) else 1
    only, sort = JobFilter(search=scope.query.get("q", "")), scope.query.get("sort") or "-job_id"
    rows = listings.list_jobs(database, scope.select(PAGE_ROWS, (page - 1) * PAGE_ROWS), only, sort)
    # With a job or two chosen, the rows are all there is to count, which saves two queries.
    is_all = page == 1 and len(rows) < PAGE_ROWS
    users_states = (row["state"] for row in rows if not row["name"].startswith(CHECK_JOB_PREFIX))
    states = Counter(users_states if is_all and not only.search else panels.count_by_state(database, scope.select()))
    return {
        "rows": rows,
        "total": len(rows) if is_all else panels.count_jobs(database, scope.select(), only),
        "page": page,
        "page_rows": PAGE_ROWS,
        "sort": sort,
        "search": only.search,
        "states": states,
        "failed": sum(states[state] for state in fleet.FAILED_STATES),
        "stories": [story_of(database, job_id) for job_id in scope.job_ids[:JOBS_IN_FULL]],
    }


def _recent(scope: Scope, host: str = "") -> Selection | None:
    """The period that telemetry panels average over: the jobs' own, or the last minutes that have samples."""
    if scope.job_ids:
        return Selection(scope.job_ids, *panels.job_window(scope.database, scope.select()))
    newest = panels.newest_sample(scope.database, scope.select(), host)
    return Selection((), newest - LIVE, newest) if newest else None


def cluster_health(scope: Scope) -> Context:
    nodes, recent = panels.node_health(scope.database, scope.select()), _recent(scope)
    levels = panels.gpu_levels(scope.database, recent, [node["host"] for node in nodes]) if recent else []
    return {
        "nodes": nodes,
        "recent": recent,
        "levels": levels,
        "heat_map": charts.heat_map(levels) if levels else None,
        "events": listings.list_events(scope.database, scope.select(EVENT_ROWS), severities=("fault", "warning"))[::-1],
    }


def slurm(scope: Scope) -> Context:
    # For jobs, the states are those just after the last of them ended.
    as_of = (
        panels.job_window(scope.database, scope.select())[1] + timedelta(seconds=1) if scope.job_ids else scope.until
    )
    nodes = listings.list_nodes(scope.database, Selection(scope.job_ids, until=as_of))
    return {
        "nodes": nodes,
        "grid": nodes[:_GRID_NODES],
        "as_of": as_of,
        "counts": Counter(node["state"] for node in nodes),
        "changes": listings.list_node_history(scope.database, scope.select(EVENT_ROWS))[::-1],
    }


def node(scope: Scope) -> Context:
    if not scope.query.get("node"):
        raise InputError("name a node, as in /node?node=gpu-001")
    database, zone = scope.database, scope.settings.display_zone
    host = host_key(scope.query["node"], scope.settings.keep_domain)
    current, recent = listings.list_nodes(database, Selection(), [host]), _recent(scope, host)
    events = listings.list_events(database, scope.select(EVENT_ROWS), host)[::-1]
    jobs = listings.list_jobs(database, scope.select(PAGE_ROWS), JobFilter(host=host))
    if not (current or recent or events or jobs):
        raise NotFoundError(f"nothing is stored about a node named {host}")
    figures = {}
    if recent and recent.until:
        shown = (
            recent
            if scope.job_ids
            else Selection((), max(scope.since, recent.until - timedelta(hours=1)), recent.until)
        )
        step = scope.step(240, 60) if scope.job_ids else 60
        lines, peers = (
            panels.gpu_lines(database, shown, step, host=host, each=True),
            panels.gpu_lines(database, shown, step),
        )
        figures = charts.gpu_figures(lines, peers, zone, "the fleet's GPUs") if lines else {}
    return {
        "host": host,
        "checks": [
            (state, run)
            for state in read_registry(database, scope.settings, Selection(), datetime.now(UTC))
            for run in state.runs
            if run.host == host
        ],
        "current": current,
        "changes": listings.list_node_history(database, scope.select(EVENT_ROWS), [host])[::-1],
        "rows": jobs,
        "events": events,
        "recent": recent,
        "levels": panels.gpu_levels(database, recent, [host]) if recent else [],
        "peers": panels.fleet_levels(database, recent) if recent else None,
        "figures": figures,
    }


def _outcome(state: str) -> str:
    return "completed" if state == JobState.COMPLETED else "failed" if state in fleet.FAILED_STATES else "other"


def trends(scope: Scope) -> Context:
    database, step, zone = scope.database, scope.step(60, 60), scope.settings.display_zone
    outcomes, incidents = (
        panels.outcomes_over_time(database, scope.select(), step),
        fleet.list_incidents(database, scope.select()),
    )
    series = {
        "Outcomes": [(_outcome(row["state"]), row["slot"], row["attempts"]) for row in outcomes],
        "GPU-hours lost by cause": [(row["why"], row["slot"], row["lost"]) for row in outcomes],
        "Incidents by cause": [(str(one.cause), int(one.time.timestamp()) // step * step, 1) for one in incidents],
    }
    return {
        "figures": {
            title: charts.stacked_bars(points, step, (scope.since, scope.until), zone)
            for title, points in series.items()
        },
        "report": fleet.build_report(database, scope.select(10), scope.settings.keep_domain),
        "incidents": incidents[::-1][:EVENT_ROWS],
        "rows": listings.list_jobs(database, replace(scope.select(PAGE_ROWS), since=None), JobFilter(stuck=True)),
    }


def telemetry_health(scope: Scope) -> Context:
    database, step, zone = scope.database, scope.step(60, BUCKET_SECONDS), scope.settings.display_zone
    status, volumes = read_status(database, datetime.now(UTC)), panels.feed_volumes(database, scope.select(), step)
    newest = panels.newest_sample(database, scope.select())
    last_hour = Selection(scope.job_ids, max(scope.since, scope.until - timedelta(hours=1)), scope.until)
    minutes = min(scope.until - scope.since, timedelta(hours=1)) / timedelta(minutes=1)
    rates: Counter[str] = Counter()
    for feed, _, records in panels.feed_volumes(database, last_hour, 3600):
        rates[feed] += records
    return {
        "status": status,
        "in_scope": {
            feed.feed: sum(records for name, _, records in volumes if name == feed.feed) for feed in status.feeds
        },
        "rates": {feed: records / minutes for feed, records in rates.items()},
        "figures": {
            feed.title: charts.stacked_bars(
                (point for point in volumes if point[0] == feed.feed), step, (scope.since, scope.until), zone
            )
            for feed in status.feeds
        },
        "silent": panels.silent_nodes(database, scope.select(), newest) if newest else None,
        "letters": listings.list_dead_letters(database, Selection(limit=20)),
    }


def health_checks(scope: Scope) -> Context:
    selection = scope.select(EVENT_ROWS) if scope.job_ids else Selection(limit=EVENT_ROWS)
    states = read_registry(scope.database, scope.settings, selection, datetime.now(UTC))
    opened = next((state for state in states if state.check == scope.query.get("check")), None)
    return {
        "states": states,
        "opened": opened,
        "history": graded_history(scope.database, scope.settings, selection, opened) if opened else [],
        "actions": checks.read_actions(scope.database, selection)[::-1],
    }


class Page(NamedTuple):
    path: str
    title: str
    gather: Callable[[Scope], Context]

    @property
    def template(self) -> str:
        return f"{self.gather.__name__}.html"


JOB_RCA = Page("/", "Job RCA", job_rca)
CLUSTER_HEALTH = Page("/cluster", "Cluster Health", cluster_health)
SLURM = Page("/slurm", "Slurm", slurm)
TELEMETRY_HEALTH = Page("/telemetry", "Telemetry Health", telemetry_health)
NAVIGATION = (
    JOB_RCA,
    CLUSTER_HEALTH,
    SLURM,
    Page("/trends", "Trends", trends),
    Page("/checks", "Health Checks", health_checks),
    TELEMETRY_HEALTH,
)
NODE = Page("/node", "Node", node)
