"""Columns and migrations that would give a wrong record: each is handled, refused or warned of."""

from concurrent.futures import ThreadPoolExecutor
from itertools import product

import pytest
from observe import delivered, findings, notices, own_headers, refusal, values

from harness import Relay, wait_until

pytestmark = pytest.mark.settings({"pglsn_kafka.tables": "queue.*"})

VIRTUAL_ROLES = {
    "payload": ("int", "'t', 'v'"),
    "key": ("int", "'t', 'n', key_column => 'v'"),
    "topic": ("int", "'t${v}', 'n'"),
    "headers": ("text", "'t', 'n', headers_column => 'v'"),
    "header": ("int", """'t', 'n', header_columns => '{"h": "v"}'"""),
    "partition": ("int", "'t', 'n', partition_column => 'v'"),
    "timestamp": ("int8", "'t', 'n', timestamp_column => 'v'"),
}


@pytest.mark.min_pg(18)
def test_a_virtual_column_is_refused_in_every_role(relay, kafka, topic):
    for role, (kind, arguments) in VIRTUAL_ROLES.items():
        relay.sql(f"CREATE TABLE t_{role} (n int, v {kind} GENERATED ALWAYS AS (n * 2))")
        refused = refusal(relay, f"SELECT pglsn_kafka.add_route('t_{role}', {arguments})")
        assert (refused.sqlstate, "STORED" in refused.text) == ("0A000", True), role
    listed = (
        "CREATE TABLE queue.t (topic text, key text, n int, payload int GENERATED ALWAYS AS (n * 2)"
    )
    for statement in (
        f"{listed})",
        "ALTER TABLE queue.events ADD key int GENERATED ALWAYS AS (id)",
        "ALTER TABLE queue.events ADD headers text GENERATED ALWAYS AS ('{}')",
    ):
        assert "virtual" in refusal(relay, statement).text, statement

    relay.sql(f"{listed} STORED, spare int GENERATED ALWAYS AS (n))")
    relay.sql("INSERT INTO queue.t VALUES (%s, 'k', 21)", [topic])
    assert values(delivered(relay, kafka)) == [b"42"]


@pytest.mark.min_pg(18)
def test_a_virtual_column_that_a_setting_brings_in_blocks(relay, kafka, topic):
    relay.sql(
        "CREATE TABLE t (topic text, key text, n int, payload int GENERATED ALWAYS AS (n * 2))"
    )
    relay.set(tables="t")
    relay.flush()
    assert "virtual" in findings(relay, "tables", "error")

    relay.sql("INSERT INTO t VALUES (%s, 'k', 21)", [topic])

    relay.wait_state("blocked", "virtual")
    assert kafka.read_all(topic) == []
    relay.set(tables="")
    relay.sql("SELECT pglsn_kafka.reset_slot(); SELECT pglsn_kafka.flush()")
    relay.sql("ALTER TABLE t DROP payload, ADD payload int GENERATED ALWAYS AS (n * 2) STORED")
    relay.set(tables="t")
    relay.flush()
    relay.sql("SELECT pglsn_kafka.backfill('t')")
    assert values(delivered(relay, kafka)) == [b"42"]


SWAPS = {
    "by renames": "ADD new text; RENAME {0} TO old; RENAME new TO {0}",
    "by adding": "RENAME {0} TO old; ADD {0} text",
    "in two steps": "RENAME {0} TO tmp; RENAME tmp TO old; ADD new text; RENAME new TO {0}",
}


@pytest.mark.parametrize("paused", [False, True])
@pytest.mark.parametrize("routed", [False, True])
def test_a_column_that_takes_an_old_name_takes_its_role(relay, kafka, topic, routed, paused):
    if paused:
        relay.pause()
    expected = []
    for number, steps in enumerate(SWAPS.values()):
        for column in ("payload", "key", "topic", "headers"):
            if routed and steps == SWAPS["by adding"]:
                continue  # a route stays with its column then
            table = f"queue.t_{number}_{column}"
            relay.sql(f"CREATE TABLE {table} (topic text, key text, headers text, payload text)")
            if routed:
                relay.sql(
                    "SELECT pglsn_kafka.add_route(%s, key_column => 'key', "
                    "headers_column => 'headers')",
                    [table],
                )
            for step in steps.format(column).split("; "):
                relay.sql(f"ALTER TABLE {table} {step}")
            insert = f"INSERT INTO {table} (topic, key, headers, payload) VALUES (%s, 'k', %s, %s)"
            relay.sql(insert, [topic, '{"h": "v"}', table])
            relay.sql(f"ALTER TABLE {table} DROP old")
            expected.append((b"k", [("h", b"v")], table.encode()))
    relay.resume(wait=False)

    records = delivered(relay, kafka)

    assert [(each.key, own_headers(each), each.value) for each in records] == expected


