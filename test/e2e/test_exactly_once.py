"""delivery = exactly_once: crashes, the position, bad rows and ACLs."""

import json
import os

import pytest
from confluent_kafka.admin import AclOperation, ResourceType
from observe import default_transactional_id, values_in

from harness import Relay, wait_until

pytestmark = pytest.mark.settings({"pglsn_kafka.delivery": "exactly_once"})

POSITIONS = "pglsn_kafka.positions"
TIMEOUT = 90


def positions(kafka, transactional_id, topic=POSITIONS):
    records = kafka.read_all(topic)
    return [json.loads(each.value) for each in records if each.key == transactional_id.encode()]


def terminate(relay):
    assert relay.value("SELECT pg_terminate_backend(pid) FROM pglsn_kafka.stats")


def insert_together(relay, rows):
    with relay.connect(autocommit=False) as connection:
        query = "INSERT INTO queue.events (topic, payload) VALUES (%s, %s)"
        connection.cursor().executemany(query, rows)


# Crashes and restarts


@pytest.mark.slow
def test_no_duplicates_when_a_crash_moves_the_slot_back(relay, kafka, topic):
    sent = []
    for _ in range(3):
        sent += relay.emit(100)
        relay.flush()
        sent += relay.emit(100)
        relay.server.crash()
        relay.server.start()
    relay.flush(TIMEOUT)
    assert values_in(kafka, topic) == sent


@pytest.mark.parametrize("fault", ["relay", "walsender", "server"])
@pytest.mark.slow
def test_an_interrupted_transaction_is_seen_whole_or_not_at_all(
    fault, make_proxied_relay, proxy, strict_kafka, topic
):
    relay = make_proxied_relay("batch.num.messages=10 queue.buffering.max.messages=100")
    proxy.produce_delay = 0.2
    sent = relay.emit(3000)
    strict_kafka.consume(topic, 1, isolation="read_uncommitted")
    assert values_in(strict_kafka, topic) == []

    if fault == "relay":
        terminate(relay)
    elif fault == "walsender":
        relay.sql("SELECT pg_terminate_backend(%s)", [relay.slot()["active_pid"]])
    else:
        relay.server.crash()
        relay.server.start()
    proxy.heal()

    assert values_in(strict_kafka, topic) in ([], sent)
    relay.flush(TIMEOUT)
    assert values_in(strict_kafka, topic) == sent


@pytest.mark.slow
def test_no_duplicates_when_the_broker_is_killed(private_kafka, relay, topic):
    private_kafka.create_topic(topic)
    relay.set(kafka_options="batch.num.messages=10")
    sent = relay.emit(3000)
    private_kafka.consume(topic, 1, isolation="read_uncommitted")
    private_kafka.kill()
    sent += relay.emit(100)
    private_kafka.start()
    relay.flush(TIMEOUT)
    assert values_in(private_kafka, topic) == sent
    assert relay.dead_letters() == []


# Kafka transactions and the position


def test_a_backlog_shares_kafka_transactions(relay, kafka, topic):
    relay.pause()
    with relay.connect() as connection:
        for number in range(500):
            query = "INSERT INTO queue.events (topic, payload) VALUES (%s, %s)"
            connection.execute(query, [topic, str(number)])
    relay.resume()
    relay.flush()
    records = kafka.read_all(topic)
    assert [int(record.value) for record in records] == list(range(500))
    commit_markers = records[-1].offset + 1 - len(records)
    assert commit_markers < 50


def test_a_lone_event_is_committed_without_flush(relay, kafka, topic):
    sent = relay.emit()
    assert [record.value for record in kafka.consume(topic, 1)] == sent


def test_position_is_versioned_and_never_expires(relay, kafka, topic):
    relay.emit()
    relay.flush()
    position = positions(kafka, default_transactional_id(relay))[-1]
    assert position["version"] == 1
    system_identifier = relay.value("SELECT system_identifier FROM pg_control_system()")
    assert int(position["system_identifier"]) == system_identifier
    assert position["timeline"] == 1
    assert kafka.topic_config(POSITIONS)["cleanup.policy"] == "compact"


