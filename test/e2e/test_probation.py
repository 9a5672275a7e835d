"""What the state shows between the failures of a relay that has no brokers."""

import os
import signal

from harness import wait_until


def test_a_relay_without_brokers_that_keeps_failing_does_not_look_well(relay):
    def fail():
        pid = relay.slot()["active_pid"]
        os.kill(pid, signal.SIGTERM)
        wait_until(lambda: relay.slot()["active_pid"] not in (pid, None), 30, "another reader")

    def wait_until_read():
        relay.emit()
        end = relay.value("SELECT pg_current_wal_flush_lsn()")
        query = "SELECT received_lsn >= %s::pg_lsn FROM pglsn_kafka.stats"
        wait_until(lambda: relay.value(query, [end]), 30, "the relay to read")

    relay.set(brokers="")
    relay.wait_state("waiting")
    wait_until_read()
    fail()
    relay.wait_state("waiting")
    wait_until_read()
    fail()
    wait_until_read()
    assert relay.stats()["state"] == "retrying"
    relay.wait_state("waiting", "brokers")
