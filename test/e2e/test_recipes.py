"""The SQL of docs/recipes.md, on rows as each framework writes them.

`make compare` holds the Quarkus recipe against Debezium itself.
"""

import base64
import json
from datetime import datetime, timezone

import pytest
from cloudevents.core.bindings.kafka import KafkaMessage, from_kafka_event
from observe import create_slot, delivered, own_headers

from compare.reader import quarkus_recipe, recipe
from harness import Relay
from manual import runs

PAGE = "docs/recipes.md"
AWKWARD = 'it\'s "é" \\ %s 🐘\n\t\x01'
QUOTED = r'''"it's \"é\" \\ %s 🐘\n\t\u0001"'''  # the same in JSON
NUL = r'{"a":"\u0000"}'
TRACEPARENT = "00-5b8aa5a2d2c872e8321cf37308d69df2-051581bf3cb55c13-01"


def uuid(number):
    return f"00000000-0000-4000-8000-{number:012}"


def compact(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def record(key, value, headers=None):
    """What contents() gives, from text or bytes."""

    def encode(text):
        return text.encode() if isinstance(text, str) else text

    pairs = sorted((name, encode(text)) for name, text in (headers or {}).items())
    return encode(key), encode(value), pairs


def contents(records):
    return [(each.key, each.value, sorted(own_headers(each))) for each in records]


def insert(target, statement, rows):
    with target.connect() as connection, connection.cursor() as cursor:
        cursor.executemany(statement, rows)


def errors(relay):
    return [letter["error"] for letter in relay.dead_letters()]


@pytest.fixture
def run(postgres, topic):
    """Runs blocks of the page. The broker is shared, so the topics shop.* become <topic>.*."""
    return lambda *blocks: postgres.psql("".join(blocks).replace("'shop.", f"'{topic}."))


@pytest.mark.settings({"pglsn_kafka.tables": None})
def test_quarkus_from_the_backlog_of_a_cut_over(postgres, run, kafka, topic):
    table, view = quarkus_recipe()
    run(table)
    create_slot(postgres, "pglsn_kafka_shop")
    comment = "#Tue Jan 01 00:00:00 UTC 2030\n"  # java.util.Properties writes the column
    insert(
        postgres,
        "INSERT INTO outboxevent VALUES (%s, %s, %s, 'Placed', now(), %s, %s)",
        [
            (uuid(1), topic, AWKWARD, AWKWARD, f"{comment}traceparent={TRACEPARENT}\n"),
            (uuid(2), topic, "", "", f"{comment}baggage=traceparent\\=no\n"),
            (uuid(3), topic, "gone", None, None),
        ],
    )
    postgres.sql("DELETE FROM outboxevent")

    run("BEGIN; CREATE EXTENSION pglsn_kafka;", view, "COMMIT;")

    relay = Relay(postgres)
    relay.wait_state("streaming")
    assert contents(delivered(relay, kafka, f"outbox.event.{topic}")) == [
        record(AWKWARD, AWKWARD, {"id": uuid(1), "traceparent": TRACEPARENT}),
        record("", "", {"id": uuid(2)}),
        record("gone", None, {"id": uuid(3)}),
    ]


@runs(PAGE, "## Debezium's Quarkus outbox")
def test_quarkus_with_each_setting(relay, run, kafka, topic):
    """One view for each, all on one table, so that a row gives a record of each kind."""
    quoted, regex = "JsonConverter without schemas", "A topic from a regular expression"
    payload = f'{{"a": {QUOTED}, "b": null}}'
    as_java = QUOTED.replace("🐘", r"\uD83D\uDC18")
    string = json.dumps(payload, ensure_ascii=False).replace("🐘", r"\uD83D\uDC18")
    schema = '{"schema":{"type":"string","optional":%s},"payload":%s}'
    envelope = '{"payload":%s,"eventType":"Placed"}'
    # The key, and the values for that payload and for NULL.
    variants = {
        (quoted,): (as_java, string, "null"),
        ("JsonConverter with schemas",): (
            schema % ("false", as_java),
            schema % ("true", string),
            schema % ("true", "null"),
        ),
        (quoted, "Fields in the envelope"): (as_java, envelope % string, envelope % "null"),
        (quoted, "An expanded payload"): (as_java, f'{{"a":{as_java}}}', "null"),
    }
    views = [
        quarkus_recipe(regex, *settings)[1].replace("outbox_records", f"v{number}")
        for number, settings in enumerate(variants)
    ]
    run(quarkus_recipe()[0], *views)
    statement = "INSERT INTO outboxevent VALUES (%s, 'OrderAggregate', %s, 'Placed', now(), %s)"
    insert(relay, statement, [(uuid(1), AWKWARD, payload), (uuid(2), AWKWARD, None)])

    assert contents(delivered(relay, kafka, f"{topic}.Order.events")) == [
        record(variant[0], variant[row], {"id": uuid(row)})
        for row in (1, 2)
        for variant in variants.values()
    ]

    insert(relay, statement, [(uuid(3), "", "not JSON"), (uuid(4), "", NUL)])
    relay.flush()
    not_json, nul = errors(relay)
    assert "invalid input syntax for type json" in not_json
    assert "unsupported Unicode escape" in nul


def test_spring_modulith(relay, run, kafka, topic):
    run(*recipe("Spring Modulith"))
    placed, shipped = "com.example.OrderPlaced", "com.example.OrderShipped"
    event = f'{{"total":19.90,"orderId":{QUOTED},"note":null}}'
    insert(
        relay,
        """INSERT INTO event_publication
           VALUES (gen_random_uuid(), %s, %s, %s, now(), NULL, 'PUBLISHED', 1, now())""",
        [
            (f"com.example.Stock.on({placed})", placed, event),
            ("kafka", placed, event),
            ("kafka", placed, "{}"),
            ("kafka", shipped, '{"orderId":42}'),
            ("kafka", "com.example.Unmapped", "{}"),
            ("kafka", placed, NUL),
        ],
    )
    relay.sql("UPDATE event_publication SET status = 'COMPLETED', completion_date = now()")
    relay.sql("DELETE FROM event_publication")

    assert contents(delivered(relay, kafka, f"{topic}.orders")) == [
        record(AWKWARD, event, {"__TypeId__": placed}),
        record(None, "{}", {"__TypeId__": placed}),
    ]
    assert contents(kafka.read_all(f"{topic}.shipments")) == [
        record("42", '{"orderId":42}', {"__TypeId__": shipped})
    ]
    unmapped, nul = errors(relay)
    assert "topic" in unmapped
    assert "unsupported Unicode escape" in nul


@runs(PAGE, "## Eventuate Tram")
def test_eventuate_tram(relay, run, kafka, topic):
    """The table as it comes, then with JSON columns, then with ids from the database."""
    table, view = recipe("Eventuate Tram")
    with_json = f"{table} ALTER TABLE eventuate.message DROP headers, DROP payload,"
    with_json += " ADD payload json, ADD headers json;"
    dbid = "dbid bigint GENERATED ALWAYS AS IDENTITY (START 1893456000000)"
    with_dbid = table.replace(" PRIMARY KEY", f", {dbid} PRIMARY KEY")
    (view_with_dbid,) = recipe("With ids from the database")
    statement = """INSERT INTO eventuate.message (id, destination, headers, payload, published)
                   VALUES (%s, %s, %s, %s, %s)"""
    keyed = f'{{"PARTITION_ID":{QUOTED},"ID":"a-1"}}'

    run(table, view)
    insert(
        relay,
        statement,
        [
            ("a-1", topic, keyed, AWKWARD, 0),
            ("a-2", topic, '{"ID":"a-2"}', "", 0),
            ("a-3", topic, '{"ID":"a-3"}', "marked as sent", 1),
            ("a-4", topic, NUL, "", 0),
        ],
    )
    run("DROP SCHEMA eventuate CASCADE;", with_json, view)
    insert(relay, statement, [("a-1", topic, keyed, '{"b": 1,  "a":"\\u0000"}', 0)])
    run("DROP SCHEMA eventuate CASCADE;", with_dbid, view_with_dbid)
    insert(
        relay,
        statement,
        [("", topic, f'{{"PARTITION_ID":{QUOTED}}}', AWKWARD, 0), ("", topic, "{}", "", 0)],
    )

    first, second = (f"{1893456000000 + n:016x}-{1:016x}" for n in (0, 1))
    assert contents(delivered(relay, kafka)) == [
        record(AWKWARD, f'{{"payload":{QUOTED},"headers":{keyed}}}'),
        record("a-2", '{"payload":"","headers":{"ID":"a-2"}}'),
        record(AWKWARD, r'{"payload":"{\"b\": 1,  \"a\":\"\\u0000\"}","headers":' + keyed + "}"),
        record(
            AWKWARD,
            f'{{"payload":{QUOTED},"headers":{{"ID": "{first}", "PARTITION_ID": {QUOTED}}}}}',
        ),
        record(second, f'{{"payload":"","headers":{{"ID": "{second}"}}}}'),
    ]
    (nul,) = errors(relay)
    assert "unsupported Unicode escape" in nul


@runs(PAGE, "## Watermill")
def test_watermill(relay, run, kafka, topic):
    table, view = recipe("Watermill")
    direct_table = table.replace("forwarder_topic", "orders")
    run(table, view, direct_table, *recipe("Without the forwarder"))
    orders, uuid_header = f"{topic}.orders", "_watermill_message_uuid"
    statement = """INSERT INTO watermill_{} (uuid, payload, metadata, transaction_id)
                   VALUES (%s, %s, %s, pg_current_xact_id())"""
    metadata = {"partition": AWKWARD, "empty": "", "json": '{"a":1}'}
    copied = {**metadata, "pglsn-id": "of an earlier message"}
    every_byte = bytes(range(256))

    def forward(*messages):
        """Go writes a nil slice or map as null."""
        envelopes = [
            {
                "destination_topic": orders,
                "uuid": uuid(number),
                "payload": payload and base64.b64encode(payload).decode(),
                "metadata": metadata,
            }
            for number, payload, metadata in messages
        ]
        rows = [(uuid(0), compact(envelope), "{}") for envelope in envelopes]
        insert(relay, statement.format("forwarder_topic"), rows)

    forward((1, every_byte, copied), (2, None, None), (3, b"x", json.loads(NUL)))
    insert(
        relay,
        statement.format("orders"),
        [(uuid(4), f"[ {QUOTED}]", compact(copied)), (uuid(5), None, "null"), (uuid(6), "1", None)],
    )
    key = "payload -> 'metadata' ->> 'partition' AS key"
    run("DROP VIEW watermill_records;", view.replace("AS topic,", f"AS topic, {key},"))
    forward((7, b"x", metadata))

    assert contents(delivered(relay, kafka, orders)) == [
        record(None, every_byte, {uuid_header: uuid(1), **metadata}),
        record(None, "", {uuid_header: uuid(2)}),
        record(None, f"[ {QUOTED}]", {uuid_header: uuid(4), **metadata}),
        record(None, "", {uuid_header: uuid(5)}),
        record(None, "1", {uuid_header: uuid(6)}),
        record(AWKWARD, "x", {uuid_header: uuid(7), **metadata}),
    ]
    (nul,) = errors(relay)
    assert "unsupported Unicode escape" in nul


def test_django_outbox_pattern(relay, run, kafka, topic):
    run(*recipe("django-outbox-pattern"))
    headers = {"dop-msg-id": uuid(1), "dop-msg-type": "Published", "own": AWKWARD}
    insert(
        relay,
        "INSERT INTO published VALUES (gen_random_uuid(), 'v1', %s, %s, now(), now(), 0, %s, %s)",
        [
            (f"/topic/{topic}.v1", json.dumps({"name": AWKWARD, "id": 7}), 1, json.dumps(headers)),
            (f"/exchange/{topic}/v1", json.dumps({"id": AWKWARD}), 1, '{"n": 1, "none": null}'),
            (f"{topic}.v1", "[]", 1, "{}"),
            (f"/topic/{topic}.v1", '"sent already"', 2, "{}"),
        ],
    )

    assert contents(delivered(relay, kafka, f"{topic}.v1")) == [
        record("7", f'{{"id": 7, "name": {QUOTED}}}', headers),
        record(AWKWARD, f'{{"id": {QUOTED}}}', {"n": "1", "none": None}),
        record(None, "[]"),
    ]


def test_cloudevents(relay, run, kafka, topic):
    run(*recipe("CloudEvents"))
    subject = 'it\'s "é" \\ 🐘'  # CloudEvents allows no control character in an attribute
    data = f'{{"z":{QUOTED},  "a":null}}'
    insert(
        relay,
        "INSERT INTO order_log VALUES (%s, '2030-01-02 12:04:05.678+09', 'order.placed', %s, %s)",
        [(uuid(1), subject, data), (uuid(2), None, "{}"), (uuid(3), "", "{}")],
    )

    records = delivered(relay, kafka, f"{topic}.orders")

    headers = {
        "ce_specversion": "1.0",
        "ce_source": "/shop/orders",
        "ce_type": "order.placed",
        "ce_time": "2030-01-02T03:04:05.678+00:00",
        "content-type": "application/json",
    }
    assert contents(records) == [
        record(subject, data, {**headers, "ce_id": uuid(1), "ce_subject": subject}),
        record(None, "{}", {**headers, "ce_id": uuid(2)}),
        record("", "{}", {**headers, "ce_id": uuid(3)}),
    ]
    events = [from_kafka_event(KafkaMessage(r.headers, r.key, r.value)) for r in records]
    assert events[0].get_attributes() == {
        "specversion": "1.0",
        "id": uuid(1),
        "source": "/shop/orders",
        "type": "order.placed",
        "subject": subject,
        "time": datetime(2030, 1, 2, 3, 4, 5, 678000, timezone.utc),
        "datacontenttype": "application/json",
        "partitionkey": subject,
    }
    assert [(event.get_subject(), event.get_data()) for event in events] == [
        (subject, {"z": AWKWARD, "a": None}),
        (None, {}),
        (None, {}),
    ]


def test_traceparent(relay, run, kafka, topic):
    """The setting is missing before a session first sets it, and empty afterwards."""
    table, view, traced = recipe("A traceparent header")
    untraced = "INSERT INTO traced_outbox (topic, payload) VALUES ('shop.orders', '1');"

    run(table, view, untraced, traced, untraced)

    assert contents(delivered(relay, kafka, f"{topic}.orders")) == [
        record(None, "1"),
        record("42", '{"total": 19.90}', {"traceparent": TRACEPARENT}),
        record(None, "1"),
    ]
