"""The sender process: nothing that becomes of it touches the server or an event."""

import os
import re
import signal
import struct
from contextlib import suppress
from pathlib import Path

import psycopg
import pytest
from observe import delivered, findings, first_deliveries, values, wait_stats

from harness import Relay, wait_until
from harness.process import children, is_alive, run

BOTH_MODES = pytest.mark.parametrize("delivery", ["at_least_once", "exactly_once"])
PR_SET_CHILD_SUBREAPER = 36
PROTOCOL = 7

# With that flag, which outlives an exec, the postmaster inherits orphans as process 1 does.
ADOPT_ORPHANS = f"""
import ctypes, os, sys
assert ctypes.CDLL(None).prctl({PR_SET_CHILD_SUBREAPER}, 1, 0, 0, 0) == 0
os.execvp(sys.argv[1], sys.argv[1:])
"""


@pytest.fixture
def make_relay(make_postgres, topic):
    def make(delivery="at_least_once", wait=True, **options):
        server = make_postgres({"pglsn_kafka.delivery": delivery}, **options)
        return Relay(server, topic=topic).create(wait=wait)

    return make


@pytest.fixture
def own_stage(stage):
    return stage.installation.stage()


def replace_sender(stage, script):
    """Returns the real program, moved aside."""
    program = stage.pkglibdir / "pglsn_kafka_sender"
    real = program.rename(program.with_suffix(".real"))
    if script:
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
    return real


def restore_sender(real):
    real.rename(real.with_suffix(""))


def says(kind, body):
    message = struct.pack("!IB", len(body) + 1, kind) + body
    return "printf '" + "".join(f"\\{byte:03o}" for byte in message) + "' >&0\n"


def hello(protocol, release):
    texts = b"".join(struct.pack("!I", len(text)) + text for text in (release, b"0.0"))
    return says(1, struct.pack("!I", protocol) + texts)


def assert_all_arrive(relay, kafka, delivery, payloads):
    records = delivered(relay, kafka, timeout=90)
    assert values(records if delivery == "exactly_once" else first_deliveries(records)) == payloads
    assert relay.dead_letters() == []


def test_no_process_of_the_server_loads_librdkafka(relay):
    def loads_it(pid):
        with suppress(FileNotFoundError, ProcessLookupError):
            return "librdkafka" in Path(f"/proc/{pid}/maps").read_text()

    with relay.connect() as session:
        rows = session.execute("SELECT name, status FROM pglsn_kafka.check()").fetchall()

        assert {("sender", "ok"), ("brokers", "ok")} <= set(rows)
        assert children(session.info.backend_pid) == []
        assert not any(map(loads_it, [relay.server.pid, *children(relay.server.pid)]))
    assert loads_it(relay.sender_pid())


@BOTH_MODES
@pytest.mark.parametrize(
    ("fault", "cause"),
    [(signal.SIGABRT, "signal 6"), (signal.SIGKILL, "signal 9"), (signal.SIGSTOP, "not answer")],
)
@pytest.mark.slow
def test_a_lost_sender_is_replaced(make_relay, kafka, delivery, fault, cause):
    relay = make_relay(delivery)
    relay.set(kafka_options="queue.buffering.max.messages=50 linger.ms=20")
    payloads = relay.emit(1)
    relay.flush()
    pid, sender = relay.stats()["pid"], relay.sender_pid()

    with relay.connect() as witness:
        payloads += relay.emit(3000)
        kafka.consume(relay.topic, 2, isolation="read_uncommitted")
        os.kill(sender, fault)
        payloads += relay.emit(10)

        wait_stats(relay, lambda stats: cause in (stats["last_error"] or ""))
        assert_all_arrive(relay, kafka, delivery, payloads)
        assert witness.execute("SELECT 1").fetchone() == (1,)
    assert not Path(f"/proc/{sender}").exists(), "it is reaped"
    assert delivery == "exactly_once" or relay.wait_state("streaming")["pid"] == pid


@pytest.mark.unsanitized
@BOTH_MODES
def test_a_sender_without_memory_is_replaced(make_relay, kafka, topic, delivery):
    kafka.create_topic(topic, config={"max.message.bytes": 30_000_000})
    relay = make_relay(delivery)
    payloads = relay.emit(1)
    relay.flush()
    run(["prlimit", f"--pid={relay.sender_pid()}", "--data=1000000"], as_server=True)

    payloads.append(b'"' + b"x" * 20_000_000 + b'"')
    relay.insert(payloads[-1].decode())

    # librdkafka aborts if the allocation that fails is one of its own. A new thread needs a stack.
    causes = "out of memory|signal 6|could not start a thread"
    wait_stats(relay, lambda stats: re.search(causes, stats["last_error"] or ""))
    assert_all_arrive(relay, kafka, delivery, payloads)


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("limit", "reason"), [("--fsize", "File too large"), ("--as", "Cannot allocate memory")]
)
def test_a_max_buffer_beyond_the_servers_limits_is_named(
    make_postgres, kafka, topic, limit, reason
):
    server = make_postgres({"pglsn_kafka.max_buffer": "2GB"}, start=False)
    server.launcher = ["prlimit", f"{limit}={1024**3}"]
    server.start()
    relay = Relay(server, topic=topic).create(wait=False)
    payloads = relay.emit(3)

    stats = relay.wait_state("retrying", f"could not make the memory for events: {reason}")
    assert stats["last_error_code"] == "STORE_NOT_MADE"

    relay.set(max_buffer="64MB")
    assert values(delivered(relay, kafka)) == payloads


