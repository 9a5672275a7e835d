"""The section on an outbox's latency beside a snapshot, and beside repair()."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from statistics import median

from harness import Relay

from . import contenders
from .capture import capture
from .lab import Lab
from .live import WARM_UP_SECONDS, measure_latencies
from .orders import PREFIX
from .report import Report, number, percentile_99, spread
from .snapshot import ORDERS

_ALONE = "alone"
_REPAIR = "beside `repair()`"


@dataclass
class _Work:
    """What went on beside a run. It is known once that work's block has ended."""

    rows_a_second: float = 0


def beside_snapshot(lab: Lab) -> Report:
    seconds, repeats = lab.scaled(3), lab.options.few_repeats
    rows = 100_000 * (seconds + 1)
    report = Report(
        f"An outbox of 200-byte events, one a transaction; runs of {seconds} s, and of "
        f"{2 * seconds} s beside `repair()`. The captured table has {rows:,} rows.",
        ["", "events a second", "median ms", "99th percentile ms", "its rows sent a second"],
    )
    if not lab.chosen(("native",)):
        return report
    with (
        lab.named_topics(ORDERS.topics, ORDERS.partitions),
        contenders.start_relay(lab, "native", topic_prefix=PREFIX) as relay,
    ):
        ORDERS.create(relay.server)
        ORDERS.fill(relay.server, 0, rows)
        capture(relay, ORDERS)
        relay.sql("SELECT pglsn_kafka.snapshot('orders0')")
        relay.wait_snapshots()
        rows_in_partition = lab.end_offsets(ORDERS.topics)[0]
        cases: dict[str, Callable[[], AbstractContextManager[_Work]]] = {
            _ALONE: lambda: nullcontext(_Work()),
            _REPAIR: lambda: _repairs(lab, relay, rows_in_partition),
            "beside a snapshot": lambda: _snapshot(relay),
        }

        def measure(case: str, rate: int) -> tuple[float, float, float]:
            # A repair first compares and then sends, and the run must last into the sending.
            topic, length = lab.new_topic(), 2 * seconds if case == _REPAIR else seconds
            with cases[case]() as work:
                delays = measure_latencies(lab, relay.server, topic, rate, length)[1]
            return median(delays), percentile_99(delays), work.rows_a_second

        for rate in (100, 5000):
            runs: dict[str, list[tuple[float, float, float]]] = {}
            for case in [*cases] * repeats:
                if run := lab.attempt(f"{case}, {rate:,} a second", partial(measure, case, rate)):
                    runs.setdefault(case, []).append(run)
            _add_rate(report, rate, runs)
    return report


def _add_rate(report: Report, rate: int, runs: dict[str, list[tuple[float, float, float]]]) -> None:
    for case, each in runs.items():
        figures = [spread(column) for column in zip(*each, strict=True)]
        report.rows.append([case, number(rate), *figures[:2], figures[2] * (case != _ALONE)])
        if case != _ALONE and _ALONE in runs:
            for at, what in enumerate(("median", "99th percentile")):
                shared, alone = (median(run[at] for run in runs[name]) for name in (case, _ALONE))
                report.at_most(2, f"{what} at {rate:,} a second, {case} / alone", shared, alone)


@contextmanager
def _snapshot(relay: Relay) -> Iterator[_Work]:
    work, started = _Work(), time.monotonic()
    relay.sql("SELECT pglsn_kafka.snapshot('orders0')")
    try:
        yield work
        (state,) = (each for each in relay.snapshots() if each["scope"] is None)
    finally:
        relay.sql("SELECT pglsn_kafka.cancel_snapshot('orders0')")
    if state["state"] != "running":
        raise RuntimeError(f"the snapshot did not last the run: {state}")
    work.rows_a_second = state["rows_sent"] / (time.monotonic() - started)


@contextmanager
def _repairs(lab: Lab, relay: Relay, rows_in_partition: int) -> Iterator[_Work]:
    """One repair after another, each of a topic whose first partition has lost its records.

    The first begins when the run's warm-up ends, so that the run covers its comparison too.
    """
    work, done = _Work(), threading.Event()

    def repair() -> None:
        time.sleep(WARM_UP_SECONDS)
        started, sent = time.monotonic(), 0
        while not done.is_set():
            lab.empty_partitions(lab.places(ORDERS.topics)[:1])
            before = lab.end_offsets(ORDERS.topics)[0]
            count = relay.value("SELECT pglsn_kafka.repair('orders0')")
            relay.wait_snapshots()
            arrived = lab.end_offsets(ORDERS.topics)[0] - before
            if not count == arrived == rows_in_partition:
                raise RuntimeError(
                    f"of {rows_in_partition} rows, repair() counted {count} and sent {arrived}"
                )
            sent += count
        work.rows_a_second = sent / (time.monotonic() - started)

    with ThreadPoolExecutor(1) as pool:
        repairs = pool.submit(repair)
        try:
            yield work
        finally:
            done.set()
        repairs.result()
