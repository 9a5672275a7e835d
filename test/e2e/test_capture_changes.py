"""Migrations on captured tables."""

import json

from capturing import ORDERS, assert_topic_is_table, capture, capture_call, changes, records_of
from observe import findings, notices, refusal

from harness import Relay

PARTED = """
CREATE TABLE orders (id int, month int, n int, PRIMARY KEY (id, month)) PARTITION BY LIST (month);
CREATE TABLE first PARTITION OF orders FOR VALUES IN (1)"""


def test_columns_are_followed_through_a_backlog(relay, kafka, new_topic):
    relay.sql(f"CREATE TYPE size AS ENUM ('s'); {ORDERS}")
    capture(relay, format="connect_json", envelope="flat", snapshot=False)
    relay.pause()
    for statement in (
        "INSERT INTO orders VALUES (1, 'a', 1); ALTER TABLE orders ADD size size",
        """UPDATE orders SET size = 's'; ALTER TABLE orders RENAME n TO count;
           UPDATE orders SET count = 2""",
        "ALTER TYPE size ADD VALUE 'xs' BEFORE 's'",
        """ALTER TABLE orders ALTER count TYPE numeric(4, 1), DROP status;
           UPDATE orders SET size = 'xs'""",
        """ALTER TABLE orders RENAME TO purchases; DROP TYPE size CASCADE;
           UPDATE purchases SET count = 0""",
        "DROP TABLE purchases",
    ):
        relay.sql(statement)
    relay.resume()

    values = [json.loads(record.value) for record in records_of(relay, kafka)]
    assert [value["payload"] for value in values] == [
        {"id": 1, "status": "a", "n": 1},
        {"id": 1, "status": "a", "n": 1, "size": "s"},
        {"id": 1, "status": "a", "count": 2, "size": "s"},
        {"id": 1, "count": "FA==", "size": "xs"},
        {"id": 1, "count": "AA=="},
    ]
    assert [value["schema"]["fields"][-1]["parameters"] for value in values[2:4]] == [
        {"allowed": "s"},
        {"allowed": "xs,s"},
    ]
    assert not relay.sql("TABLE pglsn_kafka.captures")


def test_arguments_follow_renames_and_an_unlisted_column_stays_out(relay, kafka, topic):
    relay.set(topic_prefix=topic)
    relay.sql("""CREATE SCHEMA a; CREATE TYPE stage AS ENUM ('open', 'shut');
                 CREATE TABLE a.t (code text NOT NULL UNIQUE, stage stage, n int, gone int,
                     secret text);
                 ALTER TABLE a.t REPLICA IDENTITY FULL""")
    relay.sql("""SELECT pglsn_kafka.capture('a.t', columns => '{code,n,gone}', snapshot => false,
                                            filter => $$t.stage = 'open' AND n > 0$$)""")
    assert "stays captured to topic" in notices(relay, "ALTER SCHEMA a RENAME TO b")
    assert "get other keys" in notices(relay, "ALTER TABLE b.t RENAME code TO id")
    relay.sql("""ALTER TABLE b.t RENAME n TO "N n"; ALTER TABLE b.t RENAME stage TO n;
                 ALTER TYPE stage RENAME TO phase; ALTER TYPE phase RENAME VALUE 'shut' TO 'closed';
                 ALTER TABLE b.t DROP gone, ADD later text DEFAULT 'x', ALTER "N n" TYPE bigint;
                 INSERT INTO b.t VALUES ('a', 'open', 1), ('b', 'closed', 1), ('c', 'open', 0)""")
    assert "tells it from" in refusal(relay, "ALTER TYPE phase RENAME VALUE 'open' TO 'ajar'").text
    assert "its capture's filter" in refusal(relay, "ALTER TABLE b.t DROP n").text
    assert "its capture's key" in refusal(relay, "ALTER TABLE b.t DROP id").text
    assert refusal(relay, """ALTER TABLE b.t ALTER "N n" TYPE text""").sqlstate == "42883"

    (record,) = records_of(relay, kafka, f"{topic}.a.t")
    assert (record.key, json.loads(record.value)["after"]) == (b'{"id":"a"}', {"id": "a", "N n": 1})


def test_what_would_break_a_capture_is_refused_and_the_rest_is_told(relay, kafka):
    relay.sql(f"""{ORDERS}; CREATE TABLE indexed (id int NOT NULL);
                  CREATE UNIQUE INDEX identity ON indexed (id);
                  ALTER TABLE indexed REPLICA IDENTITY USING INDEX identity""")
    capture(relay, snapshot=False)
    capture(relay, "indexed", snapshot=False)
    for statement, text in [
        ("ALTER TABLE orders DROP CONSTRAINT orders_pkey", "cannot lose its key"),
        (
            "SET check_function_bodies = off; ALTER TABLE orders REPLICA IDENTITY NOTHING",
            "no replica identity",
        ),
        ("ALTER TABLE orders DROP id", "cannot lose its key"),
        ("ALTER TABLE orders SET UNLOGGED", "unlogged"),
        ("DROP INDEX identity", "cannot lose its key"),
        ("DROP INDEX CONCURRENTLY identity", "replica identity"),
    ]:
        refused = refusal(relay, statement)
        assert text in refused.text, refused
        assert "drop_capture()" in refused.text
    for statement, text in [
        (
            "ALTER TABLE orders DROP CONSTRAINT orders_pkey, ADD PRIMARY KEY (id, status)",
            "get other keys",
        ),
        (
            """UPDATE pglsn_kafka.captures SET columns = '{id,n}' WHERE source::text = 'orders';
               ALTER TABLE orders DROP n""",
            "a column that takes its name is not sent",
        ),
        ("SELECT pglsn_kafka.capture('orders', snapshot => false)", "has lost its topic "),
        ("DROP TABLE orders", "ends with it"),
    ]:
        assert text in notices(relay, statement), statement
    for statement in (
        "ALTER TABLE indexed ALTER id TYPE bigint, ADD note text",
        "REINDEX INDEX CONCURRENTLY identity",
        "VACUUM FULL indexed",
    ):
        assert not notices(relay, statement)

    relay.sql("INSERT INTO indexed VALUES (1); DELETE FROM indexed; TRUNCATE indexed")
    relay.sql("SELECT pglsn_kafka.drop_capture('indexed')")
    relay.sql("INSERT INTO indexed VALUES (2); DROP INDEX identity")
    assert changes(relay, kafka) == [("c", (1,), (1, None)), ("d", (1,), None), (1,)]


