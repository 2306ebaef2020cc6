"""A job's own output. A file is cut down to a digest, which then comes in as the one that `collect` sends does."""

import hashlib
import time
from collections.abc import Iterator
from functools import lru_cache
from io import BufferedReader
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from jobtrail.health.log_lines import candidate_pattern
from jobtrail.ingest.batch import Batch, MissingOptionError
from jobtrail.ingest.formats.base import Format
from jobtrail.ingest.formats.slurm.fields import job_identity
from jobtrail.ingest.output_file import digest_file
from jobtrail.ingest.sink import MAX_LINE_LENGTH, Sink
from jobtrail.output.digest.messages import as_messages, file_in
from jobtrail.output.file_names import job_by_likely_name, job_by_slurms_name, named_file
from jobtrail.output.progress import SitePatterns
from jobtrail.output.secrets import mask_secrets
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.feed import OutputMessage
from jobtrail.schemas.output_facts import OutputFact, OutputPart
from jobtrail.schemas.settings import SourceOptions
from jobtrail.schemas.times import EARLIEST, LATEST, from_epoch

ORDINARY = "a line of job output that matches no signature"
NO_JOB = "a job's output does not name the job: give --job"
_PARTS_IN_A_BATCH = 30
_pattern = lru_cache(maxsize=4)(candidate_pattern)


def digest_batches(
    stream: BufferedReader, name: str, options: SourceOptions, modified: float, site_patterns: SitePatterns
) -> Iterator[Batch]:
    """Of a damaged file, what came before the damage is yielded, and then the error is raised."""
    job = options.job or job_by_slurms_name(name) or job_by_likely_name(name)
    if not job:
        raise MissingOptionError(NO_JOB)
    job_identity(job)
    file = named_file(str(Path(name).absolute()) if Path(name).exists() else name)
    file, size, damage = digest_file(stream, file, site_patterns)
    # Some archives and images give every file a time in 1970.
    is_dated = EARLIEST.timestamp() <= modified < LATEST.timestamp()
    written = options.time or from_epoch(modified if is_dated else time.time())
    # Without --job, the node was given for other files of the same command.
    file = replace(file, modified=written, node=(options.job and options.node) or "")
    # A requeue puts a new file under the old path. Its first line tells it from the old one grown longer.
    file_id = _fingerprint(*(line.text for line in file.lines[:1]))
    messages = as_messages(file, job, written, size, file_id=file_id)
    source, of_digest = "file:" + _fingerprint(job, file.path, file_id), options.model_copy(update={"job": None})
    for first in range(0, len(messages), _PARTS_IN_A_BATCH):
        some = messages[first : first + _PARTS_IN_A_BATCH]
        yield Batch(source, name, 0, of_digest, some, range(first, first + len(some)), [0] * len(some))
    if damage:
        raise damage


def _fingerprint(*texts: str) -> str:
    return hashlib.blake2b("\n".join(texts).encode(), digest_size=8).hexdigest()


def assumption_about(name: str, options: SourceOptions) -> str | None:
    """For a file that was read as job output."""
    job = None if options.job or job_by_slurms_name(name) else job_by_likely_name(name)
    return job and f"by its name it is taken to be the output of job {job}. --job names another"


def add_digest(message: OutputMessage, out: Sink) -> None:
    file = file_in(message)
    out.facts.output_parts.append(
        OutputPart(
            cluster=out.cluster(message.cluster),
            **_job_name(str(message.job_id)),
            file_id=message.file_id,
            attempt_start=message.start_time,
            part=message.part,
            parts=message.parts,
            time=message.time,
            size=message.size or sum(len(line.text) + 1 for line in file.lines),
            source=out.batch.source,
            file=replace(file, zone=file.zone or out.options.timezone or ""),
        )
    )


def _job_name(text: str) -> dict[str, Any]:
    job = job_identity(text)
    return {"job_id": job["job_id"], "array_task_id": job["array_task_id"] if job.get("names_task_only") else None}


def _read_lines(indices: list[int], job: str, out: Sink) -> None:
    """From a topic that carries one job's output, a line in each message."""
    name = _job_name(job)
    # A message can come after a long progress bar, so of a long line the end is kept.
    lines = [out.batch.payloads[index][-MAX_LINE_LENGTH:].decode(errors="replace").strip() for index in indices]
    matches = pc.match_substring_regex(pa.array(lines, pa.string()), _pattern(out.rules)).to_pylist()
    for out.index, line, is_known in zip(indices, lines, matches, strict=True):
        if is_known:
            position = out.batch.positions[out.index]
            out.facts.output.append(OutputFact(out.cluster(), **name, position=position, message=mask_secrets(line)))
        else:
            out.skip(ORDINARY)


def decode(payload: bytes, out: Sink) -> None:
    if out.options.job:
        _read_lines([out.index], out.options.job, out)
    elif payload.startswith(b"{"):
        add_digest(OutputMessage.model_validate_json(payload), out)
    else:
        raise MissingOptionError(NO_JOB)


def decode_all(out: Sink) -> list[int]:
    everything = list(range(len(out.batch.payloads)))
    if not out.options.job:
        return everything
    try:
        _read_lines(everything, out.options.job, out)
    except InputError:
        return everything
    return []


FORMAT = Format("job-output", lambda _: False, decode, decode_all)
