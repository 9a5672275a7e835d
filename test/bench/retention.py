"""The section in which retention keeps up with writers, and what it costs them."""

import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from statistics import median

from harness import Relay, wait_until

from . import contenders
from .contenders import LABELS
from .lab import Lab
from .meter import cpu_seconds
from .report import Report, number, percentile_99, spread

_RATE = 20_000
_ROWS = 10  # in a transaction
_SAMPLE_SECONDS = 0.2
_KEEPS = {"no retention": None, "keep 2 s": 2}  # in seconds
_COUNTS = """
    SELECT (SELECT coalesce(sum(rows_deleted), 0)::int8 FROM pglsn_kafka.retention_stats),
           (SELECT last_value FROM queue.events_id_seq), pg_total_relation_size('queue.events')"""
_WORKER = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'pglsn_kafka retention'"


@dataclass
class _Run:
    rate: float
    latencies_ms: list[float]
    most_overdue: float  # rows
    most_mb: float
    worker_share: float  # of a core


def retention(lab: Lab) -> Report:
    seconds = lab.scaled(8, least=4)
    report = Report(
        f"Retention beside {_RATE:,} inserts a second, {_ROWS} in a transaction; "
        f"runs of {seconds} s.",
        [
            "",
            "inserts a second",
            "writers' median ms",
            "99th percentile ms",
            "most rows overdue",
            "most MB",
            "worker's share of a core",
        ],
    )
    for name in lab.chosen(("native",)):
        runs: dict[str, list[_Run]] = {case: [] for case in _KEEPS}
        for _ in range(lab.options.few_repeats):
            for case, keep in _KEEPS.items():
                runs[case].append(_run(lab, name, keep, seconds))
                print(f"  {name}, {case}: {runs[case][-1].rate:,.0f} a second", file=sys.stderr)
        for case, each in runs.items():
            overdue = max(run.most_overdue for run in each)
            retains = _KEEPS[case] is not None
            report.rows.append(
                [
                    f"{LABELS[name]}, {case}",
                    spread(run.rate for run in each),
                    spread(median(run.latencies_ms) for run in each),
                    spread(percentile_99(run.latencies_ms) for run in each),
                    number(overdue) if retains else "",
                    number(max(run.most_mb for run in each)),
                    f"{median(run.worker_share for run in each):.1%}" if retains else "",
                ]
            )
            if retains:
                rate = median(run.rate for run in each)
                report.at_least(0.98, f"{name}, {case}: inserts / {_RATE:,} a second", rate, _RATE)
                report.at_most(5, f"{name}, {case}: seconds of rows overdue", overdue, _RATE)
    return report


def _run(lab: Lab, name: str, keep: int | None, seconds: int) -> _Run:
    with lab.topics(1) as topics, contenders.start_relay(lab, name) as relay:
        relay.server.set(autovacuum=True, autovacuum_naptime="5s")
        worker = None
        if keep is not None:
            call = "SELECT pglsn_kafka.set_retention('queue.events', %s, %s)"
            relay.sql(call, [f"{keep} s", "added_at" if keep else None])
            worker = wait_until(lambda: relay.value(_WORKER), 30, "the retention worker")
        most_overdue = most_bytes = 0
        cpu_before, began = cpu_seconds(worker) if worker else 0, time.monotonic()
        with ThreadPoolExecutor(1) as pool, relay.connect() as connection:
            load = pool.submit(_write, relay, topics[0], seconds)
            while not wait([load], timeout=_SAMPLE_SECONDS).done:
                ((deleted, inserted, size),) = connection.execute(_COUNTS).fetchall()
                most_overdue = max(most_overdue, inserted - deleted - (keep or 0) * _RATE)
                most_bytes = max(most_bytes, size)
        share = (cpu_seconds(worker) - cpu_before) / (time.monotonic() - began) if worker else 0
        _verify(lab, relay, topics, emptied=keep is not None)
        return _Run(*load.result(), most_overdue, most_bytes / (1 << 20), share)


def _write(relay: Relay, topic: str, seconds: int) -> tuple[float, list[float]]:
    """The rate that the writers reached, and their latencies in milliseconds."""
    server = relay.server
    script = server.write_file(
        "insert.sql",
        f"""INSERT INTO queue.events (topic, key, payload)
            SELECT '{topic}', n, '{{"note": "{"x" * 188}"}}' FROM generate_series(1, {_ROWS}) n""",
    )
    options = ["--no-vacuum", "--protocol=prepared", "--client=4", f"--time={seconds}"]
    options += [f"--rate={_RATE // _ROWS}", f"--file={script}", f"--host={server.directory}"]
    output = server.tool("pgbench", *options, "--log", f"--log-prefix={server.directory}/latency")
    lines = [line for log in server.directory.glob("latency.*") for line in log.open()]
    rate = float(re.findall(r"tps = ([\d.]+)", output.stdout)[0]) * _ROWS
    return rate, [int(line.split()[2]) / 1000 for line in lines]


def _verify(lab: Lab, relay: Relay, topics: list[str], emptied: bool) -> None:
    relay.flush(300)
    inserted = relay.value("SELECT last_value FROM queue.events_id_seq")
    if (records := sum(lab.end_offsets(topics))) != inserted:
        raise RuntimeError(f"inserted {inserted} rows, but Kafka has {records} records")
    if emptied:
        wait_until(lambda: not relay.sql("SELECT 1 FROM queue.events LIMIT 1"), 300, "no rows")
