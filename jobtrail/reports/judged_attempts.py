"""An attempt together with its verdict. Nothing here reads the store, so a verdict can be shown without a database."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from jobtrail.schemas.health import Cause
from jobtrail.schemas.jobs import Attempt, JobState
from jobtrail.schemas.verdicts import AttemptResult, Feed, Retry, Verdict

_RETRY_WORDS = {
    Retry.YES: "Yes: the same job is worth running again",
    Retry.ELSEWHERE: "Yes, but not on the hardware that failed",
    Retry.NO: "No: unchanged, it would fail again",
}


@dataclass(frozen=True)
class JudgedAttempt:
    attempt: Attempt
    # None until the correlator has reached the attempt.
    result: AttemptResult | None
    # The newest event time that the feeds have reached.
    feed_time: datetime
    # For a running attempt whose GPU telemetry has stopped: the time of the last sample.
    unwatched_since: datetime | None = None

    @property
    def provisional(self) -> bool:
        return self.result is None or self.result.settles_at is None or self.result.settles_at > self.feed_time

    @property
    def stuck(self) -> bool:
        return self.attempt.stuck_after is not None and self.attempt.stuck_after <= self.feed_time

    @property
    def unwatched(self) -> bool:
        """It is said to be running, and nothing shows what it is doing now."""
        if self.attempt.state is not JobState.RUNNING or self.result is None:
            return False
        return Feed.GPU_TELEMETRY in self.result.verdict.missing_feeds or self.stuck or bool(self.unwatched_since)

    @property
    def outcome(self) -> str:
        """The verdict in a few words. It gives the all-clear only for what was watched."""
        if self.result is None:
            return "No verdict yet"
        if self.result.verdict.cause is not Cause.NONE:
            return headline(self.result.verdict)
        if self.unwatched:
            return "Not being watched"
        if self.result.earlier_segments:
            return "It went on after a failure"
        return "Nothing went wrong" if self.attempt.state is JobState.COMPLETED else "No trouble seen so far"


def split_jobs(attempts: Sequence[JudgedAttempt]) -> list[Sequence[JudgedAttempt]]:
    """One id can stand for several jobs: on different clusters, or after Slurm has used it again."""
    firsts = [place for place, one in enumerate(attempts) if place == 0 or one.attempt.attempt == 1]
    return [attempts[first:following] for first, following in zip(firsts, [*firsts[1:], None], strict=False)]


def main_attempt(attempts: Sequence[JudgedAttempt]) -> JudgedAttempt:
    """The attempt to show in full: the last one that went wrong, or else the last."""
    failed = [one for one in attempts if one.result and one.result.verdict.cause is not Cause.NONE]
    return (failed or attempts)[-1]


def headline(verdict: Verdict) -> str:
    """Such as `gpu_memory on hgx-024, GPU 3`."""
    culprit = verdict.culprit_node or (verdict.culprit_switch and f"switch {verdict.culprit_switch}")
    where = f" on {culprit}" if culprit else ""
    return f"{verdict.cause}{where}" + ("" if verdict.culprit_gpu is None else f", GPU {verdict.culprit_gpu}")


def hang_words(verdict: Verdict) -> str:
    """Such as `a confirmed busy hang`. Empty if there is none."""
    return f"a {verdict.hang} {verdict.hang_kind} hang" if verdict.hang else ""


def loss_words(verdict: Verdict) -> str:
    """Such as `at most 5.53 GPU-hours: no checkpoint was seen`. Empty if nothing was lost."""
    lost = verdict.gpu_hours_lost
    hours = f"{lost:,.{1 if lost >= 10 else 2}f} GPU-hours"
    if verdict.lost_is_upper_bound:
        return f"at most {hours}: no checkpoint was seen"
    return hours + " since its last checkpoint" * bool(verdict.last_checkpoint) if lost else ""


def retry_words(verdict: Verdict) -> str:
    """Empty if it is not known, or if nothing failed."""
    return "" if verdict.cause in (Cause.NONE, Cause.CANCELLED) else _RETRY_WORDS.get(verdict.retry, "")


def first_place(verdict: Verdict) -> str:
    """Where the failure began, such as `rank 11 on n2`. Empty if that is not known."""
    rank = None if verdict.first_rank is None else f"rank {verdict.first_rank}"
    return " on ".join(filter(None, (rank, verdict.first_node)))


def file_place(file: str | None, line: int | None) -> str:
    """Such as `slurm-7.out, line 212`. Empty for words that come from no file."""
    return ", ".join(filter(None, (file, f"line {line}" if line else "")))
