"""Where the harness keeps things.

The cache holds downloads and builds. Whatever a PostgreSQL server reads goes in the public
directory instead, because under root the server runs as a user who cannot enter root's home.
"""

import atexit
import fcntl
import functools
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
_IN_MEMORY = Path("/dev/shm")


def source_dir() -> Path:
    """The source tree to build."""
    return Path(os.environ.get("PGLSN_KAFKA_SOURCE") or CHECKOUT).resolve()


def cache_dir() -> Path:
    path = Path(os.environ.get("PGLSN_KAFKA_CACHE") or Path.home() / ".cache/pglsn_kafka")
    path.mkdir(parents=True, exist_ok=True)
    return path.resolve()


@functools.cache
def public_dir() -> Path:
    path = Path(os.environ.get("PGLSN_KAFKA_PUBLIC") or f"/var/tmp/pglsn_kafka-{os.geteuid()}")
    os.umask(0o022)
    path.mkdir(parents=True, exist_ok=True)
    if path.lstat().st_uid != os.geteuid():
        raise RuntimeError(f"{path} belongs to another user; set PGLSN_KAFKA_PUBLIC")
    return path.resolve()


def memory_bytes(name: str) -> int:
    """A line of /proc/meminfo."""
    return 1024 * int(re.findall(rf"^{name}: +(\d+)", Path("/proc/meminfo").read_text(), re.M)[0])


def keep_files_in_memory(size: float) -> bool:
    """Put the public directory on a tmpfs, if that has room for so many bytes.

    No server then waits for the disk. Call it before anything else of the harness.
    """
    if "PGLSN_KAFKA_PUBLIC" in os.environ or not _IN_MEMORY.is_dir():
        return False
    status = os.statvfs(_IN_MEMORY)
    room = min(status.f_bavail * status.f_frsize, memory_bytes("MemAvailable") * 3 // 4)
    if room < size or status.f_flag & os.ST_NOEXEC:
        return False
    os.environ["PGLSN_KAFKA_PUBLIC"] = str(_IN_MEMORY / f"pglsn_kafka-{os.geteuid()}")
    return True


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other processes from making or changing path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def scratch_dir(name: str) -> Path:
    """A new world-readable directory that lasts no longer than this process."""
    path = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=_run_dir()))
    path.chmod(0o755)
    return path


@functools.cache
def _run_dir() -> Path:
    """This process's directory. It stays locked, which tells it from those of killed runs."""
    runs = public_dir() / "runs"
    with locked(runs):
        runs.mkdir(exist_ok=True)
        for other in runs.iterdir():
            _remove_if_abandoned(other)
        path = Path(tempfile.mkdtemp(prefix=f"{os.getpid()}-", dir=runs))
        path.chmod(0o755)
        fcntl.flock(os.open(path, os.O_RDONLY), fcntl.LOCK_EX)
    atexit.register(shutil.rmtree, path, ignore_errors=True)
    return path


def _remove_if_abandoned(path: Path) -> None:
    with suppress(BlockingIOError, FileNotFoundError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(path, ignore_errors=True)
        finally:
            os.close(descriptor)
