"""Events that Kafka cannot take, and troubles that are not an event's fault."""

import random

import pytest
from observe import (
    NO_AUTO_CREATE,
    delivered,
    first_deliveries,
    log_lines,
    lsn,
    own_headers,
    refusal,
    values,
    wait_stats,
)

from harness import wait_until

pytestmark = pytest.mark.settings({"pglsn_kafka.tables": "queue.*"})


@pytest.fixture
def put(relay):
    """Inserts rows of topic, payload, and perhaps key and headers, in one transaction."""
    relay.sql("CREATE TABLE queue.full (topic text, payload bytea, key text, headers json)")

    def insert(*rows):
        with relay.connect(autocommit=False) as connection:
            padded = [(*row, None, None)[:4] for row in rows]
            connection.cursor().executemany("INSERT INTO queue.full VALUES (%s,%s,%s,%s)", padded)

    return insert


def noise(size):
    return random.Random(size).randbytes(size)


def dead_payloads(relay):
    return [letter["payload"] for letter in relay.dead_letters()]


def test_only_the_oversized_row_of_a_batch_is_a_dead_letter(relay, put, kafka, topic):
    kafka.create_topic(topic, config={"max.message.bytes": 10_000})
    small = [b"%d" % number for number in range(49)]
    over_topic, over_client = noise(20_000), noise(2_000_000)

    put(*[(topic, payload) for payload in [*small[:20], over_topic, *small[20:]]])
    put((topic, over_client), (topic, b"last"))

    assert values(first_deliveries(delivered(relay, kafka))) == [*small, b"last"]
    assert dead_payloads(relay) == [over_topic, over_client]
    assert all("large" in letter["error"] for letter in relay.dead_letters())
    assert relay.wait_state("streaming")["dead_letters"] == 2


def test_rows_that_fit_alone_but_not_together_all_arrive(relay, put, kafka, topic):
    kafka.create_topic(topic, config={"max.message.bytes": 10_000})
    payloads = [noise(3000 + number) for number in range(100)]

    put(*[(topic, payload) for payload in payloads])

    assert values(first_deliveries(delivered(relay, kafka))) == payloads
    assert relay.dead_letters() == []


def test_a_record_that_the_broker_rejects(relay, put, kafka, topic):
    kafka.create_topic(topic, config={"cleanup.policy": "compact"})

    put((topic, b"1", "a"), (topic, b"no key"), (topic, b"2", "b"), (topic, b"3", "c"))

    assert values(first_deliveries(delivered(relay, kafka))) == [b"1", b"2", b"3"]
    assert dead_payloads(relay) == [b"no key"]


def test_illegal_topics_and_headers(relay, put, kafka, topic):
    illegal = ["a b", "é", "", ".", "..", "x" * 250, "x" * 600, None, f" {topic}"]
    not_objects = ["[1]", '"text"', "7"]
    longest = topic.ljust(249, "x")

    put(
        (topic, b"first"),
        *[(name, b"\x00bad topic", "k", '{"h": "v"}') for name in illegal],
        *[(topic, b"bad headers", None, headers) for headers in not_objects],
        (longest, b"longest"),
        (topic, b"last"),
    )

    first, last = delivered(relay, kafka)
    assert (first.value, last.value) == (b"first", b"last")
    assert values(kafka.read_all(longest)) == [b"longest"]
    letters = relay.dead_letters()
    assert [letter["topic"] for letter in letters] == illegal + [topic] * 3
    assert all(first.id < letter["event_id"] < last.id for letter in letters)
    for letter in letters[: len(illegal)]:
        stored = letter["payload"], letter["key"], letter["headers"]
        assert stored == (b"\x00bad topic", b"k", {"h": "v"})
        assert "full" in letter["source"] and "topic" in letter["error"]
    assert [letter["headers"] for letter in letters[-3:]] == [[1], "text", 7]
    assert all("headers" in letter["error"] for letter in letters[-3:])
    assert "bad topic" not in relay.server.log(), "payloads stay out of the log"


@pytest.mark.settings(NO_AUTO_CREATE)
@pytest.mark.slow
def test_a_missing_topic_is_waited_for(relay, kafka, topic):
    payloads = relay.emit(20) + relay.emit(1)

    stats = relay.wait_state("retrying", topic)
    assert not relay.try_flush(0.5)
    assert stats["lag_bytes"] > 0
    payloads += relay.emit(20)
    kafka.create_topic(topic)

    assert values(first_deliveries(delivered(relay, kafka))) == payloads
    assert relay.dead_letters() == []
    relay.wait_state("streaming")


