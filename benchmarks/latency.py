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
        self.ended: dict[int, float] = {}
        self.first_verdict: dict[int, float] = {}
        self.right_verdict: dict[int, float] = {}

    async def measure(self, address: str, url: str) -> None:
        async with (
            AIOKafkaProducer(bootstrap_servers=address) as producer,
            httpx.AsyncClient(base_url=url, trust_env=False, timeout=60) as client,
        ):
            self.began = time.monotonic()
            ending = asyncio.create_task(self._end_jobs(producer))
            await asyncio.gather(self._send_samples(producer), ending, self._watch(client, ending))

    async def _wait_until(self, second: float) -> None:
        await asyncio.sleep(self.began + second - time.monotonic())

    async def _send_samples(self, producer: AIOKafkaProducer) -> None:
        self.batches.reverse()
        for number in range(len(self.batches)):
            await self._wait_until(number * traffic.BATCH_MESSAGES / self.rate - self.backlog)
            await producer.send_batch(self.batches.pop(), "samples", partition=number % traffic.PARTITIONS)

    async def _end_jobs(self, producer: AIOKafkaProducer) -> None:
        for job in range(1, (self.seconds - WARM_UP_SECONDS) * ENDS_A_SECOND + 1):
            second = WARM_UP_SECONDS + (job - 1) / ENDS_A_SECOND
            await self._wait_until(second)
            moment, node = workloads.BEGIN + timedelta(seconds=second - 1), workloads.node_name((job - 1) * NODES_A_JOB)
            if job in FAULTY:
                await producer.send_and_wait("logs", f"{moment.isoformat()} {node} {XID}".encode())
            await producer.send_and_wait("jobs", job_message(job, second))
            self.ended[job] = time.monotonic()

    def _waiting(self) -> list[int]:
        return [job for job in self.ended if job not in (self.right_verdict if job in FAULTY else self.first_verdict)]

    async def _watch(self, client: httpx.AsyncClient, ending: asyncio.Task[None]) -> None:
        while (waiting := self._waiting()) or not ending.done():
            if time.monotonic() - self.began > self.seconds + 300:
                raise RuntimeError(f"jobs {sorted(waiting)} never got the right verdict")
            asked = {"jobIdList": ",".join(map(str, waiting))}
            for row in (await client.get("/api/v1/jobs", params=asked)).json() if waiting else ():
                job = row["job_id"]
                if row["end"] and row["cause"] not in (None, "none"):
                    self.first_verdict.setdefault(job, time.monotonic() - self.ended[job])
                if row["end"] and row["blame"] == "infrastructure" and row["culprit_gpu"] == 0:
                    self.right_verdict[job] = time.monotonic() - self.ended[job]
            await asyncio.sleep(0.2)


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
            behind = run.total + jobs + len(run.ended) + len(run.right_verdict) - broker.committed("jobtrail")
            peak = peak_mib(service.pid)
    print(f"{run.rate:,} samples a second for {run.seconds} s, with {jobs:,} jobs running and {len(run.ended)} ending")
    print(f"At the end telemetry was {behind / run.rate:.1f} s behind. Peak memory {peak:,.0f} MiB")
    for name, waits in (("first verdict", run.first_verdict), ("verdict that names the GPU", run.right_verdict)):
        cuts = statistics.quantiles(waits.values(), n=20, method="inclusive")
        print(f"{name:28} median {cuts[9]:.2f} s, 95th percentile {cuts[18]:.2f} s, most {max(waits.values()):.2f} s")


if __name__ == "__main__":
    main()
