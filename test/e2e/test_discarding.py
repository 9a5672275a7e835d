"""A hint that gives something up gives up nothing else."""

import pytest
from capturing import capture
from observe import NO_AUTO_CREATE, delivered, notices, values, values_in, wal_position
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
