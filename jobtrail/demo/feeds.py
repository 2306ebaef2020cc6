"""The demo's feeds, and the two ways of sending them in."""

import asyncio
import gzip
import io
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import orjson

from jobtrail.clients.kafka import publish
from jobtrail.demo import simulated
from jobtrail.demo.month_feeds import Month
from jobtrail.ingest.files import ingest_file
from jobtrail.ingest.pipeline import Pipeline
from jobtrail.schemas.hosts import expand_hosts
from jobtrail.schemas.notify_settings import NotifySettings
from jobtrail.schemas.settings import KafkaSettings, Settings, SourceOptions
from jobtrail.service.run import run_service
from jobtrail.store.database import Database

DATA = Path(__file__).parent
NOTICE = "This is the demo. Everything is simulated, except the job records of cluster alpha. Only cluster vega is still switched on."
# After their recordings end, these nodes are rebooted and switched off. Otherwise they would ask for attention for good.
_RETIRED = (("gpu-[001-008]", "alpha", "2026-12-25T13:00:00Z"), ("hgx-[001-032]", "lyra", "2026-12-01T18:00:00Z"))
_MOVE_EVERY_SECONDS = 10


def _lines(name: str) -> list[str]:
    data = (DATA / name).read_bytes()
    return (gzip.decompress(data) if name.endswith(".gz") else data).decode().splitlines()


def feeds(month: Month) -> dict[str, list[str]]:
    """Each topic's messages."""
    finishes = _lines("alpha/job_finish.jsonl")
    held = simulated.stays([orjson.loads(line) for line in finishes])
    boots = (
        f"{when} {node} kernel: Linux version 6.8.0" for nodes, _, when in _RETIRED for node in expand_hosts(nodes)
    )
    return {
        "demo-recorded-job-start": _lines("alpha/job_start.jsonl"),
        "demo-recorded-job-finish": finishes,
        "demo-recorded-slurmctld": _lines("alpha/slurmctld.log"),
        "demo-simulated-jobs": _lines("lyra/jobcomp.jsonl"),
        "demo-simulated-slurmctld": _lines("lyra/slurmctld.log"),
        "demo-simulated-nodes": [
            simulated.idle_snapshot("gpu-[001-008]", "alpha", "2026-12-25T11:26:00Z"),
            simulated.idle_snapshot("hgx-[001-032]", "lyra", "2026-12-01T04:40:00Z"),
            *(simulated.idle_snapshot(nodes, cluster, when, "IDLE+POWERED_DOWN") for nodes, cluster, when in _RETIRED),
        ],
        "demo-simulated-dcgm": _lines("lyra/dcgm.jsonl.gz"),
        "demo-simulated-telegraf": list(simulated.telemetry(held)),
        "demo-simulated-syslog": [*_lines("lyra/syslog.log.gz"), *simulated.syslog(held), *boots],
        **month.messages_until(int(time.time())),
    }


def isolated(settings: Settings) -> Settings:
    """Simulated faults must not reach a real site's broker, notifications or files."""
    unread = {name: Settings.model_fields[name].default for name in ("slurm", "prometheus", "loki", "follow")}
    return settings.model_copy(
        update=unread
        | {
            "kafka": KafkaSettings(),
            "notify": NotifySettings(),
            "topics": {},
            "gpu_stats_dir": None,
            "web": settings.web.model_copy(update={"notice": NOTICE}),
        }
    )


def load(database: Database, settings: Settings, brokers: str | None, month: Month) -> None:
    topics, own = feeds(month), isolated(settings)
    if brokers:
        kafka = settings.kafka.model_copy(update={"brokers": brokers, "topics": list(topics), "group": "jobtrail-demo"})
        for topic, lines in topics.items():
            asyncio.run(publish(kafka, topic, map(str.encode, lines)))
        own = own.model_copy(update={"kafka": kafka})
    else:
        _ingest(Pipeline(database, own), topics)
    run_service(database, own, until_idle=True)


def serve(database: Database, settings: Settings, month: Month) -> None:
    """The simulated month goes on while the pages are served."""
    own, stop = isolated(settings), threading.Event()

    def keep_moving(pipeline: Pipeline) -> None:
        while not stop.wait(_MOVE_EVERY_SECONDS):
            _ingest(pipeline, month.messages_until(int(time.time())))

    with ThreadPoolExecutor(1) as thread:
        moving = thread.submit(keep_moving, Pipeline(database, own))
        try:
            run_service(database, own, until_idle=False)
        finally:
            stop.set()
    moving.result()


def _ingest(pipeline: Pipeline, topics: dict[str, list[str]]) -> None:
    for name, lines in topics.items():
        if lines:
            ingest_file(pipeline, io.BytesIO("\n".join(lines).encode()), name, SourceOptions(timezone="UTC"))
