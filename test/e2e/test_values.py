"""No value becomes another on its way to a record, and none takes long to get there."""

import json
import os
import random
import warnings
from base64 import b64decode
from decimal import Decimal
from pathlib import Path

import avro.schema
import pytest
from capturing import capture, records_of
from observe import delivered, findings, notices, values
from remoting import each_decoder

from harness import Relay, wait_until
from harness.conda import add_pgvector
from harness.locales import locale_path
from harness.registry import Registry

AS_STRINGS = '{"decimal.handling.mode": "string"}'
YEN, DINARS, EUROS = "ja_JP.UTF-8", "ar_KW.UTF-8", "de_DE.UTF-8"


def rows_of(relay, kafka, topic=None):
    """Of a flat capture in JSON."""
    return [json.loads(record.value) for record in records_of(relay, kafka, topic) if record.value]


def errors(relay):
    relay.flush()
    return [letter["error"] for letter in relay.dead_letters()]


def unscaled(text):
    return int.from_bytes(b64decode(text), "big", signed=True)


# Money


@pytest.fixture
def locales(monkeypatch):
    monkeypatch.setenv("LOCPATH", locale_path("ja_JP", "ar_KW", "de_DE"))


@pytest.mark.parametrize(
    ("locale", "amount", "sent", "scale"),
    [(YEN, "1235", "1235.00", 2), (DINARS, "1.235", "1.235", 3), (EUROS, "12.35", "12.35", 2)],
)
def test_money_keeps_its_amount(
    locales, make_postgres, kafka, new_topic, locale, amount, sent, scale
):
    relay = Relay(make_postgres({"lc_monetary": locale}), topic=new_topic()).create()
    strings, viewed = new_topic(), new_topic()
    insert = f"INSERT INTO {{}} VALUES ({{}}, {{}}{amount}::numeric)"
    relay.sql(f"""
        CREATE TABLE orders (id int PRIMARY KEY, total money);
        CREATE TABLE refunds (LIKE orders INCLUDING ALL);
        ALTER TABLE refunds REPLICA IDENTITY FULL;
        {insert.format("orders", 1, "")}""")
    limit = relay.value(f"SELECT quote_literal((-{amount})::money)")
    relay.sql(f"""CREATE VIEW v AS SELECT '{viewed}' AS topic, total::numeric AS payload
                  FROM orders WHERE total >= {limit} AND total <= {amount}::money""")
    assert notices(relay, "SELECT pglsn_kafka.add_route('v')") == ""
    relay.sql("SELECT pglsn_kafka.backfill('v')")
    capture(relay, format="connect_json", envelope="flat")
    capture(
        relay,
        "refunds",
        topic=strings,
        envelope="flat",
        options=AS_STRINGS,
        filter=f"total = {limit} AND total::numeric = -{amount}",
    )
    relay.wait_snapshots()
    for table, number, sign in [("orders", 2, "-"), ("refunds", 1, ""), ("refunds", 2, "-")]:
        relay.sql(insert.format(table, number, sign))

    rows = rows_of(relay, kafka)
    assert rows[0]["schema"]["fields"][1]["parameters"]["scale"] == str(scale)
    amounts = [Decimal(unscaled(row["payload"]["total"])).scaleb(-scale) for row in rows]
    assert list(map(str, amounts)) == [sent, f"-{sent}"]
    assert rows_of(relay, kafka, strings) == [{"id": 2, "total": f"-{sent}"}]
    assert values(delivered(relay, kafka, viewed)) == [amount.encode(), f"-{amount}".encode()]


