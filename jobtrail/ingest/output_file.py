"""Reads one file of a job's output to its end. `why` uses this too, so it imports nothing heavy."""

from collections.abc import Iterator
from io import BufferedReader
from typing import IO, NamedTuple

from msgspec.structs import replace

from jobtrail.ingest.opening import READ_ERRORS
from jobtrail.output import flight_recorder
from jobtrail.output.digest import BLOCK_BYTES, Digest
from jobtrail.output.progress import SitePatterns
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.output import OutputFile
from jobtrail.schemas.patterns import linear

PIECE_BYTES = 65_536


class Digested(NamedTuple):
    file: OutputFile
    # How many bytes were read.
    size: int
    # The error that ended the reading early. `file` then has what came before it.
    damage: Exception | None = None


def digest_file(stream: BufferedReader, file: OutputFile, site_patterns: SitePatterns) -> Digested:
    """Fills in `file`. Its content says whether it is a dump, because a rank's log can have a dump's name."""
    if flight_recorder.is_dump(stream.peek(PIECE_BYTES)):
        return _read_dump(stream, file)
    digest = Digest(site_patterns)
    try:
        for block in _blocks(stream):
            digest.feed(block)
    except READ_ERRORS as error:
        return Digested(
            replace(digest.fill(file), problem=f"it cannot be read to its end: {error}"), digest.size, error
        )
    return Digested(digest.fill(file), digest.size)


def _read_dump(stream: IO[bytes], file: OutputFile) -> Digested:
    data = stream.read(flight_recorder.MAX_DUMP_BYTES + 1)
    record = flight_recorder.read_dump(data)
    # Nothing in a dump says whose it is. PyTorch adds the rank to whatever name it is given.
    match = linear(r"(\d{1,9})(?:\.[a-z]+)*$").search(file.path)
    rank = int(match[1]) if match and file.rank is None else file.rank
    if rank is None:
        raise InputError("the name of a flight recorder dump must end in its rank, as trace_rank_3 does")
    return Digested(OutputFile(path=file.path, rank=rank, flight=record), len(data))


def _blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """Read in small pieces, because a damaged archive takes the whole of the piece with it."""
    pieces: list[bytes] = []
    try:
        while piece := stream.read(PIECE_BYTES):
            pieces.append(piece)
            if len(pieces) * PIECE_BYTES == BLOCK_BYTES:
                yield b"".join(pieces)
                pieces = []
    except READ_ERRORS:
        yield b"".join(pieces)
        raise
    yield b"".join(pieces)
