"""The native output plugin, and that it gives the same records as wal2json."""

import json
import math
import random
import select
import shutil
import struct
import time
from contextlib import closing
from itertools import takewhile

import psycopg
import pytest
from observe import allow_plugins, delivered, refusal, slot_names, values, wait_stats

from harness import Relay, wait_until
from harness.process import run
from harness.relay import OUTBOX_DDL

SLOT = "pglsn_kafka_shop"
ALL_OF_QUEUE = {"pglsn_kafka.tables": "queue.*"}
WAL2JSON = {"pglsn_kafka.decoder": "wal2json"}
NATIVE = {"pglsn_kafka.decoder": "native"}
# At a character a bit, the text of this value is more than the 1 GB that PostgreSQL can hold.
INSERT_HUGE_ROW = """
    CREATE TABLE queue.blobs (topic text, payload varbit);
    INSERT INTO queue.blobs SELECT '{topic}', b || b || b || b
    FROM (SELECT a || a || a || a FROM CAST(0 AS bit(68000000)) a) quarter (b)
"""


def switch_to_native(relay):
    relay.sql("SELECT pglsn_kafka.switch_decoder('native')")


@pytest.mark.settings(NATIVE)
def test_bad_plugin_options_get_an_error(relay, kafka):
    allow_plugins(relay.server)
    relay.sql("CREATE ROLE reader LOGIN REPLICATION")
    relay.sql("SELECT pg_create_logical_replication_slot('own', 'pglsn_kafka')", user="reader")
    payloads = relay.emit(3)
    peek = "SELECT pg_logical_slot_peek_binary_changes('own', NULL, NULL, VARIADIC %s::text[])"
    junk = ["", "-1", "0", "999", "9" * 30, "1x", '"', "é", "x" * 100_000]
    bad = [[name, value] for name in ("unknown", "version", "column") for value in junk]
    bad += [["column", "1:"], ["column", ":a"], ["tables", '"open'], ["tables", "a.b.c"]]

    for options in bad:
        refusal(relay, peek, [options], user="reader")
    for options in [
        [],
        ["prefix", "x" * 100_000],
        ["tables", "*.*", "tables", "queue.events", "column", "9999999999:" + "x" * 1000],
        ["column", f"{relay.value('SELECT %s::regclass::oid', ['queue.events'])}:absent"],
    ]:
        relay.sql(peek, [options], user="reader")
    as_text = "SELECT pg_logical_slot_peek_changes('own', NULL, NULL, 'version', '1')"
    assert "binary" in refusal(relay, as_text, user="reader").text
    for options in ('("version")', '("unknown")', """("version" '1', "unknown")"""):
        with (
            relay.connect(user="reader", replication="database") as connection,
            pytest.raises(psycopg.DataError),
        ):
            connection.execute(f"START_REPLICATION SLOT own LOGICAL 0/0 {options}")

    assert values(delivered(relay, kafka)) == payloads


@pytest.mark.settings({**ALL_OF_QUEUE, "logical_decoding_work_mem": "64kB"})
def test_toasted_and_compressed_values(relay, kafka, topic):
    known = "SELECT enumvals FROM pg_settings WHERE name = 'default_toast_compression'"
    layouts = [f"COMPRESSION {method}" for method in relay.value(known)]
    layouts += ["STORAGE EXTERNAL", "STORAGE MAIN"]
    noise = random.Random(1).randbytes(150_000).hex()
    texts = ["short", "inline " * 1000, "compressed out of line " * 30_000, noise]
    with relay.connect() as connection:
        for number, layout in enumerate(layouts):
            table = f"queue.t{number}"
            connection.execute(f"""
                CREATE TABLE {table} (topic text, unused text, key text, payload text);
                ALTER TABLE {table} ALTER payload SET {layout}""")
            with connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                for text in texts:
                    copy.write_row([topic, noise, text[:5000], text])
            connection.execute(
                f"INSERT INTO {table} SELECT * FROM {table} ORDER BY length(payload)"
            )
            connection.execute(f"UPDATE {table} SET unused = ''; DROP TABLE {table}")

    records = delivered(relay, kafka)

    expected = (texts + sorted(texts, key=len)) * len(layouts)
    assert [(record.key.decode(), record.value.decode()) for record in records] == [
        (text[:5000], text) for text in expected
    ]


