"""What all sections share: the options, the broker and its topics, Debezium's worker, servers."""

import enum
import functools
import itertools
import math
import os
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from confluent_kafka import OFFSET_END, Consumer, IsolationLevel, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec
from confluent_kafka.cimpl import NewTopic

from harness import Installation, Kafka, Postgres, Stage, wait_until
from harness.debezium import Debezium

from . import release
from .broker import END_TOPIC, Broker, start_broker
from .machine import PageReserve
from .time_limit import OutOfTime, time_limit
from .tuning import LARGE_HEAP_MB, debezium_jvm

T = TypeVar("T")

USUAL_SECONDS = 3  # of a timed drain
_ATTEMPT_SECONDS = 120
_CLEAN_UP_SECONDS = 15  # that a section has after its last attempt
_SERVER = {
    "shared_buffers": "256MB",
    # Neither a checkpoint nor a vacuum should fall into one contender's run and not another's.
    "max_wal_size": "32GB",
    "checkpoint_timeout": "1h",
    "autovacuum": False,
    "wal_init_zero": False,
    "wal_recycle": False,  # so that a checkpoint frees the WAL of the runs before it
    # Not 0: the walsender would then look for a reply after each write, which slows every peer.
    "wal_sender_timeout": "1h",
}


class Heap(enum.Enum):
    """Debezium's. Its JVM keeps what it has once used, so each size needs a JVM of its own."""

    SMALL = enum.auto()
    LARGE = enum.auto()


@dataclass(frozen=True)
class Options:
    contenders: Sequence[str]
    seconds: float  # the least that a timed drain lasts
    scale: float
    repeats: int
    kafka_options: str
    direct_options: Mapping[str, str]
    debezium_options: Mapping[str, str]
    perf: Path | None
    debezium_heap_mb: int

    @property
    def stretch(self) -> float:
        """About how much longer than usual a section takes."""
        return max(self.scale, self.seconds / USUAL_SECONDS)

    @property
    def few_repeats(self) -> int:
        """For figures that no ratio of the main targets needs."""
        return (self.repeats + 2) // 3


