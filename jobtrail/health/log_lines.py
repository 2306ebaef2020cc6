"""Turns a log line into a health event, if any rule knows it."""

from datetime import datetime

from msgspec.structs import replace

from jobtrail.health import xid
from jobtrail.health.reasons import read_reason
from jobtrail.health.rules import Rules, Signature
from jobtrail.health.site_patterns import widened
from jobtrail.schemas.health import AGENTS, Cause, HealthEvent, Origin
from jobtrail.schemas.hosts import pci_key
from jobtrail.schemas.patterns import Match, linear
from jobtrail.schemas.text import small_number

MAX_QUOTED = 1000
_GROUP_NAME = linear(r"\(\?P?<\w+>")


def candidate_pattern(rules: Rules) -> str:
    """One expression that matches every line that `classify` knows, so the store can pass over the rest."""
    patterns = [xid.XID_LINE.pattern, xid.FABRIC_MANAGER_LINE.pattern]
    patterns += [widened(rule.pattern) for rule in rules.signatures[: rules.site_signatures]]
    patterns += [rule.pattern for rule in rules.signatures[rules.site_signatures :]]
    return "|".join(f"(?:{_GROUP_NAME.sub('(?:', pattern)})" for pattern in patterns)


def classify(message: str, program: str, time: datetime, rules: Rules) -> HealthEvent | None:
    quoted = message[:MAX_QUOTED]
    # An agent passes on the kernel's lines. Its standing report may quote one too, which does not make it a new one.
    from_kernel = (rules.is_kernel(program) or program in AGENTS) and not message.startswith("health agent ")
    is_command = not from_kernel and rules.records_commands(program)
    if from_kernel and (match := xid.XID_LINE.search(message)):
        return replace(xid.xid_event(int(match["code"]), time, Origin.LOG, quoted, match["pci"]), program=program)
    if not is_command and (match := xid.FABRIC_MANAGER_LINE.search(message)):
        event = xid.xid_event(int(match["code"]), time, Origin.LOG, quoted)
        return replace(event, category="fabric_manager", program=program)
    for position, match in rules.signature_patterns.matches(message):
        signature, is_built_in = rules.signatures[position], position >= rules.site_signatures
        if (from_kernel or not signature.kernel) and not (is_command and is_built_in):
            return _event(signature, match, program, time, rules)
    return None


def _event(signature: Signature, match: Match[str], program: str, time: datetime, rules: Rules) -> HealthEvent:
    found = {name: value for name, value in match.groupdict().items() if value}
    # NCCL and PyTorch can start a message after a long progress bar.
    begin = match.start() if match.end() > MAX_QUOTED else 0
    event = HealthEvent(
        time=time,
        last_time=time,
        origin=Origin.LOG,
        signature=signature.name,
        category=signature.category,
        severity=signature.severity,
        role=signature.role,
        cause=signature.cause,
        summary=signature.summary,
        message=match.string[begin : begin + MAX_QUOTED],
        action=signature.action,
        program=program,
        shared=signature.shared,
        gpu=small_number(found.get("gpu"), digits=3),
        pci=pci_key(found.get("pci", "")),
        subject=found.get("subject", "").strip(),
        job=found.get("job", "").removeprefix("job_"),
        waited=waited // 1000 if (waited := small_number(found.get("waited_ms"))) else None,
    )
    if "reason" not in found:
        return event
    reason = found["reason"][:MAX_QUOTED]
    finding = read_reason(reason, rules)
    return replace(
        event,
        cause=signature.cause if finding.cause in (Cause.UNKNOWN, Cause.NONE) else finding.cause,
        summary=f"{signature.summary}: {' '.join(reason.split())}",
        subject=event.subject or reason.partition(":")[0],
        code=finding.code,
        gpu=finding.gpu,
        gpu_uuid=finding.gpu_uuid,
    )
