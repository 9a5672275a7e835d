"""Measure pglsn_kafka beside its peers on real Kafka: make bench ARGS='...'.

A contender that hangs, or has a wrong, missing or repeated record, fails in that section. The
others still run, and the exit status is 1. A missed target is reported and fails nothing.
"""

import argparse
import functools
import os
import re
import shlex
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from harness import Installation, debezium, registry
from harness.kafka import kafka_jars
from harness.paths import cache_dir, keep_files_in_memory

from . import publish, release, tuning
from .contenders import DEBEZIUMS, LABELS, NEED_WAL2JSON, RELEASED
from .lab import USUAL_SECONDS, Lab, Options
from .report import TARGET_COLUMNS, table
from .results import Outcome, Results
from .sections import QUICK_SECTIONS, SECTIONS, plan_time

_BYTES_FOR_A_SECOND = 4.5e9  # of WAL, table and Kafka log, at the most, for each second of a run


def properties(text: str) -> dict[str, str]:
    return dict(pair.split("=", 1) for pair in text.split())


def parse_arguments(quick: bool) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    add = parser.add_argument
    sections = QUICK_SECTIONS if quick else SECTIONS
    todays = [name for name in LABELS if name not in RELEASED.values()]
    add("--only", nargs="+", choices=SECTIONS, default=sections, help="the sections to run")
    add("--contenders", nargs="+", choices=LABELS, default=todays)
    seconds = 1 if quick else USUAL_SECONDS
    add("--seconds", type=float, default=seconds, help="the least that a timed drain lasts")
    add("--scale", type=float, default=0.5 if quick else 1, help="of fixed sizes and durations")
    add("--repeats", type=int, default=1 if quick else 3, help="timed runs of a main contender")
    add("--minutes", type=float, default=25, help="the most that the sections take together")
    add("--kafka-options", default="", help="added to pglsn_kafka.kafka_options")
    add("--direct-options", type=properties, default={}, help="NAME=VALUE for librdkafka alone")
    add("--debezium-options", type=properties, default={}, help="NAME=VALUE for its connector")
    add("--debezium-heap", type=int, default=tuning.HEAP_MB, help="in MB, for small events")
    add("--perf", type=Path, help="a file for `perf record` of the last drain")
    add("--publish", action="store_true", help="update docs/performance.md and its chart")
    add("--publish-from", type=Path, help="only publish the results file of an earlier run")
    arguments = parser.parse_args()
    if min(arguments.seconds, arguments.scale, arguments.repeats) <= 0:
        parser.error("--seconds, --scale and --repeats must be positive")
    if arguments.publish and arguments.seconds < USUAL_SECONDS:
        parser.error(f"--publish needs runs of at least {USUAL_SECONDS} seconds")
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


def prepare(lab: Lab, sections: list[str]) -> None:
    """The builds and downloads, which must not count against a contender's time limit."""
    names = lab.options.contenders
    _ = lab.stage
    if set(names) & set(RELEASED.values()):
        _ = lab.release_stage
    if "avro" in names:
        registry.server_program()
    if any(SECTIONS[section].debezium for section in sections) and lab.chosen(DEBEZIUMS):
        debezium.download()


def run_sections(lab: Lab, sections: list[str], minutes: float) -> Iterator[Outcome]:
    started = time.monotonic()
    for at, name in enumerate(sections):
        now, section = time.monotonic(), SECTIONS[name]
        print(f"\n## {name} [{now - started:.0f} s]\n", flush=True)
        seconds = plan_time(sections[at:], started + 60 * minutes - now, lab.options.stretch)
        if seconds is None:
            print("No time is left for it.")
            yield Outcome.of(name, None, ["the section (no time was left for it)"])
            continue
        report, failures = lab.run_section(
            functools.partial(section.run, lab), section.debezium, *seconds
        )
        if report and (report.rows or report.unpublished_rows):
            print(f"\n{report.markdown()}", flush=True)
        elif not failures:
            print("None of these contenders runs in this section.")
            continue
        yield Outcome.of(name, report, failures)
    print(f"\n## The end [{time.monotonic() - started:.0f} s]")


def print_summary(outcomes: list[Outcome]) -> None:
    targets = [row for outcome in outcomes for row in outcome.targets]
    if targets:
        print(f"\n{table(['section', *TARGET_COLUMNS], targets)}")
    failed = [outcome.section for outcome in outcomes if outcome.failures]
    print(f"\nFAILED: {', '.join(failed)}" if failed else "\nEvery run's records were verified.")


def main() -> None:
    quick = os.environ.get("QUICK", "") not in ("", "0")
    arguments = parse_arguments(quick)
    if arguments.publish_from:
        results = Results.load(arguments.publish_from)
        publish.write_setup(results)
        for outcome in results.outcomes:
            publish.write_outcome(outcome, [*SECTIONS])
        return
    is_in_memory = keep_files_in_memory(arguments.seconds * _BYTES_FOR_A_SECOND)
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
    sections = [name for name in SECTIONS if name in arguments.only]
    command = f"make bench{' QUICK=1' * quick} ARGS={shlex.quote(shlex.join(sys.argv[1:]))}"
    results = Results(
        command, setup, tuning.describe(arguments.debezium_heap), len(sections) == len(SECTIONS)
    )
    path = cache_dir() / f"bench-{time.strftime('%Y%m%d-%H%M%S')}.json"
    print(f"{setup}\nEach section's results are added to {path}", flush=True)
    if arguments.publish:
        for section in sections:
            publish.read_region(section)  # fails before anything has been measured
        publish.write_setup(results)
    with Lab(installation, options) as lab:
        prepare(lab, sections)
        for outcome in run_sections(lab, sections, arguments.minutes):
            results.outcomes.append(outcome)
            results.save(path)
            if arguments.publish:
                publish.write_outcome(outcome, [*SECTIONS])
    print_summary(results.outcomes)
    sys.exit(1 if any(outcome.failures for outcome in results.outcomes) else 0)


if __name__ == "__main__":
    main()
