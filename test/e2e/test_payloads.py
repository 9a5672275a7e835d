"""The bytes of a record's value, key and headers."""

import pytest
from observe import delivered, own_headers, values

from harness import Relay

pytestmark = pytest.mark.settings({"pglsn_kafka.tables": "queue.*"})

DOCUMENT = r'{"tags":[],"n":null,"m":[1,2.5],"s":"a\"b"}'
ALL_BYTES = bytes(range(256))
# A type, a literal, and the value of the record.
TEXT_FORMS = [
    ("json", DOCUMENT, DOCUMENT),
    ("text", DOCUMENT, DOCUMENT),
    ("jsonb", DOCUMENT, r'{"m": [1, 2.5], "n": null, "s": "a\"b", "tags": []}'),
    ("json", ' {"a": 1,\n\t"a": "\\u0000"} ', ' {"a": 1,\n\t"a": "\\u0000"} '),
    ("jsonb", "null", "null"),
    ("jsonb", '"quoted"', '"quoted"'),
    ("text", "".join(map(chr, range(1, 256))), "".join(map(chr, range(1, 256)))),
    ("text", "\\x41 \\u0041 \\\\ / 日本 🙂 \u2028", "\\x41 \\u0041 \\\\ / 日本 🙂 \u2028"),
    ("char(4)", "ab", "ab  "),
    ("int8", "-9223372036854775808", "-9223372036854775808"),
    ("numeric", "1" * 60 + "." + "0" * 40, "1" * 60 + "." + "0" * 40),
    ("float8", "0.30000000000000004", "0.30000000000000004"),
    ("float8", "-1e300", "-1e+300"),
    ("boolean", "yes", "true"),
    ("boolean", "no", "false"),
    ("uuid", "354AFE16939A4EA88E178BB0840B6886", "354afe16-939a-4ea8-8e17-8bb0840b6886"),
    ("date", "2024-03-04", "2024-03-04"),
    ("timestamp", "2024-03-04 05:06:07.5", "2024-03-04 05:06:07.5"),
    ("timestamptz", "2024-03-04 05:06:07+02", "2024-03-04 03:06:07+00"),
    ("interval", "P1DT2H", "1 day 02:00:00"),
    ("money", "1234.5", "$1,234.50"),
    ("text[]", '{a,"b c",NULL}', '{a,"b c",NULL}'),
    ("bytea[]", '{"\\\\x4100"}', '{"\\\\x4100"}'),
    ("bit(4)", "0101", "0101"),
    ("amount", "5", "5"),
    ("flag", "yes", "true"),
    ('"we""ird"', "odd", "odd"),
    ('"S".pair', '(1,"a b")', '(1,"a b")'),
]
TYPES = """
    CREATE DOMAIN amount AS int;
    CREATE DOMAIN flag AS boolean;
    CREATE TYPE "we""ird" AS ENUM ('odd');
    CREATE SCHEMA "S";
    CREATE TYPE "S".pair AS (n int, t text);
    CREATE DOMAIN blob AS bytea;
    CREATE DOMAIN inner_blob AS blob;
"""
UNUSUAL_OUTPUT = {
    "DateStyle": "German",
    "TimeZone": "Asia/Kolkata",
    "IntervalStyle": "sql_standard",
    "extra_float_digits": "-3",
    "bytea_output": "escape",
    "client_encoding": "LATIN1",
}


@pytest.fixture(params=["usual", "unusual"])
def styled_relay(request, postgres, topic):
    """A relay on a server whose database and role do or do not print values in their own way."""
    if request.param == "unusual":
        for name, value in UNUSUAL_OUTPUT.items():
            postgres.sql(f"ALTER DATABASE shop SET {name} = '{value}'")
            postgres.sql(f"ALTER ROLE postgres SET {name} = '{value}'")
    # The harness reads timestamps, which its driver can do only in the ISO style.
    connect = postgres.connect
    postgres.connect = lambda *args, **options: connect(
        *args, options="-c DateStyle=ISO -c IntervalStyle=postgres", **options
    )
    return Relay(postgres, topic=topic).create()


def test_values_and_keys_are_the_text_form_or_raw_bytes(styled_relay, kafka, topic):
    relay = styled_relay
    cases = [(kind, literal, form.encode()) for kind, literal, form in TEXT_FORMS]
    for kind in ("bytea", "blob", "inner_blob"):
        cases += [(kind, raw, raw) for raw in (ALL_BYTES, b"", b"A", b"\\x41")]
    with relay.connect() as connection:
        connection.execute(TYPES)
        for number, (kind, literal, _) in enumerate(cases):
            table = f"queue.t{number}"
            connection.execute(f"CREATE TABLE {table} (key {kind}, payload {kind}, topic name)")
            connection.execute(f"INSERT INTO {table} VALUES (%s, %s, %s)", [literal] * 2 + [topic])

    records = delivered(relay, kafka)

    assert values(records) == [expected for *_, expected in cases]
    assert [record.key for record in records] == values(records)


def test_empty_and_null_payloads(relay, kafka, topic):
    rows = [(None, ""), (None, " "), (None, "null"), ("k", None), ("", None), (None, None)]
    relay.sql("CREATE TABLE queue.keyed (topic varchar(249), key text, payload text)")
    for key, payload in rows:
        relay.sql("INSERT INTO queue.keyed VALUES (%s, %s, %s)", [topic, key, payload])
    relay.insert(None)

    assert [(record.key, record.value) for record in delivered(relay, kafka)] == [
        (None, b""),
        (None, b" "),
        (None, b"null"),
        (b"k", None),
        (b"", None),
        (None, b"null"),
        (None, b"null"),
    ]


