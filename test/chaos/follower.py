"""Reading a topic as its records arrive, before compaction or a deletion removes them."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from harness import Kafka, Record
from harness.kafka_client import records_in

Place = tuple[int, int]  # a partition and an offset
_CONFIG = {
    "isolation.level": "read_committed",
    "fetch.wait.max.ms": 500,
    # A broker that has not yet heard of a new topic must not hide it for five minutes.
    "topic.metadata.refresh.interval.ms": 1000,
}


class Follower:
    """Follows one life of a topic, from its creation to its deletion."""

    def __init__(
        self, kafka: Kafka, topic: str, partitions: int, take: Callable[[Record], None]
    ) -> None:
        self._places: set[Place] = set()
        self._stopping = threading.Event()
        self._pool = ThreadPoolExecutor(1, "follower")
        starts = [TopicPartition(topic, number, OFFSET_BEGINNING) for number in range(partitions)]

        def follow() -> None:
            with closing(kafka.consumer(_CONFIG)) as consumer:
                consumer.assign(starts)
                while not self._stopping.is_set():
                    for record in records_in(consumer.consume(10_000, 0.1)):
                        take(record)
                        self._places.add((record.partition, record.offset))

        self._run = self._pool.submit(follow)

    def places(self) -> set[Place]:
        """Of the records that it has read."""
        if self._run.done():
            self._run.result()
        return self._places.copy()

    def stop(self) -> None:
        self._stopping.set()
        self._pool.shutdown()
        self._run.result()
