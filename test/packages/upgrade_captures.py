"""Upgrades of what release 0.2.0 captured."""

import json
from typing import Any

from harness import Relay, wait_until

from .deployment import Deployment
from .scenarios import Scenarios

SCENARIOS = Scenarios("0.2.0")


def rows_in(site: Deployment, topic: str) -> list[dict[str, Any]]:
    """The rows of a consumer that keeps the last record of each key."""
    last = {record.key: record.value for record in site.kafka.read_all(topic)}
    return sorted((json.loads(each)["after"] for each in last.values() if each), key=repr)


@SCENARIOS.add("at_least_once", "exactly_once")
def half_a_snapshot(site: Deployment) -> None:
    """A capture has a backlog of changes, and its snapshot stands at row 15,000 of 30,000."""
    topic = site.kafka.create_topic(f"{site.topic}-accounts")
    site.relay.sql(f"""
        CREATE TABLE accounts (id int PRIMARY KEY, balance int, password text);
        INSERT INTO accounts SELECT n, n, 'hidden' FROM generate_series(1, 30000) n;
        ANALYZE accounts;
        CREATE FUNCTION gate(id int) RETURNS boolean LANGUAGE sql
            RETURN id <> 15000 OR pg_advisory_xact_lock_shared(1) IS NOT NULL;
        SELECT pglsn_kafka.capture('accounts', '{topic}', columns => '{{id,balance}}',
                                   snapshot => false)""")
    with site.relay.connect() as gate:
        gate.execute("SELECT pg_advisory_lock(1)")
        site.relay.sql("SELECT pglsn_kafka.snapshot('accounts', 'gate(id)')")
        wait_until(lambda: site.relay.snapshots()[0]["rows_sent"] > 8000, 60, "half a snapshot")
        site.relay.pause()
    (before,) = site.relay.snapshots()
    assert before["state"] == "running" and before["rows_sent"] < 15000, before
    site.relay.sql("""
        UPDATE accounts SET balance = 0 WHERE id % 1000 = 0;
        DELETE FROM accounts WHERE id % 1000 = 1""")

    site.upgrade()
    site.relay.sql("INSERT INTO accounts VALUES (0, 0, 'hidden')")
    site.relay.wait_snapshots()

    table = site.relay.dicts("SELECT id, balance FROM accounts")
    assert rows_in(site, topic) == sorted(table, key=repr)
    assert len(site.kafka.read_all(topic)) < 30000 + before["rows_sent"], "it began again"


@SCENARIOS.add("at_least_once")
def keys_that_are_now_refused(site: Deployment) -> None:
    """Such captures go on, also from the old release's dump, and check() names them."""
    keys = {"wide": "numeric(20) PRIMARY KEY", "deferred": "int PRIMARY KEY DEFERRABLE"}
    topics = {table: site.kafka.create_topic(f"{site.topic}-{table}") for table in keys}
    call = """SELECT pglsn_kafka.capture(%s::text::regclass, %s, snapshot => false,
                                         options => '{"decimal.handling.mode": "double"}'{})"""
    for table, key in keys.items():
        site.relay.sql(f"""
            CREATE TABLE {table} (id {key}, password text DEFAULT 'hidden');
            ALTER TABLE {table} REPLICA IDENTITY FULL""")
        site.relay.sql(call.replace("{}", ", columns => '{id}'"), [table, topics[table]])
        site.relay.sql(f"INSERT INTO {table} VALUES (1)")
    dump = site.server.pg_dump()

    site.upgrade()
    site.server.create_database("copy")
    site.server.psql(dump, database="copy")

    for relay in (site.relay, Relay(site.server, "copy")):
        found = "SELECT detail FROM pglsn_kafka.check() WHERE (name, status) = (%s, %s)"
        warnings = str(relay.sql(found, ["captures", "warning"]))
        for table in keys:
            assert f"table public.{table} can share a key" in warnings, warnings
            relay.sql(f"ALTER TABLE {table} ADD note text")
            relay.sql(call.replace("{}", ""), [table, topics[table]])
            relay.sql(f"INSERT INTO {table} VALUES (2)")
    site.relay.flush()
    for topic in topics.values():
        assert rows_in(site, topic) == [{"id": 1}, {"id": 2}]
