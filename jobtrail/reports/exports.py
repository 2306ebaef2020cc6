"""The timeline as Markdown, CSV and a Perfetto trace."""

from collections.abc import Sequence
from datetime import datetime, tzinfo
from typing import Any

import msgspec
import orjson

from jobtrail.reports.judged_attempts import (
    JudgedAttempt,
    file_place,
    first_place,
    hang_words,
    headline,
    loss_words,
    retry_words,
    split_jobs,
)
from jobtrail.reports.timeline import VERDICT_DETAIL, Entry, entries, timeline_record
from jobtrail.schemas.hosts import fold_hosts
from jobtrail.schemas.patterns import linear
from jobtrail.schemas.public import to_json
from jobtrail.schemas.text import as_csv_text, printable

_MARKDOWN_SYNTAX = linear(r"[\\`*_\[\]<>|#~&!@$]")
_EMOJI_NAME = linear(r"\w*[^\W\d]\w*|100|1234|[+-]1")


def markdown_text(value: object) -> str:
    first, *rest = printable("" if value is None else str(value)).split(":")
    # A colon is syntax where it begins a link or an emoji's name.
    colons = [
        "\\:" if part.startswith("//") or (number < len(rest) and _EMOJI_NAME.fullmatch(part)) else ":"
        for number, part in enumerate(rest, 1)
    ]
    parts = (_MARKDOWN_SYNTAX.sub(lambda mark: f"\\{mark[0]}", part) for part in (first, *rest))
    return "".join(colon + part for colon, part in zip(("", *colons), parts, strict=True))


def as_markdown(history: Sequence[JudgedAttempt], zone: tzinfo) -> str:
    return "\n".join(_markdown(job, zone) for job in split_jobs(history))


def _markdown(history: Sequence[JudgedAttempt], zone: tzinfo) -> str:
    last = history[-1].attempt
    lines = [f"# Job {markdown_text(last.label)}: {markdown_text(last.name)}", ""]
    for judged in history:
        attempt = judged.attempt
        lines += [f"## Attempt {attempt.attempt}: {markdown_text(attempt.state)}", ""]
        facts: dict[str, object] = {
            "User": attempt.user,
            "Cluster": attempt.cluster,
            "Nodes": fold_hosts(attempt.nodes),
            "Exit code": attempt.exit_code,
        }
        if judged.result:
            verdict = judged.result.verdict
            certainty = f"{verdict.confidence} confidence" + ", provisional" * judged.provisional
            facts = {
                "Verdict": f"{headline(verdict)} ({certainty}). {verdict.summary}",
                "Subcause": verdict.subcause,
                "Root line": verdict.root_line,
                "Found in": file_place(verdict.root_file, verdict.root_line_number),
                "Began at": first_place(verdict),
                "Switch": verdict.culprit_switch,
                "Stalled": verdict.stalled_since
                and f"since {verdict.stalled_since.astimezone(zone):%Y-%m-%d %H:%M:%S}, {hang_words(verdict)}",
                "Retry": retry_words(verdict),
                **facts,
                "GPU UUID": verdict.culprit_gpu_uuid,
                "Lost": loss_words(verdict),
                "Corrected by": verdict.corrected_by,
                "Not known": "; ".join(verdict.caveats),
                "Next step": "; ".join(verdict.next_step.splitlines()),
            }
        lines += [*(f"- **{name}:** {markdown_text(value)}" for name, value in facts.items() if value), ""]
    lines += [
        "## Timeline",
        "",
        f"| Time ({markdown_text(zone)}) | Attempt | Node | GPU | What | Detail |",
        "|---|---|---|---|---|---|",
    ]
    for entry in entries(history):
        title = entry.title + (f" ({entry.count:,} times)" if entry.count > 1 else "")
        cells = (
            f"{entry.time.astimezone(zone):%Y-%m-%d %H:%M:%S}",
            entry.attempt,
            entry.node,
            entry.gpu,
            title,
            " ".join(filter(None, (entry.detail, entry.root_line and f"(root line: {entry.root_line})"))),
        )
        lines.append(f"| {' | '.join(map(markdown_text, cells))} |")
    return "\n".join(lines) + "\n"


def as_csv(history: Sequence[JudgedAttempt], zone: tzinfo) -> str:
    rows = (
        (job[-1].attempt.job_id, job[-1].attempt.name, *msgspec.structs.astuple(entry), job[-1].attempt.user)
        for job in split_jobs(history)
        for entry in entries(job)
    )
    return as_csv_text(("job_id", "name", *Entry.__struct_fields__, "user"), rows, zone)


def as_json(history: Sequence[JudgedAttempt], _zone: tzinfo) -> str:
    return to_json(timeline_record(history), indent=True).decode()


def as_perfetto(history: Sequence[JudgedAttempt], _zone: tzinfo) -> str:
    """The Trace Event JSON format: a job is a process, and each node a thread. Times are epoch microseconds."""
    events = [event for process, job in enumerate(split_jobs(history), 1) for event in _trace_events(job, process)]
    return orjson.dumps({"traceEvents": sorted(events, key=lambda one: one["ts"]), "displayTimeUnit": "ms"}).decode()


def _trace_events(history: Sequence[JudgedAttempt], process: int) -> list[dict[str, Any]]:
    timeline, last = entries(history), history[-1].attempt
    nodes = sorted({node for judged in history for node in judged.attempt.nodes})
    tracks: dict[str | None, int] = {node: number for number, node in enumerate(nodes, 2)}

    def event(phase: str, name: str, node: str | None, time: datetime | None = None, **more: Any) -> dict[str, Any]:
        return {
            "ph": phase,
            "name": name,
            "pid": process,
            "tid": tracks.get(node, 1),
            "ts": round(time.timestamp() * 1e6) if time else 0,
            **more,
        }

    events = [
        event(
            "M",
            "process_name",
            None,
            args={"name": f"Job {last.label} {last.name}" + f" ({last.cluster})" * bool(last.cluster)},
        )
    ]
    events += [event("M", "thread_name", node, args={"name": node or "job"}) for node in (None, *nodes)]
    for attempt in (judged.attempt for judged in history):
        spans = [
            (None, attempt.start, attempt.end),
            *((held.node, held.start, held.end) for held in attempt.allocations),
        ]
        for node, start, end in spans:
            if start:
                length = round(max(0, ((end or timeline[-1].time) - start).total_seconds()) * 1e6)
                events.append(
                    event("X", f"Attempt {attempt.attempt}: {attempt.state}", node, start, dur=length, cat="attempt")
                )
    for entry in timeline:
        details = {"detail": entry.detail, "gpu": entry.gpu, "count": entry.count, "severity": entry.severity}
        details |= {name: getattr(entry, name) for name in VERDICT_DETAIL if getattr(entry, name) is not None}
        events.append(event("i", entry.title, entry.node, entry.time, s="t", cat=entry.kind, args=details))
    return events
