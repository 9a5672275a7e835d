"""A copy of a server, as for staging, holds until a person says that it is to publish."""

import json
import os
import shutil
import signal
import struct
from contextlib import closing, contextmanager, nullcontext, suppress

import pytest
from confluent_kafka.admin import AclOperation, ResourceType
from observe import findings, notices, slot_names, values_in
from remoting import EXACTLY_ONCE, each_delivery
from retaining import catch_up, payloads, retain

from harness import Relay, wait_until
from harness.command import Command, listener_variables
from harness.process import children, run
from harness.remote import RemoteRelay
from harness.standby import wait_slot_synced

FILES = "its data directory is a copy"
DISK = "another server has published"
IDENTITY = 256  # where that part of a position file begins; see src/server/position_file.h


def deliver(relay, count=2):
    sent = relay.emit(count)
    relay.flush()
    return sent


def position_file(relay):
    (path,) = (relay.server.data / "pglsn_kafka").iterdir()
    return path


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def hide_the_copy(relay):
    """A copied disk has the original's inodes, which takes root to arrange. A file that names no
    directory shows as little."""
    content = bytearray(position_file(relay).read_bytes())
    if part := content[IDENTITY : IDENTITY + 40]:
        part[4:20] = bytes(16)
        content[IDENTITY : IDENTITY + 44] = part + struct.pack(">I", crc32c(part))
    position_file(relay).write_bytes(content)


def serials(kafka, relay):
    topic = relay.value("SHOW pglsn_kafka.position_topic")
    return [int(json.loads(r.value)["serial"]) for r in kafka.read_all(topic) if b"serial" in r.key]


@contextmanager
def frozen(server):
    """So that a copy of its files is of one moment, as a snapshot is."""
    pids = [server.pid, *children(server.pid)]

    def send(number):
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    send(signal.SIGSTOP)
    try:
        yield
    finally:
        send(signal.SIGCONT)


@pytest.fixture
def copy_of(make_postgres):
    """Copies a server's files. The copy's payloads differ from the original's."""

    def copy(original, *, disk=False, stop=True):
        twin = make_postgres(start=False)
        shutil.rmtree(twin.data)
        if stop:
            original.server.stop()
        with nullcontext() if stop else frozen(original.server):
            run(["cp", "-a", original.server.data, twin.data])
        (twin.data / "postmaster.pid").unlink(missing_ok=True)
        twin.configure({"port": twin.port, "unix_socket_directories": twin.directory})
        relay = Relay(twin, topic=original.topic)
        relay.emitted = original.emitted + 1000
        if disk:
            hide_the_copy(relay)
        return relay

    return copy


@pytest.fixture
def own_positions(new_topic):
    return {"pglsn_kafka.position_topic": new_topic()}


@each_delivery
@pytest.mark.slow
def test_a_copy_of_the_files_holds_until_it_is_accepted(
    delivery, make_postgres, copy_of, kafka, topic
):
    original = Relay(make_postgres(delivery), topic=topic).create()
    original.sql("CREATE TABLE gone (topic text, payload json)")
    original.sql("SELECT pglsn_kafka.add_route('gone')")
    retain(original)
    sent = deliver(original)
    catch_up(original)

    # The copy starts first, and must not get ahead of the original by that.
    copy = copy_of(original)
    copy.server.start()
    confirmed = copy.sql("SELECT confirmed_flush_lsn FROM pg_replication_slots")
    held = copy.emit(2)
    copy.sql("INSERT INTO gone VALUES (%s, '7')", [topic])
    copy.sql("DROP TABLE gone")
    error = copy.wait_state("blocked", FILES)["last_error"]
    assert "reset_slot()" in error and "drop_slot()" in error and "gap" not in error
    original.server.start()
    sent += deliver(original)
    copy.server.restart()
    copy.wait_state("blocked", FILES)
    copy.pause()
    copy.resume(wait=False)
    copy.wait_state("blocked", FILES)
    sent += deliver(original)

    assert values_in(kafka, topic) == sent
    assert original.stats()["errors"] == 0
    assert copy.sql("SELECT confirmed_flush_lsn FROM pg_replication_slots") == confirmed
    assert payloads(copy) == [each.decode() for each in held]

    original.server.stop()
    copy.sql("SELECT pglsn_kafka.reset_slot()")
    copy.flush()
    copy.server.restart()
    later = deliver(copy)
    assert values_in(kafka, topic) == [*sent, *held, b"7", *later]


@pytest.mark.slow
def test_backups_hold_however_they_are_started(relay, make_postgres, copy_of, kafka, topic):
    sent = deliver(relay)
    backup = Relay(make_postgres(backup_of=relay.server), topic=topic)
    assert "gap" in backup.wait_state("blocked", FILES)["last_error"]
    backup.sql("SELECT pglsn_kafka.drop_slot()")
    note = backup.wait_state("paused")["last_error"]
    assert "is a copy" in note and "starts it" not in note
    backup.server.stop()

    # As Patroni starts a data directory.
    promoted = copy_of(relay)
    promoted.server.write_file("data/standby.signal", "")
    promoted.server.start()
    promoted.server.promote()
    promoted.emit()
    promoted.wait_state("blocked", FILES)
    assert values_in(kafka, topic) == sent


