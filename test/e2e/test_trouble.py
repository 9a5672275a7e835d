"""One topic's trouble is its own, and skip_topic() clears it."""

import random

import pytest
from confluent_kafka.admin import AclOperation, NewPartitions, NewTopic, ResourceType
from observe import (
    NO_AUTO_CREATE,
    delivered,
    first_deliveries,
    notices,
    peak_private_memory,
    private_memory,
    refusal,
    values,
    values_in,
    wait_stats,
)

from harness import Kafka, Relay, wait_until
from harness.commit_proxy import POISON

MB = 1 << 20
BOTH_MODES = pytest.mark.parametrize("delivery", ["at_least_once", "exactly_once"])


@pytest.fixture
def make_relay(make_postgres, topic):
    """Its table `wide` has a key and a partition."""

    def make(delivery="at_least_once", **settings):
        settings = {f"pglsn_kafka.{name}": value for name, value in settings.items()}
        relay = Relay(make_postgres({"pglsn_kafka.delivery": delivery, **settings}), topic=topic)
        relay.create().sql("""
            CREATE TABLE wide (topic text, key text, payload text, part int);
            SELECT pglsn_kafka.add_route('wide', key_column => 'key',
                                         partition_column => 'part')""")
        return relay

    return make


@pytest.fixture(scope="module")
def three_brokers():
    with Kafka(3, auto_create=False) as cluster:
        yield cluster


def insert_numbers(relay, count, topic, key="n", payload="n", part="NULL::int"):
    relay.sql(
        f"INSERT INTO wide SELECT {topic}, {key}, {payload}, {part} FROM generate_series(1, %s) n",
        [count],
    )


def numbers(records):
    return [int(record.value) for record in records]


def skip_topic(relay, topic):
    return relay.value("SELECT pglsn_kafka.skip_topic(%s)", [topic])


def letter_count(relay):
    return relay.value("SELECT count(*) FROM pglsn_kafka.dead_letters")


def create_on(kafka, topic, assignment):
    admin = kafka.admin()
    request = NewTopic(topic, len(assignment), replica_assignment=assignment)
    request.config = {"min.insync.replicas": "1"}
    admin.create_topics([request])[topic].result()


# Missing and forbidden topics


@pytest.mark.settings({"pglsn_kafka.missing_topic_timeout": "3s"})
@pytest.mark.slow
def test_missing_topics_do_not_hold_up_a_shutdown_in_an_outage(relay, private_kafka, new_topic):
    for _ in range(30):
        relay.emit(1, new_topic())
    relay.wait_state("retrying", "does not exist")
    private_kafka.kill()
    relay.wait_state("retrying", "no Kafka broker")
    wait_stats(relay, lambda stats: stats["lag"].total_seconds() > 4)

    relay.server.stop("fast", timeout=10)


@pytest.mark.settings(NO_AUTO_CREATE)
@pytest.mark.slow
def test_a_topic_for_each_row_harms_no_other(make_relay, kafka, topic):
    kafka.create_topic(topic)
    relay = make_relay()

    insert_numbers(relay, 10_000, f"'{topic}-' || n")
    payloads = relay.emit(5)

    assert values(kafka.consume(topic, 5)) == payloads
    relay.wait_state("retrying", "In all, 10000 topics", timeout=60)
    if not relay.server.stage.installation.sanitize:
        assert peak_private_memory(relay.sender_pid()) < 40 * MB
    relay.set(missing_topic_timeout="1s")
    payloads += relay.emit(5)
    assert values(delivered(relay, kafka, timeout=90)) == payloads
    assert letter_count(relay) == 10_000


@pytest.mark.settings(NO_AUTO_CREATE)
@pytest.mark.slow
def test_clean_restarts_repeat_nothing_while_a_topic_is_missing(relay, kafka, topic, new_topic):
    kafka.create_topic(topic)
    missing = new_topic()
    waiting, payloads = [], []

    for restart in [relay.server.restart, lambda: relay.sql("SELECT pglsn_kafka.restart()")] * 2:
        waiting += relay.emit(1, missing)
        payloads += relay.emit(50)
        kafka.consume(topic, len(payloads))
        restart()
    relay.pause()
    relay.resume(wait=False)
    kafka.create_topic(missing)

    assert values(delivered(relay, kafka)) == payloads
    assert values_in(kafka, missing) == waiting


