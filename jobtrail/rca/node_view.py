"""One node as one attempt sees it: its feeds, its other tenants, and which of its GPUs the attempt held."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property

from jobtrail.rca.gpu_profile import GpuProfile
from jobtrail.schemas.health import HealthEvent
from jobtrail.schemas.jobs import Allocation, Attempt, Tenancy
from jobtrail.schemas.times import LATEST
from jobtrail.schemas.verdicts import Holding

# Events this long before an attempt are shown with it, as context.
LOOK_BEHIND = timedelta(minutes=10)
# A quiet node logs only a few lines an hour, so its syslog counts as arriving if it did this long before.
FEED_LOOK_BEHIND = timedelta(minutes=30)
_LAST_STRETCH = timedelta(hours=1)
_SLURM_ROUNDING = timedelta(seconds=1)


def same_cluster(one: str, other: str) -> bool:
    """A site with one cluster names it nowhere."""
    return not one or not other or one == other


@dataclass
class NodeView:
    attempt: Attempt
    allocation: Allocation
    look_ahead: timedelta
    events: list[HealthEvent] = field(default_factory=list)
    gpus: list[GpuProfile] = field(default_factory=list)
    others: list[Tenancy] = field(default_factory=list)
    # Whether syslog lines came during the last stretch of the run, and whether any came around it.
    logged_in_run: bool = False
    logged_nearby: bool = False

    @property
    def node(self) -> str:
        return self.allocation.node

    @cached_property
    def start(self) -> datetime:
        # With no start on record, take it that the attempt ran for at least the look-behind.
        return self.allocation.start - (timedelta() if self.attempt.start else LOOK_BEHIND)

    @cached_property
    def end(self) -> datetime:
        return self.allocation.end or self.attempt.stuck_after or LATEST

    @property
    def period(self) -> tuple[datetime, datetime]:
        """All the time from which facts about this node can matter to the attempt."""
        return self.start - FEED_LOOK_BEHIND, min(LATEST, self.end + max(self.look_ahead, LOOK_BEHIND))

    @property
    def last_stretch(self) -> datetime:
        """A feed that stopped before this says nothing about how the attempt ended."""
        return max(self.start, self.allocation.end - _LAST_STRETCH) if self.allocation.end else self.start

    @cached_property
    def has_telemetry(self) -> bool:
        end = self.allocation.end.timestamp() if self.allocation.end else 0
        too_short = any(end - self.start.timestamp() < 2 * gpu.interval for gpu in self.gpus if end)
        return too_short or any(gpu.last_in_run and end - gpu.last_in_run <= 3 * gpu.interval for gpu in self.gpus)

    @cached_property
    def has_logs(self) -> bool:
        """A quiet node may log nothing in a short job. But if its telemetry has a hole there too, it was cut off."""
        return self.logged_in_run or (self.logged_nearby and (self.has_telemetry or not self.gpus))

    @cached_property
    def look_ahead_end(self) -> datetime:
        """What happens after another job has started here is that job's."""
        starts = (other.start for other in self.others if other.start >= max(self.end - _SLURM_ROUNDING, self.start))
        return max(self.end, min([self.end + self.look_ahead, *starts]))

    @cached_property
    def neighbours(self) -> list[Tenancy]:
        """Jobs known to have shared the node. One with no end yet may only have lost its finish message."""
        return [
            other
            for other in self.others
            if other.start < self.end - _SLURM_ROUNDING and (other.end or other.start) > self.start + _SLURM_ROUNDING
        ]

    @cached_property
    def _own_labels(self) -> set[str]:
        return {str(self.attempt.job_id), self.attempt.label}

    @cached_property
    def _is_labelled(self) -> bool:
        return any(gpu.labels & self._own_labels for gpu in self.gpus)

    @cached_property
    def holds_whole_node(self) -> bool:
        count, indices = self.attempt.gpu_count, self.allocation.gpu_indices
        share = len(indices) or (None if count is None else count / len(self.attempt.nodes))
        if share is not None and self.gpus:
            return share >= len({gpu.stats.gpu_uuid or gpu.stats.gpu for gpu in self.gpus})
        return not self.neighbours

    def holding(self, index: int | None, uuid: str, labels: frozenset[str] | None) -> Holding:
        """`labels` is None for a GPU that the telemetry does not know."""
        if self.allocation.gpu_uuids and uuid:
            return Holding.HELD if uuid in self.allocation.gpu_uuids else Holding.OTHER
        if self._is_labelled and labels is not None:
            return Holding.HELD if labels & self._own_labels else Holding.OTHER
        if self.holds_whole_node:
            return Holding.HELD
        # Without NVML autodetection Slurm's index is a device file's number, which need not be the driver's.
        if self.allocation.gpu_indices and index is not None:
            return Holding.BY_INDEX if index in self.allocation.gpu_indices else Holding.OTHER
        if labels and labels & {str(other.job_id) for other in self.neighbours}:
            return Holding.OTHER
        return Holding.UNCERTAIN

    def holding_of(self, gpu: GpuProfile) -> Holding:
        return self.holding(gpu.stats.gpu, gpu.stats.gpu_uuid, gpu.labels)

    @cached_property
    def own_gpus(self) -> list[GpuProfile]:
        """The GPUs that reported during the attempt and that it held, or may have."""
        return [gpu for gpu in self.gpus if gpu.stats.samples and self.holding_of(gpu) is not Holding.OTHER]

    def find_gpu(self, index: int | None, uuid: str, pci: str) -> GpuProfile | None:
        for wanted, name in ((uuid, "gpu_uuid"), (pci, "pci")):
            if wanted and (found := next((gpu for gpu in self.gpus if getattr(gpu.stats, name) == wanted), None)):
                return found
        return next((gpu for gpu in self.gpus if index is not None and gpu.stats.gpu == index), None)
