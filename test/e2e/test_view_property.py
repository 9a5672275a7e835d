"""The records of random views over random rows equal what SELECT gives."""

import json
import os
import random
from collections import defaultdict

import pytest
from observe import own_headers

SEED = int(os.environ.get("SEED", "1"))
VIEWS = 60
ROWS = 25

TYPES = """
    CREATE EXTENSION citext;
    CREATE TYPE mood AS ENUM ('sad', 'it''s, "ok"');
    CREATE TYPE pair AS (a int, b text);
    CREATE DOMAIN blob AS bytea; CREATE DOMAIN flag AS bool; CREATE DOMAIN code AS varchar(40)"""

TEXTS = ["", " a ", "NULL", "é€😀", 'q"\\\n', "it's", "A%_"]
TIMES = ["2030-03-31 01:30:00.123456+02", "1969-12-31 23:59:59-09", "0044-03-15 12:00+00 BC"]

# Each column's type and values, and the kind of expression that it is.
COLUMNS = {
    "i": ("int", [0, -1, 7, 1000], "number"),
    "big": ("int8", [2**40, -5], "number"),
    "n": ("numeric(9, 2)", ["19.90", "0", "-0.01"], "number"),
    "f": ("float8", ["0.1", "1e-7", "-0", "0.30000000000000004"], "any"),
    '"Text"': ("text", TEXTS, "text"),
    "c": ('text COLLATE "C"', TEXTS, "any"),
    "padded": ("char(6)", TEXTS, "text"),
    "code": ("code", TEXTS, "text"),
    "b": ("bool", [True, False], "bool"),
    "flag": ("flag", [True, False], "bool"),
    "raw": ("bytea", [r"\x", r"\x00ff5c"], "bytes"),
    "blob": ("blob", [r"\x", r"\x5c7800"], "bytes"),
    "at": ("timestamptz", TIMES, "time"),
    "local": ("timestamp(3)", TIMES, "time"),
    "day": ("date", ["2030-02-28", "1900-01-01"], "time"),
    "span": ("interval", ["1 mon -2 days 3.5 s"], "any"),
    "j": ("json", ['{"a": 1,  "a": {"b": [2]}}', "null", '"s"'], "any"),
    "jb": ("jsonb", ['{"a": {"b": 1.10}, "c": "é"}', "{}"], "json"),
    "u": ("uuid", ["354afe16-939a-4ea8-8e17-8bb0840b6886"], "any"),
    "ints": ("int[]", ["{}", "[0:1]={1,NULL}", "{{1},{2}}"], "any"),
    "bits": ("bit(3)", ["101"], "any"),
    "mood": ("mood", ["sad", 'it\'s, "ok"'], "any"),
    "moods": ("mood[]", ["{sad,NULL}", '{"it\'s, \\"ok\\""}'], "any"),
}
TEXT_ONLY = {"email": ("citext", ["A@b"]), "pair": ("pair", ['(1,"x y")', "(,)"])}

# In a form, each {kind} is a smaller expression.
FORMS = {
    "number": [
        "{number} + {number}",
        "-{number} * 2.50",
        "length({text})",
        "greatest({number}, 3)",
        "extract(hour FROM {time}::timestamptz)",
        "nullif({number}, 7)",
        "coalesce(ints[1], -1)",
    ],
    "text": [
        "{text} || {text}",
        "'\\ and '' ' || {number}",
        "concat_ws('-', {any}, {any})",
        "format('%s/%L', {any}, {text})",
        '{any}::text COLLATE "default"',
        "upper({text})",
        "trim(both 'a' FROM {text})",
        "substring({text} FROM 2 FOR 3)",
        "{text}::varchar(2)",
        "regexp_replace({text}, '\\w', '<\\&>', 'g')",
        "to_char({time}, 'YYYY-MM-DD\"T\"HH24:MI:SS.MS TZ Dy')",
        "encode({bytes}, 'base64')",
        "{json} #>> '{{a,b}}'",
        "CASE mood WHEN 'sad' THEN {text} ELSE mood::text END",
        "CASE WHEN {bool} THEN {text} END",
        "array_to_string(moods, '|', '-')",
    ],
    "bool": [
        "{number} BETWEEN 0 AND {number}",
        "{text} LIKE '%a%'",
        "{text} IS DISTINCT FROM {text}",
        "{time} < '2000-01-01 00:00+05'::timestamptz",
        "{bool} AND NOT {bool} OR {bool} IS TRUE",
        "{any} IS NULL",
        "{number} IN (0, 7, {number})",
        "mood IN ('sad', 'it''s, \"ok\"')",
        "mood <> ALL (moods)",
        "coalesce(mood, 'sad') = 'sad'",
        "(i, big) < ({number}, 0)",
        "c < 'a'",
        "{json} @? '$.a ? (@.b > 1)'",
    ],
    "bytes": ["{bytes} || {bytes}", "convert_to({text}, 'UTF8')", "sha256({bytes})"],
    "time": [
        "{time} + span",
        "date_trunc('day', {time})",
        "{time} AT TIME ZONE 'Europe/Oslo'",
        "{time}::text::timestamptz",
        "{time}::date",
    ],
    "json": [
        "jsonb_build_object('a', {any}, 'k''', {any})",
        "json_build_array({any}, 1, NULL)::jsonb",
        "jsonb_strip_nulls({json}) -> 'a'",
        "to_jsonb({any})",
        "pglsn_kafka.jackson_json(to_json({text}))::jsonb",
        "to_jsonb(ROW({any}, {any}))",
        "to_jsonb(ARRAY[mood, 'sad'])",
    ],
}
PLAIN_TABLE = ["to_jsonb(t) - 'j'", "row_to_json(t)", "t::text"]
WIDE_TABLE = ["email", "pair", "lower(email::text)", "pair::text || {text}"]
NEWER = {
    16: ["JSON_OBJECT('a': {any}, 'm': mood)", "JSON_ARRAY({any}, i)", "{text} IS JSON"],
    17: ["JSON_VALUE({json}, '$.a.b' RETURNING numeric DEFAULT 0 ON EMPTY)"],
}


