"""Step 2: the reasons why a clue is not the cause.

Each public function is the test of one row in rules.py. It is asked only if no row above it applied.
"""

from collections.abc import Callable
from datetime import timedelta

from jobtrail.health.sequences import gauge_repeats
from jobtrail.health.xid import RECOVERY_ACTION, is_echo_of
from jobtrail.schemas.health import Cause, Origin, Role, Severity
from jobtrail.schemas.jobs import ENDED_BY_DECISION, JobState
from jobtrail.schemas.patterns import linear
from jobtrail.schemas.times import SLURM_ROUNDING, spell_duration
from jobtrail.schemas.verdicts import Blame, Holding, Phase, Section, blame_for
from jobtrail.verdict.clues import Clue, Trait
from jobtrail.verdict.onset import AT_ONCE, CLOCK_SKEW, SOON, Fit
from jobtrail.verdict.rank import could_have_slowed, needs_support
from jobtrail.verdict.scene import Scene

# A GPU that is still under load this long after a fault has outlived it.
OUTLIVED_AFTER = timedelta(minutes=3)
_ECHO_WITHIN = timedelta(minutes=5)
# Jobs that fail this close together may both have been ended by one fault.
_FAILED_TOGETHER = timedelta(seconds=2)
# A failure one second before a fault counts like one this many seconds after it.
_EARLY_IS_UNLIKELY = 5
# Errors that are usually the program's own.
_A_BROKEN_GPU_CAN_CAUSE = ("illegal_memory_access", "segfault", "numerics", "cuda_oom", "bad_env")
_OF_A_GPU = linear(r"(?i)gpu|device|driver|kernel|cuda|\bcu[a-z]|[nr]ccl|nvml|rocm|\bhip|xla|triton")


def never_seen_line(clue: Clue, scene: Scene) -> bool:
    return clue.section is Section.NEVER_SEEN


def the_stall_itself(clue: Clue, scene: Scene) -> bool:
    return clue.has(Trait.STALL)


def slurms_own_line(clue: Clue, scene: Scene) -> bool:
    return clue.has(Trait.IMPOSED_END)


# Whose it is. A line that names this job is this job's, whatever its time and place.


def names_another_job(clue: Clue, scene: Scene) -> bool:
    # A SLUID cannot be checked against a job whose records have none.
    can_tell = clue.job.isdecimal() or bool(clue.job and scene.attempt.sluids)
    return can_tell and clue.job not in (str(scene.attempt.job_id), *scene.attempt.sluids)


def in_another_segment(clue: Clue, scene: Scene) -> bool:
    return clue.in_other_segment


def before_the_start(clue: Clue, scene: Scene) -> bool:
    return not clue.job and clue.phase is Phase.BEFORE


def under_the_next_job(clue: Clue, scene: Scene) -> bool:
    return not clue.job and clue.phase is Phase.NEXT_JOB


def sampled_across_the_start(clue: Clue, scene: Scene) -> bool:
    start, seen_once = scene.attempt.start, clue.dated and clue.last_time == clue.time
    return not clue.job and seen_once and bool(clue.since and start and clue.since < start)


def not_on_the_failed_node(clue: Clue, scene: Scene) -> bool:
    failed_node = scene.segment.failed_node if scene.segment.state is JobState.NODE_FAIL else None
    return not clue.job and bool(failed_node) and clue.node not in ("", failed_node)


def not_on_the_steps_nodes(clue: Clue, scene: Scene) -> bool:
    return bool(scene.segment.nodes and clue.node) and clue.node not in scene.segment.nodes


def on_another_jobs_gpu(clue: Clue, scene: Scene) -> bool:
    # When Slurm takes a node down for one GPU, every job on the node dies.
    took_the_node_down = scene.segment.state is JobState.NODE_FAIL and clue.origin is Origin.SCHEDULER
    return not clue.job and clue.holding is Holding.OTHER and not took_the_node_down


# Whether it only retells something else.


def repeats_a_kernel_line(clue: Clue, scene: Scene) -> bool:
    original = _original(clue, scene)
    return original is not None and gauge_repeats(clue, original)


def echoes_an_earlier_xid(clue: Clue, scene: Scene) -> bool:
    return _original(clue, scene) is not None


def _original(clue: Clue, scene: Scene) -> Clue | None:
    """The first Xid on the node that this one repeats or echoes."""
    if not _is_xid(clue):
        return None
    others = (other for other in scene.complaints(clue.node) if other is not clue and _is_xid(other))
    return next((other for other in others if gauge_repeats(clue, other) or _echoes(clue, other)), None)


def _is_xid(clue: Clue) -> bool:
    """A check that quotes a code is a finding of its own."""
    return clue.code is not None and clue.role is not Role.CHECK


def _same_gpu(clue: Clue, other: Clue) -> bool:
    return other.pci == clue.pci or not (other.pci and clue.pci)


