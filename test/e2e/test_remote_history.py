"""What may happen to a remote server, to the link, and to the host: no gap passes as none."""

import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from observe import NO_AUTO_CREATE, delivered, findings, first_deliveries, values, wait_stats
from remoting import EXACTLY_ONCE, SLOT, each_decoder, each_delivery, problems

from harness import free_port, wait_until
from harness.process import run
from harness.remote import RemoteRelay, remote_conninfo
from harness.standby import wait_slot_synced

GAP = "There may be a gap"
SILENCE = 15  # seconds, as the manual states


def copy_disk(server):
    """Stop it, as for a snapshot of its disk. Returns what puts that back and starts it."""
    copy = server.directory / "snapshot"
    server.stop()
    run(["cp", "-a", server.data, copy])
    server.start()

    def restore():
        server.stop("immediate")
        shutil.rmtree(server.data)
        copy.rename(server.data)
        server.start()

    return restore


def stays_blocked(relay, words):
    relay.wait_state("blocked", words)
    relay.sql("SELECT pglsn_kafka.restart()")
    assert not relay.try_flush(0.5)
    relay.wait_state("blocked", words)


def goes_on_after_reset(relay, kafka):
    before = values(kafka.read_all(relay.topic))
    relay.sql("SELECT pglsn_kafka.reset_slot()")
    relay.flush()
    accepted = values(kafka.read_all(relay.topic))
    sent = relay.emit(2)
    assert values(delivered(relay, kafka)) == accepted + sent
    return accepted[len(before) :]


@pytest.mark.parametrize(
    ("statements", "words"),
    [
        (["pg_drop_replication_slot(%s)"], "does not exist"),
        (
            ["pg_drop_replication_slot(%s)", "pg_create_logical_replication_slot(%s, 'pgoutput')"],
            "recreated or advanced",
        ),
        (["pg_replication_slot_advance(%s, pg_current_wal_lsn())"], "recreated or advanced"),
    ],
    ids=["dropped", "made_anew", "advanced"],
)
def test_a_slot_that_was_lost_or_moved_is_a_gap(statements, words, remote, kafka):
    remote.emit(1)
    remote.flush()
    remote.pause()
    remote.emit(1)
    for statement in statements:
        remote.source.sql(f"SELECT {statement}", [SLOT])
    remote.resume(wait=False)
    stays_blocked(remote, words)
    assert "reset_slot()" in findings(remote, "slot", "error")
    assert goes_on_after_reset(remote, kafka) == []


def test_an_invalidated_slot_is_a_gap(remote, kafka):
    remote.emit(1)
    remote.flush()
    remote.pause()
    remote.source.set(max_slot_wal_keep_size=0)
    for _ in range(2):
        remote.source.sql("SELECT pg_switch_wal(), pg_current_xact_id()")
        remote.source.sql("CHECKPOINT")
    remote.source.set(max_slot_wal_keep_size=None)
    remote.resume(wait=False)
    remote.wait_state("blocked", "max_slot_wal_keep_size")
    goes_on_after_reset(remote, kafka)


@each_delivery
@pytest.mark.slow
def test_another_cluster_behind_the_same_name(
    delivery, source, link, make_source, make_host, kafka
):
    """It even has a slot of that name, at an earlier place."""
    other = make_source(initdb_args=("--data-checksums",))
    other.sql(f"CREATE PUBLICATION {SLOT} FOR TABLE queue.events")
    other.sql("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", [SLOT])
    source.sql("SELECT pg_switch_wal()")
    relay = make_host(source, delivery, port=link.port).create()
    relay.emit(1)
    relay.flush()
    link.target_port, relay.source = other.port, other
    backlog = relay.emit(1)
    link.cut()
    stays_blocked(relay, "another cluster")
    assert "not the cluster" in problems(relay)
    assert goes_on_after_reset(relay, kafka) == backlog


