"""prometheus-kafka-adapter: one sample a message, as JSON. This is the busiest format, so Arrow reads it in bulk."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import compress
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from numpy.typing import NDArray

from jobtrail.ingest.clock import parse_time
from jobtrail.ingest.formats.base import Format
from jobtrail.ingest.formats.columns import distinct
from jobtrail.ingest.output import Output
from jobtrail.ingest.samples import LABELS, Device, SampleColumns, device_from_values
from jobtrail.schemas.errors import InputError

_SEPARATOR = "\x1f"
_FIELDS = ("name", "timestamp", "value")


@lru_cache
def _decoder(host_label: str | None) -> msgspec.json.Decoder[Any]:
    names = dict.fromkeys(filter(None, (host_label, *LABELS)))
    fields = [
        (f"label{position}", str | None, msgspec.field(default=None, name=name)) for position, name in enumerate(names)
    ]
    labels = msgspec.defstruct("Labels", fields, frozen=True, gc=False)
    message: list[Any] = [("labels", labels), ("name", str), ("timestamp", str), ("value", str | float)]
    return msgspec.json.Decoder(msgspec.defstruct("Sample", message, gc=False))


@lru_cache(maxsize=4096)
def _millisecond(text: str) -> int:
    moment = parse_time(text)
    if moment.tzinfo is None:
        raise InputError(f"the timestamp {text!r} has no zone")
    return int(moment.timestamp() * 1000 + 0.001)


@lru_cache(maxsize=2**18)
def _device_of_struct(labels: Any, host_label: str | None, keep_domain: bool) -> Device:
    found = dict(zip(labels.__struct_encode_fields__, msgspec.structs.astuple(labels), strict=True))
    return device_from_values(tuple(found.get(name) or "" for name in (host_label, *LABELS)), keep_domain)


@lru_cache(maxsize=2**18)
def _device_of_key(key: str, keep_domain: bool) -> Device:
    return device_from_values(tuple(key.split(_SEPARATOR)), keep_domain)


def decode(payload: bytes, out: Output) -> None:
    host_label = out.options.host_label
    sample = _decoder(host_label).decode(payload.rstrip(b"\0"))
    device = _device_of_struct(sample.labels, host_label, out.keep_domain)
    out.sample(device, sample.name, _millisecond(sample.timestamp), float(sample.value))


class _Envelope(msgspec.Struct, gc=False):
    labels: msgspec.Raw
    name: str
    timestamp: str
    value: str


_ENVELOPE = msgspec.json.Decoder(_Envelope)


def _is_whole(payload: bytes) -> bool:
    try:
        _ENVELOPE.decode(payload)
    except (ValueError, RecursionError):
        return False
    return True


def decode_all(out: Output) -> Sequence[int]:
    """A bad batch is never bisected: one quick pass sets the broken messages aside, and Arrow gets the rest."""
    payloads, everything = out.batch.payloads, np.arange(len(out.batch.payloads))
    with suppress(ValueError, pa.ArrowException):
        out.sample_columns(_read_columns(payloads, everything, out))
        return []
    whole = np.array(list(map(_is_whole, payloads)))
    with suppress(ValueError, pa.ArrowException):
        out.sample_columns(_read_columns(list(compress(payloads, whole.tolist())), everything[whole], out))
        return list(map(int, everything[~whole]))
    return range(len(payloads))


def _read_columns(payloads: Sequence[bytes], indices: NDArray[Any], out: Output) -> SampleColumns:
    host_label = out.options.host_label
    data = b"\n".join(payloads)
    labels = pa.struct([(name, pa.string()) for name in dict.fromkeys(filter(None, (host_label, *LABELS)))])
    schema = pa.schema({"labels": labels} | dict.fromkeys(_FIELDS, pa.string()))
    table = pyarrow.json.read_json(
        pa.BufferReader(data),  # type: ignore[arg-type]
        pyarrow.json.ReadOptions(use_threads=False),
        pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
    )
    # An empty message beside one with two objects would keep the count and shift every position between them.
    if (
        len(table) != len(payloads)
        or min(map(len, payloads)) < 40
        or any(column.null_count for column in table.columns)
    ):
        raise ValueError("not one whole sample in each message")
    columns: Any = table.flatten().combine_chunks()
    label_columns = [columns[f"labels.{name}"] if name else "" for name in (host_label, *LABELS)]
    keys: Any = pc.binary_join_element_wise(*label_columns, _SEPARATOR, null_handling="replace")  # type: ignore[call-overload]
    (devices, device), (names, name), (times, time) = (
        distinct(column.chunk(0)) for column in (keys, columns["name"], columns["timestamp"])
    )
    return SampleColumns(
        [_device_of_key(key, out.keep_domain) for key in devices],
        names,
        device,
        name,
        np.array(list(map(_millisecond, times)))[time],
        columns["value"].cast(pa.float64()).to_numpy(),
        indices,
    )


FORMAT = Format("prometheus-adapter", lambda probe: probe.has("labels", "value"), decode, decode_all)
