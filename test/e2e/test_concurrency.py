"""The extension beside other sessions: their locks, their transactions and their DDL."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from observe import create_slot, delivered, findings, slot_names, values, wait_for_lock, wait_stats

from harness import Relay, wait_until

PARTITIONED = """
    CREATE TABLE queue.parts (day int, topic text, payload text) PARTITION BY LIST (day);
    CREATE TABLE queue.day1 PARTITION OF queue.parts FOR VALUES IN (1)"""
WITH_PARTS = pytest.mark.settings({"pglsn_kafka.tables": "queue.events, queue.parts"})


@pytest.mark.parametrize("order", [("a", "b"), ("b", "a")])
def test_renaming_a_schema_lets_a_writer_of_two_tables_commit(relay, kafka, topic, order):
    for table in "ab":
        relay.sql(f"CREATE TABLE queue.{table} (payload text)")
        relay.sql(f"SELECT pglsn_kafka.add_route('queue.{table}', '{topic}')")
    with (
        relay.connect(autocommit=False) as writer,
        relay.connect() as migration,
        ThreadPoolExecutor() as pool,
    ):
        # The migration outlasts the writer's one look for a deadlock, if there is one.
        migration.execute("SET deadlock_timeout = '2s'")
        writer.execute(f"INSERT INTO queue.{order[0]} VALUES ('1')")
        renamed = pool.submit(migration.execute, "ALTER SCHEMA queue RENAME TO line")
        wait_for_lock(relay, migration)
        writer.execute(f"INSERT INTO queue.{order[1]} VALUES ('2')")
        writer.commit()
        renamed.result()
    relay.sql("INSERT INTO line.a VALUES ('3')")

    assert values(delivered(relay, kafka)) == [b"1", b"2", b"3"]


@pytest.mark.parametrize(
    ("change", "table", "rename_first"),
    [
        ("SELECT pglsn_kafka.add_route('a.plain', '{topic}')", "b.plain", False),
        ("SELECT pglsn_kafka.add_route('a.plain', '{topic}')", "b.plain", True),
        ("ALTER TABLE routed SET SCHEMA a", "b.routed", False),
        ("CREATE TABLE a.rest PARTITION OF parted DEFAULT", "parted", False),
    ],
    ids=["route", "route after", "move", "partition"],
)
def test_a_schema_is_renamed_while_it_gets_an_outbox(
    relay, kafka, topic, change, table, rename_first
):
    relay.sql(f"""
        CREATE SCHEMA a CREATE TABLE plain (payload text);
        CREATE TABLE routed (payload text);
        CREATE TABLE parted (payload text) PARTITION BY LIST (payload);
        SELECT pglsn_kafka.add_route('routed', '{topic}');
        SELECT pglsn_kafka.add_route('parted', '{topic}')""")
    statements = [change.format(topic=topic), "ALTER SCHEMA a RENAME TO b"]
    waits = "SELECT 1 FROM pg_locks WHERE NOT granted"
    with (
        ThreadPoolExecutor() as pool,
        relay.connect() as second,
        relay.connect(autocommit=False) as first,
    ):
        first.execute(statements.pop(rename_first))
        job = pool.submit(second.execute, statements.pop())
        wait_until(lambda: job.done() or relay.value(waits), 30, "the second to end or wait")
        first.commit()
        job.result()

    relay.sql(f"INSERT INTO {table} VALUES ('1')")

    assert values(delivered(relay, kafka)) == [b"1"]
    assert findings(relay, "recorded_tables", "ok")


def test_serializable_migrations_of_unrelated_tables_both_commit(relay, kafka, topic):
    steps = [
        "CREATE TABLE {0} (day int, topic text, payload text) PARTITION BY LIST (day)",
        "CREATE TABLE {0}_rest PARTITION OF {0} DEFAULT",
        "SELECT pglsn_kafka.add_route('{0}')",
        "ALTER TABLE {0} RENAME payload TO body",
        "ALTER TABLE {0} RENAME TO {0}_old",
        "CREATE TABLE {0} (LIKE {0}_old)",
        "DROP TABLE {0}_old",
        f"INSERT INTO {{0}} VALUES (1, '{topic}', '{{0}}')",
    ]
    with relay.connect(autocommit=False) as one, relay.connect(autocommit=False) as two:
        one.isolation_level = two.isolation_level = psycopg.IsolationLevel.SERIALIZABLE
        for step in steps:
            one.execute(step.format("one"))
            two.execute(step.format("two"))
        one.commit()
        two.commit()

    assert values(delivered(relay, kafka)) == [b"one", b"two"]


@pytest.mark.parametrize("delivery", ["at_least_once", "exactly_once"])
@pytest.mark.parametrize("mode", ["SHARE", "ACCESS EXCLUSIVE"])
@pytest.mark.slow
def test_a_lock_on_dead_letters_is_waited_for(make_postgres, kafka, topic, mode, delivery):
    relay = Relay(make_postgres({"pglsn_kafka.delivery": delivery}), topic=topic).create()
    before = relay.stats()
    with relay.connect(autocommit=False) as locker:
        locker.execute(f"LOCK pglsn_kafka.dead_letters IN {mode} MODE")
        relay.insert("0", "not a topic")
        payloads = relay.emit(5)

        error = relay.wait_state("retrying", "pglsn_kafka.dead_letters")["last_error"]
        assert f"process {locker.info.backend_pid}" in error
        assert not relay.try_flush(1.5)
        assert relay.stats()["lag_bytes"] > 0

    assert values(delivered(relay, kafka)) == payloads
    assert len(relay.dead_letters()) == 1
    assert relay.wait_state("streaming")["pid"] == before["pid"]


@WITH_PARTS
def test_a_new_partition_does_not_have_the_wal_read_again(relay, kafka, topic):
    relay.sql(f"{PARTITIONED}; CREATE TABLE queue.other (day int, topic text, body text)")
    relay.sql("SELECT pglsn_kafka.restart(); SELECT pglsn_kafka.flush()")
    walsender = relay.slot()["active_pid"]

    relay.sql(f"""
        CREATE TABLE queue.day2 PARTITION OF queue.parts FOR VALUES IN (2);
        CREATE TABLE queue.day3 (LIKE queue.parts);
        INSERT INTO queue.day3 VALUES (3, '{topic}', 'before it is attached');
        ALTER TABLE queue.parts ATTACH PARTITION queue.day3 FOR VALUES IN (3);
        INSERT INTO queue.parts VALUES (2, '{topic}', '1'), (3, '{topic}', '2');
        INSERT INTO queue.other VALUES (4, '{topic}', 'no outbox')""")

    assert values(delivered(relay, kafka)) == [b"1", b"2"]
    assert relay.slot()["active_pid"] == walsender

    # A table that the filter leaves out by name can still become a partition.
    relay.sql(f"""
        ALTER TABLE queue.other RENAME body TO payload;
        ALTER TABLE queue.parts ATTACH PARTITION queue.other FOR VALUES IN (4);
        INSERT INTO queue.parts VALUES (4, '{topic}', '3')""")
    assert values(delivered(relay, kafka)) == [b"1", b"2", b"3"]


@pytest.mark.min_pg(17)
@WITH_PARTS
def test_ddl_is_followed_with_event_triggers_off(relay, kafka, topic):
    relay.sql(f"""
        SET event_triggers = off;
        CREATE TABLE t (day int, body text) PARTITION BY LIST (day);
        SELECT pglsn_kafka.add_route('t', '{topic}', 'body');
        CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1);
        CREATE TABLE t2 (LIKE t);
        ALTER TABLE t ATTACH PARTITION t2 FOR VALUES IN (2);
        INSERT INTO t VALUES (1, '1'), (2, '2');
        ALTER TABLE t RENAME body TO content;
        ALTER TABLE queue.events RENAME TO old;
        ALTER SCHEMA queue RENAME TO line;
        INSERT INTO line.old (topic, payload) VALUES ('{topic}', '3');
        INSERT INTO t VALUES (1, '4');
        DROP TABLE t2""")

    assert values(delivered(relay, kafka)) == [b"1", b"2", b"3", b"4"]
    recorded = "SELECT description->>'name' FROM pglsn_kafka.sources WHERE relid <> 0 ORDER BY 1"
    assert relay.sql(recorded) == [("old",), ("t",), ("t1",)]


@WITH_PARTS
@pytest.mark.parametrize(
    ("change", "table"),
    [
        ("ALTER TABLE queue.parts RENAME TO pieces", "queue.pieces"),
        pytest.param(
            "CREATE TABLE rest PARTITION OF queue.parts DEFAULT", "rest", marks=pytest.mark.wal2json
        ),
    ],
)
def test_ddl_that_nothing_followed_blocks(relay, kafka, topic, change, table):
    relay.sql(PARTITIONED)
    relay.flush()
    relay.sql("ALTER EVENT TRIGGER pglsn_kafka_ddl_end DISABLE")
    assert "pglsn_kafka_ddl_end" in findings(relay, "recorded_tables", "warning")

    relay.sql(change)

    relay.wait_state("blocked", "unnoticed")
    assert "reset_slot()" in findings(relay, "recorded_tables", "error")
    relay.sql(f"INSERT INTO {table} VALUES ({1 if 'pieces' in table else 2}, '{topic}', '1')")
    relay.sql("ALTER EVENT TRIGGER pglsn_kafka_ddl_end ENABLE ALWAYS")
    relay.sql("SELECT pglsn_kafka.reset_slot()")
    relay.flush()
    if not kafka.read_all(topic):
        relay.sql("SELECT pglsn_kafka.backfill(%s)", [table])
    relay.sql(f"INSERT INTO {table} VALUES ({1 if 'pieces' in table else 2}, '{topic}', '2')")
    assert values(delivered(relay, kafka)) == [b"1", b"2"]
    assert findings(relay, "recorded_tables", "ok")


def test_harmless_ddl_that_nothing_followed_is_caught_up_with(relay, kafka):
    relay.sql("ALTER EVENT TRIGGER pglsn_kafka_ddl_end DISABLE")
    relay.sql("ALTER TABLE queue.events ADD extra int; CREATE TABLE t (topic text, payload text)")

    relay.sql("SELECT pglsn_kafka.restart()")

    payloads = relay.emit(1)
    assert values(delivered(relay, kafka)) == payloads
    recorded = str(relay.sql("SELECT description FROM pglsn_kafka.sources"))
    assert "'extra'" in recorded and "'name': 't'" in recorded


def reserves(server):
    query = "SELECT count(*) FROM pg_replication_slots WHERE slot_name ~ '^pglsn_kafka_reserve'"
    return server.value(query, database="postgres")


@pytest.mark.settings({"max_replication_slots": 3})
def test_the_reserve_leaves_the_last_slot_to_others(postgres):
    wait_until(lambda: reserves(postgres) == 1, 30, "the reserve")

    for name in ("one", "two"):
        create_slot(postgres, name)

    wait_until(lambda: reserves(postgres) == 0, 30, "the reserve to be given up")
    create_slot(postgres, "pglsn_kafka_shop")
    assert slot_names(postgres) == ["one", "pglsn_kafka_shop", "two"]


@pytest.mark.settings({"pglsn_kafka.databases": "shop, postgres"})
def test_check_counts_the_reserves(relay):
    wait_until(lambda: reserves(relay.server) == 1, 30, "the other database's reserve")

    assert "2 of 10 replication slots are in use, 1 of them in reserve" in findings(
        relay, "free_slots", "ok"
    )


@pytest.mark.parametrize(
    "statement",
    ["DROP DATABASE shop", "ALTER DATABASE shop RENAME TO x", "CREATE DATABASE x TEMPLATE shop"],
)
def test_a_relay_that_awaits_the_extension_makes_way(postgres, statement):
    wait_until(lambda: reserves(postgres) == 1, 30, "the reserve")

    postgres.sql(statement, database="postgres")

    if "TEMPLATE" not in statement:
        postgres.create_database("shop")
    wait_until(lambda: reserves(postgres) == 1, 30, "the relay to come back")


def test_a_cancelled_reset_does_not_answer_the_next(relay, kafka):
    relay.sql("SELECT pglsn_kafka.drop_slot()")
    with relay.connect(autocommit=False) as writer:
        writer.execute("SELECT pg_current_xact_id()")
        with pytest.raises(psycopg.errors.QueryCanceled):
            relay.sql("SET statement_timeout = '1s'; SELECT pglsn_kafka.reset_slot()")
    wait_stats(relay, lambda stats: stats["state"] != "starting")
    relay.sql("SELECT pglsn_kafka.drop_slot()")

    relay.sql("SELECT pglsn_kafka.reset_slot()")

    assert slot_names(relay.server) == ["pglsn_kafka_shop"]
    payloads = relay.emit(3)
    assert values(delivered(relay, kafka)) == payloads
