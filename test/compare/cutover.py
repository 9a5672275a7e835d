"""The manual's cut-over and way back, run from its own text while an application keeps writing."""

import json
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from harness import Postgres, Record, Relay, wait_until
from harness.postgres import Settings

from .manual import Reader
from .peers import DEFAULT_TABLE, ONLY_THE_OUTBOX, Peers, comparable

_TOPIC = "outbox.event.order"
_OTHER_TOPIC = "shop.public.orders"
_SEND_TOPIC = "sent"
_WRITE = """
    WITH made AS (INSERT INTO orders SELECT generate_series(%s::int, %s) RETURNING n)
    INSERT INTO outboxevent (aggregatetype, aggregateid, payload)
    SELECT 'order', n %% 20, to_jsonb(n) FROM made"""
_ALL_TABLES = {
    "topic.prefix": "shop",
    "transforms.outbox.predicate": "outbox",
    "predicates": "outbox",
    "predicates.outbox.type": "org.apache.kafka.connect.transforms.predicates.TopicNameMatches",
    "predicates.outbox.pattern": r"shop\.public\.outboxevent",
}


class _Application:
    """Commits orders and their events, numbered from 0, three at a time."""

    def __init__(self, server: Postgres) -> None:
        self.server = server
        self.committed = 0

    def commit(self) -> None:
        self.server.sql(_WRITE, [self.committed, self.committed + 2])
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

    def start_the_relay(self) -> None:
        self.reader.follow("1. Load the library")
        self.wait_for_debezium()
        self.follow(
            "2. Stop the connector", "3. Copy its slot", "4. Create the extension and its routes"
        )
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
        assert {(record.headers["id"], record.key, record.value) for record in records} == {
            tuple(column.encode() for column in row) for row in rows
        }, "the records are not the table's rows"
        _check_repeats_and_order(records)
        sent = _numbers(theirs), _numbers(ours)
        print(f"  {len(rows)} events, none missing, {len(sent[0] & sent[1])} sent by both")
        return sent


def _numbers(records: Sequence[Record]) -> set[int]:
    return {int(record.value or b"") for record in records}


def _check_repeats_and_order(records: Sequence[Record]) -> None:
    first: dict[int, Record] = {}
    for record in records:
        original = first.setdefault(int(record.value or b""), record)
        assert comparable(record) == comparable(original), (original, record)
    for key in {record.key for record in records}:
        events = [(each.partition, number) for number, each in first.items() if each.key == key]
        assert len({partition for partition, _ in events}) == 1, f"{key!r} changed its partition"
        assert events == sorted(events), f"{key!r} is out of order"


@contextmanager
def _migration(peers: Peers, connector: Settings) -> Iterator[_Migration]:
    """Debezium at work on a server that has never loaded the library, and has one slot to spare."""
    with peers.server([_TOPIC, _OTHER_TOPIC, _SEND_TOPIC], {"max_replication_slots": 2}) as server:
        server.sql(DEFAULT_TABLE)
        server.sql("CREATE TABLE orders (n int PRIMARY KEY)")
        with peers.connector(server, connector) as name:
            yield _Migration(Reader(peers, server, name), _Application(server))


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
        assert migration.look_around() == {_TOPIC, _OTHER_TOPIC}
        migration.start_the_relay()
        migration.follow("Keep the connector for other tables")
        wait_for_all_orders()
        migration.check_the_relay_took_over(["debezium", "pglsn_kafka_shop"])
        migration.go_back("If the connector kept running for other tables")
        wait_for_all_orders()
