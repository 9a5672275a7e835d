"""The pglsn-kafka command, in the place of pg_listener."""

import os
import re
import signal
import socket
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from observe import first_deliveries, lsn, slot_names, values, values_in

from harness import Relay, wait_until
from harness.command import Command, listener_variables
from harness.process import children, is_alive, run
from harness.remote import PASSWORD, ROLE, authority

SLOT = "pg_listener"
METRICS = {
    "pg_listener_processed_messages_total",
    "pg_listener_received_heartbeats_total",
    "pg_listener_logged_errors_total",
    "pg_listener_raw_buffer_bytes",
    "pg_listener_last_committed_wal_location",
}
# A user namespace lends the rights that a container's runtime has, to whoever runs the tests.
UNSHARE = ["unshare", "--map-user=1", "--map-group=1", "--keep-caps"]


@pytest.fixture
def writer(source, topic):
    return Relay(source, topic=topic)


@pytest.fixture
def make_command(stage, source, kafka):
    with ExitStack() as cleanup:

        def make(**variables):
            named = {f"PGLSN_{name}": value for name, value in variables.items()}
            command = Command.of(
                stage, {**listener_variables(source, kafka.bootstrap, SLOT), **named}
            )
            cleanup.callback(command.destroy)
            return command

        yield make


@pytest.fixture
def slot(source):
    """pg_listener's where there is wal2json, and otherwise one of pgoutput."""
    plugin = "wal2json" if source.stage.installation.has_wal2json else "pgoutput"
    source.sql(f"CREATE PUBLICATION {SLOT} FOR ALL TABLES WITH (publish = 'insert')")
    as_role = {"user": ROLE, "password": PASSWORD, "sslmode": "require"}
    source.sql("SELECT pg_create_logical_replication_slot(%s, %s)", [SLOT, plugin], **as_role)


def listening_ports(command):
    sockets = set()
    for pid in command.pids():
        with suppress(OSError):
            sockets |= {os.readlink(each) for each in Path(f"/proc/{pid}/fd").iterdir()}
    rows = [
        line.split()
        for table in ("tcp", "tcp6")
        if (path := Path(f"/proc/{command.pid}/net/{table}")).exists()
        for line in path.read_text().splitlines()[1:]
    ]
    listeners = [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]
    return [(address, int(port, 16)) for address, port in (each.split(":") for each in listeners)]


def one_line(command, *arguments, code=1):
    command.start(*arguments, wait=False)
    assert command.wait() == code, command.log()
    assert len(command.log().splitlines()) == 1, command.log()
    assert PASSWORD not in command.log()
    assert list(command.directory.iterdir()) == []
    return command.log()


@pytest.mark.slow
def test_it_takes_over_from_pg_listener(make_command, slot, source, writer, kafka):
    sent = writer.emit(2)
    command = make_command().start()
    writer.insert(None)
    sent += [b"null", *writer.emit(1)]
    assert values(kafka.consume(writer.topic, 4)) == sent

    command.flush()
    status, page = command.http("/metrics")
    figures = dict(re.findall(r"^(pg_listener_\w+) (\d+)$", page, re.MULTILINE))
    confirmed = source.value("SELECT confirmed_flush_lsn FROM pg_replication_slots")
    assert (status, set(figures)) == (200, METRICS)
    assert figures["pg_listener_processed_messages_total"] == "4"
    assert int(figures["pg_listener_last_committed_wal_location"]) == lsn(confirmed)
    assert command.http("/healthz") == (200, "ok\n")
    assert listening_ports(command) == [("0100007F", command.port)]
    pids = command.pids()
    shown = [Path(f"/proc/{pid}/cmdline").read_text() for pid in pids]
    files = run(["grep", "-rls", PASSWORD, command.directory], check=False).stdout
    assert PASSWORD not in "".join([*shown, command.log()]) and files == ""

    sent += writer.emit(2000)
    kafka.consume(writer.topic, len(sent))
    assert command.stop() == 0
    assert len(command.log().splitlines()) == 1
    assert not any(map(is_alive, pids))
    assert list(command.directory.iterdir()) == []

    sent += writer.emit(1)
    command.start().flush()
    assert values_in(kafka, writer.topic) == sent