def test_transactional_id_is_stable_across_restarts(make_postgres, kafka, new_topic, topic):
    position_topic = new_topic()
    server = make_postgres({"pglsn_kafka.position_topic": position_topic})
    relay = Relay(server, topic=topic).create()
    for _ in range(2):
        relay.emit()
        relay.flush()
        server.restart()
    relay.emit()
    relay.flush()
    records = [record for record in kafka.read_all(position_topic) if record.value]
    positions = [record.key for record in records if b".serial." not in record.key]
    assert len(positions) >= 3
    assert len(set(positions)) == 1
    assert len({record.key for record in records}) == 2


def test_databases_have_their_own_transactional_ids(relay, kafka, new_topic):
    other = Relay(relay.server, "other", new_topic()).create()
    sent = {relay: [], other: []}
    for each in [relay, other] * 2:
        sent[each] += each.emit(5)
        each.flush()
    assert [values_in(kafka, each.topic) for each in sent] == list(sent.values())


def test_a_position_of_unknown_version_blocks(relay, kafka, topic):
    sent = relay.emit()
    relay.flush()
    relay.pause()
    transactional_id = default_transactional_id(relay)
    future = {**positions(kafka, transactional_id)[-1], "version": 99}
    producer = kafka.producer()
    producer.produce(POSITIONS, json.dumps(future), transactional_id)
    assert producer.flush(30) == 0
    relay.resume(wait=False)
    relay.emit()
    relay.wait_state("blocked", "version")
    assert values_in(kafka, topic) == sent


def test_switching_modes_loses_nothing(relay, kafka, topic):
    sent = []
    for delivery in ["at_least_once", "exactly_once"] * 2:
        sent += relay.emit(2000)
        relay.set(delivery=delivery)
        sent += relay.emit(10)
        relay.flush()
    assert list(dict.fromkeys(values_in(kafka, topic))) == sent


def test_switching_an_idle_relay_repeats_nothing(relay, kafka, topic):
    sent = []
    for delivery in ["at_least_once", "exactly_once"] * 2:
        relay.set(delivery=delivery)
        relay.flush()
        sent += relay.emit(10)
        relay.flush()
    assert values_in(kafka, topic) == sent


# Bad rows


@pytest.mark.parametrize("fault", ["too large", "illegal topic"])
def test_batch_mates_of_a_dead_letter_arrive_once(fault, relay, kafka, topic):
    kafka.create_topic(topic, config={"max.message.bytes": 20_000})
    bad = (topic, json.dumps(os.urandom(30_000).hex())) if fault == "too large" else ("a b", "0")
    good = [(topic, str(number)) for number in range(1, 60)]
    relay.pause()
    insert_together(relay, good[:10])
    insert_together(relay, [*good[10:30], bad, *good[30:50]])
    insert_together(relay, good[50:])
    relay.resume(wait=False)
    relay.flush(TIMEOUT)

    relay.server.crash()
    relay.server.start()
    relay.flush(TIMEOUT)
    assert values_in(kafka, topic) == [payload.encode() for _, payload in good]
    assert [(row["topic"], row["payload"].decode()) for row in relay.dead_letters()] == [bad]


@pytest.mark.slow
def test_an_abort_does_not_wait_for_a_batch_that_fails_late(
    make_proxied_relay, proxy, strict_kafka, topic
):
    """The batch behind a refused one is answered after the abort has begun, and queued again."""
    strict_kafka.alter_topic(topic, {"max.message.bytes": 20_000})
    relay = make_proxied_relay("batch.size=10000 transaction.timeout.ms=600000")
    sent = relay.emit(5)  # a partition's first events travel alone
    relay.flush()
    proxy.produce_delay = 0.3

    insert_together(relay, [(topic, json.dumps("x" * 30_000)), (topic, "1"), (topic, "2")])

    relay.flush(TIMEOUT)
    assert values_in(strict_kafka, topic) == [*sent, b"1", b"2"]
    assert len(relay.dead_letters()) == 1


def test_a_retried_dead_letter_arrives_once(relay, kafka, topic):
    sent = relay.emit(1, "a b")
    relay.flush()
    relay.sql("UPDATE pglsn_kafka.dead_letters SET topic = %s", [topic])
    assert relay.value("SELECT pglsn_kafka.retry_dead_letters()") == 1
    relay.flush()
    relay.server.crash()
    relay.server.start()
    relay.flush(TIMEOUT)
    assert values_in(kafka, topic) == sent
    assert relay.dead_letters() == []


