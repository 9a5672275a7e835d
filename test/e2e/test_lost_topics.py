"""A captured table's topic that is deleted, made anew or emptied by retention.

The sender's unit tests try each order of reports and looks. These show that a real broker and
librdkafka behave as that model does, and that a loss ends in a mark and a snapshot.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from capturing import EXACTLY_ONCE, capture, state_of
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewPartitions
from observe import NO_AUTO_CREATE
from test_snapshots import GATE, wait_at_gate

from harness import Kafka, Relay, wait_until

COMPACT = {"cleanup.policy": "compact"}


class Tables:
    """Tables of 300 rows, each captured to a topic that has its name at the end."""

    def __init__(self, relay, kafka):
        self.relay, self.kafka = relay, kafka

    def topic(self, table):
        return f"{self.relay.topic}.{table}"

    def add(self, table, config=COMPACT, **arguments):
        self.kafka.create_topic(self.topic(table), 3, config)
        self.relay.sql(f"""CREATE TABLE {table} (id int PRIMARY KEY, n int);
                           INSERT INTO {table} SELECT generate_series(1, 300), 0""")
        capture(self.relay, table, topic=self.topic(table), **arguments)

    def remake(self, table, partitions=3):
        self.kafka.delete_topic(self.topic(table))
        self.kafka.create_topic(self.topic(table), partitions, COMPACT)

    def reasons(self):
        """Of the tables that are not streaming."""
        query = """SELECT substr(source, 8), concat(state, ': ', reason)
                   FROM pglsn_kafka.capture_stats WHERE state <> 'streaming'"""
        return dict(self.relay.sql(query))

    def wait_stale(self, table, words):
        def is_stale():
            reason = self.reasons().get(table, "")
            return reason.startswith("stale") and words in reason

        wait_until(is_stale, 30, lambda: f"{table} to be stale: {self.reasons()}")

    def wait_mended(self, *tables):
        def is_mended(table):
            rows = sorted(self.relay.dicts(f"TABLE {table}"), key=repr)
            return table not in self.reasons() and rows == state_of(
                self.kafka.read_all(self.topic(table))
            )

        for table in tables:
            self.relay.server.wait_log(f"starts a snapshot of table public.{table}\\b")
            wait_until(lambda table=table: is_mended(table), 30, lambda: f"{self.reasons()}")

    def count_snapshots(self):
        return self.relay.server.log().count("starts a snapshot of table")


def remake_under_writes(tables, table, remake):
    """The writes pass the old offsets within a moment, so only a delivery report can tell."""
    done = Event()

    def write():
        with tables.relay.connect() as session:
            while not done.wait(0.02):
                session.execute(f"UPDATE {table} SET n = n + 1 WHERE id <= 50")

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        try:
            remake()
            tables.kafka.consume(tables.topic(table), 1000)
        finally:
            done.set()
        writing.result()


@pytest.mark.slow
@pytest.mark.settings(NO_AUTO_CREATE)
def test_a_loss_is_noticed_while_the_relay_runs(relay, kafka):
    tables, admin = Tables(relay, kafka), kafka.admin()
    for table in ("idle", "busy", "shrunk", "deleted", "grown", "untouched"):
        tables.add(table)
    tables.add("expired", {"cleanup.policy": "delete"})
    relay.wait_snapshots()
    tables.add("halfway", snapshot=False)

    with relay.connect() as gate:
        gate.execute(f"{GATE}; SELECT pg_advisory_lock(1)")
        relay.sql("SELECT pglsn_kafka.snapshot('halfway', 'gate(id, 250)')")
        wait_at_gate(relay)
        kafka.consume(tables.topic("halfway"), 100)
        tables.remake("halfway")
    tables.remake("idle", partitions=5)
    grown = tables.topic("grown")
    admin.create_partitions([NewPartitions(grown, 5)])[grown].result()
    tables.remake("shrunk", partitions=1)
    kafka.delete_topic(tables.topic("deleted"))
    for deletion in admin.delete_records([TopicPartition(tables.topic("expired"), 1, 5)]).values():
        deletion.result()
    remake_under_writes(tables, "busy", lambda: tables.remake("busy", partitions=4))

    tables.wait_stale("deleted", "its topic was deleted")
    assert tables.topic("deleted") not in kafka.topics()
    kafka.create_topic(tables.topic("deleted"), 2, COMPACT)
    tables.wait_stale("expired", "removed old records")
    tables.wait_stale("grown", "gained partitions")
    tables.wait_mended("halfway", "idle", "shrunk", "busy", "deleted")
    assert set(tables.reasons()) == {"expired", "grown"}
    assert tables.count_snapshots() == 5

    relay.sql("SELECT pglsn_kafka.drop_capture('idle')")
    query = "SELECT count(*) FROM pglsn_kafka.topic_extents"
    wait_until(lambda: relay.value(query) == 7, 10, "the topic to be forgotten")


@pytest.mark.slow
@pytest.mark.settings({**EXACTLY_ONCE, "pglsn_kafka.new_topics": "partitions=3"})
def test_a_loss_is_noticed_after_a_crash_and_when_new_topics_hides_it(relay, kafka):
    tables = Tables(relay, kafka)
    tables.add("busy")
    tables.add("idle")
    relay.wait_snapshots()
    tables.add("single", snapshot=False)
    relay.sql("UPDATE single SET n = 1 WHERE id = 1")
    relay.flush()

    relay.server.stop("immediate")
    tables.remake("single")
    kafka.delete_topic(tables.topic("idle"))
    relay.server.start()

    tables.wait_mended("single", "idle")
    admin, name = kafka.admin(), tables.topic("busy")
    remake_under_writes(tables, "busy", lambda: admin.delete_topics([name])[name].result())
    tables.wait_mended("busy")
    assert tables.count_snapshots() == 3


@pytest.mark.slow
def test_a_topic_that_a_broker_makes_again_leaves_the_table_stale(relay, kafka):
    tables = Tables(relay, kafka)
    tables.add("orders")
    relay.wait_snapshots()

    kafka.delete_topic(tables.topic("orders"))
    relay.sql("UPDATE orders SET n = 1")

    tables.wait_stale("orders", "made anew")
    tables.wait_stale("orders", "not compacted")
    assert tables.count_snapshots() == 0


@pytest.fixture
def compacting_kafka():
    with Kafka(auto_create=False, properties={"log.cleaner.backoff.ms": 100}) as cluster:
        yield cluster


@pytest.mark.slow
def test_nothing_else_is_taken_for_a_loss(make_postgres, compacting_kafka, topic):
    kafka = compacting_kafka
    relay = Relay(make_postgres({"pglsn_kafka.brokers": kafka.bootstrap}), topic=topic).create()
    tables = Tables(relay, kafka)
    name = tables.topic("orders")
    tables.add("orders", {**COMPACT, "segment.ms": 1, "min.cleanable.dirty.ratio": 0})
    relay.wait_snapshots()
    for _ in range(2):
        relay.sql("UPDATE orders SET n = n + 1")
        relay.flush()
    wait_until(lambda: len(kafka.read_all(name)) < 900, 30, "compaction")

    # Another producer aborts a transaction, and leaves one open in front of the relay's records.
    other = kafka.producer({"transactional.id": name})
    other.init_transactions()
    for end in (other.abort_transaction, other.flush):
        other.begin_transaction()
        other.produce(name, key="0", partition=0)
        other.flush()
        end()
    relay.sql("UPDATE orders SET n = 0")
    relay.flush()
    kafka.kill()
    kafka.start()

    # Nothing shows that a look has found no loss, so this waits as long as two looks take.
    stored = "SELECT xmin::text FROM pglsn_kafka.topic_extents"
    before = relay.sql(stored)
    time.sleep(8)
    assert (tables.reasons(), tables.count_snapshots()) == ({}, 0)
    assert len(before) == 1 and relay.sql(stored) == before
