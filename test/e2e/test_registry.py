"""Formats with a schema registry: outboxes, captured tables, and the registry's faults and logins.

Confluent's deserializers read the records. `make compare` holds the schemas against Debezium's.
"""

import io
import json
import os
import signal
import time
from datetime import date, datetime, timezone
from decimal import Decimal

import fastavro
import pytest
from capturing import EXACTLY_ONCE, LONG_TEXT, ORDERS, capture, capture_call, records_of
from observe import (
    assert_no_secret,
    delivered,
    findings,
    first_deliveries,
    notices,
    own_headers,
    refusal,
    values,
)

from harness import Relay, free_port, wait_until
from harness.oauth import Issuer, basic_authorization
from harness.registry import Registry, schema_id
from harness.secure import KEY_PASSWORD, PASSWORDS, Authority

BOTH_MODES = pytest.mark.parametrize(
    "mode", [{}, EXACTLY_ONCE], ids=["at_least_once", "exactly_once"]
)
SET_AVRO = "SELECT pglsn_kafka.set_format('queue.events', 'avro')"


def record_schema(name="Order", /, **types):
    """A tuple is a type and its default."""
    fields = [
        {
            "name": field,
            **(
                dict(zip(["type", "default"], type, strict=True))
                if isinstance(type, tuple)
                else {"type": type}
            ),
        }
        for field, type in types.items()
    ]
    return {"type": "record", "name": name, "namespace": "shop", "fields": fields}


ORDER = record_schema(id="long")


@pytest.fixture
def registry():
    with Registry() as server:
        yield server


@pytest.fixture
def make_relay(make_postgres, registry, topic):
    def make(*settings):
        merged = {"pglsn_kafka.schema_registry": registry.url}
        for each in settings:
            merged.update(each)
        return Relay(make_postgres(merged), topic=topic).create()

    return make


def read(relay, kafka, registry, topic=None):
    return [registry.value_of(each) for each in first_deliveries(delivered(relay, kafka, topic))]


def errors(relay):
    relay.flush()
    return [letter["error"] for letter in relay.dead_letters()]


def test_a_remote_route_has_a_format(source, make_host, kafka, registry):
    relay = make_host(source, {"pglsn_kafka.schema_registry": registry.url}).create()
    registry.register("orders", ORDER)
    relay.sql(
        "SELECT pglsn_kafka.add_remote_route('queue.events', format => 'avro', subject => 'orders')"
    )
    relay.insert('{"id": 1}')
    relay.flush()
    relay.sql("SELECT pglsn_kafka.backfill('queue.events')")
    assert read(relay, kafka, registry) == [{"id": 1}] * 2


