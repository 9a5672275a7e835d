"""A hint that gives something up gives up nothing else."""

import pytest
from capturing import capture, changes
from observe import (
    NO_AUTO_CREATE,
    delivered,
    first_deliveries,
    notices,
    values,
    values_in,
    wal_position,
)
from remoting import SLOT, each_delivery


def commit_of(relay, *statements):
    """Commits them, and returns a start_lsn that is just beyond."""
    relay.source.sql(";".join(statements))
    return wal_position(relay.source)


@each_delivery
@pytest.mark.slow
def test_commits_before_an_unreadable_one_are_delivered_before_it_blocks(
    delivery, source, make_host, kafka, new_topic
):
    relay = make_host(source, {**delivery, **NO_AUTO_CREATE}).create()
    late = new_topic()
    kafka.create_topic(relay.topic)
    relay.pause()
    sent = [payload for _ in range(5) for payload in relay.emit(1)]
    waiting = relay.emit(1, late)
    beyond = commit_of(
        relay,
        f"INSERT INTO queue.events (topic, payload) VALUES ('{relay.topic}', '0')",
        "ALTER TABLE queue.events DROP payload",
        f"INSERT INTO queue.events (topic) VALUES ('{relay.topic}')",
        "ALTER TABLE queue.events ADD payload json",
    )
    later = relay.emit(1)
    relay.resume(wait=False)
    relay.wait_state("retrying", f'topic "{late}"')
    kafka.create_topic(late)
    relay.wait_state("blocked", 'no column "payload"')
    relay.set(start_lsn=beyond)
    assert [each for each in values(delivered(relay, kafka)) if each != b"0"] == sent + later
    assert values_in(kafka, late) == waiting


def test_start_lsn_accepts_no_gap(remote):
    remote.pause()
    remote.emit(1)
    position = wal_position(remote.source)
    remote.as_owner(f"ALTER PUBLICATION {SLOT} DROP TABLE queue.events")
    remote.emit(1)
    remote.set(start_lsn=position, enabled=True)
    remote.wait_state("blocked", "There may be a gap")


@pytest.mark.slow
def test_the_backlog_from_before_a_publication_was_dropped_is_delivered(remote, kafka):
    remote.pause()
    sent = remote.emit(1) + remote.emit(1)
    remote.as_owner(f"DROP PUBLICATION {SLOT}")
    remote.emit(1)
    remote.resume(wait=False)
    remote.wait_state("blocked", "was dropped")
    remote.sql("SELECT pglsn_kafka.reset_slot()")
    sent += remote.emit(1)
    assert values(delivered(remote, kafka)) == sent


@pytest.mark.slow
def test_accepting_another_gap_keeps_the_backlog_of_a_dropped_publication(remote, kafka):
    """The publication is made anew to mend the first gap, while the relay is blocked."""
    remote.as_owner(f"ALTER PUBLICATION {SLOT} DROP TABLE queue.events")
    remote.emit(1)
    remote.try_flush(0.5)
    remote.wait_state("blocked", "may have had rows inserted")
    sent = remote.emit(2)
    remote.as_owner(f"DROP PUBLICATION {SLOT}; CREATE PUBLICATION {SLOT} FOR TABLE queue.events")
    remote.sql("SELECT pglsn_kafka.reset_slot()")
    remote.wait_state("blocked", "was dropped")
    remote.sql("SELECT pglsn_kafka.reset_slot()")
    sent += remote.emit(1)
    assert values(delivered(remote, kafka)) == sent


@pytest.mark.slow
def test_removing_the_former_host_leaves_the_backlog_of_the_next(remote, make_host, kafka):
    remote.flush()
    remote.pause()
    successor = make_host(remote.source).create()
    sent = successor.emit(1)
    successor.flush()
    successor.pause()
    sent += successor.emit(1)
    assert "another reader" in notices(remote, "SELECT pglsn_kafka.drop_slot()")
    successor.resume()
    assert values(delivered(successor, kafka)) == sent


def route(relay, table):
    relay.sql(f"CREATE TABLE {table} (body text)")
    relay.sql("SELECT pglsn_kafka.add_route(%s::regclass, %s, 'body')", [table, relay.topic])


def fill_and_remove(relay):
    relay.sql("INSERT INTO dropped VALUES ('1'); INSERT INTO renamed VALUES ('2')")
    relay.sql("DROP TABLE dropped; ALTER TABLE renamed RENAME TO other")
    relay.sql("INSERT INTO other VALUES ('3')")
    return [b"1", b"2", b"3"]


def test_start_lsn_keeps_the_routes_of_the_commits_after_it(relay, kafka):
    route(relay, "dropped")
    relay.flush()
    relay.pause()
    route(relay, "renamed")
    relay.emit(1)
    position = wal_position(relay.server)
    sent = fill_and_remove(relay)
    relay.set(start_lsn=position, enabled=True)
    assert values(delivered(relay, kafka)) == sent


