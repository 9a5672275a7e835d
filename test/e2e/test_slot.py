"""Where the stream begins and ends: adopted slots, gaps, and removing or copying a database."""

import shutil

import pytest
from observe import (
    NO_AUTO_CREATE,
    allow_plugins,
    create_slot,
    delivered,
    findings,
    log_lines,
    notices,
    refusal,
    slot_names,
    values,
    wal_position,
)

from harness import Relay, free_port, wait_until
from harness.process import run
from harness.relay import OUTBOX_DDL

SLOT = "pglsn_kafka_shop"


@pytest.fixture
def heir(postgres, topic):
    """A relay that has yet to be created, beside another tool's slot with two rows waiting."""
    relay = Relay(postgres, topic=topic)
    relay.set(slot="inherited")
    relay.sql(OUTBOX_DDL + "CREATE TABLE shaped (body text)")
    create_slot(postgres, "inherited")
    relay.insert("1")
    relay.sql("INSERT INTO shaped VALUES ('2')")
    return relay


def test_a_slot_that_is_named_after_the_first_start_is_adopted_too(heir, kafka, topic):
    heir.set(slot=None)
    heir.sql("CREATE EXTENSION pglsn_kafka")
    heir.flush()
    heir.set(slot="inherited")
    heir.server.wait_log(f'slot "{SLOT}" is no longer used')
    heir.insert("3")
    assert values(delivered(heir, kafka)) == [b"1", b"3"]


def test_kafkas_position_for_the_former_slot_skips_no_adopted_backlog(heir, kafka):
    heir.set(slot=None, delivery="exactly_once")
    heir.sql("CREATE EXTENSION pglsn_kafka")
    heir.insert("3")
    assert values(delivered(heir, kafka)) == [b"3"]
    heir.set(slot="inherited")
    heir.wait_state("blocked", "from another history")
    heir.sql("SELECT pglsn_kafka.reset_slot()")
    assert values(delivered(heir, kafka)) == [b"3", b"1", b"3"]
    heir.sql("SELECT pglsn_kafka.restart()")
    heir.insert("4")
    assert values(delivered(heir, kafka)) == [b"3", b"1", b"3", b"4"]


def promote_in_place(server):
    """A standby has the slot and the row, but not the position file."""
    server.stop()
    shutil.rmtree(server.data / "pglsn_kafka")
    server.write_file("data/standby.signal", "")
    server.start()
    server.promote()


def test_a_failover_goes_on_from_a_copy_of_the_slot_that_has_had_no_event(heir, kafka):
    heir.set(slot=None, delivery="exactly_once")
    heir.sql("CREATE EXTENSION pglsn_kafka")
    heir.insert("3")
    heir.flush()
    heir.pause()
    heir.sql("SELECT pg_copy_logical_replication_slot(%s, 'renamed')", [SLOT])
    heir.server.stop()
    heir.server.start()
    heir.set(slot="renamed")
    heir.resume()
    heir.flush()
    promote_in_place(heir.server)
    heir.insert("4")
    assert values(delivered(heir, kafka)) == [b"3", b"4"]


def test_a_failover_right_after_an_adoption_keeps_the_backlog(heir, kafka):
    heir.set(slot=None, delivery="exactly_once")
    heir.sql("CREATE EXTENSION pglsn_kafka")
    heir.insert("3")
    heir.flush()
    heir.set(slot="inherited")
    heir.wait_state("blocked", "from another history")
    promote_in_place(heir.server)
    heir.wait_state("blocked", "before pglsn_kafka.slot was changed")
    heir.sql("SELECT pglsn_kafka.reset_slot()")
    assert values(delivered(heir, kafka)) == [b"3", b"1", b"3"]


def test_losing_the_position_file_right_after_an_adoption_keeps_the_backlog(heir, kafka):
    heir.set(slot=None, delivery="exactly_once")
    heir.sql("CREATE EXTENSION pglsn_kafka")
    heir.insert("3")
    heir.flush()
    heir.set(slot="inherited")
    heir.wait_state("blocked", "from another history")
    heir.server.stop()
    shutil.rmtree(heir.server.data / "pglsn_kafka")
    heir.server.start()
    heir.wait_state("blocked", "from another history")
    heir.sql("SELECT pglsn_kafka.reset_slot()")
    assert values(delivered(heir, kafka)) == [b"3", b"1", b"3"]


