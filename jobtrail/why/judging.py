"""Judges attempts with the same rules as the service, from the little that a login node can see."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from typing import TYPE_CHECKING

from msgspec.structs import replace

from jobtrail.fsm.node_fold import fold_node
from jobtrail.health.reasons import node_state_events
from jobtrail.health.rules import Rules
from jobtrail.output.attempts import share_out
from jobtrail.output.file_names import job_by_slurms_name
from jobtrail.reports.judged_attempts import JudgedAttempt
from jobtrail.schemas.health import HealthEvent
from jobtrail.schemas.jobs import Attempt, JobState
from jobtrail.schemas.judging_settings import OutputSettings
from jobtrail.schemas.nodes import OUT_OF_SERVICE
from jobtrail.schemas.output import OutputFile
from jobtrail.schemas.verdicts import AttemptResult, Confidence, Feed
from jobtrail.verdict.case_building import build_case, outline
from jobtrail.verdict.detail import root_context
from jobtrail.verdict.judge import judge
from jobtrail.verdict.no_suspect import NO_NODES
from jobtrail.verdict.node_view import LOOK_BEHIND
from jobtrail.verdict.time_use import time_use
from jobtrail.why.lone_file import attempt_of
from jobtrail.why.output_files import find_output, read_named_file
from jobtrail.why.slurm_records import SlurmRecords

# `why` is quicker without it.
if TYPE_CHECKING:
    from jobtrail.schemas.settings import Settings

# The tasks of an array whose output is read. Those that did not complete come first.
MAX_JOBS_READ = 500
_NO_SLURM = "Only the output was read: nothing from Slurm, from the nodes' logs or from GPU telemetry"


@dataclass(frozen=True)
class Inquiry:
    rules: Rules
    zone: tzinfo
    look_ahead: timedelta
    output: OutputSettings

    @classmethod
    def of(cls, settings: "Settings") -> "Inquiry":
        return cls(Rules.of(settings), settings.display_zone, settings.look_ahead, settings.output)

    def about_files(self, names: Sequence[str]) -> list[JudgedAttempt]:
        """Files with Slurm's default names belong to the jobs in those names, and all the others to one job."""
        by_job: dict[str | None, list[OutputFile]] = defaultdict(list)
        for name in names:
            by_job[job_by_slurms_name(name)].append(self._in_zone(read_named_file(name, self.output)))
        if len(by_job) == 2 and None in by_job:
            others = by_job.pop(None)
            next(iter(by_job.values())).extend(others)
        return [self._judged_alone(files, label) for label, files in by_job.items()]

    def about_job(
        self, records: SlurmRecords, job: str, names: Sequence[str], ended_at: datetime | None = None
    ) -> list[JudgedAttempt]:
        """With no `names`, its output is looked for where Slurm says that it went.

        With `ended_at`, a running attempt is judged as if it had failed then.
        """
        attempts = [attempt.as_if_failed(ended_at) if ended_at else attempt for attempt in records.attempts(job)]
        by_job: dict[int, list[Attempt]] = defaultdict(list)
        for attempt in attempts:
            if attempt.allocations:
                by_job[attempt.job_id].append(attempt)
        wanted = sorted(by_job, key=lambda job_id: by_job[job_id][-1].state is JobState.COMPLETED)[:MAX_JOBS_READ]
        given = [read_named_file(name, self.output) for name in names]
        output: dict[str, list[OutputFile]] = defaultdict(list)
        for job_id, files in (
            [(wanted[0], given)] if given and wanted else find_output(records, job, wanted, self.output)
        ):
            for attempt, part in (pair for file in files for pair in share_out(self._in_zone(file), by_job[job_id])):
                output[attempt.attempt_id].append(part)
        events, has_history = self._node_events(records, [attempt for own in by_job.values() for attempt in own])
        judged = []
        for attempt in attempts:
            files = output[attempt.attempt_id]
            notes = [*records.gaps, *_why_no_output(attempt, files, by_job[attempt.job_id], attempt.job_id in wanted)]
            judged.append(self._judged(attempt, files, events, has_history, notes))
        return judged

    def _node_events(
        self, records: SlurmRecords, attempts: Sequence[Attempt]
    ) -> tuple[dict[str, list[HealthEvent]], bool]:
        if not attempts:
            return {}, True
        nodes = sorted({node for attempt in attempts for node in attempt.nodes})
        found, has_history = records.node_events(nodes, min(attempt.anchor for attempt in attempts) - LOOK_BEHIND)
        changes = {node: fold_node(own) for node, own in found.items()}
        troubled = {node: own for node, own in changes.items() if any(one.state in OUT_OF_SERVICE for one in own)}
        return {
            node: [event for _, event in node_state_events(own, self.rules)] for node, own in troubled.items()
        }, has_history

    def _judged_alone(self, files: list[OutputFile], label: str | None) -> JudgedAttempt:
        attempt = replace(attempt_of(files, label, self.zone), name=files[0].path)
        notes = [_NO_SLURM, *(f"{file.path} is empty" for file in files if not (file.line_count or file.flight))]
        judged = self._judged(attempt, [replace(file, modified=attempt.end) for file in files], {}, False, notes)
        assert judged.result
        verdict = judged.result.verdict
        if verdict.summary == NO_NODES:
            verdict = replace(verdict, summary="The output shows no error that jobtrail knows")
        confidence = Confidence.MEDIUM if verdict.confidence is Confidence.HIGH else verdict.confidence
        result = replace(judged.result, verdict=replace(verdict, confidence=confidence, missing_feeds=tuple(Feed)))
        return JudgedAttempt(attempt, result, max(judged.feed_time, attempt.anchor, attempt.end or attempt.anchor))

    def _judged(
        self,
        attempt: Attempt,
        files: list[OutputFile],
        events: dict[str, list[HealthEvent]],
        has_history: bool,
        notes: list[str],
    ) -> JudgedAttempt:
        outlined = outline(attempt, files, self.look_ahead, self.rules)
        for view in outlined.views:
            view.events += events.get(view.node, ())
        case = build_case(outlined, has_history)
        case.notes += notes
        case.is_for_operator = False
        verdict, evidence, earlier = judge(case)
        result = AttemptResult(
            attempt_id=attempt.attempt_id,
            verdict=verdict,
            settles_at=attempt.end,
            evidence=tuple(evidence),
            root_context=root_context(case, verdict),
            earlier_segments=earlier,
            time_use=time_use(case, [*(segment.verdict for segment in earlier), verdict]),
        )
        return JudgedAttempt(attempt, result, datetime.now(UTC))

    def _in_zone(self, file: OutputFile) -> OutputFile:
        return replace(file, zone=getattr(self.zone, "key", None) or "")


def _why_no_output(attempt: Attempt, files: list[OutputFile], ran: list[Attempt], was_wanted: bool) -> Iterator[str]:
    if not attempt.allocations or any(file.line_count or file.flight for file in files):
        return
    if not was_wanted:
        yield f"Its output was not read, because only that of {MAX_JOBS_READ} tasks is. Ask about this one by itself"
    elif attempt is not ran[-1]:
        yield "This attempt's output is gone: Slurm truncates the file when it starts a job again"
    elif not files or any(file.problem for file in files):
        yield f"If its output is somewhere else, name the file: jobtrail why {attempt.label} FILE"
