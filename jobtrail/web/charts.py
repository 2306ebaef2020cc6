"""Figures for plotly.js, as plain data. static/app.js gives them the page's colours."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta, tzinfo
from html import escape
from textwrap import wrap
from typing import Any

from jobtrail.reports.story import Chapter
from jobtrail.schemas.health import Cause, Severity
from jobtrail.schemas.verdicts import Phase
from jobtrail.store import panels
from jobtrail.store.database import Database
from jobtrail.store.listings import Row, Selection

Figure = dict[str, Any]
METRIC_TITLES = dict(
    zip(panels.CHART_METRICS, ("GPU utilisation, %", "Power, W", "Temperature, °C", "Memory, MiB"), strict=True)
)
# Beyond these a chart shows a band and the nodes that matter, and stays readable at any size.
MAX_LINES = 16
MAX_ROWS = 16
_RED, _AMBER, _BLUE, _GREY = "#e5484d", "#e09b1a", "#4c8dff", "#8b95a7"
_MARKS = {Severity.FAULT: (_RED, "x"), Severity.WARNING: (_AMBER, "diamond"), Severity.INFO: (_GREY, "circle")}
_CAUSE_COLOURS = "#e5484d #f76b15 #e3619b #b4530a #8e4ec6 #978365 #e09b1a #ffb3a7 #8c1d40 #4c8dff #12a5b8 #5b5bd6 #a9c7ff #30a46c #99c432 #8b95a7 #ccc"
COLOURS = dict(zip(map(str, Cause), _CAUSE_COLOURS.split(), strict=True)) | {
    "completed": "#30a46c",
    "failed": _RED,
    "other": _GREY,
}


def label(text: str) -> str:
    """plotly.js reads a few HTML tags in its labels, links among them."""
    return escape(text, quote=False)


def _local(moment: datetime | float, zone: tzinfo) -> str:
    """plotly.js knows no zones, and draws the digits that it is given."""
    return f"{moment.astimezone(zone) if isinstance(moment, datetime) else datetime.fromtimestamp(moment, zone):%Y-%m-%d %H:%M:%S}"


def node_by_time(chapter: Chapter, zone: tzinfo) -> Figure:
    attempt, found = chapter.attempt, chapter.result.evidence if chapter.result else ()
    evidence = [item for item in found if item.phase is not Phase.NEXT_JOB]
    by_weight = sorted(evidence, key=lambda item: (item.rank or len(evidence) + 1, list(Severity).index(item.severity)))
    shown = sorted(list(dict.fromkeys([*(item.node for item in by_weight if item.node), *attempt.nodes]))[:MAX_ROWS])
    rest = f"{len(attempt.nodes) - len(shown)} other nodes"

    def row(node: str) -> str:
        return label(node) if node in shown else rest if node else "whole job"

    spans = {row(held.node): (held.start, held.end or max(chapter.clock, held.start)) for held in attempt.allocations}
    bars = {
        "x": [point for span in spans.values() for point in (*(_local(moment, zone) for moment in span), None)],
        "y": [point for name in spans for point in (name, name, None)],
    }
    traces = [
        {
            "mode": "lines",
            "name": "allocated",
            "line": {"width": 14, "color": _BLUE},
            "opacity": 0.3,
            "hoverinfo": "skip",
            **bars,
        }
    ]
    for severity, (colour, symbol) in _MARKS.items():
        if items := [item for item in evidence if item.severity is severity]:
            points = {"x": [_local(item.time, zone) for item in items], "y": [row(item.node) for item in items]}
            texts = ["<br>".join(map(label, wrap(item.summary, 60))) for item in items]
            marker = {"color": colour, "symbol": symbol, "size": [15 if item.rank == 1 else 9 for item in items]}
            traces.append(
                {"mode": "markers", "name": severity, "text": texts, "hoverinfo": "x+text", "marker": marker, **points}
            )
    rows = len(spans) + any(not item.node for item in evidence)
    return {
        "data": traces,
        "layout": {
            "height": 90 + 28 * rows,
            "yaxis": {"type": "category", "autorange": "reversed"},
            "xaxis": {"type": "date"},
        },
    }


def _gpu_traces(rows: Sequence[Row], metric: str, zone: tzinfo, culprit: tuple[str, int | None] | None) -> list[Figure]:
    by_gpu: dict[tuple[str, int], list[Row]] = defaultdict(list)
    for row in rows:
        by_gpu[row["host"], row["gpu"]].append(row)
    traces = []
    for (host, gpu), own in sorted(by_gpu.items(), key=lambda pair: pair[0] == culprit):
        line = {"width": 2.5, "color": _RED} if (host, gpu) == culprit else {"width": 1, "color": _BLUE}
        points = {"x": [_local(row["slot"], zone) for row in own], "y": [row[f"{metric}_avg"] for row in own]}
        is_culprit = (host, gpu) == culprit
        traces.append(
            {
                "mode": "lines",
                "name": label(f"{host} GPU {gpu}"),
                "line": line,
                "opacity": 1 if is_culprit else 0.55,
                "showlegend": is_culprit,
                **points,
            }
        )
    return traces


def _band(rows: Sequence[Row], metric: str, zone: tzinfo, name: str) -> list[Figure]:
    def trace(function: str, **style: Any) -> Figure:
        return {
            "mode": "lines",
            "x": [_local(row["slot"], zone) for row in rows],
            "y": [row[f"{metric}_{function}"] for row in rows],
            **style,
        }

    return [
        trace("min", name="least", line={"width": 0}, showlegend=False),
        trace("max", name=f"range of {name}", line={"width": 0}, fill="tonexty", fillcolor="rgba(139,149,167,0.25)"),
        trace("avg", name="mean", line={"width": 1.5, "color": _GREY}),
    ]


def gpu_figures(
    lines: Sequence[Row], band: Sequence[Row], zone: tzinfo, others: str, culprit: tuple[str, int | None] | None = None
) -> dict[str, Figure]:
    """A metric with no samples gets no figure."""
    return {
        metric: {
            "data": (_band(band, metric, zone, others) if band else []) + _gpu_traces(lines, metric, zone, culprit),
            "layout": {"height": 210, "xaxis": {"type": "date"}, "yaxis": {"rangemode": "tozero"}, "showlegend": True},
        }
        for metric in METRIC_TITLES
        if any(row[f"{metric}_avg"] is not None for row in (*lines, *band))
    }


def attempt_gpu_figures(database: Database, chapter: Chapter, zone: tzinfo) -> dict[str, Figure]:
    attempt, result = chapter.attempt, chapter.result
    if not (result and result.gpu_stats and attempt.start):
        return {}
    end = attempt.end or max(chapter.clock, attempt.start)
    margin = max((end - attempt.start) / 20, timedelta(seconds=5))
    selection = Selection([attempt.job_id], attempt.start - margin, end + margin)
    # Nodes are scraped at different moments, so a slot must be wide enough to hold all of them.
    seconds = int((end - attempt.start).total_seconds())
    step = max(60 if seconds > 600 else 1, seconds // 240)
    host = next((held.host for held in attempt.allocations if held.node == result.verdict.culprit_node), "")
    is_large = len(result.gpu_stats) > MAX_LINES
    band = panels.gpu_lines(database, selection, step, attempt_id=attempt.attempt_id) if is_large else []
    only = {"attempt_id": attempt.attempt_id, "host": host if is_large else ""}
    lines = panels.gpu_lines(database, selection, step, each=True, **only) if host or not is_large else []
    return gpu_figures(lines, band, zone, f"{len(result.gpu_stats):,} GPUs", (host, result.verdict.culprit_gpu))


def heat_map(levels: Sequence[Row]) -> Figure:
    hosts, gpus = list(dict.fromkeys(row["host"] for row in levels)), sorted({row["gpu"] for row in levels})
    values = {(row["host"], row["gpu"]): row["util_mean"] for row in levels}
    trace = {
        "type": "heatmap",
        "x": list(map(label, hosts)),
        "y": [f"GPU {gpu}" for gpu in gpus],
        "z": [[values.get((host, gpu)) for host in hosts] for gpu in gpus],
        "colorscale": [[0, "rgba(139,149,167,0.18)"], [1, _BLUE]],
        "hovertemplate": "%{x} %{y}: %{z}%<extra></extra>",
        "colorbar": {"thickness": 10, "outlinewidth": 0},
    }
    axis = {"type": "category", "showgrid": False}
    return {
        "data": [trace | {"zmin": 0, "zmax": 100, "xgap": 2, "ygap": 2}],
        "layout": {"height": 90 + 22 * len(gpus), "xaxis": axis, "yaxis": axis},
    }


def stacked_bars(
    points: Iterable[tuple[str, int, float]], step: int, period: tuple[datetime, datetime], zone: tzinfo
) -> Figure | None:
    """`points` holds (series, the first second of a slot, value)."""
    series: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for name, slot, value in points:
        if value:
            series[name][slot] += value
    traces = [_bars(name, slots, step, zone) for name, slots in sorted(series.items())]
    shown = [
        _local(period[0].timestamp() // step * step, zone),
        _local((period[1].timestamp() // step + 1) * step, zone),
    ]
    layout = {
        "height": 230,
        "barmode": "stack",
        "showlegend": len(traces) > 1,
        "xaxis": {"type": "date", "range": shown},
    }
    return {"data": traces, "layout": layout} if traces else None


def _bars(name: str, slots: Mapping[int, float], step: int, zone: tzinfo) -> Figure:
    points = {"x": [_local(slot, zone) for slot in slots], "y": [round(value, 2) for value in slots.values()]}
    return {
        "type": "bar",
        "name": name,
        "width": step * 850,
        "offset": 0,
        "marker": {"color": COLOURS[name]} if name in COLOURS else {},
        **points,
    }