def route_and_migrate(relay, *transactions):
    """Route t (k, data, spare), and run each migration in a transaction. Returns their notices."""
    relay.sql(f"""
        CREATE TABLE t (k text DEFAULT 'k', data text, spare int);
        SELECT pglsn_kafka.add_route('t', '{relay.topic}', 'data', 'k')""")
    return "\n".join(notices(relay, each) for each in transactions)


RENAME = "ALTER TABLE t RENAME data TO body"
ADD = "ALTER TABLE t ADD data int"
TAKEOVERS = {
    "added later": [RENAME, ADD],
    "added at once": [f"{RENAME}; {ADD}"],
    "renamed": [RENAME, "ALTER TABLE t RENAME spare TO data"],
}


@pytest.mark.parametrize("how", TAKEOVERS)
def test_an_application_that_goes_on_with_a_renamed_column_sends_no_tombstone(relay, kafka, how):
    said = route_and_migrate(relay, *TAKEOVERS[how])

    relay.sql("INSERT INTO t (body) VALUES ('1'), (NULL)")
    relay.sql("SELECT pglsn_kafka.backfill('t')")

    assert values(delivered(relay, kafka)) == [b"1", None] * 2
    assert "WARNING" in said and "add_route()" in said
    assert '"body"' in findings(relay, "tables", "warning")
    assert findings(relay, "recorded_tables", "ok")
    relay.sql("SELECT pglsn_kafka.add_route('t', %s, 'body', 'k')", [relay.topic])
    assert findings(relay, "tables", "warning") == ""


def test_a_column_that_is_added_later_under_an_old_name_is_never_sent(relay, kafka):
    route_and_migrate(relay, *TAKEOVERS["added later"])

    relay.sql("INSERT INTO t (body, data) VALUES ('1', 7), (NULL, 7)")

    assert values(delivered(relay, kafka)) == [b"1", None]
    assert "body" in refusal(relay, "ALTER TABLE t DROP body").text


def test_a_column_that_is_added_with_the_rename_stands_in_until_the_old_one_goes(relay, kafka):
    route_and_migrate(relay, *TAKEOVERS["added at once"])

    relay.sql("INSERT INTO t (body, data) VALUES ('1', 7), (NULL, 2)")
    relay.sql("ALTER TABLE t DROP body; INSERT INTO t (data) VALUES (3)")

    assert values(delivered(relay, kafka)) == [b"1", b"2", b"3"]
    assert findings(relay, "tables", "warning") == ""


def test_two_columns_of_a_route_trade_names(relay, kafka, topic):
    relay.sql(f"""
        CREATE TABLE t (a text, b text);
        SELECT pglsn_kafka.add_route('t', '{topic}', 'a', 'b');
        ALTER TABLE t RENAME a TO tmp; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME tmp TO b;
        INSERT INTO t (a, b) VALUES ('value', 'key'), (NULL, 'key')""")

    records = [(each.key, each.value) for each in delivered(relay, kafka)]
    assert records == [(b"key", b"value"), (b"key", None)]


def test_an_old_name_with_a_default_is_warned_of_until_the_route_is_given_anew(relay):
    relay.sql("""
        CREATE TABLE t (payload text);
        SELECT pglsn_kafka.add_route('t', 'x');
        ALTER TABLE t RENAME payload TO old""")

    said = notices(relay, "ALTER TABLE t ADD payload text DEFAULT '{}'")

    assert "WARNING" in said and "add_route()" in said
    assert '"old" of table public.t is still relayed' in findings(relay, "tables", "warning")
    relay.sql("SELECT pglsn_kafka.add_route('t', 'x', 'old')")
    assert findings(relay, "tables", "warning") == ""


@pytest.mark.parametrize(
    ("columns", "route", "words"),
    [
        ("payload oid", "", ["large object", "@Lob"]),
        ("payload blob", "", ["large object", "@Lob"]),
        ("payload text, at timestamp", ", timestamp_column => 'at'", ["Asia/Tokyo", "timestamptz"]),
    ],
)
@pytest.mark.settings({"timezone": "Asia/Tokyo"})
def test_add_route_and_check_warn_of_a_type(relay, columns, route, words):
    relay.sql(f"CREATE DOMAIN blob AS oid; CREATE TABLE t ({columns})")

    said = notices(relay, f"SELECT pglsn_kafka.add_route('t', 'x'{route})")

    for text in (said, findings(relay, "tables", "warning")):
        assert all(word in text for word in words), text
    assert notices(relay, "ALTER TABLE t ADD unrelated int") == ""


def test_a_timestamp_without_a_zone_is_fine_in_utc(relay):
    relay.sql("CREATE TABLE t (payload text, at timestamp)")

    assert notices(relay, "SELECT pglsn_kafka.add_route('t', 'x', timestamp_column => 'at')") == ""