def test_a_table_is_swapped_for_its_copy(relay, kafka, topic):
    relay.set(topic_prefix=topic)
    relay.sql(f"{ORDERS}; SELECT pglsn_kafka.capture('orders', snapshot => false)")
    relay.sql("INSERT INTO orders VALUES (1); CREATE TABLE copy (LIKE orders INCLUDING ALL)")
    assert "takes its old name is not captured" in notices(
        relay, "ALTER TABLE orders RENAME TO old; ALTER TABLE copy RENAME TO orders"
    )
    assert "public.orders is not captured" in findings(relay, "captures", "warning")
    assert "shares topic" in notices(
        relay, "SELECT pglsn_kafka.capture('orders', snapshot => false)"
    )
    assert "shares topic" in findings(relay, "captures", "warning")
    assert "takes its old name" in notices(relay, "ALTER TABLE old RENAME TO older")
    relay.sql("SELECT pglsn_kafka.drop_capture('older'); ALTER TABLE orders REPLICA IDENTITY FULL")
    assert "records of another capture" in findings(relay, "captures", "warning")
    relay.sql("SELECT pglsn_kafka.accept_stale('orders')")
    assert not findings(relay, "captures", "warning")
    relay.sql("INSERT INTO older VALUES (2); INSERT INTO orders VALUES (3)")
    assert [key for _, key, _ in changes(relay, kafka, f"{topic}.public.orders")] == [(1,), (3,)]


def test_partitions_come_and_go(relay, kafka):
    relay.sql(f"{PARTED}; INSERT INTO orders VALUES (1, 1, 0)")
    relay.sql("ALTER TABLE orders REPLICA IDENTITY FULL; ALTER TABLE first REPLICA IDENTITY FULL")
    capture(relay, filter="n >= 0", options='{"skipped.operations": "none"}')
    assert "a partition of" in refusal(relay, capture_call(relay, "first")).text
    assert "REPLICA IDENTITY FULL" in notices(
        relay, "CREATE TABLE second PARTITION OF orders FOR VALUES IN (2)"
    )
    relay.sql("""CREATE SCHEMA elsewhere;
                 CREATE TABLE elsewhere.third (gone int, n int, month int NOT NULL,
                     id int NOT NULL);
                 ALTER TABLE elsewhere.third DROP gone;
                 INSERT INTO elsewhere.third VALUES (5, 3, 3)""")
    assert "sent by a snapshot" in notices(
        relay, "ALTER TABLE orders ATTACH PARTITION elsewhere.third FOR VALUES IN (3)"
    )
    relay.sql(
        """INSERT INTO orders VALUES (2, 2, 0), (4, 3, 0);
           UPDATE orders SET month = 2, n = 1 WHERE id = 1"""
    )
    relay.sql(
        """ALTER TABLE orders RENAME n TO count; UPDATE orders SET count = 9 WHERE id = 4;
           ALTER TABLE orders RENAME count TO n"""
    )
    relay.sql("UPDATE orders SET n = 8 WHERE id = 4")
    records = assert_topic_is_table(relay, kafka)
    assert {json.loads(record.value)["source"]["table"] for record in records if record.value} == {
        "orders"
    }

    relay.sql("ALTER TABLE orders DETACH PARTITION second; DROP TABLE elsewhere.third")
    relay.sql("DELETE FROM second; TRUNCATE first; TRUNCATE orders")
    assert changes(relay, kafka)[len(records) :] == [("t", None, None)]


def test_a_dump_restores_captures(relay, make_postgres, kafka):
    relay.sql(f"""CREATE TYPE stage AS ENUM ('open'); {PARTED};
                  CREATE TABLE indexed (id int PRIMARY KEY, code text NOT NULL UNIQUE,
                      stage stage NOT NULL);
                  CREATE UNIQUE INDEX identity ON indexed (code, stage);
                  ALTER TABLE indexed REPLICA IDENTITY USING INDEX identity;
                  INSERT INTO orders VALUES (1, 1)""")
    capture(relay, snapshot=False)
    capture(relay, "indexed", snapshot=False, key_columns="{code}", filter="stage = 'open'")
    dump = relay.server.pg_dump()

    restored = Relay(make_postgres(), topic=relay.topic)
    assert "WARNING" not in restored.server.psql(dump).stderr
    assert restored.sql("TABLE pglsn_kafka.captures") == relay.sql("TABLE pglsn_kafka.captures")
    restored.sql("SELECT pglsn_kafka.reset_slot()")
    restored.sql("UPDATE orders SET n = 1; INSERT INTO indexed VALUES (1, 'a', 'open')")
    assert changes(restored, kafka) == [("u", (1, 1), (1, 1, 1)), ("c", ("a",), (1, "a", "open"))]
