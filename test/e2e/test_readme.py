"""The README's two recipes, from its own text, on a server that wants a password of everyone."""

import pytest
from observe import values_in

from harness.command import Command
from harness.process import SERVER_USER, run
from manual import blocks_of

PASSWORD = "correct horse"
EVENT = b'{"id": "file"}'


class Recipe:
    """The blocks, with this test's servers, topic, password, directory and server user."""

    def __init__(self, server, kafka, topic):
        self.server = server
        ours = {
            "localhost:9092": kafka.bootstrap,
            "demo_topic": topic,
            "HOST=localhost PGLSN_DB_PORT=5432": f"HOST={server.host} PGLSN_DB_PORT={server.port}",
            "/var/tmp": "$TMPDIR",
            "$(pg_config --bindir)": server.stage.bindir,
        }
        blocks = blocks_of("README.md", "## Install", ours)
        _install, self.outbox, self.settings, self.role, self.command = blocks[:5]
        self.first_event, self.diagnosis = blocks[5:]
        ours = {
            "PASSWORD": PASSWORD,
            "/etc/postgresql": server.directory,
            "sudo install -o postgres": f"install -o {SERVER_USER.pw_name}",
        }
        self.password_file, self.conninfo = blocks_of(
            "docs/configuration.md", "### With wal2json", ours
        )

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
    server.restart()
    recipe = Recipe(server, kafka, topic)
    recipe.psql(recipe.outbox)
    return recipe


@pytest.mark.parametrize("native", [True, pytest.param(False, marks=pytest.mark.both_decoders)])
def test_inside_the_server(recipe, kafka, topic, native):
    if native:
        recipe.restart()
    else:
        run(["sh", "-ec", recipe.password_file])
        recipe.restart(recipe.conninfo, native=False)
    recipe.psql("CREATE EXTENSION pglsn_kafka")
    recipe.psql(recipe.first_event)

    assert recipe.psql("SELECT pglsn_kafka.flush()") == "t\n"
    assert values_in(kafka, topic) == [EVENT]
    assert recipe.psql(recipe.diagnosis) == ""


@pytest.mark.slow
def test_beside_the_server(recipe, stage, kafka, topic):
    recipe.psql(recipe.role)
    command = Command(["bash", "-c", recipe.command], stage.server_env())
    try:
        command.start()
        recipe.psql(recipe.first_event)
        assert [record.value for record in kafka.consume(topic, 1)] == [EVENT]
        assert command.stop() == 0
    finally:
        command.destroy()


def test_without_the_password_file_the_recipe_says_what_is_missing(recipe):
    recipe.restart(native=False)
    recipe.server.wait_log("authentication of the replication connection was refused")
    recipe.psql("CREATE EXTENSION pglsn_kafka")

    assert "passfile" in recipe.psql(recipe.diagnosis)
