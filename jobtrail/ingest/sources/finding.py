"""Finds the files of a pattern with their rotated copies, and opens them whether or not they are compressed."""

import bz2
import glob
import gzip
import lzma
import os
import shutil
import stat
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa

from jobtrail.ingest.opening import BZIP2, GZIP, XZ, ZSTD
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.patterns import linear

# What logrotate adds to a name: a number or a date, and perhaps a compressor's ending.
_ROTATED = linear(r"(.+)(?:\.\d{1,3}|[._-]\d{4}-?\d\d-?\d\d(?:-?\d{2,10})?)(?:\.(?:gz|bz2|xz|zst))?")
_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
    GZIP: gzip.open,
    XZ: lzma.open,
    ZSTD: lambda stream: pa.CompressedInputStream(stream, "zstd"),
    **dict.fromkeys(BZIP2, bz2.open),
}

Inode = tuple[int, int]


class Found(NamedTuple):
    path: str
    status: os.stat_result
    # Whether it is a rotated copy, beside a file that matches the pattern.
    is_rotated: bool


def find(pattern: str, since: float) -> dict[Inode, Found]:
    """The files that match, and the rotated copies beside them that were written to after `since`."""
    is_plain = not glob.has_magic(pattern) or os.path.lexists(pattern)
    matches = [pattern] if is_plain else glob.glob(pattern, recursive=True)  # noqa: PTH207
    names = defaultdict(set)
    for folder, name in map(os.path.split, matches):
        names[folder].add(name)
    paths = dict.fromkeys(matches, False)
    for folder, own in names.items():
        with suppress(OSError):
            for name in set(os.listdir(folder)) - own:  # noqa: PTH208
                if (rotated := _ROTATED.fullmatch(name)) and rotated[1] in own:
                    paths[f"{folder}/{name}"] = True
    found: dict[Inode, Found] = {}
    for path, is_rotated in paths.items():
        with suppress(OSError):
            status = os.stat(path)  # noqa: PTH116
            if stat.S_ISREG(status.st_mode) and (not is_rotated or status.st_mtime >= since):
                found.setdefault((status.st_dev, status.st_ino), Found(path, status, is_rotated))
    return found


def opened(found: Found) -> tuple[IO[bytes], bool] | None:
    """The text, and whether it is an unpacked copy. None if the name has passed to another file since it was listed."""
    with ExitStack() as stack:
        try:
            stream = stack.enter_context(Path(found.path).open("rb"))
        except FileNotFoundError:
            return None
        if not os.path.samestat(os.fstat(stream.fileno()), found.status):
            return None
        magic = stream.peek(8)
        unpack = next((one for begins, one in _UNPACKERS.items() if magic.startswith(begins)), None)
        if not unpack:
            stack.pop_all()
            return stream, False
        return _unpacked(unpack(stream)), True


def _unpacked(text: IO[bytes]) -> IO[bytes]:
    """Into a file, because going back in a compressed stream means unpacking it again from its start."""
    with ExitStack() as stack:
        copy = stack.enter_context(tempfile.TemporaryFile())
        try:
            shutil.copyfileobj(text, copy)
        except (EOFError, zlib.error, lzma.LZMAError, pa.ArrowException) as error:
            raise InputError(f"it cannot be unpacked: {error}") from None
        stack.pop_all()
        return copy
