"""Snapshots of captured tables."""

import json
import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from capturing import (
    EXACTLY_ONCE,
    LONG_TEXT,
    ORDERS,
    assert_topic_is_table,
    capture,
    changes,
    operations,
    records_of,
    wait_snapshot,
)
from observe import NO_AUTO_CREATE, NO_SPARE_WORKER, findings, lsn, refusal, wal_position

from harness import Relay, wait_until

# A condition that holds the worker at one row, for as long as a session has the advisory lock 1.
GATE = """
CREATE FUNCTION gate(id int, at int) RETURNS bool LANGUAGE plpgsql AS $$
BEGIN
    WHILE id = at AND NOT pg_try_advisory_xact_lock_shared(1) LOOP PERFORM pg_sleep(0.005);
    END LOOP;
    RETURN true;
END $$"""
WORKER = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'pglsn_kafka snapshot'"


def fill(relay, count):
    relay.sql(
        f"""{ORDERS}; INSERT INTO orders SELECT g, 'new', 0 FROM generate_series(1, {count}) g;
            ANALYZE orders"""
    )


def wait_at_gate(relay):
    wait_until(
        lambda: relay.value(f"{WORKER} AND wait_event = 'PgSleep'"),
        60,
        "the worker to reach the gate",
    )


def test_a_snapshot_sends_each_row_once_and_not_through_the_wal(relay, kafka):
    relay.sql(
        f"""{ORDERS}; INSERT INTO orders SELECT g, repeat(md5(g::text), 9)
                FROM generate_series(1, 10000) g"""
    )
    relay.sql("VACUUM ANALYZE orders")
    start = lsn(wal_position(relay.server))
    capture(relay)
    records = assert_topic_is_table(relay, kafka)
    assert (
        lsn(wal_position(relay.server)) - start < relay.value("SELECT pg_table_size('orders')") / 10
    )
    assert len({record.id for record in records}) == len(records) == 10000
    value = json.loads(records[0].value)
    assert (value["op"], value["before"], value["source"]["snapshot"], value["source"]["lsn"]) == (
        "r",
        None,
        "incremental",
        None,
    )
    (snapshot,) = relay.snapshots()
    assert (snapshot["rows_sent"], snapshot["rows_estimated"]) == (10000, 10000)
    assert snapshot["started_at"] < snapshot["finished_at"]
    wait_until(lambda: not relay.value(WORKER), 30, "the worker to end")


def test_a_table_without_statistics_is_read_once(relay):
    relay.sql(f"""{ORDERS} WITH (autovacuum_enabled = off);
                  INSERT INTO orders SELECT generate_series(1, 10000)""")
    capture(relay)
    relay.wait_snapshots()
    reads = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'orders'"
    wait_until(lambda: not relay.value(WORKER) and relay.value(reads) >= 10000, 30, "statistics")
    assert relay.value(reads) < 12000


@pytest.mark.slow
def test_tables_of_any_order_are_read_whole(relay, kafka, new_topic):
    tables = {
        "composite": '(a text COLLATE "C", b stage, c word, PRIMARY KEY (b, a, c))',
        "folded": "(a citext PRIMARY KEY, b stage, c word)",
        "keyless": "(a text, b stage, c word); ALTER TABLE keyless REPLICA IDENTITY FULL",
        "parted": """(a text PRIMARY KEY, b stage, c word) PARTITION BY HASH (a);
                     CREATE TABLE p0 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 0);
                     CREATE TABLE p1 PARTITION OF parted
                         FOR VALUES WITH (MODULUS 2, REMAINDER 1)""",
    }
    relay.sql("""CREATE EXTENSION citext; CREATE TYPE stage AS ENUM ('z', 'a');
                 CREATE DOMAIN word AS char(3);
                 CREATE TABLE empty (id int PRIMARY KEY); SELECT pglsn_kafka.capture('empty')""")
    for name, definition in tables.items():
        relay.sql(f"""CREATE TABLE {name} {definition};
                      INSERT INTO {name} SELECT chr(65 + g % 2 * 32 + g % 26) || g,
                          (enum_range(NULL::stage))[g % 2 + 1], 'w'
                      FROM generate_series(1, 4000) g""")
        relay.topic = new_topic()
        capture(relay, name)
        rows = [row for _, _, row in changes(relay, kafka)]
        assert sorted(rows) == sorted(relay.sql(f"SELECT a::text, b::text, c FROM {name}")), name


