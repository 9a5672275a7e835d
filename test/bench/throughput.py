"""The sections that drain backlogs."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from statistics import median

from . import contenders
from .contenders import LABELS, MEMORY_LIMIT_MB, RELAYS, RELEASED
from .drain import Run, Workload, drain, produce_directly, warm_broker, warm_debezium, warm_up
from .lab import ROUND_TRIP_MS, Lab
from .report import Report, number, spread

_DECODERS = ("native", "wal2json")
_PRODUCERS = (*_DECODERS, "debezium")
_CEILINGS = ("wal2json-ceiling", "pgoutput-ceiling")
# Each runs right beside its released self, so that both meet the machine in the same state.
_OLD_AND_NEW = tuple(name for pair in RELEASED.items() for name in pair)
_EVERYONE = (*_OLD_AND_NEW, "debezium", "one-at-a-time", *_CEILINGS, "direct")
_HEADLINE = Workload(300_000, rows=100, partitions=12)
_ONE_AT_A_TIME_EVENTS = 3000  # its rate does not depend on the backlog, and it is slow
COLUMNS = (
    "events a second",
    "CPU µs an event",
    "of which reader",
    "peak MB",
    "of which reader",
)

Runs = dict[str, list[Run]]


def rows_1(lab: Lab) -> Report:
    report, runs = _compare(lab, Workload(80_000, rows=1, partitions=12), _EVERYONE)
    _rate_target(report, runs, 5, "native", "debezium")
    _rate_target(report, runs, 2.5, "native", "pgoutput-ceiling")
    _rate_target(report, runs, 0.85, "exactly-once", "native")
    return report


def rows_100(lab: Lab) -> Report:
    report, runs = _compare(lab, _HEADLINE, _EVERYONE)
    _rate_target(report, runs, 10, "native", "debezium")
    _rate_target(report, runs, 0.75, "native", "direct")
    _rate_target(report, runs, 0.85, "exactly-once", "native")
    _rate_target(report, runs, 0.8, "wal2json", "wal2json-ceiling")
    _rate_target(report, runs, 1, "wal2json", "debezium")
    _rate_target(report, runs, 5, "wal2json", "one-at-a-time")
    peaks = {name: max(run.peak_mb for run in each) for name, each in runs.items()}
    for name in _DECODERS:
        what = f"peak memory, {name} / debezium"
        report.at_most(1 / 20, what, peaks.get(name), peaks.get("debezium"))
    return report


def remote(lab: Lab) -> Report:
    report, runs = _compare(lab, _HEADLINE, ("remote", "command", "debezium", "pgoutput-ceiling"))
    _rate_target(report, runs, 0.85, "remote", "pgoutput-ceiling")
    _rate_target(report, runs, 3, "remote", "debezium")
    peaks = {
        name: max(run.peak_mb - run.reader_peak_mb for run in each) for name, each in runs.items()
    }
    what = "peak memory without the walsender's, command / debezium"
    report.at_most(1 / 8, what, peaks.get("command"), peaks.get("debezium"))
    return report


def view(lab: Lab) -> Report:
    workload = replace(_HEADLINE, size=100)
    report, runs = _compare(lab, workload, ("view", "native", "debezium"))
    _rate_target(report, runs, 3, "view", "debezium")
    return report


def avro(lab: Lab) -> Report:
    report, runs = _compare(lab, _HEADLINE, ("avro", "native"))
    _rate_target(report, runs, 0.5, "avro", "native")
    return report


def round_trip(lab: Lab) -> Report:
    warm_debezium(lab)
    lab.is_distant = True
    report = _compare(lab, _HEADLINE, (*RELAYS, "debezium", "direct"))[0]
    lab.is_distant = False
    report.caption = f"With {ROUND_TRIP_MS} ms to the broker and back: {report.caption}"
    return report


def rows_100000(lab: Lab) -> Report:
    return _compare(lab, Workload(200_000, rows=100_000, partitions=12), _PRODUCERS)[0]


def payload_10kb(lab: Lab) -> Report:
    lab.enlarge_debezium()
    workload = Workload(20_000, rows=100, size=10_000, partitions=12)
    report, runs = _compare(lab, workload, (*_OLD_AND_NEW, "debezium", "direct"))
    _rate_target(report, runs, 2.5, "native", "debezium")
    return report


def payload_500kb(lab: Lab) -> Report:
    lab.enlarge_debezium()
    return _compare(lab, Workload(200, rows=1, size=500_000, partitions=12), _PRODUCERS)[0]


def topics_200(lab: Lab) -> Report:
    lab.enlarge_debezium()
    workload = Workload(200_000, rows=100, topics=200, partitions=6)
    report, runs = _compare(lab, workload, (*RELAYS, "debezium"))
    _rate_target(report, runs, 3.5, "native", "debezium")
    return report


def topics_1000(lab: Lab) -> Report:
    lab.enlarge_debezium()
    ours = ("native", "exactly-once")
    names = (*ours, *(RELEASED[name] for name in ours), "wal2json", "debezium")
    return _compare(lab, Workload(150_000, rows=100, topics=1000), names)[0]


def soak(lab: Lab) -> Report:
    small = replace(_HEADLINE, events=lab.scaled(500_000))
    large = replace(small, events=10 * small.events)
    report = Report(f"{_describe(small)}, then ten times as many; one run each.", ["", *COLUMNS])
    for name in lab.chosen(_DECODERS):
        short, long = (_run_once(lab, report, name, workload) for workload in (small, large))
        report.at_most(11, f"{name}: time, ten times the backlog", long.seconds, short.seconds)
        report.at_most(1.1, f"{name}: memory, ten times the backlog", long.peak_mb, short.peak_mb)
        _memory_target(report, name, long)
    return report


def huge_transaction(lab: Lab) -> Report:
    events = lab.scaled(150_000)
    workload = Workload(events, rows=events, size=10_000)
    gigabytes = number(events * workload.size / 1e9)
    report = Report(f"{_describe(workload)}: {gigabytes} GB; one run each.", ["", *COLUMNS])
    for name in lab.chosen(_DECODERS):
        _memory_target(report, name, _run_once(lab, report, name, workload))
    return report


def _compare(lab: Lab, workload: Workload, names: Sequence[str]) -> tuple[Report, Runs]:
    workload = replace(workload, events=lab.scaled(workload.events, least=workload.topics))
    workload = replace(workload, rows=min(workload.rows, workload.events))
    repeats = lab.options.repeats
    report = Report(f"{_describe(workload)}; runs of each: {repeats}.", ["", *COLUMNS])
    workloads = dict.fromkeys(lab.chosen(names), workload)
    if "one-at-a-time" in workloads:
        workloads["one-at-a-time"] = replace(workload, events=lab.scaled(_ONE_AT_A_TIME_EVENTS))
    if "view" in workloads:
        workloads["view"] = replace(workload, built=True)
    if "avro" in workloads:
        workloads["avro"] = replace(workload, is_avro=True)
    warm_broker(lab)
    if "debezium" in workloads:
        warm_debezium(lab)
    with lab.topics(workload.topics, workload.partitions) as topics:
        runs = measure(lab, workloads, topics, repeats)
    for name, each in runs.items():
        if name in RELEASED.values():
            report.unpublished_rows.append([LABELS[name], *cells(each)])
        else:
            report.rows.append([LABELS[name], *cells(each)])
            report.rates[name] = [run.rate for run in each]
    for name, released in RELEASED.items():
        _rate_target(report, runs, 0.9, name, released)
    return report, runs


def _run_once(lab: Lab, report: Report, name: str, workload: Workload) -> Run:
    with lab.topics(1, workload.partitions) as topics:
        runs = measure(lab, {name: workload}, topics, repeats=1)[name]
    report.rows.append([f"{LABELS[name]}, {workload.events:,} events", *cells(runs)])
    return runs[0]


def measure(
    lab: Lab, workloads: Mapping[str, Workload], topics: Sequence[str], repeats: int
) -> Runs:
    runs: Runs = {name: [] for name in workloads}
    with ExitStack() as stack:
        sessions = {}
        for name, workload in workloads.items():
            if name != "direct":
                partitions = workload.topics * workload.partitions
                sessions[name] = stack.enter_context(contenders.start(lab, name, partitions))
                warm_up(lab, sessions[name], workload, topics)
        # In turns, so that a slow minute of the machine does not fall on one contender.
        for _ in range(repeats):
            for name, workload in workloads.items():
                if name == "direct":
                    run = produce_directly(lab, workload, topics)
                else:
                    run = drain(lab, sessions[name], workload, topics, lab.options.perf)
                runs[name].append(run)
                print(f"  {name}: {run.events:,} events in {run.seconds:.2f} s", file=sys.stderr)
    return runs


def _describe(workload: Workload) -> str:
    topics = f", over {workload.topics:,} topics" if workload.topics > 1 else ""
    topics += f", over {workload.partitions} partitions" if workload.partitions > 1 else ""
    return (
        f"{workload.events:,} events of {workload.size:,} bytes, "
        f"{workload.rows:,} a transaction{topics}"
    )


def cells(runs: Sequence[Run]) -> list[str]:
    figures = [
        spread(run.rate for run in runs),
        number(median(1e6 * run.cpu_seconds / run.events for run in runs)),
        number(median(1e6 * run.reader_cpu_seconds / run.events for run in runs)),
        f"{max(run.peak_mb for run in runs):.1f}",
        f"{max(run.reader_peak_mb for run in runs):.1f}",
    ]
    return figures if runs[0].reader_cpu_seconds else [*figures[:2], "", "", ""]


def _rate_target(report: Report, runs: Runs, limit: float, top: str, bottom: str) -> None:
    rates = {name: median(run.rate for run in each) for name, each in runs.items()}
    report.at_least(limit, f"events a second, {top} / {bottom}", rates.get(top), rates.get(bottom))


def _memory_target(report: Report, name: str, run: Run) -> None:
    what = f"{name}: peak memory without the reader's / (max_buffer + 32 MB)"
    report.at_most(1, what, run.peak_mb - run.reader_peak_mb, MEMORY_LIMIT_MB)
