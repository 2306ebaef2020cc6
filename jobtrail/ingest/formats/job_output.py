"""A job's own output file. It can be huge and is the user's, so only lines that match a signature are kept."""

from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from jobtrail.health.log_lines import candidate_pattern
from jobtrail.ingest.batch import MissingOptionError
from jobtrail.ingest.formats.base import Format
from jobtrail.ingest.formats.slurm_fields import job_identity
from jobtrail.ingest.output import MAX_LINE_LENGTH, Output
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.facts import OutputLine

ORDINARY = "a line of job output that matches no signature"
_pattern = lru_cache(maxsize=4)(candidate_pattern)


def _read(indices: list[int], out: Output) -> None:
    if not out.options.job:
        raise MissingOptionError("a job's output does not name the job: give --job")
    job = job_identity(out.options.job)
    # A message can come after a long progress bar, so of a long line the end is kept.
    lines = [out.batch.payloads[index][-MAX_LINE_LENGTH:].decode(errors="replace").strip() for index in indices]
    matches = pc.match_substring_regex(pa.array(lines, pa.string()), _pattern(out.rules)).to_pylist()
    for out.index, line, is_known in zip(indices, lines, matches, strict=True):
        if is_known:
            position = out.batch.positions[out.index]
            out.facts.output_lines.append(
                OutputLine(out.cluster(), job["job_id"], job.get("array_task_id"), position, line)
            )
        else:
            out.skip(ORDINARY)


def decode_all(out: Output) -> list[int]:
    everything = list(range(len(out.batch.payloads)))
    try:
        _read(everything, out)
    except InputError:
        return everything
    return []


FORMAT = Format(
    "job-output",
    lambda _: False,
    lambda _, out: _read([out.index], out),
    decode_all,
    file_name=r"slurm-(?P<job>\d+(?:_\d+)?)\.(?:out|err)(?:\.gz)?",
)
