"""Shares the queue's shards among the correlators.

They join a Kafka consumer group of their own, and read nothing from it. Kafka notices when one joins or dies, and has
the group's leader deal the shards again. Two correlators on one shard for a moment are safe, and only do its work twice.
"""

import asyncio
from collections.abc import Callable, Iterable, Mapping

from aiokafka import AIOKafkaConsumer
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata
from aiokafka.errors import KafkaError

from jobtrail.clients.kafka import broker_error, connection_options, idle
from jobtrail.logs import log
from jobtrail.schemas.settings import Settings
from jobtrail.store.work_queue import SHARDS

SetShards = Callable[[frozenset[int]], object]


class _ShardDealer:
    """An assignor for aiokafka. It deals no partitions, and puts each member's shards in the field for user data."""

    name = "jobtrail-shards"

    def __init__(self, set_shards: SetShards) -> None:
        self._set_shards = set_shards

    def metadata(self, topics: Iterable[str]) -> ConsumerProtocolMemberMetadata:
        # This is asked for on the way into each rebalance, during which a member holds nothing.
        self._set_shards(frozenset())
        return ConsumerProtocolMemberMetadata(0, list(topics), b"")

    def assign(self, _cluster: object, members: Mapping[str, object]) -> dict[str, ConsumerProtocolMemberAssignment]:
        return {
            member: ConsumerProtocolMemberAssignment(0, [], bytes(range(place, SHARDS, len(members))))
            for place, member in enumerate(sorted(members))
        }

    def on_assignment(self, assignment: ConsumerProtocolMemberAssignment) -> None:
        shards = sorted(assignment.user_data or b"")
        log.info("correlating" if shards else "standing by: other workers have all the shards", shards=shards)
        self._set_shards(frozenset(shards))


async def hold_shards(settings: Settings, stop: asyncio.Event, set_shards: SetShards) -> None:
    kafka = settings.kafka

    def set_unless_leaving(shards: frozenset[int]) -> None:
        # A rebalance that is under way can still deal shards to a member that is leaving.
        set_shards(frozenset() if stop.is_set() else shards)

    member = AIOKafkaConsumer(
        **connection_options(kafka),
        group_id=f"{kafka.group}-correlator",
        partition_assignment_strategy=(_ShardDealer(set_unless_leaving),),
        enable_auto_commit=False,
        session_timeout_ms=int(kafka.session_timeout_seconds * 1000),
        heartbeat_interval_ms=1000,
        max_poll_interval_ms=2**31 - 1,
    )
    try:
        await member.start()
        # A member has to subscribe to something.
        member.subscribe(settings.topic_names)
        while not stop.is_set():
            await idle(member, 0.5)
    except KafkaError as error:
        raise broker_error(kafka, error) from None
    finally:
        set_shards(frozenset())
        await asyncio.wait([asyncio.create_task(member.stop())], timeout=5)
