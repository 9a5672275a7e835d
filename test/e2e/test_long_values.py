"""Values that an update leaves out of the WAL, and that the relay reads from the table."""

import json
import random
import re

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
from harness.process import frozen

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


def test_a_row_is_found_by_each_kind_of_key(relay, kafka):
    """Each table has a second row that an inexact search could take for the first."""
    keys = {
        "(k varchar(9), j int[], PRIMARY KEY (j, k)": ["'a', '{1}'", "'a', '{1,2}'"],
        "(k mood, j pair, PRIMARY KEY (k, j)": ["'low', '(1,a)'", "'low', '(1,b)'"],
        "(k timestamptz, j int4range, PRIMARY KEY (k, j)": ["'epoch', '[1,2)'", "'epoch', '[1,3)'"],
    }
    if relay.server.major >= 18:
        temporal = "(k int4range, j int4multirange, PRIMARY KEY (k, j WITHOUT OVERLAPS)"
        keys[temporal] = ["'[1,2)', '{[1,2),[8,9)}'", "'[1,2)', '{[3,4)}'"]
    relay.sql("CREATE TYPE mood AS ENUM ('low'); CREATE TYPE pair AS (a int, b text)")
    for number, (columns, rows) in enumerate(keys.items()):
        relay.sql(f"CREATE TABLE t{number} {columns}, status text, n int)")
        capture(relay, f"t{number}", topic=f"{relay.topic}{number}", snapshot=False)
        for n, key in enumerate(rows):
            relay.sql(f"INSERT INTO t{number} VALUES ({key}, {LONG_TEXT} || '{n}', {n})")
        relay.sql(f"UPDATE t{number} SET n = n")
    for number in range(len(keys)):
        rows = [after(record) for record in records_of(relay, kafka, f"{relay.topic}{number}")]
        assert sorted(rows[2:], key=lambda row: row["n"]) == sorted(rows[:2], key=lambda r: r["n"])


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


def test_a_later_value_stays_out_once_the_capture_leaves_it_out(relay, kafka, new_topic):
    """Row 1 is changed by the transaction of its update, and row 2 by a later one."""
    change = "UPDATE pglsn_kafka.captures SET {} WHERE source = '{{0}}'::regclass".format
    migrations = {
        "by_columns": change("columns = '{{id,n}}'"),
        "by_filter": change("filter = 'id > 9'"),
        "by_topic": change(f"topic = '{kafka.create_topic(new_topic())}'"),
        "by_ending": "SELECT pglsn_kafka.drop_capture('{0}')",
        "by_detaching": "ALTER TABLE {0} DETACH PARTITION {0}_part",
        "unaffected": "ALTER TABLE {0} RENAME status TO body",
    }
    topics = {table: kafka.create_topic(new_topic()) for table in migrations}
    for table, topic in topics.items():
        relay.sql(f"""{ORDERS.replace("orders", table)} PARTITION BY RANGE (id);
                      CREATE TABLE {table}_part PARTITION OF {table} DEFAULT""")
        capture(relay, table, topic=topic, snapshot=False)
        relay.sql(f"INSERT INTO {table} SELECT g, {LONG_TEXT}, 0 FROM generate_series(1, 3) g")
    relay.flush()
    relay.pause()
    for table, migration in migrations.items():
        column = "body" if table == "unaffected" else "status"
        rewrite = f"UPDATE {table}_part SET {column} = 'secret' || {column} WHERE id ="
        relay.sql(f"UPDATE {table} SET n = 1; {migration.format(table)}; {rewrite} 1")
        relay.sql(f"{rewrite} 2; UPDATE {table}_part SET n = 2 WHERE id = 3")
    relay.sql("VACUUM FREEZE " + ", ".join(topics))
    relay.resume()

    long = relay.value(f"SELECT {LONG_TEXT}")
    for table, topic in topics.items():
        later = "secret" + long if table == "unaffected" else TOAST
        values = [after(record)["status"] for record in records_of(relay, kafka, topic)[3:6]]
        assert values == [later, later, long], table


def test_no_check_of_a_domain_runs_in_the_relay(relay, kafka):
    """The relay is a superuser, and the table's owner may have written the check."""
    relay.sql("""CREATE FUNCTION noisy() RETURNS bool LANGUAGE plpgsql AS $$ BEGIN
                     RAISE WARNING 'checked by %', (SELECT backend_type FROM pg_stat_activity
                                                    WHERE pid = pg_backend_pid());
                     RETURN true; END $$;
                 CREATE DOMAIN checked AS int CHECK (noisy());
                 CREATE TYPE pair AS (a int, b checked[]);
                 CREATE TABLE orders (id pair PRIMARY KEY, status text, n int)""")
    capture(relay, snapshot=False)
    relay.sql(f"INSERT INTO orders VALUES ('(1,{{2}})', {LONG_TEXT}, 0); UPDATE orders SET n = 1")
    updated = records_of(relay, kafka)[1]
    assert set(re.findall(r"WARNING: +checked by (\w+)", relay.server.log())) == {"client"}
    assert after(updated)["status"] == TOAST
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


@pytest.mark.slow
@pytest.mark.settings(
    {**EXACTLY_ONCE, "pglsn_kafka.max_buffer": "1MB", "pglsn_kafka.position_topic": "full-buffer"}
)
def test_a_full_buffer_goes_on_after_a_lock_in_the_middle_of_a_commit(relay, kafka, new_topic):
    """The sender keeps back the commit's first record until the relay has read the second."""
    other = kafka.create_topic(new_topic())
    long_rows(relay, 1)
    relay.sql("CREATE TABLE free (LIKE orders INCLUDING ALL); INSERT INTO free TABLE orders")
    capture(relay, "free", topic=other, snapshot=False)
    relay.flush()
    with relay.connect() as migration, migration.transaction(), frozen(relay.sender_pid()):
        with frozen(relay.stats()["pid"]):
            relay.sql("UPDATE free SET n = 1; UPDATE orders SET n = 1")
            migration.execute("LOCK orders")
        problems = "SELECT count(*) FROM pglsn_kafka.topic_stats WHERE problem ~ 'a lock on table'"
        wait_until(lambda: relay.value(problems), 10, "the lock to be named")
        relay.emit(2000, other)
        wait_until(lambda: relay.stats()["buffer_bytes"] >= 1 << 20, 10, "a full buffer")
    assert len(assert_topic_is_table(relay, kafka)) == 2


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


@pytest.mark.settings(EXACTLY_ONCE)
def test_skip_topic_takes_events_behind_another_topics_long_value(relay, kafka, new_topic):
    other = new_topic()
    long_rows(relay, 1)
    relay.pause()
    relay.sql("UPDATE orders SET n = 1")
    relay.emit(2, other)
    with relay.connect() as migration:
        migration.execute("BEGIN; LOCK orders")
        relay.resume(wait=False)
        wait_until(lambda: relay.stats()["events_in_flight"] == 3, 10, "the events to be read")
        migration.pgconn.send_query(b"SELECT pg_sleep(0.3); COMMIT")
        assert relay.value("SELECT pglsn_kafka.skip_topic(%s)", [other]) == 2
        while migration.pgconn.get_result():
            pass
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
