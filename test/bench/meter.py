"""CPU time and memory of other processes."""

import mmap
import os
import re
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from harness import wait_until
from harness.process import children, spawn

_SAMPLE_SECONDS = 0.05
_MB = 1 << 20
_PRIVATE_MAPPING = re.compile(r"^(\w+)-(\w+) r.-p", re.M)
# The parts of an entry of /proc/PID/pagemap.
_PRESENT, _OF_A_FILE, _EXCLUSIVE, _FRAME = 1 << 63, 1 << 61, 1 << 56, (1 << 55) - 1
_MEMFD = "/memfd:pglsn_kafka"
# The harness's servers keep their dynamic shared memory in files.
_SEGMENT = re.compile(rf"^(\w+)-(\w+) \S+ \S+ \S+ (\d+) +({_MEMFD}|\S*/pg_dynshmem/)", re.M)


def cpu_seconds(pid: int) -> float:
    """User and system time of all threads. The clock's id is what clock_getcpuclockid() gives."""
    return time.clock_gettime((~pid << 3) | 2)


def private_mb(pid: int) -> float:
    """Resident anonymous memory: heaps and stacks, but neither shared buffers nor mapped files."""
    with open(f"/proc/{pid}/statm", "rb", buffering=0) as file:
        _, resident, shared, *_ = file.read(256).split()
    return (int(resident) - int(shared)) * mmap.PAGESIZE / _MB


class SharedMemory:
    """What some processes share among themselves, each piece once.

    That is the relay's memfd, by the blocks that it has, mapped or not; and whole segments of
    dynamic shared memory, such as the decoder's queue. A segment that another process of the server
    maps too is the server's own.
    """

    def __init__(self, pids: Sequence[int]) -> None:
        self._memfds: dict[int, Path] = {}  # by inode
        self._segments: dict[int, int] = {}  # their sizes, by inode
        for pid in pids:
            self._segments |= _segments_of(pid)
            with suppress(FileNotFoundError):
                for link in Path(f"/proc/{pid}/fd").iterdir():
                    with suppress(FileNotFoundError):
                        if os.readlink(link).startswith(_MEMFD):
                            self._memfds[link.stat().st_ino] = link
        if self._segments:
            parents = {parent for pid in pids for parent in _parent_of(pid)}
            family = parents.union(*map(children, parents))
            for inode in set(self._memfds).union(*map(_segments_of, family - set(pids))):
                self._segments.pop(inode, None)

    def mb(self) -> float:
        size = sum(self._segments.values())
        for link in self._memfds.values():
            with suppress(FileNotFoundError):
                size += link.stat().st_blocks * 512
        return size / _MB


def _segments_of(pid: int) -> dict[int, int]:
    with suppress(OSError):
        found = _SEGMENT.findall(Path(f"/proc/{pid}/maps").read_text())
        return {int(inode): int(end, 16) - int(start, 16) for start, end, inode, _ in found}
    return {}


def _parent_of(pid: int) -> list[int]:
    """None if the process has ended."""
    with suppress(OSError):
        return [int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])]
    return []


def shared_mb(postmaster: int) -> float:
    """The whole of a server's shared memory, whether or not it has been touched."""
    mappings = re.findall(r"^(\w+)-(\w+) rw-s", Path(f"/proc/{postmaster}/maps").read_text(), re.M)
    return sum(int(end, 16) - int(start, 16) for start, end in mappings) / _MB


def counted_again_mb(pids: Sequence[int]) -> float:
    """How much less than the sum of private_mb() they have, as fork() left them pages in common."""
    each = [_inherited_pages(pid) for pid in pids]
    return (sum(map(len, each)) - len(set().union(*each))) * mmap.PAGESIZE / _MB


def _inherited_pages(pid: int) -> set[tuple[int, int]]:
    """The anonymous pages that another process has too, by address and (for root) by frame."""
    pages: set[tuple[int, int]] = set()
    with suppress(OSError), open(f"/proc/{pid}/pagemap", "rb", buffering=0) as pagemap:
        for start, end in _PRIVATE_MAPPING.findall(Path(f"/proc/{pid}/maps").read_text()):
            first, last = int(start, 16) // mmap.PAGESIZE, int(end, 16) // mmap.PAGESIZE
            entries = memoryview(os.pread(pagemap.fileno(), 8 * (last - first), 8 * first))
            pages.update(
                (page, entry & _FRAME)
                for page, entry in enumerate(entries.cast("Q"), first)
                if entry & (_PRESENT | _OF_A_FILE | _EXCLUSIVE) == _PRESENT
            )
    return pages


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
        """`fleeting` is a process that may end meanwhile. It counts up to its last sample."""
        self.pids = (*pids, fleeting) if fleeting else pids
        self.peak_mb = 0.0  # with what they share
        self.peak_mb_of = dict.fromkeys(self.pids, 0.0)
        self.cpu_seconds_of = dict.fromkeys(self.pids, 0.0)
        self._cpu_before: dict[int, float] = {}
        self._fleeting = fleeting
        self._shared = SharedMemory(self.pids)
        self._done = threading.Event()
        self._sampler = threading.Thread(target=self._sample_until_done, daemon=True)

    @property
    def cpu_seconds(self) -> float:
        return sum(self.cpu_seconds_of.values())

    def __enter__(self) -> "Meter":
        self.sample()
        self._sampler.start()
        return self

    def __exit__(self, kind: object, *_exception: object) -> None:
        self._done.set()
        self._sampler.join()
        if kind is None:
            self.sample()
            # The processes may have made more shared memory since the start.
            self._shared = SharedMemory(self.pids)
            self._sample_memory()

    def sample(self) -> None:
        for pid in self.pids:
            with self._unless_ended(pid):
                used = cpu_seconds(pid)
                self.cpu_seconds_of[pid] = used - self._cpu_before.setdefault(pid, used)
        self._sample_memory()

    def _sample_memory(self) -> None:
        total = self._shared.mb()
        for pid in self.pids:
            with self._unless_ended(pid):
                own = private_mb(pid)
                self.peak_mb_of[pid] = max(self.peak_mb_of[pid], own)
                total += own
        self.peak_mb = max(self.peak_mb, total)

    def _unless_ended(self, pid: int) -> AbstractContextManager[None]:
        return suppress(OSError) if pid == self._fleeting else nullcontext()

    def _sample_until_done(self) -> None:
        while not self._done.wait(_SAMPLE_SECONDS):
            self.sample()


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
