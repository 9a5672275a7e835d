"""The sections in which contenders keep up with a live load: latency, and the cost to pgbench."""

import re
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from statistics import median

from harness import Postgres
from harness.process import run

from . import contenders
from .contenders import LABELS
from .drain import Workload, warm_debezium, warm_up
from .lab import Lab, program, socket_conninfo
from .meter import Meter
from .report import Report, number, percentile_99, spread

_DECODERS = ("native", "wal2json")
_RATES = (100, 5000)
_WARM_UP_SECONDS = 1
_JVM_WARM_UP_SECONDS = 5
_NO_RELAY = "no relay"


def latency(lab: Lab) -> Report:
    seconds = lab.scaled(30)
    report = Report(
        f"200-byte events, one a transaction; one run of {seconds} s each.",
        ["", "events a second", "median ms", "99th percentile ms", "most ms"],
    )
    p50: dict[tuple[str, int], float] = {}
    p99: dict[tuple[str, int], float] = {}
    warm_debezium(lab)
    for rate in _RATES:
        for name in lab.chosen((*_DECODERS, "debezium", "direct")):
            achieved, delays = _latencies(lab, name, rate, seconds)
            p50[name, rate], p99[name, rate] = median(delays), percentile_99(delays)
            figures = (achieved, p50[name, rate], p99[name, rate], max(delays))
            report.rows.append([LABELS[name], *map(number, figures)])
            print(f"  {name}, {rate} a second: {number(p50[name, rate])} ms", file=sys.stderr)
    for name in _DECODERS:
        what = f"median at 100 a second, {name} / direct"
        report.at_most(2, what, p50.get((name, 100)), p50.get(("direct", 100)))
        what = f"99th percentile at 5,000 a second, {name} / debezium"
        report.at_most(1 / 5, what, p99.get((name, 5000)), p99.get(("debezium", 5000)))
    return report


def _latencies(lab: Lab, name: str, rate: int, seconds: int) -> tuple[float, list[float]]:
    warm_up_seconds = _JVM_WARM_UP_SECONDS if name == "debezium" else _WARM_UP_SECONDS
    with lab.topics(1) as (topic,), ExitStack() as stack:
        server = None
        if name != "direct":
            server = stack.enter_context(contenders.start(lab, name, low_latency=True)).server
        return measure_latencies(lab, server, topic, rate, seconds, warm_up_seconds)


def measure_latencies(
    lab: Lab,
    server: Postgres | None,
    topic: str,
    rate: int,
    seconds: int,
    warm_up_seconds: int = _WARM_UP_SECONDS,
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
    seconds = lab.scaled(4)
    report = Report(
        "pgbench's default script at scale 4 with 4 clients, beside 20 events a second; "
        f"runs of each: {lab.options.repeats}, of {seconds} s.",
        ["", "transactions a second", "loss", "CPU µs a transaction", "of which reader"],
    )
    names = [_NO_RELAY, *lab.chosen((*_DECODERS, "debezium", "pgoutput-ceiling"))]
    runs: dict[str, list[tuple[float, float, float]]] = {name: [] for name in names}
    warm_debezium(lab)
    # In turns, so that a slow minute of the machine does not fall on one contender.
    for _ in range(lab.options.repeats):
        for name in names:
            runs[name].append(_beside_pgbench(lab, name, seconds))
            print(f"  {name}: {runs[name][-1][0]:,.0f} transactions a second", file=sys.stderr)
    baseline = median(tps for tps, _, _ in runs[_NO_RELAY])
    whole: dict[str, float] = {}
    reader: dict[str, float] = {}
    for name in names:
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
        warm_up(lab, session, Workload(1, rows=1), topics)  # also reads past pgbench's load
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
