"""A relayed view through DDL, a backlog and a dump."""

import pytest
from observe import delivered, findings, held_up, notices, refusal, values

from harness import Relay

DISABLE = "ALTER EVENT TRIGGER pglsn_kafka_ddl_end DISABLE"
ENABLE = "ALTER EVENT TRIGGER pglsn_kafka_ddl_end ENABLE ALWAYS"


def view(topic, select, name="v"):
    return f"CREATE OR REPLACE VIEW {name} AS SELECT '{topic}' AS topic, {select}"


@pytest.mark.parametrize("backlog", [False, True])
def test_each_row_takes_the_view_as_it_was_at_its_commit(relay, kafka, topic, backlog):
    if backlog:
        relay.pause()
    steps = [
        "CREATE TYPE mood AS ENUM ('good', 'bad'); CREATE DOMAIN blob AS bytea",
        "CREATE SCHEMA s",
        """CREATE TABLE s.t (n int, mood mood DEFAULT 'good', b blob DEFAULT 'b')
           PARTITION BY LIST (n)""",
        "CREATE TABLE s.rest PARTITION OF s.t DEFAULT",
        "INSERT INTO s.t VALUES (0)",
        view(topic, "concat(n, mood, encode(b, 'escape')) AS payload FROM s.t WHERE mood = 'good'"),
        "INSERT INTO s.t VALUES (-1)",
        "SELECT pglsn_kafka.add_route('v')",
        "INSERT INTO s.t VALUES (1, 'good'), (-2, 'bad')",
        "ALTER TABLE s.t RENAME n TO number; ALTER TABLE s.t RENAME TO u",
        "INSERT INTO s.u VALUES (2)",
        "ALTER TYPE mood RENAME VALUE 'good' TO 'fine'; INSERT INTO s.u VALUES (3)",
        "CREATE TABLE other (b blob, x int, mood mood, number int); ALTER TABLE other DROP x",
        "ALTER TABLE s.u ATTACH PARTITION other FOR VALUES IN (4); INSERT INTO s.u VALUES (4)",
        "ALTER TABLE s.u DETACH PARTITION other; INSERT INTO other VALUES ('', 'fine', 4)",
        "ALTER SCHEMA s RENAME TO z; ALTER VIEW v RENAME TO w; ALTER VIEW w RENAME payload TO body",
        "INSERT INTO z.u VALUES (5)",
        view(topic, "row_to_json(u)::text AS body FROM z.u", "w"),
        "ALTER TABLE z.u DROP b; ALTER TABLE z.u ADD c int; INSERT INTO z.u VALUES (6, 'bad', 7)",
        f"""DROP VIEW w; ALTER TABLE z.u ALTER c TYPE text; INSERT INTO z.u VALUES (-3);
            {view(topic, "c AS body FROM z.u", "w")}; INSERT INTO z.u VALUES (7, NULL, 'last')""",
        "DROP VIEW w; INSERT INTO z.u VALUES (-4)",
        "DROP SCHEMA z CASCADE; DROP TYPE mood CASCADE; DROP DOMAIN blob CASCADE",
    ]
    for step in steps:
        relay.sql(step)
        if not backlog:
            relay.flush()
    relay.resume()

    assert values(delivered(relay, kafka)) == [
        *(b"1goodb", b"2goodb", b"3fineb", b"4fineb", b"5fineb"),
        *(b'{"number":6,"mood":"bad","c":7}', b"last"),
    ]
    assert relay.dead_letters() == []


def test_a_writer_that_is_open_while_the_view_changes(relay, kafka, topic):
    relay.sql("CREATE TYPE mood AS ENUM ('good'); CREATE TABLE t (a text, b text, mood mood)")
    relay.sql(view(topic, "a AS payload FROM t") + "; SELECT pglsn_kafka.add_route('v')")
    relay.flush()
    with relay.connect(autocommit=False) as writer:
        writer.execute("INSERT INTO t VALUES ('a', 'b', 'good')")
        relay.sql(view(topic, "b || mood AS payload FROM t"))
        with held_up(relay, "ALTER TYPE mood RENAME VALUE 'good' TO 'fine'"):
            writer.commit()

    assert values(delivered(relay, kafka)) == [b"bgood"]


