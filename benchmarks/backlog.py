"""The whole service's peak memory, embedded, while it drains a backlog of samples and one ten times as long."""

import argparse
import tempfile
import time
from pathlib import Path

from benchmarks import traffic, workloads
from tests.support.broker import Broker
from tests.support.reading import reading
from tests.support.site import Site, peak_mib


def drain(broker: Broker, folder: Path, nodes: int, total: int) -> tuple[float, float]:
    """(peak MiB, seconds until the last commit)"""
    topic, site = traffic.fill(broker, workloads.json_samples(nodes), total), Site(folder)
    with site.service(*reading(broker, topic, group=topic), "--timezone", "UTC") as service:
        began = time.monotonic()
        while broker.committed(topic) < total:
            time.sleep(1)
        seconds = time.monotonic() - began
        while (status := site.json("status"))["owed_marks"]:
            time.sleep(2)
        if status["gpu_samples"] != total:
            raise RuntimeError(f"{total} samples were sent, and {status['gpu_samples']} are counted")
        return peak_mib(service.pid), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--messages", type=int, default=1_500_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder)) as broker:
        for total in (options.messages, 10 * options.messages):
            peak, seconds = drain(broker, Path(folder) / str(total), options.nodes, total)
            print(f"{total:12,} messages  {total / seconds:9,.0f} a second  peak {peak:6,.0f} MiB", flush=True)


if __name__ == "__main__":
    main()
