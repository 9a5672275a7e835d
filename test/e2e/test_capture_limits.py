"""What a capture leaves out stays out, until somebody names it."""

import json

import pytest
from capturing import capture, capture_call, changes, records_of
from observe import notices, refusal

from harness import Relay
from manual import blocks_of, runs

SECRET = "s3cret"
LIMITS = {"columns": "{id,email}", "filter": "kind = 'open'"}


def make_users(relay, name="users"):
    relay.sql(f"""CREATE TABLE {name} (id int PRIMARY KEY, email text, password text NOT NULL,
                      kind stage);
                  ALTER TABLE {name} REPLICA IDENTITY FULL;
                  INSERT INTO {name} VALUES (1, 'a@b', '{SECRET}', 'open'),
                                            (2, '{SECRET}', 'x', 'shut')""")


def start(relay):
    relay.sql("CREATE TYPE stage AS ENUM ('open', 'shut')")
    make_users(relay)
    capture(relay, "users", snapshot=False, **LIMITS)


def assert_no_leak(relay, kafka, count, topic=None):
    records = records_of(relay, kafka, topic)
    assert not [record for record in records if SECRET in repr((record.key, record.value))]
    assert SECRET not in repr(relay.dead_letters())
    assert len(records) == count


def test_another_call_keeps_columns_and_filter_until_it_names_them(relay, kafka):
    start(relay)
    told = notices(relay, capture_call(relay, "users", options='{"tombstones.on.delete": "false"}'))
    assert_no_leak(relay, kafka, 1)
    assert "columns => '{*}'" in told
    assert "filter => 'true'" in told

    def snapshot_with(**arguments):
        before = len(changes(relay, kafka))
        capture(relay, "users", **arguments)
        return [row for _, _, row in changes(relay, kafka)[before:]]

    assert snapshot_with(columns="{id,kind}") == [(1, "open")]
    assert snapshot_with(filter="true") == [(1, "open"), (2, "shut")]
    assert snapshot_with(columns="{*}")[0] == (1, "a@b", SECRET, "open")
    assert relay.sql("SELECT columns, filter FROM pglsn_kafka.captures") == [(None, None)]
    relay.sql("SELECT pglsn_kafka.drop_capture('users')")
    assert "keeps" not in notices(relay, capture_call(relay, "users", snapshot=False))


@pytest.mark.slow
def test_limits_outlast_the_capture_and_the_table(relay, kafka):
    start(relay)
    copy = """CREATE TABLE copy (LIKE users INCLUDING ALL); ALTER TABLE copy REPLICA IDENTITY FULL;
              INSERT INTO copy TABLE users"""
    end = "SELECT pglsn_kafka.drop_capture('users')"
    swap = "ALTER TABLE users RENAME TO old; ALTER TABLE copy RENAME TO users"
    endings = [
        [end],
        ["DELETE FROM pglsn_kafka.captures"],
        ["TRUNCATE pglsn_kafka.captures"],
        [f"{copy}; {end}; {swap}; DROP TABLE old"],
        [copy, swap, "DROP TABLE old"],
        [copy, "DROP TABLE users", "ALTER TABLE copy RENAME TO users"],
    ]
    for count, statements in enumerate(endings, 1):
        for statement in statements:
            relay.sql(statement)
        capture(relay, "users")
        assert_no_leak(relay, kafka, count)

    relay.sql(f"{end}; ALTER TABLE users RENAME TO people")
    refused = refusal(relay, "INSERT INTO pglsn_kafka.captures (source) VALUES ('people')")
    assert (refused.sqlstate, "pglsn_kafka.capture()" in refused.text) == ("55000", True)
    capture(relay, "people")
    assert_no_leak(relay, kafka, len(endings) + 1)
    emptied = "UPDATE pglsn_kafka.captures SET columns = '{}'"
    assert "empty" in refusal(relay, emptied).text

    relay.sql("CREATE TABLE users (id int PRIMARY KEY, other text)")
    assert "columns => '{*}'" in refusal(relay, capture_call(relay, "users")).text
    capture(relay, "users", columns="{*}", filter="true")


@runs("docs/schema-changes.md", "### Replacing a captured table")
def test_the_manual_replaces_a_table_with_its_arguments(relay, kafka):
    relay.sql("CREATE TYPE stage AS ENUM ('open', 'shut')")
    make_users(relay, "purchases")
    capture(relay, "purchases", snapshot=False, envelope="flat", **LIMITS)
    (recipe,) = blocks_of("docs/schema-changes.md", "### Replacing a captured table")
    relay.server.psql(recipe)
    relay.sql("UPDATE purchases SET id = id; UPDATE purchases_old SET id = id")
    assert [json.loads(record.value) for record in records_of(relay, kafka)] == [
        {"id": 1, "email": "a@b"}
    ]


