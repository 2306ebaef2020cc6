"""A Prometheus scrape, such as dcgm-exporter's or node_exporter's."""

from jobtrail.ingest.formats.base import Format
from jobtrail.ingest.samples import Device, device_of, remembering
from jobtrail.ingest.sink import Sink
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.patterns import linear

_LABEL = r'[A-Za-z_][\w.]* *= *"(?:[^"\\]|\\.)*"'
_SAMPLE = linear(
    rf"[A-Za-z_:][\w:]*(?:\{{ *(?:{_LABEL} *(?:, *{_LABEL} *)*,? *)?\}} *| +)"
    r"(?:[-+]?[\d.]+(?:[eE][-+]?\d+)?|NaN|[-+]?Inf)(?: +\d+)?\s*"
)
_LABEL_PARTS = linear(r'([\w.]+) *= *"((?:[^"\\]|\\.)*)"')


@remembering
def _parse_device(labels: str, host_label: str | None, keep_domain: bool) -> Device:
    """No label that names a device can hold a quote, a backslash or a newline, so nothing needs unescaping."""
    return device_of(dict(_LABEL_PARTS.findall(labels)), keep_domain, host_label)


def read_line(line: str, out: Sink) -> None:
    if line.startswith("#"):
        return out.skip("a comment")
    if not _SAMPLE.fullmatch(line):
        raise InputError('not a Prometheus sample: expected `name{label="value"} number`')
    series, _, numbers = line.rpartition("}") if "}" in line else line.partition(" ")
    name, _, labels = series.partition("{")
    value, *stamp = numbers.split()
    millisecond = int(stamp[0]) if stamp and int(stamp[0]) else round(out.undated().timestamp() * 1000)
    return out.sample(_parse_device(labels, out.options.host_label, out.keep_domain), name, millisecond, float(value))


FORMAT = Format(
    "prometheus-text",
    lambda probe: probe.first_line.startswith(("# HELP ", "# TYPE ")) or bool(_SAMPLE.fullmatch(probe.first_line)),
    lambda data, out: out.each_line(data, read_line),
)
