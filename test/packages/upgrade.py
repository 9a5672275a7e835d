"""Update from an earlier commit to the work tree, with a backlog, routes and dead letters."""

import argparse
import sys
from pathlib import Path

from harness import Installation, Kafka, Postgres, Relay, Stage, relay_settings
from harness.paths import CHECKOUT, scratch_dir, source_dir
from harness.process import CommandError, run

from .source import default_version, install

_VERSION = "SELECT extversion FROM pg_extension WHERE extname = 'pglsn_kafka'"
_ROUTED_TABLE = """
CREATE TABLE orders (id int PRIMARY KEY, kind text, body jsonb);
SELECT pglsn_kafka.add_route('orders', topic => 'orders.${kind}', payload_column => 'body',
                             key_column => 'id', header_columns => '{"kind": "kind"}');
"""
# A line for each of the extension's objects and columns, with its definition and privileges.
_DEFINITIONS = """
WITH member AS (
    SELECT classid, objid, pg_describe_object(classid, objid, 0) AS name FROM pg_depend
    WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pglsn_kafka')
), relation AS (
    SELECT c.*, name FROM member JOIN pg_class c ON classid = c.tableoid AND objid = c.oid
)
SELECT name FROM member
UNION ALL
SELECT concat_ws(' ', pg_get_functiondef(p.oid), proacl)
FROM member JOIN pg_proc p ON classid = p.tableoid AND objid = p.oid
UNION ALL
SELECT concat_ws(' ', name, relacl, pg_get_viewdef(oid)) FROM relation
UNION ALL
SELECT concat_ws(' ', name, attname, format_type(atttypid, atttypmod), attnotnull,
                 pg_get_expr(adbin, adrelid))
FROM relation r
JOIN pg_attribute ON attrelid = r.oid AND attnum > 0 AND NOT attisdropped
LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
UNION ALL
SELECT pg_get_indexdef(indexrelid) FROM relation r JOIN pg_index ON indrelid = r.oid
UNION ALL
SELECT concat_ws(' ', name, pg_get_constraintdef(c.oid))
FROM relation r JOIN pg_constraint c ON conrelid = r.oid
UNION ALL
SELECT pg_get_triggerdef(t.oid) FROM relation r JOIN pg_trigger t ON tgrelid = r.oid
"""


def build_commit(installation: Installation, commit: str) -> Stage:
    source = scratch_dir("commit")
    archive = source / "source.tar"
    run(["git", "-C", CHECKOUT, "archive", "--output", archive, "--end-of-options", commit])
    run(["tar", "-xf", archive], cwd=source)
    return install(installation, source)


def leave_work(relay: Relay) -> list[bytes]:
    """Deliver some events, fail some and hold others back. Return the plain ones' payloads."""
    relay.sql(_ROUTED_TABLE)
    payloads = relay.emit(100)
    relay.insert('"dead 1"', topic="not a topic")
    relay.insert('"dead 2"', topic="not a topic")
    relay.flush()
    assert len(relay.dead_letters()) == 2, relay.dead_letters()

    relay.pause()
    payloads += relay.emit(1000)
    relay.sql("""INSERT INTO orders VALUES (1, 'new', '{"when": "before"}')""")
    relay.sql("SELECT pglsn_kafka.send(%s, 'sent before')", [relay.topic])
    return [*payloads, b"sent before"]


def update(relay: Relay, stage: Stage, source: Path) -> None:
    """Restart on the new files and update. Columns may be added, but stored values must stay."""
    queries = [
        f"SELECT * FROM pglsn_kafka.{table} ORDER BY 1" for table in ("routes", "dead_letters")
    ]
    before = [relay.dicts(query) for query in queries]
    relay.server.stop()
    relay.server.stage = stage
    relay.server.start()
    relay.sql("ALTER EXTENSION pglsn_kafka UPDATE")
    assert relay.value(_VERSION) == default_version(source)
    for query, old_rows in zip(queries, before, strict=True):
        new_rows = relay.dicts(query)
        assert len(old_rows) == len(new_rows), f"{query}: {old_rows} became {new_rows}"
        for old, new in zip(old_rows, new_rows, strict=True):
            assert old.items() <= new.items(), f"{query}: {old} became {new}"


def check_delivery(relay: Relay, kafka: Kafka, payloads: list[bytes]) -> None:
    relay.resume()
    payloads = [*payloads, *relay.emit(10), b'"dead 1"', b'"dead 2"']
    relay.sql("""INSERT INTO orders VALUES (2, 'new', '{"when": "after"}')""")
    relay.sql("UPDATE pglsn_kafka.dead_letters SET topic = %s", [relay.topic])
    assert relay.value("SELECT pglsn_kafka.retry_dead_letters()") == 2
    relay.flush()

    values = [record.value for record in kafka.read_all(relay.topic)]
    assert values == payloads, f"Kafka has {len(values)} events for {len(payloads)}: {values[-20:]}"
    routed = [(each.key, each.value, each.headers["kind"]) for each in kafka.read_all("orders.new")]
    assert routed == [
        (b"1", b'{"when": "before"}', b"new"),
        (b"2", b'{"when": "after"}', b"new"),
    ], routed
    assert relay.dead_letters() == [], relay.dead_letters()


def check_same_as_fresh(relay: Relay) -> None:
    fresh = Relay(relay.server, "fresh").create()
    updated, wanted = ({line for (line,) in each.sql(_DEFINITIONS)} for each in (relay, fresh))
    assert updated == wanted, (
        "the update script does not give what CREATE EXTENSION does.\n"
        f"Missing: {sorted(wanted - updated)}\nLeft over: {sorted(updated - wanted)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    commit = parser.parse_args().commit
    installation = Installation()
    old, new = build_commit(installation, commit), installation.stage()
    with Kafka() as kafka, Postgres(old, relay_settings(old, kafka.bootstrap)) as server:
        relay = Relay(server).create()
        old_version = relay.value(_VERSION)
        payloads = leave_work(relay)
        update(relay, new, source_dir())
        check_delivery(relay, kafka, payloads)
        check_same_as_fresh(relay)
        server.stop()
        assert not server.log_problems(), server.log()
    print(
        f"ok: from {old_version} ({commit}) to {default_version(source_dir())}, with the backlog, "
        "routes and dead letters whole"
    )


if __name__ == "__main__":
    try:
        main()
    except CommandError as error:
        sys.exit(str(error))
