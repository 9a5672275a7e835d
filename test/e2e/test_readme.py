"""The README's recipe, from its own text, on a server that wants a password of everyone."""

import re

import pytest
from observe import values_in

from harness.paths import CHECKOUT
from harness.process import SERVER_USER, run

PASSWORD = "correct horse"


class Recipe:
    """The section's blocks, with this test's broker, topic, password, directory and server user."""

    def __init__(self, server, kafka, topic):
        self.server = server
        section = (CHECKOUT / "README.md").read_text().split("\n## Install on your server\n")[1]
        section = section.split("\n## ")[0]
        for theirs, ours in {
            "localhost:9092": kafka.bootstrap,
            "demo_topic": topic,
            "PASSWORD": PASSWORD,
            "/etc/postgresql": str(server.directory),
            "sudo install -o postgres": f"install -o {SERVER_USER.pw_name}",
        }.items():
            assert theirs in section
            section = section.replace(theirs, ours)
        blocks = re.findall(r"^```\w+\n(.*?)^```", section, re.M | re.S)
        _install, self.settings, self.first_event, self.diagnosis = blocks[:4]
        self.password_file, self.conninfo = blocks[4:]

    def restart(self, *more, native=True):
        lines = [line for line in self.settings.splitlines() if native or ".decoder" not in line]
        self.server.append_conf(*lines, *more)
        self.server.restart()

    def psql(self, script):
        command = [self.server.stage.bindir / "psql", "-XAtq", "-vON_ERROR_STOP=1"]
        env = {**self.server.client_env(), "PGPASSWORD": PASSWORD}
        return run(command, env=env, stdin=script).stdout


@pytest.fixture
def recipe(make_postgres, kafka, topic):
    ours = ("databases", "tables", "brokers", "decoder")
    unset = ["shared_preload_libraries", *(f"pglsn_kafka.{name}" for name in ours)]
    server = make_postgres(dict.fromkeys(unset))
    server.sql(f"ALTER ROLE postgres PASSWORD '{PASSWORD}'")
    server.write_file(
        "data/pg_hba.conf", "local all all scram-sha-256\nhost all all 127.0.0.1/32 scram-sha-256\n"
    )
    return Recipe(server, kafka, topic)


@pytest.mark.parametrize("native", [True, pytest.param(False, marks=pytest.mark.both_decoders)])
def test_the_recipe_works_where_passwords_are_wanted(recipe, kafka, topic, native):
    if native:
        recipe.restart()
    else:
        run(["sh", "-ec", recipe.password_file])
        recipe.restart(recipe.conninfo, native=False)

    flushed, stats = recipe.psql(recipe.first_event).splitlines()

    assert flushed == "t"
    assert stats.startswith("streaming|1|")
    assert values_in(kafka, topic) == [b'{"id": "file"}']


def test_without_the_password_file_the_recipe_says_what_is_missing(recipe):
    recipe.restart(native=False)
    recipe.server.wait_log("authentication of the replication connection was refused")
    recipe.psql("CREATE EXTENSION pglsn_kafka")

    assert "passfile" in recipe.psql(recipe.diagnosis)
