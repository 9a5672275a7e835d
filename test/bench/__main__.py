"""Measure pglsn_kafka beside its peers on real Kafka: make bench ARGS='...'.

A wrong, missing or repeated record fails the run. A missed target is reported and does not.
"""

import argparse
import os
import re
import shlex
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path

from harness import Installation
from harness.debezium import CONNECT_VERSION, DEBEZIUM_VERSION
from harness.kafka import kafka_jars

from . import (
    capture,
    live,
    many_tables,
    publish,
    release,
    retention,
    throughput,
    trouble,
    unrelated,
)
from .contenders import LABELS, NEED_WAL2JSON, RELEASED, debezium_tuning
from .lab import LARGE_HEAP_MB, Lab, Options, debezium_jvm
from .report import Report, table

# Debezium's JVM keeps the memory that it has once used, so the section that compares memory is
# first, and those that need a large heap come late. Large backlogs and many topics leave the
# machine busy for a while, so they are last.
SECTIONS: dict[str, Callable[[Lab], Report]] = {
    "rows-100": throughput.rows_100,
    "remote": throughput.remote,
    "rows-1": throughput.rows_1,
    "view": throughput.view,
    "capture": capture.changes,
    "snapshot": capture.snapshot,
    "beside-snapshot": capture.beside_snapshot,
    "capture-avro": capture.avro,
    "outbox-avro": throughput.avro,
    "latency": live.latency,
    "pgbench": live.pgbench,
    "round-trip": throughput.round_trip,
    "busy": unrelated.busy,
    "bulk-load": unrelated.bulk_load,
    "idle": unrelated.idle,
    "retention": retention.retention,
    "rows-100000": throughput.rows_100000,
    "payload-10kB": throughput.payload_10kb,
    "payload-500kB": throughput.payload_500kb,
    "trouble": trouble.trouble,
    "transaction": throughput.huge_transaction,
    "soak": throughput.soak,
    "topics-200": throughput.topics_200,
    "topics-1000": throughput.topics_1000,
    "tables-2000": many_tables.many_tables,
}
DEBEZIUM_HEAP_MB = 192
QUICK_SECTIONS = ("rows-100", "rows-1", "latency", "pgbench")


def parse_arguments(quick: bool) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    add = parser.add_argument
    sections = QUICK_SECTIONS if quick else SECTIONS
    add("--only", nargs="+", choices=SECTIONS, default=sections, help="the sections to run")
    add("--contenders", nargs="+", choices=LABELS, default=list(LABELS))
    add("--scale", type=float, default=0.5 if quick else 1, help="of backlogs and durations")
    add("--repeats", type=int, default=1 if quick else 3, help="timed runs of each contender")
    add("--kafka-options", default="", help="added to pglsn_kafka.kafka_options")
    add("--debezium-heap", type=int, default=DEBEZIUM_HEAP_MB, help="in MB, for small events")
    add("--perf", type=Path, help="a file for `perf record` of the last drain")
    add("--publish", action="store_true", help="update docs/performance.md and its chart")
    arguments = parser.parse_args()
    if arguments.scale <= 0 or arguments.repeats < 1:
        parser.error("--scale and --repeats must be positive")
    if arguments.perf and not shutil.which("perf"):
        parser.error("--perf needs perf; on Debian, install linux-perf")
    return arguments


def describe_setup(installation: Installation) -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    gigabytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / (1 << 30)
    kafka = next(kafka_jars().glob("kafka-clients-*.jar")).stem.rpartition("-")[2]
    return (
        f"{len(os.sched_getaffinity(0))} cores of {models[0] if models else os.uname().machine}, "
        f"{gigabytes:.0f} GB; {installation.version.partition(' (')[0]}, "
        f"librdkafka {'.'.join(map(str, installation.librdkafka_version))}, Kafka {kafka}"
    )


def describe_debezium(heap_mb: int) -> str:
    usual = debezium_tuning()
    lines = [f"{name}={value}" for name, value in usual.items()]
    for case, tuning in {
        "for latency": debezium_tuning(low_latency=True),
        "for 1,000 topics": debezium_tuning(partitions=1000),
        "for a captured table, with JsonConverter and no router": capture.debezium_table_tuning(),
    }.items():
        lines.append(f"# {case}")
        lines += (f"{name}={value}" for name, value in tuning.items() if value != usual.get(name))
    return (
        f"Debezium {DEBEZIUM_VERSION} with pgoutput, its outbox router and string converters, on "
        f"standalone Kafka Connect {CONNECT_VERSION} with `{' '.join(debezium_jvm(heap_mb))}`. "
        f"For large payloads and 1,000 topics the heap is {LARGE_HEAP_MB} MB.\n\n"
        + "\n".join(["```properties", *lines, "```"])
    )


def main() -> None:
    quick = os.environ.get("QUICK", "") not in ("", "0")
    arguments = parse_arguments(quick)
    installation = Installation()
    names = arguments.contenders
    if not installation.has_wal2json:
        print(f"wal2json is not installed; leaving out {', '.join(NEED_WAL2JSON)}.")
        names = [name for name in names if name not in NEED_WAL2JSON]
    if not release.is_available():
        print(f"git does not have commit {release.COMMIT}; leaving out {release.VERSION}.")
        names = [name for name in names if name not in RELEASED.values()]
    perf = arguments.perf and arguments.perf.resolve()
    options = Options(
        names,
        arguments.scale,
        arguments.repeats,
        arguments.kafka_options,
        perf,
        arguments.debezium_heap,
    )
    setup = describe_setup(installation)
    command = f"make bench{' QUICK=1' * quick} ARGS={shlex.quote(shlex.join(sys.argv[1:]))}"
    print(setup)
    if arguments.publish:
        publish.write_region("setup", f"`{command}` on {setup}.")
    if "debezium" in names:
        print(f"\n{describe_debezium(arguments.debezium_heap)}")
        if arguments.publish:
            publish.write_region(
                "debezium", describe_debezium(arguments.debezium_heap), publish.METHOD
            )

    started = time.monotonic()
    targets = []
    with Lab(installation, options) as lab:
        for section in (name for name in SECTIONS if name in arguments.only):
            print(f"\n## {section} [{time.monotonic() - started:.0f} s]\n", flush=True)
            report = SECTIONS[section](lab)
            if not report.rows and not report.unpublished_rows:
                print("None of these contenders runs in this section.")
                continue
            print(f"\n{report.markdown()}", flush=True)
            targets += [[section, *target.cells()] for target in report.targets]
            if arguments.publish and report.rows:
                publish.write_region(section, report.figures())
                if section in publish.PANELS:
                    publish.draw_panel(section, report.rates)
    print(f"\n## Every run's records were verified [{time.monotonic() - started:.0f} s]")
    if targets:
        print(f"\n{table(['section', 'target', 'figure', 'goal', 'result'], targets)}")


if __name__ == "__main__":
    main()
