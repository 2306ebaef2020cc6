"""Gets at a file's text, whatever its name is. `why` uses this too, so it imports nothing heavy."""

import codecs
import gzip
import io
import zlib
from typing import IO

from jobtrail.schemas.errors import InputError

# What reading a file can raise, including one that is gzipped and damaged.
READ_ERRORS = (OSError, EOFError, zlib.error)
# How compressed files begin. The digit in bzip2's is the level of compression.
GZIP, XZ, ZSTD = b"\x1f\x8b", b"\xfd7zXZ\0", b"\x28\xb5\x2f\xfd"
BZIP2 = tuple(b"BZh%d1AY" % level for level in range(1, 10))
# Read as text, these would give lines that show no error. (how the file begins, what it is and what to do)
_NOT_TEXT: tuple[tuple[bytes | tuple[bytes, ...], str], ...] = (
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "is UTF-16: save it as UTF-8, or convert it with `iconv -f UTF-16`"),
    (XZ, "is compressed with xz: unpack it first, or pipe it from `xzcat`"),
    (ZSTD, "is compressed with zstd: unpack it first, or pipe it from `zstdcat`"),
    (BZIP2, "is compressed with bzip2: unpack it first, or pipe it from `bzcat`"),
    (b"\x7fELF", "is a program or a core dump, and no text"),
    (b"PK\x03\x04", "is a zip archive or a workbook: unpack it first, or save the sheet as CSV"),
)


class _Rewound(io.RawIOBase):
    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._head.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def rewound(head: bytes, rest: IO[bytes], buffer_size: int) -> io.BufferedReader:
    """A stream with the bytes already read from it put back, since standard input cannot seek."""
    return io.BufferedReader(_Rewound(head, rest), buffer_size)


def read_head(stream: IO[bytes], size: int) -> tuple[bytes, IO[bytes]]:
    """The beginning of the file's text, and a stream of the rest."""
    head = stream.read(size)
    if head.startswith(GZIP):
        stream = gzip.GzipFile(fileobj=rewound(head, stream, size))  # type: ignore[assignment]
        head = stream.read(size)
    return head.removeprefix(codecs.BOM_UTF8), stream


def refuse_if_not_text(head: bytes) -> None:
    for beginnings, advice in _NOT_TEXT:
        if head.startswith(beginnings):
            raise InputError(f"it {advice}")