def test_a_timestamp_in_seconds_is_warned_of(relay, topic):
    relay.sql(f"""
        CREATE TABLE t (payload text, at int8);
        SELECT pglsn_kafka.add_route('t', '{topic}', timestamp_column => 'at');
        INSERT INTO t VALUES ('1', extract(epoch FROM now()))""")

    relay.server.wait_log(
        'WARNING: +column "at" of table public.t gives a record a timestamp in 1970'
    )


def test_a_listed_tables_column_that_is_left_out_is_warned_of(relay):
    for number, column in enumerate(["headers bytea", "headers text[]", '"Key" text']):
        said = notices(relay, f"CREATE TABLE queue.t{number} (topic text, payload text, {column})")
        name = column.split()[0].strip('"')
        assert f'WARNING: column "{name}" of table queue.t{number} is not sent' in said
        assert f'"{name}" of table queue.t{number}' in findings(relay, "tables", "warning")

    relay.sql("CREATE TABLE later (topic text, payload text, headers bytea)")
    relay.set(tables="later")
    relay.server.wait_log('WARNING: +column "headers" of table public.later is not sent')


def test_migrations_that_change_the_records_say_so(relay):
    relay.sql("ALTER TABLE queue.events ADD key int, ADD headers json")
    for change, words in [
        ("ALTER key TYPE int8", None),
        ("ALTER key TYPE varchar", None),
        ("ALTER key TYPE char(9)", "partition may change"),
        ("ALTER headers TYPE jsonb", None),
        ("ALTER headers TYPE bytea USING NULL", "not sent"),
        ("ALTER headers TYPE text", None),
        ("DROP headers", "no headers"),
        ("DROP key", "no key"),
        ("ALTER payload TYPE oid USING NULL", "large object"),
    ]:
        said = notices(relay, f"ALTER TABLE queue.events {change}")
        assert ("WARNING" in said and words in said) if words else said == "", change


def test_copies_of_an_outbox_under_a_wildcard(relay, kafka):
    payloads = relay.emit(2)
    relay.sql("""
        CREATE MATERIALIZED VIEW queue.recent AS SELECT id, topic, payload::text FROM queue.events;
        CREATE UNIQUE INDEX ON queue.recent (id)""")
    payloads += relay.emit(1)
    relay.sql("REFRESH MATERIALIZED VIEW CONCURRENTLY queue.recent")

    said = notices(relay, "BEGIN; CREATE TABLE queue.backup AS TABLE queue.events; ROLLBACK")

    assert "WARNING: the rows copied into table queue.backup are events" in said
    assert notices(relay, "CREATE TABLE public.backup AS TABLE queue.events") == ""
    assert values(delivered(relay, kafka)) == payloads


VIEW = "MATERIALIZED VIEW queue.recent AS SELECT id, topic, payload::text FROM queue.events"


def test_a_view_is_known_before_its_commit_is_visible(relay, kafka):
    payloads = relay.emit(2)
    relay.flush()
    relay.server.set(synchronous_standby_names="nobody", synchronous_commit="local")
    waiting = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'"

    with ThreadPoolExecutor() as pool, relay.connect() as session:
        session.execute("SET synchronous_commit = on")
        job = pool.submit(session.execute, f"CREATE {VIEW}")
        try:
            wait_until(lambda: relay.sql(waiting), 30, "the commit to wait")
            written = relay.value("SELECT pg_current_wal_flush_lsn()")
            read = "SELECT received_lsn >= %s::pg_lsn FROM pglsn_kafka.stats"
            wait_until(lambda: relay.value(read, [written]), 30, "the relay to read the commit")
        finally:
            session.cancel()
        job.result()
    relay.server.set(synchronous_standby_names="")

    assert values(delivered(relay, kafka)) == payloads


@pytest.mark.parametrize("create", ["CREATE", "EXPLAIN ANALYZE CREATE"])
def test_a_view_that_is_gone_when_the_backlog_is_read(relay, kafka, create):
    relay.sql("""
        CREATE ROLE app;
        GRANT ALL ON SCHEMA queue TO app;
        GRANT SELECT ON queue.events TO app""")
    relay.pause()
    payloads = relay.emit(2)
    relay.sql(f"SET ROLE app; {create} {VIEW}; CREATE UNIQUE INDEX ON queue.recent (id)")
    relay.sql("ALTER MATERIALIZED VIEW queue.recent RENAME TO latest")
    for how in ("CONCURRENTLY", ""):
        payloads += relay.emit(1)
        relay.sql(f"SET ROLE app; REFRESH MATERIALIZED VIEW {how} queue.latest")
    relay.sql("DROP MATERIALIZED VIEW queue.latest")
    relay.resume()

    assert values(delivered(relay, kafka)) == payloads
    assert relay.value("SELECT count(DISTINCT relid) FROM pglsn_kafka.source_history") == 1


