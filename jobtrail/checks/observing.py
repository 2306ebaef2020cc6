"""The checks that need no configuration, because they only watch feeds that are already arriving."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jobtrail.health.episodes import closes
from jobtrail.schemas.checks import CheckRun, Result
from jobtrail.schemas.health import HealthEvent, Role, Severity
from jobtrail.store.checks import Observed


class Observer(NamedTuple):
    # A node that sends none of these feeds has no result. It is not healthy.
    feeds: tuple[str, ...]
    categories: tuple[str, ...] = ()
    causes: tuple[str, ...] = ()


OBSERVERS = {
    "dcgm": Observer(("metric",), ("ecc", "row_remap", "pcie", "dcgm_health")),
    "xid": Observer(("log", "metric"), ("gpu_xid", "gpu_driver")),
    "nvlink": Observer(("log", "metric"), causes=("nvlink",)),
    "infiniband": Observer(("log", "metric"), ("infiniband", "ib_phy")),
    "thermal": Observer(("metric",), causes=("thermal",)),
    "nhc": Observer(("log",), ("nhc",)),
    "gpud": Observer(("gpud",), ("agent", "gpu_xid", "nvswitch_sxid")),
}


def observed_runs(observed: Sequence[Observed]) -> Iterator[CheckRun]:
    by_host: dict[str, list[Observed]] = {}
    for one in observed:
        by_host.setdefault(one.host, []).append(one)
    for name, observer in OBSERVERS.items():
        for host, feeds in by_host.items():
            if own := [one for one in feeds if one.feed in observer.feeds]:
                events = [
                    e
                    for one in own
                    for e in one.events
                    if e.category in observer.categories or e.cause in observer.causes
                ]
                yield _run(name, host, own, events)


def _run(name: str, host: str, feeds: list[Observed], events: list[HealthEvent]) -> CheckRun:
    def is_open(event: HealthEvent) -> bool:
        closed = any(closes(other, event) for other in events)
        return (
            event.severity is not Severity.INFO
            and event.role not in (Role.APPLICATION, Role.CONSEQUENCE)
            and not closed
        )

    troubles = sorted(filter(is_open, events), key=lambda event: event.time)
    faults = [event for event in troubles if event.severity is Severity.FAULT and event.role is not Role.AMBIGUOUS]
    heard = " and ".join(sorted({"log": "logs", "metric": "samples"}.get(one.feed, one.feed) for one in feeds))
    return CheckRun(
        check=name,
        node=host,
        host=host,
        time=max(one.last_time for one in feeds),
        result=Result.FAILED if faults else Result.DEGRADED if troubles else Result.HEALTHY,
        summary=(faults or troubles)[0].summary if troubles else f"nothing in its last hour of {heard}",
        # These report. A node is drained for a verdict, or for a check that can later pass and return it.
        shared=True,
    )
