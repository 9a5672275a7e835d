"""Events that travel as logical messages: send() and backfill()."""

import itertools

import pytest
from observe import (
    NO_AUTO_CREATE,
    delivered,
    own_headers,
    peak_private_memory,
    refusal,
    values,
    values_in,
    wait_stats,
)

from harness import Relay
from harness.relay import OUTBOX_DDL


def test_send_is_part_of_the_transaction_and_in_order_with_rows(relay, kafka, topic):
    def send(number):
        return f"SELECT pglsn_kafka.send('{topic}', '{number}');"

    def insert(number):
        return f"INSERT INTO queue.events (topic, payload) VALUES ('{topic}', '{number}');"

    relay.server.psql(f"""
        {send(1)}
        BEGIN; {send(0)} ROLLBACK;
        BEGIN; {send(2)} {insert(3)} {send(4)} {send(5)} {insert(6)}
            SAVEPOINT undone; {send(0)} ROLLBACK TO undone;
            SAVEPOINT kept; {send(7)} RELEASE kept; {insert(8)}
        COMMIT;
    """)

    records = delivered(relay, kafka)

    assert values(records) == [b"%d" % number for number in range(1, 9)]
    ids = [record.id for record in records]
    assert ids == sorted(set(ids))


def test_send_keeps_its_place_across_subtransactions(relay, kafka, topic):
    """A message has the LSN of the row after it, so decoding could put either of them first."""
    send = f"PERFORM pglsn_kafka.send('{topic}', nextval('counter')::text);"
    insert = f"""INSERT INTO queue.events (topic, payload)
                 VALUES ('{topic}', to_json(nextval('counter')));"""
    steps = []
    for first, second in itertools.product([send, insert], repeat=2):
        nested = [
            f"BEGIN {step} EXCEPTION WHEN raise_exception THEN END;" for step in (first, second)
        ]
        steps += [first, nested[1], nested[0], second, *nested]
    relay.sql(f"""
        CREATE SEQUENCE counter;
        DO $$ BEGIN FOR round IN 1..10 LOOP {" ".join(steps)} END LOOP; END $$""")

    assert [int(value) for value in values(delivered(relay, kafka))] == [*range(1, 241)]


@pytest.mark.settings({"pglsn_kafka.tables": None})
def test_send_needs_no_table_and_takes_any_bytes(postgres, kafka, topic):
    large = bytes(range(256)) * 3000
    relay = Relay(postgres, topic=topic)
    relay.sql(f"""
        CREATE EXTENSION pglsn_kafka;
        SET bytea_output = escape;
        SELECT pglsn_kafka.send('{topic}', '{{"a":  "é\\n"}}');
        SELECT pglsn_kafka.send('{topic}', '{{"a":  1}}'::json);
        SELECT pglsn_kafka.send('{topic}', '{{"a":  1}}'::jsonb, 'k', '{{"h": "v", "z": null}}');
        SELECT pglsn_kafka.send('{topic}', ''::bytea, '');
        SELECT pglsn_kafka.send('{topic}', NULL, key => 'gone');
        SELECT pglsn_kafka.send('{topic}', NULL)""")
    relay.sql("SELECT pglsn_kafka.send(%s, %s)", [topic, large])

    records = delivered(relay, kafka)

    assert [(record.key, record.value) for record in records] == [
        (None, '{"a":  "é\\n"}'.encode()),
        (None, b'{"a":  1}'),
        (b"k", b'{"a": 1}'),
        (b"", b""),
        (b"gone", None),
        (None, b"null"),
        (None, large),
    ]
    assert own_headers(records[2]) == [("h", b"v"), ("z", None)]


def test_an_event_too_large_for_kafka_is_a_dead_letter(relay, kafka, topic):
    relay.sql("SELECT pglsn_kafka.send(%s, repeat('x', 2000000), 'k')", [topic])
    payloads = relay.emit(1)

    assert values(delivered(relay, kafka)) == payloads
    (letter,) = relay.dead_letters()
    assert (letter["topic"], letter["key"], letter["payload"]) == (topic, b"k", b"x" * 2000000)


def test_backfill_sends_earlier_rows_in_key_order(postgres, kafka, topic):
    postgres.sql(f"""
        {OUTBOX_DDL}
        INSERT INTO queue.events (id, topic, payload)
        SELECT n, '{topic}', to_json(n) FROM generate_series(5, 1, -1) n""")
    postgres.sql("CREATE EXTENSION pglsn_kafka")
    relay = Relay(postgres, topic=topic)

    relay.sql("BEGIN; SELECT pglsn_kafka.backfill('queue.events'); ROLLBACK")
    assert relay.value("SELECT pglsn_kafka.backfill('queue.events')") == 5
    assert relay.value("SELECT pglsn_kafka.backfill('queue.events', 'id = 4 OR id = 2')") == 2
    assert relay.value("SELECT pglsn_kafka.backfill('queue.events', 'false')") == 0

    records = delivered(relay, kafka)
    assert values(records) == [b"1", b"2", b"3", b"4", b"5", b"2", b"4"]
    assert len({record.id for record in records}) == 7


