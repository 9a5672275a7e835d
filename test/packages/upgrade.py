"""Upgrade from each release to the work tree, in each of the ways that docs/upgrading.md allows.

Every scenario starts with a relay of the old release on a server of its own, and runs once for each
decoder. What a new feature stores belongs in leftovers.py. A new order of steps is a scenario: in
upgrade_steps.py if it is for every release, and otherwise in the file of its release or subject.
"""

import argparse
import sys
import time
import traceback

from harness import Installation, Kafka, KafkaClient
from harness.paths import source_dir
from harness.process import CommandError

from . import upgrade_captures, upgrade_from_0_1, upgrade_from_0_2, upgrade_steps, upgrade_values
from .deployment import Versions, deploy
from .source import RELEASES, default_version, export, install

_FILES = [upgrade_steps, upgrade_from_0_1, upgrade_from_0_2, upgrade_captures, upgrade_values]
SCENARIOS = [scenario for file in _FILES for scenario in file.SCENARIOS]


def run_scenarios(versions: Versions, kafka: KafkaClient, only: list[str] | None) -> int:
    """Return how many failed."""
    decoders = ["wal2json", "native"] if versions.new.installation.has_wal2json else ["native"]
    failures = 0
    for function, delivery, releases in SCENARIOS:
        if versions.old_version not in releases or (only and function.__name__ not in only):
            continue
        for decoder in decoders:
            started, outcome = time.monotonic(), "ok"
            try:
                with deploy(versions, kafka, decoder, delivery) as site:
                    function(site)
            except Exception:
                traceback.print_exc(file=sys.stdout)
                failures, outcome = failures + 1, "FAILED"
            what = f"from {versions.old_version}, {function.__name__}, {decoder}, {delivery}"
            print(f"{outcome}: {what} ({time.monotonic() - started:.0f} s)", flush=True)
    return failures


def main() -> None:
    names = sorted({scenario.function.__name__ for scenario in SCENARIOS})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--from", dest="releases", action="append", choices=RELEASES)
    parser.add_argument("--only", action="append", choices=names, help="run this scenario")
    arguments = parser.parse_args()

    installation = Installation()
    new, new_version = installation.stage(), default_version(source_dir())
    failures = 0
    with Kafka() as kafka:
        for release in arguments.releases or RELEASES:
            old = install(installation, export(RELEASES[release]))
            versions = Versions(old, release, new, new_version)
            failures += run_scenarios(versions, kafka, arguments.only)
    if failures:
        sys.exit(f"{failures} upgrades to {new_version} failed")
    print(f"ok: all upgrades to {new_version}")


if __name__ == "__main__":
    try:
        main()
    except CommandError as error:
        sys.exit(str(error))
