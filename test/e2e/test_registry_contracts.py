"""What Confluent's serializers would do with a subject: its rules, its references and its frame."""

import json
import time
from email.utils import formatdate

import pytest
from capturing import capture, records_of
from observe import delivered, findings
from test_registry import ORDER, SET_AVRO, make_relay, read, record_schema, registry

from harness import wait_until
from harness.oauth import Issuer

__all__ = ["make_relay", "registry"]

ENCRYPT = {"name": "hide", "kind": "TRANSFORM", "mode": "WRITEREAD", "type": "ENCRYPT"}
HELD = 'rule "hide" (ENCRYPT)'
CARD = record_schema("Card", number="string")


def rule_set(phase="domainRules", **changes):
    return {phase: [ENCRYPT | changes]}


@pytest.mark.slow
def test_a_rule_for_writing_holds_an_outbox_topic(make_relay, kafka, registry):
    relay = make_relay()
    subject = f"{relay.topic}-value"
    registry.register(subject, ORDER, rules=[ENCRYPT])
    relay.sql(SET_AVRO)
    kafka.create_topic(relay.topic)
    relay.insert('{"id": 1}')
    relay.wait_state("retrying", HELD)
    assert (kafka.read_all(relay.topic), relay.dead_letters()) == ([], [])
    registry.register(subject, ORDER | {"doc": "open"}, rules=[ENCRYPT | {"disabled": True}])
    assert read(relay, kafka, registry) == [{"id": 1}]

    # check() asks the registry as the sender does, without its pauses after a refusal.
    def verdict(format, subject):
        relay.sql("SELECT pglsn_kafka.set_format('queue.events', %s, %s)", [format, subject])
        return findings(relay, "registry", "error")

    registry.register("plain", ORDER)
    disabled = rule_set(disabled=True)
    for own, config, is_held in [
        (rule_set(mode="WRITE", kind="CONDITION"), {}, True),
        (rule_set(mode=None), {}, True),
        (rule_set("encodingRules"), {}, True),
        (rule_set() | {"enableAt": "CLIENT"}, {}, True),
        (None, {"defaultRuleSet": rule_set()}, True),
        (rule_set(name="other", disabled=True), {"defaultRuleSet": rule_set()}, True),
        (disabled, {"overrideRuleSet": rule_set()}, True),
        (rule_set(mode="READ"), {}, False),
        (rule_set("migrationRules", mode="UPGRADE"), {}, False),
        (rule_set() | {"enableAt": "GATEWAY"}, {}, False),
        (disabled, {"defaultRuleSet": rule_set()}, False),
        (rule_set(), {"overrideRuleSet": disabled}, False),
    ]:
        registry.additions = {
            "/subjects/plain/versions/latest": {"ruleSet": own},
            "/config/plain": config,
        }
        found = verdict("avro", "plain")
        assert HELD in found if is_held else not found, (own, config)

    for format, kind, inner, outer in [
        ("avro", "AVRO", CARD, record_schema(card="Card")),
        ("json_schema", "JSON", {"type": "string"}, {"$ref": "shop.Card"}),
    ]:
        registry.register(f"{format}-card", inner, kind, rules=[ENCRYPT])
        reference = {"name": "shop.Card", "subject": f"{format}-card", "version": 1}
        registry.register(format, outer, kind, references=[reference])
        for subject in (format, f"{format}-card"):
            assert f'subject "{format}-card" has the {HELD}' in verdict(format, subject)


