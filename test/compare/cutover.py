"""The manual's cut-over and way back, run from its own text while an application keeps writing."""

import json
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from harness import Postgres, Record, Relay, wait_until
from harness.debezium import table_settings
from harness.postgres import Settings
from manual import runs

from .changes import steady
from .peers import DEFAULT_TABLE, ONLY_THE_OUTBOX, Peers, comparable
from .reader import Reader

_PAGE = "docs/from-debezium.md"
_TOPIC = "outbox.event.order"
_OTHER_TOPIC = "dbserver1.public.orders"
_CUSTOMERS_TOPIC = "dbserver1.public.customers"
_SEND_TOPIC = "sent"
_WRITE = """
    WITH made AS (INSERT INTO orders SELECT generate_series(%s::int, %s) RETURNING n)
    INSERT INTO outboxevent (aggregatetype, aggregateid, payload)
    SELECT 'order', n %% 20, to_jsonb(n) FROM made"""
_ALL_TABLES = {
    "topic.prefix": "dbserver1",
    "transforms.outbox.predicate": "outbox",
    "predicates": "outbox",
    "predicates.outbox.type": "org.apache.kafka.connect.transforms.predicates.TopicNameMatches",
    "predicates.outbox.pattern": r"dbserver1\.public\.outboxevent",
}
_CUSTOMERS = """
    CREATE TABLE customers (id int PRIMARY KEY, seen int NOT NULL, balance numeric(8, 2));
    INSERT INTO customers SELECT g, -1, g FROM generate_series(1, 200) g"""
# Each change leaves the number of its commit in a row, or in a key that it deletes.
_CHANGE_CUSTOMERS = """
    WITH gone AS (DELETE FROM customers WHERE id = 997 + %(n)s),
         made AS (INSERT INTO customers VALUES (1000 + %(n)s, %(n)s, 0))
    UPDATE customers SET seen = %(n)s, balance = balance + 0.25 WHERE id = %(n)s %% 20 + 1"""


class _Application:
    """Commits orders and their events, numbered from 0, three at a time, and changes customers."""

    def __init__(self, server: Postgres) -> None:
        self.server = server
        self.committed = 0

    def commit(self) -> None:
        with self.server.connect() as connection, connection.transaction():
            connection.execute(_WRITE, [self.committed, self.committed + 2])
            connection.execute(_CHANGE_CUSTOMERS, {"n": self.committed})
        self.committed += 3

    @contextmanager
    def writing(self) -> Iterator[None]:
        stop = threading.Event()

        def write() -> None:
            while not stop.wait(0.02):
                self.commit()

        with ThreadPoolExecutor(1) as pool:
            writer = pool.submit(write)
            try:
                yield
            finally:
                stop.set()
                writer.result()

    def let_it_write(self) -> None:
        goal = self.committed + 60
        wait_until(lambda: self.committed >= goal, 60, "the application")


