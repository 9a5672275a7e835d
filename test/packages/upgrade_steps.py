"""Upgrade from a release to the work tree, in each of the ways that docs/upgrading.md allows.

Every scenario starts with a relay of the old version on a server of its own, and runs once for each
decoder. What a new feature stores belongs in leftovers.py; a new order of steps is a scenario here.
"""

import argparse
import shutil
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psycopg

from harness import Installation, Kafka, KafkaClient, Relay, Stage, wait_until
from harness.paths import source_dir
from harness.process import CommandError

from .definitions import check_same
from .deployment import PAGE, Deployment, Versions, deploy
from .forgery import Forger
from .leftovers import leave_all
from .manual import recipe
from .source import default_version, export, install

RELEASE = "6435a5424e101378d683917ef477c7565d430eae"  # 0.1.0
SECTOR = 512  # where a position file's appendix begins

Scenario = Callable[[Deployment], None]
SCENARIOS: list[tuple[Scenario, str]] = []


def scenario(*deliveries: str) -> Callable[[Scenario], Scenario]:
    def register(function: Scenario) -> Scenario:
        SCENARIOS.extend((function, delivery) for delivery in deliveries)
        return function

    return register


def leave_backlog(site: Deployment) -> str:
    """Pause and write. Return the payload of a send() in the prepared transaction 'old'."""
    site.write("delivered")
    site.check_delivery()
    site.relay.pause()
    site.write("backlog", rows=1000)
    with site.relay.connect() as session:
        session.execute("BEGIN")
        prepared = site.send_in(session, "prepared")
        session.execute("PREPARE TRANSACTION 'old'")
    site.write("backlog")
    return prepared


def commit_prepared(site: Deployment, payload: str) -> None:
    site.relay.sql("COMMIT PREPARED 'old'")
    site.expect(payload)


def version_check(site: Deployment) -> str:
    ((status, flushed),) = site.relay.sql(recipe(PAGE, "name = 'version'"))
    assert flushed
    return str(status)


def refused_update(site: Deployment) -> str:
    before = site.version()
    result = site.server.psql(recipe(PAGE, "ALTER EXTENSION").replace("5s", "200ms"), check=False)
    assert result.returncode != 0 and site.version() == before, "the update went through"
    return result.stderr


@scenario("at_least_once", "exactly_once")
def step_by_step(site: Deployment) -> None:
    """The new library delivers the old one's backlog on the old schema, and then is updated."""
    use_leftovers = leave_all(site)
    prepared = leave_backlog(site)

    site.restart_on(site.versions.new)
    site.relay.resume()
    site.write("old schema")
    site.check_delivery()
    commit_prepared(site, prepared)
    use_leftovers()
    assert version_check(site) == "warning"

    site.update()
    site.write("new schema")
    use_leftovers()
    assert version_check(site) == "ok"
    waiting = len(site.relay.dead_letters())
    wait_until(lambda: site.relay.stats()["dead_letters_waiting"] == waiting, 30, "the count")
    site.server.restart()
    site.write("restarted")
    use_leftovers()


@scenario("exactly_once")
def unread_backlog(site: Deployment) -> None:
    """The update comes before anything has read the old version's messages."""
    use_leftovers = leave_all(site)
    forger = Forger(site)
    prepared = leave_backlog(site)

    site.restart_on(site.versions.new)
    site.write("old schema")
    site.expect(forger.write("forged before the update"))
    assert "canceling statement due to lock timeout" in refused_update(site)
    assert (None, None, None) in site.relay.sql(recipe(PAGE, "pg_locks"))
    commit_prepared(site, prepared)
    site.update()
    forger.write("forged after the update")
    site.write("new schema")

    assert len(site.in_kafka()[None]) < 1000, "the backlog was read too early"
    site.relay.resume()
    site.check_delivery()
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


