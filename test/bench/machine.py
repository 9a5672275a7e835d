"""Keeping the disk and the hypervisor out of the timed runs."""

import mmap
import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

GB_FOR_A_SECOND = 4.5  # of WAL, table and Kafka log, at the most, for each second of a run

_IN_MEMORY = Path("/dev/shm")
_PIECE = 1 << 20


def _available_gb() -> float:
    kilobytes = re.findall(r"MemAvailable: +(\d+)", Path("/proc/meminfo").read_text())[0]
    return int(kilobytes) / (1 << 20)


def keep_files_in_memory(gigabytes: float) -> bool:
    """Have the harness put its servers on a tmpfs, if there is room. Call it before any is made.

    On a disk, the kernel starts to write the WAL and Kafka's logs back in the middle of a run.
    """
    if "PGLSN_KAFKA_PUBLIC" in os.environ or not _IN_MEMORY.is_dir():
        return False
    status = os.statvfs(_IN_MEMORY)
    room = min(status.f_bavail * status.f_frsize / (1 << 30), _available_gb() - 4)
    if room < gigabytes or status.f_flag & os.ST_NOEXEC:
        return False
    os.environ["PGLSN_KAFKA_PUBLIC"] = str(_IN_MEMORY / f"pglsn_kafka-{os.geteuid()}")
    return True


@contextmanager
def touched_memory(gigabytes: float) -> Iterator[None]:
    """Leave this much of the free memory in pages that have been touched.

    In a virtual machine, the first touch of a page is a fault in the host. It makes a write to a
    file five to eight times as dear, so the broker's CPU for an event would depend on which pages
    its log happened to get. To touch and free them is not enough, since Linux hands each wholly
    free block of 2 MB back to the host within seconds. So one page of each megabyte stays in use.
    The kernel gives out the smaller free blocks in between before it splits a large one.
    """
    cores = len(os.sched_getaffinity(0))
    size = int(min(gigabytes, _available_gb() * 2 / 3) * 1024 / cores) * _PIECE

    def touch(_: int) -> mmap.mmap:
        return mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_POPULATE)

    with ExitStack() as stack:
        with ThreadPoolExecutor(cores) as pool:
            areas = [stack.enter_context(area) for area in pool.map(touch, range(cores))]
        for area in areas:
            for start in range(0, size, _PIECE):
                area.madvise(mmap.MADV_DONTNEED, start + mmap.PAGESIZE, _PIECE - mmap.PAGESIZE)
        yield
