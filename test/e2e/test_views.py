"""A view as a route: its records, its refusals, its rights and its failures."""

import json

import pytest
from observe import delivered, findings, notices, own_headers, refusal, values

ORDER_LOG = """
    CREATE TABLE order_log (
        order_id int, kind text, total numeric NOT NULL DEFAULT 0,
        created_at timestamptz DEFAULT '2030-01-02 03:04:05+09')"""


def route_view(relay, topic, select, name="v"):
    """A routed view, of which `select` is all after its topic."""
    relay.sql(f"CREATE VIEW {name} AS SELECT '{topic}' AS topic, {select}")
    relay.sql(f"SELECT pglsn_kafka.add_route('{name}')")


@pytest.mark.parametrize("delivery", ["at_least_once", "exactly_once"])
def test_rows_go_through_the_view_whatever_the_settings(relay, kafka, topic, delivery):
    relay.sql("ALTER DATABASE shop SET timezone = 'Asia/Tokyo'")
    relay.sql("ALTER DATABASE shop SET datestyle = 'ISO, DMY'")
    relay.sql("ALTER DATABASE shop SET transform_null_equals = on")
    relay.set(delivery=delivery)
    relay.sql(f"""
        SELECT pglsn_kafka.restart();
        {ORDER_LOG};
        SET datestyle = 'SQL, DMY';
        SET transform_null_equals = off;
        CREATE VIEW order_events AS
        SELECT '{topic}.' || lower(kind) AS topic, order_id AS key,
               jsonb_build_object('id', order_id, 'total', total, 'no', kind = NULL) AS payload,
               jsonb_build_object('ce_type', kind, 'ce_time', created_at) AS headers
        FROM order_log WHERE kind <> 'draft' AND created_at < '2030-02-01' ORDER BY created_at;
        SELECT pglsn_kafka.add_route('order_events');
        RESET datestyle""")
    relay.sql("INSERT INTO order_log VALUES (7, 'Paid', 19.90), (8, 'draft', 1), (9, NULL, 1)")
    assert relay.value("SELECT pglsn_kafka.backfill('order_events')") == 1

    live, again = delivered(relay, kafka, f"{topic}.paid")

    assert (live.key, live.value) == (b"7", b'{"id": 7, "no": null, "total": 19.90}')
    assert own_headers(live) == [("ce_time", b"2030-01-01T18:04:05+00:00"), ("ce_type", b"Paid")]
    assert (again.key, again.value, own_headers(again)) == (live.key, live.value, own_headers(live))
    assert relay.stats()["events_delivered"] <= 2
    assert "order_events is relayed" in findings(relay, "tables", "ok")


def test_several_views_and_their_table(relay, kafka, topic):
    """COPY gives many rows one place in the WAL, and the views enough to use up the index."""
    relay.sql(
        ";".join(
            f"""CREATE VIEW queue.v{n:03} AS SELECT topic, '{n}:' || payload AS payload
                FROM queue.events"""
            for n in range(700)
        )
    )
    relay.sql("CREATE VIEW queue.unlisted AS SELECT topic, 'no' AS payload FROM queue.events")
    relay.set(tables="queue.*, queue.v699, queue.v001")
    statement = "COPY queue.events (id, added_at, topic, payload) FROM STDIN"
    with relay.connect() as connection, connection.cursor().copy(statement) as copy:
        for number in range(100):
            copy.write_row((number, "2030-01-01", topic, number))

    records = delivered(relay, kafka)

    assert values(records) == [b"%s%d" % (v, n) for n in range(100) for v in (b"", b"1:", b"699:")]
    ids = [record.id for record in records]
    assert ids == sorted(set(ids))
    assert len({each.split("-")[2] for each in ids}) > 1


