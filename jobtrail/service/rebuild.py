"""Derives everything again from the stored facts, such as after a change of rules or settings."""

from jobtrail.ingest.pipeline import Pipeline
from jobtrail.rca.correlator import Correlator
from jobtrail.schemas.facts import MarkKind
from jobtrail.schemas.settings import Settings
from jobtrail.store import facts, marks, rollups
from jobtrail.store.database import Database, chunks


def rebuild(database: Database, settings: Settings) -> int:
    """Nothing is deleted first: each row is replaced, and one whose raw facts have expired is kept.

    Returns the number of job ids.
    """
    job_ids = facts.all_job_ids(database)
    Pipeline(database, settings).fold(job_ids)
    owed = marks.job_marks(MarkKind.JOBS, job_ids)
    for kind, table in (
        (MarkKind.NODES, "node_event_facts"),
        (MarkKind.SAMPLES, "sample_facts"),
        (MarkKind.LOGS, "log_facts"),
    ):
        owed += [
            marks.host_mark(kind, bucket, list(filter(None, hosts)))
            for bucket, hosts in rollups.raw_buckets(database, table)
        ]
    for some in chunks(owed, 100):
        marks.write_marks(database, some)
    Correlator(database, settings).drain()
    return len(job_ids)
