"""Elects one correlator among several, through a Kafka consumer group: whoever has the first topic's partition 0 works.

Two at once would be safe, but would do everything twice.
"""

import asyncio
from collections.abc import Callable

import structlog
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError

from jobtrail.clients.kafka import broker_error, connection_options, idle
from jobtrail.schemas.settings import Settings

log = structlog.get_logger()


async def stand_for_election(settings: Settings, stop: asyncio.Event, set_active: Callable[[bool], None]) -> None:
    kafka = settings.kafka
    member = AIOKafkaConsumer(
        **connection_options(kafka),
        group_id=f"{kafka.group}-correlator",
        enable_auto_commit=False,
        session_timeout_ms=int(kafka.session_timeout_seconds * 1000),
        heartbeat_interval_ms=1000,
        max_poll_interval_ms=2**31 - 1,
        metadata_max_age_ms=10_000,
    )
    was_active = None
    try:
        await member.start()
        # Nothing is read from them. Only their assignment counts, and any of them may not exist yet.
        member.subscribe(settings.topic_names)
        while not stop.is_set():
            member.pause(*member.assignment())
            if (is_active := _holds_token(member)) != was_active:
                log.info("correlating" if is_active else "standing by: another worker is correlating")
                set_active(was_active := is_active)
            await idle(member, 0.2)
    except KafkaError as error:
        raise broker_error(kafka, error) from None
    finally:
        await asyncio.wait([asyncio.create_task(member.stop())], timeout=5)


def _holds_token(member: AIOKafkaConsumer) -> bool:
    existing = [topic for topic in member.subscription() if member.partitions_for_topic(topic)]
    return bool(existing) and TopicPartition(min(existing), 0) in member.assignment()
