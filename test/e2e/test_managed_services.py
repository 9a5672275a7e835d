"""Remote servers that differ from a plain PostgreSQL: behind a pooler, or run by a service."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
from observe import delivered, findings, first_deliveries, values, wait_stats
from remoting import SLOT, each_delivery, problems

from harness import wait_until
from harness.command import Command, listener_variables
from harness.conda import conda_old_minor
from harness.gateway import PLAIN, Gateway
from harness.pgbouncer import PgBouncer
from harness.process import frozen, run
from harness.remote import ROLE, plain_stage, remote_conninfo

LEFT_IN_SESSION = """
SELECT name FROM pg_settings WHERE source = 'session'
    AND (name, setting) NOT IN (('application_name', ''), ('client_encoding', 'UTF8'))
UNION ALL SELECT statement FROM pg_prepared_statements
UNION ALL SELECT mode FROM pg_locks WHERE locktype = 'advisory'
UNION ALL SELECT pg_listening_channels()
UNION ALL SELECT relname FROM pg_class WHERE relpersistence = 't'"""


@pytest.fixture
def trusting(source):
    """The source, which now admits the relay's role with neither TLS nor a password."""
    source.write_file("data/pg_hba.conf", "local all all trust\nhost all all 127.0.0.1/32 trust\n")
    source.reload()
    return source


@pytest.fixture
def gateway(trusting):
    with closing(Gateway(trusting.port)) as made:
        yield made


def through(relay, port):
    relay.set(remote=remote_conninfo(relay.server, port, **PLAIN))
    return relay


def left_in_session(source, pooler):
    with source.connect(port=pooler.port, user=ROLE, client_encoding=None) as application:
        return application.execute(LEFT_IN_SESSION, prepare=False).fetchall()


def test_a_pooler_is_named_and_its_sessions_keep_nothing(trusting, make_host, kafka):
    relay = make_host(trusting, {"pglsn_kafka.remote": "host=/nowhere"}).create(wait=False)

    # One takes a replication connection for an ordinary one, and by default it refuses both.
    for settings in ({"ignore_startup_parameters": "replication"}, {}):
        with PgBouncer(trusting, ROLE, **settings) as pooler:
            through(relay, pooler.port)
            wait_stats(relay, lambda stats: stats["state"] == "blocked")
            found = findings(relay, "login", "error")
            assert left_in_session(trusting, pooler) == []
            assert "pooler" in found
            relay.wait_state("blocked", "pooler")
        relay.sql("SELECT pglsn_kafka.restart()")
        relay.wait_state("retrying", "could not connect")

    # From 1.23, PgBouncer pools the ordinary connections and passes the others on.
    trusting.sql(
        f"""ALTER ROLE {ROLE} SET search_path = queue;
            ALTER ROLE {ROLE} SET timezone = 'Asia/Tokyo';
            CREATE TABLE queue.timed (at timestamptz); ALTER TABLE queue.timed OWNER TO {ROLE};
            INSERT INTO queue.timed VALUES ('2026-01-01 00:00Z')"""
    )
    with (
        PgBouncer(trusting, ROLE, ignore_startup_parameters="replication") as pooler,
        closing(Gateway(pooler.port, replication_port=trusting.port)) as gateway,
    ):
        through(relay, gateway.port).flush()
        sent = relay.emit(2)
        relay.sql("SELECT pglsn_kafka.add_remote_route('queue.timed', %s, 'at')", [relay.topic])
        assert left_in_session(trusting, pooler) == []
        relay.flush()
        relay.sql("SELECT pglsn_kafka.backfill('queue.timed')")
        assert values(delivered(relay, kafka)) == [*sent, b"2026-01-01 00:00:00+00"]
        assert left_in_session(trusting, pooler) == []
        assert problems(relay) == ""


def test_the_command_names_a_pooler(trusting, stage, kafka):
    variables = listener_variables(trusting, kafka.bootstrap, SLOT)
    for settings, words in (({"ignore_startup_parameters": "replication"}, SLOT), ({}, "pooler")):
        with PgBouncer(trusting, ROLE, **settings) as pooler:
            command = Command.of(stage, {**variables, "PGLSN_DB_PORT": pooler.port})
            try:
                assert command.start(wait=False).wait() == 1
                assert words in command.log()
            finally:
                command.destroy()
            assert left_in_session(trusting, pooler) == []


def fail_over(server):
    """To the next timeline, with the slot, as a service does that keeps slots for its standby."""
    server.stop()
    server.write_file("data/standby.signal", "")
    server.start()
    server.promote()


