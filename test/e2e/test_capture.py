"""Captured tables: their records, arguments, dead letters and privileges.

`make compare` holds the records against Debezium's.
"""

import json

import pytest
from capturing import (
    EXACTLY_ONCE,
    LONG_TEXT,
    ORDERS,
    TOAST,
    assert_topic_is_table,
    brief,
    capture,
    capture_call,
    changes,
    records_of,
)
from observe import NO_AUTO_CREATE, findings, first_deliveries, notices, own_headers, refusal

from harness import Relay, wait_until


@pytest.mark.parametrize("settings", [{}, EXACTLY_ONCE], ids=["at_least_once", "exactly_once"])
def test_changes_keep_their_order_among_outbox_events(make_postgres, kafka, topic, settings):
    relay = Relay(make_postgres(settings), topic=topic).create()
    relay.sql(ORDERS)
    capture(relay, snapshot=False)
    relay.sql(f"""INSERT INTO orders VALUES (1, 'new', 5);
                  INSERT INTO queue.events (topic, payload) VALUES ('{topic}', '"between"');
                  UPDATE queue.events SET payload = NULL; DELETE FROM queue.events;
                  UPDATE orders SET n = NULL; UPDATE orders SET id = 2; DELETE FROM orders""")
    with relay.connect() as session, session.transaction(force_rollback=True):
        session.execute("INSERT INTO orders VALUES (3)")

    records = records_of(relay, kafka)
    assert [record.id for record in records] == sorted({record.id for record in records})
    assert records.pop(1).value == b'"between"'
    assert [brief(record) for record in records] == [
        ("c", (1,), (1, "new", 5)),
        ("u", (1,), (1, "new", None)),
        *[("d", (1,), None), (1,), ("c", (2,), (2, "new", None))],
        *[("d", (2,), None), (2,)],
    ]
    assert own_headers(records[3]) == [("__debezium.newkey", b'{"id":2}')]
    source = json.loads(records[0].value)["source"]
    commit, row = (int(part, 16) for part in records[0].id.split("-")[1:3])
    assert (source["lsn"], source["sequence"]) == (row, f'["{commit}","{row}"]')
    assert source["ts_ms"] == records[0].timestamp


@pytest.mark.both_decoders
def test_a_repeat_is_the_same_record_with_either_decoder(relay, kafka, new_topic):
    relay.sql("""CREATE DOMAIN flag AS bool; CREATE DOMAIN blob AS bytea;
                 CREATE TABLE orders (f flag, b blob, long text, n numeric, PRIMARY KEY (f, b))""")
    capture(relay, snapshot=False, options='{"unavailable.value.mode": "placeholder"}')
    relay.flush()
    relay.pause()
    data = relay.server.data
    position = {
        file: file.read_bytes()
        for file in (*data.glob("pg_replslot/*/state"), *data.glob("pglsn_kafka/*"))
    }
    relay.sql(f"""INSERT INTO orders VALUES (true, 'a', {LONG_TEXT}, 1.50);
                  UPDATE orders SET n = 2; UPDATE orders SET f = false""")
    relay.sql(
        "ALTER TABLE orders REPLICA IDENTITY FULL; UPDATE orders SET n = 3; DELETE FROM orders"
    )
    relay.resume()
    first = records_of(relay, kafka)

    other = {"native": "wal2json", "wal2json": "native"}[relay.stats()["decoder"]]
    relay.pause()
    relay.server.stop()
    for file, content in position.items():
        file.write_bytes(content)
    relay.server.start()
    # Those files make it a restored disk, which the old position topic would give away.
    relay.set(position_topic=new_topic())
    relay.sql("SELECT pglsn_kafka.switch_decoder(%s)", [other])
    relay.resume()
    records = records_of(relay, kafka)
    assert len(records) == 2 * len(first) == 16
    assert first_deliveries(records) == first
    rows = [json.loads(record.value)["after"] for record in first if record.value]
    assert [row and row["long"] == TOAST for row in rows] == [False, True, None, True, False, None]


