"""Upgrades from release 0.1.0 alone: its secret, and what its library does on later schemas."""

from contextlib import suppress

import psycopg

from harness import wait_until

from .deployment import Deployment
from .forgery import Forger
from .scenarios import Scenarios

SCENARIOS = Scenarios("0.1.0")


@SCENARIOS.add("at_least_once")
def old_secret(site: Deployment) -> None:
    """The same forgery is delivered if written before the update, and ignored after it."""
    forger = Forger(site)
    site.expect(forger.write("forged on the old library"))
    site.check_delivery()
    site.upgrade_paused()
    site.expect(forger.write("forged on the old schema"))

    with site.relay.connect(autocommit=False) as session:
        session.execute("SELECT pg_current_xact_id()")
        site.relay.resume()
        forger.write_in(session, "forged in a transaction that is older than the update")
    forger.write("forged after the update")
    site.write("genuine")
    site.check_delivery()
    site.server.restart()
    forger.write("forged after a restart")
    site.write("genuine")
    site.check_delivery()

    site.fail_over(site.server.make_standby(sync_slots=False))
    site.relay.wait_state("blocked", "reset_slot()")
    site.relay.sql("SELECT pglsn_kafka.reset_slot()")
    forger.write("forged after a promotion")
    site.write("genuine")
    site.check_delivery()


@SCENARIOS.add("at_least_once")
def way_back_with_view(site: Deployment) -> None:
    """The old library reads the records of a materialized view; the new one reads its copies."""
    site.relay.set(tables="queue.*")
    site.upgrade_paused()
    site.relay.sql("CREATE MATERIALIZED VIEW queue.recent AS TABLE queue.events")
    site.write("backlog")

    site.restart_on(site.versions.old)
    site.relay.resume()
    site.check_delivery()
    assert site.relay.sql("SELECT 1 FROM pglsn_kafka.source_history WHERE description ? 'view'")
    site.relay.sql("""
        DROP MATERIALIZED VIEW queue.recent;
        CREATE TABLE queue.recent (topic text, payload text)""")

    site.upgrade()
    payload = site.payload("under the view's name")
    site.relay.sql("INSERT INTO queue.recent VALUES (%s, %s)", [site.topic, payload])
    site.expect(payload)
    site.check_delivery()


@SCENARIOS.add("at_least_once")
def send_on_old_library(site: Deployment) -> None:
    """After the update the old library delivers nothing, and what it accepts is still owed."""
    letter = site.payload("dead letter")
    site.relay.insert(letter, "not a topic")
    site.write("old schema")
    site.check_delivery()
    site.relay.sql("UPDATE pglsn_kafka.dead_letters SET topic = %s", [site.topic])
    site.upgrade()
    site.check_delivery()
    delivered = site.in_kafka()

    site.restart_on(site.versions.old)
    site.owed[None] += site.relay.emit(3)
    with site.relay.connect() as session:
        with suppress(psycopg.DatabaseError):
            site.expect(site.send_in(session, "old library on the new schema"))
        with suppress(psycopg.DatabaseError):
            session.execute("SELECT pglsn_kafka.backfill('queue.events', 'id = 2')")
            site.expect('{"n": 1}')
        with suppress(psycopg.DatabaseError):
            session.execute("SELECT pglsn_kafka.retry_dead_letters()")
            site.expect(letter)
    # The old library cannot fill the new stats view.
    blocked = """SELECT pglsn_kafka.metrics() ~ 'state="blocked"} 1'"""
    wait_until(lambda: site.relay.value(blocked), 30, "the old library to block")
    assert site.in_kafka() == delivered

    site.restart_on(site.versions.new)
    site.check_delivery()
