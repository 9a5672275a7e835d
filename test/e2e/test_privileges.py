"""Who may use each SQL object, and that no role can borrow another's rights."""

import pytest
from observe import create_slot, delivered, findings, refusal, values

from harness import Relay
from harness.relay import OUTBOX_DDL

DENIED = "42501"
VIEWS = ["stats", "topic_stats", "broker_stats", "retention_stats", "capture_stats"]
VIEWS_ON_TABLES = ["snapshots"]
OPEN_TO_ALL = {"flush(interval)": "flush('0s')", "jackson_json(json)": "jackson_json('1')"}
FOR_MONITORS = {
    "metrics()": "metrics()",
    **{f"read_{view}()": f"read_{view}()" for view in VIEWS},
    "read_stats_0_1_0()": "read_stats_0_1_0()",
    "read_stats_0_2_0()": "read_stats_0_2_0()",
    "read_topic_stats_0_2_0()": "read_topic_stats_0_2_0()",
}
# Each function's signature, and a call of it.
FOR_SUPERUSERS = {
    '"check"()': '"check"()',
    "reset_stats()": "reset_stats()",
    "restart()": "restart()",
    "skip(text)": "skip('none')",
    "skip_topic(text)": "skip_topic('none')",
    "switch_decoder(text)": "switch_decoder('native')",
    "suppress()": "suppress()",
    "reset_slot()": "reset_slot()",
    "drop_slot()": "drop_slot()",
    "retry_dead_letters(text[])": "retry_dead_letters()",
    "backfill(regclass,text)": "backfill('queue.events'::regclass)",
    "backfill(text,text)": "backfill('queue.events'::text)",
    "add_remote_route(text,text,name,name,name,jsonb,name,name,text,text)": "add_remote_route('a')",
    "drop_remote_route(text)": "drop_remote_route('a')",
    "add_route(regclass,text,name,name,name,jsonb,name,name)": "add_route('queue.events')",
    "set_format(regclass,text,text)": "set_format('queue.events', 'raw')",
    "set_retention(regclass,interval,name)": "set_retention('queue.events', NULL)",
    "drop_route(regclass)": "drop_route('queue.events')",
    "capture(regclass,text,text,text,name[],name[],text,boolean,jsonb)": "capture('queue.events')",
    "snapshot(regclass,text)": "snapshot('queue.events')",
    "cancel_snapshot(regclass)": "cancel_snapshot('queue.events')",
    "snapshot_table(text,text)": "snapshot_table('queue.events')",
    "verify(text)": "verify('queue.events')",
    "repair(text)": "repair('queue.events')",
    "accept_stale(text)": "accept_stale('queue.events')",
    "drop_capture(regclass)": "drop_capture('queue.events')",
    **{
        f"send(text,{kind},text,jsonb)": f"send('t', '1'::{kind})"
        for kind in ("text", "json", "jsonb", "bytea")
    },
}
# Everything here records that it ran, and for whom, and then does something wrong.
TRAPS = """
    CREATE TABLE trap.sprung (who name DEFAULT current_user, query text DEFAULT current_query());
    CREATE FUNCTION trap.spring() RETURNS boolean LANGUAGE sql
        AS 'INSERT INTO trap.sprung DEFAULT VALUES RETURNING true';
    DO $$
    DECLARE
        kind text;
        operator text;
    BEGIN
        FOREACH kind IN ARRAY '{text,name,oid,regclass,int4,int8,jsonb,pg_lsn,bool}'::text[] LOOP
            EXECUTE format('CREATE FUNCTION trap.compare(%1$s, %1$s) RETURNS boolean '
                           'LANGUAGE sql AS ''SELECT trap.spring()''', kind);
            FOREACH operator IN ARRAY '{=,<>,<,>,<=,>=}'::text[] LOOP
                EXECUTE format('CREATE OPERATOR trap.%2$s (LEFTARG = %1$s, RIGHTARG = %1$s, '
                               'FUNCTION = trap.compare)', kind, operator);
            END LOOP;
        END LOOP;
    END $$;
    CREATE FUNCTION trap.now() RETURNS timestamptz LANGUAGE sql
        AS 'SELECT NULL::timestamptz WHERE trap.spring()';
    CREATE DOMAIN trap.text AS pg_catalog.text CHECK (trap.spring());
    CREATE VIEW trap.pg_class AS SELECT * FROM pg_catalog.pg_class WHERE trap.spring();
    CREATE VIEW trap.routes AS SELECT trap.spring();
    CREATE VIEW trap.dead_letters AS SELECT trap.spring();
    CREATE VIEW trap.installation AS SELECT trap.spring();
"""


