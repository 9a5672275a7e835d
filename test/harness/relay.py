"""The extension in one database, as a user drives it."""

from typing import Any

import psycopg

from .install import Stage
from .loopback import http_get
from .ports import free_port
from .postgres import DATABASE, Parameters, Postgres, Query
from .process import children
from .wait import wait_until

OUTBOX_DDL = """
CREATE SCHEMA queue;
CREATE TABLE queue.events (
    id       bigserial PRIMARY KEY,
    added_at timestamp NOT NULL DEFAULT clock_timestamp(),
    topic    text NOT NULL,
    payload  json
);
"""


def relay_settings(stage: Stage, brokers: str, **more: object) -> dict[str, object]:
    """postgresql.conf to relay queue.events in shop; more holds pglsn_kafka.* settings."""
    settings = {
        "databases": DATABASE,
        "tables": "queue.events",
        "brokers": brokers,
        "decoder": stage.installation.decoder,
        **more,
    }
    return {"shared_preload_libraries": "pglsn_kafka", **_prefixed(settings)}


def _prefixed(settings: dict[str, object]) -> dict[str, object]:
    return {f"pglsn_kafka.{name}": value for name, value in settings.items()}


class Relay:
    """The relay of one database, on a server that has the relay_settings()."""

    def __init__(self, server: Postgres, database: str = DATABASE, topic: str = "events") -> None:
        self.server = server
        self.database = database
        self.topic = topic  # where emit() sends by default
        self.emitted = 0

    def create(self, *, encoding: str = "UTF8", wait: bool = True) -> "Relay":
        """Create the outbox and the extension; first the database and its setting, if need be."""
        exists = "SELECT 1 FROM pg_database WHERE datname = %s"
        if self.database != DATABASE and not self.server.sql(exists, [self.database]):
            self.server.create_database(self.database, encoding)
        with self.connect() as session:
            session.execute(OUTBOX_DDL)
            query = "SELECT current_setting('pglsn_kafka.databases'), quote_ident(%s)"
            ((listed, quoted),) = session.execute(query, [self.database])
            names = [name.strip() for name in listed.split(",")]
            if quoted not in names:
                self.set(databases=",".join(filter(None, [*names, quoted])))
            session.execute("CREATE EXTENSION pglsn_kafka")
        if wait:
            self.wait_state("streaming")
        return self

    def connect(self, **options: Any) -> psycopg.Connection[tuple[Any, ...]]:
        return self.server.connect(self.database, **options)

    def sql(self, query: Query, params: Parameters = None, **options: Any) -> list[tuple[Any, ...]]:
        return self.server.sql(query, params, database=self.database, **options)

    def value(self, query: Query, params: Parameters = None, **options: Any) -> Any:
        return self.server.value(query, params, database=self.database, **options)

    def dicts(
        self, query: Query, params: Parameters = None, **options: Any
    ) -> list[dict[str, Any]]:
        return self.server.dicts(query, params, database=self.database, **options)

    def set(self, **settings: object) -> None:
        """Change pglsn_kafka.* settings for the whole server, and reload."""
        self.server.set(_prefixed(settings))

    def insert(self, payload: str | None, topic: str | None = None) -> None:
        self.sql(
            "INSERT INTO queue.events (topic, payload) VALUES (%s, %s)",
            [self.topic if topic is None else topic, payload],
        )

    def emit(self, count: int = 1, topic: str | None = None) -> list[bytes]:
        """Insert rows in one transaction and return their payloads: {"n": 1}, {"n": 2} and on."""
        first, last = self.emitted + 1, self.emitted + count
        self.emitted = last
        self.sql(
            """INSERT INTO queue.events (topic, payload)
               SELECT %s, ('{"n": ' || n || '}')::json FROM generate_series(%s::int8, %s) AS n""",
            [self.topic if topic is None else topic, first, last],
        )
        return [b'{"n": %d}' % number for number in range(first, last + 1)]

    def try_flush(self, timeout: float) -> bool:
        return bool(self.value("SELECT pglsn_kafka.flush(make_interval(secs => %s))", [timeout]))

    def flush(self, timeout: float = 30) -> None:
        if not self.try_flush(timeout):
            raise TimeoutError(f"flush() was false after {timeout:g} s; stats: {self.stats()}")

    def stats(self) -> dict[str, Any]:
        """This database's row of the stats view; empty if it has none."""
        rows = self.dicts("SELECT * FROM pglsn_kafka.stats WHERE database = current_database()")
        return rows[0] if rows else {}

    def sender_pid(self) -> int:
        def find() -> list[int]:
            pid = self.stats().get("pid")
            return children(pid) if pid else []

        return wait_until(find, 30, "a sender")[0]

    def wait_state(
        self, state: str, error: str | None = None, timeout: float = 30
    ) -> dict[str, Any]:
        """Wait for a state, with error somewhere in last_error, and return the stats."""

        def matching_stats() -> dict[str, Any] | None:
            stats = self.stats()
            if stats.get("state") == state and (error or "") in (stats["last_error"] or ""):
                return stats
            return None

        wanted = f"{state} with {error!r}" if error else state
        return wait_until(matching_stats, timeout, lambda: f"{wanted}; stats: {self.stats()}")

    def slot(self) -> dict[str, Any]:
        """The relay's row of pg_replication_slots; empty if it has none."""
        query = "SELECT * FROM pg_replication_slots WHERE slot_name = %s"
        rows = self.dicts(query, [self.stats().get("slot")])
        return rows[0] if rows else {}

    def dead_letters(self) -> list[dict[str, Any]]:
        return self.dicts("SELECT * FROM pglsn_kafka.dead_letters ORDER BY event_id")

    def snapshots(self) -> list[dict[str, Any]]:
        return self.dicts("SELECT * FROM pglsn_kafka.snapshots")

    def wait_snapshots(self, timeout: float = 60) -> None:
        """Until all are done, and the changes beside them are delivered."""

        def are_done() -> bool:
            return all(each["state"] == "done" for each in self.snapshots())

        # A relay that reads the WAL again reopens a snapshot when it comes to that.
        wait_until(
            lambda: are_done() and self.try_flush(timeout) and are_done(),
            timeout,
            lambda: f"the snapshots: {self.snapshots()}; stats: {self.stats()}",
        )

    def pause(self) -> None:
        """Pause, and wait until its reader has let go of the slot."""
        self.set(enabled=False)
        self.wait_state("paused")
        wait_until(lambda: not self.slot().get("active"), 30, "the slot to be released")

    def resume(self, wait: bool = True) -> None:
        self.set(enabled=True)
        if wait:
            self.wait_state("streaming")

    def http(self, path: str) -> tuple[int, str]:
        """GET a path, turning the HTTP port on first if it is off; return status and body."""
        port = int(self.value("SHOW pglsn_kafka.http_port"))
        if port == 0:
            port = free_port()
            self.set(http_port=port)
        return http_get(port, path)
