"""Loads the rules in data/, with a site's own files in front of them."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import AfterValidator

from jobtrail.schemas.health import Cause, Role, Severity
from jobtrail.schemas.settings import Settings, Strict, read_toml, validated

DATA = Path(__file__).parent / "data"
# Beyond this a value times 1,000 no longer fits the store's 64-bit integer.
LARGEST_VALUE = 9e15


def _python_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


def _re2_pattern(pattern: str) -> str:
    """ClickHouse picks the lines to classify with RE2, which Arrow also has."""
    try:
        pc.match_substring_regex(pa.array([""]), pattern)
    except pa.ArrowInvalid as error:
        raise ValueError(f"not in RE2 syntax, which has no look-around or back-references: {error}") from None
    return pattern


class Meaning(Strict):
    category: str
    severity: Severity
    role: Role
    cause: Cause
    summary: str
    action: str = ""


class Signature(Meaning):
    name: str
    shared: bool = False
    pattern: Annotated[str, AfterValidator(_python_pattern), AfterValidator(_re2_pattern)]

    @cached_property
    def regex(self) -> re.Pattern[str]:
        return re.compile(self.pattern)


class ReasonRule(Strict):
    pattern: Annotated[str, AfterValidator(_python_pattern)]
    cause: Cause


class Watch(Meaning):
    on: Literal["growth", "at_least", "bits", "rises_to", "falls_below"]
    value: float = 1


class Metric(Strict):
    unit: str = ""
    max: float = LARGEST_VALUE
    names: dict[str, float] = {}
    watch: list[Watch] = []


class _SignatureFile(Strict):
    signature: list[Signature] = []
    reason: list[ReasonRule] = []


class _MetricFile(Strict):
    metric: dict[str, Metric] = {}


class Rules:
    def __init__(self, signature_files: Sequence[Path] = (), metric_files: Sequence[Path] = ()) -> None:
        signature_paths = [*signature_files, DATA / "signatures.toml", DATA / "reasons.toml"]
        metric_paths = [DATA / "metrics.toml", *metric_files]
        files = [validated(_SignatureFile, read_toml(path), str(path)) for path in signature_paths]
        self.signatures = [signature for file in files for signature in file.signature]
        self.reasons = [reason for file in files for reason in file.reason]
        self.metrics: dict[str, Metric] = {}
        for path in metric_paths:
            for name, metric in validated(_MetricFile, read_toml(path), str(path)).metric.items():
                self.metrics[name] = _extended(self.metrics[name], metric) if name in self.metrics else metric
        # What a collector calls a metric -> (our name, the factor to our unit)
        self.aliases = {
            alias.lower(): (name, factor)
            for name, metric in self.metrics.items()
            for alias, factor in metric.names.items()
        }

    @classmethod
    def of(cls, settings: Settings) -> "Rules":
        return cls(settings.signature_files, settings.metric_files)


def _extended(built_in: Metric, site: Metric) -> Metric:
    changed = {field: getattr(site, field) for field in site.model_fields_set}
    return built_in.model_copy(update=changed | {"names": built_in.names | site.names})
