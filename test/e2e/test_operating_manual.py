"""The manual's statements for operators that need more than one server."""

import pytest

from harness.standby import wait_slot_synced
from manual import block_of, runs


@pytest.mark.min_pg(17)
@runs("docs/high-availability.md", "SELECT synced", "SET synchronized_standby_slots")
def test_the_manuals_statements_for_a_standby(relay):
    page = "docs/high-availability.md"
    standby = relay.server.make_standby()
    relay.server.set({"synchronized_standby_slots": "standby"})
    wait_slot_synced(relay.server, standby, "pglsn_kafka_shop")
    assert standby.sql(block_of(page, "SELECT synced")) == [(True,)]

    standby.stop()
    relay.emit(1)
    assert not relay.try_flush(1)
    relay.server.psql(block_of(page, "SET synchronized_standby_slots"))
    relay.flush()
