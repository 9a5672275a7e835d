"""The sections, in the order in which they run."""

from collections.abc import Callable
from dataclasses import dataclass

from . import (
    calls,
    capture,
    live,
    many_tables,
    retention,
    snapshot,
    throughput,
    trouble,
    unrelated,
)
from .lab import Heap, Lab
from .report import Report


@dataclass(frozen=True)
class Section:
    run: Callable[[Lab], Report]
    seconds: int  # that it takes, about; its share of the invocation's time follows from that
    debezium: Heap | None = None


# The sections with the main targets come last. By then the broker's JVM has compiled every path,
# and they get whatever time the others have left. Debezium is started once for each heap.
SECTIONS = {
    "trouble": Section(trouble.trouble, 100),
    "tables-1000": Section(many_tables.many_tables, 35),
    "retention": Section(retention.retention, 20),
    "idle": Section(unrelated.idle, 10),
    "transaction": Section(throughput.huge_transaction, 10),
    "view": Section(throughput.view, 15),
    "calls": Section(calls.calls, 45),
    "beside-snapshot": Section(snapshot.beside_snapshot, 20),
    "round-trip": Section(throughput.round_trip, 25),
    "zstd": Section(throughput.zstd, 35),
    "lz4": Section(throughput.lz4, 45),
    "tls": Section(throughput.tls, 45),
    "connect-json": Section(capture.connect_json, 75, Heap.LARGE),
    "capture-jsonb": Section(capture.large_jsonb, 45, Heap.LARGE),
    "capture-wide": Section(capture.wide_rows, 25, Heap.LARGE),
    "capture-200": Section(capture.tables_200, 85, Heap.LARGE),
    "payload-10kB": Section(throughput.payload_10kb, 85, Heap.LARGE),
    "topics-1000": Section(throughput.topics_1000, 85, Heap.LARGE),
    "topics-200": Section(throughput.topics_200, 90, Heap.LARGE),
    "bulk-load": Section(unrelated.bulk_load, 35, Heap.SMALL),
    "busy": Section(unrelated.busy, 15, Heap.SMALL),
    "pgbench": Section(live.pgbench, 20, Heap.SMALL),
    "latency": Section(live.latency, 55, Heap.SMALL),
    "capture": Section(capture.one_table, 100, Heap.SMALL),
    "snapshot": Section(snapshot.snapshot, 65, Heap.SMALL),
    "rows-1": Section(throughput.rows_1, 110, Heap.SMALL),
    "rows-100": Section(throughput.rows_100, 240, Heap.SMALL),
}
QUICK_SECTIONS = ("pgbench", "latency", "rows-1", "rows-100")