@pytest.mark.settings({**NO_AUTO_CREATE, "pglsn_kafka.missing_topic_timeout": "2s"})
@pytest.mark.slow
def test_a_missing_topic_makes_dead_letters_after_the_timeout(relay, kafka, topic, new_topic):
    kafka.create_topic(topic)
    missing = new_topic()
    began = relay.value("SELECT clock_timestamp()")
    lost = relay.emit(3, missing)
    payloads = relay.emit(2)

    assert values(first_deliveries(delivered(relay, kafka))) == payloads
    assert dead_payloads(relay) == lost
    for letter in relay.dead_letters():
        assert (letter["failed_at"] - began).total_seconds() >= 2
        assert "topic" in letter["error"].lower()

    kafka.create_topic(missing)

    def retried():
        relay.sql("SELECT pglsn_kafka.retry_dead_letters()")
        relay.flush()
        return not relay.dead_letters()

    wait_until(retried, 30, "the relay to notice the new topic")
    assert values(kafka.read_all(missing)) == lost


@pytest.mark.settings(
    {
        "pglsn_kafka.kafka_options": "allow.auto.create.topics=false "
        "topic.metadata.refresh.interval.ms=200"
    }
)
@pytest.mark.slow
def test_a_topic_that_vanishes_for_a_moment_loses_nothing(relay, kafka, topic):
    kafka.create_topic(topic)
    relay.emit(1)
    relay.flush()

    kafka.delete_topic(topic)
    payloads = relay.emit(5)
    relay.wait_state("retrying", topic)
    payloads += relay.emit(5)
    kafka.create_topic(topic)
    payloads += relay.emit(5)

    assert values(first_deliveries(delivered(relay, kafka, timeout=60))) == payloads
    assert relay.dead_letters() == []


def test_retry_sends_dead_letters_as_edited(relay, put, kafka, topic):
    put(
        ("a b", b"\x001", "k", '{"z": "1", "a": null, "z": "2"}'),
        ("a b", b"2", None, '{"h": "old"}'),
        ("a b", None, "gone"),
        ("a b", b"still bad"),
    )
    relay.flush()
    ids = [letter["event_id"] for letter in relay.dead_letters()]
    edit = "UPDATE pglsn_kafka.dead_letters SET {} WHERE event_id = ANY (%s)"
    relay.sql(edit.format(f"topic = '{topic}'"), [ids[:3]])
    relay.sql(edit.format("""payload = 'new', headers = '{"h": "new"}'"""), [ids[1:2]])

    relay.sql("BEGIN; SELECT pglsn_kafka.retry_dead_letters(); ROLLBACK")
    assert relay.value("SELECT pglsn_kafka.retry_dead_letters('{}')") == 0
    assert relay.value("SELECT pglsn_kafka.retry_dead_letters(%s)", [[ids[1], "unknown"]]) == 1
    assert len(relay.dead_letters()) == 3
    assert relay.value("SELECT pglsn_kafka.retry_dead_letters()") == 3

    edited, kept, tombstone = records = delivered(relay, kafka)
    assert (edited.value, edited.headers["h"]) == (b"new", b"new")
    assert (kept.key, kept.value) == (b"k", b"\x001")
    headers = [header for header in own_headers(kept) if header[0] != "pglsn-original-id"]
    assert headers == [("z", b"1"), ("a", None), ("z", b"2")]
    assert (tombstone.key, tombstone.value) == (b"gone", None)
    originals = [record.headers["pglsn-original-id"].decode() for record in records]
    assert originals == [ids[1], ids[0], ids[2]]
    assert min(record.id for record in records) > max(ids)
    (again,) = relay.dead_letters()
    assert again["payload"] == b"still bad" and again["event_id"] not in ids


@pytest.mark.settings({"pglsn_kafka.on_error": "stop"})
@pytest.mark.parametrize("fault", ["topic", "size"])
def test_stop_holds_at_the_event_until_it_is_skipped(relay, put, kafka, topic, fault):
    kafka.create_topic(topic, config={"max.message.bytes": 10_000})
    bad = ("a b", b"bad") if fault == "topic" else (topic, noise(20_000))
    put((topic, b"1"), bad, (topic, b"2"))
    put((topic, b"3"))

    event_id = relay.wait_state("blocked", "skip(")["blocked_event_id"]
    assert not relay.try_flush(0.5)
    assert values(first_deliveries(kafka.read_all(topic))) == [b"1"]
    assert relay.dead_letters() == []
    assert lsn(relay.slot()["confirmed_flush_lsn"]) <= int(event_id.split("-")[1], 16)
    wait_stats(relay, lambda stats: stats["blocked_event_id"] == event_id)
    for wrong in (event_id[:-4] + "FFFF", "nonsense", None):
        refusal(relay, "SELECT pglsn_kafka.skip(%s)", [wrong])

    relay.sql("SELECT pglsn_kafka.skip(%s)", [event_id])

    (letter,) = relay.dead_letters()
    assert (letter["event_id"], letter["payload"]) == (event_id, bad[1])
    assert values(first_deliveries(delivered(relay, kafka))) == [b"1", b"2", b"3"]
    assert relay.wait_state("streaming")["blocked_event_id"] is None


