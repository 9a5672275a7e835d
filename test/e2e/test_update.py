"""The update of the extension, by its relay or by hand, beside what users have made.

These make an old schema with the new library. `make test-upgrade` starts from the old libraries.
"""

from concurrent.futures import ThreadPoolExecutor

import pytest
from observe import delivered, findings, notices, refusal, values, wait_for_lock

from harness import Relay
from harness.relay import OUTBOX_DDL

UPDATE = "ALTER EXTENSION pglsn_kafka UPDATE"
PRIVILEGES = """
    SELECT relname, unnest(relacl)::text FROM pg_class
    WHERE relnamespace = 'pglsn_kafka'::regnamespace
    UNION SELECT nspname, unnest(nspacl)::text FROM pg_namespace WHERE nspname = 'pglsn_kafka'
    ORDER BY 1, 2"""


@pytest.fixture
def make_old(make_postgres, topic):
    """Makes a paused relay on the schema of a release."""

    def make(version):
        relay = Relay(make_postgres({"pglsn_kafka.enabled": False}), topic=topic)
        relay.sql(OUTBOX_DDL)
        relay.sql(f"CREATE EXTENSION pglsn_kafka VERSION '{version}'")
        relay.wait_state("paused", f"stays at version {version}")
        return relay

    return make


@pytest.fixture
def old(make_old):
    return make_old("0.1.0")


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

    old.resume()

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

    old.resume()
    assert values(delivered(old, kafka)) == [b"sent"]


def test_an_old_version_that_is_created_is_updated_at_once(postgres, kafka, topic):
    relay = Relay(postgres, topic=topic)
    relay.sql(OUTBOX_DDL)
    relay.sql("CREATE EXTENSION pglsn_kafka VERSION '0.1.0'")

    payloads = relay.emit(2)

    assert values(delivered(relay, kafka)) == payloads
    assert findings(relay, "version", "ok")


def test_the_application_does_not_wait_with_the_update(old, kafka, topic):
    send = STEPS["send"].format(topic=topic)
    with old.connect(autocommit=False) as forgotten, old.connect() as application:
        forgotten.execute(send)
        old.resume(wait=False)
        old.wait_state("retrying", f"process {forgotten.info.backend_pid} (role postgres)")

        # Any further attempt of the relay's would make one of these wait.
        application.execute("SET lock_timeout = 1")
        for _ in range(20):
            assert not old.try_flush(0.05)
            application.execute(send)

    assert values(delivered(old, kafka)) == [b"sent"] * 21


def test_transactions_that_always_overlap_do_not_put_the_update_off(old, topic):
    version = "SELECT extversion FROM pg_extension WHERE extname = 'pglsn_kafka'"

    def write():
        with old.connect() as session:
            while session.execute(version).fetchone() == ("0.1.0",):
                session.execute(f"{STEPS['send'].format(topic=topic)}, pg_sleep(0.3)")

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write) for _ in range(3)]
        old.resume()
        for writer in writers:
            writer.result()


def test_followed_ddl_does_not_hide_what_was_not_followed(make_old, relay, kafka, topic):
    old = make_old("0.2.0")

    # The old library would have recorded the table.
    record = relay.value("SELECT description::text FROM pglsn_kafka.sources WHERE relid <> 0")
    old.sql(
        """INSERT INTO pglsn_kafka.sources (relid, description)
           VALUES ('queue.events'::regclass, %s)""",
        [record],
    )
    old.sql("ALTER TABLE queue.events RENAME TO renamed")
    old.sql("INSERT INTO queue.renamed (topic, payload) VALUES (%s, '1')", [topic])
    with (
        ThreadPoolExecutor() as pool,
        old.connect() as migration,
        old.connect() as update,
        old.connect(autocommit=False) as gate,
    ):
        gate.execute("LOCK pglsn_kafka.sources IN ACCESS SHARE MODE")
        updated = pool.submit(update.execute, UPDATE)
        wait_for_lock(old, update)
        migrated = pool.submit(migration.execute, "ALTER TABLE queue.renamed ADD note text")
        wait_for_lock(old, migration)
        gate.commit()
        updated.result()
        migrated.result()

    assert "queue.renamed" in findings(old, "recorded_tables", "error")
    old.resume(wait=False)
    old.wait_state("blocked", "queue.renamed or one of its columns was renamed")
    old.sql("SELECT pglsn_kafka.reset_slot()")
    old.sql("SELECT pglsn_kafka.restart()")
    old.sql("SELECT pglsn_kafka.backfill('queue.renamed')")
    assert set(values(delivered(old, kafka))) == {b"1"}
    assert findings(old, "recorded_tables", "error") == ""