def test_partitions_and_their_table_share_limits(relay, kafka):
    relay.sql(f"""CREATE TABLE users (id int PRIMARY KEY, email text, password text, phone text)
                      PARTITION BY LIST (id);
                  CREATE TABLE one PARTITION OF users FOR VALUES IN (1);
                  CREATE TABLE two PARTITION OF users FOR VALUES IN (2);
                  INSERT INTO users VALUES (1, 'a', '{SECRET}', 'b'), (2, 'a', 'b', '{SECRET}')""")
    capture(relay, "one", columns="{id,email,phone}", snapshot=False)
    capture(relay, "two", columns="{id,email,password}", snapshot=False)
    relay.sql("DELETE FROM pglsn_kafka.captures")
    capture(relay, "users")
    assert_no_leak(relay, kafka, 2)
    relay.sql("ALTER TABLE users DETACH PARTITION one; SELECT pglsn_kafka.drop_capture('users')")
    capture(relay, "one")
    capture(relay, "two")
    assert_no_leak(relay, kafka, 4)


def test_a_table_that_had_limits_joins_only_a_capture_that_keeps_them(relay, kafka):
    relay.sql(f"""CREATE TABLE users (id int PRIMARY KEY, password text) PARTITION BY LIST (id);
                  CREATE TABLE one (LIKE users INCLUDING ALL);
                  INSERT INTO one VALUES (1, '{SECRET}')""")
    attach = "ALTER TABLE users ATTACH PARTITION one FOR VALUES IN (1)"
    capture(relay, "users", snapshot=False)
    capture(relay, "one", columns="{id}", filter="id > 0", snapshot=False)
    relay.sql("SELECT pglsn_kafka.drop_capture('one')")
    assert "left out" in refusal(relay, attach).text
    capture(relay, "users", columns="{id}", snapshot=False)
    assert "left out" in refusal(relay, attach).text
    capture(relay, "users", filter="id > 0", snapshot=False)
    relay.sql(f"{attach}; ALTER TABLE users DETACH PARTITION one")
    capture(relay, "users", columns="{*}", filter="true", snapshot=False)
    assert_no_leak(relay, kafka, 0)

    hint = refusal(relay, attach).text.partition("first run ")[2]
    relay.sql(hint.removesuffix("."))
    relay.sql(attach)
    assert changes(relay, kafka) == [("r", (1,), (1, SECRET))]


def test_a_hidden_column_enters_the_key_only_by_name(relay, make_postgres, kafka):
    start(relay)
    relay.sql(f"""CREATE TABLE cards (number text PRIMARY KEY, token int NOT NULL UNIQUE);
                  CREATE TABLE log (n int, who text NOT NULL);
                  ALTER TABLE cards REPLICA IDENTITY FULL; ALTER TABLE log REPLICA IDENTITY FULL;
                  INSERT INTO cards VALUES ('{SECRET}', 1)""")
    capture(relay, "cards", columns="{token}", key_columns="{token}", snapshot=False)
    capture(relay, "log", columns="{n}", snapshot=False)
    capture(relay, "cards")
    assert_no_leak(relay, kafka, 1)
    for statement in (
        "ALTER TABLE users DROP CONSTRAINT users_pkey, ADD PRIMARY KEY (id, password)",
        "ALTER TABLE log ADD PRIMARY KEY (who)",
        "SET check_function_bodies = off; ALTER TABLE log ADD PRIMARY KEY (who)",
        f"CREATE UNIQUE INDEX ON log (who); {capture_call(relay, 'log')}",
        "UPDATE pglsn_kafka.captures SET key_columns = NULL",
    ):
        refused = refusal(relay, statement)
        assert (refused.sqlstate, "leaves out" in refused.text) == ("55000", True), refused

    # A first capture has always sent its key, and a dump gives the table that key last.
    capture(relay, "users", columns="{email}", snapshot=False)
    relay.sql("ALTER TABLE users RENAME id TO number")
    capture(relay, "cards", key_columns="{number}", snapshot=False)
    restored = Relay(make_postgres())
    restored.server.psql(relay.server.pg_dump())
    everything = "TABLE pglsn_kafka.captures ORDER BY source"
    assert sorted(restored.sql(everything)) == sorted(relay.sql(everything))


def test_migrations_and_dead_letters_show_nothing_hidden(relay, kafka):
    start(relay)
    capture(relay, "users", columns="{id,email}", filter="password::int > 0", snapshot=False)
    relay.sql("UPDATE users SET id = id WHERE id = 1")
    relay.flush()
    relay.sql("SELECT pglsn_kafka.retry_dead_letters()")
    assert_no_leak(relay, kafka, 0)
    assert len(relay.dead_letters()) == 1

    capture(relay, "users", snapshot=False, **LIMITS)
    relay.pause()
    for migration in (
        "RENAME email TO was; ALTER TABLE users RENAME password TO email",
        f"DROP was, ADD was text DEFAULT '{SECRET}'",
    ):
        relay.sql(f"ALTER TABLE users {migration}; UPDATE users SET id = id")
    relay.sql("SELECT pglsn_kafka.snapshot('users', 'id > 0'), pglsn_kafka.retry_dead_letters()")
    relay.resume()
    assert_no_leak(relay, kafka, 4)
