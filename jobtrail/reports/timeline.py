"""The post-mortem: a job's transitions, node state changes, evidence and verdicts, in one order."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict

from jobtrail.reports.story import Chapter
from jobtrail.schemas.health import Origin
from jobtrail.schemas.jobs import Transition
from jobtrail.schemas.verdicts import Evidence, Verdict


class Entry(Struct, kw_only=True):
    time: datetime
    attempt: int
    kind: Literal["transition", "node_state", "evidence", "verdict"]
    node: str | None = None
    gpu: int | None = None
    severity: str = "info"
    title: str
    detail: str = ""
    count: int = 1
    last_time: datetime | None = None


def entries(story: Sequence[Chapter]) -> list[Entry]:
    # The sort is stable, so events of one instant keep the order in which they are told here.
    return sorted((entry for chapter in story for entry in _chapter_entries(chapter)), key=lambda entry: entry.time)


def _chapter_entries(chapter: Chapter) -> Iterator[Entry]:
    attempt, result = chapter.attempt, chapter.result
    own = [_transition(attempt.attempt, transition) for transition in attempt.transitions]
    own += [_evidence(attempt.attempt, item) for item in result.evidence] if result else []
    yield from own
    for item in result.evidence if result else ():
        if item.recovered:
            title = "Returned to service" if item.origin is Origin.SCHEDULER else f"Recovered from: {item.summary}"
            yield Entry(time=item.recovered, attempt=attempt.attempt, kind=_kind(item), node=item.node, title=title)
    if result:
        verdict = result.verdict
        ranked = (item.time for item in result.evidence if item.rank)
        yield Entry(
            time=max([attempt.transitions[-1].time, *ranked]),
            attempt=attempt.attempt,
            kind="verdict",
            node=verdict.culprit_node,
            gpu=verdict.culprit_gpu,
            title=f"{'Provisional verdict' if chapter.provisional else 'Verdict'}: {headline(verdict)}",
            detail=verdict.summary,
        )


def _transition(number: int, transition: Transition) -> Entry:
    title = f"{transition.event} → {transition.to_state}" if transition.accepted else f"{transition.event} rejected"
    return Entry(
        time=transition.time,
        attempt=number,
        kind="transition",
        severity="info" if transition.accepted else "warning",
        title=title + (" (inferred)" if transition.inferred else ""),
        detail=transition.detail,
    )


def _kind(item: Evidence) -> Literal["node_state", "evidence"]:
    return "node_state" if item.origin is Origin.SCHEDULER else "evidence"


def _evidence(number: int, item: Evidence) -> Entry:
    told = "" if item.message in item.summary else item.message
    return Entry(
        time=item.time,
        attempt=number,
        kind=_kind(item),
        node=item.node or None,
        gpu=item.gpu,
        severity=item.severity,
        title=item.summary,
        detail=" ".join(filter(None, (told, item.ruled_out and f"(ruled out: {item.ruled_out})"))),
        count=item.count,
        last_time=item.last_time,
    )


def headline(verdict: Verdict) -> str:
    """Such as `gpu_memory on hgx-024, GPU 3`."""
    where = f" on {verdict.culprit_node}" if verdict.culprit_node else ""
    return f"{verdict.cause}{where}" + ("" if verdict.culprit_gpu is None else f", GPU {verdict.culprit_gpu}")


def attempt_records(story: Sequence[Chapter]) -> list[dict[str, Any]]:
    """The story as `explain --json` gives it."""
    return [
        asdict(chapter.attempt)
        | (asdict(chapter.result) if chapter.result else {"verdict": None})
        | {"provisional": chapter.provisional, "stuck": chapter.stuck}
        for chapter in story
    ]


def timeline_record(story: Sequence[Chapter]) -> dict[str, Any]:
    last = story[-1].attempt
    return {
        "job_id": last.job_id,
        "label": last.label,
        "name": last.name,
        "attempts": attempt_records(story),
        "entries": entries(story),
    }


def gpu_stat_rows(story: Sequence[Chapter]) -> list[dict[str, Any]]:
    return [
        {"attempt": one.attempt.attempt} | asdict(stats)
        for one in story
        if one.result
        for stats in one.result.gpu_stats
    ]
