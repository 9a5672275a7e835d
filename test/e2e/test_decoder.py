"""The decoder worker: what it needs, when it wakes, and how it gives way to a walsender."""

import re
import statistics
import time
from pathlib import Path

import pytest
from observe import (
    NO_SPARE_WORKER,
    delivered,
    findings,
    lsn,
    notices,
    refusal,
    slot_names,
    values,
    wait_stats,
)

from harness import Relay, wait_until

pytestmark = pytest.mark.settings({"pglsn_kafka.decoder": "native"})


def reader_type(relay):
    query = "SELECT backend_type FROM pg_stat_activity WHERE pid = %s"
    return relay.value(query, [relay.slot().get("active_pid")])


def wait_reader(relay, backend_type):
    wait_until(lambda: reader_type(relay) == backend_type, 30, lambda: str(relay.stats()))


@pytest.mark.settings(
    {
        "max_wal_senders": 0,
        "max_slot_wal_keep_size": "1GB",
        "pglsn_kafka.conninfo": "user=nobody",
        "synchronous_commit": "local",
    }
)
def test_it_needs_no_replication_connection(relay, kafka):
    relay.flush()
    relay.server.set(synchronous_standby_names="*")
    payloads = relay.emit(2)
    relay.flush()
    relay.sql("SELECT pglsn_kafka.drop_slot()")
    relay.sql("SELECT pglsn_kafka.reset_slot()")
    payloads += relay.emit(2)

    assert values(delivered(relay, kafka)) == payloads
    assert reader_type(relay) == "pglsn_kafka decoder"
    assert relay.sql("SELECT * FROM pglsn_kafka.check() WHERE status <> 'ok'") == []


def test_its_own_error_reaches_the_relay_with_its_code(relay):
    relay.flush()
    relay.pause()
    relay.sql("SELECT pg_logical_emit_message(true, 'other', repeat('intact', 10))")
    segment = relay.server.data / "pg_wal" / relay.value("SELECT pg_walfile_name(pg_switch_wal())")
    with segment.open("r+b") as wal:
        wal.seek(wal.read().index(b"intact"))
        wal.write(b"broken")
    relay.resume(wait=False)

    stats = relay.wait_state("blocked")

    assert stats["last_error_code"] == "WAL_UNREADABLE"
    assert stats["last_error"].startswith("could not read the WAL after ")


@pytest.mark.settings(NO_SPARE_WORKER)
def test_with_no_worker_spare_a_walsender_reads_and_check_says_what_to_raise(relay, kafka):
    payloads = relay.emit(2)
    assert values(delivered(relay, kafka)) == payloads
    assert reader_type(relay) == "walsender"

    finding = findings(relay, "workers", "warning")
    assert "walsender" in finding
    relay.sql(re.search(r"ALTER SYSTEM[^;]*", finding)[0])
    relay.server.restart()
    payloads += relay.emit(2)

    assert values(delivered(relay, kafka)) == payloads
    assert reader_type(relay) == "pglsn_kafka decoder"
    assert findings(relay, "workers", "ok")


@pytest.mark.settings({"max_worker_processes": 4})
@pytest.mark.slow
def test_a_decoder_gives_its_worker_to_another_relay(relay, kafka, new_topic):
    payloads = relay.emit(2)
    wait_reader(relay, "pglsn_kafka decoder")
    pid = relay.stats()["pid"]

    other = Relay(relay.server, "other", new_topic()).create()

    other_payloads = other.emit(2)
    payloads += relay.emit(2)
    assert values(delivered(other, kafka)) == other_payloads
    assert values(delivered(relay, kafka)) == payloads
    assert (reader_type(relay), reader_type(other)) == ("walsender", "walsender")
    assert relay.stats()["pid"] == pid

    relay.set(databases="shop")
    wait_reader(relay, "pglsn_kafka decoder")
    payloads += relay.emit(2)
    assert values(delivered(relay, kafka)) == payloads
    assert relay.stats()["pid"] == pid


@pytest.mark.settings({"max_worker_processes": 4, "max_wal_senders": 0})
def test_a_decoder_keeps_its_worker_if_no_walsender_could_take_over(relay, kafka):
    relay.server.create_database("other")
    relay.set(databases="shop, other")
    relay.server.wait_log("keeps its decoder")

    payloads = relay.emit(2)
    assert values(delivered(relay, kafka)) == payloads
    assert reader_type(relay) == "pglsn_kafka decoder"


@pytest.mark.slow
def test_it_sleeps_while_idle_and_a_commit_wakes_it(relay):
    relay.emit(1)
    relay.flush()
    status = Path(f"/proc/{relay.slot()['active_pid']}/status")

    def sleeps_in_a_heartbeat():
        before = int(re.search(r"\nvoluntary_ctxt_switches:\s+(\d+)", status.read_text())[1])
        heartbeats = relay.stats()["heartbeats"]
        wait_stats(relay, lambda stats: stats["heartbeats"] > heartbeats + 1)
        return int(re.search(r"\nvoluntary_ctxt_switches:\s+(\d+)", status.read_text())[1]) - before

    def seconds_to_be_read():
        """Just after a heartbeat, nothing else would wake it for a second."""
        before = relay.stats()
        wait_stats(relay, lambda stats: stats["heartbeats"] > before["heartbeats"] + 1)
        relay.emit(1)
        started = time.monotonic()
        wait_stats(relay, lambda stats: stats["events_received"] > before["events_received"])
        return time.monotonic() - started

    wait_until(lambda: sleeps_in_a_heartbeat() < 20, 30, "the decoder to stop polling")
    assert statistics.median(seconds_to_be_read() for _ in range(3)) < 0.5


