"""Managing and reading the topics of a Kafka cluster."""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ResourceType,
)
from confluent_kafka.cimpl import NewTopic

from .wait import wait_until

# Clients complain of every broker that a test stops.
_LOGGER = logging.getLogger("harness.kafka")
_LOGGER.addHandler(logging.NullHandler())
_LOGGER.propagate = False


@dataclass(frozen=True, slots=True)
class Record:
    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    header_list: list[tuple[str, bytes | None]]  # in order, with any repeated names
    timestamp: int  # milliseconds since 1970

    @property
    def headers(self) -> dict[str, bytes | None]:
        return dict(self.header_list)

    @property
    def id(self) -> str:
        """The pglsn-id header."""
        return (self.headers["pglsn-id"] or b"").decode()


class KafkaClient:
    """A running cluster, known by its address. Reading never creates a topic."""

    def __init__(self, bootstrap: str) -> None:
        self.bootstrap = bootstrap

    def client_config(self, extra: Mapping[str, Any] | None = None) -> dict[str, Any]:
        return {
            "bootstrap.servers": self.bootstrap,
            "logger": _LOGGER,
            "reconnect.backoff.ms": 20,
            "reconnect.backoff.max.ms": 200,
            "retry.backoff.ms": 20,
            **(extra or {}),
        }

    def admin(self) -> AdminClient:
        """A new client; keep a reference to it while its futures are pending."""
        return AdminClient(self.client_config({"allow.auto.create.topics": False}))

    def producer(self, config: Mapping[str, Any] | None = None) -> Producer:
        return Producer(self.client_config(config))

    def consumer(self, config: Mapping[str, Any] | None = None) -> Consumer:
        defaults = {
            "group.id": "harness",
            "enable.auto.commit": False,
            "auto.offset.reset": "earliest",
            "fetch.wait.max.ms": 20,
            "fetch.queue.backoff.ms": 10,
        }
        return Consumer(self.client_config({**defaults, **(config or {})}))

    def topics(self) -> set[str]:
        return set(self.admin().list_topics(timeout=30).topics)

    def create_topic(
        self,
        topic: str,
        partitions: int = 1,
        config: Mapping[str, object] | None = None,
        replication: int = -1,
    ) -> str:
        """Create a topic and wait for its leaders. The default replication is the cluster's."""
        admin = self.admin()
        texts = {name: str(value) for name, value in (config or {}).items()}
        request = NewTopic(topic, partitions, replication, config=texts)
        admin.create_topics([request], request_timeout=60)[topic].result()
        wait_until(lambda: _partitions(admin, topic), 30, f"the leaders of {topic}")
        return topic

    def delete_topic(self, topic: str) -> None:
        admin = self.admin()
        admin.delete_topics([topic], request_timeout=60)[topic].result()
        wait_until(lambda: topic not in self.topics(), 30, f"{topic} to be deleted")

    def alter_topic(self, topic: str, config: Mapping[str, object]) -> None:
        """Change some of a topic's settings, and wait until a broker reports them."""
        admin = self.admin()
        entries = [
            ConfigEntry(name, str(value), incremental_operation=AlterConfigOpType.SET)
            for name, value in config.items()
        ]
        resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=entries)
        admin.incremental_alter_configs([resource])[resource].result()
        wanted = {(name, str(value)) for name, value in config.items()}
        wait_until(lambda: wanted <= self.topic_config(topic).items(), 30, f"{topic} to change")

    def topic_config(self, topic: str) -> dict[str, str]:
        admin = self.admin()
        resource = ConfigResource(ResourceType.TOPIC, topic)
        entries = admin.describe_configs([resource])[resource].result()
        return {name: entry.value for name, entry in entries.items()}

    def consume(
        self, topic: str, count: int, timeout: float = 30, isolation: str = "read_committed"
    ) -> list[Record]:
        """Wait for the topic and its first count records. read_all() shows if there are more."""
        deadline = time.monotonic() + timeout
        records: list[Record] = []
        with closing(self.consumer({"isolation.level": isolation})) as consumer:
            _assign(consumer, topic, timeout)
            while len(records) < count:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"{topic} gave {len(records)} of {count} in {timeout:g} s")
                messages = consumer.consume(min(count - len(records), 10_000), 0.02)
                records += records_in(messages)
        return records

    def read_all(
        self, topic: str, isolation: str = "read_committed", timeout: float = 60
    ) -> list[Record]:
        """All that the topic holds now, by partition and offset; nothing if it does not exist."""
        records = self.scan(topic, isolation, timeout)
        return sorted(records, key=lambda record: (record.partition, record.offset))

    def scan(
        self, topic: str, isolation: str = "read_committed", timeout: float = 60
    ) -> Iterator[Record]:
        """read_all() in bounded memory, partitions interleaved. The timeout is for a silence."""
        if topic not in self.topics():
            return
        config = {"isolation.level": isolation, "enable.partition.eof": True}
        with closing(self.consumer(config)) as consumer:
            unfinished = set(_assign(consumer, topic, timeout))
            deadline = time.monotonic() + timeout
            while unfinished:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"did not reach the end of {topic}, partitions {unfinished}")
                for message in consumer.consume(10_000, 0.02):
                    error = message.error()
                    if error and error.code() == KafkaError._PARTITION_EOF:
                        unfinished.discard(message.partition() or 0)
                    elif _holds_record(message):
                        yield _record(message)
                        deadline = time.monotonic() + timeout


def _partitions(client: AdminClient | Consumer, topic: str) -> list[int]:
    """The topic's partitions, or none until all of them have a leader."""
    with suppress(KafkaException):
        partitions = client.list_topics(topic, timeout=2).topics[topic].partitions
        if all(partition.leader >= 0 for partition in partitions.values()):
            return list(partitions)
    return []


def _assign(consumer: Consumer, topic: str, timeout: float) -> list[int]:
    partitions = wait_until(lambda: _partitions(consumer, topic), timeout, f"the topic {topic}")
    consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in partitions])
    return partitions


def records_in(messages: Iterable[Any]) -> list[Record]:
    return [_record(each) for each in messages if _holds_record(each)]


def _holds_record(message: Any) -> bool:
    """The consumer retries after other errors, and the caller's timeout bounds that."""
    error = message.error()
    if error and error.fatal():
        raise KafkaException(error)
    return not error


def _record(message: Any) -> Record:
    return Record(
        topic=message.topic(),
        partition=message.partition(),
        offset=message.offset(),
        key=message.key(),
        value=message.value(),
        header_list=message.headers() or [],
        timestamp=message.timestamp()[1],
    )
