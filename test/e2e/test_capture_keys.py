"""Two rows that a table tells apart never share a record key."""

import json
import re
from collections import defaultdict

import psycopg
import pytest
from capturing import assert_topic_is_table, capture, capture_call, records_of
from observe import findings, notices, refusal

from harness import Relay

MODES = {
    "decimal.handling.mode": ["precise", "double", "string"],
    "time.precision.mode": [
        *["adaptive", "adaptive_time_microseconds", "connect"],
        *["isostring", "microseconds", "nanoseconds"],
    ],
    "binary.handling.mode": ["bytes", "base64", "base64-url-safe", "hex"],
    "interval.handling.mode": ["numeric", "string"],
}
DECIMAL, TIME, BINARY, INTERVAL = MODES
DOUBLE = json.dumps({DECIMAL: "double"})
DAY = "2024-01-01 00:00"

# A type, the option that it depends on, the modes that are refused, and values that lie close.
KEYS = [
    ("numeric(20)", DECIMAL, {"double"}, [2**53, 2**53 + 1]),
    ("numeric(16)", DECIMAL, {"double"}, [2**53, 2**53 + 1]),
    ("numeric(15, 5)", DECIMAL, set(), ["9999999999.99998", "9999999999.99999"]),
    ("numeric", DECIMAL, {"double"}, ["0.1", "0.10000000000000000001", 10, 100]),
    ("serial_number", DECIMAL, {"double"}, [2**53, 2**53 + 1]),
    ("numeric(20)[]", DECIMAL, {"double"}, [f"{{{2**53}}}", f"{{{2**53 + 1}}}"]),
    ("money", DECIMAL, {"double"}, ["90000000000000000.01", "90000000000000000.02"]),
    ("timestamp", TIME, {"connect"}, [f"{DAY}:00.000001", f"{DAY}:00.000002", "infinity"]),
    ("timestamp(3)", TIME, set(), [f"{DAY}:00.001", f"{DAY}:00.002", f"{DAY} BC", "-infinity"]),
    ("timestamp[]", TIME, {"connect"}, [f"{{{DAY}:00.000001}}", f"{{{DAY}:00.000002}}"]),
    ("timestamptz", TIME, set(), [f"{DAY}:00.000001", f"{DAY}:00.000002", f"{DAY}:00.000001 BC"]),
    ("time", TIME, {"connect", "isostring"}, ["00:00", "00:00:00.000001", "24:00"]),
    ("time(3)", TIME, {"isostring"}, ["00:00", "00:00:00.001", "24:00"]),
    ("date", TIME, set(), ["0001-01-01", "0001-01-01 BC", "5874897-12-31", "infinity"]),
    ("interval", INTERVAL, {"numeric"}, ["1 mon", "30 days 10:30", "-0.5 s", "0.5 s"]),
    ("bytea", BINARY, set(), ["", r"\x00", r"\x0000", r"\xfb", r"\xff"]),
    ("timetz", None, {None}, ["12:00+01", "11:00+00"]),
    ("varbit", None, {None}, ["1", "01"]),
    ("varbit(1)", None, {None}, ["", "0"]),
    ('"bit"', None, {None}, ["1", "01"]),
    ("regproc", None, {None}, []),
    ("bit(9)", None, set(), ["000000000", "000000001", "100000000"]),
    ("varbit[]", None, set(), ["{1}", "{01}"]),
    ("interval[]", None, set(), ["{1 mon}", "{30 days 10:30}"]),
    ("int8", None, set(), [2**53, 2**53 + 1]),
    ("float4", None, set(), ["1", "1.0000001", "1e-45", "0"]),
    ("float8", None, set(), ["1", "1.0000000000000002", "5e-324", "0"]),
    ("text[]", None, set(), ["{NULL}", '{"NULL"}', '{""}', "{}"]),
    ("inet", None, set(), ["10.0.0.1", "10.0.0.1/8"]),
    ("jsonb", None, set(), ['"1"', "1", "null", f"{2**53}", f"{2**53 + 1}"]),
]


def try_capture(session, relay, table, form, options):
    """Returns the hint of a refusal, or None."""
    try:
        with session.transaction():
            arguments = {"format": form, "options": json.dumps(options), "snapshot": False}
            session.execute(capture_call(relay, table, **arguments))
    except psycopg.errors.ObjectNotInPrerequisiteState as error:
        return error.diag.message_hint
    return None


