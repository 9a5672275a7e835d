"""A position in Kafka that another copy of the database wrote: clones, restores and failovers."""

import shutil

import pytest
from observe import values_in

from harness import Relay
from harness.process import run
from harness.standby import wait_slot_synced

pytestmark = pytest.mark.settings({"pglsn_kafka.delivery": "exactly_once"})


def relay_on(server, original):
    """The relay of a copy. Its payloads differ from all that the original sends."""
    relay = Relay(server, topic=original.topic)
    relay.emitted = original.emitted + 1_000_000
    return relay


def move_wal_ahead(relay):
    relay.sql("SELECT pg_logical_emit_message(false, 'padding', ''), pg_switch_wal()")


def deliver(relay, count=5):
    sent = relay.emit(count)
    relay.flush()
    return sent


@pytest.fixture
def snapshot(make_postgres):
    """Copies a server's files, which keeps its slot, system identifier and timeline."""

    def copy(server):
        twin = make_postgres(start=False)
        server.stop()
        shutil.rmtree(twin.data)
        run(["cp", "-a", server.data, twin.data])
        server.start()
        twin.configure({"port": twin.port, "unix_socket_directories": twin.directory})
        return twin

    return copy


@pytest.mark.slow
def test_a_base_backup_blocks_and_leaves_the_original_alone(relay, make_postgres, kafka, topic):
    sent = deliver(relay)
    clone = relay_on(make_postgres(backup_of=relay.server), relay)
    clone.emit(5)
    clone.wait_state("blocked", "reset_slot()")
    assert not clone.try_flush(1)
    sent += deliver(relay)
    assert values_in(kafka, topic) == sent


@pytest.mark.slow
def test_a_snapshot_blocks_and_leaves_the_original_alone(relay, snapshot, kafka, topic):
    sent = deliver(relay)
    clone = relay_on(snapshot(relay.server), relay)
    sent += deliver(relay)
    clone.server.start()
    clone.emit(5)
    clone.wait_state("blocked", "reset_slot()")
    assert not clone.try_flush(1)
    sent += deliver(relay)
    assert values_in(kafka, topic) == sent


@pytest.mark.slow
def test_a_clone_runs_beside_the_original_under_its_own_id(relay, snapshot, kafka, new_topic):
    sent = deliver(relay)
    clone = Relay(snapshot(relay.server), topic=new_topic())
    clone.server.configure({"pglsn_kafka.transactional_id": new_topic()})
    clone.server.start()
    clone.wait_state("blocked", "reset_slot()")
    clone.sql("SELECT pglsn_kafka.reset_slot()")
    cloned = []
    for _ in range(2):
        cloned += deliver(clone)
        sent += deliver(relay)
    assert values_in(kafka, relay.topic) == sent
    assert values_in(kafka, clone.topic) == cloned


@pytest.mark.parametrize("wal", ["behind the position", "past the position"])
@pytest.mark.slow
def test_a_restored_snapshot_skips_no_new_event(wal, relay, snapshot, kafka, topic):
    sent = deliver(relay)
    restored = relay_on(snapshot(relay.server), relay)
    move_wal_ahead(relay)
    sent += deliver(relay)
    relay.server.stop()

    restored.server.configure({"pglsn_kafka.enabled": False})
    restored.server.start()
    held = restored.emit(5)
    if wal == "past the position":
        for _ in range(3):
            move_wal_ahead(restored)
        held += restored.emit(5)
    restored.resume(wait=False)
    restored.wait_state("blocked", "reset_slot()")
    assert values_in(kafka, topic) == sent

    restored.sql("SELECT pglsn_kafka.reset_slot()")
    later = deliver(restored)
    assert values_in(kafka, topic) == sent + held + later


