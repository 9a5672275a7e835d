"""Logical replication beside the relay: its database as a publisher, and as a subscriber."""

import time

import pytest
from observe import delivered, refusal, values

from harness import Relay, wait_until
from harness.relay import OUTBOX_DDL
from manual import block_of, runs

PAGE = "docs/install.md"
PUBLISH_ALL = "CREATE PUBLICATION everything FOR ALL TABLES"
ORDERS = "CREATE TABLE orders (id int PRIMARY KEY, body text, note text)"
OWN_TABLES = ["installation", "sources", "source_history", "routes", "vacant_routes"]
OWN_TABLES += ["retention", "retention_state"]

# Without this, a subscription's workers start five seconds apart.
pytestmark = pytest.mark.settings({"wal_retrieve_retry_interval": "100ms"})


@pytest.fixture
def plain(make_postgres):
    """Another server, which has the outbox table and does not load the library."""
    server = make_postgres({"shared_preload_libraries": None})
    server.sql(OUTBOX_DDL)
    return server


def subscribe(subscriber, publisher, publication="everything"):
    subscriber.sql(
        f"CREATE SUBSCRIPTION shop_copy CONNECTION '{publisher.conninfo()}'"
        f" PUBLICATION {publication}"
    )
    wait_copied(subscriber)


def wait_copied(subscriber):
    query = (
        "SELECT srrelid::regclass::text FROM pg_subscription_rel WHERE srsubstate NOT IN ('s', 'r')"
    )
    wait_until(lambda: not subscriber.sql(query), 15, lambda: f"copies of {subscriber.sql(query)}")


def wait_rows(subscriber, count):
    query = "SELECT count(*) FROM queue.events"
    wait_until(lambda: subscriber.value(query) == count, 15, f"{count} rows on the subscriber")


def catch_up(subscriber, relay):
    """Wait until the subscriber has applied all that came before, by way of one more event."""
    payloads = relay.emit()
    wait_rows(subscriber, relay.value("SELECT count(*) FROM queue.events"))
    return payloads


def own_rows(server):
    return {name: server.sql(f"TABLE pglsn_kafka.{name} ORDER BY 1, 2") for name in OWN_TABLES}


def send(relay, payload):
    relay.sql("SELECT pglsn_kafka.send(%s, %s::bytea)", [relay.topic, payload])
    return [payload]


def now_ms():
    return time.time_ns() // 1_000_000


def test_the_extension_can_be_created_beside_a_publication(postgres, kafka, topic):
    postgres.sql(PUBLISH_ALL)

    relay = Relay(postgres, topic=topic).create()

    sent = relay.emit(3) + send(relay, b"sent")
    assert values(delivered(relay, kafka)) == sent
    (row,) = relay.dicts("SELECT * FROM pglsn_kafka.check() WHERE name = 'publications'")
    assert "everything" in row["detail"]
    assert "CREATE EXTENSION" in f"{row['detail']} {row['hint']}"


def test_a_published_database_can_be_operated_and_shows_no_secret(relay, kafka, topic):
    relay.sql(PUBLISH_ALL)
    relay.sql("SELECT pg_create_logical_replication_slot('reader', 'pgoutput')")

    relay.sql("SELECT pglsn_kafka.drop_slot()")
    relay.sql("SELECT pglsn_kafka.reset_slot()")
    relay.sql(f"{ORDERS}; SELECT pglsn_kafka.add_route('orders', '{topic}', 'body')")
    relay.sql("ALTER TABLE orders RENAME TO sales; INSERT INTO sales VALUES (1, 'routed')")
    relay.sql("DROP TABLE sales")
    relay.insert('"dead"', "not a topic")
    relay.flush()
    relay.sql("UPDATE pglsn_kafka.dead_letters SET topic = %s", [topic])
    relay.sql("SELECT pglsn_kafka.retry_dead_letters()")

    assert values(delivered(relay, kafka)) == [b"routed", b'"dead"']
    stream = relay.sql("""
        SELECT data FROM pg_logical_slot_get_binary_changes(
            'reader', NULL, NULL, 'proto_version', '1', 'publication_names', 'everything')""")
    # A message starts with its kind and the table's OID. One of kind R goes on with the table's
    # schema and name; PostgreSQL 14 sends that even for a delete that it then leaves out.
    names = {data[1:5]: data[5:].split(b"\0")[:2] for (data,) in stream if data.startswith(b"R")}
    tables = {tuple(names[data[1:5]]) for (data,) in stream if data[:1] in b"IUD"}
    assert {(b"queue", b"events"), (b"pglsn_kafka", b"dead_letters")} <= tables
    assert (b"pglsn_kafka", b"installation") not in tables
    # A subscriber's first copy reads the table itself.
    assert relay.value("SELECT secret FROM pglsn_kafka.installation") == b""


