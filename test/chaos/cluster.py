"""The Kafka side of a run: three brokers with ACLs, and the topics."""

import random
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import astuple, dataclass

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AclOperation
from confluent_kafka.cimpl import NewTopic

from harness import Kafka, Record, kafka_admin, wait_until

from .checker import Event

TOPIC_LIMIT = 200_000
CLIENT_LIMIT = 1_000_000
WIDE_PARTITIONS = 6

# The relay logs in, so that an ACL can stop it and neither the brokers nor the checker.
RELAY_LISTENER = "RELAY"
_USER = "relay"
RELAY_OPTIONS = f"""
message.max.bytes={CLIENT_LIMIT}
security.protocol=SASL_PLAINTEXT
sasl.mechanism=PLAIN
sasl.username={_USER}
sasl.password=chaos-password
"""
_PROPERTIES = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "allow.everyone.if.no.acl.found": True,
    "super.users": "User:ANONYMOUS",
    "log.cleaner.backoff.ms": 1000,
    "sasl.enabled.mechanisms": "PLAIN",
    f"listener.name.{RELAY_LISTENER.lower()}.plain.sasl.jaas.config": (
        "org.apache.kafka.common.security.plain.PlainLoginModule required "
        f'user_{_USER}="chaos-password";'
    ),
}
_LIMITED = {"max.message.bytes": TOPIC_LIMIT}
# It wants keys, and removes nothing for a week.
_COMPACTED = {"cleanup.policy": "compact", "min.compaction.lag.ms": 7 * 86_400_000}


def make_kafka() -> Kafka:
    listeners = {RELAY_LISTENER: "SASL_PLAINTEXT"}
    return Kafka(3, auto_create=False, properties=_PROPERTIES, listeners=listeners)


@dataclass(frozen=True)
class Topics:
    wide: str  # several partitions, and records with keys
    narrow: str  # one partition, which shows the order of all that goes there
    compacted: str
    opaque: str  # compacted and limited in size, and the relay may not read that
    fleeting: str  # faults delete it

    def __iter__(self) -> Iterator[str]:
        return iter(astuple(self))


class Cluster:
    def __init__(self, kafka: Kafka, prefix: str) -> None:
        self.kafka = kafka
        self.topics = Topics(
            *(f"{prefix}-{name}" for name in ("wide", "narrow", "compacted", "opaque", "fleeting"))
        )
        self.captured = f"{prefix}-captured"
        self.retained = f"{prefix}-retained"
        self.leaders_moved = 0
        self._prefix = prefix
        self._added: list[str] = []
        self._admin = kafka.admin()
        self._saved: list[Record] = []  # from the fleeting topic's earlier lives

    def all_topics(self) -> list[str]:
        return [*self.topics, self.captured, self.retained, *self._added]

    def create_topics(self) -> None:
        topics = self.topics
        self.create(topics.wide, WIDE_PARTITIONS)
        self.create(topics.narrow, 1, _LIMITED)
        self.create(topics.compacted, 2, _COMPACTED)
        self.create(topics.opaque, 1, _COMPACTED | _LIMITED)
        self.create(topics.fleeting, 2)
        self.create(self.captured, 3, _COMPACTED)
        self.create(self.retained, 1)
        for topic in self.all_topics():
            _insist(kafka_admin.allow_all, self._admin, _USER, topic)
        self.forbid(topics.opaque, AclOperation.DESCRIBE_CONFIGS)

    def add_topic(self, name: str, partitions: int, config: Mapping[str, object]) -> str:
        """One more for the faults to meet. Returns its whole name."""
        topic = f"{self._prefix}-{name}"
        self.create(topic, partitions, config)
        _insist(kafka_admin.allow_all, self._admin, _USER, topic)
        self._added.append(topic)
        return topic

    def create(
        self, topic: str, partitions: int, config: Mapping[str, object] | None = None
    ) -> None:
        texts = {name: str(value) for name, value in (config or {}).items()}
        request = NewTopic(topic, partitions, config=texts)
        _insist(
            lambda: self._admin.create_topics([request], request_timeout=30)[topic].result(),
            done=KafkaError.TOPIC_ALREADY_EXISTS,
        )

    def forbid(self, topic: str, operation: AclOperation) -> None:
        _insist(kafka_admin.deny, self._admin, _USER, topic, operation)

    def permit(self, topic: str, operation: AclOperation) -> None:
        _insist(kafka_admin.lift_denial, self._admin, _USER, topic, operation)

    def move_leaders(self, chance: random.Random) -> None:
        """Of about half of all partitions, the position's and the coordinator's among them."""

        def move() -> None:
            replicas = {}
            for name, topic in sorted(self._admin.list_topics(timeout=10).topics.items()):
                if name in self.all_topics() or not name.startswith("chaos-"):
                    for number, partition in sorted(topic.partitions.items()):
                        if chance.random() < 0.5:
                            order = chance.sample(partition.replicas, len(partition.replicas))
                            order.sort(key=lambda broker: broker == partition.leader)
                            replicas[name, number] = order
            if replicas:
                broker = chance.choice(self.kafka.brokers)
                self.leaders_moved += kafka_admin.move_leaders(self._admin, broker, replicas)

        _insist(move)

    def save_fleeting(self, committed: Set[Event], patience: float) -> None:
        """Read the topic once it has all these, or leave it to the checker to miss them."""
        records: list[Record] = []

        def has_all() -> bool:
            records[:] = self.kafka.scan(self.topics.fleeting)
            return committed <= {(r.topic, r.key, r.value) for r in (*self._saved, *records)}

        with suppress(TimeoutError):
            wait_until(has_all, patience)
        self._saved += records

    def delete(self, topic: str) -> None:
        """Returns once no broker has a replica that could still take a record."""
        _insist(
            lambda: self._admin.delete_topics([topic], request_timeout=30)[topic].result(),
            done=KafkaError.UNKNOWN_TOPIC_OR_PART,
        )
        wait_until(
            lambda: not any(any(each.data.glob(f"{topic}-?")) for each in self.kafka.brokers),
            120,
            f"the replicas of {topic} to go",
        )

    def records(self) -> Iterator[Record]:
        yield from self._saved
        for topic in self.topics:
            yield from self.kafka.scan(topic)


def _insist(request: Callable[..., object], *arguments: object, done: int | None = None) -> None:
    """Repeat it while faults keep the controller away. `done` is the error of a needless repeat."""
    errors: list[Exception] = []

    def succeeds() -> bool:
        try:
            request(*arguments)
        except KafkaException as error:
            errors.append(error)
            return bool(error.args[0].code() == done)
        except OSError as error:
            errors.append(error)
            return False
        return True

    wait_until(succeeds, 120, lambda: f"Kafka to take a request: {errors[-1]}")