@pytest.mark.both_decoders
@pytest.mark.slow
def test_its_records_and_its_list_of_tables_are_pg_listeners(
    make_command, slot, source, topic, kafka
):
    source.sql(
        """CREATE TABLE queue."My.Events" (topic text, key text, headers jsonb, payload bytea);
           CREATE SCHEMA all_of; CREATE TABLE all_of.numbers (topic text, payload numeric);
           CREATE TABLE all_of.plain (a int)"""
    )
    inserts = f"""
        INSERT INTO queue."My.Events" VALUES ('{topic}', 'k', '{{"a": "b"}}', 'AB'),
                                             ('{topic}', 'k', NULL, NULL);
        INSERT INTO all_of.numbers VALUES ('{topic}', 1.5);
        INSERT INTO all_of.plain VALUES (1);
        INSERT INTO queue.events (topic, payload) VALUES ('{topic}', '"unlisted"')"""
    source.sql(inserts)
    command = make_command(TABLE_NAMES=r" queue.My\.Events , all_of.*").start()
    command.flush()
    records = [(r.key, r.value, list(r.headers)) for r in kafka.read_all(topic)]
    assert records == [(None, value, ["pglsn-id"]) for value in (b"4142", b"null", b"1.5")]
    assert command.stop(signal.SIGINT) == 0

    source.sql(inserts)
    make_command(TABLE_NAMES=None, PG_LISTENER_RECORDS="off").start().flush()
    records = [(r.key, r.value) for r in kafka.read_all(topic)[3:]]
    assert records == [(b"k", b"AB"), (b"k", None), (None, b"1.5"), (None, b'"unlisted"')]


@pytest.mark.slow
def test_a_wrong_setting_ends_it_with_one_line(make_command, slot, source):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for variables, words in [
            ({"DB_PASS": None}, "PGLSN_DB_PASS is not set"),
            ({"SLOT": ""}, "PGLSN_SLOT is not set, or is empty"),
            ({"KAFKA_HOSTS": " "}, "PGLSN_KAFKA_HOSTS is not set, or is empty"),
            ({"DB_PORT": "54x"}, "PGLSN_DB_PORT"),
            ({"DB_NAME": "shop\r"}, "PGLSN_DB_NAME ends in a carriage return"),
            ({"DB_NAME": "it's"}, 'database "it\'s" does not exist'),
            ({"DB_PORT": 1}, "Connection refused"),
            ({"DB_PASS": PASSWORD + "\n"}, "PGLSN_DB_PASS ends in a space or a line end"),
            ({"SLOT": "other"}, 'slot "other" of PGLSN_SLOT does not exist'),
            ({"TABLE_NAMES": "events"}, "each name with its schema"),
            ({"TABLES": "queue.events"}, "PGLSN_TABLE_NAMES and PGLSN_TABLES"),
            ({"ON_ERROR": "dead_letter"}, "needs PGLSN_STATE_DIR"),
            ({"STATE_DIR": "/proc/nowhere"}, "cannot make PGLSN_STATE_DIR"),
            ({"HTTP_PORT": taken.getsockname()[1]}, "Address already in use"),
            ({"HTTP_ADDRESS": "example"}, "not an IP address"),
            ({"DELIVERI": "exactly_once"}, "PGLSN_DELIVERI is not a setting"),
            ({"DELIVERY": "once"}, '"PGLSN_DELIVERY": "once". Available values: at_least_once'),
            ({"KAFKA_HOSTS": "a b"}, "PGLSN_KAFKA_HOSTS"),
            ({"KAFKA_OPTIONS_FILE": "nowhere"}, "/nowhere"),
            (
                {"TABLE_NAMES": "queue.evnets"},
                "queue.evnets does not exist. Correct PGLSN_TABLE_NAMES",
            ),
        ]:
            assert words in one_line(make_command(**variables))
    assert slot_names(source) == [SLOT]


def test_flags(stage):
    program = stage.bindir / "pglsn-kafka"
    for flag in ("-h", "--help"):
        assert "PGLSN_KAFKA_HOSTS" in run([program, flag], env=stage.server_env()).stdout
    version = run([program, "--version"], env=stage.server_env()).stdout
    assert version == f"pglsn-kafka 0.3.0 (PostgreSQL {stage.installation.major})\n"
    assert "-verbose" in one_line(Command.of(stage, {}), "-verbose", code=2)
    assert "no pglsn-kafka is running" in one_line(Command.of(stage, {"PGLSN_SLOT": "x"}), "psql")


def test_without_state_it_stops_at_a_bad_row(make_command, slot, writer, kafka):
    first = writer.emit(1)
    writer.insert("1", "no such topic")
    last = writer.emit(1)
    services = {"KAFKA_SERVICE_HOST": "10.0.0.1", "KAFKA_PORT": "tcp://10.0.0.1:9938"}
    command = make_command(**services).start("-debug", wait=False)
    command.wait_log("cannot be delivered")
    assert "database system is ready" in command.log()
    assert command.http("/healthz")[0] == 503
    assert values_in(kafka, writer.topic) == first
    command.psql("SELECT pglsn_kafka.skip(blocked_event_id) FROM pglsn_kafka.stats")
    command.flush()
    assert values_in(kafka, writer.topic) == first + last


