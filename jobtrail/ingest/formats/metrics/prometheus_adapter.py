"""prometheus-kafka-adapter: one sample a message, as JSON.

This is the busiest format. Most of a message is its labels, so they are parsed once for each device and not
once for each sample.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from jobtrail.ingest.clock import parse_time
from jobtrail.ingest.formats.base import Format
from jobtrail.ingest.formats.columns import Shape, compute, fits, joined, read_distinct, split
from jobtrail.ingest.samples import LABELS, Device, SampleColumns, device_from_values, remembering
from jobtrail.ingest.sink import Sink
from jobtrail.schemas.errors import InputError


class _Sample(msgspec.Struct, gc=False):
    labels: msgspec.Raw
    name: str
    timestamp: str
    value: str | float


_decode_sample = msgspec.json.Decoder(_Sample).decode
# With this label cut out, the labels are the same text for all of a device's metrics.
_NAME_LABEL = b'"__name__":"'
# What is left of a message, as the adapter writes it, once it is cut at the last three `":"`.
_LABELS_PIECE = Shape('{"labels":', r"\{.*\}", ',"name')
_NAME_PIECE = Shape("", r"\w+ \w+", '","timestamp')
_TIME_PIECE = Shape("", r"[\w:.+-]+", '","value')
_VALUE_PIECE = r'\A-?\d+(?:\.\d+)?(?:e[+-]?\d\d?)?"\}\n?\z'


@lru_cache
def _label_decoder(host_label: str | None) -> msgspec.json.Decoder[Any]:
    names = dict.fromkeys(filter(None, (host_label, *LABELS)))
    fields = [
        (f"label{position}", str | None, msgspec.field(default=None, name=name)) for position, name in enumerate(names)
    ]
    return msgspec.json.Decoder(msgspec.defstruct("Labels", fields))


@remembering
def _parse_device(text: bytes, host_label: str | None, keep_domain: bool) -> Device:
    labels = _label_decoder(host_label).decode(text)
    found = dict(zip(labels.__struct_encode_fields__, msgspec.structs.astuple(labels), strict=True))
    return device_from_values(tuple(found.get(name) or "" for name in (host_label, *LABELS)), keep_domain)


def _device(text: bytes, out: Sink) -> Device:
    return _parse_device(text, out.options.host_label, out.keep_domain)


@lru_cache(maxsize=4096)
def _millisecond(text: str) -> int:
    moment = parse_time(text)
    if moment.tzinfo is None:
        raise InputError(f"the timestamp {text!r} has no zone")
    return int(moment.timestamp() * 1000 + 0.001)


def _agreed_name(pair: bytes) -> str:
    label, name = pair.decode().split(" ")
    if label != name:
        raise InputError("the __name__ label is not the sample's name")
    return name


def decode(payload: bytes, out: Sink) -> None:
    sample = _decode_sample(payload)
    device = _device(bytes(sample.labels).replace(_NAME_LABEL + f'{sample.name}"'.encode(), b'"":0', 1), out)
    out.sample(device, sample.name, _millisecond(sample.timestamp), float(sample.value))


def decode_all(out: Sink) -> Sequence[int]:
    """Checking each distinct piece is cheaper than checking each whole message."""
    head, name, time, value = split(out.batch.column, '":"', 4, from_right=True)
    before, rest = split(head, _NAME_LABEL, 2)
    name_label, after = split(rest, '"', 2)
    devices, device = read_distinct(joined(before, after, b'"":0'), _LABELS_PIECE, lambda text: _device(text, out))
    names, name = read_distinct(joined(name_label, name, b" "), _NAME_PIECE, _agreed_name)
    times, time = read_distinct(time, _TIME_PIECE, lambda text: _millisecond(text.decode()))
    kept = (device >= 0) & (name >= 0) & (time >= 0) & fits(value, _VALUE_PIECE)
    if kept.any():
        values = compute.ascii_rtrim(value.filter(kept).cast(pa.string()), '"}\n').cast(pa.float64()).to_numpy()
        columns = device[kept], name[kept], np.array(times)[time[kept]], values, np.flatnonzero(kept)
        out.sample_columns(SampleColumns(devices, names, *columns))
    return np.flatnonzero(~kept).tolist()


FORMAT = Format("prometheus-adapter", lambda probe: probe.has("labels", "value"), decode, decode_all)
