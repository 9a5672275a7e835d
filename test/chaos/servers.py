"""The PostgreSQL side of a run: a primary, and for failover its standby and its predecessor."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.rows import dict_row

from harness import Postgres, Relay, Stage, wait_until
from harness.standby import wait_slot_synced

from .workload import SCHEMA, Connection

_STANDBY_SLOT = "standby"


class Servers:
    def __init__(self, stage: Stage, settings: Mapping[str, object]) -> None:
        self.primary = Postgres(stage, {"max_prepared_transactions": 10, **settings})
        self.standby: Postgres | None = None
        self.old_primary: Postgres | None = None
        self.logs: list[str] = []  # of the servers that are gone
        self.log_problems: list[str] = []
        self._monitor: tuple[Postgres, Connection] | None = None

    def start(self, *, with_standby: bool) -> None:
        if with_standby:
            self.primary.configure({"synchronized_standby_slots": _STANDBY_SLOT})
        self.primary.start()
        if with_standby:
            self._add_standby()
        self.primary.sql(SCHEMA)
        self.primary.sql("CREATE EXTENSION pglsn_kafka")
        self.relay.wait_state("streaming", timeout=120)

    def destroy(self) -> None:
        if self._monitor:
            self._monitor[1].close()
        for server in (self.old_primary, self.primary, self.standby):
            self._remove(server)

    @property
    def relay(self) -> Relay:
        return Relay(self.primary)

    def query(self, query: str) -> list[dict[str, Any]]:
        """Run a statement on the primary over a lasting connection, since polls are frequent."""
        if self._monitor and self._monitor[0] is self.primary:
            with suppress(psycopg.OperationalError):
                return self._monitor[1].cursor(row_factory=dict_row).execute(query).fetchall()
        if self._monitor:
            self._monitor[1].close()
        self._monitor = (self.primary, self.primary.connect())
        return self._monitor[1].cursor(row_factory=dict_row).execute(query).fetchall()

    def stats(self) -> dict[str, Any]:
        rows = self.query("SELECT * FROM pglsn_kafka.stats")
        return rows[0] if rows else {}

    def prepare_failover(self) -> None:
        """Wait for what an operator must see before trusting a standby."""
        assert self.standby
        self._remove(self.old_primary)
        self.old_primary = None
        slot = wait_until(lambda: self.stats().get("slot"), 60, "the slot's name")
        wait_slot_synced(self.primary, self.standby, slot, timeout=120)

    def fail_over(self) -> None:
        """Promote the standby and give it one of its own. The old primary stays as it is."""
        assert self.standby
        self.standby.promote()
        self.primary.standbys.clear()
        self.old_primary, self.primary, self.standby = self.primary, self.standby, None
        self._add_standby()

    def _add_standby(self) -> None:
        self.standby = self.primary.make_standby(_STANDBY_SLOT)

    def _remove(self, server: Postgres | None) -> None:
        if server:
            server.stop("immediate")
            self.logs.append(f"==== server on port {server.port}\n{server.log()}")
            self.log_problems += server.log_problems()
            server.standbys.clear()
            server.destroy()
