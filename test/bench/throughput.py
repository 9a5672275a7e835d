"""The sections that drain an outbox's backlogs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from . import contenders, direct, turns
from .broker import ROUND_TRIP_MS
from .contenders import MEMORY_LIMIT_MB, RELEASED
from .drain import drain
from .figures import COLUMNS, add_rate_target, add_runs
from .lab import Lab
from .report import Report
from .stopwatch import Run
from .turns import Entrant, Runs, jvm_warm_up_seconds, take_turns
from .workload import Workload

_HEADLINE = Workload(rows=100, partitions=12, writers=2)
_CEILINGS = ("wal2json-ceiling", "pgoutput-ceiling")
_FIRST_RUN_BYTES = 8 << 20


def rows_100(lab: Lab) -> Report:
    ours = ("native", "exactly-once", "wal2json", "remote")
    others = ("remote-tcp", "pgoutput-tcp-ceiling", "command", "avro", "one-at-a-time")
    report, runs = _section(lab, _HEADLINE, (*ours, "debezium", *_CEILINGS, "direct"), others)
    add_rate_target(report, runs, 9, "native", "debezium")
    add_rate_target(report, runs, 0.85, "native", "direct")
    add_rate_target(report, runs, 0.9, "exactly-once", "native")
    add_rate_target(report, runs, 0.8, "wal2json", "wal2json-ceiling")
    add_rate_target(report, runs, 0.8, "remote", "pgoutput-ceiling")
    add_rate_target(report, runs, 0.8, "remote-tcp", "pgoutput-tcp-ceiling")
    return report


def rows_1(lab: Lab) -> Report:
    others = ("wal2json", "pgoutput-ceiling")
    report, runs = _section(lab, replace(_HEADLINE, rows=1), ("native", "debezium"), others)
    add_rate_target(report, runs, 7, "native", "debezium")
    return report


def topics_200(lab: Lab) -> Report:
    return _many_topics(lab, Workload(topics=200, partitions=6), 3.5)


def topics_1000(lab: Lab) -> Report:
    return _many_topics(lab, Workload(topics=1000), 3)


def _many_topics(lab: Lab, workload: Workload, goal: float) -> Report:
    report, runs = _section(lab, workload, ("native", "debezium"), ("direct",))
    add_rate_target(report, runs, goal, "native", "debezium")
    return report


def payload_10kb(lab: Lab) -> Report:
    workload = replace(_HEADLINE, size=10_000)
    report, runs = _section(lab, workload, ("native", "debezium"), ("direct",))
    add_rate_target(report, runs, 2.5, "native", "debezium")
    return report


def view(lab: Lab) -> Report:
    return _section(lab, replace(_HEADLINE, size=100), (), ("view",))[0]


def round_trip(lab: Lab) -> Report:
    with lab.producing(lab.broker.distant_address, {}):
        report = _section(lab, _HEADLINE, (), ("native", "direct"))[0]
    report.caption += f" With {ROUND_TRIP_MS} ms to the broker and back."
    return report


def tls(lab: Lab) -> Report:
    properties = {"security.protocol": "ssl", "ssl.ca.location": str(lab.broker.authority)}
    with lab.producing(lab.broker.tls_address, properties):
        return _small_and_large(lab, _HEADLINE, "With TLS")


def lz4(lab: Lab) -> Report:
    return _compressed(lab, "lz4")


def zstd(lab: Lab) -> Report:
    return _compressed(lab, "zstd")


def _compressed(lab: Lab, codec: str) -> Report:
    with lab.producing(None, {"compression.codec": codec}):
        return _small_and_large(lab, replace(_HEADLINE, is_varied=True), f"With {codec}")


def _small_and_large(lab: Lab, workload: Workload, caption: str) -> Report:
    report = Report(f"{caption}: 100 events a transaction, over 12 partitions.", COLUMNS)
    for size in (workload.size, 10 * workload.size):
        case = f"{size:,} bytes"
        runs = _compare(lab, replace(workload, size=size), (), ("native", "direct"), case)
        add_runs(report, runs, case)
    return report


def huge_transaction(lab: Lab) -> Report:
    events = lab.scaled(75_000)
    workload = Workload(events, rows=events, size=10_000)
    megabytes = events * workload.size // 1_000_000
    report = Report(f"{events:,} events of {workload.describe()}: {megabytes:,} MB.", COLUMNS)
    for name in lab.chosen(("native",)):
        (run,) = drain_fixed(lab, name, workload)
        add_runs(report, {name: [run]})
        what = f"{name}: peak memory without the reader's / (max_buffer + 32 MB)"
        report.at_most(1, what, run.peak_mb - run.reader_peak_mb, MEMORY_LIMIT_MB)
    return report


def drain_fixed(lab: Lab, name: str, workload: Workload, repeats: int = 1) -> list[Run]:
    """For a case whose size is its point, however long that takes."""
    with (
        lab.topics(workload.topics, workload.partitions) as topics,
        contenders.start(lab, name) as session,
    ):
        drain(lab, session, replace(workload, events=100, other_commits=0), topics)
        return [drain(lab, session, workload, topics) for _ in range(repeats)]


def warm_debezium(lab: Lab) -> None:
    """For a section that is too light to warm the JVM by itself. Call it before topics()."""

    def warm_up() -> None:
        with (
            lab.topics(1, 12) as topics,
            _entrant(lab, "debezium", _HEADLINE, topics, 0) as entrant,
        ):
            turns.warm_up("debezium", entrant)

    if "debezium" in lab.options.contenders and "outbox" not in lab.debezium_has_run:
        lab.attempt("Debezium's warm-up", warm_up)


def _section(
    lab: Lab, workload: Workload, main: Sequence[str], others: Sequence[str]
) -> tuple[Report, Runs]:
    report = Report(f"Events of {workload.describe()}.", COLUMNS)
    runs = _compare(lab, workload, main, others)
    add_runs(report, runs)
    return report, runs


def _compare(
    lab: Lab, workload: Workload, main: Sequence[str], others: Sequence[str], case: str = ""
) -> Runs:
    repeats = repeats_of(lab, main, others)
    if not repeats:
        return {}
    with lab.topics(workload.topics, workload.partitions) as topics:
        entrants = {
            name: _entrant(lab, name, workload, topics, count) for name, count in repeats.items()
        }
        return take_turns(lab, entrants, case)


def repeats_of(lab: Lab, main: Sequence[str], others: Sequence[str]) -> Mapping[str, int]:
    """For each contender that was chosen. A release runs right after today's code."""
    return {
        name: count
        for names, count in ((main, lab.options.repeats), (others, lab.options.few_repeats))
        for today in names
        for name in lab.chosen((today, RELEASED.get(today, today)))
    }


@contextmanager
def _entrant(
    lab: Lab, name: str, workload: Workload, topics: Sequence[str], repeats: int
) -> Iterator[Entrant]:
    workload = replace(workload, built=name == "view", is_avro=name == "avro")
    partitions = workload.topics * workload.partitions
    least = max(_FIRST_RUN_BYTES // workload.size, 2 * partitions)
    if name == "one-at-a-time":
        least = workload.rows
    with ExitStack() as stack:
        time_events: Callable[[int], Run]
        if name == "direct":
            time_events = stack.enter_context(direct.producer(lab, workload, topics))
        else:
            session = stack.enter_context(contenders.start(lab, name, partitions, workload.size))

            def time_events(events: int) -> Run:
                return drain(lab, session, replace(workload, events=events), topics)

        warm_up_seconds = jvm_warm_up_seconds(lab, name, "outbox")
        yield Entrant(time_events, least, workload.rows, repeats, warm_up_seconds)