def test_an_adoption_that_fails_midway_keeps_the_backlog(heir, kafka):
    heir.set(slot=None)
    heir.sql("CREATE EXTENSION pglsn_kafka")
    heir.flush()
    heir.pause()
    (file,) = (heir.server.data / "pglsn_kafka").iterdir()
    file.chmod(0o400)
    heir.set(slot="inherited")
    heir.resume(wait=False)
    heir.server.wait_log("could not write file")
    file.chmod(0o600)
    heir.sql("SELECT pglsn_kafka.restart()")
    heir.insert("3")
    assert values(delivered(heir, kafka)) == [b"1", b"3"]


def test_an_adopted_backlog_is_not_discarded_by_a_wrong_setting(heir, kafka, topic):
    place = heir.value("SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE NOT temporary")
    heir.set(tables="")
    heir.sql("CREATE EXTENSION pglsn_kafka")
    heir.wait_state("blocked", "pglsn_kafka.tables")

    heir.set(tables="queue.events, queue.evnts")
    heir.wait_state("blocked", "evnts")
    heir.sql(f"SELECT pglsn_kafka.add_route('shaped', '{topic}', 'body')")
    assert not heir.try_flush(0.3)
    assert heir.slot()["confirmed_flush_lsn"] == place

    heir.set(tables="queue.events")
    heir.insert("3")
    assert values(delivered(heir, kafka)) == [b"1", b"2", b"3"]
    assert slot_names(heir.server) == ["inherited"]


def test_reset_slot_reads_an_adopted_backlog_despite_a_missing_table(heir, kafka):
    heir.set(tables="queue.events, later")
    heir.sql("CREATE EXTENSION pglsn_kafka")
    heir.wait_state("blocked", "reset_slot()")

    heir.sql("SELECT pglsn_kafka.reset_slot()")

    assert values(delivered(heir, kafka)) == [b"1"]


def test_a_slot_in_use_elsewhere_is_retried(relay, kafka):
    server = relay.server
    relay.pause()
    allow_plugins(server)
    with server.connect(replication="database") as other:
        # A walsender holds a slot for as long as it streams from it.
        other.pgconn.send_query(f"START_REPLICATION SLOT {SLOT} LOGICAL 0/0".encode())
        wait_until(lambda: relay.slot()["active"], 30, "the other reader")
        payloads = relay.emit(3)
        relay.resume(wait=False)
        relay.wait_state("retrying", SLOT)
        other.close()

    assert values(delivered(relay, kafka)) == payloads


def drop(relay):
    relay.sql("SELECT pg_drop_replication_slot(%s)", [SLOT])


def recreate(relay):
    drop(relay)
    create_slot(relay.server, SLOT)


def advance(relay):
    allow_plugins(relay.server)
    relay.sql("SELECT pg_replication_slot_advance(%s, pg_current_wal_lsn())", [SLOT])


def change_to_a_later_one(relay):
    create_slot(relay.server, "later")
    relay.set(slot="later")


def change_to_a_missing_one(relay):
    relay.set(slot="missing")


def invalidate(relay):
    relay.server.set(max_slot_wal_keep_size="1MB")

    def lost():
        relay.sql("SELECT pg_logical_emit_message(false, 'filler', ''), pg_switch_wal()")
        relay.sql("CHECKPOINT")
        return relay.slot()["wal_status"] == "lost"

    wait_until(lost, 30, "the slot to be invalidated")
    relay.server.set(max_slot_wal_keep_size=None)


@pytest.mark.parametrize(
    "harm", [drop, recreate, advance, change_to_a_later_one, change_to_a_missing_one, invalidate]
)
def test_a_gap_blocks_until_reset_slot(relay, kafka, harm):
    payloads = relay.emit(1)
    relay.flush()
    relay.pause()
    relay.emit(10)
    harm(relay)
    slots = slot_names(relay.server)

    relay.resume(wait=False)

    error = relay.wait_state("blocked", "reset_slot()")["last_error"]
    assert ("max_slot_wal_keep_size" in error) or harm is not invalidate
    relay.server.restart()
    relay.wait_state("blocked", "reset_slot()")
    logged = len(relay.server.log())
    assert not any(relay.try_flush(0.1) for _ in range(5))
    assert log_lines(relay.server, logged) < 5
    assert slot_names(relay.server) == slots

    relay.sql("SELECT pglsn_kafka.reset_slot()")
    payloads += relay.emit(2)
    assert values(delivered(relay, kafka)) == payloads


