"""Standbys, promotion, and the moves that leave the slot behind: pg_upgrade, dump and restore."""

import pytest
from observe import values_in

from harness import Relay, wait_until
from harness.process import run
from harness.standby import wait_slot_synced

both_deliveries = pytest.mark.parametrize(
    "delivery",
    [
        pytest.param(name, marks=pytest.mark.settings({"pglsn_kafka.delivery": name}))
        for name in ("at_least_once", "exactly_once")
    ],
)


def relay_on(server, original):
    relay = Relay(server, topic=original.topic)
    relay.emitted = original.emitted
    return relay


def guarded_standby(relay):
    """A standby that has the slot, and that the relay never overtakes."""
    standby = relay.server.make_standby()
    relay.server.set(synchronized_standby_slots="standby")
    wait_slot_synced(relay.server, standby, relay.stats()["slot"])
    return standby


def assert_delivered(kafka, topic, sent, delivery):
    records = kafka.read_all(topic)
    if delivery == "at_least_once":
        records = {record.id: record for record in records}.values()
    assert [record.value for record in records] == sent


def assert_recovers(relay, kafka, *, delivered, undelivered, has_slot=False):
    """The relay is blocked until reset_slot(). Without its slot, backfill() makes up the gap."""
    relay.wait_state("blocked", "reset_slot()")
    undelivered = undelivered + relay.emit(5)
    assert not relay.try_flush(1)
    assert values_in(kafka, relay.topic) == delivered

    relay.sql("SELECT pglsn_kafka.reset_slot()")
    if not has_slot:
        query = "SELECT pglsn_kafka.backfill('queue.events', %s)"
        assert relay.value(query, [f"id > {len(delivered)}"]) == len(undelivered)
    later = relay.emit(5)
    relay.flush()
    assert values_in(kafka, relay.topic) == delivered + undelivered + later


def test_a_standby_waits_for_promotion(relay, kafka, topic):
    standby = relay.server.make_standby()
    follower = relay_on(standby, relay)
    follower.wait_state("waiting", "promot")
    sent = relay.emit(10)
    relay.flush()
    standby.wait_replay(relay.server)
    stats = follower.stats()
    assert (stats["state"], stats["events_delivered"], stats["errors"]) == ("waiting", 0, 0)
    assert follower.http("/healthz")[0] == 200
    assert values_in(kafka, topic) == sent


@pytest.mark.min_pg(17)
def test_a_new_slot_is_a_failover_slot(relay):
    assert relay.slot()["failover"]
    relay.sql("SELECT pglsn_kafka.drop_slot()")
    relay.sql("SELECT pglsn_kafka.reset_slot()")
    relay.wait_state("streaming")
    assert relay.slot()["failover"]


@pytest.mark.min_pg(17)
def test_an_adopted_slot_becomes_a_failover_slot(make_postgres, stage):
    server = make_postgres({"pglsn_kafka.slot": "inherited"})
    plugin = {"native": "pglsn_kafka"}.get(stage.installation.decoder, "wal2json")
    with server.connect() as connection:
        connection.execute(
            "SELECT set_config('output_plugin_libraries', %s, false)"
            " FROM pg_settings WHERE name = 'output_plugin_libraries'",
            [plugin],
        )
        connection.execute("SELECT pg_create_logical_replication_slot('inherited', %s)", [plugin])
    slot = Relay(server).create().slot()
    assert (slot["slot_name"], slot["failover"]) == ("inherited", True)


@pytest.mark.min_pg(17)
@both_deliveries
def test_promotion_with_the_slot_loses_nothing(delivery, relay, kafka, topic):
    standby = guarded_standby(relay)
    sent = relay.emit(10)
    relay.flush()
    relay.pause()
    sent += relay.emit(100)
    standby.wait_replay(relay.server)
    relay.server.crash()

    standby.promote()
    promoted = relay_on(standby, relay)
    kafka.consume(topic, len(sent))
    sent += promoted.emit(10)
    promoted.flush()
    assert_delivered(kafka, topic, sent, delivery)
    assert promoted.slot()["failover"]


@pytest.mark.slow
@pytest.mark.min_pg(17)
@pytest.mark.parametrize("is_guarded", [True, False])
def test_a_promotion_makes_captures_stale_unless_the_relay_waited_for_it(relay, is_guarded):
    noted = (
        "SELECT (last_settings::json->>'waits_for_standbys')::bool FROM pglsn_kafka.installation"
    )
    relay.sql("CREATE TABLE orders (id int PRIMARY KEY)")
    relay.sql("SELECT pglsn_kafka.capture('orders', %s, snapshot => false)", [relay.topic])
    standby = guarded_standby(relay)
    if not is_guarded:
        relay.server.set(synchronized_standby_slots="")
    wait_until(lambda: bool(relay.value(noted)) == is_guarded, 30, "the setting to be noted")
    standby.wait_replay(relay.server)
    relay.server.crash()

    standby.promote()
    promoted = relay_on(standby, relay)
    promoted.wait_state("streaming")
    promoted.flush()
    reason = promoted.value("SELECT coalesce(reason, '') FROM pglsn_kafka.capture_stats")
    assert ("was promoted" in reason) != is_guarded


