"""`make chaos ARGS='--mode exactly_once --faults 1000 --seed 1'`; see docs/chaos.md."""

import argparse
import functools
import math
import random
import sys
import time

from harness import Installation
from harness.paths import cache_dir, keep_files_in_memory

from .cluster import make_kafka
from .run import Plan, Result, run

_DELIVERIES = ["at_least_once", "exactly_once"]
_BYTES_FOR_A_FAULT = 6e6  # of WAL, tables and three brokers' logs


def parse_plan() -> Plan:
    parser = argparse.ArgumentParser(prog="chaos")
    parser.add_argument("--mode", choices=[*_DELIVERIES, "failover"], default="at_least_once")
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--minutes", type=float, default=math.inf, help="end the faults sooner")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument(
        "--delivery", choices=_DELIVERIES, help="for --mode failover; exactly_once by default"
    )
    parser.add_argument(
        "--remote", choices=["pgoutput", "wal2json"], help="read another server with this decoder"
    )
    arguments = parser.parse_args()
    if arguments.faults < 1:
        parser.error("--faults must be at least 1")
    failover = arguments.mode == "failover"
    if arguments.delivery and not failover:
        parser.error("--delivery is only for --mode failover")
    if arguments.remote and failover:
        parser.error("--remote is not for --mode failover")
    delivery = (arguments.delivery or "exactly_once") if failover else arguments.mode
    return Plan(
        arguments.faults,
        arguments.seed,
        delivery,
        failover,
        arguments.minutes,
        remote=arguments.remote,
    )


def print_figures(result: Result) -> None:
    tally, verdict = result.tally, result.verdict
    print(f"\n{'fault':<24}{'count':>9}{'in flight':>11}{'seconds':>9}")
    for kind, count in tally.injected.most_common():
        print(f"{kind:<24}{count:>9}{tally.in_flight[kind]:>11}{tally.seconds[kind]:>9.0f}")
    seconds = sum(tally.seconds.values())
    print(f"{'all':<24}{tally.injected.total():>9}{tally.in_flight.total():>11}{seconds:>9.0f}\n")
    figures = {
        "leaders moved": tally.leaders_moved,
        "transactions committed": verdict.transactions,
        "rows committed": verdict.rows,
        "records": verdict.records,
        "dead letters": verdict.dead_letters,
        **{f"  {flaw}": count for flaw, count in result.flaws.most_common()},
        "captured changes": verdict.changes,
        "snapshots": tally.snapshots,
        "faults in a snapshot": tally.in_snapshot,
        "rows of snapshots": verdict.reads,
        "retried captured rows": tally.retried,
        "rows under retention": verdict.retained,
        "  deleted amid faults": tally.deleted,
        "stops of retention": tally.retention_stops,
        **{name: len(offenders) for name, offenders in verdict.findings().items()},
    }
    for name, figure in figures.items():
        print(f"{name:<24}{figure:>9}")
    if tally.mirrors:
        print(f"\nmirrored tables, whose checkpoints took {tally.checkpoint_seconds:.0f} s")
    for name, count in sorted(tally.mirrors.items()):
        print(f"  {name:<50}{count:>9}")


def main() -> int:
    plan = parse_plan()
    keep_files_in_memory(_BYTES_FOR_A_FAULT * max(plan.faults, 200))
    installation = Installation()
    if plan.failover and installation.major < 17:
        sys.exit("failover slots need PostgreSQL 17 or later: PG_CONFIG=$(make -s pg-config-18)")
    log_path = cache_dir() / f"chaos-{time.strftime('%Y%m%d-%H%M%S')}-{plan.seed}.log"
    say = functools.partial(print, flush=True)
    say(f"{installation.version}, decoder {plan.remote or installation.decoder}, {plan.delivery}")
    say(f"seed {plan.seed}; the server logs will be in {log_path}")
    stage = installation.stage()
    with make_kafka() as kafka:
        result = run(plan, stage, kafka, log_path, say)
    print_figures(result)
    problems = result.problems()
    print("", *problems, "FAILED" if problems else "passed", sep="\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
