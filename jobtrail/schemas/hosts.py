"""Node names, Slurm host lists and PCI addresses, each in one spelling."""

import re
from collections.abc import Iterable
from functools import lru_cache

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

from jobtrail.schemas.errors import InputError

MAX_NODES = 65_536
MAX_NAME_LENGTH = 253

# ClusterShell would read * ! & ^ @ as operators, which Slurm's lists do not have.
_GROUP = re.compile(r"(?:[\w.:-]|\[\d+(?:-\d+)?(?:,\d+(?:-\d+)?)*\])+", re.ASCII)
_TOP_LEVEL_COMMA = re.compile(r"(?:[^,\[]|\[[^\]]*\]?)+")
_RANGES = re.compile(r"\[([^\]]*)\]")
_ADDRESS = re.compile(r"[\d.]+|.*:.*")
_PCI = re.compile(r"(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}):([0-9a-f]{2})(?:\.\d)?", re.IGNORECASE)


@lru_cache(maxsize=4096)
def expand_hosts(host_list: str) -> tuple[str, ...]:
    """`gpu-[001-002],login` as names, in the order in which Slurm lists per-node values."""
    groups = [group.strip() for group in _TOP_LEVEL_COMMA.findall(host_list)]
    if not all(_GROUP.fullmatch(group) for group in groups):
        raise InputError(f"{host_list[:80]!r} is not a host list")
    if sum(map(_count_hosts, groups)) > MAX_NODES:
        raise InputError(f"the host list {host_list[:80]!r} has more than {MAX_NODES:,} nodes")
    try:
        names = [name for group in groups for name in _expand_group(group)]
    except NodeSetException as error:
        raise InputError(f"{host_list[:80]!r} is not a host list: {error}") from error
    if any(len(name) > MAX_NAME_LENGTH for name in names):
        raise InputError(f"a node name is longer than {MAX_NAME_LENGTH} characters")
    return tuple(dict.fromkeys(names))


def _expand_group(group: str) -> Iterable[str]:
    return NodeSet(group, resolver=RESOLVER_NOGROUP) if "[" in group else (group,)


def _count_hosts(group: str) -> int:
    total = 1
    for ranges in _RANGES.findall(group):
        bounds = [part.split("-") for part in ranges.split(",")]
        total *= sum(abs(int(pair[-1][:18]) - int(pair[0][:18])) + 1 for pair in bounds)
    return total


def fold_hosts(names: Iterable[str]) -> str:
    listed = list(names)
    if len(listed) < 2 or not all(_GROUP.fullmatch(name) for name in listed):
        return ",".join(listed)
    return str(NodeSet.fromlist(listed, resolver=RESOLVER_NOGROUP))


@lru_cache(maxsize=2 * MAX_NODES)
def host_key(name: str, keep_domain: bool = False) -> str:
    """The name under which feeds meet: `GPU-01.example.org` and `gpu-01` are one node."""
    lowered = name.lower()
    return lowered if keep_domain or _ADDRESS.fullmatch(lowered) else lowered.partition(".")[0]


def pci_key(address: str) -> str:
    """domain:bus:device, which DCGM's `00000000:3B:00.0` and the driver's `0000:3b:00` share."""
    match = _PCI.fullmatch(address.strip())
    if not match:
        return ""
    return f"{int(match[1] or '0', 16):04x}:{match[2]}:{match[3]}".lower()