@pytest.mark.parametrize("triggers", ["ENABLE ALWAYS", "DISABLE"])
def test_a_table_that_has_a_views_name_before_or_after_it(relay, kafka, topic, triggers):
    def table(payload):
        return f"""
            CREATE TABLE queue.recent (topic text, payload text);
            INSERT INTO queue.recent VALUES ('{topic}', '{payload}');
            DROP TABLE queue.recent"""

    for trigger in ("pglsn_kafka_ddl_end", "pglsn_kafka_sql_drop"):
        relay.sql(f"ALTER EVENT TRIGGER {trigger} {triggers}")
    relay.pause()
    payloads = relay.emit(2)
    relay.sql(f"""
        {table("before")};
        CREATE {VIEW};
        DROP MATERIALIZED VIEW queue.recent;
        {table("after")}""")
    assert refusal(relay, f"CREATE {VIEW} WHERE 1 / (id - 2) < 1").sqlstate == "22012"
    relay.sql(f"{table('after a failure')}; CREATE {VIEW}")
    relay.resume()

    assert values(delivered(relay, kafka)) == [*payloads, b"before", b"after", b"after a failure"]


def test_oids_beyond_the_signed_range(make_postgres, kafka, topic):
    server = make_postgres(start=False)
    server.tool("pg_resetwal", f"--next-oid={2**31 + 1000}", server.data, as_server=True)
    server.start()
    relay = Relay(server, topic=topic).create()

    relay.sql(f"""
        CREATE DOMAIN blob AS bytea;
        CREATE TABLE t (n int, body blob) PARTITION BY LIST (n);
        SELECT pglsn_kafka.add_route('t', '{topic}', 'body');
        CREATE TABLE rest PARTITION OF t DEFAULT;
        INSERT INTO t VALUES (1, '\\x00ff');
        ALTER TABLE t DETACH PARTITION rest;
        INSERT INTO rest VALUES (1, 'detached')""")

    assert relay.value("SELECT 'blob'::regtype::oid") > 2**31
    assert values(delivered(relay, kafka)) == [b"\x00\xff"]


def test_headers_as_frameworks_write_them(relay, kafka, topic):
    pairs = '[{"key": "b", "value": "1"}, {"value": 2, "key": "a"}, {"key": "b", "value": null}]'
    forms = ["null", "[]", "", " \n", "{}", pairs]
    wrong = ['[{"key": 1}]', '[{"name": "a", "value": "b"}]', '[["a", "b"]]', "nil", "[{}]"]
    relay.sql("CREATE TABLE queue.t (topic text, payload text, headers text)")

    relay.sql(
        "INSERT INTO queue.t SELECT %s, h, h FROM unnest(%s::text[]) h", [topic, forms + wrong]
    )
    for form in ("null", "[]", pairs):
        relay.sql("SELECT pglsn_kafka.send(%s, 'sent', headers => %s)", [topic, form])

    in_order = [("b", b"1"), ("a", b"2"), ("b", None)]
    seen = [own_headers(record) for record in delivered(relay, kafka)]
    assert seen == [[], [], [], [], [], in_order, [], [], in_order]
    assert [letter["payload"].decode() for letter in relay.dead_letters()] == wrong


def test_a_column_that_takes_a_standard_name_is_warned_of(relay):
    migrations = [
        ["RENAME {} TO former", "ADD {} text"],
        ["ADD later text", "RENAME {} TO former", "RENAME later TO {}"],
    ]
    for column, steps in product(["topic", "payload", "key", "headers"], migrations):
        relay.sql("CREATE TABLE queue.t (topic text, key text, headers text, payload text)")

        *before, last = (notices(relay, f"ALTER TABLE queue.t {s.format(column)}") for s in steps)

        assert "WARNING" not in "".join(before)
        assert f'WARNING: column "{column}" of table queue.t is relayed from now on' in last
        assert '"former"' in last
        relay.sql("DROP TABLE queue.t")


def test_a_route_that_leaves_out_what_the_last_had_is_warned_of(relay):
    relay.sql("CREATE TABLE queue.t (topic text, key text, headers text, payload text, p2 text)")
    route = "SELECT pglsn_kafka.add_route('queue.t', {})"
    whole = """'fixed', 'p2', 'key', 'headers', '{"h": "p2"}'"""

    said = notices(relay, route.format("payload_column => 'p2'"))
    assert "'key' as its key_column" in said and "'headers' as its headers_column" in said
    assert notices(relay, route.format(whole)) == notices(relay, route.format(whole)) == ""

    said = notices(relay, route.format("key_column => 'key', headers_column => 'headers'"))
    assert "'fixed' as its topic" in said and "'p2' as its header_columns" in said
    assert "key_column" not in said
