"""The sections in which most of the WAL is not events, and the one in which there is none."""

import time
from functools import partial
from statistics import median

from . import contenders
from .contenders import LABELS
from .drain import drain
from .lab import Lab
from .meter import Meter
from .report import Report, number, spread
from .throughput import drain_fixed, warm_debezium
from .turns import Runs
from .workload import Workload

_NAMES = ("native", "wal2json", "debezium", "pgoutput-ceiling")


def busy(lab: Lab) -> Report:
    workload = Workload(lab.scaled(8000), rows=1, other_commits=10, other_rows=9)
    report, runs = _compare(
        lab, workload, f"{workload.events:,} events, each behind 10 commits of 9 other rows"
    )
    whole = {name: median(run.cpu_seconds for run in each) for name, each in runs.items()}
    reader = {name: median(run.reader_cpu_seconds for run in each) for name, each in runs.items()}
    what = "CPU, native / a pgoutput walsender alone"
    report.at_most(1 / 3, what, whole.get("native"), reader.get("pgoutput-ceiling"))
    return report


def bulk_load(lab: Lab) -> Report:
    workload = Workload(1, rows=1, other_commits=1, other_rows=lab.scaled(1_000_000))
    report, runs = _compare(
        lab, workload, f"One event behind a transaction of {workload.other_rows:,} other rows"
    )
    seconds = {name: median(run.seconds for run in each) for name, each in runs.items()}
    what = "time, pgoutput ceiling / native"
    report.at_least(10, what, seconds.get("pgoutput-ceiling"), seconds.get("native"))
    if "native" in runs:
        report.at_most(0, "native: MB spilled", max(run.spilled_mb for run in runs["native"]))
    return report


def _compare(lab: Lab, workload: Workload, caption: str) -> tuple[Report, Runs]:
    report = Report(
        f"{caption}.",
        ["", "seconds", "CPU seconds", "of which reader", "MB spilled to disk"],
    )
    warm_debezium(lab)
    repeats = lab.options.few_repeats
    runs = {
        name: each
        for name in lab.chosen(_NAMES)
        if (each := lab.attempt(name, partial(drain_fixed, lab, name, workload, repeats)))
    }
    for name, each in runs.items():
        report.rows.append(
            [
                LABELS[name],
                spread(run.seconds for run in each),
                number(median(run.cpu_seconds for run in each)),
                number(median(run.reader_cpu_seconds for run in each)),
                f"{max(run.spilled_mb for run in each):.0f}",
            ]
        )
    return report, runs


def idle(lab: Lab) -> Report:
    seconds = lab.scaled(4)
    report = Report(f"{seconds} s with no writes, after one event.", ["", "share of a core"])

    def measure(name: str) -> None:
        with lab.topics(1) as topics, contenders.start(lab, name) as session:
            drain(lab, session, Workload(1, rows=1), topics)
            time.sleep(lab.scaled(2))  # until the relay has dealt with the drain's last checkpoint
            with Meter(*session.pids, session.reader) as meter:
                time.sleep(seconds)
        report.rows.append([LABELS[name], f"{meter.cpu_seconds / seconds:.2%}"])
        report.at_most(0.002, f"{name}: share of a core", meter.cpu_seconds, seconds)

    for name in lab.chosen(("native", "wal2json")):
        lab.attempt(name, partial(measure, name))
    return report