REFUSED = {
    "a join": "payload FROM t JOIN other USING (n)",
    "a subquery": "payload FROM t WHERE n IN (SELECT n FROM other)",
    "an aggregate": "max(payload) AS payload FROM t",
    "GROUP BY": "payload FROM t GROUP BY payload",
    "a window function": "lag(payload) OVER () AS payload FROM t",
    "LIMIT": "payload FROM t LIMIT 5",
    "UNION": "payload FROM t UNION ALL SELECT 'a', 'b'",
    "returns a set": "unnest(ARRAY[payload]) AS payload FROM t",
    "no table": "'a' AS payload",
    '"inner_view"': "payload FROM inner_view",
    '"pg_authid"': "rolpassword AS payload FROM pg_authid",
    "TABLESAMPLE": "payload FROM t TABLESAMPLE SYSTEM (5)",
    "now()": "payload || now() AS payload FROM t",
    "CURRENT_TIMESTAMP": "payload FROM t WHERE at < CURRENT_TIMESTAMP",
    "CURRENT_USER": "current_user::text AS payload FROM t",
    "random()": "payload FROM t WHERE random() < 0.5",
    "current_setting(text)": "current_setting('port') AS payload FROM t",
    "pg_read_file(text)": "pg_read_file(payload) AS payload FROM t",
    "satisfies_hash_partition": "payload FROM t WHERE satisfies_hash_partition(n::oid, 2, 1, n)",
    "age(": "age(at::timestamp)::text AS payload FROM t",
    "mine(text)": "mine(payload) AS payload FROM t",
    "===": "payload FROM t WHERE payload === 'a'",
    "regclass": "n::regclass::text AS payload FROM t",
    "regconfig": "to_tsvector('english', payload)::text AS payload FROM t",
    "domain public.checked": "payload::checked AS payload FROM t",
    "cast to public.mood": "payload::mood AS payload FROM t",
    'column "mood" of type': "payload FROM t WHERE mood < 'sad'",
    "of type public.mood": "greatest(ROW(mood), ROW(mood))::text AS payload FROM t",
    'column "rank" of type': "to_json(rank) AS payload FROM t",
    "function public.mine": "payload FROM t ORDER BY mine(payload)",
    'column "pair" of type': "to_jsonb(pair) AS payload FROM t",
    "whole row, which": "to_jsonb(t) AS payload FROM t",
    "whole row as a value": "other AS payload FROM other",
    "system column xmin": "xmin::text AS payload FROM t",
    'collation "own"': "lower(payload COLLATE own) AS payload FROM t",
}


def test_each_refusal_names_the_construct(relay, kafka, topic):
    relay.set(tables="listed")
    relay.sql("""
        CREATE TYPE mood AS ENUM ('sad'); CREATE TYPE pair AS (a int, b int);
        CREATE TYPE rank AS ENUM ('low'); CREATE DOMAIN checked AS text;
        CREATE COLLATION own FROM "C";
        CREATE TABLE t (n int, payload text, at timestamptz, mood mood, pair pair, rank rank);
        CREATE FUNCTION number(rank) RETURNS json RETURN '1'::json;
        CREATE CAST (rank AS json) WITH FUNCTION number;
        CREATE TABLE other (n int);
        CREATE VIEW inner_view AS SELECT payload FROM t;
        CREATE FUNCTION mine(text) RETURNS text IMMUTABLE RETURN $1;
        CREATE OPERATOR === (FUNCTION = texteq, LEFTARG = text, RIGHTARG = text)""")
    route_view(relay, topic, "payload FROM t")

    for construct, select in REFUSED.items():
        definition = f"AS SELECT 'a' AS topic, {select}"
        for statement in (
            f"CREATE VIEW w {definition}; SELECT pglsn_kafka.add_route('w')",
            f"CREATE VIEW listed {definition}",
            f"DROP VIEW v; CREATE VIEW v {definition}",
        ):
            refused = refusal(relay, statement)
            assert (refused.sqlstate, construct in refused.text) == ("0A000", True), refused
    for construct in ("a join", "now()", "mine(text)"):
        statement = f"CREATE OR REPLACE VIEW v AS SELECT 'a' AS topic, {REFUSED[construct]}"
        assert construct in refusal(relay, statement).text
    relay.sql("INSERT INTO t (payload) VALUES ('kept')")

    assert values(delivered(relay, kafka)) == [b"kept"]


@pytest.mark.min_pg(17)
def test_a_json_function_cannot_bring_in_a_domains_check(relay):
    relay.sql("CREATE DOMAIN d AS text; CREATE TYPE e AS ENUM (); CREATE TABLE t (j jsonb)")

    for call in (
        "VALUE(j, '$' RETURNING d)",
        "QUERY(j, '$' RETURNING d[])",
        "VALUE(j, '$' RETURNING e)",
    ):
        statement = f"""CREATE VIEW v AS SELECT 'a' AS topic, JSON_{call}::text AS payload FROM t;
                        SELECT pglsn_kafka.add_route('v')"""
        assert "a JSON function that returns" in refusal(relay, statement).text


def test_a_function_that_is_revoked(relay, kafka, topic):
    relay.sql("CREATE TABLE t (a text)")
    route_view(relay, topic, "upper(a) AS payload FROM t")
    relay.sql("REVOKE EXECUTE ON FUNCTION upper(text) FROM PUBLIC; ALTER TABLE t RENAME a TO b")
    relay.sql("SELECT pglsn_kafka.restart(); INSERT INTO t VALUES ('a')")

    statement = "CREATE OR REPLACE VIEW v AS SELECT 'a' AS topic, upper(b) AS payload FROM t"
    assert "not every role may call" in refusal(relay, statement).text
    assert values(delivered(relay, kafka)) == [b"A"]