class _Migration:
    """One server's move from Debezium to the relay and back."""

    def __init__(self, reader: Reader, application: _Application) -> None:
        self.reader = reader
        self.peers = reader.peers
        self.server = reader.server
        self.application = application

    def follow(self, *headings: str) -> None:
        """Follow sections of the page, with events committed before, during and after each."""
        with self.application.writing():
            for heading in headings:
                self.application.let_it_write()
                self.reader.follow(heading)
            self.application.let_it_write()

    def look_around(self) -> set[str]:
        """Returns the topics that the page shows the connector to write to."""
        self.wait_for_debezium()
        free_slots, config, topics = self.reader.follow("Before you start")
        assert free_slots == "1", free_slots
        assert not {"slot.name", "publication.name"} & json.loads(config).keys(), config
        return set(json.loads(topics)[self.reader.connector]["topics"])

    def start_the_relay(self, step_4: str = "4. Create the extension and its routes") -> None:
        self.reader.follow("1. Load the library")
        self.wait_for_debezium()
        self.follow("2. Stop the connector", "3. Copy its slot", step_4)
        # Kafka creates no topics here, so a connector that captured this would stall.
        self.server.sql("SELECT pglsn_kafka.send(%s, 'not for Debezium')", [_SEND_TOPIC])
        stats = Relay(self.server).stats()
        assert stats["decoder"] == self.peers.decoder, stats

    def check_the_relay_took_over(self, slots: Sequence[str]) -> None:
        Relay(self.server).flush()
        theirs, ours = self.check_stream(slots)
        assert self.application.committed - 1 in ours - theirs, "Debezium still has the outbox"
        assert 0 in theirs - ours, "the relay did not start where Debezium had confirmed"

    def go_back(self, heading: str) -> None:
        self.follow(heading)
        self.wait_for_debezium()
        self.follow("Remove the relay")
        self.wait_for_debezium()
        theirs, ours = self.check_stream(["debezium"])
        assert self.application.committed - 1 in theirs - ours, "the relay still has the outbox"

    def wait_for_debezium(self) -> None:
        """Commit events, and wait until Debezium has sent them."""
        self.application.commit()
        newest = set(range(self.application.committed)[-3:])
        debezium = self.peers.debezium

        def have_arrived() -> bool:
            debezium.check(self.reader.connector)
            return newest <= _numbers(self.peers.read([_TOPIC])[0])

        wait_until(have_arrived, 120, lambda: f"Debezium to send:\n{debezium.log()[-4000:]}")

    def check_stream(self, slots: Sequence[str]) -> tuple[set[int], set[int]]:
        """Kafka has the table's events and no others. Returns Debezium's numbers and ours."""
        present = self.server.sql("SELECT slot_name FROM pg_replication_slots ORDER BY 1")
        assert [name for (name,) in present] == list(slots), present
        theirs, ours = self.peers.read([_TOPIC])
        records = sorted([*theirs, *ours], key=lambda record: record.offset)
        missing = set(range(self.application.committed)) - _numbers(records)
        assert not missing, f"{len(missing)} events fell into a gap, from {min(missing)}"
        rows = self.server.sql("SELECT id::text, aggregateid, payload::text FROM outboxevent")
        assert {
            (record.headers["id"], _bare(record.key), _bare(record.value)) for record in records
        } == {tuple(column.encode() for column in row) for row in rows}, (
            "the records are not the table's rows"
        )
        _check_repeats_and_order(records)
        sent = _numbers(theirs), _numbers(ours)
        print(f"  {len(rows)} events, none missing, {len(sent[0] & sent[1])} sent by both")
        return sent


def _bare(text: bytes | None) -> bytes:
    """Without JsonConverter's quotes."""
    return (text or b"").strip(b'"')


def _numbers(records: Sequence[Record]) -> set[int]:
    return {int(_bare(record.value)) for record in records}


def _check_repeats_and_order(records: Sequence[Record]) -> None:
    first: dict[int, Record] = {}
    for record in records:
        original = first.setdefault(int(_bare(record.value)), record)
        assert comparable(record) == comparable(original), (original, record)
    for key in {record.key for record in records}:
        events = [(each.partition, number) for number, each in first.items() if each.key == key]
        assert len({partition for partition, _ in events}) == 1, f"{key!r} changed its partition"
        assert events == sorted(events), f"{key!r} is out of order"


@contextmanager
def _migration(peers: Peers, connector: Settings) -> Iterator[_Migration]:
    """Debezium at work on a server that has never loaded the library, and has one slot to spare."""
    topics = [_TOPIC, _OTHER_TOPIC, _CUSTOMERS_TOPIC, _SEND_TOPIC]
    with peers.server(topics, {"max_replication_slots": 2}) as server:
        server.sql(DEFAULT_TABLE)
        server.sql("CREATE TABLE orders (n int PRIMARY KEY)")
        server.sql(_CUSTOMERS)
        with peers.connector(server, connector) as name:
            yield _Migration(Reader(peers, server, name), _Application(server))


@runs(
    _PAGE,
    "### Before you start",
    "### 2. Stop the connector",
    "### 3. Copy its slot",
    "### 4. Create the extension and its routes",
    "### 5. Drop Debezium's slot",
    "### If Debezium's slot was dropped",
    "### Remove the relay",
)
def cut_over(peers: Peers) -> None:
    """All five steps, and back from there."""
    with _migration(peers, ONLY_THE_OUTBOX) as migration:
        assert migration.look_around() == {_TOPIC}
        migration.start_the_relay()
        migration.follow("5. Drop Debezium's slot")
        migration.check_the_relay_took_over(["pglsn_kafka_shop"])
        migration.go_back("If Debezium's slot was dropped")
        theirs, ours = peers.read([_TOPIC])
        assert _numbers(ours) - _numbers(theirs), "Debezium sent the whole table again"


