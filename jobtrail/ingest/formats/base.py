"""What a wire format provides."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

import orjson

from jobtrail.ingest.sink import Sink
from jobtrail.schemas.settings import SourceOptions
from jobtrail.schemas.text import undecorated

PROBE_BYTES = 65_536
EMPTY_LISTING = "a listing with nothing in it"


def unterminated(payload: bytes) -> bytes:
    """Programs in C, Slurm before 23.11.7 among them, send JSON with its closing NUL."""
    return payload.rstrip(b"\0") if payload.startswith((b"{", b"[")) else payload


class Probe:
    """A message, or the beginning of a file, as formats look at it to see whether it is theirs."""

    def __init__(self, payload: bytes, options: SourceOptions) -> None:
        self.payload = payload
        self.options = options

    @cached_property
    def text(self) -> str:
        return undecorated(self.payload[:PROBE_BYTES].decode("utf-8-sig", errors="replace")).strip()

    @cached_property
    def document(self) -> Any:
        try:
            return orjson.loads(unterminated(self.payload))
        except ValueError:
            return None

    @cached_property
    def first_line(self) -> str:
        return self.text.partition("\n")[0].strip()

    def has(self, *keys: str) -> bool:
        return isinstance(self.document, dict) and all(key in self.document for key in keys)


# Cuts a file into (position, message). Each message can be decoded, and later replayed, on its own.
Splitter = Callable[[IO[bytes], SourceOptions], Iterator[tuple[int, bytes]]]


@dataclass(frozen=True)
class Format:
    name: str
    recognises: Callable[[Probe], bool]
    # Raises a ValueError for a message that is bad, or of another format.
    decode: Callable[[bytes, Sink], None]
    # A faster way to the same rows for a whole batch. Returns the indices of the messages that it left to `decode`.
    decode_all: Callable[[Sink], Sequence[int]] | None = None
    # For a file that is not one message a line.
    split: Splitter | None = None
    # For a format that cannot be told by its content: how its files are named.
    file_name: str | None = None
    # It can also read messages that are another format's, so its success does not show that a message is its own.
    lenient: bool = False
