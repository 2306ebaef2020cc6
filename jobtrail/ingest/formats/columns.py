"""Reads the commonest shape of a text format a column at a time, which leaves Python only the distinct values."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

T = TypeVar("T")

# The type stubs do not know most of these functions' options.
compute: Any = pc


class Shape(NamedTuple):
    """A pattern between two fixed texts. Arrow checks a column against it with RE2, without capturing anything."""

    before: str
    middle: str
    after: str

    @property
    def pattern(self) -> str:
        return rf"\A\Q{self.before}\E{self.middle}\Q{self.after}\E\z"


def fits(texts: Any, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(compute.match_substring_regex(texts, pattern).fill_null(False))


def matching(messages: Any, shape: str) -> tuple[Any, NDArray[Any], list[int]]:
    """(the messages of that ASCII shape as text with no final newline, their indices, the other indices)"""
    mask = fits(messages, rf"\A{shape}\n?\z")
    lines = compute.ascii_rtrim(messages.filter(pa.array(mask)).cast(pa.string()), "\n")
    return lines, np.flatnonzero(mask), np.flatnonzero(~mask).tolist()


def split(texts: Any, separator: str | bytes, parts: int, *, from_right: bool = False) -> list[Any]:
    """Every part of a text that has too few is null."""
    pieces = compute.split_pattern(texts, separator, max_splits=parts - 1, reverse=from_right)
    offsets = pieces.offsets.to_numpy()
    too_few = np.diff(offsets) < parts
    return [pieces.values.take(pa.array(offsets[:-1] + position, mask=too_few)) for position in range(parts)]


def joined(left: Any, right: Any, separator: str | bytes) -> Any:
    return compute.binary_join_element_wise(left, right, separator)


def distinct(texts: Any) -> tuple[list[str], NDArray[Any]]:
    """The distinct values, and each row's index into them."""
    encoded = texts.dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def read_distinct(pieces: Any, shape: Shape, read: Callable[[bytes], T]) -> tuple[list[T], NDArray[Any]]:
    """Reads the middle of each distinct piece of that shape. Returns the results, and each row's index into them or -1."""
    encoded = pieces.dictionary_encode()
    fitting = np.flatnonzero(fits(encoded.dictionary, shape.pattern))
    middle = slice(len(shape.before), -len(shape.after))
    results: list[T] = []
    # The place after the last is for null pieces.
    places = np.full(len(encoded.dictionary) + 1, -1, np.int32)
    for position, piece in zip(fitting.tolist(), encoded.dictionary.take(fitting).to_pylist(), strict=True):
        with suppress(ValueError, RecursionError):
            results.append(read(piece[middle]))
            places[position] = len(results) - 1
    return results, places[encoded.indices.fill_null(-1).to_numpy()]
