"""suppress(): rows that are written and are not events."""

import hmac

import pytest
from observe import delivered, notices, refusal, values
from test_seals import EMIT, true_key

SUPPRESS = "SELECT pglsn_kafka.suppress()"


def insert(topic, payload, table="queue.events"):
    return f"INSERT INTO {table} (topic, payload) VALUES ('{topic}', '{payload}')"


@pytest.mark.parametrize("delivery", ["at_least_once", "exactly_once"])
def test_it_covers_the_rest_of_its_transaction_or_savepoint(relay, kafka, topic, delivery):
    relay.set(delivery=delivery)
    relay.sql(f"""
        BEGIN;
        {insert(topic, 1)};
        SAVEPOINT undone; {SUPPRESS}; {insert(topic, -1)}; ROLLBACK TO undone;
        {insert(topic, 2)};
        SAVEPOINT kept; {SUPPRESS}; RELEASE kept;
        {insert(topic, -2)};
        SAVEPOINT later; {insert(topic, -3)}; RELEASE later;
        SELECT pglsn_kafka.send('{topic}', '3');
        COMMIT;
        BEGIN; {SUPPRESS}; ROLLBACK""")
    with relay.connect(autocommit=False) as repair:
        repair.execute(SUPPRESS)
        relay.sql(insert(topic, 4))
        repair.execute(insert(topic, -4))
    relay.sql(insert(topic, 5))

    assert values(delivered(relay, kafka)) == [b"1", b"2", b"3", b"4", b"5"]


def test_moving_rows_to_a_new_table_sends_nothing(relay, kafka, topic):
    """The new route makes the relay read this transaction again, and the mark with it."""
    payloads = relay.emit(3)
    relay.sql(f"""
        BEGIN;
        {SUPPRESS};
        CREATE TABLE parted (LIKE queue.events INCLUDING DEFAULTS) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (100);
        CREATE TABLE high PARTITION OF parted DEFAULT;
        SELECT pglsn_kafka.add_route('parted');
        INSERT INTO parted TABLE queue.events;
        UPDATE parted SET id = id + 100;
        COMMIT""")
    relay.sql(insert(topic, 4, "parted"))

    assert values(delivered(relay, kafka)) == [*payloads, b"4"]


def test_it_warns_outside_a_transaction(relay):
    assert "after BEGIN" in notices(relay, SUPPRESS)
    assert notices(relay, f"BEGIN; {SUPPRESS}; COMMIT") == ""
    assert notices(relay, "DO $$ BEGIN PERFORM pglsn_kafka.suppress(); END $$") == ""


def test_only_a_granted_role_can_suppress(relay, kafka, topic):
    relay.sql("CREATE ROLE app LOGIN IN ROLE pg_write_all_data")
    assert refusal(relay, SUPPRESS, user="app").sqlstate == "42501"

    def sign(text):
        return hmac.digest(true_key(relay), text.encode(), "sha256").hex()[:32]

    # No seal, an event's seal, the mark of the transaction before, and the true mark.
    marks = [lambda _: "", lambda xid: sign(f"{xid}")]
    marks += [lambda xid: sign(f"suppress {xid - 1}"), lambda xid: sign(f"suppress {xid}")]
    for number, mark in enumerate(marks):
        with relay.connect(autocommit=False, user="app") as connection:
            xid = int(connection.execute("SELECT pg_current_xact_id()::text").fetchone()[0])
            connection.execute(EMIT, [True, f"pglsn_kafka.{sign('prefix')[:16]}", "S" + mark(xid)])
            connection.execute(insert(topic, number))
    relay.sql("GRANT EXECUTE ON FUNCTION pglsn_kafka.suppress() TO app")
    relay.sql(f"BEGIN; {SUPPRESS}; {insert(topic, -1)}; COMMIT", user="app")

    assert values(delivered(relay, kafka)) == [b"0", b"1", b"2"]
