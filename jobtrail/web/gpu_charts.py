"""The charts of GPU telemetry over time."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta, tzinfo
from itertools import pairwise
from statistics import median
from typing import Any

from jobtrail.reports.judged_attempts import JudgedAttempt
from jobtrail.schemas.verdicts import GpuStats
from jobtrail.store import dashboards
from jobtrail.store.dashboards import GpuPoint
from jobtrail.store.database import Database
from jobtrail.store.listings import Selection
from jobtrail.web.charts import AMBER, BLUE, GREY, RED, Figure, label, local

METRIC_TITLES = dict(
    zip(dashboards.CHART_METRICS, ("GPU utilisation, %", "Power, W", "Temperature, °C", "Memory, MiB"), strict=True)
)
# With more GPUs than this, a chart shows only those that matter and sums up the rest, to stay readable.
MAX_LINES = 16
# A GPU is odd if its mean power or utilisation is this far from the median GPU's, and few others' is.
_ODD_SHARE, _MOST_ODD = 0.2, 3
# A line is broken where its points lie this many times further apart than usual.
_GAP = 2.5
_EACH_GPU = ("#4c8dff", "#30a46c", "#8e4ec6", "#f76b15", "#12a5b8", "#e3619b", "#99c432", "#978365")
Gpu = tuple[str, int | None]


def _points(rows: Sequence[GpuPoint], values: Sequence[float | None], zone: tzinfo) -> Figure:
    usual = median([later.slot - one.slot for one, later in pairwise(rows)] or [0])
    times: list[str] = []
    shown: list[float | None] = []
    for before, row, value in zip([rows[0], *rows], rows, values, strict=False):
        if row.slot - before.slot > _GAP * usual:
            times.append(local(before.slot + usual, zone))
            shown.append(None)
        times.append(local(row.slot, zone))
        shown.append(value)
    return {"mode": "lines", "x": times, "y": shown}


def _band(rows: Sequence[GpuPoint], metric: str, zone: tzinfo, name: str) -> Iterator[Figure]:
    """Plotly fills across a gap between two lines, so each stretch is a shape of its own."""
    least, most, mean = (
        _points(rows, [getattr(row, part)[metric] for row in rows], zone) for part in ("least", "most", "mean")
    )
    outline: list[tuple[str | None, float | None]] = []
    stretch: list[tuple[str, float, float]] = []
    for time, low, high in (*zip(least["x"], least["y"], most["y"], strict=True), ("", None, None)):
        if low is not None and high is not None:
            stretch.append((time, low, high))
        elif stretch:
            outline += [*((x, y) for x, y, _ in stretch), *((x, y) for x, _, y in stretch[::-1]), (None, None)]
            stretch = []
    style = {
        "mode": "lines",
        "line": {"width": 0},
        "fill": "toself",
        "fillcolor": "rgba(139,149,167,0.25)",
        "hoverinfo": "skip",
    }
    yield {"x": [x for x, _ in outline], "y": [y for _, y in outline], "name": f"range of {name}", **style}
    yield mean | {"name": f"mean of {name}", "line": {"width": 1.5, "color": GREY}}


def _figures(
    lines: Sequence[GpuPoint], band: Sequence[GpuPoint], zone: tzinfo, others: str, styles: Mapping[Gpu, Figure]
) -> dict[str, Figure]:
    """A metric with no samples gets no figure. A GPU with a style of its own is drawn last, and is in the legend."""
    by_gpu: dict[Gpu, list[GpuPoint]] = defaultdict(list)
    for row in lines:
        by_gpu[row.host, row.gpu].append(row)
    plain = {"line": {"width": 1, "color": BLUE}, "opacity": 0.55, "showlegend": False}

    def traces(metric: str) -> Iterator[Figure]:
        yield from _band(band, metric, zone, others) if band else ()
        for gpu, own in sorted(by_gpu.items(), key=lambda pair: pair[0] in styles):
            name = {"name": label(f"{gpu[0]} GPU {gpu[1]}")}
            yield _points(own, [row.mean[metric] for row in own], zone) | name | styles.get(gpu, plain)

    layout = {"height": 210, "xaxis": {"type": "date"}, "yaxis": {"rangemode": "tozero"}, "showlegend": True}
    return {
        metric: {"data": list(traces(metric)), "layout": layout}
        for metric in METRIC_TITLES
        if any(row.mean[metric] is not None for row in (*lines, *band))
    }


def node_figures(lines: Sequence[GpuPoint], peers: Sequence[GpuPoint], zone: tzinfo) -> dict[str, Figure]:
    styles: dict[Gpu, Figure] = {
        (row.host, row.gpu): {
            "name": f"GPU {row.gpu}",
            "line": {"width": 1.3, "color": _EACH_GPU[row.gpu % len(_EACH_GPU)]},
        }
        for row in lines
    }
    return _laid_out(_figures(lines, peers, zone, "the fleet", styles), height=270)


def _laid_out(figures: dict[str, Figure], **layout: object) -> dict[str, Figure]:
    return {metric: figure | {"layout": figure["layout"] | layout} for metric, figure in figures.items()}


def _odd(gpus: Sequence[GpuStats]) -> list[GpuStats]:
    found = []
    for level in ("power_mean_watts", "util_mean"):
        known: list[tuple[GpuStats, Any]] = [(gpu, value) for gpu in gpus if (value := getattr(gpu, level)) is not None]
        usual = median(value for _, value in known) if len(known) > 2 else 0
        apart = [gpu for gpu, value in known if usual and abs(value - usual) > _ODD_SHARE * usual]
        found += apart if len(apart) <= min(_MOST_ODD, len(known) / 3) else []
    return found


def attempt_figures(database: Database, judged: JudgedAttempt, zone: tzinfo) -> dict[str, Figure]:
    """The caller has found that the reader may see this attempt."""
    attempt, result = judged.attempt, judged.result
    if not (result and result.gpu_stats and attempt.start):
        return {}
    end = attempt.end or max(judged.feed_time, attempt.start)
    margin = max((end - attempt.start) / 20, timedelta(seconds=5))
    selection = Selection([attempt.job_id], attempt.start - margin, end + margin)
    # Nodes are scraped at different moments, so a slot must be wide enough to hold all of them.
    seconds = int((end - attempt.start).total_seconds())
    step = max(60 if seconds > 600 else 1, seconds // 240)
    hosts, verdict = {held.node: held.host for held in attempt.allocations}, result.verdict
    marks = [(gpu.node, gpu.gpu, "unlike the rest", AMBER) for gpu in _odd(result.gpu_stats)]
    marks += [(verdict.culprit_node, verdict.culprit_gpu, "the culprit", RED)] if verdict.culprit_node else []
    styles: dict[Gpu, Figure] = {
        (hosts.get(node, node), gpu): {
            "name": label(f"{node} GPU {gpu}, {why}"),
            "line": {"width": 2.5, "color": colour},
        }
        for node, gpu, why, colour in marks
    }
    is_large, database = len(result.gpu_stats) > MAX_LINES, database.whole.of_cluster(attempt.cluster or None)
    band = dashboards.gpu_lines(database, selection, step, attempt_id=attempt.attempt_id) if is_large else []
    only = sorted({host for host, _ in styles}) if is_large else []
    lines = (
        dashboards.gpu_lines(database, selection, step, attempt_id=attempt.attempt_id, hosts=only, each=True)
        if only or not is_large
        else []
    )
    figures = _figures(lines, band, zone, f"{len(result.gpu_stats):,} GPUs", styles)
    # The axis spans the whole attempt, so that samples missing at either end show.
    return _laid_out(
        figures, xaxis={"type": "date", "range": [local(attempt.start - margin, zone), local(end + margin, zone)]}
    )
