"""What all sections share: the options, the broker, the C programs and throwaway servers."""

import functools
import itertools
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from confluent_kafka import IsolationLevel, Message, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec
from confluent_kafka.cimpl import NewTopic

from harness import Installation, Kafka, Postgres, Stage, free_port, wait_until
from harness.debezium import Debezium
from harness.paths import cache_dir, fingerprint, locked
from harness.process import run, spawn

from . import release

END_TOPIC = "bench.end"  # of the event that ends a run
ROUND_TRIP_MS = 2
# Large payloads and many topics fill Debezium's queue and its producer's buffer.
LARGE_HEAP_MB = 768
_DISTANT = "DISTANT"  # the broker's listener behind the delay

_SERVER = {
    "shared_buffers": "256MB",
    # Neither a checkpoint nor a vacuum should fall into one contender's run and not another's.
    "max_wal_size": "32GB",
    "checkpoint_timeout": "1h",
    "autovacuum": False,
    "wal_init_zero": False,
    # Not 0: the walsender would then look for a reply after each write, which slows every peer.
    "wal_sender_timeout": "1h",
}
_BROKER = {
    "log.message.timestamp.type": "LogAppendTime",
    "log.segment.delete.delay.ms": 0,
    "log.initial.task.delay.ms": 0,
    "socket.send.buffer.bytes": -1,
    "socket.receive.buffer.bytes": -1,
    "broker.session.timeout.ms": 60_000,
}


@dataclass(frozen=True)
class Options:
    contenders: Sequence[str]
    scale: float
    repeats: int
    kafka_options: str
    perf: Path | None
    debezium_heap_mb: int