@scenario("at_least_once", "exactly_once")
def under_load(site: Deployment) -> None:
    """The relay runs, and sessions and transactions last from before the update until after it."""
    site.restart_on(site.versions.new)
    site.relay.wait_state("streaming")
    waiting = (
        "SELECT 1 FROM pg_stat_activity WHERE query ~ '^ALTER EXT' AND wait_event = 'relation'"
    )

    with (
        ThreadPoolExecutor() as pool,
        writers(site) as wait_for_more,
        site.relay.connect(autocommit=False) as has_sent,
        site.relay.connect(autocommit=False) as has_snapshot,
        site.relay.connect(autocommit=False) as rolled_back,
    ):
        wait_for_more()
        early = site.send_in(has_sent, "holds up the update")
        has_snapshot.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        # The rollback gives up the lock that would make the update wait.
        rolled_back.execute("SAVEPOINT attempt")
        site.send_in(rolled_back, "rolled back")
        rolled_back.execute("ROLLBACK TO attempt")

        update = pool.submit(site.update)
        wait_until(lambda: site.relay.sql(waiting), 30, "the update to wait")
        has_sent.commit()
        site.expect(early)
        update.result()

        for session, label in ((has_snapshot, "old snapshot"), (rolled_back, "second attempt")):
            site.expect(site.send_in(session, label))
            session.commit()
        wait_for_more()
    site.check_delivery()


@scenario("at_least_once")
def old_secret(site: Deployment) -> None:
    """The same forgery is delivered before the update, and ignored after it."""
    forger = Forger(site)
    site.expect(forger.write("forged on the old library"))
    site.check_delivery()
    site.restart_on(site.versions.new)
    site.expect(forger.write("forged on the old schema"))
    site.check_delivery()

    with site.relay.connect(autocommit=False) as session:
        session.execute("SELECT pg_current_xact_id()")
        site.update()
        forger.write_in(session, "forged in a transaction that is older than the update")
    forger.write("forged after the update")
    site.write("genuine")
    site.check_delivery()
    site.server.restart()
    forger.write("forged after a restart")
    site.write("genuine")
    site.check_delivery()


@scenario("exactly_once")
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

    site.restart_on(site.versions.new)
    site.update()
    site.write("new schema")
    site.check_delivery()


@scenario("exactly_once")
def way_back(site: Deployment) -> None:
    """The old files work until the update. After it they deliver nothing, and lose nothing."""
    use_leftovers = leave_all(site)
    site.restart_on(site.versions.new)
    use_leftovers()
    prepared = leave_backlog(site)

    site.restart_on(site.versions.old)
    site.relay.resume()
    commit_prepared(site, prepared)
    use_leftovers()

    site.restart_on(site.versions.new)
    site.update()
    site.check_delivery()
    delivered = site.in_kafka()
    site.restart_on(site.versions.old)
    site.owed[None] += site.relay.emit(3)
    # The old library cannot fill the new stats view.
    blocked = """SELECT pglsn_kafka.metrics() ~ 'state="blocked"} 1'"""
    wait_until(lambda: site.relay.value(blocked), 30, "the old library to block")
    assert site.in_kafka() == delivered

    site.restart_on(site.versions.new)
    use_leftovers()


@scenario("at_least_once")
def way_back_with_appendix(site: Deployment) -> None:
    """The old library reads a position file with an appendix. It repeats what that alone tells."""
    missing = f"{site.topic}-missing"
    site.restart_on(site.versions.new)
    site.relay.set(kafka_options="allow.auto.create.topics=false")
    site.write("before the position")
    site.check_delivery()
    before = list(site.owed[None])
    file = site.server.data / "pglsn_kafka" / str(site.relay.slot()["datoid"])
    waiting = site.relay.emit(2, missing)
    site.write("in the appendix")
    site.kafka.consume(site.topic, len(site.owed[None]))
    site.server.stop()
    assert file.stat().st_size > SECTOR, "the relay left no appendix"

    site.kafka.create_topic(missing)
    site.restart_on(site.versions.old)
    site.owed[None] += site.owed[None][len(before) :]
    site.write("old library")
    site.check_delivery()

    # The old library wrote its position in front of the appendix, which must no longer count.
    site.server.stop()
    assert file.stat().st_size > SECTOR, "the old library made a new file"
    site.restart_on(site.versions.new)
    site.write("new library")
    site.check_delivery()
    assert [record.value for record in site.kafka.read_all(missing)] == waiting