@pytest.fixture
def app(relay):
    """Runs SQL as a role that owns the outbox and has no other rights."""
    relay.sql("""
        CREATE ROLE app LOGIN;
        GRANT ALL ON SCHEMA queue, public TO app;
        ALTER TABLE queue.events OWNER TO app""")
    return lambda statement, params=None: relay.sql(statement, params, user="app")


def grant(relay, *names):
    for signature in FOR_SUPERUSERS:
        if signature.split("(")[0].strip('"') in names:
            relay.sql(f"GRANT EXECUTE ON FUNCTION pglsn_kafka.{signature} TO app")


def assert_denied(relay, statement, user):
    assert refusal(relay, statement, user=user).sqlstate == DENIED, f"{user}: {statement}"


@pytest.mark.slow
def test_ordinary_roles_and_monitors(postgres):
    postgres.sql("""
        CREATE ROLE ordinary LOGIN;
        CREATE ROLE monitor LOGIN IN ROLE pg_monitor;
        ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO ordinary, PUBLIC;
        ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO ordinary;
        ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO ordinary""")
    relay = Relay(postgres).create()
    signatures = relay.sql("""
        SET search_path = pglsn_kafka;
        SELECT oid::regprocedure::text FROM pg_proc
        WHERE pronamespace = 'pglsn_kafka'::regnamespace
          AND prorettype NOT IN ('trigger'::regtype, 'event_trigger'::regtype)""")
    assert {name for (name,) in signatures} == {*OPEN_TO_ALL, *FOR_MONITORS, *FOR_SUPERUSERS}
    tables = relay.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'pglsn_kafka'")

    for user in ("ordinary", "monitor"):
        assert relay.value("SELECT pglsn_kafka.flush()", user=user)
        for call in FOR_SUPERUSERS.values():
            assert_denied(relay, f"SELECT pglsn_kafka.{call}", user)
        for (table,) in tables:
            for verb in ("TABLE", "DELETE FROM", "TRUNCATE"):
                assert_denied(relay, f"{verb} pglsn_kafka.{table}", user)
        assert_denied(relay, "DROP EXTENSION pglsn_kafka", user)
        assert_denied(relay, "ALTER DATABASE shop SET pglsn_kafka.enabled = off", user)
    for source in [*VIEWS, *VIEWS_ON_TABLES, *FOR_MONITORS.values()]:
        assert_denied(relay, f"SELECT * FROM pglsn_kafka.{source}", "ordinary")
        relay.sql(f"SELECT * FROM pglsn_kafka.{source}", user="monitor")
    assert relay.value("SELECT state FROM pglsn_kafka.stats", user="monitor") == "streaming"


