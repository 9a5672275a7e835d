"""Debian's PgBouncer in transaction mode, in front of a server that trusts its users."""

import shutil
import socket

from .paths import scratch_dir
from .ports import free_port, release_port
from .postgres import DATABASE, Postgres
from .process import Process, give_to_server, spawn
from .service import Service
from .wait import wait_until


class PgBouncer(Service):
    """All clients share one server session, so each sees what another has left in it."""

    def __init__(self, server: Postgres, user: str, **settings: str) -> None:
        self.port = free_port()
        self._directory = give_to_server(scratch_dir("pgbouncer"))
        self._process: Process | None = None
        (self._directory / "users").write_text(f'"{user}" ""\n')
        lines = {
            "listen_addr": "127.0.0.1",
            "listen_port": self.port,
            "unix_socket_dir": "",
            "auth_type": "trust",
            "auth_file": self._directory / "users",
            "pool_mode": "transaction",
            "default_pool_size": 1,
            **settings,
        }
        (self._directory / "pgbouncer.ini").write_text(
            f"[databases]\n{DATABASE} = host={server.host} port={server.port}\n[pgbouncer]\n"
            + "".join(f"{name} = {value}\n" for name, value in lines.items())
        )

    def start(self) -> None:
        command = ["/usr/sbin/pgbouncer", str(self._directory / "pgbouncer.ini")]
        self._process = spawn(command, self._directory / "log", as_server=True)
        wait_until(self._is_listening, 30, (self._directory / "log").read_text)

    def _is_listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def destroy(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
        shutil.rmtree(self._directory, ignore_errors=True)
        release_port(self.port)
