"""Finds, counts and deletes the facts that `forget` was asked to remove."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from jobtrail.schemas.facts import WorkKind
from jobtrail.schemas.times import BUCKET_SECONDS
from jobtrail.store import derived, job_output
from jobtrail.store.database import Database
from jobtrail.store.ingested_files import IngestedFile
from jobtrail.store.job_output import JobName
from jobtrail.store.progress import DISTINCT_JOB_EVENTS, DISTINCT_NODE_EVENTS
from jobtrail.store.rollups import BUCKET_OF_TIME

# Deleting waits for every replica. Its condition may read another table, which none changes meanwhile.
_WAIT = "SETTINGS mutations_sync = 2, allow_nondeterministic_mutations = 1"

# Each table's rows in words, and the expression that counts them.
_COUNTED = {
    "job_event_facts": ("job_events", DISTINCT_JOB_EVENTS),
    "node_event_facts": ("node_events", DISTINCT_NODE_EVENTS),
    "sample_facts": ("gpu_samples", "count()"),
    "log_facts": ("log_lines", "count()"),
    "check_facts": ("check_results", "count()"),
    "switch_facts": ("switches", "count()"),
    "correction_facts": ("corrections", "count()"),
    "dead_letter_facts": ("dead_letters", "countIf(NOT resolved)"),
    "node_buckets": ("rollups", "count()"),
}
_WORK_ON_HOSTS = {"node_event_facts": WorkKind.NODES, "sample_facts": WorkKind.SAMPLES, "log_facts": WorkKind.LOGS}
_NOTE = "INSERT INTO forgotten_subjects SELECT DISTINCT {request:String}"


@dataclass(frozen=True)
class Request:
    """What to forget: a condition for each table that holds some of it."""

    conditions: Mapping[str, str]
    parameters: Mapping[str, Any]
    output_of_jobs: Sequence[JobName] = ()
    output_from_sources: Sequence[str] = ()
    job_ids: Sequence[int] = ()

    @property
    def id(self) -> str:
        """The same when the same thing is asked again."""
        return hashlib.blake2b(repr(sorted(self.parameters.items())).encode(), digest_size=8).hexdigest()


def of_files(files: Sequence[IngestedFile], unlabelled_sources: Sequence[str]) -> Request:
    """`unlabelled_sources` are of files that may have been read before facts were labelled with their file."""
    labelled = "file_id IN {file_ids:Array(String)}"
    conditions = dict.fromkeys(("job_event_facts", "node_event_facts", "sample_facts", "check_facts"), labelled)
    conditions["switch_facts"] = conditions["node_name_facts"] = labelled
    conditions["log_facts"] = labelled + " OR (file_id = '' AND source IN {sources:Array(String)})"
    # Files that begin with the same line share a source, and what belongs to the others stays.
    of_others = f"FROM ingested_files WHERE NOT {labelled} AND source IN {{sources:Array(String)}}"
    conditions["dead_letter_facts"] = f"""source IN {{sources:Array(String)}}
        AND (origin IN {{names:Array(String)}} OR (source, origin) NOT IN (SELECT source, name {of_others}))"""
    conditions["skip_facts"] = f"source IN {{sources:Array(String)}} AND source NOT IN (SELECT source {of_others})"
    # This comes last, so that the files can still be found if the command is cut short.
    conditions["ingested_files"] = labelled
    sources = sorted({*(file.source for file in files), *unlabelled_sources})
    file_ids, names = sorted({file.file_id for file in files}), sorted({file.name for file in files})
    return Request(conditions, {"file_ids": file_ids, "sources": sources, "names": names}, output_from_sources=sources)


def of_jobs(database: Database, job_ids: Sequence[int]) -> Request:
    # An array task's records can also be stored under the array's id and the task's number.
    tasks = database.tuples(
        tuple[int, int],
        """SELECT DISTINCT array_job_id, array_task_id FROM job_event_facts
           WHERE job_id IN {ids:Array(UInt64)} AND NOT names_task_only AND array_job_id > 0 AND array_task_id >= 0
           ORDER BY 1, 2""",
        ids=job_ids,
    )
    own = "job_id IN {ids:Array(UInt64)}"
    by_task = "(job_id, array_task_id) IN arrayZip({arrays:Array(UInt64)}, {tasks:Array(Int64)})"
    conditions = {
        "correction_facts": own,
        "alert_threads": "hasAny(job_ids, {ids:Array(UInt64)})",
        "outbox": "JSONExtractUInt(payload, 'job_id') IN {ids:Array(UInt64)}",
        "job_event_facts": f"({own} AND NOT names_task_only) OR (names_task_only AND {by_task})",
    }
    parameters = {"ids": job_ids, "arrays": [array for array, _ in tasks], "tasks": [task for _, task in tasks]}
    return Request(conditions, parameters, [*((job_id, None) for job_id in job_ids), *tasks], job_ids=job_ids)


def of_hosts(hosts: Sequence[str], since: datetime, until: datetime) -> Request:
    on_hosts = "host IN {hosts:Array(String)}"
    conditions = dict.fromkeys(
        (*_WORK_ON_HOSTS, "check_facts", "node_name_facts"),
        on_hosts + " AND time BETWEEN {since:Time} AND {until:Time}",
    )
    # Rollups outlast their raw records, so those that lie wholly in the period go in their own right.
    conditions["node_buckets"] = f"""{on_hosts} AND origin != 'scheduler'
        AND bucket >= {{first:Int64}} AND bucket + {BUCKET_SECONDS} <= {{last:Int64}}"""
    conditions["arrival_leads"] = conditions["node_buckets"]
    period = {"since": since, "until": until, "first": int(since.timestamp()), "last": int(until.timestamp())}
    return Request(conditions, {"hosts": hosts, **period})


def count(database: Database, request: Request) -> dict[str, int]:
    counts = {
        name: database.column(int, f"SELECT {total} FROM {table} FINAL WHERE {condition}", **request.parameters)[0]
        if (condition := request.conditions.get(table))
        else 0
        for table, (name, total) in _COUNTED.items()
    }
    return counts | {"job_output": sum(_output(database, request).values())}


def _output(database: Database, request: Request) -> dict[JobName, int]:
    return job_output.count_stored(database, request.output_of_jobs, request.output_from_sources)


def note_subjects(database: Database, request: Request) -> None:
    """Notes which jobs, hosts and buckets the facts are about, since that cannot be known once they are deleted."""

    def note(kind: str, columns: str, table: str) -> None:
        if condition := request.conditions.get(table):
            sql = f"{_NOTE}, {kind}, {columns} FROM {table} WHERE {condition}"
            database.execute(sql, request=request.id, **request.parameters)

    for table, kind in _WORK_ON_HOSTS.items():
        note(f"'{kind}'", f"0, host, {BUCKET_OF_TIME}", table)
    note(f"'{WorkKind.NODES}'", f"0, host, {BUCKET_OF_TIME}", "node_name_facts")
    note(f"if(origin = 'log', '{WorkKind.LOGS}', '{WorkKind.SAMPLES}')", "0, host, bucket", "node_buckets")
    note(f"'{WorkKind.REFOLD}'", f"job_id, '', {BUCKET_OF_TIME}", "job_event_facts")
    output = _output(database, request)
    job_ids = [*request.job_ids, *(job_id for job_id, _ in output)]
    switches = request.conditions.get("switch_facts")
    if switches and database.column(int, f"SELECT 1 FROM switch_facts WHERE {switches} LIMIT 1", **request.parameters):
        job_ids += derived.jobs_with_spread(database)
    sql = f"{_NOTE}, '{WorkKind.REFOLD}', arrayJoin({{ids:Array(UInt64)}}), '', 0"
    database.execute(sql, request=request.id, ids=job_ids)
    # What was stored under an array's id can belong to any of its tasks.
    by_task = "SELECT job_id, array_task_id FROM job_event_facts WHERE names_task_only AND (%s)"
    database.execute(
        f"""{_NOTE}, '{WorkKind.REFOLD}', job_id, '', 0 FROM job_event_facts
            WHERE NOT names_task_only AND array_job_id > 0 AND (array_job_id IN {{with_output:Array(UInt64)}}
                OR (array_job_id, array_task_id) IN ({by_task % request.conditions.get("job_event_facts", "0")}))""",
        request=request.id,
        with_output=sorted({job_id for job_id, task in output if task is not None}),
        **request.parameters,
    )


def delete(database: Database, request: Request) -> None:
    if _output(database, request):
        job_output.forget(database, request.output_of_jobs, request.output_from_sources)
    for table, condition in request.conditions.items():
        delete_rows(database, table, condition, **request.parameters)


def delete_rows(database: Database, table: str, condition: str, **parameters: Any) -> None:
    """Only partitions that hold such rows are rewritten. That is quicker, and leaves the others' age to retention."""
    sql = f"SELECT DISTINCT _partition_id FROM {table} WHERE {condition}"
    for partition in database.column(str, sql, **parameters):
        database.execute(
            f"ALTER TABLE {table} DELETE IN PARTITION ID '{partition}' WHERE {condition} {_WAIT}", **parameters
        )
