"""What every metric format ends in: labels become a device, and names and values become our metrics."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jobtrail.health.rules import Rules
from jobtrail.schemas.facts import SAMPLE_SCHEMA
from jobtrail.schemas.hosts import MAX_NAME_LENGTH, host_key, pci_key
from jobtrail.schemas.times import EARLIEST, LATEST

# The scrape target comes before the collector's own host, which is wrong when one agent scrapes many nodes.
HOST_LABELS = ("Hostname", "hostname", "instance", "url", "server.address", "service.instance.id", "host.name", "host")
DEVICE_LABELS = (
    *("gpu", "index", "UUID", "uuid", "gpu_uuid", "pci_bus_id", "hpc_job"),
    *("GPU_I_ID", "nvlink", "nvswitch", "health_watch", "device", "port"),
)
LABELS = HOST_LABELS + DEVICE_LABELS
_LOCAL = ("", "localhost", "localhost.localdomain", "127.0.0.1", "::1", "0.0.0.0")
# DCGM's markers for "no value" as an int32, a double and a double made a percentage. The int64 one is out of range.
_BLANKS = [blank + offset for blank in (2147483632.0, 140737488355328.0) for offset in range(4)]
_WORDS = {"yes": 1.0, "active": 1.0, "true": 1.0, "t": 1.0, "no": 0.0, "not active": 0.0, "false": 0.0, "f": 0.0}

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


def number_in(value: Any) -> float:
    """NaN, which is skipped and counted, for what is neither a number nor a yes or no."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return _WORDS.get(str(value).lower(), math.nan)


def device_of(labels: Mapping[str, Any], keep_domain: bool, host_label: str | None = None) -> Device:
    values = tuple(label if isinstance(label := labels.get(name), str) else "" for name in (host_label or "", *LABELS))
    return device_from_values(values, keep_domain)


@lru_cache(maxsize=2**18)
def device_from_values(values: tuple[str, ...], keep_domain: bool) -> Device:
    """`values` holds the site's own host label, then one value for each of LABELS."""
    hosts = map(_host_in, values[: 1 + len(HOST_LABELS)])
    host = next((host for host in hosts if host.lower() not in _LOCAL), "")
    label = dict(zip(LABELS, values[1:], strict=True))
    index = label["gpu"] or label["index"]
    parts = (
        label["GPU_I_ID"] and f"mig{label['GPU_I_ID']}",
        label["nvswitch"] and f"switch{label['nvswitch']}",
        label["nvlink"] and f"link{label['nvlink']}",
        label["health_watch"],
        label["port"] and f"{label['device']}:{label['port']}",
    )
    return Device(
        host_key(host[:MAX_NAME_LENGTH], keep_domain),
        int(index) if index.isdecimal() and len(index) <= 3 else -1,
        label["UUID"] or label["uuid"] or label["gpu_uuid"],
        pci_key(label["pci_bus_id"]),
        "/".join(filter(None, parts)),
        label["hpc_job"],
    )


def _host_in(target: str) -> str:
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


def normalise(columns: SampleColumns, rules: Rules, cluster: str, default_host: str) -> Normalised:
    aliases = [rules.aliases.get(name.lower(), ("", 0.0)) for name in columns.names]
    known = np.array([bool(metric) for metric, _ in aliases])[columns.name]
    limit = np.array([rules.metrics[metric].max if metric else 0 for metric, _ in aliases])[columns.name]
    with np.errstate(over="ignore", invalid="ignore"):
        value = columns.value * np.array([factor for _, factor in aliases])[columns.name]
    # An impossible value is dropped and counted, never clamped. NaN fails both comparisons.
    possible = (value >= 0) & (value <= limit) & (columns.value < 2.0**62) & ~np.isin(columns.value, _BLANKS)
    hosts, gpus, uuids, pcis, parts, jobs = zip(*columns.devices, strict=True)
    hosts = tuple(host or default_host for host in hosts)
    has_host = np.array([bool(host) for host in hosts])[columns.device]
    in_range = (columns.millisecond >= EARLIEST.timestamp() * 1000) & (columns.millisecond < LATEST.timestamp() * 1000)
    usable = known & possible
    kept = usable & has_host & in_range
    device = columns.device[kept]
    arrays = [
        _lookup([cluster], np.zeros(len(device), np.int32)),
        _lookup(hosts, device),
        pa.array(np.array(gpus, np.int16)[device]),
        *(_lookup(texts, device) for texts in (uuids, pcis, parts, jobs)),
        _lookup([metric for metric, _ in aliases], columns.name[kept]),
        pa.array(columns.millisecond[kept].astype(np.int64)).cast(SAMPLE_SCHEMA.field("time").type),
        pa.array(np.rint(value[kept] * 1000).astype(np.int64)),
    ]
    return Normalised(
        pa.table(arrays, schema=SAMPLE_SCHEMA),
        {UNKNOWN_METRIC: np.unique(columns.message[~known]), NO_VALUE: np.unique(columns.message[known & ~possible])},
        np.unique(columns.message[usable & ~has_host]),
        np.unique(columns.message[usable & ~in_range]),
    )


def _lookup(texts: Sequence[str], indices: NDArray[Any]) -> Any:
    distinct: Any = pa.array(texts, pa.string()).dictionary_encode()
    return pa.DictionaryArray.from_arrays(distinct.indices.to_numpy()[indices], distinct.dictionary)