def test_changes_between_the_reading_and_its_place_in_the_stream_count(relay, kafka):
    relay.sql(f"""{ORDERS}; {GATE};
                  INSERT INTO orders SELECT g, {LONG_TEXT}, 0 FROM generate_series(1, 8) g;
                  CREATE TABLE stored AS TABLE orders""")
    capture(relay, snapshot=False)
    with relay.connect() as gate:
        gate.execute("SELECT pg_advisory_lock(1)")
        relay.sql("SELECT pglsn_kafka.snapshot('orders', 'gate(id, 8)')")
        wait_at_gate(relay)
        relay.sql("""UPDATE orders SET n = 1 WHERE id <= 2;
                     UPDATE orders SET status = 'short' WHERE id = 2;
                     DELETE FROM orders WHERE id IN (3, 4);
                     INSERT INTO orders VALUES (4, 'again', 4);
                     UPDATE orders SET id = 50, status = 'moved' WHERE id = 5""")
        relay.sql("SELECT pglsn_kafka.suppress(); UPDATE orders SET n = 6 WHERE id = 6")
    records = assert_topic_is_table(relay, kafka)
    assert operations(records).count("r") == 6


@pytest.mark.settings({**NO_AUTO_CREATE, "pglsn_kafka.max_buffer": "1MB"})
@pytest.mark.slow
def test_a_snapshot_advances_behind_many_changes_or_says_why_not(relay, kafka, new_topic):
    """Missing topics keep the buffer full, so the chunk is read 20 MB of changes ahead."""
    kafka.create_topic(relay.topic)
    fill(relay, 50)
    relay.sql("ALTER TABLE orders ALTER status SET STORAGE PLAIN")
    capture(relay, snapshot=False, options='{"skipped.operations": "c,d"}')
    relay.flush()
    first, second = new_topic(), new_topic()
    relay.emit(2000, first)
    relay.sql("SELECT pglsn_kafka.snapshot('orders')")
    reason = "SELECT reason FROM pglsn_kafka.capture_stats"
    wait_until(lambda: "has yet to read" in (relay.value(reason) or ""), 20, "the reason")

    relay.emit(2000, second)
    relay.sql("INSERT INTO orders SELECT -g, repeat('x', 7000) FROM generate_series(1, 3000) g")
    relay.sql("DELETE FROM orders WHERE id < 0")
    kafka.create_topic(first)
    chunks = "SELECT xid FROM pglsn_kafka.snapshot_chunks"
    chunk = wait_until(lambda: relay.sql(chunks), 20, "a chunk")
    kafka.create_topic(second)
    assert_topic_is_table(relay, kafka)
    assert relay.sql(chunks) == chunk


def test_a_row_that_takes_a_key_in_a_chunk_is_read_again_for_its_long_value(relay, kafka):
    relay.sql(f"""{ORDERS}; {GATE};
                  INSERT INTO orders VALUES (1, 'short'), (2, {LONG_TEXT}), (3, 'last')""")
    capture(relay, snapshot=False)
    with relay.connect() as gate:
        gate.execute("SELECT pg_advisory_lock(1)")
        relay.sql("SELECT pglsn_kafka.snapshot('orders', 'gate(id, 3)')")
        wait_at_gate(relay)
        relay.sql("DELETE FROM orders WHERE id = 1; UPDATE orders SET id = 1 WHERE id = 2")
    assert_topic_is_table(relay, kafka)


@pytest.mark.settings({"synchronous_standby_names": "absent", "synchronous_commit": "local"})
def test_a_commit_that_waits_for_a_standby_is_not_undone(relay, kafka):
    fill(relay, 1)
    capture(relay, snapshot=False)
    with relay.connect() as session, ThreadPoolExecutor() as pool:
        waiting = pool.submit(
            session.execute, "SET synchronous_commit = on; UPDATE orders SET n = 1"
        )
        try:
            kafka.consume(relay.topic, 1)
            assert relay.value("SELECT n FROM orders") == 0
            relay.sql("SELECT pglsn_kafka.snapshot('orders')")
            wait_until(
                lambda: (
                    relay.value(f"{WORKER} AND wait_event = 'Extension'")
                    or relay.snapshots()[0]["finished_at"]
                )
            )
        finally:
            relay.server.set(synchronous_standby_names="")
        waiting.result()
    assert changes(relay, kafka) == [("u", (1,), (1, "new", 1)), ("r", (1,), (1, "new", 1))]


@pytest.mark.parametrize("settings", [{}, EXACTLY_ONCE], ids=["at_least_once", "exactly_once"])
@pytest.mark.slow
def test_a_snapshot_killed_near_its_end_goes_on_from_there(make_postgres, kafka, topic, settings):
    relay = Relay(make_postgres(settings), topic=topic).create()
    fill(relay, 30000)
    relay.sql(GATE)
    capture(relay, snapshot=False)
    with relay.connect() as gate:
        gate.execute("SELECT pg_advisory_lock(1)")
        relay.sql("SELECT pglsn_kafka.snapshot('orders', 'gate(id, 27000)')")
        wait_at_gate(relay)
        assert wait_snapshot(relay, lambda each: each["rows_sent"] > 20000)["state"] == "running"
        relay.flush()  # or the crash repeats the last second, as it does for any event
        relay.server.stop("immediate")
    relay.server.start()
    records = assert_topic_is_table(relay, kafka)
    assert len(records) <= (30000 if settings else 36000)


