"""A relay that did not make its slot, and so cannot know which tables had routes."""

import shutil

import psycopg
import pytest
from observe import delivered, findings, notices, slot_names, values, values_in
from remoting import SLOT, each_decoder, each_delivery
from test_command import make_command, one_line  # noqa: F401

from harness import wait_until
from harness.process import run

ORDERS = "CREATE TABLE orders (kind text, body text)"
OUTBOX = "CREATE TABLE outboxevent (aggregatetype text, payload text)"
HELD = "which is neither listed nor routed"
BLOCKED = 'is blocked: slot "pg_listener" has a row of table public.orders'


def put(source, table, topic, payload):
    source.sql(f"INSERT INTO {table} VALUES (%s, %s)", [topic, payload])


def emit(source, topic, number):
    source.sql("INSERT INTO queue.events (topic, payload) VALUES (%s, %s)", [topic, str(number)])


def confirmed(source):
    return source.value("SELECT confirmed_flush_lsn FROM pg_replication_slots")


def with_state(command):
    command.variables["PGLSN_STATE_DIR"] = command.directory / "state"
    return command


@pytest.mark.slow
def test_the_command_needs_a_list_or_a_route(make_command, source, kafka, topic):  # noqa: F811
    source.sql(f"{OUTBOX}; CREATE TABLE private (topic text, payload text)")
    unlisted = {"TABLE_NAMES": None, "SLOT": "debezium", "PUBLICATION": "dbz_publication"}
    command = with_state(make_command(**unlisted))
    assert command.start(wait=False).wait() == 1
    assert "PGLSN_TABLE_NAMES is not set" in command.log()
    assert (slot_names(source), source.sql("TABLE pg_publication")) == ([], [])

    source.sql("CREATE PUBLICATION dbz_publication FOR ALL TABLES")
    source.sql("SELECT pg_create_logical_replication_slot('debezium', 'pgoutput')")
    before = confirmed(source)
    put(source, "outboxevent", topic, "backlog")
    assert "PGLSN_TABLE_NAMES is not set" in one_line(make_command(**unlisted))
    command.start(wait=False).wait_log("no table or route is configured")
    assert confirmed(source) == before
    command.psql("SELECT pglsn_kafka.add_remote_route('outboxevent', '${aggregatetype}')")
    command.flush()
    source.sql("CREATE TABLE webhook_deliveries (topic text, payload text)")
    put(source, "webhook_deliveries", topic, "private")
    put(source, "outboxevent", topic, "later")
    command.flush()
    assert values_in(kafka, topic) == [b"backlog", b"later"]

    # As 0.2.0 left a folder when it had no list.
    command.stop()
    command.variables["PGLSN_TABLE_NAMES"] = "*.*"
    command.start().stop()
    command.variables["PGLSN_TABLE_NAMES"] = None
    assert command.start(wait=False).wait() == 1
    assert "PGLSN_TABLE_NAMES is not set" in command.log() and "queue.events" in command.log()


@pytest.mark.slow
def test_a_lost_state_folder_loses_no_routed_row(make_command, source, kafka, topic):  # noqa: F811
    source.sql(f"{ORDERS}; ALTER TABLE orders OWNER TO relay")
    route = "SELECT pglsn_kafka.add_remote_route('orders', '${kind}', 'body')"
    command = with_state(make_command())
    state, backup = command.directory / "state", command.directory / "backup"
    command.start().stop()
    run(["cp", "-a", state, backup])
    command.start().psql(route)
    command.stop()
    shutil.rmtree(state)

    # Its first row may come long after the backlog, and after a restart.
    command.start().flush()
    command.stop()
    command.start()
    emit(source, topic, 1)
    put(source, "orders", topic, "2")
    emit(source, topic, 3)
    command.wait_log(BLOCKED)
    assert values_in(kafka, topic) == [b"1"]
    command.stop()
    stateless = make_command().start(wait=False)
    wait_until(lambda: f"table public.orders, {HELD}" in stateless.log(), 30, stateless.log)
    stateless.destroy()

    command.start(wait=False).wait_log(BLOCKED)
    command.psql(route)
    command.flush()
    assert values_in(kafka, topic)[-2:] == [b"2", b"3"]

    command.psql("SELECT pglsn_kafka.drop_remote_route('orders')")
    put(source, "orders", topic, "no event any more")
    command.flush()
    assert values_in(kafka, topic)[-1] == b"3"

    # A folder from before the route does not know it either.
    command.stop()
    shutil.rmtree(state)
    backup.rename(state)
    put(source, "orders", topic, "4")
    command.start(wait=False).wait_log("pglsn_kafka.reset_slot()")
    command.psql("SELECT pglsn_kafka.reset_slot()")
    command.wait_log(BLOCKED)

    # Nor does one from when the table's rows were passed over on purpose.
    command.psql("SELECT pglsn_kafka.reset_slot()")
    command.flush()
    command.stop()
    run(["cp", "-a", state, backup])
    command.start().psql(route)
    emit(source, topic, 5)
    command.flush()
    command.stop()
    shutil.rmtree(state)
    backup.rename(state)
    put(source, "orders", topic, "6")
    command.start(wait=False).wait_log("pglsn_kafka.reset_slot()")
    command.psql("SELECT pglsn_kafka.reset_slot()")
    command.wait_log(BLOCKED)