def test_a_published_database_can_be_promoted(relay, kafka, topic):
    relay.sql(PUBLISH_ALL)
    sent = relay.emit(3)
    relay.flush()
    standby = relay.server.make_standby(sync_slots=False)
    relay.server.stop()

    standby.promote()

    promoted = Relay(standby, topic=topic)
    promoted.wait_state("blocked", "reset_slot()")
    promoted.sql("SELECT pglsn_kafka.reset_slot()")
    sent += promoted.emit(1) + send(promoted, b"sent")
    assert values(delivered(promoted, kafka)) == sent


@runs(PAGE, "CREATE PUBLICATION shop_tables")
def test_a_subscriber_without_the_extension_takes_named_tables(relay, plain, kafka):
    relay.sql(PUBLISH_ALL)
    sent = relay.emit(3)
    everything = (
        f"CREATE SUBSCRIPTION s CONNECTION '{relay.server.conninfo()}' PUBLICATION everything"
    )
    assert 'schema "pglsn_kafka" does not exist' in refusal(plain, everything).text

    relay.sql(block_of(PAGE, "CREATE PUBLICATION shop_tables"))
    subscribe(plain, relay.server, "shop_tables")

    sent += catch_up(plain, relay)
    assert values(delivered(relay, kafka)) == sent


@runs(PAGE, "-- on the subscriber", "REFRESH PUBLICATION")
def test_an_older_subscription_goes_on_once_it_has_the_extension(postgres, plain, topic):
    postgres.sql(OUTBOX_DDL + PUBLISH_ALL)
    subscribe(plain, postgres)
    postgres.sql("CREATE EXTENSION pglsn_kafka")
    relay = Relay(postgres, topic=topic)
    relay.insert("1", "not a topic")
    relay.flush()
    plain.wait_log('target relation "pglsn_kafka.sources" does not exist')

    plain.sql(block_of(PAGE, "CREATE EXTENSION pglsn_kafka; -- on the subscriber"))

    catch_up(plain, relay)
    plain.sql(block_of(PAGE, "REFRESH PUBLICATION"))
    wait_copied(plain)
    assert Relay(plain).dead_letters() == relay.dead_letters() != []


@pytest.mark.slow
def test_a_subscriber_gets_dead_letters_and_keeps_its_own_state(relay, plain, topic):
    relay.sql(f"""
        {PUBLISH_ALL}; {ORDERS};
        CREATE TABLE gone (body text);
        SELECT pglsn_kafka.add_route('orders', '{topic}', 'body');
        SELECT pglsn_kafka.add_route('gone', '{topic}', 'body');
        SELECT pglsn_kafka.set_retention('orders', '0');
        DROP TABLE gone""")
    relay.insert('"copied"', "not a topic")
    relay.flush()
    plain.sql(f"""
        CREATE EXTENSION pglsn_kafka; {ORDERS};
        SELECT pglsn_kafka.add_route('orders', 'its.own', 'note')""")
    before = own_rows(plain)
    assert all(own_rows(relay.server).values())

    subscribe(plain, relay.server)

    assert own_rows(plain) == before
    for change in [
        "UPDATE pglsn_kafka.routes SET key_column = 'id'",
        "SELECT pglsn_kafka.set_retention('orders', '0')",
        "SELECT pglsn_kafka.drop_route('orders')",
        f"SELECT pglsn_kafka.add_route('orders', '{topic}', 'body')",
        "DELETE FROM pglsn_kafka.vacant_routes",
        "SELECT pglsn_kafka.reset_slot()",
        "DROP TABLE orders",
    ]:
        relay.sql(change)
        catch_up(plain, relay)
        assert own_rows(plain) == before, change
    relay.insert('"streamed"', "not a topic")
    relay.flush()
    catch_up(plain, relay)
    assert len(relay.dead_letters()) == 2
    assert Relay(plain).dead_letters() == relay.dead_letters()


