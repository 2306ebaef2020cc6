"""Writes facts, and reads them back for the folds."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime
from itertools import groupby

import msgspec
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import asdict, replace

from jobtrail.schemas.checks import CheckRun
from jobtrail.schemas.facts import DeadLetter, Facts, Skipped
from jobtrail.schemas.jobs import JobEvent
from jobtrail.schemas.nodes import NodeEvent
from jobtrail.schemas.verdicts import Correction
from jobtrail.store import aliases, job_output, topology
from jobtrail.store.database import MAX_IDS, Database, chunks

_EVENT_DECODER = msgspec.json.Decoder(JobEvent)


class _JobEventRow(Struct):
    job_id: int
    time: datetime
    source: str
    array_job_id: int
    array_task_id: int
    names_task_only: bool
    is_step: bool
    payload: str
    file_id: str


class _NodeEventRow(NodeEvent, frozen=True):
    file_id: str = ""


class _CheckRow(CheckRun, frozen=True, kw_only=True):
    file_id: str = ""


def write_facts(database: Database, facts: Facts) -> None:
    database.write("job_event_facts", [_row(event, facts.file_id) for event in facts.job_events])
    database.write(
        "node_event_facts",
        [_NodeEventRow(**asdict(event), file_id=facts.file_id) for event in dict.fromkeys(facts.node_events)],
    )
    for table, parts in (("sample_facts", facts.samples), ("log_facts", facts.log_lines)):
        if any(parts):
            rows = pa.concat_tables(parts).unify_dictionaries()
            if facts.file_id:
                rows = rows.append_column("file_id", pa.repeat(facts.file_id, len(rows)).dictionary_encode())
            database.write_arrow(table, rows)
    database.write("check_facts", [_CheckRow(**asdict(run), file_id=facts.file_id) for run in facts.check_runs])
    aliases.write_names(database, facts.node_names, facts.file_id)
    database.write("arrival_leads", facts.arrival_leads)
    topology.write(database, facts.switches, facts.file_id)
    job_output.write(database, facts)
    database.write("dead_letter_facts", facts.dead_letters)
    database.write("offset_gaps", facts.gaps)
    database.write(
        "skip_facts",
        [
            Skipped(source, partition, rule, list(stretch))
            for (source, partition, rule), positions in facts.skipped.items()
            for _, stretch in groupby(sorted(positions), key=lambda position: position >> 20)
        ],
    )


def _row(event: JobEvent, file_id: str) -> _JobEventRow:
    task = -1 if event.array_task_id is None else event.array_task_id
    payload = msgspec.json.encode(event).decode()
    return _JobEventRow(
        event.job_id,
        event.time,
        event.source,
        event.array_job_id or 0,
        task,
        event.names_task_only,
        event.is_inside_attempt,
        payload,
        file_id,
    )


def jobs_concerned(database: Database, facts: Facts) -> list[int]:
    """The ids of the jobs that these facts are about. One that says only `10_2` concerns that task's own id."""
    named = {(event.job_id, event.array_task_id if event.names_task_only else None) for event in facts.job_events}
    named |= job_output.jobs_named(facts)
    job_ids = {job_id for job_id, task in named if task is None}
    tasks = {(array, task) for array, task in named if task is not None}
    for arrays in chunks(sorted({array for array, _ in tasks}), MAX_IDS):
        members = database.tuples(
            tuple[int, int, int],
            """SELECT DISTINCT job_id, array_job_id, array_task_id FROM job_event_facts
               WHERE array_job_id IN {arrays:Array(UInt64)} AND NOT names_task_only""",
            arrays=arrays,
        )
        job_ids.update(job_id for job_id, array, task in members if (array, task) in tasks)
    return sorted(job_ids)


def read_job_events(database: Database, job_ids: Sequence[int]) -> dict[int, list[JobEvent]]:
    by_job: dict[int, list[JobEvent]] = defaultdict(list)
    for event in _job_events(database, job_ids, names_task_only=False):
        by_job[event.job_id].append(event)
    task_ids = {
        (event.array_job_id, event.array_task_id): event.job_id
        for job_id in sorted(by_job)
        for event in by_job[job_id]
        if event.array_job_id
    }
    if task_ids:
        for event in _job_events(database, {array for array, _ in task_ids}, names_task_only=True):
            if job_id := task_ids.get((event.job_id, event.array_task_id)):
                by_job[job_id].append(replace(event, job_id=job_id))
    return by_job


def _job_events(database: Database, job_ids: Collection[int], names_task_only: bool) -> list[JobEvent]:
    payloads = database.column(
        str,
        """SELECT payload FROM job_event_facts
           WHERE job_id IN {job_ids:Array(UInt64)} AND names_task_only = {names_task_only:Bool}""",
        job_ids=job_ids,
        names_task_only=names_task_only,
    )
    return [_EVENT_DECODER.decode(payload) for payload in payloads]


def all_job_ids(database: Database) -> list[int]:
    return database.column(int, "SELECT DISTINCT job_id FROM job_event_facts WHERE NOT names_task_only ORDER BY 1")


def write_correction(database: Database, correction: Correction) -> None:
    database.write("correction_facts", [correction])


def read_corrections(database: Database, job_ids: Sequence[int]) -> list[Correction]:
    if "correction_facts" in database.empty_tables:
        return []
    sql = "SELECT * FROM correction_facts FINAL WHERE job_id IN {job_ids:Array(UInt64)} ORDER BY made, author"
    return database.rows(Correction, sql, job_ids=job_ids)


def read_dead_letters(database: Database, after: DeadLetter | None, origin: str | None, limit: int) -> list[DeadLetter]:
    """A page of the unresolved dead letters, in key order."""
    return database.rows(
        DeadLetter,
        """SELECT * FROM dead_letter_facts FINAL
           WHERE NOT resolved AND ({origin:String} = '' OR origin = {origin:String})
               AND (source, partition, position, digest)
                   > ({source:String}, {partition:Int32}, {position:UInt64}, {digest:String})
           ORDER BY source, partition, position, digest LIMIT {limit:UInt32}""",
        origin=origin or "",
        source=after.source if after else "",
        partition=after.partition if after else 0,
        position=after.position if after else 0,
        digest=after.digest if after else "",
        limit=limit,
    )


def resolve_dead_letters(database: Database, letters: Sequence[DeadLetter]) -> None:
    database.write("dead_letter_facts", [replace(letter, resolved=True, payload=b"") for letter in letters])