@pytest.mark.settings({"pglsn_kafka.tables": "queue.*"})
def test_the_relay_follows_a_change_of_lc_monetary(locales, relay, kafka, topic):
    relay.sql(f"CREATE TABLE queue.prices (topic text DEFAULT '{topic}', payload money)")
    insert = "INSERT INTO queue.prices (payload) VALUES (1235)"
    relay.sql(insert)
    relay.sql("CREATE TABLE orders (id int PRIMARY KEY, total money)")
    relay.sql("INSERT INTO orders VALUES (1, 1)")
    capture(relay, topic=f"{topic}-orders", snapshot=False)
    relay.flush()

    pid = relay.stats()["pid"]
    relay.sql(f"ALTER SYSTEM SET lc_monetary = '{YEN}'")
    relay.sql("SELECT pg_reload_conf()")
    wait_until(lambda: relay.stats()["pid"] not in (pid, None), 30, "the relay to restart")
    relay.sql(insert)
    relay.flush()
    assert '"total" has other decimals' in findings(relay, "captures", "warning")

    relay.sql(f"ALTER DATABASE shop SET lc_monetary = '{EUROS}'")
    assert "restart()" in findings(relay, "settings", "error")
    relay.sql("SELECT pglsn_kafka.restart()")
    relay.sql(insert)

    sent = [value.decode() for value in values(delivered(relay, kafka))]
    assert sent == ["$1,235.00", "￥1,235", "$1,235.00"]


@each_decoder
@pytest.mark.settings({"pglsn_kafka.tables": "queue.prices"})
def test_a_remote_servers_numbers(locales, make_source, make_host, kafka, topic, decoder):
    source = make_source({"lc_monetary": YEN})
    source.sql(f"""SET ROLE relay;
        CREATE TABLE queue.prices (topic text DEFAULT '{topic}', key float8, payload money);
        INSERT INTO queue.prices (payload) VALUES (7)""")
    relay = make_host(source, decoder).create()
    relay.sql("SELECT pglsn_kafka.backfill('queue.prices')")
    relay.flush()
    relay.as_owner("INSERT INTO queue.prices (key, payload) VALUES ('NaN', 1235), (NULL, 0)")

    assert [(each.key, each.value.decode()) for each in delivered(relay, kafka)] == [
        (None, "￥7"),
        (b"NaN", "￥1,235"),
        (None, "￥0"),
    ]


# NaN and infinity


def has_old_wal2json(relay):
    library = relay.server.stage.pkglibdir / "wal2json.so"
    return b"numeric-data-types-as-string" not in library.read_bytes()


def test_nan_and_infinity_reach_every_part_of_a_record(relay, kafka, new_topic):
    outbox, viewed = new_topic(), new_topic()
    relay.sql(f"""
        CREATE DOMAIN ratio AS float8;
        CREATE TABLE orders (id int PRIMARY KEY, f real, d float8, n numeric, a float8[], r ratio,
                             note text DEFAULT '"typeoid":701,"value":null');
        ALTER TABLE orders REPLICA IDENTITY FULL;
        CREATE VIEW v AS SELECT '{viewed}' AS topic, concat_ws(' ', f, d, n) AS payload FROM orders;
        SELECT pglsn_kafka.add_route('orders', '{outbox}', payload_column => 'n',
                                     key_column => 'f', header_columns => '{{"d": "d"}}');
        SELECT pglsn_kafka.add_route('v')""")
    capture(relay, snapshot=False, options=AS_STRINGS, filter="d IS DISTINCT FROM 'NaN'")
    relay.sql("""
        INSERT INTO orders VALUES (1, 'NaN', '-Infinity', 'Infinity', '{NaN,NULL}', 'NaN'),
                                  (2, NULL, NULL, NULL, NULL, NULL), (3, 1, 'NaN', 2, NULL, NULL);
        UPDATE orders SET f = 'Infinity', n = 5 WHERE id = 1""")

    first = ["NaN", "-Infinity", "POSITIVE_INFINITY", ["NaN", None], "NaN"]
    assert [
        [image and [image[name] for name in "fdnar"] for image in (row["before"], row["after"])]
        for row in rows_of(relay, kafka)
    ] == [[None, first], [None, [None] * 5], [first, ["Infinity", "-Infinity", "5", *first[3:]]]]
    assert [(each.key, each.value, each.headers["d"]) for each in kafka.read_all(outbox)] == [
        (b"NaN", b"Infinity", b"-Infinity"),
        (None, b"null", None),
        (b"1", b"2", b"NaN"),
    ]
    assert values(kafka.read_all(viewed)) == [b"NaN -Infinity Infinity", b"", b"1 NaN 2"]
    assert not errors(relay)


