"""check(): each finding is provoked, and where its hint is SQL, running that mends it."""

import socket
import time
from contextlib import closing

import psycopg
import pytest
from observe import NO_SPARE_WORKER

from harness import Relay, free_port, wait_until
from harness.standby import wait_slot_synced

pytestmark = pytest.mark.settings({"max_slot_wal_keep_size": "1GB"})


def check(server, **options):
    started = time.monotonic()
    rows = server.dicts("SELECT * FROM pglsn_kafka.check()", **options)
    assert time.monotonic() - started < 10
    assert all(row["detail"] and bool(row["hint"]) == (row["status"] != "ok") for row in rows), rows
    return rows


def find(server, name, status, fragment="", rows=None):
    rows = [row for row in rows or check(server) if row["name"] == name]
    found = [row for row in rows if row["status"] == status and fragment in row["detail"]]
    assert found, rows
    return found[0]


def problems(server):
    return [row for row in check(server) if row["status"] != "ok"]


def wait_for_no_problems(server):
    """A relay that has just been started again is a finding until a broker has answered it."""
    wait_until(lambda: not problems(server), 30, lambda: f"no findings: {problems(server)}")


def follow(server, finding):
    server.psql(finding["hint"])
    server.reload()


def test_healthy_set_up_has_no_findings(relay):
    relay.emit()
    relay.flush()

    assert problems(relay.server) == []
    assert relay.value("SELECT count(*) FROM pg_replication_slots") == 1


@pytest.mark.settings(
    {
        "shared_preload_libraries": "plpgsql",
        "wal_level": "replica",
        "pglsn_kafka.databases": "postgres",
        "max_worker_processes": 1,
        "max_wal_senders": 0,
        "max_replication_slots": 1,
        "max_slot_wal_keep_size": -1,
    }
)
def test_hints_take_a_bare_server_to_a_working_relay(postgres, kafka, topic):
    postgres.sql("CREATE EXTENSION pglsn_kafka; CREATE SCHEMA queue")
    rows = check(postgres)
    find(postgres, "relay", "error", "no relay", rows)
    find(postgres, "slot", "warning", "not been made", rows)
    find(postgres, "brokers", "ok", rows=rows)
    for name in ("preload", "wal_level", "database", "workers", "wal_senders", "free_slots"):
        postgres.psql(find(postgres, name, "error", rows=rows)["hint"])
    for name in ("tables", "retained_wal"):
        postgres.psql(find(postgres, name, "warning", rows=rows)["hint"])
    postgres.restart()
    if problems_left := [
        row for row in check(postgres) if row["name"] == "workers" and row["hint"]
    ]:
        postgres.psql(problems_left[0]["hint"])
        postgres.restart()

    relay = Relay(postgres, topic=topic)
    relay.wait_state("streaming")
    payloads = relay.emit()
    assert [record.value for record in kafka.consume(topic, 1)] == payloads
    assert problems(postgres) == []
    assert postgres.value("SHOW shared_preload_libraries") == "plpgsql, pglsn_kafka"


def test_tables(relay):
    relay.sql("""
        CREATE UNLOGGED TABLE fast (topic text, payload json);
        CREATE TABLE bare (topic text);
        CREATE MATERIALIZED VIEW seen AS TABLE queue.events;
        CREATE TABLE "Mixed" (topic text, payload json);
        CREATE TABLE parted (n int, topic text, payload json) PARTITION BY LIST (n);
        CREATE UNLOGGED TABLE part PARTITION OF parted DEFAULT;
        CREATE TABLE routed (kind text, body text);
        SELECT pglsn_kafka.add_route('routed', 'x.${kind}', 'body');
        ALTER DATABASE shop SET pglsn_kafka.tables =
            'fast, bare, seen, Mixed, parted, no.*, queue.*';
    """)
    server = relay.server
    with relay.connect(autocommit=False) as locker:
        locker.execute("LOCK fast, bare, parted, routed, queue.events")
        rows = check(server)

    find(server, "tables", "ok", "queue.events is relayed", rows)
    find(server, "tables", "ok", "public.routed is relayed by its route", rows)
    find(server, "tables", "error", "public.seen is not a table or an ordinary view", rows)
    find(server, "tables", "warning", "no.* matches no table", rows)
    assert '"Mixed"' in find(server, "tables", "warning", "mixed does not exist", rows)["hint"]
    for fragment in ("fast is unlogged", "part is unlogged", 'bare has no column "payload"'):
        follow(server, find(server, "tables", "error", fragment, rows))
    rows = check(server)
    for name in ("fast", "parted", "bare"):
        find(server, "tables", "ok", f"public.{name} is relayed", rows)

    relay.sql("SELECT pglsn_kafka.drop_route('routed')")
    relay.sql("ALTER DATABASE shop SET pglsn_kafka.tables = ''")
    find(server, "tables", "warning", "no table or route")


