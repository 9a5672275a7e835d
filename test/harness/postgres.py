"""A throwaway PostgreSQL cluster."""

import os
import re
import select
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psycopg
from psycopg.rows import dict_row
from psycopg.sql import SQL, Composed, Identifier, Literal

from .datadir import DATABASE as DATABASE
from .datadir import copy_template, find_template, recycle
from .install import Stage
from .paths import scratch_dir
from .ports import free_port, release_port
from .process import Process, children, give_to_server, is_alive, run, spawn
from .service import Service
from .wait import shared_by_polls, wait_until

Settings = Mapping[str, object]
Query = str | Composed
Parameters = Sequence[Any] | Mapping[str, Any] | None

# Each is called with every script that sql() or psql() is given, on any server.
script_listeners: list[Callable[[str], None]] = []

DEFAULTS: Settings = {
    "wal_level": "logical",
    "fsync": False,
    "shared_buffers": "32MB",
    "max_worker_processes": 16,
    "jit": False,
    # A killed server then leaves nothing outside its own directory.
    "dynamic_shared_memory_type": "mmap",
    "timezone": "UTC",
    "log_timezone": "UTC",
    "log_checkpoints": False,
    "log_line_prefix": "%m [%p] %b: ",
}
_STOP_SIGNALS = {"smart": signal.SIGTERM, "fast": signal.SIGINT, "immediate": signal.SIGQUIT}
_BUG = re.compile(r"AddressSanitizer|UndefinedBehaviorSanitizer|: runtime error: |^TRAP: ")
_CRASH = re.compile(r"terminated by signal|terminating any other active server processes|PANIC: ")


