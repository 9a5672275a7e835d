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


def test_a_column_that_no_record_uses_does_not_block(relay, kafka):
    relay.pause()
    payloads = relay.emit(1)

    unnoticed(relay, "ALTER TABLE queue.events RENAME id TO n")

    assert findings(relay, "recorded_tables", "error") == ""
    relay.resume()
    assert values(delivered(relay, kafka)) == payloads
