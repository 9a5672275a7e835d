"""What tells send()'s messages from other roles', and what a sealed message may hold."""

import base64
import hmac
import re
import struct

from observe import delivered, values

from harness import Relay

EMIT = "SELECT pg_logical_emit_message(%s, %s, %s)"


def genuine_message(relay, topic):
    """The prefix and content of what send() writes to the WAL, as any of its readers sees them."""
    with relay.connect() as connection:
        connection.execute("SELECT pg_create_logical_replication_slot('s', 'test_decoding', true)")
        connection.execute("SELECT pglsn_kafka.send(%s, 'genuine')", [topic])
        changes = connection.execute(
            "SELECT data FROM pg_logical_slot_get_binary_changes('s', NULL, NULL)"
        ).fetchall()
    pattern = re.compile(rb"message: transactional: 1 prefix: (.*?), sz: \d+ content:(.*)", re.S)
    (match,) = filter(None, (pattern.match(data) for (data,) in changes))
    return match[1].decode(), match[2]


def true_key(relay):
    """Made as route/seal.h says, from a file that only the server's own user can read."""
    control = relay.server.tool("pg_controldata", relay.server.data).stdout
    nonce = bytes.fromhex(re.search(r"nonce: +(\w+)", control)[1])
    installation = relay.value("SELECT id FROM pglsn_kafka.installation") % 2**64
    return hmac.digest(nonce, b"pglsn_kafka %d" % installation, "sha256")


def field(value):
    return b"\xff" * 4 if value is None else struct.pack(">I", len(value)) + value


def body(topic, value=b"v", *, partition=-1, timestamp=0, headers=None, source=b"test"):
    fields = [topic, None, value, headers, source, None, None]
    return struct.pack(">iq", partition, timestamp) + b"".join(map(field, fields))


def emit_sealed(relay, key, content, *, version=b"2", prefix=None, epochs=0, **options):
    def sign(text):
        return hmac.digest(key, text, "sha256").hex()[:32]

    with relay.connect(autocommit=False, **options) as connection:
        xid = int(connection.execute("SELECT pg_current_xact_id()::text").fetchone()[0])
        seal = sign(b"%d" % (xid + epochs * 2**32)).encode()
        prefix = prefix or f"pglsn_kafka.{sign(b'prefix')[:16]}"
        connection.execute(EMIT, [True, prefix, version + seal + content])


def test_a_message_with_the_right_prefix_still_needs_its_seal(relay, kafka, topic):
    prefix, content = genuine_message(relay, topic)
    relay.sql("CREATE ROLE outsider LOGIN")
    contents = [content, content * 2, b"", b"\0", b'\xff\xfe"\\', b"{}", b"\x01" * 3_000_000]
    contents += [content[:length] for length in range(1, len(content), 3)]
    relay.flush()
    before = relay.stats()
    logged = len(relay.server.log())

    with relay.connect(user="outsider") as connection:
        for each in contents:
            for name in (prefix, prefix + "x", "another tool", ""):
                for transactional in (True, False):
                    connection.execute(EMIT, [transactional, name, each])
    # This is the seal that the same transaction id had, or will have, after a wraparound.
    replayed = base64.b64encode(body(topic.encode(), b"replayed"))
    emit_sealed(relay, true_key(relay), replayed, epochs=1, user="outsider")
    emit_sealed(relay, true_key(relay), base64.b64encode(body(topic.encode(), b"sealed")))

    assert values(delivered(relay, kafka)) == [b"genuine", b"sealed"]
    assert relay.dead_letters() == []
    assert relay.stats()["pid"] == before["pid"]
    assert len(relay.server.log(logged).splitlines()) < 10


def test_another_databases_messages_are_ignored(relay, kafka, topic):
    elsewhere = Relay(relay.server, "elsewhere").create()
    prefix, _ = genuine_message(relay, topic)

    content = base64.b64encode(body(topic.encode(), b"foreign"))
    emit_sealed(relay, true_key(elsewhere), content, prefix=prefix)

    assert values(delivered(relay, kafka)) == [b"genuine"]


def test_reading_every_table_gives_no_key(relay, kafka, topic):
    relay.sql("CREATE ROLE reader LOGIN BYPASSRLS IN ROLE pg_read_all_data, pg_monitor")
    tables = relay.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'pglsn_kafka'")
    rows = [
        row for (table,) in tables for row in relay.sql(f"TABLE pglsn_kafka.{table}", user="reader")
    ]
    prefix, _ = genuine_message(relay, topic)
    keys = [value for row in rows for value in row if isinstance(value, bytes)]
    assert keys

    for key in keys:
        for version in (b"1", b"2"):
            content = base64.b64encode(body(topic.encode(), b"forged"))
            emit_sealed(relay, key, content, version=version, prefix=prefix, user="reader")

    assert values(delivered(relay, kafka)) == [b"genuine"]
    assert true_key(relay).hex() not in str(rows) + relay.server.log()


def test_a_sealed_message_is_checked_like_any_input(relay, kafka, topic):
    name = topic.encode()
    bodies = {
        "is invalid": body(b"x" * 100_000),
        "is NULL": body(None),
        "partition": body(name, partition=-7),
        "timestamp": body(name, timestamp=2**62),
        "malformed": body(name)[:-1],
        "malformed;": body(name) + b"more",
        "malformed; it": body(name, source=None),
        "malformed; it is": body(name, headers=field(None) + field(b"nameless")),
    }
    key = true_key(relay)
    pid = relay.stats()["pid"]

    for each in bodies.values():
        emit_sealed(relay, key, base64.b64encode(each))
    emit_sealed(relay, key, b"not base64!")
    payloads = relay.emit(1)

    assert values(delivered(relay, kafka)) == payloads
    errors = [letter["error"] for letter in relay.dead_letters()]
    for error, fragment in zip(errors, [*bodies, "malformed"], strict=True):
        assert fragment in error
    assert relay.stats()["pid"] == pid


def test_a_message_of_a_later_version_is_not_passed_over(relay, topic):
    emit_sealed(relay, true_key(relay), base64.b64encode(body(topic.encode())), version=b"3")

    relay.wait_state("blocked", "unknown format")