@pytest.mark.settings(NO_AUTO_CREATE)
@pytest.mark.slow
def test_chunks_that_were_not_delivered_are_read_again(relay, kafka, new_topic):
    fill(relay, 20000)
    capture(relay)
    wait_until(lambda: relay.value("SELECT count(*) >= 3 FROM pglsn_kafka.snapshot_chunks"))
    other = kafka.create_topic(new_topic())
    assert relay.emit(1, other) == [record.value for record in kafka.consume(other, 1)]
    assert relay.stats()["events_in_flight"] < 5000
    assert relay.snapshots()[0]["rows_sent"] == 0

    relay.sql("SELECT pglsn_kafka.restart()")
    kafka.create_topic(relay.topic)
    assert len(assert_topic_is_table(relay, kafka)) == 20000


@pytest.mark.settings(NO_AUTO_CREATE)
def test_a_snapshot_is_repeated_with_the_changes_before_it(relay, kafka, new_topic):
    kafka.create_topic(relay.topic)
    fill(relay, 300)
    capture(relay, snapshot=False)
    missing = new_topic()
    relay.emit(1, missing)
    relay.sql("UPDATE orders SET n = 2; ALTER TABLE orders ALTER n TYPE int USING n * 100")
    for condition in ("id <= 200", "id > 200"):
        relay.sql("SELECT pglsn_kafka.snapshot('orders', %s)", [condition])
        wait_until(lambda: {each["state"] for each in relay.snapshots()} == {"done"})
    relay.server.stop("immediate")
    relay.server.start()
    kafka.create_topic(missing)
    assert operations(assert_topic_is_table(relay, kafka)).count("u") == 600
    assert [each["rows_sent"] for each in relay.snapshots()] == [200, 100]


@pytest.mark.settings(NO_AUTO_CREATE)
@pytest.mark.slow
def test_a_snapshot_whose_topic_is_missing_holds_up_no_other(relay, kafka, new_topic):
    fill(relay, 3000)
    relay.sql("CREATE TABLE lines (id int PRIMARY KEY); INSERT INTO lines VALUES (1)")
    capture(relay)
    capture(relay, "lines", topic=kafka.create_topic(new_topic()))
    assert wait_snapshot(relay, lambda each: each["state"] == "done")["rows_sent"] == 1
    kafka.create_topic(relay.topic)
    assert len(assert_topic_is_table(relay, kafka)) == 3000


def test_a_cancel_ends_a_slow_query_and_an_error_shows_no_value(relay):
    fill(relay, 1)
    relay.sql(GATE)
    capture(relay, snapshot=False)
    with relay.connect() as gate:
        gate.execute("SELECT pg_advisory_lock(1)")
        relay.sql("SELECT pglsn_kafka.snapshot('orders', 'gate(id, 1)')")
        wait_at_gate(relay)
        assert relay.value("SELECT pglsn_kafka.cancel_snapshot('orders')")
        wait_until(lambda: not relay.value(WORKER), 20, "the worker to end")
    relay.sql("SELECT pglsn_kafka.snapshot('orders', 'status::int > 0')")
    error = wait_snapshot(relay, lambda each: each["error"])["error"]
    assert "22P02" in error and '"new"' not in error


def test_retries_outlast_a_cancel_and_a_key_that_no_longer_fits(relay, kafka):
    kafka.create_topic(relay.topic, config={"max.message.bytes": 3000})
    relay.sql("CREATE TYPE e AS ENUM ('a', 'b'); CREATE TABLE orders (id e PRIMARY KEY, s text)")
    capture(relay, snapshot=False)
    relay.sql(f"INSERT INTO orders VALUES ('a', {LONG_TEXT}), ('b', {LONG_TEXT})")
    relay.flush()
    relay.sql("ALTER TYPE e RENAME VALUE 'a' TO 'c'")
    relay.sql("SELECT pglsn_kafka.suppress(); UPDATE orders SET s = 'short'")
    relay.pause()
    assert relay.value("SELECT pglsn_kafka.retry_dead_letters()") == 2
    assert not relay.value("SELECT pglsn_kafka.cancel_snapshot('orders')")
    relay.resume()
    assert changes(relay, kafka) == [("r", ("b",), ("b", "short"))]
    (letter,) = relay.dead_letters()
    assert "no longer fits" in letter["error"]


