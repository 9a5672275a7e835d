"""The sections on a captured table: its changes, its snapshot, and an outbox beside that."""

import functools
import io
import itertools
import json
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from statistics import median
from typing import Any

import fastavro

from harness import Postgres, Relay, wait_until
from harness.debezium import table_settings
from harness.registry import Registry

from . import contenders
from .contenders import LABELS, Session, debezium_tuning
from .drain import Run, freeze_reader, warm_broker
from .lab import Lab
from .live import measure_latencies
from .meter import Meter, profiled
from .report import Report, number, percentile_99, spread
from .throughput import COLUMNS, cells

Decoder = Callable[[bytes], Any]

_PARTITIONS = 12
_TIMEOUT = 900
_PREFIX = "bench"
_TOPIC = f"{_PREFIX}.public.orders"
_TABLE = """
CREATE TABLE orders (
    id bigint PRIMARY KEY, customer uuid NOT NULL, status text NOT NULL, total numeric(12, 2),
    weight float8, items int, paid boolean, due date, placed_at timestamptz, details jsonb)
"""
_INSERT = """
INSERT INTO orders
SELECT n, md5(n::text)::uuid, 'placed', n % 100000 / 100.0, n % 1000 / 8.0, n % 7, n % 2 = 0,
       date '2026-01-01' + n % 365, timestamptz '2026-01-01Z' + n * interval '1.234567 s',
       jsonb_build_object('note', md5(n::text))
FROM generate_series({first}, {first} + {count} - 1) AS n
"""
# Of every 100 changes, 50 insert, 35 update and 15 delete. A delete has a tombstone too.
_MIX = f"""
DO $$
BEGIN
    FOR start IN {{first}} .. {{first}} + {{changes}} / 2 - 1 BY 50 LOOP
        {_INSERT.format(first="start", count=50)};
        UPDATE orders SET status = 'paid', items = items + 1 WHERE id BETWEEN start AND start + 34;
        DELETE FROM orders WHERE id BETWEEN start + 20 AND start + 34;
        COMMIT;
    END LOOP;
END
$$"""
_names = (f"capture_{number}" for number in itertools.count(1))


def debezium_table_tuning() -> dict[str, object]:
    """Where it differs from debezium_tuning()."""
    return {
        "max.batch.size": 4096,
        "max.queue.size": 16384,
        "max.queue.size.in.bytes": 0,
        "skipped.operations": "t",
        "tombstones.on.delete": "true",
        "snapshot.fetch.size": 10240,
    }


def changes(lab: Lab) -> Report:
    count, repeats = lab.scaled(2000) * 100, lab.options.repeats
    report = Report(
        f"{count:,} changes to a table of ten columns, 100 a transaction: 50 inserts, 35 updates "
        f"and 15 deletes; over {_PARTITIONS} partitions; runs of each: {repeats}.",
        ["", *COLUMNS],
    )
    runs: dict[str, list[Run]] = {
        name: [] for name in lab.chosen(("native", "wal2json", "debezium"))
    }
    warm_broker(lab)
    with lab.named_topics([_TOPIC], _PARTITIONS), ExitStack() as stack:
        sessions = {name: stack.enter_context(_capturing(lab, name)) for name in runs}
        firsts = itertools.count(0, count)
        for name, session in sessions.items():
            for warm_up in (count, count) if name == "debezium" else (1000,):
                _drain(lab, session, next(firsts), warm_up)
        for _, (name, session) in itertools.product(range(repeats), sessions.items()):
            runs[name].append(_drain(lab, session, next(firsts), count))
            print(f"  {name}: {runs[name][-1].seconds:.2f} s", file=sys.stderr)
    report.rows = [[LABELS[name], *cells(each)] for name, each in runs.items()]
    _add_targets(report, runs, 5)
    return report


def avro(lab: Lab) -> Report:
    count, repeats = lab.scaled(2000) * 100, lab.options.repeats
    report = Report(
        f"The same changes, with the native decoder; runs of each: {repeats}.", ["", *COLUMNS]
    )
    runs: dict[str, list[Run]] = {"json": [], "avro": []}
    warm_broker(lab)
    with Registry() as registry, lab.named_topics([_TOPIC], _PARTITIONS), ExitStack() as stack:
        sessions = {
            name: stack.enter_context(_capturing(lab, "native", name, schema_registry=registry.url))
            for name in runs
        }
        firsts = itertools.count(0, count)
        for repeat, (name, session) in itertools.product(range(1 + repeats), sessions.items()):
            decode = _avro_decoder(registry) if name == "avro" else json.loads
            runs[name].append(_drain(lab, session, next(firsts), count if repeat else 1000, decode))
    report.rows = [[f"`{name}`", *cells(each[1:])] for name, each in runs.items()]
    rates = {name: median(run.rate for run in each[1:]) for name, each in runs.items()}
    report.at_least(1, "rate, avro / json", rates["avro"], rates["json"])
    return report


