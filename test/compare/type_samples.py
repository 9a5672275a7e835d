"""Every built-in type, and some that extensions and users add, with values at their edges."""

SETUP = """
CREATE EXTENSION hstore;
CREATE EXTENSION citext;
CREATE EXTENSION ltree;
CREATE TYPE mood AS ENUM ('sad', 'so, so', 'glad');
CREATE TYPE pair AS (a int, b text);
CREATE DOMAIN price AS numeric(8, 2);
CREATE DOMAIN net_price AS price;
CREATE DOMAIN flag AS boolean;
CREATE DOMAIN blob AS bytea;
CREATE DOMAIN instant AS timestamp(3);
CREATE DOMAIN temper AS mood;
CREATE DOMAIN amount AS int;
"""

_TEXTS = ["plain", "", ' "q" \\ / \n\t\r\b\f\x01\x1f\x7f ', "é ß € \u2028 😀", "NULL", "{a,b}"]
NOT_FINITE = ["NaN", "Infinity", "-Infinity"]
_MOMENTS = [
    "2024-02-29 12:00:00",
    "2024-02-29 23:59:59.123456",
    "2024-02-29 01:02:03.12",
    "1970-01-01 00:00:00",
    "1969-12-31 23:59:59.9994",
    "1582-10-10 00:00:00",
    "0001-01-01 00:00:00",
    "0044-03-15 12:00:00 BC",
    "9999-12-31 23:59:59",
    "20000-01-01 00:00:00",
    "infinity",
    "-infinity",
]
_TIMES = ["12:34:56.789012", "00:00", "01:02:03.5", "23:59:59.999", "24:00"]
_JSON = ['{"a": [1, 2.50, null], "b": "x\\ny é"}', "null", '"text"', "[]"]