def test_each_type_and_option_tells_keys_apart_or_is_refused(relay, kafka):
    relay.sql("CREATE DOMAIN serial_number AS numeric(20)")
    relay.pause()
    expected = {}
    cases = [(*key, mode) for key in KEYS for mode in MODES.get(key[1], [None])]
    with relay.connect() as session, session.transaction():
        for number, (kind, option, refused, values, mode) in enumerate(cases):
            table, form = f"t{number}", ["json", "connect_json"][number % 2]
            session.execute(f"CREATE TABLE {table} (id {kind} PRIMARY KEY)")
            hint = try_capture(session, relay, table, form, {option: mode} if option else {})
            assert (hint is not None) == (mode in refused), (kind, mode)
            if hint and not option:
                assert "key_columns" in hint
                continue
            if hint:
                named = json.loads(re.search(r"\{.*?\}", hint)[0])
                assert not try_capture(session, relay, table, form, named), (kind, hint)
            session.execute(f"INSERT INTO {table} VALUES " + ", ".join(f"('{v}')" for v in values))
            expected[table] = len(values)
    relay.resume()

    keys = defaultdict(set)
    for record in records_of(relay, kafka):
        value = json.loads(record.value)
        keys[value.get("payload", value)["source"]["table"]].add(record.key)
    # An int64 of nanoseconds cannot reach back before 1677.
    for letter in relay.dead_letters():
        assert "cannot hold" in letter["error"]
        keys[letter["source"].removeprefix("public.")].add(letter["event_id"])
    assert {table: len(each) for table, each in keys.items()} == expected


def test_an_array_with_other_bounds_does_not_pass_for_another_row(relay, kafka):
    relay.sql("CREATE TABLE orders (id int[] PRIMARY KEY)")
    capture(relay, snapshot=False)
    relay.sql("INSERT INTO orders VALUES ('{7}'), ('[0:0]={7}')")
    relay.sql("DELETE FROM orders WHERE id[0] = 7")
    assert_topic_is_table(relay, kafka)
    assert "does not begin at 1" in relay.dead_letters()[0]["error"]


def test_equal_keys_that_are_spelled_differently_leave_one_row(relay, kafka):
    relay.sql("""CREATE TABLE orders (id numeric, f float8, span interval,
                     PRIMARY KEY (id, f, span))""")
    capture(relay, options=json.dumps({DECIMAL: "string", INTERVAL: "string"}), snapshot=False)
    relay.sql("""INSERT INTO orders VALUES (1.0, 0, '1 day'); UPDATE orders SET id = 1.00;
                 UPDATE orders SET f = '-0'; UPDATE orders SET span = '24 hours'""")
    last = {record.key: record.value for record in records_of(relay, kafka)}
    assert [json.loads(key) for key, value in last.items() if value] == [
        {"id": "1.00", "f": 0, "span": "P0Y0M0DT24H0M0S"}
    ]


def test_a_key_that_two_rows_can_hold_at_once_is_refused(relay, kafka):
    for table, columns, text in [
        ("deferred", "id int PRIMARY KEY DEFERRABLE", "deferrable"),
        ("unkeyed", "id int NOT NULL UNIQUE INITIALLY DEFERRED", "deferrable"),
        ("nullable", "id int UNIQUE", "SET NOT NULL"),
    ]:
        relay.sql(f"CREATE TABLE {table} ({columns}); ALTER TABLE {table} REPLICA IDENTITY FULL")
        for statement in (
            capture_call(relay, table),
            f"SET check_function_bodies = off; {capture_call(relay, table, key_columns='{id}')}",
            f"INSERT INTO pglsn_kafka.captures (source, key_columns) VALUES ('{table}', '{{id}}')",
        ):
            refused = refusal(relay, statement)
            assert (refused.sqlstate, text in refused.text) == ("55000", True), refused
    assert "has no key" in notices(relay, capture_call(relay, "nullable", key_columns="{}"))
    assert "empty" in refusal(relay, capture_call(relay, "deferred", key_columns="{}")).text

    relay.sql("""CREATE TABLE orders (id int PRIMARY KEY DEFERRABLE, code int NOT NULL UNIQUE);
                 ALTER TABLE orders REPLICA IDENTITY FULL;
                 INSERT INTO orders VALUES (1, 1), (2, 2), (3, 3)""")
    capture(relay, key_columns="{code}")
    relay.sql("UPDATE orders SET id = id + 1")
    assert_topic_is_table(relay, kafka)


@pytest.mark.min_pg(15)
def test_an_index_that_takes_one_null_makes_a_key(relay, kafka):
    relay.sql("""CREATE TABLE orders (id int UNIQUE NULLS NOT DISTINCT);
                 ALTER TABLE orders REPLICA IDENTITY FULL""")
    assert not notices(relay, capture_call(relay, snapshot=False))
    relay.sql("INSERT INTO orders VALUES (NULL), (0); DELETE FROM orders WHERE id = 0")
    assert_topic_is_table(relay, kafka)


