"""NVIDIA's Xid and SXid codes. The judgements in data/xid.tsv are model-labelled."""

import csv
import re
from datetime import datetime
from functools import cache
from typing import NamedTuple

from jobtrail.health.rules import DATA
from jobtrail.schemas.health import Cause, HealthEvent, Origin, Role, Severity
from jobtrail.schemas.hosts import pci_key

XID_LINE = re.compile(r"\b(?P<switch>S)?Xid \((?:PCI:)?(?P<pci>[0-9a-fA-F:.]+)[^)]*\): (?P<code>\d{1,6})\b")
# After this, only the words of a line bear on its meaning. In a flood its pids and addresses all differ.
FLOOD_HEAD = r"^(?:NVRM|nvidia-nvswitch\d+): S?Xid \([^)]*\): \d+"
FABRIC_MANAGER_LINE = re.compile(r"detected NVSwitch (?:non-)?fatal error (?P<code>\d{1,6})\b")
# The line, and not the code, says whether these were fatal.
_NVLINK5_CODES = range(144, 151)
CHANNEL_TEARDOWN = 45
RECOVERY_ACTION = 154
_FIRST_SXID = 10_000
_OVERHEAT_ENDED = 10_005


class XidCode(NamedTuple):
    meaning: str
    severity: Severity
    role: Role
    cause: Cause
    action: str
    # Codes after which this one is an echo. "SXid" stands for every switch code.
    follows: frozenset[str]


@cache
def _catalogue() -> dict[int, XidCode]:
    with (DATA / "xid.tsv").open(encoding="utf-8", newline="") as file:
        return {int(row["code"]): _read_row(row) for row in csv.DictReader(file, delimiter="\t")}


def _read_row(row: dict[str, str]) -> XidCode:
    code, fatal = int(row["code"]), row["fatal_to_job"] == "yes"
    severity = Severity.FAULT if fatal else Severity.WARNING
    if code in (CHANNEL_TEARDOWN, RECOVERY_ACTION):
        role = Role.CONSEQUENCE
    elif row["blame"] == "informational":
        severity, role = Severity.INFO, Role.RECOVERY if code == _OVERHEAT_ENDED else Role.CORRECTED
    elif row["blame"] in ("application", "ambiguous"):
        role = Role(row["blame"])
    else:
        role = Role.LETHAL if fatal else Role.CORRECTED
    cause = Cause.UNKNOWN if row["cause"] == "-" else Cause(row["cause"])
    return XidCode(row["meaning"], severity, role, cause, row["action"], frozenset(row["consequence_of"].split(",")))


def look_up(code: int) -> XidCode:
    """A code that the catalogue lacks is kept, as ambiguous."""
    cause = Cause.NVLINK if code >= _FIRST_SXID else Cause.GPU
    unlisted = XidCode("A code that is not in the catalogue", Severity.WARNING, Role.AMBIGUOUS, cause, "", frozenset())
    return _catalogue().get(code, unlisted)


def is_echo_of(code: int, earlier: int) -> bool:
    follows = look_up(code).follows
    return code != earlier and ("any" in follows or ("SXid" if earlier >= _FIRST_SXID else str(earlier)) in follows)


def xid_event(code: int, time: datetime, origin: Origin, message: str, pci: str = "") -> HealthEvent:
    known = look_up(code)
    severity, role = known.severity, known.role
    is_switch = code >= _FIRST_SXID
    if code in _NVLINK5_CODES and not re.search(r"(?<!Non-)\bFatal\b", message):
        # The gauge has no such word, so there the code could be either.
        severity, role = Severity.WARNING, Role.CORRECTED if re.search("Non-?fatal", message) else Role.AMBIGUOUS
    elif role is Role.AMBIGUOUS and is_switch and ", Fatal," in message:
        severity, role = Severity.FAULT, Role.LETHAL
    return HealthEvent(
        time=time,
        last_time=time,
        origin=origin,
        signature=f"{'sxid' if is_switch else 'xid'}_{code}",
        category="nvswitch_sxid" if is_switch else "gpu_xid",
        severity=severity,
        role=role,
        cause=known.cause,
        summary=f"{'SXid' if is_switch else 'Xid'} {code}: {known.meaning}",
        message=message,
        action=known.action[:1].upper() + known.action[1:],
        code=code,
        # An SXid's address is the switch's, which no job holds.
        pci="" if is_switch else pci_key(pci),
        subject=pci_key(pci) if is_switch else "",
    )