def test_foreign_partition(relay):
    relay.sql("""
        CREATE FOREIGN DATA WRAPPER nowhere;
        CREATE SERVER far FOREIGN DATA WRAPPER nowhere;
        CREATE TABLE parted (n int, topic text, payload json) PARTITION BY LIST (n);
        CREATE FOREIGN TABLE part PARTITION OF parted DEFAULT SERVER far;
        ALTER DATABASE shop SET pglsn_kafka.tables = 'parted';
    """)

    find(relay.server, "tables", "error", "public.part is a foreign table")


def test_route_that_lost_a_column(relay):
    relay.sql("""
        CREATE TABLE routed (kind text, body text);
        SELECT pglsn_kafka.add_route('routed', 'x.${kind}', 'body');
        ALTER EVENT TRIGGER pglsn_kafka_ddl_end DISABLE;
        ALTER TABLE routed RENAME kind TO sort;
    """)

    find(relay.server, "tables", "error", 'no column "kind", which its route needs')


def test_reads_the_settings_that_a_relay_would_get(relay):
    relay.sql("ALTER DATABASE shop SET pglsn_kafka.tables = 'inherited'")
    query = "SELECT detail FROM pglsn_kafka.check() WHERE name = 'tables'"
    with relay.connect() as session:
        session.execute("ALTER DATABASE shop SET pglsn_kafka.tables = 'newer'")
        assert "public.newer" in session.execute(query).fetchone()[0]
        session.execute("ALTER DATABASE shop RESET pglsn_kafka.tables")
        assert session.execute(query).fetchone()[0] == "queue.events is relayed"


def test_settings_and_secrets(relay):
    server = relay.server
    path = server.write_file("kafka.properties", "ssl.key.password=s3cret-1", mode=0o644)
    relay.set(conninfo="password=s3cret-2", kafka_options_file=path)
    rows = check(server)
    find(server, "secrets", "warning", 'conninfo holds "password"', rows)
    find(server, "secrets", "warning", "every user of this machine", rows)

    relay.set(kafka_options="sasl.password=s3cret-3")
    server.append_conf("pglsn_kafka.delivery = 'exactly-once'")
    rows += check(server)
    find(server, "secrets", "warning", 'kafka_options holds "sasl.password"', rows)
    find(server, "settings", "error", "could not apply pglsn_kafka.delivery", rows)
    assert "s3cret" not in str(rows)


def test_a_forgotten_restart(relay):
    relay.sql("ALTER DATABASE shop SET work_mem = '5MB'")
    find(relay.server, "settings", "ok")
    relay.sql("ALTER DATABASE shop SET pglsn_kafka.tables = 'queue.*'")

    follow(relay.server, find(relay.server, "settings", "error", "ALTER DATABASE"))

    relay.flush()
    wait_for_no_problems(relay.server)


@pytest.mark.settings(NO_SPARE_WORKER)
def test_login_refused(relay):
    relay.sql("CREATE ROLE plain LOGIN")
    relay.sql("ALTER DATABASE shop SET pglsn_kafka.conninfo = 'user=plain'")

    assert "REPLICATION" in str(find(relay.server, "login", "error")).upper()


@pytest.mark.settings(NO_SPARE_WORKER)
@pytest.mark.slow
def test_answers_in_time_when_nothing_else_does(relay):
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        relay.connect(autocommit=False) as locker,
    ):
        port = silent.getsockname()[1]
        relay.sql(f"ALTER DATABASE shop SET pglsn_kafka.conninfo = 'host=127.0.0.1 port={port}'")
        relay.sql(f"ALTER DATABASE shop SET pglsn_kafka.brokers = '127.0.0.1:{port}'")
        locker.execute("LOCK pglsn_kafka.dead_letters")
        rows = check(relay.server)

        find(relay.server, "login", "error", "more than 3 seconds", rows)
        find(relay.server, "brokers", "error", rows=rows)
        with pytest.raises(psycopg.errors.QueryCanceled):
            relay.sql("SET statement_timeout = 300; SELECT pglsn_kafka.check()")


