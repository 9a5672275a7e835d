"""Every function that a view may use stays within a row's bounds, whatever its arguments.

The suite takes a seeded sample. SWEEP=all takes every function, which needs some minutes.
"""

import os
import random
from pathlib import Path

import psycopg
import pytest
from observe import peak_private_memory

SAMPLE = 10
MOST_MEMORY = 550 * 1000 * 1000
MOST_CPU_SECONDS = 2

# A function of values with fixed sizes has nothing to grow with.
FUNCTIONS = """
    SELECT proname, provariadic <> 0, string_to_array(oidvectortypes(proargtypes), ', ')
    FROM pg_proc p
    WHERE pronamespace IN ('pg_catalog'::regnamespace, 'pglsn_kafka'::regnamespace)
      AND prokind = 'f' AND provolatile <> 'v' AND NOT proretset AND pronargs > 0
      AND NOT proargtypes::oid[] && '{internal,cstring,unknown}'::regtype[]::oid[]
      AND EXISTS (SELECT FROM pg_type t WHERE t.oid = ANY (proargtypes::oid[] || prorettype)
                  AND (typlen < 0 OR typtype = 'p'))
    ORDER BY p.oid"""

# A row is a few bytes. The view makes each argument of a unit and a count: the first argument of
# the first pair, and so on. Every whole number is the row's `i`.
TABLE = "CREATE TABLE t (i int, units text[], counts int[])"
ROWS = [
    (2**31 - 1, ["a", "ab", "a"], [4_000_000, 200_000, 1]),
    (100_000_000, ["a", "a", "b"], [4_000_000, 1, 1_000_000]),
    (30_000, ["\u0301\u0316", "%\u0316", "."], [1_000_000, 100_000, 1_000_000]),
    (-(2**31), ["z", "y", "z"], [2_000_000, 2_000_000, 1]),
]
TEXT = "repeat(units[{k}], counts[{k}])"
NUMBERS = "array_fill({k}, ARRAY[counts[{k}] / 4 + 1])"
JSON = "('[' || repeat('[{k}],', counts[{k}] / 20) || '0]')"
NUMERIC = "(repeat('{k}9', least(counts[{k}], 30000)) || '.' || repeat('{k}', 16000))::numeric"
POINTS = "(repeat('(0,0),({k},9),(9,{k}),', counts[{k}] / 100) || '(1,1)')"
RANGE = f"numrange(-{NUMERIC}, {NUMERIC})"
ARGUMENTS = {
    **dict.fromkeys(('"any"', "anyelement", "anycompatible", "anynonarray"), "i"),
    **dict.fromkeys(("anyarray", "anycompatiblearray"), NUMBERS),
    **{name: f"{TEXT}::{name}" for name in ("text", "character varying", "name", '"char"')},
    **{name: f"i::{name}" for name in ("integer", "bigint", "real", "double precision", "oid")},
    **{name: f"{JSON}::{name}" for name in ("json", "jsonb")},
    **{name: f"{POINTS}::{name}" for name in ("polygon", "path")},
    **dict.fromkeys(("bit", "bit varying"), "repeat('{k}'::int % 2 || '', counts[{k}])::varbit"),
    "character": f"{TEXT}::bpchar",
    "bytea": f"convert_to({TEXT}, 'UTF8')",
    "numeric": NUMERIC,
    "smallint": "(i % 32768)::smallint",
    "boolean": "i > 0",
    "integer[]": "ARRAY[i]",
    "text[]": "array_fill(units[{k}], ARRAY[counts[{k}] / 8 * 2 + 2])",
    "bigint[]": f"{NUMBERS}::bigint[]",
    "double precision[]": f"{NUMBERS}::float8[]",
    '"char"[]': 'array_fill(units[{k}]::"char", ARRAY[counts[{k}]])',
    "jsonpath": "('$' || repeat('.**', least(counts[{k}], 40)) || ' ? (@ == $.**)')::jsonpath",
    "tsvector": "repeat(units[{k}] || ':1,2,3 ', counts[{k}] / 40)::tsvector",
    "tsquery": "(repeat(units[{k}] || ' <-> ', least(counts[{k}], 5000)) || 'a')::tsquery",
    "record": f"ROW({TEXT}, {NUMBERS})",
    "anyrange": RANGE,
    "numrange": RANGE,
    "anymultirange": f"nummultirange({RANGE})",
}


