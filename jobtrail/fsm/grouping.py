"""Decides which attempt each event of one job id belongs to.

An event that carries Slurm's submit time names its attempt outright. The rest (log lines, the event feed,
the prolog) are placed by time. Feeds disagree by up to a second, and a requeued job can end one attempt and
start the next within it, so a matching start or end counts for more than falling inside a span.
"""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import msgspec

from jobtrail.schemas.jobs import ANNOTATING_SOURCES, EventKind, JobEvent, JobState, Source

SAME_MOMENT = timedelta(seconds=2)
# Slurm may run the job again after these, so a further end can be a further attempt.
_MAY_RUN_AGAIN = (JobState.REQUEUED, JobState.PREEMPTED, JobState.NODE_FAIL)
_KIND_ORDER = {kind: position for position, kind in enumerate(EventKind)}
PRECEDENCE = {source: position for position, source in enumerate(Source)}


def event_order(event: JobEvent) -> tuple[datetime, int, int, bytes]:
    """A total order, so that ties fold the same way whichever event arrived first."""
    return event.time, _KIND_ORDER[event.kind], PRECEDENCE[event.source], msgspec.json.encode(event)


def started_at(event: JobEvent) -> datetime | None:
    return event.time if event.kind is EventKind.START else event.start


@dataclass(eq=False)
class Group:
    """The events of one attempt, and the span that they give it so far."""

    events: list[JobEvent] = field(default_factory=list)
    submit: datetime | None = None
    start: datetime | None = None
    end: JobEvent | None = None

    def add(self, event: JobEvent) -> None:
        self.events.append(event)
        self.submit = min(filter(None, (self.submit, event.submit)), default=None)
        if event.kind is EventKind.SUBMIT:
            self.submit = self.submit or event.time
        self.start = min(filter(None, (self.start, started_at(event))), default=None)
        if event.kind is EventKind.END and self.end is None:
            self.end = event

    @property
    def opened(self) -> datetime:
        return self.submit or self.start or self.events[0].time

    def is_over_at(self, moment: datetime) -> bool:
        return self.end is not None and self.end.time + SAME_MOMENT < moment


def _opened(group: Group) -> datetime:
    return group.opened


class _Groups:
    """A job's groups, oldest first. A scrontab id has thousands, so they are found by time and never searched."""

    def __init__(self, groups: list[Group]) -> None:
        self.in_order = groups
        # By the second in which a group has been said to start or to end.
        self._by_second: dict[int, set[Group]] = defaultdict(set)
        for group in groups:
            self._index(group)

    def add(self, event: JobEvent, group: Group) -> None:
        position, opened = (self.position(group), group.opened) if group.events else (None, None)
        group.add(event)
        if group.opened != opened:
            if position is not None:
                del self.in_order[position]
            insort(self.in_order, group, key=_opened)
        self._index(group)

    def position(self, group: Group) -> int:
        return self.in_order.index(group, bisect_left(self.in_order, group.opened, key=_opened))

    def near(self, moment: datetime) -> set[Group]:
        """They include every group that starts or ends within SAME_MOMENT of it."""
        second, reach = int(moment.timestamp()), SAME_MOMENT.seconds
        return {group for one in range(second - reach, second + reach + 1) for group in self._by_second.get(one, ())}

    def opened_by(self, moment: datetime) -> Iterator[Group]:
        """The latest first."""
        return (self.in_order[one] for one in reversed(range(bisect_right(self.in_order, moment, key=_opened))))

    def _index(self, group: Group) -> None:
        for moment in filter(None, (group.start, group.end.time if group.end else None)):
            self._by_second[int(moment.timestamp())].add(group)


def split_by_cluster(events: list[JobEvent]) -> dict[str, list[JobEvent]]:
    """An event with no cluster joins the named one whose events share its nodes, or else are nearest in time."""
    named = [event for event in events if event.cluster]
    only = named[0].cluster if len({event.cluster for event in named}) == 1 else ""
    clusters: dict[str, list[JobEvent]] = defaultdict(list)
    for event in events:
        clusters[event.cluster or only or _likeliest_cluster(event, named)].append(event)
    return clusters


def _likeliest_cluster(event: JobEvent, named: list[JobEvent]) -> str:
    def distance(other: JobEvent) -> tuple[bool, timedelta]:
        return set(event.nodes).isdisjoint(other.nodes), abs(other.time - event.time)

    return min(named, key=distance).cluster if named else ""


