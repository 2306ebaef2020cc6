"""A job's verdicts in the terminal. This imports nothing of the store, so it also works with no database."""

from collections.abc import Iterator, Sequence
from datetime import tzinfo

from rich.text import Text

from jobtrail.cli.terminal import clock, print_labelled, say
from jobtrail.reports import steps
from jobtrail.reports.judged_attempts import (
    JudgedAttempt,
    file_place,
    first_place,
    hang_words,
    headline,
    loss_words,
    main_attempt,
    retry_words,
)
from jobtrail.schemas.hosts import fold_hosts
from jobtrail.schemas.jobs import Attempt
from jobtrail.schemas.text import printable
from jobtrail.schemas.times import spell_duration
from jobtrail.schemas.verdicts import AttemptResult, Blame, CheckStatus, Evidence, Verdict

_EVIDENCE_SHOWN = 5
_SEGMENTS_SHOWN = 3
_STEPS_SHOWN = 5
_CONTEXT_BEFORE, _CONTEXT_AFTER = 3, 2
_CONTEXT_WIDTH = 200
_BLAME_STYLES = {Blame.INFRASTRUCTURE: "bold red", Blame.NONE: "bold green", Blame.UNKNOWN: "bold yellow"}


def print_history(history: Sequence[JudgedAttempt], zone: tzinfo, everything: bool) -> None:
    """With many attempts, the last one that went wrong is told in full and the others in a line each."""
    in_full = history if everything else [main_attempt(history)]
    last = history[-1].attempt
    who = ", ".join(filter(None, (last.user, last.cluster and f"cluster {last.cluster}")))
    # A lone file may name no job.
    title = f"Job {last.label}  {last.name}" if last.label else last.name
    say(title + (f"  ({who})" if who else ""), "bold")
    for judged in history:
        brief = "" if judged in in_full or not judged.result else f"  → {headline(judged.result.verdict)}"
        say(_attempt_line(judged, zone, len(history) > 1) + brief)
        if judged in in_full:
            print_verdict(judged, zone, everything)


def print_verdict(judged: JudgedAttempt, zone: tzinfo, everything: bool) -> None:
    """One attempt's verdict and its reasons. `everything` cuts no list short, and adds the raw lines."""
    print_labelled(_sections(judged, zone, everything))


def _attempt_line(judged: JudgedAttempt, zone: tzinfo, numbered: bool) -> str:
    attempt = judged.attempt
    parts = [
        (f"Attempt {attempt.attempt}: " if numbered else "") + attempt.state + (" (stuck)" if judged.stuck else "")
    ]
    # A lone file with no times in it does not say how long its job ran.
    if attempt.start and attempt.end and (attempt.nodes or attempt.end > attempt.start):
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


def _sections(judged: JudgedAttempt, zone: tzinfo, everything: bool) -> Iterator[tuple[str, Sequence[str | Text]]]:
    result = judged.result
    if result is None:
        yield "Verdict", ["None yet: the correlator has not reached this attempt"]
        return
    verdict = result.verdict
    notes = [f"{verdict.confidence} confidence", "provisional" if judged.provisional else ""]
    notes.append(f"corrected by {verdict.corrected_by}" if verdict.corrected_by else "")
    cause = verdict.cause if verdict.cause.value == verdict.blame.value else f"{verdict.blame}: {verdict.cause}"
    cause = judged.outcome.lower() if judged.unwatched and verdict.blame is Blame.NONE else cause
    cause += f", {verdict.subcause}" if verdict.subcause not in (None, verdict.cause) else ""
    title = Text.assemble(
        (printable(cause), _BLAME_STYLES.get(verdict.blame, "bold")), printable(f"  ({', '.join(filter(None, notes))})")
    )
    yield "Verdict", [title, verdict.summary]
    yield "Root line", _root_line(result, everything)
    yield "Began at", [place] if (place := first_place(verdict)) else []
    yield "Culprit", _culprit(verdict)
    if verdict.stalled_since:
        yield "Stalled", [f"since {clock(verdict.stalled_since, zone, '%H:%M:%S')}, {hang_words(verdict)}"]
    if verdict.slow_since:
        yield "Slow", [f"since {clock(verdict.slow_since, zone, '%H:%M:%S')}"]
    relevant = [item for item in result.evidence if item.rank or not item.ruled_out]
    dismissed = [item for item in result.evidence if item.ruled_out]
    yield "Evidence", _listed(relevant, zone, everything)
    yield "Ruled out", _listed(dismissed, zone, everything)
    yield "Earlier", _earlier_segments(result, zone, everything)
    yield "Steps", _steps(judged.attempt, zone, everything)
    yield "Daily checks", _daily(result)
    yield "Rejected", [transition.detail for transition in judged.attempt.transitions if not transition.accepted]
    yield "Not known", verdict.caveats
    yield "Lost", [loss] if (loss := loss_words(verdict)) else []
    yield "Retry", [retry] if (retry := retry_words(verdict)) else []
    yield "Next step", verdict.next_step.splitlines()