@pytest.mark.settings(NO_AUTO_CREATE)
def test_only_a_waiting_topics_own_events_fill_the_buffer(make_relay, kafka, topic, new_topic):
    kafka.create_topic(topic)
    relay = make_relay(max_buffer="1MB")
    relay.emit(1, new_topic())

    payloads = relay.emit(20_000)

    assert values(kafka.consume(topic, len(payloads))) == payloads


@BOTH_MODES
@pytest.mark.parametrize("obstacle", ["missing", "write", "describe"])
def test_skip_topic_clears_a_backlog_beyond_the_buffer(
    make_relay, strict_kafka, deny, topic, new_topic, delivery, obstacle
):
    stuck = new_topic()
    if obstacle != "missing":
        strict_kafka.create_topic(stuck)
        deny(ResourceType.TOPIC, stuck, AclOperation[obstacle.upper()])
    relay = make_relay(delivery, brokers=strict_kafka.bootstrap, max_buffer="1MB")
    payloads = relay.emit(2)
    insert_numbers(relay, 10_000, f"CASE WHEN n %% 2 = 0 THEN '{stuck}' ELSE '{topic}' END")
    payloads += [b"%d" % number for number in range(1, 10_000, 2)] + relay.emit(2)

    words = "does not exist" if obstacle == "missing" else "not authorized"
    assert f"skip_topic('{stuck}')" in relay.wait_state("retrying", words)["last_error"]
    assert skip_topic(relay, stuck) == 5000

    letters = relay.dead_letters()
    assert [int(letter["payload"]) for letter in letters] == list(range(2, 10_001, 2))
    assert "skip_topic()" in letters[0]["error"]
    records = delivered(relay, strict_kafka)
    assert values(records if delivery == "exactly_once" else first_deliveries(records)) == payloads
    assert relay.wait_state("streaming")["restarts"] == 0


@BOTH_MODES
def test_a_forbidden_topic_goes_on_once_it_is_granted(
    make_relay, strict_kafka, deny, topic, new_topic, delivery
):
    other = strict_kafka.create_topic(new_topic())
    relay = make_relay(delivery, brokers=strict_kafka.bootstrap)
    payloads = relay.emit(2)
    relay.flush()
    deny(ResourceType.TOPIC, topic, AclOperation.WRITE)
    relay.pause()
    before = relay.emit(2, other)
    payloads += relay.emit(100)
    relay.resume(wait=False)
    relay.wait_state("retrying", f'not authorized to write to topic "{topic}"')
    assert values(strict_kafka.consume(other, 2)) == before

    deny.lift()

    assert values(delivered(relay, strict_kafka)) == payloads
    assert relay.dead_letters() == []


def test_skip_topic_with_nothing_to_skip(relay, kafka, topic):
    payloads = relay.emit(3)
    relay.flush()

    assert skip_topic(relay, topic) == skip_topic(relay, "never-heard-of") == 0
    for name in [None, "", "a b", "x" * 250]:
        assert refusal(relay, "SELECT pglsn_kafka.skip_topic(%s)", [name]).sqlstate == "22023"
    relay.pause()
    payloads += relay.emit(3)
    assert "paused" in refusal(relay, "SELECT pglsn_kafka.skip_topic(%s)", [topic]).text
    relay.resume()
    assert values(delivered(relay, kafka)) == payloads


@pytest.mark.slow
def test_a_mistyped_topic_is_answered_while_a_transaction_is_stuck(
    make_relay, private_kafka, topic, new_topic
):
    relay = make_relay("exactly_once")
    private_kafka.create_topic(topic)
    payloads = relay.emit(1)
    relay.flush()
    missing = new_topic()
    insert_numbers(relay, 2, f"CASE n WHEN 1 THEN '{topic}' ELSE '{missing}' END")
    assert not relay.try_flush(2.5), "by now the half that was sent has been aborted"

    assert skip_topic(relay, "mistyped") == 0
    assert skip_topic(relay, missing) == 1
    assert values(delivered(relay, private_kafka)) == [*payloads, b"1"]