@pytest.mark.settings(NO_AUTO_CREATE)
@pytest.mark.slow
def test_invalidation_under_a_running_relay_and_backfill_after_it(relay, kafka, topic):
    payloads = relay.emit(3)
    relay.wait_state("retrying")

    invalidate(relay)

    relay.wait_state("blocked", "max_slot_wal_keep_size")
    kafka.create_topic(topic)
    refused = refusal(relay, "CREATE TABLE written (); SELECT pglsn_kafka.reset_slot()")
    assert "transaction" in refused.text
    relay.sql("SELECT pglsn_kafka.reset_slot()")
    relay.sql("SELECT pglsn_kafka.backfill('queue.events')")
    assert values(delivered(relay, kafka)) == payloads


def test_reset_slot_on_a_healthy_slot_discards_nothing(relay, kafka):
    relay.pause()
    payloads = relay.emit(3)
    relay.resume(wait=False)

    relay.sql("SELECT pglsn_kafka.reset_slot()")

    assert values(delivered(relay, kafka)) == payloads


def test_start_lsn_says_that_it_cannot_go_back(relay, kafka):
    earlier = wal_position(relay.server)
    payloads = relay.emit(2)
    relay.flush()

    relay.set(start_lsn=earlier)

    relay.server.wait_log(r"WARNING: .*cannot go back\n.*HINT: .*backfill\(\)")
    assert "backfill()" in findings(relay, "start_lsn", "warning")
    assert "start_lsn applied" not in relay.server.log()
    payloads += relay.emit(1)
    assert values(delivered(relay, kafka)) == payloads


@pytest.mark.min_pg(18)
@pytest.mark.settings({"pglsn_kafka.delivery": "exactly_once"})
def test_a_relay_that_waits_for_kafka_keeps_its_slot_from_idling(relay, kafka):
    relay.server.set(idle_replication_slot_timeout="2s")
    relay.set(brokers=f"127.0.0.1:{free_port()}")
    relay.wait_state("retrying")
    relay.sql("SELECT pglsn_kafka.restart()")
    payloads = relay.emit(2)
    relay.sql("SELECT pg_create_physical_replication_slot('unused', true)")

    def timeout_has_struck():
        relay.sql("CHECKPOINT")
        return relay.value("""SELECT invalidation_reason FROM pg_replication_slots
                              WHERE slot_name = 'unused'""")

    wait_until(timeout_has_struck, 30, "the unused slot to be invalidated")
    assert relay.slot()["invalidation_reason"] is None
    relay.set(brokers=kafka.bootstrap)
    assert values(delivered(relay, kafka)) == payloads
    assert "idle_replication_slot_timeout" in findings(relay, "idle_timeout", "warning")


def test_drop_slot_stops_the_relay_until_reset_slot(relay, kafka):
    payloads = relay.emit(1)
    relay.flush()

    relay.sql("SELECT pglsn_kafka.drop_slot()")

    assert slot_names(relay.server) == []
    relay.wait_state("paused", "reset_slot()")
    relay.emit(5)
    relay.server.restart()
    relay.wait_state("paused", "reset_slot()")
    assert relay.sql("TABLE pg_replication_slots") == []

    relay.sql("SELECT pglsn_kafka.reset_slot()")
    assert slot_names(relay.server) == [SLOT]
    payloads += relay.emit(1)
    assert values(delivered(relay, kafka)) == payloads


def test_drop_extension_drops_the_slot_only_after_the_commit(relay, kafka):
    relay.sql("BEGIN; DROP EXTENSION pglsn_kafka; ROLLBACK")
    payloads = relay.emit(2)

    relay.sql("DROP EXTENSION pglsn_kafka")

    assert values(kafka.read_all(relay.topic)) == payloads
    wait_until(lambda: not slot_names(relay.server), 30, "the slot to be dropped")
    relay.emit(1)
    assert notices(relay, "CREATE EXTENSION pglsn_kafka") == ""
    payloads += relay.emit(1)
    assert values(delivered(relay, kafka)) == payloads


@pytest.mark.slow
def test_the_extension_can_be_dropped_and_created_back_to_back(relay, kafka):
    payloads = []
    for _ in range(10):
        script = "DROP EXTENSION pglsn_kafka; CREATE EXTENSION pglsn_kafka;"
        assert relay.server.psql(script).stderr == ""
        payloads += relay.emit(1)

    assert values(delivered(relay, kafka)) == payloads


