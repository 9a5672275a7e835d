"""ALTER EXTENSION UPDATE beside what users have made, under the new library."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from observe import delivered, notices, values, wait_for_lock

from harness import Relay
from harness.relay import OUTBOX_DDL

UPDATE = "ALTER EXTENSION pglsn_kafka UPDATE"
PRIVILEGES = """
    SELECT relname, unnest(relacl)::text FROM pg_class
    WHERE relnamespace = 'pglsn_kafka'::regnamespace
    UNION SELECT nspname, unnest(nspacl)::text FROM pg_namespace WHERE nspname = 'pglsn_kafka'
    ORDER BY 1, 2"""


@pytest.fixture
def old(postgres, topic):
    """A streaming relay on the schema of 0.1.0."""
    relay = Relay(postgres, topic=topic)
    relay.sql(OUTBOX_DDL)
    relay.sql("CREATE EXTENSION pglsn_kafka VERSION '0.1.0'")
    relay.wait_state("streaming")
    return relay


def restored(server):
    server.create_database("copy")
    server.psql(server.pg_dump(), database="copy")
    return Relay(server, "copy")


def test_a_dump_keeps_the_grants_from_before_the_update(old):
    old.sql("""
        CREATE ROLE operator;
        GRANT SELECT, UPDATE, DELETE ON pglsn_kafka.dead_letters TO operator;
        GRANT SELECT ON pglsn_kafka.routes TO PUBLIC;
        GRANT INSERT ON pglsn_kafka.vacant_routes TO pg_database_owner;
        REVOKE USAGE ON SCHEMA pglsn_kafka FROM PUBLIC;
        GRANT USAGE ON SCHEMA pglsn_kafka TO operator""")

    old.sql(UPDATE)

    assert restored(old.server).sql(PRIVILEGES) == old.sql(PRIVILEGES)


def test_a_role_that_had_grants_before_the_update_leaves_no_trace(old):
    objects = ["SCHEMA pglsn_kafka", "ALL TABLES IN SCHEMA pglsn_kafka"]
    old.sql("CREATE ROLE gone;" + "".join(f"GRANT ALL ON {each} TO gone;" for each in objects))

    old.sql(UPDATE)

    old.sql("".join(f"REVOKE ALL ON {each} FROM gone;" for each in objects) + "DROP ROLE gone")
    assert restored(old.server).sql(PRIVILEGES) == old.sql(PRIVILEGES)


def test_a_dump_keeps_a_view_on_the_old_read_stats(old):
    old.sql("CREATE VIEW mine AS SELECT * FROM pglsn_kafka.read_stats()")

    old.sql(UPDATE)

    query = "SELECT slot FROM mine"
    assert restored(old.server).sql(query) == old.sql(query) == [("pglsn_kafka_shop",)]


def test_the_update_runs_no_other_roles_trigger(old):
    old.sql("""
        CREATE ROLE app LOGIN;
        CREATE SCHEMA app AUTHORIZATION app;
        GRANT ALL ON ALL TABLES IN SCHEMA pglsn_kafka TO app""")
    old.sql(
        """CREATE FUNCTION say() RETURNS trigger LANGUAGE plpgsql
           AS $$BEGIN RAISE WARNING 'runs as %', current_user; RETURN NULL; END$$""",
        user="app",
    )
    for (table,) in old.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'pglsn_kafka'"):
        old.sql(
            f"""CREATE TRIGGER say AFTER INSERT OR UPDATE OR DELETE ON pglsn_kafka.{table}
                EXECUTE FUNCTION say()""",
            user="app",
        )

    assert notices(old, UPDATE) == ""


def test_a_subscriber_that_has_its_publishers_marker_can_be_updated(old):
    old.sql("""INSERT INTO pglsn_kafka.sources VALUES (0, 1, '{"format": 2}')""")

    old.sql(UPDATE)

    old.flush()


STEPS = {
    "send": "SELECT pglsn_kafka.send('{topic}', 'sent'::text)",
    "ddl": "CREATE TEMP TABLE work (); DROP TABLE work",
    "stats": "TABLE pglsn_kafka.stats",
    "letters": "DELETE FROM pglsn_kafka.dead_letters",
}


@pytest.mark.parametrize("order", ["send ddl", "ddl send", "stats send", "letters send"])
def test_the_update_makes_no_application_a_deadlocks_victim(old, kafka, topic, order):
    first, second = (STEPS[name].format(topic=topic) for name in order.split())
    with (
        ThreadPoolExecutor() as pool,
        old.connect() as migration,
        old.connect(autocommit=False) as application,
    ):
        # The update outlasts the application's one look for a deadlock, if there is one.
        migration.execute("SET deadlock_timeout = '2s'")
        application.execute(first)
        updated = pool.submit(migration.execute, UPDATE)
        wait_for_lock(old, migration)
        application.execute(second)
        application.commit()
        updated.result()

    assert values(delivered(old, kafka)) == [b"sent"]
