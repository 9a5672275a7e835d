"""Other PostgreSQL versions, and pgvector, from conda-forge.

`python -m harness.conda 18` prints the path of that version's pg_config.
"""

import shutil
import sys
from contextlib import suppress
from pathlib import Path

from .install import Stage
from .paths import fingerprint, locked, public_dir
from .process import run

# The newest server also brings current client libraries; the others use the system's.
_EXTRA_PACKAGES = {18: ["librdkafka", "libmicrohttpd"]}

# The newest build for each server. Only from 0.7 does it have halfvec and sparsevec.
_PGVECTOR = {
    14: "0.3.2=h11c6390_2",
    15: "0.5.1=he295718_0",
    16: "0.7.4=h2f8f9d6_0",
    17: "0.8.1=h64af21c_0",
    18: "0.8.1=ha802094_1",
}


def conda_environment(name: str, packages: list[str], *options: str) -> Path:
    """Make or reuse an environment that holds packages, and return its prefix."""
    prefix = public_dir() / "conda" / name
    complete = prefix / f".complete-{fingerprint(packages)}"
    with locked(prefix):
        if not complete.exists():
            if not shutil.which("micromamba"):
                raise RuntimeError(f"micromamba is needed to install {' '.join(packages)}")
            print(f"Installing {' '.join(packages)} from conda-forge", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            channel = ["--override-channels", "--channel", "conda-forge", *options]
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


def conda_old_minor() -> Path:
    """The pg_config of a server from before the fixes of May 2025 to logical decoding."""
    return conda_environment("pg16.4", ["postgresql=16.4"]) / "bin/pg_config"


def conda_pgvector(major: int) -> Path:
    """The extension alone, which then serves Debian's server of that version too."""
    return conda_environment(f"pgvector{major}", [f"pgvector={_PGVECTOR[major]}"], "--no-deps")


def add_pgvector(stage: Stage) -> None:
    prefix = conda_pgvector(stage.installation.major)
    for file in prefix.glob("[ls]*/**/vector*.*"):
        if file.suffix in (".so", ".sql", ".control"):
            folder = stage.pkglibdir if file.suffix == ".so" else stage.sharedir / "extension"
            with suppress(FileExistsError):
                (folder / file.name).symlink_to(file)


if __name__ == "__main__":
    print(conda_pg_config(int(sys.argv[1])))
