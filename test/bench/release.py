"""The release that --contenders can name, to compare today's code with."""

import shutil
from pathlib import Path

from harness.paths import CHECKOUT, cache_dir, locked
from harness.process import run
from packages.source import export

VERSION = "0.2.0"
COMMIT = "91b09fbd6c497cec2fad6ee0d80b0dbee7daf174"


def is_available() -> bool:
    """A source archive or a shallow clone does not have it."""
    command = ["git", "-C", str(CHECKOUT), "cat-file", "-e", COMMIT]
    return shutil.which("git") is not None and run(command, check=False).returncode == 0


def source() -> Path:
    """Its source tree, always at the same path, so that its build is cached too."""
    tree = cache_dir() / "bench" / f"release-{COMMIT}"
    with locked(tree):
        if not tree.exists():
            partial = tree.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            shutil.move(export(COMMIT), partial)
            partial.rename(tree)
    return tree
