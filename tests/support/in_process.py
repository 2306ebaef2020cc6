"""Runs the service, or a part of it, on an async test's own event loop."""

import asyncio
import re
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from unittest import mock

from jobtrail.logs import silence_libraries
from jobtrail.schemas.facts import WorkKind
from jobtrail.schemas.settings import load_settings
from jobtrail.service.run import Role, run_roles
from jobtrail.store import work_queue
from tests.support.site import eventually, soon


@asynccontextmanager
async def in_background(run):
    """Runs `run(stop)` for the length of the block. If it fails, so does the block, at once."""
    stop = asyncio.Event()
    async with asyncio.TaskGroup() as group:
        group.create_task(run(stop))
        yield
        stop.set()


@contextmanager
def quick_retries():
    with (
        mock.patch("jobtrail.ingest.lane.MAX_RETRY_SECONDS", 0.25),
        mock.patch("jobtrail.service.correlating._RETRY_SECONDS", 0.25),
    ):
        yield


@contextmanager
def _logging_to(path):
    # Only the log's own `sys` is replaced, because a command that the test runs meanwhile redirects the real one.
    with path.open("w") as file, mock.patch("jobtrail.logs.sys", stderr=file):
        silence_libraries()
        yield


@asynccontextmanager
async def service_in_process(site, broker, *topics, group):
    """Like `Site.service`, it sets `site.url` and writes `site.log`. Yields the service's database."""
    kafka = {"brokers": broker.address, "topics": topics, "group": group}
    settings = load_settings(Path(site.config[1]) if site.config else None, db=site.db, kafka=kafka, web={"port": 0})
    with _logging_to(log := site.new_log()), quick_retries(), site.database() as database:
        async with in_background(lambda stop: run_roles(database, settings, list(Role), stop)):
            site.url = (await soon(lambda: re.search(r" running .*(http://[\d.:]+)", log.read_text())))[1]
            yield database


async def until_committed(broker, group, messages):
    async def is_reached():
        return await broker.aio.committed(group) == messages

    await soon(is_reached, pause=0.15)


async def until_judged(database):
    await asyncio.to_thread(eventually, lambda: not work_queue.pending(database, list(WorkKind), 1))
