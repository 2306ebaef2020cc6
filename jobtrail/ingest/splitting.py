"""Cuts a file into messages, holding no more than one of them in memory."""

import io
from collections.abc import Callable, Iterator
from typing import IO, Any

import ijson
import orjson

from jobtrail.ingest.batch import MAX_MESSAGE_BYTES
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.patterns import Pattern, linear
from jobtrail.schemas.settings import SourceOptions
from jobtrail.schemas.text import undecorated

MAX_JSON_VALUE_BYTES = 128 * 2**20
MAX_DEPTH = 5000
_SPANNING_JSON = linear(r"\s*(?:[{[][ \t]*[\r\n]|\[\s*\{[^\n]*\n?$)")


def split_lines(stream: IO[bytes], _options: SourceOptions | None = None) -> Iterator[tuple[int, bytes]]:
    """(line number, line), without the blank ones. Bytes that are not UTF-8 pass through unchanged."""
    text = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="surrogateescape")
    number = 0
    while line := text.readline(MAX_MESSAGE_BYTES + 2):
        number += 1
        if not line.isspace():
            yield number, line.removesuffix("\n").encode(errors="surrogateescape")
        # The decoder refuses a line that is too long, so its rest is not needed.
        while line and not line.endswith("\n"):
            line = text.readline(MAX_MESSAGE_BYTES)


def split_log_lines(stream: IO[bytes], _options: SourceOptions | None = None) -> Iterator[tuple[int, bytes]]:
    """The same for a log that may have been pasted, or saved in colour. JSON, and a program's own colours, are kept."""
    for number, line in split_lines(stream):
        if line.startswith(b"\x1b") or (not line.isascii() and b"\xc2\xa0" in line and not line.startswith(b"{")):
            line = undecorated(line.decode(errors="replace")).encode() if len(line) <= MAX_MESSAGE_BYTES else line
            if not line.strip():
                continue
        yield number, line


def split_records(
    begins: Pattern[str], lines: Callable[[IO[bytes]], Iterator[tuple[int, bytes]]] = split_lines
) -> Callable[[IO[bytes], SourceOptions], Iterator[tuple[int, bytes]]]:
    """For formats in which a record runs on until the next line that `begins` one."""

    def split(stream: IO[bytes], _options: SourceOptions) -> Iterator[tuple[int, bytes]]:
        first, record = 0, bytearray()
        for number, line in lines(stream):
            if record and (begins.match(line.decode(errors="replace")) or len(record) > MAX_MESSAGE_BYTES):
                yield first, bytes(record)
                record.clear()
            first = first if record else number
            record += b"\n" + line if record else line
        if record:
            yield first, bytes(record)

    return split


def records_in(text: str, begins: Pattern[str]) -> list[str]:
    """The same cut for a message that holds several records."""
    records: list[list[str]] = []
    for line in text.split("\n"):
        if not records or begins.match(line):
            records.append([])
        records[-1].append(line)
    return ["\n".join(lines) for lines in records]


def spans_lines(head: bytes) -> bool:
    """Whether the file is indented JSON, or one long array, and not a value on each line."""
    return bool(_SPANNING_JSON.match(head.decode(errors="replace")))


def split_json(stream: IO[bytes], _options: SourceOptions) -> Iterator[tuple[int, bytes]]:
    is_array = stream.peek(4096).lstrip().startswith(b"[")  # type: ignore[attr-defined]
    return enumerate(map(compact, json_values(stream, "item" if is_array else "")), 1)


class _Metered:
    """Refuses a value that would not fit in memory."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._depth = self.unyielded = 0

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        self.unyielded += len(data)
        if self.unyielded > MAX_JSON_VALUE_BYTES:
            raise InputError(f"one JSON value may have {MAX_JSON_VALUE_BYTES // 2**20} MiB. For sacct, use --parsable2")
        # The parser's memory grows with the square of the depth. Brackets in strings can only blur this count.
        self._depth += data.count(b"[") + data.count(b"{") - data.count(b"]") - data.count(b"}")
        if self._depth > MAX_DEPTH:
            raise InputError("the JSON is nested too deeply")
        return data


def json_values(stream: IO[bytes], prefix: str) -> Iterator[Any]:
    metered = _Metered(stream)
    try:
        for value in ijson.items(metered, prefix, multiple_values=True, use_float=True):
            metered.unyielded = 0
            yield value
    except (ijson.JSONError, UnicodeDecodeError) as error:
        raise InputError(f"not valid JSON: {str(error).splitlines()[0]}") from None


def compact(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        raise InputError("the JSON is nested too deeply, or has a number of more than 64 bits") from None


def json_object(payload: bytes | str) -> dict[str, Any]:
    """For JSON that has no fixed schema. A record that has one is read by msgspec or pydantic."""
    document = orjson.loads(payload)
    if not isinstance(document, dict):
        raise InputError("the JSON is not an object")
    return document
