"""What one GPU's telemetry says about one attempt: its statistics, and when it stopped working or reporting."""

from dataclasses import dataclass

import numpy as np

from jobtrail.schemas.telemetry import Floats, GpuSeries
from jobtrail.schemas.verdicts import GpuStats

# A GPU that waits in a collective shows full utilisation on a fraction of its working power.
COLLAPSED_POWER = 0.5
SPINNING_UTIL = 80
IDLE_UTIL = 5
# How long past an attempt's end to look for a GPU that has gone quiet.
SILENCE_LOOK_AHEAD = 300.0
_PACE_SAMPLES = 5


@dataclass(frozen=True)
class GpuProfile:
    """Times are epoch seconds."""

    stats: GpuStats
    labels: frozenset[str]
    interval: float
    last_seen: float
    last_in_run: float | None
    # The last sample under load, and the first of the run of samples without load that ends the attempt.
    working_until: float | None
    stopped_at: float | None
    stopped_until: float | None
    spinning: bool
    # Median clock and power over the last stretch of work, and when that began.
    pace_since: float | None
    clock: float | None
    power: float | None


def profile(series: GpuSeries, node: str, start: float, end: float) -> GpuProfile | None:
    # Samples just outside the attempt still tell which GPUs the node has.
    around = series.between(start - SILENCE_LOOK_AHEAD, end + SILENCE_LOOK_AHEAD)
    if not len(around.times):
        return None
    own = around.between(start, end)
    times, util, power = own.times, own.values["util"], own.values["power"]
    working = _working(util, power)
    last_working = int(np.flatnonzero(working)[-1]) if working.any() else None
    after = np.flatnonzero(~np.isnan(power))
    after = after[after > last_working] if last_working is not None else after[:0]
    has_stopped = len(after) >= 2
    recent = np.flatnonzero(working)[-max(_PACE_SAMPLES, int(working.sum()) // 4) :]
    has_pace = len(recent) >= _PACE_SAMPLES
    return GpuProfile(
        stats=_stats(own, node),
        labels=frozenset(label for label, _, _ in own.labels),
        interval=_median(np.diff(around.times)) or 0.0,
        last_seen=float(around.times[-1]),
        last_in_run=float(times[-1]) if len(times) else None,
        working_until=None if last_working is None else float(times[last_working]),
        stopped_at=float(times[after[0]]) if has_stopped else None,
        stopped_until=float(times[after[-1]]) if has_stopped else None,
        spinning=has_stopped and (_median(util[after]) or 0) >= SPINNING_UTIL,
        pace_since=float(times[recent[0]]) if has_pace else None,
        clock=_median(own.values["sm_clock"][recent]) if has_pace else None,
        power=_median(power[recent]) if has_pace else None,
    )


def _working(util: Floats, power: Floats) -> np.ndarray:
    """Without power, work cannot be told from spinning, and nothing counts as work."""
    loaded = np.sort(power[~np.isnan(power) & ~(util <= IDLE_UTIL)])
    if not len(loaded) or np.isnan(util).all():
        return np.zeros(len(power), bool)
    # The third highest, so that a spike or two does not set the level.
    level = loaded[-3] if len(loaded) >= 6 else loaded[-1]
    return np.asarray((power >= COLLAPSED_POWER * level) & ~(util <= IDLE_UTIL))


def _stats(own: GpuSeries, node: str) -> GpuStats:
    values = {name: column[~np.isnan(column)] for name, column in own.values.items()}

    def mean(name: str) -> float | None:
        return round(float(values[name].mean()), 3) if len(values[name]) else None

    def peak(name: str) -> float | None:
        return float(values[name].max()) if len(values[name]) else None

    return GpuStats(
        node=node,
        gpu=own.gpu,
        gpu_uuid=own.uuid,
        pci=own.pci,
        samples=len(own.times),
        util_mean=mean("util"),
        util_max=peak("util"),
        memory_max_mib=peak("memory_used"),
        power_mean_watts=mean("power"),
        temperature_max_celsius=peak("temperature"),
        clock_mean_mhz=mean("sm_clock"),
        energy_joules=_energy(values["energy"], values["power"], own.times[~np.isnan(own.values["power"])]),
    )


def _energy(counter: Floats, power: Floats, power_times: Floats) -> float | None:
    """From the first sample to the last: the counter's steps up, since it restarts with the driver, or else power."""
    if len(counter) >= 2:
        return round(float(np.diff(counter).clip(min=0).sum()), 3)
    return round(float(np.trapezoid(power, power_times)), 3) if len(power) >= 2 else None


def _median(values: Floats) -> float | None:
    """The upper median. Sorting is several times quicker than numpy's own on arrays this short."""
    ordered = np.sort(values[~np.isnan(values)])
    return float(ordered[len(ordered) // 2]) if len(ordered) else None