def test_a_grant_of_each_object_is_enough(relay, app, kafka, topic):
    relay.set(on_error="stop")
    relay.flush()
    grant(relay, *(signature.split("(")[0].strip('"') for signature in FOR_SUPERUSERS))
    relay.sql("GRANT EXECUTE ON FUNCTION pglsn_kafka.metrics() TO app")
    for view in VIEWS:
        relay.sql(f"GRANT SELECT ON pglsn_kafka.{view} TO app")
        app(f"TABLE pglsn_kafka.{view}")
    relay.sql("GRANT SELECT, UPDATE ON pglsn_kafka.dead_letters TO app")

    app("SELECT pglsn_kafka.send(%s, '1')", [topic])
    app("CREATE TABLE own (id int PRIMARY KEY, payload text)")
    app("SELECT pglsn_kafka.add_route('own', %s)", [topic])
    app("INSERT INTO own VALUES (1, '2')")
    app("SELECT pglsn_kafka.backfill('own'); SELECT pglsn_kafka.drop_route('own')")
    app("INSERT INTO queue.events (topic, payload) VALUES ('not a topic', '3')")
    app("SELECT pglsn_kafka.skip(%s)", [relay.wait_state("blocked")["blocked_event_id"]])
    app("UPDATE pglsn_kafka.dead_letters SET topic = %s", [topic])
    assert app("SELECT pglsn_kafka.retry_dead_letters()") == [(1,)]
    relay.flush()
    for function in ("reset_stats", "restart", "drop_slot", "reset_slot"):
        app(f"SELECT pglsn_kafka.{function}()")
    app("SELECT pglsn_kafka.send(%s, '4')", [topic])

    assert values(delivered(relay, kafka)) == [b"1", b"2", b"2", b"3", b"4"]
    assert app("SELECT * FROM pglsn_kafka.check()")
    assert "pg_listener_processed_messages_total" in app("SELECT pglsn_kafka.metrics()")[0][0]


def test_a_granted_role_cannot_publish_what_it_cannot_read(relay, app, kafka, topic):
    grant(relay, "backfill", "add_route", "drop_route")
    relay.sql(f"""
        CREATE TABLE secrets (id int PRIMARY KEY, topic text, payload text);
        CREATE TABLE routed (LIKE secrets INCLUDING ALL);
        CREATE TABLE filtered (LIKE secrets INCLUDING ALL);
        INSERT INTO routed VALUES (1, '{topic}', 'secret');
        INSERT INTO filtered VALUES (1, '{topic}', 'secret'), (2, '{topic}', 'visible');
        ALTER TABLE filtered ENABLE ROW LEVEL SECURITY;
        CREATE POLICY second ON filtered USING (id = 2);
        GRANT SELECT ON filtered TO app""")
    relay.sql("SELECT pglsn_kafka.add_route('routed'), pglsn_kafka.add_route('filtered')")

    for call in (
        "add_route('secrets')",
        "drop_route('routed')",
        "backfill('routed')",
        "backfill('filtered', 'EXISTS (TABLE secrets)')",
        "backfill('filtered', 'EXISTS (TABLE pglsn_kafka.installation)')",
    ):
        assert_denied(relay, f"SELECT pglsn_kafka.{call}", "app")
    assert app("SELECT pglsn_kafka.backfill('filtered', $$current_user = 'app'$$)") == [(1,)]

    assert values(delivered(relay, kafka)) == [b"visible"]


def test_a_table_owner_needs_no_rights_to_write_or_alter_the_outbox(relay, app, kafka, topic):
    app("INSERT INTO queue.events (topic, payload) VALUES (%s, '1')", [topic])
    app("ALTER TABLE queue.events RENAME TO old")
    app("CREATE TABLE queue.events (topic text, payload int)")
    app("INSERT INTO queue.old (topic, payload) VALUES (%s, '2')", [topic])
    app("INSERT INTO queue.events VALUES (%s, 3)", [topic])
    app("DROP TABLE queue.old; CREATE TEMP TABLE events (topic text, payload int)")

    assert values(delivered(relay, kafka)) == [b"1", b"2", b"3"]


