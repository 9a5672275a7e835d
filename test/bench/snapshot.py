"""The sections on a captured table's snapshot: its rate, and an outbox's latency beside it."""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from statistics import median

from harness import Postgres, Relay, wait_until

from . import contenders
from .capture import capture, debezium_connector
from .drain import await_records
from .figures import COLUMNS, add_rate_target, add_runs, peak_mb
from .lab import Lab
from .live import measure_latencies
from .meter import profiled
from .orders import PREFIX, Orders
from .report import Report, number, percentile_99, spread
from .stopwatch import Run, Stopwatch
from .throughput import repeats_of
from .turns import Entrant, jvm_warm_up_seconds, take_turns

_ORDERS = Orders()
_LEAST_ROWS = 50_000
_ROWS = "SELECT coalesce(max(id) + 1, 0) FROM orders0"
_WORKER = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'pglsn_kafka snapshot'"
_DEBEZIUMS_BACKEND = """SELECT pid FROM pg_stat_activity
                        WHERE query LIKE 'SELECT%FROM "public"."orders0"%'
                        AND pid <> pg_backend_pid()"""


def snapshot(lab: Lab) -> Report:
    report = Report("Rows of a snapshot of the same table, over 12 partitions.", COLUMNS)
    with lab.named_topics(_ORDERS.topics, _ORDERS.partitions):
        with ExitStack() as stack:
            entrants = {
                name: Entrant(
                    stack.enter_context(_snapshots(lab, name)),
                    _LEAST_ROWS,
                    _LEAST_ROWS // 5,
                    repeats,
                    jvm_warm_up_seconds(lab, name, "snapshot"),
                )
                for name, repeats in repeats_of(lab, ("native", "debezium"), ()).items()
            }
            runs = take_turns(lab, entrants)
        add_runs(report, runs)
        add_rate_target(report, runs, 4, "native", "debezium")
        if "native" in runs:
            with _snapshots(lab, "native") as take:
                small = take(max(runs["native"][0].events // 10, _LEAST_ROWS))
            what = "memory, ten times the table"
            report.at_most(1.1, what, peak_mb(runs["native"]), small.peak_mb)
    return report


@contextmanager
def _snapshots(lab: Lab, name: str) -> Iterator[Callable[[int], Run]]:
    """Gives a function that takes one of so many rows, or of the table as it is if it has more."""
    if name == "debezium":
        with lab.server() as server:
            _ORDERS.create(server)
            yield lambda rows: _by_debezium(lab, server, rows)
    else:
        with contenders.start_relay(lab, name, topic_prefix=PREFIX) as relay:
            _ORDERS.create(relay.server)
            capture(relay, _ORDERS)
            yield lambda rows: _by_relay(lab, relay, rows)


def _by_debezium(lab: Lab, server: Postgres, rows: int) -> Run:
    """Its clock starts at its first record, which leaves the connector's start out."""
    topics, worker = _ORDERS.topics, lab.debezium
    rows = _grow(server, rows)
    offsets = lab.end_offsets(topics)
    lab.prepare_run(topics, rows)
    with debezium_connector(lab, server, _ORDERS, snapshot=True) as connector:

        def check() -> None:
            worker.check(connector)

        wait_until(lambda: lab.end_offsets(topics) != offsets, 120, "the first record", 0.02)
        with Stopwatch(lab, [worker.pid], None, server.value(_DEBEZIUMS_BACKEND)) as watch:
            await_records(lab, topics, sum(offsets) + rows, check, [worker.pid])
        worker.wait_streaming(connector, server, connector)
    server.sql("SELECT pg_drop_replication_slot(%s)", [connector])
    start, end = _ORDERS.verify(lab, offsets, 0, rows, is_snapshot=True)
    lab.discard_records(topics)
    return watch.run(rows, end, start)


def _by_relay(lab: Lab, relay: Relay, rows: int) -> Run:
    topics = _ORDERS.topics
    rows = _grow_unseen(relay, rows)
    offsets, session = lab.end_offsets(topics), contenders.relay_session(relay)
    lab.prepare_run(topics, rows)
    with relay.connect() as connection:
        start = time.time()
        connection.execute("SELECT pglsn_kafka.snapshot('orders0')")
        (worker,) = wait_until(lambda: connection.execute(_WORKER).fetchone(), 60, "the worker")
    with (
        profiled((*session.pids, session.reader, worker), lab.options.perf),
        Stopwatch(lab, session.pids, session.reader, worker) as watch,
    ):
        await_records(lab, topics, sum(offsets) + rows, session.check, session.pids)
    relay.wait_snapshots()
    end = _ORDERS.verify(lab, offsets, 0, rows, is_snapshot=True)[1]
    lab.discard_records(topics)
    return watch.run(rows, end, start)


def _grow(server: Postgres, rows: int) -> int:
    """Returns how many rows the table has."""
    present: int = server.value(_ROWS)
    if present < rows:
        _ORDERS.fill(server, present, rows)
    return max(present, rows)


def _grow_unseen(relay: Relay, rows: int) -> int:
    """With the capture taken away meanwhile, so that the new rows are not relayed."""
    if relay.value(_ROWS) < rows:
        relay.sql("SELECT pglsn_kafka.drop_capture('orders0')")
        relay.flush()
        _grow(relay.server, rows)
        relay.sql("SELECT pglsn_kafka.capture('orders0', snapshot => false)")
        relay.flush(300)
    return int(relay.value(_ROWS))


def beside_snapshot(lab: Lab) -> Report:
    seconds, repeats = lab.scaled(3), lab.options.few_repeats
    report = Report(
        f"An outbox of 200-byte events, one a transaction; runs of {seconds} s.",
        ["", "events a second", "median ms", "99th percentile ms", "snapshot's rows a second"],
    )
    if not lab.chosen(("native",)):
        return report
    with (
        lab.named_topics(_ORDERS.topics),
        contenders.start_relay(lab, "native", topic_prefix=PREFIX) as relay,
    ):
        _ORDERS.create(relay.server)
        _grow(relay.server, 100_000 * (seconds + 1))
        capture(relay, _ORDERS)
        for rate in (100, 5000):
            runs: dict[bool, list[tuple[float, float, float]]] = {False: [], True: []}
            for _, beside in itertools.product(range(repeats), runs):
                runs[beside].append(_latency(lab, relay, rate, seconds, beside=beside))
            for beside, each in runs.items():
                figures = [spread(column) for column in zip(*each, strict=True)]
                label = "beside a snapshot" if beside else "alone"
                report.rows.append([label, number(rate), *figures[:2], figures[2] * beside])
            for at, what in enumerate(("median", "99th percentile")):
                alone, shared = (median(run[at] for run in each) for each in runs.values())
                what = f"{what} at {rate:,} a second, beside a snapshot / alone"
                report.at_most(2, what, shared, alone)
    return report


def _latency(
    lab: Lab, relay: Relay, rate: int, seconds: int, *, beside: bool
) -> tuple[float, float, float]:
    """The median, the 99th percentile, and the snapshot's rate."""
    topic, started = lab.new_topic(), time.monotonic()
    if beside:
        relay.sql("SELECT pglsn_kafka.snapshot('orders0')")
    delays = measure_latencies(lab, relay.server, topic, rate, seconds)[1]
    sent = 0
    if beside:
        (state,) = relay.snapshots()
        if state["state"] != "running":
            raise RuntimeError(f"the snapshot did not last the run: {state}")
        sent = state["rows_sent"]
        relay.sql("SELECT pglsn_kafka.cancel_snapshot('orders0')")
    return median(delays), percentile_99(delays), sent / (time.monotonic() - started)
