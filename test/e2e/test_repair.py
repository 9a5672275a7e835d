"""A delete by a repair or a retry removes no live row, whatever has changed since the call."""

import json

import pytest
from capturing import capture
from confluent_kafka.admin import NewPartitions

from harness import wait_until


def state(relay, table):
    query = "SELECT state FROM pglsn_kafka.capture_stats WHERE source = %s"
    return relay.sql(query, [f"public.{table}"])[0][0]


@pytest.mark.slow
def test_a_migration_after_the_call_withholds_the_deletes(relay, kafka, new_topic):
    """The first key is extra. After the migration, its delete would have a live row's key."""
    times = ("2024-01-01 00:00:00.0004", "2024-01-01 00:00:00")
    cases = [
        ("timestamp", times, "ALTER TABLE {t} ALTER id TYPE timestamp(3)", "stale"),
        ("int", (1, 2), "SELECT pglsn_kafka.capture('{t}_b', '{topic}')", "stale"),
        ("int", (1, 2), "SELECT pglsn_kafka.capture('{t}', '{other}')", "streaming"),
        (
            "int",
            (1, 2),
            """SELECT pglsn_kafka.capture('{t}', '{topic}', snapshot => false,
                                          options => '{{"skipped.operations": "d"}}')""",
            "stale",
        ),
    ]
    for number, (type, (extra, live), migration, outcome) in enumerate(cases):
        table, topic, other = f"t{number}", *(kafka.create_topic(new_topic()) for _ in range(2))
        relay.sql(f"""CREATE TABLE {table} (id {type} PRIMARY KEY);
                      CREATE TABLE {table}_b (LIKE {table} INCLUDING ALL);
                      INSERT INTO {table}_b VALUES ('{extra}')""")
        capture(relay, table, topic=topic, snapshot=False)
        relay.sql(f"INSERT INTO {table} VALUES ('{extra}'), ('{live}')")
        relay.sql(f"SELECT pglsn_kafka.suppress(); DELETE FROM {table} WHERE id = '{extra}'")
        with relay.connect() as session, session.transaction():
            assert session.execute(f"SELECT pglsn_kafka.repair('{table}')").fetchone() == (1,)
            relay.sql(migration.format(t=table, topic=topic, other=other))
        relay.wait_snapshots()
        relay.flush()

        assert all(each.value for each in kafka.read_all(topic) + kafka.read_all(other)), migration
        assert state(relay, table) == outcome, migration


def test_a_retried_delete_spares_the_row_that_has_its_key_now(relay, kafka, topic):
    kafka.create_topic(topic, config={"max.message.bytes": 10_000})
    relay.sql("CREATE TABLE orders (id timestamp PRIMARY KEY, note text)")
    capture(relay, snapshot=False)
    relay.sql("""INSERT INTO orders VALUES ('2024-01-01 00:00:00.0004',
                     (SELECT string_agg(md5(g::text), '') FROM generate_series(1, 2000) g))""")
    relay.flush()
    assert len(relay.dead_letters()) == 1
    relay.sql("UPDATE orders SET note = 'short'")
    relay.sql("ALTER TABLE orders ALTER id TYPE timestamp(3)")
    relay.sql("SELECT pglsn_kafka.retry_dead_letters()")
    relay.flush()

    last = kafka.read_all(topic)[-1]
    assert json.loads(last.key) == {"id": 1704067200000}
    assert last.value and json.loads(last.value)["after"]["note"] == "short"


def test_a_row_that_stays_in_a_former_partition_keeps_the_table_stale(relay, kafka, topic):
    kafka.create_topic(topic)
    relay.sql("CREATE TABLE orders (id int PRIMARY KEY, n int)")
    capture(relay, snapshot=False)
    relay.sql("INSERT INTO orders SELECT generate_series(1, 8), 0")
    relay.sql("SELECT pglsn_kafka.suppress(); UPDATE orders SET n = 1")
    relay.flush()
    admin = kafka.admin()
    admin.create_partitions([NewPartitions(topic, 16)])[topic].result()
    wait_until(lambda: len(admin.list_topics(topic).topics[topic].partitions) == 16, 30)

    assert relay.sql("SELECT pglsn_kafka.repair('orders')") == [(8,)]
    relay.flush()
    assert state(relay, "orders") == "stale"


