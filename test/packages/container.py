"""An unpacked OCI image, and its entrypoint in namespaces as a container runtime would run it."""

import json
import os
import shlex
import signal
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from harness.command import Command, Variables
from harness.paths import scratch_dir
from harness.process import children, run


class Image:
    def __init__(self, archive: Path) -> None:
        layout, bundle = scratch_dir("layout"), scratch_dir("image") / "bundle"
        run(["tar", "-xf", archive], cwd=layout)
        (self.reference,) = run(["umoci", "list", "--layout", layout]).stdout.split()
        run(["umoci", "unpack", "--image", f"{layout}:{self.reference}", bundle])
        bundle.chmod(0o755)
        self.root = bundle / "rootfs"
        runtime = json.loads((bundle / "config.json").read_text())
        process = runtime["process"]
        self.user: tuple[int, int] = (process["user"]["uid"], process["user"]["gid"])
        self.entrypoint: list[str] = process["args"]
        self.env: dict[str, str] = dict(each.split("=", 1) for each in process["env"])
        self.annotations: dict[str, str] = runtime["annotations"]


class Container(Command):
    """It has a read-only root and no privileges, but this machine's network.

    volumes has a directory of this machine for each path inside.
    """

    def __init__(self, image: Image, variables: Variables, volumes: Mapping[str, Path]) -> None:
        super().__init__([], {**image.env, "TMPDIR": None, **variables})
        self.image = image
        root, (user, group) = image.root, image.user
        self._as_user = [f"--setuid={user}", f"--setgid={group}"]
        mounts: list[list[str | Path]] = [
            ["mount", "--bind", root, root],
            ["mount", "-o", "remount,bind,ro", root],
            ["mount", "-t", "proc", "proc", root / "proc"],
            ["mount", "-t", "tmpfs", "-o", "mode=755", "none", root / "dev"],
            ["cp", "-a", "/dev/null", "/dev/random", "/dev/urandom", root / "dev"],
            ["mkdir", root / "dev/shm"],
            ["mount", "-t", "tmpfs", "-o", "size=64m,noexec", "none", root / "dev/shm"],
        ]
        for inside, directory in volumes.items():
            target = root / inside.lstrip("/")
            target.mkdir(parents=True, exist_ok=True)
            mounts.append(["mount", "--bind", directory, target])
        script = " && ".join([*(shlex.join(map(str, each)) for each in mounts), 'exec "$@"'])
        self.program = [
            *("/usr/bin/unshare", "--mount", "--ipc", "--pid", "--fork", "sh", "-c", script, "sh"),
            *("setpriv", "--no-new-privs", *self._own_environment()),
            *("unshare", f"--root={root}", *self._as_user, *image.entrypoint),
        ]

    def _own_environment(self) -> list[str]:
        return ["env", "-i", *(f"{name}={value}" for name, value in self.env.items())]

    @property
    def first_pid(self) -> int:
        """That of its process 1, as seen from outside."""
        (pid,) = children(self.pid)
        return pid

    def execute(self, *command: str) -> str:
        enter = ["nsenter", f"--target={self.first_pid}", "--mount", "--pid", "--root", "--wd"]
        return run([*self._own_environment(), *enter, *self._as_user, *command]).stdout.strip()

    def psql(self, statement: str) -> str:
        return self.execute("pglsn-kafka", "psql", "-XAt", "-vON_ERROR_STOP=1", "-c", statement)

    def stop(self, number: int = signal.SIGTERM) -> int:
        for pid in children(self.pid):
            with suppress(ProcessLookupError):
                os.kill(pid, number)
        return self.wait()
