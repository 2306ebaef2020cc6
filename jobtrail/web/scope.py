"""The one global filter. `jobIdList` narrows every page to those jobs' nodes and windows."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from urllib.parse import urlencode

from jobtrail.rca.node_view import LOOK_BEHIND
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.settings import Settings
from jobtrail.schemas.times import EARLIEST
from jobtrail.store import panels, progress
from jobtrail.store.database import Database
from jobtrail.store.listings import Selection, resolve_jobs

RANGES = {"1h": 1, "6h": 6, "24h": 24, "7d": 168, "30d": 720, "1y": 8760, "20y": 175_200}
DEFAULT_RANGE = "30d"


@dataclass(frozen=True)
class Scope:
    database: Database
    settings: Settings
    job_id_list: str
    job_ids: list[int]
    range_name: str
    since: datetime
    until: datetime
    # The page's own parameters, such as a search or a sort order.
    query: dict[str, str] = field(default_factory=dict)

    def select(self, limit: int = 0, offset: int = 0) -> Selection:
        return Selection(self.job_ids, self.since, self.until, limit, offset)

    def step(self, points: int, least: int = 1) -> int:
        """Seconds for each point of a chart, as a multiple of `least`."""
        return max(1, round((self.until - self.since).total_seconds() / points / least)) * least

    def link(self, path: str, **parameters: object) -> str:
        """Every link keeps the filter."""
        kept = {
            "jobIdList": self.job_id_list,
            "range": "" if self.range_name == DEFAULT_RANGE else self.range_name,
        } | parameters
        query = urlencode({name: value for name, value in kept.items() if value}, safe=",")
        return f"{path}?{query}" if query else path


def make_scope(
    database: Database,
    settings: Settings,
    job_id_list: str = "",
    range_name: str = "",
    until: datetime | None = None,
    **query: str,
) -> Scope:
    range_name = range_name or DEFAULT_RANGE
    if range_name not in RANGES:
        raise InputError(f"the range must be one of {', '.join(RANGES)}")
    # A + in a URL reads as a space, so 11+1 typed by hand arrives as "11 1".
    job_id_list = ",".join(filter(None, (part.strip().replace(" ", "+") for part in job_id_list.split(","))))
    job_ids = resolve_jobs(database, [job_id_list])
    if job_ids:
        # The jobs set the period, so that a time filter can never hide them.
        start, end = panels.job_window(database, Selection(job_ids))
        since, until = start - LOOK_BEHIND, end + timedelta(minutes=settings.look_ahead_minutes)
    else:
        # Back from the newest event and not from now, so that history reads as it did then.
        until = until or max(progress.feed_clock(database), EARLIEST) + timedelta(seconds=1)
        since = until - timedelta(hours=RANGES[range_name])
    return Scope(database, settings, job_id_list, job_ids, range_name, since, until, query)
