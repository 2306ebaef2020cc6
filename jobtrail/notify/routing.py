"""Serves one route: takes new notices into threads, and sends the threads that have something to say."""

import zlib
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

import msgspec

from jobtrail.notify import services, threads, wording
from jobtrail.notify.recoveries import recovery_of
from jobtrail.notify.refreshing import refresh
from jobtrail.notify.transport import DeferredError, DeliveryError, RefusedError
from jobtrail.reports.fleet import INCIDENT_GAP
from jobtrail.schemas.notices import Message, Notice, Thread
from jobtrail.schemas.settings import Settings
from jobtrail.schemas.times import EARLIEST
from jobtrail.schemas.verdicts import Blame
from jobtrail.store import outbox
from jobtrail.store.database import Database
from jobtrail.store.outbox import Delivery, State

_LOOK_FOR_RECOVERIES = _TRY_DEFERRED = timedelta(minutes=1)
# Alertmanager forgets its alerts when it restarts.
_REMIND_ALERTMANAGER = timedelta(minutes=5)


class Router:
    def __init__(self, database: Database, settings: Settings, name: str, *, waits: bool = True) -> None:
        """With `waits`, a message is held for a moment, so that the rest of its incident can join it."""
        self._database, self._settings, self._name = database, settings, name
        self._route = settings.notify.routes[name]
        self._hold = timedelta(seconds=settings.notify.group_seconds if waits else 0)
        self._next_look = self._next_recovery_look = EARLIEST

    def deliver(self) -> bool:
        """Says whether there were new notices."""
        now, pending = datetime.now(UTC), outbox.unsent(self._database, self._name)
        if not pending and now < self._next_look:
            return False
        known = {thread.key: thread for thread in outbox.read_threads(self._database, self._name, now)}
        notices = (msgspec.json.decode(one.payload, type=Notice) for one in pending)
        changed = {one.key: one for notice in notices for one in threads.place(notice, known, self._route, now)}
        self._save(changed.values(), now)
        outbox.record(self._database, [Delivery(self._name, one.id, one.revision, State.DONE) for one in pending])
        self._next_look = EARLIEST
        if looks_for_recoveries := now >= self._next_recovery_look:
            self._next_recovery_look = now + _LOOK_FOR_RECOVERIES
        waiting = {one.id for one in outbox.deliveries(self._database, self._name, State.WAITING)}
        held = [
            self._speak(one, now, one.key in waiting, looks_for_recoveries) for one in known.values() if one.members
        ]
        self._next_look = min(filter(None, (self._next_recovery_look, *held)))
        return bool(pending)

    def _speak(self, thread: Thread, now: datetime, is_waiting: bool, looks_for_recovery: bool) -> datetime | None:
        """Returns when to come back, if its message is being held."""
        standing = threads.standing(thread, self._route)
        notices = standing or list(thread.members.values())
        # A revised verdict opens its thread again, but nobody is paged for what is still over.
        is_reopened = self._route.type in services.PAGERS and thread.told == wording.RESOLVED
        if thread.sent and not thread.resolution:
            if not standing:
                thread.resolution = wording.why_no_longer(notices[0])
            elif (looks_for_recovery or is_reopened) and self._can_recover(notices[0]):
                thread.resolution = recovery_of(self._database, standing, self._settings.keep_domain)
                if is_reopened and thread.resolution:
                    self._save([thread], now)
        _, told = self._compose(thread)
        if not (thread.sent or standing) or not (
            told != thread.told or is_waiting or self._needs_reminder(thread, now)
        ):
            return None
        if now < (due := (thread.sent or thread.changed) + self._hold):
            return due
        refresh(self._database, thread)
        message, told = self._compose(thread)
        thread.labels = thread.labels or _labels(notices[0], message)
        try:
            self._send(thread, message, now)
        except DeferredError:
            # One owner's full mailbox must not hold up the others' letters.
            return now + _TRY_DEFERRED
        thread.sent, thread.told = now, told
        self._save([thread], now)
        return None

    def _compose(self, thread: Thread) -> tuple[Message, str]:
        """The message, and what must change for another to be sent."""
        notices = threads.standing(thread, self._route) or list(thread.members.values())
        message = wording.message_for(notices, thread.resolution, self._route, self._settings)
        if self._route.type in services.PAGERS and not thread.resolution:
            return message, str(zlib.crc32(msgspec.json.encode(message)))
        return message, wording.gist(notices, thread.resolution)

    def _send(self, thread: Thread, message: Message, now: datetime) -> None:
        def note(state: State, error: object = "") -> None:
            outbox.record(self._database, [Delivery(self._name, thread.key, 0, state, str(error))])

        try:
            services.send(self._route, self._settings.notify, thread, message, now)
        except RefusedError as error:
            note(State.REFUSED, error)
        except DeliveryError as error:
            self._save([thread], now)
            note(State.WAITING, error)
            raise
        else:
            note(State.DONE)

    def _can_recover(self, lead: Notice) -> bool:
        """A page must end. Nobody needs a letter to say that their own next job ran."""
        return self._route.type in services.PAGERS or lead.verdict.blame is Blame.INFRASTRUCTURE

    def _needs_reminder(self, thread: Thread, now: datetime) -> bool:
        is_firing = self._route.type == "alertmanager" and not thread.resolution
        return is_firing and thread.sent is not None and now - thread.sent >= _REMIND_ALERTMANAGER

    def _save(self, changed: Iterable[Thread], now: datetime) -> None:
        def keep_until(thread: Thread) -> datetime:
            members = thread.members.values()
            is_open = not thread.resolution and any(self._can_recover(one) or not one.end for one in members)
            return max(thread.changed + services.OPEN_FOR, now) if members and (is_open or not thread.sent) else now

        outbox.write_threads(self._database, self._name, [(one, keep_until(one) + INCIDENT_GAP) for one in changed])


def _labels(lead: Notice, message: Message) -> dict[str, str]:
    labels = {"kind": lead.exact_kind, "blame": lead.verdict.blame, "severity": message.severity}
    places = {"cluster": lead.cluster, "partition": lead.partition, "account": lead.account}
    return {name: str(text) for name, text in (labels | places | {"node": lead.verdict.culprit_node}).items() if text}