@pytest.mark.settings({"pglsn_kafka.new_topics": "partitions=2", **NO_AUTO_CREATE})
def test_default_topics_are_named_after_the_prefix_and_compacted(relay, kafka, topic):
    relay.set(topic_prefix=topic)
    relay.sql("""CREATE TABLE "Tab é" (id int PRIMARY KEY); CREATE TABLE log (n int);
                 ALTER TABLE log REPLICA IDENTITY FULL""")
    told = notices(relay, """SELECT pglsn_kafka.capture('"Tab é"'), pglsn_kafka.capture('log')""")
    assert "public.log has no key" in told
    assert "is created with its first record" in findings(relay, "capture_topics", "ok")
    relay.sql('INSERT INTO "Tab é" VALUES (1); INSERT INTO log VALUES (1); DELETE FROM log')
    relay.emit()

    keyed, keyless = f"{topic}.public.Tab__", f"{topic}.public.log"
    assert json.loads(records_of(relay, kafka, keyed)[0].value)["source"]["name"] == topic
    policies = [kafka.topic_config(each)["cleanup.policy"] for each in (keyed, keyless, topic)]
    assert policies == ["compact", "delete", "delete"]
    assert not findings(relay, "capture_topics", "warning")

    kafka.alter_topic(keyed, {"cleanup.policy": "delete"})
    kafka.alter_topic(keyless, {"cleanup.policy": "compact"})
    assert "is not compacted" in findings(relay, "capture_topics", "warning")
    assert "refuses its records" in findings(relay, "capture_topics", "error")
    assert refusal(relay, "ALTER SYSTEM SET pglsn_kafka.topic_prefix = 'a b'").sqlstate == "22023"


def test_a_row_that_enters_or_leaves_the_filter_is_created_or_deleted(relay, kafka):
    relay.sql("""CREATE TYPE stage AS ENUM ('draft', 'open', 'paid');
                 CREATE TABLE orders (id int PRIMARY KEY, stage stage, secret int, n int);
                 INSERT INTO orders VALUES (1, 'open', 1, 0), (2, 'draft', 1, 0)""")
    arguments = {"filter": "stage IN ('open', 'paid') AND 10 / secret > 0", "columns": "{id,n}"}
    assert "REPLICA IDENTITY FULL" in refusal(relay, capture_call(relay, **arguments)).text
    relay.sql("ALTER TABLE orders REPLICA IDENTITY FULL")
    capture(relay, **arguments)
    relay.wait_snapshots()
    assert relay.snapshots()[0]["rows_sent"] == 1
    relay.sql("""UPDATE orders SET n = 1; UPDATE orders SET stage = 'paid' WHERE id = 2;
                 UPDATE orders SET stage = NULL WHERE id = 1; DELETE FROM orders WHERE id = 1;
                 INSERT INTO orders VALUES (3, 'draft', 1, 0), (4, 'open', 0, 7)""")
    assert changes(relay, kafka) == [
        *[("r", (1,), (1, 0)), ("u", (1,), (1, 1)), ("c", (2,), (2, 1)), ("d", (1,), None), (1,)],
    ]

    (letter,) = relay.dead_letters()
    assert "filter failed on the row: division by zero" in letter["error"]
    assert "secret" not in repr(letter)
    assert "open" not in repr(letter)
    relay.sql("SELECT pglsn_kafka.suppress(); UPDATE orders SET secret = 1 WHERE id = 4")
    relay.sql("SELECT pglsn_kafka.retry_dead_letters()")
    assert changes(relay, kafka)[5:] == [("r", (4,), (4, 7))]


def test_bad_arguments_are_refused_with_the_fix(relay):
    relay.sql(f"""{ORDERS}; CREATE TABLE bare (n int); CREATE VIEW seen AS TABLE orders;
                  CREATE UNLOGGED TABLE fleeting (id int PRIMARY KEY);
                  CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE);
                  CREATE FUNCTION mine(int) RETURNS bool IMMUTABLE RETURN true""")
    for arguments, sqlstate, text in [
        ({"table": "bare"}, "55000", "ALTER TABLE public.bare REPLICA IDENTITY FULL"),
        ({"table": "deferred"}, "55000", "is deferrable"),
        ({"table": "fleeting"}, "55000", "SET LOGGED"),
        ({"table": "seen"}, "42809", "cannot be captured"),
        ({"table": "pglsn_kafka.dead_letters"}, "42809", "cannot be captured"),
        ({"topic": "a b"}, "22023", "invalid topic"),
        ({"format": "xml"}, "22023", "json, connect_json or avro"),
        ({"envelope": "none"}, "22023", "debezium or flat"),
        ({"columns": "{id,N}"}, "42703", '"N"'),
        ({"columns": "{}"}, "22023", "empty"),
        ({"columns": "{id,NULL}"}, "22023", "no NULL"),
        ({"key_columns": "{id,id}"}, "42701", "twice"),
        ({"key_columns": "{n}"}, "55000", "not in its replica identity"),
        ({"options": '{"hstore.handling.mode": "map"}'}, "22023", '"hstore.handling.mode"'),
        ({"options": '{"skipped.operations": "c,x"}'}, "22023", 'cannot be "x"'),
        ({"options": '{"decimal.handling.mode": null}'}, "22023", "precise, double or string"),
        ({"options": '{"skipped.operations": ["c", "u"]}'}, "22023", 'such as "u,d"'),
        ({"options": '{"snapshot.mode": "never"}'}, "22023", "the argument snapshot"),
        ({"options": "[]"}, "22023", "not a JSON object"),
        ({"topic": "pglsn_kafka.positions"}, "0A000", "position_topic"),
        ({"filter": "WHERE id = 1"}, "42601", "would follow WHERE"),
        ({"filter": "id > random()"}, "0A000", "random()"),
        ({"filter": "mine(id)"}, "0A000", "mine(integer)"),
        ({"filter": "id IN (SELECT 1)"}, "0A000", "subquery"),
        ({"filter": "id"}, "42804", "boolean"),
        ({"filter": "missing = 1"}, "42703", '"missing"'),
        ({"filter": "true; DROP TABLE orders"}, "42601", "not one expression"),
        ({"filter": "true) OR (true"}, "42601", "syntax error"),
    ]:
        refused = refusal(relay, capture_call(relay, **arguments))
        assert (refused.sqlstate, text in refused.text) == (sqlstate, True), refused
    for call in ("drop_capture('orders')", "snapshot('orders')", "cancel_snapshot('orders')"):
        assert "has no capture" in refusal(relay, f"SELECT pglsn_kafka.{call}").text
    assert not relay.sql("TABLE pglsn_kafka.captures")


