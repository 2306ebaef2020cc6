"""Telegraf's two serialisers: JSON, and InfluxDB line protocol."""

from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from jobtrail.ingest.clock import epoch_milliseconds
from jobtrail.ingest.formats.base import Format, Probe
from jobtrail.ingest.formats.columns import compute, distinct, joined, matching, split
from jobtrail.ingest.samples import NO_VALUE, Device, SampleColumns, device_of, number_in, remembering
from jobtrail.ingest.sink import Sink
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.patterns import linear

_TOKEN = r"(?:[^\s,=\\]|\\.)+"
_VALUE = r'(?:"(?:[^"\\]|\\.)*"|[^\s,"]+)'
_SERIES = r"(?:[^\s\\{]|\\.)(?:[^\s\\]|\\.)*"
_FIELD = linear(rf"({_TOKEN})=({_VALUE})")
_LINE = linear(rf"({_SERIES}) +({_TOKEN}={_VALUE}(?:,{_TOKEN}={_VALUE})*)(?: +(-?\d+))?\s*")
# With nothing quoted or escaped in its fields, a line can be cut at its spaces and commas, which is much faster.
_PLAIN_LINE = linear(rf"{_SERIES} \w+=[\w.+-]+(?:,\w+=[\w.+-]+)* \d+")
_TAGS = linear(rf"(?:{_TOKEN}=(?:[^\s,\\]|\\.)*(?:,|$))*")
_TAG = linear(rf"({_TOKEN})=((?:[^,\\]|\\.)*)")
_ONE_FIELD = r"\w+(?:,\w+=(?:[!#-+\--<>-\[\]-~]|\\[ ,=])+)+ \w+=-?\d{1,30}(?:\.\d+)?(?:e[-+]?\d\d?)?[iu]? \d{1,19}"
_ESCAPE = linear(r"\\([ ,=\\])")


class _Metric(msgspec.Struct, gc=False):
    name: str = ""
    fields: dict[str, Any] | None = None
    tags: dict[str, Any] = {}
    timestamp: int | float | str | None = None
    # The HTTP and file outputs wrap a batch like this.
    metrics: "list[_Metric] | None" = None


_JSON = msgspec.json.Decoder(_Metric)


@lru_cache(maxsize=4096)
def _metric_name(measurement: str, field: str) -> str:
    """The Prometheus input puts the name in the measurement (version 1) or in the field (version 2)."""
    if field in ("gauge", "counter", "value"):
        return measurement
    return field if measurement.startswith("prometheus") else f"{measurement}_{field}"


def decode_json(payload: bytes, out: Sink) -> None:
    message = _JSON.decode(payload)
    for metric in [message] if message.metrics is None else message.metrics:
        stamp = metric.timestamp
        if metric.fields is None or stamp is None or not metric.name:
            raise InputError("a Telegraf metric needs a name, fields and a timestamp")
        millisecond = out.time(stamp).timestamp() * 1000 if isinstance(stamp, str) else epoch_milliseconds(stamp)
        device = out.device(metric.tags)
        for field, value in metric.fields.items():
            out.sample(device, _metric_name(metric.name, field), round(millisecond), number_in(value))
        if not metric.fields:
            out.skip(NO_VALUE)


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda escape: escape[1], text) if "\\" in text else text


@remembering
def _tags(text: str, host_label: str | None, keep_domain: bool) -> Device:
    if not _TAGS.fullmatch(text):
        raise InputError("not line protocol: a tag is not key=value")
    # An escaped space, as in a GPU's model name, needs no pattern to be cut correctly.
    is_plain = "\\" not in text.replace("\\ ", "")
    pairs = [tag.partition("=")[::2] for tag in text.split(",")] if is_plain else _TAG.findall(text)
    labels = {_unescaped(key): _unescaped(value) for key, value in pairs}
    return device_of(labels, keep_domain, host_label)


def _parts(line: str) -> tuple[str, list[tuple[str, str]], str | None]:
    """The measurement with its tags, the fields, and the time."""
    if _PLAIN_LINE.fullmatch(line):
        series, fields, stamp = line.rsplit(" ", 2)
        return series, [field.partition("=")[::2] for field in fields.split(",")], stamp
    if match := _LINE.fullmatch(line):
        return match[1], _FIELD.findall(match[2]), match[3]
    raise InputError("not line protocol: expected `measurement,tag=value field=value time`")


def read_line(line: str, out: Sink) -> None:
    if line.startswith("#"):
        return out.skip("a comment")
    series, pairs, stamp = _parts(line)
    if not stamp or len(stamp) > 20:
        raise InputError("a line-protocol metric has no usable timestamp")
    measurement, _, tags = series.partition(",")
    if " " in measurement.replace("\\ ", ""):
        raise InputError("not line protocol: the measurement has a space")
    device, millisecond = _tags(tags, out.options.host_label, out.keep_domain), epoch_milliseconds(int(stamp))
    for field, value in pairs:
        out.sample(device, _metric_name(measurement, field), millisecond, number_in(value.rstrip("iu").strip('"')))
    return None


def read_all_lines(out: Sink) -> list[int]:
    """What the Prometheus input sends: one line, with tags and one numeric field."""
    lines, indices, others = matching(out.batch.column, _ONE_FIELD)
    if len(indices):
        series, field, stamp = split(lines, " ", 3, from_right=True)
        (measurement, tags), (key, value) = split(series, ",", 2), split(field, "=", 2)
        (names, name), (devices, device), (stamps, time) = map(distinct, (joined(measurement, key, " "), tags, stamp))
        out.sample_columns(
            SampleColumns(
                [_tags(text, out.options.host_label, out.keep_domain) for text in devices],
                [_metric_name(*text.split(" ")) for text in names],
                device,
                name,
                np.array([epoch_milliseconds(int(text)) for text in stamps], np.float64)[time],
                compute.ascii_rtrim(value, "iu").cast(pa.float64()).to_numpy(),
                indices,
            )
        )
    return others


def _is_json(probe: Probe) -> bool:
    return probe.has("fields", "name") or probe.has("metrics")


def _is_line_protocol(probe: Probe) -> bool:
    return _LINE.fullmatch(probe.first_line) is not None


JSON_FORMAT = Format("telegraf-json", _is_json, decode_json)
LINE_FORMAT = Format(
    "line-protocol", _is_line_protocol, lambda payload, out: out.each_line(payload, read_line), read_all_lines
)