@each_decoder
@pytest.mark.slow
def test_each_doubt_holds_until_a_person_settles_it(decoder, source, make_host, kafka):
    source.sql(
        f"""{OUTBOX}; CREATE TABLE plain (a text, b text); CREATE SCHEMA other;
            CREATE TABLE other.jobs (queue text, payload text);
            CREATE TABLE other.parted (queue text, payload text) PARTITION BY LIST (queue);
            CREATE TABLE queue.gone (queue text, payload text);
            CREATE PUBLICATION {SLOT} FOR ALL TABLES"""
    )
    plugin = decoder.get("pglsn_kafka.decoder", "pgoutput")
    source.sql(
        "SELECT set_config(name, 'pgoutput, wal2json', false) FROM pg_settings "
        "WHERE name = 'output_plugin_libraries';"
        f"SELECT pg_create_logical_replication_slot('{SLOT}', '{plugin}')"
    )
    relay = make_host(source, {"pglsn_kafka.tables": "queue.events, public.*"})
    for number, table in enumerate(["plain", "queue.gone", "outboxevent", "other.jobs"]):
        put(source, table, relay.topic, str(10 + number))
        emit(source, relay.topic, number)
    source.sql("DROP TABLE queue.gone")

    relay.create(wait=False).wait_state("blocked", f"table queue.gone, {HELD}")
    relay.sql("SELECT pglsn_kafka.reset_slot()")
    relay.wait_state("blocked", f"table public.outboxevent, {HELD}")
    assert "other.parted" in findings(relay, "tables", "warning")
    relay.sql("SELECT pglsn_kafka.add_remote_route('outboxevent', '${aggregatetype}')")
    relay.wait_state("blocked", f"table other.jobs, {HELD}")
    relay.set(unrelayed_tables="other.jobs")
    assert values(delivered(relay, kafka)) == [b"0", b"1", b"12", b"2", b"3"]

    # A call for another reason settles nothing.
    relay.sql("SELECT pglsn_kafka.reset_slot()")
    source.sql("CREATE TABLE other.later PARTITION OF other.parted DEFAULT")
    put(source, "other.parted", relay.topic, "13")
    relay.wait_state("blocked", f"table other.parted, {HELD}")


@pytest.mark.slow
def test_a_backlog_holds_at_tables_that_have_changed_since(source, make_host, kafka):
    source.sql(
        f"""{ORDERS}; ALTER TABLE queue.events RENAME TO former;
            CREATE PUBLICATION {SLOT} FOR TABLE queue.former, orders"""
    )
    source.sql(f"SELECT pg_create_logical_replication_slot('{SLOT}', 'pgoutput')")
    relay = make_host(source)
    source.sql("INSERT INTO queue.former (topic, payload) VALUES (%s, '1')", [relay.topic])
    put(source, "orders", relay.topic, "2")
    source.sql(
        f"ALTER TABLE queue.former RENAME TO events; ALTER PUBLICATION {SLOT} DROP TABLE orders"
    )
    relay.create(wait=False).wait_state("blocked", f"table queue.former, {HELD}")
    relay.set(tables="queue.events, queue.former")
    relay.wait_state("blocked", f"table public.orders, {HELD}")
    source.sql(f"ALTER PUBLICATION {SLOT} ADD TABLE orders")
    relay.sql("SELECT pglsn_kafka.add_remote_route('orders', '${kind}', 'body')")
    assert values(delivered(relay, kafka)) == [b"1", b"2"]
    assert "will block" not in findings(relay, "tables", "warning")


@each_delivery
@pytest.mark.slow
def test_a_relay_that_began_on_the_wrong_slot_sends_the_right_ones_backlog(
    delivery, source, make_host, kafka
):
    source.sql(f"{OUTBOX}; CREATE PUBLICATION dbz FOR TABLE queue.events, outboxevent")
    source.sql("SELECT pg_create_logical_replication_slot('debezium', 'pgoutput')")
    relay = make_host(source, delivery)
    backlog = relay.emit(1)
    put(source, "outboxevent", relay.topic, "routed")
    relay.create()
    later = relay.emit(1)
    relay.flush()
    relay.pause()
    relay.set(slot="debezium", publication="dbz")
    relay.resume(wait=False)
    if delivery:
        relay.wait_state("blocked", "written by the relay of slot")
        relay.sql("SELECT pglsn_kafka.reset_slot()")
    relay.wait_state("blocked", f"table public.outboxevent, {HELD}")
    relay.sql("SELECT pglsn_kafka.add_remote_route('outboxevent', '${aggregatetype}')")
    assert set(values(delivered(relay, kafka))) == {*backlog, b"routed", *later}


