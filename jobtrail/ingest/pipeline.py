"""The one way in, for Kafka, files, replays and the demo alike."""

from collections.abc import Callable, Iterator
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jobtrail.health.log_lines import candidate_pattern
from jobtrail.health.rules import Rules
from jobtrail.ingest.decoder import Decoder
from jobtrail.ingest.job_folding import fold_jobs
from jobtrail.schemas.facts import Facts, WorkItem, WorkKind
from jobtrail.schemas.settings import Settings
from jobtrail.schemas.times import BUCKET_SECONDS, bucket_of
from jobtrail.store import derived, work_queue
from jobtrail.store import facts as stored_facts
from jobtrail.store.database import Database


class Pipeline:
    def __init__(
        self, database: Database, settings: Settings, on_queued: Callable[[set[WorkKind]], object] = lambda _: None
    ) -> None:
        self.database = database
        self.settings = settings
        self.decode = Decoder(settings).decode
        self._on_queued, self._signs = on_queued, candidate_pattern(Rules.of(settings))

    def store(self, facts: Facts) -> None:
        """Every step is safe to repeat, and the order is what makes a crash between two of them harmless.

        The caller commits its offsets only after this returns.
        """
        # 1. Store the facts.
        stored_facts.write_facts(self.database, facts)
        # 2. Fold their jobs from all that is stored. If two workers fold one job, the later sees the events of both.
        job_ids = stored_facts.jobs_concerned(self.database, facts)
        fold_jobs(self.database, self.settings, job_ids)
        # 3. Queue the correlator's work.
        newest = max((event.time for event in facts.job_events), default=None)
        work = [*work_queue.job_work(WorkKind.FOLDS, job_ids, newest), *_node_work(facts)]
        work += [*_bucket_work(WorkKind.SAMPLES, facts.samples), *_bucket_work(WorkKind.LOGS, facts.log_lines)]
        if any(facts.log_lines):
            # Arrow compiles the pattern again for each chunk, which costs as much as matching 10,000 lines.
            lines = pa.concat_tables(facts.log_lines).select(["host", "time", "message"]).combine_chunks()
            work += _bucket_work(
                WorkKind.SIGNS, [lines.filter(pc.match_substring_regex(lines["message"], self._signs))]
            )
        if facts.switches:
            work += work_queue.job_work(WorkKind.JOBS, derived.jobs_with_spread(self.database))
        work_queue.enqueue(self.database, work)
        self._on_queued({item.kind for item in work})
        # 4. Note how far the feed has come. No verdict depends on that, so none waits for it.
        work_queue.move_feed_clock(self.database, work)


def _node_work(facts: Facts) -> Iterator[WorkItem]:
    by_bucket: dict[int, dict[str, datetime]] = {}
    for event in facts.node_events:
        newest = by_bucket.setdefault(bucket_of(event.time), {})
        newest[event.host] = max(event.time, newest.get(event.host, event.time))
    for bucket, newest in by_bucket.items():
        yield work_queue.host_work(WorkKind.NODES, bucket, list(filter(None, newest)), max(newest.values()))
    # With no bucket, because a node's names are no sign that its states are arriving.
    if named := {one.host for one in facts.node_names} - {event.host for event in facts.node_events}:
        yield work_queue.host_work(WorkKind.NODES, 0, named)


def _bucket_work(kind: WorkKind, tables: list[pa.Table]) -> Iterator[WorkItem]:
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
        # Signs are no feed of their own, and move no clock.
        newest = None if kind is WorkKind.SIGNS else row["time_max_max"]
        yield work_queue.host_work(kind, row["bucket"], row["host_list"], newest)
