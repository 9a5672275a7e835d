"""Installing a source tree as its user would, but into a private copy of PostgreSQL."""

import os
import re
from pathlib import Path

from harness import Installation, Stage
from harness.paths import CHECKOUT, scratch_dir
from harness.process import run

RELEASES = {
    "0.1.0": "6435a5424e101378d683917ef477c7565d430eae",
    "0.2.0": "91b09fbd6c497cec2fad6ee0d80b0dbee7daf174",
}


def export(commit: str) -> Path:
    """The source tree of one of the checkout's commits."""
    source = scratch_dir("commit")
    archive = source / "source.tar"
    run(["git", "-C", CHECKOUT, "archive", "--output", archive, "--end-of-options", commit])
    run(["tar", "-xf", archive], cwd=source)
    return source


def install(installation: Installation, source: Path) -> Stage:
    stage = installation.stage(extension=False)
    installation.make(source, f"-j{os.cpu_count()}")
    installation.make(source, "install", f"DESTDIR={stage.root}")
    return stage


def default_version(source: Path) -> str:
    control = (source / "pglsn_kafka.control").read_text()
    return str(re.findall(r"^default_version = '(.*)'$", control, re.M)[0])
