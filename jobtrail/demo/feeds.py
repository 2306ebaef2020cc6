"""The demo's feeds, and the two ways of sending them in."""

import asyncio
import gzip
import io
import json
from pathlib import Path

from jobtrail.clients.kafka import publish
from jobtrail.demo import simulated
from jobtrail.ingest.files import ingest_file
from jobtrail.ingest.pipeline import Pipeline
from jobtrail.schemas.settings import KafkaSettings, NotifySettings, Settings, SourceOptions
from jobtrail.service.run import run_service
from jobtrail.store.database import Database

DATA = Path(__file__).parent


def _lines(name: str) -> list[str]:
    data = (DATA / name).read_bytes()
    return (gzip.decompress(data) if name.endswith(".gz") else data).decode().splitlines()


def feeds() -> dict[str, list[str]]:
    """Each topic's messages."""
    finishes = _lines("alpha/job_finish.jsonl")
    held = simulated.stays([json.loads(line) for line in finishes])
    return {
        "demo-recorded-job-start": _lines("alpha/job_start.jsonl"),
        "demo-recorded-job-finish": finishes,
        "demo-recorded-slurmctld": _lines("alpha/slurmctld.log"),
        "demo-simulated-jobs": _lines("lyra/jobcomp.jsonl"),
        "demo-simulated-slurmctld": _lines("lyra/slurmctld.log"),
        "demo-simulated-nodes": [
            simulated.idle_snapshot("gpu-[001-008]", "alpha", "2026-12-25T11:26:00Z"),
            simulated.idle_snapshot("hgx-[001-032]", "lyra", "2026-12-01T04:40:00Z"),
        ],
        "demo-simulated-dcgm": _lines("lyra/dcgm.jsonl.gz"),
        "demo-simulated-telegraf": list(simulated.telemetry(held)),
        "demo-simulated-syslog": [*_lines("lyra/syslog.log.gz"), *simulated.syslog(held)],
    }


def isolated(settings: Settings) -> Settings:
    """Simulated faults must not reach a real site's broker, notifications or files."""
    return settings.model_copy(
        update={"kafka": KafkaSettings(), "notify": NotifySettings(), "topics": {}, "gpu_stats_dir": None}
    )


def load(database: Database, settings: Settings, brokers: str | None) -> None:
    topics, own = feeds(), isolated(settings)
    if brokers:
        kafka = settings.kafka.model_copy(update={"brokers": brokers, "topics": list(topics), "group": "jobtrail-demo"})
        for topic, lines in topics.items():
            asyncio.run(publish(kafka, topic, map(str.encode, lines)))
        own = own.model_copy(update={"kafka": kafka})
    else:
        pipeline = Pipeline(database, own)
        for name, lines in topics.items():
            ingest_file(pipeline, io.BytesIO("\n".join(lines).encode()), name, SourceOptions(timezone="UTC"))
    run_service(database, own, until_idle=True)