@BOTH_MODES
def test_skip_topic_with_on_error_stop(make_relay, kafka, topic, new_topic, delivery):
    kafka.create_topic(topic)
    compacted = kafka.create_topic(new_topic(), config={"cleanup.policy": "compact"})
    relay = make_relay(delivery, on_error="stop")
    relay.emit(3, compacted)
    relay.wait_state("blocked")
    payloads = relay.emit(2)

    assert skip_topic(relay, compacted) == 3

    assert values(delivered(relay, kafka)) == payloads


@pytest.mark.slow
def test_a_retry_waits_for_the_position_to_pass_its_letter(make_relay, private_kafka, new_topic):
    relay = make_relay("exactly_once")
    private_kafka.create_topic(relay.topic)
    skipped, missing = new_topic(), new_topic()
    insert_numbers(relay, 2, f"CASE n WHEN 1 THEN '{relay.topic}' ELSE '{missing}' END")
    payloads = relay.emit(1, skipped)
    relay.wait_state("retrying", missing)
    assert skip_topic(relay, skipped) == 1
    private_kafka.create_topic(skipped)

    said = notices(relay, "SELECT pglsn_kafka.retry_dead_letters()")
    private_kafka.create_topic(missing)
    relay.flush()
    relay.sql("SELECT pglsn_kafka.retry_dead_letters()")

    assert values(delivered(relay, private_kafka, skipped)) == payloads
    assert "1 dead letter is not retried yet" in said


# Rejected records

FAULTS = {
    "no key": ({"cleanup.policy": "compact"}, {"key": "CASE WHEN NOT ({bad}) THEN n END"}),
    "too large": (
        {"max.message.bytes": 10_000},
        {"payload": "CASE WHEN {bad} THEN lpad(n::text, 11000) ELSE n::text END"},
    ),
    "no partition": ({}, {"part": "CASE WHEN {bad} THEN 7 ELSE 0 END"}),
}


def check_rejections(relay, kafka, fault, count, every):
    config, columns = FAULTS[fault]
    kafka.create_topic(relay.topic + "-strict", config=config)
    columns = {name: text.format(bad=f"n %% {every} = 0") for name, text in columns.items()}

    insert_numbers(relay, count, f"'{relay.topic}-strict'", **columns)

    records = delivered(relay, kafka, relay.topic + "-strict", timeout=120)
    assert numbers(records) == [n for n in range(1, count + 1) if n % every]
    letters = relay.sql("SELECT convert_from(payload, 'UTF8')::int FROM pglsn_kafka.dead_letters")
    assert sorted(n for (n,) in letters) == list(range(every, count + 1, every))
    assert relay.stats()["restarts"] == 0


@BOTH_MODES
@pytest.mark.parametrize(
    ("fault", "every"), [("no key", 100), ("no key", 1), ("too large", 100), ("no partition", 100)]
)
def test_rejected_records_cost_no_restart(make_relay, kafka, delivery, fault, every):
    check_rejections(make_relay(delivery, max_buffer="4MB"), kafka, fault, 20_000, every)


@BOTH_MODES
@pytest.mark.parametrize("fault", ["no key", "too large"])
def test_rejected_records_where_the_topics_limits_cannot_be_read(
    make_relay, strict_kafka, deny, topic, delivery, fault
):
    deny(ResourceType.TOPIC, topic + "-strict", AclOperation.DESCRIBE_CONFIGS)
    relay = make_relay(delivery, brokers=strict_kafka.bootstrap)

    check_rejections(relay, strict_kafka, fault, 3000, 100)
    assert relay.server.log().count("starting logical decoding") < 10, "not one for each record"


def test_a_limit_that_was_raised_holds_at_once(make_relay, kafka, topic):
    kafka.create_topic(topic, config={"max.message.bytes": 10_000})
    relay = make_relay()
    insert_numbers(relay, 3, f"'{topic}'", payload="lpad(n::text, 11000)")
    relay.flush()

    kafka.alter_topic(topic, {"max.message.bytes": 100_000})
    assert relay.value("SELECT pglsn_kafka.retry_dead_letters()") == 3

    assert numbers(delivered(relay, kafka)) == [1, 2, 3]