def _echoes(clue: Clue, fault: Clue) -> bool:
    is_fatal = fault.severity is Severity.FAULT or fault.role is Role.APPLICATION
    if not is_fatal or fault.phase is not clue.phase or clue.code is None or fault.code is None:
        return False
    # NVLink errors and requests for recovery spread to a broken GPU's peers. Other echoes stay on the GPU.
    spreads = clue.cause is Cause.NVLINK or (clue.code == RECOVERY_ACTION != fault.code and fault.role is Role.LETHAL)
    in_reach = _same_gpu(clue, fault) or (spreads and fault.holding is not Holding.OTHER)
    return in_reach and timedelta() <= clue.time - fault.time <= _ECHO_WITHIN and is_echo_of(clue.code, fault.code)


# Whether a thing of its kind can have ended this job.


def job_completed(clue: Clue, scene: Scene) -> bool:
    return scene.segment.state is JobState.COMPLETED


def survived_by_the_program(clue: Clue, scene: Scene) -> bool:
    return clue.has(Trait.SURVIVED)


def teardown(clue: Clue, scene: Scene) -> bool:
    return clue.has(Trait.TEARDOWN)


def worked_until_stopped(clue: Clue, scene: Scene) -> bool:
    return clue.has(Trait.ROOT_ERROR) and scene.was_stopped_at_work


def root_error_names_no_cause(clue: Clue, scene: Scene) -> bool:
    return clue.has(Trait.ROOT_ERROR) and clue.cause is Cause.UNKNOWN


def slow_by_power_only(clue: Clue, scene: Scene) -> bool:
    return could_have_slowed(clue, scene) and clue.has(Trait.POWER_ONLY)


def mild_slowdown(clue: Clue, scene: Scene) -> bool:
    return could_have_slowed(clue, scene)


def symptom(clue: Clue, scene: Scene) -> bool:
    return clue.role is Role.CONSEQUENCE


def old_gauge_value(clue: Clue, scene: Scene) -> bool:
    return clue.role is Role.CORRECTED and clue.has(Trait.AGE_UNKNOWN)


def harmless(clue: Clue, scene: Scene) -> bool:
    return clue.role is Role.CORRECTED


def straggler(clue: Clue, scene: Scene) -> bool:
    return clue.has(Trait.STRAGGLER)


def program_error_on_a_lost_node(clue: Clue, scene: Scene) -> bool:
    is_the_programs = clue.role is Role.APPLICATION or clue.has(Trait.SEEN_FROM_AFAR)
    return is_the_programs and scene.segment.state is JobState.NODE_FAIL


def program_error_at_a_preemption(clue: Clue, scene: Scene) -> bool:
    is_the_programs = clue.role is Role.APPLICATION or clue.has(Trait.SEEN_FROM_AFAR)
    return is_the_programs and scene.segment.state is JobState.PREEMPTED and not scene.segment.rested_long


def planned_work(clue: Clue, scene: Scene) -> bool:
    return clue.role is not Role.APPLICATION and clue.cause is Cause.NONE


def names_no_part(clue: Clue, scene: Scene) -> bool:
    return clue.role is not Role.APPLICATION and blame_for(clue.cause) is not Blame.INFRASTRUCTURE


# Whether its time fits.


def outlived(clue: Clue, scene: Scene) -> bool:
    return clue.role is not Role.APPLICATION and _worked_on_for(clue, scene) > OUTLIVED_AFTER


def _worked_on_for(clue: Clue, scene: Scene) -> timedelta:
    """By the fault's own GPU, by the node's other GPUs, or by the progress that the program reported."""
    working, progress = scene.segment.working_until, scene.segment.progress
    signs = [working.get((clue.node, clue.gpu)), progress[-1][0] if progress else None]
    # GPUs that wait for a broken one can look busy. A timeout that dates the hang at the fault shows that they were not.
    if signs[0] is None or not scene.onset.coincides(clue):
        signs.append(working.get((clue.node, None)))
    return max(filter(None, signs), default=clue.last_time) - clue.last_time


def recovered_in_time(clue: Clue, scene: Scene) -> bool:
    if clue.role is Role.APPLICATION or clue.recovered is None:
        return False
    end = scene.segment.end
    return (end is None or end - clue.recovered > AT_ONCE) and not scene.onset.coincides(clue)


def no_stall_then(clue: Clue, scene: Scene) -> bool:
    return scene.segment.end is None and not scene.onset.fit(clue)


def after_the_end(clue: Clue, scene: Scene) -> bool:
    if clue.phase is not Phase.AFTER:
        return False
    return not scene.onset.fit(clue) or _lost_after_it_answered(clue, scene) or _follows_own_error(clue, scene)


def _lost_after_it_answered(clue: Clue, scene: Scene) -> bool:
    """Slurm notices a dead node late. But a job's only node was alive at the end, if it sent in the exit code."""
    attempt = scene.attempt
    reported_the_end = len(attempt.nodes) == 1 and attempt.state is JobState.FAILED and scene.root_error is not None
    return reported_the_end and clue.cause is Cause.NODE_LOST and clue.origin is Origin.SCHEDULER


