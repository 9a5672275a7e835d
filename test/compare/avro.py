"""Captured tables in Avro, against Debezium's records as Apicurio's Avro converter writes them."""

import io
import json
import re
from base64 import b64decode, b64encode
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import fastavro

from harness.debezium import CONNECT_VERSION
from harness.maven import classpath, resolve_artifacts
from harness.process import run
from harness.registry import Registry

from .captures import avro_groups, with_extensions
from .changes import capture_both, first_difference
from .peers import Peers

_JACKSON = "2.21.2"  # the two would otherwise come in versions that do not match
_LIBRARIES = [
    f"com.fasterxml.jackson.core:jackson-core:{_JACKSON}",
    f"com.fasterxml.jackson.core:jackson-databind:{_JACKSON}",
    "io.apicurio:apicurio-registry-utils-converter:2.6.13.Final",
    f"org.apache.kafka:connect-api:{CONNECT_VERSION}",
    f"org.apache.kafka:connect-json:{CONNECT_VERSION}",
]
_VARYING = ("ts_ms", "ts_us", "ts_ns", "lsn", "sequence", "version")


def _as_avro(messages: Sequence[bytes]) -> list[list[bytes]]:
    jars = classpath(resolve_artifacts("avro-converter", _LIBRARIES))
    program = Path(__file__).with_name("AsAvro.java")
    lines = "".join(f"{b64encode(message).decode()}\n" for message in messages)
    output = run(["java", "-cp", jars, program], stdin=lines).stdout
    return [[b64decode(word) for word in line.split(" ")] for line in output.splitlines()]


def _in_order(schema: str | bytes) -> str:
    return json.dumps(json.loads(schema))


def _steady(schema: str, body: bytes) -> str:
    """Without logical types, since Python's dates have a narrower range."""
    plain = json.loads(schema.replace('"logicalType"', '"was"'))
    value: Any = fastavro.schemaless_reader(stream := io.BytesIO(body), plain, None)
    assert stream.tell() == len(body)
    for part in (value, value.get("source", {})):
        part.update(dict.fromkeys(part.keys() & _VARYING))
    if sparse := (value.get("after") or {}).get("sparsevec"):  # a map, which has no order
        sparse["vector"].sort(key=repr)
    text = json.dumps(value, sort_keys=True, default=repr)
    return re.sub(r"-0\.0\b", "0.0", text)  # JsonConverter loses that sign as it reads


def avro_schemas_and_values(peers: Peers) -> None:
    setup, samples = with_extensions(peers)
    with Registry() as registry:
        theirs, ours = (
            sorted(side, key=lambda record: record.topic)
            for side in capture_both(
                peers, setup, avro_groups(peers, samples), 1, schema_registry=registry.url
            )
        )
        pairs = [
            (a.topic, one, other)
            for a, b in zip(theirs, ours, strict=True)
            for one, other in ((a.key, b.key), (a.value, b.value))
            if one or other
        ]
        converted = _as_avro([one or b"" for _, one, _ in pairs])
        for (topic, _, framed), (schema, body) in zip(pairs, converted, strict=True):
            assert framed, topic
            text = registry.schema_text(framed)
            for one, other in [
                (_in_order(schema), _in_order(text)),
                (_steady(schema.decode(), body), _steady(text, framed[5:])),
            ]:
                assert one == other, first_difference((topic, one), (topic, other))
        print(f"  {len(pairs)} keys and values are equal, and so are their schemas")
