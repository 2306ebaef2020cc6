"""Reads on in one file from a saved place. A place is told by the file's content, so it holds for a copy too."""

import codecs
import io
import zlib
from typing import IO, NamedTuple

from msgspec import Struct

from jobtrail.ingest.batch import MAX_MESSAGE_BYTES
from jobtrail.ingest.files import source_of
from jobtrail.ingest.formats.base import PROBE_BYTES, Splitter
from jobtrail.ingest.formats.file_options import options_for_file
from jobtrail.ingest.formats.registry import format_for
from jobtrail.ingest.splitting import spans_lines, split_log_lines
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.settings import SourceOptions

PIECE_BYTES = 4 * 2**20
_CHECKED_BYTES = 1024
# Of the formats that cut a file in their own way, these can go on from the start of any record.
_OF_RECORDS = ("syslog", "plain", "dmesg", "fabric-manager", "loki", "jobcomp-filetxt")
# So can these, once they have their header back.
_OF_ROWS = ("slurm-table", "nvidia-smi-csv")


class Place(Struct, frozen=True):
    source: str = ""
    offset: int = 0
    lines: int = 0
    # A checksum of the bytes just before the offset.
    check: int = 0


class Layout(NamedTuple):
    source: str
    options: SourceOptions
    split: Splitter
    header: bytes


class Piece(NamedTuple):
    # (line number, message)
    messages: list[tuple[int, bytes]]
    after: Place


def _text_start(stream: IO[bytes]) -> int:
    """A log that is truncated under a writer that does not append begins with as many NULs as it had bytes."""
    offset = stream.seek(0)
    while (block := stream.read(PROBE_BYTES)) and not block.strip(b"\0"):
        offset += len(block)
    return offset + len(block) - len(block.lstrip(b"\0"))


def layout_of(stream: IO[bytes], name: str, options: SourceOptions, is_finished: bool) -> Layout | None:
    """None until the file has a whole line."""
    stream.seek(_text_start(stream))
    head = _whole_lines(stream, PROBE_BYTES, is_finished).removeprefix(codecs.BOM_UTF8)
    if not (first := next(split_log_lines(io.BytesIO(head)), None)):
        return None
    options = options_for_file(name, head, options)
    whole = format_for(head, options)
    if spans_lines(head) or options.format == "job-output":
        raise InputError("it is not a log of lines: read it with `jobtrail ingest`")
    if not (whole and whole.split):
        return Layout(source_of(first[1]), options, split_log_lines, b"")
    if whole.name not in (*_OF_RECORDS, *_OF_ROWS):
        raise InputError(f"a file in the format {whole.name} cannot be followed: read it with `jobtrail ingest`")
    has_header = whole.name in _OF_ROWS and not options.columns
    return Layout(source_of(first[1]), options, whole.split, first[1] + b"\n" if has_header else b"")


def holds(stream: IO[bytes], place: Place) -> bool:
    """Whether this is still, or again, the text that the place is in."""
    return _check(stream, place.offset) == place.check


def _check(stream: IO[bytes], offset: int) -> int:
    start = stream.seek(max(0, offset - _CHECKED_BYTES))
    return zlib.crc32(stream.read(offset - start))


def read_on(stream: IO[bytes], layout: Layout, place: Place, is_finished: bool) -> Piece | None:
    """None if there is no new line. A last line with no end is waited for, unless the file `is_finished`."""
    start = place.offset or _text_start(stream)
    # In one pass with the text, so that a file that is replaced meanwhile cannot give a check of other bytes.
    before = stream.read(start - stream.seek(max(0, start - _CHECKED_BYTES)))
    if not (text := _whole_lines(stream, PIECE_BYTES, is_finished)) or (
        place.offset and zlib.crc32(before) != place.check
    ):
        return None
    header, end = layout.header if place.offset else b"", stream.tell()
    numbered = layout.split(io.BufferedReader(io.BytesIO(header + text)), layout.options)
    messages = [(place.lines + number - bool(header), message) for number, message in numbered]
    lines = place.lines + text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n")
    check = zlib.crc32((before + text)[-_CHECKED_BYTES:]) if end == start + len(text) else _check(stream, end)
    return Piece(messages, Place(layout.source, end, lines, check))


def _whole_lines(stream: IO[bytes], size: int, is_finished: bool) -> bytes:
    """About `size` bytes. The stream is left after them."""
    text = stream.read(size)
    if len(text) == size:
        text += stream.readline(MAX_MESSAGE_BYTES + 2)
        # Indented lines belong to the message before them.
        while text.endswith(b"\n") and len(text) < size + PROBE_BYTES and _is_indented(stream):
            text += stream.readline(PROBE_BYTES)
    whole = text.rfind(b"\n") + 1
    if len(text) - whole > MAX_MESSAGE_BYTES:
        # The decoder refuses a line that is too long, so its rest is not needed.
        while (rest := stream.readline(PIECE_BYTES)) and not rest.endswith(b"\n"):
            pass
        return text + b"\n"
    if is_finished and not stream.peek(1):  # type: ignore[attr-defined]
        return text
    if whole < len(text):
        stream.seek(whole - len(text), io.SEEK_CUR)
    return text[:whole]


def _is_indented(stream: IO[bytes]) -> bool:
    return bool(stream.peek(1).startswith((b" ", b"\t")))  # type: ignore[attr-defined]