def group_attempts(events: list[JobEvent]) -> list[Group]:
    """`events` are of one cluster and in `event_order`. The groups come back oldest first."""
    groups = _Groups(_group_by_submit_time(event for event in events if event.submit))
    unplaced = [event for event in events if not event.submit]
    restarts = set([event for event in unplaced if event.kind is EventKind.START][1:])
    # Job records go first: they open the attempts that the logs then annotate. A job can end and start again
    # within one second, so a further start waits for the ends of its instant.
    for event in sorted(unplaced, key=lambda e: (e.source in ANNOTATING_SOURCES, e.time, e in restarts)):
        if group := _place(event, groups) or (Group() if _opens_attempt(event) else None):
            groups.add(event, group)
    for group in groups.in_order:
        group.events.sort(key=event_order)
    return groups.in_order


def _group_by_submit_time(events: Iterable[JobEvent]) -> list[Group]:
    by_submit: dict[datetime | None, list[JobEvent]] = defaultdict(list)
    for event in events:
        by_submit[event.submit].append(event)
    groups: list[Group] = []
    for submit in sorted(filter(None, by_submit)):
        # Accounting gives the part after a resize a submit time of its own.
        resized = groups and any(e.kind is EventKind.RESIZE and e.time == submit for e in groups[-1].events)
        if not resized:
            groups.append(Group())
        for event in by_submit[submit]:
            groups[-1].add(event)
    return groups


def _opens_attempt(event: JobEvent) -> bool:
    return event.source not in ANNOTATING_SOURCES and event.kind in (EventKind.SUBMIT, EventKind.START, EventKind.END)


def _place(event: JobEvent, groups: _Groups) -> Group | None:
    if same := _with_same_start(event, groups) or _with_same_end(event, groups):
        return same
    latest = next((group for group in groups.opened_by(event.time + SAME_MOMENT) if _had_begun(group, event)), None)
    if latest is None:
        return _unbegun_owner(event, groups.in_order)
    if latest.end is None:
        return latest
    if event.kind in (EventKind.SUBMIT, EventKind.START):
        return latest if event.time < latest.end.time else None
    if not latest.is_over_at(event.time):
        return latest
    if event.source in ANNOTATING_SOURCES or event.start or latest.end.state in _MAY_RUN_AGAIN:
        return None
    return latest


def _with_same_start(event: JobEvent, groups: _Groups) -> Group | None:
    start = started_at(event)
    if start is None:
        return None
    # A start that follows the attempt's end in the same feed is the next attempt, however soon it comes.
    distances = [
        (abs(group.start - start), groups.position(group))
        for group in groups.near(start)
        if group.start
        and not (group.end and group.end.source is event.source and group.start < group.end.time <= start)
    ]
    return _nearest(distances, groups.in_order)


def _with_same_end(event: JobEvent, groups: _Groups) -> Group | None:
    if event.kind not in (EventKind.END, EventKind.CANCEL_REQUEST):
        return None
    distances = [(abs(one.end.time - event.time), groups.position(one)) for one in groups.near(event.time) if one.end]
    return _nearest(distances, groups.in_order)


def _nearest(distances: list[tuple[timedelta, int]], groups: list[Group]) -> Group | None:
    distance, position = min(distances, default=(timedelta.max, 0))
    return groups[position] if distance <= SAME_MOMENT else None


def _had_begun(group: Group, event: JobEvent) -> bool:
    # The controller logs a requeue in the second that becomes the next attempt's submit time.
    if event.source is Source.CONTROLLER_LOG and event.kind is EventKind.END:
        return (group.start or group.opened + SAME_MOMENT) <= event.time
    # The controller's own clock gives both times, so a start before the submit is that of the attempt before.
    if event.source is Source.CONTROLLER_LOG and event.kind is EventKind.START:
        return group.opened <= event.time
    return group.opened <= event.time + (SAME_MOMENT if event.source in ANNOTATING_SOURCES else timedelta())


def _unbegun_owner(event: JobEvent, groups: list[Group]) -> Group | None:
    """A submit that comes before all else belongs to the first attempt, if that has no submit time."""
    if event.kind is EventKind.SUBMIT and groups and groups[0].submit is None:
        return groups[0]
    return None
