"""CPU time and memory of other processes."""

import re
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from harness import wait_until
from harness.process import spawn

_SAMPLE_SECONDS = 0.02


def cpu_seconds(pid: int) -> float:
    """User and system time of all threads. The clock's id is what clock_getcpuclockid() gives."""
    return time.clock_gettime((~pid << 3) | 2)


def private_mb(pid: int) -> float:
    """Resident anonymous memory: heaps and stacks, but neither shared buffers nor mapped files."""
    return _sizes_mb(pid)["RssAnon"]


def shared_mb(postmaster: int) -> float:
    """The whole of a server's shared memory, whether or not it has been touched."""
    mappings = re.findall(r"^(\w+)-(\w+) rw-s", Path(f"/proc/{postmaster}/maps").read_text(), re.M)
    return sum(int(end, 16) - int(start, 16) for start, end in mappings) / (1 << 20)


def counted_again_mb(pid: int) -> float:
    """What private_mb() has beyond this process's share of the pages that fork() left in common."""
    sizes = dict(
        re.findall(r"^(\w+): +(\d+) kB", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)
    )
    return (int(sizes["Anonymous"]) - int(sizes["Pss_Anon"])) / 1024


def highest_private_mb(pid: int) -> float:
    """The kernel's record of a process's whole life, which misses no peak however short."""
    sizes = _sizes_mb(pid)
    return sizes["VmHWM"] - sizes["RssFile"] - sizes["RssShmem"]


def _sizes_mb(pid: int) -> dict[str, float]:
    found = re.findall(r"^(\w+):\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text(), re.M)
    if not found:
        raise ProcessLookupError(f"process {pid} has ended")
    return {name: int(size) / 1024 for name, size in found}


class Meter:
    """The CPU time and peak memory of some processes together, during a `with` block."""

    def __init__(self, *pids: int, fleeting: int | None = None) -> None:
        """`fleeting` is a process that may end meanwhile. Only its memory counts."""
        self._fleeting = fleeting
        self.cpu_seconds = 0.0
        self.peak_mb = 0.0
        self._pids = pids
        self._done = threading.Event()
        self._sampler = threading.Thread(target=self._sample_until_done, daemon=True)

    def __enter__(self) -> "Meter":
        self._cpu_before = sum(map(cpu_seconds, self._pids))
        self._sampler.start()
        return self

    def __exit__(self, kind: object, *_exception: object) -> None:
        self._done.set()
        self._sampler.join()
        if kind is None:
            self.cpu_seconds = sum(map(cpu_seconds, self._pids)) - self._cpu_before
            self._sample()

    def _sample(self) -> None:
        total = sum(map(private_mb, self._pids))
        if self._fleeting:
            with suppress(ProcessLookupError, FileNotFoundError, KeyError):
                total += private_mb(self._fleeting)
        self.peak_mb = max(self.peak_mb, total)

    def _sample_until_done(self) -> None:
        while not self._done.wait(_SAMPLE_SECONDS):
            self._sample()


@contextmanager
def profiled(pids: Sequence[int], output: Path | None) -> Iterator[None]:
    """Run `perf record` on the processes, if there is a file for it."""
    if output is None:
        yield
        return
    log = output.with_name(f"{output.name}.log")
    output.unlink(missing_ok=True)
    perf = spawn(["perf", "record", "-g", "-o", output, "-p", ",".join(map(str, pids))], log)
    try:
        wait_until(lambda: output.exists() and output.stat().st_size, 30, log.read_text)
        yield
    finally:
        perf.send_signal(signal.SIGINT)
        status = perf.wait()
    if status not in (0, -signal.SIGINT):
        raise RuntimeError(f"perf failed: {log.read_text()}")