def _avro_decoder(registry: Registry) -> Decoder:
    @functools.cache
    def schema_of(frame: bytes) -> Any:
        return fastavro.parse_schema(json.loads(registry.schema_text(frame)))

    return lambda data: fastavro.schemaless_reader(io.BytesIO(data[5:]), schema_of(data[:5]), None)


def snapshot(lab: Lab) -> Report:
    rows, repeats = lab.scaled(200_000), lab.options.repeats
    report = Report(
        f"A snapshot of the same table, over {_PARTITIONS} partitions; runs of each: {repeats}, "
        "and one of the larger table.",
        ["", "rows", "rows a second", "peak MB"],
    )
    runs: dict[str, list[Run]] = {name: [] for name in lab.chosen(("native", "debezium"))}
    warm_broker(lab)
    with lab.named_topics([_TOPIC], _PARTITIONS), ExitStack() as stack:
        takers = {name: stack.enter_context(_snapshots(lab, name, rows)) for name in runs}
        for name, take in takers.items():
            for _ in range(2 if name == "debezium" else 1):
                take()
        for _, (name, take) in itertools.product(range(repeats), takers.items()):
            runs[name].append(take())
            print(f"  {name}: {runs[name][-1].seconds:.2f} s", file=sys.stderr)
    shown = list(runs.items())
    _add_targets(report, runs, 3)
    if "native" in runs:
        with (
            lab.named_topics([_TOPIC], _PARTITIONS),
            _snapshots(lab, "native", 10 * rows) as take,
        ):
            large = take()
        shown.insert(1, ("native", [large]))
        report.at_most(1.1, "memory, ten times the table", large.peak_mb, _peak(runs["native"]))
    report.rows = [
        [LABELS[name], f"{each[0].events:,}", spread(r.rate for r in each), f"{_peak(each):.1f}"]
        for name, each in shown
    ]
    return report


def beside_snapshot(lab: Lab) -> Report:
    seconds, repeats = lab.scaled(8), lab.options.repeats
    report = Report(
        f"An outbox of 200-byte events, one a transaction; runs of each: {repeats}, "
        f"of {seconds} s.",
        ["", "events a second", "median ms", "99th percentile ms", "snapshot's rows a second"],
    )
    if not lab.chosen(("native",)):
        return report
    warm_broker(lab)
    with lab.named_topics([_TOPIC]), contenders.start_relay(lab, "native") as relay:
        _fill(relay.server, 100_000 * (seconds + 1))
        relay.sql("SELECT pglsn_kafka.capture('orders', %s, snapshot => false)", [_TOPIC])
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
        relay.sql("SELECT pglsn_kafka.snapshot('orders')")
    delays = measure_latencies(lab, relay.server, topic, rate, seconds)[1]
    sent = 0
    if beside:
        (state,) = relay.snapshots()
        if state["state"] != "running":
            raise RuntimeError(f"the snapshot did not last the run: {state}")
        sent = state["rows_sent"]
        relay.sql("SELECT pglsn_kafka.cancel_snapshot('orders')")
    return median(delays), percentile_99(delays), sent / (time.monotonic() - started)


def _peak(runs: list[Run]) -> float:
    return max(run.peak_mb for run in runs)


def _add_targets(report: Report, runs: dict[str, list[Run]], times: int) -> None:
    if {"native", "debezium"} <= runs.keys():
        ours, theirs = runs["native"], runs["debezium"]
        rates = (median(run.rate for run in each) for each in (ours, theirs))
        report.at_least(times, "rate, native / debezium", *rates)
        report.at_most(1 / 15, "peak memory, native / debezium", _peak(ours), _peak(theirs))


def _debezium_settings() -> dict[str, object]:
    return {
        **debezium_tuning(),
        **debezium_table_tuning(),
        **table_settings(),
        "topic.prefix": _PREFIX,
    }


@contextmanager
def _capturing(lab: Lab, name: str, format: str = "json", **settings: object) -> Iterator[Session]:
    if name == "debezium":
        worker, connector = lab.debezium, next(_names)
        with lab.server() as server:
            server.sql(_TABLE)
            with worker.connector(connector, server, "public.orders", _debezium_settings()):
                reader = contenders.slot_reader(server)
                yield Session(server, (worker.pid,), reader, lambda: worker.check(connector))
    else:
        with contenders.start_relay(lab, name, **settings) as relay:
            relay.sql(_TABLE)
            call = "SELECT pglsn_kafka.capture('orders', %s, %s, snapshot => false)"
            relay.sql(call, [_TOPIC, format])
            relay.flush()
            yield contenders.relay_session(relay)


