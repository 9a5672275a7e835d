"""Keeping the hypervisor out of the timed runs."""

import mmap
from contextlib import suppress

from harness.paths import memory_bytes

_LEAST_LEAD = 96 << 20
_LEAST_TELLING_GROWTH = 4 << 20


class PageReserve:
    """Memory that is touched before a run, and freed as fast as the broker's log needs it.

    In a virtual machine, the first touch of a page is a fault in the host. It makes a write to a
    file about five times as dear, so the broker's CPU for an event would depend on which pages
    its log happened to get. Linux gives out the pages that were freed last. They cannot all be
    freed before the run, because a page that stays free for some seconds is untouched again.
    """

    def __init__(self) -> None:
        self._area: mmap.mmap | None = None
        self._events = 0
        self._freed = 0
        self._cached_before = 0
        self._bytes_for_an_event = 0.0  # in the last run

    def forget(self) -> None:
        """The next events have another size. The first run of them is a warm-up, and shows it."""
        self._bytes_for_an_event = 0

    def fill(self, events: int) -> None:
        size = min(
            int(events * self._bytes_for_an_event * 1.05), memory_bytes("MemAvailable") * 3 // 4
        )
        pages = size // mmap.PAGESIZE + _LEAST_LEAD // mmap.PAGESIZE
        self._area = mmap.mmap(-1, pages * mmap.PAGESIZE, mmap.MAP_PRIVATE)
        with suppress(OSError):
            # The kernel would keep freed huge pages aside, and give the log other ones.
            self._area.madvise(mmap.MADV_NOHUGEPAGE)
        self._area[:: mmap.PAGESIZE] = bytes(pages)
        self._events, self._freed, self._cached_before = events, 0, memory_bytes("Cached")
        self.keep_ahead()

    def keep_ahead(self) -> None:
        """Call it often during the run."""
        if self._area:
            wanted = self._growth() + _LEAST_LEAD + len(self._area) // 25
            end = min(wanted // mmap.PAGESIZE * mmap.PAGESIZE, len(self._area))
            if end > self._freed:
                self._area.madvise(mmap.MADV_DONTNEED, self._freed, end - self._freed)
                self._freed = end

    def end(self) -> None:
        if self._area:
            if self._growth() >= _LEAST_TELLING_GROWTH:
                self._bytes_for_an_event = self._growth() / self._events
            self._area.close()
            self._area = None

    def _growth(self) -> int:
        return memory_bytes("Cached") - self._cached_before