@pytest.mark.min_pg(17)
@both_deliveries
def test_nothing_is_published_that_the_standby_lacks(delivery, relay, kafka, topic):
    standby = guarded_standby(relay)
    sent = relay.emit(10)
    relay.flush()
    standby.stop()
    relay.insert('"lost at failover"')
    assert not relay.try_flush(2)
    relay.server.crash()

    standby.start()
    standby.promote()
    promoted = relay_on(standby, relay)
    sent += promoted.emit(10)
    promoted.flush()
    assert_delivered(kafka, topic, sent, delivery)


@pytest.mark.min_pg(17)
def test_delivery_resumes_when_the_standby_returns(relay, kafka, topic):
    standby = guarded_standby(relay)
    standby.stop()
    sent = relay.emit(10)
    assert not relay.try_flush(1)
    assert values_in(kafka, topic) == []
    standby.start()
    relay.flush()
    assert values_in(kafka, topic) == sent


@pytest.mark.min_pg(17)
@both_deliveries
def test_a_dead_letter_survives_promotion(delivery, relay, kafka, topic):
    standby = guarded_standby(relay)
    bad = relay.emit(1, "a b")
    sent = relay.emit(10)
    relay.flush()
    relay.server.crash()

    standby.promote()
    promoted = relay_on(standby, relay)
    promoted.flush()
    assert [row["payload"] for row in promoted.dead_letters()] == bad
    assert_delivered(kafka, topic, sent, delivery)


@pytest.mark.min_pg(17)
@both_deliveries
def test_switchover_and_back(delivery, relay, kafka, topic):
    first, slot = relay.server, relay.stats()["slot"]
    second = guarded_standby(relay)
    sent = relay.emit(10)
    first.stop()
    second.promote()
    promoted = relay_on(second, relay)
    sent += promoted.emit(10)
    promoted.flush()

    second.sql("SELECT pg_create_physical_replication_slot('standby', true)")
    first.write_file("data/standby.signal", "")
    first.configure(
        {
            "primary_conninfo": second.conninfo("postgres"),
            "primary_slot_name": "standby",
            "hot_standby_feedback": True,
            "wal_receiver_status_interval": 1,
        }
    )
    first.start()
    relay.wait_state("waiting", "promot")
    # PostgreSQL does not synchronise over a slot of the same name.
    first.sql("SELECT pg_drop_replication_slot(%s), pg_drop_replication_slot('standby')", [slot])
    first.set(sync_replication_slots=True, synchronized_standby_slots=None)
    second.set(synchronized_standby_slots="standby")
    wait_slot_synced(second, first, slot)

    sent += promoted.emit(10)
    second.stop()
    first.promote()
    returned = relay_on(first, promoted)
    sent += returned.emit(10)
    returned.flush()
    assert_delivered(kafka, topic, sent, delivery)


@both_deliveries
@pytest.mark.slow
def test_promotion_without_the_slot_blocks(delivery, relay, kafka):
    standby = relay.server.make_standby(sync_slots=False)
    delivered = relay.emit(10)
    relay.flush()
    relay.pause()
    undelivered = relay.emit(100)
    standby.wait_replay(relay.server)
    relay.server.crash()
    standby.promote()
    promoted = relay_on(standby, relay)
    assert_recovers(promoted, kafka, delivered=delivered, undelivered=undelivered)


@both_deliveries
@pytest.mark.slow
def test_pg_upgrade_blocks(delivery, relay, make_postgres, stage, kafka):
    old = relay.server
    delivered = relay.emit(10)
    relay.flush()
    old.stop()
    # Other arguments mean another run of initdb, and so another system identifier.
    new = make_postgres({"pglsn_kafka.databases": ""}, initdb_args=["--no-instructions"])
    new.sql("DROP DATABASE shop", database="postgres")
    # From 17, pg_upgrade carries the slot over, and wants its plugin to be allowed.
    if new.sql(
        "SELECT 1 FROM pg_settings WHERE name = 'output_plugin_libraries'", database="postgres"
    ):
        new.configure({"output_plugin_libraries": "pglsn_kafka, wal2json"})
    new.stop()
    new.configure({"pglsn_kafka.databases": "shop"})

    command = [stage.bindir / "pg_upgrade", *(["--no-sync"] if old.major >= 15 else [])]
    command += ["-U", "postgres", "-b", stage.bindir, "-B", stage.bindir, "-d", old.data]
    command += ["-D", new.data, "-p", str(old.port), "-P", str(new.port)]
    run(command, cwd=new.directory, env=stage.server_env(), as_server=True)
    new.start()
    upgraded = relay_on(new, relay)
    assert_recovers(upgraded, kafka, delivered=delivered, undelivered=[], has_slot=old.major >= 17)


@both_deliveries
@pytest.mark.slow
def test_dump_and_restore_blocks(delivery, relay, make_postgres, kafka):
    delivered = relay.emit(10)
    relay.flush()
    relay.pause()
    undelivered = relay.emit(10)
    new = make_postgres()
    new.psql(relay.server.pg_dump())
    assert_recovers(relay_on(new, relay), kafka, delivered=delivered, undelivered=undelivered)
