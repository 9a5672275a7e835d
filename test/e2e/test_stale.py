"""A captured table's state: what makes it stale, what clears that, and the automatic snapshots."""

import json
import random

import psycopg
import pytest
from capturing import (
    EXACTLY_ONCE,
    ORDERS,
    assert_topic_is_table,
    capture,
    capture_call,
    changes,
    operations,
    records_of,
)
from observe import findings, refusal, wal_position

from harness import Relay, wait_until

COMPACT = {"cleanup.policy": "compact"}
ACCEPT = "SELECT pglsn_kafka.accept_stale('orders')"
ROWS = "INSERT INTO orders (id, n) SELECT g, g FROM generate_series(1, 5) g"


def stats_of(relay, table="orders"):
    query = "SELECT * FROM pglsn_kafka.capture_stats WHERE source = %s"
    return relay.dicts(query, [f"public.{table}"])[0]


def stale_reason(relay, table="orders"):
    stats = stats_of(relay, table)
    assert (stats["state"] == "stale") <= bool(stats["stale_since"] and stats["reason"])
    return stats["reason"] if stats["state"] == "stale" else ""


def wait_capture(relay, state, reason="", table="orders"):
    def matching():
        stats = stats_of(relay, table)
        return stats if stats["state"] == state and reason in (stats["reason"] or "") else None

    return wait_until(matching, 30, lambda: f"{state}, {reason!r}: {stats_of(relay, table)}")


def change(assignments):
    return f"UPDATE pglsn_kafka.captures SET {assignments}"


def options(**named):
    return change(f"options = '{json.dumps({k.replace('_', '.'): v for k, v in named.items()})}'")


WIDE = """
CREATE TYPE size AS ENUM ('s', 'm');
CREATE TYPE box AS (sizes size[], n int);
CREATE TYPE pair AS (a int);
CREATE DOMAIN pairs AS pair[];
CREATE TABLE orders (id int PRIMARY KEY, name varchar(10), total numeric(8, 2), at timestamp(1),
                     n int, box public.box, pairs pairs, secret int);
ALTER TABLE orders REPLICA IDENTITY FULL;
INSERT INTO orders VALUES (1, 'a', 1.5, now(), 1)"""
ALTER = "ALTER TABLE orders "
SNAPSHOT, PERSON, NEW_TOPIC = "will start a snapshot", "pglsn_kafka.repair(", "to a new topic"