@pytest.mark.wal2json
def test_nan_beside_null_is_the_value_or_a_dead_letter(relay, kafka, new_topic):
    outbox, viewed, unconcerned = new_topic(), new_topic(), new_topic()
    relay.sql(f"""
        CREATE TABLE orders (id int PRIMARY KEY, a float8, b numeric);
        CREATE VIEW v AS SELECT '{viewed}' AS topic, a AS payload FROM orders;
        CREATE VIEW w AS SELECT '{unconcerned}' AS topic, id AS payload FROM orders;
        SELECT pglsn_kafka.add_route('orders', '{outbox}', payload_column => 'a',
                                     key_column => 'id');
        SELECT pglsn_kafka.add_route('v'), pglsn_kafka.add_route('w')""")
    capture(relay, snapshot=False, envelope="flat")
    relay.sql("INSERT INTO orders VALUES (1, 'NaN', NULL), (2, NULL, NULL)")
    letters = errors(relay)
    relay.sql("SELECT pglsn_kafka.retry_dead_letters()")

    rows = sorted(rows_of(relay, kafka), key=lambda row: row["id"])
    assert rows == [{"id": 1, "a": "NaN", "b": None}, {"id": 2, "a": None, "b": None}]
    assert values(kafka.read_all(unconcerned)) == [b"1", b"2"]
    is_old = has_old_wal2json(relay)
    assert ["wal2json before 2.6" in letter for letter in letters] == [True] * 3 * is_old
    assert values(kafka.read_all(outbox)) == [b"NaN"] * (not is_old) + [None]
    assert values(kafka.read_all(viewed)) == [b"NaN"] * (not is_old) + [b"null"]
    assert len(errors(relay)) == 2 * is_old


@pytest.mark.wal2json
@pytest.mark.parametrize("source", ["orders", "v"])
def test_a_row_in_doubt_is_kept_and_not_looked_up_by_a_false_key(relay, kafka, new_topic, source):
    relay.sql(f"""
        CREATE TABLE orders (payload float8 PRIMARY KEY, other float8);
        CREATE VIEW v AS SELECT payload FROM orders;
        SELECT pglsn_kafka.add_route('{source}', '{new_topic()}');
        SELECT pglsn_kafka.set_retention('orders', '0')""")
    capture(relay, snapshot=False)
    relay.sql("INSERT INTO orders VALUES ('NaN', NULL)")

    in_doubt = has_old_wal2json(relay)
    assert any("cannot be retried" in letter for letter in errors(relay)) == in_doubt
    reasons = str(relay.sql("SELECT reason FROM pglsn_kafka.retention_stats"))
    assert ("in doubt" in reasons) == in_doubt


def test_what_a_field_cannot_hold_is_a_dead_letter(relay, kafka, new_topic):
    rounded = new_topic()
    relay.sql("""CREATE TABLE orders (id serial PRIMARY KEY, n numeric, ns numeric(3,1)[],
                                      at timestamp, span interval);
                 CREATE TABLE rounded (id serial PRIMARY KEY, n numeric)""")
    capture(relay, snapshot=False, envelope="flat")
    double = '{"decimal.handling.mode": "double"}'
    capture(relay, "rounded", topic=rounded, snapshot=False, envelope="flat", options=double)
    relay.sql("""
        INSERT INTO orders (n) VALUES ('NaN'), ('-Infinity');
        INSERT INTO orders (ns) VALUES ('{1,NaN}');
        INSERT INTO orders (at) VALUES ('294247-01-10 04:00:54.775807');
        INSERT INTO rounded (n) VALUES (1e400), (-1e-400), (0.00), ('Infinity');
        INSERT INTO orders (span)
        VALUES ('4.35 s'), ('1.000001 s'), ('1000 years -1 us'), ('2562047788 h'),
               ('-1 mon +1 day')""")

    assert [row["span"] for row in rows_of(relay, kafka)] == [
        4_350_000,
        1_000_001,
        1000 * 31_557_600 * 10**6 - 1,
        2_562_047_788 * 3600 * 10**6,
        (86400 - 2_629_800) * 10**6,
    ]
    assert [row["n"] for row in rows_of(relay, kafka, rounded)] == [0, "Infinity"]
    letters = errors(relay)
    assert ["decimal.handling.mode" in letter for letter in letters[:3]] == [True] * 3
    assert ["cannot hold" in letter for letter in letters[3:]] == [True] * 3


