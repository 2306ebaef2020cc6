"""How well the offender ranking predicts the next 28 days of real faults, beside simple counting.

Takes fault_trace.json from stepfun-ai/InfiniteHBD-Trace (Apache-2.0): 584 faults on 400 GPU servers.
"""

import argparse
import json
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import mean

from jobtrail.reports.offenders import rank_offenders
from jobtrail.store.fleet import NodeFault

SERVERS = 400
HORIZON = timedelta(days=28)
DAY_ZERO = datetime(2024, 1, 1, tzinfo=UTC)
TOPS = (5, 10, 20, 40)


def precision(scores: dict[str, float], failing: set[str], top: int) -> float:
    """The share of the top nodes that fail. Nodes that tie at the cut share its places, so no order is favoured."""
    ranked = sorted(scores.values(), reverse=True) + [0] * (SERVERS - len(scores))
    cut = ranked[top - 1]
    above = [node for node, score in scores.items() if score > cut]
    tied_failing = sum(scores.get(node, 0) == cut for node in failing)
    return (len(failing.intersection(above)) + (top - len(above)) * tied_failing / ranked.count(cut)) / top


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    faults = [
        NodeFault(event["node_id"], DAY_ZERO + timedelta(days=event["event_time"]), event["fault_type"]["Desc"])
        for event in json.loads(parser.parse_args().trace.read_text())
        if event["event_type"] == "fault_start"
    ]
    results: dict[str, list[list[float]]] = {}
    now = DAY_ZERO + HORIZON
    while now + HORIZON <= max(fault.time for fault in faults):
        past = [fault for fault in faults if fault.time <= now]
        failing = {fault.node for fault in faults if now < fault.time <= now + HORIZON}
        rankings = {
            "jobtrail": {one.node: one.score for one in rank_offenders(past, {}, now)},
            "count, all history": Counter(fault.node for fault in past),
            "count, last 28 days": Counter(fault.node for fault in past if fault.time > now - HORIZON),
            "any node": {},
        }
        for name, scores in rankings.items():
            results.setdefault(name, []).append([precision(scores, failing, top) for top in TOPS])
        now += timedelta(days=7)
    print(
        f"{len(faults)} faults, ranked weekly {len(results['jobtrail'])} times. Share of the top nodes that fail within 28 days:"
    )
    print(f"{'':22}" + "".join(f"{f'top {top}':>8}" for top in TOPS))
    for name, rows in results.items():
        print(f"{name:22}" + "".join(f"{mean(column):8.1%}" for column in zip(*rows, strict=True)))


if __name__ == "__main__":
    main()