class Expressions(dict):
    """For str.format_map(): a new expression for each kind that is asked for."""

    def __init__(self, chance, depth):
        self.chance, self.depth = chance, depth

    def __missing__(self, kind):
        if self.depth == 0 or self.chance.random() < 0.3:
            names = [name for name, column in COLUMNS.items() if kind in (column[2], "any")]
            return self.chance.choice(names)
        forms = FORMS[self.chance.choice(list(FORMS)) if kind == "any" else kind]
        return self.fill(self.chance.choice(forms))

    def fill(self, form):
        return f"({form.format_map(Expressions(self.chance, self.depth - 1))})"


def fill_table(connection, chance, table, columns):
    for number in range(ROWS):
        row = [None if chance.random() < 0.15 else chance.choice(c[1]) for c in columns.values()]
        texts = [None if value is None else str(value) for value in row]
        connection.execute(f"INSERT INTO {table} VALUES (%s{', %s' * len(row)})", [number, *texts])


@pytest.mark.slow
def test_records_equal_the_view(relay, kafka, topic):
    chance = random.Random(SEED)
    expressions = Expressions(chance, 4)
    tables = {"plain": COLUMNS, "wide": COLUMNS | TEXT_ONLY}
    major = relay.server.stage.installation.major
    forms = [form for kind in FORMS.values() for form in kind] + PLAIN_TABLE + WIDE_TABLE
    forms += [form for since, newer in NEWER.items() if major >= since for form in newer]
    forms += [*COLUMNS, *["{any}"] * VIEWS]
    expected = {}

    with relay.connect() as connection:
        connection.execute(TYPES)
        for table, columns in tables.items():
            definitions = ", ".join(f"{name} {column[0]}" for name, column in columns.items())
            connection.execute(f"CREATE TABLE {table} (id int, {definitions})")
        with connection.transaction():
            connection.execute("SET LOCAL timezone = 'Asia/Kolkata'")
            for number, form in enumerate(forms):
                connection.execute(f"""
                    CREATE VIEW v{number} AS
                    SELECT '{topic}' AS topic, id AS key, {expressions.fill(form)} AS payload,
                           '{{"view": "v{number}"}}' AS headers
                    FROM {"wide" if form in WIDE_TABLE else "plain"} t
                    WHERE id < 12 OR {expressions["bool"]};
                    SELECT pglsn_kafka.add_route('v{number}')""")
        for table, columns in tables.items():
            fill_table(connection, chance, table, columns)
        connection.execute("SET timezone = 'UTC'")
        for number in range(len(forms)):
            result = connection.execute(f"SELECT * FROM v{number} ORDER BY key").pgresult
            expected[f"v{number}"] = [
                (result.get_value(row, 1), as_sent(result.get_value(row, 2), result.ftype(2)))
                for row in range(result.ntuples)
            ]

    relay.flush(60)
    got = defaultdict(list)
    for record in kafka.read_all(topic):
        got[own_headers(record)[0][1].decode()].append((record.key, record.value))

    assert [(letter["source"], letter["error"]) for letter in relay.dead_letters()] == []
    for name, rows in expected.items():
        assert got[name] == rows, relay.value("SELECT pg_get_viewdef(%s::regclass)", [name])


def as_sent(text, type_oid):
    if text is not None and type_oid == 16:
        return json.dumps(text == b"t").encode()
    return bytes.fromhex(text[2:].decode()) if text is not None and type_oid == 17 else text
