"""Writes, reads and forgets what is stored of jobs' own output."""

from collections import Counter, defaultdict
from collections.abc import Collection
from datetime import datetime

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from jobtrail.schemas.facts import Facts
from jobtrail.schemas.output import OutputFile
from jobtrail.schemas.output_facts import OutputFact, OutputPart
from jobtrail.store.database import Database

# A job id and None, or an array's id and one of its tasks.
JobName = tuple[int, int | None]

INCOMPLETE = "part of its digest has not arrived"
_CHOSEN = """(job_id IN {ids:Array(UInt64)}
    AND (job_id, ifNull(toInt64(array_task_id), -1)) IN arrayZip({ids:Array(UInt64)}, {tasks:Array(Int64)}))"""
_FORGOTTEN = {"output_facts": _CHOSEN, "output_parts": _CHOSEN + " OR source IN {sources:Array(String)}"}
_FILE_DECODER = msgspec.json.Decoder(OutputFile)


class _PartRow(Struct):
    cluster: str
    job_id: int
    array_task_id: int | None
    path: str
    file_id: str
    attempt_start: datetime | None
    part: int
    parts: int
    time: datetime
    size: int
    source: str
    payload: str


def write(database: Database, facts: Facts) -> None:
    database.write("output_facts", facts.output)
    database.write("output_parts", list(map(_row, facts.output_parts)))


def _row(part: OutputPart) -> _PartRow:
    fields = asdict(part)
    return _PartRow(path=part.file.path, payload=msgspec.json.encode(fields.pop("file")).decode(), **fields)


def jobs_named(facts: Facts) -> set[JobName]:
    records: list[OutputFact | OutputPart] = [*facts.output, *facts.output_parts]
    return {(record.job_id, record.array_task_id) for record in records}


def read_digests(database: Database, jobs: Collection[JobName]) -> list[OutputPart]:
    """The latest digest of each file, with its parts joined."""
    if "output_parts" in database.empty_tables:
        return []
    by_file: dict[tuple[object, ...], list[OutputPart]] = defaultdict(list)
    sql = f"SELECT * FROM output_parts FINAL WHERE {_CHOSEN} ORDER BY path, file_id, attempt_start, cluster, part"
    for row in database.rows(_PartRow, sql, **_parameters(jobs, ())):
        fields = asdict(row)
        file = _FILE_DECODER.decode(fields.pop("payload"))
        key = row.cluster, row.job_id, row.array_task_id, fields.pop("path"), row.file_id, row.attempt_start
        by_file[key].append(OutputPart(file=file, **fields))
    return list(map(_joined, by_file.values()))


def _joined(parts: list[OutputPart]) -> OutputPart:
    """Until all parts of a new digest are here, those of the one before stand in for the rest."""
    newest = max(parts, key=lambda part: part.freshness)
    current = [part for part in parts if part.freshness == newest.freshness and part.part < newest.parts]
    is_whole = len(current) == newest.parts
    usable = current if is_whole else sorted(parts, key=lambda part: part.freshness)
    lines = {line.number: line for part in usable for line in part.file.lines}
    problem = newest.file.problem or ("" if is_whole else INCOMPLETE)
    file = replace(newest.file, lines=tuple(lines[number] for number in sorted(lines)), problem=problem)
    return replace(newest, part=0, parts=1, file=file)


def read_output_lines(database: Database, job_ids: Collection[int]) -> list[OutputFact]:
    """The last 2,000 of each job, because a program's fatal error comes at its end."""
    if "output_facts" in database.empty_tables:
        return []
    sql = """SELECT * FROM output_facts FINAL WHERE job_id IN {job_ids:Array(UInt64)}
             ORDER BY position DESC, message LIMIT 2000 BY job_id, array_task_id, cluster"""
    return database.rows(OutputFact, sql, job_ids=job_ids)[::-1]


def count_stored(database: Database, jobs: Collection[JobName], sources: Collection[str]) -> dict[JobName, int]:
    """How many records `forget` would remove from each job."""
    counts: Counter[JobName] = Counter()
    for table, condition in _FORGOTTEN.items():
        sql = f"SELECT job_id, array_task_id, count() FROM {table} FINAL WHERE {condition} GROUP BY ALL"
        for job_id, task, count in database.tuples(tuple[int, int | None, int], sql, **_parameters(jobs, sources)):
            counts[job_id, task] += count
    return dict(counts)


def forget(database: Database, jobs: Collection[JobName], sources: Collection[str]) -> None:
    """Removes all output of these jobs, and all that came in batches of these sources. It is safe to repeat."""
    for table, condition in _FORGOTTEN.items():
        sql = f"ALTER TABLE {table} DELETE WHERE {condition} SETTINGS mutations_sync = 2"
        database.execute(sql, **_parameters(jobs, sources))


def _parameters(jobs: Collection[JobName], sources: Collection[str]) -> dict[str, object]:
    tasks = [-1 if task is None else task for _, task in jobs]
    return {"ids": [job_id for job_id, _ in jobs], "tasks": tasks, "sources": list(sources)}