@each_decoder
@pytest.mark.parametrize("has_grown", [False, True], ids=["behind", "grown_past"])
@pytest.mark.slow
def test_a_server_that_was_restored_with_its_slot(has_grown, decoder, source, make_host, kafka):
    relay = make_host(source, decoder).create()
    restore = copy_disk(source)
    relay.emit(3)
    old_ids = {record.id for record in delivered(relay, kafka)}
    relay.pause()
    restore()
    new = relay.emit(3) + relay.emit(500) if has_grown else []
    relay.resume(wait=False)
    relay.wait_state("blocked", "restored to an earlier state")
    new += relay.emit(500)
    stays_blocked(relay, "restored to an earlier state")

    assert goes_on_after_reset(relay, kafka) == new
    assert [record.id in old_ids for record in kafka.read_all(relay.topic)].count(True) == 3


@each_decoder
@each_delivery
def test_a_crash_that_takes_the_slot_back_is_no_gap(delivery, decoder, source, make_host, kafka):
    relay = make_host(source, {**decoder, **delivery}).create()
    sent = []
    for mode in ("immediate", "fast"):
        sent += relay.emit(3) + relay.emit(1)
        relay.flush()
        source.restart(mode)
    sent += relay.emit(1)
    assert values(delivered(relay, kafka)) == sent


@pytest.mark.slow
def test_a_promotion_without_the_slot_is_a_gap(source, link, make_host, kafka):
    standby = source.make_standby(sync_slots=False)
    relay = make_host(source, port=link.port).create()
    relay.emit(1)
    relay.flush()
    relay.pause()
    standby.wait_replay(source)
    standby.promote()
    link.target_port, relay.source = standby.port, standby
    relay.resume(wait=False)
    stays_blocked(relay, "did not survive a failover")
    goes_on_after_reset(relay, kafka)

    link.target_port = source.port
    link.cut()
    relay.wait_state("blocked", "former primary")


@pytest.mark.min_pg(17)
@each_delivery
@pytest.mark.parametrize("loses_commits", [False, True], ids=["whole", "lossy"])
def test_a_failover_with_the_slot(loses_commits, delivery, source, make_host, kafka):
    standby = source.make_standby()
    relay = make_host(source, delivery)
    ports = f"{source.port},{standby.port}"
    hosts = {"host": "127.0.0.1,127.0.0.1", "target_session_attrs": "read-write"}
    relay.set(remote=remote_conninfo(relay.server, ports, **hosts))
    if not loses_commits:
        source.set(synchronized_standby_slots="standby")
    relay.create()
    wait_slot_synced(source, standby, SLOT)
    sent = relay.emit(3)
    standby.wait_replay(source)
    if loses_commits:
        standby.set(primary_conninfo="host=/nowhere dbname=postgres")
        wait_until(lambda: not standby.sql("TABLE pg_stat_wal_receiver"))
        relay.emit(3)
    relay.flush()
    source.crash()
    standby.promote()
    relay.source = standby
    later = relay.emit(3)

    if loses_commits:
        stays_blocked(relay, "lost commits")
        assert goes_on_after_reset(relay, kafka)[-3:] == later
    else:
        assert values(delivered(relay, kafka)) == sent + later
        assert "was promoted from timeline 1 to 2" in relay.server.log()


@pytest.mark.min_pg(16)
@each_delivery
def test_a_standby_is_read_and_promoted(delivery, source, make_host, kafka):
    standby = source.make_standby()
    relay = make_host(source, delivery, port=standby.port).create(wait=False)
    error = relay.wait_state("blocked", "On the remote server's primary")["last_error"]
    source.sql(error[error.rindex("CREATE PUBLICATION") :])
    standby.wait_replay(source)
    wait_until(lambda: source.sql("SELECT pg_log_standby_snapshot()") and relay.try_flush(0.2))
    sent = relay.emit(3)
    relay.insert("0", "no such topic")
    standby.wait_replay(source)
    relay.flush()
    relay.sql("UPDATE pglsn_kafka.dead_letters SET topic = %s", [relay.topic])
    relay.sql(
        "SELECT pglsn_kafka.retry_dead_letters(), pglsn_kafka.backfill('queue.events', 'id = 1')"
    )
    sent += [b"0", sent[0]]
    assert values(delivered(relay, kafka)) == sent
    assert problems(relay) == ""

    standby.promote()
    relay.source = standby
    for _ in range(20):
        sent += relay.emit(1)
    relay.flush()
    relay.sql("SELECT pglsn_kafka.restart()")
    relay.flush()
    standby.restart()
    sent += relay.emit(1)
    assert values(delivered(relay, kafka)) == sent