def test_reset_slot_keeps_the_backlog_of_tables_that_have_gone_since(relay, kafka):
    route(relay, "dropped")
    route(relay, "renamed")
    relay.sql("CREATE TABLE odd (body text)")
    relay.set(tables="queue.events, odd")
    relay.flush()
    relay.sql("INSERT INTO odd VALUES ('0')")
    relay.wait_state("blocked", "pglsn_kafka.reset_slot()")
    sent = fill_and_remove(relay)
    relay.sql("SELECT pglsn_kafka.add_route('odd', %s, 'body')", [relay.topic])
    relay.sql("SELECT pglsn_kafka.reset_slot()")
    assert values(delivered(relay, kafka)) == [b"0", *sent]


def test_reset_slot_keeps_a_renamed_table_whose_history_an_earlier_release_wrote(relay, kafka):
    relay.sql("CREATE TABLE orders (id int PRIMARY KEY); CREATE TABLE odd (body text)")
    capture(relay, snapshot=False)
    relay.set(tables="queue.events, odd")
    relay.flush()
    # Release 0.2.0 put a field's typmod in quotes.
    assert relay.sql("""
        UPDATE pglsn_kafka.source_history
        SET description = jsonb_set(description, '{capture, fields, 0, typmod}', '"-1"')
        WHERE description ? 'capture' RETURNING relid""")
    relay.sql("INSERT INTO odd VALUES ('0')")
    relay.wait_state("blocked", "pglsn_kafka.reset_slot()")
    relay.sql("INSERT INTO orders VALUES (1); ALTER TABLE orders RENAME TO other")
    relay.sql("INSERT INTO other VALUES (2)")
    relay.sql("SELECT pglsn_kafka.add_route('odd', %s, 'body')", [relay.topic])
    relay.sql("SELECT pglsn_kafka.reset_slot()")
    assert [record.key for record in delivered(relay, kafka)] == [None, b'{"id":1}', b'{"id":2}']


def test_reset_slot_keeps_the_backlog_of_renamed_tables_of_each_kind(relay, kafka):
    tables = ["listed", "widened", "captured"]
    for table in tables:
        relay.sql(f"CREATE TABLE {table} (id int PRIMARY KEY, topic text, payload text)")
    relay.sql("CREATE TABLE odd (body text); SELECT pglsn_kafka.add_route('widened')")
    relay.set(tables="queue.events, odd, listed", topic_prefix=relay.topic)
    relay.sql("SELECT pglsn_kafka.capture('captured', snapshot => false)")
    relay.flush()
    relay.sql("INSERT INTO odd VALUES ('0')")
    relay.wait_state("blocked", "pglsn_kafka.reset_slot()")
    for table in tables:
        relay.sql(f"INSERT INTO {table} VALUES (1, %s, '{table} 1')", [relay.topic])
        relay.sql(f"ALTER TABLE {table} RENAME TO new_{table}")
        relay.sql(f"INSERT INTO new_{table} VALUES (2, %s, '{table} 2')", [relay.topic])
    relay.sql("ALTER TABLE new_widened ADD note text")
    relay.set(tables="queue.events, odd, new_listed")
    relay.sql("SELECT pglsn_kafka.add_route('odd', %s, 'body')", [relay.topic])
    relay.sql("SELECT pglsn_kafka.reset_slot()")

    sent = values(delivered(relay, kafka))
    keys = [record.key for record in kafka.read_all(f"{relay.topic}.public.captured")]
    assert keys == [b'{"id":1}', b'{"id":2}']
    assert sent == [b"0", b"listed 1", b"listed 2", b"widened 1", b"widened 2"]


def block(relay):
    """Returns the call that lets the relay go on, with the event b"0"."""
    relay.sql("CREATE TABLE odd (body text)")
    relay.set(tables="queue.events, odd, listed_later")
    relay.flush()
    relay.sql("INSERT INTO odd VALUES ('0')")
    relay.wait_state("blocked", "pglsn_kafka.reset_slot()")

    def reset():
        relay.sql("SELECT pglsn_kafka.add_route('odd', %s, 'body')", [relay.topic])
        relay.sql("SELECT pglsn_kafka.reset_slot()")

    return reset


