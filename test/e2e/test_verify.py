"""verify() finds exactly what differs, and repair() mends that and nothing else."""

import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from capturing import EXACTLY_ONCE, ORDERS, assert_topic_is_table, capture, capture_call
from confluent_kafka.admin import AclOperation, ResourceType

from harness import Relay, wait_until
from harness.process import children
from harness.registry import Registry

FORMATS = ("json", "connect_json", "avro")
COMPACTED = {"cleanup.policy": "compact"}


@pytest.fixture
def avro_relay(make_postgres, topic):
    """Its tables' snapshots are the test's to start."""
    with Registry() as registry:
        registry.checks_compatibility = False
        settings = {
            "pglsn_kafka.schema_registry": registry.url,
            "pglsn_kafka.auto_snapshot_limit": 0,
        }
        yield Relay(make_postgres(settings), topic=topic).create()


def verify(relay, table="orders", **options):
    rows = relay.sql("SELECT * FROM pglsn_kafka.verify(%s)", [table], **options)
    assert len(dict(rows)) == len(rows)
    return dict(rows)


def by_id(found):
    return {json.loads(key)["id"]: problem for key, problem in found.items()}


def repair(relay, table="orders"):
    """Returns the count and the warnings, once Kafka has the repair."""
    warnings = []
    with relay.connect() as session:
        session.add_notice_handler(
            lambda notice: notice.severity == "WARNING" and warnings.append(notice.message_primary)
        )
        ((count,),) = session.execute("SELECT pglsn_kafka.repair(%s)", [table])
    relay.flush()
    return count, warnings


def unsent(relay, statements):
    relay.sql(f"SELECT pglsn_kafka.suppress(); {statements}")


def state(relay, table="orders"):
    (row,) = relay.dicts(
        "SELECT * FROM pglsn_kafka.capture_stats WHERE source = %s", [f"public.{table}"]
    )
    return row


def produce(kafka, topic, *records, **options):
    """Each is a key and a value, and goes where the relay would send it."""
    producer = kafka.producer({"partitioner": "murmur2", "linger.ms": 0})
    for key, value in records:
        producer.produce(topic, value, key, **options)
    assert producer.flush(30) == 0


def error_of(relay, query, **options):
    with pytest.raises(psycopg.Error) as raised:
        relay.sql(query, **options)
    return raised.value.sqlstate, str(raised.value)


def plant(relay, table, chance):
    """Changes some of rows 1 to 60, and returns what differs. The filter is n >= 0."""
    changes = {
        "DELETE FROM {t} WHERE id = {id}": "extra",
        "UPDATE {t} SET n = -1 WHERE id = {id}": "extra",
        "UPDATE {t} SET n = n + 1 WHERE id = {id}": "different",
        "UPDATE {t} SET note = NULL WHERE id = {id}": "different",
        "UPDATE {t} SET note = note || ' ' WHERE id = {id}": "different",
        "UPDATE {t} SET tags = '{{b,a}}' WHERE id = {id}": "different",
        "UPDATE {t} SET total = total + 0.01 WHERE id = {id}": "different",
        "UPDATE {t} SET secret = 'other' WHERE id = {id}": None,
        "deleted, and back unsent": "missing",
        "deleted": None,
        "updated": None,
    }
    ids = chance.sample(range(1, 61), 3 * len(changes))
    planted = dict(zip(ids, 3 * list(changes), strict=True))
    gone = [id for id, change in planted.items() if change.startswith("deleted")]
    back = [id for id, change in planted.items() if change.endswith("unsent")]
    updated = [id for id, change in planted.items() if change == "updated"]
    relay.sql(f"""DELETE FROM {table} WHERE id = ANY (ARRAY{gone});
                  UPDATE {table} SET n = n + 5 WHERE id = ANY (ARRAY{updated})""")
    statements = [each.format(t=table, id=id) for id, each in planted.items() if "{t}" in each]
    statements.append(f"INSERT INTO {table} (id, n) SELECT unnest(ARRAY{[*back, 70]}), 1")
    statements.append(f"INSERT INTO {table} (id, n) VALUES (71, -1)")
    unsent(relay, ";".join(statements))
    return {70: "missing"} | {id: changes[each] for id, each in planted.items() if changes[each]}