@each_delivery
@pytest.mark.slow
def test_failovers_of_a_server_that_withholds_its_timelines(
    delivery, trusting, gateway, make_host, kafka
):
    gateway.replacements = {b"TIMELINE_HISTORY": b"TIMELINE_REFUSED"}
    relay = through(make_host(trusting, delivery), gateway.port).create()
    sent = relay.emit(2)
    relay.flush()
    with frozen(relay.stats()["pid"]):
        gateway.cut()
        sent += relay.emit(1)
        fail_over(trusting)
        sent += relay.emit(1)
    assert values(delivered(relay, kafka)) == sent
    assert gateway.replaced
    assert problems(relay) == ""

    # The history file is missing, and the next failover loses a commit that was delivered.
    relay.pause()
    gateway.replacements = {}
    fail_over(trusting)
    sent += relay.emit(1)
    trusting.stop()
    run(["cp", "-a", trusting.data, trusting.directory / "standby"])
    trusting.start()
    (trusting.data / "pg_wal/00000003.history").unlink()
    relay.resume()
    sent += relay.emit(1)
    records = delivered(relay, kafka)
    assert values(records) == sent
    assert len({record.id[:8] for record in records}) == 1, "a repeat would get another id"

    relay.pause()
    trusting.stop()
    shutil.rmtree(trusting.data)
    (trusting.directory / "standby").rename(trusting.data)
    gateway.replacements = {b"TIMELINE_HISTORY": b"TIMELINE_REFUSED"}
    fail_over(trusting)
    sent += relay.emit(500)
    relay.resume(wait=False)
    relay.wait_state("blocked", "an earlier state")
    relay.sql("SELECT pglsn_kafka.reset_slot()")
    later = first_deliveries(delivered(relay, kafka))
    assert values(later)[-500:] == sent[-500:]
    assert later[-1].id[:8] != records[0].id[:8], "an id of the lost commit could come again"


@pytest.mark.slow
def test_a_slot_that_is_made_anew_behind_the_position_is_a_gap(trusting, gateway, make_host):
    """The failover loses only WAL without events, and then the slot. An event precedes the next."""
    gateway.replacements = {b"TIMELINE_HISTORY": b"TIMELINE_REFUSED"}
    filler = "SELECT pg_logical_emit_message(false, 'filler', repeat('x', %s))"
    relay = through(make_host(trusting), gateway.port).create()
    relay.emit(1)
    relay.flush()
    trusting.stop()
    run(["cp", "-a", trusting.data, trusting.directory / "standby"])
    trusting.start()
    trusting.sql(filler, [1_000_000])
    relay.flush()
    relay.pause()
    trusting.stop()
    shutil.rmtree(trusting.data)
    (trusting.directory / "standby").rename(trusting.data)
    fail_over(trusting)
    trusting.sql("SELECT pg_drop_replication_slot(%s)", [SLOT])
    relay.emit(1)
    trusting.sql("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", [SLOT])
    trusting.sql(filler, [2_000_000])
    trusting.sql("CHECKPOINT")
    relay.resume(wait=False)
    relay.wait_state("blocked", "There may be a gap", 10)


def test_refused_settings_and_an_insert_position_in_another_range(
    trusting, gateway, make_host, kafka
):
    """Windows refuses the first setting. Aurora's volume has positions of its own."""
    refused = (b"client_connection_check_interval", b"wal_sender_timeout", b"jit")
    gateway.replacements = dict.fromkeys(refused, b"port")  # which no session may set
    trusting.sql("ALTER FUNCTION pg_current_wal_insert_lsn RENAME TO true_insert_lsn")
    move = """CREATE OR REPLACE FUNCTION pg_catalog.pg_current_wal_insert_lsn() RETURNS pg_lsn
              LANGUAGE sql AS $$SELECT {}$$"""
    trusting.sql(move.format("true_insert_lsn()"))
    relay = through(make_host(trusting), gateway.port).create()
    assert gateway.replaced == set(refused)

    # A commit that is not yet written lies beyond every position but the insert position.
    trusting.set(synchronous_commit="off", wal_writer_delay="10s")
    sent = []
    for position in ("'B0234/7C794C04'::pg_lsn", "'0/10'::pg_lsn"):
        trusting.sql("SET synchronous_commit = on;" + move.format(position))
        sent += relay.emit(1)
        assert values(delivered(relay, kafka, timeout=8)) == sent
    relay.sql("SELECT pglsn_kafka.backfill('queue.events', 'id = 1')")
    assert values(delivered(relay, kafka)) == [*sent, sent[0]]


