"""Values that an update leaves out of the WAL, and that the relay reads from the table."""

import json
import random

import pytest
from capturing import (
    EXACTLY_ONCE,
    LONG_TEXT,
    ORDERS,
    TOAST,
    assert_topic_is_table,
    capture,
    records_of,
)

from harness import Relay, wait_until

BOTH_MODES = pytest.mark.parametrize(
    "settings", [{}, EXACTLY_ONCE], ids=["at_least_once", "exactly_once"]
)
REREAD = "pglsn-reread"
UNAVAILABLE = "pglsn-unavailable"


def after(record):
    return record.value and json.loads(record.value)["after"]


def state(relay):
    return relay.value("SELECT state FROM pglsn_kafka.capture_stats")


def long_rows(relay, count, **arguments):
    relay.sql(ORDERS)
    capture(relay, snapshot=False, **arguments)
    relay.sql(f"INSERT INTO orders SELECT g, {LONG_TEXT}, 0 FROM generate_series(1, {count}) g")
    relay.flush()


def test_each_kind_of_long_value_is_in_an_updates_record(relay, kafka):
    """The identity has a column that no record has, and the partition numbers its columns apart."""
    relay.sql("""CREATE DOMAIN blob AS bytea;
                 CREATE TABLE orders (id bytea, hidden bool, n int, t text, "a,b" int[], b blob,
                     j jsonb, m numeric NOT NULL, PRIMARY KEY (hidden, id)) PARTITION BY HASH (id);
                 CREATE TABLE part (m numeric NOT NULL, j jsonb, b blob, "a,b" int[], t text, n int,
                     hidden bool NOT NULL, id bytea NOT NULL);
                 ALTER TABLE orders ATTACH PARTITION part FOR VALUES WITH (MODULUS 1, REMAINDER 0)
              """)
    capture(relay, snapshot=False, columns='{id,n,t,"a,b",b,j,m}', key_columns="{id}")
    relay.sql(f"""INSERT INTO orders SELECT '\\x00ff', true, 0, t,
                      ARRAY(SELECT hashint4(g) FROM generate_series(1, 2000) g), t::bytea,
                      to_jsonb(t), translate(t || reverse(t) || md5(t) || sha256(t::bytea)::text ||
                          (SELECT string_agg(md5(g || t), '') FROM generate_series(1, 400) g),
                          'abcdef\\x', '12345678')::numeric
                  FROM {LONG_TEXT} AS long (t)""")
    relay.sql("UPDATE orders SET n = 1")
    relay.flush()
    relay.sql("UPDATE orders SET id = 'moved'")

    created, updated, _, _, moved = records_of(relay, kafka)
    assert after(updated) == {**after(created), "n": 1}
    assert after(moved) == {**after(updated), "id": "bW92ZWQ="}
    assert REREAD not in created.headers
    assert updated.headers[REREAD] == moved.headers[REREAD] == b't,"a,b",b,j,m'
    assert "__debezium.oldkey" in moved.headers


def test_a_backlog_meets_the_table_as_it_is_later(relay, kafka):
    long_rows(relay, 3)
    relay.pause()
    relay.sql("UPDATE orders SET n = 1")
    relay.sql("UPDATE orders SET status = 'later' WHERE id = 1; DELETE FROM orders WHERE id = 2")
    relay.sql("ALTER TABLE orders ALTER status TYPE varchar; ALTER TABLE orders RENAME TO renamed")
    relay.resume()

    first, second, third = assert_topic_is_table(relay, kafka, "TABLE renamed")[3:6]
    assert (after(first)["status"], first.headers[REREAD]) == ("later", b"status")
    assert (after(second)["status"], second.headers[UNAVAILABLE]) == (TOAST, b"status")
    assert REREAD not in second.headers and UNAVAILABLE not in third.headers
    assert state(relay) == "streaming"


def test_a_placeholder_that_ends_a_key_makes_the_table_stale(relay, kafka):
    long_rows(relay, 1, options='{"skipped.operations": "d"}')
    relay.pause()
    relay.sql("UPDATE orders SET n = 1; DELETE FROM orders")
    relay.resume()
    assert after(records_of(relay, kafka)[-1])["status"] == TOAST
    assert "placeholder" in relay.value("SELECT reason FROM pglsn_kafka.capture_stats")
    assert state(relay) == "stale"


def test_a_value_of_another_type_is_not_sent_as_the_old_one(relay, kafka):
    long_rows(relay, 1)
    relay.pause()
    relay.sql("UPDATE orders SET n = 1")
    relay.sql("ALTER TABLE orders ALTER status DROP DEFAULT, ALTER status TYPE bytea USING 'a'")
    relay.resume()
    assert after(records_of(relay, kafka)[1])["status"] == TOAST
    assert state(relay) == "stale"


def test_placeholders_can_be_asked_for(relay, kafka):
    long_rows(relay, 1, options='{"unavailable.value.mode": "placeholder"}')
    relay.sql("UPDATE orders SET n = 1")
    record = records_of(relay, kafka)[-1]
    assert (after(record)["status"], list(record.headers)) == (TOAST, ["pglsn-id"])


