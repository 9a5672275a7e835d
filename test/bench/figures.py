"""The rows and targets that all sections with drains report."""

from collections.abc import Sequence
from statistics import median

from .contenders import LABELS, RELEASED
from .report import Report, number, spread
from .stopwatch import Run
from .turns import Runs

MEMORY_SHARE = 1 / 12  # of Debezium's
COLUMNS = (
    "",
    "runs",
    "events a second",
    "CPU µs an event",
    "of which reader",
    "broker's µs",
    "cores idle",
    "busiest thread",
    "peak MB",
    "of which reader",
)


def cells(runs: Sequence[Run]) -> list[str]:
    middle = sorted(runs, key=lambda run: run.rate)[len(runs) // 2]
    has_reader = middle.reader_cpu_seconds > 0
    return [
        str(len(runs)),
        spread(run.rate for run in runs),
        number(median(1e6 * run.cpu_seconds / run.events for run in runs)),
        number(median(1e6 * run.reader_cpu_seconds / run.events for run in runs)) * has_reader,
        number(median(1e6 * run.broker_cpu_seconds / run.events for run in runs)),
        f"{median(run.idle_share for run in runs):.0%}",
        f"{middle.busiest_share:.0%} `{middle.busiest_thread}`",
        f"{peak_mb(runs):.1f}",
        f"{max(run.reader_peak_mb for run in runs):.1f}" * has_reader,
    ]


def peak_mb(runs: Sequence[Run]) -> float:
    return max(run.peak_mb for run in runs)


def add_runs(report: Report, runs: Runs, case: str = "") -> None:
    """A row for each contender, and the targets that hold wherever both of a pair run."""
    prefix = f"{case}: " if case else ""
    for name, each in runs.items():
        row = [prefix + LABELS[name], *cells(each)]
        if name in RELEASED.values():
            report.unpublished_rows.append(row)
        else:
            report.rows.append(row)
            report.rates[name] = [run.rate for run in each]
    peaks = {name: peak_mb(each) for name, each in runs.items()}
    what = f"{prefix}peak memory, native / debezium"
    report.at_most(
        MEMORY_SHARE, what, peaks.get("native", peaks.get("placeholder")), peaks.get("debezium")
    )
    for name, released in RELEASED.items():
        add_rate_target(report, runs, 1, name, released, case)


def add_rate_target(
    report: Report, runs: Runs, limit: float, top: str, bottom: str, case: str = ""
) -> None:
    rates = {name: median(run.rate for run in each) for name, each in runs.items()}
    what = f"{case}{': ' * bool(case)}events a second, {top} / {bottom}"
    report.at_least(limit, what, rates.get(top), rates.get(bottom))
