"""What the correlator stores for each attempt: evidence, GPU statistics and the verdict."""

from datetime import datetime
from enum import StrEnum

from msgspec import Struct

from jobtrail.schemas.health import Cause, HealthEvent, Severity


class Blame(StrEnum):
    INFRASTRUCTURE = "infrastructure"
    USER = "user"
    SCHEDULER = "scheduler"
    UNKNOWN = "unknown"
    NONE = "none"


_BLAME = {
    Cause.APPLICATION: Blame.USER,
    Cause.OUT_OF_MEMORY: Blame.USER,
    Cause.TIME_LIMIT: Blame.USER,
    Cause.CANCELLED: Blame.USER,
    Cause.PREEMPTED: Blame.SCHEDULER,
    Cause.REQUEUED: Blame.SCHEDULER,
    Cause.UNKNOWN: Blame.UNKNOWN,
    Cause.NONE: Blame.NONE,
}


def blame_for(cause: Cause) -> Blame:
    return _BLAME.get(cause, Blame.INFRASTRUCTURE)


class Confidence(StrEnum):
    HIGH = "high"
    MEDIUM = "medium"
    LOW = "low"


class Feed(StrEnum):
    """Named as `status` counts them."""

    LOGS = "log_lines"
    GPU_TELEMETRY = "gpu_samples"
    NODE_EVENTS = "slurm_node_events"


FEED_WORDS = {Feed.LOGS: "node logs", Feed.GPU_TELEMETRY: "GPU telemetry", Feed.NODE_EVENTS: "node events"}


class Section(StrEnum):
    KNOWN_LOG = "known_log"
    NEVER_SEEN = "never_seen"
    METRIC = "metric"
    DAILY_CHECK = "daily_check"
    NODE_STATE = "node_state"


class Phase(StrEnum):
    BEFORE = "before"
    DURING = "during"
    AFTER = "after"
    # In the look-ahead, but after another job had started on the node.
    NEXT_JOB = "next_job"


class Holding(StrEnum):
    """Whether the attempt held the thing that an event is about."""

    NODE = "node"
    HELD = "held"
    BY_INDEX = "by_index"
    UNCERTAIN = "uncertain"
    OTHER = "other"


class Evidence(HealthEvent, frozen=True, kw_only=True):
    """A health event as one attempt sees it."""

    node: str
    section: Section
    phase: Phase
    holding: Holding = Holding.NODE
    recovered: datetime | None = None
    # Nodes anywhere in the cluster that reported the same thing at the same time, this one included.
    spread: int = 1
    # Set by the verdict: 1 is the cause, higher ranks support it, and `ruled_out` says why it is not the cause.
    rank: int | None = None
    ruled_out: str = ""

    @property
    def weight(self) -> tuple[float, bool, int]:
        """Sorts the weightiest first."""
        return self.rank or float("inf"), self.phase is not Phase.DURING, list(Severity).index(self.severity)


class GpuStats(Struct, frozen=True, kw_only=True):
    node: str
    gpu: int | None
    gpu_uuid: str = ""
    pci: str = ""
    holding: Holding = Holding.HELD
    samples: int = 0
    util_mean: float | None = None
    util_max: float | None = None
    memory_max_mib: float | None = None
    power_mean_watts: float | None = None
    temperature_max_celsius: float | None = None
    clock_mean_mhz: float | None = None
    energy_joules: float | None = None


class CheckStatus(StrEnum):
    QUIET = "quiet"
    WARNING = "warning"
    FAULT = "fault"
    NO_LOGS = "no_logs"


class DailyCheck(Struct, frozen=True):
    node: str
    program: str
    status: CheckStatus
    events: int


class Verdict(Struct, frozen=True, kw_only=True):
    cause: Cause
    blame: Blame
    confidence: Confidence
    summary: str
    next_step: str = ""
    culprit_node: str | None = None
    culprit_gpu: int | None = None
    culprit_gpu_uuid: str | None = None
    culprit_pci: str | None = None
    fault_time: datetime | None = None
    signature: str = ""
    stalled_since: datetime | None = None
    gpu_hours: float = 0.0
    gpu_hours_lost: float = 0.0
    missing_feeds: tuple[Feed, ...] = ()
    caveats: tuple[str, ...] = ()
    corrected_by: str | None = None


class AttemptResult(Struct, frozen=True, kw_only=True):
    attempt_id: str
    verdict: Verdict
    # The verdict is provisional until the feeds have passed this time.
    settles_at: datetime | None
    evidence: tuple[Evidence, ...] = ()
    gpu_stats: tuple[GpuStats, ...] = ()
    daily_checks: tuple[DailyCheck, ...] = ()


class JobResult(Struct, frozen=True):
    job_id: int
    version: int
    first_time: datetime
    last_time: datetime
    # Facts from other nodes or times that could still change this result.
    awaits_log_history: bool
    awaits_node_events: bool
    attempts: tuple[AttemptResult, ...]


class Correction(Struct, frozen=True):
    """An operator's word on an attempt. It is a fact, so it outlives a rebuild."""

    job_id: int
    cluster: str
    # A time inside the attempt, because its number can shift.
    during: datetime
    made: datetime
    author: str
    cause: Cause
    node: str | None
    gpu: int | None
    note: str
