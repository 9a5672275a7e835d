"""Which rows become records, in what order and with what ids, and the controls of a relay."""

import re

import pytest
from observe import (
    PLUGINS,
    delivered,
    first_deliveries,
    lsn,
    notices,
    slot_names,
    values,
    wait_stats,
    wal_position,
)

from harness import Relay, wait_until
from harness.relay import OUTBOX_DDL

ID_FORMAT = re.compile(r"[0-9A-F]{8}-[0-9A-F]{16}-[0-9A-F]{16}-[0-9A-F]{4}")


def insert(topic, payload, table="queue.events"):
    return f"INSERT INTO {table} (topic, payload) VALUES ('{topic}', '{payload}');"


def copy_numbers(connection, topic, numbers):
    """Giving added_at spares COPY its volatile default, so that it writes a page at a time."""
    with connection.cursor().copy(
        "COPY queue.events (added_at, topic, payload) FROM STDIN"
    ) as copy:
        copy.write("".join(f"epoch\t{topic}\t{number}\n" for number in numbers))


@pytest.mark.settings({"track_commit_timestamp": True})
def test_records_follow_commit_order_with_id_and_commit_time(relay, stage, kafka, topic):
    with relay.connect(autocommit=False) as early:
        early.execute(insert(topic, 1))
        relay.sql(insert(topic, 0))
        relay.flush()  # confirms a position inside the open transaction
        copy_numbers(early, topic, range(2, 500))
        before_commit = lsn(wal_position(relay.server))
    after_commit = lsn(wal_position(relay.server))

    records = delivered(relay, kafka)

    assert values(records) == [b"%d" % number for number in range(500)]
    ids = [record.id for record in records]
    assert all(ID_FORMAT.fullmatch(each) for each in ids)
    assert ids == sorted(set(ids))
    fields = [[int(field, 16) for field in each.split("-")] for each in ids]
    assert len({history for history, *_ in fields}) == 1
    (commit,) = {commit for _, commit, _, _ in fields[1:]}
    assert before_commit <= commit < after_commit
    assert fields[1][2] < fields[0][2], "the row written first was committed last"
    assert max(index for *_, index in fields) > 0, "rows of one COPY page share an LSN"
    commit_times = relay.sql("""
        SELECT floor(extract(epoch FROM pg_xact_commit_timestamp(xmin)) * 1000)::int8
        FROM queue.events ORDER BY payload::text::int""")
    assert [(record.timestamp,) for record in records] == commit_times
    assert {(record.key, len(record.header_list)) for record in records} == {(None, 1)}

    stats = relay.stats()
    assert (stats["slot"], stats["decoder"]) == ("pglsn_kafka_shop", stage.installation.decoder)
    assert relay.slot()["plugin"] == PLUGINS[stage.installation.decoder]
    assert (stats["events_delivered"], stats["events_in_flight"], stats["errors"]) == (500, 0, 0)
    assert lsn(stats["confirmed_lsn"]) > commit


@pytest.mark.settings({"max_prepared_transactions": 2})
def test_only_committed_inserts_are_sent(relay, kafka, topic):
    upsert = f"INSERT INTO queue.events (id, topic, payload) VALUES (-1, '{topic}'"
    merge = f"""
        MERGE INTO queue.events e USING (VALUES (-1), (-2)) AS s (id) ON e.id = s.id
        WHEN MATCHED THEN UPDATE SET payload = '0'
        WHEN NOT MATCHED THEN INSERT (id, topic, payload) VALUES (s.id, '{topic}', '7');"""
    relay.server.psql(f"""
        BEGIN; {insert(topic, 0)} ROLLBACK;
        BEGIN; {insert(topic, 1)}
            SAVEPOINT undone; {insert(topic, 0)} ROLLBACK TO undone;
            SAVEPOINT kept; {insert(topic, 2)} RELEASE kept;
        COMMIT;
        BEGIN; {insert(topic, 0)} PREPARE TRANSACTION 'aborted';
        BEGIN; {insert(topic, 4)} PREPARE TRANSACTION 'committed';
        BEGIN; {insert(topic, 3)} DELETE FROM queue.events WHERE payload::text = '3'; COMMIT;
        SELECT pglsn_kafka.flush();
        ROLLBACK PREPARED 'aborted';
        COMMIT PREPARED 'committed';
        {upsert}, '5') ON CONFLICT (id) DO UPDATE SET payload = '0';
        {upsert}, '0') ON CONFLICT (id) DO UPDATE SET payload = '0';
        {upsert}, '0') ON CONFLICT DO NOTHING;
        SET session_replication_role = replica; {insert(topic, 6)} RESET session_replication_role;
        {merge if relay.server.major >= 15 else insert(topic, 7)}
        ALTER TABLE queue.events DROP CONSTRAINT events_pkey;
        UPDATE queue.events SET payload = '0';
        DELETE FROM queue.events WHERE id < 0;
        TRUNCATE queue.events;
        CREATE TABLE queue.other (LIKE queue.events INCLUDING ALL);
        {insert(topic, 0, "queue.other")}
        SET synchronous_commit = off; {insert(topic, 8)}
        \\connect postgres
        {OUTBOX_DDL} {insert(topic, 0)}
    """)

    assert values(delivered(relay, kafka)) == [b"%d" % number for number in range(1, 9)]
    assert relay.stats()["errors"] == 0


