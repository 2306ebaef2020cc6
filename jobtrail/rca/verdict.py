"""The verdict: a pure function of an attempt's evidence. docs/verdicts.md walks through it."""

from typing import NamedTuple

from msgspec.structs import replace

from jobtrail.rca import wording
from jobtrail.rca.case import Case
from jobtrail.rca.suspects import Suspect, Weigher
from jobtrail.rca.trouble import AT_ONCE, Fit
from jobtrail.schemas.health import Cause, Origin, Role
from jobtrail.schemas.jobs import JobState
from jobtrail.schemas.verdicts import Blame, Confidence, Evidence, Feed, Holding, Phase, Section, Verdict, blame_for

# What the scheduler's word settles when no evidence outweighs it.
_BY_STATE = {
    JobState.COMPLETED: (Cause.NONE, "The job completed"),
    JobState.PENDING: (Cause.NONE, "The job has not started"),
    JobState.RUNNING: (Cause.NONE, "The job is running, with no sign of a stall"),
    JobState.SUSPENDED: (Cause.NONE, "The job is suspended"),
    JobState.CANCELLED: (Cause.CANCELLED, "The job was cancelled"),
    JobState.TIMEOUT: (Cause.TIME_LIMIT, "The job reached its time limit"),
    JobState.DEADLINE: (Cause.TIME_LIMIT, "The job could not meet its deadline"),
    JobState.PREEMPTED: (Cause.PREEMPTED, "The job was preempted"),
    JobState.REQUEUED: (Cause.REQUEUED, "The job was requeued"),
    JobState.OUT_OF_MEMORY: (Cause.OUT_OF_MEMORY, "The job went over its memory limit"),
    JobState.NODE_FAIL: (Cause.NODE_LOST, "Slurm lost a node, and nothing says why"),
    JobState.BOOT_FAIL: (Cause.HOST, "A node did not boot"),
}


class Judgement(NamedTuple):
    verdict: Verdict
    # In time order, each item ranked or ruled out.
    evidence: list[Evidence]


def judge(case: Case) -> Judgement:
    weigher = Weigher(case)
    weighed = [(item, weigher.weigh(item)) for item in case.evidence]
    suspects = _ranked([result for _, result in weighed if isinstance(result, Suspect)])
    if not _can_have_a_cause(case, suspects):
        suspects = []
    verdict = _from_suspects(case, suspects) if suspects else _from_state(case, weigher)
    stalled = case.stop and (case.stop.is_stall or (case.stop.is_long and verdict.blame is Blame.INFRASTRUCTURE))
    verdict = replace(
        verdict,
        stalled_since=case.stop.since if case.stop and stalled and verdict.cause is not Cause.NONE else None,
        gpu_hours=_gpu_hours(case) if case.attempt.end else 0.0,
        gpu_hours_lost=0.0 if verdict.cause is Cause.NONE else _gpu_hours(case),
        missing_feeds=tuple(feed for feed in Feed if not case.has(feed)),
    )
    first = suspects[0].item if suspects else None
    verdict = replace(verdict, next_step=wording.next_step(case, verdict, first), caveats=wording.caveats(case, first))
    ranks = {id(suspect.item): rank for rank, suspect in enumerate(suspects, 1)}
    evidence = [
        replace(item, rank=ranks.get(id(item)), ruled_out=result if isinstance(result, str) else "")
        for item, result in weighed
    ]
    return Judgement(verdict, sorted(evidence, key=_chronological))


def _chronological(item: Evidence) -> tuple[object, ...]:
    return (
        item.time,
        item.node,
        item.signature,
        item.pci,
        -1 if item.gpu is None else item.gpu,
        item.subject,
        item.message,
    )


def _ranked(suspects: list[Suspect]) -> list[Suspect]:
    """The strongest first, and of equals the earliest, since one fault sets off the others."""
    ranked = sorted(suspects, key=lambda suspect: (-suspect.score, _chronological(suspect.item)))
    if ranked and ranked[0].item.cause is Cause.GPU:
        top = ranked[0].item
        for suspect in ranked:
            heat = suspect.item
            same_place = heat.node == top.node and heat.gpu in (None, top.gpu) and heat.role is not Role.AMBIGUOUS
            # A GPU that overheats and then drops out was killed by the heat.
            if heat.cause is Cause.THERMAL and same_place and heat.time <= top.time <= heat.last_time + AT_ONCE:
                return [
                    Suspect(heat, ranked[0].fit, ranked[0].strength),
                    *(other for other in ranked if other is not suspect),
                ]
    return ranked