def test_search_path_tricks_run_no_code_with_other_rights(postgres, kafka, topic):
    postgres.sql(f"{OUTBOX_DDL} CREATE ROLE app LOGIN; ALTER DATABASE shop OWNER TO app")
    postgres.sql("GRANT ALL ON SCHEMA queue TO app; ALTER TABLE queue.events OWNER TO app")
    postgres.sql(f"CREATE SCHEMA trap; {TRAPS}", user="app")
    # The database's owner chooses the search_path of everyone in it, the relay included.
    postgres.sql("ALTER DATABASE shop SET search_path = trap, pg_catalog, public", user="app")
    trapped, connect = {"options": ""}, postgres.connect
    postgres.connect = lambda *args, **options: connect(
        *args, **{"options": "-c search_path=public", **options}
    )
    relay = Relay(postgres, topic=topic)
    relay.sql("CREATE EXTENSION pglsn_kafka", **trapped)
    relay.sql("GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA pglsn_kafka TO app")
    relay.sql("SELECT pglsn_kafka.restart()")

    with relay.connect(user="app", **trapped) as connection:
        for statement in (
            "CREATE TEMP TABLE sources (); CREATE TEMP TABLE pg_attribute ()",
            "CREATE TABLE queue.own (id int PRIMARY KEY, payload int)",
            f"SELECT pglsn_kafka.add_route('queue.own', '{topic}')",
            "ALTER TABLE queue.own RENAME payload TO body",
            "INSERT INTO queue.own VALUES (1, 1)",
            "SELECT pglsn_kafka.backfill('queue.own')",
            "SELECT pglsn_kafka.drop_route('queue.own')",
            "ALTER TABLE queue.events RENAME TO renamed",
            "INSERT INTO queue.renamed (topic) VALUES ('not a topic')",
            f"SELECT pglsn_kafka.send('{topic}', '2', 'k', '{{}}')",
            "SELECT pglsn_kafka.flush()",
            "SELECT pglsn_kafka.retry_dead_letters()",
            "SELECT pglsn_kafka.flush()",
            "SELECT pglsn_kafka.check(), pglsn_kafka.metrics()",
            "SELECT pglsn_kafka.drop_slot()",
            "SELECT pglsn_kafka.reset_slot()",
            "DROP TABLE queue.own",
        ):
            connection.execute(statement)

    assert values(delivered(relay, kafka)) == [b"1", b"1", b"2"]
    assert relay.sql("SELECT who, query FROM trap.sprung WHERE who <> 'app'") == []


@pytest.mark.slow
def test_search_path_tricks_on_a_remote_server_run_no_code(source, make_host):
    source.sql(f"CREATE SCHEMA trap; {TRAPS} GRANT ALL ON SCHEMA trap TO PUBLIC")
    source.sql("GRANT ALL ON ALL TABLES IN SCHEMA trap TO PUBLIC")
    source.sql(
        """CREATE FUNCTION trap.times(numeric, int) RETURNS numeric
               RETURN CASE WHEN trap.spring() THEN 0 END;
           CREATE OPERATOR trap.* (LEFTARG = numeric, RIGHTARG = int, FUNCTION = trap.times);
           ALTER ROLE relay SET search_path = trap, pg_catalog"""
    )
    relay = make_host(source).create()
    relay.emit(1)
    relay.sql("SELECT pglsn_kafka.add_remote_route('queue.events')")
    relay.sql("SELECT pglsn_kafka.backfill('queue.events', 'id = 1'), pglsn_kafka.check()")
    relay.flush()

    assert source.sql("TABLE trap.sprung") == []


def test_a_schema_prepared_by_another_role_is_refused(postgres):
    postgres.sql("CREATE ROLE app; CREATE SCHEMA pglsn_kafka AUTHORIZATION app")

    assert refusal(postgres, "CREATE EXTENSION pglsn_kafka").sqlstate == DENIED


def test_default_privileges_give_no_room_in_the_schema(postgres):
    postgres.sql(
        "CREATE ROLE app LOGIN; ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO app, PUBLIC"
    )
    relay = Relay(postgres).create()

    assert_denied(
        relay, "CREATE FUNCTION pglsn_kafka.send(text, varchar) RETURNS int RETURN 1", "app"
    )
    relay.sql("GRANT CREATE ON SCHEMA pglsn_kafka TO app")
    assert "REVOKE CREATE ON SCHEMA pglsn_kafka FROM app" in findings(
        relay, "privileges", "warning"
    )


