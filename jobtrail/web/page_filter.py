"""The filter that every page shares: some jobs or a period, a cluster and a zone."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from urllib.parse import urlencode

from jobtrail.schemas.errors import InputError
from jobtrail.schemas.settings import Settings
from jobtrail.schemas.times import EARLIEST, read_time
from jobtrail.store import dashboards, progress
from jobtrail.store.clusters import cluster_names, in_cluster
from jobtrail.store.database import Database
from jobtrail.store.job_ids import Chosen, choose_jobs
from jobtrail.store.listings import Selection
from jobtrail.verdict.node_view import LOOK_BEHIND
from jobtrail.web.tables import Table

RANGES = {"1h": 1, "6h": 6, "24h": 24, "7d": 168, "30d": 720, "1y": 8760, "20y": 175_200}
DEFAULT_RANGE = "30d"
SHARED = ("jobIdList", "range", "from", "to", "timezone", "cluster")


@dataclass(frozen=True)
class PageFilter:
    # Already narrowed to the cluster, and to what the reader may see.
    database: Database
    settings: Settings
    chosen: Chosen
    since: datetime
    until: datetime
    path: str = ""
    query: Mapping[str, str] = field(default_factory=dict)
    # Those that the page has drawn, by id.
    tables: dict[str, Table] = field(default_factory=dict)

    @property
    def job_ids(self) -> list[int]:
        return self.chosen.job_ids

    @property
    def is_operator(self) -> bool:
        return not self.database.scope.owners

    @cached_property
    def clusters(self) -> list[str]:
        return cluster_names(self.database)

    def select(self, limit: int = 0) -> Selection:
        return Selection(self.job_ids, self.since, self.until, limit)

    def step(self, points: int, least: int = 1) -> int:
        """Seconds for each point of a chart, as a multiple of `least`."""
        return max(1, round((self.until - self.since).total_seconds() / points / least)) * least

    def link(self, path: str, **parameters: object) -> str:
        """Every link keeps the shared filter."""
        return _url(path, {name: self.query.get(name) for name in SHARED} | parameters)

    def here(self, **changes: object) -> str:
        return _url(self.path, {**self.query, **changes})


def _url(path: str, parameters: Mapping[str, object]) -> str:
    query = urlencode({name: value for name, value in parameters.items() if value}, safe=",")
    return f"{path}?{query}" if query else path


def make_filter(
    database: Database, settings: Settings, query: Mapping[str, str], path: str = "", until: datetime | None = None
) -> PageFilter:
    if (range_name := query.get("range") or DEFAULT_RANGE) not in RANGES:
        raise InputError(f"the range must be one of {', '.join(RANGES)}")
    database, settings = in_cluster(database, query.get("cluster")), settings.shown_in(query.get("timezone"))
    chosen = choose_jobs(database, [query.get("jobIdList", "")])
    if chosen.job_ids:
        # The jobs set the period, so that a time filter can never hide them.
        start, end = dashboards.job_window(database, Selection(chosen.job_ids))
        since, until = start - LOOK_BEHIND, end + settings.look_ahead
    else:
        first, last = query.get("from", "").strip(), query.get("to", "").strip()
        # The range ends at the newest event and not at the present, so that a database of old data still shows it.
        until = read_time(last, settings.display_zone, end_of_day=True) if last else until
        until = until or max(progress.feed_clock(database), EARLIEST) + timedelta(seconds=1)
        since = read_time(first, settings.display_zone) if first else until - timedelta(hours=RANGES[range_name])
        if since >= until:
            raise InputError("the period is empty: it begins after its end, or after the newest event")
    kept = {name: value for name, value in query.items() if value and (name, value) != ("range", DEFAULT_RANGE)}
    return PageFilter(database, settings, chosen, since, until, path, kept)
