"""The further gates of `validate --acceptance`."""

from datetime import UTC, datetime, timedelta

from jobtrail.checks.fabric import FABRIC
from jobtrail.readiness.criteria import Criterion, Review, criterion
from jobtrail.schemas.checks import Result
from jobtrail.schemas.hosts import fold_hosts
from jobtrail.store import checks
from jobtrail.store.listings import Selection

_RECENT = timedelta(days=1)


def nhc_gate(review: Review) -> Criterion:
    """A silent syslog is not enough here: NHC must have been run, and have passed."""
    runs = {
        run.host: run
        for run in checks.latest_runs(review.database, Selection(since=datetime.now(UTC) - _RECENT))
        if run.check == "nhc"
    }
    hosts = review.hosts(review.expected) | {node.host for node in review.nodes}
    problems = [
        (f"{host}: {run.summary}", "Repair the node, and run NHC again")
        for host, run in sorted(runs.items())
        if run.result is not Result.HEALTHY
    ]
    if (missing := sorted(hosts - runs.keys())) or not hosts:
        problems.append(
            (
                f"no result in the last day from {fold_hosts(missing) or 'any node'}",
                "Run `jobtrail check run nhc -- nhc` on each node",
            )
        )
    return criterion(11, "Every node passes NHC", f"all {len(hosts):,} nodes passed", problems)


def fabric_gate(review: Review) -> Criterion:
    captures = checks.latest_captures(review.database)
    last = next((capture.time for capture in captures if capture.device == FABRIC), None)
    current = [capture for capture in captures if capture.time == last]
    problems = [
        (f"{one.device}: {text}", "Correct it, then capture and compare again")
        for one in current
        for text in one.differences
    ]
    seen = f"{len(current) - 1} devices matched at {last:%Y-%m-%d %H:%M} UTC" if last else ""
    return criterion(
        12,
        "Every fabric device matches",
        seen,
        problems if last else [("no capture is stored", "Run `jobtrail fabric diff`")],
    )


def checks_gate(review: Review) -> Criterion:
    return criterion(13, "No check is Failed", "none is, on the nodes that were not accepted", review.failed_checks)