def _can_have_a_cause(case: Case, suspects: list[Suspect]) -> bool:
    state = case.attempt.state
    if case.attempt.end is None:
        return state is JobState.RUNNING and bool(case.stop and case.stop.is_long)
    return state is not JobState.OUT_OF_MEMORY or bool(suspects and suspects[0].item.cause is Cause.OUT_OF_MEMORY)


def _from_suspects(case: Case, suspects: list[Suspect]) -> Verdict:
    top = suspects[0].item
    blame = blame_for(top.cause)
    verdict = Verdict(
        cause=top.cause,
        blame=blame,
        confidence=_confidence(suspects),
        summary=top.summary,
        fault_time=max(top.time, case.attempt.start or top.time),
        signature=top.signature,
    )
    if blame is not Blame.INFRASTRUCTURE:
        return verdict
    if nodes := _shared_by(case, suspects):
        return replace(verdict, summary=f"{top.summary}, on {nodes} nodes at once")
    # A line that names no GPU can be placed by another sign of the same fault. A sign on several GPUs names none.
    placed = [s.item for s in suspects if s.item.node == top.node and s.item.cause is top.cause and _names_gpu(s.item)]
    gpu = top if _names_gpu(top) else placed[0] if placed else None
    if (
        gpu
        and gpu.origin is Origin.METRIC
        and len({item.gpu for item in placed if item.signature == gpu.signature}) > 1
    ):
        gpu = None
    return replace(
        verdict,
        culprit_node=top.node or None,
        culprit_gpu=gpu.gpu if gpu else None,
        culprit_gpu_uuid=(gpu.gpu_uuid or None) if gpu else None,
        culprit_pci=(gpu.pci or None) if gpu else None,
    )


def _names_gpu(item: Evidence) -> bool:
    return item.holding is not Holding.NODE