def test_a_small_batch_limit_is_that_topics_own(make_relay, strict_kafka, proxy, topic, new_topic):
    small = strict_kafka.create_topic(new_topic(), config={"max.message.bytes": 1000})
    relay = make_relay(brokers=proxy.address)
    limited = relay.emit(200, small)
    assert values(first_deliveries(delivered(relay, strict_kafka, small))) == limited
    proxy.largest_request = 0

    payloads = relay.emit(5000)

    assert values(delivered(relay, strict_kafka)) == payloads
    assert proxy.largest_request > 10_000


@BOTH_MODES
def test_a_record_that_the_broker_calls_corrupt(make_relay, strict_kafka, proxy, topic, delivery):
    relay = make_relay(delivery, brokers=proxy.address)
    payload = f"CASE WHEN n = 3 THEN '{POISON.decode()}' ELSE n::text END"

    insert_numbers(relay, 5, f"'{topic}'", payload=payload)

    assert numbers(first_deliveries(delivered(relay, strict_kafka, timeout=90))) == [1, 2, 4, 5]
    assert [letter["payload"] for letter in relay.dead_letters()] == [POISON]


@pytest.mark.parametrize("bad_rows", [1, 2000], ids=["for the position", "for the buffer"])
@pytest.mark.slow
def test_a_transaction_that_waits_for_a_dead_letter_is_not_too_large(
    make_relay, kafka, topic, bad_rows
):
    kafka.create_topic(topic)
    options = "transaction.timeout.ms=2000"
    relay = make_relay("exactly_once", kafka_options=options, max_buffer="256kB")
    with relay.connect(autocommit=False) as locker:
        locker.execute("LOCK pglsn_kafka.dead_letters IN SHARE MODE")
        insert_numbers(relay, 1 + bad_rows, f"CASE n WHEN 1 THEN '{topic}' ELSE 'a b' END")
        wait_stats(relay, lambda stats: stats["restarts"] > 0 or stats["state"] == "blocked")

    assert numbers(delivered(relay, kafka)) == [1]
    assert letter_count(relay) == bad_rows


@pytest.mark.slow
def test_a_timestamp_that_grew_too_old_holds_up_no_other_topic(make_relay, kafka, topic, new_topic):
    strict = kafka.create_topic(new_topic(), config={"message.timestamp.before.max.ms": 1000})
    relay = make_relay()
    relay.sql(f"""
        CREATE TABLE timed (payload text, at timestamptz);
        SELECT pglsn_kafka.add_route('timed', '{strict}', timestamp_column => 'at')""")
    relay.pause()
    relay.sql("INSERT INTO timed VALUES ('1', now())")
    aged = "SELECT now() > at + '1.2s' FROM timed"
    wait_until(lambda: relay.value(aged), 30, "the row to grow old")
    relay.resume(wait=False)
    relay.wait_state("blocked", "too old")

    payloads = relay.emit(3)

    assert values(kafka.consume(topic, 3)) == payloads


# Partitions and leaders


@pytest.mark.slow
def test_a_quiet_topics_keys_follow_its_new_partitions(make_relay, kafka, topic):
    kafka.create_topic(topic)
    relay = make_relay(kafka_options="topic.metadata.refresh.interval.ms=200")
    relay.emit(1)
    relay.flush()
    admin = kafka.admin()
    admin.create_partitions([NewPartitions(topic, 8)])[topic].result()
    quiet = "SELECT now() > last_delivery_at + '3s' FROM pglsn_kafka.stats"
    wait_until(lambda: relay.value(quiet), 30, "the topic to be quiet for many intervals")

    for _ in range(2):
        insert_numbers(relay, 20, f"'{topic}'")
        relay.flush()

    assert len({(record.key, record.partition) for record in kafka.read_all(topic)}) == 21