class Postgres(Service):
    """A cluster with the databases postgres and shop, which trusts the superuser postgres.

    The constructor alone leaves it stopped. empty makes no data directory.
    """

    host = "127.0.0.1"

    def __init__(
        self,
        stage: Stage,
        settings: Settings | None = None,
        *,
        initdb_args: Sequence[str] = (),
        backup_of: "Postgres | None" = None,
        empty: bool = False,
    ) -> None:
        self.stage = stage
        self.major = stage.installation.major
        self.port = free_port()
        self.directory = give_to_server(scratch_dir("postgres"))  # also holds the socket
        self.data = self.directory / "data"
        self.log_path = self.directory / "postgres.log"
        self.launcher: list[str] = []  # a command that execs the postmaster
        self.expect_crash = False  # set by a test that kills a server process on purpose
        self.standbys: list[Postgres] = []
        self._process: Process | None = None
        self._template: Path | None = None
        self.log_path.touch()
        if empty:
            return
        if backup_of:
            backup_of.tool("pg_basebackup", "-D", self.data, "-c", "fast", "-N", as_server=True)
        else:
            self._template = find_template(stage, initdb_args)
            copy_template(self._template, self.data)
            self.configure(DEFAULTS)
        self.configure(
            {
                "listen_addresses": self.host,
                "port": self.port,
                "unix_socket_directories": self.directory,
                **(settings or {}),
            }
        )

    # Life cycle

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def pid(self) -> int:
        assert self._process, "the server was never started"
        return self._process.pid

    def start(self, timeout: float = 60) -> None:
        assert not self.running, "the server is already running"
        env = [f"{name}={value}" for name, value in self.stage.server_env().items()]
        env.append(f"HOME={self.directory}")  # where libpq looks for a client's certificate
        command: list[str | Path] = ["env", *env, *self.launcher]
        command += [self.stage.bindir / "postgres", "-D", self.data]
        self._process = spawn(command, self.log_path, death_signal="QUIT", as_server=True)
        wait_until(self._is_ready, timeout, "PostgreSQL to start")

    def _is_ready(self) -> bool:
        if not self.running:
            raise RuntimeError(f"PostgreSQL did not start:\n{self.log()[-4000:]}")
        with suppress(FileNotFoundError):
            lines = (self.data / "postmaster.pid").read_text().splitlines()
            return len(lines) > 7 and lines[0] == str(self.pid) and lines[7].strip() == "ready"
        return False

    def stop(self, mode: str = "fast", timeout: float = 30) -> None:
        if self.running:
            os.kill(self.pid, _STOP_SIGNALS[mode])
            wait_until(lambda: not self.running, timeout, f"PostgreSQL's {mode} shutdown")

    def restart(self, mode: str = "fast") -> None:
        self.stop(mode)
        self.start()

    def crash(self) -> None:
        """Kill every process of the server at once. It stays down until start()."""
        if not self.running:
            return
        os.kill(self.pid, signal.SIGSTOP)
        pids = [*children(self.pid), self.pid]
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not self.running and not any(map(is_alive, pids)), 30, "the crash")

    def destroy(self) -> None:
        """Stop and remove this cluster and its standbys."""
        for standby in self.standbys:
            standby.destroy()
        self.stop("immediate")
        if self._template:
            recycle(self._template, self.data)
        shutil.rmtree(self.directory, ignore_errors=True)
        release_port(self.port)

    # Configuration

    def append_conf(self, *lines: str) -> None:
        """Add raw lines to postgresql.conf, for the next reload or start."""
        with (self.data / "postgresql.conf").open("a") as conf:
            conf.writelines(f"{line}\n" for line in lines)

    def configure(self, settings: Settings) -> None:
        """Add settings to postgresql.conf, for the next reload or start."""
        for name, value in settings.items():
            quoted = _text(value).replace("\\", "\\\\").replace("'", "''")
            self.append_conf(f"{name} = '{quoted}'")

    def set(self, settings: Settings | None = None, **more: object) -> None:
        """ALTER SYSTEM and reload. None resets a setting; a list gives a list of values."""
        with self.connect("postgres") as connection:
            for name, value in {**(settings or {}), **more}.items():
                values = value if isinstance(value, list) else [value]
                literals = SQL(", ").join(Literal(_text(each)) for each in values)
                connection.execute(
                    SQL("ALTER SYSTEM SET {} = {}").format(
                        Identifier(*name.split(".")), SQL("DEFAULT") if value is None else literals
                    )
                )
        self.reload()

    def reload(self) -> None:
        """Return once the postmaster has read the files and signalled its children."""

        def load_time() -> object:
            # Only a new session has the postmaster's.
            with self.connect("postgres") as connection:
                return connection.execute("SELECT pg_conf_load_time()").fetchone()

        before = load_time()
        os.kill(self.pid, signal.SIGHUP)
        wait_until(lambda: load_time() != before, 30, "the reload")

    def write_file(self, name: str, content: str | bytes, mode: int = 0o600) -> Path:
        """Write a file that the server owns; "data/pg_hba.conf" replaces that one."""
        path = self.directory / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        path.chmod(mode)
        return give_to_server(path)

    # SQL. Each call but connect() is a session of its own, so none outlives a restart. Only the
    # SELECTs within one wait_until() share theirs, since a login costs far more than a poll.

    def conninfo(self, database: str = DATABASE, user: str = "postgres", **options: Any) -> str:
        defaults = {"host": self.host, "port": self.port, "dbname": database, "user": user}
        return psycopg.conninfo.make_conninfo("", **{**defaults, **options})

    def connect(
        self, database: str = DATABASE, *, autocommit: bool = True, **options: Any
    ) -> psycopg.Connection[tuple[Any, ...]]:
        options = {"client_encoding": "UTF8", "sslmode": "disable", **options}
        conninfo = self.conninfo(database, gssencmode="disable", **options)
        return psycopg.connect(conninfo, autocommit=autocommit)

    def sql(self, query: Query, params: Parameters = None, **options: Any) -> list[tuple[Any, ...]]:
        """Run statements and return the last one's rows. The options are those of connect()."""
        for listener in tuple(script_listeners):
            listener(str(query))
        with self._executed(query, params, **options) as cursor:
            while cursor.nextset():
                pass
            return cursor.fetchall() if cursor.description else []

    def value(self, query: Query, params: Parameters = None, **options: Any) -> Any:
        """The first column of the first row, or None without a row."""
        rows = self.sql(query, params, **options)
        return rows[0][0] if rows else None

    def dicts(
        self, query: Query, params: Parameters = None, **options: Any
    ) -> list[dict[str, Any]]:
        with self._executed(query, params, **options) as cursor:
            cursor.row_factory = dict_row
            return cursor.fetchall()

    @contextmanager
    def _executed(
        self, query: Query, params: Parameters, database: str = DATABASE, **options: Any
    ) -> Iterator[psycopg.Cursor[Any]]:
        shared = shared_by_polls.get()
        is_select = isinstance(query, str) and query.startswith("SELECT") and ";" not in query
        if shared is None or options or not is_select:
            with self.connect(database, **options) as connection:
                yield connection.execute(query, params)
            return
        key = (self, database)
        if key in shared and _has_ended(shared[key]):
            shared.pop(key).close()
        if key not in shared:
            shared[key] = self.connect(database)
        yield shared[key].execute(query, params, prepare=False)

    def create_database(self, name: str, encoding: str = "UTF8") -> None:
        statement = SQL("CREATE DATABASE {} TEMPLATE template0 ENCODING {}")
        self.sql(statement.format(Identifier(name), encoding), database="postgres")

    # Client programs

    def client_env(self, database: str = DATABASE) -> dict[str, str]:
        return {
            "PGHOST": self.host,
            "PGPORT": str(self.port),
            "PGUSER": "postgres",
            "PGDATABASE": database,
        }

    def tool(
        self, program: str, *arguments: str | Path, database: str = DATABASE, **options: Any
    ) -> subprocess.CompletedProcess[str]:
        """Run pgbench, pg_restore or the like on this server; options as for process.run()."""
        command = [self.stage.bindir / program, *arguments]
        return run(command, env=self.client_env(database), **options)

    def psql(
        self, script: str, *arguments: str, **options: Any
    ) -> subprocess.CompletedProcess[str]:
        for listener in tuple(script_listeners):
            listener(script)
        return self.tool("psql", "-X", "-vON_ERROR_STOP=1", *arguments, stdin=script, **options)

    def pg_dump(self, *arguments: str | Path, database: str = DATABASE) -> str:
        return self.tool("pg_dump", *arguments, database=database).stdout

    # The log

    def log(self, since: int = 0) -> str:
        """The log's text; pass an earlier len(log()) to see only what is new."""
        return self.log_path.read_text(errors="replace")[since:]

    def wait_log(self, pattern: str, since: int = 0, timeout: float = 30) -> re.Match[str]:
        return wait_until(
            lambda: re.search(pattern, self.log(since)), timeout, f"{pattern!r} in the server log"
        )

    def log_problems(self) -> list[str]:
        """The lines that show a sanitizer report, a signal death or a crash restart."""
        return [
            line
            for line in self.log().splitlines()
            if _BUG.search(line) or (not self.expect_crash and _CRASH.search(line))
        ]

    # Replication

    def make_standby(
        self, name: str = "standby", settings: Settings | None = None, *, sync_slots: bool = True
    ) -> "Postgres":
        """Start a streaming standby with this configuration, on the physical slot `name`.

        From PostgreSQL 17 it synchronises failover slots. synchronized_standby_slots on the primary
        is left to the caller.
        """
        self.sql("SELECT pg_create_physical_replication_slot(%s, true)", [name])
        standby = Postgres(self.stage, backup_of=self)
        self.standbys.append(standby)
        standby.write_file("data/standby.signal", "")
        standby.configure(
            {
                "primary_conninfo": self.conninfo("postgres", application_name=name),
                "primary_slot_name": name,
                "hot_standby_feedback": True,
                "wal_receiver_status_interval": 1,
                "wal_retrieve_retry_interval": "100ms",
                **({"sync_replication_slots": sync_slots} if self.major >= 17 else {}),
                **(settings or {}),
            }
        )
        standby.start()
        standby.wait_replay(self)
        return standby

    def wait_replay(self, primary: "Postgres", timeout: float = 30) -> None:
        """Wait until this standby has replayed all that the primary has flushed."""
        lsn = primary.value("SELECT pg_current_wal_flush_lsn()")
        query = "SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn"
        wait_until(lambda: self.value(query, [lsn]), timeout, f"the standby to replay {lsn}")

    def promote(self) -> None:
        if not self.value("SELECT pg_promote()", database="postgres"):
            raise TimeoutError("the standby was not promoted")


def _has_ended(connection: psycopg.Connection[Any]) -> bool:
    """A server says nothing to an idle session, except that it is over."""
    if connection.closed:
        return True
    poller = select.poll()
    poller.register(connection.fileno(), select.POLLIN)
    return bool(poller.poll(0))


def _text(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return str(value)
