"""An outage is reported whichever of the sender's producers has the records that wait."""

import pytest
from observe import delivered, first_deliveries, values


@pytest.mark.settings(
    {"pglsn_kafka.max_buffer": "1MB", "pglsn_kafka.kafka_options": "socket.timeout.ms=2000"}
)
@pytest.mark.slow
def test_a_silent_broker_is_reported_while_only_a_late_topic_waits(relay, private_kafka, topic):
    """With this max_buffer the main producer takes 63 topics. Being idle, it notices nothing."""
    private_kafka.create_topic(topic)
    for number in range(64):
        relay.insert("0", private_kafka.create_topic(f"{topic}-{number}"))
    relay.flush()
    sent = relay.emit(1)
    relay.flush()

    private_kafka.freeze()
    try:
        sent += relay.emit(1)
        relay.wait_state("retrying", "no Kafka broker can be reached", timeout=20)
    finally:
        private_kafka.thaw()

    assert values(first_deliveries(delivered(relay, private_kafka, timeout=60))) == sent
    relay.wait_state("streaming")