# In order: a statement, what the reason must say of it, and the fix. None for no mark.
STATEMENTS = [
    (ALTER + "ALTER name TYPE varchar(20)", None, None),
    (ALTER + 'ALTER name TYPE text USING "name"::text', None, None),
    (ALTER + "ALTER id TYPE bigint, ALTER n TYPE bigint USING n", None, None),
    (ALTER + "ALTER total TYPE numeric(10, 2), ALTER at TYPE timestamp(3)", None, None),
    (ALTER + "ADD note text, ALTER n SET NOT NULL, ALTER name SET DEFAULT 'x'", None, None),
    (ALTER + "ADD code_ varchar(9) DEFAULT NULL, ADD sum numeric(4, 1) DEFAULT NULL", None, None),
    ("CREATE INDEX ON orders (n); CLUSTER orders USING orders_pkey", None, None),
    ("ALTER TYPE size ADD VALUE 'l'; ALTER TYPE pair RENAME ATTRIBUTE a TO b", None, None),
    (ALTER + "RENAME TO other; ALTER TABLE other RENAME TO orders", None, None),
    (options(binary_handling_mode="hex", skipped_operations="d"), None, None),
    (options(binary_handling_mode="hex"), "used to leave out changes", PERSON),
    (ALTER + "ADD flag bool DEFAULT true", 'new column "flag"', SNAPSHOT),
    (ALTER + "ADD twice int8 GENERATED ALWAYS AS (id * 2) STORED", '"twice"', SNAPSHOT),
    (ALTER + "ADD luck float8 DEFAULT random(), ALTER luck SET DEFAULT NULL", '"luck"', SNAPSHOT),
    (ALTER + "ADD empty int, ALTER empty SET DEFAULT NULL", None, None),
    (ALTER + "ADD number serial", '"number"', SNAPSHOT),
    ("CREATE DOMAIN one AS int DEFAULT 1; " + ALTER + "ADD one one", '"one"', SNAPSHOT),
    (ALTER + "RENAME note TO remark", 'renamed to "remark"', SNAPSHOT),
    (ALTER + "DROP twice", '"twice" is no longer sent', SNAPSHOT),
    (ALTER + "ALTER total TYPE numeric(12, 4)", '"total" has another type', SNAPSHOT),
    (ALTER + "ALTER at TYPE timestamp", '"at" has another type', SNAPSHOT),
    (ALTER + "ALTER n TYPE bigint USING n * 100", '"n" was computed anew', SNAPSHOT),
    ("ALTER TYPE size RENAME VALUE 's' TO 'xs'", '"box" has other labels', SNAPSHOT),
    ("ALTER TYPE pair ADD ATTRIBUTE c int", '"pairs" has a composite type', SNAPSHOT),
    (options(unavailable_value_mode="placeholder"), None, None),
    (options(unavailable_value_mode="reread"), "sent as placeholders", SNAPSHOT),
    (options(decimal_handling_mode="string"), 'options write column "total"', SNAPSHOT),
    (change("envelope = 'flat'"), "envelope", SNAPSHOT),
    (change("columns = '{id,name,n}'"), "is no longer sent", SNAPSHOT),
    (ALTER + "ALTER secret TYPE text USING 'x', ADD hidden int DEFAULT 1, DROP flag", None, None),
    (change("columns = '{id,name,n,total}'"), '"total" was not sent before', SNAPSHOT),
    (change("filter = 'secret > ''5'''"), "the filter now leaves out", PERSON),
    (ALTER + "RENAME secret TO code", None, None),
    (ALTER + "ALTER code TYPE text USING '0'", "the filter now leaves out", PERSON),
    (change("filter = NULL"), "rows that now pass", SNAPSHOT),
    (change("filter = 'n > 10'"), "the filter now leaves out", PERSON),
    (change("filter = 'n > 5 OR name = ''a'''"), "rows that now pass", SNAPSHOT),
    (change("filter = 'n < 3'"), "now pass; the topic may have rows", PERSON),
    (change("topic = topic || '2'"), "rows that it already had", SNAPSHOT),
    (change("topic = left(topic, -1)"), "records of another capture", PERSON),
    (ALTER + "ALTER id TYPE bigint USING id + 1", "its keys changed", NEW_TOPIC),
    (ALTER + "RENAME id TO number_", "its keys changed", NEW_TOPIC),
    (change("key_columns = '{number_,n}'"), "its keys changed", NEW_TOPIC),
    (change("format = 'connect_json'"), "its keys changed", NEW_TOPIC),
    (ALTER + "RENAME TO other; ALTER TABLE other RENAME TO orders", "their schema", NEW_TOPIC),
    (change("topic = topic || '3'"), "rows that it already had", SNAPSHOT),
    (change("topic = left(topic, -1)"), "keys of another form", NEW_TOPIC),
]


def test_each_statement_leaves_the_mark_that_it_calls_for(relay):
    relay.sql(WIDE)
    capture(relay, snapshot=False)
    relay.pause()
    for statement, words, fix in STATEMENTS:
        relay.sql(statement)
        reason = stale_reason(relay)
        assert words in reason and fix in reason if words else not reason, (statement, reason)
        relay.sql(ACCEPT)
        assert not stale_reason(relay)

    with relay.connect() as session, session.transaction(force_rollback=True):
        session.execute(ALTER + "DROP name")
    assert not stale_reason(relay)
    relay.sql(ALTER + "DROP name")
    assert "public.orders is stale: column" in findings(relay, "captures", "warning")


def test_keys_that_keep_their_form_but_not_their_values_need_a_repair(relay, kafka):
    relay.sql("CREATE TABLE orders (id text PRIMARY KEY); INSERT INTO orders VALUES ('abcdef')")
    capture(relay)
    for action in (
        "ALTER id TYPE varchar(3) USING id::varchar(3)",
        "DROP id, ADD id varchar(3) PRIMARY KEY DEFAULT 'x'",
    ):
        relay.sql(ALTER + action)
        relay.sql("SELECT pglsn_kafka.snapshot_table('orders')")
        relay.wait_snapshots()
        assert 'key column "id"' in stale_reason(relay)
        relay.sql("SELECT pglsn_kafka.repair('orders')")
        wait_capture(relay, "streaming")
        assert_topic_is_table(relay, kafka)


