"""Captured tables' records against Debezium's."""

import json
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from harness.conda import add_pgvector

from .changes import Group, capture_both, require_equal
from .peers import Peers
from .type_samples import (
    LEFT_OUT,
    NOT_FINITE,
    PGVECTOR,
    PGVECTOR_0_7,
    POSTGIS,
    SAMPLES,
    SETUP,
    WITHOUT_ARRAYS,
    WITHOUT_NULL_ITEMS,
)

_MODES = (
    "decimal.handling.mode",
    "time.precision.mode",
    "binary.handling.mode",
    "interval.handling.mode",
)
_BY_MODE = {
    name: values
    for name, values in SAMPLES.items()
    if name.startswith(("numeric", "money", "date", "time", "interval", "bytea", "price", "blob"))
}
_FURTHER_DEFAULTS = """
    serial bigserial, now timestamptz NOT NULL DEFAULT now(),
        local timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP,
    today date NOT NULL DEFAULT CURRENT_DATE, random uuid NOT NULL DEFAULT gen_random_uuid(),
    negative int NOT NULL DEFAULT -1, sum int NOT NULL DEFAULT 1 + 2, whole numeric(5,
        1) NOT NULL DEFAULT 1,
    built jsonb NOT NULL DEFAULT jsonb_build_object(), quoted text NOT NULL DEFAULT 'it''s',
    later timestamp NOT NULL DEFAULT now() + '1 day', list int[] NOT NULL DEFAULT '{1}'"""


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _column(name: str) -> str:
    return '"' + name.replace('"', "") + '"'


def with_extensions(peers: Peers) -> tuple[str, dict[str, list[str]]]:
    """The setup and the samples, with those of pgvector and PostGIS that this server can have."""
    installation = peers.stage.installation
    add_pgvector(peers.stage)
    setup, samples = f"{SETUP} CREATE EXTENSION vector;", {**SAMPLES, **PGVECTOR}
    if installation.major >= 16:
        samples |= PGVECTOR_0_7
    if installation.bindir.is_relative_to("/usr/lib/postgresql"):
        setup, samples = f"{setup} CREATE EXTENSION postgis;", samples | POSTGIS
    print(f"  with {', '.join(name for name in samples if name not in SAMPLES)}")
    return setup, samples


def _types_group(
    peers: Peers,
    schema: str,
    samples: Mapping[str, list[str]],
    modes: Collection[str] = (),
    **more: Any,
) -> Group:
    """A row for each value and for arrays of them, and the old rows of NOT NULL columns."""
    arrays = [name for name in samples if name not in WITHOUT_ARRAYS]
    columns = [f"{_column(name)} {name}" for name in [*samples, *(f"{name}[]" for name in arrays)]]
    zeroed = [name for name in samples if name != "sparsevec"]  # Debezium fails on its zero
    required = [f"{_column(name)} {name} NOT NULL" for name in zeroed]
    firsts = [_literal(samples[name][0]) for name in zeroed]
    defaults = [f"{column} DEFAULT {first}" for column, first in zip(required, firsts, strict=True)]
    rows = []
    for name, values in samples.items():
        finite = [value for value in values if value not in NOT_FINITE]
        # Before 2.6, wal2json does not tell NaN from the NULLs of the row's other columns.
        is_precise = name == "numeric" and (not modes or "precise" in modes)
        only_finite = is_precise or peers.decoder == "wal2json"
        rows += [(name, _literal(value)) for value in (finite if only_finite else values)]
        if name in arrays:
            items = [*map(_literal, finite), *([] if name in WITHOUT_NULL_ITEMS else ["NULL"])]
            rows.append((f"{name}[]", f"ARRAY[{', '.join(items)}]::{name}[]"))
    setup = f"""CREATE TABLE edges (id serial PRIMARY KEY, {", ".join(columns)});
        CREATE TABLE required (id int PRIMARY KEY, {", ".join(required)});
        CREATE TABLE defaults (id int PRIMARY KEY, {", ".join(defaults)}, {_FURTHER_DEFAULTS})"""
    script = "".join(
        f"INSERT INTO edges ({_column(name)}) VALUES ({value});" for name, value in rows
    )
    script += f"""INSERT INTO required VALUES (1, {", ".join(firsts)});
                  INSERT INTO defaults VALUES (1);"""
    if "nanoseconds" not in modes:  # Debezium fails on a zero there
        script += "DELETE FROM required; DELETE FROM defaults;"
    return Group(
        schema,
        ["edges", "required", "defaults"],
        setup,
        script,
        options=dict(zip(_MODES, modes, strict=False)),
        **more,
    )


