"""Undoes what Slurm does to an ended attempt's record when the job is requeued afterwards.

It rewrites the record as REQUEUED, with the time of the requeue as its end. The attempt would seem to have run until then.
"""

from bisect import bisect_left
from collections.abc import Sequence

from msgspec.structs import replace

from jobtrail.fsm.grouping import SAME_MOMENT, Group, event_order
from jobtrail.schemas.jobs import ANNOTATING_SOURCES, EventKind, JobEvent, JobState

_OWN_ENDS = (JobState.COMPLETED, JobState.FAILED, JobState.OUT_OF_MEMORY, JobState.TIMEOUT)


def batch_ends(events: Sequence[JobEvent]) -> list[JobEvent]:
    return [event for event in events if event.kind is EventKind.STEP_END and event.step_id == "batch"]


def with_real_end(group: Group, script_ends: Sequence[JobEvent]) -> Group:
    """`script_ends` are the `batch_ends` of all the job's attempts, oldest first."""
    ends = [event for event in group.events if event.kind is EventKind.END]
    if not any(event.state is JobState.REQUEUED for event in ends):
        return group
    own = [event for event in ends if event.state in _OWN_ENDS and event.source not in ANNOTATING_SOURCES]

    def corrected(event: JobEvent) -> JobEvent:
        if event.kind is not EventKind.END or event.state is not JobState.REQUEUED:
            return event
        real = next(iter(own), None) or _script_end(group, script_ends, event)
        if real is None or event.time <= real.time + SAME_MOMENT:
            return event
        ended = max(real.time, group.start or real.time)
        # A script that Slurm killed is CANCELLED whatever the reason was, so it gives only the time.
        if real.state not in _OWN_ENDS:
            return replace(event, time=ended)
        return replace(event, time=ended, state=real.state, exit_code=real.exit_code)

    return Group(sorted(map(corrected, group.events), key=event_order), group.submit, group.start, group.end)


def _script_end(group: Group, script_ends: Sequence[JobEvent], requeue: JobEvent) -> JobEvent | None:
    earlier = bisect_left(script_ends, requeue.time, key=lambda event: event.time)
    script = script_ends[earlier - 1] if earlier else None
    return script if script and script.start and group.start and script.start >= group.start - SAME_MOMENT else None