@pytest.mark.settings(ALL_OF_QUEUE)
@pytest.mark.slow
def test_many_shapes_in_one_transaction(relay, kafka, topic):
    statements = [f"CREATE TABLE queue.t (topic text DEFAULT '{topic}', payload int)"]
    for number in range(300):
        statements += [
            f"CREATE TABLE queue.t{number} (c{number} int, LIKE queue.t INCLUDING DEFAULTS)",
            f"INSERT INTO queue.t{number} (payload) VALUES ({2 * number})",
            f"ALTER TABLE queue.t ADD c{number} int DEFAULT 1",
            f"INSERT INTO queue.t (payload) VALUES ({2 * number + 1})",
            f"ALTER TABLE queue.t DROP c{number}",
        ]
    statements += [
        "SAVEPOINT undone; ALTER TABLE queue.t0 ADD key int DEFAULT 1",
        "INSERT INTO queue.t0 (payload) VALUES (-1); ROLLBACK TO undone",
        "INSERT INTO queue.t0 (payload) VALUES (600)",
    ]
    relay.sql(f"BEGIN; {'; '.join(statements)}; COMMIT")

    records = delivered(relay, kafka, timeout=120)

    assert [int(record.value) for record in records] == [*range(601)]
    assert {record.key for record in records} == {None}


@pytest.mark.native
@pytest.mark.settings(ALL_OF_QUEUE)
@pytest.mark.slow
def test_a_huge_row_is_a_dead_letter(relay, kafka, topic):
    relay.sql(INSERT_HUGE_ROW.format(topic=topic))
    payloads = relay.emit(1)

    assert values(delivered(relay, kafka, timeout=120)) == payloads
    (letter,) = relay.dicts("SELECT source, topic, error FROM pglsn_kafka.dead_letters")
    assert "blobs" in letter["source"] and "large" in letter["error"]
    assert topic in letter["error"]
    assert letter["topic"] is None, "a retry must not send the event without its payload"


@pytest.mark.wal2json
@pytest.mark.settings(ALL_OF_QUEUE)
@pytest.mark.slow
def test_a_row_that_wal2json_cannot_print_blocks_and_names_the_way_out(relay, kafka, topic):
    relay.sql(INSERT_HUGE_ROW.format(topic=topic))
    payloads = relay.emit(1)
    relay.wait_state("blocked", "switch_decoder('native')", timeout=120)

    switch_to_native(relay)

    assert values(delivered(relay, kafka, timeout=120)) == payloads
    assert relay.value("SELECT count(*) FROM pglsn_kafka.dead_letters") == 1


def stream_messages(connection, slot):
    """Read a slot as a client that speaks only when asked to, and confirms nothing."""
    libpq = connection.pgconn
    command = f"""START_REPLICATION SLOT {slot} LOGICAL 0/0 ("tables" 'queue.events')"""
    assert libpq.exec_(command.encode()).status == psycopg.pq.ExecStatus.COPY_BOTH
    while (message := libpq.get_copy_data(1))[0] >= 0:
        if not (data := bytes(message[1])):
            assert select.select([libpq.socket], [], [], 120)[0], "the walsender is silent"
            libpq.consume_input()
        elif data.startswith(b"w"):
            yield "frame"
        elif data[-1]:
            libpq.put_copy_data(struct.pack("!c4q?", b"r", 0, 0, 0, 0, False))
            libpq.flush()
            yield "keepalive"
    raise psycopg.OperationalError("the stream ended")


def between_two_frames(server, slot, timeout_ms):
    """The seconds and the keepalives between a slot's first two frames."""
    active = "SELECT active FROM pg_replication_slots WHERE slot_name = %s"
    wait_until(lambda: not server.value(active, [slot]), 60, "the slot to be released")
    options = f"-c wal_sender_timeout={timeout_ms}"
    with closing(server.connect(replication="database", options=options)) as connection:
        messages = stream_messages(connection, slot)
        next(message for message in messages if message == "frame")
        start = time.monotonic()
        keepalives = len(list(takewhile(lambda message: message != "frame", messages)))
        return time.monotonic() - start, keepalives