def test_a_clean_shutdown_leaves_the_slot_at_the_last_delivery(relay, kafka, topic):
    relay.flush()
    payloads = relay.emit(3)
    wait_stats(relay, lambda stats: stats["events_delivered"] == 3)
    last_commit = int(kafka.read_all(topic)[-1].id.split("-")[1], 16)
    relay.server.configure({"pglsn_kafka.enabled": False})
    since = len(relay.server.log())

    relay.server.restart()

    relay.wait_state("paused")
    assert lsn(relay.slot()["confirmed_flush_lsn"]) > last_commit
    assert "WARNING" not in relay.server.log(since)
    relay.resume()
    assert values(delivered(relay, kafka)) == payloads


def test_a_databases_own_settings_do_not_reach_the_values(relay, kafka, topic):
    relay.sql(f"""
        ALTER DATABASE shop SET DateStyle = 'German';
        ALTER DATABASE shop SET TimeZone = 'Asia/Tokyo';
        ALTER DATABASE shop SET default_transaction_isolation = 'serializable';
        ALTER DATABASE shop SET default_transaction_read_only = on;
        CREATE TABLE times (topic text DEFAULT '{topic}', payload timestamptz);
        SELECT pglsn_kafka.add_route('times'), pglsn_kafka.restart()""")
    relay.sql(
        "INSERT INTO times (payload) VALUES ('2026-01-02 03:04:05+00')",
        options="-c default_transaction_read_only=off",
    )

    assert values(kafka.consume(topic, 1)) == [b"2026-01-02 03:04:05+00"]


@pytest.mark.both_decoders
@pytest.mark.settings({"pglsn_kafka.max_buffer": "1MB"})
@pytest.mark.parametrize("delivery", ["at_least_once", "exactly_once"])
@pytest.mark.slow
def test_switch_decoder_leaves_no_gap_and_repeats_nothing(relay, kafka, delivery):
    relay.set(delivery=delivery, transactional_id=relay.topic)
    slots = slot_names(relay.server)
    payloads = []
    for decoder in ("wal2json", "NATIVE", "native", "wal2json"):
        done = relay.stats()["events_received"]
        payloads += relay.emit(15_000)
        wait_stats(relay, lambda stats, done=done: stats["events_received"] > done)

        said = notices(relay, f"SELECT pglsn_kafka.switch_decoder('{decoder}')")

        assert ("Set pglsn_kafka.decoder = wal2json" in said) == (decoder == "wal2json")
        wait_stats(relay, lambda stats, decoder=decoder: stats["decoder"] == decoder.lower())
    assert values(delivered(relay, kafka, timeout=60)) == payloads

    relay.server.restart("immediate")
    assert relay.wait_state("streaming")["decoder"] == "wal2json"
    assert slot_names(relay.server) == slots


def test_switch_decoder_refuses_what_cannot_work(
    make_postgres, stage_without_wal2json, kafka, topic
):
    relay = Relay(make_postgres(stage=stage_without_wal2json), topic=topic).create()
    switch = "SELECT pglsn_kafka.switch_decoder(%s)"
    relay.sql("CREATE ROLE plain LOGIN")

    for name in ("pgoutput", "", None):
        assert "native or wal2json" in refusal(relay, switch, [name]).text
    assert "apt install" in refusal(relay, switch, ["wal2json"]).text
    assert refusal(relay, switch, ["native"], user="plain").sqlstate == "42501"
    payloads = relay.emit(1)
    assert values(delivered(relay, kafka)) == payloads

    relay.sql("SELECT pglsn_kafka.drop_slot()")
    assert "no slot" in refusal(relay, switch, ["native"]).text


def test_switch_decoder_leaves_another_tools_slot_alone(relay):
    slot = relay.stats()["slot"]
    relay.pause()
    relay.sql("SELECT pg_drop_replication_slot(%s)", [slot])
    relay.sql("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", [slot])

    assert "no slot" in refusal(relay, "SELECT pglsn_kafka.switch_decoder('native')").text
    assert relay.slot()["plugin"] == "pgoutput"


@pytest.mark.both_decoders
def test_check_names_the_transaction_that_keeps_the_relay_stopped(relay):
    relay.flush()
    with relay.connect() as session, session.transaction():
        session.execute("SELECT pglsn_kafka.switch_decoder('wal2json')")

        assert f"process {session.info.backend_pid} " in findings(relay, "relay", "warning")
    wait_until(lambda: findings(relay, "relay", "ok"), 30, "the relay to stream again")


@pytest.mark.both_decoders
@pytest.mark.settings({"pglsn_kafka.decoder": "wal2json"})
def test_check_says_that_the_setting_alone_switches_no_slot(relay):
    relay.flush()
    relay.set(decoder="native")

    relay.sql(re.search(r"SELECT [^;]*", findings(relay, "plugin", "warning"))[0])

    relay.flush()
    assert reader_type(relay) == "pglsn_kafka decoder"
    assert findings(relay, "plugin", "ok")


@pytest.mark.settings(NO_SPARE_WORKER)
def test_a_refused_login_names_the_missing_worker_too(relay):
    relay.set(conninfo="user=nobody")

    error = relay.wait_state("blocked")["last_error"]

    assert "conninfo" in error and "max_worker_processes" in error
