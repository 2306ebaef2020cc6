"""Telemetry and logs as the correlator reads them back."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# The metrics that rollups keep at full resolution, and that job statistics and charts are made from.
SERIES_METRICS = ("util", "power", "temperature", "memory_used", "sm_clock", "energy")


@dataclass(frozen=True)
class GpuSeries:
    """One GPU's samples on a common time axis, in epoch seconds. NaN stands for no sample."""

    cluster: str
    host: str
    gpu: int | None
    uuid: str
    pci: str
    times: Floats
    values: dict[str, Floats]
    # (an hpc_job label, when it was first and last seen)
    labels: list[tuple[str, float, float]]

    def between(self, start: float, end: float) -> "GpuSeries":
        kept = slice(np.searchsorted(self.times, start), np.searchsorted(self.times, end, side="right"))
        values = {name: column[kept] for name, column in self.values.items()}
        labels = [label for label in self.labels if label[1] <= end and label[2] >= start]
        return GpuSeries(self.cluster, self.host, self.gpu, self.uuid, self.pci, self.times[kept], values, labels)


class WatchedSeries(Struct, frozen=True):
    cluster: str
    host: str
    gpu: int
    uuid: str
    pci: str
    port: str
    metric: str
    # (epoch millisecond, value times 1,000), in order
    points: list[tuple[int, int]]
    # When the GPU reported anything else. Filled in for the Xid gauge only.
    scrapes: list[int] = []


class RepeatedLine(Struct, frozen=True):
    cluster: str
    host: str
    program: str
    message: str
    first: datetime
    last: datetime
    count: int


class TemplateSeen(RepeatedLine, frozen=True):
    """Lines that differ only in their numbers. `message` is the first of them."""

    template: int