def test_no_change_makes_keys_collide(relay):
    relay.sql("""CREATE TABLE orders (id int PRIMARY KEY, at timetz NOT NULL);
                 CREATE TABLE coded (code numeric(20) NOT NULL CONSTRAINT once UNIQUE);
                 CREATE TABLE log (n int);
                 ALTER TABLE orders REPLICA IDENTITY FULL; ALTER TABLE coded REPLICA IDENTITY FULL;
                 ALTER TABLE log REPLICA IDENTITY FULL""")
    capture(relay, options=DOUBLE, snapshot=False)
    capture(relay, "coded", snapshot=False)
    capture(relay, "log", snapshot=False)
    rekey = "ALTER TABLE orders DROP CONSTRAINT orders_pkey, ADD PRIMARY KEY"
    for statement in (
        "ALTER TABLE orders ALTER id TYPE numeric(20)",
        "SET check_function_bodies = off; ALTER TABLE orders ALTER id TYPE numeric",
        f"{rekey} (id, at)",
        f"{rekey} (id) DEFERRABLE",
        f"SET check_function_bodies = off; {rekey} (id) INITIALLY DEFERRED",
        "ALTER TABLE log ADD id serial PRIMARY KEY DEFERRABLE",
        "SET check_function_bodies = off; ALTER TABLE log ADD id serial PRIMARY KEY DEFERRABLE",
        "SET check_function_bodies = off; ALTER TABLE log ADD at timetz PRIMARY KEY",
        "ALTER TABLE coded ALTER code DROP NOT NULL",
        "ALTER TABLE coded DROP CONSTRAINT once, ADD UNIQUE (code) DEFERRABLE",
        """CREATE UNIQUE INDEX spare ON orders (id);
           ALTER TABLE orders DROP CONSTRAINT orders_pkey,
               ADD PRIMARY KEY USING INDEX spare DEFERRABLE""",
        f"UPDATE pglsn_kafka.captures SET options = '{DOUBLE}'",
        "UPDATE pglsn_kafka.captures SET key_columns = '{at}' WHERE source = 'orders'::regclass",
        capture_call(relay, "coded", options=DOUBLE),
    ):
        refused = refusal(relay, statement)
        assert (refused.sqlstate, "share a key" in refused.text) == ("55000", True), refused
    relay.sql("ALTER TABLE orders ALTER id TYPE numeric(15), ADD UNIQUE (id) DEFERRABLE")


def test_an_existing_capture_goes_on_and_is_named(relay, make_postgres, kafka):
    tables = {
        "wide": "id numeric(20) PRIMARY KEY",
        "deferred": "id int PRIMARY KEY DEFERRABLE",
        "unkeyed": "id int NOT NULL UNIQUE DEFERRABLE",
        "nullable": "id int UNIQUE",
    }
    # As a dump of release 0.2.0 loads them.
    for table, column in tables.items():
        key = "NULL" if "PRIMARY" in column else "'{id}'"
        relay.sql(f"""CREATE TABLE {table} ({column}, n int);
                      ALTER TABLE {table} REPLICA IDENTITY FULL; SET check_function_bodies = off;
                      SET LOCAL search_path = '';
                      INSERT INTO pglsn_kafka.captures (source, topic, key_columns, options)
                      VALUES ('public.{table}', '{relay.topic}', {key}, '{DOUBLE}')""")
    restored = Relay(make_postgres(), topic=relay.topic)
    restored.server.psql(relay.server.pg_dump())
    restored.sql("SELECT pglsn_kafka.reset_slot()")
    for table in tables:
        restored.sql(f"""ALTER TABLE {table} ADD note text, ALTER n TYPE bigint,
                             ADD UNIQUE (n) DEFERRABLE;
                         ALTER TABLE {table} RENAME id TO number; CREATE INDEX ON {table} (n)""")
        again = capture_call(restored, table, options=DOUBLE, snapshot=False)
        assert "share a key" in notices(restored, again)
        restored.sql(f"INSERT INTO {table} VALUES (1)")
    assert len(records_of(restored, kafka)) == len(tables)
    named = findings(restored, "captures", "warning")
    assert set(re.findall(r"table public\.(\w+) can share a key", named)) == set(tables)
    worse = "ALTER TABLE deferred ALTER number TYPE numeric"
    assert "share a key" in refusal(restored, worse).text


def test_a_migration_that_was_not_followed_does_not_stop_the_relay_for_good(relay, kafka):
    relay.sql("CREATE TABLE orders (id int PRIMARY KEY)")
    capture(relay, options=DOUBLE, snapshot=False)
    relay.sql("""ALTER EVENT TRIGGER pglsn_kafka_ddl_end DISABLE;
                 ALTER TABLE orders ALTER id TYPE numeric;
                 ALTER EVENT TRIGGER pglsn_kafka_ddl_end ENABLE ALWAYS""")
    relay.wait_state("blocked", "changed unnoticed")
    relay.sql("SELECT pglsn_kafka.reset_slot()")
    relay.sql("INSERT INTO orders VALUES (1)")
    assert len(records_of(relay, kafka)) == 1
    assert "share a key" in findings(relay, "captures", "warning")
