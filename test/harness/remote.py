"""A server as a managed service offers it, and a relay that reads it from another."""

import functools
from pathlib import Path
from typing import Any

import psycopg

from .install import Installation, Stage
from .postgres import DATABASE, Postgres, Settings
from .relay import OUTBOX_DDL, Relay
from .secure import Authority

ROLE = "relay"
PASSWORD = "remote-s3cret-Hn4"
_HBA = f"""
local all all trust
host all postgres 127.0.0.1/32 trust
host replication postgres 127.0.0.1/32 trust
hostssl all {ROLE} 127.0.0.1/32 scram-sha-256
"""
# Any option gives it a template, and so a system identifier, that its host does not have.
_OWN_TEMPLATE = ("--no-instructions",)


@functools.cache
def authority() -> Authority:
    made = Authority()
    made.issue("server", "127.0.0.1")
    return made


def plain_stage(pg_config: Path | None = None) -> Stage:
    """PostgreSQL as it is installed."""
    return Stage(Installation(pg_config, sanitize=False), Path("/"))


def make_remote(
    stage: Stage,
    settings: Settings | None = None,
    *,
    initdb_args: tuple[str, ...] = (),
    schema: str = OUTBOX_DDL,
) -> Postgres:
    """Started. It admits ROLE, which owns the schema, only over TLS and with SCRAM."""
    files = authority().directory
    tls = {"ssl": True, "ssl_cert_file": files / "server.crt", "ssl_key_file": "server.key"}
    server = Postgres(stage, {**tls, **(settings or {})}, initdb_args=_OWN_TEMPLATE + initdb_args)
    server.write_file("data/server.key", (files / "server.key").read_text())
    server.write_file("data/pg_hba.conf", _HBA)
    try:
        server.start()
        server.sql(
            f"""CREATE ROLE {ROLE} LOGIN REPLICATION PASSWORD '{PASSWORD}';
                GRANT CREATE ON DATABASE {DATABASE} TO {ROLE};
                SELECT set_config('role', '{ROLE}', true); {schema}"""
        )
        if server.value("SELECT current_setting('output_plugin_libraries', true)") is not None:
            server.sql(f"ALTER ROLE {ROLE} SET output_plugin_libraries = pgoutput, wal2json")
    except BaseException:
        server.destroy()
        raise
    return server


def remote_conninfo(host: Postgres, /, port: int | str, **options: Any) -> str:
    """For pglsn_kafka.remote on that host, where it writes a passfile."""
    passfile = host.write_file("remote.pgpass", f"*:*:*:{ROLE}:{PASSWORD}\n")
    defaults = {
        "host": "127.0.0.1",
        "port": port,
        "dbname": DATABASE,
        "user": ROLE,
        "passfile": str(passfile),
        "sslmode": "verify-full",
        "sslrootcert": str(authority().certificate),
    }
    return psycopg.conninfo.make_conninfo("", **{**defaults, **options})


class RemoteRelay(Relay):
    """Its statements go to the host, but its rows and its slot are the source's."""

    def __init__(self, host: Postgres, source: Postgres, topic: str = "events") -> None:
        super().__init__(host, topic=topic)
        self.source = source

    def create(self, *, encoding: str = "UTF8", wait: bool = True) -> "RemoteRelay":
        self.sql("CREATE EXTENSION pglsn_kafka")
        if wait:
            self.wait_state("streaming")
        return self

    def as_owner(self, statements: str) -> None:
        self.source.sql(f"SELECT set_config('role', '{ROLE}', true); {statements}")

    def insert(self, payload: str | None, topic: str | None = None) -> None:
        Relay(self.source, topic=self.topic).insert(payload, topic)

    def emit(self, count: int = 1, topic: str | None = None) -> list[bytes]:
        writer = Relay(self.source, topic=self.topic)
        writer.emitted = self.emitted
        self.emitted += count
        return writer.emit(count, topic)

    def slot(self) -> dict[str, Any]:
        query = "SELECT * FROM pg_replication_slots WHERE slot_name = %s"
        rows = self.source.dicts(query, [self.stats().get("slot")])
        return rows[0] if rows else {}