def _root_line(result: AttemptResult, everything: bool) -> list[Text]:
    """The root line, its place, and the lines of the job's output around it."""
    verdict, context = result.verdict, result.root_context
    if not verdict.root_line:
        return []
    lines = [Text(printable(line), "bold") for line in verdict.root_line.split("\n")]
    if place := file_place(verdict.root_file, verdict.root_line_number):
        lines.append(Text(printable(f"in {place}"), "dim"))
    if not everything:
        at = sum(line.number < (verdict.root_line_number or 0) for line in context)
        context = context[max(0, at - _CONTEXT_BEFORE) : at + 1 + _CONTEXT_AFTER]
    digits = max((len(str(line.number)) for line in context), default=0)
    for position, line in enumerate(context):
        if position and line.number > context[position - 1].number + 1:
            lines.append(Text(f"  {'…':>{digits}}", "dim"))
        is_root, text = line.number == verdict.root_line_number, line.text.expandtabs(4)
        if not everything and len(text) > _CONTEXT_WIDTH:
            text = text[:_CONTEXT_WIDTH] + "…"
        numbered = f"{'>' if is_root else ' '} {line.number:>{digits}} | {printable(text)}"
        lines.append(Text(numbered, "" if is_root else "dim"))
    return lines


def _earlier_segments(result: AttemptResult, zone: tzinfo, everything: bool) -> list[str | Text]:
    """The steps or restarts that failed before the last one. The latest are kept when the list is cut."""
    shown = result.earlier_segments[0 if everything else -_SEGMENTS_SHOWN :]
    hidden = len(result.earlier_segments) - len(shown)
    lines: list[str | Text] = [f"{hidden} more before these: see --all"] if hidden else []
    for segment in shown:
        verdict = segment.verdict
        began = first_place(verdict)
        what = ", ".join(filter(None, (headline(verdict), verdict.subcause, began and f"began at {began}")))
        when = clock(verdict.fault_time or segment.end, zone, "%H:%M:%S")
        lines.append(f"{when}  {segment.label}: {what}".lstrip())
        lines += [Text(printable(f"    {line}"), "dim") for line in (verdict.root_line or verdict.summary).split("\n")]
    return lines


def _steps(attempt: Attempt, zone: tzinfo, everything: bool) -> list[str]:
    shown = attempt.steps if everything else steps.most_telling(attempt.steps, _STEPS_SHOWN)
    lines = []
    for step in shown:
        ran = f" after {spell_duration(step.end - step.start)}" if step.start and step.end else ""
        where = f" on {fold_hosts(step.nodes)}" if step.nodes else ""
        what = ", ".join(filter(None, (f"{step.state}{ran}{where}", steps.outcome(step, attempt))))
        lines.append(f"{clock(step.start or step.end, zone, '%H:%M:%S')}  {steps.title(step)}: {what}")
    hidden = len(attempt.steps) - len(shown)
    return lines + ([f"and {hidden:,} more: see --all"] if hidden else [])


def _culprit(verdict: Verdict) -> list[str]:
    gpu = None if verdict.culprit_gpu is None else f"GPU {verdict.culprit_gpu}"
    on_node = verdict.culprit_node, gpu, verdict.culprit_pci and f"PCI {verdict.culprit_pci}", verdict.culprit_gpu_uuid
    parts = [*(on_node if verdict.culprit_node else ()), verdict.culprit_switch and f"switch {verdict.culprit_switch}"]
    if any(parts):
        return [", ".join(filter(None, parts))]
    return ["No one node owns this fault, or none is known"] if verdict.blame is Blame.INFRASTRUCTURE else []


def _listed(evidence: list[Evidence], zone: tzinfo, everything: bool) -> list[str | Text]:
    """The weightiest, in time order, with the same event on several nodes or GPUs as one line."""
    alike: dict[tuple[str, str], list[Evidence]] = {}
    for item in evidence:
        alike.setdefault((item.summary, item.ruled_out), []).append(item)

    by_weight = sorted(alike.values(), key=lambda group: min(item.weight for item in group))
    shown = sorted(by_weight[: None if everything else _EVIDENCE_SHOWN], key=lambda group: group[0].time)
    lines: list[str | Text] = []
    for group in shown:
        lines += [_line(group, zone), *(_raw_lines(group) if everything else ())]
    return lines + ([f"and {len(alike) - len(shown)} more: see --all"] if len(alike) > len(shown) else [])


def _line(group: list[Evidence], zone: tzinfo) -> Text:
    first, count = group[0], sum(item.count for item in group if item.origin is group[0].origin)
    where = fold_hosts(sorted({item.node for item in group if item.node}))
    if first.gpu is not None and len({(item.node, item.gpu) for item in group}) == 1:
        where += f" GPU {first.gpu}"
    if first.process_rank is not None and len({item.process_rank for item in group}) == 1:
        where = f"{where} rank {first.process_rank}".lstrip()
    what = first.summary + (f" ({count:,} times)" if count > 1 else "")
    when = clock(first.time, zone, "%H:%M:%S") if first.dated else "undated "
    text = Text(printable("  ".join(filter(None, (when, where, what)))), "bold" if first.rank == 1 else "")
    return text.append(printable(f": {first.ruled_out}"), "dim") if first.ruled_out else text


def _raw_lines(group: list[Evidence]) -> Iterator[Text]:
    """The source's own words, after their place in the job's output or the node that logged them."""
    quotes = ((file_place(item.file, item.line) or item.node, item.message) for item in group if item.message)
    for place, message in dict.fromkeys(quotes):
        yield Text(printable(f"    {place}: {message}" if place else f"    {message}"), "dim")


def _daily(result: AttemptResult) -> list[str]:
    found: dict[tuple[str, CheckStatus], list[str]] = {}
    for check in result.daily_checks:
        if check.status in (CheckStatus.FAULT, CheckStatus.WARNING):
            found.setdefault((check.program, check.status), []).append(check.node)
    if result.daily_checks and all(check.status is CheckStatus.QUIET for check in result.daily_checks):
        return ["smartd, nhc and dhclient were quiet"]
    return [f"{program}: {status} on {fold_hosts(nodes)}" for (program, status), nodes in found.items()]