@each_decoder
@pytest.mark.slow
def test_a_lost_route_holds_even_where_the_catalog_shows_no_outbox(
    decoder, source, make_host, kafka
):
    """One routed table has no column `payload`. The other is listed too, and fits the list."""
    source.sql(
        f"""{ORDERS} PARTITION BY LIST (kind); CREATE TABLE all_orders PARTITION OF orders DEFAULT;
            CREATE TABLE plain (a text, b text); CREATE PUBLICATION {SLOT} FOR ALL TABLES"""
    )
    routes = [
        "SELECT pglsn_kafka.add_remote_route('orders', '${kind}', 'body')",
        "SELECT pglsn_kafka.add_remote_route('queue.events', '${topic}', 'topic')",
    ]
    lost = make_host(source, decoder).create()
    lost.sql(";".join(routes))
    lost.flush()
    lost.server.stop()
    relay = make_host(source, decoder)
    put(source, "plain", relay.topic, "no event")
    put(source, "orders", relay.topic, "1")
    emit(source, relay.topic, 2)

    relay.create(wait=False).wait_state("blocked", "table public.orders, whose route is lost")
    relay.sql(routes[0])
    relay.wait_state("blocked", "table queue.events, whose route is lost")
    relay.sql(routes[1])
    assert values(delivered(relay, kafka)) == [b"1", relay.topic.encode()]
    relay.sql("SELECT pglsn_kafka.drop_slot()")
    assert source.sql("SELECT pubname FROM pg_publication") == [(SLOT,)]


def test_a_route_that_cannot_be_noted_is_refused(source, make_host, kafka):
    source.sql(
        f"""{ORDERS}; CREATE PUBLICATION {SLOT} FOR ALL TABLES;
            REVOKE CREATE ON DATABASE shop FROM relay"""
    )
    route = "SELECT pglsn_kafka.add_remote_route('orders', '${kind}', 'body')"
    lost = make_host(source).create()
    with pytest.raises(psycopg.Error, match="cannot be noted") as refused:
        lost.sql(route)
    hint = refused.value.diag.message_hint
    source.sql(hint[hint.index("CREATE PUBLICATION") :])
    lost.sql(route)
    lost.flush()
    assert "route of" not in findings(lost, "tables", "warning")

    # A route that is already there, as after an upgrade, goes on and is named.
    source.sql(f"DROP PUBLICATION {SLOT}_routes")
    assert "route of public.orders" in findings(lost, "tables", "warning")
    source.sql(hint[hint.index("CREATE PUBLICATION") :])
    lost.server.stop()

    relay = make_host(source)
    put(source, "orders", relay.topic, "1")
    relay.create(wait=False).wait_state("blocked", "table public.orders, whose route is lost")
    relay.sql(route)
    assert values(delivered(relay, kafka)) == [b"1"]


def test_a_listed_table_gets_its_route_without_the_note(source, make_host, kafka):
    source.sql(
        f"""{ORDERS}; CREATE PUBLICATION {SLOT} FOR ALL TABLES;
            REVOKE CREATE ON DATABASE shop FROM relay"""
    )
    relay = make_host(source, {"pglsn_kafka.tables": "queue.events, orders"}).create()

    keyed = "SELECT pglsn_kafka.add_remote_route('queue.events', key_column => 'id')"
    assert "WARNING: the route of queue.events cannot be noted" in notices(relay, keyed)
    relay.sql("SELECT pglsn_kafka.add_remote_route('orders', '${kind}', 'body')")

    relay.emit(1)
    put(source, "orders", relay.topic, "2")
    assert [record.key for record in delivered(relay, kafka)] == [b"1", None]


def test_a_lost_route_holds_at_a_table_that_it_had_followed_through_a_rename(source, make_host):
    source.sql(f"{ORDERS}; CREATE PUBLICATION {SLOT} FOR ALL TABLES")
    lost = make_host(source).create()
    lost.sql("SELECT pglsn_kafka.add_remote_route('orders', '${kind}', 'body')")
    lost.flush()
    source.sql("ALTER TABLE orders RENAME TO sales")
    lost.flush()
    lost.server.stop()
    relay = make_host(source).create()
    put(source, "sales", relay.topic, "1")
    relay.wait_state("blocked", "table public.sales, whose route is lost", 10)


def test_a_lost_route_holds_though_the_list_is_lost_with_it(source, make_host):
    source.sql(f"{ORDERS}; CREATE PUBLICATION {SLOT} FOR ALL TABLES")
    lost = make_host(source).create()
    lost.sql("SELECT pglsn_kafka.add_remote_route('orders', '${kind}', 'body')")
    lost.set(tables="queue.events, orders")
    put(source, "orders", lost.topic, "1")
    lost.flush()
    lost.server.stop()
    relay = make_host(source).create()
    put(source, "orders", relay.topic, "2")
    relay.wait_state("blocked", "table public.orders, whose route is lost", 10)
