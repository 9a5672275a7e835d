"""Building the extension, and staging it in a private copy of a PostgreSQL installation.

PostgreSQL finds its libraries and extensions relative to its own executable, so a copy of the
binaries with symbolic links to the rest is a whole installation that is ours to change.
"""

import functools
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .paths import cache_dir, fingerprint, locked, scratch_dir, source_dir
from .process import run

_SANITIZER_FLAGS = (
    "-g -O1 -fno-omit-frame-pointer -fsanitize=address,undefined -DUSE_ASSERT_CHECKING"
)
_ASAN_STARTER = "asan_starter.so"
_BUILD_INPUTS = ("Makefile", "*.control", "*.json", "*.md", "sql", "expected", "docs", "test")


class Installation:
    """An installed PostgreSQL and the way to build for it: PG_CONFIG, COPT, SANITIZE, DECODER."""

    def __init__(
        self,
        pg_config: str | Path | None = None,
        sanitize: bool | None = None,
        decoder: str | None = None,
    ) -> None:
        name = pg_config or os.environ.get("PG_CONFIG") or "pg_config"
        if not (found := shutil.which(name)):
            raise RuntimeError(f"{name} not found; run test/setup.sh or set PG_CONFIG")
        self.pg_config = Path(found).absolute()
        self.sanitize = os.environ.get("SANITIZE") == "1" if sanitize is None else sanitize
        lines = run([self.pg_config]).stdout.splitlines()
        self._config = {key: value for key, _, value in (line.partition(" = ") for line in lines)}
        self.version = self._config["VERSION"]
        self.major = int(re.findall(r"\d+", self.version)[0])
        self.bindir = Path(self._config["BINDIR"])
        self.pkglibdir = Path(self._config["PKGLIBDIR"])
        self.sharedir = Path(self._config["SHAREDIR"])
        self.has_wal2json = (self.pkglibdir / "wal2json.so").exists()
        usual = "wal2json" if self.has_wal2json else "native"
        self.decoder = decoder or os.environ.get("DECODER") or usual
        if self.decoder not in ("wal2json", "native"):
            raise RuntimeError(f"DECODER must be wal2json or native, not {self.decoder}")

    @property
    def librdkafka_version(self) -> tuple[int, ...]:
        output = run(["pkg-config", "--modversion", "rdkafka"], env=self._build_env()).stdout
        return tuple(int(number) for number in re.findall(r"\d+", output)[:3])

    def make(self, directory: Path, *arguments: str) -> str:
        """Run the project's Makefile in a directory that build() gave."""
        command: list[str | Path] = ["make", "-s", *self._make_variables, *arguments]
        result = run(command, cwd=directory, env=self._build_env())
        return result.stdout + result.stderr

    @contextmanager
    def build(self, source: Path | None = None) -> Iterator[Path]:
        """Bring the cached build of source up to date, and hold its lock."""
        source = source or source_dir()
        key = fingerprint(source, self.version, self._make_variables, self._build_env())
        directory = cache_dir() / "build" / f"pg{self.major}-{key}"
        with locked(directory):
            _link_sources(source, directory)
            print(self.make(directory, f"-j{os.cpu_count()}", "all"), end="")
            yield directory

    def stage(
        self,
        *,
        wal2json: bool = True,
        extension: bool = True,
        source: Path | None = None,
        replaced: Mapping[str, str] | None = None,
    ) -> "Stage":
        """Make a private installation, which later builds do not change.

        replaced gives other text for some of the source's files.
        """
        root = scratch_dir("stage")
        if extension:
            with self.build(source) as directory:
                if replaced:
                    directory = _copy_with(directory, replaced)
                self.make(directory, "install", f"DESTDIR={root}")
        stage = Stage(self, root)
        shutil.copytree(self.bindir, stage.bindir, ignore=_not_postgres, dirs_exist_ok=True)
        for directory in (self.pkglibdir, self.sharedir):
            _redirect(stage.bindir / "postgres", directory, root)
        (stage.sharedir / "extension").mkdir(parents=True, exist_ok=True)
        hidden = ("pglsn_kafka",) if wal2json else ("pglsn_kafka", "wal2json")
        _link_missing(self.pkglibdir, stage.pkglibdir, hidden)
        _link_missing(self.sharedir, stage.sharedir, hidden)
        if self.sanitize:
            _build_asan_starter(root / _ASAN_STARTER)
        return stage

    @functools.cached_property
    def _make_variables(self) -> list[str]:
        copt = f"{os.environ.get('COPT', '')} {_SANITIZER_FLAGS if self.sanitize else ''}".strip()
        variables = [f"PG_CONFIG={self.pg_config}", "with_llvm=no", f"COPT={copt}"]
        # conda's pg_config names the compiler of the machine that built it, and that one's flags.
        if self.sanitize or not shutil.which(self._config["CC"].split()[0]):
            variables.append("CC=gcc")
            flags = self._config["CFLAGS"].split()
            probe = run(["gcc", *flags, "-fsyntax-only", "-xc", "-"], check=False)
            if probe.returncode != 0:
                known = [flag for flag in flags if not _is_named(flag, probe.stderr)]
                variables.append(f"CFLAGS={' '.join(known)} {copt}")
        return variables

    def _build_env(self) -> dict[str, str]:
        """Prefer a librdkafka that is installed beside PostgreSQL: it is the one that loads."""
        beside = self.pkglibdir / "pkgconfig"
        paths = [str(beside)] if (beside / "rdkafka.pc").exists() else []
        paths += filter(None, [os.environ.get("PKG_CONFIG_PATH")])
        return {"PKG_CONFIG_PATH": ":".join(paths)}


