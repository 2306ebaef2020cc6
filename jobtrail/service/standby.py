"""Elects one correlator among several, through a Kafka consumer group: whoever is given partition 0 works.

Two at once would be safe, but would do everything twice.
"""

import asyncio
from collections.abc import Callable

import structlog
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError

from jobtrail.clients.kafka import broker_error, connection_options
from jobtrail.schemas.settings import Settings

log = structlog.get_logger()


async def stand_for_election(settings: Settings, stop: asyncio.Event, set_active: Callable[[bool], None]) -> None:
    kafka = settings.kafka
    # Any topic will do, since nothing is read from it. Only its assignment counts.
    token = TopicPartition(min(kafka.topics or settings.topics), 0)
    member = AIOKafkaConsumer(
        token.topic,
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
        while not stop.is_set():
            member.pause(*member.assignment())
            if (is_active := token in member.assignment()) != was_active:
                log.info("correlating" if is_active else "standing by: another worker is correlating")
                set_active(was_active := is_active)
            await asyncio.sleep(0.2)
    except KafkaError as error:
        raise broker_error(kafka, error) from None
    finally:
        await asyncio.wait([asyncio.create_task(member.stop())], timeout=5)