# The server sends nothing while it spills changes to disk, so it must spill few at a time.
@pytest.mark.settings({"shared_preload_libraries": None, "logical_decoding_work_mem": "1MB"})
@pytest.mark.unsanitized
@pytest.mark.slow
def test_a_huge_unrelated_transaction_causes_no_timeout(postgres):
    """From PostgreSQL 16 the server sends these keepalives even if the plugin does nothing."""
    allow_plugins(postgres)
    postgres.sql(f"{OUTBOX_DDL} CREATE TABLE busy (n int)")
    postgres.sql("SELECT pg_create_logical_replication_slot('own', 'pglsn_kafka')")
    event = "INSERT INTO queue.events (topic) VALUES ('t')"
    with postgres.connect(autocommit=False) as huge:
        huge.execute("INSERT INTO busy SELECT generate_series(1, 1500000)")
        postgres.sql(event)  # its frame marks the start of the huge transaction's replay
        huge.execute(event)

    # The timeout is a third of the replay, however fast the machine is just now. A stall can still
    # spoil an attempt, but no attempt succeeds unless the walsender speaks during the replay.
    outcomes = []
    for _ in range(6):
        seconds, _ = between_two_frames(postgres, "own", timeout_ms=0)
        try:
            _, keepalives = between_two_frames(postgres, "own", math.ceil(seconds * 1000 / 3))
        except psycopg.OperationalError:
            outcomes.append("timed out")
            continue
        if keepalives >= 3:
            return
        outcomes.append(f"{keepalives} keepalives in {seconds:.1f} s")
    pytest.fail(f"the walsender did not keep its client alive: {outcomes}")


@pytest.mark.settings(NATIVE)
def test_frames_hold_many_rows_and_only_what_records_need(relay):
    allow_plugins(relay.server)
    relay.sql("ALTER TABLE queue.events ADD private text DEFAULT 'not for Kafka'")
    relay.sql("CREATE TABLE unrelated (n int)")
    relay.flush()
    relay.sql("SELECT pg_create_logical_replication_slot('own', 'pglsn_kafka')")
    peek = """
        SELECT data FROM pg_logical_slot_peek_binary_changes('own', NULL, NULL, 'tables', '*.*')"""

    relay.sql("INSERT INTO unrelated VALUES (1)")
    assert relay.sql(peek) == []

    relay.emit(20_000)
    frames = [data for (data,) in relay.sql(peek)]
    assert 1 < len(frames) < 200
    assert not any(b"not for Kafka" in frame for frame in frames)


@pytest.mark.both_decoders
@pytest.mark.settings(WAL2JSON)
def test_a_live_slot_switches_decoder_without_a_gap(relay, kafka):
    payloads = relay.emit(100)
    relay.flush()
    payloads += relay.emit(100)

    allow_plugins(relay.server)
    relay.sql("SELECT pg_copy_logical_replication_slot(%s, 'new', false, 'pglsn_kafka')", [SLOT])
    payloads += relay.emit(100)
    relay.flush()
    relay.set(slot="new")
    payloads += relay.emit(100)

    wait_stats(relay, lambda stats: (stats["slot"], stats["decoder"]) == ("new", "native"))
    relay.flush()
    relay.sql("SELECT pg_drop_replication_slot(%s)", [SLOT])
    payloads += relay.emit(1)
    assert values(delivered(relay, kafka)) == payloads
    assert slot_names(relay.server) == ["new"]