@pytest.mark.parametrize("place", ["registered", "key", "later"])
@pytest.mark.slow
def test_a_rule_for_writing_holds_a_captured_table(make_relay, kafka, registry, place):
    relay = make_relay({"pglsn_kafka.kafka_options": "latest.cache.ttl.sec=1"})
    relay.sql("CREATE TABLE orders (id int PRIMARY KEY)")
    kafka.create_topic(relay.topic)
    capture(relay, format="avro", envelope="flat", snapshot=False)
    sent = []
    if place == "later":
        relay.sql("INSERT INTO orders VALUES (0)")
        sent = delivered(relay, kafka)
    path, added = {
        "registered": (f"/subjects/{relay.topic}-value/versions", "ruleSet"),
        "key": (f"/config/{relay.topic}-key", "overrideRuleSet"),
        "later": (f"/subjects/{relay.topic}-value/versions/latest", "ruleSet"),
    }[place]
    registry.additions[path] = {added: rule_set()}

    def is_held():
        relay.sql("INSERT INTO orders SELECT coalesce(max(id), 0) + 1 FROM orders")
        return HELD in (relay.value("SELECT last_error FROM pglsn_kafka.stats") or "")

    wait_until(is_held, 10, "the topic to be held")
    assert sent or not kafka.read_all(relay.topic)

    # A proxy in front of a registry that is down does not say that the rule is gone.
    if place == "later":
        registry.fault = (404, "404 page not found")
        relay.sql("INSERT INTO orders VALUES (1000)")
        wait_until(
            lambda: "status 404" in relay.stats()["last_error"] or relay.try_flush(0.1), 10, "a try"
        )
        assert not relay.try_flush(0.1)
        registry.fault = None
    registry.additions.clear()
    rows = relay.sql("SELECT id FROM orders ORDER BY id")
    assert [(registry.value_of(each)["id"],) for each in records_of(relay, kafka)] == rows


def test_references_stay_in_their_context_and_bytes_have_no_length(
    make_relay, kafka, registry, new_topic
):
    relay, blobs = make_relay(), new_topic()
    registry.register("card", record_schema("Card", number="long"))
    registry.register(":.eu:card", CARD)
    reference = {"name": "shop.Card", "subject": "card", "version": 1}
    registry.register(":.eu:orders", record_schema(card="Card"), references=[reference])
    relay.sql("SELECT pglsn_kafka.set_format('queue.events', 'avro', ':.eu:orders')")
    relay.insert('{"card": {"number": "ab"}}')
    assert [each.value[5:] for each in delivered(relay, kafka)] == [b"\x04ab"]
    assert "/subjects/%3A.eu%3Acard/versions/1?deleted=true" in [
        each.path for each in registry.requests
    ]

    registry.register(f"{blobs}-value", "bytes")
    headers = json.dumps({"pglsn-format": "avro"})
    for payload in (r"to_json('\x00ff'::bytea)", r"'\x00ff'::bytea"):
        relay.sql(f"SELECT pglsn_kafka.send(%s, {payload}, NULL, %s)", [blobs, headers])
    assert read(relay, kafka, registry, blobs) == [b"\0\xff"] * 2


@pytest.mark.slow
def test_a_registry_that_asks_for_a_pause_gets_no_request_meanwhile(
    make_relay, kafka, registry, new_topic
):
    relay, other, third = make_relay(), new_topic(), new_topic()
    registry.register(f"{relay.topic}-value", ORDER)
    relay.sql(SET_AVRO)
    registry.fault, registry.headers = (503, "{}"), {"Retry-After": "1"}
    relay.insert('{"id": 1}')
    relay.wait_state("retrying", "status 503")
    registry.fault = None
    assert read(relay, kafka, registry) == [{"id": 1}]

    registry.requests.clear()
    registry.fault = (429, "{}")
    registry.headers = {"Retry-After": formatdate(time.time() + 600, usegmt=True)}
    for topic in (other, third):
        relay.insert('{"id": 1}', topic)
        assert "asked for a pause" in relay.wait_state("retrying", topic)["last_error"]
        relay.sql("SELECT pglsn_kafka.skip_topic(%s)", [topic])
    assert len(registry.requests) == 1


@pytest.mark.slow
def test_a_token_endpoint_gets_its_pause_too(make_relay):
    class BusyIssuer(Issuer):
        def answer(self, request):
            return 429, "{}"

    with BusyIssuer() as issuer:
        issuer.headers["Retry-After"] = "600"
        relay = make_relay()
        login = f"""bearer.auth.credentials.source=OAUTHBEARER
            bearer.auth.issuer.endpoint.url={issuer.url}
            bearer.auth.client.id=relay
            bearer.auth.client.secret=unused"""
        relay.set(kafka_options_file=relay.server.write_file("registry.properties", login))
        relay.sql(SET_AVRO)
        relay.insert('{"id": 1}')
        relay.wait_state("retrying", "asked for a pause of 600 s")
        assert len(issuer.requests) == 1
