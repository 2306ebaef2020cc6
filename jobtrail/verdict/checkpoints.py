"""When a segment saved its work: by the feed's Checkpoint events or, without those, by the lines of its output."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from jobtrail.schemas.jobs import Attempt, Checkpoint
from jobtrail.schemas.output import ProgressKind
from jobtrail.verdict.case import ProgressLine, Segment

# A longer silence before a checkpoint's line is not all the checkpoint's.
_LONGEST_SAVE = timedelta(hours=1)


def checkpoints_in(segment: Segment, attempt: Attempt) -> list[Checkpoint]:
    """In order of time."""
    first, last = segment.start or attempt.anchor, segment.end
    if told := [one for one in attempt.checkpoints if first <= one.end <= (last or one.end)]:
        return told
    working_until = segment.stop.began if segment.stop and segment.stop.is_stall else last
    found = _from_output(segment.progress_lines, first, working_until)
    return sorted((one for one in found if first <= one.end <= (last or one.end)), key=lambda one: one.end)


def _from_output(
    lines: Sequence[ProgressLine], first: datetime, working_until: datetime | None
) -> Iterator[Checkpoint]:
    steps = [one.progress.step for one in lines if one.progress.kind is ProgressKind.STEP and one.progress.step]
    last_step: ProgressLine | None = None
    for line, following in zip(lines, [*lines[1:], None], strict=False):
        if line.progress.kind is ProgressKind.STEP:
            last_step = line
        # A program can write several lines about one checkpoint. The last says that it is whole.
        elif _is_save(line) and not _is_save(following):
            # In a job's first minute every line counts as dated, though nothing but the start may bound it.
            if line.is_dated and (line.earliest > first or line.earliest == line.latest):
                began = last_step.earliest if last_step and last_step.is_dated else None
                yield Checkpoint(began if began and line.earliest - began <= _LONGEST_SAVE else None, line.earliest)
            else:
                step = (last_step and last_step.progress.step) or line.progress.step
                yield Checkpoint(None, _time_of_step(line, step, steps, first, working_until))


def _is_save(line: ProgressLine | None) -> bool:
    return line is not None and line.progress.kind is ProgressKind.CHECKPOINT_SAVED


def _time_of_step(
    line: ProgressLine, step: int | None, steps: Sequence[int], first: datetime, working_until: datetime | None
) -> datetime:
    """For a line with no stamp. The steps are taken to have come at an even pace."""
    if not (step and working_until and len(steps) > 1 and steps == sorted(steps) and steps[0] < steps[-1]):
        return line.earliest
    # The first line came one interval after the work began.
    origin = steps[0] - (next(later for later in steps if later > steps[0]) - steps[0])
    guess = first + (working_until - first) * min(max((step - origin) / (steps[-1] - origin), 0), 1)
    return min(max(guess.replace(microsecond=0), line.earliest), line.latest)