@pytest.mark.min_pg(17)
def test_a_new_expression_is_a_change_of_values(relay):
    relay.sql("CREATE TABLE orders (id int PRIMARY KEY, n int GENERATED ALWAYS AS (id) STORED)")
    capture(relay, snapshot=False)
    relay.pause()
    relay.sql(ALTER + "ALTER n SET EXPRESSION AS (id * 2)")
    assert '"n" was computed anew' in stale_reason(relay)


def test_partitions_that_leave_and_tables_that_are_swapped(relay):
    relay.sql("""
        CREATE TABLE orders (id int PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE TABLE upper PARTITION OF orders FOR VALUES FROM (10) TO (20) PARTITION BY RANGE (id);
        CREATE TABLE lower PARTITION OF upper FOR VALUES FROM (10) TO (20)""")
    for n in range(1, 5):
        relay.sql(f"CREATE TABLE p{n} PARTITION OF orders FOR VALUES FROM ({n}) TO ({n + 1})")
    relay.sql("INSERT INTO orders VALUES (1), (2), (3), (4), (10)")
    capture(relay, snapshot=False)
    relay.pause()
    for statement, words in [
        ("DELETE FROM p1; DROP TABLE p1", ""),
        ("DELETE FROM p2; ALTER TABLE orders DETACH PARTITION p2", ""),
        ("DROP TABLE p3", "a partition was dropped"),
        ("ALTER TABLE orders DETACH PARTITION p4 CONCURRENTLY", "a partition was dropped"),
        ("ALTER TABLE orders DETACH PARTITION upper", "a partition was dropped"),
        ("ALTER TABLE orders ATTACH PARTITION p4 FOR VALUES FROM (4) TO (5)", ""),
        ("SELECT pglsn_kafka.cancel_snapshot('orders')", "rows that it already had"),
        (f"SELECT pglsn_kafka.drop_capture('orders'); {capture_call(relay)}", "another capture"),
        (
            """CREATE TABLE copy (LIKE orders INCLUDING ALL);
               ALTER TABLE orders RENAME TO old; ALTER TABLE copy RENAME TO orders;
               UPDATE pglsn_kafka.captures SET source = 'orders'""",
            "table: its topic has the records of another capture. Run SELECT pglsn_kafka.repair",
        ),
        (
            f"DROP TABLE orders; CREATE TABLE orders (k text PRIMARY KEY); {capture_call(relay)}",
            "keys of another form",
        ),
    ]:
        relay.sql(statement)
        reason = stale_reason(relay)
        assert words in reason and bool(reason) == bool(words), (statement, reason)
        relay.sql(ACCEPT)


@pytest.mark.parametrize(
    "delivery",
    ["at_least_once", pytest.param("exactly_once", marks=pytest.mark.settings(EXACTLY_ONCE))],
)
def test_causes_in_the_stream_are_ordered_with_their_acceptance(relay, delivery):
    relay.sql(ORDERS)
    capture(relay, snapshot=False, options='{"skipped.operations": "u"}')
    suppressed = "SELECT pglsn_kafka.suppress(); INSERT INTO orders VALUES (9); DELETE FROM orders"
    for transactions, words in [
        ([ROWS, "DELETE FROM orders WHERE id = 1"], ""),
        (["UPDATE orders SET n = 0"], "skipped.operations leaves out"),
        (["UPDATE orders SET n = 1"], ""),
        (["TRUNCATE orders", ACCEPT], ""),
        ([f"TRUNCATE orders; {ACCEPT}"], ""),
        ([f"{ACCEPT}; TRUNCATE orders"], "TRUNCATE"),
        ([f"TRUNCATE orders; {ACCEPT}; {ROWS}; TRUNCATE orders"], "TRUNCATE"),
        (["SAVEPOINT a; TRUNCATE orders; ROLLBACK TO a; SELECT pglsn_kafka.suppress()"], ""),
        ([f"{suppressed}; {ACCEPT}"], ""),
        ([f"{suppressed}; {ACCEPT}; {ROWS}"], "suppress()"),
    ]:
        relay.sql(ACCEPT)
        for transaction in transactions:
            relay.sql(f"BEGIN; {transaction}; COMMIT")
        relay.flush()
        reason = stale_reason(relay)
        assert words in reason and bool(reason) == bool(words), (transactions, reason)

    relay.sql(f"{ACCEPT}; SELECT pglsn_kafka.restart()")
    relay.sql("UPDATE orders SET n = 2")
    relay.flush()
    assert not stale_reason(relay)

    # An acceptance does not cover a transaction that was still open, and a snapshot mends nothing.
    with relay.connect() as session, session.transaction():
        session.execute(suppressed)
        relay.sql(ACCEPT)
    relay.sql("SELECT pglsn_kafka.snapshot_table('orders')")
    relay.wait_snapshots()
    since = stats_of(relay)["stale_since"]
    assert "suppress()" in stale_reason(relay)

    # Marks are merged, keep their first time, and outlast a crash that brings their causes again.
    for _ in range(20):
        relay.sql(f"BEGIN; {suppressed}; COMMIT; TRUNCATE orders")
    relay.flush()
    wait_until(lambda: relay.value("SELECT count(*) FROM pglsn_kafka.stale_marks") == 3, 30, "3")
    relay.server.stop("immediate")
    relay.server.start()
    relay.wait_state("streaming")
    assert stats_of(relay)["stale_since"] == since


