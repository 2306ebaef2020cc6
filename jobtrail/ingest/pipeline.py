"""The one way in, for Kafka, files, replays and the demo alike."""

from collections.abc import Iterator, Sequence
from datetime import datetime

import numpy as np
import pyarrow as pa

from jobtrail.fsm.job_fold import fold_job
from jobtrail.ingest.decoder import Decoder
from jobtrail.schemas.facts import Facts, Mark, MarkKind
from jobtrail.schemas.settings import Settings
from jobtrail.schemas.times import BUCKET_SECONDS, bucket_of
from jobtrail.store import derived, marks
from jobtrail.store import facts as stored_facts
from jobtrail.store.database import MAX_IDS, Database, chunks


class Pipeline:
    def __init__(self, database: Database, settings: Settings) -> None:
        self.database = database
        self.settings = settings
        self.decode = Decoder(settings).decode

    def store(self, facts: Facts) -> None:
        """Every step is safe to repeat, and the order is what makes a crash between two of them harmless.

        The caller commits its offsets only after this returns.
        """
        # 1. The facts.
        stored_facts.write_facts(self.database, facts)
        # 2. Their jobs' folds, from all that is stored. Of two workers, the later one sees both their events.
        job_ids = stored_facts.jobs_concerned(self.database, facts)
        self.fold(job_ids)
        # 3. The work that the correlator now owes.
        newest = max((event.time for event in facts.job_events), default=None)
        owed = [*marks.job_marks(MarkKind.FOLDS, job_ids, newest), *_node_marks(facts)]
        owed += [*_bucket_marks(MarkKind.SAMPLES, facts.samples), *_bucket_marks(MarkKind.LOGS, facts.log_lines)]
        marks.write_marks(self.database, owed)

    def fold(self, job_ids: Sequence[int]) -> None:
        restart, keep_domain = self.settings.restart_after_cancel, self.settings.keep_domain
        for some in chunks(job_ids, MAX_IDS):
            events = stored_facts.read_job_events(self.database, some)
            folds = [
                fold_job(job_id, own, restart_after_cancel=restart, keep_domain=keep_domain)
                for job_id, own in events.items()
            ]
            derived.write_job_folds(self.database, folds)


def _node_marks(facts: Facts) -> Iterator[Mark]:
    by_bucket: dict[int, dict[str, datetime]] = {}
    for event in facts.node_events:
        newest = by_bucket.setdefault(bucket_of(event.time), {})
        newest[event.host] = max(event.time, newest.get(event.host, event.time))
    for bucket, newest in by_bucket.items():
        yield marks.host_mark(MarkKind.NODES, bucket, list(filter(None, newest)), max(newest.values()))


def _bucket_marks(kind: MarkKind, tables: list[pa.Table]) -> Iterator[Mark]:
    if not any(tables):
        return
    rows = pa.concat_tables(table.select(["host", "time"]) for table in tables).unify_dictionaries()
    seconds = rows["time"].cast(pa.int64()).to_numpy() // 1000
    rows = rows.append_column("bucket", pa.array(np.asarray(seconds // BUCKET_SECONDS * BUCKET_SECONDS)))
    per_host = rows.group_by(["bucket", "host"], use_threads=False).aggregate([("time", "max")])
    per_host = per_host.set_column(1, "host", per_host["host"].cast(pa.string()))
    for row in (
        per_host.group_by("bucket", use_threads=False).aggregate([("host", "list"), ("time_max", "max")]).to_pylist()
    ):
        yield marks.host_mark(kind, row["bucket"], row["host_list"], row["time_max_max"])