@scenario("at_least_once")
def way_back_with_view(site: Deployment) -> None:
    """The old library reads the records of a materialized view; the new one reads its copies."""
    site.restart_on(site.versions.new)
    site.relay.set(tables="queue.*")
    site.relay.pause()
    site.relay.sql("CREATE MATERIALIZED VIEW queue.recent AS TABLE queue.events")
    site.write("backlog")

    site.restart_on(site.versions.old)
    site.relay.resume()
    site.check_delivery()
    assert site.relay.sql("SELECT 1 FROM pglsn_kafka.source_history WHERE description ? 'view'")
    site.relay.sql("""
        DROP MATERIALIZED VIEW queue.recent;
        CREATE TABLE queue.recent (topic text, payload text)""")

    site.restart_on(site.versions.new)
    payload = site.payload("under the view's name")
    site.relay.sql("INSERT INTO queue.recent VALUES (%s, %s)", [site.topic, payload])
    site.expect(payload)
    site.check_delivery()


@scenario("at_least_once")
def send_on_old_library(site: Deployment) -> None:
    """After the update the old library may refuse an event, but what it accepts is owed."""
    letter = site.payload("dead letter")
    site.relay.insert(letter, "not a topic")
    site.write("old schema")
    site.check_delivery()
    site.relay.sql("UPDATE pglsn_kafka.dead_letters SET topic = %s", [site.topic])
    site.restart_on(site.versions.new)
    site.update()
    site.check_delivery()

    site.restart_on(site.versions.old)
    with site.relay.connect() as session:
        with suppress(psycopg.DatabaseError):
            site.expect(site.send_in(session, "old library on the new schema"))
        with suppress(psycopg.DatabaseError):
            session.execute("SELECT pglsn_kafka.backfill('queue.events', 'id = 2')")
            site.expect('{"n": 1}')
        with suppress(psycopg.DatabaseError):
            session.execute("SELECT pglsn_kafka.retry_dead_letters()")
            site.expect(letter)

    site.restart_on(site.versions.new)
    site.check_delivery()


@scenario("exactly_once")
def standby_first(site: Deployment) -> None:
    """A standby gets the new files, follows the old primary and its update, and is promoted."""
    site.relay.sql("CREATE PUBLICATION everything FOR ALL TABLES")
    forger = Forger(site)
    standby = site.server.make_standby(sync_slots=False)
    site.restart_on(site.versions.new, standby)
    site.write("old primary")
    site.check_delivery()
    standby.wait_replay(site.server)
    Relay(standby).wait_state("waiting")

    site.restart_on(site.versions.new)
    site.update()
    site.write("updated primary")
    site.check_delivery()

    site.fail_over(standby)
    site.relay.wait_state("blocked", "reset_slot()")
    site.relay.sql("SELECT pglsn_kafka.reset_slot()")
    forger.write("forged after the promotion")
    site.write("promoted")
    site.check_delivery()


@scenario("at_least_once")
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
    put_in_place(new)

    assert "the loaded pglsn_kafka library is older" in refused_update(site)
    site.write("old library")
    site.check_delivery()

    site.server.restart()
    site.update()
    site.write("new schema")
    site.check_delivery()


