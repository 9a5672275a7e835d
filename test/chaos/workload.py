"""Concurrent writers, and the record of what they committed in which order."""

import itertools
import json
import random
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg.sql import SQL

from harness import KafkaClient, Postgres

from .checker import Event, Row

Connection = psycopg.Connection[tuple[Any, ...]]
Values = tuple[str | None, str | None, str]  # topic, key, payload

# queue.sent is not relayed. It has a row for each call of send(), in the same transaction.
SCHEMA = """
CREATE SCHEMA queue;
CREATE TABLE queue.events (topic text, key text, payload text);
CREATE TABLE queue.sent (LIKE queue.events);
"""
_WRITERS = 4
_MEAN_PAUSE = 0.06  # seconds between one writer's transactions
_TOPIC_LIMIT = 200_000


@dataclass(frozen=True)
class Topics:
    wide: str  # several partitions, and records with keys
    narrow: str  # one partition, which shows the order of all that goes there

    @classmethod
    def create(cls, kafka: KafkaClient, prefix: str) -> "Topics":
        return cls(
            kafka.create_topic(f"{prefix}-wide", 6),
            kafka.create_topic(f"{prefix}-narrow", 1, {"max.message.bytes": _TOPIC_LIMIT}),
        )


class Workload:
    """Writes to whichever server primary() names, and carries on after it crashes or changes."""

    def __init__(self, primary: Callable[[], Postgres], topics: Topics, seed: int) -> None:
        self.primary = primary
        self.topics = topics
        self.stopping = threading.Event()
        self.slow = False  # while the relay is far behind
        self._seed = seed
        self._commit_lock = threading.Lock()
        self._commit_numbers = itertools.count()
        self._commit_order: dict[str, int] = {}
        self._pool = ThreadPoolExecutor(_WRITERS, "writer")
        self._writers: list[Future[None]] = []

    def start(self) -> None:
        writers = [_Writer(self, f"w{number}", self._seed) for number in range(_WRITERS)]
        self._writers = [self._pool.submit(writer.run) for writer in writers]

    def raise_failure(self) -> None:
        for writer in self._writers:
            if writer.done():
                writer.result()

    def stop(self) -> None:
        self.stopping.set()
        self._pool.shutdown()

    def commit(self, connection: Connection, transaction: str, *, prepared: bool) -> None:
        """Transactions overlap but commit in turn, which gives their order without the WAL."""
        with self._commit_lock:
            self._commit_order[transaction] = next(self._commit_numbers)
            connection.execute(
                SQL("COMMIT PREPARED {}").format(transaction) if prepared else SQL("COMMIT")
            )

    def committed_rows(self) -> Iterator[Row]:
        """The tables decide: a writer cannot know the fate of a commit that a crash cut off."""
        query = "TABLE queue.events UNION ALL TABLE queue.sent"
        for topic, key, payload in self.primary().sql(query):
            transaction, index, bad, _padding = json.loads(payload)
            event = (topic, key and key.encode(), payload.encode())
            yield Row(event, self._commit_order[transaction], index, bad)

    def dead_letters(self) -> list[Event]:
        return self.primary().sql("SELECT topic, key, payload FROM pglsn_kafka.dead_letters")


class _Writer:
    def __init__(self, workload: Workload, name: str, seed: int) -> None:
        self._workload = workload
        self._name = name
        self._random = random.Random(f"{seed}-{name}")
        self._numbers = itertools.count()
        self._transaction = ""
        self._indexes = itertools.count()

    def run(self) -> None:
        stopping = self._workload.stopping
        while not stopping.wait(0.2):
            server = self._workload.primary()
            with suppress(psycopg.OperationalError), server.connect() as connection:
                self._finish_prepared(connection)
                while server is self._workload.primary() and not stopping.is_set():
                    self._transact(connection)
                    pause = self._random.expovariate(1 / _MEAN_PAUSE)
                    stopping.wait(pause * 10 if self._workload.slow else pause)

    def _finish_prepared(self, connection: Connection) -> None:
        query = "SELECT gid FROM pg_prepared_xacts WHERE gid LIKE %s"
        for (transaction,) in connection.execute(query, [f"{self._name}-%"]).fetchall():
            self._workload.commit(connection, transaction, prepared=True)

    def _chance(self, probability: float) -> bool:
        return self._random.random() < probability

    def _transact(self, connection: Connection) -> None:
        self._transaction = f"{self._name}-{next(self._numbers)}"
        self._indexes = itertools.count()
        connection.execute("BEGIN")
        if self._chance(0.2):
            connection.execute("SET LOCAL synchronous_commit = off")
        for _ in range(self._random.randint(1, 3)):
            if self._chance(0.2):
                connection.execute("SAVEPOINT step")
                self._write(connection)
                connection.execute("ROLLBACK TO step" if self._chance(0.5) else "RELEASE step")
            else:
                self._write(connection)

        prepared = self._chance(0.1)
        if prepared:
            connection.execute(SQL("PREPARE TRANSACTION {}").format(self._transaction))
        # Others begin later and commit sooner meanwhile.
        if self._chance(0.2):
            self._workload.stopping.wait(self._random.uniform(0, 0.05))
        if not self._chance(0.1):
            self._workload.commit(connection, self._transaction, prepared=prepared)
        elif prepared:
            connection.execute(SQL("ROLLBACK PREPARED {}").format(self._transaction))
        else:
            connection.execute("ROLLBACK")

    def _write(self, connection: Connection) -> None:
        if self._chance(0.05):
            count = 1000 if self._chance(0.02) else self._random.randint(2, 50)
            with connection.cursor().copy("COPY queue.events FROM STDIN") as copy:
                for _ in range(count):
                    copy.write_row(self._any_row())
        elif self._chance(0.1):
            self._send(connection)
        else:
            rows = [self._any_row() for _ in range(self._random.randint(1, 4))]
            places = ", ".join(["(%s, %s, %s)"] * len(rows))
            connection.execute(
                f"INSERT INTO queue.events VALUES {places}", [*itertools.chain(*rows)]
            )

    def _send(self, connection: Connection) -> None:
        topic, key, payload = self._good_row()
        connection.execute("INSERT INTO queue.sent VALUES (%s, %s, %s)", [topic, key, payload])
        # A message that is alone in a subtransaction shares its LSN with the parent's next row.
        alone = self._chance(0.5)
        if alone:
            connection.execute("SAVEPOINT alone")
        connection.execute("SELECT pglsn_kafka.send(%s, %s::text, %s)", [topic, payload, key])
        if alone:
            connection.execute("RELEASE alone")

    def _any_row(self) -> Values:
        if self._chance(0.002):
            return self._row(self._random.choice([None, "no such topic"]), None, 10, bad=True)
        # Only the broker knows that this one is too large, and it refuses the whole batch.
        if self._chance(0.00005):
            return self._row(self._workload.topics.narrow, None, _TOPIC_LIMIT * 3, bad=True)
        return self._good_row()

    def _good_row(self) -> Values:
        topics = self._workload.topics
        size = 10_000 if self._chance(0.002) else self._random.randint(0, 100)
        if self._chance(0.4):
            return self._row(topics.narrow, None, size)
        return self._row(topics.wide, f"key-{self._random.randrange(50)}", size)

    def _row(self, topic: str | None, key: str | None, size: int, bad: bool = False) -> Values:
        padding = self._random.randbytes(size // 2).hex()
        return topic, key, json.dumps([self._transaction, next(self._indexes), bad, padding])
