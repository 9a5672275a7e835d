"""What `make demo` and `make deb` print and install. Stand-ins play apt, pip and Maven."""

import os
import re
import sys
from pathlib import Path

import pytest

from harness.paths import CHECKOUT
from harness.process import run

CHATTER = "a line of the tool's own output"
SETUP = CHECKOUT / "test/setup.sh"


class Machine:
    """A PATH on which no command can change the system, and an empty cache."""

    def __init__(self, directory):
        self.directory = directory
        self.calls = directory / "calls"
        self.calls.touch()
        self.env = {
            "PATH": f"{directory}:{os.environ['PATH']}",
            "PGLSN_KAFKA_CACHE": str(directory / "cache"),
            "PYTHONPATH": str(CHECKOUT / "test"),
        }
        # setup.sh then does all that needs root through sudo, which here only takes note.
        self.script("id", "echo 1000")
        for name in ("sudo", "apt-get", "mvn"):
            self.tool(name)
        self.python()
        self.lacks("nothing")

    def script(self, name, body):
        (self.directory / name).write_text(f"#!/bin/sh\n{body}\n")
        (self.directory / name).chmod(0o755)

    def tool(self, name, fails_at="never"):
        self.script(
            name,
            f"""echo "{name} $*" >>{self.calls}
                case "$*" in
                    tee*) cat; exit ;;
                    mkdir* | chmod* | rm*) exit ;;
                esac
                echo "{CHATTER}"; echo "{CHATTER}" >&2
                case "$*" in *"{fails_at}"*) exit 1 ;; esac""",
        )

    def python(self, **options):
        self.tool("python", **options)
        (programs := self.directory / "cache/venv/bin").mkdir(parents=True, exist_ok=True)
        (self.directory / "python").rename(programs / "python")

    def lacks(self, package):
        self.script("dpkg-query", f'[ "$4" != {package} ] && echo installed')

    def run(self, *command):
        result = run(command, env=self.env, cwd=self.directory, check=False)
        return result.returncode, result.stdout + result.stderr


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_setup_prints_only_its_progress(machine):
    machine.lacks("librdkafka-dev")

    status, output = machine.run(SETUP, "demo")

    assert status == 0, output
    assert re.search(r"apt-get install .* librdkafka-dev\n", machine.calls.read_text())
    assert "pip install" in machine.calls.read_text()
    assert len(output.splitlines()) == 3 and CHATTER not in output, output


@pytest.mark.parametrize("command", ["apt-get update", "apt-get install", "pip install"])
def test_setup_shows_the_output_of_what_failed(machine, command):
    machine.lacks("librdkafka-dev")
    machine.tool("sudo", fails_at=command)
    machine.python(fails_at=command)

    status, output = machine.run(SETUP, "demo")

    assert status == 1
    assert command in output and output.count(CHATTER) == 2, output


def test_the_demo_shows_and_keeps_the_output_of_a_failed_download(machine):
    machine.tool("mvn", fails_at="copy-dependencies")

    status, output = machine.run(sys.executable, CHECKOUT / "test/demo.py", "demo")

    assert status == 1
    assert CHATTER in output and "Traceback" not in output, output
    assert CHATTER in Path(re.search(r"(/\S+maven\.log)", output)[1]).read_text()


def test_make_deb_names_what_is_missing_and_installs_nothing(machine):
    machine.lacks("debhelper")

    status, output = machine.run("make", "-C", CHECKOUT, "deb")

    assert status != 0
    assert "sudo apt-get install --no-install-recommends debhelper\n" in output
    assert machine.calls.read_text() == ""
