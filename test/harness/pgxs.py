"""The Makefile's own targets, run out of tree: `python -m harness.pgxs build|regress`."""

import argparse
import sys

from .install import Installation
from .paths import source_dir
from .postgres import Postgres
from .process import CommandError


def build(installation: Installation) -> None:
    with installation.build() as directory:
        print(f"Built for {installation.version} in {directory}")


def regress(installation: Installation) -> None:
    """`make installcheck` on a throwaway server, with its results in the source tree as usual."""
    settings = {
        "shared_preload_libraries": "pglsn_kafka",
        "pglsn_kafka.decoder": installation.decoder,
    }
    with Postgres(installation.stage(), settings) as server:
        options = f"--host={server.host} --port={server.port} --user=postgres"
        options += f" --outputdir={source_dir()}"
        try:
            with installation.build() as directory:
                print(
                    installation.make(directory, "installcheck", f"EXTRA_REGRESS_OPTS={options}"),
                    end="",
                )
        except CommandError:
            if (diffs := source_dir() / "regression.diffs").exists():
                print(diffs.read_text(errors="replace"))
            raise
        server.stop()
        if problems := server.log_problems():
            sys.exit("\n".join([server.log(), "The server log shows a crash:", *problems]))


def main() -> None:
    actions = {"build": build, "regress": regress}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=actions)
    try:
        actions[parser.parse_args().action](Installation())
    except CommandError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
