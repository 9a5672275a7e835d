"""The list is brought up to date with a rename that the relay has yet to read."""

from observe import delivered, values


def test_rows_under_the_old_name_are_sent(relay, kafka, topic):
    relay.sql(f"""
        CREATE TABLE log (payload text);
        CREATE VIEW seen AS SELECT '{topic}' AS topic, payload FROM log;
        CREATE TABLE draft (topic text, payload text) PARTITION BY LIST (topic);
        CREATE TABLE part PARTITION OF draft DEFAULT""")
    relay.set(tables="queue.events, seen, final")
    relay.flush()
    relay.pause()
    payloads = relay.emit()
    relay.sql(f"""
        INSERT INTO log VALUES ('viewed');
        INSERT INTO draft VALUES ('{topic}', 'copied before it was listed');
        ALTER TABLE draft RENAME TO final;
        INSERT INTO final VALUES ('{topic}', 'listed');
        ALTER TABLE queue.events RENAME TO outbox;
        ALTER VIEW seen RENAME TO shown;
        ALTER TABLE final RENAME TO last;
        SELECT pglsn_kafka.add_route('queue.outbox')""")
    relay.set(tables="queue.outbox, shown, last", enabled=True)

    assert values(delivered(relay, kafka)) == [*payloads, b"viewed", b"listed"]
