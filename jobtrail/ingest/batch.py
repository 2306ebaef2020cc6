"""Messages on their way in, whether from a Kafka partition or a file."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from jobtrail.ingest.line_order import LineOrder
from jobtrail.schemas.errors import InputError
from jobtrail.schemas.settings import SourceOptions

MAX_MESSAGE_BYTES = 16 * 2**20


class MissingOptionError(InputError):
    """The message is sound, but cannot be placed without something that only the user knows."""


class Packed(Sequence[bytes]):
    """Payloads that lie end to end in a few pieces. The pieces are joined on first use, on the decoder's thread."""

    def __init__(self, pieces: list[bytes], sizes: Sequence[int]) -> None:
        self._pieces, self._sizes = pieces, sizes

    @cached_property
    def _data(self) -> bytes:
        joined = b"".join(self._pieces)
        self._pieces.clear()
        return joined

    @cached_property
    def _starts(self) -> memoryview:
        return np.concatenate(([0], np.cumsum(self._sizes)), dtype=np.int32).data

    def as_column(self) -> Any:
        buffers: Any = [None, pa.py_buffer(self._starts), pa.py_buffer(self._data)]
        return pa.Array.from_buffers(pa.binary(), len(self), buffers)

    def longest(self) -> int:
        return int(np.max(self._sizes))

    def __len__(self) -> int:
        return len(self._sizes)

    def __getitem__(self, index: int) -> bytes:  # type: ignore[override]
        return self._data[self._starts[index] : self._starts[index + 1]]


@dataclass(frozen=True)
class Batch:
    # With the partition and a position, this identifies a message however often it is delivered.
    source: str
    # The topic or the file, as people name it.
    origin: str
    partition: int
    options: SourceOptions
    payloads: Sequence[bytes]
    # Kafka offsets, or line numbers.
    positions: Sequence[int]
    # Epoch milliseconds: the Kafka timestamp, or when the file was last written.
    sent: Sequence[int]
    # Shared by all the batches of a file.
    order: LineOrder | None = None

    @property
    def column(self) -> Any:
        """The payloads as one Arrow array."""
        return self.payloads.as_column() if isinstance(self.payloads, Packed) else pa.array(self.payloads, pa.binary())

    @cached_property
    def longest(self) -> int:
        return self.payloads.longest() if isinstance(self.payloads, Packed) else max(map(len, self.payloads))

    def sent_at(self, index: int) -> datetime | None:
        millisecond = self.sent[index]
        return datetime.fromtimestamp(millisecond / 1000, UTC) if 0 < millisecond < 2**42 else None
