"""What every metric format ends in: labels become a device, and names and values become our metrics."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, AnyStr, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jobtrail.health.gpu_models import rated_watts
from jobtrail.health.rules import Rules
from jobtrail.schemas.columns import SAMPLE_SCHEMA
from jobtrail.schemas.hosts import MAX_NAME_LENGTH, host_key, pci_key
from jobtrail.schemas.patterns import linear
from jobtrail.schemas.times import EARLIEST, LATEST, horizon

# The scrape target comes before the collector's own host, which is wrong when one agent scrapes many nodes.
HOST_LABELS = ("Hostname", "hostname", "instance", "url", "server.address", "service.instance.id", "host.name", "host")
DEVICE_LABELS = (
    *("gpu", "index", "UUID", "uuid", "gpu_uuid", "pci_bus_id", "hpc_job"),
    *("GPU_I_ID", "nvlink", "nvswitch", "health_watch", "device", "port", "xid"),
    # AMD's exporter
    *("gpu_id", "job_id", "gpu_partition_id", "clock_type"),
)
MODEL_LABELS = ("modelName", "card_model")
LABELS = HOST_LABELS + DEVICE_LABELS + MODEL_LABELS
_LOCAL = ("", "localhost", "localhost.localdomain", "127.0.0.1", "::1", "0.0.0.0")
# DCGM's markers for "no value" as an int32, a double and a double made a percentage. The int64 one is out of range.
_BLANKS = [blank + offset for blank in (2147483632.0, 140737488355328.0) for offset in range(4)]
_BARE_UUID = linear(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_OF_THE_WHOLE_CARD = ("util", "memory_util", "power", "energy", "temperature", "memory_temperature", "sm_clock")
_WORDS = {"yes": 1.0, "active": 1.0, "true": 1.0, "t": 1.0, "no": 0.0, "not active": 0.0, "false": 0.0, "f": 0.0}
# Remembering longer labels would let one producer fill the memory.
_LONGEST_REMEMBERED = 1024

UNKNOWN_METRIC = "a metric that metrics.toml does not list"
NOT_A_LEVEL = "a delta, a set or a distribution"
NO_VALUE = "a blank, stale or impossible value"


class Device(NamedTuple):
    """`host` is empty where the labels name none."""

    host: str
    gpu: int
    uuid: str
    pci: str
    part: str
    hpc_job: str
    rated_watts: int = 0
    # Tells apart the series of one name that are different metrics, as `system` does in `gpu_clock{system}`.
    variant: str = ""
    # A partition of an AMD GPU other than its first. It reports 0 for what only the whole card can measure.
    is_later_partition: bool = False


def number_in(value: Any) -> float:
    """NaN, which is skipped and counted, for what is neither a number nor a yes or no."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return _WORDS.get(str(value).lower(), math.nan)


def remembering(
    parse: Callable[[AnyStr, str | None, bool], Device],
) -> Callable[[AnyStr, str | None, bool], Device]:
    """For a function that reads a device from the text of its labels, which is the same in every scrape."""
    cached = lru_cache(maxsize=2**18)(parse)

    def device(labels: AnyStr, host_label: str | None, keep_domain: bool) -> Device:
        return (cached if len(labels) <= _LONGEST_REMEMBERED else parse)(labels, host_label, keep_domain)

    return device


def device_of(labels: Mapping[str, Any], keep_domain: bool, host_label: str | None = None) -> Device:
    values = tuple(label if isinstance(label := labels.get(name), str) else "" for name in (host_label or "", *LABELS))
    return _remembered_device(values, keep_domain)


def device_from_values(values: tuple[str, ...], keep_domain: bool) -> Device:
    """`values` holds the site's own host label, then one value for each of LABELS."""
    hosts = map(host_in, filter(None, values[: 1 + len(HOST_LABELS)]))
    host = next((host for host in hosts if host.lower() not in _LOCAL), "")
    label = dict(zip(LABELS, values[1:], strict=True))
    index = label["gpu"] or label["index"] or label["gpu_id"]
    parts = (
        label["GPU_I_ID"] and f"mig{label['GPU_I_ID']}",
        label["nvswitch"] and f"switch{label['nvswitch']}",
        label["nvlink"] and f"link{label['nvlink']}",
        label["health_watch"],
        label["xid"] and f"xid{label['xid']}",
        label["port"] and f"{label['device']}:{label['port']}",
    )
    return Device(
        host_key(host[:MAX_NAME_LENGTH], keep_domain),
        int(index) if index.isdecimal() and len(index) <= 3 else -1,
        label["UUID"] or _with_prefix(label["uuid"]) or label["gpu_uuid"],
        pci_key(label["pci_bus_id"]),
        "/".join(filter(None, parts)),
        label["hpc_job"] or label["job_id"],
        max(rated_watts(label[name]) for name in MODEL_LABELS),
        label["clock_type"].lower().removeprefix("gpu_clock_type_"),
        label["gpu_partition_id"].isdecimal() and bool(label["gpu_partition_id"].strip("0")),
    )


