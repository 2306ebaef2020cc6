"""Reads a job's output: the files that the user names, or else those that Slurm leads to."""

import os
import stat
import sys
from collections.abc import Collection, Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from jobtrail.collect.output.attempt import read_output
from jobtrail.collect.output.jobs import BatchJob, accounted_jobs, queued_jobs
from jobtrail.collect.output.reader import Reader
from jobtrail.ingest.opening import READ_ERRORS, read_head, refuse_if_not_text, rewound
from jobtrail.ingest.output_file import PIECE_BYTES, digest_file
from jobtrail.output.file_names import named_file
from jobtrail.schemas.errors import InputError, SlurmError
from jobtrail.schemas.judging_settings import OutputSettings
from jobtrail.schemas.output import OutputFile
from jobtrail.schemas.patterns import linear
from jobtrail.why.slurm_records import SlurmRecords

# Before 24.05, accounting does not keep a job's --output. These are the folders that people choose for it.
_USUAL_FOLDERS = ("logs", "log", "slurm_logs", "slurm-logs", "slurm", "out", "output", "outputs")
# Such a header, and then only rows. The last may be cut short.
_SACCT_TABLE = linear(r"(?:\w+\|)*JobID(?:Raw)?\|.*\n(?:.*\|.*\n)+.*\z")


def read_named_file(name: str, settings: OutputSettings) -> OutputFile:
    """`-` is standard input."""
    shown = "(standard input)" if name == "-" else name
    try:
        with nullcontext(sys.stdin.buffer) if name == "-" else Path(name).open("rb") as opened:
            status = os.fstat(opened.fileno())
            head, rest = read_head(opened, PIECE_BYTES)
            refuse_if_not_text(head)
            if _SACCT_TABLE.match(head.decode(errors="replace")):
                raise InputError("it is a table from sacct, and no job's output: read it with `jobtrail ingest`")
            file = digest_file(rewound(head, rest, PIECE_BYTES), named_file(shown), settings.site_patterns).file
    except (InputError, *READ_ERRORS) as error:
        raise InputError(f"cannot read {shown}: {getattr(error, 'strerror', None) or error}") from None
    modified = datetime.fromtimestamp(status.st_mtime, UTC) if stat.S_ISREG(status.st_mode) else datetime.now(UTC)
    return file if file.flight else msgspec.structs.replace(file, modified=modified)


def find_output(
    records: SlurmRecords, job: str, wanted: Collection[int], settings: OutputSettings
) -> Iterator[tuple[int, list[OutputFile]]]:
    """For each wanted job id that had a batch script."""
    jobs: dict[int, BatchJob] = {}
    with suppress(SlurmError):
        jobs |= {
            one.job_id: one
            for one in (accounted_jobs(records.version, f"--jobs={job}") if records.has_accounting else ())
        }
    with suppress(SlurmError):
        for queued in queued_jobs(f"--jobs={job}") if records.has_controller else ():
            steps = jobs[queued.job_id].step_patterns if queued.job_id in jobs else ()
            jobs[queued.job_id] = replace(queued, step_patterns=steps)
    # Root must not follow a user's link to a file that the user could not read.
    with Reader(as_owner=os.geteuid() == 0) as reader:
        for job_id in sorted(jobs.keys() & wanted):
            yield job_id, _files_of(jobs[job_id], reader, settings)


def _files_of(job: BatchJob, reader: Reader, settings: OutputSettings) -> list[OutputFile]:
    files = read_output(job, reader, settings)
    if job.stdout or any(file.line_count for file in files):
        return files
    guesses = (
        read_output(replace(job, stdout=f"{folder}/slurm-%j.out"), reader, settings) for folder in _USUAL_FOLDERS
    )
    return next(filter(None, ([file for file in guess if file.line_count] for guess in guesses)), files)
