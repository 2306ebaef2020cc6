"""Everything that a verdict is reached from, and how it is gathered from the views of an attempt's nodes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from msgspec.structs import asdict, replace

from jobtrail.health.episodes import closes, join_episodes
from jobtrail.rca import metric_findings
from jobtrail.rca.metric_findings import Stop, moment
from jobtrail.rca.node_view import LOOK_BEHIND, NodeView
from jobtrail.schemas.health import HealthEvent, Origin, Role, Severity
from jobtrail.schemas.jobs import Attempt, JobState
from jobtrail.schemas.verdicts import CheckStatus, DailyCheck, Evidence, Feed, GpuStats, Holding, Phase, Section

DAILY_PROGRAMS = ("smartd", "nhc", "dhclient")
_GPU_CATEGORIES = ("gpu_xid", "gpu_driver")
# Slurm's times are whole seconds.
_WITHIN_THE_SECOND = timedelta(seconds=1)


@dataclass
class Case:
    """Plain data, so that a verdict can be tested without a database."""

    attempt: Attempt
    evidence: list[Evidence] = field(default_factory=list)
    stop: Stop | None = None
    # The last time that each (node, GPU) was seen under load. GPU None stands for the node as a whole.
    working_until: dict[tuple[str, int | None], datetime] = field(default_factory=dict)
    # When other jobs that shared each node failed.
    neighbour_failures: dict[str, list[datetime]] = field(default_factory=dict)
    # For each feed, the attempt's nodes that it did not cover.
    uncovered: dict[Feed, list[str]] = field(default_factory=dict)
    gpus_seen: int = 0
    notes: list[str] = field(default_factory=list)

    def has(self, feed: Feed, node: str | None = None) -> bool:
        """On that node or, with none given, on all of the attempt's."""
        missing = self.uncovered.get(feed, [])
        return node not in missing if node else not missing


def build_case(attempt: Attempt, nodes: Sequence[NodeView], has_node_events: bool) -> Case:
    stop = metric_findings.find_stop(nodes)
    evidence = [item for view in nodes for item in _node_evidence(view)]
    evidence += [as_evidence(view, event) for view, event in metric_findings.findings(nodes, stop)]
    if stop and stop.is_stall:
        stall = asdict(metric_findings.stall_event(stop))
        evidence.append(Evidence(**stall, node="", section=Section.METRIC, phase=Phase.DURING))
    return Case(
        attempt,
        evidence,
        stop,
        dict(pair for view in nodes for pair in _working_until(view)),
        {
            view.node: [other.end for other in view.neighbours if other.end and other.state is JobState.FAILED]
            for view in nodes
        },
        {
            Feed.LOGS: [view.node for view in nodes if not view.has_logs],
            Feed.GPU_TELEMETRY: [view.node for view in nodes if not view.has_telemetry],
            Feed.NODE_EVENTS: [] if has_node_events else [view.node for view in nodes],
        },
        gpus_seen=sum(len(view.own_gpus) for view in nodes),
    )


def _working_until(view: NodeView) -> Iterator[tuple[tuple[str, int | None], datetime]]:
    times = {gpu.stats.gpu: gpu.working_until for gpu in view.own_gpus if gpu.working_until}
    if times:
        times[None] = sorted(times.values())[len(times) // 2]
    return (((view.node, gpu), moment(time)) for gpu, time in times.items())


def _node_evidence(view: NodeView) -> Iterator[Evidence]:
    first, last = view.start - LOOK_BEHIND, view.end + view.look_ahead
    events = join_episodes(event for event in view.events if event.last_time >= first and event.time <= last)
    recoveries = [event for event in events if event.role is Role.RECOVERY]
    for event in events:
        if event.role is not Role.RECOVERY:
            answers = (other.last_time for other in recoveries if closes(other, event))
            yield replace(as_evidence(view, event), recovered=min(answers, default=None))


def as_evidence(view: NodeView, event: HealthEvent) -> Evidence:
    gpu = view.find_gpu(event.gpu, event.gpu_uuid, event.pci)
    if gpu:
        event = replace(event, gpu=gpu.stats.gpu, gpu_uuid=gpu.stats.gpu_uuid, pci=gpu.stats.pci or event.pci)
        holding = view.holding_of(gpu)
    elif event.gpu is not None or event.gpu_uuid or (event.pci and event.category in _GPU_CATEGORIES):
        holding = view.holding(event.gpu, event.gpu_uuid, None)
    else:
        holding = Holding.NODE
    return Evidence(
        **asdict(event), node=view.node, section=_section(event), phase=_phase(view, event), holding=holding
    )


def _section(event: HealthEvent) -> Section:
    if event.origin is not Origin.LOG:
        return Section.METRIC if event.origin is Origin.METRIC else Section.NODE_STATE
    return Section.DAILY_CHECK if _daily_program(event) else Section.KNOWN_LOG


def _daily_program(event: HealthEvent) -> str | None:
    program = "nhc" if event.category == "nhc" else event.program
    return program if program in DAILY_PROGRAMS else None


def _phase(view: NodeView, event: HealthEvent) -> Phase:
    if event.last_time < view.start:
        return Phase.BEFORE
    # A change seen by sampling may date from just after the previous sample.
    if (event.since or event.time) < view.end + _WITHIN_THE_SECOND:
        return Phase.DURING
    return Phase.AFTER if event.time <= view.look_ahead_end else Phase.NEXT_JOB


def gpu_stats(nodes: Sequence[NodeView]) -> tuple[GpuStats, ...]:
    return tuple(replace(gpu.stats, holding=view.holding_of(gpu)) for view in nodes for gpu in view.own_gpus)


def daily_checks(nodes: Sequence[NodeView], evidence: Sequence[Evidence]) -> tuple[DailyCheck, ...]:
    """A healthy NHC prints nothing, so quiet means no complaint in a syslog that is arriving."""
    complaints: dict[tuple[str, str | None], list[Evidence]] = {}
    for item in evidence:
        if (
            item.section is Section.DAILY_CHECK
            and item.severity is not Severity.INFO
            and item.phase in (Phase.DURING, Phase.AFTER)
        ):
            complaints.setdefault((item.node, _daily_program(item)), []).append(item)
    checks = []
    for view in nodes:
        for program in DAILY_PROGRAMS:
            found = complaints.get((view.node, program), [])
            if found:
                status = (
                    CheckStatus.FAULT if any(item.severity is Severity.FAULT for item in found) else CheckStatus.WARNING
                )
            else:
                status = CheckStatus.QUIET if view.has_logs else CheckStatus.NO_LOGS
            checks.append(DailyCheck(view.node, program, status, sum(item.count for item in found)))
    return tuple(checks)