@pytest.mark.min_pg(17)
def test_waiting_for_a_standby_of_the_remote_server_is_retrying(remote, kafka):
    source = remote.source
    sent = remote.emit(1)
    remote.flush()
    source.sql("SELECT pg_create_physical_replication_slot('replica_2', true)")
    source.set(synchronized_standby_slots="replica_2")
    sent += remote.emit(1)
    error = remote.wait_state("retrying", "synchronized_standby_slots", 15)["last_error"]
    assert '"replica_2"' in error
    assert '"replica_2"' in findings(remote, "failover", "error")
    source.set(synchronized_standby_slots=None)
    assert values(delivered(remote, kafka)) == sent
    remote.wait_state("streaming")

    # After a restart, the relay reads the WAL for its last commit before it streams.
    remote.pause()
    source.set(synchronized_standby_slots="gone")
    source.restart("immediate")
    remote.resume(wait=False)
    remote.wait_state("retrying", '"gone"', 15)
    source.set(synchronized_standby_slots=None)
    assert values(delivered(remote, kafka)) == sent


@pytest.mark.slow
def test_waiting_for_a_commit_to_become_visible_is_retrying(source, make_host):
    """The relay looks an unknown table up, which it cannot while the commit awaits a standby."""
    source.sql(f"CREATE PUBLICATION {SLOT} FOR ALL TABLES")
    relay = make_host(source).create()
    source.set(synchronous_standby_names="away")
    is_awaited = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'"

    def commit_waits():
        written = pool.submit(source.sql, "DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT 1")
        wait_until(lambda: written.done() or source.sql(is_awaited))
        return not written.done()

    with ThreadPoolExecutor() as pool:
        try:
            wait_until(commit_waits)  # the checkpointer applies the setting a moment later
            relay.wait_state("retrying", "synchronous_standby_names", 15)
        finally:
            source.set(synchronous_standby_names=None)
    relay.wait_state("streaming")


@pytest.mark.slow
def test_a_table_joins_the_publication_under_no_open_writer(remote, kafka):
    """Before the minor versions of May 2025, the stream would go on leaving that table out."""
    source = remote.source
    remote.as_owner("CREATE TABLE queue.more (topic text, payload json)")
    insert = "INSERT INTO queue.more VALUES (%s, %s)"
    published = "SELECT 1 FROM pg_publication_tables WHERE tablename = 'more'"
    with source.connect(autocommit=False) as writer:
        writer.execute(insert, [remote.topic, "0"])
        remote.set(tables="queue.events, queue.more")
        wait_stats(remote, lambda stats: stats["state"] == "retrying" or source.sql(published))
        assert not source.sql(published)
        remote.wait_state("retrying", f"process {writer.info.backend_pid}")

        # Other writers do not queue behind the relay meanwhile.
        for _ in range(20):
            source.sql(insert, [remote.topic, "0"], options="-c lock_timeout=1ms")
    remote.flush()
    source.sql(insert, [remote.topic, "1"])
    assert values(delivered(remote, kafka)) == [b"1"]


@pytest.mark.debian_server
@pytest.mark.slow
def test_a_table_that_a_person_publishes_under_an_open_writer(make_source, make_host, kafka):
    """On a version that has that fault, every row that commits after flush() is relayed."""
    source = make_source(stage=plain_stage(conda_old_minor()))
    source.sql(
        f"""CREATE PUBLICATION {SLOT} FOR TABLE queue.events;
            CREATE TABLE queue.more (topic text, payload json)"""
    )
    relay = make_host(source).create()
    insert = "INSERT INTO queue.more VALUES (%s, %s)"
    with source.connect(autocommit=False) as writer:
        writer.execute(insert, [relay.topic, "0"])
        source.sql(f"ALTER PUBLICATION {SLOT} ADD TABLE queue.more")
        relay.set(tables="queue.events, queue.more")
        relay.try_flush(1)
    relay.flush()
    source.sql(insert, [relay.topic, "1"])
    assert values(delivered(relay, kafka)) == [b"1"]


