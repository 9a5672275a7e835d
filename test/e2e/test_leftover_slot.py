"""The slot that a former primary keeps, which would stop it from synchronising any slot."""

import pytest
from observe import slot_names, values_in

from harness import Relay, wait_until
from harness.standby import wait_slot_synced

pytestmark = pytest.mark.min_pg(17)

SLOT = "pglsn_kafka_shop"
KEPT = "keeps slot .* until a relay has started on the new primary"


def follow(former, primary):
    """Start a stopped primary as a standby, with no step of a person's, as CloudNativePG does."""
    primary.sql("SELECT pg_create_physical_replication_slot('former', true)")
    former.write_file("data/standby.signal", "")
    former.configure(
        {
            "primary_conninfo": primary.conninfo("postgres"),
            "primary_slot_name": "former",
            "hot_standby_feedback": True,
            "sync_replication_slots": True,
            "wal_receiver_status_interval": 1,
            "wal_retrieve_retry_interval": "100ms",
        }
    )
    former.start()
    former.wait_replay(primary)


def release_old_catalog_rows(relay):
    """A new primary may prune those that CREATE EXTENSION left, which would invalidate the slot."""
    after = int(relay.value("SELECT pg_current_xact_id()::text"))

    def are_released():
        relay.sql("SELECT pg_log_standby_snapshot()")
        relay.flush()
        return int(relay.slot()["catalog_xmin"]) > after

    wait_until(are_released, 30, "the slot's catalog_xmin to advance")


def test_a_former_primary_drops_the_relays_slot_and_no_other(relay, kafka):
    first = relay.server
    first.sql("SELECT pg_create_logical_replication_slot('pglsn_kafka_theirs', 'pgoutput')")
    second = first.make_standby()
    wait_slot_synced(first, second, SLOT)
    sent = relay.emit(2)
    relay.flush()
    first.stop()
    second.promote()
    follow(first, second)
    first.wait_log("dropped slot", timeout=20)
    first.restart()  # or the server would try to synchronise again only after ten seconds
    wait_slot_synced(second, first, SLOT)
    assert slot_names(first) == [SLOT, "pglsn_kafka_theirs", "standby"]

    # The synchronised copy stays, and the relay goes on from it.
    relay.server = second
    sent += relay.emit(2)
    second.stop()
    first.promote()
    relay.server = first
    sent += relay.emit(2)
    relay.flush()
    assert list(dict.fromkeys(values_in(kafka, relay.topic))) == sent
    assert first.log().count("dropped slot") == 1


def test_the_only_slot_with_a_backlog_stays(relay, kafka):
    """The new primary never got the slot, so a switch back is the one way to these events."""
    first = relay.server
    release_old_catalog_rows(relay)
    second = first.make_standby(sync_slots=False)
    relay.pause()
    relay.sql("SELECT pglsn_kafka.send(%s, 'only in the WAL')", [relay.topic])
    first.stop()
    second.promote()
    Relay(second).wait_state("blocked", "did not survive a failover")
    first.configure({"log_min_messages": "debug1"})  # shows each look that the launcher has taken
    follow(first, second)
    first.wait_log(KEPT)
    first.wait_log('(?s)(unregistering background worker "pglsn_kafka leftover_slot".*){2}')

    second.stop()
    first.promote()
    relay.resume()
    relay.flush()
    assert values_in(kafka, relay.topic) == [b"only in the WAL"]
