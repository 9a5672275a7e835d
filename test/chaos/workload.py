"""Concurrent writers, and the record of what they committed in which order."""

import itertools
import json
import random
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psycopg
from psycopg.sql import SQL

from harness import Postgres, wait_until

from .checker import Event, Row
from .cluster import CLIENT_LIMIT, TOPIC_LIMIT, WIDE_PARTITIONS, Topics
from .sessions import Connection, Gate

Values = tuple[str | None, str | None, str]  # topic, key, payload

# queue.sent is not relayed. It has a row for each call of send(), in the same transaction.
# queue.repaired is relayed, but all its rows are suppressed.
SCHEMA = """
CREATE SCHEMA queue;
CREATE TABLE queue.events (topic text, key text, payload text);
CREATE TABLE queue.sent (LIKE queue.events);
CREATE TABLE queue.placed (LIKE queue.events, part int);
CREATE TABLE queue.repaired (LIKE queue.events);
CREATE TABLE queue.logged (topic text, key text, backwards text, draft boolean);
CREATE VIEW queue.viewed AS
    SELECT topic, key, reverse(backwards) AS payload FROM queue.logged WHERE NOT draft;
"""
ROUTES = """
SELECT pglsn_kafka.add_route('queue.placed', key_column => 'key', partition_column => 'part'),
       pglsn_kafka.add_route('queue.repaired'), pglsn_kafka.add_route('queue.viewed')
"""
_ROWS = """
SELECT *, NULL::int AS part
FROM (TABLE queue.events UNION ALL TABLE queue.sent UNION ALL TABLE queue.viewed) AS unplaced
UNION ALL TABLE queue.placed
"""
_WRITERS = 4
_MEAN_PAUSE = 0.06  # seconds between one writer's transactions


class Workload:
    """Writes to whichever server primary() names, and carries on after it crashes or changes."""

    def __init__(
        self, primary: Callable[[], Postgres], topics: Topics, seed: int, *, only_rows: bool = False
    ) -> None:
        self.primary = primary
        self.only_rows = only_rows  # no send(), view or suppress(), which need the extension
        self.topics = topics
        self.stopping = threading.Event()
        self.gate = Gate()  # closed for a gap or a checkpoint
        self.slow = False  # while the relay is far behind
        self.withholding = False  # rows for the fleeting topic
        self.skipped: set[Event] = set()
        self._commit_lock = threading.Lock()
        self._commit_numbers = itertools.count()
        self._commit_order: dict[str, int] = {}
        self._pool = ThreadPoolExecutor(_WRITERS, "writer")
        self._writers = [_Writer(self, f"w{number}", seed) for number in range(_WRITERS)]
        self._runs: list[Future[None]] = []

    def start(self) -> None:
        self._runs = [self._pool.submit(writer.run) for writer in self._writers]

    def raise_failure(self) -> None:
        for run in self._runs:
            if run.done():
                run.result()

    @contextmanager
    def fleeting_withheld(self) -> Iterator[set[Event]]:
        """Gives all rows of the fleeting topic, and no more of them commit until the block ends."""
        self.withholding = True
        try:
            wait_until(
                lambda: not any(writer.may_write_fleeting for writer in self._writers),
                120,
                "the writers to end their transactions",
            )
            yield self.fleeting_rows()
        finally:
            self.withholding = False

    def fleeting_rows(self) -> set[Event]:
        query = f"SELECT topic, key, payload FROM ({_ROWS}) AS rows WHERE topic = %s"
        return {_event(*row) for row in self.primary().sql(query, [self.topics.fleeting])}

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
        for topic, key, payload, partition in self.primary().sql(_ROWS):
            transaction, index, flaw, _padding = json.loads(payload)
            event = _event(topic, key, payload)
            commit = self._commit_order[transaction]
            yield Row(event, commit, index, bool(flaw), event in self.skipped, partition)

    def flaws(self) -> Counter[str]:
        """How many committed rows should be dead letters, for each reason."""
        query = f"SELECT payload::json->>2, count(*) FROM ({_ROWS}) AS rows GROUP BY 1"
        flaws = Counter({flaw: count for flaw, count in self.primary().sql(query) if flaw})
        return flaws + Counter(skipped=len(self.skipped))


