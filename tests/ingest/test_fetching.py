"""A fetch that is packed into columns holds what its records did."""

import asyncio
import random
from types import SimpleNamespace

from aiokafka import AIOKafkaConsumer, TopicPartition

from jobtrail.ingest.batch import Batch, Packed
from jobtrail.ingest.fetching import Fetched, as_fetched, packing
from jobtrail.schemas.settings import SourceOptions


def test_packed_payloads_are_those_of_the_records_also_empty_ones_and_tombstones():
    chance = random.Random(1)
    values = [chance.choice([None, b"", chance.randbytes(chance.randrange(40))]) for _ in range(1500)]
    records = [SimpleNamespace(value=value, offset=3 * n, timestamp=n - 1) for n, value in enumerate(values)]
    fetched, expected = Fetched(), [value or b"" for value in values]
    for some in (records[:1], records[1:1100], records[1100:]):
        fetched.extend(as_fetched(some))
    payloads = Packed(fetched.pieces, fetched.sizes)
    batch = Batch("kafka:t", "t", 0, SourceOptions(), payloads, fetched.offsets, fetched.timestamps)
    assert list(batch.payloads) == batch.column.to_pylist() == expected
    assert batch.longest == max(map(len, expected))
    assert (list(batch.positions), list(batch.sent)) == (list(range(0, 4500, 3)), list(range(-1, 1499)))


async def test_only_a_consumer_that_asks_gets_its_fetch_packed_and_from_its_own_position(broker):
    values = [b"%d" % number for number in range(10)]
    partition = TopicPartition(await asyncio.to_thread(broker.topic, values, 1), 0)

    async def fetch_from_the_fourth(**options):
        async with AIOKafkaConsumer(bootstrap_servers=broker.address, **options) as consumer:
            consumer.assign([partition])
            consumer.seek(partition, 3)
            return (await consumer.getmany(timeout_ms=60_000))[partition], await consumer.position(partition)

    [packed], position = await fetch_from_the_fourth(**packing())
    assert (list(Packed(packed.pieces, packed.sizes)), packed.offsets[0], position) == (values[3:], 3, 10)
    plain, _ = await fetch_from_the_fourth()
    assert [(record.topic, record.value) for record in plain] == [(partition.topic, value) for value in values[3:]]
