"""Upgrades that start from any release."""

import shutil
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from harness import Relay, Stage, wait_until
from harness.process import run
from manual import block_of

from .definitions import check_same
from .deployment import PAGE, Deployment
from .leftovers import leave_all
from .scenarios import Scenarios, commit_prepared, leave_backlog, refused_update
from .source import RELEASES

SCENARIOS = Scenarios(*RELEASES)


def version_check(site: Deployment) -> str:
    ((status, _),) = site.relay.sql(block_of(PAGE, "name = 'version'"))
    return str(status)


@SCENARIOS.add("at_least_once", "exactly_once")
def by_itself(site: Deployment) -> None:
    """New files and a restart are all, though the old release left a backlog and holds a lock."""
    use_leftovers = leave_all(site)
    prepared = leave_backlog(site)

    site.upgrade(wait=False)
    site.relay.wait_state("retrying", "a lock of prepared transaction 'old'")
    site.write("old schema")
    assert version_check(site) == "error"
    assert len(site.in_kafka()[None]) < 1000, "the backlog was read on the old schema"

    commit_prepared(site, prepared)
    site.await_update()
    site.write("new schema")
    use_leftovers()
    assert version_check(site) == "ok"
    waiting = len(site.relay.dead_letters())
    wait_until(lambda: site.relay.stats()["dead_letters_waiting"] == waiting, 30, "the count")
    site.server.restart()
    site.write("restarted")
    use_leftovers()


@SCENARIOS.add("exactly_once")
def by_hand(site: Deployment) -> None:
    """A paused relay leaves the update to a person, and then reads the old release's backlog."""
    use_leftovers = leave_all(site)
    prepared = leave_backlog(site)

    site.upgrade_paused()
    site.write("old schema")
    assert "canceling statement due to lock timeout" in refused_update(site)
    commit_prepared(site, prepared)
    site.update_by_hand()
    site.write("new schema")

    site.relay.resume()
    use_leftovers()


@contextmanager
def writers(site: Deployment) -> Iterator[Callable[[], None]]:
    """Sessions that send() without a break. Yields a function that waits for more from each."""
    keys = ["first", "second"]
    stop = threading.Event()

    def write(key: str) -> None:
        with site.relay.connect() as session:
            while not stop.is_set():
                with session.transaction():
                    payloads = [site.send_in(session, "busy", key) for _ in range(2)]
                for payload in payloads:
                    site.expect(payload, key)

    def wait_for_more() -> None:
        goals = {key.encode(): len(site.owed[key.encode()]) + 200 for key in keys}
        wait_until(lambda: all(len(site.owed[key]) > goal for key, goal in goals.items()))

    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(write, key) for key in keys]
        try:
            yield wait_for_more
        finally:
            stop.set()
            for job in jobs:
                job.result()


@SCENARIOS.add("at_least_once", "exactly_once")
def under_load(site: Deployment) -> None:
    """Sessions and transactions last from before the relay's update until after it."""
    site.upgrade_paused()

    with (
        writers(site) as wait_for_more,
        site.relay.connect(autocommit=False) as migration,
        site.relay.connect(autocommit=False) as has_snapshot,
        site.relay.connect(autocommit=False) as rolled_back,
    ):
        wait_for_more()
        migration.execute("CREATE TABLE unrelated ()")
        early = site.send_in(migration, "holds up the update")
        has_snapshot.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        # The rollback gives up the lock that would make the update wait.
        rolled_back.execute("SAVEPOINT attempt")
        site.send_in(rolled_back, "rolled back")
        rolled_back.execute("ROLLBACK TO attempt")

        site.relay.resume(wait=False)
        site.relay.wait_state("retrying", f"process {migration.info.backend_pid} (role postgres)")
        wait_for_more()
        migration.commit()
        site.expect(early)
        site.await_update()

        for session, label in ((has_snapshot, "old snapshot"), (rolled_back, "second attempt")):
            site.expect(site.send_in(session, label))
            session.commit()
        wait_for_more()
    site.check_delivery()


@SCENARIOS.add("at_least_once")
def harmless_migrations(site: Deployment) -> None:
    """Migrations succeed on the old schema, and those that can hide no row do not block."""
    site.relay.set(tables="queue.*")
    site.upgrade_paused()
    site.relay.sql("""
        ALTER TABLE queue.events ADD note text;
        CREATE UNIQUE INDEX by_time ON queue.events (added_at, id);
        DROP INDEX queue.by_time;
        CREATE TABLE queue.later (topic text, payload text)""")
    site.write("migrated")
    site.relay.sql("CREATE MATERIALIZED VIEW queue.copy AS TABLE queue.events")
    payload = site.payload("in a new table")
    site.relay.sql("INSERT INTO queue.later VALUES (%s, %s)", [site.topic, payload])
    site.expect(payload)

    site.relay.resume()
    site.check_delivery()


@SCENARIOS.add("at_least_once")
def harmful_migration(site: Deployment) -> None:
    """A migration that hides rows, and is still open when the relay would update, blocks it."""
    create = "CREATE TABLE orders (body text)"
    site.relay.sql(f"{create}; SELECT pglsn_kafka.add_route('orders', '{site.topic}', 'body')")
    site.upgrade_paused()
    payload = site.payload("in the new table")

    with site.relay.connect(autocommit=False) as migration:
        migration.execute(f"DROP TABLE orders; {create}")
        migration.execute("INSERT INTO orders VALUES (%s)", [payload])
        site.relay.resume(wait=False)
        site.relay.wait_state("retrying", f"process {migration.info.backend_pid}")

    site.relay.wait_state("blocked", "public.orders took a routed name unnoticed")
    site.relay.sql("SELECT pglsn_kafka.reset_slot()")
    site.expect(payload)
    site.check_delivery()


