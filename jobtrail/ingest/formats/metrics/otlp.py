"""OpenTelemetry metrics and logs, as protobuf or JSON. Protobuf is read into the shape of the JSON."""

from base64 import b64decode
from collections.abc import Iterator, Sequence
from typing import IO, Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData

from jobtrail.ingest.batch import MAX_MESSAGE_BYTES
from jobtrail.ingest.formats.base import EMPTY_LISTING, Format, Probe
from jobtrail.ingest.formats.logs import agents, json_log
from jobtrail.ingest.samples import NO_VALUE, NOT_A_LEVEL
from jobtrail.ingest.sink import Sink
from jobtrail.ingest.splitting import json_object
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.patterns import linear
from jobtrail.schemas.settings import SourceOptions

Json = dict[str, Any]
# Field 1 with its length, then field 1 or 2 of what that holds. The first byte is a newline: never strip it.
_PROTOBUF = linear(r"\n[\x80-\xff]{0,3}[\x00-\x7f][\n\x12]")
_DELTA, _NO_RECORDED_VALUE = 1, 1


def _attributes(holder: Json) -> Json:
    return {item["key"]: _any_value(item.get("value") or {}) for item in holder.get("attributes", ())}


def _any_value(value: Json) -> Any:
    if "kvlistValue" in value:
        pairs = value["kvlistValue"].get("values", ())
        return {pair["key"]: _any_value(pair["value"]) if pair.get("value") else None for pair in pairs}
    if "bytesValue" in value:
        return b64decode(value["bytesValue"]).decode(errors="replace")
    if "arrayValue" in value:
        return _array_as_text(value["arrayValue"].get("values", ()))
    return next((str(scalar) for scalar in value.values()), "")


def _array_as_text(items: Sequence[Json]) -> str:
    """journald gives unprintable text as an array of bytes, and the Collector passes those on as numbers."""
    numbers = [float(item["doubleValue"] if "doubleValue" in item else item.get("intValue", -1)) for item in items]
    if all(number.is_integer() and 0 <= number < 256 for number in numbers):
        return bytes(map(int, numbers)).decode(errors="replace")
    return " ".join(str(_any_value(item)) for item in items)


def _records(document: Json, signal: str, key: str) -> Iterator[tuple[Json, Json]]:
    """(the resource's attributes, a metric or a log record)"""
    for resource in document.get(f"resource{signal}", ()):
        shared = _attributes(resource.get("resource", {}))
        yield from ((shared, record) for scope in resource.get(f"scope{signal}", ()) for record in scope.get(key, ()))


def _read(document: Json, out: Sink) -> None:
    if not document.keys() & {"resourceMetrics", "resourceLogs"}:
        raise InputError("not OTLP: it has neither resourceMetrics nor resourceLogs")
    metrics, logs = list(_records(document, "Metrics", "metrics")), list(_records(document, "Logs", "logRecords"))
    if not metrics and not logs:
        out.skip(EMPTY_LISTING)
    out.each(metrics, lambda found: _read_metric(*found, out))
    out.each(logs, lambda found: _read_log(*found, out))


def _read_metric(resource: Json, metric: Json, out: Sink) -> None:
    data = metric.get("gauge") or metric.get("sum")
    if not data or not data.get("dataPoints") or data.get("aggregationTemporality") == _DELTA:
        return out.skip(NOT_A_LEVEL)
    for point in data["dataPoints"]:
        value = point.get("asDouble", point.get("asInt"))
        if value is None or point.get("flags", 0) & _NO_RECORDED_VALUE:
            out.skip(NO_VALUE)
        else:
            out.sample(
                out.device(resource | _attributes(point)),
                metric["name"],
                int(point["timeUnixNano"]) // 10**6,
                float(value),
            )
    return None


def _read_log(resource: Json, record: Json, out: Sink) -> None:
    fields, body = resource | _attributes(record), _any_value(record.get("body") or {})
    stamp = int(record.get("timeUnixNano") or 0) or int(record.get("observedTimeUnixNano") or 0)
    if agents.is_gcm(fields):
        agents.read_gcm({"time": stamp} | fields, out)
    else:
        json_log.read_record(
            fields | (body if isinstance(body, dict) else {"message": body}) | {"@timestamp": stamp}, out
        )


def decode_protobuf(payload: bytes, out: Sink) -> None:
    # The two signals nest alike. Only a metric has a name where a log record has a time.
    for model in (MetricsData, LogsData):
        try:
            document = MessageToDict(model.FromString(payload), use_integers_for_enums=True)
        except DecodeError:
            continue
        if model is LogsData or all("name" in metric for _, metric in _records(document, "Metrics", "metrics")):
            return _read(document, out)
    raise InputError("not valid OTLP protobuf")


def _whole_file(stream: IO[bytes], _options: SourceOptions) -> Iterator[tuple[int, bytes]]:
    yield 1, stream.read(MAX_MESSAGE_BYTES + 1)


def _is_json(probe: Probe) -> bool:
    return probe.has("resourceMetrics") or probe.has("resourceLogs")


JSON_FORMAT = Format("otlp-json", _is_json, lambda payload, out: _read(json_object(payload), out))
PROTOBUF_FORMAT = Format(
    "otlp-protobuf",
    lambda probe: bool(_PROTOBUF.match(probe.payload[:6].decode("latin-1"))) and b"\x12" in probe.payload,
    decode_protobuf,
    split=_whole_file,
)