def call_of(name, is_variadic, types):
    """An argument of a type that has no large values is a small one, or NULL."""
    small = "coalesce(nullif(units[1], units[1])::{0}, {1})".format
    arguments = [
        ARGUMENTS[each].replace("{k}", str(min(place, 3)))
        if each in ARGUMENTS
        else small(each, f"'{SMALL[each]}'::{each}" if each in SMALL else "NULL")
        for place, each in enumerate(types, 1)
    ]
    if is_variadic and types[-1] == '"any"':
        arguments[-1] = f"{TEXT}, {NUMBERS}".replace("{k}", "3")
    elif is_variadic:
        arguments[-1] = f"VARIADIC {arguments[-1]}"
    schema = "pglsn_kafka" if name == "jackson_json" else "pg_catalog"
    return f'{schema}."{name}"({", ".join(arguments)})'


SMALL = {
    **dict.fromkeys(("date", "timestamp with time zone"), "2030-01-02"),
    **dict.fromkeys(("time with time zone", "time without time zone"), "03:04"),
    **dict.fromkeys(("inet", "cidr"), "127.0.0.0/8"),
    **dict.fromkeys(("box", "lseg", "line"), "(0,0),(9,9)"),
    "timestamp without time zone": "2030-01-02",
    "interval": "178000000 years",
    "point": "(1,2)",
    "circle": "<(0,0),9>",
    "money": "1",
}


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def takes(session, topic, call):
    """False if PostgreSQL cannot make such a call, or a view may not have it."""
    try:
        session.execute(f"""CREATE OR REPLACE VIEW v AS
                            SELECT '{topic}' AS topic, length(({call})::text) AS payload FROM t""")
    except (psycopg.NotSupportedError, psycopg.ProgrammingError):
        return False
    return True


@pytest.mark.unsanitized
@pytest.mark.timeout(3600)
def test_allowed_functions_with_large_arguments(relay, topic):
    relay.sql(f"""{TABLE}; CREATE VIEW v AS SELECT '{topic}' AS topic, i AS payload FROM t;
                  SELECT pglsn_kafka.add_route('v')""")
    calls = [call_of(*function) for function in relay.sql(FUNCTIONS)]
    wanted = len(calls) if os.environ.get("SWEEP") == "all" else SAMPLE
    random.Random(1).shuffle(calls)
    relay.flush()
    pid = relay.stats()["pid"]
    costs = []

    with relay.connect() as session:
        for call in calls:
            if len(costs) == wanted * len(ROWS) or not takes(session, topic, call):
                continue
            for row in ROWS:
                before = cpu_seconds(pid)
                session.execute("INSERT INTO t VALUES (%s, %s, %s)", row)
                assert session.execute("SELECT pglsn_kafka.flush('60s')").fetchone()[0], call
                costs.append((cpu_seconds(pid) - before, call, row))
                assert costs[-1][0] < MOST_CPU_SECONDS, (call, row)
                assert peak_private_memory(pid) < MOST_MEMORY, (call, row)

    stats = relay.stats()
    causes = relay.sql("SELECT count(*), error FROM pglsn_kafka.dead_letters GROUP BY 2 ORDER BY 1")
    print(len(costs) // len(ROWS), "functions;", peak_private_memory(pid), "bytes;", max(costs))
    print(*causes, sep="\n")
    assert len(costs) >= SAMPLE * len(ROWS)
    assert stats["pid"] == pid
    assert stats["events_delivered"] + stats["dead_letters"] == len(costs)
