"""pg_dump and pg_restore by a database's owner who is not a superuser."""

import os

import pytest
from observe import delivered, values

from harness import Relay
from harness.process import CommandError, run
from manual import block_of, runs

PAGE = "docs/high-availability.md"
OWNER = "CREATE ROLE shop_owner LOGIN; ALTER DATABASE shop OWNER TO shop_owner"
DUMPED = ["queue.events", "orders", "pglsn_kafka.dead_letters"]
DUMPED += ["pglsn_kafka.routes", "pglsn_kafka.vacant_routes", "pglsn_kafka.retention"]


@pytest.fixture
def shell(tmp_path):
    """Runs one of the page's shell blocks against a server."""

    def run_block(server, fragment):
        env = {**server.client_env(), "PATH": f"{server.stage.bindir}:{os.environ['PATH']}"}
        return run(
            ["bash", "-eo", "pipefail", "-c", block_of(PAGE, fragment)], env=env, cwd=tmp_path
        )

    return run_block


@pytest.fixture
def original(relay, shell, topic):
    """A relay with rows in each table that a dump keeps, which its owner has dumped."""
    relay.sql(f"""
        {OWNER};
        ALTER SCHEMA queue OWNER TO shop_owner;
        ALTER TABLE queue.events OWNER TO shop_owner;
        GRANT SELECT ON pglsn_kafka.stats TO shop_owner;
        GRANT EXECUTE ON FUNCTION pglsn_kafka.send(text, text, text, jsonb) TO shop_owner""")
    relay.sql("CREATE TABLE orders (body text); CREATE TABLE gone (body text)", user="shop_owner")
    relay.sql(f"""
        SELECT pglsn_kafka.add_route('orders', '{topic}', 'body');
        SELECT pglsn_kafka.add_route('gone', '{topic}', 'body');
        SELECT pglsn_kafka.set_retention('queue.events', '1 year', 'added_at');
        INSERT INTO orders VALUES ('old');
        DROP TABLE gone""")
    relay.insert("1")
    relay.insert("2", "not a topic")
    relay.flush()
    assert shell(relay.server, "pg_dump --username").stderr == ""
    return relay


@pytest.fixture
def copy(make_postgres, topic):
    """A second server with the same settings and an empty database."""
    server = make_postgres()
    server.sql(OWNER)
    return Relay(server, topic=topic)


def assert_goes_on(copy, original, kafka):
    for table in DUMPED:
        query = f"TABLE {table} ORDER BY 1"
        assert copy.sql(query) == original.sql(query) != []
    copy.insert("3")
    copy.sql(
        """INSERT INTO orders VALUES ('new');
           CREATE TABLE gone (body text);
           INSERT INTO gone VALUES ('back')""",
        user="shop_owner",
    )
    assert values(delivered(copy, kafka)) == [b"old", b"1", b"3", b"new", b"back"]
    assert len(copy.dead_letters()) == 1
    assert "restored" in copy.value("SELECT reason FROM pglsn_kafka.retention_stats")


def test_a_superuser_restores_the_owners_dump(original, copy, kafka, tmp_path):
    copy.server.tool("pg_restore", "--dbname=shop", "--exit-on-error", tmp_path / "shop.dump")

    copy.wait_state("blocked", "reset_slot()")
    copy.sql("SELECT pglsn_kafka.reset_slot()")
    assert_goes_on(copy, original, kafka)


@pytest.mark.parametrize("listed", ["shop", "postgres"])
@runs(PAGE, "GRANT INSERT", "REVOKE INSERT")
def test_the_owner_restores_and_no_row_is_sent(original, copy, shell, kafka, listed):
    copy.set(databases=listed)

    copy.server.psql(block_of(PAGE, "GRANT INSERT"))
    assert shell(copy.server, "--use-list").stderr == ""
    copy.set(databases="shop")
    copy.server.psql(block_of(PAGE, "REVOKE INSERT"))

    assert_goes_on(copy, original, kafka)


@runs(PAGE, "DELETE FROM pglsn_kafka.dead_letters")
def test_a_restore_over_the_database_itself_sends_nothing(original, kafka, tmp_path):
    """The dead letter would keep pg_restore from dropping the extension."""
    original.server.psql(block_of(PAGE, "DELETE FROM pglsn_kafka.dead_letters"))
    clean = ["--clean", "--if-exists", "--exit-on-error"]
    original.server.tool("pg_restore", "--dbname=shop", *clean, tmp_path / "shop.dump")

    original.wait_state("blocked", "reset_slot()")
    original.sql("SELECT pglsn_kafka.reset_slot()")
    assert_goes_on(original, original, kafka)


def test_the_owner_cannot_restore_routes_without_the_grant(original, copy, shell):
    copy.sql("CREATE EXTENSION pglsn_kafka")
    copy.sql("SELECT pglsn_kafka.drop_slot()")
    copy.sql("""GRANT INSERT ON pglsn_kafka.dead_letters, pglsn_kafka.retention,
                pglsn_kafka.captures, pglsn_kafka.remote_routes, pglsn_kafka.queued_events
                TO shop_owner""")

    with pytest.raises(CommandError, match="permission denied for table routes"):
        shell(copy.server, "--use-list")
