"""The pages about nodes: their health, their states in Slurm, and one node in full."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec.structs import asdict

from jobtrail.checks.registry import read_registry
from jobtrail.reports import fleet
from jobtrail.reports.node_events import event_rows, names_of
from jobtrail.reports.silence import NODE_SILENCE
from jobtrail.schemas.errors import InputError, NotFoundError
from jobtrail.schemas.hosts import host_key, same_cluster
from jobtrail.schemas.listed import NodeRow
from jobtrail.schemas.nodes import NodeState
from jobtrail.schemas.patterns import linear
from jobtrail.schemas.text import in_natural_order
from jobtrail.schemas.times import EARLIEST
from jobtrail.store import dashboards, listings, over_time, progress, topology
from jobtrail.store.dashboards import GpuLevels, Levels, NodeHealth
from jobtrail.store.fleet import read_gpus
from jobtrail.store.listings import JobFilter, Selection
from jobtrail.web import charts, gpu_charts
from jobtrail.web.page_filter import PageFilter

_LIVE = timedelta(minutes=5)
_NO_LEVELS = Levels(None, None, None, None)


def _recent(page_filter: PageFilter, selection: Selection, hosts: Sequence[str] = ()) -> Selection | None:
    """The period that the telemetry tables average over: the jobs' own, or the last minutes that have samples."""
    if page_filter.job_ids:
        return Selection(page_filter.job_ids, *dashboards.job_window(page_filter.database, selection))
    newest = dashboards.newest_sample(page_filter.database, selection, hosts)
    return Selection((), newest - _LIVE, newest) if newest else None


def cluster_health(page_filter: PageFilter) -> dict[str, Any]:
    database, selection = page_filter.database, page_filter.select()
    recent = _recent(page_filter, selection)
    levels = dashboards.gpu_levels(database, recent) if recent else []
    by_host = defaultdict(list)
    for gpu in levels:
        by_host[gpu.host].append(gpu)
    end = recent.until if page_filter.job_ids and recent and recent.until else page_filter.until
    off = progress.switched_off(database)
    nodes = [
        _health_row(node, by_host[node.host], end, node.host in off)
        for node in dashboards.node_health(database, selection)
    ]
    only = page_filter.query.get("with", "")
    return {
        "nodes": nodes,
        "shown": [node for node in nodes if node.get(only)] if only else nodes,
        "recent": recent,
        "heat_map": charts.heat_map(levels) if levels else None,
        "events": event_rows(database, selection, severities=("fault", "warning")),
    }


def _health_row(node: NodeHealth, gpus: Sequence[GpuLevels], end: datetime, is_off: bool) -> dict[str, Any]:
    own = [gpu for gpu in gpus if same_cluster(gpu.cluster, node.cluster)]
    lasts = {"gpu_samples": node.last_sample, "log_lines": node.last_line}
    unheard = "switched off" if is_off else "silent"
    samples, logs = (
        "no data" if last is None else unheard if end - last > NODE_SILENCE[feed] else "quiet"
        for feed, last in lasts.items()
    )
    return asdict(node) | {
        "power": sum(gpu.power_mean or 0 for gpu in own) or None,
        "hottest": max(filter(None, (gpu.temperature_max for gpu in own)), default=None),
        # What to say of an area that has no complaint.
        "gpus_are": logs if samples == "no data" else samples,
        "logs_are": logs,
        "silent": "silent" in (samples, logs),
    }


def slurm(page_filter: PageFilter) -> dict[str, Any]:
    database, selection, zone = page_filter.database, page_filter.select(), page_filter.settings.display_zone
    # With jobs chosen, the page shows the nodes as they were just after the last of those jobs ended.
    as_of = (
        dashboards.job_window(database, selection)[1] + timedelta(seconds=1)
        if page_filter.job_ids
        else page_filter.until
    )
    nodes = listings.list_nodes(database, Selection(page_filter.job_ids, until=as_of))
    step, period = page_filter.step(180, 60), (page_filter.since, page_filter.until)
    return {
        "nodes": nodes,
        "groups": _by_switch(page_filter, nodes, as_of),
        "reasons": _by_reason([node for node in nodes if node.state is NodeState.DRAINED]),
        "as_of": as_of,
        "counts": Counter(node.state for node in nodes),
        "figures": {
            "Jobs by state": charts.stacked_levels(
                over_time.job_changes(database, selection, step), step, period, zone
            ),
            "Nodes by state, as Slurm reported it": charts.stacked_levels(
                over_time.node_changes(database, selection, step), step, period, zone
            ),
        },
        "changes": listings.node_change_rows(database, selection),
    }


