"""The pglsn-kafka command, run as a user runs it."""

import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from .install import Stage
from .loopback import http_get
from .paths import scratch_dir
from .ports import free_port, release_port
from .postgres import DATABASE, Postgres
from .process import Process, children, environment, give_to_server, run
from .remote import PASSWORD, ROLE
from .wait import wait_until

Variables = Mapping[str, object]


def listener_variables(source: Postgres, brokers: str, slot: str) -> dict[str, object]:
    """All that pg_listener is given."""
    return {
        "PGLSN_DB_HOST": source.host,
        "PGLSN_DB_PORT": source.port,
        "PGLSN_DB_NAME": DATABASE,
        "PGLSN_DB_USER": ROLE,
        "PGLSN_DB_PASS": PASSWORD,
        "PGLSN_TABLE_NAMES": "queue.events",
        "PGLSN_SLOT": slot,
        "PGLSN_KAFKA_HOSTS": brokers,
        "PGLSN_CHUNKS": 1,
    }


class Command:
    """Its HTTP port is on loopback and its temporary files are its own. None unsets a variable."""

    def __init__(self, program: Sequence[str | Path], variables: Variables) -> None:
        self.program = list(program)
        self.port = free_port()
        self.directory = give_to_server(scratch_dir("command"))
        self.log_path = scratch_dir("command-log") / "stderr"
        self.variables: dict[str, object] = {
            "PGLSN_HTTP_ADDRESS": "127.0.0.1",
            "PGLSN_HTTP_PORT": self.port,
            "TMPDIR": self.directory,
            **variables,
        }
        self.process: Process | None = None

    @staticmethod
    def of(stage: Stage, variables: Variables) -> "Command":
        return Command([stage.bindir / "pglsn-kafka"], {**stage.server_env(), **variables})

    @property
    def env(self) -> dict[str, str]:
        return {name: str(value) for name, value in self.variables.items() if value is not None}

    @property
    def pid(self) -> int:
        assert self.process, "the command was never started"
        return self.process.pid

    def start(self, *arguments: str, wait: bool = True) -> "Command":
        with self.log_path.open("wb") as log:
            self.process = subprocess.Popen(
                [*self.program, *arguments],
                env=environment(self.env),
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
            )
        if wait:
            self.wait_log("pglsn-kafka: streaming")
        return self

    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def wait_log(self, words: str, timeout: float = 30) -> None:
        def has_words() -> bool:
            has_ended = self.process and self.process.poll() is not None
            if words not in self.log() and has_ended:
                raise RuntimeError(f"the command has ended:\n{self.log()}")
            return words in self.log()

        wait_until(has_words, timeout, lambda: f"{words!r} in:\n{self.log()}")

    def wait(self, timeout: float = 30) -> int:
        assert self.process
        return self.process.wait(timeout)

    def stop(self, number: int = signal.SIGTERM) -> int:
        assert self.process
        self.process.send_signal(number)
        return self.wait()

    def destroy(self) -> None:
        if self.process and self.process.poll() is None:
            self.stop(signal.SIGKILL)
        release_port(self.port)

    def psql(self, statement: str) -> str:
        arguments = ["psql", "-XAt", "-vON_ERROR_STOP=1", "-c", statement]
        return run([*self.program, *arguments], env=self.env, cwd=Path("/")).stdout.strip()

    def flush(self) -> None:
        if self.psql("SELECT pglsn_kafka.flush()") != "t":
            raise TimeoutError(f"flush() was false:\n{self.log()}")

    def http(self, path: str) -> tuple[int, str]:
        return http_get(self.port, path)

    def pids(self) -> list[int]:
        """Its own, and those of all below it."""
        found = [self.pid]
        for pid in found:
            found += children(pid)
        return found