@pytest.mark.slow
def test_brokers_down_or_unset(relay):
    address = f"127.0.0.1:{free_port()}"
    relay.sql(f"ALTER DATABASE shop SET pglsn_kafka.brokers = '{address}'")
    find(relay.server, "brokers", "error", address)

    relay.sql("ALTER DATABASE shop SET pglsn_kafka.brokers = ''")
    find(relay.server, "brokers", "error", "not set")


@pytest.mark.settings({"pglsn_kafka.decoder": "wal2json"})
def test_plugin_missing(make_postgres, stage_without_wal2json):
    server = make_postgres(stage=stage_without_wal2json)
    server.sql("CREATE EXTENSION pglsn_kafka")

    assert "wal2json" in find(server, "plugin", "error", "not installed")["hint"]


@pytest.mark.settings({"max_wal_senders": 1})
@pytest.mark.settings(NO_SPARE_WORKER)
def test_last_sender_is_the_relays(relay):
    rows = check(relay.server)

    find(relay.server, "wal_senders", "warning", "1 of 1", rows)
    find(relay.server, "login", "ok", rows=rows)


def test_slot_moved_gone_and_dropped(relay):
    server = relay.server
    slot = relay.stats()["slot"]
    relay.pause()
    find(server, "relay", "warning", "paused")
    relay.emit()
    relay.sql("SELECT pg_replication_slot_advance(%s, pg_current_wal_lsn())", [slot])
    find(server, "slot", "error", "was moved")

    relay.sql("SELECT pg_drop_replication_slot(%s)", [slot])
    relay.resume(wait=False)
    relay.wait_state("blocked")
    rows = check(server)
    find(server, "relay", "error", "blocked", rows)
    follow(server, find(server, "slot", "error", "is gone", rows))
    relay.wait_state("streaming")
    assert problems(server) == []

    relay.sql("SELECT pglsn_kafka.drop_slot()")
    find(server, "slot", "warning", "drop_slot()")


def test_slot_in_other_use(relay):
    server = relay.server
    slot = relay.stats()["slot"]
    relay.pause()
    relay.sql("SELECT pg_copy_logical_replication_slot(%s, 'busy', false, 'pgoutput')", [slot])
    relay.sql("ALTER DATABASE shop SET pglsn_kafka.slot = 'busy'")
    with closing(relay.connect(replication="database")) as reader:
        reader.pgconn.exec_(
            b"START_REPLICATION SLOT busy LOGICAL 0/0 (proto_version '1', publication_names 'p')"
        )

        follow(server, find(server, "slot", "error", f"process {reader.info.backend_pid}"))
        query = "SELECT NOT active FROM pg_replication_slots WHERE slot_name = 'busy'"
        wait_until(lambda: server.value(query), 30, "the reader to go")


def test_slot_waits_for_a_transaction(relay):
    relay.sql("ALTER DATABASE shop SET pglsn_kafka.slot = 'slow'")
    with relay.connect(autocommit=False) as writer, closing(relay.connect()) as maker:
        writer.execute("SELECT pg_current_xact_id()")
        maker.pgconn.send_query(b"SELECT pg_create_logical_replication_slot('slow', 'pgoutput')")
        query = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'transactionid'"
        wait_until(lambda: relay.value(query), 30, "the slot to wait")

        hint = find(relay.server, "slot", "warning", "is being made")["hint"]
        assert writer.info.backend_pid in [row[0] for row in relay.sql(hint)]


def test_restored_database(relay, make_postgres):
    copy = make_postgres()
    copy.psql(relay.server.pg_dump())

    follow(copy, find(copy, "slot", "error", "restored from a dump"))
    Relay(copy).wait_state("streaming")
    assert problems(copy) == []


def test_slot_of_another_kind(relay):
    relay.sql("SELECT pg_create_physical_replication_slot('physical')")
    relay.sql("SELECT pg_create_logical_replication_slot('other', 'pgoutput')")

    relay.sql("ALTER DATABASE shop SET pglsn_kafka.slot = 'physical'")
    find(relay.server, "slot", "error", "not a logical slot of this database")
    relay.sql("ALTER DATABASE shop SET pglsn_kafka.slot = 'other'")
    find(relay.server, "plugin", "error", '"pgoutput"')


def test_slot_nearly_lost_then_lost(relay):
    def write_segments(count):
        for _ in range(count):
            relay.emit()
            relay.sql("SELECT pg_switch_wal()")

    relay.pause()
    relay.server.set(max_slot_wal_keep_size="48MB")
    write_segments(3)
    find(relay.server, "retained_wal", "warning", "is lost beyond 48 MB")

    write_segments(3)
    relay.sql("CHECKPOINT")
    find(relay.server, "slot", "error", "max_slot_wal_keep_size")