@pytest.mark.slow
def test_equal_records_in_a_former_partition_keep_the_mark(relay, kafka, topic):
    kafka.create_topic(topic)
    relay.sql("CREATE TABLE orders (id int PRIMARY KEY)")
    capture(relay, snapshot=False)
    relay.sql("INSERT INTO orders SELECT generate_series(1, 8)")
    relay.flush()
    counted = "SELECT count(*) FROM pglsn_kafka.topic_extents"
    wait_until(lambda: relay.value(counted), 30, "the topic's partitions to be counted")
    admin = kafka.admin()
    admin.create_partitions([NewPartitions(topic, 16)])[topic].result()
    wait_until(lambda: state(relay, "orders") == "stale", 30, "the mark")

    assert relay.sql("SELECT pglsn_kafka.repair('orders')") == [(0,)]
    assert "gained partitions" in relay.value("SELECT reason FROM pglsn_kafka.capture_stats")
    relay.sql("SELECT pglsn_kafka.accept_stale('orders')")
    relay.sql("SELECT pglsn_kafka.repair('orders')")
    assert state(relay, "orders") == "streaming"
    relay.sql("TRUNCATE orders")
    relay.flush()
    assert "to a new topic" in relay.value("SELECT reason FROM pglsn_kafka.capture_stats")


def test_a_retry_deletes_no_key_that_a_live_row_has_in_another_spelling(relay, kafka, topic):
    kafka.create_topic(topic, config={"max.message.bytes": 10_000})
    relay.sql("CREATE EXTENSION citext; CREATE TABLE orders (id citext PRIMARY KEY, note text)")
    capture(relay, snapshot=False)
    relay.sql("""INSERT INTO orders SELECT 'Bob', string_agg(md5(g::text), '')
                 FROM generate_series(1, 2000) g""")
    relay.sql("UPDATE orders SET id = 'bob', note = 'short'")
    relay.flush()
    before = len(kafka.read_all(topic))
    assert relay.value("SELECT pglsn_kafka.retry_dead_letters()") == 1
    relay.flush()

    sent = [(each.key, bool(each.value)) for each in kafka.read_all(topic)[before:]]
    assert sent == [(b'{"id":"bob"}', True)]
    assert state(relay, "orders") == "stale"
    assert relay.sql("SELECT pglsn_kafka.repair('orders')") == [(0,)]
    assert state(relay, "orders") == "streaming"


def test_an_owners_code_does_not_run_with_the_callers_rights(relay, kafka, topic):
    kafka.create_topic(topic)
    relay.sql("CREATE ROLE app LOGIN; GRANT CREATE ON SCHEMA public TO app")
    relay.sql(
        """CREATE FUNCTION is_app() RETURNS bool LANGUAGE plpgsql AS $$ BEGIN
               ASSERT current_user = 'app';
               RETURN true;
           END $$;
           CREATE DOMAIN mood AS text CHECK (is_app());
           CREATE TABLE orders (id mood[] PRIMARY KEY)""",
        user="app",
    )
    capture(relay, snapshot=False)
    relay.sql("INSERT INTO orders VALUES ('{sad}'), ('{glad}')", user="app")
    relay.sql("SELECT pglsn_kafka.suppress(); DELETE FROM orders WHERE id[1] = 'sad'")

    assert relay.sql("SELECT pglsn_kafka.repair('orders')") == [(1,)]
    relay.flush()
    (deleted,) = [each.key for each in kafka.read_all(topic) if not each.value]
    assert b"sad" in deleted


