"""Java libraries from Maven Central, cached."""

import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from .paths import cache_dir, fingerprint, locked
from .process import CommandError, run

_COPY_DEPENDENCIES = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"


def resolve_pom(name: str, pom: str) -> Path:
    """Return a directory of the jars that the text of a pom needs at run time."""
    directory = cache_dir() / "maven" / f"{name}-{fingerprint(pom)}"
    jars = directory / "lib"
    with locked(directory):
        if not jars.exists():
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            (directory / "pom.xml").write_text(pom)
            _download(name, directory)
            (directory / "target/dependency").rename(jars)
    return jars


def resolve_artifacts(name: str, artifacts: Sequence[str]) -> Path:
    """Like resolve_pom(), for a list of group:artifact:version."""
    entry = "<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>"
    dependencies = "".join(
        f"<dependency>{entry.format(*artifact.split(':'))}</dependency>" for artifact in artifacts
    )
    return resolve_pom(
        name,
        f"<project><modelVersion>4.0.0</modelVersion>{entry.format('pglsn_kafka', name, 0)}"
        f"<dependencies>{dependencies}</dependencies></project>",
    )


def classpath(*jar_directories: Path) -> str:
    return ":".join(f"{directory}/*" for directory in jar_directories)


def _download(name: str, directory: Path) -> None:
    print(f"Downloading {name} with Maven, once", file=sys.stderr, flush=True)
    command = ["mvn", "--batch-mode", _COPY_DEPENDENCIES, "-DincludeScope=runtime"]
    maven = run(command, cwd=directory, check=False)
    if maven.returncode != 0:
        log = directory / "maven.log"
        log.write_text(output := maven.stdout + maven.stderr)
        ending = "\n".join(output.splitlines()[-15:])
        raise CommandError(f"Maven could not fetch {name}. The end of {log}:\n{ending}")