def _follows_own_error(clue: Clue, scene: Scene) -> bool:
    """A GPU's fault that seems late only by its node's clock would have shown in the output as a GPU's error."""
    error, end = scene.root_error, scene.segment.end
    if not (error and end and clue.role is Role.LETHAL and clue.has(Trait.ABOUT_A_GPU)):
        return False
    is_its_own = error.role is Role.APPLICATION and error.severity is Severity.FAULT
    may_be_the_gpu = error.subcause in _A_BROKEN_GPU_CAN_CAUSE or _OF_A_GPU.search(error.message)
    return is_its_own and not may_be_the_gpu and clue.time - end > _FAILED_TOGETHER


def ended_by_decision(clue: Clue, scene: Scene) -> bool:
    return scene.segment.state in ENDED_BY_DECISION and not scene.onset.fit(clue)


def too_early(clue: Clue, scene: Scene) -> bool:
    return not scene.onset.fit(clue)


# Whether it is sure enough.


def shared_node_and_loose_fit(clue: Clue, scene: Scene) -> bool:
    if not _may_be_a_neighbours(clue) or scene.onset.fit(clue) is Fit.EXACT:
        return False
    # Where a neighbour failed as well, the next rule gives the fault to one of them, even if it came just after the end.
    is_contested = clue.phase is Phase.AFTER and scene.onset.fit(clue) is Fit.NEAR and _rival_distances(clue, scene)
    return not is_contested


def neighbour_failed_sooner(clue: Clue, scene: Scene) -> bool:
    end = scene.segment.end
    if not _may_be_a_neighbours(clue) or end is None or scene.onset.coincides(clue):
        return False
    own = _distance(end - (clue.since or clue.time))
    return any(rival + _FAILED_TOGETHER < own for rival in _rival_distances(clue, scene))


def _rival_distances(clue: Clue, scene: Scene) -> list[timedelta]:
    delays = (failed - (clue.since or clue.time) for failed in scene.case.neighbour_failures.get(clue.node, ()))
    return [_distance(delay) for delay in delays if -CLOCK_SKEW <= delay <= SOON]


def _distance(delay: timedelta) -> timedelta:
    """Clocks differ, so a job can seem to fail just before its fault. But that is less likely than just after."""
    return max(delay, timedelta()) if delay > -SLURM_ROUNDING else -delay * _EARLY_IS_UNLIKELY


def _may_be_a_neighbours(clue: Clue) -> bool:
    return clue.holding is Holding.UNCERTAIN and clue.role is not Role.CHECK


def unsupported(clue: Clue, scene: Scene) -> bool:
    return needs_support(clue) and not _is_supported(clue, scene)


def _is_supported(clue: Clue, scene: Scene) -> bool:
    if scene.segment.state is JobState.NODE_FAIL and clue.cause is Cause.NODE_LOST:
        return True
    if scene.onset.coincides(clue):
        # A warning that was soon answered held the job up for no longer than that, unless it broke a connection.
        return clue.recovered is None or clue.recovered - clue.time > AT_ONCE or clue.cause is Cause.NETWORK
    if scene.root_error and scene.root_error.cause is clue.cause:
        return True
    return _on_all_nodes(clue, scene) or any(_supports(other, clue) for other in scene.complaints(clue.node))


def _on_all_nodes(clue: Clue, scene: Scene) -> bool:
    """All of the job's nodes lost a shared service just before it failed, and it was still away."""
    if not scene.is_lasting_outage(clue):
        return False
    return len(scene.nodes_still_without.get((clue.category, clue.subject), ())) >= len(scene.attempt.nodes)


def _supports(other: Clue, clue: Clue) -> bool:
    """Whether `other` is a different sign that the same hardware was at fault just then."""
    is_different = other.signature != clue.signature and not (clue.code and other.code == clue.code)
    is_this_jobs = other.phase in (Phase.DURING, Phase.AFTER) and other.holding is not Holding.OTHER
    agrees = other.has(Trait.ASKS_FOR_RECOVERY) or (other.cause is clue.cause and other.severity is Severity.FAULT)
    is_near = abs(other.time - clue.time) <= _ECHO_WITHIN
    return is_different and is_this_jobs and agrees and is_near and other.role is not Role.APPLICATION


def anything_else(clue: Clue, scene: Scene) -> bool:
    return True


# What fills each {blank} in a rule's reason.
BLANKS: dict[str, Callable[[Clue, Scene], str]] = {
    "segment": lambda clue, scene: scene.segment.label,
    "failed_node": lambda clue, scene: scene.segment.failed_node or "",
    "earlier_xid": lambda clue, scene: (_original(clue, scene) or clue).summary.partition(":")[0],
    "time_worked": lambda clue, scene: spell_duration(_worked_on_for(clue, scene)),
    "time_after": lambda clue, scene: spell_duration(clue.time - (scene.segment.end or clue.time)),
    "time_before": lambda clue, scene: spell_duration((scene.segment.end or clue.last_time) - clue.last_time),
}
