"""The verdict when no clue is a suspect. That clears the hardware only if the hardware was being watched.

Each public function is one row in rules.py, and returns None if it does not apply.
"""

from jobtrail.schemas.health import Cause, Role
from jobtrail.schemas.jobs import OUT_OF_TIME, JobState
from jobtrail.schemas.times import spell_duration
from jobtrail.schemas.verdicts import (
    NEVER_SEEN_ERROR,
    Blame,
    Confidence,
    Feed,
    Hang,
    Holding,
    Phase,
    Section,
    Verdict,
    blame_for,
)
from jobtrail.verdict.case import Segment, Stop
from jobtrail.verdict.clues import Clue, Trait
from jobtrail.verdict.near_miss import near_miss
from jobtrail.verdict.onset import Fit
from jobtrail.verdict.scene import Scene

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
# A job that hangs is in one of these states, just as a healthy one can be.
_MAY_HIDE_A_HANG = (JobState.RUNNING, *OUT_OF_TIME)
_SAYS_WHY = (JobState.COMPLETED, JobState.OUT_OF_MEMORY, JobState.NODE_FAIL, JobState.PREEMPTED)
# The signal itself, and a shell's report of it.
_SIGKILL_EXITS = ("0:9", "137:0")
NO_NODES = "The job's nodes are not on record: it never started, or Slurm's records of it were not read"


def root_error_leaves_it_open(scene: Scene) -> Verdict | None:
    error, segment = scene.root_error, scene.segment
    if not (error and error.subcause and error.cause is Cause.UNKNOWN) or segment.state in _SAYS_WHY:
        return None
    still_at_work = scene.was_stopped_at_work or (segment.end is None and not segment.rested_long)
    return None if still_at_work else _unknown(error.summary)


def slurms_word(scene: Scene) -> Verdict | None:
    segment, nodes = scene.segment, scene.attempt.nodes
    if segment.state is JobState.FAILED or _hides_a_hang(segment):
        return None
    cause, summary = _BY_STATE[segment.state]
    blame, confidence = blame_for(cause), Confidence.HIGH
    if segment.cancelled_by:
        summary += f" by {segment.cancelled_by}"
    if cause is Cause.PREEMPTED and scene.attempt.preempted_for:
        summary += f" by job {scene.attempt.preempted_for}"
    if segment.stalled and cause is not Cause.NONE:
        summary, confidence = f"{summary}, after it had stalled for no known reason", Confidence.LOW
    elif segment.stop and segment.stop.hang:
        summary, confidence = f"{summary}, after {_stall_words(segment.stop)}", Confidence.MEDIUM
    elif segment.state in _MAY_HIDE_A_HANG and not scene.has(Feed.GPU_TELEMETRY):
        confidence = Confidence.MEDIUM
        if segment.state is JobState.RUNNING:
            summary, confidence = _running_unwatched(scene), Confidence.LOW
    if blame is not Blame.INFRASTRUCTURE:
        return Verdict(cause=cause, blame=blame, confidence=confidence, summary=summary)
    node = segment.failed_node or (nodes[0] if len(nodes) == 1 else None)
    return Verdict(
        cause=cause,
        blame=blame,
        confidence=Confidence.MEDIUM,
        summary=summary,
        culprit_node=node,
        fault_time=segment.end,
    )


def _running_unwatched(scene: Scene) -> str:
    unwatched = len(scene.uncovered[Feed.GPU_TELEMETRY])
    where = "" if unwatched >= len(scene.attempt.nodes) else f" from {unwatched} of its nodes"
    return f"The job is running, but with no GPU telemetry{where} it is not known whether it is working"


def never_seen_error(scene: Scene) -> Verdict | None:
    errors = [clue for clue in _just_then(scene) if clue.section is Section.NEVER_SEEN and clue.role is Role.AMBIGUOUS]
    if not errors:
        return None
    # Daemons print new errors all the time. Only the kernel's are a reason to name the node.
    nodes = {clue.node for clue in errors if clue.has(Trait.FROM_THE_KERNEL)}
    summary = f"{NEVER_SEEN_ERROR}: {errors[0].message[:120]}"
    return _unknown(summary, nodes.pop() if len(nodes) == 1 else None)


def unexplained_stall(scene: Scene) -> Verdict | None:
    stop = scene.segment.stop
    if stop is None or not (stop.is_stall or _hides_a_hang(scene.segment)):
        return None
    if stop.hang is Hang.CONFIRMED:
        return _unknown(f"The job hung, and nothing says why: {_stall_words(stop)}")
    return _unknown(f"The job may have hung: {_stall_words(stop)}")


def no_nodes(scene: Scene) -> Verdict | None:
    return None if scene.attempt.allocations else _unknown(NO_NODES)


def doubtful_sign(scene: Scene) -> Verdict | None:
    for clue in _just_then(scene):
        if clue.role is Role.AMBIGUOUS:
            return _unknown(f"Either the program or the hardware: {clue.summary}")
        if clue.has(Trait.COLLECTIVE_ERROR):
            return _unknown(f"{clue.summary}, and nothing says why")
        if clue.has(Trait.GPU_XID) and clue.role is Role.CONSEQUENCE and not scene.kernel_logged_an_xid(clue.node):
            return _unknown(f"The gauge shows only Xid {clue.code}, which hides whatever came before it")
    return None


def fault_just_after_the_end(scene: Scene) -> Verdict | None:
    miss = near_miss(scene)
    return _unknown(f"The job failed, and {miss.words}") if miss and miss.leaves_it_open else None


def no_node_logs(scene: Scene) -> Verdict | None:
    summary = "The job failed, and without its nodes' logs the hardware cannot be cleared"
    return None if scene.has(Feed.LOGS) else _unknown(summary)


def killed_by_sigkill(scene: Scene) -> Verdict | None:
    summary = "The job was killed with SIGKILL, and nothing says by what"
    return _unknown(summary) if scene.segment.exit_code in _SIGKILL_EXITS else None


def healthy_looking_nodes(scene: Scene) -> Verdict:
    how = f" with exit code {scene.segment.exit_code}" if scene.segment.exit_code else ""
    was_watched = scene.has(Feed.GPU_TELEMETRY)
    nodes = "healthy-looking nodes" if was_watched else "nodes whose logs show no fault"
    if near_miss(scene):
        was_watched, nodes = False, "nodes with no fault during the run, but with one close to it"
    return Verdict(
        cause=Cause.APPLICATION,
        blame=Blame.USER,
        confidence=Confidence.MEDIUM if was_watched else Confidence.LOW,
        summary=f"The program failed{how} on {nodes}",
    )


def _hides_a_hang(segment: Segment) -> bool:
    """A rest that may be by design is news while the job runs. Once it has ended, Slurm's word stands."""
    if segment.state is JobState.RUNNING:
        return bool(segment.stop and segment.stop.hang)
    return segment.stalled and segment.state in _MAY_HIDE_A_HANG


def _stall_words(stop: Stop) -> str:
    return f"{stop.words} for {spell_duration(stop.length)}"


def _just_then(scene: Scene) -> list[Clue]:
    """What happened on the job's own hardware at the moment of its trouble."""
    own = (clue for clue in scene.clues if clue.phase is Phase.DURING and clue.holding is not Holding.OTHER)
    return [clue for clue in own if scene.onset.closeness(clue) is Fit.EXACT]


def _unknown(summary: str, node: str | None = None) -> Verdict:
    return Verdict(
        cause=Cause.UNKNOWN, blame=Blame.UNKNOWN, confidence=Confidence.LOW, summary=summary, culprit_node=node
    )