def test_stream_begins_with_the_transaction_that_creates_the_extension(postgres, kafka, topic):
    postgres.sql(OUTBOX_DDL + insert(topic, 0))
    postgres.psql("BEGIN; CREATE EXTENSION pglsn_kafka; ROLLBACK;")
    postgres.sql(insert(topic, 0))
    postgres.wait_log("whose extension is gone")
    assert slot_names(postgres) == [], "a database without the extension holds no WAL for good"

    script = f"BEGIN; {insert(topic, 1)} CREATE EXTENSION pglsn_kafka; {insert(topic, 2)} COMMIT"
    assert notices(postgres, script) == ""
    postgres.sql(insert(topic, 3))

    assert values(delivered(Relay(postgres, topic=topic), kafka)) == [b"1", b"2", b"3"]
    assert slot_names(postgres) == ["pglsn_kafka_shop"]


@pytest.mark.settings({"pglsn_kafka.brokers": None})
def test_events_wait_for_brokers_to_be_set(postgres, kafka, topic):
    relay = Relay(postgres, topic=topic).create(wait=False)
    payloads = relay.emit(3)
    relay.wait_state("waiting", "pglsn_kafka.brokers")

    relay.set(brokers=kafka.bootstrap)

    assert values(delivered(relay, kafka)) == payloads


def test_create_extension_warns_where_no_relay_runs(postgres):
    warning = notices(postgres, "CREATE EXTENSION pglsn_kafka", database="postgres")

    assert "WARNING" in warning
    assert "pglsn_kafka.databases" in warning


def test_pause_keeps_the_place(relay, kafka):
    payloads = relay.emit(2)
    relay.flush()
    relay.pause()
    place = relay.slot()["confirmed_flush_lsn"]
    payloads += relay.emit(3)

    assert not relay.try_flush(0.3)
    assert relay.slot()["confirmed_flush_lsn"] == place
    assert values(kafka.read_all(relay.topic)) == payloads[:2]

    relay.resume(wait=False)
    assert values(delivered(relay, kafka)) == payloads


def test_clean_restarts_repeat_nothing_and_crashes_lose_nothing(relay, kafka):
    server = relay.server
    payloads = []

    def restart_relay():
        pid = relay.stats()["pid"]
        relay.sql("SELECT pglsn_kafka.restart()")
        wait_stats(relay, lambda stats: stats["pid"] not in (None, pid))

    for restart in (restart_relay, lambda: server.restart("fast"), lambda: server.restart("smart")):
        payloads += relay.emit(1000)
        relay.flush()
        restart()
    assert values(delivered(relay, kafka)) == payloads

    payloads += relay.emit(1000)
    server.restart("immediate")
    payloads += relay.emit(1000)
    relay.flush()
    server.crash()
    server.start()
    payloads += relay.emit(1)
    assert values(first_deliveries(delivered(relay, kafka))) == payloads


def test_terminated_walsender_is_replaced(relay, kafka):
    payloads = relay.emit(10)
    relay.flush()
    relay.sql("SELECT pg_terminate_backend(%s)", [relay.slot()["active_pid"]])
    payloads += relay.emit(10)

    assert values(first_deliveries(delivered(relay, kafka))) == payloads
    assert relay.wait_state("streaming")["restarts"] >= 1


@pytest.mark.settings({"pglsn_kafka.kafka_options": "queue.buffering.max.messages=50 linger.ms=20"})
@pytest.mark.slow
def test_copy_survives_a_relay_terminated_midway(relay, kafka, topic):
    count = 200_000
    with relay.connect() as connection:
        copy_numbers(connection, topic, range(count))
    pid = wait_stats(relay, lambda stats: stats["events_delivered"] > 0)["pid"]

    relay.sql("SELECT pg_terminate_backend(%s)", [pid])
    successor = wait_stats(relay, lambda stats: stats["pid"] not in (None, pid))
    assert successor["events_delivered"] < count
    relay.set(kafka_options="")

    records = first_deliveries(delivered(relay, kafka, timeout=120))
    assert values(records) == [b"%d" % number for number in range(count)]


