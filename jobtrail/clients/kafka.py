"""How every Kafka client here connects."""

import asyncio
import logging
import ssl
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.errors import KafkaConnectionError, KafkaError

from jobtrail.clients.kafka_login import sasl_options
from jobtrail.logs import log
from jobtrail.schemas.errors import BrokerError, InputError
from jobtrail.schemas.settings import KafkaSettings

PUBLISH_SECONDS = 120
WARN_AGAIN_SECONDS = 60


class _Refusals(logging.Handler):
    """Listens for why a connection failed, such as a wrong password. aiokafka logs the reason and does not raise it."""

    # Why the first connection to the brokers failed.
    at_start = ""
    _warned_at = float("-inf")

    def emit(self, record: logging.LogRecord) -> None:
        if record.funcName == "bootstrap":
            self.at_start = record.getMessage()
        # Later connections are tried again several times a second, for as long as it takes.
        elif record.funcName == "_get_conn" and time.monotonic() - self._warned_at > WARN_AGAIN_SECONDS:
            self._warned_at = time.monotonic()
            log.warning("cannot connect to Kafka, and will keep trying", why=record.getMessage())


_REFUSALS = _Refusals(logging.ERROR)
logging.getLogger("aiokafka").addHandler(_REFUSALS)


def connection_options(settings: KafkaSettings) -> dict[str, Any]:
    if not settings.brokers:
        raise InputError("no Kafka broker is set: give --kafka HOST:PORT, or kafka.brokers in the configuration")
    options: dict[str, Any] = {
        "bootstrap_servers": settings.brokers,
        "client_id": "jobtrail",
        "security_protocol": settings.security_protocol,
    }
    if settings.security_protocol.endswith("SSL"):
        options["ssl_context"] = _tls_context(settings)
    if settings.security_protocol.startswith("SASL"):
        options |= sasl_options(settings)
    return options


def _tls_context(settings: KafkaSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
        if settings.cert_file:
            password = settings.key_password.get_secret_value() if settings.key_password else ""
            context.load_cert_chain(settings.cert_file, settings.key_file, password)
    except OSError as error:
        raise InputError(f"cannot load kafka.ca_file, kafka.cert_file or kafka.key_file: {error}") from None
    return context


def broker_error(settings: KafkaSettings, error: BaseException) -> BrokerError:
    is_bootstrap = isinstance(error, KafkaConnectionError) and "bootstrap" in str(error)
    reason = (is_bootstrap and _REFUSALS.at_start) or str(error) or "no answer"
    return BrokerError(f"Kafka at {settings.brokers} ({settings.security_protocol}): {reason}")


async def idle(consumer: AIOKafkaConsumer, seconds: float) -> None:
    """Waits without taking any records.

    aiokafka raises a group's errors, such as a missing ACL, only when it is polled. So this polls a partition that
    does not exist.
    """
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await consumer.getmany(TopicPartition("", -1), timeout_ms=0)
    await asyncio.sleep(seconds)


@asynccontextmanager
async def open_producer(settings: KafkaSettings, **options: Any) -> AsyncIterator[AIOKafkaProducer]:
    # An idempotent producer would retry for ever. Every message here is safe to send twice, so a plain one will do.
    producer = AIOKafkaProducer(**connection_options(settings), acks="all", **options)
    try:
        async with asyncio.timeout(PUBLISH_SECONDS):
            await producer.start()
            yield producer
    except (KafkaError, TimeoutError) as error:
        raise broker_error(settings, error) from None
    finally:
        # A producer that stops waits for its unsent messages, and the broker may never come back.
        with suppress(TimeoutError):
            await asyncio.wait_for(producer.stop(), 5)
        await producer.client.close()


async def publish(settings: KafkaSettings, topic: str, messages: Iterable[bytes]) -> None:
    """Returns once the broker has all of them. After an error some may have arrived, and sending again is safe."""
    async with open_producer(settings, compression_type="lz4", linger_ms=20) as producer:
        sent = [await producer.send(topic, message) for message in messages]
        for outcome in await asyncio.gather(*sent, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
