"""The views of docs/recipes.md for Debezium's Quarkus outbox give Debezium's records."""

import json
from collections.abc import Mapping, Sequence

from psycopg import sql

from harness import Record
from harness.debezium import JSON_CONVERTER, router_options

from .peers import Peers
from .reader import quarkus_recipe
from .records import assert_same

Event = tuple[str, str, str | None]  # aggregatetype, aggregateid, payload

_WITH_SCHEMAS = {"key.converter": JSON_CONVERTER, "value.converter": JSON_CONVERTER}
_WITHOUT_SCHEMAS = {
    **_WITH_SCHEMAS,
    "key.converter.schemas.enable": "false",
    "value.converter.schemas.enable": "false",
}
_CHARACTERS = "".join(map(chr, range(1, 0x250)))
_TEXTS = [
    _CHARACTERS[:255],
    _CHARACTERS[255:510],
    "\u2028 日本 \ufeff\uffff 🐘 \U00010000\U0010ffff",
    r'{"a": "\u001f \\ %s"}',
    "null",
    "",
]
_EVENTS: list[Event] = [
    *(("order", text, text) for text in _TEXTS),
    *(("order", str(n), f'{{"n":{n}}}') for n in range(30)),
    ("order", "no payload", None),
]
_INSERT_AND_DELETE = sql.SQL("""
    BEGIN;
    INSERT INTO outboxevent VALUES (gen_random_uuid(), {}, {}, 'Said "é"', now(), {}, NULL);
    DELETE FROM outboxevent;
    COMMIT;""")


def _relay_both(
    peers: Peers,
    settings: Sequence[str],
    connector: Mapping[str, object],
    events: Sequence[Event],
    topics: Sequence[str] = ("outbox.event.order",),
) -> tuple[list[Record], list[Record]]:
    table, view = quarkus_recipe(*settings)
    return peers.relay_both(
        table=table,
        route=view,
        connector=connector,
        script="".join(_INSERT_AND_DELETE.format(*event).as_string() for event in events),
        topics=topics,
        count=len(events),
    )


def _take(records: list[Record], key: str) -> Record:
    """Remove and return the record with this key in JSON."""
    (record,) = (each for each in records if json.loads(each.key or b"") == key)
    records.remove(record)
    return record


def quarkus_outbox(peers: Peers) -> None:
    assert_same(*_relay_both(peers, [], {}, _EVENTS))


def json_without_schemas(peers: Peers) -> None:
    assert_same(*_relay_both(peers, ["JsonConverter without schemas"], _WITHOUT_SCHEMAS, _EVENTS))


def json_with_schemas(peers: Peers) -> None:
    assert_same(*_relay_both(peers, ["JsonConverter with schemas"], _WITH_SCHEMAS, _EVENTS))


def expanded_payload(peers: Peers) -> None:
    payloads = [
        *(json.dumps({"z": text, "a": 1}) for text in _TEXTS),
        '{ "b": null, "a": {"c": null, "d": [1, null], "e": true}, "f": [{"g": "h"}], "i": 2.5 }',
        "{}",
        None,
    ]
    events: list[Event] = [("order", str(n), payload) for n, payload in enumerate(payloads)]
    events.append(("order", "differs", '{"n":19.90,"a":[]}'))
    theirs, ours = _relay_both(
        peers,
        ["JsonConverter without schemas", "An expanded payload"],
        {**_WITHOUT_SCHEMAS, **router_options({"table.expand.json.payload": "true"})},
        events,
    )
    differing = _take(theirs, "differs").value, _take(ours, "differs").value
    assert_same(theirs, ours)
    assert differing == (b'{"n":19.9}', b'{"n":19.90,"a":[]}'), differing


def envelope_and_topic_regex(peers: Peers) -> None:
    options = {
        "table.fields.additional.placement": "type:envelope:eventType",
        "route.topic.regex": "(.+)Aggregate",
        "route.topic.replacement": "shop.$1.events",
    }
    settings = [
        "JsonConverter without schemas",
        "Fields in the envelope",
        "A topic from a regular expression",
    ]
    events = [("OrderAggregate", key, payload) for _, key, payload in _EVENTS]
    theirs, ours = _relay_both(
        peers,
        settings,
        {**_WITHOUT_SCHEMAS, **router_options(options)},
        [*events, ("OrderAggregates", "matches in part", "1")],
        ["shop.Order.events", "OrderAggregates"],
    )
    assert_same(theirs, ours)