class Lab(ExitStack):
    """Starts each shared thing when it is first needed, and ends them all with the `with` block."""

    def __init__(
        self,
        installation: Installation,
        options: Options,
        broker: Mapping[str, object] | None = None,
    ) -> None:
        super().__init__()
        self._broker = {**_BROKER, **(broker or {})}
        self.installation = installation
        self.options = options
        self.debezium_is_warm = False
        self._debezium: Debezium | None = None
        self._heap_mb = options.debezium_heap_mb
        self._partitions: dict[str, int] = {}
        self._distant_port = free_port()
        self.is_distant = False  # whether contenders reach the broker through the delay
        self._topic_numbers = itertools.count(1)

    def scaled(self, amount: int, least: int = 1) -> int:
        return max(round(amount * self.options.scale), least)

    def chosen(self, contenders: Sequence[str]) -> list[str]:
        return [name for name in contenders if name in self.options.contenders]

    @functools.cached_property
    def stage(self) -> Stage:
        return self.installation.stage()

    @functools.cached_property
    def release_stage(self) -> Stage:
        return self.installation.stage(source=release.source())

    @functools.cached_property
    def kafka(self) -> Kafka:
        listeners = {_DISTANT: "PLAINTEXT"}
        kafka = Kafka(auto_create=False, properties=self._broker, listeners=listeners, fast=True)
        (broker,) = kafka.brokers
        kafka.advertise(_DISTANT, f"127.0.0.1:{self._distant_port}")
        self.enter_context(kafka)
        arguments = (self._distant_port, broker.ports[_DISTANT], ROUND_TRIP_MS * 1000 // 2)
        delay = spawn([program("delay"), *map(str, arguments)], kafka.directory / "delay.log")
        self.callback(delay.wait)
        self.callback(delay.kill)
        kafka.create_topic(END_TOPIC)
        # Let the broker's JVM compile its hot paths before the first contender meets it.
        topic = kafka.create_topic("bench.warm-up")
        run([program("latency"), kafka.bootstrap, topic, "20000", str(self.scaled(100_000))])
        kafka.delete_topic(topic)
        return kafka

    @property
    def bootstrap(self) -> str:
        """The brokers, for a contender."""
        near = self.kafka.bootstrap
        return f"127.0.0.1:{self._distant_port}" if self.is_distant else near

    @functools.cached_property
    def admin(self) -> AdminClient:
        return self.kafka.admin()

    @property
    def debezium(self) -> Debezium:
        if not self._debezium:
            worker = Debezium(self.kafka, debezium_jvm(self._heap_mb), unix_socket=True)
            self._debezium = self.enter_context(worker)
        return self._debezium

    def enlarge_debezium(self) -> None:
        """From now on it has the large heap."""
        if self._heap_mb < LARGE_HEAP_MB and self._debezium:
            self._debezium.destroy()
            self._debezium, self.debezium_is_warm = None, False
        self._heap_mb = max(self._heap_mb, LARGE_HEAP_MB)

    def server(
        self, settings: Mapping[str, object] | None = None, stage: Stage | None = None
    ) -> Postgres:
        return Postgres(stage or self.stage, {**_SERVER, **(settings or {})})

    def new_topic(self, config: Mapping[str, object] | None = None) -> str:
        """An empty topic of one partition, with a name that no producer has met."""
        topic = self.kafka.create_topic(f"bench.new-{next(self._topic_numbers)}", config=config)
        self.end_offsets([topic])
        return topic

    def topics(self, count: int, partitions: int = 1) -> AbstractContextManager[list[str]]:
        return self.named_topics([f"bench.{number}" for number in range(count)], partitions)

    @contextmanager
    def named_topics(self, names: list[str], partitions: int = 1) -> Iterator[list[str]]:
        """Empty topics, deleted afterwards."""
        self._partitions = dict.fromkeys(names, partitions)
        created = self.admin.create_topics(
            [NewTopic(name, partitions) for name in names], request_timeout=300
        )
        for future in created.values():
            future.result()
        wait_until(lambda: self.kafka.topics() >= set(names), 300, "the topics")
        self.end_offsets(names)  # answered only once the broker has made every log
        yield names
        for future in self.admin.delete_topics(names, request_timeout=300).values():
            future.result()
        wait_until(lambda: self.kafka.topics().isdisjoint(names), 300, "the topics to go")

    def read_from(self, topic: str, offsets: Sequence[int]) -> Iterator[Message]:
        left = sum(self.end_offsets([topic])) - sum(offsets)
        with closing(self.kafka.consumer({"fetch.queue.backoff.ms": 1})) as consumer:
            consumer.assign([TopicPartition(topic, *place) for place in enumerate(offsets)])
            while left > 0:
                batch = wait_until(lambda: consumer.consume(10_000, 0.1), 60, "records")
                left -= len(batch)
                yield from batch

    def await_commit(self, topics: Sequence[str]) -> None:
        """A commit reaches each topic a moment after the producer has heard of it."""
        ends = self.end_offsets(topics)

        def is_readable() -> bool:
            stable = self.end_offsets(topics, IsolationLevel.READ_COMMITTED)
            return all(offset >= end for offset, end in zip(stable, ends, strict=True))

        wait_until(is_readable, 120, "the last commit to reach every topic")

    def end_offsets(
        self, topics: Sequence[str], isolation: IsolationLevel = IsolationLevel.READ_UNCOMMITTED
    ) -> list[int]:
        """Of each partition of each topic, in order."""
        latest = OffsetSpec.latest()  # type: ignore[no-untyped-call]
        places = [
            TopicPartition(topic, partition)
            for topic in topics
            for partition in range(self._partitions.get(topic, 1))
        ]

        def ask() -> list[int] | None:
            requests = dict.fromkeys(places, latest)
            futures = self.admin.list_offsets(
                requests, isolation_level=isolation, request_timeout=60
            )
            if any(future.exception() for future in futures.values()):
                return None
            return [futures[place].result().offset for place in places]

        return wait_until(ask, 300, "the topics' end offsets")


def debezium_jvm(heap_mb: int) -> list[str]:
    return [f"-Xms{heap_mb}m", f"-Xmx{heap_mb}m", "-XX:+UseParallelGC"]


def socket_conninfo(server: Postgres, **options: str) -> str:
    return server.conninfo(host=str(server.directory), **options)


@functools.cache
def program(name: str) -> Path:
    """Compile one of the C programs beside this file, unless it is cached."""
    source = Path(__file__).with_name(f"{name}.c")
    flags = shlex.split(run(["pkg-config", "--cflags", "--libs", "rdkafka", "libpq"]).stdout)
    key = fingerprint(source.read_text(), source.with_name("common.h").read_text(), flags)
    binary = cache_dir() / "bench" / f"{name}-{key}"
    with locked(binary):
        if not binary.exists():
            run(["gcc", "-O2", "-Wall", "-Wextra", "-pthread", "-o", binary, source, *flags])
    return binary
