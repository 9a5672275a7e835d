"""What is measured in one timed run: its cost, and what bounded it."""

import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .lab import Lab
from .meter import Meter, counted_again_mb, cpu_seconds

_COMPILER = re.compile(r"java: C\d Compiler")
_THREAD_SECONDS = 0.25  # between looks at the threads, some of which end before the run does


@dataclass(frozen=True)
class Run:
    events: int
    seconds: float
    cpu_seconds: float  # of the contender and its reader
    reader_cpu_seconds: float
    broker_cpu_seconds: float
    peak_mb: float  # of the contender and its reader
    reader_peak_mb: float
    idle_share: float  # of all cores
    busiest_thread: str  # of the contender, its reader and the broker
    busiest_share: float  # of a core
    compiler_share: float  # of a core, taken by the compilers of the contender's JVM
    harness_share: float  # of a core
    spilled_mb: float = 0

    @property
    def rate(self) -> float:
        return self.events / self.seconds


@dataclass(frozen=True)
class _Moment:
    time: float
    idle_seconds: float
    broker_cpu_seconds: float
    harness_cpu_seconds: float


class Stopwatch(Meter):
    """A Meter that also watches the cores, the broker and each thread.

    `with` starts its clock. Call Lab.prepare_run() before that.
    """

    def __init__(
        self, lab: Lab, pids: Sequence[int], reader: int | None, fleeting: int | None = None
    ) -> None:
        super().__init__(*pids, *([reader] if reader else []), fleeting=fleeting)
        self._broker = lab.broker.pid
        self._reserve = lab.reserve
        self._reader = reader
        self._cores = {b"cpu%d" % core for core in os.sched_getaffinity(0)}
        self._moments: list[_Moment] = []
        self._process_names = {pid: _process_name(pid) for pid in self.pids} | {
            self._broker: "broker"
        }
        if reader:
            self._process_names[reader] = "reader"
        self._thread_names: dict[int, str] = {}
        self._thread_seconds: dict[int, float] = {}

    def __enter__(self) -> "Stopwatch":
        self._sample_threads((*self.pids, self._broker))
        self._thread_seconds_before = dict(self._thread_seconds)
        super().__enter__()
        self.start = time.time()
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        super().__exit__(kind, *exception)
        self._reserve.end()
        self._sample_threads((*self.pids, self._broker))
        # Such pages only become fewer, so at the peak there were at least as many.
        self.peak_mb -= counted_again_mb(self.pids)

    def sample(self) -> None:
        super().sample()
        self._reserve.keep_ahead()
        now = time.time()
        clocks = (self._idle_seconds(), cpu_seconds(self._broker), time.process_time())
        self._moments.append(_Moment(now, *clocks))
        if now - self._threads_sampled_at >= _THREAD_SECONDS:
            self._sample_threads(self.pids)

    def run(self, events: int, end: float, start: float | None = None) -> Run:
        """The block may have outlasted the run, whose end is known only from its records."""
        first, *later = self._moments
        last = min(later, key=lambda moment: abs(moment.time - end))
        seconds = end - (start or self.start)
        used = {
            thread: total - self._thread_seconds_before.get(thread, 0)
            for thread, total in self._thread_seconds.items()
        }
        busiest = max(used, key=lambda thread: used[thread])
        compiler_seconds = sum(
            spent for thread, spent in used.items() if _COMPILER.match(self._thread_names[thread])
        )
        watched = last.time - first.time
        return Run(
            events=events,
            seconds=seconds,
            cpu_seconds=self.cpu_seconds,
            reader_cpu_seconds=self.cpu_seconds_of.get(self._reader or 0, 0),
            broker_cpu_seconds=last.broker_cpu_seconds - first.broker_cpu_seconds,
            peak_mb=self.peak_mb,
            reader_peak_mb=self.peak_mb_of.get(self._reader or 0, 0),
            idle_share=(last.idle_seconds - first.idle_seconds) / watched / len(self._cores),
            busiest_thread=self._thread_names[busiest],
            busiest_share=used[busiest] / seconds,
            compiler_share=compiler_seconds / seconds,
            harness_share=(last.harness_cpu_seconds - first.harness_cpu_seconds) / watched,
        )

    def _idle_seconds(self) -> float:
        rows = (line.split(maxsplit=6) for line in Path("/proc/stat").read_bytes().splitlines())
        ticks = sum(int(row[4]) + int(row[5]) for row in rows if row[0] in self._cores)
        return ticks / os.sysconf("SC_CLK_TCK")

    def _sample_threads(self, pids: Sequence[int]) -> None:
        self._threads_sampled_at = time.time()
        for pid in pids:
            with suppress(FileNotFoundError):
                for thread in map(int, os.listdir(f"/proc/{pid}/task")):
                    with suppress(FileNotFoundError, ProcessLookupError):
                        self._sample_thread(pid, thread)

    def _sample_thread(self, pid: int, thread: int) -> None:
        directory = f"/proc/{pid}/task/{thread}"
        if thread not in self._thread_names:
            name = self._process_names[pid]
            if thread != pid:
                name += f": {Path(directory, 'comm').read_text().strip()}"
            self._thread_names[thread] = name
        with open(f"{directory}/schedstat", "rb", buffering=0) as file:
            self._thread_seconds[thread] = int(file.read(256).split()[0]) / 1e9


def _process_name(pid: int) -> str:
    """One of ours by its role, such as relay or sender, and any other by its program."""
    with suppress(OSError):
        title = Path(f"/proc/{pid}/cmdline").read_text(errors="replace")
        role = re.match(
            r"postgres: (?:\S+: )?pglsn_kafka (\w+)|[^\0]*pglsn_kafka_(sender)\0", title
        )
        if role:
            return role[1] or role[2]
        return Path(f"/proc/{pid}/comm").read_text().strip().partition("-")[0]
    return "ended"
