"""The sections in which contenders keep up with a live load: latency, and the cost to pgbench."""

import re
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from functools import partial
from statistics import median

from harness import Postgres
from harness.process import run

from . import contenders
from .contenders import LABELS
from .drain import drain
from .lab import Lab, socket_conninfo
from .meter import Meter
from .programs import program
from .report import Report, number, percentile_99, spread
from .throughput import repeats_of, warm_debezium
from .workload import Workload

_DECODERS = ("native", "wal2json")
_BUSY_RATE = 5000
_QUIET_RATE = 100
WARM_UP_SECONDS = 1
_JVM_WARM_UP_SECONDS = 5
_NO_RELAY = "no relay"


def latency(lab: Lab) -> Report:
    seconds = lab.scaled(4)
    report = Report(
        f"200-byte events, one a transaction; runs of {seconds} s.",
        ["", "events a second", "median ms", "99th percentile ms", "most ms"],
    )
    rows: dict[int, list[list[str]]] = {_QUIET_RATE: [], _BUSY_RATE: []}
    busy_p99: dict[str, float] = {}
    warm_debezium(lab)
    for name, repeats in repeats_of(lab, ("native", "debezium"), ("wal2json", "direct")).items():
        by_rate = lab.attempt(name, partial(_latencies, lab, name, repeats, seconds))
        for rate, runs in (by_rate or {}).items():
            achieved, delays = zip(*runs, strict=True)
            figures = (spread(map(pick, delays)) for pick in (median, percentile_99))
            most = max(map(max, delays))
            rows[rate].append([LABELS[name], number(median(achieved)), *figures, number(most)])
            if rate == _BUSY_RATE:
                busy_p99[name] = median(map(percentile_99, delays))
    report.rows = [row for each in rows.values() for row in each]
    what = "99th percentile at 5,000 a second, native / debezium"
    report.at_most(0.3, what, busy_p99.get("native"), busy_p99.get("debezium"))
    return report


def _latencies(
    lab: Lab, name: str, repeats: int, seconds: int
) -> dict[int, list[tuple[float, list[float]]]]:
    """By rate, what measure_latencies() gave for each run."""
    runs: dict[int, list[tuple[float, list[float]]]] = {_BUSY_RATE: [], _QUIET_RATE: []}
    warm_up_seconds = _JVM_WARM_UP_SECONDS if name == "debezium" else WARM_UP_SECONDS
    with ExitStack() as stack:
        server = None
        if name != "direct":
            server = stack.enter_context(contenders.start(lab, name, low_latency=True)).server
        for rate in (*[_BUSY_RATE] * repeats, _QUIET_RATE):
            topic = lab.new_topic()
            runs[rate].append(measure_latencies(lab, server, topic, rate, seconds, warm_up_seconds))
            warm_up_seconds = WARM_UP_SECONDS
    return runs


def measure_latencies(
    lab: Lab,
    server: Postgres | None,
    topic: str,
    rate: int,
    seconds: int,
    warm_up_seconds: int = WARM_UP_SECONDS,
) -> tuple[float, list[float]]:
    """The rate that the writer reached, and the latencies in milliseconds."""
    events = rate * (warm_up_seconds + seconds)
    command = [str(program("latency")), lab.kafka.bootstrap, topic, str(rate), str(events)]
    if server:
        command.append(socket_conninfo(server))
    lines = run(command).stdout.splitlines()[rate * warm_up_seconds :]
    stamps, delays = zip(*(map(int, line.split()) for line in lines), strict=True)
    achieved = (len(stamps) - 1) * 1e6 / (stamps[-1] - stamps[0])
    return achieved, [delay / 1000 for delay in delays]


def pgbench(lab: Lab) -> Report:
    seconds = lab.scaled(3)
    report = Report(
        "pgbench's default script at scale 4 with 4 clients, beside 20 events a second; "
        f"runs of {seconds} s.",
        ["", "transactions a second", "loss", "CPU µs a transaction", "of which reader"],
    )
    names = [_NO_RELAY, *lab.chosen((*_DECODERS, "debezium", "pgoutput-ceiling"))]
    runs: dict[str, list[tuple[float, float, float]]] = {name: [] for name in names}
    warm_debezium(lab)
    # In turns, so that a slow minute of the machine does not fall on one contender.
    for _ in range(lab.options.few_repeats):
        for name in [*runs]:
            if figures := lab.attempt(name, partial(_beside_pgbench, lab, name, seconds)):
                runs[name].append(figures)
                print(f"  {name}: {figures[0]:,.0f} transactions a second", file=sys.stderr)
            else:
                del runs[name]
    if _NO_RELAY not in runs:
        return report
    baseline = median(tps for tps, _, _ in runs[_NO_RELAY])
    whole: dict[str, float] = {}
    reader: dict[str, float] = {}
    for name in runs:
        rates, wholes, readers = zip(*runs[name], strict=True)
        whole[name], reader[name] = median(wholes), median(readers)
        cost = [f"{1 - median(rates) / baseline:.1%}", number(whole[name]), number(reader[name])]
        report.rows.append(
            [LABELS.get(name, name), spread(rates), *([""] * 3 if name == _NO_RELAY else cost)]
        )
    what = "CPU, native / a pgoutput walsender alone"
    report.at_most(1 / 3, what, whole.get("native"), reader.get("pgoutput-ceiling"))
    return report


def _beside_pgbench(lab: Lab, name: str, seconds: int) -> tuple[float, float, float]:
    """pgbench's rate, and for each of its transactions the CPU µs of all and of the reader."""
    if name == _NO_RELAY:
        with lab.server() as server:
            _prepare_pgbench(server)
            return _run_pgbench(server, seconds), 0, 0
    with lab.topics(1) as topics, contenders.start(lab, name) as session:
        _prepare_pgbench(session.server)
        drain(lab, session, Workload(1, rows=1), topics)  # also reads past pgbench's load
        sent: list[bytes] = []
        insert = "INSERT INTO queue.events (topic, payload) VALUES (%s, %s)"
        with (
            session.server.connect() as connection,
            Meter(*session.pids, session.reader) as meter,
            Meter(session.reader) as reader,
            ThreadPoolExecutor(1) as pool,
        ):
            load = pool.submit(_run_pgbench, session.server, seconds)
            while not load.done():
                sent.append(b'{"tick": %d}' % len(sent))
                connection.execute(insert, [topics[0], sent[-1].decode()])
                wait([load], timeout=0.05)
        if not session.tally:
            _check_ticks(lab, topics[0], sent)
        each = 1e6 / (load.result() * seconds)
        return load.result(), meter.cpu_seconds * each, reader.cpu_seconds * each


def _check_ticks(lab: Lab, topic: str, sent: Sequence[bytes]) -> None:
    _warm_up_event, *values = (record.value for record in lab.kafka.consume(topic, 1 + len(sent)))
    if values != sent:
        raise RuntimeError(f"sent {sent} beside pgbench, but Kafka has {values}")


def _prepare_pgbench(server: Postgres) -> None:
    server.tool("pgbench", "--initialize", "--scale=4", "--init-steps=dtGvp", "--quiet")


def _run_pgbench(server: Postgres, seconds: int) -> float:
    options = ["--no-vacuum", "--protocol=prepared", "--client=4", f"--time={seconds}"]
    output = server.tool("pgbench", f"--host={server.directory}", *options).stdout
    return float(re.findall(r"tps = ([\d.]+)", output)[0])