@pytest.mark.slow
@pytest.mark.parametrize("delivery", ["at_least_once", "exactly_once"])
def test_planted_differences_are_found_and_mended(avro_relay, kafka, new_topic, delivery):
    avro_relay.set(delivery=delivery)
    is_latin = delivery == "exactly_once"
    relay = Relay(avro_relay.server, "latin").create(encoding="LATIN1") if is_latin else avro_relay
    chance = random.Random(delivery)
    cases = [(f"t{n}", FORMATS[n % 3], ("debezium", "flat")[n // 3], new_topic()) for n in range(6)]
    for number, (table, format, envelope, topic) in enumerate(cases):
        kafka.create_topic(topic, 3, COMPACTED)
        relay.sql(f"""CREATE TABLE {table} (id int, "ré f" text DEFAULT 'é"', n int, note text,
                          tags text[], total numeric(8, 2), secret text, PRIMARY KEY (id, "ré f"))
                      {"PARTITION BY HASH (id)" * (number % 2)};
                      ALTER TABLE {table} REPLICA IDENTITY FULL""")
        for part in range(2 * (number % 2)):
            relay.sql(f"""CREATE TABLE {table}_{part} PARTITION OF {table}
                          FOR VALUES WITH (MODULUS 2, REMAINDER {part});
                          ALTER TABLE {table}_{part} REPLICA IDENTITY FULL""")
        relay.sql(f"""INSERT INTO {table} (id, n, note, tags, total, secret)
                      SELECT g, g, 'nöte', '{{a,b}}', g / 4.0, 's' FROM generate_series(1, 60) g""")
        capture(
            relay,
            table,
            topic=topic,
            format=format,
            envelope=envelope,
            filter="n >= 0",
            columns="{id,n,note,tags,total}",
        )

    for table, _, envelope, topic in cases:
        assert verify(relay, table) == {}, table
        assert state(relay, table)["state"] == "streaming" and state(relay, table)["verified_at"]
        expected = plant(relay, table, chance)
        found = verify(relay, table)
        assert by_id(found) == expected, table
        assert all(list(json.loads(key).values())[1] == 'é"' for key in found)
        assert state(relay, table)["state"] == "stale"

        before = {(each.partition, each.offset) for each in kafka.read_all(topic)}
        assert repair(relay, table) == (len(expected), [])
        sent = [
            each for each in kafka.read_all(topic) if (each.partition, each.offset) not in before
        ]
        extras = list(expected.values()).count("extra")
        assert len(sent) == len(expected) + extras * (envelope == "debezium")
        assert [each.value for each in sent].count(None) == extras
        assert all(list(each.headers) == ["pglsn-id"] for each in sent)
        assert state(relay, table)["state"] == "streaming"
        assert verify(relay, table) == {}, table


KEYS = {
    "bigint": ["-9223372036854775808", "0"],
    "bool": ["true", "false"],
    "float8": ["1e300", "-0.1", "NaN", "-Infinity"],
    "numeric": ["1.50", "-1234567890123456789012345.000001", "0", "1000"],
    "numeric(8,2)": ["1.5", "-0.01", "-1.28"],
    "money": ["-12.34", "0.05"],
    "text": ['a"b\\c', "", "NULL", "😀\n"],
    "char(3)": ["a"],
    "uuid": ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"],
    "bytea": ["\\x00fbff", "\\x"],
    "bit(10)": ["0010000001", "0000000000"],
    "date": ["2024-02-29", "0044-03-15 BC", "infinity"],
    "time(3)": ["23:59:59.999", "00:00"],
    "timestamp": ["1969-12-31 23:59:59.999999", "-infinity", "12000-01-01"],
    "timestamptz": ["2024-01-02 03:04:05.6+02", "0001-01-01 BC", "infinity"],
    "interval": ["-1 year 3 days -00:00:01.5", "100 hours"],
    "inet": ["10.0.0.1/8"],
    "jsonb": ['{"a": [1, "b"]}'],
    "mood": ["sad"],
    "int[]": ["{1,NULL}", "{}"],
    "bytea[]": ['{"\\\\x01"}'],
}


@pytest.mark.slow
def test_an_extra_key_of_each_type_is_deleted_unless_its_row_is_back(avro_relay, kafka, new_topic):
    """The key has a column of each type."""
    relay = avro_relay
    relay.sql("CREATE TYPE mood AS ENUM ('sad')")
    cases = [
        ("json", "precise", "bytes", "adaptive"),
        ("connect_json", "string", "base64-url-safe", "isostring"),
        ("avro", "precise", "hex", "microseconds"),
    ]
    for format, decimal, binary, time in cases:
        table, topic = f"t_{format}", kafka.create_topic(new_topic(), 2, COMPACTED)
        types = [type for type in KEYS if (type, time) != ("time(3)", "isostring")]
        columns = ", ".join(f'"{type}" {type}' for type in types)
        key = ", ".join(f'"{type}"' for type in types)
        relay.sql(f"CREATE TABLE {table} (id int, {columns}, PRIMARY KEY (id, {key}))")
        options = {
            "decimal.handling.mode": decimal,
            "binary.handling.mode": binary,
            "time.precision.mode": time,
            "interval.handling.mode": "string",
        }
        capture(
            relay, table, topic=topic, format=format, snapshot=False, options=json.dumps(options)
        )
        for id in range(8):
            row = [id, *(KEYS[type][id % len(KEYS[type])] for type in types)]
            relay.sql(f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(row))})", row)
        relay.sql(f"CREATE TABLE {table}_kept AS SELECT * FROM {table} WHERE id < 4")
        unsent(relay, f"DELETE FROM {table}")

        with relay.connect() as session, session.transaction():
            assert session.execute(f"SELECT pglsn_kafka.repair('{table}')").fetchone() == (8,)
            relay.sql(f"INSERT INTO {table} TABLE {table}_kept")
        relay.flush()
        records = kafka.read_all(topic)
        assert len({(each.partition, each.key) for each in records}) == 8
        assert [each.value for each in records].count(None) == 4, format
        assert verify(relay, table) == {}


@pytest.mark.slow
def test_migrations_that_change_values_or_only_schemas(avro_relay, kafka, new_topic):
    relay = avro_relay
    for format in FORMATS:
        table = f"t_{format}"
        relay.sql(f"""CREATE TABLE {table} (id int PRIMARY KEY, n int, total numeric(8, 2));
                      INSERT INTO {table} VALUES (1, 1, 1.50), (2, NULL, NULL), (3, 3, 1.50)""")
        capture(relay, table, topic=kafka.create_topic(new_topic()), format=format)
        relay.wait_snapshots()
        relay.sql(f"ALTER TABLE {table} ADD later text, ALTER n TYPE bigint, ALTER n SET DEFAULT 5")
        assert verify(relay, table) == {}, format

        # Row 3 keeps its bytes, which only a schema can show to mean something else now.
        relay.sql(f"""ALTER TABLE {table} ALTER total TYPE numeric(12, 4)
                      USING CASE id WHEN 3 THEN total / 100 ELSE total END""")
        changed = [1] if format == "json" else [1, 3]
        assert by_id(verify(relay, table)) == dict.fromkeys(changed, "different"), format
        assert repair(relay, table) == (len(changed), [])

        relay.sql(f"ALTER TABLE {table} DROP n; INSERT INTO {table} VALUES (4, 'NaN')")
        assert by_id(verify(relay, table)) == {1: "different", 3: "different", 4: "missing"}


def test_records_of_others_and_of_debezium(relay, kafka, topic):
    kafka.create_topic(topic, config={"max.message.bytes": 3_000_000})
    relay.sql(f"""{ORDERS}; ALTER TABLE orders ADD ratio float8 DEFAULT 2e23;
                  INSERT INTO orders (id, status) VALUES (1, 'é'), (2, 'é'), (3, 'é')""")
    capture(relay, snapshot=False)

    def from_debezium(id):
        source = {
            "version": "3.0",
            "name": "shop",
            "db": "shop",
            "schema": "public",
            "table": "orders",
        }
        after = {"ratio": 2e23, "status": "é", "id": id}
        return f'{{"id":{id}}}', json.dumps({"op": "c", "after": after, "source": source})

    produce(kafka, topic, *map(from_debezium, (1, 2, 4)))
    producer = kafka.producer({"transactional.id": topic, "message.max.bytes": 3_000_000})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(topic, "aborted", '{"id":1}')
    producer.flush()
    producer.abort_transaction()
    assert by_id(verify(relay)) == {3: "missing", 4: "extra"}
    assert repair(relay) == (2, [])

    # These are before the ends that verify() notes, and cannot be read until the commit.
    producer.begin_transaction()
    producer.produce(topic, "x" * 2_000_000, '{ "id" : 2 }')
    producer.produce(topic, "{}", b"\xff\0")
    producer.flush()
    with ThreadPoolExecutor() as pool:
        call = pool.submit(verify, relay)
        with pytest.raises(TimeoutError):
            call.result(0.3)
        producer.commit_transaction()
        assert call.result() == {'{"id":2}': "different", "\\xff\\x00": "extra"}


@pytest.mark.slow
def test_deletes_are_withheld(avro_relay, kafka, new_topic):
    """In each case key 1 has gone, and row 9 has come, with no record."""
    relay = avro_relay
    relay.sql("CREATE EXTENSION citext")
    other_server = {"pglsn-id": "0" * 47}

    def misplace(table, topic):
        (one,) = [each for each in kafka.read_all(topic) if each.key == b'{"id":1}']
        producer = kafka.producer()
        producer.produce(topic, one.value, one.key, 1 - one.partition, headers=one.headers)
        producer.flush()

    def share(table, topic):
        relay.sql(f"CREATE TABLE {table}_b (id int PRIMARY KEY); INSERT INTO {table}_b VALUES (5)")
        capture(relay, f"{table}_b", topic=topic)
        relay.wait_snapshots()

    def share_and_end(table, topic):
        share(table, topic)
        relay.sql(f"SELECT pglsn_kafka.drop_capture('{table}_b')")

    def copy(table, topic, **options):
        produce(kafka, topic, ('{"id":5}', kafka.read_all(topic)[0].value), **options)

    def run(statement):
        return lambda table, topic: relay.sql(statement.format(table))

    cases = [
        ("table public.t0_b writes", "int", {}, share),
        ("another table", "int", {}, share_and_end),
        ("another producer", "int", {}, copy),
        (
            "another server",
            "int",
            {},
            lambda table, topic: copy(table, topic, headers=other_server),
        ),
        ("skipped.operations", "int", {"options": '{"skipped.operations": "d"}'}, run("SELECT")),
        ("another partition", "int", {}, misplace),
        ("key has changed", "int", {}, run("ALTER TABLE {} RENAME id TO di")),
        ("key has changed", "numeric(8,2)", {}, run("ALTER TABLE {} ALTER id TYPE numeric(9,4)")),
        ("key has changed", "int", {"format": "avro"}, run("ALTER TABLE {} ALTER id TYPE bigint")),
        (
            "another spelling",
            "numeric",
            {"options": '{"decimal.handling.mode": "string"}'},
            run("SELECT pglsn_kafka.suppress(); UPDATE {} SET id = 2.0 WHERE id = 2"),
        ),
    ]
    for number, (reason, type, arguments, cause) in enumerate(cases):
        table, topic = f"t{number}", kafka.create_topic(new_topic(), 2 if cause is misplace else 1)
        relay.sql(f"CREATE TABLE {table} (id {type} PRIMARY KEY)")
        capture(relay, table, topic=topic, snapshot=False, **arguments)
        relay.sql(f"INSERT INTO {table} VALUES (1), (2)")
        unsent(relay, f"DELETE FROM {table} WHERE id = 1; INSERT INTO {table} VALUES (9)")
        relay.flush()
        cause(table, topic)
        before = len(kafka.read_all(topic))

        count, (warning,) = repair(relay, table)
        records = kafka.read_all(topic)
        assert reason in warning, (number, warning)
        assert len(records) - before == count > 0 and all(each.value for each in records), reason
        assert state(relay, table)["state"] == "stale" and reason in state(relay, table)["reason"]
        assert set(verify(relay, table).values()) == {"extra"}, reason


def test_equal_records_with_former_key_bytes_keep_the_mark(avro_relay, kafka, topic):
    relay = avro_relay
    kafka.create_topic(topic)
    relay.sql("CREATE TABLE orders (id int PRIMARY KEY)")
    capture(relay, format="avro", snapshot=False)
    relay.sql("INSERT INTO orders VALUES (1)")
    relay.flush()
    relay.sql("ALTER TABLE orders ALTER id TYPE bigint")

    assert repair(relay, "orders") == (0, [])
    assert state(relay, "orders")["state"] == "stale"


def test_a_repair_undoes_no_later_change(relay, kafka, topic):
    kafka.create_topic(topic)
    relay.sql("CREATE TABLE was (id numeric PRIMARY KEY, n int)")
    capture(relay, "was", snapshot=False)
    relay.sql("INSERT INTO was SELECT g, 0 FROM generate_series(1, 5) g")
    relay.sql("ALTER TABLE was RENAME TO orders")
    unsent(relay, "DELETE FROM orders WHERE id <= 3; UPDATE orders SET n = 1")
    with relay.connect() as session, session.transaction():
        assert session.execute("SELECT pglsn_kafka.repair('orders')").fetchone() == (5,)
        relay.sql("""INSERT INTO orders VALUES (1, 2), (2.00, 2); DELETE FROM orders WHERE id = 4;
                     UPDATE orders SET n = 2 WHERE id = 5""")
        relay.pause()
    relay.server.stop("immediate")
    relay.server.start()
    relay.resume()
    relay.flush()

    rows = {each.key: each.value for each in kafka.read_all(topic)}
    assert [value and json.loads(value)["after"]["n"] for value in rows.values()] == [
        2,
        2,
        None,
        None,
        2,
    ]
    deleted = {each.key for each in kafka.read_all(topic) if each.value is None}
    assert deleted == set(list(rows)[2:4])
    assert state(relay)["state"] == "streaming"


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, EXACTLY_ONCE], ids=["at_least_once", "exactly_once"])
def test_writes_beside_it_are_no_difference(make_postgres, kafka, topic, settings):
    kafka.create_topic(topic, 4, COMPACTED)
    relay = Relay(
        make_postgres({"work_mem": "64kB", "log_temp_files": 0, **settings}), topic=topic
    ).create()
    relay.sql(f"{ORDERS}; INSERT INTO orders (id) SELECT generate_series(1, 3000)")
    capture(relay)
    is_over = threading.Event()

    def write(seed):
        chance = random.Random(seed)
        with relay.connect() as session:
            session.execute("SET synchronous_commit = off")
            while not is_over.wait(0.001):
                ids = f"generate_series({chance.randrange(seed, 1900, 2)}, 2000, 200)"
                session.execute(
                    chance.choice(
                        [
                            f"DELETE FROM orders WHERE id = ANY (ARRAY(SELECT {ids}))",
                            f"INSERT INTO orders SELECT {ids} ON CONFLICT (id) "
                            "DO UPDATE SET n = random() * 1e6",
                        ]
                    )
                )

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, seed) for seed in (0, 1)]
        try:
            for level in ("read committed", "repeatable read", "serializable"):
                found = relay.sql(f"""SET TRANSACTION ISOLATION LEVEL {level}; TABLE orders LIMIT 1;
                                      SELECT * FROM pglsn_kafka.verify('orders')""")
                assert found == []
            unsent(relay, "DELETE FROM orders WHERE id > 2500")
            assert by_id(verify(relay)) == dict.fromkeys(range(2501, 3001), "extra")
            assert repair(relay) == (500, [])
        finally:
            is_over.set()
    assert [each.result() for each in writers] == [None, None]
    assert "temporary file" in relay.server.log()
    assert_topic_is_table(relay, kafka)