def test_start_lsn_skips_once_and_never_into_the_future(relay, kafka):
    relay.pause()
    relay.emit(3)
    start = wal_position(relay.server)
    payloads = relay.emit(2)

    relay.set(start_lsn="FF/0", enabled=True)
    relay.wait_state("blocked", "start_lsn")
    assert lsn(relay.slot()["confirmed_flush_lsn"]) < lsn(start)

    relay.set(start_lsn=start)
    assert values(delivered(relay, kafka)) == payloads
    relay.server.wait_log(f"LOG: .*{start}")

    relay.server.restart()
    payloads += relay.emit(1)
    assert values(delivered(relay, kafka)) == payloads


def test_tables_are_named_as_in_sql(relay, kafka, topic):
    relayed = ["plain", '"Up"', '"a, b"."c.d*"', '"it\'s"', "wild.one", "queue.anywhere"]
    ignored = ['"PLAIN"', "up", '"a, b"."c.dx"', "queue.events", "queue.plain"]
    relay.sql("DROP TABLE queue.events")
    relay.sql('CREATE SCHEMA "a, b"; CREATE SCHEMA wild; CREATE TABLE wild.no_outbox (topic text)')
    for table in relayed + ignored:
        relay.sql(f"CREATE TABLE IF NOT EXISTS {table} (topic text, payload text)")

    relay.set(tables=' PLAIN , public."Up","a, b"."c.d*", "it\'s", wild.*, *.anywhere, later')
    relay.flush()
    relay.server.wait_log("WARNING: .*later")
    relay.sql("CREATE TABLE later (payload text, unused int, topic text)")
    relay.sql("INSERT INTO wild.no_outbox VALUES (%s)", [topic])
    for table in [*ignored, *relayed, "later"]:
        relay.sql(f"INSERT INTO {table} (topic, payload) VALUES (%s, %s)", [topic, table])

    assert values(delivered(relay, kafka)) == [table.encode() for table in [*relayed, "later"]]
    assert relay.dead_letters() == []


@pytest.mark.settings({"pglsn_kafka.tables": "*.*"})
def test_wildcard_leaves_out_the_extensions_own_tables(relay, kafka, topic):
    relay.sql(
        """INSERT INTO pglsn_kafka.dead_letters (event_id, source, topic, payload, error)
           VALUES ('x', 'y', %s, 'dead', 'z')""",
        [topic],
    )
    payloads = relay.emit(1)

    assert values(delivered(relay, kafka)) == payloads


@pytest.mark.settings({"pglsn_kafka.databases": "missing, shop"})
@pytest.mark.slow
def test_databases_have_their_own_settings_and_troubles(relay, private_kafka, shared_kafka, topic):
    server = relay.server
    private_kafka.create_topic(topic)
    second = Relay(server, "Second Shop", topic).create()
    stuck = Relay(server, "second_shop", topic).create()
    second.sql(f"""
        CREATE TABLE outbox (topic text, payload text);
        ALTER DATABASE "Second Shop" SET pglsn_kafka.tables = 'outbox';
        ALTER DATABASE "Second Shop" SET pglsn_kafka.brokers = '{shared_kafka.bootstrap}';
        ALTER DATABASE second_shop SET pglsn_kafka.on_error = 'stop'""")
    pid = relay.stats()["pid"]
    for each in (second, stuck):
        each.sql("SELECT pglsn_kafka.restart()")
        each.flush()

    stuck.insert("0", "not a topic")
    stuck.wait_state("blocked")
    second.emit(1)
    second.sql(insert(topic, "second", "outbox"))
    payloads = relay.emit(2)

    assert values(delivered(second, shared_kafka)) == [b"second"]
    assert values(delivered(relay, private_kafka)) == payloads
    assert relay.stats()["pid"] == pid
    assert len(slot_names(server)) == 3, "names that differ only in case and spaces get a slot each"

    server.create_database("missing")
    late = Relay(server, "missing", topic).create()
    payloads += late.emit(1)
    assert values(delivered(late, private_kafka)) == payloads

    relay.set(databases="shop")
    only_shop = "SELECT array_agg(database) = '{shop}' FROM pglsn_kafka.stats"
    wait_until(lambda: relay.value(only_shop), 30, "the other relays to end")
    assert relay.stats()["pid"] == pid


def test_default_slot_is_remembered_when_the_database_is_renamed(relay, kafka, topic):
    server = relay.server
    relay.pause()
    payloads = relay.emit(2)
    relay.set(databases="store")
    server.sql("ALTER DATABASE shop RENAME TO store", database="postgres")
    server.create_database("shop")

    relay.resume(wait=False)
    store = Relay(server, "store", topic)

    assert values(delivered(store, kafka)) == payloads
    assert store.stats()["slot"] == "pglsn_kafka_shop"
