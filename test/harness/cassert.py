"""A PostgreSQL with its assertions on, built from Debian's source package.

`python -m harness.cassert` prints the path of its pg_config.
"""

import os
import platform
import shutil
import sys
from pathlib import Path

from .install import Installation
from .paths import fingerprint, locked, public_dir, scratch_dir
from .process import run

_CONFIGURE = [
    "--enable-cassert",
    "--enable-debug",
    "--with-lz4",
    "--with-openssl",
    "--without-icu",
    "--without-readline",
    "CFLAGS=-O1",
]


def _fetch_source(package: str) -> Path:
    """Unpack a source package from the machine's repositories, leaving apt's own state alone."""
    work = scratch_dir("source")
    line = "deb-src $(REPO_URI) $(RELEASE) $(COMPONENT)"
    suite = platform.freedesktop_os_release()["VERSION_CODENAME"]
    wanted = ["Identifier: Packages", f"Release: {suite}"]
    targets = run(["apt-get", "indextargets", "--format", line, *wanted]).stdout
    (work / "sources.list").write_text("\n".join(dict.fromkeys(targets.splitlines())))
    (work / "lists/partial").mkdir(parents=True)
    apt = ["apt-get", f"-oDir::Etc::SourceList={work}/sources.list", "-oDir::Etc::SourceParts=-"]
    apt += [f"-oDir::State::Lists={work}/lists", f"-oDir::Cache={work}"]
    run([*apt, "update"])
    run([*apt, "source", "--download-only", package], cwd=work)
    (archive,) = work.glob("*.orig.tar.bz2")
    shutil.unpack_archive(archive, work / "tree")
    (tree,) = (work / "tree").iterdir()
    return tree


def cassert_pg_config(packaged: Installation) -> Path:
    prefix = public_dir() / "cassert" / f"pg{packaged.major}"
    pg_config = prefix / "bin/pg_config"
    complete = prefix / f".complete-{fingerprint(packaged.version, _CONFIGURE)}"
    with locked(prefix):
        if not complete.exists():
            print(f"Building PostgreSQL {packaged.major} with assertions", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            tree = _fetch_source(f"postgresql-{packaged.major}")
            run(["./configure", f"--prefix={prefix}", *_CONFIGURE], cwd=tree)
            run(["make", f"-j{os.cpu_count()}", "install"], cwd=tree)
            for module in ("citext", "hstore", "test_decoding"):
                run(["make", "-C", f"contrib/{module}", "install"], cwd=tree)
            # Assertions change no structure that an output plugin sees.
            shutil.copy(packaged.pkglibdir / "wal2json.so", Installation(pg_config).pkglibdir)
            complete.touch()
    return pg_config


if __name__ == "__main__":
    print(cassert_pg_config(Installation()))
