"""Compares Slurm's answers with the last ones, and says what is new as event feed messages."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from msgspec.structs import asdict

from jobtrail.schemas.feed import FeedMessage, HeldGpus, JobMessage, NodeMessage
from jobtrail.schemas.jobs import EventKind, JobEvent, Source
from jobtrail.schemas.nodes import NodeEvent


class Changes:
    def __init__(self) -> None:
        self._nodes: dict[str, NodeEvent] = {}
        self._queue: set[JobEvent] = set()
        self._accounted: set[JobEvent] = set()

    def nodes(self, events: Iterable[NodeEvent], full: bool) -> list[FeedMessage]:
        """A node that is out of service has two events: when its reason was set, and now."""
        before, ordered = self._nodes, sorted(events, key=lambda event: event.time)
        self._nodes = {event.node: event for event in ordered}
        news = []
        for event in ordered:
            old = before.get(event.node)
            is_current = event is self._nodes[event.node]
            if not old or old.reason != event.reason or (is_current and (full or old.slurm_state != event.slurm_state)):
                news.append(event)
        return list(map(_node_message, news))

    def queue(self, events: Sequence[JobEvent], now: datetime) -> list[FeedMessage]:
        before, self._queue = self._queue, set(events)
        listed = {(event.job_id, event.submit) for event in events}
        ended = {(event.job_id, event.submit) for event in before if event.kind is EventKind.END}
        known = listed | ended
        left = {(event.job_id, event.submit): event for event in before if (event.job_id, event.submit) not in known}
        gone = [
            JobEvent(job_id, EventKind.GONE, Source.SNAPSHOT, now, event.cluster, submit)
            for (job_id, submit), event in left.items()
        ]
        return [_job_message(event) for event in (*events, *gone) if event not in before]

    def accounted(self, events: Sequence[JobEvent]) -> list[FeedMessage]:
        # The queue tells more about live jobs than accounting does.
        ends = [event for event in events if event.kind in (EventKind.END, EventKind.RESIZE)]
        before, self._accounted = self._accounted, set(ends)
        return [_job_message(event) for event in ends if event not in before]


def _node_message(event: NodeEvent) -> NodeMessage:
    fields = {"node": event.node, "state": event.slurm_state, "reason": event.reason or None, "user": event.actor}
    return NodeMessage.model_validate(
        {"type": "NodeState", "time": event.time, "cluster": event.cluster, "source": "snapshot"} | fields
    )


def _job_message(event: JobEvent) -> JobMessage:
    fields = asdict(event) | {
        "type": event.kind.value,
        "source": event.source.value,
        "job_id_list": [str(event.job_id)],
        "job_name": event.name,
        "status": event.state,
        "nodes": list(event.nodes) or "",
        "submit_time": event.submit,
        "start_time": event.start,
        "cancelled_by": event.actor,
        "gpus": [HeldGpus(node=held.node, indices=list(held.indices)) for held in event.gpus],
    }
    return JobMessage.model_validate(fields)
