"""The next step and the caveats that go with a verdict."""

import shlex

from jobtrail.rca.case import Case
from jobtrail.schemas.health import Cause, Origin
from jobtrail.schemas.hosts import fold_hosts
from jobtrail.schemas.verdicts import FEED_WORDS, Blame, Evidence, Feed, Holding, Phase, Verdict

_STEPS = {
    Cause.APPLICATION: "Read the job's output for the program's own error",
    Cause.OUT_OF_MEMORY: "Ask for more memory or use less",
    Cause.TIME_LIMIT: "Raise the time limit, or checkpoint before it",
    Cause.NODE_LOST: "Read the node's BMC event log and console for why it stopped",
    Cause.THERMAL: "Check the node's cooling",
    Cause.NETWORK: "Check the adapter, its cable and the switch port",
    Cause.STORAGE: "Check the node's disks and mounts",
}
_SHARED_STEPS = {
    Cause.STORAGE: "Check the file servers",
    Cause.NETWORK: "Check the switch and the subnet manager that these nodes share",
}
_HOLDING_CAVEATS = {
    Holding.BY_INDEX: "The GPU is matched to the job by Slurm's index alone, which need not be the driver's",
    Holding.UNCERTAIN: "The job held only part of the node, and no feed says which GPUs",
}


def next_step(case: Case, verdict: Verdict, cause: Evidence | None) -> str:
    """Advice on the first line, then any commands, one on each line."""
    action = cause.action if cause else ""
    lines = [action or _STEPS.get(verdict.cause, "")]
    if verdict.blame is Blame.UNKNOWN:
        missing = " and ".join(FEED_WORDS[feed] for feed in verdict.missing_feeds)
        lines = [f"Feed in {missing}, and read the job's output" if missing else "Read the job's output"]
    elif verdict.blame is Blame.INFRASTRUCTURE and verdict.culprit_node:
        lines = [lines[0] or "Run diagnostics on the node before it takes more jobs", *_drain(case, verdict)]
    elif verdict.blame is Blame.INFRASTRUCTURE:
        lines = [_SHARED_STEPS.get(verdict.cause, "Look for what these nodes share: power, cooling or a recent change")]
        lines[0] += ". Draining single nodes will not help" if cause else ""
    if verdict.stalled_since and case.attempt.end is None:
        lines.append(f"scontrol requeue {case.attempt.job_id}")
    return "\n".join(filter(None, lines))


def _drain(case: Case, verdict: Verdict) -> list[str]:
    """No command where Slurm has already taken the node out."""
    for item in case.evidence:
        if item.node == verdict.culprit_node and item.origin is Origin.SCHEDULER and item.phase is not Phase.BEFORE:
            return []
    gpu = "" if verdict.culprit_gpu is None else f" on GPU {verdict.culprit_gpu}"
    reason = f"jobtrail: {verdict.cause} fault{gpu}, job {case.attempt.job_id}"
    return [
        shlex.join(["scontrol", "update", f"NodeName={verdict.culprit_node}", "State=DRAIN"])
        + f" Reason={shlex.quote(reason)}"
    ]


def caveats(case: Case, cause: Evidence | None) -> tuple[str, ...]:
    found = []
    for feed in Feed:
        if nodes := case.uncovered.get(feed):
            found.append(
                f"No {FEED_WORDS[feed]}"
                + ("" if len(nodes) == len(case.attempt.nodes) else f" from {fold_hosts(nodes)}")
            )
    if cause and cause.holding in _HOLDING_CAVEATS and cause.origin is not Origin.SCHEDULER:
        found.append(_HOLDING_CAVEATS[cause.holding])
    elif cause and cause.gpu is not None and not (cause.gpu_uuid or cause.pci):
        found.append("Only the GPU's index is known")
    if cause and cause.phase is Phase.AFTER:
        found.append("The fault was found after the job ended, before any other job ran on the node")
    return (*found, *case.notes)