def types_and_options(peers: Peers) -> None:
    in_nanoseconds = {
        name: [
            value
            for value in values
            if not name.startswith("timestamp") or value[:4] in ("2024", "1969", "infi", "-inf")
        ]
        for name, values in _BY_MODE.items()
    }
    setup, samples = with_extensions(peers)
    groups = [
        _types_group(peers, "plain", samples),
        _types_group(peers, "a", _BY_MODE, ("string", "connect", "hex", "string")),
        _types_group(peers, "b", _BY_MODE, ("double", "isostring", "base64", "numeric")),
        _types_group(
            peers, "c", _BY_MODE, ("precise", "microseconds", "base64-url-safe"), flat=True
        ),
        _types_group(peers, "d", in_nanoseconds, ("string", "nanoseconds", "bytes")),
        _types_group(peers, "e", _BY_MODE, ("double", "adaptive_time_microseconds"), schemas=False),
    ]
    require_equal(*capture_both(peers, setup, groups))


def avro_groups(peers: Peers, samples: Mapping[str, list[str]]) -> list[Group]:
    """The columns are named after their types, so Debezium must make the names legal."""
    peers = replace(peers, decoder="wal2json")  # for no NaN, which JsonConverter cannot read back
    groups = [
        _types_group(peers, "plain", samples, avro=True),
        _types_group(
            peers, "a", _BY_MODE, ("string", "connect", "hex", "string"), avro=True, flat=True
        ),
    ]
    return [replace(group, connector={"field.name.adjustment.mode": "avro"}) for group in groups]


_LONG = {
    "text": "long",
    "bytea": "long::bytea",
    "jsonb": "to_jsonb(long)",
    "xml": "long::xml",
    "citext": "long",
    "hstore": "hstore('a', long)",
    "numeric": "repeat('1', 9000)::numeric",
    "text[]": "ARRAY[long]",
    "bytea[]": "ARRAY[long::bytea]",
    "int[]": "array_fill(1, '{999}')",
    "bigint[]": "array_fill(1, '{999}')",
    "float8[]": "array_fill(1, '{999}')",
    "uuid[]": "array_fill(gen_random_uuid(), '{999}')",
}
_KEYED = f"""
    CREATE TABLE plain (id int PRIMARY KEY, name text NOT NULL, note text);
    CREATE TABLE whole (LIKE plain INCLUDING ALL);
    ALTER TABLE whole REPLICA IDENTITY FULL;
    CREATE TABLE indexed (id int NOT NULL CONSTRAINT identity UNIQUE, name text NOT NULL,
        note text);
    ALTER TABLE indexed REPLICA IDENTITY USING INDEX identity;
    CREATE TABLE "only uniqué" (LIKE plain, UNIQUE (name, id));
    ALTER TABLE "only uniqué" REPLICA IDENTITY FULL;
    CREATE TABLE keyless (LIKE plain);
    ALTER TABLE keyless REPLICA IDENTITY FULL;
    CREATE TABLE parted (LIKE plain INCLUDING ALL) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (15);
    CREATE TABLE high PARTITION OF parted DEFAULT;
    CREATE TABLE composite (a text, b numeric(5, 2), c bytea, d date, e timestamp(3), f float8,
        g numeric,
        h uuid, i bool, j timestamptz, k time(3), note text, PRIMARY KEY (b, a, c, d, e, f, g, h, i,
            j, k));
    CREATE TABLE toasted (id int PRIMARY KEY, n int,
        {", ".join(f'"{name}" {name}' for name in _LONG)});
    ALTER TABLE toasted {", ".join(f'ALTER "{name}" SET STORAGE EXTERNAL' for name in _LONG)};
    CREATE TABLE toasted_whole (LIKE toasted INCLUDING ALL);
    ALTER TABLE toasted_whole REPLICA IDENTITY FULL"""
