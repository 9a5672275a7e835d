"""The section on many captured tables, whose work must grow no faster than their number."""

import time
from collections.abc import Callable
from statistics import median

from harness import Relay, wait_until

from . import contenders
from .lab import Lab
from .report import Report, number

_PREFIX = "bench"
_TIMEOUT = 900
_FACTOR = 10
_MOST_RATIO = 12
_UNFINISHED = "SELECT 1 FROM pglsn_kafka.snapshot_jobs WHERE finished_at IS NULL LIMIT 1"


def _seconds(action: Callable[[], object]) -> float:
    start = time.monotonic()
    action()
    return time.monotonic() - start


def _for_each_table(relay: Relay, count: int, statement: str) -> None:
    """A hundred to a transaction, which keeps their locks within the server's default."""
    relay.sql(f"""DO $$ BEGIN FOR i IN 1 .. {count} LOOP
                      {statement}; IF i % 100 = 0 THEN COMMIT; END IF;
                  END LOOP; END $$""")


def measure(relay: Relay, count: int, repeats: int) -> dict[str, float]:
    """The seconds of each step, for this many tables of one row."""

    def capture() -> None:
        call = "PERFORM pglsn_kafka.capture(('t' || i)::regclass, snapshot => false)"
        _for_each_table(relay, count, call)
        relay.flush(_TIMEOUT)

    def resume() -> None:
        relay.resume()
        relay.flush(_TIMEOUT)

    def start() -> float:
        relay.pause()
        return _seconds(resume)

    def check() -> float:
        return _seconds(lambda: relay.sql("SELECT * FROM pglsn_kafka.check()"))

    def snapshots() -> None:
        _for_each_table(relay, count, "PERFORM pglsn_kafka.snapshot(('t' || i)::regclass)")
        wait_until(lambda: not relay.sql(_UNFINISHED), _TIMEOUT, "the snapshots")

    table = "CREATE TABLE t%1$s (id int PRIMARY KEY); INSERT INTO t%1$s VALUES (1)"
    _for_each_table(relay, count, f"EXECUTE format('{table}', i)")
    relay.flush(_TIMEOUT)
    return {
        "capture()": _seconds(capture),
        "the relay's start": median(start() for _ in range(repeats)),
        "check()": median(check() for _ in range(repeats)),
        "snapshots": _seconds(snapshots),
    }


def _run(lab: Lab, count: int) -> dict[str, float]:
    names = [f"{_PREFIX}.public.t{each}" for each in range(1, count + 1)]
    with (
        lab.named_topics(names),
        contenders.start_relay(lab, "native", topic_prefix=_PREFIX) as relay,
    ):
        seconds = measure(relay, count, lab.options.repeats)
        if set(lab.end_offsets(names)) != {1}:
            raise RuntimeError("a table's topic does not have exactly its one row")
    return seconds


def many_tables(lab: Lab) -> Report:
    count = lab.scaled(100)
    report = Report(
        "Seconds for captured tables of one row, each with its own topic.",
        ["", f"{count:,} tables", f"{count * _FACTOR:,} tables", "ratio"],
    )
    if not lab.chosen(("native",)):
        return report
    few, many = _run(lab, count), _run(lab, count * _FACTOR)
    for step, seconds in few.items():
        report.rows.append([step, *map(number, (seconds, many[step], many[step] / seconds))])
        report.at_most(_MOST_RATIO, f"{step}: ten times the tables", many[step], seconds)
    return report