def test_children_by_inheritance_get_a_warning(relay):
    relay.sql("CREATE TABLE t (topic text, payload text); CREATE TABLE child () INHERITS (t)")
    route = "CREATE VIEW {0} AS TABLE {1} t; SELECT pglsn_kafka.add_route('{0}')".format

    assert "FROM ONLY" in notices(relay, route("v", ""))
    assert notices(relay, route("w", "ONLY")) == ""


def test_a_listed_view_that_cannot_be_relayed_is_named(relay, make_postgres):
    relay.sql("CREATE VIEW timed AS SELECT topic, now() AS payload FROM queue.events")
    relay.set(tables="timed, bare")
    relay.flush()

    assert "now()" in findings(relay, "tables", "error")
    assert "view public.timed in pglsn_kafka.tables is not relayed" in relay.server.log()
    assert 'no column "payload"' in notices(relay, "CREATE VIEW bare AS SELECT 'a' AS topic")
    assert "now()" in notices(relay, "ALTER VIEW timed OWNER TO pg_monitor")
    make_postgres({"pglsn_kafka.tables": "timed, bare"}).psql(relay.server.pg_dump())


def test_a_view_gives_its_owner_no_new_rights(relay, kafka, topic):
    relay.set(tables="listed")
    relay.sql("""
        CREATE ROLE app LOGIN;
        GRANT CREATE ON SCHEMA public TO app;
        GRANT EXECUTE ON FUNCTION pglsn_kafka.add_route TO app;
        GRANT INSERT ON pglsn_kafka.routes TO app;
        CREATE TABLE open (payload text); CREATE TABLE secret (payload text);
        CREATE TABLE guarded (payload text); ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
        GRANT SELECT ON open, guarded TO app""")
    select = f"AS SELECT '{topic}' AS topic, payload FROM"
    relay.sql(f"CREATE VIEW v {select} open; SELECT pglsn_kafka.add_route('v')", user="app")

    for table in ("secret", "guarded"):
        relay.sql(f"CREATE VIEW later_{table} {select} {table}", user="app")
        for statement in (
            f"CREATE OR REPLACE VIEW v {select} {table}",
            f'CREATE OR REPLACE RULE "_RETURN" AS ON SELECT TO v DO INSTEAD {select[3:]} {table}',
            f"CREATE VIEW listed {select} {table}",
            f"ALTER VIEW later_{table} RENAME TO listed",
            f"DROP VIEW v; CREATE VIEW v {select} {table}",
            f"SELECT pglsn_kafka.add_route('later_{table}')",
            f"INSERT INTO pglsn_kafka.routes VALUES ('later_{table}')",
        ):
            assert refusal(relay, statement, user="app").sqlstate == "42501", statement
    relay.set(tables="later_secret, later_guarded")
    relay.sql("REVOKE SELECT ON open FROM app; ALTER TABLE open RENAME payload TO body")
    for table in ("secret", "guarded", "open"):
        relay.sql(f"INSERT INTO {table} VALUES ('{table}')")

    assert values(delivered(relay, kafka)) == [b"open"]
    assert "its owner may not read" in findings(relay, "tables", "error")


@pytest.mark.parametrize("delivery", ["at_least_once", "exactly_once"])
def test_a_row_that_fails_is_held_and_can_be_retried(relay, kafka, topic, delivery):
    relay.set(delivery=delivery)
    relay.sql("CREATE TABLE t (n text, raw bytea, note text, private text)")
    route_view(relay, topic, "n::int || encode(raw, 'hex') AS payload, note AS key FROM t")
    relay.flush()
    pid = relay.stats()["pid"]
    relay.sql(r"""INSERT INTO t (n, raw, private) SELECT unnest('{1,card-4111,"",2}'::text[]),
                  '\x00ff', 'hidden'""")

    assert values(delivered(relay, kafka)) == [b"100ff", b"200ff"]
    letter, _ = relay.dead_letters()
    assert (letter["source"], letter["topic"]) == ("public.v", None)
    assert json.loads(letter["payload"]) == {"n": "card-4111", "raw": r"\x00ff", "note": None}
    assert "invalid input syntax for type integer" in letter["error"]
    assert "4111" not in letter["error"] + relay.server.log()

    assert relay.value("SELECT pglsn_kafka.retry_dead_letters()") == 2
    relay.flush()
    assert relay.dead_letters()[0]["error"] == letter["error"]
    relay.sql(f"""CREATE OR REPLACE VIEW v AS SELECT '{topic}' AS topic,
                  n || encode(raw, 'hex') AS payload, note AS key FROM t WHERE n <> ''""")
    assert "1 dead letter was deleted" in notices(relay, "SELECT pglsn_kafka.retry_dead_letters()")

    (retried,) = delivered(relay, kafka)[2:]
    assert retried.value == b"card-411100ff"
    assert own_headers(retried) == [("pglsn-original-id", letter["event_id"].encode())]
    assert relay.dead_letters() == []
    assert relay.stats()["pid"] == pid