def test_a_label_is_renamed_while_a_view_is_made(relay, kafka, topic):
    relay.sql("CREATE TYPE mood AS ENUM ('good'); CREATE TABLE t (a text, mood mood)")
    with relay.connect(autocommit=False) as maker:
        maker.execute(view(topic, "a AS payload FROM t WHERE mood = 'good'"))
        maker.execute("SELECT pglsn_kafka.add_route('v')")
        with held_up(relay, "ALTER TYPE mood RENAME VALUE 'good' TO 'fine'"):
            maker.commit()
    relay.sql("INSERT INTO t VALUES ('a', 'fine')")

    assert values(delivered(relay, kafka)) == [b"a"]


def test_a_view_that_is_not_relayed_waits_for_no_lock(relay, kafka, topic):
    relay.sql("CREATE TYPE mood AS ENUM ('good'); CREATE TABLE t (a text); CREATE TABLE u (a text)")
    relay.sql(view(topic, "a AS payload FROM u", "w"))
    with relay.connect(autocommit=False) as maintenance:
        maintenance.execute("LOCK t IN SHARE UPDATE EXCLUSIVE MODE; LOCK u")
        relay.sql(f"""SET lock_timeout = '1s'; {view(topic, "a AS payload FROM t")};
                      ALTER TYPE mood RENAME VALUE 'good' TO 'fine';
                      SELECT pglsn_kafka.restart()""")
        payloads = relay.emit()

        assert values(delivered(relay, kafka)) == payloads


def test_the_table_changes_while_its_view_is_made_again(relay, kafka, topic):
    relay.sql("CREATE TABLE t (a text)")
    relay.sql(view(topic, "a AS payload FROM t") + "; SELECT pglsn_kafka.add_route('v')")
    with relay.connect(autocommit=False) as migration:
        migration.execute("DROP VIEW v")
        assert notices(relay, "SET lock_timeout = '5s'; ALTER TABLE t SET (fillfactor = 80)") == ""
        with held_up(relay, "ALTER TABLE t RENAME a TO b"):
            migration.execute(view(topic, "upper(a) AS payload FROM t"))
            migration.commit()
    relay.sql("INSERT INTO t VALUES ('a')")
    relay.sql("SELECT pglsn_kafka.drop_route('v'); INSERT INTO t VALUES ('late')")

    assert values(delivered(relay, kafka)) == [b"A"]


def test_a_listed_view_follows_a_rename_and_gains_a_key(relay, kafka, topic):
    relay.set(tables="v")
    relay.sql("CREATE TABLE t (a text);" + view(topic, "'constant' AS payload FROM t"))
    relay.sql("INSERT INTO t VALUES ('1')")
    assert "added a route" in notices(relay, "ALTER VIEW v RENAME TO w")
    relay.sql(view(topic, "'constant' AS payload, a AS key FROM t", "w"))
    relay.sql("INSERT INTO t VALUES ('2')")

    assert "no longer sent" in notices(relay, "ALTER TABLE t DROP a CASCADE")
    relay.sql("INSERT INTO t DEFAULT VALUES")
    records = [(record.key, record.value) for record in delivered(relay, kafka)]
    assert records == [(None, b"constant"), (b"2", b"constant")]


def test_a_view_under_a_renamed_tables_name_repeats_nothing(relay, kafka, topic):
    relay.set(tables="queue.events, v")
    relay.sql(view(topic, "'viewed' AS payload FROM queue.events"))
    relay.sql(f"CREATE TABLE t (payload text); SELECT pglsn_kafka.add_route('t', '{topic}')")
    relay.sql("ALTER TABLE t RENAME TO u; CREATE VIEW t AS TABLE u")
    told = notices(
        relay,
        """ALTER TABLE queue.events RENAME TO outbox;
           CREATE VIEW queue.events AS SELECT * FROM queue.outbox WHERE id > 0""",
    )
    payloads = relay.emit()
    relay.sql("INSERT INTO t VALUES ('routed')")

    assert "view queue.events is not relayed" in told
    assert "added a route to relay view public.v" in told
    assert values(delivered(relay, kafka)) == [*payloads, b"viewed", b"routed"]
    assert "stand in" in findings(relay, "tables", "warning")


