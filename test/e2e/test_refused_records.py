"""What Kafka or a registry refuses of a captured table, and how its author hears of the cause."""

import json

import pytest
from capturing import ORDERS, capture, capture_call
from confluent_kafka.admin import AclOperation, ResourceType
from observe import notices

from harness import Relay, wait_until
from harness.registry import Registry

NOT_COMPRESSIBLE = "(SELECT string_agg(md5(g::text), '') FROM generate_series(1, 18750) g)"
COLUMNS = "id int PRIMARY KEY, n int, big int8 NOT NULL, t text, a int[], d numeric(6, 2)"

# Each is tried on a table of its own, and the registry says whether it deserved a warning.
CHANGES = [
    "ALTER n SET NOT NULL",
    "ALTER n SET NOT NULL, ALTER n SET DEFAULT 1",
    "ALTER big DROP NOT NULL",
    "ADD x int",
    "ADD x int NOT NULL DEFAULT 1",
    "ADD x uuid NOT NULL DEFAULT gen_random_uuid()",
    "ADD x int[] NOT NULL DEFAULT '{}'",
    "ADD x int NOT NULL DEFAULT 1; ALTER TABLE {table} ALTER x DROP DEFAULT",
    "DROP n; ALTER TABLE {table} ADD n text",
    "DROP big",
    "RENAME n TO m",
    "RENAME big TO large",
    "RENAME id TO code",
    "RENAME TO {table}_renamed; ALTER TABLE {table}_renamed RENAME TO {table}",
    "ALTER n TYPE int8",
    "ALTER n TYPE int2",
    "ALTER n TYPE float8",
    "ALTER n TYPE text",
    "ALTER big TYPE int",
    "ALTER id TYPE int8",
    "ALTER t TYPE bytea USING t::bytea",
    "ALTER a TYPE int8[]",
    "ALTER a TYPE text[]",
    "ALTER d TYPE numeric(9, 3)",
    "ALTER d TYPE numeric",
    "DROP CONSTRAINT {table}_pkey, ADD PRIMARY KEY (id, big)",
]
CALLS = [
    {"envelope": "flat"},
    {"options": '{"decimal.handling.mode": "double"}'},
    {"options": '{"decimal.handling.mode": "string"}'},
]


@pytest.mark.slow
def test_a_statement_is_warned_exactly_if_the_registry_refuses(make_postgres, kafka, topic):
    def refused():
        """The changes whose topics wait for the registry, and any topic that waits otherwise."""
        rows = relay.sql("SELECT topic, problem FROM pglsn_kafka.topic_stats WHERE lag > '0'")
        return {
            str(changes[name.rpartition(".")[2]]) if "incompatible" in (problem or "") else name
            for name, problem in rows
        }

    def call(table, **arguments):
        name = f"{topic}.{table}"
        return capture_call(relay, table, topic=name, format="avro", snapshot=False, **arguments)

    with Registry() as registry:
        settings = {
            "pglsn_kafka.schema_registry": registry.url,
            "pglsn_kafka.auto_snapshot_limit": 0,
        }
        relay = Relay(make_postgres(settings), topic=topic).create()
        changes = {f"t{number}": change for number, change in enumerate(CHANGES + CALLS)}
        for table in changes:
            relay.sql(f"""CREATE TABLE {table} ({COLUMNS}); {call(table)};
                          INSERT INTO {table} VALUES (1, 1, 1)""")
        relay.flush()

        said = {}
        for table, change in changes.items():
            statement = (
                call(table, **change)
                if change in CALLS
                else f"ALTER TABLE {table} {change.replace('{table}', table)}"
            )
            said[table] = notices(relay, f"{statement}; DELETE FROM {table}")
        # The flat envelope sends only a tombstone for a delete, and that has no value.
        relay.sql(f"INSERT INTO t{len(CHANGES)} VALUES (2, 2, 2)")
        relay.emit()
        kafka.consume(topic, 1)

        warned = {str(changes[table]) for table in changes if "BACKWARD" in said[table]}
        wait_until(lambda: refused() == warned, 30, lambda: f"agreement on {refused() ^ warned}")
        assert 10 < len(warned) < len(changes) - 10
        assert 'column "n" becomes NOT NULL' in said["t0"]
        assert f'subject "{topic}.t0-value" to NONE' in said["t0"]
        assert f'subject "{topic}.t12-key"' in said["t12"]
        registry.checks_compatibility = False
        relay.flush()


def test_a_dead_letter_names_its_cause(relay, kafka, new_topic):
    def errors():
        relay.flush()
        return [letter["error"] for letter in relay.dead_letters()]

    kafka.create_topic(relay.topic, config={"cleanup.policy": "compact"})
    relay.sql(f"""{ORDERS}; ALTER TABLE orders REPLICA IDENTITY FULL;
                  CREATE TABLE log (n int); ALTER TABLE log REPLICA IDENTITY FULL""")
    capture(relay, options=json.dumps({"skipped.operations": "none"}), snapshot=False)
    capture(relay, "log", snapshot=False)
    relay.sql(f"INSERT INTO orders VALUES (1, {NOT_COMPRESSIBLE}, 0)")
    assert errors() == []

    relay.sql("UPDATE orders SET n = 1")
    relay.sql(f"INSERT INTO orders VALUES (2, repeat({NOT_COMPRESSIBLE}, 2), 0)")
    relay.sql("TRUNCATE orders")
    relay.sql("INSERT INTO log VALUES (1)")
    relay.emit()
    relay.sql("SELECT pglsn_kafka.send(%s, '1', key => repeat('k', 1100000))", [relay.topic])

    update, insert, truncation, keyless, event, long_key = errors()
    assert "max.message.bytes of 1048588" in update and "of which 600026 are the old row" in update
    assert "REPLICA IDENTITY FULL" in update and "REPLICA IDENTITY DEFAULT" in update
    assert "too large" in insert and "old row" not in insert
    assert "TRUNCATE" in truncation and "skipped.operations" in truncation
    assert "primary key" in keyless and "Give the event a key" in event
    assert all("is compacted" in each for each in (truncation, keyless, event))
    assert "its key is 1100000 bytes" in long_key

    kafka.alter_topic(relay.topic, {"cleanup.policy": "delete"})
    relay.sql("""SELECT pglsn_kafka.retry_dead_letters(array_agg(event_id))
                 FROM pglsn_kafka.dead_letters WHERE error ~ 'TRUNCATE'""")
    assert sum("cannot be sent late" in each for each in errors()) == 1
    assert len(kafka.read_all(relay.topic)) == 1


@pytest.mark.slow
def test_a_dead_letter_guesses_at_compaction_that_it_may_not_read(
    make_postgres, strict_kafka, deny, topic
):
    strict_kafka.alter_topic(topic, {"cleanup.policy": "compact"})
    deny(ResourceType.TOPIC, topic, AclOperation.DESCRIBE_CONFIGS)
    relay = Relay(make_postgres({"pglsn_kafka.brokers": strict_kafka.bootstrap}), topic=topic)
    relay.create().emit()
    relay.flush()

    assert f'most likely because topic "{topic}" is compacted' in relay.dead_letters()[0]["error"]
