"""Reads the lines in which a program says how far it has come, or that it saved or loaded a checkpoint."""

import re
from collections.abc import Sequence
from functools import lru_cache

from jobtrail.schemas.output import OutputLine, Progress, ProgressKind
from jobtrail.schemas.patterns import linear
from jobtrail.schemas.text import undecorated

# A site's own patterns. A group named `step` gives the number.
SitePatterns = Sequence[tuple[ProgressKind, str]]

# Every line that a built-in pattern reads has one of these in it. The digest scans for them.
HINT = r"(?i:step|iter|epoch|batch|update|c(?:heck|k)po?i?n?t|resum|restor|restart|model date)|%\||it/s|s/it|'loss'"
HINT += r"|ENERGY:|TIMING:|DAV:|RMM:| F= |(?i:sav\w+ model|model saved)"

_NUMBER = r"(?P<step>\d{1,3}(?:,\d{3}){1,4}\b|\d{1,15})"
_CHECKPOINT = r"(?:checkpoint|ckpt|restart (?:file|data))"
_HINT = linear(HINT)
_SAVED = linear(
    rf"(?i)\b(?:saved|wrote|finished (?:saving|writing))\b.{{0,30}}{_CHECKPOINT}"
    rf"|{_CHECKPOINT}.{{0,200}}\b(?:saved|written|finalized successfully|is ready now)\b"
    # Transformers, Lightning, GROMACS and NAMD say nothing more once they have written it.
    r"|saving model checkpoint to|global step \d+.*saving model to|writing checkpoint, step"
    r"|\bsaved model (?:to|at|in)\b|\bmodel saved (?:to|at|in)\b"
)
_LOADED = linear(
    rf"(?i)\b(?:loaded|restored|finished loading|resum(?:ed|ing)|restarting from)\b.{{0,40}}{_CHECKPOINT}"
    rf"|{_CHECKPOINT}.{{0,200}}\b(?:loaded|restored)\b|reading checkpoint file"
    r"|\b(?:resum(?:ed|ing)|continuing)(?: training)? (?:from|at) (?:global[ _])?(?:step|iter|epoch)"
)
_NOT_DONE = linear(r"(?i)\b(?:not|no|never|cannot|unable|failed|will be|would be|to be)\b |n't |(?:error|exception):")
_STEP_OF_CHECKPOINT = linear(
    r"(?i)(?:step|iter(?:ation)?)[ _:=#-]*(?P<step>\d{1,15})|(?:checkpoint|ckpt)[_-](?P<name>\d{1,15})"
)
# Slurm has steps too, a traceback quotes code, and a bar also counts downloads and shards.
_NOT_PROGRESS = linear(
    r"srun: |slurmstepd|\*\*\* STEP |StepId=|File \".*\", line \d|\w(?:Error|Exception): |\bERROR\b|WARNING"
    r"|Loading (?:checkpoint|safetensors|weights|pipeline)|Downloading|Fetching \d|B/s[\],]"
)
# The finest count that a line offers comes first.
_STEPS = tuple(
    map(
        linear,
        (
            rf"(?i)\b(?:global[ _]step|num_updates)['\"]?\s*[:=]?\s*{_NUMBER}",
            rf"(?i)(?:^|[^\w/.-]|\btrain[_/])(?:n?step|iter|iteration|timestep)['\"]?\s*[:=#]?\s*[\[(]?\s*{_NUMBER}"
            r"(?:$|[^\w.]|\.(?:$|\D))",
            r"%\|[^|]*\|\s*(?P<step>\d{1,15})/\d",
            r"\b(?P<step>\d{1,15})it \[\d",
            # NAMD, then VASP's ionic and electronic steps, then climate models.
            r"\b(?:ENERGY|TIMING):\s+(?P<step>\d{1,15})\s",
            r"(?:^|\s)(?P<step>\d{1,15}) (?:T= .*)?F= *[-.\d]",
            r"\b(?:DAV|RMM):\s+(?P<step>\d{1,15})\s",
            r"model date =\s*(?P<step>\d{1,15})",
            r"(?i)\bepoch\b.{0,20}?[\s\[](?P<step>\d{1,15}) ?/ ?\d+[\s\]].*loss",
            r"(?i)(?:^|[^\w/.-])epoch\s*[:=#]?\s*[\[(]?\s*(?P<step>\d{1,15})(?:$|[^\w.]|\.(?:$|\D))",
            # Transformers counts only fractions of an epoch here.
            r"\{'loss': .*'epoch': |train_step_timing",
        ),
    )
)
# LAMMPS and its like print a table: a step, and then nothing but decimal numbers.
TABLE_ROW = r"^(?: *\d+: )? *(?P<step>\d{1,15})(?: +-?\d[\d.]*(?:[eE][-+]?\d+)?){2,}? +-?\d+\.\d+[-+\d.eE ]*$"
_TABLE_ROW = linear(TABLE_ROW)
_compiled = lru_cache(maxsize=256)(linear)


def progress_of(line: OutputLine) -> Progress | None:
    return line.progress or read_progress(line.text)


def read_progress(text: str, site_patterns: SitePatterns = ()) -> Progress | None:
    """The line can still have its prefixes and colours. Of a bar that was redrawn, the last drawing counts."""
    if found := read_site_progress(text, site_patterns):
        return found
    if not _HINT.search(text):
        row = _TABLE_ROW.search(text.rstrip())
        return row and Progress(ProgressKind.STEP, _step(row))
    return next(filter(None, map(_read_drawing, _drawings(text))), None)


def read_site_progress(text: str, site_patterns: SitePatterns) -> Progress | None:
    for drawing in _drawings(text) if site_patterns else ():
        for kind, pattern in site_patterns:
            if match := _compiled(pattern).search(drawing):
                return Progress(kind, _step(match))
    return None


def _drawings(text: str) -> list[str]:
    """The last few, last first. A message can have been printed over the end of a bar."""
    plain = undecorated(text)
    return [drawing for drawing in plain.rsplit("\r", 4)[:-5:-1] if drawing.strip()]


def _read_drawing(text: str) -> Progress | None:
    for kind, pattern in ((ProgressKind.CHECKPOINT_SAVED, _SAVED), (ProgressKind.CHECKPOINT_LOADED, _LOADED)):
        if pattern.search(text) and not _NOT_DONE.search(text):
            number = _STEP_OF_CHECKPOINT.search(text)
            return Progress(kind, number and int(number["step"] or number["name"]))
    # A line that announces a checkpoint names a step too, but reports no work.
    if _NOT_PROGRESS.search(text) or "checkpoint" in text.lower():
        return None
    match = next(filter(None, (pattern.search(text) for pattern in _STEPS)), None)
    return match and Progress(ProgressKind.STEP, _step(match))


def _step(match: re.Match[str]) -> int | None:
    digits = (match.groupdict().get("step") or "").replace(",", "").strip()
    return int(digits) if digits.isdecimal() and len(digits) <= 15 else None