@pytest.mark.slow
def test_a_table_under_except_blocks(trusting, gateway, make_host):
    """The view stands for PostgreSQL 19's catalog, where such a table has a row with prexcept."""
    trusting.sql(
        f"""SET allow_system_table_mods = on; CREATE PUBLICATION {SLOT} FOR ALL TABLES;
            CREATE TABLE excepted (prrelid regclass PRIMARY KEY);
            CREATE VIEW pg_catalog.publication_rel_19 AS
                SELECT 1::oid AS oid, e.xmin, p.oid AS prpubid, prrelid::oid, true AS prexcept
                FROM excepted e, pg_publication p;
            GRANT SELECT ON publication_rel_19 TO PUBLIC;
            CREATE TABLE queue.all_events (LIKE queue.events) PARTITION BY RANGE (id);
            ALTER TABLE queue.all_events ATTACH PARTITION queue.events DEFAULT"""
    )
    gateway.replacements = {b"pg_publication_rel": b"publication_rel_19"}
    relay = through(make_host(trusting), gateway.port).create()
    relay.emit(1)
    relay.flush()
    trusting.sql("INSERT INTO excepted VALUES ('queue.all_events')")
    assert "EXCEPT" in findings(relay, "publication", "error")
    assert not relay.try_flush(0.5)
    relay.wait_state("blocked", "may have had rows inserted while")
    trusting.sql("DELETE FROM excepted")
    relay.sql("SELECT pglsn_kafka.reset_slot()")
    relay.flush()


@pytest.mark.min_pg(15)
def test_a_two_phase_slot_and_a_neighbour_with_a_row_filter(make_source, make_host, kafka):
    source = make_source({"max_prepared_transactions": 2})
    source.sql(
        f"""CREATE TABLE neighbour (id int PRIMARY KEY, body text);
            ALTER TABLE neighbour ALTER body SET STORAGE EXTERNAL;
            CREATE PUBLICATION {SLOT} FOR TABLE queue.events, neighbour WHERE (id > 1)"""
    )
    source.sql("SELECT pg_create_logical_replication_slot(%s, 'pgoutput', false, true)", [SLOT])
    relay = make_host(source, {"pglsn_kafka.publication": SLOT})
    for payload, ending in (("0", "ROLLBACK"), ("1", "COMMIT")):
        with source.connect() as session:
            session.execute("BEGIN")
            session.execute(
                "INSERT INTO queue.events (topic, payload) VALUES (%s, %s)", [relay.topic, payload]
            )
            session.execute("PREPARE TRANSACTION 'payment'")
            session.execute(f"{ending} PREPARED 'payment'")
    error = relay.create(wait=False).wait_state("blocked")["last_error"]
    assert "two_phase" in error
    assert "two_phase" in problems(relay)
    source.sql(error[error.index("SELECT pg_copy") :].partition(";")[0])
    relay.set(slot="new_slot")
    assert values(delivered(relay, kafka)) == [b"1"]

    # pgoutput sends this update as an insert, which lacks the long value.
    source.sql("INSERT INTO neighbour VALUES (1, repeat('x', 9000))")
    source.sql("UPDATE neighbour SET id = 2")
    relay.insert("2")
    assert values(delivered(relay, kafka, timeout=10)) == [b"1", b"2"]


def test_a_row_in_a_half_detached_partition_is_a_gap(make_source, make_host, kafka):
    source = make_source(
        schema="""CREATE SCHEMA queue;
                  CREATE TABLE queue.events (day int DEFAULT 1, topic text, payload json)
                      PARTITION BY LIST (day);
                  CREATE TABLE queue.day_1 PARTITION OF queue.events FOR VALUES IN (1);
                  CREATE TABLE queue.day_2 PARTITION OF queue.events FOR VALUES IN (2)"""
    )
    relay = make_host(source).create()
    counted = "SELECT pg_stat_get_tuples_inserted('queue.day_1'::regclass) = %s"
    sent = relay.emit(1)
    wait_until(lambda: source.value(counted, [1]))
    with source.connect() as writer:
        writer.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM queue.events")
        with pytest.raises(psycopg.errors.LockNotAvailable):
            source.sql(
                "ALTER TABLE queue.events DETACH PARTITION queue.day_1 CONCURRENTLY",
                options="-c lock_timeout=200ms",
            )
        assert values(delivered(relay, kafka)) == sent
        assert "half detached" in findings(relay, "publication", "warning")
        writer.execute("INSERT INTO queue.events (topic, payload) VALUES ('lost', '2'); COMMIT")
    wait_until(lambda: source.value(counted, [2]))
    assert not relay.try_flush(0.5)
    relay.wait_state("blocked", "queue.day_1 may have had rows inserted")