@pytest.mark.settings({"pglsn_kafka.on_error": "stop"})
@pytest.mark.slow
def test_stop_goes_on_once_the_topic_takes_the_event(relay, put, kafka, topic):
    kafka.create_topic(topic, config={"max.message.bytes": 10_000})
    put((topic, noise(20_000)), (topic, b"next"))
    relay.wait_state("blocked")

    kafka.alter_topic(topic, {"max.message.bytes": 100_000})

    assert values(first_deliveries(delivered(relay, kafka))) == [noise(20_000), b"next"]
    assert relay.dead_letters() == []


@pytest.mark.settings({**NO_AUTO_CREATE, "synchronous_commit": False, "wal_writer_delay": "10s"})
def test_a_dead_letter_is_durable_and_written_once(relay, put, kafka, topic):
    put(("a b", b"confirmed"))
    relay.flush()
    relay.server.crash()
    relay.server.start()
    assert dead_payloads(relay) == [b"confirmed"]

    # The missing topic keeps the slot before this transaction, so the crash replays it.
    put(("a b", b"replayed"), (topic, b"held"))
    relay.sql("CHECKPOINT")
    wait_until(lambda: len(relay.dead_letters()) == 2, 30, "the second dead letter")
    relay.sql("CHECKPOINT")
    relay.server.restart("immediate")
    kafka.create_topic(topic)

    assert values(first_deliveries(delivered(relay, kafka))) == [b"held"]
    assert dead_payloads(relay) == [b"confirmed", b"replayed"]


def test_the_slot_waits_while_a_dead_letter_cannot_be_stored(relay, put, kafka, topic):
    relay.sql("ALTER TABLE pglsn_kafka.dead_letters ADD CONSTRAINT no_room CHECK (false)")
    put(("a b", b"bad"), (topic, b"good"))
    wait_stats(relay, lambda stats: "no_room" in (stats["last_error"] or ""))
    assert not relay.try_flush(0.3)

    relay.sql("ALTER TABLE pglsn_kafka.dead_letters DROP CONSTRAINT no_room")

    assert values(first_deliveries(delivered(relay, kafka))) == [b"good"]
    assert dead_payloads(relay) == [b"bad"]


@pytest.mark.slow
def test_a_flood_of_bad_rows_is_stored_in_batches_and_logged_sparingly(relay, kafka):
    logged = len(relay.server.log())

    relay.emit(100_000, "not a topic")
    payloads = relay.emit(1)

    assert values(delivered(relay, kafka, timeout=120)) == payloads
    counts = "SELECT count(*), count(DISTINCT xmin::text) FROM pglsn_kafka.dead_letters"
    ((letters, transactions),) = relay.sql(counts)
    assert letters == relay.stats()["dead_letters"] == 100_000
    assert transactions <= 2000
    assert log_lines(relay.server, logged) < 100


def test_a_retry_of_many_ids_takes_just_those_in_order(relay, kafka, topic):
    """Whole batches of the ids name no letter, and a trigger keeps a whole batch in the table."""
    relay.sql(
        """INSERT INTO pglsn_kafka.dead_letters (event_id, source, topic, payload, error)
           SELECT 'id' || n, 'test', %s, convert_to(n::text, 'UTF8'), ''
           FROM generate_series(18999, 13000, -1) n""",
        [topic],
    )
    relay.sql("""
        CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
            RETURN CASE WHEN OLD.event_id >= 'id16000' THEN OLD END;
        END$$;
        CREATE TRIGGER keep BEFORE DELETE ON pglsn_kafka.dead_letters
        FOR EACH ROW EXECUTE FUNCTION keep()""")
    asked = [number for number in range(10000, 20000) if number % 3]
    ids = [None, *(f"id{number}" for number in asked * 2)]
    random.Random(1).shuffle(ids)
    wanted = [b"%d" % number for number in asked if 16000 <= number < 19000]

    assert relay.value("SELECT pglsn_kafka.retry_dead_letters('{}')") == 0
    assert relay.value("SELECT pglsn_kafka.retry_dead_letters(%s)", [ids]) == len(wanted)

    assert values(delivered(relay, kafka)) == wanted
    assert relay.value("SELECT count(*) FROM pglsn_kafka.dead_letters") == 6000 - len(wanted)
