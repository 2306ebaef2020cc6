"""Cuts a file into lines, holding no more than one of them in memory."""

import io
from collections.abc import Iterator
from typing import IO

from jobtrail.ingest.batch import MAX_MESSAGE_BYTES
from jobtrail.schemas.settings import SourceOptions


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
