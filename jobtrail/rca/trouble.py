"""When an attempt's trouble began, which can be long before its end, and how well an event's time fits."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import IntEnum
from functools import cached_property

from jobtrail.rca.case import Case
from jobtrail.schemas.health import Cause, Role
from jobtrail.schemas.jobs import JobState
from jobtrail.schemas.verdicts import Evidence, Phase

CLOCK_SKEW = timedelta(seconds=30)
AT_ONCE = timedelta(minutes=2)
SOON = timedelta(minutes=10)
# File system and network clients report an outage only after their own timeouts.
_REPORT_DELAY = timedelta(minutes=5)
# Slurm notices a dead node after SlurmdTimeout, which is five minutes unless a site changes it.
_DEAD_NODE_DELAY = timedelta(minutes=6)

# Somebody, or the clock, ended these. That alone says nothing about the hardware.
ENDED_BY_DECISION = (JobState.TIMEOUT, JobState.DEADLINE, JobState.CANCELLED, JobState.PREEMPTED, JobState.REQUEUED)


class Fit(IntEnum):
    NONE = 0
    LOOSE = 1
    NEAR = 2
    EXACT = 3


@dataclass
class Trouble:
    case: Case

    @cached_property
    def onsets(self) -> list[tuple[datetime, datetime]]:
        """Periods in which the work is known to have stopped, from telemetry or from a reported timeout."""
        stop, failed_node = self.case.stop, self.case.attempt.state is JobState.NODE_FAIL
        found = [(stop.last_working, stop.since)] if stop else []
        for item in self.case.evidence:
            if item.waited and item.phase is Phase.DURING:
                began = item.time - timedelta(seconds=item.waited)
                found.append((began, began))
            elif item.signature == "node_silent" and item.since and failed_node:
                found.append((item.since, item.time))
        return found

    @cached_property
    def moments(self) -> list[datetime]:
        return [until for _, until in self.onsets] + list(filter(None, [self.case.attempt.end]))

    def at_onset(self, item: Evidence) -> bool:
        late = (
            _REPORT_DELAY if item.cause in (Cause.STORAGE, Cause.NETWORK) or item.role is Role.CHECK else 2 * CLOCK_SKEW
        )
        began = item.since or item.time
        return any(item.last_time >= since - AT_ONCE and began <= until + late for since, until in self.onsets)

    def fit(self, item: Evidence) -> Fit:
        if self.at_onset(item):
            return Fit.EXACT
        attempt, stop = self.case.attempt, self.case.stop
        if attempt.end is None or attempt.state in ENDED_BY_DECISION:
            return Fit.NONE
        if item.phase is Phase.AFTER:
            return Fit.NEAR if item.time - attempt.end <= CLOCK_SKEW else Fit.NONE
        gap = attempt.end - item.last_time
        if attempt.state is JobState.NODE_FAIL and not self.onsets:
            gap -= _DEAD_NODE_DELAY
        if stop and stop.is_stall and item.time > stop.since:
            # The job was already hung, so this did not begin it.
            return Fit.LOOSE if gap <= SOON else Fit.NONE
        return Fit.EXACT if gap <= AT_ONCE else Fit.NEAR if gap <= SOON else Fit.NONE
