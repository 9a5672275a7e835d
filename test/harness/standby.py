"""Waiting for a standby's copy of a failover slot, on PostgreSQL 17 and later."""

from .postgres import Postgres
from .wait import wait_until


def wait_slot_synced(primary: Postgres, standby: Postgres, slot: str, timeout: float = 60) -> None:
    """Wait until the slot would survive a promotion.

    The copy is temporary until the original has moved past the point where the copy began. That
    takes a record of running transactions, which the server writes only every 15 s by itself.
    """
    query = """SELECT synced AND NOT temporary AND invalidation_reason IS NULL
               FROM pg_replication_slots WHERE slot_name = %s"""

    def is_synced() -> bool:
        if standby.value(query, [slot]):
            return True
        primary.sql("SELECT pg_log_standby_snapshot()")
        standby.reload()  # wakes the worker, whose naps grow to 30 s
        return False

    wait_until(is_synced, timeout, f"the standby to synchronise {slot}")