@pytest.mark.slow
@BOTH_MODES
def test_a_lock_holds_up_only_its_topic(make_postgres, kafka, topic, new_topic, settings):
    """With exactly_once it holds up all, but the Kafka transaction does not time out."""
    options = {"pglsn_kafka.kafka_options": "transaction.timeout.ms=3000"} if settings else {}
    relay = Relay(make_postgres({**settings, **options}), topic=topic).create()
    other = kafka.create_topic(new_topic())
    long_rows(relay, 2)
    relay.pause()
    relay.sql("""UPDATE orders SET status = 'short' WHERE id = 1;
                 UPDATE orders SET n = 1 WHERE id = 2; DELETE FROM orders WHERE id = 1""")
    sent = relay.emit(1, other)
    with relay.connect() as migration, migration.transaction():
        # wal2json itself would wait for the index.
        is_of_index = settings and relay.stats()["decoder"] == "native"
        migration.execute("REINDEX INDEX orders_pkey" if is_of_index else "LOCK orders")
        relay.resume(wait=False)
        stats = relay.wait_state("retrying", "a lock on table public.orders")
        assert stats["last_error_code"] == "LONG_VALUE_LOCKED"
        assert [record.value for record in kafka.read_all(other)] == ([] if settings else sent)
        assert len(kafka.read_all(topic)) == (2 if settings else 3)
        problem = "SELECT problem FROM pglsn_kafka.topic_stats WHERE topic = %s"
        assert "a lock on table" in relay.value(problem, [topic])
    assert len(assert_topic_is_table(relay, kafka)) == 6
    assert relay.stats()["restarts"] == stats["restarts"]


def test_skip_topic_does_not_wait_for_a_lock(relay, kafka):
    long_rows(relay, 1)
    relay.pause()
    relay.sql("UPDATE orders SET n = 1")
    with relay.connect() as migration, migration.transaction():
        migration.execute("LOCK orders")
        relay.resume()
        assert relay.value("SELECT pglsn_kafka.skip_topic(%s)", [relay.topic]) == 1
    relay.sql("SELECT pglsn_kafka.retry_dead_letters()")
    assert len(assert_topic_is_table(relay, kafka)) == 2


def test_a_commit_that_waits_for_a_standby_is_not_read_past(relay, kafka):
    """Until the commit is visible, the table has no row with the new key."""
    long_rows(relay, 1)
    relay.server.set(synchronous_standby_names="absent")
    wait_until(lambda: relay.value("SHOW synchronous_standby_names"), 10, "the setting")
    with relay.connect() as writer:
        writer.pgconn.send_query(b"UPDATE orders SET id = 2")
        wait_until(lambda: len(kafka.read_all(relay.topic)) == 3, 10, "the old key's delete")
        assert relay.stats()["events_in_flight"] >= 1
        relay.server.set(synchronous_standby_names="")
        while writer.pgconn.get_result():
            pass
    assert_topic_is_table(relay, kafka)


@pytest.mark.settings({"wal_writer_delay": "10s"})
@pytest.mark.parametrize("later", ["UPDATE orders SET status = 'later'", "DELETE FROM orders"])
def test_a_later_commit_that_was_seen_outlasts_a_crash(relay, kafka, later):
    long_rows(relay, 1)
    with relay.connect() as migration:
        relay.pause()
        relay.sql("UPDATE orders SET n = 1")
        with migration.transaction():
            migration.execute("SET synchronous_commit = off; LOCK orders")
            relay.resume()
            wait_until(lambda: relay.stats()["events_in_flight"], 10, "the update to be read")
            migration.execute(later)
            written = migration.execute("SELECT pg_current_wal_insert_lsn()").fetchone()[0]
        kafka.consume(relay.topic, 2)
        assert relay.value("SELECT pg_current_wal_flush_lsn() > %s", [written])


@pytest.mark.slow
@BOTH_MODES
def test_random_changes_end_as_the_table_in_a_small_buffer(make_postgres, kafka, topic, settings):
    server = make_postgres({**settings, "pglsn_kafka.max_buffer": "1MB"})
    relay = Relay(server, topic=topic).create()
    kafka.create_topic(topic, 2)
    long_rows(relay, 400)
    chance = random.Random(1)
    statements = [
        "UPDATE orders SET n = n + 1 WHERE id % 3 = {n} % 3",
        "UPDATE orders SET status = status || '{n}' WHERE id BETWEEN {n} AND {n} + 9",
        "DELETE FROM orders WHERE id BETWEEN {n} AND {n} + 3",
        "UPDATE orders SET id = -id WHERE abs(id) = {n} AND -id NOT IN (SELECT id FROM orders)",
        f"INSERT INTO orders VALUES ({{n}}, {LONG_TEXT}, 0) ON CONFLICT DO NOTHING",
        "BEGIN; LOCK orders; SELECT pg_sleep(0.02); COMMIT",
    ]
    for step in range(90):
        relay.sql(chance.choice(statements).format(n=chance.randrange(400)))
        if step % 30 == 10:
            relay.pause()
        elif step % 30 == 25:
            relay.resume()
    assert_topic_is_table(relay, kafka)
    assert not relay.dead_letters() and state(relay) == "streaming"
