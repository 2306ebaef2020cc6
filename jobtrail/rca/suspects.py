"""Weighs each piece of evidence: either it could have ended the attempt, or there is a reason why it did not."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import timedelta

from jobtrail.health.xid import RECOVERY_ACTION, is_echo_of
from jobtrail.rca.case import Case
from jobtrail.rca.trouble import AT_ONCE, CLOCK_SKEW, ENDED_BY_DECISION, Fit, Trouble
from jobtrail.schemas.health import Cause, Origin, Role, Severity
from jobtrail.schemas.jobs import JobState
from jobtrail.schemas.times import spell_duration
from jobtrail.schemas.verdicts import Blame, Evidence, Feed, Holding, Phase, Section, blame_for

# A GPU that is still under load this long after a fault has outlived it.
OUTLIVED_AFTER = timedelta(minutes=3)
_NCCL_TIMEOUTS = (timedelta(minutes=10), timedelta(minutes=30))
_ECHO_WITHIN = timedelta(minutes=5)
# One step of fit is worth four points. So a lethal fault at any time beats the program's own errors, which
# it causes, and those beat a survivable fault that came minutes earlier.
_STRENGTH = {Role.LETHAL: 20, Role.HARMFUL: 12, Role.APPLICATION: 10, Role.AMBIGUOUS: 9, Role.CHECK: 8}
_OWN_OOM_KILL = 24
# That a node was lost says less than anything that tells why.
_BARE_SYMPTOM = 4
# Such an item supports the kernel's own line, which is weighed in its place.
_SAME_AS_KERNEL = "the same as a kernel line"
_SLOWING = ("throttle", "thermal", "straggler")
# Gauge codes that overwrite the fault which raised them.
_MASKING_CODES = (63, RECOVERY_ACTION)


@dataclass(frozen=True)
class Suspect:
    item: Evidence
    fit: Fit
    strength: int

    @property
    def score(self) -> int:
        return self.strength + 4 * self.fit


class Weigher:
    def __init__(self, case: Case) -> None:
        self.case, self.attempt = case, case.attempt
        self.trouble = Trouble(case)
        self._on_node: dict[str, list[Evidence]] = defaultdict(list)
        for item in case.evidence:
            if item.severity is not Severity.INFO:
                self._on_node[item.node].append(item)

    def weigh(self, item: Evidence) -> Suspect | str:
        """A suspect, or why the item is none. The reason is empty where there is nothing to explain."""
        if item.section is Section.NEVER_SEEN or item.signature == "stall":
            return ""
        if reason := self._not_ours(item) or self._retold(item):
            return "" if reason is _SAME_AS_KERNEL else reason
        if self.attempt.state is JobState.COMPLETED:
            return "the job completed"
        if item.category in _SLOWING and self.attempt.state in (JobState.TIMEOUT, JobState.DEADLINE) and not self._hung:
            return self._weigh_slowdown(item)
        if self._masks_a_fault(item):
            return Suspect(item, Fit.LOOSE, _BARE_SYMPTOM)
        if item.role is Role.CONSEQUENCE:
            return "a symptom, and never a cause"
        if item.role is Role.CORRECTED:
            return "its age is unknown" if item.signature == "xid_gauge_old" else "corrected or harmless"
        if item.category == "straggler":
            return "a slow GPU delays a job but does not end it"
        return self._weigh_fault(item)

    @property
    def _hung(self) -> bool:
        return bool(self.case.stop and self.case.stop.is_long)

    def _not_ours(self, item: Evidence) -> str:
        attempt = self.attempt
        if item.job:
            return (
                ""
                if item.job in (str(attempt.job_id), *attempt.sluids) or not self._can_tell(item.job)
                else "it names another job"
            )
        if item.phase is Phase.BEFORE:
            return "it came before the job started"
        if item.phase is Phase.NEXT_JOB:
            return "another job had started on the node by then"
        if item.since and attempt.start and item.since < attempt.start and item.last_time == item.time:
            return "it may date from before the job started"
        if attempt.state is JobState.NODE_FAIL:
            if attempt.failed_node and item.node not in ("", attempt.failed_node):
                return f"the node that failed was {attempt.failed_node}"
            if item.origin is Origin.SCHEDULER:
                return ""
        return "the job did not hold that GPU" if item.holding is Holding.OTHER else ""

    def _can_tell(self, job: str) -> bool:
        """A SLUID cannot be checked against a job whose records have none, so node and time must do."""
        return job.isdecimal() or bool(self.attempt.sluids)

    def _retold(self, item: Evidence) -> str:
        if item.code is None or item.role is Role.CHECK:
            return ""
        for other in self._on_node[item.node]:
            if other is item or other.code is None or other.role is Role.CHECK:
                continue
            same_gpu = other.pci == item.pci or not (other.pci and item.pci)
            in_step = (item.since or item.time) - CLOCK_SKEW <= other.last_time and other.time <= item.time + CLOCK_SKEW
            if (
                item.origin is Origin.METRIC
                and other.origin is Origin.LOG
                and same_gpu
                and in_step
                and other.code == item.code
            ):
                return _SAME_AS_KERNEL
            follows = timedelta() <= item.time - other.time <= _ECHO_WITHIN
            # NVLink errors spread to a broken GPU's peers. Other echoes stay on the GPU.
            spreads = item.cause is Cause.NVLINK and other.holding is not Holding.OTHER
            is_cause = other.severity is Severity.FAULT and other.phase is item.phase
            if follows and is_cause and (same_gpu or spreads) and is_echo_of(item.code, other.code):
                return f"it follows from {other.summary.partition(':')[0]}"
        return ""

    def _masks_a_fault(self, item: Evidence) -> bool:
        hidden = item.origin is Origin.METRIC and item.code in _MASKING_CODES and item.since is not None
        alone = not self.case.has(Feed.LOGS, item.node) and item.holding is Holding.HELD
        return (
            hidden and alone and not self.case.neighbour_failures.get(item.node) and self.trouble.fit(item) is Fit.EXACT
        )

    def _weigh_slowdown(self, item: Evidence) -> Suspect | str:
        """A job that runs out of time may have been slowed, since every rank waits for the slowest."""
        lagging = [
            other for other in self._on_node[item.node] if other.category == "straggler" and other.gpu == item.gpu
        ]
        if item.signature == "straggler_by_power":
            return "uneven work looks the same"
        if item.category == "straggler":
            return Suspect(item, Fit.NEAR, _BARE_SYMPTOM)
        run = (self.attempt.end or item.last_time) - (self.attempt.start or item.time)
        sustained = item.last_time - item.time >= max(run / 10, timedelta(minutes=5))
        slows = item.severity is Severity.FAULT or item.category == "throttle"
        if item.holding is not Holding.UNCERTAIN and (lagging or (sustained and slows)):
            return Suspect(item, Fit.NEAR, _STRENGTH[Role.HARMFUL])
        return "too brief or too mild to have slowed the job"

    def _weigh_fault(self, item: Evidence) -> Suspect | str:
        fit = self.trouble.fit(item)
        if item.role is Role.APPLICATION:
            return self._weigh_program_error(item, fit)
        if blame_for(item.cause) is not Blame.INFRASTRUCTURE:
            return "planned work" if item.cause is Cause.NONE else "it names no faulty part"
        if reason := self._outlived(item):
            return reason
        fit = fit or self._fit_without_timing(item)
        if not fit:
            return self._why_no_fit(item)
        if (
            item.holding is Holding.UNCERTAIN
            and item.role is not Role.CHECK
            and (reason := self._neighbours_fault(item, fit))
        ):
            return reason
        needs_support = item.role is Role.AMBIGUOUS or (
            item.role is Role.HARMFUL and item.severity is not Severity.FAULT
        )
        if needs_support and not self._is_supported(item):
            return "it need not be the hardware's doing, and nothing else points there"
        strength = _STRENGTH[Role.AMBIGUOUS if needs_support else item.role]
        return Suspect(item, fit, _BARE_SYMPTOM if item.cause is Cause.NODE_LOST else strength)

    def _weigh_program_error(self, item: Evidence, fit: Fit) -> Suspect | str:
        if self.attempt.state is JobState.NODE_FAIL:
            return "a program's error does not take a node down"
        if item.job and item.cause is Cause.OUT_OF_MEMORY and (fit or self.attempt.state is JobState.OUT_OF_MEMORY):
            return Suspect(item, Fit.EXACT, _OWN_OOM_KILL)
        if not fit or (self.attempt.state in ENDED_BY_DECISION and not self._hung):
            return self._why_no_fit(item)
        return Suspect(item, fit, _STRENGTH[Role.APPLICATION])

    def _outlived(self, item: Evidence) -> str:
        end, working = self.attempt.end, self.case.working_until
        worked_until = working.get((item.node, item.gpu)) or working.get((item.node, None))
        if worked_until and worked_until - item.last_time > OUTLIVED_AFTER:
            return f"the job worked on for {spell_duration(worked_until - item.last_time)} after it"
        recovered_early = item.recovered and (end is None or end - item.recovered > AT_ONCE)
        if recovered_early and not self.trouble.at_onset(item):
            return "it was over before the job's trouble began"
        return ""

    def _fit_without_timing(self, item: Evidence) -> Fit:
        attempt = self.attempt
        if attempt.end is None:
            return Fit.NONE
        if item.role is Role.LETHAL and item.phase is Phase.DURING:
            # No job survives one of these, so unless telemetry shows that it did, it hung from then on.
            just_before_decision = attempt.state in ENDED_BY_DECISION and attempt.end - item.time < CLOCK_SKEW
            return Fit.NONE if just_before_decision and attempt.state is not JobState.REQUEUED else Fit.LOOSE
        if item.role is not Role.CHECK:
            # With nothing to show when the work stopped, a death one default timeout later is the next best sign.
            unwatched = not self.trouble.onsets and not self.case.has(Feed.GPU_TELEMETRY, item.node)
            on_time = any(-CLOCK_SKEW <= attempt.end - item.time - wait <= AT_ONCE for wait in _NCCL_TIMEOUTS)
            return Fit.NEAR if unwatched and on_time and attempt.state is JobState.FAILED else Fit.NONE
        if attempt.state is JobState.REQUEUED and abs(item.time - attempt.end) <= timedelta(seconds=2):
            # Slurm drains the node and requeues the job in one step when a prolog or a launch fails.
            return Fit.EXACT if item.signature == "node_down" or item.cause is Cause.HOST else Fit.NONE
        # A periodic check finds the damage after it is done, or after the job has hung on it.
        is_late = item.phase is Phase.AFTER or bool(self.case.stop and item.time > self.case.stop.since)
        return Fit.LOOSE if is_late and (attempt.state not in ENDED_BY_DECISION or self._hung) else Fit.NONE

    def _why_no_fit(self, item: Evidence) -> str:
        end = self.attempt.end
        if end is None:
            return "it does not line up with a stall"
        if item.phase is Phase.AFTER:
            return f"it came {spell_duration(item.time - end)} after the job had ended"
        if self.attempt.state in ENDED_BY_DECISION:
            return "nothing shows that the job stopped working then"
        return f"it came {spell_duration(end - item.last_time)} before the end, and no stall is known to begin then"

    def _neighbours_fault(self, item: Evidence, fit: Fit) -> str:
        if fit < Fit.EXACT:
            return "the node was shared, and this job did not stop then"
        began, end = (item.since or item.time) - CLOCK_SKEW, self.attempt.end
        sooner = [failed for failed in self.case.neighbour_failures.get(item.node, []) if end and began <= failed < end]
        return "another job on the node failed sooner after it" if sooner and not self.trouble.at_onset(item) else ""

    def _is_supported(self, item: Evidence) -> bool:
        if self.attempt.state is JobState.NODE_FAIL and item.cause is Cause.NODE_LOST:
            return True
        if self.trouble.at_onset(item):
            # A warning that was soon answered held the job up for no longer than that.
            return item.recovered is None or item.recovered - item.time > AT_ONCE or item.cause is Cause.NETWORK
        return any(
            other.signature != item.signature
            and other.code != (item.code or -1)
            and other.phase in (Phase.DURING, Phase.AFTER)
            and other.holding is not Holding.OTHER
            and abs(other.time - item.time) <= _ECHO_WITHIN
            and (other.code == RECOVERY_ACTION or (other.cause is item.cause and other.severity is Severity.FAULT))
            and other.role is not Role.APPLICATION
            for other in self._on_node[item.node]
        )