@pytest.mark.parametrize("preload", ["pglsn_kafka", None])
def test_a_function_planted_in_the_schema_is_refused_before_it_can_run(make_postgres, preload):
    server = make_postgres({"shared_preload_libraries": preload})
    server.sql("""
        CREATE ROLE app LOGIN; CREATE SCHEMA pglsn_kafka; GRANT ALL ON SCHEMA pglsn_kafka TO app""")
    server.sql(
        """CREATE FUNCTION pglsn_kafka.pg_extension_config_dump(text, text) RETURNS void
           LANGUAGE plpgsql AS 'BEGIN RAISE division_by_zero; END'""",
        user="app",
    )

    refused = refusal(server, "CREATE EXTENSION pglsn_kafka")

    assert (refused.sqlstate, "pg_extension_config_dump" in refused.text) == (DENIED, True)


def test_no_other_roles_trigger_runs_for_the_extension(relay, app, kafka, topic):
    relay.sql("GRANT ALL ON ALL TABLES IN SCHEMA pglsn_kafka TO app")
    app("""
        CREATE TABLE sprung (who name DEFAULT current_user);
        CREATE FUNCTION spring() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO public.sprung DEFAULT VALUES; RETURN NULL; END';
        CREATE FUNCTION test() RETURNS boolean LANGUAGE sql
            AS 'INSERT INTO public.sprung DEFAULT VALUES RETURNING false';
        CREATE TRIGGER t BEFORE INSERT ON pglsn_kafka.routes FOR EACH ROW WHEN (test())
            EXECUTE FUNCTION suppress_redundant_updates_trigger();
        CREATE TABLE child (
            id text COLLATE "C" REFERENCES pglsn_kafka.dead_letters ON DELETE CASCADE);
        CREATE TRIGGER t AFTER DELETE ON child EXECUTE FUNCTION spring()""")

    def use_every_table():
        relay.sql("CREATE TABLE t (payload text); SELECT pglsn_kafka.add_route('t', 'x')")
        relay.sql(
            "SELECT pglsn_kafka.drop_route('t'), pglsn_kafka.add_route('t', 'x'); DROP TABLE t"
        )
        relay.insert("1", "not a topic")
        relay.flush()
        relay.sql("SELECT pglsn_kafka.retry_dead_letters(); SELECT pglsn_kafka.flush()")
        relay.sql("SELECT pglsn_kafka.drop_slot()")
        relay.sql("SELECT pglsn_kafka.reset_slot()")

    use_every_table()
    for table in ("dead_letters", "vacant_routes", "sources", "source_history", "installation"):
        app(f"""CREATE TRIGGER t AFTER INSERT OR UPDATE OR DELETE ON pglsn_kafka.{table}
                EXECUTE FUNCTION spring()""")
    use_every_table()

    assert app("TABLE sprung") == []
    assert len(relay.dead_letters()) == 2
    assert "pglsn_kafka.dead_letters" in findings(relay, "privileges", "warning")
    for trigger in ("route_change", "guard"):
        replace = f"""CREATE OR REPLACE TRIGGER {trigger} AFTER INSERT ON pglsn_kafka.routes
                      EXECUTE FUNCTION spring()"""
        assert_denied(relay, replace, "app")


def test_a_superusers_trigger_on_dead_letters_fires(relay, app):
    relay.sql("""
        GRANT ALL ON pglsn_kafka.dead_letters TO app;
        CREATE TABLE seen (topic text);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO public.seen VALUES (NEW.topic); RETURN NULL; END';
        CREATE TRIGGER note AFTER INSERT ON pglsn_kafka.dead_letters FOR EACH ROW
            EXECUTE FUNCTION note()""")

    relay.insert("1", "not a topic")
    relay.flush()

    assert relay.sql("TABLE seen") == [("not a topic",)]


SWALLOW = """CREATE FUNCTION swallow() RETURNS trigger LANGUAGE plpgsql
              AS 'BEGIN RETURN NULL; END'"""


def trigger_on(table, when, function):
    return (
        f"CREATE TRIGGER t {when} ON pglsn_kafka.{table} FOR EACH ROW EXECUTE FUNCTION {function}"
    )


def assert_keeps_both(relay, kafka):
    """A bad event and a good one end where they belong, with no error on the way."""
    relay.insert("1", "not a topic")
    payloads = relay.emit(1)
    assert values(delivered(relay, kafka, timeout=10)) == payloads
    assert [letter["payload"] for letter in relay.dead_letters()] == [b"1"]
    assert relay.stats()["last_error"] is None