def _by_reason(drained: Sequence[NodeRow]) -> list[dict[str, Any]]:
    """Reasons that differ only in their numbers or links are one."""
    alike = defaultdict(list)
    for node in drained:
        alike[linear(r"https?://\S+|(Xid \d+)|\d+").sub(lambda part: part[1] or "0", node.reason or "")].append(node)
    return [
        {
            "reason": own[0].reason or "No reason given",
            "count": len(own),
            "nodes": list(dict.fromkeys(node.node for node in own)),
            "since": min(filter(None, (node.since for node in own)), default=None),
        }
        for own in sorted(alike.values(), key=len, reverse=True)
    ]


def _by_switch(page_filter: PageFilter, nodes: Sequence[NodeRow], as_of: datetime) -> list[tuple[str, list[NodeRow]]]:
    """A node that no switch or block has goes with those whose names differ only in the last number."""
    current = {(one.cluster, one.kind, one.name): one for one in topology.read(page_filter.database, as_of, as_of)}
    places = {
        (one.cluster, host): one.name
        for one in sorted(current.values(), key=lambda one: one.time)
        for host in one.hosts
    }
    has_several = len({node.cluster for node in nodes}) > 1
    groups = defaultdict(list)
    for node in nodes:
        name = (
            places.get((node.cluster, node.host))
            or places.get(("", node.host))
            or linear(r"[-_]?\d+\D*$").sub("", node.node)
        )
        groups[f"{node.cluster} · " * bool(has_several and node.cluster) + name].append(node)
    return sorted(groups.items(), key=lambda group: in_natural_order(group[0]))


def node(page_filter: PageFilter) -> dict[str, Any]:
    if not page_filter.query.get("node"):
        raise InputError("name a node, as in /node?node=gpu-001")
    database, settings = page_filter.database, page_filter.settings
    host = host_key(page_filter.query["node"], settings.keep_domain)
    current = listings.list_nodes(database, Selection(), [host])
    if len(clusters := sorted({row.cluster for row in current} - {""})) > 1:
        return {"host": host, "clusters": clusters}
    # What matters about a node that has been down for weeks happened before that.
    is_whole = not page_filter.query.keys() & {"range", "from", "jobIdList"}
    selection = replace(page_filter.select(), since=EARLIEST) if is_whole else page_filter.select()
    names = [alias.name for alias in names_of(database, selection, host)]
    recent, events = _recent(page_filter, selection, names), event_rows(database, selection, host)
    if not (
        current or recent or events.fetch(1) or listings.job_rows(database, selection, JobFilter(host=host)).fetch(1)
    ):
        raise NotFoundError(f"nothing is stored about a node named {host}")
    states = read_registry(database, settings, Selection(), datetime.now(UTC))
    return {
        "host": host,
        "clusters": [],
        "is_whole": is_whole,
        "checks": [{"state": state, **asdict(run)} for state in states for run in state.runs if run.host == host],
        "current": current,
        "changes": listings.node_change_rows(database, selection, [host]),
        "rows": listings.job_rows(database, selection, JobFilter(host=host)),
        "killed": listings.job_rows(database, selection, JobFilter(culprit=host, blame="infrastructure")),
        "faults": event_rows(database, selection, host, ("fault",)),
        "events": events,
        "incidents": [
            one
            for one in fleet.list_incidents(database, selection)[::-1]
            if one.node and host_key(one.node, settings.keep_domain) == host
        ],
        "recent": recent,
        "gpus": _gpus(page_filter, names, selection, recent),
        "peers": dashboards.fleet_levels(database, recent) if recent else None,
        "figures": _node_figures(page_filter, names, recent) if recent else {},
    }


def _gpus(
    page_filter: PageFilter, names: Sequence[str], selection: Selection, recent: Selection | None
) -> list[dict[str, Any]]:
    """Every card that the node has had, so one that fell off the bus is still there."""
    levels = (
        {(gpu.gpu, gpu.gpu_uuid): gpu for gpu in dashboards.gpu_levels(page_filter.database, recent, names)}
        if recent
        else {}
    )
    cards = read_gpus(page_filter.database, names, selection)
    newest = max((card.last_seen for card in cards), default=EARLIEST)
    return [
        asdict(levels.get((-1 if card.gpu is None else card.gpu, card.uuid), _NO_LEVELS))
        | asdict(card)
        | {"is_gone": newest - card.last_seen > _LIVE}
        for card in cards
    ]


def _node_figures(page_filter: PageFilter, names: Sequence[str], recent: Selection) -> dict[str, Any]:
    assert recent.until
    shown = recent if page_filter.job_ids else Selection((), recent.until - timedelta(hours=1), recent.until)
    step = page_filter.step(240, 60) if page_filter.job_ids else 60
    lines = dashboards.gpu_lines(page_filter.database, shown, step, hosts=names, each=True)
    peers = dashboards.gpu_lines(page_filter.database, shown, step)
    return gpu_charts.node_figures(lines, peers, page_filter.settings.display_zone) if lines else {}
