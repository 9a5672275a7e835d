"""The README's first example."""

from harness import Relay
from harness.relay import OUTBOX_DDL


def test_first_example(postgres, kafka, topic):
    postgres.psql(f"""
        CREATE EXTENSION pglsn_kafka;
        {OUTBOX_DDL}
        INSERT INTO queue.events (topic, payload) VALUES ('{topic}', '{{"id": "file"}}');
    """)
    relay = Relay(postgres)
    relay.flush()

    assert [record.value for record in kafka.read_all(topic)] == [b'{"id": "file"}']
    assert relay.wait_state("streaming")["events_delivered"] == 1


def test_rows_arrive_in_order(relay, kafka, topic):
    payloads = relay.emit(100) + relay.emit(1)

    assert [record.value for record in kafka.consume(topic, 101)] == payloads
