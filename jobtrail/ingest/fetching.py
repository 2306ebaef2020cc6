"""Packs the records of a Kafka fetch into columns.

A fetch holds tens of thousands of records. With an object for each they outgrow the processor's cache, and every pass
over them waits for memory. So they are packed a few hundred at a time, while aiokafka reads them.
"""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from aiokafka import ConsumerRecord
from aiokafka.consumer.fetcher import PartitionRecords

_RECORDS_AT_ONCE = 512


class Fetched:
    """Messages of one partition, in order."""

    def __init__(self, records: Iterable[ConsumerRecord] = ()) -> None:
        # Each piece is many values, end to end.
        self.pieces: list[bytes] = []
        self.sizes, self.offsets, self.timestamps = array("i"), array("q"), array("q")
        unread = iter(records)
        while some := list(islice(unread, _RECORDS_AT_ONCE)):
            values = [record.value or b"" for record in some]
            self.pieces.append(b"".join(values))
            self.sizes.fromlist(list(map(len, values)))
            self.offsets.fromlist([record.offset for record in some])
            self.timestamps.fromlist([record.timestamp for record in some])

    def extend(self, later: "Fetched") -> None:
        self.pieces += later.pieces
        self.sizes += later.sizes
        self.offsets += later.offsets
        self.timestamps += later.timestamps


def _unchanged(key: bytes | None) -> bytes | None:
    return key


def _records_of(fetch: PartitionRecords) -> Iterator[Any]:
    records = getattr(fetch, "_records_iterator", None)
    if records is None or getattr(fetch, "_key_deserializer", None) is not _unchanged:
        return fetch  # type: ignore[no-any-return]
    # aiokafka would copy each record. The original has the same offset, timestamp and value.
    fetch._consumer_record = lambda _partition, record: record
    fetched = Fetched(records)
    return iter([fetched] if fetched.offsets else [])


def packing() -> dict[str, Any]:
    """The option with which a consumer's `getmany` packs each partition's records. Other consumers stay as they were.

    aiokafka has no setting for this, so it uses private names. If they are renamed, `as_fetched` does the packing, more slowly.
    """
    PartitionRecords.__iter__ = _records_of
    return {"key_deserializer": _unchanged}


def as_fetched(records: Sequence[Any]) -> Fetched:
    return records[0] if isinstance(records[0], Fetched) else Fetched(records)