class Lab(ExitStack):
    """Starts each shared thing when it is first needed, and ends them all with the `with` block."""

    def __init__(
        self,
        installation: Installation,
        options: Options,
        broker: Mapping[str, object] | None = None,
    ) -> None:
        super().__init__()
        self._broker_properties = broker or {}
        self.installation = installation
        self.options = options
        self.debezium_has_run: set[str] = set()  # the kinds of work that its JVM has compiled
        self.producer_properties: Mapping[str, str] = {}  # see producing()
        self.deadline = math.inf  # by time.monotonic(); a repeat that would end later is left out
        self.reserve = PageReserve()
        self._cutoff = math.inf
        self._failures: list[str] = []  # of the present section
        self._address: str | None = None
        self._admin: AdminClient | None = None
        self._debezium: Debezium | None = None
        self._heap: Heap | None = None
        self._partitions: dict[str, int] = {}
        self._topic_numbers = itertools.count(1)

    def run_section(
        self, section: Callable[[], T], heap: Heap | None, seconds: float, most_seconds: float
    ) -> tuple[T | None, list[str]]:
        """Gives its result, unless it failed as a whole, and the parts of it that failed."""
        now = time.monotonic()
        self.deadline, self._cutoff, self._failures = now + seconds, now + most_seconds, []
        if heap is not self._heap:
            self._end_debezium()
            self._heap = heap
        result = self._guard("the section", section, self._cutoff)
        if self._failures:
            self._start_afresh()
        return result, self._failures

    def attempt(self, what: str, action: Callable[[], T]) -> T | None:
        """Does a part of a section. If that fails or hangs, it gives None and the rest goes on."""
        now = time.monotonic()
        seconds = _ATTEMPT_SECONDS * max(self.options.stretch, 1)
        end = min(now + seconds, self._cutoff - _CLEAN_UP_SECONDS)
        if end <= now:
            self._failures.append(f"{what} (no time was left for it)")
            return None
        return self._guard(what, action, end)

    def _guard(self, what: str, action: Callable[[], T], end: float) -> T | None:
        try:
            with time_limit(end):
                return action()
        except (Exception, OutOfTime) as error:
            traceback.print_exc()
            self._failures.append(f"{what} ({type(error).__name__})")
            print(f"FAILED: {self._failures[-1]}", flush=True)
            return None

    def _start_afresh(self) -> None:
        """The broker or Debezium may be what failed, or may have been left with topics."""
        self.close()
        self._admin = None
        for name in ("broker", "end_consumer"):
            vars(self).pop(name, None)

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
    def broker(self) -> Broker:
        return start_broker(self, self._broker_properties)

    @property
    def kafka(self) -> Kafka:
        return self.broker.kafka

    @property
    def bootstrap(self) -> str:
        """The brokers, for a contender."""
        return self._address or self.kafka.bootstrap

    @contextmanager
    def producing(self, address: str | None, properties: Mapping[str, str]) -> Iterator[None]:
        """Contenders that start in the block use this address and these librdkafka properties."""
        self._address, self.producer_properties = address, properties
        try:
            yield
        finally:
            self._address, self.producer_properties = None, {}

    @property
    def admin(self) -> AdminClient:
        if self._admin is None:
            self._admin = self.kafka.admin()
        return self._admin

    @functools.cached_property
    def end_consumer(self) -> Consumer:
        """Follows END_TOPIC. The broker answers a fetch at once when a record comes."""
        config = {"isolation.level": "read_committed", "fetch.wait.max.ms": 1000}
        consumer = self.enter_context(closing(self.kafka.consumer(config)))
        consumer.assign([TopicPartition(END_TOPIC, 0, self.end_offsets([END_TOPIC])[0])])
        return consumer

    @property
    def debezium(self) -> Debezium:
        if not self._debezium:
            megabytes = LARGE_HEAP_MB if self._heap is Heap.LARGE else self.options.debezium_heap_mb
            worker = Debezium(self.kafka, debezium_jvm(megabytes), unix_socket=True)
            self._debezium = worker
            self.callback(self._end_debezium)
            worker.start()
        return self._debezium

    def _end_debezium(self) -> None:
        if self._debezium:
            self._debezium.destroy()
        self._debezium = None
        self.debezium_has_run.clear()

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
        self.reserve.forget()
        self._admin = None  # it would remember the partitions of an earlier topic of the same name
        created = self.admin.create_topics(
            [NewTopic(name, partitions) for name in names], request_timeout=300
        )
        for future in created.values():
            future.result()
        wait_until(lambda: self.kafka.topics() >= set(names), 300, "the topics")
        self.end_offsets(names)  # answered only once the broker has made every log
        try:
            yield names
        finally:
            for future in self.admin.delete_topics(names, request_timeout=300).values():
                future.result()
            wait_until(lambda: self.kafka.topics().isdisjoint(names), 300, "the topics to go")

    def discard_records(self, topics: Sequence[str]) -> None:
        """Have the broker drop the full segments. prepare_run() waits for that."""
        self.empty_partitions(
            place
            for place in self.places(topics)
            if self._has_old_segments(f"{place.topic}-{place.partition}")
        )

    def empty_partitions(self, places: Iterable[TopicPartition]) -> None:
        ends = [TopicPartition(place.topic, place.partition, OFFSET_END) for place in places]
        if ends:
            for future in self.admin.delete_records(ends, request_timeout=60).values():
                future.result()

    def prepare_run(self, topics: Sequence[str], events: int) -> None:
        """Neither the freeing of old records nor the first touch of memory may fall into it."""
        logs = [f"{place.topic}-{place.partition}" for place in self.places(topics)]

        def is_done() -> bool:
            has_deleted_topics = any(self.broker.logs.glob("*-delete"))
            return not has_deleted_topics and not any(map(self._has_old_segments, logs))

        wait_until(is_done, 120, "the broker to discard old records")
        self.reserve.fill(events)

    def _has_old_segments(self, log: str) -> bool:
        names = os.listdir(self.broker.logs / log)
        return sum(name.endswith((".log", ".log.deleted")) for name in names) > 1

    def places(self, topics: Sequence[str]) -> list[TopicPartition]:
        return [
            TopicPartition(topic, partition)
            for topic in topics
            for partition in range(self._partitions.get(topic, 1))
        ]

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
        places = self.places(topics)

        def ask() -> list[int] | None:
            requests = dict.fromkeys(places, latest)
            futures = self.admin.list_offsets(
                requests, isolation_level=isolation, request_timeout=60
            )
            if any(future.exception() for future in futures.values()):
                return None
            return [futures[place].result().offset for place in places]

        return wait_until(ask, 60, "the topics' end offsets")


def socket_conninfo(server: Postgres, **options: str) -> str:
    return server.conninfo(host=str(server.directory), **options)