def test_the_mark_for_a_skipped_delete_does_not_settle_the_rows_other_event(relay, kafka):
    relay.sql(f"{ORDERS}; INSERT INTO orders VALUES (1)")
    capture(relay, snapshot=False, options='{"skipped.operations": "d"}')
    relay.flush()
    relay.set(brokers="")
    relay.wait_state("waiting")
    relay.sql("UPDATE orders SET id = 2")
    wait_capture(relay, "stale", "skipped.operations")
    relay.set(brokers=kafka.bootstrap)
    assert changes(relay, kafka) == [("c", (2,), (2, "new", None))]


@pytest.mark.slow
def test_a_migration_starts_one_snapshot_or_the_reason_says_why_not(relay, kafka, new_topic):
    kafka.create_topic(relay.topic, config=COMPACT)
    plain = kafka.create_topic(new_topic())
    relay.sql(f"{ORDERS}; {ROWS}")
    capture(relay)
    others = {
        "plain": ("PRIMARY KEY", 1, plain, "the topic is not compacted"),
        "missing": ("PRIMARY KEY", 1, new_topic(), "the topic does not exist"),
        "keyless": ("", 1, new_topic(), "no unique key"),
        "large": ("PRIMARY KEY", 9000, new_topic(), "larger than pglsn_kafka.auto_snapshot_limit"),
        "empty": ("PRIMARY KEY", 0, new_topic(), None),
    }
    relay.set(auto_snapshot_limit="100kB")
    for name, (key, rows, topic, _) in others.items():
        relay.sql(f"""CREATE TABLE {name} (id int {key}); ALTER TABLE {name} REPLICA IDENTITY FULL;
                      INSERT INTO {name} SELECT generate_series(1, {rows})""")
        capture(relay, name, topic=topic, snapshot=False)
    relay.wait_snapshots()
    for name in others:
        relay.sql(f"ALTER TABLE {name} ADD n int DEFAULT 1")
    for n in range(10):
        relay.sql(ALTER + f"ADD c{n} int DEFAULT {n}")

    wait_capture(relay, "streaming")
    assert operations(assert_topic_is_table(relay, kafka)) == ["r"] * 10
    for name, (*_, words) in others.items():
        wait_capture(relay, "stale" if words else "streaming", words or "", name)
    assert [each["source"] for each in relay.snapshots()] == ["orders"]

    relay.sql("SELECT pglsn_kafka.snapshot_table('public.keyless')")
    wait_capture(relay, "streaming", table="keyless")
    kafka.alter_topic(plain, COMPACT)
    wait_capture(relay, "streaming", table="plain")
    assert operations(kafka.read_all(plain)) == ["r"]