def test_a_copied_host_leaves_the_remote_slot_alone(remote, source, copy_of, kafka, topic):
    sent = deliver(remote)
    copy = RemoteRelay(copy_of(remote).server, source, topic)
    waiting = remote.emit(2)
    copy.server.start()
    copy.wait_state("blocked", FILES)
    assert "is left on the server" in notices(copy, "SELECT pglsn_kafka.drop_slot()")
    assert (len(slot_names(source)), values_in(kafka, topic)) == (1, sent)

    remote.server.start()
    remote.flush()
    assert values_in(kafka, topic) == sent + waiting


@pytest.mark.slow
def test_a_copied_state_folder_holds(stage, source, kafka, topic):
    command = Command.of(stage, listener_variables(source, kafka.bootstrap, "listener"))
    source.sql("CREATE PUBLICATION listener FOR TABLE queue.events")
    state, copy = command.directory / "state", command.directory / "copy"
    try:
        command.variables["PGLSN_STATE_DIR"] = state
        assert command.start().stop() == 0
        run(["cp", "-a", state, copy])
        waiting = Relay(source, topic=topic).emit(2)
        command.variables["PGLSN_STATE_DIR"] = copy
        command.start(wait=False).wait_log(FILES)
        assert values_in(kafka, topic) == []

        command.psql("SELECT pglsn_kafka.reset_slot()")
        command.flush()
        assert (values_in(kafka, topic), command.stop()) == (waiting, 0)
    finally:
        command.destroy()


@each_delivery
@pytest.mark.slow
def test_of_two_disks_the_second_to_publish_holds(
    delivery, make_postgres, own_positions, copy_of, kafka, topic
):
    original = Relay(make_postgres({**delivery, **own_positions}), topic=topic).create()
    sent = deliver(original)
    copy = copy_of(original, disk=True)
    copy.server.start()
    copy.wait_state("streaming")
    original.server.start()
    sent += deliver(original)
    held = copy.emit(2)
    copy.wait_state("blocked", DISK)

    # It needs Kafka no more to know, and the original needs no record to go on.
    kafka.delete_topic(own_positions["pglsn_kafka.position_topic"])
    copy.server.restart()
    copy.wait_state("blocked", DISK)
    original.sql("SELECT pglsn_kafka.restart()")
    sent += deliver(original)
    assert values_in(kafka, topic) == sent

    if "exactly_once" in delivery.values():
        copy.set(transactional_id=f"{topic}-copy")  # or it would fence the original
    copy.sql("SELECT pglsn_kafka.reset_slot()")
    copy.flush()
    original.sql("SELECT pglsn_kafka.restart()")
    later = deliver(original)
    assert values_in(kafka, topic) == sent + held + later


@each_delivery
@pytest.mark.slow
def test_the_disk_of_a_running_server_holds_though_that_is_idle(
    delivery, make_postgres, own_positions, copy_of, kafka, topic
):
    original = Relay(make_postgres({**delivery, **own_positions}), topic=topic).create()
    sent = deliver(original)

    def await_serial():
        known = serials(kafka, original)
        wait_until(lambda: serials(kafka, original) != known, 30, "another serial")

    await_serial()  # the last that the events cause
    copy = copy_of(original, disk=True, stop=False)
    await_serial()
    copy.server.start()
    copy.emit(2)
    copy.wait_state("blocked", DISK)
    sent += deliver(original)
    assert (values_in(kafka, topic), original.stats()["errors"]) == (sent, 0)


def test_a_commit_that_shows_only_once_the_id_is_taken_is_not_repeated(
    make_postgres, own_positions, kafka, topic
):
    relay = Relay(make_postgres({**EXACTLY_ONCE, **own_positions}), topic=topic).create()
    name = own_positions["pglsn_kafka.position_topic"]
    sent = deliver(relay)
    (slot,) = relay.server.data.glob(f"pg_replslot/{relay.stats()['slot']}/state")
    slot_state, position = slot.read_bytes(), position_file(relay).read_bytes()[:IDENTITY]

    # Another's open transaction hides the next commit, which the files then forget, as in a crash.
    with closing(kafka.producer({"transactional.id": f"{topic}-other"})) as other:
        other.init_transactions(30)
        other.begin_transaction()
        other.produce(name, b"", b"other", partition=0)
        other.flush()
        sent += deliver(relay)
        relay.server.stop()
        slot.write_bytes(slot_state)
        position_file(relay).write_bytes(position + position_file(relay).read_bytes()[IDENTITY:])
        stopped = position_file(relay).read_bytes()[IDENTITY:]
        relay.server.start()
        wait_until(lambda: position_file(relay).read_bytes()[IDENTITY:] != stopped, 30, "a serial")
        other.abort_transaction(30)
    sent += deliver(relay)
    assert values_in(kafka, topic) == sent
    assert "Kafka has some of the events" in relay.stats()["last_error"]


