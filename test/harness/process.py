"""Running commands and servers."""

import functools
import os
import pwd
import queue
import shlex
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path

Command = Sequence[str | Path]
Process = subprocess.Popen[bytes]

_IS_ROOT = os.geteuid() == 0
# PostgreSQL refuses to run as root. Unlike "postgres", "nobody" cannot touch a real cluster.
SERVER_USER = pwd.getpwnam("nobody") if _IS_ROOT else pwd.getpwuid(os.geteuid())
_BECOME_SERVER_USER = (
    [f"--reuid={SERVER_USER.pw_uid}", f"--regid={SERVER_USER.pw_gid}", "--clear-groups"]
    if _IS_ROOT
    else []
)
_NO_AWS = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ENDPOINT_URL": "disabled:",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


class CommandError(RuntimeError):
    """A command failed; the message holds its output."""


def give_to_server(path: Path) -> Path:
    """Make the server's user the owner of a file or directory."""
    if _IS_ROOT:
        os.chown(path, SERVER_USER.pw_uid, SERVER_USER.pw_gid)
    return path


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """Our environment, less what would aim a command at a real cluster, AWS or an outer make."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("PG", "AWS_")) and name not in ("MAKEFLAGS", "MAKELEVEL", "MFLAGS")
    }
    return {**kept, **_NO_AWS, **(extra or {})}


def run(
    command: Command,
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    stdin: str = "",
    check: bool = True,
    as_server: bool = False,
) -> subprocess.CompletedProcess[str]:
    """Run a command to its end and capture its output."""
    words = [str(word) for word in command]
    if as_server:
        words = ["setpriv", *_BECOME_SERVER_USER, *words]
    result = subprocess.run(
        words,
        env=environment(env),
        cwd=cwd or ("/" if as_server else None),
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        errors="surrogateescape",
        check=False,
    )
    if check and result.returncode != 0:
        raise CommandError(
            f"{shlex.join(words)} exited with {result.returncode}:\n{result.stdout}{result.stderr}"
        )
    return result


def spawn(
    command: Command, log: Path, *, death_signal: str = "KILL", as_server: bool = False
) -> Process:
    """Start a server that appends to log and gets death_signal if this process dies first."""
    user = _BECOME_SERVER_USER if as_server else []
    started: Future[Process] = Future()

    def start() -> None:
        try:
            with log.open("ab") as output:
                started.set_result(
                    subprocess.Popen(
                        ["setpriv", *user, f"--pdeathsig={death_signal}", *map(str, command)],
                        stdin=subprocess.DEVNULL,
                        stdout=output,
                        stderr=output,
                        cwd=log.parent,
                        env=environment(),
                        start_new_session=True,
                    )
                )
        except OSError as error:
            started.set_exception(error)

    _spawner().put(start)
    return started.result()


@functools.cache
def _spawner() -> queue.SimpleQueue[Callable[[], None]]:
    """The death signal follows the parent *thread*, so one immortal thread starts all servers."""
    jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

    def work() -> None:
        while True:
            jobs.get()()

    threading.Thread(target=work, name="spawner", daemon=True).start()
    return jobs


def _stat(pid: int) -> list[str]:
    """The fields of /proc/PID/stat from the state on; none if the process is gone."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()
    return []


def is_alive(pid: int) -> bool:
    return _stat(pid)[:1] not in ([], ["Z"], ["X"])


@contextmanager
def frozen(pid: int) -> Iterator[None]:
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def children(parent: int) -> list[int]:
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return [pid for pid in pids if _stat(pid)[1:2] == [str(parent)]]