# The first value of each is an ordinary one.
SAMPLES: dict[str, list[str]] = {
    "boolean": ["t", "f"],
    "smallint": ["7", "-32768", "32767"],
    "integer": ["7", "0", "-2147483648", "2147483647"],
    "bigint": ["7", "-9223372036854775808", "9223372036854775807"],
    "oid": ["7", "0", "4294967295"],
    "real": [
        *("1.5", "0", "-0", "0.1", "100", "1e7", "9999999", "0.001", "0.0001234"),
        *("3.4028235e38", "1e-45", *NOT_FINITE),
    ],
    "double precision": [
        *("1.5", "0", "-0", "0.1", "-100", "1e10", "1e7", "9999999.5", "0.001", "0.00099"),
        *("123456789.125", "1.7976931348623157e308", "5e-324", *NOT_FINITE),
    ],
    "numeric(10,2)": ["19.90", "0", "-0.01", "1.27", "1.28", "-1.28", "-1.29", "-2.56"],
    "numeric(40)": ["7", "0", "9" * 40, "-" + "9" * 40, "4294967296", "-4294967296"],
    "numeric": [
        *("1.5", "0", "0.000", "1.500", "1000", "-1000.0", "1e-20", "1e30"),
        *("1234567890" * 9 + ".0987654321", *NOT_FINITE),
    ],
    "money": ["19.90", "0", "-1234567.89", "92233720368547758.07"],
    "text": _TEXTS,
    "varchar(20)": ["plain", ""],
    "char(5)": ["ab", ""],
    '"char"': ["a"],
    "citext": ["MiXed"],
    "bytea": ["\\x00ff10", "\\x", "\\xfbfffe01"],
    "bit(1)": ["1", "0"],
    "bit(12)": ["101000000011", "000000000001", "000000000000"],
    "varbit": ["101", "1", "0", "", "1000000000"],
    "varbit(1)": ["1", "0"],
    "varbit(20)": ["101", "00000000011"],
    "date": [
        *("2024-02-29", "1970-01-01", "1969-12-31", "1582-10-10", "0001-01-01"),
        *("0044-03-15 BC", "20000-01-01", "infinity", "-infinity"),
    ],
    "time": _TIMES,
    "time(0)": _TIMES,
    "time(3)": _TIMES,
    "time(4)": _TIMES,
    "timetz": [
        *("12:34:56.789+02", "00:00+00", "01:00+05:30", "23:00:00.000001-08"),
        *("10:00:00.1+00", "24:00+00"),
    ],
    "timetz(3)": ["12:34:56.7+02", "12:00+00"],
    "timestamp": _MOMENTS,
    "timestamp(0)": _MOMENTS[:5],
    "timestamp(3)": _MOMENTS,
    "timestamp(5)": _MOMENTS[:5],
    "timestamptz": [*_MOMENTS, "2024-06-01 01:00+05:30"],
    "timestamptz(0)": _MOMENTS[:3],
    "timestamptz(3)": _MOMENTS[:3],
    "interval": [
        *("1 year 2 mons 3 days 04:05:06.78", "0", "-1 day +02:00", "-00:00:00.000001"),
        *("1 mon", "-1 year -1 mon", "1000 hours", "-01:02:03.5", "10 seconds", "1000 years"),
    ],
    "uuid": ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"],
    "json": _JSON,
    "jsonb": _JSON,
    "xml": ["<a b='c'>d</a>"],
    "ltree": ["a.b.c", ""],
    "tsvector": ["a:1 fat:2A cat"],
    "hstore": [
        "a=>1",
        "",
        '"k \\"q\\""=>NULL, b=>"x\\\\y", é=>"😀\n"',
        ", ".join(f"key{number}=>{number}" for number in range(30)),
    ],
    "inet": ["192.168.0.1", "::1", "10.0.0.1/8"],
    "cidr": ["10.0.0.0/8"],
    "macaddr": ["08:00:2b:01:02:03"],
    "macaddr8": ["08:00:2b:01:02:03:04:05"],
    "int4range": ["[1,5)", "empty", "(,)"],
    "int8range": ["[1,5]"],
    "numrange": ["(1.5,2.50]"],
    "tsrange": ["[2024-01-01,2024-02-01)"],
    "tstzrange": ["[2024-01-01 00:00+02,)"],
    "daterange": ["[2024-01-01,2024-02-01]"],
    "point": ["(1.5,-2)", "(1e20,0)"],
    "line": ["{1,-2.5,3}"],
    "lseg": ["[(0,1),(2.5,3)]"],
    "box": ["(3,4),(1,2)"],
    "path": ["[(0,0),(1,1),(2,0)]", "((0,0),(1,1),(2,0))"],
    "polygon": ["((0,0),(1,1),(2,0))", "((0,0),(1,1),(2,0),(0,0))", "((1,1))"],
    "circle": ["<(1,2),3.5>"],
    "mood": ["glad", "so, so"],
    "price": ["19.90"],
    "net_price": ["19.90"],
    "flag": ["t", "f"],
    "blob": ["\\x00ff"],
    "instant": ["2024-02-29 12:00:00.123"],
    "temper": ["glad"],
    "amount": ["7"],
}
POSTGIS = {
    "geometry": ["SRID=4326;POINT(1 2)", "POINT(1 2)", "SRID=3857;LINESTRING Z (0 0 1,1 1 2)"],
    "geography": ["POINT(1 2)", "POLYGON((0 0,1 1,2 0,0 0))"],
}
PGVECTOR = {"vector": ["[1,-2.5,3e-07]"]}
PGVECTOR_0_7 = {"halfvec": ["[1,-2.5]"], "sparsevec": ["{1:1.5,9:2,12:-3}/20", "{}/3"]}

# Debezium sends no array of these, or only null for one.
WITHOUT_ARRAYS = {
    *("money", "interval", "xml", "point", "line", "lseg", "box", "path", "polygon", "circle"),
    *(name for name in SAMPLES if "bit" in name),
    *("price", "net_price", "flag", "blob", "instant", "temper", "amount"),
    "sparsevec",
}
WITHOUT_NULL_ITEMS = {"mood", "tsvector", *PGVECTOR, *PGVECTOR_0_7}

# Debezium leaves these out.
LEFT_OUT: dict[str, list[str]] = {
    "pair": ['(1,"a b")'],
    "int4multirange": ["{[1,3),[5,7)}"],
    "tsquery": ["'a' & 'b'"],
    "jsonpath": ['$."a"'],
    "pg_lsn": ["16/B374D848"],
    "pg_snapshot": ["10:20:10,14"],
    "xid": ["7"],
    "xid8": ["7"],
    "cid": ["7"],
    "tid": ["(1,2)"],
    "regclass": ["pg_class"],
    "refcursor": ["plain"],
    "money[]": ["{$1.50}"],
    "interval[]": ["{01:00:00}"],
    "price[]": ["{1.50}"],
}
