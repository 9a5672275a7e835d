"""Install from the Debian package, the PGXN archive and a git URL, and relay an event each time.

The Debian package goes into the real system and is purged afterwards, which takes root or sudo.
"""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import Installation, Kafka, Postgres, Relay, Stage, relay_settings
from harness.paths import CHECKOUT, scratch_dir
from harness.process import CommandError, run

from .source import default_version, install

_AS_ROOT = [] if os.geteuid() == 0 else ["sudo"]
_SENDER = "pglsn_kafka_sender"
_COMMAND = Path("/usr/bin/pglsn-kafka")
_META_KEYS = {"name", "version", "abstract", "maintainer", "license", "provides", "meta-spec"}


def build(installation: Installation, kind: str) -> list[Path]:
    command: list[str | Path] = [Path(__file__).with_name("build.sh"), kind, scratch_dir(kind)]
    output = run(command, env={"PG_CONFIG": str(installation.pg_config)}).stdout
    return [Path(line) for line in output.splitlines()]


def installed_files(installation: Installation) -> list[Path]:
    directories = (installation.pkglibdir, installation.sharedir / "extension")
    return [path for directory in directories for path in directory.glob("pglsn_kafka*")]


@contextmanager
def from_deb(installation: Installation) -> Iterator[Stage]:
    if present := installed_files(installation):
        sys.exit(f"{present[0]} exists, and this test would replace and then remove it.")
    name = f"postgresql-{installation.major}-pglsn-kafka"
    (package,) = (path for path in build(installation, "deb") if path.name.startswith(f"{name}_"))
    depends = run(["dpkg-deb", "--field", package, "Depends"]).stdout
    assert re.search(r"(^|, )librdkafka\d", depends), f"the package depends only on {depends}"
    try:
        run([*_AS_ROOT, "dpkg", "--install", package])
        version = run([_COMMAND, "--version"]).stdout
        assert version.startswith(f"pglsn-kafka {default_version(CHECKOUT)} "), version
        offered = run(["update-alternatives", "--list", _COMMAND.name]).stdout.split()
        assert str(installation.bindir / _COMMAND.name) in offered, offered
        yield Stage(installation, Path("/"))
    finally:
        run([*_AS_ROOT, "dpkg", "--purge", name])
    assert not installed_files(installation), "purging the package left files behind"
    assert _COMMAND.exists() or not _COMMAND.is_symlink(), f"purging the package left {_COMMAND}"


@contextmanager
def from_archive(installation: Installation) -> Iterator[Stage]:
    (archive,) = build(installation, "zip")
    run(["unzip", "-q", archive], cwd=archive.parent)
    source = archive.with_suffix("")
    check_metadata(source)
    yield install(installation, source)


@contextmanager
def from_git(installation: Installation) -> Iterator[Stage]:
    clone = scratch_dir("clone")
    run(["git", "clone", "--quiet", "--depth=1", CHECKOUT.as_uri(), clone])
    yield install(installation, clone)


def check_metadata(source: Path) -> None:
    """META.json has what PGXN requires, and every file names the same version."""
    meta = json.loads((source / "META.json").read_text())
    assert not _META_KEYS - meta.keys(), f"META.json lacks {_META_KEYS - meta.keys()}"
    provided = meta["provides"]["pglsn_kafka"]
    for path in (provided["file"], provided["docfile"], "LICENSE"):
        assert (source / path).is_file(), f"the archive lacks {path}"
    version = default_version(source)
    assert re.fullmatch(r"\d+\.\d+\.\d+", version), f"{version} is not a semantic version"
    changelog = re.findall(r"\((.*)-\d+\)", (source / "debian/changelog").read_text())[0]
    versions = {"META.json": meta["version"], "provides": provided["version"], "debian": changelog}
    assert set(versions.values()) == {version}, f"the control file has {version}, but {versions}"


def check_sender(stage: Stage) -> None:
    """The sender is beside the library, and keeps librdkafka out of the server's processes."""
    sender = stage.pkglibdir / _SENDER
    assert sender.is_file(), f"{sender} was not installed"
    assert sender.stat().st_mode & 0o777 == 0o755, f"{sender} has the wrong mode"
    assert "librdkafka" in run(["ldd", sender]).stdout, "the sender does not link librdkafka"
    linked = run(["ldd", stage.pkglibdir / "pglsn_kafka.so"]).stdout
    assert "librdkafka" not in linked, "the library links librdkafka"


def relay_an_event(stage: Stage, kafka: Kafka, topic: str) -> None:
    with Postgres(stage, relay_settings(stage, kafka.bootstrap)) as server:
        relay = Relay(server, topic=topic).create()
        relay.insert('{"id": "file"}')
        relay.flush()
        values = [record.value for record in kafka.read_all(topic)]
        assert values == [b'{"id": "file"}'], values
        server.stop()
        assert not server.log_problems(), server.log()


def main() -> None:
    installation = Installation()
    with Kafka() as kafka:
        for origin, installer in {"deb": from_deb, "zip": from_archive, "git": from_git}.items():
            with installer(installation) as stage:
                check_sender(stage)
                relay_an_event(stage, kafka, origin)
            print(f"ok: installed from {origin} and relayed an event", flush=True)


if __name__ == "__main__":
    try:
        main()
    except CommandError as error:
        sys.exit(str(error))
