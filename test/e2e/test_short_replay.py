"""The decoder replays plain transactions itself, and must write what the server's replay would."""

import json
import random

import pytest
from capturing import capture, records_of
from observe import delivered, values

from harness import wait_until
from harness.process import frozen

pytestmark = [pytest.mark.native, pytest.mark.settings({"pglsn_kafka.decoder": "native"})]

# A row that a subtransaction writes is left to the server's replay.
IN_SUBTRANSACTION = "BEGIN; SAVEPOINT s; {}; COMMIT"


def rollbacks(relay):
    """The server ends each replay with one, and a decoder reports its own when it exits."""
    decoder = relay.slot()["active_pid"]
    relay.pause()
    alive = "SELECT 1 FROM pg_stat_activity WHERE pid = %s"
    wait_until(lambda: not relay.sql(alive, [decoder]), 30, "the decoder to exit")
    return relay.value("SELECT xact_rollback FROM pg_stat_database WHERE datname = current_catalog")


def test_plain_commits_cost_the_decoder_no_transaction(relay, kafka, topic):
    relay.sql(f"""
        DO $$ BEGIN FOR n IN 1 .. 300 LOOP
            INSERT INTO queue.events (topic, payload) VALUES ('{topic}', n::text::json);
            PERFORM pglsn_kafka.send('{topic}', (-n)::text);
            COMMIT;
        END LOOP; END $$""")

    records = delivered(relay, kafka)

    assert [int(value) for value in values(records)] == [
        number for n in range(1, 301) for number in (n, -n)
    ]
    figures = "SELECT total_txns FROM pg_stat_replication_slots"
    wait_until(lambda: relay.value(figures) >= 300, 30, "the slot to count them")
    assert rollbacks(relay) < 100


def test_later_ddl_does_not_disturb_a_commit_whose_value_needs_a_budget(relay, kafka, topic):
    """Printing such a value takes a transaction, in which the decoder hears of all DDL so far."""
    insert = "INSERT INTO queue.events (topic, payload) SELECT %s, to_jsonb(unnest(%s::text[]))"
    texts = ["first", "second", "third", "y" * 40000, "last"]
    relay.sql("ALTER TABLE queue.events ALTER payload TYPE jsonb")
    for text in texts[:3]:
        relay.sql(insert, [topic, [text]])
        relay.flush()
    decoder = relay.slot()["active_pid"]

    with frozen(decoder):
        relay.sql(insert, [topic, texts[3:]])
        relay.sql("CREATE TABLE unrelated ()")

    assert [json.loads(value) for value in values(delivered(relay, kafka))] == texts
    assert relay.slot()["active_pid"] == decoder


def test_both_replays_give_the_same_records_across_migrations(relay, kafka, new_topic):
    chance = random.Random(1)
    topics = {"short": new_topic(), "long": new_topic()}
    relay.sql("CREATE TYPE mood AS ENUM ('calm')")
    for table, topic in topics.items():
        relay.sql(f"""
            CREATE TABLE {table} (id int PRIMARY KEY, n numeric, at timestamptz, doc jsonb, t text);
            ALTER TABLE {table} REPLICA IDENTITY FULL""")
        capture(relay, table, topic=topic)
    relay.wait_snapshots()
    migrations = [
        "ALTER TABLE {} ADD extra text DEFAULT 'older rows lack it'",
        "ALTER TABLE {} ADD feeling mood DEFAULT 'calm'",
        "ALTER TABLE {} DROP feeling",
        "ALTER TABLE {} ALTER n TYPE float8",
        "ALTER TABLE {} RENAME extra TO renamed",
    ]
    # A value that is short, one that is compressed in its row and needs a budget, and one in TOAST.
    texts = ["'x'", "repeat('y', 40000)", f"'{chance.randbytes(3000).hex()}'"]

    with relay.connect() as connection:
        for number in range(120):
            text = chance.choices(texts, [6, 2, 1])[0]
            other = chance.randrange(number + 1)
            statements = [
                f"""INSERT INTO {{}} (id, n, at, doc, t) VALUES
                    ({number}, {chance.random()}, to_timestamp({number}), to_jsonb({text}::text),
                     {chance.choice([text, "NULL"])})""",
                chance.choice(["UPDATE {} SET n = n + 1", "DELETE FROM {}"])
                + f" WHERE id = {other}",
            ]
            for statement in statements:
                connection.execute(statement.format("short"))
                connection.execute(IN_SUBTRANSACTION.format(statement.format("long")))
            for table in topics if number % 20 == 19 and number < 100 else ():
                connection.execute(migrations[number // 20].format(table))

    def changes(topic):
        envelopes = (json.loads(r.value) for r in records_of(relay, kafka, topic) if r.value)
        return [(each["op"], each["before"], each["after"]) for each in envelopes]

    relay.flush()
    expected = changes(topics["long"])
    assert {operation for operation, _, _ in expected} == {"c", "u", "d"}
    assert changes(topics["short"]) == expected