# What works before the update. Each other function names the statement.
ON_ANY_SCHEMA = {"send", "suppress", "jackson_json", "check", "metrics", "reset_stats", "restart"}
ON_ANY_SCHEMA |= {"read_stats", "read_stats_0_1_0", "read_stats_0_2_0"}
ON_ANY_SCHEMA |= {"read_topic_stats", "read_topic_stats_0_2_0", "read_broker_stats"}
CALLS = """
    SELECT proname, format('SELECT pglsn_kafka.%I(%s)', proname, (
        SELECT string_agg(CASE type::regtype::text WHEN 'interval' THEN '''0''' ELSE 'NULL' END
                          || '::' || type::regtype, ', ') FROM unnest(proargtypes) type))
    FROM pg_proc WHERE pronamespace = 'pglsn_kafka'::regnamespace
    AND prorettype NOT IN ('trigger'::regtype, 'event_trigger'::regtype)"""


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0"])
def test_other_functions_name_the_statement(make_old, version):
    old = make_old(version)
    statements = [call for name, call in old.sql(CALLS) if name not in ON_ANY_SCHEMA]
    statements += [
        "INSERT INTO pglsn_kafka.routes VALUES ('queue.events')",
        "DROP EXTENSION pglsn_kafka",
    ]
    if version != "0.1.0":
        statements += [
            "INSERT INTO pglsn_kafka.captures VALUES ('queue.events')",
            "INSERT INTO pglsn_kafka.retention VALUES ('queue.events', '0')",
            "INSERT INTO pglsn_kafka.remote_routes VALUES ('queue.events')",
        ]

    for statement in statements:
        refused = refusal(old, statement)
        assert refused.sqlstate == "55000" and UPDATE in refused.text, statement
    assert UPDATE in findings(old, "version", "error")
    assert old.sql("SELECT name FROM pglsn_kafka.check() WHERE status = 'error'") == [("version",)]


def test_users_objects_make_way_for_each_new_name(old, postgres):
    names = """
        SELECT 'function', proname FROM pg_proc WHERE pronamespace = 'pglsn_kafka'::regnamespace
        UNION SELECT 'table', relname FROM pg_class
        WHERE relnamespace = 'pglsn_kafka'::regnamespace AND relkind IN ('r', 'v')"""
    new_names = set(Relay(postgres).create().sql(names)) - set(old.sql(names))
    old.sql("CREATE ROLE app LOGIN; GRANT CREATE ON SCHEMA pglsn_kafka TO app")
    for kind, name in [*new_names, ("function", "mine")]:
        body = " RETURNS int RETURN 1" if kind == "function" else ""
        old.sql(f"CREATE {kind} pglsn_kafka.{name} (){body}", user="app")
    owned = "SELECT count(*) FROM pg_shdepend WHERE refobjid = 'app'::regrole AND deptype = 'o'"

    old.resume()

    assert old.value(owned) == len(new_names) + 1 > 20
    assert old.server.log().count("since extension pglsn_kafka now has that name") == len(new_names)
    assert old.value("SELECT pglsn_kafka.mine()") == 1
    assert 'belongs to role "app"' in findings(old, "privileges", "error")
