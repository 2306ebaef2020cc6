"""/api/v1: what the commands give, as JSON. It only reads, and it takes no SQL."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Annotated, Literal

import msgspec
from fastapi import APIRouter, Depends, Query, Response
from pydantic import AwareDatetime

from jobtrail.checks.registry import read_registry, summary_rows
from jobtrail.reports import fleet
from jobtrail.reports.status import read_status
from jobtrail.reports.story import read_story
from jobtrail.reports.timeline import attempt_records, gpu_stat_rows
from jobtrail.schemas.health import Severity
from jobtrail.schemas.hosts import host_key
from jobtrail.schemas.settings import Settings, zone_named
from jobtrail.store import listings
from jobtrail.store.database import Database
from jobtrail.store.listings import JobFilter, Selection
from jobtrail.web.render import TIMELINE_FORMATS, export_timeline

MAX_ROWS = 10_000
Time = Annotated[AwareDatetime | None, Query(gt=datetime(1971, 1, 1, tzinfo=UTC), lt=datetime(2200, 1, 1, tzinfo=UTC))]
Text = Annotated[str, Query(max_length=300)]


def json_response(value: object) -> Response:
    return Response(msgspec.json.encode(value), media_type="application/json")


def api_router(database: Database, settings: Settings) -> APIRouter:
    router = APIRouter(prefix="/api/v1")

    def period(since: Time = None, until: Time = None) -> Selection:
        return Selection((), since, until)

    def page(
        limit: Annotated[int, Query(ge=1, le=MAX_ROWS, description="The newest rows are kept")] = MAX_ROWS,
        offset: Annotated[int, Query(ge=0, le=2**31, description="How many of the newest rows to pass over")] = 0,
    ) -> Selection:
        return Selection(limit=limit, offset=offset)

    Period = Annotated[Selection, Depends(period)]
    Page = Annotated[Selection, Depends(page)]

    def of_jobs(
        within: Period,
        job_id_list: Annotated[str, Query(alias="jobIdList", description="Job ids, separated by commas")] = "",
    ) -> Selection:
        return replace(within, job_ids=listings.resolve_jobs(database, [job_id_list]))

    Unpaged = Annotated[Selection, Depends(of_jobs)]

    def selection(unpaged: Unpaged, rows: Page) -> Selection:
        return replace(unpaged, limit=rows.limit, offset=rows.offset)

    Selected = Annotated[Selection, Depends(selection)]

    def host(node: str) -> str:
        return host_key(node, settings.keep_domain)

    @router.get("/jobs")
    def jobs(
        selected: Selected,
        node: Text = "",
        user: Text = "",
        state: Text = "",
        cause: Text = "",
        stalled: bool = False,
        stuck: bool = False,
    ) -> Response:
        """As `jobtrail jobs --json`."""
        return json_response(
            listings.latest_jobs(database, selected, JobFilter(host(node), user, state, cause, "", stalled, stuck))
        )

    @router.get("/jobs/{job}")
    def explain(job: str, cluster: str | None = None) -> Response:
        """As `jobtrail explain --json`."""
        return json_response(attempt_records(read_story(database, job, cluster)))

    @router.get("/jobs/{job}/gpu-stats")
    def gpu_stats(job: str, cluster: str | None = None) -> Response:
        """As `jobtrail gpu-stats --json`."""
        return json_response(gpu_stat_rows(read_story(database, job, cluster)))

    @router.get("/jobs/{job}/timeline")
    def timeline(
        job: str,
        kind: Annotated[Literal["md", "html", "json", "csv", "perfetto"], Query(alias="format")] = "json",
        timezone: Text = "",
        cluster: str | None = None,
    ) -> Response:
        """As `jobtrail timeline`."""
        story, (media_type, ending) = read_story(database, job, cluster), TIMELINE_FORMATS[kind]
        shown = settings.model_copy(update={"display_timezone": zone_named(timezone).key}) if timezone else settings
        download = {"Content-Disposition": f'attachment; filename="job-{story[0].attempt.job_id}.{ending}"'}
        return Response(export_timeline(database, shown, story, kind), media_type=media_type, headers=download)

    @router.get("/nodes")
    def nodes(selected: Selected, node: Text = "", history: bool = False) -> Response:
        """As `jobtrail nodes --json`."""
        return json_response(
            (listings.list_node_history if history else listings.list_nodes)(
                database, selected, [host(node)] * bool(node)
            )
        )

    @router.get("/events")
    def events(
        selected: Selected, node: Text = "", severity: Annotated[list[Severity] | None, Query()] = None
    ) -> Response:
        """As `jobtrail events --json`."""
        return json_response(listings.list_events(database, selected, host(node), severity or ()))

    @router.get("/incidents")
    def incidents(selected: Selected) -> Response:
        """As `jobtrail incidents --json`."""
        return json_response(fleet.list_incidents(database, selected))

    @router.get("/report")
    def report(selected: Unpaged) -> Response:
        """As `jobtrail report --json`."""
        return json_response(fleet.build_report(database, replace(selected, limit=MAX_ROWS), settings.keep_domain))

    @router.get("/dead-letters")
    def dead_letters(within: Period, rows: Page) -> Response:
        """As `jobtrail dead-letters --json`."""
        return json_response(
            listings.list_dead_letters(database, replace(within, limit=rows.limit, offset=rows.offset))
        )

    @router.get("/checks")
    def checks(selected: Unpaged) -> Response:
        """As `jobtrail checks --json`."""
        return json_response(summary_rows(read_registry(database, settings, selected, datetime.now(UTC))))

    @router.get("/status")
    def status() -> Response:
        """As `jobtrail status --json`."""
        return json_response(read_status(database, datetime.now(UTC)))

    return router