@pytest.mark.slow
def test_a_large_repair_goes_in_several_jobs_and_tells_its_progress(relay, kafka, topic):
    kafka.create_topic(topic)
    relay.sql(f"{ORDERS}; ALTER TABLE orders REPLICA IDENTITY FULL")
    relay.sql("INSERT INTO orders (id) SELECT generate_series(1, 101000)")
    capture(relay, snapshot=False, envelope="flat", filter="100 / (id - 1) < 1 AND id <= 26100")
    notices = []
    with relay.connect() as session:
        session.add_notice_handler(lambda notice: notices.append(notice.message_primary))
        assert session.execute("SELECT pglsn_kafka.repair('orders')").fetchone() == (26000,)
    relay.flush()

    assert any("rows read so far" in each for each in notices)
    assert [(job["scope"], job["state"]) for job in relay.snapshots()] == [("repair", "done")] * 2
    assert len(kafka.read_all(topic)) == 25999
    assert ["division by zero" in letter["error"] for letter in relay.dead_letters()] == [True]


def test_calls_that_are_refused(relay, kafka, topic):
    relay.sql(f"{ORDERS}; INSERT INTO orders VALUES (1); CREATE TABLE loose (id int, n int)")
    relay.sql("ALTER TABLE loose REPLICA IDENTITY FULL")
    capture(relay, snapshot=False)
    capture(relay, "loose", topic=f"{topic}-b", key_columns="{n}", snapshot=False)
    call = "SELECT pglsn_kafka.verify('orders')"

    assert relay.sql("SET TRANSACTION READ ONLY; SELECT * FROM pglsn_kafka.verify('orders')") == [
        ('{"id":1}', "missing")
    ]
    assert topic not in kafka.topics() and not state(relay)["verified_at"]
    for query, sqlstate, words in [
        ("SELECT pglsn_kafka.verify('loose')", "55000", "no unique key"),
        ("SELECT pglsn_kafka.repair('queue.events')", "42704", "no capture"),
        ("SET TRANSACTION READ ONLY; SELECT pglsn_kafka.repair('orders')", "25006", "read-only"),
        (f"DELETE FROM orders; {call}", "25001", "changed it"),
        (f"SELECT pglsn_kafka.snapshot('orders'); {call}", "25001", "started a snapshot"),
    ]:
        found = error_of(relay, query)
        assert found[0] == sqlstate and words in found[1], found
    relay.pause()
    assert "while the relay is paused" in error_of(relay, call)[1]


