"""The routes: pages, the API, and the endpoints for Prometheus and orchestrators."""

from collections.abc import Callable
from datetime import UTC, datetime
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from jobtrail.reports.status import read_status
from jobtrail.reports.story import read_story
from jobtrail.schemas.errors import InputError, NotFoundError, StoreError
from jobtrail.schemas.settings import Settings
from jobtrail.store import progress
from jobtrail.store.database import Database
from jobtrail.web import charts, pages
from jobtrail.web.api import api_router, json_response
from jobtrail.web.guard import guard
from jobtrail.web.metrics import exposition
from jobtrail.web.render import ASSETS, render, render_page
from jobtrail.web.scope import DEFAULT_RANGE, Scope, make_scope

_STATUS_CODES = {InputError: 400, NotFoundError: 404, StoreError: 503}
_PAGE_PARAMETERS = ("q", "sort", "page", "node", "check")


def create_app(
    database: Database, settings: Settings, problems: Callable[[], list[str]] = list, *, with_pages: bool = True
) -> FastAPI:
    """`problems` says why this process is not doing its work, if it is not."""
    # FastAPI's own documentation pages load their scripts from the internet.
    app = FastAPI(title="jobtrail", version=version("jobtrail"), docs_url=None, redoc_url=None)
    app.add_middleware(GZipMiddleware, compresslevel=3)
    guard(app, settings.web)
    _add_probes(app, database, problems)
    if with_pages:
        app.include_router(api_router(database, settings))
        _add_pages(app, database, settings)

    def explain_error(request: Request, error: Exception) -> Response:
        code = next(code for kind, code in _STATUS_CODES.items() if isinstance(error, kind))
        if "text/html" not in request.headers.get("accept", "") or request.url.path.startswith("/api/"):
            return JSONResponse({"detail": str(error)}, code)
        now = datetime.now(UTC)
        scope = Scope(database, settings, request.query_params.get("jobIdList", ""), [], DEFAULT_RANGE, now, now)
        return HTMLResponse(
            render("error.html", "Nothing to show", scope, path=request.url.path, message=str(error)), code
        )

    for kind in _STATUS_CODES:
        app.add_exception_handler(kind, explain_error)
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
    def metrics() -> Response:
        """Telemetry Health for Prometheus."""
        return Response(exposition(read_status(database, datetime.now(UTC))), media_type=CONTENT_TYPE_LATEST)


def _add_pages(app: FastAPI, database: Database, settings: Settings) -> None:
    def route(page: pages.Page) -> Callable[[Request], Response]:
        def show(request: Request) -> Response:
            asked = request.query_params
            own = {name: asked[name][:300] for name in _PAGE_PARAMETERS if name in asked}
            return HTMLResponse(
                render_page(
                    page,
                    make_scope(database, settings, asked.get("jobIdList", ""), asked.get("range", ""), None, **own),
                )
            )

        return show

    for page in (*pages.NAVIGATION, pages.NODE):
        app.get(page.path, include_in_schema=False)(route(page))

    @app.get("/charts/{job}", include_in_schema=False)
    def gpu_charts(job: str, attempt: str) -> Response:
        """Apart from the job's page, so that the verdict does not wait for a large job's telemetry."""
        chapters = [chapter for chapter in read_story(database, job) if chapter.attempt.attempt_id == attempt]
        return json_response(
            charts.attempt_gpu_figures(database, chapters[0], settings.display_zone) if chapters else {}
        )

    @app.get("/static/{name}", include_in_schema=False)
    def static(name: str) -> Response:
        if name not in ASSETS:
            raise NotFoundError("no such file")
        return FileResponse(ASSETS[name], headers={"Cache-Control": "max-age=3600"})