@pytest.mark.slow
def test_a_renamed_label_is_mended_after_the_writers_that_have_the_old_one(relay, kafka):
    kafka.create_topic(relay.topic, config=COMPACT)
    relay.sql("CREATE TYPE size AS ENUM ('s'); CREATE TABLE orders (id int PRIMARY KEY, size size)")
    capture(relay, snapshot=False)
    with relay.connect() as session, session.transaction():
        session.execute("INSERT INTO orders VALUES (1, 's')")
        relay.sql("ALTER TYPE size RENAME VALUE 's' TO 'small'")
        wait_capture(relay, "stale", "is still open")
    wait_capture(relay, "streaming")
    assert_topic_is_table(relay, kafka)


def test_only_a_whole_and_finished_snapshot_mends(relay, kafka):
    relay.set(auto_snapshot_limit=0)
    relay.sql(f"{ORDERS}; {ROWS}")
    with relay.connect() as session, session.transaction():
        session.execute(capture_call(relay))
        session.execute(ALTER + "ADD early int DEFAULT 1")
    wait_capture(relay, "streaming")

    relay.sql(ALTER + "ADD late int DEFAULT 1")
    relay.sql("SELECT pglsn_kafka.snapshot_table('orders', 'true')")
    relay.wait_snapshots()
    assert '"late"' in stale_reason(relay)

    relay.sql("SELECT pglsn_kafka.snapshot_table('orders')")
    wait_capture(relay, "streaming")
    assert_topic_is_table(relay, kafka)

    # This is what a relay does when a crash has it meet the last chunk's mark again.
    relay.pause()
    relay.sql("DELETE FROM pglsn_kafka.snapshot_chunks")
    assert '"late"' in wait_capture(relay, "snapshot", "relay is paused")["reason"]
    assert relay.value("SELECT pglsn_kafka.cancel_snapshot('orders')")
    assert "snapshot_table('public.orders')" in stale_reason(relay)

    with relay.connect() as session, session.transaction():
        relay.sql("SELECT pglsn_kafka.snapshot_table('orders')")
        session.execute("LOCK orders")
        relay.resume()
        wait_capture(relay, "snapshot", "does not advance: it waits for a lock")
        assert "cannot go on" in findings(relay, "captures", "warning")

    for call in ("accept_stale('queue.events')", "snapshot_table('queue.events')"):
        assert "has no capture" in refusal(relay, f"SELECT pglsn_kafka.{call}").text
    for call in ("accept_stale(NULL)", "accept_stale('none')", "snapshot_table(NULL)"):
        assert refusal(relay, f"SELECT pglsn_kafka.{call}").sqlstate == "42P01"


def test_a_dead_letter_is_mended_by_its_retry_and_not_by_deleting_it(relay):
    def retry(which):
        relay.sql(
            f"SELECT pglsn_kafka.retry_dead_letters(ARRAY(SELECT {which}(event_id) {letters}))"
        )
        relay.flush()

    def spoil_and_mend(first):
        relay.sql(f"INSERT INTO orders VALUES ({first}, 'NaN'), ({first + 1}, 'NaN')")
        relay.flush()
        relay.sql("UPDATE orders SET total = 0")

    letters = "FROM pglsn_kafka.dead_letters"
    relay.sql("CREATE TABLE orders (id int PRIMARY KEY, total numeric(4, 1))")
    capture(relay, snapshot=False)
    relay.insert("{}", topic="not a topic")
    relay.flush()
    assert not stale_reason(relay)
    relay.sql(f"DELETE {letters}")

    spoil_and_mend(1)
    retry("min")
    assert "retry_dead_letters()" in stale_reason(relay)
    retry("min")
    wait_capture(relay, "streaming")

    spoil_and_mend(3)
    relay.sql(f"DELETE {letters} WHERE event_id = (SELECT min(event_id) {letters})")
    retry("min")
    assert "table: a dead letter was deleted" in stale_reason(relay)

    spoil_and_mend(5)
    relay.sql(f"{ACCEPT}; TRUNCATE pglsn_kafka.dead_letters")
    assert not stale_reason(relay)


