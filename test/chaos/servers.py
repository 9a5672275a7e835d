"""The PostgreSQL side of a run: a primary, and for failover its standby and its predecessor."""

import re
import signal
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.rows import dict_row

from harness import Postgres, Relay, Stage, wait_until
from harness.standby import wait_slot_synced

from .checker import Event
from .cluster import RELAY_OPTIONS
from .sessions import Connection
from .workload import ROUTES, SCHEMA

_STANDBY_SLOT = "standby"
_OPTIONS_FILE = "kafka.properties"

# None of these is the signal of a bug, so that a sender's own crash stands out in the log.
SENDER_SIGNALS = [
    signal.SIGKILL,
    signal.SIGTERM,
    signal.SIGINT,
    signal.SIGHUP,
    signal.SIGQUIT,
    signal.SIGUSR1,
]
_OURS = "|".join(str(number.value) for number in SENDER_SIGNALS)
_SENDER_BUG = re.compile(
    rf"the sender process (was ended by signal (?!({_OURS}) )|sent a message that makes no sense)"
)


def sender_bugs(log: str) -> list[str]:
    return [line for line in log.splitlines() if _SENDER_BUG.search(line)]


class Witness:
    """A connection that has nothing to do with the relay, and so must never be cut."""

    def __init__(self, server: Postgres) -> None:
        self.losses: list[str] = []
        self._server = server
        self._connection = server.connect()

    def check(self, when: str) -> None:
        try:
            self._connection.execute("SELECT 1")
        except psycopg.Error as error:
            self.losses.append(f"the witness connection was lost {when}: {error}")
            self.move_to(self._server)

    def move_to(self, server: Postgres) -> None:
        def connect() -> Connection | None:
            with suppress(psycopg.OperationalError):
                return server.connect()
            return None

        self.close()
        self._server = server
        self._connection = wait_until(connect, 60, "a connection for the witness")

    def close(self) -> None:
        self._connection.close()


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
        self._start_primary()
        if with_standby:
            self._add_standby()
        self.primary.sql(SCHEMA)
        self.primary.sql("CREATE EXTENSION pglsn_kafka")
        self.primary.sql(ROUTES)
        self.relay.wait_state("streaming", timeout=120)

    def _start_primary(self) -> None:
        self.primary.write_file(f"data/{_OPTIONS_FILE}", RELAY_OPTIONS)
        self.primary.configure({"pglsn_kafka.kafka_options_file": _OPTIONS_FILE})
        self.primary.start()

    def destroy(self) -> None:
        if self._monitor:
            self._monitor[1].close()
        for server in (self.old_primary, self.primary, self.standby):
            self._remove(server)

    @property
    def relay(self) -> Relay:
        return Relay(self.primary)

    @property
    def written(self) -> Postgres:
        """The one that has the outbox."""
        return self.primary

    def dead_letters(self) -> list[Event]:
        return self.primary.sql("SELECT topic, key, payload FROM pglsn_kafka.dead_letters")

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

    def flush(self, timeout: float) -> None:
        # flush() does not wait for asynchronous commits that are not on disk yet.
        self.primary.sql("CHECKPOINT")
        self.relay.flush(timeout)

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
            self.log_problems += server.log_problems() + sender_bugs(server.log())
            server.standbys.clear()
            server.destroy()