@pytest.mark.slow
def test_a_missing_topic_holds_its_whole_transaction(
    make_proxied_relay, strict_kafka, new_topic, topic
):
    relay = make_proxied_relay()
    missing = new_topic()
    insert_together(relay, [(topic, "1"), (missing, "2"), (topic, "3")])
    relay.wait_state("retrying", missing, TIMEOUT)
    assert values_in(strict_kafka, topic) == []

    strict_kafka.create_topic(missing)
    relay.flush(TIMEOUT)
    assert values_in(strict_kafka, topic) == [b"1", b"3"]
    assert values_in(strict_kafka, missing) == [b"2"]
    assert relay.dead_letters() == []


@pytest.mark.settings({"pglsn_kafka.missing_topic_timeout": "1s"})
@pytest.mark.slow
def test_a_topic_that_stays_missing_makes_a_dead_letter(
    make_proxied_relay, strict_kafka, new_topic, topic
):
    relay = make_proxied_relay()
    insert_together(relay, [(topic, "1"), (new_topic(), "2"), (topic, "3")])
    relay.flush(TIMEOUT)
    assert values_in(strict_kafka, topic) == [b"1", b"3"]
    assert [row["payload"] for row in relay.dead_letters()] == [b"2"]


@pytest.mark.settings({"pglsn_kafka.on_error": "stop"})
def test_stop_holds_the_whole_transaction_until_skip(relay, kafka, topic):
    relay.pause()
    insert_together(relay, [(topic, "1")])
    insert_together(relay, [(topic, "2"), ("a b", "3"), (topic, "4")])
    insert_together(relay, [(topic, "5")])
    relay.resume(wait=False)
    event_id = relay.wait_state("blocked", "a b")["blocked_event_id"]
    kafka.consume(topic, 1)
    assert values_in(kafka, topic) == [b"1"]

    relay.sql("SELECT pglsn_kafka.skip(%s)", [event_id])
    relay.flush(TIMEOUT)
    assert values_in(kafka, topic) == [b"1", b"2", b"4", b"5"]
    assert [row["event_id"] for row in relay.dead_letters()] == [event_id]


# The position topic and ACLs


@pytest.mark.parametrize("denied", ["create", "read", "write", "transactional id"])
def test_a_missing_acl_is_named(denied, deny, make_postgres, strict_kafka, new_topic, topic):
    name = new_topic()
    if denied == "transactional id":
        deny(ResourceType.TRANSACTIONAL_ID, name, AclOperation.WRITE)
    else:
        deny(ResourceType.TOPIC, name, AclOperation[denied.upper()])
    if denied == "create":
        deny(ResourceType.BROKER, "kafka-cluster", AclOperation.CREATE)
    setting = "transactional_id" if denied == "transactional id" else "position_topic"
    settings = {"pglsn_kafka.brokers": strict_kafka.bootstrap, f"pglsn_kafka.{setting}": name}
    relay = Relay(make_postgres(settings), topic=topic).create(wait=False)
    sent = relay.emit(5)

    def names_the_acl():
        error = relay.stats().get("last_error") or ""
        return name in error and "ACL" in error

    wait_until(names_the_acl, 30, lambda: f"an error that names the ACL: {relay.stats()}")
    assert values_in(strict_kafka, topic) == []
    deny.lift()
    relay.flush(TIMEOUT)
    assert values_in(strict_kafka, topic) == sent
    assert relay.dead_letters() == []


def test_a_deleted_position_topic_is_made_again(make_proxied_relay, strict_kafka, topic):
    relay = make_proxied_relay()
    sent = relay.emit(5)
    relay.flush()
    relay.pause()
    strict_kafka.delete_topic(POSITIONS)
    sent += relay.emit(5)
    relay.resume(wait=False)
    relay.flush(TIMEOUT)
    assert values_in(strict_kafka, topic) == sent
    assert strict_kafka.topic_config(POSITIONS)["cleanup.policy"] == "compact"