def test_check_names_the_risks_of_a_table(relay):
    relay.sql("""CREATE TABLE orders (id int PRIMARY KEY, code varchar(8), note text, n numeric(9,
                     2));
                 CREATE TABLE loose (a int, b int); ALTER TABLE loose REPLICA IDENTITY FULL""")
    assert not notices(relay, capture_call(relay))
    capture(relay, "loose", key_columns="{a}")
    warnings = findings(relay, "captures", "warning")
    assert "two rows of captured table public.loose can have the same key" in warnings
    assert "does not exist" in findings(relay, "capture_topics", "warning")

    relay.sql("SELECT pglsn_kafka.drop_capture('loose'), pglsn_kafka.accept_stale('orders')")
    assert findings(relay, "captures", "ok").startswith("public.orders is captured to topic")
    relay.sql("""ALTER EVENT TRIGGER pglsn_kafka_ddl_end DISABLE;
                 ALTER EVENT TRIGGER pglsn_kafka_sql_drop DISABLE""")
    relay.sql("ALTER TABLE orders DROP CONSTRAINT orders_pkey")
    assert "has lost its key" in findings(relay, "captures", "error")
    assert "DDL that went unnoticed" in findings(relay, "captures", "warning")
    relay.wait_state("blocked", "changed unnoticed")


@pytest.mark.parametrize("settings", [{}, EXACTLY_ONCE], ids=["at_least_once", "exactly_once"])
def test_a_retried_dead_letter_never_undoes_a_newer_record(make_postgres, kafka, topic, settings):
    relay = Relay(make_postgres(settings), topic=topic).create()
    kafka.create_topic(topic, config={"max.message.bytes": 3000})
    relay.sql(f"""{ORDERS}; ALTER TABLE orders ALTER status SET STORAGE PLAIN;
                  INSERT INTO orders VALUES (0, {LONG_TEXT}), (9, 'small')""")
    capture(relay)
    relay.wait_snapshots()
    relay.sql(f"INSERT INTO orders SELECT g, {LONG_TEXT} FROM generate_series(1, 4) g")
    relay.sql("""UPDATE orders SET status = 'newer' WHERE id = 1; DELETE FROM orders WHERE id = 2;
                 UPDATE orders SET id = 5, status = 'moved' WHERE id = 3""")
    relay.flush()
    letters = [letter["event_id"] for letter in relay.dead_letters()]
    assert len(letters) == 5

    kafka.alter_topic(topic, {"max.message.bytes": 100_000})
    relay.sql("ALTER TABLE orders RENAME TO purchases")
    assert relay.value("SELECT pglsn_kafka.retry_dead_letters()") == 5
    relay.flush()
    retried = [record for record in kafka.read_all(topic) if "pglsn-original-id" in record.headers]
    assert sorted({record.headers["pglsn-original-id"].decode() for record in retried}) == letters
    assert_topic_is_table(relay, kafka, "TABLE purchases")
    assert not relay.dead_letters()