@pytest.mark.slow
def test_with_state_it_makes_its_slot_and_remembers(make_command, source, writer, kafka):
    command = make_command()
    state = command.directory / ("long" * 20) / "state"
    state.parent.mkdir()
    tls = {"PGSSLMODE": "verify-full", "PGSSLROOTCERT": authority().certificate}
    command.variables |= {"PGLSN_STATE_DIR": state, **tls}
    if os.geteuid() != 0:
        state.mkdir()
    command.start()
    writer.insert("1", "no such topic")
    sent = writer.emit(1)
    command.flush()
    assert "pgoutput" in command.log()
    second = make_command(STATE_DIR=state).start(wait=False)
    assert (second.wait(), "another pglsn-kafka is using" in second.log()) == (1, True)

    command.stop(signal.SIGKILL)
    sent += writer.emit(1)
    command.start().flush()
    assert command.psql("SELECT topic FROM pglsn_kafka.dead_letters") == "no such topic"
    assert values(first_deliveries(kafka.read_all(writer.topic))) == sent
    assert command.stop() == 0

    source.sql("SELECT pg_drop_replication_slot(%s)", [SLOT])
    command.start(wait=False).wait_log("There may be a gap")
    command.psql("SELECT pglsn_kafka.reset_slot()")
    command.wait_log("pglsn-kafka: streaming")


@pytest.mark.slow
def test_a_new_state_folder_is_given_its_routes_before_it_reads(
    make_command, slot, source, kafka, topic
):
    source.sql("INSERT INTO queue.events (id, topic, payload) VALUES (7, 'unused', '1')")
    command = make_command(ENABLED="off")
    command.variables["PGLSN_STATE_DIR"] = command.directory / "state"
    command.start(wait=False).wait_log("pglsn-kafka: paused")
    command.psql(
        f"SELECT pglsn_kafka.add_remote_route('queue.events', '{topic}', key_column => 'id')"
    )
    assert command.stop() == 0

    command.variables["PGLSN_ENABLED"] = None
    command.start().flush()
    assert [record.key for record in kafka.read_all(topic)] == [b"7"]


@pytest.mark.slow
def test_only_temporary_folders_are_cleared_away(make_command, slot):
    command = make_command()
    state = command.directory / "pglsn-kafka-state-orders"
    command.variables["PGLSN_STATE_DIR"] = state
    command.start().stop()
    command.variables["PGLSN_STATE_DIR"] = None
    pids = command.start().pids()
    command.stop(signal.SIGKILL)
    wait_until(lambda: not any(map(is_alive, pids)))
    assert len(list(command.directory.iterdir())) == 2
    command.start().stop()
    assert list(command.directory.iterdir()) == [state]


@pytest.mark.slow
def test_exactly_once_needs_no_state(make_command, slot, source, writer, kafka):
    """The server's crash takes the slot back, so only Kafka knows what was delivered."""
    command = make_command(DELIVERY="exactly_once").start()
    sent = writer.emit(3)
    kafka.consume(writer.topic, 3)
    (postmaster,), pids = children(command.pid), command.pids()
    source.crash()
    os.kill(postmaster, signal.SIGKILL)
    assert command.wait() == 1
    assert "the private server has ended" in command.log()
    wait_until(lambda: not any(map(is_alive, pids)), 30, "the private server's processes to end")
    source.start()
    sent += writer.emit(1)
    command.start().flush()
    assert values_in(kafka, writer.topic) == sent


@pytest.mark.unsanitized
def test_as_process_1_with_a_read_only_root(make_command, slot, writer, kafka):
    command = make_command()
    mounts = """mount --make-rprivate / && mount -t tmpfs -o size=64m none /dev/shm &&
                for each in / /tmp /var/tmp; do
                    ! mountpoint -q $each || mount -o remount,bind,ro $each || exit; done &&
                ! touch /tmp/written 2>/dev/null && exec setpriv --inh-caps=-all "$@" """
    command.program = [
        *UNSHARE,
        "--mount-proc",
        "--pid",
        "--fork",
        "--kill-child",
        "sh",
        "-c",
        mounts,
        "sh",
        *command.program,
    ]
    command.variables["TMPDIR"] = None
    command.start()
    (first,) = children(command.pid)
    assert re.search(r"NSpid:.*\t1\n", Path(f"/proc/{first}/status").read_text())

    # A sender whose relay has ended is an orphan.
    relay = next(
        pid for pid in command.pids() if b"relay for" in Path(f"/proc/{pid}/cmdline").read_bytes()
    )
    (sender,) = children(relay)
    os.kill(relay, signal.SIGKILL)
    wait_until(lambda: not Path(f"/proc/{sender}").exists())
    sent = writer.emit(1)
    assert values(kafka.consume(writer.topic, 1)) == sent
    os.kill(first, signal.SIGTERM)
    assert command.wait() == 0


@pytest.mark.unsanitized
def test_by_default_it_listens_where_pg_listener_did(make_command, slot, source):
    """In a network of its own, from which only the remote server's socket can be reached."""
    command = make_command(DB_HOST=source.directory, DB_PASS="", HTTP_ADDRESS=None, HTTP_PORT=None)
    command.program = [*UNSHARE, "--net", *command.program]
    command.start(wait=False)
    ((address, port),) = wait_until(lambda: listening_ports(command), 30, command.log)
    assert (set(address), port) == ({"0"}, 9938)
    assert command.stop() == 0