def test_a_change_that_went_unnoticed_blocks(relay, kafka, topic):
    relay.sql("CREATE TABLE t (a text)")
    relay.sql(view(topic, "a AS payload FROM t") + "; SELECT pglsn_kafka.add_route('v')")
    relay.sql(f"{DISABLE}; {view(topic, 'upper(a) AS payload FROM t')}; {ENABLE}")

    relay.wait_state("blocked", "view public.v")
    relay.sql("SELECT pglsn_kafka.reset_slot()")
    relay.sql("INSERT INTO t VALUES ('a')")

    assert values(delivered(relay, kafka)) == [b"A"]


@pytest.mark.min_pg(17)
def test_with_event_triggers_off(relay, kafka, topic):
    relay.sql("CREATE TABLE t (a text)")
    relay.sql(view(topic, "a AS payload FROM t") + "; SELECT pglsn_kafka.add_route('v')")
    relay.sql(f"SET event_triggers = off; {view(topic, 'upper(a) AS payload FROM t')}")
    relay.sql("INSERT INTO t VALUES ('a')")

    assert values(delivered(relay, kafka)) == [b"A"]


def test_it_survives_a_dump(relay, kafka, topic, make_postgres):
    """A dump restores privileges last, so the owner cannot read the table when the route comes."""
    relay.sql("CREATE ROLE app; CREATE TABLE t (a text PRIMARY KEY); GRANT SELECT ON t TO app")
    relay.sql(f"""
        CREATE VIEW v AS SELECT a AS key, a || '!' AS body FROM t; ALTER VIEW v OWNER TO app;
        SELECT pglsn_kafka.add_route('v', '{topic}', 'body');
        INSERT INTO t VALUES ('old')""")
    relay.flush()
    copy = Relay(make_postgres(), topic=topic)
    copy.server.sql("CREATE ROLE app")

    copy.server.psql(relay.server.pg_dump())
    copy.sql("SELECT pglsn_kafka.reset_slot()")
    copy.sql("INSERT INTO t VALUES ('new')")

    records = [(record.key, record.value) for record in delivered(copy, kafka)]
    assert records == [(b"old", b"old!"), (b"new", b"new!")]


def test_a_table_that_takes_the_name_of_a_views_table(relay, kafka, topic):
    relay.sql("CREATE TYPE mood AS ENUM ('a'); CREATE TABLE t (a mood); CREATE TABLE new (LIKE t)")
    relay.sql(view(topic, "a AS payload FROM t") + "; SELECT pglsn_kafka.add_route('v')")
    assert notices(relay, "ALTER TYPE mood RENAME VALUE 'a' TO 'b'") == ""

    told = notices(relay, "ALTER TABLE t RENAME TO old; ALTER TABLE new RENAME TO t")

    assert "goes on reading table public.old" in told
    assert "does not read table public.t" in findings(relay, "tables", "warning")
    relay.sql(view(topic, "a AS payload FROM t") + "; INSERT INTO t VALUES ('b')")
    assert values(delivered(relay, kafka)) == [b"b"]
    assert findings(relay, "tables", "warning") == ""


def test_mistakes_in_making_a_view_again_are_named(relay, topic):
    relay.sql("CREATE TABLE t (a text)")
    right, misspelt = view(topic, "a AS payload FROM t"), view(topic, "a AS paylod FROM t")
    relay.sql(f"{right}; SELECT pglsn_kafka.add_route('v')")

    assert 'a column "payload"' in refusal(relay, f"DROP VIEW v; {misspelt}").text
    assert "public.w is still relayed" in notices(relay, f"ALTER VIEW v RENAME TO w; {right}")
    assert "were not sent" not in notices(relay, f"DROP VIEW v; {right}")
    relay.sql("DROP VIEW v")
    assert "is not relayed" in notices(relay, misspelt)
    assert "public.v has the name" in findings(relay, "tables", "warning")
    assert "were not sent" in notices(relay, "ALTER VIEW v RENAME paylod TO payload")
    assert '"keys"' in notices(relay, view(topic, "a AS payload, a AS keys FROM t"))

    relay.set(tables="listed")
    relay.sql(view(topic, "a AS payload FROM t", "listed"))
    misspelt = view(topic, "a AS paylod FROM t", "listed")
    assert "is not relayed" in notices(relay, f"DROP VIEW listed; {misspelt}")