def test_a_held_row_is_not_read_under_names_that_have_moved(relay, kafka, topic):
    relay.sql("CREATE TYPE mood AS ENUM ('good'); CREATE TABLE t (a text, b text, m mood)")
    route_view(relay, topic, "a::int || b AS payload FROM t WHERE m = 'good'")
    relay.sql("INSERT INTO t VALUES ('A', 'B', 'good')")

    def retry(change):
        relay.flush()
        relay.sql(f"{change}; SELECT pglsn_kafka.retry_dead_letters()")
        relay.flush()
        return "".join(letter["error"] for letter in relay.dead_letters())

    def edit(row):
        return f"UPDATE pglsn_kafka.dead_letters SET payload = '{json.dumps(row)}'"

    assert "for enum" in retry(f"""
        ALTER TYPE mood RENAME VALUE 'good' TO 'fine';
        CREATE OR REPLACE VIEW v AS SELECT '{topic}' AS topic, a || b AS payload FROM t
        WHERE m = 'fine'""")
    swap = "ALTER TABLE t RENAME a TO c; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME c TO b"
    assert "another column" in retry(f"{edit({'a': 'A', 'b': 'B', 'm': 'fine'})}; {swap}")
    assert (
        retry(edit({"b": "A", "a": "B", "m": "fine"}) + """, headers = '{"pglsn-row": ""}'""") == ""
    )
    assert values(delivered(relay, kafka)) == [b"AB"]


def test_backfill_rules_out_partitions_in_utc(relay, kafka, topic):
    relay.sql("""
        CREATE TABLE t (payload int, at timestamptz) PARTITION BY RANGE (at);
        CREATE TABLE early PARTITION OF t FOR VALUES FROM (MINVALUE) TO ('2030-01-01 03:00+00');
        CREATE TABLE late PARTITION OF t FOR VALUES FROM ('2030-01-01 03:00+00') TO (MAXVALUE);
        INSERT INTO t VALUES (1, '2030-01-01 01:00+00'), (2, '2030-01-01 09:00+00'),
                             (3, '2030-01-01 11:00+00')""")
    route_view(relay, topic, "* FROM t WHERE at >= date '2030-01-01' ORDER BY at")

    relay.sql("""SET timezone = 'America/New_York';
                 SELECT pglsn_kafka.backfill('v', $$at < '2030-01-01 05:00'$$)""")

    assert values(delivered(relay, kafka)) == [b"1", b"2"]


@pytest.mark.slow
def test_rows_that_run_too_long_or_read_the_clock(relay, kafka, topic):
    relay.sql("CREATE TABLE t (size int, at text)")
    is_composite = r"repeat('a', size) ~ '^(aa+)\1+$'"
    route_view(relay, topic, f"concat({is_composite}, at::date) AS payload FROM t")
    relay.flush()
    pid = relay.stats()["pid"]
    relay.sql("INSERT INTO t VALUES (1000003, NULL), (4, ' Today'), (2e9, NULL), (4, '2030-01-02')")

    assert values(delivered(relay, kafka)) == [b"t2030-01-02"]
    slow, clock, huge = (letter["error"] for letter in relay.dead_letters())
    assert "too long" in slow
    assert "type date" in clock
    assert "failed on the row" in huge
    assert relay.stats()["pid"] == pid


def test_backfill_of_a_random_key_names_the_view_to_write(relay, kafka, topic):
    relay.sql(f"""
        CREATE TABLE t (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), at timestamptz, payload int);
        INSERT INTO t (at, payload)
        SELECT now() + n * interval '1s', n FROM generate_series(1, 20) n ORDER BY random();
        SELECT pglsn_kafka.add_route('t', '{topic}')""")
    assert notices(relay, "SELECT pglsn_kafka.backfill('queue.events')") == ""

    told = notices(relay, "BEGIN; SELECT pglsn_kafka.backfill('t'); ROLLBACK")
    assert "arbitrary order" in told
    relay.sql(told[told.index("CREATE VIEW") :])

    assert "through a view" in refusal(relay, "SELECT pglsn_kafka.backfill('t')").text
    assert notices(relay, "SELECT pglsn_kafka.backfill('t_in_order', 'payload > 2')") == ""
    relay.sql("INSERT INTO t (payload) VALUES (21)")
    assert values(delivered(relay, kafka)) == [b"%d" % n for n in range(3, 22)]
