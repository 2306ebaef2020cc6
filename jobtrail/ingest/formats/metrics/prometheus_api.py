"""Answers of Prometheus's query API. A message is a whole answer, or one series of one."""

from collections.abc import Iterator
from typing import IO, Any

import msgspec

from jobtrail.ingest.formats.api_answers import FAILURE, OF_SAMPLES, results_in, saved_results
from jobtrail.ingest.formats.base import EMPTY_LISTING, Format, Probe
from jobtrail.ingest.sink import Sink
from jobtrail.ingest.splitting import compact
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.settings import SourceOptions

# A longer series is cut, so that no message nears the limit on its size.
_POINTS_IN_A_MESSAGE = 50_000
NO_LEVELS = "a series with no plain samples"


class Series(msgspec.Struct):
    metric: dict[str, str] = {}
    # (epoch seconds, value). A range gives many, and an instant one.
    values: list[tuple[float, str]] = []
    value: tuple[float, str] | None = None


decode_series = msgspec.json.Decoder(Series).decode


def _read(series: Series, out: Sink) -> None:
    if "__name__" not in series.metric:
        raise InputError(
            "a series has no name, so it was computed: ask for raw samples, as in DCGM_FI_DEV_GPU_UTIL[1h]"
        )
    if points := [series.value] if series.value else series.values:
        seconds, values = zip(*points, strict=True)
        out.series(out.device(series.metric), series.metric["__name__"], seconds, list(map(float, values)))
    else:
        out.skip(NO_LEVELS)


def decode(payload: bytes, out: Sink) -> None:
    series = decode_series(payload)
    if series != Series():
        _read(series, out)
    elif results := results_in(payload):
        out.each(results, lambda result: _read(decode_series(result), out))
    else:
        out.skip(EMPTY_LISTING)


def split(stream: IO[bytes], _options: SourceOptions) -> Iterator[tuple[int, bytes]]:
    return enumerate((compact(piece) for series in saved_results(stream) for piece in _pieces(series)), 1)


def _pieces(series: Any) -> list[Any]:
    points = series.get("values") if isinstance(series, dict) else None
    if not points or not isinstance(points, list):
        return [series]
    starts = range(0, len(points), _POINTS_IN_A_MESSAGE)
    return [series | {"values": points[start : start + _POINTS_IN_A_MESSAGE]} for start in starts]


def recognises(probe: Probe) -> bool:
    is_series = probe.has("metric", "values") or probe.has("metric", "value")
    is_answer = OF_SAMPLES.match(probe.text) or FAILURE.match(probe.text)
    return bool(is_answer) or (is_series and isinstance(probe.document["metric"], dict))


FORMAT = Format("prometheus-api", recognises, decode, split=split)
