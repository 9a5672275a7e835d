"""Checks the includes of src/: `python -m layout [directory]` prints each breach of the rules."""

import re
import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# A folder includes only itself and those before it. The files at the top of src/ come last.
FOLDERS = (
    "common",
    "sender",
    "command",
    "server",
    "settings",
    "table",
    "catalog",
    "store",
    "worker",
    "retention",
    "format",
    "ddl",
    "decoder",
    "source",
    "route",
    "upstream",
    "relay",
    "snapshot",
    "verify",
    "launcher",
    "metrics",
    "check",
    "api",
    "",
)
PROGRAMS = ("sender", "command")
SERVERLESS = ("common", *PROGRAMS)
COMPAT = "server/compat"

# An implementation of Upstream is private. These alone may include its headers: the place that
# chooses one, and the SQL functions that are about a remote server's own objects.
IMPLEMENTATIONS = {
    "upstream/local/": ("upstream/choice",),
    "upstream/remote/": (
        "upstream/choice",
        "api/control",
        "api/remote_routes",
        "check/check",
        "check/remote",
    ),
}

# Server headers are written in quotes. These are caught in angle brackets as well.
SERVER_HEADER = re.compile(
    r"(postgres\w*|c|fmgr|funcapi|miscadmin|pgstat|pg_config\w*|libpq-fe)\.h"
    r"|(access|catalog|commands|common|datatype|executor|lib|libpq|mb|nodes|parser|port|postgresql"
    r"|postmaster|replication|storage|tcop|utils)/.*"
)
INCLUDE = re.compile(r'^\s*#\s*include\s*(["<])([^">]+)', re.MULTILINE)


@dataclass(frozen=True)
class Include:
    file: str
    header: str  # relative to src/ if it is ours
    ours: bool
    quoted: bool


def folder_of(file: str) -> str:
    return file.partition("/")[0] if "/" in file else ""


def module_of(file: str) -> str:
    return file.rpartition(".")[0]


def includes_of(root: Path, file: str, text: str) -> Iterator[Include]:
    """PostgreSQL has a catalog/ and a common/ too, so a header is ours only if it is there."""
    for mark, name in INCLUDE.findall(text):
        quoted = mark == '"'
        places = [(root / file).parent, root] if quoted else [root]
        paths = [(place / name).resolve() for place in places]
        found = next((path for path in paths if path.is_file() and root in path.parents), None)
        header = found.relative_to(root).as_posix() if found else name
        yield Include(file, header, found is not None, quoted)


def fault_of(include: Include) -> str | None:
    here, there = folder_of(include.file), folder_of(include.header)
    if include.ours:
        if there in PROGRAMS and here != there:
            return f"{there}/ is a program of its own"
        if here in FOLDERS and there in FOLDERS and FOLDERS.index(there) > FOLDERS.index(here):
            return f"{there or 'src'}/ comes after {here}/"
        for folder, users in IMPLEMENTATIONS.items():
            is_user = include.file.startswith(folder) or module_of(include.file) in users
            if include.header.startswith(folder) and not is_user:
                return f"{folder} is reached through upstream/upstream.h and upstream/visit.h"
    elif "rdkafka" in include.header:
        if here != "sender":
            return "only sender/ uses librdkafka"
    elif here == "command" and include.header == "libpq-fe.h":
        return None
    elif here in SERVERLESS and (include.quoted or SERVER_HEADER.fullmatch(include.header)):
        return f"{here}/ uses no server header"
    return None


def shortest_circle(uses: dict[str, set[str]], start: str) -> list[str]:
    """The modules on the way from `start` back to it, or none."""
    paths, seen = deque([[start]]), {start}
    while paths:
        path = paths.popleft()
        for module in sorted(uses.get(path[-1], ())):
            if module == start:
                return path
            if module not in seen:
                seen.add(module)
                paths.append([*path, module])
    return []


def circles(includes: list[Include]) -> Iterator[str]:
    uses: dict[str, set[str]] = {}
    for include in includes:
        user, used = module_of(include.file), module_of(include.header)
        if include.ours and user != used:
            uses.setdefault(user, set()).add(used)
    shown: set[str] = set()
    for module in sorted(uses):
        if module not in shown and (circle := shortest_circle(uses, module)):
            shown.update(circle)
            yield f"a circle of modules: {' -> '.join([*circle, module])}"


def violations(root: Path) -> Iterator[str]:
    root = root.resolve()
    includes: list[Include] = []
    for path in sorted(root.rglob("*.[ch]")):
        file, text = path.relative_to(root).as_posix(), path.read_text()
        if folder_of(file) not in FOLDERS:
            yield f"{file}: its folder has no place in FOLDERS of test/layout.py"
        if "PG_VERSION_NUM" in text and module_of(file) != COMPAT:
            yield f"{file}: PG_VERSION_NUM belongs in {COMPAT}"
        includes += includes_of(root, file, text)
    for include in includes:
        if fault := fault_of(include):
            yield f"{include.file}: includes {include.header}, but {fault}"
    yield from circles(includes)


def main() -> None:
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent.parent / "src"
    if not root.is_dir():
        sys.exit(f"{root} is not a directory")
    if found := list(violations(root)):
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()
