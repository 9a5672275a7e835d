"""The release that today's code is compared with."""

import shutil
from pathlib import Path

from harness.paths import CHECKOUT, cache_dir, locked
from harness.process import run
from packages.source import export

VERSION = "0.1.0"
COMMIT = "6435a5424e101378d683917ef477c7565d430eae"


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
