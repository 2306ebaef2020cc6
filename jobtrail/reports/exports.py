"""The timeline as Markdown, CSV and a Perfetto trace."""

import csv
import io
import re
from collections.abc import Sequence
from datetime import datetime, tzinfo
from typing import Any

import msgspec

from jobtrail.reports.story import Chapter
from jobtrail.reports.timeline import Entry, entries, headline, timeline_record
from jobtrail.schemas.hosts import fold_hosts
from jobtrail.schemas.text import printable, spreadsheet_cell

_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>|#~&!@$]|:(?=//|\w+:)")


def markdown_text(value: object) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", printable("" if value is None else str(value)))


def as_markdown(story: Sequence[Chapter], zone: tzinfo) -> str:
    last = story[-1].attempt
    lines = [f"# Job {markdown_text(last.label)}: {markdown_text(last.name)}", ""]
    for chapter in story:
        attempt = chapter.attempt
        lines += [f"## Attempt {attempt.attempt}: {markdown_text(attempt.state)}", ""]
        facts: dict[str, object] = {
            "User": attempt.user,
            "Nodes": fold_hosts(attempt.nodes),
            "Exit code": attempt.exit_code,
        }
        if chapter.result:
            verdict = chapter.result.verdict
            certainty = f"{verdict.confidence} confidence" + ", provisional" * chapter.provisional
            facts = {
                "Verdict": f"{headline(verdict)} ({certainty}). {verdict.summary}",
                **facts,
                "GPU UUID": verdict.culprit_gpu_uuid,
            }
            facts |= {"GPU-hours lost": round(verdict.gpu_hours_lost, 2), "Not known": "; ".join(verdict.caveats)}
            facts["Next step"] = "; ".join(verdict.next_step.splitlines())
        lines += [*(f"- **{name}:** {markdown_text(value)}" for name, value in facts.items() if value), ""]
    lines += [
        "## Timeline",
        "",
        f"| Time ({markdown_text(zone)}) | Attempt | Node | GPU | What | Detail |",
        "|---|---|---|---|---|---|",
    ]
    for entry in entries(story):
        title = entry.title + (f" ({entry.count:,} times)" if entry.count > 1 else "")
        cells = (
            f"{entry.time.astimezone(zone):%Y-%m-%d %H:%M:%S}",
            entry.attempt,
            entry.node,
            entry.gpu,
            title,
            entry.detail,
        )
        lines.append(f"| {' | '.join(map(markdown_text, cells))} |")
    return "\n".join(lines) + "\n"


def as_csv(story: Sequence[Chapter], zone: tzinfo) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(("job_id", "name", *Entry.__struct_fields__))
    for entry in entries(story):
        values = (
            value.astimezone(zone).isoformat() if isinstance(value, datetime) else value
            for value in msgspec.structs.astuple(entry)
        )
        writer.writerow(map(spreadsheet_cell, (story[-1].attempt.job_id, story[-1].attempt.name, *values)))
    return text.getvalue()


def as_json(story: Sequence[Chapter], _zone: tzinfo) -> str:
    return msgspec.json.format(msgspec.json.encode(timeline_record(story))).decode() + "\n"


def as_perfetto(story: Sequence[Chapter], _zone: tzinfo) -> str:
    """The Trace Event JSON format: the job is a process, and each node a thread. Times are epoch microseconds."""
    told, last = entries(story), story[-1].attempt
    nodes = sorted({node for chapter in story for node in chapter.attempt.nodes})
    tracks: dict[str | None, int] = {node: number for number, node in enumerate(nodes, 2)}

    def event(phase: str, name: str, node: str | None, time: datetime | None = None, **more: Any) -> dict[str, Any]:
        return {
            "ph": phase,
            "name": name,
            "pid": 1,
            "tid": tracks.get(node, 1),
            "ts": round(time.timestamp() * 1e6) if time else 0,
            **more,
        }

    events = [event("M", "process_name", None, args={"name": f"Job {last.label} {last.name}"})]
    events += [event("M", "thread_name", node, args={"name": node or "job"}) for node in (None, *nodes)]
    for attempt in (chapter.attempt for chapter in story):
        spans = [
            (None, attempt.start, attempt.end),
            *((held.node, held.start, held.end) for held in attempt.allocations),
        ]
        for node, start, end in spans:
            if start:
                length = round(max(0, ((end or told[-1].time) - start).total_seconds()) * 1e6)
                events.append(
                    event("X", f"Attempt {attempt.attempt}: {attempt.state}", node, start, dur=length, cat="attempt")
                )
    for entry in told:
        details = {"detail": entry.detail, "gpu": entry.gpu, "count": entry.count, "severity": entry.severity}
        events.append(event("i", entry.title, entry.node, entry.time, s="t", cat=entry.kind, args=details))
    return msgspec.json.encode(
        {"traceEvents": sorted(events, key=lambda one: one["ts"]), "displayTimeUnit": "ms"}
    ).decode()