class Workload:
    """Random transactions over tables of several shapes, which change as they are written to."""

    def __init__(self, seed, topic):
        self.random = random.Random(seed)
        self.topic = topic
        self.changes = 0

    def text(self):
        length = self.random.choice([0, 1, 20, 20, 20, 3000, 30_000])
        return "".join(self.random.choices('ab "\\/\n\t\x01\x7fé日🙂{}', k=length))

    def maybe(self, value):
        return None if self.random.random() < 0.15 else value

    def destination(self):
        return self.topic if self.random.random() < 0.95 else "not a topic"

    def headers(self):
        members = {self.text()[:5]: self.random.choice([None, 1.5, [1], self.text()[:50]])}
        return self.maybe(json.dumps(members))

    def set_up(self, connection):
        connection.execute("""
            CREATE DOMAIN blob AS bytea;
            CREATE TABLE queue.texts (topic text, key text, payload text, headers json);
            CREATE TABLE queue.parts (day int, topic text, key blob, payload jsonb)
                PARTITION BY LIST (day);
            CREATE TABLE other_days PARTITION OF queue.parts DEFAULT;
            CREATE TABLE shaped (kind text, body bytea, n numeric, b boolean, at timestamptz);
            CREATE TABLE unrelated (topic text, payload text);
            SELECT pglsn_kafka.add_route('shaped', '${kind}', 'body', 'n', timestamp_column => 'at',
                                         header_columns => '{"b": "b", "at": "at"}')""")

    def insert_text(self, connection):
        row = [self.destination(), self.maybe(self.text()[:40]), self.maybe(self.text())]
        connection.execute("INSERT INTO queue.texts VALUES (%s,%s,%s,%s)", [*row, self.headers()])

    def copy_parts(self, connection):
        with connection.cursor().copy("COPY queue.parts FROM STDIN") as copy:
            for _ in range(self.random.randint(1, 40)):
                day = self.random.randint(0, self.changes)
                key = self.maybe(self.random.randbytes(4))
                copy.write_row([day, self.destination(), key, json.dumps(self.text()[:200])])

    def insert_shaped(self, connection):
        row = [
            self.destination(),
            self.maybe(self.random.randbytes(self.random.choice([0, 9, 9000]))),
            self.maybe(f"{self.random.getrandbits(90)}.50"),
            self.maybe(self.random.random() < 0.5),
            self.maybe(self.random.uniform(1e9, 1.7e9)),
        ]
        connection.execute("INSERT INTO shaped VALUES (%s,%s,%s,%s,to_timestamp(%s))", row)

    def send(self, connection):
        arguments = [self.topic, self.random.randbytes(30), self.maybe("k"), self.headers()]
        connection.execute("SELECT pglsn_kafka.send(%s, %s, %s, %s)", arguments)

    def distract(self, connection):
        connection.execute("INSERT INTO unrelated VALUES (%s, 'no')", [self.topic])
        connection.execute("SELECT pg_logical_emit_message(true, 'another tool', 'no')")
        connection.execute("DELETE FROM queue.texts")

    def change_tables(self, connection):
        self.changes += 1
        day = self.changes
        connection.execute(f"""
            ALTER TABLE queue.texts ADD c{day} int DEFAULT 1, DROP IF EXISTS c{day - 1};
            CREATE TABLE day{day} (payload jsonb, key blob, topic text, day int);
            ALTER TABLE queue.parts ATTACH PARTITION day{day} FOR VALUES IN ({day});
            DROP TABLE IF EXISTS day{day - 2 if day > 2 else 0}""")

    def steps(self, connection, depth=0):
        actions = [self.insert_text, self.copy_parts, self.insert_shaped, self.send, self.distract]
        with connection.transaction(force_rollback=self.random.random() < 0.15):
            for _ in range(self.random.randint(1, 8)):
                chance = self.random.random()
                if chance < 0.1 and depth < 2:
                    self.steps(connection, depth + 1)
                elif chance < 0.13:
                    self.change_tables(connection)
                else:
                    self.random.choice(actions)(connection)


@pytest.mark.both_decoders
@pytest.mark.settings({**ALL_OF_QUEUE, **WAL2JSON, "logical_decoding_work_mem": "64kB"})
@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.slow
def test_both_decoders_give_the_same_records(relay, make_postgres, kafka, topic, seed):
    workload = Workload(seed, topic)
    relay.pause()
    with relay.connect() as connection:
        workload.set_up(connection)
        for _ in range(150):
            workload.steps(connection)
    # Two servers with the same WAL, each with the whole of it yet to read.
    twin = Relay(make_postgres(start=False), topic=topic)
    relay.server.stop()
    own_settings = (twin.server.data / "postgresql.conf").read_text()
    shutil.rmtree(twin.server.data)
    run(["cp", "-a", relay.server.data, twin.server.data])
    twin.server.write_file("data/postgresql.conf", own_settings)

    def outcome(each):
        already = len(kafka.read_all(topic))
        each.resume(wait=False)
        records = delivered(each, kafka, timeout=120)[already:]
        letters = [{**letter, "failed_at": None} for letter in each.dead_letters()]
        return [(r.key, r.value, r.header_list, r.timestamp) for r in records], letters

    relay.server.start()
    twin.server.start()
    twin.sql("SELECT pglsn_kafka.reset_slot()")  # a copy does not publish otherwise
    switch_to_native(twin)
    expected_records, expected_letters = outcome(relay)
    records, letters = outcome(twin)

    assert (relay.stats()["decoder"], twin.stats()["decoder"]) == ("wal2json", "native")
    assert len(expected_records) > 1000 and len(expected_letters) > 20
    assert records == expected_records
    assert letters == expected_letters
