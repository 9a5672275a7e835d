"""new_topics. The shared broker creates topics on demand, with one partition, as by default."""

import os
import signal

import pytest
from confluent_kafka.admin import AclOperation, ResourceType
from observe import delivered, findings, first_deliveries, values

from harness import Relay, wait_until

BOTH_MODES = pytest.mark.parametrize("delivery", ["at_least_once", "exactly_once"])


@pytest.fixture
def make_relay(make_postgres, topic):
    def make(new_topics, **settings):
        settings = {f"pglsn_kafka.{name}": value for name, value in settings.items()}
        server = make_postgres({"pglsn_kafka.new_topics": new_topics, **settings})
        return Relay(server, topic=topic).create()

    return make


def partition_count(kafka, topic):
    return len(kafka.admin().list_topics(timeout=30).topics[topic].partitions)


def topics_like(kafka, prefix):
    return {name for name in kafka.topics() if name.startswith(prefix)}


def received(relay, kafka, topic=None):
    return sorted(values(first_deliveries(delivered(relay, kafka, topic))))


@BOTH_MODES
def test_topics_are_made_as_set_and_again_once_deleted(
    make_relay, kafka, topic, new_topic, delivery
):
    existing = kafka.create_topic(new_topic(), 2)
    relay = make_relay("--partitions 3 --config retention.ms=86400123", delivery=delivery)

    for _ in range(2):
        payloads = relay.emit(3)
        relay.emit(1, existing)
        assert received(relay, kafka) == payloads
        assert partition_count(kafka, topic) == 3
        assert kafka.topic_config(topic)["retention.ms"] == "86400123"

        kafka.delete_topic(topic)

    assert partition_count(kafka, existing) == 2
    assert len(received(relay, kafka, existing)) == 2


@pytest.mark.slow
def test_a_refusal_is_named_and_holds_up_no_other_topic(make_relay, kafka, topic, new_topic):
    other = kafka.create_topic(new_topic())
    relay = make_relay("replication.factor=3", kafka_options="allow.auto.create.topics=true")
    payloads = relay.emit(2)
    passing = relay.emit(2, other)

    assert values(kafka.consume(other, 2)) == passing
    words = "only 1 broker(s) are registered"
    assert topic in relay.wait_state("retrying", words)["last_error"]
    assert words in findings(relay, "brokers", "error")

    relay.set(new_topics="retension.ms=5", missing_topic_timeout="1ms")
    relay.flush()
    words = "Unknown topic config name: retension.ms"
    assert [words in letter["error"] for letter in relay.dead_letters()] == [True, True]
    assert words in findings(relay, "brokers", "error")

    # Kafka has a policy of its own against so many.
    relay.set(new_topics="partitions=20000")
    relay.flush()
    relay.sql("SELECT pglsn_kafka.retry_dead_letters()")
    relay.flush()
    words = "Excessively large number of partitions"
    assert [words in letter["error"] for letter in relay.dead_letters()] == [True, True]
    assert words in findings(relay, "brokers", "warning")

    # However short the timeout is, it waits for the attempt.
    relay.sql("ALTER DATABASE shop SET pglsn_kafka.new_topics = 'partitions=2'")
    relay.sql("SELECT pglsn_kafka.restart()")
    relay.flush()
    relay.sql("SELECT pglsn_kafka.retry_dead_letters()")
    assert received(relay, kafka) == payloads
    assert partition_count(kafka, topic) == 2
    assert "2 partitions and the brokers' default" in findings(relay, "brokers", "ok")
    assert "pglsn-kafka-check" not in kafka.topics()


@pytest.mark.slow
def test_a_denial_is_named_and_heals_alone(make_relay, strict_kafka, deny, new_topic):
    wanted, skipped = new_topic(), new_topic()
    for name in (wanted, skipped, "pglsn-kafka-check"):
        deny(ResourceType.TOPIC, name, AclOperation.CREATE)
    deny(ResourceType.BROKER, "kafka-cluster", AclOperation.CREATE)
    relay = make_relay("on", brokers=strict_kafka.bootstrap, delivery="exactly_once")
    pid = relay.sender_pid()
    relay.emit(1, skipped)
    payloads = relay.emit(2, wanted)

    relay.wait_state("retrying", "Authorization failed. Grant Create on it")
    assert "needs Create" in findings(relay, "brokers", "ok")
    assert relay.value("SELECT pglsn_kafka.skip_topic(%s)", [skipped]) == 1
    relay.wait_state("retrying", wanted)
    deny.lift()

    assert received(relay, strict_kafka, wanted) == payloads
    assert skipped not in strict_kafka.topics()
    assert relay.sender_pid() == pid


@pytest.mark.slow
def test_a_topic_for_each_row_meets_the_limit(make_relay, kafka, topic, new_topic):
    junk = f"{new_topic()}-"
    relay = make_relay("max_per_day=10")
    relay.sql("INSERT INTO queue.events (topic) SELECT %s || generate_series(1, 500)", [junk])

    error = relay.wait_state("retrying", "In all, 491 topics")["last_error"]
    assert "rate limit of pglsn_kafka.new_topics, max_per_day=10" in error
    payloads = relay.emit(2)
    assert values(kafka.consume(topic, 2)) == payloads

    # Neither a new sender nor a new relay begins with a new allowance.
    os.kill(pid := relay.sender_pid(), signal.SIGKILL)
    wait_until(lambda: relay.sender_pid() != pid, 30, "another sender")
    relay.wait_state("retrying", "rate limit")
    relay.set(missing_topic_timeout="1ms")
    relay.flush()
    assert len(topics_like(kafka, junk)) == 9
    assert ["rate limit" in letter["error"] for letter in relay.dead_letters()] == [True] * 491

    relay.set(new_topics="max_per_day=12")
    relay.flush()
    relay.sql("SELECT pglsn_kafka.retry_dead_letters()")
    relay.flush()
    assert len(topics_like(kafka, junk)) == 10


def test_exactly_once_keeps_none_of_the_allowance_back(make_relay, kafka, new_topic):
    stem = f"{new_topic()}-"
    relay = make_relay("max_per_day=10", delivery="exactly_once")

    relay.sql("INSERT INTO queue.events (topic) SELECT %s || generate_series(1, 10)", [stem])

    relay.flush()
    assert len(topics_like(kafka, stem)) == 10
