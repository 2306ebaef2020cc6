"""Folds all the events of one job id into attempts. The result depends only on the set of events."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from jobtrail.fsm.grouping import SAME_MOMENT, event_order, group_attempts, split_by_cluster, started_at
from jobtrail.fsm.job_table import ending, next_state
from jobtrail.fsm.late_requeue import batch_ends, with_real_end
from jobtrail.fsm.reconcile import Reconciled, distinct_moments
from jobtrail.fsm.steps import with_steps
from jobtrail.schemas.hosts import fold_hosts, host_key
from jobtrail.schemas.jobs import (
    ANNOTATING_SOURCES,
    Attempt,
    EventKind,
    JobEvent,
    JobFold,
    JobState,
    Source,
    Transition,
)
from jobtrail.schemas.times import EARLIEST, LATEST

# Covers Slurm's OverTimeLimit at most sites, KillWait, and a late message.
STUCK_GRACE = timedelta(hours=1)
# Slurm forgets a finished job within minutes, so an id that returns after these pauses was issued again.
REUSE_WITH_NEW_IDENTITY = timedelta(hours=1)
REUSE_REGARDLESS = timedelta(days=30)


class _Move(NamedTuple):
    """An event as the state machine is given it."""

    time: datetime
    event: str
    source: Source
    detail: str = ""
    inferred: bool = False


def fold_job(
    job_id: int,
    events: Iterable[JobEvent],
    *,
    restart_after_cancel: bool = False,
    keep_domain: bool = False,
    horizon: datetime = LATEST,
) -> JobFold:
    """Events after `horizon` come from a broken clock, and are left out."""
    distinct = set(events)
    ordered = sorted((event for event in distinct if event.latest_time <= horizon), key=event_order)
    attempts = [
        attempt
        for cluster, own in sorted(split_by_cluster(ordered).items())
        for attempt in _fold_cluster(job_id, cluster, own, restart_after_cancel, keep_domain)
    ]
    times = [time for event in ordered for time in (event.time, event.start) if time]
    times += [attempt.start for attempt in attempts if attempt.start]
    times = times or [EARLIEST]
    running = any(attempt.allocations and attempt.end is None for attempt in attempts)
    hosts = sorted({host_key(node, keep_domain) for event in ordered for node in event.nodes})
    return JobFold(job_id, len(distinct), min(times), LATEST if running else max(times), tuple(hosts), tuple(attempts))


def _fold_cluster(
    job_id: int, cluster: str, events: list[JobEvent], restart_after_cancel: bool, keep_domain: bool
) -> list[Attempt]:
    attempts: list[Attempt] = []
    script_ends = batch_ends(events)
    for group in group_attempts([event for event in events if not event.is_inside_attempt]):
        facts = Reconciled(with_real_end(group, script_ends))
        previous = attempts[-1] if attempts and not _is_new_job(attempts[-1], facts) else None
        if previous and previous.state is JobState.CANCELLED and not restart_after_cancel:
            _, rejected = _run(JobState.CANCELLED, (move for move in _moves(facts) if move.event != EventKind.SUBMIT))
            attempts[-1] = replace(previous, transitions=previous.transitions + rejected)
            continue
        if previous and previous.end is None:
            # Its end was lost. None is invented, but it cannot be running beside its successor.
            attempts[-1] = replace(previous, stuck_after=min(previous.stuck_after or LATEST, facts.opened))
        attempts.append(_attempt(job_id, cluster, previous.attempt + 1 if previous else 1, facts, keep_domain))
    return with_steps(list(_with_distinct_ids(attempts)), [event for event in events if event.is_inside_attempt])


def _with_distinct_ids(attempts: list[Attempt]) -> Iterator[Attempt]:
    """An id is made from the time at which the attempt opened, and two can open in one instant."""
    seen: Counter[str] = Counter()
    for attempt in attempts:
        seen[attempt.attempt_id] += 1
        count = seen[attempt.attempt_id]
        yield attempt if count == 1 else replace(attempt, attempt_id=f"{attempt.attempt_id}-{count}")


def _is_new_job(previous: Attempt, facts: Reconciled) -> bool:
    pause = facts.opened - (previous.end or previous.transitions[-1].time)
    names = (previous.name.replace('"', "`"), facts.name.replace('"', "`"))
    differs = any(old and new and old != new for old, new in (names, (previous.user, facts.user)))
    # Nothing runs a cancelled job again by itself, so a later submit time in Slurm's own records is a new job's.
    resubmitted = previous.state is JobState.CANCELLED and any(event.submit for event in facts.events)
    return pause > (REUSE_WITH_NEW_IDENTITY if differs or resubmitted else REUSE_REGARDLESS)


def _attempt(job_id: int, cluster: str, number: int, facts: Reconciled, keep_domain: bool) -> Attempt:
    state, transitions = _run(JobState.PENDING, _moves(facts))
    time_limit = facts.latest(lambda event: event.time_limit)
    return Attempt(
        cluster=cluster,
        job_id=job_id,
        attempt=number,
        attempt_id=f"{cluster}/{job_id}/{facts.opened.timestamp():.3f}".removesuffix(".000"),
        label=facts.label,
        name=facts.name,
        user=facts.user,
        account=facts.best(lambda event: event.account) or "",
        partition=facts.best(lambda event: event.partition) or "",
        state=state,
        nodes=facts.nodes,
        submit=facts.submit,
        start=facts.start,
        end=facts.end.time if facts.end else None,
        exit_code=facts.best(lambda event: event.exit_code if facts.end and event.state is facts.end.state else None),
        failed_node=facts.best(lambda event: event.failed_node),
        cancelled_by=facts.cancelled_by,
        gpu_count=max((event.gpu_count for event in facts.events if event.gpu_count is not None), default=None),
        time_limit_seconds=time_limit,
        sluids=tuple(sorted({event.sluid for event in facts.events if event.sluid})),
        start_inferred=any(transition.inferred for transition in transitions),
        stuck_after=None if facts.end else _stuck_after(facts, time_limit, transitions),
        allocations=facts.allocations(keep_domain),
        transitions=transitions,
        run_key=facts.latest(lambda event: event.run_key or None) or "",
        depends_on=tuple(sorted({other for event in facts.events for other in event.depends_on})),
    )


def _run(state: JobState, moves: Iterable[_Move]) -> tuple[JobState, tuple[Transition, ...]]:
    transitions = []
    for time, event, source, detail, inferred in moves:
        after = next_state(state, event)
        if after is None:
            # A snapshot repeats a state for as long as it lasts, which is no transition.
            if source is Source.SNAPSHOT and event in (EventKind.SUSPEND, EventKind.RESUME):
                continue
            why = "CANCELLED is terminal for a job id" if state is JobState.CANCELLED else f"the attempt was {state}"
            detail = f"{event} rejected: {why}" + (f" ({detail})" if detail else "")
        name = str(event).partition("(")[0]
        transitions.append(Transition(time, name, state, after or state, after is not None, inferred, source, detail))
        state = after or state
    return state, tuple(transitions)


def _moves(facts: Reconciled) -> Iterator[_Move]:
    end = facts.end
    if facts.submit:
        yield _Move(facts.submit, EventKind.SUBMIT, facts.best(lambda event: event.source) or Source.FEED)
    seen_start = facts.best(lambda event: event if event.kind is EventKind.START else None)
    if facts.ran:
        source = seen_start.source if seen_start else facts.events[-1].source
        detail = f"on {fold_hosts(facts.nodes)}" if facts.nodes else ""
        yield _Move(facts.start or facts.events[-1].time, EventKind.START, source, detail, inferred=not seen_start)
    others = distinct_moments(facts.of_kind(EventKind.SUSPEND, EventKind.RESUME)) + facts.resizes
    others += _contradictions(facts, seen_start)
    later = []
    for event in sorted(others, key=event_order):
        move = _Move(event.time, ending(event.state) if event.state else event.kind, event.source, event.detail)
        if end and (event.kind is EventKind.END or event.time > end.time + SAME_MOMENT):
            later.append(move)
        else:
            yield move
    if end and end.state:
        yield _Move(end.time, ending(end.state), end.source, _end_detail(facts))
    yield from later


def _contradictions(facts: Reconciled, start: JobEvent | None) -> list[JobEvent]:
    """Further starts and ends from the feed whose word was taken. Other feeds only retell the same ones."""
    found = []
    for taken in (start, facts.end):
        if taken is None or taken.source in ANNOTATING_SOURCES:
            continue
        for event in facts.of_kind(taken.kind):
            differs = event.state is not taken.state or abs(event.time - taken.time) > SAME_MOMENT
            after_resize = any(started_at(event) == resize.time for resize in facts.resizes)
            if event.source is taken.source and differs and not after_resize:
                found.append(event)
    return distinct_moments(found)


def _end_detail(facts: Reconciled) -> str:
    failed_node = facts.best(lambda event: event.failed_node)
    parts = (
        f"cancelled by {facts.cancelled_by}" if facts.cancelled_by else None,
        f"node {failed_node} failed" if failed_node else None,
        facts.best(lambda event: event.detail if event.kind is EventKind.END else None),
    )
    return "; ".join(filter(None, parts))


def _stuck_after(facts: Reconciled, time_limit: int | None, transitions: tuple[Transition, ...]) -> datetime | None:
    deadlines = [event.time for event in facts.events[-1:] if event.kind is EventKind.GONE]
    accepted = [transition for transition in transitions if transition.accepted]
    if facts.start and time_limit and accepted and accepted[-1].to_state is JobState.RUNNING:
        # The time limit's clock stops while a job is suspended.
        pauses = (b.time - a.time for a, b in itertools.pairwise(accepted) if a.to_state is JobState.SUSPENDED)
        limit = timedelta(seconds=min(time_limit, (LATEST - facts.start).total_seconds()))
        deadlines.append(min(LATEST, facts.start + limit + sum(pauses, timedelta()) + STUCK_GRACE))
    return min(deadlines, default=None)