@pytest.mark.settings(NO_SPARE_WORKER)
def test_synchronous_standby_capture(relay):
    relay.server.set(synchronous_standby_names="*", synchronous_commit="local")

    find(relay.server, "synchronous_standby", "error", "would take the relay")


@pytest.mark.max_pg(16)
def test_failover_without_slot_synchronization(relay):
    relay.sql("SELECT pg_create_physical_replication_slot('standby')")

    find(relay.server, "failover", "warning", "before PostgreSQL 17")


@pytest.mark.min_pg(17)
def test_failover_readiness(relay):
    server = relay.server
    standby = server.make_standby(sync_slots=False)
    find(standby, "failover", "warning", "not synchronized")

    follow(server, find(server, "failover", "warning", "synchronized_standby_slots is empty"))
    find(server, "failover", "ok", "wait for the standbys")

    standby.stop()
    query = "SELECT NOT active FROM pg_replication_slots WHERE slot_name = 'standby'"
    wait_until(lambda: server.value(query), 30, "the standby's slot to be released")
    find(server, "failover", "error", "no standby is using")


@pytest.mark.min_pg(17)
def test_a_synchronized_slot_is_no_orphan(relay):
    standby = relay.server.make_standby()
    wait_slot_synced(relay.server, standby, relay.stats()["slot"])

    rows = check(standby)
    find(standby, "failover", "ok", "is synchronized", rows)
    find(standby, "orphaned_slots", "ok", rows=rows)


def test_the_slot_of_a_former_primary(relay):
    server = relay.server
    relay.flush()
    server.stop()
    server.write_file("data/standby.signal", "")
    server.start()

    rows = check(server)
    find(server, "failover", "warning", "of its own" if server.major >= 17 else "before", rows)
    follow(server, find(server, "orphaned_slots", "warning", '"pglsn_kafka_shop"', rows))
    assert server.sql("SELECT FROM pg_replication_slots") == []


def test_orphaned_slots(relay):
    server = relay.server
    server.create_database("former")
    server.sql("ALTER DATABASE former SET pglsn_kafka.slot = 'custom'")
    Relay(server, "former").create().flush()
    for name in ("pglsn_kafka_old", "unrelated"):
        relay.sql("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", [name])
    relay.set(databases="shop")
    query = "SELECT NOT active FROM pg_replication_slots WHERE slot_name = 'custom'"
    wait_until(lambda: server.value(query), 30, "the other relay to stop")

    rows = check(server)
    for name in ("custom", "pglsn_kafka_old"):
        follow(server, find(server, "orphaned_slots", "warning", f'"{name}"', rows))
    wait_for_no_problems(server)


def test_dead_letters_waiting(relay):
    relay.insert("1", topic="not a topic")
    relay.flush()

    find(relay.server, "dead_letters", "warning", "1 dead letter is waiting")


def test_http_port_busy(relay):
    with socket.create_server(("127.0.0.1", 0)) as other:
        relay.set(http_port=other.getsockname()[1])
        relay.server.wait_log("could not listen for HTTP")

        find(relay.server, "http", "error", "in use")


def test_granted_role_sees_the_same(relay):
    relay.sql("CREATE ROLE operator LOGIN")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        check(relay.server, user="operator")

    relay.sql("GRANT EXECUTE ON FUNCTION pglsn_kafka.check() TO operator")
    assert {row["status"] for row in check(relay.server, user="operator")} == {"ok"}


def test_no_hint_to_paste_makes_a_copy_publish(relay, make_postgres, topic):
    relay.emit()
    relay.flush()
    copy = Relay(make_postgres(backup_of=relay.server), topic=topic)
    copy.wait_state("blocked", "is a copy")
    gone = find(copy.server, "slot", "error", "is gone")["hint"]
    copy.sql("SELECT pglsn_kafka.drop_slot()")
    copy.wait_state("paused")
    dropped = find(copy.server, "slot", "warning", "was dropped")["hint"]
    for hint in (gone, dropped):
        assert hint.startswith("This server is a copy") and "staging" in hint

    copy.sql("SELECT pglsn_kafka.reset_slot()")
    copy.sql("SELECT pglsn_kafka.drop_slot()")
    assert find(copy.server, "slot", "warning")["hint"] == "SELECT pglsn_kafka.reset_slot();"
