"""The C programs beside this file."""

import functools
import shlex
from pathlib import Path

from harness.paths import cache_dir, fingerprint, locked
from harness.process import run


@functools.cache
def program(name: str) -> Path:
    """Compile one, unless it is cached."""
    source = Path(__file__).with_name(f"{name}.c")
    flags = shlex.split(run(["pkg-config", "--cflags", "--libs", "rdkafka", "libpq"]).stdout)
    texts = [path.read_text() for path in (source, *sorted(source.parent.glob("*.h")))]
    binary = cache_dir() / "bench" / f"{name}-{fingerprint(texts, flags)}"
    with locked(binary):
        if not binary.exists():
            run(["gcc", "-O2", "-Wall", "-Wextra", "-pthread", "-o", binary, source, *flags])
    return binary
