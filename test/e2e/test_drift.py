"""DDL that nothing followed, beside a backlog: reset_slot() must not cost any of that backlog."""

import pytest
from observe import delivered, findings, values


def unnoticed(relay, statement):
    trigger = "ALTER EVENT TRIGGER pglsn_kafka_ddl_end"
    relay.sql(f"{trigger} DISABLE; {statement}; {trigger} ENABLE ALWAYS")


def accept(relay):
    relay.resume(wait=False)
    relay.wait_state("blocked", "unnoticed")
    relay.sql("SELECT pglsn_kafka.reset_slot()")


@pytest.mark.parametrize("blocked", [True, False], ids=["blocked", "paused"])
def test_other_tables_are_read_as_they_were(relay, kafka, topic, blocked):
    relay.sql(f"""
        CREATE TABLE journal (day int, payload text) PARTITION BY LIST (day);
        CREATE TABLE day1 PARTITION OF journal DEFAULT;
        CREATE TABLE orders (k text, a text, b text);
        SELECT pglsn_kafka.add_route('journal', '{topic}');
        SELECT pglsn_kafka.add_route('orders', '{topic}', 'a', 'k')""")
    relay.flush()
    relay.pause()
    relay.sql("INSERT INTO journal VALUES (1, 'of a dropped partition'); DROP TABLE day1")
    relay.sql("INSERT INTO orders VALUES ('k', 'of an earlier route', NULL)")
    relay.sql("SELECT pglsn_kafka.add_route('orders', %s, 'b', 'k')", [topic])
    unnoticed(relay, "ALTER TABLE queue.events RENAME TO renamed")

    if blocked:
        accept(relay)
    else:
        relay.sql("SELECT pglsn_kafka.reset_slot()")
        relay.resume(wait=False)

    expected = {b"of a dropped partition", b"of an earlier route"}
    assert set(values(delivered(relay, kafka))) == expected


@pytest.mark.parametrize("routed", [True, False], ids=["routed", "listed"])
@pytest.mark.parametrize(
    ("change", "table"),
    [("RENAME TO u", "u"), ("RENAME payload TO body", "t"), ("RENAME key TO k", "t")],
)
@pytest.mark.settings({"pglsn_kafka.tables": "t"})
def test_the_table_itself_is_read_before_and_after(relay, kafka, topic, routed, change, table):
    relay.sql("CREATE TABLE t (topic text, key text, payload text, other text)")
    route = "SELECT pglsn_kafka.add_route('t', payload_column => %s, key_column => 'key')"
    if routed:
        relay.sql(route, ["other"])
    relay.flush()
    relay.pause()
    relay.sql("INSERT INTO t VALUES (%s, 'k', %s, '1')", [topic, None if routed else "1"])
    if routed:
        relay.sql(route, ["payload"])
    relay.sql("INSERT INTO t VALUES (%s, 'k', '2')", [topic])
    unnoticed(relay, f"ALTER TABLE t {change}")
    relay.sql(f"INSERT INTO {table} VALUES (%s, 'k', '3')", [topic])

    accept(relay)

    relay.sql(f"INSERT INTO {table} VALUES (%s, 'k', '4')", [topic])
    records = [(each.key, each.value) for each in delivered(relay, kafka)]
    assert records == [(b"k", b"%d" % number) for number in (1, 2, 3, 4)]


def test_a_table_that_is_locked_at_the_start_blocks_too(relay, kafka, topic):
    relay.pause()
    unnoticed(relay, "ALTER TABLE queue.events RENAME TO renamed")
    relay.sql("INSERT INTO queue.renamed (topic, payload) VALUES (%s, '1')", [topic])

    with relay.connect(autocommit=False) as session:
        session.execute("CREATE INDEX ON queue.renamed (topic)")
        relay.resume(wait=False)
        relay.wait_state("blocked", "unnoticed", timeout=10)
        session.rollback()

    relay.sql("SELECT pglsn_kafka.reset_slot()")
    assert values(delivered(relay, kafka)) == [b"1"]


def test_a_later_statement_that_is_followed_does_not_hide_it(relay):
    relay.pause()
    unnoticed(relay, "ALTER TABLE queue.events RENAME TO renamed")

    relay.sql("ALTER TABLE queue.renamed ADD note text")

    assert "queue.renamed" in findings(relay, "recorded_tables", "error")
    accept(relay)
    assert findings(relay, "recorded_tables", "error") == ""


def test_a_column_that_no_record_uses_does_not_block(relay, kafka):
    relay.pause()
    payloads = relay.emit(1)

    unnoticed(relay, "ALTER TABLE queue.events RENAME id TO n")

    assert findings(relay, "recorded_tables", "error") == ""
    relay.resume()
    assert values(delivered(relay, kafka)) == payloads


@pytest.mark.parametrize(
    ("noticed", "hidden"),
    [
        ("", "DROP TABLE orders; CREATE TABLE orders (body text)"),
        ("DROP TABLE orders", "CREATE TABLE orders (body text)"),
        (
            "CREATE TABLE orders_new (body text)",
            "DROP TABLE orders; ALTER TABLE orders_new RENAME TO orders",
        ),
    ],
    ids=["remade", "vacant", "swapped"],
)
def test_a_table_that_takes_a_routed_name_blocks(relay, kafka, topic, noticed, hidden):
    relay.sql(f"""
        CREATE TABLE orders (body text);
        SELECT pglsn_kafka.add_route('orders', '{topic}', 'body'); {noticed}""")
    relay.flush()
    relay.pause()
    trigger = "ALTER EVENT TRIGGER pglsn_kafka_sql_drop"
    unnoticed(relay, f"{trigger} DISABLE; {hidden}; {trigger} ENABLE ALWAYS")

    accept(relay)

    relay.sql("INSERT INTO orders VALUES ('under the same route')")
    assert values(delivered(relay, kafka)) == [b"under the same route"]


@pytest.mark.settings({"pglsn_kafka.tables": "paid"})
def test_a_listed_view_that_is_made_again_blocks_if_it_differs(relay, kafka, topic):
    view = f"CREATE VIEW paid AS SELECT '{topic}' AS topic, body AS payload FROM orders WHERE {{}}"
    relay.sql(f"CREATE TABLE orders (body text, sum int); {view.format('sum > 9')}")
    relay.flush()
    relay.pause()
    trigger = "ALTER EVENT TRIGGER pglsn_kafka_sql_drop"
    remake = f"{trigger} DISABLE; DROP VIEW paid; {{}}; {trigger} ENABLE ALWAYS"
    unnoticed(relay, remake.format(view.format("sum > 9")))
    relay.resume()
    relay.pause()
    unnoticed(relay, remake.format(view.format("sum > 0")))

    accept(relay)

    relay.sql("INSERT INTO orders VALUES ('small', 1)")
    assert values(delivered(relay, kafka)) == [b"small"]