@scenario("at_least_once")
def same_as_new(site: Deployment) -> None:
    """The update clears the schema of other roles, and gives what CREATE EXTENSION does."""
    site.relay.sql("""
        CREATE ROLE app;
        GRANT CREATE ON SCHEMA pglsn_kafka TO app, PUBLIC;
        SET ROLE app;
        CREATE FUNCTION pglsn_kafka.my_function() RETURNS int RETURN 1""")
    site.restart_on(site.versions.new)
    assert "my_function" in refused_update(site)
    site.relay.sql(recipe(PAGE, "SET SCHEMA"))

    site.update()

    check_same(site.relay, Relay(site.server, "fresh").create())


@scenario("at_least_once")
def default_privileges(site: Deployment) -> None:
    """Neither PUBLIC nor a role with default privileges may call the update's new functions."""
    site.relay.sql("""
        CREATE ROLE anybody;
        CREATE ROLE everywhere;
        CREATE ROLE in_schema;
        ALTER DEFAULT PRIVILEGES GRANT EXECUTE ON FUNCTIONS TO everywhere WITH GRANT OPTION;
        ALTER DEFAULT PRIVILEGES IN SCHEMA pglsn_kafka
            GRANT EXECUTE ON FUNCTIONS TO in_schema, PUBLIC""")
    site.restart_on(site.versions.new)

    site.update()

    allowed = "SELECT has_function_privilege(%s::name, %s, 'EXECUTE')"
    for role in ("public", "anybody", "everywhere", "in_schema"):
        for function in (
            "pglsn_kafka.skip_topic(text)",
            "pglsn_kafka.switch_decoder(text)",
            "pglsn_kafka.set_retention(regclass, interval, name)",
            "pglsn_kafka.set_format(regclass, text, text)",
        ):
            assert not site.relay.value(allowed, [role, function]), f"{role} may call {function}"


@scenario("at_least_once")
def dump_after_update(site: Deployment) -> None:
    """A dump of an updated database restores the grants and views made on the old version."""
    leave_all(site)
    site.relay.sql("CREATE VIEW my_states AS SELECT state FROM pglsn_kafka.read_stats()")
    site.restart_on(site.versions.new)
    site.update()

    site.server.create_database("copy")
    site.server.psql(site.server.pg_dump(), database="copy")

    check_same(site.relay, Relay(site.server, "copy"))


def run_scenarios(versions: Versions, kafka: KafkaClient, only: list[str] | None) -> int:
    """Return how many failed."""
    decoders = ["wal2json", "native"] if versions.new.installation.has_wal2json else ["native"]
    failures = 0
    for function, delivery in SCENARIOS:
        for decoder in decoders if not only or function.__name__ in only else []:
            started, outcome = time.monotonic(), "ok"
            try:
                with deploy(versions, kafka, decoder, delivery) as site:
                    function(site)
            except Exception:
                traceback.print_exc(file=sys.stdout)
                failures, outcome = failures + 1, "FAILED"
            seconds = time.monotonic() - started
            print(f"{outcome}: {function.__name__}, {decoder}, {delivery} ({seconds:.0f} s)")
            sys.stdout.flush()
    return failures


def main() -> None:
    names = sorted({function.__name__ for function, _ in SCENARIOS})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", nargs="?", default=RELEASE)
    parser.add_argument("--only", action="append", choices=names, help="run this scenario")
    arguments = parser.parse_args()
    old_source = export(arguments.commit)
    old_version, new_version = default_version(old_source), default_version(source_dir())
    if old_version == new_version:
        sys.exit(f"{arguments.commit} is version {new_version} too; start from an earlier release")

    installation = Installation()
    versions = Versions(install(installation, old_source), installation.stage(), new_version)
    with Kafka() as kafka:
        failures = run_scenarios(versions, kafka, arguments.only)
    if failures:
        sys.exit(f"{failures} upgrades from {old_version} to {new_version} failed")
    print(f"ok: from {old_version} ({arguments.commit}) to {new_version}")


if __name__ == "__main__":
    try:
        main()
    except CommandError as error:
        sys.exit(str(error))