@pytest.mark.slow
def test_no_table_reads_streaming_while_the_slot_is_lost(relay, kafka):
    gap = "in a gap. First the relay needs pglsn_kafka.reset_slot()"
    kafka.create_topic(relay.topic, config=COMPACT)
    relay.sql(f"{ORDERS}; CREATE TABLE later (id int PRIMARY KEY)")
    capture(relay, snapshot=False)
    wait_capture(relay, "streaming")
    with relay.connect() as holder, holder.transaction():
        holder.execute("LOCK pglsn_kafka.stale_marks IN SHARE MODE")
        relay.sql("SELECT pglsn_kafka.drop_slot()")
        relay.wait_state("paused")
    assert gap in stale_reason(relay)

    before = relay.value("SELECT now()")
    relay.sql(ACCEPT)
    capture(relay, "later", topic=f"{relay.topic}.later", snapshot=False)
    for table in ("orders", "later"):
        assert gap in stale_reason(relay, table)
        assert stats_of(relay, table)["stale_since"] > before

    relay.sql("SELECT pglsn_kafka.reset_slot()")
    assert "in a gap" in stale_reason(relay) and gap not in stale_reason(relay)
    relay.sql(ACCEPT)
    wait_capture(relay, "streaming")

    # A paused relay does not look at its slot.
    relay.pause()
    assert not stale_reason(relay)
    relay.sql("SELECT pg_drop_replication_slot(slot) FROM pglsn_kafka.stats")
    assert gap in stale_reason(relay)


@pytest.mark.slow
def test_a_gap_gets_a_snapshot_and_stays_stale(relay, kafka, make_postgres):
    kafka.create_topic(relay.topic, config=COMPACT)
    relay.sql(f"{ORDERS}; {ROWS}")
    capture(relay)
    wait_capture(relay, "streaming")
    relay.sql("SELECT pglsn_kafka.reset_slot()")
    assert not stale_reason(relay)

    relay.sql("SELECT pglsn_kafka.drop_slot()")
    relay.sql("UPDATE orders SET n = 0")
    reason = wait_capture(relay, "stale")["reason"]
    assert reason.index("reset_slot()") < reason.index("repair(")
    relay.sql("SELECT pglsn_kafka.reset_slot()")
    wait_until(lambda: len(operations(kafka.read_all(relay.topic))) == 10, 30, "the snapshot")
    assert_topic_is_table(relay, kafka)
    assert "in a gap. Run SELECT pglsn_kafka.repair" in stale_reason(relay)

    relay.sql(ACCEPT)
    relay.pause()
    relay.sql("DELETE FROM orders WHERE id = 1")
    relay.set(start_lsn=wal_position(relay.server))
    relay.resume()
    assert "in a gap" in stale_reason(relay)

    relay.sql(ACCEPT)
    relay.pause()
    relay.sql("SELECT pg_drop_replication_slot(slot) FROM pglsn_kafka.stats")
    relay.resume(wait=False)
    relay.wait_state("blocked")
    assert "in a gap. First the relay needs pglsn_kafka.reset_slot()" in stale_reason(relay)
    relay.sql("SELECT pglsn_kafka.reset_slot()")

    relay.sql(ACCEPT)
    restored = Relay(make_postgres(), topic=relay.topic)
    restored.server.psql(relay.server.pg_dump())
    assert "restored from a dump" in stale_reason(restored)

    relay.sql("TRUNCATE orders")
    relay.flush()
    standby = relay.server.make_standby()
    assert "TRUNCATE" in stale_reason(Relay(standby))
    assert "This is a standby" in stale_reason(Relay(standby))
    assert "execute accept_stale() in a read-only" in refusal(Relay(standby), ACCEPT).text


def test_a_new_prefix_moves_the_default_topics(relay, kafka, new_topic):
    first, second = new_topic(), new_topic()
    relay.set(topic_prefix=first)
    relay.flush()
    relay.sql(f"{ORDERS}; {ROWS}; CREATE TABLE named (id int PRIMARY KEY)")
    relay.sql("SELECT pglsn_kafka.capture('orders', snapshot => false)")
    capture(relay, "named", format="connect_json", snapshot=False)
    relay.set(topic_prefix=second)
    relay.flush()
    assert stats_of(relay)["topic"] == f"{second}.public.orders"
    assert "rows that it already had" in stale_reason(relay)
    assert "their schema" in stale_reason(relay, "named")
    relay.set(topic_prefix=first)
    relay.flush()
    assert "another capture" in stale_reason(relay)