@pytest.mark.slow
def test_a_copied_disk_waits_for_a_kafka_that_is_silent(relay, copy_of, private_kafka, topic):
    private_kafka.create_topic(topic)
    copy = copy_of(relay, disk=True)
    relay.server.start()
    sent = deliver(relay)
    relay.server.stop()
    private_kafka.freeze()
    try:
        copy.server.start()
        copy.emit()
        copy.wait_state("retrying")
    finally:
        private_kafka.thaw()
    copy.wait_state("blocked", DISK)
    assert values_in(private_kafka, topic) == sent


@pytest.mark.slow
def test_without_rights_the_relay_goes_on_and_check_says_so(
    make_postgres, strict_kafka, deny, new_topic, topic
):
    relay = Relay(make_postgres({"pglsn_kafka.brokers": strict_kafka.bootstrap}), topic=topic)
    sent = deliver(relay.create())
    assert findings(relay, "copies", "ok")
    deny(ResourceType.BROKER, "kafka-cluster", AclOperation.CREATE)
    for operation in (AclOperation.ALL, AclOperation.CREATE, AclOperation.READ, AclOperation.WRITE):
        name = new_topic()
        deny(ResourceType.TOPIC, name, operation)
        relay.set(position_topic=name)
        sent += deliver(relay)
        found = findings(relay, "copies", "warning")
        assert "cannot tell" in found and name in found, operation
    assert relay.stats()["errors"] == 0

    # A topic that keeps failing is waited for, but not for ever.
    relay.set(position_topic=strict_kafka.create_topic(new_topic(), 1, {"max.message.bytes": 20}))
    sent += deliver(relay)
    assert "too large" in findings(relay, "copies", "warning")
    relay.set(position_topic=name)

    deny.lift()
    relay.sql("SELECT pglsn_kafka.restart()")
    sent += deliver(relay)
    assert findings(relay, "copies", "ok")
    assert values_in(strict_kafka, topic) == sent


def test_the_same_server_never_holds(make_postgres, own_positions, kafka, topic):
    relay = Relay(make_postgres(own_positions), topic=topic).create()
    server = relay.server
    sent = deliver(relay)

    # A file of 0.1.0 or 0.2.0 ends after its position.
    server.stop()
    path = position_file(relay)
    path.write_bytes(path.read_bytes()[:140])
    server.start()
    sent += deliver(relay)

    # Another path, and then a crash.
    server.stop()
    server.data = server.data.rename(server.directory / "moved")
    server.start()
    sent += deliver(relay)
    server.crash()
    server.start()
    sent += deliver(relay)

    # A record that was on its way at the crash arrives late, or someone writes nonsense.
    name = own_positions["pglsn_kafka.position_topic"]
    last = kafka.read_all(name)[-1]
    for value in (b'{"version":1,"serial":"1"}', b"\xff{", None):
        relay.pause()
        with closing(kafka.producer()) as producer:
            producer.produce(name, value, last.key, partition=0)
            producer.flush()
        relay.resume()
        sent += deliver(relay)
    assert (values_in(kafka, topic), relay.stats()["errors"]) == (sent, 0)


@pytest.mark.parametrize("disk", [False, True], ids=["files", "disk"])
@pytest.mark.slow
def test_a_standby_that_was_copied_with_the_slot_takes_over(disk, relay, copy_of, kafka, topic):
    sent = deliver(relay)
    standby = copy_of(relay, disk=disk)
    relay.server.start()
    standby.server.write_file("data/standby.signal", "")
    standby.server.configure({"primary_conninfo": relay.server.conninfo("postgres")})
    copied = position_file(standby).read_bytes()
    standby.server.start()
    sent += deliver(relay)
    standby.server.wait_replay(relay.server)
    wait_until(lambda: position_file(standby).read_bytes() != copied, 30, "a file of its own")
    relay.server.stop()

    # The standby must remember that it has followed a primary.
    standby.server.restart()
    staging = copy_of(standby)
    standby.server.start()
    standby.server.promote()
    standby.wait_state("streaming")
    sent += deliver(standby)
    assert list(dict.fromkeys(values_in(kafka, topic))) == sent

    staging.server.start()
    staging.server.promote()
    staging.wait_state("blocked", FILES)


@pytest.mark.min_pg(17)
def test_a_standby_with_an_old_position_file_takes_over(relay, kafka, topic):
    deliver(relay)
    standby = relay.server.make_standby()
    relay.sql("SELECT pglsn_kafka.restart()")
    deliver(relay)
    wait_slot_synced(relay.server, standby, relay.stats()["slot"])
    relay.server.stop()
    standby.promote()
    promoted = Relay(standby, topic=topic)
    promoted.emitted = 1000
    sent = deliver(promoted)
    assert (values_in(kafka, topic)[-2:], promoted.stats()["errors"]) == (sent, 0)