@pytest.mark.slow
def test_waiting_cancelling_and_a_migration(relay, kafka, topic):
    kafka.create_topic(topic)
    relay.sql(f"""{ORDERS} PARTITION BY RANGE (id); CREATE TABLE part PARTITION OF orders DEFAULT;
                  INSERT INTO orders VALUES (1)""")
    capture(relay)
    relay.wait_snapshots()
    call = "SELECT pglsn_kafka.verify('orders')"

    def start_and_await_lock(pool, session):
        running = pool.submit(session.execute, call)
        query = "SELECT 1 FROM pg_locks WHERE pid = %s AND NOT granted"
        wait_until(lambda: relay.sql(query, [session.info.backend_pid]), 30)
        assert len(children(session.info.backend_pid)) == 1
        return running

    with relay.connect() as session, relay.connect() as other, ThreadPoolExecutor() as pool:
        with other.transaction():
            other.execute("LOCK part")
            running = start_and_await_lock(pool, session)
            session.cancel()
            assert running.exception(5).sqlstate == "57014"
            assert children(session.info.backend_pid) == []
            running = start_and_await_lock(pool, session)
            other.execute("UPDATE pglsn_kafka.captures SET columns = '{id}'")
        assert running.exception(30).sqlstate == "40001"

    relay.wait_snapshots()
    relay.set(on_error="stop")
    relay.flush()
    relay.insert("1", "not a topic")
    assert "while the relay is blocked" in error_of(relay, call)[1]


