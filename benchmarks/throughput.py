"""Messages a second from a real broker into durable rows, beside a bare read loop and other peers, in one run."""

import argparse
import resource
import statistics
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path

from benchmarks import readers, workloads
from benchmarks.traffic import fill
from tests.support.broker import Broker

Reader = Callable[[str, str, int, Path], float]

# name -> (its messages, its share of --messages, the readers beside the bare loop)
WORK: dict[str, tuple[Callable[[], Iterator[bytes]], float, list[Reader]]] = {
    "json": (workloads.json_samples, 1, [readers.jobtrail, readers.usual, readers.quix]),
    "json-1%-bad": (lambda: workloads.json_samples(bad_share=0.01), 1, [readers.jobtrail]),
    "line-protocol": (workloads.line_protocol, 1, [readers.jobtrail]),
    "syslog": (workloads.syslog, 1, [readers.jobtrail_classifying]),
    "job-events": (workloads.job_events, 0.2, [readers.jobtrail]),
}


def _measured(reader: Reader, address: str, topic: str, total: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        seconds = reader(address, topic, total, Path(folder))
    return total / seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(reader: Reader, address: str, topic: str, total: int) -> tuple[float, float]:
    """(messages a second, peak MiB), in a fresh process."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_measured, reader, address, topic, total).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3, help="the median is printed")
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument("--no-peers", action="store_true", help="only the bare loop and jobtrail")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder)) as broker:
        print(f"{'work':15}{'reader':22}{'a second':>10}{'of bare':>9}{'peak MiB':>10}")
        for name in options.work:
            messages, share, others = WORK[name]
            if readers.quix in others and not find_spec("quixstreams"):
                print("Quix Streams is left out: `pip install quixstreams` adds it.")
                others = [reader for reader in others if reader is not readers.quix]
            compared, total = [readers.bare, *others[: 1 if options.no_peers else None]], int(options.messages * share)
            topic = fill(broker, messages(), total)
            # Readers take turns, so that a slow spell of the machine falls on all of them.
            rounds = [
                [measure(reader, broker.address, topic, total) for reader in compared] for _ in range(options.rounds)
            ]
            rates = [statistics.median(one[position][0] for one in rounds) for position in range(len(compared))]
            for position, (reader, rate) in enumerate(zip(compared, rates, strict=True)):
                peak = max(one[position][1] for one in rounds)
                print(f"{name:15}{reader.__name__:22}{rate:10,.0f}{rate / rates[0]:9.2f}{peak:10,.0f}", flush=True)


if __name__ == "__main__":
    main()