@BOTH_MODES
def test_a_partition_that_was_just_added_is_found(make_relay, kafka, topic, delivery):
    kafka.create_topic(topic)
    relay = make_relay(delivery)
    insert_numbers(relay, 1, f"'{topic}'", part="0")
    relay.flush()
    admin = kafka.admin()
    admin.create_partitions([NewPartitions(topic, 3)])[topic].result()
    wait_until(lambda: len(admin.list_topics(topic).topics[topic].partitions) == 3, 30)

    insert_numbers(relay, 2, f"'{topic}'", part="2")

    assert sorted(record.partition for record in delivered(relay, kafka)) == [0, 2, 2]
    assert relay.dead_letters() == []


@pytest.mark.slow
def test_a_partition_without_a_leader_holds_up_no_other(make_relay, three_brokers, topic):
    three_brokers.start()
    create_on(three_brokers, topic, [[1], [3]])
    relay = make_relay(brokers=three_brokers.bootstrap)
    insert_numbers(relay, 10, f"'{topic}'", part="n %% 2")
    relay.flush()
    three_brokers.brokers[2].stop()

    for _ in range(5):
        insert_numbers(relay, 2000, f"'{topic}'", part="n %% 2")
    wait_stats(relay, lambda stats: stats["events_delivered"] == 5010)

    three_brokers.start()
    assert len(first_deliveries(delivered(relay, three_brokers))) == 10_010


@pytest.mark.slow
def test_a_topic_made_anew_on_another_broker_is_found(make_relay, three_brokers, topic):
    three_brokers.start()
    create_on(three_brokers, topic, [[3, 2]])
    relay = make_relay(brokers=three_brokers.bootstrap)
    relay.emit(5)
    relay.flush()
    three_brokers.brokers[2].stop()
    relay.emit(5)
    relay.flush()

    three_brokers.delete_topic(topic)
    create_on(three_brokers, topic, [[1]])
    payloads = relay.emit(5)

    assert values(first_deliveries(delivered(relay, three_brokers, timeout=60))) == payloads


# Memory


@pytest.mark.unsanitized
@pytest.mark.slow
def test_idle_topics_are_let_go(make_relay, private_kafka, topic):
    names = [f"{topic}-{number}" for number in range(1, 401)]
    admin = private_kafka.admin()
    for made in admin.create_topics([NewTopic(name, 1) for name in names]).values():
        made.result()

    # Topics that come up late would go through a second producer, which keeps their handles.
    producer = private_kafka.producer()
    for name in names:
        producer.produce(name, b"ready?")
    assert producer.flush(120) == 0
    relay = make_relay(kafka_options="topic.metadata.refresh.interval.ms=5000")
    sender = relay.sender_pid()
    before = private_memory(sender)

    insert_numbers(relay, len(names), f"'{topic}-' || n")
    relay.flush(90)

    cost = peak_private_memory(sender) - before
    wait_until(lambda: private_memory(sender) - before < cost / 2, 30, "the memory to come back")
    for deleted in admin.delete_topics(names).values():
        deleted.result()


@pytest.mark.unsanitized
@pytest.mark.slow
def test_a_huge_row_takes_a_few_times_its_size_and_gives_it_back(make_relay, kafka, topic):
    size = 80 * MB
    relay = make_relay()
    relay.sql("ALTER TABLE wide ALTER payload SET STORAGE EXTERNAL")
    relay.flush()
    pids = relay.stats()["pid"], relay.sender_pid()
    before = sum(map(private_memory, pids))
    chunk = random.Random(1).randbytes(MB // 2).hex()

    relay.sql("INSERT INTO wide VALUES (%s, 'k', repeat(%s, %s))", [topic, chunk, size // MB])
    relay.flush(90)

    intact = "SELECT md5(d.payload) = md5(w.payload) FROM pglsn_kafka.dead_letters d, wide w"
    assert relay.value(intact)
    assert sum(map(peak_private_memory, pids)) - before < 3.1 * size
    wait_until(lambda: sum(map(private_memory, pids)) - before < 8 * MB, 30, "the memory")
    payloads = relay.emit(1)
    assert values(delivered(relay, kafka)) == payloads
    assert letter_count(relay) == 1
