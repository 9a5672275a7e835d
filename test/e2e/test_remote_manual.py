"""The manual's recipes for a remote server, as written, by a role that owns nothing there."""

import pytest
from observe import delivered, slot_names, values

from harness.process import SERVER_USER, run
from harness.remote import PASSWORD, ROLE, RemoteRelay, authority
from manual import blocks_of, runs

PAGE = "docs/remote.md"
OUTBOX_EVENT = "INSERT INTO outboxevent VALUES (gen_random_uuid(), %s, 'key', '1')"


@pytest.fixture
def aggregate(topic):
    """A value of aggregatetype, and its topic."""
    return topic, f"outbox.event.{topic}"


@runs("docs/schema-changes.md", "### Replacing a remote outbox")
@runs(PAGE, "## Prepare the server", "## With a host")
@runs(PAGE, "## Routes", "## Backfill and retries", "## Removing it")
def test_the_page_on_a_remote_server(source, make_postgres, kafka, topic, aggregate):
    source.sql(f"REASSIGN OWNED BY {ROLE} TO postgres; DROP OWNED BY {ROLE}; DROP ROLE {ROLE}")
    unset = ["pglsn_kafka." + name for name in ("databases", "tables", "brokers", "decoder")]
    host = make_postgres(dict.fromkeys(["wal_level", "shared_preload_libraries", *unset]))
    ours = {
        ":PASSWORD": f":{PASSWORD}",
        "sudo install -o postgres": f"install -o {SERVER_USER.pw_name}",
        "/etc/postgresql/ca.crt": authority().certificate,
        "/etc/postgresql": host.directory,
        "db.example port=5432": f"{source.host} port={source.port}",
        "localhost:9092": kafka.bootstrap,
    }
    (role,) = blocks_of(PAGE, "## Prepare the server", {"'PASSWORD'": f"'{PASSWORD}'"})
    password_file, settings, start = blocks_of(PAGE, "## With a host", ours)
    relay = RemoteRelay(host, source, topic)
    old = relay.emit(1)
    source.psql(role)
    run(["sh", "-ec", password_file])
    host.append_conf(*settings.splitlines())
    host.restart()
    host.psql(start)
    new = relay.emit(1)
    assert values(delivered(relay, kafka)) == new

    table, route = blocks_of(PAGE, "## Routes")
    source.psql(table)
    host.psql(route)
    source.sql(OUTBOX_EVENT, aggregate[:1])
    assert [record.key for record in delivered(relay, kafka, aggregate[1])] == [b"key"]

    host.psql(*blocks_of(PAGE, "## Backfill and retries", {"2026": "2020"}))
    assert values(delivered(relay, kafka)) == new + old + new

    source.psql(*blocks_of("docs/schema-changes.md", "### Replacing a remote outbox"))
    newest = relay.emit(1)
    assert values(delivered(relay, kafka)) == new + old + new + newest

    host.psql(*blocks_of(PAGE, "## Removing it"))
    assert slot_names(source) == []


@runs("docs/from-debezium.md", "## On a managed service")
def test_taking_over_from_debezium_on_a_managed_service(source, make_host, kafka, aggregate):
    source.psql(blocks_of(PAGE, "## Routes")[0].splitlines()[1])
    source.sql("CREATE PUBLICATION dbz_publication FOR ALL TABLES")
    source.sql("SELECT pg_create_logical_replication_slot('debezium', 'pgoutput')")
    source.sql(OUTBOX_EVENT, aggregate[:1])
    settings, start = blocks_of("docs/from-debezium.md", "## On a managed service")
    relay = make_host(source, {"pglsn_kafka.tables": None})
    relay.server.append_conf(*settings.splitlines())
    relay.server.restart()
    relay.server.psql(start)

    (record,) = delivered(relay, kafka, aggregate[1])
    assert (record.key, record.value, list(record.headers)) == (b"key", b"1", ["pglsn-id", "id"])


def test_a_renamed_payload_column_is_not_said_to_be_replaced(remote, kafka, topic):
    remote.source.sql("ALTER TABLE queue.events DROP id")
    remote.flush()
    remote.source.sql("ALTER TABLE queue.events RENAME payload TO body")
    remote.source.sql("INSERT INTO queue.events (topic, body) VALUES (%s, '1')", [topic])
    remote.wait_state("blocked", 'has no column "payload"')
    remote.server.wait_log("its next row blocks the relay")
    remote.sql("SELECT pglsn_kafka.add_remote_route('queue.events', payload_column => 'body')")

    assert values(delivered(remote, kafka)) == [b"1"]
    assert "is relayed from now on" not in remote.server.log()