def test_marks_make_no_migration_wait_or_fail(relay):
    for name in ("a", "b"):
        relay.sql(f"CREATE TABLE {name} (id int PRIMARY KEY); INSERT INTO {name} VALUES (1)")
        capture(relay, name, topic=f"{relay.topic}-{name}", snapshot=False)
        relay.sql(f"ALTER TABLE {name} ADD old int DEFAULT 1")
    with relay.connect() as first, relay.connect() as second, relay.connect() as third:
        third.execute("BEGIN; SELECT FROM pglsn_kafka.stale_marks FOR UPDATE")
        for session in (first, second):
            session.execute("SET lock_timeout = '5s'; BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT 1")
        for statement in ("ADD n int DEFAULT 1", "RENAME n TO m", "ALTER m TYPE int USING 2"):
            first.execute(f"ALTER TABLE a {statement}")
            second.execute(f"ALTER TABLE b {statement}")
        for session in (first, second, third):
            session.execute("COMMIT")

    # The position does not pass a cause before its mark is stored, and other events go on.
    with relay.connect() as session, session.transaction():
        session.execute("LOCK pglsn_kafka.stale_marks IN SHARE MODE")
        relay.sql("TRUNCATE a")
        relay.wait_state("retrying", "stale_marks")
        assert not relay.try_flush(0.2)
    relay.flush()
    assert "TRUNCATE" in stale_reason(relay, "a")


TYPES = {
    "'12'": "int2, int8, text, varchar(5), char(4), numeric, numeric(6), numeric(8,2), float8",
    "'1.25'": "numeric, numeric(6,2), numeric(9,2), numeric(9,1), float4, float8, text, money",
    "'2020-01-02 03:04:05.678901'": "timestamp, timestamp(2), timestamp(3), timestamp(4), date, "
    "timestamptz, timestamptz(3), text",
    "'ab   '": "text, varchar, varchar(3), varchar(9), char(3), char(9), name",
}
OPTIONS = {
    "decimal_handling_mode": ["precise", "double", "string"],
    "time_precision_mode": ["adaptive", "connect", "isostring"],
}


def random_statement(rng, columns, step):
    """`columns` gives each column's value, and is brought up to date."""
    name = rng.choice(sorted(columns))
    value = rng.choice(sorted(TYPES))
    kind = rng.choice(TYPES[columns[name]].split(", "))
    match rng.randrange(10):
        case 0:
            return options(**{option: rng.choice(values) for option, values in OPTIONS.items()})
        case 1:
            columns[f"c{step}"] = value
            default = rng.choice(["", f"DEFAULT {value}"])
            return ALTER + f"ADD c{step} {rng.choice(TYPES[value].split(', '))} {default}"
        case 2:
            columns[f"c{step}"] = columns.pop(name)
            return ALTER + f"RENAME {name} TO c{step}"
    return ALTER + f"ALTER {name} TYPE {kind} {rng.choice(['', f'USING {name}::{kind}'])}"


@pytest.mark.slow
def test_no_statement_changes_a_record_without_a_mark(relay, kafka):
    """A snapshot after each random statement shows whether the one before it is out of date."""
    rng = random.Random(25)
    columns = {f"first{n}": value for n, value in enumerate(TYPES)}
    relay.set(auto_snapshot_limit=0)
    relay.sql("CREATE TABLE orders (id int PRIMARY KEY)")
    for name, value in columns.items():
        relay.sql(ALTER + f"ADD {name} {TYPES[value].split(', ')[0]} DEFAULT {value}")
    relay.sql("INSERT INTO orders VALUES (1)")
    capture(relay)
    steps = []
    for step in range(60):
        relay.wait_snapshots()
        statement = random_statement(rng, columns, step)
        try:
            relay.sql(statement)
        except (psycopg.DataError, psycopg.ProgrammingError):
            continue
        steps.append((statement, bool(stale_reason(relay))))
        relay.sql("SELECT pglsn_kafka.snapshot_table('orders')")

    rows = [
        {name: value for name, value in json.loads(record.value)["after"].items() if value}
        for record in records_of(relay, kafka)
    ]
    judged = [
        (statement, is_marked, before != after)
        for (statement, is_marked), before, after in zip(steps, rows[:-1], rows[1:], strict=True)
    ]
    assert [statement for statement, is_marked, differs in judged if differs > is_marked] == []
    assert {(True, True), (False, False)} <= {each[1:] for each in judged}
