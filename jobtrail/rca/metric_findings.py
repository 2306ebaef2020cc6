"""What shows only when an attempt's GPUs are compared: a stall, a GPU or node gone silent, a straggler."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from statistics import median_high

from jobtrail.rca.gpu_profile import GpuProfile
from jobtrail.rca.node_view import NodeView
from jobtrail.schemas.health import Cause, HealthEvent, Origin, Role, Severity
from jobtrail.schemas.jobs import JobState
from jobtrail.schemas.verdicts import Holding

# Longer than most checkpoints, which also leave the other ranks waiting.
STALL_AFTER = timedelta(minutes=5)
SLOW_CLOCK = 0.85
ODD_POWER = 0.7

Finding = tuple[NodeView, HealthEvent]


@dataclass(frozen=True)
class Stop:
    """The attempt's GPUs stopped working between two samples, and did not start again."""

    last_working: datetime
    since: datetime
    until: datetime
    # Utilisation stayed high, as in a hung collective. Otherwise the GPUs went idle, which may be by design.
    spinning: bool

    @property
    def is_long(self) -> bool:
        return self.until - self.since >= STALL_AFTER

    @property
    def is_stall(self) -> bool:
        return self.spinning and self.is_long


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def find_stop(nodes: Sequence[NodeView]) -> Stop | None:
    silent = {id(gpu) for _, gpu in _silent_gpus(nodes)}
    gpus = [gpu for view in nodes for gpu in view.own_gpus if gpu.working_until and id(gpu) not in silent]
    stopped = [gpu for gpu in gpus if gpu.stopped_at]
    if not stopped or len(stopped) < 0.75 * len(gpus):
        return None
    return Stop(
        moment(median_high(gpu.working_until or 0 for gpu in stopped)),
        moment(median_high(gpu.stopped_at or 0 for gpu in stopped)),
        moment(max(gpu.stopped_until or 0 for gpu in stopped)),
        spinning=3 * sum(gpu.spinning for gpu in stopped) >= len(stopped),
    )


def findings(nodes: Sequence[NodeView], stop: Stop | None) -> Iterator[Finding]:
    yield from _silences(nodes)
    yield from _stragglers(nodes)
    if stop and stop.is_stall:
        yield from _odd_one_out(nodes, stop)


def stall_event(stop: Stop) -> HealthEvent:
    text = "The job stalled: utilisation stayed high while power collapsed"
    return _event("stall", Severity.WARNING, Role.CONSEQUENCE, Cause.UNKNOWN, text, stop.since, stop.until)


def _event(
    name: str,
    severity: Severity,
    role: Role,
    cause: Cause,
    text: str,
    time: datetime,
    last_time: datetime,
    gpu: GpuProfile | None = None,
    since: datetime | None = None,
) -> HealthEvent:
    return HealthEvent(
        time=time,
        last_time=last_time,
        since=since,
        origin=Origin.METRIC,
        signature=name,
        category=name.partition("_by_")[0],
        severity=severity,
        role=role,
        cause=cause,
        summary=text,
        message=text,
        gpu=gpu.stats.gpu if gpu else None,
        gpu_uuid=gpu.stats.gpu_uuid if gpu else "",
        pci=gpu.stats.pci if gpu else "",
    )


def _silent_gpus(nodes: Sequence[NodeView]) -> list[tuple[NodeView, GpuProfile]]:
    """Silent beside others that went on reporting. If all stop at once, it is the feed that stopped."""
    heard = [gpu.last_seen for view in nodes for gpu in view.gpus]
    if nodes and nodes[0].attempt.state is JobState.NODE_FAIL:
        heard.append(max(view.end for view in nodes).timestamp())
    latest = max(heard, default=0)
    return [
        (view, gpu)
        for view in nodes
        for gpu in view.own_gpus
        if gpu.interval and gpu.last_seen <= view.end.timestamp() and latest - gpu.last_seen > max(3 * gpu.interval, 90)
    ]


def _silences(nodes: Sequence[NodeView]) -> Iterator[Finding]:
    whole_nodes = set()
    for view, gpu in _silent_gpus(nodes):
        last, due = moment(gpu.last_seen), moment(gpu.last_seen + gpu.interval)
        if max(other.last_seen for other in view.gpus) - gpu.last_seen > 2 * gpu.interval:
            text = "The GPU stopped reporting while the node's others went on"
            yield view, _event("gpu_silent", Severity.FAULT, Role.HARMFUL, Cause.GPU, text, due, due, gpu, last)
        elif view.node not in whole_nodes:
            whole_nodes.add(view.node)
            text = "The node's GPU telemetry stopped"
            yield (
                view,
                _event("node_silent", Severity.WARNING, Role.AMBIGUOUS, Cause.NODE_LOST, text, due, due, since=last),
            )


def _stragglers(nodes: Sequence[NodeView]) -> Iterator[Finding]:
    paced = [(view, gpu) for view in nodes for gpu in view.own_gpus if view.holding_of(gpu) is not Holding.UNCERTAIN]
    paced = [(view, gpu) for view, gpu in paced if gpu.pace_since]
    if len(paced) < 3:
        return
    usual_clock = median_high([gpu.clock for _, gpu in paced if gpu.clock] or [0])
    usual_power = median_high([gpu.power for _, gpu in paced if gpu.power] or [0])
    for view, gpu in paced:
        span = moment(gpu.pace_since or 0), moment(gpu.working_until or 0)
        if gpu.clock and gpu.clock < SLOW_CLOCK * usual_clock:
            text = f"A straggler: it ran at {gpu.clock:.0f} MHz, and the job's other GPUs at {usual_clock:.0f}"
            yield view, _event("straggler_by_clock", Severity.WARNING, Role.HARMFUL, Cause.GPU, text, *span, gpu)
        elif gpu.power and gpu.power < ODD_POWER * usual_power:
            # Uneven work looks the same, so power alone blames nobody.
            text = f"A possible straggler: it drew {gpu.power:.0f} W, and the job's other GPUs {usual_power:.0f}"
            yield view, _event("straggler_by_power", Severity.WARNING, Role.AMBIGUOUS, Cause.GPU, text, *span, gpu)


def _odd_one_out(nodes: Sequence[NodeView], stop: Stop) -> Iterator[Finding]:
    """In a hung collective the healthy ranks spin, and the one that they wait for often sits idle."""
    idle = [(view, gpu) for view in nodes for gpu in view.own_gpus if gpu.stopped_at and not gpu.spinning]
    if len({view.node for view, _ in idle}) == 1:
        view, gpu = idle[0]
        text = "Idle while the job's other GPUs waited"
        only = gpu if len(idle) == 1 else None
        yield (
            view,
            _event("idle_rank", Severity.WARNING, Role.CONSEQUENCE, Cause.UNKNOWN, text, stop.since, stop.until, only),
        )
