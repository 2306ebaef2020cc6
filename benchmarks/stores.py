"""Builds a large store: a history of small jobs, and one long job that runs on every node that sends telemetry."""

import sys
from collections.abc import Iterable
from datetime import timedelta
from itertools import islice
from typing import NamedTuple

from benchmarks import versions, workloads
from benchmarks.workloads import BEGIN, INTERVAL, METRICS, node_name
from jobtrail.health.rules import Rules
from jobtrail.ingest.batch import Batch
from jobtrail.ingest.pipeline import Pipeline
from jobtrail.schemas.facts import Facts
from jobtrail.schemas.settings import Settings, SourceOptions
from jobtrail.schemas.times import BUCKET_SECONDS, bucket_of
from jobtrail.service.interpreter import tune_interpreter
from jobtrail.store.connect import open_database
from jobtrail.store.database import Database

LONG_JOB = 1
# The engine makes the samples itself, because sending a hundred million would take longer than all that is measured.
_AN_HOUR_OF_SAMPLES = f"""
    INSERT INTO sample_facts (host, gpu, uuid, pci, metric, time, milli)
    WITH number % length({{metrics:Array(String)}}) + 1 AS kind, intDiv(number, length({{metrics:Array(String)}})) AS device,
        intDiv(device, 8) % {{nodes:UInt32}} AS node, intDiv(device, 8 * {{nodes:UInt32}}) AS scrape
    SELECT 'gpu-' || leftPad(toString(node), 5, '0'), device % 8 AS gpu, concat('GPU-', node, '-', gpu),
        concat('0000:', gpu + 1, '9:00'), {{metrics:Array(String)}}[kind],
        {{since:Time}} + toIntervalSecond(scrape * {INTERVAL} + node % {INTERVAL}),
        {{levels:Array(Int64)}}[kind] * (0.95 + cityHash64(number, {{since:Time}}) % 50 / 1000)
    FROM numbers({3600 // INTERVAL * 8} * {{nodes:UInt32}} * length({{metrics:Array(String)}}))"""
_QUEUE_THE_HOUR = """INSERT INTO marks (id, kind, bucket, hosts)
    SELECT toString(arrayJoin({buckets:Array(UInt32)}) AS bucket), 'samples', bucket, {hosts:Array(String)}"""
_MOVE_THE_CLOCK = """INSERT INTO arrivals (kind, day, newest, arrived)
    SELECT 'samples', toDate({newest:Time}), {newest:Time}, now()"""


class Size(NamedTuple):
    jobs: int
    nodes: int
    hours: int

    @property
    def samples(self) -> int:
        return self.nodes * 8 * len(METRICS) * self.hours * 3600 // INTERVAL


def feed(pipeline: Pipeline, messages: Iterable[bytes]) -> None:
    unread, first = iter(messages), 0
    while payloads := list(islice(unread, 50_000)):
        facts, positions = Facts(), range(first, first := first + len(payloads))
        pipeline.decode(Batch("bench", "bench", 0, SourceOptions(), payloads, positions, [0] * len(payloads)), facts)
        pipeline.store(facts)


def long_job(size: Size, *, ended: bool) -> bytes:
    end = BEGIN + timedelta(hours=size.hours) if ended else None
    return workloads.job_message(LONG_JOB, BEGIN, end, f"gpu-[00000-{size.nodes - 1:05}]")


def small_job(job: int, size: Size) -> bytes:
    """One begins every 5 s, up to the long job's start, and takes a node for ten minutes."""
    start = BEGIN + timedelta(seconds=5 * (job - size.jobs) - 900)
    state = "COMPLETED" if job % 10 else "FAILED"
    return workloads.job_message(job, start, start + timedelta(minutes=10), node_name(job % 12_500), state)


def build(database: Database, size: Size, *, ended: bool = False) -> None:
    tune_interpreter()
    pipeline, correlator = Pipeline(database, Settings()), versions.correlator(database, Settings())
    feed(pipeline, (small_job(job, size) for job in range(LONG_JOB + 1, size.jobs + 1)))
    aliases, noise = Rules.of(Settings()).aliases, workloads.Noise(1)
    levels = {
        metric: round(value(noise, 1) * factor * 1000)
        for name, value in METRICS.items()
        for metric, factor in [aliases[f"dcgm_fi_{name.lower()}"]]
    }
    hosts = list(map(node_name, range(size.nodes)))
    for since in (BEGIN + timedelta(hours=hour) for hour in range(size.hours)):
        database.execute(
            _AN_HOUR_OF_SAMPLES, since=since, nodes=size.nodes, metrics=list(levels), levels=list(levels.values())
        )
        buckets = range(bucket_of(since), bucket_of(since) + 3600, BUCKET_SECONDS)
        database.execute(_QUEUE_THE_HOUR, buckets=list(buckets), hosts=hosts)
        database.execute(_MOVE_THE_CLOCK, newest=since + timedelta(hours=1))
    feed(pipeline, [long_job(size, ended=ended)])
    correlator.drain()


if __name__ == "__main__":
    with open_database(sys.argv[1]) as opened:
        build(opened, Size(*map(int, sys.argv[2:])), ended=True)