@pytest.mark.slow
def test_point_in_time_restore_skips_no_new_event(relay, kafka, topic):
    sent = deliver(relay)
    target = {"recovery_target_name": "before", "recovery_target_action": "promote"}
    server = relay.server.make_standby(settings=target, sync_slots=False)
    relay.sql("SELECT pg_create_restore_point('before')")
    move_wal_ahead(relay)
    sent += deliver(relay)
    server.wait_log("database system is ready to accept connections", server.log().index("consis"))
    relay.server.stop()

    restored = relay_on(server, relay)
    restored.wait_state("blocked", "reset_slot()")
    restored.sql("SELECT pglsn_kafka.reset_slot()")
    sent += deliver(restored)
    server.crash()
    server.start()
    sent += deliver(restored)
    assert values_in(kafka, topic) == sent


@pytest.mark.min_pg(17)
@pytest.mark.parametrize("wal", ["behind the position", "past the position"])
def test_a_failover_that_lost_published_commits_blocks(wal, relay, kafka, topic):
    standby = relay.server.make_standby()
    sent = deliver(relay)
    wait_slot_synced(relay.server, standby, relay.stats()["slot"])
    standby.wait_replay(relay.server)
    standby.stop()
    move_wal_ahead(relay)
    sent += deliver(relay)
    relay.server.crash()

    standby.configure({"pglsn_kafka.enabled": False})
    standby.start()
    standby.promote()
    promoted = relay_on(standby, relay)
    held = promoted.emit(5)
    if wal == "past the position":
        for _ in range(3):
            move_wal_ahead(promoted)
    promoted.resume(wait=False)
    promoted.wait_state("blocked", "reset_slot()")
    assert values_in(kafka, topic) == sent

    promoted.sql("SELECT pglsn_kafka.reset_slot()")
    later = deliver(promoted)
    assert values_in(kafka, topic) == sent + held + later


def test_an_unrelated_cluster_with_the_same_id_blocks(make_postgres, kafka, new_topic, topic):
    settings = {"pglsn_kafka.transactional_id": new_topic()}
    first = Relay(make_postgres(settings), topic=topic).create()
    sent = deliver(first)
    # Other arguments mean another run of initdb, and so another system identifier.
    second = relay_on(make_postgres(settings, initdb_args=["--no-instructions"]), first)
    second.create(wait=False).emit(5)
    second.wait_state("blocked", "transactional_id")
    sent += deliver(first)
    assert values_in(kafka, topic) == sent


@pytest.mark.min_pg(17)
def test_a_promoted_server_fences_the_old_primary_for_good(relay, kafka, topic):
    """Without synchronized_standby_slots, only fencing stops the old primary."""
    standby = relay.server.make_standby()
    sent = deliver(relay)
    wait_slot_synced(relay.server, standby, relay.stats()["slot"])
    sent += deliver(relay)
    standby.wait_replay(relay.server)
    standby.promote()
    promoted = relay_on(standby, relay)
    sent += deliver(promoted)

    relay.emit(5)
    relay.wait_state("blocked", "reset_slot()")
    sent += deliver(promoted)
    relay.server.restart()
    relay.wait_state("blocked", "reset_slot()")
    sent += deliver(promoted)
    assert promoted.stats()["errors"] == 0
    assert values_in(kafka, topic) == sent


@pytest.mark.min_pg(17)
def test_a_promoted_server_outlasts_an_old_primary_that_was_just_starting(
    make_proxied_relay, proxy, strict_kafka, topic
):
    """The old relay looks before the promotion, and its request for the id arrives after it."""
    relay = make_proxied_relay()
    standby = relay.server.make_standby()
    sent = deliver(relay)
    wait_slot_synced(relay.server, standby, relay.stats()["slot"])
    standby.wait_replay(relay.server)
    promoted = relay_on(standby, relay)
    with proxy.late_init(lambda: relay.sql("SELECT pglsn_kafka.restart()")):
        standby.promote()
        sent += deliver(promoted)

    relay.emit(5)
    relay.wait_state("blocked", "reset_slot()")
    sent += deliver(promoted)
    assert "fenced" in promoted.stats()["last_error"]
    assert values_in(strict_kafka, topic) == sent
