"""The routes: pages, the API, and the endpoints for Prometheus and orchestrators."""

from collections.abc import Callable
from datetime import UTC, datetime
from importlib.metadata import version

import orjson
from fastapi import FastAPI, Request, Response
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from jobtrail.reports.job_history import read_history
from jobtrail.reports.status import read_status
from jobtrail.schemas.errors import ForbiddenError, InputError, NotFoundError, StoreError
from jobtrail.schemas.settings import Settings
from jobtrail.store import progress
from jobtrail.store.database import Database
from jobtrail.store.job_ids import Chosen
from jobtrail.web import gpu_charts, pages
from jobtrail.web.api import api_router
from jobtrail.web.guard import database_for, guard
from jobtrail.web.metrics import exposition
from jobtrail.web.page_filter import PageFilter, make_filter
from jobtrail.web.render import ASSETS, render, render_page

_STATUS_CODES = {InputError: 400, ForbiddenError: 403, NotFoundError: 404, StoreError: 503}
_MAX_PARAMETERS, _MAX_LENGTH = 100, 1000


def create_app(
    database: Database, settings: Settings, problems: Callable[[], list[str]] = list, *, with_pages: bool = True
) -> FastAPI:
    """`problems` says why this process is not doing its work, if it is not."""
    # FastAPI's own documentation pages load their scripts from the internet.
    app = FastAPI(title="jobtrail", version=version("jobtrail"), docs_url=None, redoc_url=None)
    app.add_middleware(GZipMiddleware, compresslevel=3)
    guard(app, database, settings.web)
    _add_probes(app, database, problems)
    if with_pages:
        app.include_router(api_router(settings))
        _add_pages(app, settings)

    def explain_error(request: Request, error: Exception) -> Response:
        code = next(code for kind, code in _STATUS_CODES.items() if isinstance(error, kind))
        if "text/html" not in request.headers.get("accept", "") or request.url.path.startswith("/api/"):
            return JSONResponse({"detail": str(error)}, code)
        now = datetime.now(UTC)
        query = dict(request.query_params)
        page_filter = PageFilter(database_for(request), settings, Chosen([], [], []), now, now, request.url.path, query)
        return HTMLResponse(render("error.html", "Nothing to show", page_filter, message=str(error)), code)

    for kind in _STATUS_CODES:
        app.add_exception_handler(kind, explain_error)
    if with_pages:
        app.add_exception_handler(404, lambda request, _: explain_error(request, NotFoundError("Not Found")))
    return app


def _add_probes(app: FastAPI, database: Database, problems: Callable[[], list[str]]) -> None:
    @app.get("/healthz", response_class=PlainTextResponse)
    async def healthz() -> str:
        """The process is alive."""
        return "ok\n"

    @app.get("/readyz")
    def readyz() -> Response:
        """200 if the database answers and nothing is paused. Otherwise 503, with the reasons."""
        found = problems()
        try:
            progress.feed_clock(database)
        except StoreError as error:
            found.append(str(error))
        return PlainTextResponse("\n".join(found or ["ok"]) + "\n", 503 if found else 200)

    @app.get("/metrics")
    def metrics(request: Request) -> Response:
        """Telemetry Health for Prometheus."""
        return Response(
            exposition(read_status(database_for(request), datetime.now(UTC))), media_type=CONTENT_TYPE_LATEST
        )


def _add_pages(app: FastAPI, settings: Settings) -> None:
    def route(page: pages.Page) -> Callable[[Request], Response]:
        def show(request: Request) -> Response:
            query = dict(request.query_params)
            if len(query) > _MAX_PARAMETERS or any(
                len(text) > _MAX_LENGTH for name, text in query.items() if name != "jobIdList"
            ):
                raise InputError(
                    f"a page takes at most {_MAX_PARAMETERS} parameters, of {_MAX_LENGTH:,} characters each"
                )
            page_filter = make_filter(database_for(request), settings, query, page.path)
            html = render_page(page, page_filter)
            if "csv" not in query:
                return HTMLResponse(html)
            if not (table := page_filter.tables.get(query["csv"])):
                raise NotFoundError("this page has no such table")
            download = {"Content-Disposition": f'attachment; filename="{table.id}.csv"'}
            return Response(table.as_csv(), media_type="text/csv", headers=download)

        return show

    for page in (*pages.NAVIGATION, pages.NODE):
        app.get(page.path, include_in_schema=False)(route(page))

    @app.get("/charts/{job}", include_in_schema=False)
    def job_charts(request: Request, job: str, attempt: str, timezone: str = "") -> Response:
        """Apart from the job's page, so that the verdict does not wait for a large job's telemetry."""
        database = database_for(request)
        matching = [judged for judged in read_history(database, job) if judged.attempt.attempt_id == attempt]
        figures = (
            gpu_charts.attempt_figures(database, matching[0], settings.shown_in(timezone).display_zone)
            if matching
            else {}
        )
        return Response(orjson.dumps(figures), media_type="application/json")

    @app.get("/static/{name}", include_in_schema=False)
    def static(name: str) -> Response:
        if name not in ASSETS:
            raise NotFoundError("no such file")
        return FileResponse(ASSETS[name], headers={"Cache-Control": "max-age=3600"})