@pytest.mark.settings(NO_AUTO_CREATE)
def test_a_restart_within_a_backfill_sends_each_event_once(postgres, kafka, topic, new_topic):
    """Small records share a message in the WAL, of which only some are settled at the restart."""
    late = new_topic()
    kafka.create_topic(topic)
    postgres.sql(f"""
        {OUTBOX_DDL}
        INSERT INTO queue.events (topic, payload)
        SELECT (ARRAY['{topic}', '{late}', 'not a topic'])[n % 3 + 1],
               (n || repeat(' ', CASE WHEN n % 40 = 0 THEN 5000 ELSE n END))::json
        FROM generate_series(0, 299) n""")
    postgres.sql("CREATE EXTENSION pglsn_kafka")
    relay = Relay(postgres, topic=topic)

    relay.sql("SELECT pglsn_kafka.backfill('queue.events')")
    wait_stats(relay, lambda stats: stats["events_delivered"] == stats["dead_letters"] == 100)
    relay.pause()
    kafka.create_topic(late)
    relay.resume()

    assert [*map(int, values(delivered(relay, kafka)))] == [*range(0, 300, 3)]
    assert [*map(int, values_in(kafka, late))] == [*range(1, 300, 3)]
    assert [int(letter["payload"]) for letter in relay.dead_letters()] == [*range(2, 300, 3)]


def test_a_session_sends_through_an_extension_that_was_created_again(relay, kafka, topic):
    with relay.connect() as session:
        session.execute("SELECT pglsn_kafka.send(%s, 'first')", [topic])
        relay.flush()
        relay.sql("DROP EXTENSION pglsn_kafka")
        relay.sql("CREATE EXTENSION pglsn_kafka")
        session.execute("SELECT pglsn_kafka.send(%s, 'second')", [topic])

    assert values(delivered(relay, kafka)) == [b"first", b"second"]


def test_backfill_maps_rows_as_the_relay_does(relay, kafka, topic):
    relay.sql("""
        CREATE DOMAIN blob AS bytea;
        CREATE TABLE t (id int PRIMARY KEY, body blob, k timestamptz, meta json, b boolean,
                        f float8, i interval, kind text) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (2);
        CREATE TABLE high PARTITION OF t DEFAULT;
        SELECT pglsn_kafka.add_route('t', '${kind}', 'body', 'k', 'meta',
                                     '{"b": "b", "f": "f", "i": "i"}', timestamp_column => 'k')""")
    relay.sql(f"""
        INSERT INTO t VALUES
            (1, '\\x00ff', '2024-03-04', '{{"m": [1]}}', true, 1 / 3::float8, '1 day', '{topic}'),
            (2, NULL, '2024-03-05', NULL, NULL, NULL, NULL, '{topic}'),
            (3, 'bad', NULL, NULL, NULL, NULL, NULL, 'not a topic')""")
    relay.sql("""
        SET DateStyle = German; SET TimeZone = 'Asia/Tokyo'; SET bytea_output = escape;
        SET extra_float_digits = -3; SET IntervalStyle = iso_8601;
        SELECT pglsn_kafka.backfill('t');
        SELECT pglsn_kafka.backfill('low')""")

    seen = [
        (record.key, record.value, own_headers(record), record.timestamp)
        for record in delivered(relay, kafka)
    ]

    assert seen == [seen[0], seen[1], seen[0], seen[1], seen[0]]
    assert [letter["payload"] for letter in relay.dead_letters()] == [b"bad", b"bad"]


def test_backfill_refuses_what_it_cannot_send(relay, kafka):
    payloads = relay.emit(1)
    relay.sql("CREATE TABLE unrelayed (id int PRIMARY KEY, body text)")

    assert "unrelayed" in refusal(relay, "SELECT pglsn_kafka.backfill('unrelayed')").text
    for condition in ("absent = 1", "1 +", "true); DELETE FROM queue.events; SELECT (1"):
        refusal(relay, "SELECT pglsn_kafka.backfill('queue.events', %s)", [condition])

    assert relay.value("SELECT count(*) FROM queue.events") == 1
    assert values(delivered(relay, kafka)) == payloads


@pytest.mark.unsanitized
@pytest.mark.slow
def test_a_large_backfill_reports_progress_in_bounded_memory(postgres, topic):
    count = 120_000
    postgres.sql(f"""
        {OUTBOX_DDL}
        INSERT INTO queue.events (topic, payload)
        SELECT '{topic}', to_json(repeat('x', 300)) FROM generate_series(1, {count})""")
    postgres.sql("CREATE EXTENSION pglsn_kafka")
    relay = Relay(postgres)
    progress = []

    with relay.connect() as connection:
        connection.add_notice_handler(lambda notice: progress.append(notice.message_primary))
        sent = connection.execute("SELECT pglsn_kafka.backfill('queue.events')").fetchone()
        assert peak_private_memory(connection.info.backend_pid) < 20 << 20

    assert sent == (count,)
    assert 0 < len(progress) < 100
    relay.flush(120)
    assert relay.stats()["events_delivered"] == count
