"""/api/v1: what the commands give, as JSON. It only reads, and it takes no SQL."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Request, Response

from jobtrail.checks.registry import read_registry
from jobtrail.recovery.advice import advise
from jobtrail.recovery.asking import stored_run
from jobtrail.reports import fleet
from jobtrail.reports.job_history import read_history, read_jobs
from jobtrail.reports.node_events import list_events
from jobtrail.reports.runs import read_run
from jobtrail.reports.status import read_status
from jobtrail.reports.timeline import attempt_records, gpu_stat_rows
from jobtrail.schemas.health import Severity
from jobtrail.schemas.hosts import host_key
from jobtrail.schemas.public import PublicCheck, publish, to_json
from jobtrail.schemas.settings import Settings
from jobtrail.schemas.times import within_range
from jobtrail.store import listings
from jobtrail.store.clusters import in_cluster
from jobtrail.store.database import Database
from jobtrail.store.job_ids import choose_jobs
from jobtrail.store.listings import JobFilter, Selection
from jobtrail.store.runs import run_rows
from jobtrail.web.guard import database_for
from jobtrail.web.render import TIMELINE_FORMATS, export_timeline

MAX_ROWS = 10_000
Time = Annotated[datetime | None, Query(description="With no offset, it is in `timezone`")]
Text = Annotated[str, Query(max_length=300)]
Visible = Annotated[Database, Depends(database_for)]


@dataclass(frozen=True)
class Asked:
    """What a listing was asked for."""

    database: Database
    selection: Selection
    unknown_jobs: str = ""

    def answer(self, value: object) -> Response:
        return json_response(value, {"Jobtrail-Unknown-Jobs": self.unknown_jobs} if self.unknown_jobs else None)


def json_response(value: object, headers: dict[str, str] | None = None) -> Response:
    return Response(to_json(value), media_type="application/json", headers=headers)


def api_router(settings: Settings) -> APIRouter:
    router = APIRouter(prefix="/api/v1")

    def period(
        request: Request, since: Time = None, until: Time = None, timezone: Text = "", cluster: Text = ""
    ) -> Asked:
        zone = settings.shown_in(timezone).display_zone
        first, last = (time and within_range(time, zone) for time in (since, until))
        return Asked(in_cluster(database_for(request), cluster), Selection((), first, last))

    def page(
        limit: Annotated[int, Query(ge=1, le=MAX_ROWS, description="The newest rows are kept")] = MAX_ROWS,
        offset: Annotated[int, Query(ge=0, le=2**31, description="How many of the newest rows to pass over")] = 0,
    ) -> Selection:
        return Selection(limit=limit, offset=offset)

    Period = Annotated[Asked, Depends(period)]
    Page = Annotated[Selection, Depends(page)]

    def of_jobs(
        asked: Period,
        job_id_list: Annotated[str, Query(alias="jobIdList", description="Job ids, as in 4711,10_[1-3]")] = "",
    ) -> Asked:
        chosen = choose_jobs(asked.database, [job_id_list])
        unknown = ", ".join(chosen.unknown[:100]) + f" and {len(chosen.unknown) - 100} more" * (
            len(chosen.unknown) > 100
        )
        return Asked(asked.database, replace(asked.selection, job_ids=chosen.job_ids), unknown)

    Unpaged = Annotated[Asked, Depends(of_jobs)]

    def paged(asked: Unpaged, rows: Page) -> Asked:
        return replace(asked, selection=replace(asked.selection, limit=rows.limit, offset=rows.offset))

    Paged = Annotated[Asked, Depends(paged)]

    def host(node: str) -> str:
        return host_key(node, settings.keep_domain)

    @router.get("/jobs")
    def jobs(
        asked: Paged,
        node: Text = "",
        user: Text = "",
        account: Text = "",
        partition: Text = "",
        state: Text = "",
        blame: Text = "",
        cause: Text = "",
        stalled: bool = False,
        stuck: bool = False,
    ) -> Response:
        """As `jobtrail jobs --json`."""
        only = JobFilter(host(node), user, account, partition, state, blame, cause, stalled=stalled, stuck=stuck)
        return asked.answer(listings.list_jobs(asked.database, asked.selection, only))

    @router.get("/jobs/{job}")
    def explain(database: Visible, job: str, cluster: str | None = None) -> Response:
        """As `jobtrail explain --json`."""
        return json_response(attempt_records(read_jobs(database, job, cluster)))

    @router.get("/jobs/{job}/gpu-stats")
    def gpu_stats(database: Visible, job: str, cluster: str | None = None) -> Response:
        """As `jobtrail gpu-stats --json`."""
        return json_response(gpu_stat_rows(read_history(database, job, cluster)))

    @router.get("/jobs/{job}/timeline")
    def timeline(
        database: Visible,
        job: str,
        kind: Annotated[Literal["md", "html", "json", "csv", "perfetto"], Query(alias="format")] = "json",
        timezone: Text = "",
        cluster: str | None = None,
    ) -> Response:
        """As `jobtrail timeline`."""
        history, (media_type, ending) = read_history(database, job, cluster), TIMELINE_FORMATS[kind]
        download = {"Content-Disposition": f'attachment; filename="job-{history[0].attempt.job_id}.{ending}"'}
        text = export_timeline(database, settings.shown_in(timezone), history, kind)
        return Response(text, media_type=media_type, headers=download)

    @router.get("/jobs/{job}/run")
    def run(database: Visible, job: str, cluster: str | None = None) -> Response:
        """As `jobtrail explain --run --json`."""
        return json_response(read_run(database, job, cluster))

    @router.get("/jobs/{job}/retry")
    def should_retry(database: Visible, job: str, cluster: str | None = None) -> Response:
        """As `jobtrail should-retry --json`."""
        return json_response(advise(stored_run(database, settings, job, cluster)))

    @router.get("/runs")
    def runs(asked: Paged, user: Text = "", singles: Annotated[bool, Query(alias="all")] = False) -> Response:
        """As `jobtrail runs --json`."""
        return asked.answer(run_rows(asked.database, asked.selection, user, singles).fetch()[::-1])

    @router.get("/nodes")
    def nodes(asked: Paged, node: Text = "", history: bool = False) -> Response:
        """As `jobtrail nodes --json`."""
        listing = listings.list_node_history if history else listings.list_nodes
        return asked.answer(listing(asked.database, asked.selection, [host(node)] * bool(node)))

    @router.get("/events")
    def events(asked: Paged, node: Text = "", severity: Annotated[list[Severity] | None, Query()] = None) -> Response:
        """As `jobtrail events --json`."""
        return asked.answer(list_events(asked.database, asked.selection, host(node), severity or ()))

    @router.get("/incidents")
    def incidents(asked: Paged) -> Response:
        """As `jobtrail incidents --json`."""
        return asked.answer(fleet.list_incidents(asked.database, asked.selection))

    @router.get("/report")
    def report(asked: Unpaged, by: Text = "") -> Response:
        """As `jobtrail report --json`."""
        return asked.answer(fleet.build_report(asked.database, asked.selection, settings.keep_domain, by or None))

    @router.get("/dead-letters")
    def dead_letters(asked: Period, rows: Page) -> Response:
        """As `jobtrail dead-letters --json`."""
        return json_response(listings.dead_letter_rows(asked.database, asked.selection).fetch(rows.limit, rows.offset))

    @router.get("/checks")
    def checks(asked: Unpaged) -> Response:
        """As `jobtrail checks --json`."""
        states = read_registry(asked.database, settings, asked.selection, datetime.now(UTC))
        return asked.answer(publish(states, list[PublicCheck]))

    @router.get("/status")
    def status(database: Visible) -> Response:
        """As `jobtrail status --json`."""
        return json_response(read_status(database, datetime.now(UTC)))

    return router
