"""A throwaway Patroni cluster, with an etcd of its own."""

import json
import shutil
import sys
import sysconfig
import urllib.request
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from .install import Stage
from .paths import fingerprint, locked, public_dir, scratch_dir
from .ports import free_port, release_port
from .postgres import DEFAULTS, Postgres
from .process import Process, is_alive, run, spawn
from .service import Service
from .wait import wait_until

Config = Mapping[str, Any]

_HOST = Postgres.host
# Patroni accepts no lower ttl, which is how long a dead leader stays unreplaced.
_TIMING = {"ttl": 20, "loop_wait": 1, "retry_timeout": 9}
# No PATRONI_ or ETCD_ variable of the caller's may lead to a real cluster.
_BARE_ENV = ["env", "-i", "PATH=/usr/bin:/bin"]


class Patroni(Service):
    """`with` starts etcd and the members, of which the first leads, and destroys them.

    dynamic is the configuration that the cluster shares. local has, by each member's name, what
    its patroni.yml holds besides addresses, directories and logins.
    """

    def __init__(self, stage: Stage, dynamic: Config, local: Mapping[str, Config]) -> None:
        self.etcd = Etcd()
        shared = {
            "scope": "harness",
            "etcd3": {"hosts": self.etcd.address},
            "bootstrap": {
                "dcs": _merged(_TIMING, dynamic),
                "initdb": ["no-sync", {"encoding": "UTF8"}, {"locale": "C"}, {"auth": "trust"}],
            },
        }
        self.members = [Member(stage, name, _merged(shared, own)) for name, own in local.items()]

    def start(self) -> None:
        self.etcd.start()
        for member in self.members:
            member.start()

    def destroy(self) -> None:
        for member in self.members:
            member.destroy()
        self.etcd.destroy()

    def conninfo(self) -> str:
        """Leads to whichever member takes writes."""
        return self.members[0].conninfo(
            host=",".join(member.host for member in self.members),
            port=",".join(str(member.port) for member in self.members),
            target_session_attrs="read-write",
            sslmode="disable",
            gssencmode="disable",
        )

    def switch_over(self, leader: "Member", candidate: "Member") -> None:
        """Return once the two have changed places."""
        request = {"leader": leader.name, "candidate": candidate.name}
        _request(f"{leader.api}/switchover", request)
        candidate.wait_role("primary")
        leader.wait_role("replica")


class Member(Postgres):
    """A Patroni process and the server that it runs. Both write to the one log."""

    def __init__(self, stage: Stage, name: str, config: Config) -> None:
        super().__init__(stage, empty=True)
        self.name = name
        self._api_port = free_port()
        self.api = f"{_HOST}:{self._api_port}"
        self._patroni: Process | None = None
        own = {
            "name": name,
            "restapi": {"listen": self.api, "connect_address": self.api},
            "watchdog": {"mode": "off"},
            "postgresql": {
                "listen": f"{_HOST}:{self.port}",
                "connect_address": f"{_HOST}:{self.port}",
                "bin_dir": str(stage.bindir),
                "data_dir": str(self.data),
                "pgpass": str(self.directory / "pgpass"),
                "authentication": {
                    "superuser": {"username": "postgres"},
                    "replication": {"username": "replicator"},
                },
                "basebackup": ["no-sync", {"checkpoint": "fast"}],
                "parameters": {
                    "unix_socket_directories": str(self.directory),
                    **{name: value for name, value in DEFAULTS.items() if name != "wal_level"},
                },
            },
        }
        self._config = self.write_file("patroni.yml", json.dumps(_merged(own, config)))

    @property
    def pid(self) -> int:
        """The postmaster's, which is no child of this process."""
        return int((self.data / "postmaster.pid").read_text().split("\n")[0])

    @property
    def running(self) -> bool:
        with suppress(FileNotFoundError, ValueError):
            return is_alive(self.pid)
        return False

    def start(self, timeout: float = 60) -> None:
        """Start Patroni, and wait until the server leads or streams from the leader."""
        env = [f"{name}={value}" for name, value in self.stage.server_env().items()]
        command: list[str | Path] = [*_BARE_ENV, *env, *_python(), "-m", "patroni", self._config]
        # On SIGTERM, Patroni stops its server too.
        self._patroni = spawn(command, self.log_path, death_signal="TERM", as_server=True)
        self.wait_role("primary", "replica", timeout=timeout)

    def wait_role(self, *roles: str, timeout: float = 60) -> None:
        """Wait until Patroni's health check of a role passes. A replica must be streaming too."""

        def has_role(role: str) -> bool:
            if not self._patroni or self._patroni.poll() is not None:
                raise RuntimeError(f"Patroni is not running on {self.name}:\n{self.log()[-4000:]}")
            with suppress(OSError):
                status = json.loads(_request(f"{self.api}/{role}"))
                return role == "primary" or status.get("replication_state") == "streaming"
            return False

        wanted = f"{self.name} to be {' or '.join(roles)}"
        wait_until(lambda: any(map(has_role, roles)), timeout, wanted, longest_pause=0.25)

    def stop(self, mode: str = "fast", timeout: float = 30) -> None:
        self._kill_patroni()
        super().stop(mode, timeout)

    def crash(self) -> None:
        """Kill Patroni and the server, as if the machine were lost."""
        self._kill_patroni()
        super().crash()

    def destroy(self) -> None:
        super().destroy()
        release_port(self._api_port)

    def _kill_patroni(self) -> None:
        if self._patroni:
            self._patroni.kill()
            self._patroni.wait()


