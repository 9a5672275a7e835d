"""The section on the rate of a captured table's snapshot."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from harness import Postgres, Relay, wait_until

from . import contenders
from .capture import capture, debezium_connector
from .drain import await_records
from .figures import COLUMNS, add_rate_target, add_runs, peak_mb
from .lab import Lab
from .meter import profiled
from .orders import PREFIX, Orders
from .report import Report
from .stopwatch import Run, Stopwatch
from .throughput import repeats_of
from .turns import Entrant, jvm_warm_up_seconds, take_turns

ORDERS = Orders()
_LEAST_ROWS = 50_000
_ROWS = "SELECT coalesce(max(id) + 1, 0) FROM orders0"
_WORKER = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'pglsn_kafka snapshot'"
_DEBEZIUMS_BACKEND = """SELECT pid FROM pg_stat_activity
                        WHERE query LIKE 'SELECT%FROM "public"."orders0"%'
                        AND pid <> pg_backend_pid()"""


def snapshot(lab: Lab) -> Report:
    report = Report("Rows of a snapshot of the same table, over 12 partitions.", COLUMNS)
    with lab.named_topics(ORDERS.topics, ORDERS.partitions):
        repeats = repeats_of(lab, ("native", "debezium"), ())
        runs = take_turns(lab, {name: _entrant(lab, name, repeats[name]) for name in repeats})
        add_runs(report, runs)
        add_rate_target(report, runs, 4, "native", "debezium")

        def add_memory_target() -> None:
            with _snapshots(lab, "native") as take:
                small = take(max(runs["native"][0].events // 10, _LEAST_ROWS))
            what = "memory, ten times the table"
            report.at_most(1.1, what, peak_mb(runs["native"]), small.peak_mb)

        if "native" in runs:
            lab.attempt("native, a tenth of the table", add_memory_target)
    return report


@contextmanager
def _entrant(lab: Lab, name: str, repeats: int) -> Iterator[Entrant]:
    with _snapshots(lab, name) as take:
        warm_up_seconds = jvm_warm_up_seconds(lab, name, "snapshot")
        yield Entrant(take, _LEAST_ROWS, _LEAST_ROWS // 5, repeats, warm_up_seconds)


@contextmanager
def _snapshots(lab: Lab, name: str) -> Iterator[Callable[[int], Run]]:
    """Gives a function that takes one of so many rows, or of the table as it is if it has more."""
    if name == "debezium":
        with lab.server() as server:
            ORDERS.create(server)
            yield lambda rows: _by_debezium(lab, server, rows)
    else:
        with contenders.start_relay(lab, name, topic_prefix=PREFIX) as relay:
            ORDERS.create(relay.server)
            capture(relay, ORDERS)

            def take(rows: int) -> Run:
                run = time_snapshot(lab, relay, rows)
                lab.discard_records(ORDERS.topics)
                return run

            yield take


def _by_debezium(lab: Lab, server: Postgres, rows: int) -> Run:
    """Its clock starts at its first record, which leaves the connector's start out."""
    topics, worker = ORDERS.topics, lab.debezium
    rows = _grow(server, rows)
    offsets = lab.end_offsets(topics)
    lab.prepare_run(topics, rows)
    with debezium_connector(lab, server, ORDERS, snapshot=True) as connector:

        def check() -> None:
            worker.check(connector)

        wait_until(lambda: lab.end_offsets(topics) != offsets, 120, "the first record", 0.02)
        with Stopwatch(lab, [worker.pid], None, server.value(_DEBEZIUMS_BACKEND)) as watch:
            await_records(lab, topics, sum(offsets) + rows, check, [worker.pid])
        worker.wait_streaming(connector, server, connector)
    server.sql("SELECT pg_drop_replication_slot(%s)", [connector])
    start, end = ORDERS.verify(lab, offsets, 0, rows, is_snapshot=True)
    lab.discard_records(topics)
    return watch.run(rows, end, start)


def time_snapshot(lab: Lab, relay: Relay, rows: int) -> Run:
    """The table first grows to so many rows. The records stay in the topic."""
    topics = ORDERS.topics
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
    end = ORDERS.verify(lab, offsets, 0, rows, is_snapshot=True)[1]
    return watch.run(rows, end, start)


def _grow(server: Postgres, rows: int) -> int:
    """Returns how many rows the table has."""
    present: int = server.value(_ROWS)
    if present < rows:
        ORDERS.fill(server, present, rows)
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
