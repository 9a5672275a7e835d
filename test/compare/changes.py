"""Debezium and pglsn_kafka capturing the same tables, to the same topics."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from harness import Record, Relay, relay_settings, wait_until
from harness.debezium import table_settings

from .peers import PARTITIONS, Peers, comparable

# The times, the positions, and the name of the software.
_VARYING = re.compile(
    rb'("ts_[mun]s":|"lsn":)\d+|("sequence":|"source":\{"version":)"(?:[^"\\]|\\.)*"'
)
_FLAT = {
    "transforms": "flat",
    "transforms.flat.type": "io.debezium.transforms.ExtractNewRecordState",
    "transforms.flat.delete.tombstone.handling.mode": "delete-to-tombstone",
}


@dataclass(frozen=True)
class Group:
    """Tables in a schema of their own, which one connector captures with the same settings."""

    schema: str
    tables: Sequence[str]
    setup: str
    script: str
    schemas: bool = True
    flat: bool = False
    avro: bool = False  # on our side
    options: Mapping[str, str] = field(default_factory=dict)
    arguments: str = ""  # further ones of capture()
    connector: Mapping[str, object] = field(default_factory=dict)  # what Debezium has for those

    @property
    def topics(self) -> list[str]:
        return [
            re.sub(r"[^\w.-]", "_", f"shop.{self.schema}.{name}", flags=re.A)
            for name in self.tables
        ]

    def capture_calls(self) -> str:
        return "".join(
            f"""SELECT pglsn_kafka.capture('{self.schema}."{table}"', snapshot => false,
                format => '{"avro" if self.avro else "connect_json" if self.schemas else "json"}',
                envelope => '{"flat" if self.flat else "debezium"}',
                options => '{json.dumps(self.options)}' {self.arguments});"""
            for table in self.tables
        )

    def connector_settings(self) -> dict[str, object]:
        return {
            **table_settings(schemas=self.schemas),
            **(_FLAT if self.flat else {}),
            **self.options,
            **self.connector,
            "topic.prefix": "shop",
            "schema.include.list": self.schema,
            "slot.name": self.schema,
            "snapshot.mode": "no_data",
            "custom.metric.tags": f"schema={self.schema}",  # or two with one prefix would clash
        }


def capture_both(
    peers: Peers, setup: str, groups: Sequence[Group], partitions: int = PARTITIONS, **more: object
) -> tuple[list[Record], list[Record]]:
    """Run each group's script, and return Debezium's records and ours."""
    topics = [topic for group in groups for topic in group.topics]
    settings = relay_settings(
        peers.stage, peers.kafka.bootstrap, tables="", decoder=peers.decoder, **more
    )
    with peers.server(topics, settings, partitions) as server, ExitStack() as stack:
        server.sql(f"CREATE EXTENSION pglsn_kafka; {setup}")
        for group in groups:
            path = f"SET search_path = {group.schema}, public"
            server.sql(
                f"CREATE SCHEMA {group.schema}; {path}; {group.setup}; {group.capture_calls()}"
            )
        names = [
            stack.enter_context(peers.connector(server, group.connector_settings()))
            for group in groups
        ]
        for group in groups:
            server.psql(f"SET search_path = {group.schema}, public; {group.script}")
        Relay(server).flush()
        assert not Relay(server).dead_letters(), Relay(server).dead_letters()[0]["error"]
        records: list[Record] = []
        for topic in topics:

            def debezium_is_done(topic: str = topic) -> tuple[list[Record], list[Record]] | None:
                for name in names:
                    peers.debezium.check(name)
                theirs, ours = peers.read([topic])
                assert ours, f"nothing was captured to {topic}"
                return (theirs, ours) if len(theirs) >= len(ours) else None

            theirs, ours = wait_until(
                debezium_is_done, 60, f"as many records from Debezium in {topic}"
            )
            records += theirs + ours
    return (
        [record for record in records if "pglsn-id" not in record.headers],
        [record for record in records if "pglsn-id" in record.headers],
    )


def steady(record: Record) -> tuple[object, ...]:
    """Without a key, each relay chooses the partition in its own way."""
    topic, partition, key, value, headers = comparable(record)
    assert value is None or isinstance(value, bytes)
    return topic, key and partition, key, value and _VARYING.sub(rb"\1\2", value), headers


def first_difference(theirs: object, ours: object) -> str:
    texts = repr(theirs), repr(ours)
    at = next((i for i, pair in enumerate(zip(*texts, strict=False)) if pair[0] != pair[1]), 0)
    around = [text[max(at - 60, 0) : at + 140] for text in texts]
    return f"{texts[0].partition(',')[0]}\n  Debezium:    {around[0]}\n  pglsn_kafka: {around[1]}"


def require_equal(theirs: Sequence[Record], ours: Sequence[Record]) -> None:
    """Records with a key must also come in the same order."""

    def in_order(records: Sequence[Record]) -> list[tuple[object, ...]]:
        keyless = sorted((steady(record) for record in records if not record.key), key=repr)
        return [*(steady(record) for record in records if record.key), *keyless]

    pairs = zip(in_order(theirs), in_order(ours), strict=False)
    differences = dict.fromkeys(first_difference(*pair) for pair in pairs if pair[0] != pair[1])
    assert not differences, f"{len(differences)} differ:\n" + "\n".join(list(differences)[:12])
    assert len(theirs) == len(ours), (len(theirs), len(ours))
    assert len({record.id for record in ours}) == len(ours), "an id was given twice"
    print(f"  {len(ours)} records are equal")