class Etcd(Service):
    """A cluster of one."""

    def __init__(self) -> None:
        self.directory = scratch_dir("etcd")
        self._ports = free_port(), free_port()
        self.address, self._peer_address = (f"{_HOST}:{port}" for port in self._ports)
        self._process: Process | None = None

    def start(self) -> None:
        if not (program := shutil.which("etcd")):
            raise RuntimeError("etcd not found; run test/setup.sh")
        log = self.directory / "etcd.log"
        options = {
            "data-dir": self.directory / "data",
            "listen-client-urls": f"http://{self.address}",
            "advertise-client-urls": f"http://{self.address}",
            "listen-peer-urls": f"http://{self._peer_address}",
            "initial-advertise-peer-urls": f"http://{self._peer_address}",
            "initial-cluster": f"default=http://{self._peer_address}",
        }
        command = [*_BARE_ENV, program, *(f"--{name}={value}" for name, value in options.items())]
        self._process = process = spawn(command, log)

        def is_healthy() -> bool:
            if process.poll() is not None:
                raise RuntimeError(f"etcd did not start:\n{log.read_text()[-4000:]}")
            with suppress(OSError):
                return bool(_request(f"{self.address}/health"))
            return False

        wait_until(is_healthy, 30, "etcd to start")

    def destroy(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
        shutil.rmtree(self.directory, ignore_errors=True)
        for port in self._ports:
            release_port(port)


def _request(location: str, body: Config | None = None) -> bytes:
    """GET, or POST a body. Any status but a success raises an OSError."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    data = json.dumps(body).encode() if body else None
    with opener.open(f"http://{location}", data, timeout=60) as response:
        return bytes(response.read())


def _merged(base: Config, more: Config) -> dict[str, Any]:
    merged = dict(base)
    for key, value in more.items():
        merged[key] = _merged(base.get(key, {}), value) if isinstance(value, Mapping) else value
    return merged


def _python() -> list[str | Path]:
    """The arguments of `env` for a Python that has Patroni, and that the server's user can run.

    Ours may be in root's home, and so may the interpreter that it was made from. This is a cached
    copy of the interpreter, its standard library and the packages that Patroni needs.
    """
    packages = _with_dependencies(Requirement("patroni[etcd3,psycopg3]"))
    versions = sorted((name, distribution(name).version) for name in packages)
    home = public_dir() / "patroni" / fingerprint(sys.base_prefix, sys.version, versions)
    with locked(home):
        if not home.exists():
            copy = scratch_dir("python")
            _copy_interpreter(copy)
            for name in packages:
                _copy_package(name, copy / "packages")
            run(["chmod", "-R", "a+rX", copy])
            shutil.move(copy, partial := home.with_suffix(".partial"))
            partial.rename(home)
    env = [f"PYTHONHOME={home}", f"PYTHONPATH={home}/packages", f"LD_LIBRARY_PATH={home}/lib"]
    return [*env, home / "bin/python"]


def _copy_interpreter(home: Path) -> None:
    stdlib = Path(sysconfig.get_path("stdlib"))
    unneeded = shutil.ignore_patterns("site-packages", "test", "config-*", "*.opt-?.pyc")
    target = home / stdlib.relative_to(sys.base_prefix)
    shutil.copytree(stdlib, target, ignore=unneeded, ignore_dangling_symlinks=True)
    for library in Path(sys.base_prefix).glob("lib/libpython3*.so.*"):
        shutil.copy(library, home / "lib")
    (home / "bin").mkdir()
    shutil.copy(sys.executable, home / "bin/python")


def _copy_package(name: str, directory: Path) -> None:
    for file in distribution(name).files or []:
        source = Path(file.locate())
        # Scripts are listed as ../../../bin/name.
        if ".." not in file.parts and source.exists():
            (directory / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, directory / file)


def _with_dependencies(requirement: Requirement) -> set[str]:
    names = {requirement.name}
    environments = [{"extra": extra} for extra in ("", *requirement.extras)]
    for needed in map(Requirement, distribution(requirement.name).requires or []):
        if not needed.marker or any(map(needed.marker.evaluate, environments)):
            names |= _with_dependencies(needed)
    return names
