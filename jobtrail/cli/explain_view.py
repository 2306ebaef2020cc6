"""`jobtrail explain` on one screen."""

from collections.abc import Iterator, Sequence
from datetime import tzinfo

from rich.table import Table
from rich.text import Text

from jobtrail.cli.terminal import cell, clock, console, say
from jobtrail.reports.story import Chapter
from jobtrail.reports.timeline import headline
from jobtrail.schemas.health import Cause
from jobtrail.schemas.hosts import fold_hosts
from jobtrail.schemas.text import printable
from jobtrail.schemas.times import spell_duration
from jobtrail.schemas.verdicts import AttemptResult, Blame, CheckStatus, Evidence, Verdict

_LINES = 5
_BLAME_STYLES = {Blame.INFRASTRUCTURE: "bold red", Blame.NONE: "bold green", Blame.UNKNOWN: "bold yellow"}


def print_story(story: Sequence[Chapter], zone: tzinfo, everything: bool) -> None:
    """With many attempts, the last one that went wrong is told in full and the others in a line each."""
    troubled = [chapter for chapter in story if chapter.result and chapter.result.verdict.cause is not Cause.NONE]
    in_full = story if everything or len(story) == 1 else (troubled or story)[-1:]
    last = story[-1].attempt
    who = ", ".join(filter(None, (last.user, last.cluster and f"cluster {last.cluster}")))
    say(f"Job {last.label}  {last.name}" + (f"  ({who})" if who else ""), "bold")
    for chapter in story:
        brief = "" if chapter in in_full or not chapter.result else f"  → {headline(chapter.result.verdict)}"
        say(_attempt_line(chapter, zone, len(story) > 1) + brief)
        if chapter in in_full:
            grid = Table.grid(padding=(0, 2))
            grid.add_column(style="dim", no_wrap=True)
            grid.add_column(overflow="fold")
            for label, lines in _sections(chapter, zone, everything):
                for position, line in enumerate(lines):
                    grid.add_row(f"  {label}" if position == 0 else "", cell(line))
            for rendered in console().render_lines(grid, pad=False):
                text = Text.assemble(*((segment.text, segment.style or "") for segment in rendered))
                text.rstrip()
                console().print(text)


def _attempt_line(chapter: Chapter, zone: tzinfo, numbered: bool) -> str:
    attempt = chapter.attempt
    parts = [
        (f"Attempt {attempt.attempt}: " if numbered else "") + attempt.state + (" (stuck)" if chapter.stuck else "")
    ]
    if attempt.start and attempt.end:
        parts.append(f"after {spell_duration(attempt.end - attempt.start)}")
    if attempt.nodes:
        parts.append(
            f"on {fold_hosts(attempt.nodes)}"
            + (f" with {attempt.gpu_count} GPU{'s' * (attempt.gpu_count > 1)}" if attempt.gpu_count else "")
        )
    parts.append(
        f"{'at' if attempt.end else 'since'} {clock(attempt.end or attempt.anchor, zone, '%Y-%m-%d %H:%M:%S %Z')}"
    )
    return " ".join(parts)


def _sections(chapter: Chapter, zone: tzinfo, everything: bool) -> Iterator[tuple[str, Sequence[str | Text]]]:
    result = chapter.result
    if result is None:
        yield "Verdict", ["None yet: the correlator has not reached this attempt"]
        return
    verdict = result.verdict
    notes = [f"{verdict.confidence} confidence", "provisional" if chapter.provisional else ""]
    notes.append(f"corrected by {verdict.corrected_by}" if verdict.corrected_by else "")
    cause = verdict.cause if verdict.cause.value == verdict.blame.value else f"{verdict.blame}: {verdict.cause}"
    title = Text.assemble(
        (cause, _BLAME_STYLES.get(verdict.blame, "bold")), printable(f"  ({', '.join(filter(None, notes))})")
    )
    yield "Verdict", [title, verdict.summary]
    yield "Culprit", _culprit(verdict)
    telling = [item for item in result.evidence if item.rank or not item.ruled_out]
    dismissed = [item for item in result.evidence if item.ruled_out]
    yield "Evidence", _listed(telling, zone, everything)
    yield "Ruled out", _listed(dismissed, zone, everything)
    yield "Daily checks", _daily(result)
    yield "Rejected", [transition.detail for transition in chapter.attempt.transitions if not transition.accepted]
    yield "Not known", verdict.caveats
    if verdict.gpu_hours_lost:
        stalled = f", stalled since {clock(verdict.stalled_since, zone, '%H:%M:%S')}" if verdict.stalled_since else ""
        yield "Lost", [f"{cell(verdict.gpu_hours_lost)} GPU-hours{stalled}"]
    yield "Next step", verdict.next_step.splitlines()


def _culprit(verdict: Verdict) -> list[str]:
    if not verdict.culprit_node:
        return ["No one node owns this fault, or none is known"] if verdict.blame is Blame.INFRASTRUCTURE else []
    gpu = None if verdict.culprit_gpu is None else f"GPU {verdict.culprit_gpu}"
    parts = verdict.culprit_node, gpu, verdict.culprit_pci and f"PCI {verdict.culprit_pci}", verdict.culprit_gpu_uuid
    return [", ".join(filter(None, parts))]


def _listed(evidence: list[Evidence], zone: tzinfo, everything: bool) -> list[str | Text]:
    """The weightiest, in time order, with the same event on several nodes or GPUs as one line."""
    alike: dict[tuple[str, str], list[Evidence]] = {}
    for item in evidence:
        alike.setdefault((item.summary, item.ruled_out), []).append(item)

    by_weight = sorted(alike.values(), key=lambda group: min(item.weight for item in group))
    shown = sorted(by_weight[: None if everything else _LINES], key=lambda group: group[0].time)
    lines: list[str | Text] = [_line(group, zone) for group in shown]
    return lines + ([f"and {len(alike) - len(shown)} more: see --all"] if len(alike) > len(shown) else [])


def _line(group: list[Evidence], zone: tzinfo) -> Text:
    first, count = group[0], sum(item.count for item in group if item.origin is group[0].origin)
    where = fold_hosts(sorted({item.node for item in group if item.node}))
    if first.gpu is not None and len({(item.node, item.gpu) for item in group}) == 1:
        where += f" GPU {first.gpu}"
    what = first.summary + (f" ({count:,} times)" if count > 1 else "")
    text = Text(
        printable("  ".join(filter(None, (clock(first.time, zone, "%H:%M:%S"), where, what)))),
        "bold" if first.rank == 1 else "",
    )
    return text.append(printable(f": {first.ruled_out}"), "dim") if first.ruled_out else text


def _daily(result: AttemptResult) -> list[str]:
    found: dict[tuple[str, CheckStatus], list[str]] = {}
    for check in result.daily_checks:
        if check.status in (CheckStatus.FAULT, CheckStatus.WARNING):
            found.setdefault((check.program, check.status), []).append(check.node)
    if result.daily_checks and all(check.status is CheckStatus.QUIET for check in result.daily_checks):
        return ["smartd, nhc and dhclient were quiet"]
    return [f"{program}: {status} on {fold_hosts(nodes)}" for (program, status), nodes in found.items()]