def test_numbers_that_json_cannot_hold(relay, kafka, topic):
    relay.sql(f"""
        CREATE TABLE queue.numbers (topic text DEFAULT '{topic}', payload float8);
        INSERT INTO queue.numbers (payload) VALUES ('NaN'), ('Infinity'), ('-Infinity')""")

    assert values(delivered(relay, kafka)) == [b"NaN", b"Infinity", b"-Infinity"]


def test_generated_and_default_columns(relay, kafka, topic):
    relay.sql(f"""
        CREATE TABLE queue.generated (
            n       int,
            topic   text DEFAULT '{topic}',
            key     text GENERATED ALWAYS AS ('k' || n::text) STORED,
            payload int GENERATED ALWAYS AS (n * 2) STORED);
        INSERT INTO queue.generated (n) VALUES (21)""")

    assert [(record.key, record.value) for record in delivered(relay, kafka)] == [(b"k21", b"42")]


def test_keys_are_partitioned_as_the_java_client_does(relay, kafka, topic):
    murmur2 = {"21": -973932308, "foobar": -790332482, "abc": 479470107}
    expected = {key.encode(): (value & 0x7FFFFFFF) % 10 for key, value in murmur2.items()}
    expected[b"354afe16-939a-4ea8-8e17-8bb0840b6886"] = 4
    kafka.create_topic(topic, partitions=10)
    relay.sql("CREATE TABLE queue.keyed (topic text, key text, payload int)")
    relay.sql(
        """INSERT INTO queue.keyed
           SELECT %s, key, n FROM generate_series(1, 50) n, unnest(%s::text[]) key ORDER BY n""",
        [topic, [key.decode() for key in expected]],
    )

    records = delivered(relay, kafka)

    assert {(record.key, record.partition) for record in records} == set(expected.items())
    for key in expected:
        assert [int(record.value) for record in records if record.key == key] == [*range(1, 51)]


def test_headers(relay, kafka, topic):
    traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    document = rf"""{{"traceparent": "{traceparent}", "s": "a\"\u00e9\ud83d\ude42\n", "e": "",
        "none": null, "n": 12345678901234567890.10, "b": true, "o": {{"a": [1, "x"]}}, "ü": 1}}"""
    expected = [
        ("traceparent", traceparent.encode()),
        ("s", 'a"é🙂\n'.encode()),
        ("e", b""),
        ("none", None),
        ("n", b"12345678901234567890.10"),
        ("b", b"true"),
        ("o", b'{"a": [1, "x"]}'),
        ("ü", b"1"),
    ]
    relay.sql("""
        CREATE TABLE queue.plain (topic text, payload text, headers json);
        CREATE TABLE queue.binary (topic text, payload text, headers jsonb)""")
    for table, headers in [
        ("plain", document),
        ("binary", document),
        ("plain", '{"twice": 1, "twice": 2}'),
        ("plain", "{}"),
        ("binary", None),
    ]:
        relay.sql(f"INSERT INTO queue.{table} VALUES (%s, '', %s)", [topic, headers])

    in_json, in_jsonb, repeated, empty, null = map(own_headers, delivered(relay, kafka))

    assert in_json == expected
    assert dict(in_jsonb) == dict(expected)
    assert repeated == [("twice", b"1"), ("twice", b"2")]
    assert empty == null == []


@pytest.mark.parametrize(
    ("encoding", "text"), [("LATIN1", "café ÿ"), ("WIN1251", "Привет №"), ("EUC_JP", "日本語 ｱ")]
)
def test_text_is_converted_to_utf8(postgres, kafka, topic, encoding, text):
    relay = Relay(postgres, "encoded", topic).create(encoding=encoding)
    relay.sql(f"""
        CREATE TABLE queue."{text}" (topic text, key text, payload text, headers jsonb);
        INSERT INTO queue."{text}" VALUES ('{topic}', '{text}', '{text}', '{{"{text}": "{text}"}}');
        SELECT pglsn_kafka.send(topic, payload, key, headers) FROM queue."{text}";
        CREATE TABLE queue.raw (topic text, payload bytea);
        INSERT INTO queue.raw VALUES ('{topic}', '\\xe900ff');
        INSERT INTO queue."{text}" VALUES ('{text}', '{text}', '{text}', '{{"{text}": "{text}"}}');
    """)
    relay.sql(f"""SELECT pglsn_kafka.backfill('queue."{text}"', $$topic = '{topic}'$$)""")
    relay.flush()
    (letter,) = relay.dead_letters()
    assert (letter["topic"], letter["headers"]) == (text, {text: text})
    assert text in letter["source"]
    relay.sql("UPDATE pglsn_kafka.dead_letters SET topic = %s", [topic])
    relay.sql("SELECT pglsn_kafka.retry_dead_letters()")

    row, sent, raw, backfilled, retried = delivered(relay, kafka)

    for record in (row, sent, backfilled, retried):
        assert record.key == record.value == record.headers[text] == text.encode()
    assert raw.value == b"\xe9\x00\xff"


def test_sql_ascii_bytes_are_unchanged(postgres, kafka, topic):
    relay = Relay(postgres, "unencoded", topic).create(encoding="SQL_ASCII")
    raw = bytes(range(1, 256))
    relay.sql("CREATE TABLE queue.raw (topic text, key text, payload text)")
    relay.sql(
        """INSERT INTO queue.raw
           SELECT unnest(ARRAY[%s, t]), t, t FROM convert_from(%s, 'SQL_ASCII') t""",
        [topic, raw],
    )
    relay.sql("SELECT pglsn_kafka.send(topic, payload, key) FROM queue.raw WHERE topic <> key")

    assert [(record.key, record.value) for record in delivered(relay, kafka)] == [(raw, raw)] * 2
    assert relay.sql("SELECT payload FROM pglsn_kafka.dead_letters") == [(raw,)]
