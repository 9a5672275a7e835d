"""A record's timestamp, and whose fault it is when a topic refuses it."""

import time

import pytest
from observe import delivered, first_deliveries, values

from harness import Relay, wait_until

LIMIT_MS = 2000
STRICT = {"message.timestamp.before.max.ms": LIMIT_MS}
BOTH_MODES = pytest.mark.parametrize("delivery", ["at_least_once", "exactly_once"])


def now_ms():
    return time.time_ns() // 10**6


def wait_past_the_limit():
    since = now_ms()
    wait_until(lambda: now_ms() > since + LIMIT_MS + 200, 30, "the backlog to grow old")


@pytest.fixture
def make_relay(make_postgres, topic):
    def make(delivery, **settings):
        server = make_postgres({"pglsn_kafka.delivery": delivery, **settings})
        relay = Relay(server, topic=topic).create()
        relay.sql(f"""
            CREATE TABLE timed (payload text, at timestamptz);
            SELECT pglsn_kafka.add_route('timed', '{topic}', timestamp_column => 'at')""")
        return relay

    return make


def test_a_replication_origin_does_not_set_the_timestamp(relay, kafka, topic):
    began = now_ms()
    with relay.connect() as session:
        session.execute("SELECT pg_replication_origin_create('x')")
        session.execute("SELECT pg_replication_origin_session_setup('x')")
        session.execute("INSERT INTO queue.events (topic, payload) VALUES (%s, '1')", [topic])
        with session.transaction():
            session.execute("SELECT pg_replication_origin_xact_setup('0/1', '2001-02-03')")
            session.execute("SELECT pglsn_kafka.send(%s, '2')", [topic])
    ended = now_ms()

    records = delivered(relay, kafka)

    assert values(records) == [b"1", b"2"]
    assert all(began <= record.timestamp <= ended for record in records)


@BOTH_MODES
@pytest.mark.slow
def test_a_backlog_older_than_the_topic_allows_is_delivered(
    make_relay, kafka, topic, new_topic, delivery
):
    kafka.create_topic(topic, config=STRICT)
    lenient = kafka.create_topic(new_topic())
    relay = make_relay(delivery)
    relay.pause()
    payloads = relay.emit(300)
    relay.emit(1, lenient)
    payloads += relay.emit(1) + relay.emit(300)
    committed = now_ms()
    wait_past_the_limit()

    relay.resume(wait=False)

    assert values(first_deliveries(delivered(relay, kafka))) == payloads
    assert relay.dead_letters() == []
    assert all(record.timestamp <= committed for record in kafka.read_all(lenient))


@BOTH_MODES
@pytest.mark.slow
def test_an_outage_longer_than_the_topic_allows(make_relay, private_kafka, topic, delivery):
    private_kafka.create_topic(topic, config=STRICT)
    relay = make_relay(delivery)
    payloads = relay.emit(1)
    # A broker that is frozen before it has written the commit's marker refuses that for its age.
    private_kafka.consume(topic, 1)

    private_kafka.freeze()
    for _ in range(5):
        payloads += relay.emit(100)
    wait_past_the_limit()
    private_kafka.thaw()

    records = delivered(relay, private_kafka, timeout=60)
    assert values(first_deliveries(records)) == payloads
    assert delivery == "at_least_once" or len(records) == len(payloads)
    assert relay.dead_letters() == []


@BOTH_MODES
@pytest.mark.slow
def test_a_rows_own_timestamp_that_grew_too_old_waits(make_relay, kafka, topic, delivery):
    kafka.create_topic(topic, config=STRICT)
    relay = make_relay(delivery)
    relay.pause()
    stamp = relay.value("INSERT INTO timed VALUES ('1', now()), ('2', NULL) RETURNING at")
    wait_past_the_limit()

    relay.resume(wait=False)

    relay.wait_state("blocked", "Raise the topic's message.timestamp.before.max.ms")
    kafka.alter_topic(topic, {"message.timestamp.before.max.ms": 600_000})
    records = first_deliveries(delivered(relay, kafka))
    assert values(records) == [b"1", b"2"]
    assert abs(records[0].timestamp - stamp.timestamp() * 1000) < 1
    assert relay.dead_letters() == []


@BOTH_MODES
def test_a_timestamp_that_was_never_acceptable_is_a_dead_letter(make_relay, kafka, topic, delivery):
    kafka.create_topic(topic, config={"message.timestamp.before.max.ms": 600_000})
    relay = make_relay(delivery, timezone="Asia/Tokyo")
    relay.sql("ALTER TABLE timed ALTER at TYPE timestamp")

    relay.sql("""INSERT INTO timed VALUES ('1', NULL), ('ahead', localtimestamp), ('2', NULL),
                     ('behind', '2020-02-03 04:05:06'), ('3', now() AT TIME ZONE 'UTC')""")

    assert values(first_deliveries(delivered(relay, kafka))) == [b"1", b"2", b"3"]
    ahead, behind = relay.dead_letters()
    assert (ahead["payload"], behind["payload"]) == (b"ahead", b"behind")
    assert "message.timestamp.after.max.ms of 3600000" in ahead["error"]
    assert "time zone" in ahead["error"]
    assert "2020-02-03 04:05:06" in behind["error"]
    assert "message.timestamp.before.max.ms of 600000" in behind["error"]
