"""Runs a loop for each destination of notifications, so that one which fails holds up no other."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

from jobtrail.logs import log
from jobtrail.notify import node_faults, raw
from jobtrail.notify.routing import Router
from jobtrail.notify.transport import DeliveryError
from jobtrail.schemas.errors import StoreError
from jobtrail.schemas.notices import Kind
from jobtrail.schemas.settings import Settings
from jobtrail.store import outbox
from jobtrail.store.database import Database

POLL_SECONDS = 1
FAULT_POLL_SECONDS = 15
MAX_RETRY_SECONDS = 60
# One step of a loop. It says whether it found work, so that there may be more.
Step = Callable[[], bool]


def _deliveries(database: Database, settings: Settings, waits: bool) -> dict[str, Step]:
    def step(deliver: Step) -> bool:
        if found := deliver():
            outbox.close_delivered(database, settings.notify.destinations)
        return found

    def deliverer(name: str) -> Step:
        is_route = name in settings.notify.routes
        return (
            Router(database, settings, name, waits=waits).deliver
            if is_route
            else partial(raw.deliver, database, settings, name)
        )

    return {name: partial(step, deliverer(name)) for name in settings.notify.destinations}


def _look_for_faults(database: Database, settings: Settings) -> bool:
    if any(Kind.NODE_FAULT in route.kinds for route in settings.notify.routes.values()):
        node_faults.enqueue(database, settings.notify, datetime.now(UTC))
    return False


async def _work_off(name: str, step: Step, stop: asyncio.Event) -> bool:
    try:
        while await asyncio.to_thread(step) and not stop.is_set():
            pass
    except (DeliveryError, StoreError) as error:
        log.warning("notifications will be tried again", destination=name, error=str(error))
        return False
    return True


async def deliver_pending(database: Database, settings: Settings) -> bool:
    """Sends all that is waiting. Returns False if something failed and is left to try again."""
    steps: dict[str, Step] = {
        "node faults": partial(_look_for_faults, database, settings),
        **_deliveries(database, settings, waits=False),
    }
    return all([await _work_off(name, step, asyncio.Event()) for name, step in steps.items()])


async def keep_delivering(
    database: Database, settings: Settings, stop: asyncio.Event, is_active: Callable[[], bool]
) -> None:
    """Looks at the outbox each second, and less often while a destination fails. Only one correlator is active."""

    async def keep_going(name: str, step: Step, pause: float) -> None:
        delay = pause
        while not stop.is_set():
            has_failed = is_active() and not await _work_off(name, step, stop)
            delay = min(2 * delay, MAX_RETRY_SECONDS) if has_failed else pause
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), delay)

    loops = [keep_going(name, step, POLL_SECONDS) for name, step in _deliveries(database, settings, waits=True).items()]
    await asyncio.gather(
        *loops, keep_going("node faults", partial(_look_for_faults, database, settings), FAULT_POLL_SECONDS)
    )
