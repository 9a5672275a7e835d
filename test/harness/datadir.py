"""Fresh data directories, as copies of a cached one.

A cluster has over a thousand files, and a test changes few of them. So a directory that was used is
made equal to its template again, and goes to the next server.
"""

import functools
import os
import shutil
import stat
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from .install import Stage
from .paths import fingerprint, locked, public_dir, scratch_dir
from .process import give_to_server, run

DATABASE = "shop"

_spares: defaultdict[Path, list[Path]] = defaultdict(list)  # by template


def find_template(stage: Stage, initdb_args: Sequence[str]) -> Path:
    """A cached data directory to copy. Its copies share one system identifier."""
    installation = stage.installation
    key = fingerprint(installation.version, installation.bindir, list(initdb_args))
    template = public_dir() / "initdb" / f"pg{installation.major}-{key}"
    with locked(template):
        if not template.exists():
            data = give_to_server(scratch_dir("initdb")) / "data"
            options = ["-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync"]
            run([stage.bindir / "initdb", *options, *initdb_args, data], as_server=True)
            single_user: list[str | Path] = [stage.bindir / "postgres", "--single", "-F"]
            single_user += ["-D", data, "postgres"]
            run(single_user, stdin=f"CREATE DATABASE {DATABASE}\n", as_server=True)
            data.rename(template)
    return template


def copy_template(template: Path, data: Path) -> None:
    try:
        spare = _spares[template].pop()
    except IndexError:
        run(["cp", "-a", template, data])
    else:
        spare.rename(data)
        spare.parent.rmdir()


def recycle(template: Path, data: Path) -> None:
    """Take a data directory for a later copy_template(), unless a process may still write to it."""
    if data.is_dir() and not (data / "postmaster.pid").exists():
        spare = data.rename(scratch_dir("spare") / "data")
        _restore(str(template), str(spare))
        _spares[template].append(spare)


def _restore(template: str, copy: str) -> None:
    """Undo what was done to a copy. A file that was written to has lost the template's mtime."""
    wanted, found = _template_entries(template), _entries(copy)
    shutil.copymode(template, copy)
    for name, state in found.items():
        if state != wanted.get(name):
            remove = shutil.rmtree if stat.S_ISDIR(state[0]) else os.unlink
            remove(f"{copy}/{name}")
    for name, state in wanted.items():
        is_directory = stat.S_ISDIR(state[0])
        if state != found.get(name):
            if is_directory:
                os.mkdir(f"{copy}/{name}")
            else:
                shutil.copy2(f"{template}/{name}", f"{copy}/{name}")
            give_to_server(Path(copy, name))
        if is_directory:
            _restore(f"{template}/{name}", f"{copy}/{name}")


def _entries(directory: str) -> dict[str, tuple[int, ...]]:
    """By name, the mode and then whatever else tells a changed entry from the original."""
    entries = {}
    for entry in os.scandir(directory):
        status = entry.stat(follow_symlinks=False)
        content = (status.st_size, status.st_mtime_ns, status.st_nlink)
        is_directory = stat.S_ISDIR(status.st_mode)
        entries[entry.name] = (status.st_mode, status.st_uid, *(() if is_directory else content))
    return entries


_template_entries = functools.cache(_entries)