@pytest.mark.slow
def test_a_sender_that_keeps_failing_is_tried_less_and_less(make_relay, own_stage, kafka):
    real = replace_sender(own_stage, "date +%s.%N >> starts; echo no such library >&2; exit 127")
    relay = make_relay(wait=False, stage=own_stage)
    payloads = relay.emit(3)
    starts = relay.server.data / "starts"

    relay.wait_state("retrying", "exited with code 127: no such library")
    wait_until(lambda: len(starts.read_text().split()) >= 6, 30, "six starts")

    times = [float(each) for each in starts.read_text().split()]
    assert times[5] - times[4] >= 0.8
    assert "no such library" in findings(relay, "sender", "error")
    restore_sender(real)
    assert_all_arrive(relay, kafka, "at_least_once", payloads)


@pytest.mark.parametrize(
    ("script", "state", "words"),
    [
        (None, "blocked", "Install the whole extension again"),
        (hello(999, b"9.9.9") + "exec sleep 60", "blocked", "version 9.9.9, with protocol 999"),
        ("echo nonsense >&0; exec sleep 60", "retrying", "makes no sense"),
    ],
    ids=["missing", "another protocol", "nonsense"],
)
def test_a_wrong_sender_is_named(make_relay, own_stage, kafka, script, state, words):
    real = replace_sender(own_stage, script)
    relay = make_relay(wait=False, stage=own_stage)
    payloads = relay.emit(3)

    relay.wait_state(state, words)
    assert words in findings(relay, "sender", "error")

    restore_sender(real)
    relay.sql("SELECT pglsn_kafka.restart()")
    assert_all_arrive(relay, kafka, "at_least_once", payloads)


@pytest.mark.slow
def test_another_release_of_the_same_protocol_is_warned_of(make_relay, own_stage):
    relay = make_relay(stage=own_stage)
    replace_sender(own_stage, hello(PROTOCOL, b"9.9.9") + "exec sleep 60")

    assert "restart the server" in findings(relay, "sender", "warning")


def test_a_word_of_delivery_for_no_event_is_not_believed(make_relay, own_stage, kafka):
    lie = (
        hello(PROTOCOL, b"0.3.0")
        + says(2, struct.pack("!Q", 10**6))
        + says(3, struct.pack("!III", 1, 4, 99))
    )
    real = replace_sender(own_stage, lie + "exec sleep 60")
    relay = make_relay(wait=False, stage=own_stage)
    payloads = relay.emit(3)

    relay.wait_state("retrying", "makes no sense")
    assert not relay.try_flush(0.3)

    restore_sender(real)
    assert_all_arrive(relay, kafka, "at_least_once", payloads)


def test_it_inherits_no_file_and_no_secret(make_postgres, kafka, topic):
    server = make_postgres({"pglsn_kafka.kafka_options_file": "kafka.properties"}, start=False)
    server.write_file("data/kafka.properties", "sasl.password=s3cret-of-the-file\n")
    server.launcher = ["env", "PGPASSWORD=s3cret", "https_proxy=http://me:s3cret@127.0.0.1:9"]
    server.start()
    relay = Relay(server, topic=topic).create()
    relay.emit(1, "not a topic")
    relay.flush()
    first = relay.sender_pid()
    os.kill(first, signal.SIGKILL)
    wait_until(lambda: relay.sender_pid() != first, 30, "another sender")
    relay.emit(1)
    relay.flush()

    def files(pid):
        found = set()
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                found.add(str(link.readlink()))
        return found

    sender = Path(f"/proc/{relay.sender_pid()}")
    assert any("/base/" in name for name in files(relay.stats()["pid"]))
    assert all(name.startswith(("socket:", "pipe:")) for name in files(sender.name))
    assert not files(sender.name) & files(server.pid)
    shared = re.findall(r" (r.-s) \w+ \S+ \d+ +(/memfd:.*)", maps := (sender / "maps").read_text())
    assert shared == [("r--s", "/memfd:pglsn_kafka records (deleted)")]
    assert " rw-s " not in maps
    assert b"s3cret" not in (sender / "environ").read_bytes() + (sender / "cmdline").read_bytes()


@pytest.mark.parametrize("end", ["restart()", "fast", "immediate", "relay killed"])
def test_a_frozen_sender_does_not_outlive_its_relay(make_postgres, topic, end):
    server = make_postgres(start=False)
    server.launcher = ["/usr/bin/python3", "-c", ADOPT_ORPHANS]
    server.start()
    relay = Relay(server, topic=topic).create()
    pid, sender = relay.stats()["pid"], relay.sender_pid()
    os.kill(sender, signal.SIGSTOP)
    relay.emit(3)

    if end == "restart()":
        relay.sql("SELECT pglsn_kafka.restart()")
    elif end == "relay killed":
        server.expect_crash = True
        since = len(server.log())
        os.kill(pid, signal.SIGKILL)
        server.wait_log("ready to accept connections", since)
    else:
        server.stop(end, timeout=4.5)

    wait_until(lambda: not is_alive(sender), 3, "the sender to end")
    if server.running:
        relay.flush()
    assert not re.search(rf"\(PID {sender}\) (?!exited with exit code 0)", server.log())
    assert server.log().count("reinitializing") == (end == "relay killed")


@pytest.mark.slow
def test_a_check_that_is_cancelled_leaves_no_sender(relay, private_kafka):
    private_kafka.freeze()
    with relay.connect() as session:
        session.execute("SET statement_timeout = '1500ms'")
        with pytest.raises(psycopg.errors.QueryCanceled):
            session.execute("SELECT * FROM pglsn_kafka.check()")

        assert children(session.info.backend_pid) == []
