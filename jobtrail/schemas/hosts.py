"""Node names, Slurm host lists and PCI addresses, each in one spelling."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException
from ClusterShell.RangeSet import RangeSet

from jobtrail.schemas.errors import InputError
from jobtrail.schemas.patterns import linear

MAX_NODES = 65_536
MAX_NAME_LENGTH = 253

# ClusterShell would read * ! & ^ @ as operators, which Slurm's lists do not have.
_GROUP = linear(r"(?:[\w.:-]|\[\d+(?:-\d+)?(?:,\d+(?:-\d+)?)*\])+")
_TOP_LEVEL_COMMA = linear(r"(?:[^,\[]|\[[^\]]*\]?)+")
_RANGES = linear(r"\[([^\]]*)\]")
_LAST_NUMBER = linear(r"([^\[]*?)(\d{1,18})([^\d\]]*)")
_ADDRESS = linear(r"[\d.]+|.*:.*")
_PCI = linear(r"(?i)(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}):([0-9a-f]{2})(?:\.\d)?")
_TOO_LONG = f"a node name is longer than {MAX_NAME_LENGTH} characters"


@lru_cache(maxsize=4096)
def expand_hosts(host_list: str) -> tuple[str, ...]:
    """`gpu-[001-002],login` as names, in the order in which Slurm lists per-node values."""
    written = _TOP_LEVEL_COMMA.findall(host_list) if "," in host_list else filter(None, [host_list])
    groups = [group.strip() for group in written]
    if not all(_GROUP.fullmatch(group) for group in groups):
        raise InputError(f"{host_list[:80]!r} is not a host list")
    if any(group.count("[") > MAX_NAME_LENGTH for group in groups):
        raise InputError(_TOO_LONG)
    if sum(map(_count_hosts, groups)) > MAX_NODES:
        raise InputError(f"the host list {host_list[:80]!r} has more than {MAX_NODES:,} nodes")
    try:
        names = [name for group in groups for name in _expand_group(group)]
    except NodeSetException as error:
        raise InputError(f"{host_list[:80]!r} is not a host list: {error}") from error
    if any(len(name) > MAX_NAME_LENGTH for name in names):
        raise InputError(_TOO_LONG)
    return tuple(dict.fromkeys(names))


def _expand_group(group: str) -> Iterable[str]:
    return NodeSet(group, resolver=RESOLVER_NOGROUP) if "[" in group else (group,)


def _count_hosts(group: str) -> int:
    total = 1
    for ranges in _RANGES.findall(group) if "[" in group else ():
        bounds = [part.split("-") for part in ranges.split(",")]
        total *= sum(abs(int(pair[-1][:18]) - int(pair[0][:18])) + 1 for pair in bounds)
    return total


def fold_hosts(names: Iterable[str]) -> str:
    listed = list(names)
    if len(listed) < 2 or not all(_GROUP.fullmatch(name) for name in listed):
        return ",".join(listed)
    # Only the last number is folded. Finding the shortest list over several takes minutes for a large fleet.
    numbers: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name in listed:
        before, number, after = match.groups() if (match := _LAST_NUMBER.fullmatch(name)) else (name, "", "")
        numbers[before, after].append(number)
    return ",".join(part for (before, after), own in sorted(numbers.items()) for part in _folded(before, own, after))


def _folded(before: str, numbers: list[str], after: str) -> Iterator[str]:
    if "" in numbers:
        yield before
    if digits := set(filter(None, numbers)):
        yield f"{before}[{RangeSet.fromlist(digits)}]{after}" if len(digits) > 1 else f"{before}{digits.pop()}{after}"


@lru_cache(maxsize=2 * MAX_NODES)
def host_key(name: str, keep_domain: bool = False) -> str:
    """The name under which feeds meet: `GPU-01.example.org` and `gpu-01` are one node."""
    lowered = name.lower()
    return lowered if keep_domain or _ADDRESS.fullmatch(lowered) else lowered.partition(".")[0]


@lru_cache(maxsize=1024)
def pci_key(address: str) -> str:
    """domain:bus:device, which DCGM's `00000000:3B:00.0` and the driver's `0000:3b:00` share."""
    match = _PCI.fullmatch(address.strip())
    if not match:
        return ""
    return f"{int(match[1] or '0', 16):04x}:{match[2]}:{match[3]}".lower()


def same_cluster(one: str, other: str) -> bool:
    """A site with one cluster names it nowhere."""
    return not one or not other or one == other