def _drain(lab: Lab, session: Session, first: int, count: int, decode: Decoder = json.loads) -> Run:
    offsets = lab.end_offsets([_TOPIC])
    freeze_reader(session)
    session.server.sql(_MIX.format(first=first, changes=count))
    with (
        profiled((*session.pids, session.reader), lab.options.perf),
        Meter(*session.pids) as contender,
        Meter(session.reader) as reader,
    ):
        start = time.time()
        os.kill(session.reader, signal.SIGCONT)
        _await_records(lab, sum(offsets) + count // 100 * 115, session.check)
    end = _verify(lab, session.server, offsets, count // 100 * 115, first, decode)[1]
    cpu, peak = contender.cpu_seconds + reader.cpu_seconds, contender.peak_mb + reader.peak_mb
    return Run(count, end - start, cpu, reader.cpu_seconds, peak, reader.peak_mb, 0)


def _fill(server: Postgres, rows: int) -> None:
    server.sql(f"{_TABLE}; {_INSERT.format(first=0, count=rows)}")
    server.sql("VACUUM (FREEZE, ANALYZE) orders")


@contextmanager
def _snapshots(lab: Lab, name: str, rows: int) -> Iterator[Callable[[], Run]]:
    """Gives a function that takes one. Debezium's clock starts at its first record."""

    def by_debezium(server: Postgres) -> Run:
        offsets, worker, connector = lab.end_offsets([_TOPIC]), lab.debezium, next(_names)
        settings = {**_debezium_settings(), "snapshot.mode": "initial"}
        with (
            Meter(worker.pid) as meter,
            worker.connector(connector, server, "public.orders", settings),
        ):
            _await_records(lab, sum(offsets) + rows, lambda: worker.check(connector))
        server.sql("SELECT pg_drop_replication_slot(%s)", [connector])
        start, end = _verify(lab, server, offsets, rows)
        return Run(rows, end - start, 0, 0, meter.peak_mb, 0, 0)

    def by_relay(relay: Relay) -> Run:
        offsets, session = lab.end_offsets([_TOPIC]), contenders.relay_session(relay)
        query = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'pglsn_kafka snapshot'"
        start = time.time()
        relay.sql("SELECT pglsn_kafka.snapshot('orders')")
        pids = (*session.pids, session.reader)
        worker = wait_until(lambda: relay.value(query), 60, "the snapshot's worker")
        with profiled((*pids, worker), lab.options.perf), Meter(*pids, fleeting=worker) as meter:
            _await_records(lab, sum(offsets) + rows, session.check)
        relay.wait_snapshots()
        end = _verify(lab, relay.server, offsets, rows)[1]
        return Run(rows, end - start, 0, 0, meter.peak_mb, 0, 0)

    if name == "debezium":
        with lab.server() as server:
            _fill(server, rows)
            yield lambda: by_debezium(server)
    else:
        with contenders.start_relay(lab, name) as relay:
            _fill(relay.server, rows)
            relay.sql("SELECT pglsn_kafka.capture('orders', %s, snapshot => false)", [_TOPIC])
            relay.flush()
            yield lambda: by_relay(relay)


def _await_records(lab: Lab, total: int, check: Callable[[], None]) -> None:
    """The records have the times, so this looks seldom and leaves the cores to the contender."""

    def has_all() -> bool:
        time.sleep(0.5)
        check()
        return sum(lab.end_offsets([_TOPIC])) >= total

    wait_until(has_all, _TIMEOUT, "the last records")


def _verify(
    lab: Lab,
    server: Postgres,
    offsets: list[int],
    count: int,
    first: int = 0,
    decode: Decoder = json.loads,
) -> tuple[float, float]:
    """Compare each key's last record with its row. Returns the first and last time of appending."""
    rows: dict[int, int] = {}
    times = []
    for message in lab.read_from(_TOPIC, offsets):
        times.append(message.timestamp()[1] / 1000)
        key, value = decode(message.key() or b"")["id"], message.value()
        rows.pop(key, None)
        if value and (after := decode(value)["after"]):
            rows[key] = hash((len(after), after["customer"], after["status"], after["items"]))
    query = "SELECT id, 10, customer::text, status, items FROM orders WHERE id >= %s"
    table = {row[0]: hash(row[1:]) for row in server.sql(query, [first])}
    if len(times) != count or rows != table:
        raise RuntimeError(f"{len(times)} records of {count}; {len(rows)} rows of {len(table)}")
    return min(times), max(times)