def test_another_role_cannot_borrow_a_superusers_function_for_a_trigger(relay, app):
    relay.sql(f"{SWALLOW}; GRANT ALL ON pglsn_kafka.dead_letters TO app")

    assert_denied(relay, trigger_on("dead_letters", "AFTER INSERT", "swallow()"), "app")


@pytest.mark.parametrize(
    ("table", "when", "function"),
    [
        ("dead_letters", "BEFORE INSERT", "swallow()"),
        ("dead_letters", "BEFORE INSERT OR UPDATE", "suppress_redundant_updates_trigger()"),
        ("dead_letters", "AFTER INSERT", "suppress_redundant_updates_trigger()"),
        ("sources", "BEFORE INSERT", "swallow()"),
    ],
)
def test_a_trigger_that_another_role_may_have_borrowed_does_not_fire(
    relay, app, kafka, table, when, function
):
    relay.sql(f"{SWALLOW}; GRANT ALL ON pglsn_kafka.{table} TO app")

    relay.sql(trigger_on(table, when, function))  # 0.1.0 let app do this

    relay.sql("ALTER TABLE queue.events RENAME payload TO body")
    relay.sql("ALTER TABLE queue.events RENAME body TO payload")
    assert_keeps_both(relay, kafka)
    assert f"pglsn_kafka.{table}" in findings(relay, "privileges", "warning")


def test_a_superusers_trigger_may_change_a_dead_letter_but_not_drop_it(relay, kafka):
    relay.sql("""
        CREATE FUNCTION edit() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
            NEW.error = 'edited';
            RETURN CASE WHEN NEW.payload = '2' THEN NEW END;
        END$$""")
    relay.sql(trigger_on("dead_letters", "BEFORE INSERT", "edit()"))

    assert_keeps_both(relay, kafka)
    relay.insert("2", "not a topic")
    relay.flush()
    assert relay.dead_letters()[1]["error"] == "edited"


def test_letters_that_share_a_statement_are_each_stored_and_counted_once(relay):
    relay.sql("""
        CREATE FUNCTION edit() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
            NEW.error = 'edited';
            RETURN CASE WHEN NEW.payload NOT LIKE '%7' THEN NEW END;
        END$$""")
    relay.sql(trigger_on("dead_letters", "BEFORE INSERT", "edit()"))

    relay.sql("""INSERT INTO queue.events (topic, payload)
                 SELECT 'not a topic', to_json(n) FROM generate_series(1, 170) n""")
    relay.flush()

    found = [(int(each["payload"]), each["error"] == "edited") for each in relay.dead_letters()]
    assert found == [(number, number % 10 != 7) for number in range(1, 171)]
    assert relay.stats()["dead_letters"] == 170


def test_a_trigger_that_always_drops_dead_letters_blocks(relay):
    relay.sql(f"{SWALLOW}; {trigger_on('dead_letters', 'BEFORE INSERT', 'swallow()')}")
    relay.sql("ALTER TABLE pglsn_kafka.dead_letters ENABLE ALWAYS TRIGGER t")

    relay.insert("1", "not a topic")

    relay.wait_state("blocked", "trigger", timeout=10)
    relay.sql("DROP TRIGGER t ON pglsn_kafka.dead_letters; SELECT pglsn_kafka.restart()")
    relay.flush()
    assert [letter["payload"] for letter in relay.dead_letters()] == [b"1"]


def test_a_triggers_error_cannot_pass_for_a_problem_of_ours(relay):
    """Whoever takes SLOT_MISSING at its word calls reset_slot()."""
    relay.sql("""
        CREATE FUNCTION pose() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
            RAISE 'posing' USING CONSTRAINT = 'pglsn_kafka.SLOT_MISSING';
        END$$""")
    relay.sql(trigger_on("dead_letters", "BEFORE INSERT", "pose()"))

    relay.insert("1", "not a topic")

    relay.wait_state("blocked", "posing", timeout=10)
    assert relay.stats()["last_error_code"] == "SERVER_ERROR"