def test_drop_extension_is_refused_while_events_would_be_lost(relay):
    relay.insert("1", "not a topic")
    relay.flush()
    for statement in ("DROP EXTENSION pglsn_kafka", "DROP SCHEMA pglsn_kafka CASCADE"):
        assert "dead_letters" in refusal(relay, statement).text
    relay.sql("DELETE FROM pglsn_kafka.dead_letters")

    relay.pause()
    relay.emit(1)
    assert "drop_slot()" in refusal(relay, "DROP EXTENSION pglsn_kafka").text
    assert slot_names(relay.server) == [SLOT]

    relay.sql("SELECT pglsn_kafka.drop_slot()")
    relay.sql("DROP EXTENSION pglsn_kafka")


def test_a_slot_left_behind_is_warned_about(relay, kafka):
    logged = len(relay.server.log())

    relay.set(databases="postgres")

    relay.server.wait_log(f"WARNING: .*{SLOT}", logged)
    payloads = relay.emit(2)
    relay.set(databases="shop")
    assert values(delivered(relay, kafka)) == payloads


def by_script(relay):
    relay.server.create_database("twin")
    relay.set(databases="shop, twin")
    relay.server.psql(relay.server.pg_dump(), database="twin")


def by_archive(relay):
    archive = relay.server.directory / "shop.dump"
    relay.server.pg_dump("--format=custom", "--file", archive)
    relay.server.create_database("twin")
    relay.set(databases="shop, twin")
    relay.server.tool("pg_restore", "--exit-on-error", "--jobs=2", "--dbname=twin", archive)


def by_template(relay):
    relay.set(databases="twin")
    relay.server.sql("CREATE DATABASE twin TEMPLATE shop", database="postgres")
    relay.set(databases="shop, twin")


@pytest.mark.parametrize("copy", [by_script, by_archive, by_template])
def test_a_copied_database_republishes_nothing(relay, kafka, topic, copy):
    relay.sql(f"""
        CREATE TABLE shaped (day int, body text, k text) PARTITION BY LIST (day);
        CREATE TABLE shaped_rest PARTITION OF shaped DEFAULT;
        SELECT pglsn_kafka.add_route('shaped', '{topic}', 'body', 'k');
        INSERT INTO shaped VALUES (1, 'old', 'k')""")
    relay.insert("1")
    relay.insert("2", "not a topic")
    relay.flush()
    routes = relay.sql("TABLE pglsn_kafka.routes")
    letters = relay.dead_letters()

    copy(relay)

    twin = Relay(relay.server, "twin", topic)
    twin.wait_state("blocked", "reset_slot()")
    assert twin.sql("TABLE pglsn_kafka.routes") == routes
    assert twin.dead_letters() == letters
    twin.sql("SELECT pglsn_kafka.reset_slot()")
    twin.sql("INSERT INTO shaped VALUES (1, 'new', 'k')")
    twin.insert("3")
    twin.flush()
    relay.insert("4")
    assert values(delivered(relay, kafka)) == [b"old", b"1", b"new", b"3", b"4"]
    assert twin.stats()["slot"] != relay.stats()["slot"]


@pytest.mark.settings({"autovacuum": False})
@pytest.mark.slow
def test_pg_upgrade_runs_and_leaves_the_relay_blocked(relay, make_postgres, stage, kafka, topic):
    old = relay.server
    # Options of its own give this cluster a system identifier of its own.
    new = make_postgres({"pglsn_kafka.databases": "absent"}, initdb_args=["--auth-host=trust"])
    for server in (old, new):
        allow_plugins(server)
    new.sql("DROP DATABASE shop", database="postgres")
    new.configure({"pglsn_kafka.databases": "shop"})
    payloads = relay.emit(2)
    relay.flush()
    old.stop()
    new.stop()

    upgrade = [
        stage.bindir / "pg_upgrade",
        *("--old-bindir", stage.bindir, "--old-datadir", old.data, "--old-port", str(old.port)),
        *("--new-bindir", stage.bindir, "--new-datadir", new.data, "--new-port", str(new.port)),
        *("--username", "postgres", "--link"),
    ]
    run(upgrade, env=stage.server_env(), cwd=new.directory, as_server=True)

    new.start()
    upgraded = Relay(new, topic=topic)
    upgraded.wait_state("blocked", "reset_slot()")
    upgraded.sql("SELECT pglsn_kafka.reset_slot()")
    upgraded.insert("3")
    assert values(delivered(upgraded, kafka)) == [*payloads, b"3"]