@runs(_PAGE, "### If Debezium's slot is still there")
def back_before_the_slot_is_dropped(peers: Peers) -> None:
    with _migration(peers, ONLY_THE_OUTBOX) as migration:
        migration.wait_for_debezium()
        migration.start_the_relay()
        migration.check_the_relay_took_over(["debezium", "pglsn_kafka_shop"])
        migration.go_back("If Debezium's slot is still there")


def connector_with_other_tables(peers: Peers) -> None:
    """The other table's topic misses nothing, whichever relay has the outbox."""
    with _migration(peers, _ALL_TABLES) as migration:

        def wait_for_all_orders() -> None:
            wanted = {b"Struct{n=%d}" % n for n in range(migration.application.committed)}

            def missing() -> set[bytes]:
                peers.debezium.check(migration.reader.connector)
                return wanted - {record.key for record in peers.kafka.read_all(_OTHER_TOPIC)}

            wait_until(lambda: not missing(), 120, lambda: f"{len(missing())} more orders")

        migration.application.commit()
        wait_for_all_orders()
        assert migration.look_around() == {_TOPIC, _OTHER_TOPIC, _CUSTOMERS_TOPIC}
        migration.start_the_relay()
        migration.follow("Keep the connector for other tables")
        wait_for_all_orders()
        migration.check_the_relay_took_over(["debezium", "pglsn_kafka_shop"])
        migration.go_back("If the connector kept running for other tables")
        wait_for_all_orders()


@runs(_PAGE, "### 4, for a whole connector")
def whole_connector(peers: Peers) -> None:
    """The outbox and two tables move together with no snapshot, and go back."""
    settings = {
        **table_settings(),
        **_ALL_TABLES,
        "transforms": "outbox",
        "decimal.handling.mode": "string",
    }
    with _migration(peers, settings) as migration:
        assert migration.look_around() == {_TOPIC, _OTHER_TOPIC, _CUSTOMERS_TOPIC}
        peers.debezium.store_position(migration.reader.connector, migration.server)
        migration.start_the_relay("4, for a whole connector")
        migration.follow("5. Drop Debezium's slot")
        migration.check_the_relay_took_over(["pglsn_kafka_shop"])
        theirs, ours = _check_tables(migration)
        shapes = [{repr(steady(record)) for record in each} for each in (theirs, ours)]
        assert shapes[0] & shapes[1], "no change was sent by both, or not as the same record"
        assert len(ours) > 100
        assert not [record for record in ours if b'"op":"r"' in (record.value or b"")]
        migration.go_back("If Debezium's slot was dropped")
        _check_tables(migration)


def _check_tables(migration: _Migration) -> tuple[list[Record], list[Record]]:
    """Each change is in its topic, which ends equal to the table. Returns theirs and ours."""
    peers, committed = migration.peers, migration.application.committed
    rows = migration.server.sql("SELECT id, seen, balance::text FROM customers")
    table = {row[0]: dict(zip(("id", "seen", "balance"), row, strict=True)) for row in rows}
    wanted = {
        *((op, number) for number in range(0, committed, 3) for op in "cu"),
        *(("d", number) for number in range(0, committed - 3, 3)),
        *(("order", number) for number in range(committed)),
    }

    def problems() -> list[object]:
        found, state = set(), {}
        partitions: dict[int, int] = {}
        for record in peers.kafka.read_all(_CUSTOMERS_TOPIC):
            key, value = json.loads(record.key or b"")["id"], json.loads(record.value or b"{}")
            assert partitions.setdefault(key, record.partition) == record.partition
            state[key] = after = value.get("after")
            found.add((value.get("op"), after["seen"] if after else key - 1000))
        for record in peers.kafka.read_all(_OTHER_TOPIC):
            found.add(("order", json.loads(record.key or b"")["n"]))
        return [
            *wanted - found,
            *(key for key in {*table, *state} if state.get(key) != table.get(key)),
        ]

    wait_until(lambda: not problems(), 30, lambda: f"changes and rows: {problems()[:20]}")
    return peers.read([_CUSTOMERS_TOPIC, _OTHER_TOPIC])
