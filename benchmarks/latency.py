"""Seconds from a job's end on Kafka to its verdict in the API, while one service takes a fleet's whole telemetry."""

import argparse
import asyncio
import statistics
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import httpx
from aiokafka import AIOKafkaProducer

from benchmarks import traffic, workloads
from tests.support.broker import Broker
from tests.support.site import Site, eventually, peak_mib

NODES_A_JOB = 4
ENDS_A_SECOND = 1
# Every fourth job dies of an Xid, which is logged just before it ends.
FAULTY = range(4, 10**6, 4)
WARM_UP_SECONDS = 30
XID = "kernel: NVRM: Xid (PCI:0000:19:00): 79, pid=1, GPU has fallen off the bus."


def job_message(job: int, second: float | None = None) -> bytes:
    nodes = ",".join(workloads.node_name((job - 1) * NODES_A_JOB + offset) for offset in range(NODES_A_JOB))
    end = None if second is None else workloads.BEGIN + timedelta(seconds=second)
    return workloads.job_message(job, workloads.BEGIN, end, nodes)


class Run:
    def __init__(self, options: argparse.Namespace) -> None:
        self.seconds, self.backlog = options.seconds, options.backlog
        self.rate = options.nodes * 8 * len(workloads.METRICS) // workloads.INTERVAL
        self.total = self.rate * (self.seconds + self.backlog)
        self.batches = list(traffic.batches(workloads.json_samples(options.nodes), self.total))
        self.first_verdict: dict[int, float] = {}
        self.right_verdict: dict[int, float] = {}

    async def measure(self, address: str, url: str) -> None:
        async with (
            AIOKafkaProducer(bootstrap_servers=address) as producer,
            httpx.AsyncClient(base_url=url, trust_env=False, timeout=60) as client,
        ):
            self.began = time.monotonic()
            jobs = range(1, (self.seconds - WARM_UP_SECONDS) * ENDS_A_SECOND + 1)
            await asyncio.gather(self._send_samples(producer), *(self._end(job, producer, client) for job in jobs))

    async def _wait_until(self, second: float) -> None:
        await asyncio.sleep(self.began + second - time.monotonic())

    async def _send_samples(self, producer: AIOKafkaProducer) -> None:
        self.batches.reverse()
        for number in range(len(self.batches)):
            await self._wait_until(number * traffic.BATCH_MESSAGES / self.rate - self.backlog)
            await producer.send_batch(self.batches.pop(), "samples", partition=number % traffic.PARTITIONS)

    async def _end(self, job: int, producer: AIOKafkaProducer, client: httpx.AsyncClient) -> None:
        second = WARM_UP_SECONDS + (job - 1) / ENDS_A_SECOND
        await self._wait_until(second)
        if job in FAULTY:
            moment, node = workloads.BEGIN + timedelta(seconds=second - 1), workloads.node_name((job - 1) * NODES_A_JOB)
            await producer.send_and_wait("logs", f"{moment.isoformat()} {node} {XID}".encode())
        await producer.send_and_wait("jobs", job_message(job, second))
        await self._watch(client, job)

    async def _watch(self, client: httpx.AsyncClient, job: int) -> None:
        ended = time.monotonic()
        while job not in (self.right_verdict if job in FAULTY else self.first_verdict):
            await asyncio.sleep(0.25)
            [attempt] = (await client.get(f"/api/v1/jobs/{job}")).json()
            if (waited := time.monotonic() - ended) > 300:
                raise RuntimeError(f"job {job} never got the right verdict")
            if attempt["end"] and (verdict := attempt["verdict"]):
                self.first_verdict.setdefault(job, waited)
                if verdict["blame"] == "infrastructure" and verdict["culprit_pci"]:
                    self.right_verdict[job] = waited


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=12_500)
    parser.add_argument("--seconds", type=int, default=150)
    parser.add_argument("--backlog", type=int, default=0, help="seconds of telemetry that wait at the start")
    options = parser.parse_args()
    run = Run(options)
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder)) as broker:
        jobs = options.nodes // NODES_A_JOB
        broker.topic([job_message(job) for job in range(1, jobs + 1)], name="jobs")
        for name in ("samples", "logs"):
            broker.topic(partitions=traffic.PARTITIONS, name=name)
        site = Site(Path(folder) / "site")
        topics = ("--topic", "jobs", "--topic", "samples", "--topic", "logs")
        with site.service("--kafka", broker.address, *topics, "--timezone", "UTC") as service:
            eventually(lambda: broker.committed("jobtrail") == jobs)
            asyncio.run(run.measure(broker.address, site.url))
            behind = run.total + jobs + len(run.first_verdict) + len(run.right_verdict) - broker.committed("jobtrail")
            peak, lag = peak_mib(service.pid), site.json("status")["correlator_lag_seconds"]
    print(
        f"{run.rate:,} samples a second for {run.seconds} s, with {jobs:,} jobs running and {len(run.first_verdict)} ending"
    )
    print(
        f"At the end telemetry was {behind / run.rate:.1f} s behind, and the oldest owed work had waited {lag} s. Peak memory {peak:,.0f} MiB"
    )
    for name, waits in (("first verdict", run.first_verdict), ("verdict that names the Xid", run.right_verdict)):
        cuts = statistics.quantiles(waits.values(), n=20, method="inclusive")
        print(f"{name:28} median {cuts[9]:.2f} s, 95th percentile {cuts[18]:.2f} s, most {max(waits.values()):.2f} s")


if __name__ == "__main__":
    main()