def test_reset_slot_lays_the_present_routes_over_each_tables_past(relay, kafka):
    def add_route(table, more=""):
        return f"SELECT pglsn_kafka.add_route('{table}', '{relay.topic}', 'body'{more})"

    def row(table, body):
        return f"INSERT INTO {table} VALUES ('{body}', 'k')"

    for table in ("rekeyed", "recolumned", "widened", "unrouted", "first", "second"):
        relay.sql(f"CREATE TABLE {table} (body text, k text); {add_route(table)}")
    relay.sql(f"""
        CREATE TABLE parted (body text, k text) PARTITION BY LIST (k); {add_route("parted")};
        CREATE TABLE part PARTITION OF parted DEFAULT;
        CREATE TABLE plain (payload text, k text, topic text DEFAULT '{relay.topic}');
        SELECT pglsn_kafka.add_route('plain'); {add_route("second", ", key_column => 'k'")}""")
    reset = block(relay)
    for statement in f"""
        {row("rekeyed", "rekeyed")}; ALTER TABLE rekeyed RENAME TO rekeyed2;
        {row("rekeyed2", "rekeyed2")}; ALTER TABLE rekeyed2 RENAME TO rekeyed3;
        {add_route("rekeyed3", ", key_column => 'k'")};
        {row("recolumned", "recolumned")}; ALTER TABLE recolumned RENAME TO recolumned2;
        ALTER TABLE recolumned2 RENAME body TO text; {row("recolumned2", "recolumned2")};
        {row("widened", "widened")}; ALTER TABLE widened RENAME TO widened2;
        ALTER TABLE widened2 ADD n int DEFAULT 7; {add_route("widened2", ", key_column => 'n'")};
        {row("widened2", "widened2")};
        {row("unrouted", "unrouted")}; ALTER TABLE unrouted RENAME TO unrouted2;
        SELECT pglsn_kafka.drop_route('unrouted2');
        {row("part", "detached")}; ALTER TABLE parted DETACH PARTITION part; {row("part", "alone")};
        CREATE TABLE young (body text, k text); {add_route("young")}; {row("young", "young")};
        ALTER TABLE young RENAME TO young2;
        {row("first", "first")}; {row("second", "second")}; ALTER TABLE first RENAME TO third;
        ALTER TABLE second RENAME TO first; ALTER TABLE third RENAME body TO text;
        {row("plain", "plain")}; ALTER TABLE plain RENAME TO listed_later;
        SELECT pglsn_kafka.drop_route('listed_later')""".split(";"):
        relay.sql(statement)
    reset()

    keyed = {b"rekeyed": b"k", b"rekeyed2": b"k", b"widened2": b"7", b"second": b"k"}
    unkeyed = b"0 recolumned recolumned2 widened detached young first plain".split()
    sent = [(record.value, record.key) for record in delivered(relay, kafka)]
    assert sorted(sent) == sorted((keyed | dict.fromkeys(unkeyed)).items())


def test_reset_slot_sends_no_column_that_a_capture_left_out(relay, kafka, new_topic):
    topic = kafka.create_topic(new_topic())
    relay.sql("CREATE TABLE orders (id int PRIMARY KEY, early text, late text, n int)")
    relay.sql("CREATE TABLE uncaptured (id int PRIMARY KEY)")
    capture(relay, snapshot=False, columns="{id, late, n}")
    reset = block(relay)
    relay.sql(
        "INSERT INTO orders VALUES (1, 'early', 'late', 1); INSERT INTO uncaptured VALUES (9)"
    )
    relay.sql("ALTER TABLE orders RENAME TO other; ALTER TABLE other RENAME late TO later")
    capture(relay, "other", snapshot=False, topic=topic, columns="{id, early, n}")
    capture(relay, "uncaptured", snapshot=False, topic=topic)
    relay.sql("INSERT INTO other VALUES (2, 'early', 'late', 2)")
    reset()

    assert values(delivered(relay, kafka)) == [b"0"]
    assert changes(relay, kafka, topic) == [("c", (1,), (1, 1)), ("c", (2,), (2, "early", 2))]


@pytest.mark.slow
def test_the_routes_of_reset_slot_outlast_a_restart_and_an_old_history(relay, kafka):
    relay.sql("CREATE TABLE t (body text, k text); CREATE TABLE odder (body text)")
    relay.sql("CREATE TABLE base (body text); CREATE VIEW v AS SELECT body FROM base")
    for source in ("t", "v"):
        relay.sql("SELECT pglsn_kafka.add_route(%s::regclass, %s, 'body')", [source, relay.topic])
    reset = block(relay)
    relay.set(tables="queue.events, odd, odder")
    relay.sql("UPDATE pglsn_kafka.source_history SET read_at = now() - interval '1 year'")
    relay.sql("INSERT INTO odder VALUES ('given up')")
    relay.sql("INSERT INTO t VALUES ('1', 'k'); ALTER TABLE t RENAME TO u")
    relay.sql("INSERT INTO base VALUES ('2'); ALTER TABLE base RENAME body TO text")
    relay.sql("ALTER TABLE base RENAME TO base2")
    relay.sql("SELECT pglsn_kafka.add_route('u', %s, 'body', key_column => 'k')", [relay.topic])
    reset()
    relay.wait_state("blocked", "odder")
    relay.set(tables="queue.events")

    sent = {(record.value, record.key) for record in delivered(relay, kafka)}
    assert sent == {(b"0", None), (b"1", b"k"), (b"2", None)}


