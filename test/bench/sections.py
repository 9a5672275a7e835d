"""The sections, in the order in which they run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from . import (
    beside_snapshot,
    calls,
    capture,
    live,
    many_tables,
    retention,
    snapshot,
    throughput,
    trouble,
    unrelated,
    verify,
)
from .lab import Heap, Lab
from .report import Report


@dataclass(frozen=True)
class Section:
    run: Callable[[Lab], Report]
    seconds: int  # that it takes with one timed run of each contender, about
    debezium: Heap | None = None
    repeat_seconds: int = 0  # that the further runs add


# The sections with the main targets come first, since those at the end are left out if time runs
# short. Debezium is started once for each heap.
SECTIONS = {
    "rows-100": Section(throughput.rows_100, 130, Heap.SMALL, 110),
    "rows-1": Section(throughput.rows_1, 65, Heap.SMALL, 45),
    "capture": Section(capture.one_table, 75, Heap.SMALL, 50),
    "snapshot": Section(snapshot.snapshot, 40, Heap.SMALL, 25),
    "latency": Section(live.latency, 65, Heap.SMALL),
    "pgbench": Section(live.pgbench, 25, Heap.SMALL),
    "busy": Section(unrelated.busy, 15, Heap.SMALL),
    "bulk-load": Section(unrelated.bulk_load, 35, Heap.SMALL),
    "verify": Section(verify.verify, 30, repeat_seconds=30),
    "beside-snapshot": Section(beside_snapshot.beside_snapshot, 40),
    "long-values": Section(capture.long_values, 60, Heap.LARGE, 25),
    "topics-200": Section(throughput.topics_200, 60, Heap.LARGE, 30),
    "topics-1000": Section(throughput.topics_1000, 55, Heap.LARGE, 30),
    "payload-10kB": Section(throughput.payload_10kb, 50, Heap.LARGE, 35),
    "capture-200": Section(capture.tables_200, 60, Heap.LARGE, 25),
    "capture-wide": Section(capture.wide_rows, 25, Heap.LARGE),
    "capture-jsonb": Section(capture.large_jsonb, 45, Heap.LARGE),
    "connect-json": Section(capture.connect_json, 60, Heap.LARGE),
    "calls": Section(calls.calls, 45),
    "trouble": Section(trouble.trouble, 100),
    "tables-1000": Section(many_tables.many_tables, 35),
    "retention": Section(retention.retention, 20),
    "idle": Section(unrelated.idle, 15),
    "transaction": Section(throughput.huge_transaction, 10),
    "view": Section(throughput.view, 15),
    "round-trip": Section(throughput.round_trip, 25),
    "tls": Section(throughput.tls, 45),
    "lz4": Section(throughput.lz4, 45),
    "zstd": Section(throughput.zstd, 35),
}
QUICK_SECTIONS = ("rows-100", "rows-1", "latency", "pgbench")

_ESTIMATE_ERROR = 1.05
_MOST_HANGING_SECONDS = 150


def plan_time(names: Sequence[str], left: float, stretch: float) -> tuple[float, float] | None:
    """For the first of the sections that are still to run, or None if it cannot end in time.

    Gives the seconds within which its further runs must end, and those after which it is cut off.
    Further runs get only the time that one run of every remaining section leaves over.
    """
    sections = [SECTIONS[name] for name in names]
    first = sections[0]
    if left < first.seconds * min(stretch, 1):
        return None
    spare = left - _ESTIMATE_ERROR * stretch * sum(each.seconds for each in sections)
    share = first.repeat_seconds / max(sum(each.repeat_seconds for each in sections), 1)
    most = max(stretch, 1) * (2 * (first.seconds + first.repeat_seconds) + _MOST_HANGING_SECONDS)
    cutoff = min(most, left)
    return min(stretch * first.seconds + max(spare, 0) * share, cutoff / 2), cutoff