@SCENARIOS.add("exactly_once")
def position_in_kafka(site: Deployment) -> None:
    """The old version crashes when only its position in Kafka tells what it has delivered."""
    site.write("recorded everywhere")
    site.check_delivery()
    database = site.relay.slot()["datoid"]
    names = [f"pglsn_kafka/{database}", f"pg_replslot/{site.relay.stats()['slot']}/state"]
    saved = {name: (site.server.data / name).read_bytes() for name in names}
    site.write("recorded in Kafka alone")
    site.check_delivery()
    site.server.crash()
    for name, content in saved.items():
        site.server.write_file(f"data/{name}", content)

    site.upgrade()
    site.write("new schema")
    site.check_delivery()


@SCENARIOS.add("at_least_once", "exactly_once")
def way_back(site: Deployment) -> None:
    """The old files work for as long as the new relay was paused."""
    use_leftovers = leave_all(site)
    site.upgrade_paused()
    site.write("new library")

    site.restart_on(site.versions.old)
    site.relay.resume()
    use_leftovers()

    site.upgrade()
    use_leftovers()


@SCENARIOS.add("at_least_once")
def copy_after_update(site: Deployment) -> None:
    """The position file of the old release gains its directory, so that a later copy holds."""
    site.upgrade()
    site.write("production")
    site.check_delivery()
    site.server.stop()
    moved = site.server.data.with_name("original")
    site.server.data.rename(moved)
    run(["cp", "-a", moved, site.server.data])

    site.server.start()

    site.relay.wait_state("blocked", "its data directory is a copy")


@SCENARIOS.add("exactly_once")
def standby_first(site: Deployment) -> None:
    """A standby gets the new files, follows the old primary and its update, and is promoted."""
    site.relay.sql("CREATE PUBLICATION everything FOR ALL TABLES")
    standby = site.server.make_standby(sync_slots=False)
    site.restart_on(site.versions.new, standby)
    site.write("old primary")
    site.check_delivery()
    standby.wait_replay(site.server)
    Relay(standby).wait_state("waiting")

    site.upgrade()
    site.write("updated primary")
    site.check_delivery()

    site.fail_over(standby)
    site.relay.wait_state("blocked", "reset_slot()")
    site.relay.sql("SELECT pglsn_kafka.reset_slot()")
    site.write("promoted")
    site.check_delivery()


@SCENARIOS.add("at_least_once")
def switchover(site: Deployment) -> None:
    """The standby has the new files and is promoted, so its relay is the one to update."""
    standby = site.server.make_standby(sync_slots=False)
    site.restart_on(site.versions.new, standby)
    site.write("old primary")
    site.check_delivery()

    site.fail_over(standby)
    site.await_update()
    site.relay.wait_state("blocked", "reset_slot()")
    site.relay.sql("SELECT pglsn_kafka.reset_slot()")
    site.write("promoted")
    site.check_delivery()


@SCENARIOS.add("at_least_once")
def restart_forgotten(site: Deployment) -> None:
    """The new files are installed under a server that goes on running the old library."""
    old, new = site.versions.old, site.versions.new
    stage = new.installation.stage()
    library = stage.pkglibdir / "pglsn_kafka.so"
    sender = stage.pkglibdir / "pglsn_kafka_sender"

    def put_in_place(files: Stage) -> None:
        for path in (library, sender):
            path.unlink(missing_ok=True)
            if (files.pkglibdir / path.name).exists():
                shutil.copy(files.pkglibdir / path.name, path)

    put_in_place(old)
    site.restart_on(stage)
    site.write("old sender")  # which runs on; the old library would refuse a new one
    site.check_delivery()
    put_in_place(new)

    assert "the loaded pglsn_kafka library is older" in refused_update(site)
    site.write("old library")
    site.check_delivery()

    site.server.restart()
    site.await_update()
    site.write("new schema")
    site.check_delivery()


@SCENARIOS.add("at_least_once")
def same_as_new(site: Deployment) -> None:
    """The update gives what CREATE EXTENSION does, whatever privileges are given by default."""
    site.relay.sql("""
        CREATE ROLE everywhere;
        CREATE ROLE in_schema;
        ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO everywhere WITH GRANT OPTION;
        ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO everywhere;
        ALTER DEFAULT PRIVILEGES IN SCHEMA pglsn_kafka
            GRANT EXECUTE ON FUNCTIONS TO in_schema, PUBLIC""")

    site.upgrade()

    check_same(site.relay, Relay(site.server, "fresh").create())


@SCENARIOS.add("at_least_once")
def dump_after_update(site: Deployment) -> None:
    """A dump of an updated database restores the grants and views made on the old version."""
    leave_all(site)
    site.relay.sql("CREATE VIEW my_states AS SELECT state FROM pglsn_kafka.read_stats()")
    site.upgrade()

    site.server.create_database("copy")
    site.server.psql(site.server.pg_dump(), database="copy")

    check_same(site.relay, Relay(site.server, "copy"))
