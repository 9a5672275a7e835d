"""Other PostgreSQL versions, from conda-forge.

`python -m harness.conda 18` prints the path of that version's pg_config.
"""

import shutil
import sys
from pathlib import Path

from .paths import fingerprint, locked, public_dir
from .process import run

# The newest server also brings current client libraries; the others use the system's.
_EXTRA_PACKAGES = {18: ["librdkafka", "libmicrohttpd"]}


def conda_environment(name: str, packages: list[str]) -> Path:
    """Make or reuse an environment that holds packages, and return its prefix."""
    prefix = public_dir() / "conda" / name
    complete = prefix / f".complete-{fingerprint(packages)}"
    with locked(prefix):
        if not complete.exists():
            if not shutil.which("micromamba"):
                raise RuntimeError(f"micromamba is needed to install {' '.join(packages)}")
            print(f"Installing {' '.join(packages)} from conda-forge", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            channel = ["--override-channels", "--channel", "conda-forge"]
            run(["micromamba", "create", "--yes", "--prefix", prefix, *channel, *packages])
            complete.touch()
    return prefix


def conda_pg_config(major: int) -> Path:
    packages = [f"postgresql={major}", *_EXTRA_PACKAGES.get(major, [])]
    prefix = conda_environment(f"pg{major}", packages)
    # conda builds against a glibc that still had this header, so the server's c.h asks for it.
    if not (xlocale := prefix / "include/server/xlocale.h").exists():
        xlocale.write_text("#include <locale.h>\n")
    return prefix / "bin/pg_config"


if __name__ == "__main__":
    print(conda_pg_config(int(sys.argv[1])))
