"""A backfill or a count in the transaction that makes the route, beside the application."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest
from observe import refusal, values, wait_for_lock
from retaining import catch_up, payloads, status

from harness import wait_until

pytestmark = pytest.mark.settings({"max_prepared_transactions": 5})

BLOCKED = "SELECT 1 FROM pg_locks WHERE NOT granted"
PARTITIONED = """
    CREATE TABLE {0} (payload text) PARTITION BY HASH (payload);
    CREATE TABLE {0}_0 PARTITION OF {0} FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE {0}_1 PARTITION OF {0} FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    CREATE VIEW {0}_view AS SELECT payload FROM {0}"""


def route(relay, source):
    return f"SELECT pglsn_kafka.add_route('{source}', '{relay.topic}');"


def backfill(source):
    return f"SELECT pglsn_kafka.backfill('{source}');"


@contextmanager
def writing(relay, *tables):
    """Each transaction writes to all the tables in turn. Gives the rows that have committed."""
    written, stopping = [], threading.Event()

    def write():
        with relay.connect(autocommit=False) as writer:
            for number in itertools.takewhile(lambda _: not stopping.is_set(), itertools.count()):
                for table in tables:
                    writer.execute(f"INSERT INTO {table} VALUES ('{table} {number}')")
                writer.commit()
                written.extend(f"{table} {number}" for table in tables)
                stopping.wait(0.002)

    with ThreadPoolExecutor() as pool:
        running = pool.submit(write)
        try:
            give_way(relay, written)
            yield written
        finally:
            stopping.set()
        running.result()


def give_way(relay, written):
    """Until the writer has committed more rows, or waits for a lock."""
    enough = len(written) + 6
    wait_until(lambda: len(written) >= enough or relay.sql(BLOCKED), 30, "the writer")


def sent(relay, kafka):
    relay.flush()
    return [value.decode() for value in values(kafka.read_all(relay.topic))]


def test_each_row_is_sent_once(relay, kafka):
    cases = [
        ("SERIALIZABLE", "_view", "PREPARE TRANSACTION 'migration'", True),
        ("READ COMMITTED", "", "COMMIT", True),
        ("READ COMMITTED", "_view", "COMMIT", False),
        ("REPEATABLE READ", "", "COMMIT", False),
    ]
    rows, retained = [], []
    for number, (level, suffix, end, retains) in enumerate(cases):
        table = f"t{number}"
        relay.sql(PARTITIONED.format(table))
        with writing(relay, table) as written, relay.connect() as migration:
            migration.execute(f"BEGIN ISOLATION LEVEL {level}; {route(relay, table + suffix)}")
            give_way(relay, written)
            migration.execute(backfill(table + suffix))
            give_way(relay, written)
            if retains:
                migration.execute(f"SELECT pglsn_kafka.set_retention('{table}', '0')")
                retained.append(table)
            migration.execute(end)
            give_way(relay, written)
            if end != "COMMIT":
                migration.execute("COMMIT PREPARED 'migration'")
            give_way(relay, written)
        rows += written

    # The route is another transaction's, but this one's snapshot is older.
    relay.sql("CREATE TABLE late (payload text)")
    with relay.connect() as session:
        session.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        relay.sql("INSERT INTO late VALUES ('late')")
        relay.sql(route(relay, "late"))
        session.execute(f"{backfill('late')} COMMIT")

    assert sorted(sent(relay, kafka)) == sorted([*rows, "late"])
    catch_up(relay, *retained)
    assert [payloads(relay, table) for table in retained] == [[], []]


@pytest.mark.slow
def test_set_retention_counts_each_row_from_before_the_route(relay, kafka):
    relay.sql("CREATE TABLE t (payload text)")
    with writing(relay, "t") as written, relay.connect(autocommit=False) as migration:
        migration.execute(f"INSERT INTO t VALUES ('own'); {route(relay, 't')}")
        ((count,),) = migration.execute("SELECT pglsn_kafka.set_retention('t', '0')")
        give_way(relay, written)
        migration.execute("INSERT INTO t VALUES ('own, and sent')")
        migration.commit()
        give_way(relay, written)

    assert count + len(sent(relay, kafka)) == len(written) + 2
    catch_up(relay, "t")
    assert status(relay, "t")["state"] == "running"


def test_the_application_is_spared(relay, kafka):
    relay.sql("CREATE TABLE a (payload text); CREATE TABLE b (LIKE a); CREATE TABLE c (LIKE a)")
    impatient = {"options": "-c lock_timeout=5s"}

    # No writer queues behind the wait for a long transaction, and lock_timeout ends that wait.
    with relay.connect() as migration, ThreadPoolExecutor() as pool:
        relay.sql("BEGIN; INSERT INTO c VALUES ('slow'); PREPARE TRANSACTION 'slow'")
        statements = route(relay, "c") + backfill("c")
        assert refusal(relay, f"SET lock_timeout = 100; {statements}").sqlstate == "55P03"
        running = pool.submit(migration.execute, statements)
        try:
            wait_for_lock(relay, migration)
            relay.sql("INSERT INTO c VALUES ('quick')", **impatient)
        finally:
            relay.sql("COMMIT PREPARED 'slow'")
        running.result()

    # A route that has committed needs no lock.
    with relay.connect(autocommit=False) as session:
        session.execute("SELECT pglsn_kafka.backfill('c', 'false')")
        session.execute("SELECT pglsn_kafka.set_retention('c', '0')")
        relay.sql("INSERT INTO c VALUES ('beside')", **impatient)

    # In a deadlock the migration gives way, though the writer was the first to wait.
    with (
        relay.connect(autocommit=False) as migration,
        relay.connect(autocommit=False) as writer,
        ThreadPoolExecutor() as pool,
    ):
        writer.execute("SET deadlock_timeout = '10s'; INSERT INTO b VALUES ('survivor')")
        migration.execute(f"LOCK a; {route(relay, 'b')}")
        running = pool.submit(writer.execute, "SELECT FROM a")
        wait_for_lock(relay, writer)
        with pytest.raises(psycopg.errors.DeadlockDetected, match="Make all routes first"):
            migration.execute(backfill("b"))
        running.result()

    # The writer takes two tables in the other order.
    with writing(relay, "b", "a") as written, relay.connect(autocommit=False) as migration:
        migration.execute(route(relay, "a") + route(relay, "b") + backfill("a"))
        give_way(relay, written)
        migration.execute(backfill("b"))

    assert sorted(sent(relay, kafka)) == sorted(["slow", "quick", "beside", "survivor", *written])


def test_a_list_that_the_relay_has_yet_to_read(relay, kafka, topic):
    relay.sql(f"CREATE TABLE t AS SELECT '{topic}' AS topic, 'old' AS payload")
    relay.flush()
    relay.sql("ALTER DATABASE shop SET pglsn_kafka.tables = 't'")
    assert "restart()" in refusal(relay, backfill("t")).text

    relay.sql("SELECT pglsn_kafka.restart()")
    relay.sql(backfill("t"))
    assert sent(relay, kafka) == ["old"]


@pytest.mark.slow
def test_long_transactions_that_keep_overlapping_do_not_starve_it(relay):
    relay.sql("CREATE TABLE t (payload text)")
    holders = "SELECT count(*) FROM pg_locks WHERE relation = 't'::regclass"
    stopping = threading.Event()

    def write(head_start):
        with relay.connect() as writer:
            for seconds in itertools.chain([head_start], itertools.repeat(0.4)):
                writer.execute(f"INSERT INTO t VALUES ('slow'); SELECT pg_sleep({seconds})")
                if stopping.is_set():
                    return

    with ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(write, head_start) for head_start in (0.1, 0.2, 0.3, 0.4)]
        try:
            wait_until(lambda: relay.value(holders) == len(runs), 30, "the writers")
            count = relay.value(route(relay, "t") + backfill("t"), options="-c lock_timeout=30s")
        finally:
            stopping.set()
    assert count >= len(runs)
    assert [run.result() for run in runs] == [None] * len(runs)


@pytest.mark.settings({"synchronous_standby_names": "absent", "synchronous_commit": "local"})
def test_a_commit_from_before_the_route_that_waits_for_a_standby(relay, kafka):
    relay.sql("CREATE TABLE t (payload text)")
    activity = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = %s"
    with ThreadPoolExecutor() as pool:
        try:
            pool.submit(relay.sql, "SET synchronous_commit = on; INSERT INTO t VALUES ('unseen')")
            wait_until(lambda: relay.value(activity, ["SyncRep"]), 30, "the commit")
            relay.sql(route(relay, "t"))
            calls = [
                pool.submit(relay.value, call)
                for call in (backfill("t"), "SELECT pglsn_kafka.set_retention('t', '0')")
            ]
            wait_until(
                lambda: (
                    relay.value(activity, ["transactionid"]) + sum(call.done() for call in calls)
                    == len(calls)
                ),
                30,
                "the calls",
            )
        finally:
            relay.server.set(synchronous_standby_names="")

    assert [call.result() for call in calls] == [1, 1]
    assert sent(relay, kafka) == ["unseen"]


def test_a_writer_that_closes_a_cycle_late_is_not_the_victim(relay):
    relay.sql("CREATE TABLE t (payload text); CREATE TABLE orders (id int)")
    waited = "SELECT 1 FROM pg_locks WHERE clock_timestamp() - waitstart > '300 ms'"
    with (
        ThreadPoolExecutor() as pool,
        relay.connect(autocommit=False) as migration,
        relay.connect(autocommit=False) as writer,
    ):
        writer.execute("INSERT INTO orders VALUES (1)")
        migration.execute(route(relay, "t") + backfill("t"))
        running = pool.submit(migration.execute, "ALTER TABLE orders ADD note text")
        wait_until(lambda: relay.value(waited), 30, "the migration's first look for a deadlock")

        writer.execute("INSERT INTO t VALUES ('survivor')")

        assert isinstance(running.exception(), psycopg.errors.DeadlockDetected)