def _event(topic: str | None, key: str | None, payload: str) -> Event:
    return topic, None if key is None else key.encode(), payload.encode()


class _Writer:
    def __init__(self, workload: Workload, name: str, seed: int) -> None:
        self.may_write_fleeting = False  # in a transaction that is open, or that a crash cut off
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
                    # Set before the look, so that fleeting_withheld() cannot come in between.
                    self.may_write_fleeting = True
                    self.may_write_fleeting = not self._workload.withholding
                    with self._workload.gate.passage():
                        self._transact(connection)
                    self.may_write_fleeting = False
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
                undone = self._chance(0.5)
                if undone and self._chance(0.3):
                    self._repair(connection)
                connection.execute("ROLLBACK TO step" if undone else "RELEASE step")
            else:
                self._write(connection)
        if self._chance(0.05):
            self._repair(connection)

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
        elif self._chance(0.1) and not self._workload.only_rows:
            self._send(connection)
        elif self._chance(0.1):
            self._place(connection)
        elif self._chance(0.15) and not self._workload.only_rows:
            self._log(connection)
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

    def _place(self, connection: Connection) -> None:
        flaw = "no such partition" if self._chance(0.01) else None
        partition = self._random.randrange(WIDE_PARTITIONS) + (WIDE_PARTITIONS if flaw else 0)
        row = self._row(self._workload.topics.wide, self._key(), 10, flaw)
        connection.execute("INSERT INTO queue.placed VALUES (%s, %s, %s, %s)", [*row, partition])

    def _log(self, connection: Connection) -> None:
        topic, key, payload = self._any_row()
        row = [topic, key, payload[::-1], self._chance(0.2)]
        connection.execute("INSERT INTO queue.logged VALUES (%s, %s, %s, %s)", row)

    def _repair(self, connection: Connection) -> None:
        if self._workload.only_rows:
            return
        connection.execute("SELECT pglsn_kafka.suppress()")
        connection.execute("INSERT INTO queue.repaired VALUES (%s, %s, %s)", self._good_row())

    def _any_row(self) -> Values:
        if self._chance(0.002):
            return self._row(self._random.choice([None, "no such topic"]), None, 10, "bad topic")
        # With exactly_once each of these costs the relay seconds, in which no fault is injected.
        return self._refused_row() if self._chance(0.0002) else self._good_row()

    def _refused_row(self) -> Values:
        """But for the first kind, only a broker can tell, and it refuses the whole batch."""
        topics = self._workload.topics
        kinds = [
            (topics.wide, self._key(), CLIENT_LIMIT + 2, "too large to send"),
            (topics.narrow, None, TOPIC_LIMIT * 2, "too large"),
            (topics.opaque, self._key(), TOPIC_LIMIT * 2, "too large, opaque"),
            (topics.compacted, None, 10, "no key"),
            (topics.opaque, None, 10, "no key, opaque"),
        ]
        return self._row(*self._random.choice(kinds))

    def _good_row(self) -> Values:
        topics = self._workload.topics
        size = 10_000 if self._chance(0.002) else self._random.randint(0, 100)
        (topic,) = self._random.choices([*topics], weights=[40, 30, 10, 10, 10])
        key = self._key()
        if topic == topics.fleeting and not self.may_write_fleeting:
            topic = topics.wide
        return self._row(topic, None if topic == topics.narrow else key, size)

    def _key(self) -> str:
        return f"key-{self._random.randrange(50)}"

    def _row(
        self, topic: str | None, key: str | None, size: int, flaw: str | None = None
    ) -> Values:
        padding = self._random.randbytes(size // 2).hex()
        return topic, key, json.dumps([self._transaction, next(self._indexes), flaw, padding])