_LIKE_PLAIN = ["plain", "whole", "indexed", "only uniqué", "keyless", "parted"]
_LIFE = """
    INSERT INTO "{0}" SELECT n, 'name ' || n, NULL FROM generate_series(1, 12) n;
    UPDATE "{0}" SET note = 'changed' WHERE id < 6;
    UPDATE "{0}" SET note = note WHERE id = 6;
    UPDATE "{0}" SET id = id + 12 WHERE id IN (1, 2, 7);
    DELETE FROM "{0}" WHERE id IN (3, 8, 13);
    INSERT INTO "{0}" VALUES (3, 'again', 'é');
    TRUNCATE "{0}";
    INSERT INTO "{0}" VALUES (1, 'last', NULL);"""
_ODD_KEYS = r"""
    INSERT INTO composite VALUES (E'a"\\é😀\n', 1.5, '\x00ff', '2024-01-01', '2024-01-01 01:00',
        1e10,
                                  1.5, gen_random_uuid(), true, '2024-01-01', '01:00');
    UPDATE composite SET note = 'changed';
    UPDATE composite SET b = 2;
    DELETE FROM composite;"""
_TOASTING = f"""
    INSERT INTO @ SELECT 1, 1, {", ".join(_LONG.values())} FROM repeat('x', 5000) long;
    UPDATE @ SET n = 2;
    UPDATE @ SET id = 2, text = repeat('y', 5000);
    DELETE FROM @;"""
_PLACEHOLDERS = {"unavailable.value.mode": "placeholder"}
_BY_ROOT = "CREATE PUBLICATION dbz_publication FOR ALL TABLES WITH (publish_via_partition_root)"


def _keys_group(schema: str, **more: Any) -> Group:
    script = "".join(map(_LIFE.format, _LIKE_PLAIN)) + _ODD_KEYS
    script += _TOASTING.replace("@", "toasted") + _TOASTING.replace("@", "toasted_whole")
    return Group(
        schema, [*_LIKE_PLAIN, "composite", "toasted", "toasted_whole"], _KEYED, script, **more
    )


def _plain_group(schema: str, table: str = "plain", **more: Any) -> Group:
    return Group(schema, [table], _KEYED, _LIFE.format(table), schemas=False, **more)


def keys_and_identities(peers: Peers) -> None:
    groups = [
        _keys_group("a", options={"skipped.operations": "none", **_PLACEHOLDERS}),
        _keys_group(
            "b",
            schemas=False,
            flat=True,
            options={"time.precision.mode": "connect", **_PLACEHOLDERS},
        ),
        _plain_group("c", options={"tombstones.on.delete": "false", "skipped.operations": "u,t"}),
        _plain_group("d", options={"skipped.operations": "d"}),
        _plain_group(
            "e",
            "whole",
            arguments=", columns => '{id,note}', key_columns => '{name}'",
            connector={
                "column.exclude.list": "e.whole.name",
                "message.key.columns": "e.whole:name",
            },
        ),
    ]
    require_equal(*capture_both(peers, f"{SETUP}; {_BY_ROOT}", groups))


def deliberate_capture_differences(peers: Peers) -> None:
    """Each value that the manual says Debezium loses, it does lose, and the relay does not."""
    cases: dict[str, tuple[str, str, Any, Any]] = {
        "defaulted": ("int DEFAULT 5", "NULL", 5, None),
        "name": ("name", "'plain'", None, "plain"),
        "computed": ("int GENERATED ALWAYS AS (id + 1) STORED", "DEFAULT", "left out", 2),
        "square": ("int[]", "'{{1,2},{3,4}}'", [None, None], [[1, 2], [3, 4]]),
        "moods": ("mood[]", "'{sad,NULL}'", None, ["sad", None]),
        "boxes": ("box[]", "'{(1,1),(0,0)}'", None, "{(1,1),(0,0)}"),
        "span": ("interval", "'1.000001 seconds'", 1_000_000, 1_000_001),
        **{name: (name, _literal(text), "left out", text) for name, (text,) in LEFT_OUT.items()},
    }
    columns = ", ".join(f"{_column(name)} {case[0]}" for name, case in cases.items())
    values = ", ".join(case[1] for case in cases.values())
    group = Group(
        "a",
        ["t"],
        f"CREATE TABLE t (id int PRIMARY KEY, {columns})",
        f"INSERT INTO t VALUES (1, {values})",
        schemas=False,
    )
    for side, (record,) in enumerate(capture_both(peers, SETUP, [group]), start=2):
        after = json.loads(record.value or "")["after"]
        found = {name: after.get(name, "left out") for name in cases}
        wrong = {name: value for name, value in found.items() if value != cases[name][side]}
        assert not wrong, (side, wrong)
