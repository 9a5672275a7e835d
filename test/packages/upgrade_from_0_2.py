"""Upgrades with what release 0.2.0 first stored: captures, retention and the command's state."""

import json
from contextlib import ExitStack
from typing import Any

from harness import Relay, Stage, wait_until
from harness.command import Command, listener_variables
from harness.remote import ROLE, make_remote, plain_stage

from .deployment import VERSION, Deployment
from .scenarios import Scenarios

SCENARIOS = Scenarios("0.2.0")
SECTOR = 512  # where a position file's appendix begins


def rows_in(site: Deployment, topic: str) -> list[dict[str, Any]]:
    """The rows of a consumer that keeps the last record of each key."""
    last = {record.key: record.value for record in site.kafka.read_all(topic)}
    return sorted((json.loads(each)["after"] for each in last.values() if each), key=repr)


@SCENARIOS.add("at_least_once", "exactly_once")
def half_a_snapshot(site: Deployment) -> None:
    """A capture has a backlog of changes, and its snapshot stands at row 15,000 of 30,000."""
    topic = site.kafka.create_topic(f"{site.topic}-accounts")
    site.relay.sql(f"""
        CREATE TABLE accounts (id int PRIMARY KEY, balance int, password text);
        INSERT INTO accounts SELECT n, n, 'hidden' FROM generate_series(1, 30000) n;
        ANALYZE accounts;
        CREATE FUNCTION gate(id int) RETURNS boolean LANGUAGE sql
            RETURN id <> 15000 OR pg_advisory_xact_lock_shared(1) IS NOT NULL;
        SELECT pglsn_kafka.capture('accounts', '{topic}', columns => '{{id,balance}}',
                                   snapshot => false)""")
    with site.relay.connect() as gate:
        gate.execute("SELECT pg_advisory_lock(1)")
        site.relay.sql("SELECT pglsn_kafka.snapshot('accounts', 'gate(id)')")
        wait_until(lambda: site.relay.snapshots()[0]["rows_sent"] > 8000, 60, "half a snapshot")
        site.relay.pause()
    (before,) = site.relay.snapshots()
    assert before["state"] == "running" and before["rows_sent"] < 15000, before
    site.relay.sql("""
        UPDATE accounts SET balance = 0 WHERE id % 1000 = 0;
        DELETE FROM accounts WHERE id % 1000 = 1""")

    site.upgrade()
    site.relay.sql("INSERT INTO accounts VALUES (0, 0, 'hidden')")
    site.relay.wait_snapshots()

    table = site.relay.dicts("SELECT id, balance FROM accounts")
    assert rows_in(site, topic) == sorted(table, key=repr)
    assert len(site.kafka.read_all(topic)) < 30000 + before["rows_sent"], "it began again"


def retention_state(site: Deployment, table: str) -> str:
    query = "SELECT state FROM pglsn_kafka.retention_stats WHERE source = %s::regclass"
    return str(site.relay.value(query, [table]))


@SCENARIOS.add("at_least_once")
def retention(site: Deployment) -> None:
    """One retention goes on with its backlog, and one that was stopped stays so."""
    site.relay.sql(f"""
        CREATE TABLE stopped (payload text);
        SELECT pglsn_kafka.add_route('stopped', '{site.topic}');
        SELECT pglsn_kafka.set_retention('stopped', '0');
        SELECT pglsn_kafka.set_retention('queue.events', '0');
        SELECT pglsn_kafka.drop_route('stopped');
        INSERT INTO stopped VALUES ('never sent');
        SELECT pglsn_kafka.add_route('stopped', '{site.topic}')""")
    site.write("delivered")
    wait_until(lambda: not site.relay.sql("TABLE queue.events"), 30, "the old retention")
    site.relay.pause()
    site.write("backlog", rows=1000)

    site.upgrade()
    site.write("new schema")

    site.check_delivery()
    wait_until(lambda: not site.relay.sql("TABLE queue.events"), 30, "the new retention")
    assert retention_state(site, "stopped") == "stopped"
    assert site.relay.sql("TABLE stopped") == [("never sent",)]


@SCENARIOS.add("at_least_once")
def waiting_topic(site: Deployment) -> None:
    """The old relay stops while a topic waits, and notes later deliveries in an appendix."""
    missing = f"{site.topic}-missing"
    site.relay.set(kafka_options="allow.auto.create.topics=false")
    site.write("before the position")
    site.check_delivery()
    file = site.server.data / "pglsn_kafka" / str(site.relay.slot()["datoid"])
    waiting = site.relay.emit(2, missing)
    site.write("in the appendix")
    site.kafka.consume(site.topic, len(site.owed[None]))
    site.server.stop()
    assert file.stat().st_size > SECTOR, "the relay left no appendix"

    site.kafka.create_topic(missing)
    site.upgrade()
    site.write("new library")

    site.check_delivery()
    assert [record.value for record in site.kafka.read_all(missing)] == waiting


@SCENARIOS.add("at_least_once", "exactly_once")
def state_folder(site: Deployment) -> None:
    """The command has a route, a dead letter, a queued event and a backlog."""
    decoder, delivery = (
        site.relay.value(f"SHOW pglsn_kafka.{name}") for name in ("decoder", "delivery")
    )
    with ExitStack() as cleanup:
        source = make_remote(plain_stage())
        cleanup.callback(source.destroy)
        source.sql(f"""
            SET ROLE {ROLE};
            CREATE TABLE queue.orders (id int, body text);
            CREATE PUBLICATION outbox FOR TABLE queue.events, queue.orders
                WITH (publish = 'insert', publish_via_partition_root = true)""")
        writer = Relay(source, topic=site.topic)
        variables = {
            **listener_variables(source, site.kafka.bootstrap, "outbox"),
            "PGLSN_DECODER": "wal2json" if decoder == "wal2json" else "pgoutput",
            "PGLSN_DELIVERY": delivery,
        }

        def order(number: int) -> None:
            source.sql("INSERT INTO queue.orders VALUES (%s, 'order')", [number])
            site.expect("order", str(number))

        def command(stage: Stage) -> Command:
            made = Command.of(stage, variables)
            cleanup.callback(made.destroy)
            return made

        old, new = command(site.versions.old), command(site.versions.new)
        state = old.directory / "state"
        old.variables["PGLSN_STATE_DIR"] = new.variables["PGLSN_STATE_DIR"] = state
        old.start().psql(
            f"SELECT pglsn_kafka.add_remote_route('queue.orders', '{site.topic}', 'body', 'id')"
        )
        old.flush()
        site.owed[None] += writer.emit(3)
        writer.insert('"dead letter"', "not a topic")
        order(1)
        old.flush()
        assert old.stop() == 0
        old.variables["PGLSN_ENABLED"] = "off"
        old.start(wait=False).wait_log("pglsn-kafka: paused")
        assert old.psql("SELECT pglsn_kafka.backfill('queue.orders')") == "1"
        site.expect("order", "1")
        assert old.stop() == 0
        site.owed[None] += writer.emit(1000)
        order(2)

        new.start().flush()

        assert new.psql(VERSION) == site.versions.new_version
        new.psql(f"UPDATE pglsn_kafka.dead_letters SET topic = '{site.topic}'")
        assert new.psql("SELECT pglsn_kafka.retry_dead_letters()") == "1"
        site.expect('"dead letter"')
        order(3)
        new.flush()
        assert new.stop() == 0
    site.check_delivery()