def test_a_role_learns_nothing_of_what_it_may_not_read(relay, kafka, topic):
    kafka.create_topic(topic)
    relay.sql(f"{ORDERS}; INSERT INTO orders VALUES (1), (2)")
    capture(relay)
    relay.wait_snapshots()
    relay.sql("""CREATE ROLE app LOGIN; GRANT CREATE ON SCHEMA public TO app;
                 GRANT EXECUTE ON FUNCTION pglsn_kafka.verify, pglsn_kafka.repair,
                     pglsn_kafka.capture TO app""")

    def assert_denied(table):
        for function in ("verify", "repair"):
            assert (
                error_of(relay, f"SELECT pglsn_kafka.{function}('{table}')", user="app")[0]
                == "42501"
            )

    assert_denied("orders")
    relay.sql("CREATE TABLE own (id int PRIMARY KEY); INSERT INTO own VALUES (1)", user="app")
    for envelope in ("debezium", "flat"):
        relay.sql(
            capture_call(relay, "own", envelope=envelope, snapshot=False),
            user="app",
        )
        assert_denied("own")
    assert by_id(verify(relay, "own")) == {1: "different", 2: "extra"}

    relay.sql("GRANT SELECT ON orders TO app; ALTER TABLE orders ENABLE ROW LEVEL SECURITY")
    assert_denied("orders")
    relay.sql("ALTER TABLE orders DISABLE ROW LEVEL SECURITY")
    unsent(relay, "DELETE FROM orders WHERE id = 2")
    assert by_id(verify(relay, user="app")) == {2: "extra"}


@pytest.mark.slow
def test_read_on_the_topic_is_needed_and_none_on_a_group(make_postgres, strict_kafka, deny, topic):
    relay = Relay(
        make_postgres({"pglsn_kafka.brokers": strict_kafka.bootstrap}), topic=topic
    ).create()
    relay.sql(f"{ORDERS}; INSERT INTO orders VALUES (1)")
    capture(relay)
    deny(ResourceType.GROUP, "*", AclOperation.ALL)
    assert verify(relay) == {}

    deny(ResourceType.TOPIC, topic, AclOperation.READ)

    def refusal():
        try:
            return verify(relay)
        except psycopg.errors.InsufficientPrivilege as error:
            return str(error)

    assert "need the ACL Read on the topic" in wait_until(refusal, 30)
