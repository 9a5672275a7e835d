"""Upgrades with what release 0.2.0 first stored: retention, and the command's state."""

from contextlib import ExitStack

from harness import Postgres, Relay, wait_until
from harness.command import Command, listener_variables
from harness.remote import ROLE, make_remote, plain_stage

from .deployment import VERSION, Deployment
from .scenarios import Scenarios

SCENARIOS = Scenarios("0.2.0")
SECTOR = 512  # where a position file's appendix begins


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
def retention_over_an_unsent_row(site: Deployment) -> None:
    """The list loses a table that has retention and a backlog, while the old relay is paused."""
    site.relay.sql("SELECT pglsn_kafka.set_retention('queue.events', '0')")
    site.relay.flush()
    site.relay.pause()
    site.relay.emit(3)
    site.relay.set(tables="")

    site.upgrade()

    site.relay.flush()
    wait_until(lambda: retention_state(site, "queue.events") == "stopped", 30, "the stop")
    assert len(site.relay.sql("TABLE queue.events")) == 3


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


def commands(
    site: Deployment, source: Postgres, cleanup: ExitStack, **more: object
) -> tuple[Command, Command]:
    """That of the old release and the new one, with one state folder."""
    is_wal2json = site.relay.value("SHOW pglsn_kafka.decoder") == "wal2json"
    variables = {
        **listener_variables(source, site.kafka.bootstrap, "outbox"),
        "PGLSN_DECODER": "wal2json" if is_wal2json else "pgoutput",
        "PGLSN_DELIVERY": site.relay.value("SHOW pglsn_kafka.delivery"),
        **more,
    }
    old, new = (Command.of(stage, variables) for stage in (site.versions.old, site.versions.new))
    for command in (old, new):
        cleanup.callback(command.destroy)
        command.variables["PGLSN_STATE_DIR"] = old.directory / "state"
    return old, new


@SCENARIOS.add("at_least_once", "exactly_once")
def state_folder(site: Deployment) -> None:
    """The command has a route, a dead letter, a queued event and a backlog."""
    with ExitStack() as cleanup:
        source = make_remote(plain_stage())
        cleanup.callback(source.destroy)
        source.sql(f"""
            SET ROLE {ROLE};
            CREATE TABLE queue.orders (id int, body text);
            CREATE TABLE queue.private (topic text, payload text);
            CREATE PUBLICATION outbox FOR TABLE queue.events, queue.orders, queue.private
                WITH (publish = 'insert', publish_via_partition_root = true)""")
        writer = Relay(source, topic=site.topic)

        def order(number: int) -> None:
            source.sql("INSERT INTO queue.orders VALUES (%s, 'order')", [number])
            site.expect("order", str(number))

        old, new = commands(site, source, cleanup)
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
        source.sql("INSERT INTO queue.private VALUES (%s, 'never relayed')", [site.topic])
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


@SCENARIOS.add("at_least_once")
def state_folder_without_a_list(site: Deployment) -> None:
    """The old command took every table. The new one exits until told so, and loses nothing."""
    with ExitStack() as cleanup:
        source = make_remote(plain_stage())
        cleanup.callback(source.destroy)
        source.sql("CREATE PUBLICATION outbox FOR ALL TABLES WITH (publish = 'insert')")
        old, new = commands(site, source, cleanup, PGLSN_TABLE_NAMES=None)
        writer = Relay(source, topic=site.topic)
        old.start()
        site.owed[None] += writer.emit(3)
        old.flush()
        assert old.stop() == 0
        site.owed[None] += writer.emit(3)

        assert new.start(wait=False).wait() == 1
        assert "PGLSN_TABLE_NAMES" in new.log()
        new.variables["PGLSN_TABLE_NAMES"] = "*.*"
        new.start().flush()
        assert new.stop() == 0
    site.check_delivery()
