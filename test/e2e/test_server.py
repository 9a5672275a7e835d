"""The database comes first: outages, shutdown, WAL, memory, and the relay's own connection."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from observe import (
    NO_AUTO_CREATE,
    NO_SPARE_WORKER,
    delivered,
    first_deliveries,
    log_lines,
    lsn,
    notices,
    peak_private_memory,
    refusal,
    restricts_plugins,
    slot_names,
    values,
    wait_stats,
    wal_position,
)

from harness import Relay, wait_until
from harness.process import frozen
from harness.relay import OUTBOX_DDL

MB = 1 << 20
SHUTDOWN_LIMIT = 5


def emit_large(relay, count, size):
    relay.sql(
        """INSERT INTO queue.events (topic, payload)
           SELECT %s, rpad(n::text, %s)::json FROM generate_series(1, %s) n""",
        [relay.topic, size, count],
    )


def assert_prompt_clean_shutdown(server):
    server.stop("fast", timeout=SHUTDOWN_LIMIT)
    logged = len(server.log())
    server.start()
    assert "database system was shut down at" in server.log(logged)


@pytest.mark.settings({"pglsn_kafka.missing_topic_timeout": "2s"})
@pytest.mark.slow
def test_an_outage_holds_the_slot_and_not_the_server(relay, private_kafka, topic):
    private_kafka.create_topic(topic)
    payloads = relay.emit(1)
    relay.flush()

    private_kafka.kill()
    payloads += relay.emit(100)
    commit_end = lsn(relay.value("SELECT pg_current_wal_lsn()"))
    relay.wait_state("retrying")
    assert not relay.try_flush(2.5)
    assert lsn(relay.slot()["confirmed_flush_lsn"]) < commit_end
    assert_prompt_clean_shutdown(relay.server)
    logged = len(relay.server.log())
    relay.wait_state("retrying", private_kafka.bootstrap)

    private_kafka.start()

    # A broker that has just started may not know its topics yet. That makes no dead letter.
    records = private_kafka.consume(topic, 101, timeout=60)
    assert values(records) == payloads
    assert values(first_deliveries(delivered(relay, private_kafka))) == payloads
    assert relay.dead_letters() == []
    relay.wait_state("streaming")
    assert log_lines(relay.server, logged) < 40


@pytest.mark.settings({"pglsn_kafka.max_buffer": "1MB"})
@pytest.mark.slow
def test_a_frozen_broker_holds_up_neither_ddl_nor_shutdown(relay, private_kafka, topic):
    server = relay.server
    private_kafka.create_topic(topic)
    server.create_database("other")
    relay.insert("0")
    relay.flush()

    private_kafka.freeze()
    emit_large(relay, 5000, 1000)
    pid = wait_stats(relay, lambda stats: stats["buffer_bytes"] > MB / 2)["pid"]

    with relay.connect(options="-c statement_timeout=20s") as connection:
        connection.execute("DROP DATABASE other")
        connection.execute("ALTER TABLE queue.events ADD note text")
        connection.execute("VACUUM FULL queue.events, pglsn_kafka.dead_letters, pglsn_kafka.routes")
    holds = "SELECT xact_start, backend_xid, backend_xmin FROM pg_stat_activity WHERE pid = %s"
    wait_until(lambda: relay.sql(holds, [pid]) == [(None,) * 3], 30, "no open transaction")
    assert_prompt_clean_shutdown(server)

    private_kafka.thaw()
    records = first_deliveries(delivered(relay, private_kafka, timeout=60))
    assert [int(value) for value in values(records)] == [*range(5001)]


@pytest.mark.settings({"pglsn_kafka.max_buffer": "1MB", "wal_sender_timeout": "2s"})
@pytest.mark.settings(NO_SPARE_WORKER)
@pytest.mark.slow
def test_a_full_buffer_outlasts_wal_sender_timeout(relay, private_kafka, topic):
    private_kafka.create_topic(topic)
    relay.insert("0")
    relay.flush()
    processes = relay.stats()["pid"], relay.slot()["active_pid"]

    private_kafka.freeze()
    emit_large(relay, 10_000, 1000)
    wait_stats(relay, lambda stats: stats["buffer_bytes"] > MB / 2)
    full_at = relay.value("SELECT now()")
    heard = "SELECT reply_time > %s + interval '3s' FROM pg_stat_replication WHERE pid = %s"
    wait_until(lambda: relay.value(heard, [full_at, processes[1]]), 30, "feedback while it is full")
    assert not relay.try_flush(0.1)
    stats = relay.stats()
    one_event = stats["buffer_bytes"] / stats["events_in_flight"]
    assert stats["buffer_bytes"] < MB + one_event
    private_kafka.thaw()

    records = private_kafka.consume(topic, 10_001, timeout=60)
    assert [int(value) for value in values(records)] == [*range(10_001)]
    assert (relay.stats()["pid"], relay.slot()["active_pid"]) == processes


@pytest.mark.settings({"wal_sender_timeout": "1s"})
@pytest.mark.settings(NO_SPARE_WORKER)
@pytest.mark.slow
def test_a_stalled_relay_outlasts_wal_sender_timeout(relay, kafka):
    relay.flush()
    pid, walsender = relay.stats()["pid"], relay.slot()["active_pid"]
    overdue = "SELECT reply_time < now() - interval '2s' FROM pg_stat_replication WHERE pid = %s"

    with frozen(pid):
        wait_until(lambda: relay.sql(overdue, [walsender]) != [(False,)], 30, "2 s of silence")
    payloads = relay.emit(1)

    assert values(delivered(relay, kafka)) == payloads
    assert (relay.stats()["pid"], relay.slot()["active_pid"]) == (pid, walsender)


@pytest.mark.settings({"pglsn_kafka.kafka_options": "queue.buffering.max.messages=100"})
@pytest.mark.slow
def test_a_tiny_producer_queue_only_slows_the_relay(relay, kafka):
    pid = relay.stats()["pid"]

    payloads = relay.emit(100_000)

    assert values(delivered(relay, kafka, timeout=120)) == payloads
    assert relay.stats()["pid"] == pid


@pytest.mark.unsanitized
@pytest.mark.settings({"pglsn_kafka.max_buffer": "4MB"})
@pytest.mark.slow
def test_a_transaction_far_larger_than_the_buffer(relay, kafka, topic):
    pid = relay.stats()["pid"]

    emit_large(relay, 10_000, 10_000)
    relay.flush(120)

    assert peak_private_memory(pid) + peak_private_memory(relay.sender_pid()) < (4 + 32) * MB
    assert [int(record.value) for record in kafka.scan(topic)] == [*range(1, 10_001)]


@pytest.mark.settings({"pglsn_kafka.max_buffer": "1MB"})
def test_an_event_larger_than_the_buffer_still_passes(relay, kafka, topic):
    kafka.create_topic(topic, config={"max.message.bytes": 4 * MB})
    relay.set(kafka_options=f"message.max.bytes={4 * MB}")
    relay.flush()

    emit_large(relay, 3, 3 * MB)

    assert [len(value) for value in values(delivered(relay, kafka))] == [3 * MB] * 3


@pytest.mark.slow
def test_a_quiet_outbox_holds_no_wal(relay):
    server = relay.server
    relay.emit(1)
    relay.flush()

    def slot_is_past(position):
        server.sql("CHECKPOINT")  # logs the running transactions, which lets restart_lsn move
        slot = relay.slot()
        return min(lsn(slot["restart_lsn"]), lsn(slot["confirmed_flush_lsn"])) >= position

    for database in ("shop", "postgres"):
        server.sql("CREATE TABLE busy AS SELECT generate_series(1, 100000)", database=database)
        position = lsn(wal_position(server))
        wait_until(lambda p=position: slot_is_past(p), 60, f"the slot to pass {database}'s writes")

    # Nor does the relay feed itself: it commits nothing while there is nothing to do.
    next_xid = "SELECT pg_snapshot_xmax(pg_current_snapshot())"
    server.set(autovacuum=False)
    relay.flush()
    before = relay.value(next_xid)
    relay.flush()
    relay.flush()
    assert relay.value(next_xid) == before


def test_waiting_for_create_extension_holds_no_wal(postgres):
    postgres.sql("CREATE TABLE busy AS SELECT generate_series(1, 100000)")
    position = wal_position(postgres)

    def released():
        postgres.sql("CHECKPOINT")
        behind = "SELECT 1 FROM pg_replication_slots WHERE restart_lsn < %s::pg_lsn"
        return postgres.sql("TABLE pg_replication_slots") and not postgres.sql(behind, [position])

    wait_until(released, 60, "the reserved slot to move on")


@pytest.mark.slow
def test_events_flow_beside_pgbench(relay, kafka, topic):
    server = relay.server
    kafka.create_topic(topic)
    server.tool("pgbench", "--initialize", "--init-steps=dtp")
    server.sql("INSERT INTO pgbench_branches VALUES (1, 0)")
    positions = []

    with ThreadPoolExecutor() as pool:
        load = pool.submit(server.tool, "pgbench", "--no-vacuum", "--time=3", "--rate=500")
        payloads = []
        while not load.done() or len(payloads) < 3:
            payloads += relay.emit(1)
            assert values(kafka.consume(topic, len(payloads))) == payloads
            positions.append(lsn(relay.slot()["confirmed_flush_lsn"]))
        load.result()

    assert positions == sorted(positions)
    wait_until(lambda: lsn(relay.slot()["confirmed_flush_lsn"]) > positions[0])
    assert relay.stats()["errors"] == 0


@pytest.mark.settings({"pglsn_kafka.databases": "absent", "max_prepared_transactions": 1})
@pytest.mark.slow
def test_an_open_transaction_delays_the_first_slot_but_not_shutdown(postgres, kafka, topic):
    relay = Relay(postgres, topic=topic)
    relay.sql(OUTBOX_DDL)
    postgres.psql("BEGIN; CREATE TABLE t (); PREPARE TRANSACTION 'open';", database="postgres")
    xid = postgres.value("SELECT transaction::text FROM pg_prepared_xacts")
    relay.set(databases="shop")

    assert "WARNING" in notices(relay, "CREATE EXTENSION pglsn_kafka")
    relay.wait_state("starting", xid)
    assert_prompt_clean_shutdown(postgres)
    relay.wait_state("starting", xid)

    postgres.sql("COMMIT PREPARED 'open'", database="postgres")
    relay.wait_state("streaming")
    payloads = relay.emit(1)
    assert values(delivered(relay, kafka)) == payloads


@pytest.mark.settings({"pglsn_kafka.databases": "absent", "lock_timeout": "10ms"})
def test_lock_timeout_does_not_abort_the_making_of_a_slot(postgres, kafka, topic):
    relay = Relay(postgres, topic=topic)
    relay.sql(f"SET lock_timeout = 0; {OUTBOX_DDL}")
    waiting = "SELECT 1 FROM pg_locks WHERE NOT granted AND waitstart < now() - interval '0.2s'"

    with relay.connect(autocommit=False) as writer:
        writer.execute("SELECT pg_current_xact_id()")
        relay.set(databases="shop")
        wait_until(lambda: relay.sql(waiting), 30, "the new slot to wait for the writer")
    relay.sql("SET lock_timeout = 0; CREATE EXTENSION pglsn_kafka")
    payloads = relay.emit(1)

    assert values(delivered(relay, kafka)) == payloads
    assert "lock timeout" not in postgres.log()


@pytest.mark.settings({"synchronous_commit": "local"})
@pytest.mark.settings(NO_SPARE_WORKER)
@pytest.mark.slow
def test_the_relay_never_counts_as_a_synchronous_standby(relay, kafka, topic):
    server = relay.server
    waiting = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'"

    for names in ("*", "ANY 1 (standby, PGLSN_KAFKA)"):
        server.set(synchronous_standby_names=names)
        relay.wait_state("blocked", "synchronous_standby_names")
        with ThreadPoolExecutor() as pool:
            commit = f"INSERT INTO queue.events (topic, payload) VALUES ('{topic}', '1')"
            pool.submit(relay.sql, commit, options="-c synchronous_commit=on")
            try:
                pid = wait_until(lambda: server.value(waiting), 30, "the commit to wait")
                assert not relay.try_flush(0.5)
                assert server.value(waiting) == pid
                assert server.sql("SELECT 1 FROM pg_stat_replication WHERE sync_priority > 0") == []
            finally:
                server.sql(f"SELECT pg_cancel_backend(pid) FROM ({waiting}) w")
        server.set(synchronous_standby_names="standby")
        relay.flush()

    assert values(first_deliveries(delivered(relay, kafka))) == [b"1", b"1"]


@pytest.mark.settings(NO_SPARE_WORKER)
def test_a_replication_role_is_told_how_to_allow_the_plugin(relay, kafka):
    server = relay.server
    server.sql("CREATE ROLE reader LOGIN REPLICATION")

    relay.set(conninfo="user=reader")
    payloads = relay.emit(2)

    if restricts_plugins(server):
        error = relay.wait_state("blocked", "output_plugin_libraries")["last_error"]
        statement = re.search(r"ALTER (SYSTEM|ROLE) [^;]*;", error)
        assert statement, error
        server.sql(statement[0])
        server.reload()
    assert values(first_deliveries(delivered(relay, kafka))) == payloads
    assert server.sql("SELECT usename FROM pg_stat_replication") == [("reader",)]


def test_a_superuser_relay_allows_the_plugin_for_itself_alone(relay, kafka):
    if restricts_plugins(relay.server):
        relay.server.set(output_plugin_libraries="pgoutput")
        create = "SELECT pg_create_logical_replication_slot('other', %s)"
        assert refusal(relay, create, [relay.slot()["plugin"]]).sqlstate == "42501"
    relay.sql("SELECT pglsn_kafka.restart()")

    payloads = relay.emit(1)

    assert values(delivered(relay, kafka)) == payloads


@pytest.mark.settings(NO_AUTO_CREATE)
def test_a_relayed_database_can_be_dropped_and_made_anew(relay, kafka, topic):
    server = relay.server
    relay.emit(1)
    drop = "DROP DATABASE shop WITH (FORCE)"
    assert refusal(server, drop, database="postgres").sqlstate == "55006"

    relay.sql("SELECT pglsn_kafka.drop_slot()")
    server.sql(drop, database="postgres")

    assert slot_names(server) == []
    kafka.create_topic(topic)
    server.create_database("shop")
    payloads = relay.create().emit(1)
    assert values(delivered(relay, kafka)) == payloads