@pytest.mark.max_pg(15)
def test_a_standby_before_16_is_refused(source, make_host):
    relay = make_host(source, port=source.make_standby().port).create(wait=False)
    relay.wait_state("blocked", "cannot be read before PostgreSQL 16")


@each_delivery
@pytest.mark.slow
def test_a_host_that_was_restored_is_a_gap(delivery, source, make_host, kafka):
    """Its dead letters since the backup are gone, and the slot has passed them."""
    relay = make_host(source, delivery).create()
    restore = copy_disk(relay.server)
    relay.insert("1", "no such topic")
    relay.emit(1)
    relay.flush()
    restore()
    stays_blocked(relay, GAP)
    assert goes_on_after_reset(relay, kafka) == []


def test_a_restored_host_knows_that_kafkas_position_needs_letters_it_lacks(source, make_host):
    """The slot tells nothing here, since the server's crash has taken it back too."""
    relay = make_host(source, EXACTLY_ONCE).create()
    relay.pause()
    source.sql(
        """SELECT pg_replication_slot_advance(slot_name, confirmed_flush_lsn)
           FROM pg_replication_slots"""
    )
    source.sql("CHECKPOINT")
    relay.resume()
    relay.sql("SELECT pg_backup_start('b', true)" if source.major > 14 else "CHECKPOINT")
    copy = relay.server.directory / "snapshot"
    run(["cp", "-a", relay.server.data, copy])
    relay.insert("1", "no such topic")
    relay.emit(1)
    relay.flush()
    relay.server.stop("immediate")
    source.restart("immediate")
    shutil.rmtree(relay.server.data)
    copy.rename(relay.server.data)
    for path in (relay.server.data / "pglsn_kafka").iterdir():
        os.truncate(path, 256)  # as release 0.2.0 wrote it, so that it shows no copy
    relay.server.start()
    relay.wait_state("blocked", "dead letters that it counts on")


@each_delivery
@pytest.mark.slow
def test_two_hosts_on_one_slot_never_both_deliver(delivery, source, make_host, topic, kafka):
    settings = {**delivery, "pglsn_kafka.transactional_id": topic}
    first = make_host(source, settings).create()
    second = make_host(source, settings).create(wait=False)
    sent = first.emit(2)
    first.flush()
    second.wait_state("retrying", "is in use by process")
    assert "which is not the relay" in findings(second, "slot", "error")
    assert second.stats()["events_delivered"] == 0

    first.pause()
    sent += first.emit(2)
    second.flush()
    second.pause()
    sent += first.emit(2)
    first.resume(wait=False)
    stays_blocked(first, "recreated or advanced")
    second.resume()
    assert values(delivered(second, kafka)) == sent


@pytest.mark.settings({**NO_AUTO_CREATE, "pglsn_kafka.max_buffer": "256kB"})
@pytest.mark.slow
def test_a_relay_with_a_full_buffer_neither_keeps_a_lost_slot_nor_holds_up_shutdown(remote):
    def fill():
        remote.sql("SELECT pglsn_kafka.restart()")
        return wait_stats(remote, lambda stats: stats["buffer_bytes"] >= 256 * 1024)["pid"]

    remote.emit(5000)
    pid = fill()
    remote.source.sql("SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots")
    wait_stats(remote, lambda stats: stats["pid"] != pid, timeout=10)
    fill()
    remote.source.stop("fast", timeout=10)


def test_a_walsender_behind_a_dead_link_is_ended(source, link, make_host, kafka):
    relay = make_host(source, port=link.port).create()
    link.cut_relays_end()
    sent = relay.emit(3)
    assert values(delivered(relay, kafka, timeout=20)) == sent