_remembered_device = lru_cache(maxsize=2**18)(device_from_values)


def _with_prefix(uuid: str) -> str:
    """nvidia_gpu_exporter leaves out the prefix that every other source of a UUID has."""
    return f"GPU-{uuid}" if _BARE_UUID.fullmatch(uuid) else uuid


def host_in(target: str) -> str:
    """The host in a name, a `host:port` or a URL."""
    address = target.rpartition("://")[2].partition("/")[0].rpartition("@")[2]
    if address.startswith("["):
        return address[1:].partition("]")[0]
    return address.partition(":")[0] if address.count(":") == 1 else address


@dataclass
class SampleColumns:
    """Samples as decoded. The device and the name of each are indices into the two lists."""

    devices: Sequence[Device]
    names: Sequence[str]
    device: NDArray[Any]
    name: NDArray[Any]
    millisecond: NDArray[Any]
    value: NDArray[Any]
    message: NDArray[Any]


class Normalised(NamedTuple):
    """The rows to store, and the indices of the messages whose samples were left out, by reason."""

    table: pa.Table
    skipped: dict[str, NDArray[Any]]
    without_host: NDArray[Any]
    out_of_range: NDArray[Any]
    too_far_ahead: NDArray[Any]


def normalise(columns: SampleColumns, rules: Rules, cluster: str, default_host: str) -> Normalised:
    hosts, gpus, uuids, pcis, parts, jobs, ratings, variants, later_partitions = zip(*columns.devices, strict=True)
    if any(variants):
        columns = _named_by_variant(columns, variants, rules)
    aliases = [rules.aliases.get(name.lower(), ("", 0.0)) for name in columns.names]
    known = np.array([bool(metric) for metric, _ in aliases])[columns.name]
    limit = np.array([rules.metrics[metric].max if metric else 0 for metric, _ in aliases])[columns.name]
    with np.errstate(over="ignore", invalid="ignore"):
        value = columns.value * np.array([factor for _, factor in aliases])[columns.name]
    # An impossible value is dropped and counted, never clamped. NaN fails both comparisons.
    possible = (value >= 0) & (value <= limit) & (columns.value < 2.0**62) & ~np.isin(columns.value, _BLANKS)
    if any(later_partitions):
        of_the_card = np.array([metric in _OF_THE_WHOLE_CARD for metric, _ in aliases])[columns.name]
        possible &= ~(np.array(later_partitions)[columns.device] & of_the_card & (value == 0))
    hosts = tuple(host or default_host for host in hosts)
    has_host = np.array([bool(host) for host in hosts])[columns.device]
    in_range = (columns.millisecond >= EARLIEST.timestamp() * 1000) & (columns.millisecond < LATEST.timestamp() * 1000)
    is_ahead = in_range & (columns.millisecond > horizon().timestamp() * 1000)
    usable = known & possible
    kept = usable & has_host & in_range & ~is_ahead
    device = columns.device[kept]
    arrays = [
        _lookup([cluster], np.zeros(len(device), np.int32)),
        _lookup(hosts, device),
        pa.array(np.array(gpus, np.int16)[device]),
        *(_lookup(texts, device) for texts in (uuids, pcis, parts, jobs)),
        _lookup([metric for metric, _ in aliases], columns.name[kept]),
        pa.array(columns.millisecond[kept].astype(np.int64)).cast(SAMPLE_SCHEMA.field("time").type),
        pa.array(np.rint(value[kept] * 1000).astype(np.int64)),
        pa.array(np.array(ratings, np.uint16)[device]),
    ]
    return Normalised(
        pa.table(arrays, schema=SAMPLE_SCHEMA),
        {UNKNOWN_METRIC: np.unique(columns.message[~known]), NO_VALUE: np.unique(columns.message[known & ~possible])},
        np.unique(columns.message[usable & ~has_host]),
        np.unique(columns.message[usable & ~in_range]),
        np.unique(columns.message[usable & is_ahead]),
    )


def _named_by_variant(columns: SampleColumns, variants: Sequence[str], rules: Rules) -> SampleColumns:
    distinct, of_device = np.unique(variants, return_inverse=True)
    pairs, name = np.unique(
        columns.name.astype(np.int64) * len(distinct) + of_device[columns.device], return_inverse=True
    )
    plain = [(columns.names[pair // len(distinct)].lower(), distinct[pair % len(distinct)]) for pair in pairs.tolist()]
    names = [full if (full := f"{one}{{{variant}}}") in rules.aliases else one for one, variant in plain]
    return replace(columns, names=names, name=name)


def _lookup(texts: Sequence[str], indices: NDArray[Any]) -> Any:
    distinct: Any = pa.array(texts, pa.string()).dictionary_encode()
    return pa.DictionaryArray.from_arrays(distinct.indices.to_numpy()[indices], distinct.dictionary)