def test_json_is_encoded_and_a_misfit_is_a_letter_that_can_be_mended(make_relay, kafka, registry):
    relay = make_relay()
    money = {"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 2}
    registry.register("a/line ü", record_schema("Line", sku="string", price=money))
    schema = record_schema(
        id="long",
        at={"type": "long", "logicalType": "timestamp-micros"},
        due=["null", {"type": "int", "logicalType": "date"}],
        state=({"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]}, "NEW"),
        lines={"type": "array", "items": "Line"},
        tags=({"type": "map", "values": ["int", "double", "string"]}, {}),
        seal=(["null", "bytes"], None),
    )
    reference = {"name": "shop.Line", "subject": "a/line ü", "version": 1}
    number = registry.register(f"{relay.topic}-value", schema, references=[reference])
    assert "now has a route" in notices(relay, SET_AVRO)
    good = relay.value(r"""SELECT jsonb_build_object(
        'id', 9007199254740993, 'due', date '1969-12-31',
        'at', timestamptz '2026-01-02 03:04:05.678901+02', 'seal', '\x00ff'::bytea, 'lines',
        '[{"sku": "é😀", "price": -12345678901234567890123.40}]'::jsonb,
        'tags', '{"a": 1, "b": 1.5, "c": {"string": "x"}}'::jsonb)::text""")
    misfits = {
        ("123.40", "123.405"): 'field "lines[0].price" has more decimals than its scale',
        ('"sku"', '"code"'): 'field "lines[0].sku" is missing',
        ('"id"', '"extra": 1, "id"'): 'field "extra" is not in the schema',
        ('"id"', '"state": "LOST", "id"'): 'field "state" is not a symbol',
        ("9007199254740993", '"1"'): 'field "id" is a string, and its type is long',
        ("1969-12-31", "1969-02-30"): 'field "due" is not a date',
    }
    for old, new in misfits:
        relay.insert(good.replace(old, new))
    relay.insert(good)
    expected = {
        "id": 9007199254740993,
        "at": datetime(2026, 1, 2, 1, 4, 5, 678901, timezone.utc),
        "due": date(1969, 12, 31),
        "state": "NEW",
        "lines": [{"sku": "é😀", "price": Decimal("-12345678901234567890123.40")}],
        "tags": {"a": 1, "b": 1.5, "c": "x"},
        "seal": b"\0\xff",
    }
    assert read(relay, kafka, registry) == [expected]
    start = f'the payload does not fit schema {number} of subject "{relay.topic}-value": '
    for error, text in zip(errors(relay), misfits.values(), strict=True):
        assert error.startswith(start + text)
    assert relay.dead_letters()[0]["payload"].decode() == good.replace("123.40", "123.405")

    relay.sql("""UPDATE pglsn_kafka.dead_letters SET headers = '{"mended": "yes"}', payload =
                 convert_to(replace(convert_from(payload, 'UTF8'), '.405', '.40'), 'UTF8')""")
    relay.sql("SELECT pglsn_kafka.retry_dead_letters()")
    relay.sql("SELECT pglsn_kafka.backfill('queue.events', 'id = 7')")
    assert read(relay, kafka, registry) == [expected] * 3
    assert len(errors(relay)) == 5
    retried, filled = kafka.read_all(relay.topic)[1:]
    assert [name for name, _ in own_headers(retried)] == ["mended", "pglsn-original-id"]
    assert own_headers(filled) == []


def test_bytes_and_json_are_only_framed_and_tombstones_are_not(
    make_relay, kafka, registry, new_topic
):
    relay, other = make_relay(), new_topic()
    registry.register("shared", ORDER)
    number = registry.register(f"{other}-value", {"type": "object"}, "JSON")
    relay.sql("""CREATE TABLE blobs (topic text, key text, payload bytea);
                 SELECT pglsn_kafka.add_route('blobs', key_column => 'key');
                 SELECT pglsn_kafka.set_format('blobs', ' Avro', 'shared');
                 SELECT pglsn_kafka.set_format('queue.events', 'json_schema')""")
    fastavro.schemaless_writer(body := io.BytesIO(), ORDER, {"id": 300})
    for key, payload in [
        ("a", body.getvalue()),
        ("a", None),
        ("b", b"\xff"),
        ("b", b"\0\0"),
        (None, None),
    ]:
        relay.sql("INSERT INTO blobs VALUES (%s, %s, %s)", [relay.topic, key, payload])
    headers = json.dumps({"pglsn-format": "avro", "pglsn-subject": "shared"})
    send = "SELECT pglsn_kafka.send(%s, %s::json, 'c', %s)"
    relay.sql(send, [relay.topic, '{"id": 5}', headers])
    relay.sql(send.replace("::json", "::bytea"), [relay.topic, b"\x0c", headers])
    for old, new in [("avro", "xml"), ("shared", ".."), ("pglsn-format", "other")]:
        assert (
            refusal(relay, send, [relay.topic, "1", headers.replace(old, new)]).sqlstate == "22023"
        )
    relay.insert('{"a":  [1]}', other)

    assert read(relay, kafka, registry) == [{"id": 300}, None, {"id": 5}, {"id": 6}]
    assert [record.key for record in kafka.read_all(relay.topic)] == [b"a", b"a", b"c", b"c"]
    (record,) = kafka.read_all(other)
    assert (schema_id(record.value), record.value[5:]) == (number, b'{"a":  [1]}')
    assert registry.value_of(record, is_json=True) == {"a": [1]}
    fragments = ['"id" is not a whole long', "goes on after", "needs a key"]
    for _ in range(2):
        for error, fragment in zip(errors(relay), fragments, strict=True):
            assert fragment in error
        relay.sql("SELECT pglsn_kafka.retry_dead_letters()")

    # A row's headers cannot choose its format, be it live or in a backfill.
    relay.sql("""CREATE TABLE plain (topic text, payload json, headers json);
                 SELECT pglsn_kafka.add_route('plain', headers_column => 'headers')""")
    relay.sql("INSERT INTO plain VALUES (%s, '1', %s)", [other, headers])
    relay.sql("SELECT pglsn_kafka.backfill('plain')")
    records = delivered(relay, kafka, other)[1:]
    assert [(record.value, own_headers(record)) for record in records] == [(b"1", [])] * 2


@BOTH_MODES
@pytest.mark.slow
def test_a_new_version_is_noticed_and_an_outage_makes_no_letter(
    make_relay, kafka, registry, new_topic, mode
):
    relay, raw = make_relay(mode), kafka.create_topic(new_topic())
    subject = f"{relay.topic}-value"
    relay.sql(SET_AVRO)
    relay.insert('{"id": 1}')
    relay.wait_state("retrying", f'has no schema in subject "{subject}"')
    first = registry.register(subject, ORDER)
    relay.flush()
    second = registry.register(subject, record_schema(id="long", note=("string", "")))
    relay.insert('{"id": 2, "note": "new"}')
    relay.flush()
    asked = len(registry.requests)
    for number in range(3, 10):
        relay.insert(f'{{"id": {number}}}')
    relay.flush()
    assert len(registry.requests) == asked

    # What fits goes on by the cache. What does not may fit a version that cannot be seen.
    registry.stop()
    third = registry.register(subject, record_schema(id="long", note=("string", ""), n=("int", 0)))
    relay.insert('{"id": 10}')
    relay.flush()
    relay.sql(f"""SELECT pglsn_kafka.send('{raw}', 'beside');
                  INSERT INTO queue.events (topic, payload)
                  VALUES ('{relay.topic}', '{{"id": 11, "n": 1}}')""")
    relay.insert('{"id": 12}')
    relay.wait_state("retrying", "the schema registry cannot be reached")
    assert values(kafka.read_all(raw)) == ([] if mode else [b"beside"])
    assert "cannot be reached" in findings(relay, "registry", "error")
    registry.start()
    assert [each["id"] for each in read(relay, kafka, registry)] == list(range(1, 13))
    ids = [schema_id(value) for value in values(kafka.read_all(relay.topic))]
    assert ids == [first, *[second] * 9, third, third]
    assert (values(kafka.read_all(raw)), errors(relay)) == ([b"beside"], [])


@pytest.mark.slow
def test_a_slow_or_failing_registry_holds_only_its_topic(make_relay, kafka, registry, new_topic):
    relay = make_relay({"pglsn_kafka.kafka_options": "latest.cache.ttl.sec=1"})
    known, held = kafka.create_topic(new_topic()), relay.topic
    for topic in (known, held):
        registry.register(f"{topic}-value", ORDER)
    relay.sql(SET_AVRO)
    relay.insert('{"id": 1}', known)
    relay.flush()

    registry.is_quick.clear()
    relay.insert('{"id": 1}', held)
    relay.sql("""SELECT pglsn_kafka.send(%s, 'raw, and behind it')""", [held])
    relay.wait_state("retrying", "has not answered yet")
    relay.insert('{"id": 2}', known)
    kafka.consume(known, 2, timeout=10)
    for status, text in [
        (503, "status 503"),
        (200, "is not a schema registry's"),
        (403, "forbids"),
    ]:
        registry.fault = (status, "<html>")
        registry.is_quick.set()
        relay.wait_state("retrying", text)
    assert (relay.dead_letters(), relay.value("SELECT pglsn_kafka.skip_topic(%s)", [held])) == (
        [],
        2,
    )

    registry.fault = None
    relay.sql("SELECT pglsn_kafka.retry_dead_letters()")
    framed, plain = delivered(relay, kafka)
    assert (registry.value_of(framed), plain.value) == ({"id": 1}, b"raw, and behind it")
    newer = registry.register(f"{known}-value", record_schema(id="long", note=("string", "")))

    def has_newer():
        relay.insert('{"id": 3}', known)
        return schema_id(delivered(relay, kafka, known)[-1].value) == newer

    wait_until(has_newer, 30, "the new version")


@pytest.mark.slow
def test_many_topics_in_trouble_with_the_registry_hold_up_no_other(
    make_relay, kafka, registry, new_topic
):
    options = "allow.auto.create.topics=false latest.cache.ttl.sec=1"
    relay = make_relay({"pglsn_kafka.kafka_options": options})
    topics = [kafka.create_topic(new_topic()) for _ in range(6)]
    for topic in topics:
        registry.register(f"{topic}-value", ORDER)
    relay.sql(SET_AVRO)
    rows = """INSERT INTO queue.events (topic, payload)
              SELECT topic, '{"id": 1}' FROM unnest(%s::text[]) topic, generate_series(1, %s)"""
    relay.sql(rows, [[f"{relay.topic}-{number}" for number in range(3000)], 1])
    relay.sql(rows, [topics, 1])
    for topic in topics:
        kafka.consume(topic, 1, timeout=10)
    relay.wait_state("retrying", "The topic does not exist either")

    # It is then no fault of the registry's that they are dead letters.
    relay.set(missing_topic_timeout="100ms")
    assert ["does not exist" in error for error in errors(relay)] == [True] * 3000
    relay.sql(rows, [topics, 1])
    relay.flush()
    registry.is_quick.clear()
    since = time.monotonic()
    wait_until(lambda: time.monotonic() > since + 1, 5, "the cached schemas to be old")
    relay.sql(rows, [topics, 100])
    relay.flush(10)


@BOTH_MODES
def test_with_on_error_stop_a_misfit_waits_for_a_person(make_relay, kafka, registry, mode):
    relay = make_relay(mode, {"pglsn_kafka.on_error": "stop"})
    registry.register(f"{relay.topic}-value", ORDER)
    relay.sql(SET_AVRO)
    for payload in ('{"id": 1}', '{"id": null}', '{"id": 3}'):
        relay.insert(payload)
    blocked = relay.wait_state("blocked", 'field "id" is null')["blocked_event_id"]
    relay.sql("SELECT pglsn_kafka.skip(%s)", [blocked])
    assert read(relay, kafka, registry) == [{"id": 1}, {"id": 3}]
    assert len(errors(relay)) == 1


def test_a_format_outlasts_migrations_and_dumps(make_relay, make_postgres, kafka, registry):
    relay = make_relay()
    registry.register("orders", ORDER)
    relay.sql(f"{ORDERS}; CREATE ROLE clerk LOGIN")
    for arguments, sqlstate, text in [
        ("'queue.events', 'protobuf'", "22023", "raw, avro or json_schema"),
        ("'queue.events', NULL", "22023", "raw, avro or json_schema"),
        ("'queue.events', 'raw', 'a'", "22023", "has no subject"),
        ("'queue.events', 'avro', ''", "22023", "invalid subject"),
        ("'queue.events', 'avro', '${topic}-value'", "22023", "not a template"),
        ("'orders', 'avro'", "55000", "add_route()"),
    ]:
        refused = refusal(relay, f"SELECT pglsn_kafka.set_format({arguments})")
        assert (refused.sqlstate, text in refused.text) == (sqlstate, True), refused
    assert refusal(relay, SET_AVRO, user="clerk").sqlstate == "42501"

    relay.pause()
    relay.insert('"raw, as it was written"')
    relay.sql("SELECT pglsn_kafka.set_format('queue.events', 'avro', 'orders')")
    for number, statement in enumerate(
        [
            "SELECT pglsn_kafka.add_route('queue.events')",
            """ALTER TABLE queue.events RENAME TO old;
               CREATE TABLE queue.events (LIKE queue.old INCLUDING ALL)""",
            """DROP TABLE queue.events, queue.old;
               CREATE TABLE queue.events (topic text, payload json)""",
        ]
    ):
        relay.sql(statement)
        relay.insert(f'{{"id": {number}}}')
    relay.resume()
    raw, *framed = delivered(relay, kafka)
    assert raw.value == b'"raw, as it was written"'
    assert [registry.value_of(each)["id"] for each in framed] == [0, 1, 2]
    assert findings(relay, "registry", "ok")

    restored = Relay(make_postgres())
    restored.server.psql(relay.server.pg_dump())
    assert restored.sql("SELECT format, subject FROM pglsn_kafka.routes") == [("avro", "orders")]
    assert "schema_registry is not set" in findings(restored, "registry", "error")
    assert "needs a schema registry" in notices(restored, SET_AVRO)
    relay.sql("SELECT pglsn_kafka.set_format('queue.events', 'json_schema', 'orders')")
    assert "is of type AVRO" in findings(relay, "registry", "error")
    assert "no longer has 'orders' as its subject" in notices(relay, SET_AVRO)
    assert "is not sent" in notices(relay, "ALTER TABLE queue.events ADD headers json")
    assert "is sent raw" in notices(relay, "SELECT pglsn_kafka.drop_route('queue.events')")


@BOTH_MODES
@pytest.mark.slow
def test_a_captured_table_registers_its_schemas_in_order(make_relay, kafka, registry, mode):
    relay = make_relay(mode)
    kafka.create_topic(relay.topic, config={"max.message.bytes": 3000})
    relay.sql("""CREATE TABLE orders (id int PRIMARY KEY, total numeric(5, 2) DEFAULT 1.5,
                     "1 note" text, "é" int, "ü" int);
                 INSERT INTO orders VALUES (1)""")
    capture(relay, format="avro")
    relay.wait_snapshots()
    relay.pause()
    relay.sql("""ALTER TABLE orders ADD a int; INSERT INTO orders VALUES (2, NULL, 'x', 1, 2);
                 ALTER TABLE orders ADD b int; DELETE FROM orders WHERE id = 1""")
    relay.sql(f"INSERT INTO orders VALUES (3, 0, {LONG_TEXT})")
    relay.resume()
    assert len(errors(relay)) == 1
    relay.sql('SELECT pglsn_kafka.suppress(); UPDATE orders SET "1 note" = NULL WHERE id = 3')
    relay.sql("SELECT pglsn_kafka.retry_dead_letters()")
    relay.flush()
    assert "1 note" in notices(relay, 'ALTER TABLE orders ALTER "1 note" TYPE int USING 7')
    relay.sql("UPDATE orders SET a = 5 WHERE id = 2")
    relay.wait_state("retrying", "incompatible with subject")
    registry.checks_compatibility = False

    records = records_of(relay, kafka)
    assert [registry.key_of(each)["id"] for each in records] == [1, 2, 1, 1, 3, 2]
    read, created, deleted, tombstone, retried, updated = map(registry.value_of, records)
    assert (read["op"], read["after"]["total"], read["source"]["snapshot"]) == (
        "r",
        Decimal("1.50"),
        "incremental",
    )
    assert list(created["after"].values()) == [2, None, "x", 1, 2, None]
    assert (deleted["op"], deleted["before"]["id"], tombstone) == ("d", 1, None)
    assert (retried["op"], updated["after"]["_1_note"]) == ("r", 7)
    ids = [schema_id(each.value) for each in records if each.value]
    assert ids == sorted(ids)
    assert [len(registry.versions(f"{relay.topic}-{part}")) for part in ("key", "value")] == [1, 4]
    assert not errors(relay)


def test_a_new_sender_learns_the_schemas_and_a_keyless_letter_is_not_sent_bare(
    make_relay, kafka, registry
):
    relay = make_relay({"pglsn_kafka.kafka_options": "auto.register.schemas=false"})
    relay.sql("CREATE TABLE orders (n int); ALTER TABLE orders REPLICA IDENTITY FULL")
    relay.sql(capture_call(relay, format="avro", envelope="flat", snapshot=False))
    relay.sql("INSERT INTO orders VALUES (1)")
    relay.wait_state("retrying", "auto.register.schemas")
    relay.sql("SELECT pglsn_kafka.skip_topic(%s)", [relay.topic])
    relay.sql("SELECT pglsn_kafka.retry_dead_letters()")
    assert "a snapshot sends the row" in errors(relay)[0]

    relay.sql("INSERT INTO orders VALUES (2)")
    relay.wait_state("retrying", "auto.register.schemas")
    os.kill(relay.sender_pid(), signal.SIGKILL)
    registry.register(
        f"{relay.topic}-value", json.loads(json.loads(registry.requests[0].body)["schema"])
    )
    assert read(relay, kafka, registry) == [{"n": 2}]


@pytest.mark.slow
def test_logins_and_tls(make_postgres, kafka, topic):
    authority = Authority()
    authority.issue("client", "relay")
    identity = authority.issue("server", "registry")
    with Registry(identity, authority.certificate) as registry, Issuer() as issuer:
        server = make_postgres(start=False)
        tls = f"""
            schema.registry.ssl.cipher.suites=unread
            schema.registry.url=https://ignored.example
            schema.registry.ssl.truststore.location={authority.truststore("PKCS12")}
            schema.registry.ssl.truststore.password={KEY_PASSWORD}
            schema.registry.ssl.keystore.location={authority.keystore("client")}
            schema.registry.ssl.keystore.password={KEY_PASSWORD}
        """
        basic = "basic.auth.credentials.source=USER_INFO\nschema.registry.basic.auth.user.info="
        registry.authorization = basic_authorization("key", "s3cret:/+")
        server.configure(
            {
                "pglsn_kafka.schema_registry": f"http://127.0.0.1:{free_port()}, {registry.url}/",
                "pglsn_kafka.kafka_options_file": server.write_file(
                    "p", f"{tls}{basic}key:wrong-s3cret"
                ),
            }
        )
        server.start()
        relay = Relay(server, topic=topic).create()
        registry.register(f"{topic}-value", ORDER)
        relay.sql(SET_AVRO)
        relay.insert('{"id": 1}')
        relay.wait_state("retrying", "refuses the login (401)")
        assert_no_secret(relay, registry.requests[0].headers["Authorization"].split()[1])

        issuer.token = "opaque-s3cret"
        oauth = f"""bearer.auth.credentials.source=OAUTHBEARER
            bearer.auth.issuer.endpoint.url={issuer.url}
            bearer.auth.client.id=relay
            bearer.auth.client.secret={PASSWORDS["alice"]}
            bearer.auth.logical.cluster=lsrc-1"""
        for text, authorization, fragment in [
            (tls.replace("truststore", "elsewhere"), None, "certificate"),
            (tls.replace(KEY_PASSWORD, "s3cret"), None, "schema.registry.ssl.keystore.password"),
            (f"{tls}{basic}<KEY>:<s3cret>", None, "must be user:password"),
            (f'{tls}{basic}"key:s3cret"', None, "must be user:password"),
            (
                f"{tls}value.converter.basic.auth.user.info=a:b",
                None,
                "Write just basic.auth.user.info",
            ),
            (tls + oauth.replace("credentials.source", "x"), None, "is not OAUTHBEARER"),
            (tls + oauth.replace("first", "other"), None, "invalid_client"),
            (tls + oauth, "Bearer opaque-s3cret", None),
            (f"{tls}bearer.auth.token=static-s3cret", "Bearer static-s3cret", None),
            (f"{tls}{basic}key:s3cret:/+", registry.authorization, None),
        ]:
            server.write_file("p", text)
            registry.authorization = authorization
            assert (fragment or "accepts the login") in findings(
                relay, "registry", "error" if fragment else "ok"
            )
        assert "lsrc-1" in [each.headers["target-sr-cluster"] for each in registry.requests]
        server.reload()
        assert read(relay, kafka, registry) == [{"id": 1}]
        assert_no_secret(relay)
        for url in ("registry:8081", "https://", "https://key:pass@registry"):
            statement = f"ALTER SYSTEM SET pglsn_kafka.schema_registry = '{url}'"
            assert refusal(relay, statement).sqlstate == "22023"