def test_a_row_of_a_table_renamed_before_it_had_a_route_is_not_passed_over(relay, kafka):
    reset = block(relay)
    relay.sql("ALTER TABLE odd RENAME TO other")
    relay.sql("SELECT pglsn_kafka.add_route('other', %s, 'body')", [relay.topic])
    relay.sql("SELECT pglsn_kafka.reset_slot()")
    if relay.stats()["decoder"] == "wal2json":
        relay.wait_state("blocked", "public.odd")
        relay.sql("ALTER TABLE other RENAME TO odd")
        reset()
    assert values(delivered(relay, kafka)) == [b"0"]


def test_reset_slot_takes_no_payload_from_a_column_that_replaced_it_later(relay, kafka):
    relay.sql("CREATE TABLE t (body text)")
    relay.sql("SELECT pglsn_kafka.add_route('t', %s, 'body')", [relay.topic])
    reset = block(relay)
    for statement in (
        "ALTER TABLE t ADD fresh text; INSERT INTO t VALUES ('1')",
        "ALTER TABLE t RENAME body TO stale; INSERT INTO t VALUES ('2')",
        "ALTER TABLE t RENAME fresh TO body",
        "ALTER TABLE t DROP stale",
        "ALTER TABLE t RENAME body TO text; INSERT INTO t VALUES ('3')",
    ):
        relay.sql(statement)
    reset()

    assert values(delivered(relay, kafka)) == [b"0", b"1", b"2", b"3"]


def test_reset_slot_applies_a_route_that_was_mended_after_unnoticed_ddl(relay, kafka):
    relay.sql("CREATE TABLE t (body text)")
    relay.sql("SELECT pglsn_kafka.add_route('t', %s, 'body')", [relay.topic])
    reset = block(relay)
    trigger = "ALTER EVENT TRIGGER pglsn_kafka_ddl_end"
    relay.sql(f"""
        INSERT INTO t VALUES ('1'); {trigger} DISABLE; ALTER TABLE t RENAME body TO text;
        {trigger} ENABLE ALWAYS; INSERT INTO t VALUES ('2');
        SELECT pglsn_kafka.add_route('t', '{relay.topic}', 'text')""")
    relay.wait_state("blocked", "unnoticed")
    reset()
    relay.wait_state("blocked", "add_route")
    relay.sql("SELECT pglsn_kafka.reset_slot()")

    assert values(delivered(relay, kafka)) == [b"0", b"1", b"2"]


def test_a_capture_that_reset_slot_takes_away_shifts_no_event_id(relay, kafka, new_topic):
    """The rows of a COPY share a WAL record, so each row's ids depend on the rows before it."""
    relay.sql("CREATE TABLE t (id int PRIMARY KEY, body text, p int)")
    add_route = f"SELECT pglsn_kafka.add_route('t', '{relay.topic}', 'body'"
    relay.sql(f"{add_route}, partition_column => 'p')")
    captured = kafka.create_topic(new_topic())
    capture(relay, "t", snapshot=False, topic=captured)
    relay.set(on_error="stop")
    relay.flush()
    with relay.connect() as session, session.cursor().copy("COPY t FROM STDIN") as copy:
        for number in range(1, 9):
            copy.write_row((number, number, -5 if number == 4 else 0))
    relay.wait_state("blocked")
    relay.sql("INSERT INTO t VALUES (9, '9', 0); UPDATE t SET p = 1 WHERE id = 9")
    relay.sql(f"{add_route}); SELECT pglsn_kafka.drop_capture('t')")
    relay.sql("SELECT pglsn_kafka.reset_slot()")

    assert values(first_deliveries(delivered(relay, kafka))) == [b"%d" % n for n in range(1, 10)]
    assert b'{"id":9}' not in [record.key for record in kafka.read_all(captured)]


def test_reset_slot_tells_a_corrected_payload_from_a_replaced_one(relay, kafka):
    reset = block(relay)
    relay.sql("CREATE TABLE t (a text, body text)")
    relay.sql("SELECT pglsn_kafka.add_route('t', 'mistaken', 'a', key_column => 'body')")
    relay.sql("INSERT INTO t VALUES (%s, 'corrected')", [relay.topic])
    relay.sql("SELECT pglsn_kafka.add_route('t', '${a}', 'body')")
    relay.sql("ALTER TABLE queue.events ADD fresh text")
    listed = relay.emit(1)
    relay.sql("ALTER TABLE queue.events RENAME fresh TO text")
    relay.sql("SELECT pglsn_kafka.add_route('queue.events', payload_column => 'text')")
    reset()

    assert values(delivered(relay, kafka)) == [b"0", b"corrected", *listed]