# Avro


@pytest.mark.min_pg(15)
def test_avro_schemas_are_legal(make_postgres, kafka, topic):
    columns = {
        "hundreds numeric(5,-2) DEFAULT 1200": ("-1234500", Decimal(-1234500)),
        "tiny numeric(3,5) NOT NULL DEFAULT 0.001": ("0.00123", Decimal("0.00123")),
        "tinies numeric(1,1000)[]": ("'{9e-1000}'", [Decimal("9e-1000")]),
        "huge numeric(1000,-1000)": ("1e1999", Decimal("1e1999")),
        "nan float8 NOT NULL DEFAULT 'NaN'": ("1.5", 1.5),
        "low real DEFAULT '-Infinity'": ("2.5", 2.5),
        "missing float8 DEFAULT 'Infinity'": ("NULL", None),
    }
    with Registry() as registry:
        relay = Relay(make_postgres({"pglsn_kafka.schema_registry": registry.url}), topic=topic)
        relay.create().sql(f'CREATE TABLE ".a..1." (id int PRIMARY KEY, {", ".join(columns)})')
        capture(relay, '".a..1."', format="avro", snapshot=False)
        given = ", ".join(text for text, _ in columns.values())
        relay.sql(f'INSERT INTO ".a..1." VALUES (1, {given}); DELETE FROM ".a..1."')
        assert not errors(relay)
        created, deleted, _ = records_of(relay, kafka)

        assert list(registry.value_of(created)["after"].values())[1:] == [
            value for _, value in columns.values()
        ]
        assert registry.value_of(deleted)["before"]["id"] == registry.key_of(deleted)["id"] == 1
        with warnings.catch_warnings():
            warnings.simplefilter("error")  # it only warns of a decimal that is not legal
            for framed in (created.key, created.value):
                avro.schema.parse(registry.schema_text(framed))


# Other extensions' types


@pytest.mark.min_pg(15)
@pytest.mark.parametrize(
    ("type", "texts", "expected"),
    [
        ("vector", ["[1,2]", "[3,4.5]"], [[1.0, 2.0], [3.0, 4.5]]),
        pytest.param(
            "halfvec", ["[1]", "[3,4.5]"], [[1.0], [3.0, 4.5]], marks=pytest.mark.min_pg(16)
        ),
        pytest.param(
            "sparsevec",
            ["{2:1.5}/3", "{}/1"],
            [
                {"dimensions": 3, "vector": [{"key": 2, "value": 1.5}]},
                {"dimensions": 1, "vector": []},
            ],
            marks=pytest.mark.min_pg(16),
        ),
    ],
)
def test_pgvector(stage, make_postgres, kafka, new_topic, type, texts, expected):
    add_pgvector(stage)
    in_json = new_topic()
    with Registry() as registry:
        settings = {"pglsn_kafka.schema_registry": registry.url}
        relay = Relay(make_postgres(settings), topic=new_topic()).create()
        relay.sql(f"""CREATE EXTENSION vector;
                      CREATE TABLE orders (id int PRIMARY KEY, one {type}, many {type}[]);
                      CREATE TABLE plain (LIKE orders INCLUDING ALL)""")
        capture(relay, format="avro", envelope="flat", snapshot=False)
        capture(relay, "plain", topic=in_json, envelope="flat", snapshot=False)
        for table in ("orders", "plain"):
            insert = f"INSERT INTO {table} VALUES (1, %s, %s::{type}[])"
            relay.sql(insert, [texts[0], texts])
            relay.sql(f"INSERT INTO {table} VALUES (2, NULL, '{{NULL}}')")

        (record,) = records_of(relay, kafka)
        row = {"id": 1, "one": expected[0], "many": expected}
        assert registry.value_of(record) == row
        assert errors(relay) == ['column "many" has a NULL in an array whose schema allows none']
    as_pairs = json.dumps(row).replace('{"key": 2, "value": 1.5}', "[2, 1.5]")
    first, second = rows_of(relay, kafka, in_json)
    assert (json.dumps(first), second["many"]) == (as_pairs, [None])