@pytest.mark.slow
def test_silence_is_noticed_in_the_stated_time(
    source, link, make_host, make_source, kafka, new_topic
):
    """Of the whole link for one relay, and of only the stream for another."""
    relays = [
        make_host(source, {"pglsn_kafka.slot": slot}, port=link.port).create()
        for slot in ("whole", "stream")
    ]
    query = """SELECT client_port FROM pg_stat_activity WHERE pid IN
               (SELECT active_pid FROM pg_replication_slots) OR backend_start = (
                   SELECT min(backend_start) FROM pg_stat_activity WHERE usename = 'relay')"""
    link.lose(*[port for (port,) in source.sql(query)])
    sent = relays[0].emit(3)

    def notice(relay: RemoteRelay, words: str) -> None:
        wait_stats(relay, lambda stats: words in (stats["last_error"] or ""), SILENCE + 5)

    with ThreadPoolExecutor() as pool:
        list(pool.map(notice, relays, ["has not answered for 15", "stream has been silent for 15"]))
    relays[1].flush()
    assert values(first_deliveries(delivered(relays[0], kafka))) == sent


@pytest.mark.slow
def test_a_stalled_link_never_holds_up_shutdown(source, link, make_host):
    relay = make_host(source, port=link.port).create()
    with link.stalled():
        relay.server.stop("fast", timeout=5)
        relay.server.start()
        wait_stats(relay, lambda stats: stats["pid"])
        started = time.monotonic()
        assert "more than 4 seconds" in findings(relay, "login", "error")
        assert time.monotonic() - started < 10
        relay.server.stop("fast", timeout=5)


@pytest.mark.slow
def test_the_next_host_is_tried_when_one_is_silent(source, link, make_host, kafka):
    relay = make_host(source)
    options = {"host": "127.0.0.1,127.0.0.1", "connect_timeout": 1}
    relay.set(remote=remote_conninfo(relay.server, f"{link.port},{source.port}", **options))
    with link.stalled():
        sent = relay.create().emit(1)
        assert values(delivered(relay, kafka)) == sent


@pytest.mark.slow
def test_the_remote_servers_shutdown_does_not_wait_for_kafka(remote):
    remote.set(brokers=f"127.0.0.1:{free_port()}")
    remote.wait_state("retrying")
    remote.emit(1)
    wait_until(lambda: remote.stats()["events_in_flight"] == 1)
    remote.source.stop("fast")
    remote.wait_state("retrying", "remote server")


def test_the_relay_is_never_a_synchronous_standby(remote):
    remote.source.set(synchronous_standby_names="FIRST 1 (a, *)")
    remote.wait_state("blocked", "synchronous_standby_names of the remote server")
    assert "synchronous standby" in findings(remote, "synchronous_standby", "error")
    remote.source.set(synchronous_standby_names="FIRST 1 (a, b)")
    remote.flush()


@pytest.mark.slow
def test_the_position_of_another_slot_is_never_taken(source, make_host, kafka, new_topic):
    source.sql(
        "CREATE TABLE queue.other (topic text, payload json); CREATE PUBLICATION p FOR ALL TABLES"
    )
    source.sql("SELECT pg_create_logical_replication_slot('second', 'pgoutput')")
    both = {
        **EXACTLY_ONCE,
        "pglsn_kafka.transactional_id": new_topic(),
        "pglsn_kafka.publication": "p",
        "pglsn_kafka.unrelayed_tables": "queue.*",
    }
    first = make_host(source, both).create()
    source.sql("INSERT INTO queue.other VALUES (%s, '1')", [first.topic])
    first.emit(1, new_topic())
    first.flush()
    first.server.stop()
    second = make_host(
        source, {**both, "pglsn_kafka.slot": "second", "pglsn_kafka.tables": "queue.other"}
    )
    second.create(wait=False).wait_state("blocked", f'written by the relay of slot "{SLOT}"')
    second.sql("SELECT pglsn_kafka.reset_slot()")
    assert values(delivered(second, kafka)) == [b"1"]