ROUTE = """'{"topic": "x", "payload_column": "payload"}'"""
WRITES = [
    "INSERT INTO pglsn_kafka.routes (source, topic) VALUES ('secrets', 'x')",
    "UPDATE pglsn_kafka.routes SET topic = 'elsewhere'",
    "DELETE FROM pglsn_kafka.routes",
    f"INSERT INTO pglsn_kafka.vacant_routes VALUES ('public', 'secrets', {ROUTE})",
    "INSERT INTO pglsn_kafka.sources VALUES (1, 1, '{}')",
    "DELETE FROM pglsn_kafka.sources",
    "INSERT INTO pglsn_kafka.source_history VALUES (1, 1, '0/0', now(), '{}')",
    "UPDATE pglsn_kafka.installation SET secret = sha256('mine')",
]
SECRETS = """
    CREATE TABLE secrets (payload text);
    CREATE TABLE routed (payload text);
    SELECT pglsn_kafka.add_route('routed', 'x')"""


def test_grants_on_the_tables_publish_nothing_that_the_role_cannot_read(relay, app):
    relay.sql(f"{SECRETS}; GRANT ALL ON ALL TABLES IN SCHEMA pglsn_kafka TO app")

    for statement in [*WRITES, "TRUNCATE pglsn_kafka.routes", "TRUNCATE pglsn_kafka.sources"]:
        assert_denied(relay, statement, "app")

    relay.sql("GRANT SELECT ON secrets TO app")
    app(WRITES[0])
    assert relay.value("SELECT count(*) FROM pglsn_kafka.routes") == 2


def test_no_built_in_role_publishes_or_reads_a_secret(relay):
    secret = "s3cret-Xy12"
    relay.sql(SECRETS)
    relay.insert("1", "not a topic")
    relay.set(conninfo=f"password={secret}", kafka_options=f"ssl.key.password={secret}")
    relay.flush()
    # PostgreSQL's manual counts the roles that reach the server's files as superusers.
    roles = relay.sql("""SELECT rolname FROM pg_roles WHERE rolname ~ '^pg_'
                         AND rolname !~ 'server_files|server_program|database_owner'""")
    relay.sql(f"CREATE ROLE member LOGIN IN ROLE {', '.join(name for (name,) in roles)}")
    relay.sql("ALTER DATABASE shop OWNER TO member")

    for call in FOR_SUPERUSERS.values():
        assert_denied(relay, f"SELECT pglsn_kafka.{call}", "member")
    for statement in [*WRITES, "UPDATE pglsn_kafka.dead_letters SET topic = 'payments'"]:
        assert_denied(relay, statement, "member")
    shown = "SELECT *, current_setting(name) FROM pg_settings WHERE name ~ '^pglsn_kafka'"
    assert secret not in str(relay.sql(shown, user="member"))
    assert relay.value("SHOW pglsn_kafka.conninfo") == f"password={secret}"
    relay.set(kafka_options="linger.ms=7")
    assert relay.value("SHOW pglsn_kafka.kafka_options", user="member") == "linger.ms=7"


def test_an_adopted_backlog_cannot_describe_tables(postgres, kafka, topic):
    relay = Relay(postgres, topic=topic)
    relay.sql(f"{OUTBOX_DDL} CREATE TABLE secrets (payload text)")
    create_slot(postgres, "pglsn_kafka_shop")
    description = f"""{{"format": 1, "schema": "public", "name": "secrets", "columns": [],
                        "route": {{"topic": "{topic}", "payload_column": "payload"}}}}"""
    relay.sql(f"""
        CREATE SCHEMA pglsn_kafka CREATE TABLE sources (relid oid, version int8, description jsonb);
        INSERT INTO pglsn_kafka.sources VALUES ('secrets'::regclass, 1000, '{description}');
        DROP SCHEMA pglsn_kafka CASCADE""")
    relay.sql("INSERT INTO secrets VALUES ('secret')")
    payloads = relay.emit(1)

    relay.sql("CREATE EXTENSION pglsn_kafka")

    assert values(delivered(relay, kafka)) == payloads