@dataclass(frozen=True)
class Stage:
    """A private installation: the layout of the real one, below root."""

    installation: Installation
    root: Path

    @property
    def bindir(self) -> Path:
        return self.root / self.installation.bindir.relative_to("/")

    @property
    def pkglibdir(self) -> Path:
        return self.root / self.installation.pkglibdir.relative_to("/")

    @property
    def sharedir(self) -> Path:
        return self.root / self.installation.sharedir.relative_to("/")

    def server_env(self) -> dict[str, str]:
        """What a process that loads the extension needs in its environment."""
        if not self.installation.sanitize:
            return {}
        runtime = run(["gcc", "-print-file-name=libasan.so"]).stdout.strip()
        return {
            "LD_PRELOAD": f"{runtime}:{self.root / _ASAN_STARTER}",
            # PostgreSQL frees nothing at exit, and measures its stack by address.
            "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0:abort_on_error=1",
            "UBSAN_OPTIONS": "print_stacktrace=1",
        }


def _copy_with(build: Path, replaced: Mapping[str, str]) -> Path:
    copy = shutil.copytree(build, scratch_dir("build") / "copy", symlinks=True)
    for name, text in replaced.items():
        (copy / name).unlink()
        (copy / name).write_text(text)
    return Path(copy)


def _build_asan_starter(library: Path) -> None:
    """Build a library that starts AddressSanitizer before any other library's constructor runs.

    Otherwise it starts at the first malloc. In Debian's server that is inside gettext, whose lock
    it then corrupts, and the server hangs.
    """
    options = ["-shared", "-fPIC", "-fsanitize=address", "-Wl,-z,initfirst"]
    run(["gcc", *options, "-o", library, "-xc", "-"], stdin="int asan_starter;")


def _is_named(flag: str, errors: str) -> bool:
    return re.search(rf"option .{re.escape(flag)}\W", errors) is not None


def _redirect(executable: Path, directory: Path, root: Path) -> None:
    """Move a directory that is compiled into conda's server below root.

    conda installs a program by overwriting a long placeholder path and padding it with zeros. That
    defeats PostgreSQL's own relocation, but leaves room to do the same again.
    """
    padded = bytes(directory) + bytes(len(bytes(root)) + 1)
    moved = bytes(root) + bytes(directory) + bytes(1)
    content = executable.read_bytes()
    if padded in content:
        executable.write_bytes(content.replace(padded, moved))


def _not_postgres(_directory: str, names: list[str]) -> list[str]:
    """bindir may be shared with other software."""
    ours = ("pg", "postgres", "psql", "initdb", "vacuumdb")  # pg_upgrade runs the last
    return [name for name in names if not name.startswith(ours) or name == "pglsn-kafka"]


def _link_missing(real: Path, staged: Path, hidden: tuple[str, ...]) -> None:
    staged.mkdir(parents=True, exist_ok=True)
    for entry in real.iterdir():
        target = staged / entry.name
        if entry.name.startswith(hidden) or target.is_symlink():
            continue
        if target.is_dir():
            _link_missing(entry, target, hidden)
        elif not target.exists():
            target.symlink_to(entry)


def _link_sources(source: Path, directory: Path) -> None:
    """Fill directory with links to the sources, starting afresh if a header has changed.

    A VPATH build would take any object files that a plain `make` left in the source tree, whatever
    server and flags they were compiled for.
    """
    files = [path for path in source.glob("src/**/*") if path.is_file()]
    files = [path for path in files if path.suffix not in (".o", ".bc", ".d", ".Po")]
    files += [path for pattern in _BUILD_INPUTS for path in source.glob(pattern)]
    shared = [path for path in files if path.suffix == ".h" or path.name == "Makefile"]
    state = fingerprint(sorted(files), sorted((path, path.stat().st_mtime_ns) for path in shared))
    stamp = directory / f".sources-{state}"
    if stamp.exists():
        return
    shutil.rmtree(directory, ignore_errors=True)
    for path in files:
        link = directory / path.relative_to(source)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(path)
    stamp.touch()