@pytest.mark.debian_server
def test_postgis(relay, kafka):
    shapes = [
        "SRID=4326;POINT(1 2)",
        "POINT EMPTY",
        "SRID=3857;LINESTRING ZM (0 0 1 2, 1 1 3 4)",
        "GEOMETRYCOLLECTION(POLYGON((0 0,1 1,2 0,0 0)), CIRCULARSTRING(0 0,1 1,2 0))",
    ]
    relay.sql("""CREATE EXTENSION postgis;
                 CREATE TABLE orders (id serial PRIMARY KEY, shapes geometry[],
                                      place geography(Point), places geography[], box box2d)""")
    insert = """INSERT INTO orders VALUES (DEFAULT, %s::text[]::geometry[], 'POINT(1 2)',
                    ARRAY['POINT(1 2)', NULL]::geography[], 'BOX(0 0,1 1)')"""
    relay.sql(insert, [shapes])
    capture(relay, envelope="flat")
    relay.wait_snapshots()
    relay.sql(insert, [shapes])

    read, created = rows_of(relay, kafka)
    assert {**read, "id": 2} == created
    expected = relay.sql(
        "SELECT ST_AsEWKB(s), nullif(ST_SRID(s), 0) FROM orders, unnest(shapes) s WHERE id = 1"
    )
    assert [(b64decode(each["wkb"]), each["srid"]) for each in created["shapes"]] == expected
    assert created["places"] == [created["place"], None]
    assert (b64decode(created["place"]["wkb"]), created["place"]["srid"]) == expected[0]
    assert created["box"] == "BOX(0 0,1 1)"


# Large values


def test_long_numerics_are_exact(relay, kafka):
    chance = random.Random(1)
    lengths = [*range(1, 40), *range(600, 620), 1216, 1217, 2500, 9728, 9729, 131072]
    numbers = [chance.randrange(-(10**length) + 1, 10**length) for length in lengths]
    numbers += [10**9728 - 1, 10**131071, 2**64, -(2**64), 2**12800 - 1, -(2**12799), 0]
    relay.sql("CREATE TABLE orders (id int PRIMARY KEY, numbers numeric[])")
    capture(relay, envelope="flat", snapshot=False)
    texts = [format(Decimal(number), "f") for number in numbers]
    relay.sql("INSERT INTO orders VALUES (1, %s::numeric[])", [texts])

    (row,) = rows_of(relay, kafka)
    assert [b64decode(each["value"]) for each in row["numbers"]] == [
        number.to_bytes((number + (number < 0)).bit_length() // 8 + 1, "big", signed=True)
        for number in numbers
    ]


def cpu_seconds(pid):
    user_time = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11]
    return int(user_time) / os.sysconf("SC_CLK_TCK")


@pytest.mark.slow
def test_a_shutdown_interrupts_a_huge_row_and_loses_nothing(relay, kafka):
    relay.sql("CREATE TABLE orders (id int PRIMARY KEY, numbers numeric[])")
    capture(relay, envelope="flat", snapshot=False)
    relay.flush()
    pid = relay.stats()["pid"]
    relay.sql("ALTER SYSTEM SET pglsn_kafka.enabled = off")  # from the restart on
    relay.sql("""INSERT INTO orders
                 VALUES (1, NULL), (2, array_fill(1e131071 / 3, '{300}')), (3, NULL)""")

    # The row's text takes 39 MB, and the relay spends far more time on it than on anything else.
    wait_until(lambda: cpu_seconds(pid) > 0.5, 60, "the relay to work on the row", 0.01)
    relay.server.restart()
    assert not relay.dead_letters()

    relay.resume()
    assert {row["id"] for row in rows_of(relay, kafka)} == {1, 3}
    assert len(errors(relay)) == 1


def test_the_items_of_a_record_are_limited(relay, kafka):
    columns = ", ".join(f"c{n} bool[] DEFAULT array_fill(true, '{{900000}}')" for n in range(6))
    relay.sql(f"CREATE TABLE orders (id int PRIMARY KEY, {columns})")
    capture(relay, format="connect_json", envelope="flat", snapshot=False)
    relay.sql("INSERT INTO orders VALUES (1)")

    assert errors(relay) == ['column "c5" brings the record to more than five million items']
