"""A new user's first steps, from the manual's own text, on a server that wants passwords."""

import json

import pytest
from observe import values_in

from harness.command import Command
from harness.process import SERVER_USER, run
from manual import block_of, blocks_of

INSTALL = "docs/install.md"
REMOTE = "docs/remote.md"
PASSWORD = "correct horse"
EVENT = b'{"id": "file"}'
FLUSH = "SELECT pglsn_kafka.flush()"


class User:
    """Pastes blocks, with this test's broker, topic and password."""

    def __init__(self, server, kafka, topic):
        self.server, self.kafka, self.topic = server, kafka, topic

    def restart(self, settings, *more, native=True):
        lines = settings.replace("localhost:9092", self.kafka.bootstrap).splitlines()
        self.server.append_conf(
            *(line for line in lines if native or ".decoder" not in line), *more
        )
        self.server.restart()

    def psql(self, script):
        command = [self.server.stage.bindir / "psql", "-XAtq", "-vON_ERROR_STOP=1"]
        env = {**self.server.client_env(), "PGPASSWORD": PASSWORD}
        return run(command, env=env, stdin=script.replace("demo_topic", self.topic)).stdout


@pytest.fixture
def user(make_postgres, kafka, topic):
    ours = ("databases", "tables", "brokers", "decoder")
    unset = ["shared_preload_libraries", *(f"pglsn_kafka.{name}" for name in ours)]
    server = make_postgres(dict.fromkeys(unset))
    server.sql(f"ALTER ROLE postgres PASSWORD '{PASSWORD}'")
    server.write_file(
        "data/pg_hba.conf", "local all all scram-sha-256\nhost all all 127.0.0.1/32 scram-sha-256\n"
    )
    server.restart()
    return User(server, kafka, topic)


def test_the_first_event_of_the_readme(user, kafka, topic):
    settings, first_event = blocks_of("README.md", "## A first event")
    user.restart(settings)

    assert user.psql(first_event).split() == ["t"]
    assert values_in(kafka, topic) == [EVENT]
    assert user.psql("SELECT * FROM pglsn_kafka.check() WHERE status <> 'ok'") == ""


@pytest.mark.parametrize("native", [True, pytest.param(False, marks=pytest.mark.both_decoders)])
def test_inside_the_server(user, kafka, topic, native):
    outbox, settings = blocks_of(INSTALL, "## Set up the server")
    first_event, diagnosis = blocks_of(INSTALL, "## Send an event")
    user.psql(outbox)
    if native:
        user.restart(settings)
    else:
        ours = {
            "PASSWORD": PASSWORD,
            "/etc/postgresql": user.server.directory,
            "sudo install -o postgres": f"install -o {SERVER_USER.pw_name}",
        }
        password_file, conninfo = blocks_of(INSTALL, "## With wal2json", ours)
        run(["sh", "-ec", password_file])
        user.restart(settings, conninfo, native=False)

    assert user.psql(first_event) == "t\n"
    assert values_in(kafka, topic) == [EVENT]
    assert user.psql(diagnosis) == ""

    user.psql(block_of("docs/outbox.md", "## Dead letters", {"'orders'": "'demo_topic'"}))
    assert user.psql(f"{FLUSH}; TABLE pglsn_kafka.dead_letters") == "t\n"
    assert values_in(kafka, topic) == [EVENT, b'{"id": 1}']

    user.psql(f"ALTER DATABASE shop SET pglsn_kafka.topic_prefix = '{topic}'")
    user.psql("SELECT pglsn_kafka.restart()")
    user.psql(block_of("docs/capture.md", "CREATE TABLE purchases"))
    shown = json.loads(block_of("docs/capture.md", '"op": "u"'))
    changes = [json.loads(value) for value in values_in(kafka, f"{topic}.public.purchases")]
    (update,) = (change for change in changes if change["op"] == "u")
    assert (update["before"], update["after"]) == (shown["before"], shown["after"])


@pytest.mark.slow
@pytest.mark.parametrize("routed", [False, True])
def test_beside_the_server(user, stage, kafka, topic, routed):
    ours = {
        "db.example PGLSN_DB_PORT=5432": f"{user.server.host} PGLSN_DB_PORT={user.server.port}",
        "localhost:9092": kafka.bootstrap,
        "/var/tmp": "$TMPDIR",
        "$(pg_config --bindir)": stage.bindir,
    }
    start, flush = blocks_of(REMOTE, "## With the command", ours)
    column = "body" if routed else "payload"
    user.psql(block_of(INSTALL, "CREATE SCHEMA", {"payload": column}))
    user.psql(block_of(REMOTE, "## Prepare the server"))
    command = Command(["bash", "-c", start], stage.server_env())
    try:
        command.start()
        user.psql(
            f"INSERT INTO queue.events (topic, {column}) VALUES ('{topic}', '{EVENT.decode()}')"
        )
        if routed:
            command.wait_log("add_remote_route")
            route = "add_remote_route($$queue.events$$, payload_column => $$body$$)"
            run(["bash", "-c", flush.replace("flush()", route)], env=command.env)
        assert "t" in run(["bash", "-c", flush], env=command.env).stdout.split()
        assert values_in(kafka, topic) == [EVENT]
        assert command.stop() == 0
    finally:
        command.destroy()


def test_without_the_password_file_the_diagnosis_says_what_is_missing(user):
    outbox, settings = blocks_of(INSTALL, "## Set up the server")
    user.psql(outbox)
    user.restart(settings, native=False)
    user.server.wait_log("authentication of the replication connection was refused")
    user.psql("CREATE EXTENSION pglsn_kafka")

    assert "passfile" in user.psql(block_of(INSTALL, "pglsn_kafka.check()"))
