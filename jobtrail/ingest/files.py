"""Reads a file, or standard input, through the pipeline."""

import hashlib
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import IO

from jobtrail.ingest import known_files
from jobtrail.ingest.batch import MAX_MESSAGE_BYTES, Batch, MissingOptionError
from jobtrail.ingest.decoder import Decoded
from jobtrail.ingest.formats import job_output
from jobtrail.ingest.formats.base import PROBE_BYTES
from jobtrail.ingest.formats.file_options import options_for_file
from jobtrail.ingest.formats.registry import format_for
from jobtrail.ingest.line_order import LineOrder
from jobtrail.ingest.opening import READ_ERRORS, read_head, rewound
from jobtrail.ingest.pipeline import Pipeline
from jobtrail.ingest.splitting import spans_lines, split_json, split_log_lines
from jobtrail.output.progress import SitePatterns
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.facts import Facts
from jobtrail.schemas.settings import SourceOptions
from jobtrail.store import ingested_files

BATCH_MESSAGES = 50_000


@dataclass
class FileReport:
    name: str
    formats: Counter[str] = field(default_factory=Counter)
    stored: int = 0
    skipped: int = 0
    rejected: int = 0
    first_rejection: str = ""
    assumptions: set[str] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)
    # Why the file, or the rest of it, was not read.
    refusal: str = ""


def ingest_file(
    pipeline: Pipeline,
    stream: IO[bytes],
    name: str,
    options: SourceOptions,
    modified: float | None = None,
    *,
    remember: bool = False,
) -> FileReport:
    """With `remember`, the file is recorded and its facts are labelled, so that `forget` can find them."""
    report, file = FileReport(name), None
    try:
        head, rest = read_head(stream, PROBE_BYTES)
        batches = batches_after(
            head, rest, name, options, modified or time.time(), pipeline.settings.output.site_patterns
        )
        for number, batch in enumerate(batches):
            facts = Facts()
            decoded = pipeline.decode(batch, facts)
            if number == 0:
                refuse_if_unreadable(decoded, facts)
                if remember:
                    file = known_files.describe_file(name, head, batch, options)
                    report.warnings = known_files.warnings_about(pipeline.database, file, head)
                    ingested_files.write(pipeline.database, file)
            facts.file_id = file.file_id if file else ""
            pipeline.store(facts)
            _tally(report, batch, decoded, facts)
    except InputError as error:
        report.refusal = str(error)
    except READ_ERRORS as error:
        report.refusal = f"cannot be read to its end: {error}"
    if job_output.FORMAT.name in report.formats and (assumption := job_output.assumption_about(name, options)):
        report.assumptions.add(assumption)
    return report


def read_batches(stream: IO[bytes], name: str, options: SourceOptions, modified: float) -> Iterator[Batch]:
    yield from batches_after(*read_head(stream, PROBE_BYTES), name, options, modified)


def batches_after(
    head: bytes, stream: IO[bytes], name: str, options: SourceOptions, modified: float, site_patterns: SitePatterns = ()
) -> Iterator[Batch]:
    options = options_for_file(name, head, options)
    if options.format == job_output.FORMAT.name:
        yield from job_output.digest_batches(rewound(head, stream, PROBE_BYTES), name, options, modified, site_patterns)
        return
    whole = format_for(head, options)
    split = whole.split if whole and whole.split else split_json if spans_lines(head) else split_log_lines
    messages = split(rewound(head, stream, PROBE_BYTES), options)
    first = next(messages, None)
    if first is None:
        return
    source = source_of(first[1])
    order = LineOrder()
    for some in _by_size(chain([first], messages)):
        positions, payloads = zip(*some, strict=True)
        yield Batch(source, name, 0, options, payloads, positions, [int(modified * 1000)] * len(some), order)


def source_of(first_message: bytes) -> str:
    """A log keeps its first line when it is copied, renamed, compressed or added to."""
    return "file:" + hashlib.blake2b(first_message, digest_size=8).hexdigest()


def _by_size(messages: Iterator[tuple[int, bytes]]) -> Iterator[list[tuple[int, bytes]]]:
    some, size = [], 0
    try:
        for message in messages:
            some.append(message)
            size += len(message[1])
            if len(some) == BATCH_MESSAGES or size > MAX_MESSAGE_BYTES:
                yield some
                some, size = [], 0
    except (*READ_ERRORS, InputError):
        # Keep what came before the damage.
        if some:
            yield some
        raise
    if some:
        yield some


def refuse_if_unreadable(decoded: Decoded, facts: Facts) -> None:
    """A few bad lines become dead letters. A file that is wrong as a whole is refused with nothing stored."""
    errors = list(decoded.errors.values())
    lacking = [error for error in errors if isinstance(error, MissingOptionError)]
    if lacking and len(lacking) >= facts.rows:
        raise lacking[0]
    if errors and not facts.rows and len(errors) >= decoded.formats.total():
        commonest = Counter(map(str, errors)).most_common(1)[0][0]
        hint = ". Text must be UTF-8. --format names a format, --node marks a node's log, and --job a job's output" * (
            "any format" in commonest
        )
        raise InputError(commonest + hint)


def _tally(report: FileReport, batch: Batch, decoded: Decoded, facts: Facts) -> None:
    report.formats += decoded.formats
    report.stored += facts.rows
    report.assumptions |= facts.assumptions
    report.skipped += len(set(chain.from_iterable(facts.skipped.values())))
    for part in facts.output_parts:
        report.skipped += (part.file.line_count if part.part == 0 else 0) - len(part.file.lines)
    report.rejected += len(decoded.errors)
    if decoded.errors and not report.first_rejection:
        index = min(decoded.errors)
        report.first_rejection = f"record {batch.positions[index]}: {decoded.errors[index]}"
