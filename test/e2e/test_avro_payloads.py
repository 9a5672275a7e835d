"""An outbox's JSON as applications write it, read back with Confluent's deserializer."""

import json
from datetime import date, datetime, time, timezone
from decimal import Decimal
from uuid import UUID

from observe import own_headers
from test_registry import ORDER, SET_AVRO, errors, make_relay, read, record_schema, registry

__all__ = ["make_relay", "registry"]

MONEY = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
FIELDS = {
    "at": {"type": "long", "logicalType": "timestamp-micros"},
    "local": {"type": "long", "logicalType": "local-timestamp-micros"},
    "clock": {"type": "long", "logicalType": "time-micros"},
    "day": {"type": "int", "logicalType": "date"},
    "id": {"type": "fixed", "name": "Id", "size": 16, "logicalType": "uuid"},
    "money": MONEY,
    "tags": {"type": "map", "values": "int"},
}
NOON = datetime(2026, 1, 31, 12)
NOON_IN_PARIS = datetime(2026, 1, 31, 11, tzinfo=timezone.utc)
AN_ID = UUID("0198c1de-5a3b-7c4d-8e5f-60718293a4b5")


def test_each_value_is_read_as_it_was_meant_or_is_a_dead_letter(make_relay, kafka, registry):
    relay = make_relay()
    schema = record_schema(**{name: ["null", type] for name, type in FIELDS.items()})
    registry.register(f"{relay.topic}-value", schema)
    relay.sql(SET_AVRO)
    taken = [
        # Java's toString()
        ("at", "2026-01-31T12:00+01:00", NOON_IN_PARIS),
        ("at", "2026-01-31T12:00+01:00[Europe/Paris]", NOON_IN_PARIS),
        ("at", "2026-01-31T11:00Z[UTC]", NOON_IN_PARIS),
        ("local", "2026-01-31T12:00", NOON),
        ("local", "2026-01-31 12:00:00.0", NOON),
        ("clock", "12:00", time(12)),
        # Go's JSON and String()
        ("at", "0001-01-01T00:00:00Z", datetime.min.replace(tzinfo=timezone.utc)),
        ("at", "2026-01-31 12:00:00 +0100 CET", NOON_IN_PARIS),
        ("at", "2026-01-31 11:00:00.000000568 +0000 UTC m=+0.000707869", NOON_IN_PARIS),
        # .NET's System.Text.Json
        ("at", "2026-01-31T12:00:00.0000001+01:00", NOON_IN_PARIS),
        ("clock", "23:59:59.9999999", time.max),
        # Python's str() and isoformat()
        ("at", str(NOON_IN_PARIS), NOON_IN_PARIS),
        ("local", datetime.max.isoformat(), datetime.max),
        ("day", "2026-W05-6", date(2026, 1, 31)),
        ("id", str(AN_ID), AN_ID.bytes),
        ("money", "19", Decimal("19.00")),
        ("money", {"bytes": 19}, Decimal("19.00")),
    ]
    refused = {
        '{"money": {"bytes": "19"}}': "could be a number or the bytes of one",
        '{"tags": {"a": 1, "a": 2}}': '"tags.a" is there twice',
        '{"clock": 86400000000}': "is not a time of day",
        '{"at": "2026-01-31T12:00"}': "with an offset",
    }
    headers = json.dumps({"pglsn-format": "avro"})
    for payload in [*(json.dumps({name: value}) for name, value, _ in taken), *refused]:
        relay.sql(
            "SELECT pglsn_kafka.send(%s, %s::text, NULL, %s)", [relay.topic, payload, headers]
        )
    empty = dict.fromkeys(FIELDS)
    assert read(relay, kafka, registry) == [empty | {name: meant} for name, _, meant in taken]
    for error, fragment in zip(errors(relay), refused.values(), strict=True):
        assert fragment in error


def test_members_that_the_schema_lacks_are_ignored_by_choice(make_relay, kafka, registry):
    relay = make_relay()
    subject = f"{relay.topic}-value"
    registry.register(subject, ORDER)
    relay.sql(SET_AVRO)
    relay.insert('{"id": 1, "trace": "a"}')
    (error,) = errors(relay)
    assert '"trace" is not in the schema' in error
    assert "the format avro_ignore_unknown" in error

    relay.sql("""SELECT pglsn_kafka.set_format('queue.events', 'avro_ignore_unknown');
        UPDATE pglsn_kafka.dead_letters
        SET headers = headers || '{"pglsn-format": "avro_ignore_unknown"}'
        WHERE headers->>'pglsn-format' = 'avro';
        SELECT pglsn_kafka.retry_dead_letters()""")
    relay.flush()
    asked = len(registry.requests)
    relay.insert('{"id": 2, "trace": "b"}')
    relay.sql("SELECT pglsn_kafka.backfill('queue.events', 'id = 2')")
    assert read(relay, kafka, registry) == [{"id": 1}, {"id": 2}, {"id": 2}]
    assert len(registry.requests) == asked

    # The cached schema lacks the note, but the registry's has it, so it must not be left out.
    registry.register(subject, record_schema(id="long", note=("string", "")))
    relay.insert('{"id": 3, "trace": "c", "note": "new"}')
    relay.insert('{"id": "4", "trace": "d"}')
    assert read(relay, kafka, registry)[3:] == [{"id": 3, "note": "new"}]
    assert own_headers(kafka.read_all(relay.topic)[3]) == []
    (letter,) = relay.dead_letters()
    assert letter["headers"] == {"pglsn-format": "avro_ignore_unknown"}


def test_a_remote_route_can_ignore_them_too(source, make_host, kafka, registry):
    relay = make_host(source, {"pglsn_kafka.schema_registry": registry.url}).create()
    registry.register(f"{relay.topic}-value", ORDER)
    relay.sql(
        "SELECT pglsn_kafka.add_remote_route('queue.events', format => 'avro_ignore_unknown')"
    )
    relay.insert('{"id": 1, "trace": "a"}')
    assert read(relay, kafka, registry) == [{"id": 1}]