def test_a_route_holds_a_subscriber_only_until_it_has_the_table(relay, plain, topic):
    """The subscriber reads a regclass before any trigger could pass over the row."""
    relay.sql(PUBLISH_ALL)
    plain.sql("CREATE EXTENSION pglsn_kafka")
    subscribe(plain, relay.server)

    relay.sql(f"{ORDERS}; SELECT pglsn_kafka.add_route('orders', '{topic}', 'body')")

    plain.wait_log('relation "(public.)?orders" does not exist')
    plain.sql(ORDERS)
    catch_up(plain, relay)

    relay.sql("ALTER TABLE orders RENAME TO passing; ALTER TABLE passing RENAME TO orders")

    plain.wait_log('relation "(public.)?passing" does not exist')
    plain.sql("CREATE TABLE passing ()")
    catch_up(plain, relay)
    assert plain.sql("TABLE pglsn_kafka.routes") == []


@pytest.mark.min_pg(15)
@runs(PAGE, "SKIP")
def test_truncating_routes_stops_a_subscriber_until_that_is_skipped(relay, plain):
    relay.sql(PUBLISH_ALL)
    plain.sql(f"CREATE EXTENSION pglsn_kafka; {ORDERS}")
    plain.sql("SELECT pglsn_kafka.add_route('orders', 'its.own', 'note')")
    before = own_rows(plain)
    subscribe(plain, relay.server)

    relay.sql("TRUNCATE pglsn_kafka.routes")

    plain.wait_log("permission denied to change table pglsn_kafka.routes")
    lsn = plain.wait_log(r"finished at ([0-9A-F]+/[0-9A-F]+)")[1]
    plain.sql(block_of(PAGE, "SKIP").replace("0/1A23940", lsn))
    catch_up(plain, relay)
    assert own_rows(plain) == before


def test_a_subscriber_relays_replicated_rows_at_its_own_time(relay, plain, kafka, topic):
    origin = Relay(plain, topic=topic)
    plain.sql(PUBLISH_ALL)
    sent = origin.emit(3)

    before_copy = now_ms()
    subscribe(relay.server, plain)
    after_copy = now_ms()
    relay.sql("ALTER SUBSCRIPTION shop_copy DISABLE")
    wait_until(lambda: not relay.value("SELECT count(pid) FROM pg_stat_subscription"))
    sent += origin.emit(2)
    committed = now_ms()
    wait_until(lambda: now_ms() > committed)
    relay.sql("ALTER SUBSCRIPTION shop_copy ENABLE")
    wait_rows(relay.server, 5)

    records = delivered(relay, kafka)
    assert values(records) == sent
    for record in records[:3]:
        assert before_copy <= record.timestamp <= after_copy
    for record in records[3:]:
        assert committed < record.timestamp <= now_ms()


@runs("docs/outbox.md", "copy_data")
def test_a_subscriber_can_leave_out_the_first_copy(relay, plain, kafka, topic):
    origin = Relay(plain, topic=topic)
    plain.sql(block_of(PAGE, "CREATE PUBLICATION shop_tables"))
    origin.emit(3)

    relay.sql(block_of("docs/outbox.md", "copy_data", {"host=pg1 dbname=shop": plain.conninfo()}))

    sent = origin.emit(2)
    wait_rows(relay.server, 2)
    assert values(delivered(relay, kafka)) == sent


@pytest.mark.slow
def test_publisher_and_subscriber_can_both_relay(relay, make_postgres, kafka, new_topic):
    second = Relay(make_postgres(), topic=relay.topic).create()
    here, there = new_topic(), new_topic()
    for each, name in ((relay, here), (second, there)):
        each.sql(f"{ORDERS}; SELECT pglsn_kafka.add_route('orders', '{name}', 'body')")
    relay.sql(f"{PUBLISH_ALL}; INSERT INTO orders VALUES (1, 'copied')")

    subscribe(second.server, relay.server)
    relay.sql("INSERT INTO orders VALUES (2, 'streamed')")
    sent = send(relay, b"only the publisher's")
    row = catch_up(second.server, relay)

    second.flush()
    assert values(delivered(relay, kafka, here)) == [b"copied", b"streamed"]
    assert values(delivered(second, kafka, there)) == [b"copied", b"streamed"]
    assert sorted(values(delivered(relay, kafka))) == sorted(sent + row + row)
