"""Reads the commonest shape of a text format a column at a time, which leaves Python only the distinct values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

# The type stubs do not know most of these functions' options.
compute: Any = pc


def matching(payloads: Sequence[bytes], shape: str) -> tuple[Any, NDArray[Any], list[int]]:
    """(the messages of that ASCII shape as text with no final newline, their indices, the other indices)"""
    messages = pa.array(payloads, pa.binary())
    fits = compute.match_substring_regex(messages, rf"\A{shape}\n?\z")
    mask = fits.to_numpy(zero_copy_only=False)
    lines = compute.ascii_rtrim(messages.filter(fits).cast(pa.string()), "\n")
    return lines, np.flatnonzero(mask), np.flatnonzero(~mask).tolist()


def split(texts: Any, separator: str, parts: int, *, from_right: bool = False) -> list[Any]:
    pieces = compute.split_pattern(texts, separator, max_splits=parts - 1, reverse=from_right)
    return [compute.list_element(pieces, position) for position in range(parts)]


def distinct(texts: Any) -> tuple[list[str], NDArray[Any]]:
    """The distinct values, and each row's index into them."""
    encoded = texts.dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