def _shared_by(case: Case, suspects: list[Suspect]) -> int:
    """How many nodes had the fault at once, if that is too many for any one of them to own it."""
    top = suspects[0].item
    alike = {
        item.node
        for item in (suspect.item for suspect in suspects)
        if item.category == top.category and item.cause is top.cause and abs(item.time - top.time) <= 2 * AT_ONCE
    }
    if top.shared:
        in_job, in_fleet = 2, 2
    elif top.cause in (Cause.STORAGE, Cause.NETWORK, Cause.NODE_LOST):
        in_job, in_fleet = 2, 3
    else:
        in_job, in_fleet = max(3, len(case.attempt.nodes) // 2), None
    is_shared = len(alike) >= in_job or (in_fleet is not None and top.spread >= in_fleet)
    return max(len(alike), top.spread) if is_shared else 0


def _confidence(suspects: list[Suspect]) -> Confidence:
    top, item = suspects[0], suspects[0].item
    if item.holding is Holding.UNCERTAIN and item.origin is not Origin.SCHEDULER:
        return Confidence.LOW
    if top.fit is Fit.LOOSE:
        return Confidence.MEDIUM if item.role is Role.LETHAL else Confidence.LOW
    agreeing = {
        suspect.item.origin
        for suspect in suspects
        if suspect.item.node == item.node and suspect.item.cause is item.cause
    }
    decisive = item.role is Role.LETHAL or bool(item.job) or item.signature == "node_down" or len(agreeing) > 1
    sure_of_gpu = item.holding is not Holding.BY_INDEX
    return Confidence.HIGH if decisive and sure_of_gpu and top.fit is Fit.EXACT else Confidence.MEDIUM


def _from_state(case: Case, weigher: Weigher) -> Verdict:
    attempt, stalled = case.attempt, bool(case.stop and case.stop.is_stall)
    if attempt.state is JobState.FAILED or (stalled and attempt.state in (JobState.RUNNING, JobState.TIMEOUT)):
        return _unexplained(case, weigher)
    cause, summary = _BY_STATE[attempt.state]
    confidence = Confidence.HIGH
    if attempt.cancelled_by:
        summary += f" by {attempt.cancelled_by}"
    if stalled and cause is not Cause.NONE:
        summary, confidence = f"{summary}, after it had stalled for no known reason", Confidence.LOW
    elif attempt.state in (JobState.TIMEOUT, JobState.RUNNING) and not case.has(Feed.GPU_TELEMETRY):
        # A hang would have looked the same.
        confidence = Confidence.MEDIUM
    node = None
    if blame_for(cause) is Blame.INFRASTRUCTURE:
        node = attempt.failed_node or (attempt.nodes[0] if len(attempt.nodes) == 1 else None)
        confidence = Confidence.MEDIUM
    fault_time = attempt.end if blame_for(cause) is Blame.INFRASTRUCTURE else None
    return Verdict(
        cause=cause,
        blame=blame_for(cause),
        confidence=confidence,
        summary=summary,
        culprit_node=node,
        fault_time=fault_time,
    )


def _unexplained(case: Case, weigher: Weigher) -> Verdict:
    """No evidence names a cause. That clears the hardware only if the hardware was being watched."""
    attempt, unknown = (
        case.attempt,
        Verdict(cause=Cause.UNKNOWN, blame=Blame.UNKNOWN, confidence=Confidence.LOW, summary=""),
    )
    near = [item for item in case.evidence if item.phase is Phase.DURING and item.holding is not Holding.OTHER]
    near = [item for item in near if weigher.trouble.fit(item) is Fit.EXACT]
    strange = [item for item in near if item.section is Section.NEVER_SEEN and item.role is Role.AMBIGUOUS]
    if strange:
        # Daemons print new errors all the time. Only the kernel's are a reason to name the node.
        nodes = {item.node for item in strange if item.program == "kernel"}
        summary = f"No known fault, but a never-seen error came just then: {strange[0].message[:120]}"
        return replace(unknown, summary=summary, culprit_node=nodes.pop() if len(nodes) == 1 else None)
    if case.stop and case.stop.is_stall:
        return replace(unknown, summary="The job stalled, and nothing says why")
    if not attempt.allocations:
        return replace(unknown, summary="The job failed without starting, or its nodes are not on record")
    for item in near:
        if item.role is Role.AMBIGUOUS:
            return replace(unknown, summary=f"Either the program or the hardware: {item.summary}")
        if item.category == "nccl":
            return replace(unknown, summary=f"{item.summary}, and nothing says why")
        if item.category == "gpu_xid" and item.role is Role.CONSEQUENCE and not case.has(Feed.LOGS, item.node):
            return replace(
                unknown, summary=f"The gauge shows only Xid {item.code}, which hides whatever came before it"
            )
    if not case.has(Feed.LOGS):
        return replace(unknown, summary="The job failed, and without its nodes' logs the hardware cannot be cleared")
    if attempt.exit_code in ("0:9", "137:0"):
        return replace(unknown, summary="The job was killed with SIGKILL, and nothing says by what")
    return Verdict(
        cause=Cause.APPLICATION,
        blame=Blame.USER,
        confidence=Confidence.MEDIUM if case.has(Feed.GPU_TELEMETRY) else Confidence.LOW,
        summary=f"The program failed{f' with exit code {attempt.exit_code}' if attempt.exit_code else ''} on healthy-looking nodes",
    )


def _gpu_hours(case: Case) -> float:
    """Of an ended attempt, all of it, since checkpoints are invisible from here. Of a running one, its stall."""
    attempt = case.attempt
    if not attempt.nodes:
        return 0.0
    gpus = attempt.gpu_count or case.gpus_seen
    if attempt.end is None:
        seconds = (case.stop.until - case.stop.since).total_seconds() if case.stop else 0
    else:
        seconds = sum(((held.end or attempt.end) - held.start).total_seconds() for held in attempt.allocations) / len(
            attempt.nodes
        )
    return round(gpus * max(seconds, 0) / 3600, 4)
