"""A Prometheus scrape, such as dcgm-exporter's or node_exporter's."""

import re

from prometheus_client.parser import text_string_to_metric_families

from jobtrail.ingest.formats.base import Format
from jobtrail.ingest.output import Output
from jobtrail.schemas.errors import InputError

_LINE = re.compile(
    r"# (?:HELP|TYPE) |[A-Za-z_:][\w:]*(?:\{.*\} *| +)(?:[-+]?[\d.]+(?:[eE][-+]?\d+)?|NaN|[-+]?Inf)(?: +\d+)?\s*$"
)


def read_line(line: str, out: Output) -> None:
    if line.startswith("#"):
        return out.skip("a comment")
    if not _LINE.match(line):
        raise InputError('not a Prometheus sample: expected `name{label="value"} number`')
    for family in text_string_to_metric_families(line):
        for sample in family.samples:
            seconds = float(sample.timestamp) if sample.timestamp else out.undated().timestamp()
            out.sample(out.device(sample.labels), sample.name, round(seconds * 1000), float(sample.value))
    return None


FORMAT = Format(
    "prometheus-text",
    lambda probe: bool(_LINE.match(probe.first_line)),
    lambda data, out: out.each_line(data, read_line),
)
