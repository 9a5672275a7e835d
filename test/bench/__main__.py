"""Measure pglsn_kafka beside its peers on real Kafka: make bench ARGS='...'.

A wrong, missing or repeated record fails its section. The other sections still run, and the exit
status is 1. A missed target is reported and fails nothing.
"""

import argparse
import os
import re
import shlex
import shutil
import sys
import time
import traceback
from pathlib import Path

from harness import Installation
from harness.kafka import kafka_jars

from . import machine, publish, release, tuning
from .contenders import LABELS, NEED_WAL2JSON, RELEASED
from .lab import Lab, Options
from .report import TARGET_COLUMNS, Report, table
from .sections import QUICK_SECTIONS, SECTIONS

PUBLISHED_SECONDS = 3


def properties(text: str) -> dict[str, str]:
    return dict(pair.split("=", 1) for pair in text.split())


def parse_arguments(quick: bool) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    add = parser.add_argument
    sections = QUICK_SECTIONS if quick else SECTIONS
    todays = [name for name in LABELS if name not in RELEASED.values()]
    add("--only", nargs="+", choices=SECTIONS, default=sections, help="the sections to run")
    add("--contenders", nargs="+", choices=LABELS, default=todays)
    seconds = 1 if quick else PUBLISHED_SECONDS
    add("--seconds", type=float, default=seconds, help="the least that a timed drain lasts")
    add("--scale", type=float, default=0.5 if quick else 1, help="of fixed sizes and durations")
    add("--repeats", type=int, default=1 if quick else 3, help="timed runs of a main contender")
    add("--minutes", type=float, default=24, help="repeats are left out to end within these")
    add("--kafka-options", default="", help="added to pglsn_kafka.kafka_options")
    add("--direct-options", type=properties, default={}, help="NAME=VALUE for librdkafka alone")
    add("--debezium-options", type=properties, default={}, help="NAME=VALUE for its connector")
    add("--debezium-heap", type=int, default=tuning.HEAP_MB, help="in MB, for small events")
    add("--perf", type=Path, help="a file for `perf record` of the last drain")
    add("--publish", action="store_true", help="update docs/performance.md and its chart")
    arguments = parser.parse_args()
    if min(arguments.seconds, arguments.scale, arguments.repeats) <= 0:
        parser.error("--seconds, --scale and --repeats must be positive")
    if arguments.publish and arguments.seconds < PUBLISHED_SECONDS:
        parser.error(f"--publish needs runs of at least {PUBLISHED_SECONDS} seconds")
    if arguments.perf and not shutil.which("perf"):
        parser.error("--perf needs perf; on Debian, install linux-perf")
    if set(arguments.contenders) & set(RELEASED.values()) and not release.is_available():
        parser.error(f"{release.VERSION} is built from commit {release.COMMIT}, which git lacks")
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


def publish_setup(arguments: argparse.Namespace, setup: str, quick: bool) -> None:
    """The page says which invocation each figure is from, so one of some sections adds a line."""
    command = f"make bench{' QUICK=1' * quick} ARGS={shlex.quote(shlex.join(sys.argv[1:]))}"
    if set(arguments.only) == set(SECTIONS):
        publish.write_region("setup", f"All figures are from one `{command}`, on {setup}.")
    else:
        again = f"Some were then replaced by `{command}`, on {setup}."
        publish.write_region("setup", f"{publish.read_region('setup')}\n{again}")
    publish.write_region("tuning", tuning.describe(arguments.debezium_heap), publish.METHOD)


def run_section(lab: Lab, section: str) -> Report | None:
    """None if it failed."""
    lab.choose_debezium_heap(SECTIONS[section].debezium)
    try:
        return SECTIONS[section].run(lab)
    except Exception:
        traceback.print_exc()
        lab.end_debezium()  # it may be what failed, and the next section starts another
        return None


def run_sections(lab: Lab, sections: list[str], minutes: float, is_published: bool) -> list[str]:
    """Each is printed and published as soon as it ends. Returns those that failed."""
    started = time.monotonic()
    targets, failed = [], []
    for at, section in enumerate(sections):
        print(f"\n## {section} [{time.monotonic() - started:.0f} s]\n", flush=True)
        share = SECTIONS[section].seconds / sum(SECTIONS[name].seconds for name in sections[at:])
        now = time.monotonic()
        lab.deadline = now + share * (started + 60 * minutes - now)
        report = run_section(lab, section)
        if report is None:
            failed.append(section)
            figures, rows = "This section failed.", [[section, "it runs", "", "", "FAILED"]]
        elif report.rows or report.unpublished_rows:
            print(f"\n{report.markdown()}", flush=True)
            figures, rows = report.figures(), [[section, *each.cells()] for each in report.targets]
        else:
            print("None of these contenders runs in this section.")
            continue
        targets += rows
        if is_published:
            publish.write_region(section, figures)
            publish.write_targets(section, rows, [*reversed(SECTIONS)])
            if report and section in publish.PANELS:
                publish.draw_panel(section, report.rates)
    outcome = f"FAILED: {', '.join(failed)}" if failed else "Every run's records were verified"
    print(f"\n## {outcome} [{time.monotonic() - started:.0f} s]")
    if targets:
        print(f"\n{table(['section', *TARGET_COLUMNS], targets)}")
    return failed


def main() -> None:
    quick = os.environ.get("QUICK", "") not in ("", "0")
    arguments = parse_arguments(quick)
    is_in_memory = machine.keep_files_in_memory(arguments.seconds)
    installation = Installation()
    names = arguments.contenders
    if not installation.has_wal2json:
        print(f"wal2json is not installed; leaving out {', '.join(NEED_WAL2JSON)}.")
        names = [name for name in names if name not in NEED_WAL2JSON]
    options = Options(
        contenders=names,
        seconds=arguments.seconds,
        scale=arguments.scale,
        repeats=arguments.repeats,
        kafka_options=arguments.kafka_options,
        direct_options=arguments.direct_options,
        debezium_options=arguments.debezium_options,
        perf=arguments.perf and arguments.perf.resolve(),
        debezium_heap_mb=arguments.debezium_heap,
    )
    setup = f"{describe_setup(installation)}; files {'in memory' if is_in_memory else 'on disk'}"
    print(setup)
    sections = [name for name in SECTIONS if name in arguments.only]
    if arguments.publish:
        for section in sections:
            publish.read_region(section)  # fails before anything has been measured
        publish_setup(arguments, setup, quick)
    with Lab(installation, options) as lab:
        failed = run_sections(lab, sections, arguments.minutes, arguments.publish)
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