@pytest.mark.slow
def test_a_cast_from_text_hides_no_live_row(relay, kafka, new_topic):
    relay.sql("CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE TYPE pair AS (a int, b text)")
    cases = [("mood", "sad", "glad"), ("mood[]", "{sad}", "{glad}"), ("pair", '(1,"x y")', "(2,)")]
    for number, (type, live, other) in enumerate(cases):
        table = f"t{number}"
        topic = kafka.create_topic(new_topic(), config={"max.message.bytes": 10_000})
        relay.sql(f"""CREATE TABLE {table} (id {type} PRIMARY KEY, note text);
                      CREATE FUNCTION to_{table}(text) RETURNS {type} RETURN '{other}'::{type};
                      CREATE CAST (text AS {type}) WITH FUNCTION to_{table}""")
        capture(relay, table, topic=topic, snapshot=False)
        relay.sql(f"""INSERT INTO {table} SELECT '{live}', string_agg(md5(g::text), '')
                      FROM generate_series(1, 2000) g""")
        relay.sql(f"UPDATE {table} SET note = 'short'")
        relay.flush()
        assert len(relay.dead_letters()) == 1
        relay.sql("SELECT pglsn_kafka.retry_dead_letters()")
        relay.flush()

        last = kafka.read_all(topic)[-1]
        assert last.value and json.loads(last.value)["op"] == "r", type


@pytest.mark.slow
def test_a_row_that_comes_after_the_look_up_withholds_an_equal_keys_delete(relay, kafka, new_topic):
    """The trigger counts the chunks, and holds the worker between a look-up and its mark."""
    relay.sql("""CREATE EXTENSION citext; CREATE SEQUENCE chunks;
        CREATE COLLATION folded (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0
            AS $$ BEGIN
                PERFORM nextval('public.chunks'), pg_advisory_xact_lock(1);
                RETURN NEW;
            END $$;
        CREATE TRIGGER hold BEFORE INSERT ON pglsn_kafka.snapshot_chunks
            FOR EACH ROW EXECUTE FUNCTION hold();
        ALTER TABLE pglsn_kafka.snapshot_chunks ENABLE ALWAYS TRIGGER hold""")
    waits = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
    cases = [
        ("citext", "Bob", "bob", True),
        ("text COLLATE folded", "Bob", "bob", True),
        ("text", "Bob", "bob", False),
        ("bigint", 1, 2**32, False),  # these two have one hash
    ]
    for number, (type, extra, written, is_equal) in enumerate(cases):
        table, topic = f"t{number}", kafka.create_topic(new_topic())
        relay.sql(f"CREATE TABLE {table} (id {type} PRIMARY KEY)")
        capture(relay, table, topic=topic, snapshot=False)
        relay.sql(f"INSERT INTO {table} VALUES ('{extra}'); SELECT setval('chunks', 1, false)")
        relay.sql(f"SELECT pglsn_kafka.suppress(); DELETE FROM {table}")
        with relay.connect() as gate, gate.transaction():
            gate.execute("SELECT pg_advisory_xact_lock(1)")
            assert relay.sql(f"SELECT pglsn_kafka.repair('{table}')") == [(1,)]
            wait_until(lambda: relay.value(waits), 20, "the worker at its mark")
            relay.sql(f"INSERT INTO {table} VALUES ('{written}')")
        relay.wait_snapshots()
        relay.flush()

        deleted = [json.loads(each.key) for each in kafka.read_all(topic) if not each.value]
        assert deleted == ([] if is_equal else [{"id": extra}]), type
        assert is_equal or relay.value("SELECT last_value FROM chunks") == 1, type
        assert state(relay, table) == ("stale" if is_equal else "streaming"), type


def test_an_outboxs_record_is_not_taken_for_a_flat_row(relay, kafka, topic):
    kafka.create_topic(topic)
    relay.sql("CREATE TABLE orders (id int PRIMARY KEY, n int)")
    capture(relay, envelope="flat", snapshot=False)
    relay.sql("CREATE TABLE outbox (topic text, key text, payload text)")
    relay.sql("SELECT pglsn_kafka.add_route('outbox', key_column => 'key')")
    relay.sql("INSERT INTO outbox VALUES (%s, %s, %s)", [topic, '{"id":5}', '{"id":5,"paid":true}'])

    assert relay.sql("SELECT pglsn_kafka.repair('orders')") == [(0,)]
    assert state(relay, "orders") == "stale"