@pytest.mark.parametrize("retry_first", [False, True])
def test_a_retry_does_not_take_an_old_key_for_a_new_one(relay, kafka, retry_first):
    relay.sql("CREATE TABLE orders (id int PRIMARY KEY, other int NOT NULL, n numeric NOT NULL)")
    capture(relay, snapshot=False)
    relay.sql("INSERT INTO orders VALUES (1, 2, 'NaN'), (2, 1, 0)")
    relay.flush()
    relay.pause()
    steps = [
        "ALTER TABLE orders DROP CONSTRAINT orders_pkey, ADD PRIMARY KEY (other)",
        "SELECT pglsn_kafka.retry_dead_letters()",
    ]
    for statement in reversed(steps) if retry_first else steps:
        relay.sql(statement)
    relay.resume()
    for _ in range(2):
        assert [change[:2] for change in changes(relay, kafka)] == [("c", (2,))]
        assert len(relay.dead_letters()) == 1
        relay.sql(steps[1])


def test_values_that_cannot_be_sent_make_dead_letters(relay, kafka):
    relay.sql(
        """CREATE TABLE orders (id int PRIMARY KEY, total numeric NOT NULL, grid int[],
               f float8 NOT NULL)"""
    )
    capture(relay, format="connect_json", snapshot=False)
    relay.sql(
        "INSERT INTO orders VALUES (1, 'NaN', NULL, 0), (2, 0, '{{1}}', 0), (3, 0, NULL, 'NaN')"
    )
    relay.flush()
    errors = [letter["error"] for letter in relay.dead_letters()]
    assert errors[0].startswith('column "total" is NaN or infinite')
    assert "several dimensions" in errors[1]
    assert len(errors) == 2

    relay.sql("SELECT pglsn_kafka.drop_capture('orders')")
    relay.sql("SELECT pglsn_kafka.retry_dead_letters()")
    relay.flush()
    assert ["not captured any more" in each["error"] for each in relay.dead_letters()] == [
        True
    ] * len(errors)
    capture(relay, snapshot=False, options='{"decimal.handling.mode": " String"}')
    relay.sql("SELECT pglsn_kafka.retry_dead_letters()")
    records = records_of(relay, kafka)
    assert not relay.dead_letters()
    assert len(records) == 3
    assert b'"total":"NAN"' in b"".join(record.value for record in records)
    assert b'"f":"NaN"' in b"".join(record.value for record in records)


def test_a_latin1_database_sends_utf8(postgres, kafka, topic):
    relay = Relay(postgres, "old", topic).create(encoding="LATIN1")
    relay.sql("""CREATE TYPE mood AS ENUM ('é');
                 CREATE TABLE orders ("clé" text PRIMARY KEY, m mood DEFAULT 'é');
                 INSERT INTO orders VALUES ('à')""")
    capture(relay, format="connect_json", envelope="flat")
    relay.wait_snapshots()
    relay.sql("INSERT INTO orders VALUES ('ü')")
    values = [json.loads(record.value) for record in records_of(relay, kafka)]
    assert [value["payload"] for value in values] == [
        {"clé": "à", "m": "é"},
        {"clé": "ü", "m": "é"},
    ]
    assert values[0]["schema"]["fields"][1]["parameters"] == {"allowed": "é"}


def test_only_who_may_read_a_table_captures_it(relay):
    relay.sql(
        f"""{ORDERS}; CREATE ROLE clerk LOGIN;
            CREATE ROLE loader LOGIN IN ROLE pg_write_all_data, pg_read_all_data"""
    )
    assert refusal(relay, capture_call(relay), user="clerk").sqlstate == "42501"
    relay.sql("GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA pglsn_kafka TO clerk")
    assert "needs SELECT" in refusal(relay, capture_call(relay), user="clerk").text
    relay.sql("GRANT SELECT ON orders TO clerk; ALTER TABLE orders ENABLE ROW LEVEL SECURITY")
    assert "row-level security" in refusal(relay, capture_call(relay), user="clerk").text
    relay.sql("ALTER TABLE orders DISABLE ROW LEVEL SECURITY")
    relay.sql(capture_call(relay), user="clerk")
    wait_until(lambda: relay.snapshots()[0]["state"] == "done")
    for statement in (
        "UPDATE pglsn_kafka.captures SET topic = 'mine'",
        "UPDATE pglsn_kafka.snapshot_jobs SET role = 10, condition = 'true', finished_at = NULL",
        "INSERT INTO pglsn_kafka.snapshot_chunks VALUES (1, 1, NULL, 0)",
    ):
        assert refusal(relay, statement, user="loader").sqlstate == "42501"


def test_deletes_from_an_outbox_without_a_key_do_not_fill_the_log(relay):
    relay.sql(f"{ORDERS}; ALTER TABLE queue.events DROP CONSTRAINT events_pkey")
    capture(relay)
    relay.emit(3)
    relay.sql("DELETE FROM queue.events")
    relay.flush()
    assert "tuple identifier" not in relay.server.log()