@pytest.mark.slow
def test_the_topic_ends_as_the_table_under_writes_migrations_and_kills(relay, kafka):
    kafka.create_topic(relay.topic, 3)
    fill(relay, 3000)
    capture(relay)
    chance = random.Random(1)
    statements = [
        "UPDATE orders SET n = n + 1 WHERE id % 7 = {n} % 7 AND id BETWEEN {n} AND {n} + 500",
        "DELETE FROM orders WHERE id BETWEEN {n} AND {n} + 5",
        """INSERT INTO orders SELECT g, 'again', 0 FROM generate_series({n}, {n} + 50) g
               ON CONFLICT DO NOTHING""",
        "UPDATE orders SET id = -id WHERE abs(id) = {n} AND -id NOT IN (SELECT id FROM orders)",
    ]
    with relay.connect() as session:
        for turn in range(600):
            session.execute(chance.choice(statements).format(n=chance.randrange(3000)))
            if turn % 50 == 20:
                session.execute("SELECT pglsn_kafka.snapshot('orders')")
            if turn % 100 == 30:
                session.execute(f"ALTER TABLE orders ALTER n SET DEFAULT {turn}")
            if turn % 200 == 75:
                session.execute(f"SELECT pg_terminate_backend(pid) FROM ({WORKER}) w")
            if turn == 325:
                os.kill(relay.sender_pid(), signal.SIGKILL)
    assert "r" in operations(assert_topic_is_table(relay, kafka))


def test_a_condition_runs_as_its_author_wrote_it(relay, kafka):
    relay.sql("""CREATE ROLE clerk LOGIN; CREATE SCHEMA own AUTHORIZATION clerk;
                 CREATE TABLE secrets (id int);
                 CREATE TABLE orders (id int PRIMARY KEY, at timestamptz);
                 GRANT SELECT ON orders TO clerk;
                 INSERT INTO orders VALUES (1, '2024-01-01 23:00Z'), (2, '2024-01-02 23:00Z');
                 GRANT EXECUTE
                     ON FUNCTION pglsn_kafka.snapshot, pglsn_kafka.cancel_snapshot TO clerk""")
    capture(relay, snapshot=False)
    call = "SELECT pglsn_kafka.snapshot('public.orders', $c${}$c$)"
    for condition, sqlstate in [
        ("id IN (TABLE secrets)", "42501"),
        ("true) OR (true", "42601"),
        ("true LIMIT 1", "42601"),
        ("nope", "42703"),
    ]:
        assert refusal(relay, call.format(condition), user="clerk").sqlstate == sqlstate

    relay.sql(
        """CREATE FUNCTION own.allowed() RETURNS bool RETURN set_config('DateStyle', 'German',
               false) > '' AND current_user = 'clerk'""",
        user="clerk",
    )
    relay.sql(
        "SET search_path = own; SET TimeZone = 'Asia/Tokyo';"
        + call.format("allowed() AND orders.at::date = '2024-01-02' -- note"),
        user="clerk",
    )
    assert changes(relay, kafka) == [("r", (1,), (1, "2024-01-01T23:00:00.000000Z"))]

    relay.sql(call.format("set_config('role', 'postgres', false) > ''"), user="clerk")
    assert "role" in wait_snapshot(relay, lambda each: each["error"])["error"]
    assert "a snapshot of public.orders cannot go on" in findings(relay, "captures", "warning")
    relay.sql(call.format("id = 2"))
    wait_snapshot(relay, lambda each: (each["scope"], each["state"]) == ("id = 2", "done"))
    assert relay.value("SELECT pglsn_kafka.cancel_snapshot('orders')", user="clerk")
    assert len(records_of(relay, kafka)) == 2


@pytest.mark.slow
def test_a_snapshot_waits_for_a_lock_and_passes_a_policy(relay, kafka):
    fill(relay, 3)
    relay.sql("""CREATE ROLE keeper; ALTER TABLE orders OWNER TO keeper;
                 ALTER TABLE orders ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY""")
    relay.pause()
    capture(relay)
    assert relay.snapshots()[0]["state"] == "waiting"
    with relay.connect() as session, session.transaction():
        session.execute("LOCK orders")
        relay.resume()
        wait_snapshot(relay, lambda each: "lock" in (each["error"] or ""))
        relay.flush()
    assert len(assert_topic_is_table(relay, kafka)) == 3


@pytest.mark.settings(NO_SPARE_WORKER)
def test_a_snapshot_says_when_it_lacks_a_worker(relay, kafka):
    fill(relay, 1)
    capture(relay)
    wait_until(lambda: "waits for a background worker" in findings(relay, "captures", "warning"))
    relay.sql("UPDATE orders SET n = 1")
    relay.flush()
    assert operations(kafka.read_all(relay.topic)) == ["u"]
