"""Upgrades with views, filters and snapshots whose values 0.3 treats in another way than 0.2.0."""

import os
from unittest import mock

from harness import Relay, wait_until
from harness.locales import locale_path

from .deployment import Deployment
from .scenarios import Scenarios
from .upgrade_captures import rows_in

SCENARIOS = Scenarios("0.2.0")


@SCENARIOS.add("at_least_once")
def xml_functions(site: Deployment) -> None:
    """A view and a filter that are refused now go on, also after migrations and from a dump."""
    topic = site.kafka.create_topic(f"{site.topic}-documents")
    capture = f"""SELECT pglsn_kafka.capture('documents', '{topic}', columns => '{{id}}',
                  filter => $$xpath_exists('/a', doc)$$, snapshot => false)"""
    site.relay.sql(f"""
        CREATE TABLE documents (id int PRIMARY KEY, doc xml);
        ALTER TABLE documents REPLICA IDENTITY FULL;
        CREATE VIEW titles AS
            SELECT '{site.topic}' AS topic, (xpath('/*/text()', doc))[1]::text AS payload
            FROM documents;
        SELECT pglsn_kafka.add_route('titles');
        {capture}""")

    def insert(number: int, tag: str) -> None:
        site.relay.sql(f"INSERT INTO documents VALUES ({number}, '<{tag}>{number}</{tag}>')")
        site.expect(str(number))

    dump = site.server.pg_dump()
    site.relay.pause()
    insert(1, "a")
    insert(2, "b")

    site.upgrade()
    site.check_delivery()
    site.relay.sql(f"ALTER TABLE documents ADD note text; {capture}")
    site.relay.sql("ALTER TABLE documents RENAME doc TO body")
    site.server.restart()
    insert(3, "a")

    site.check_delivery()
    assert rows_in(site, topic) == [{"id": 1}, {"id": 3}]
    site.server.create_database("copy")
    site.server.psql(dump, database="copy")
    for relay in (site.relay, Relay(site.server, "copy")):
        found = str(relay.sql("SELECT detail FROM pglsn_kafka.check() WHERE status = 'warning'"))
        assert "view public.titles uses the XML function xpath(" in found, found
        assert "public.documents uses the XML function xpath_exists(" in found, found


@SCENARIOS.add("at_least_once")
def money_constants(site: Deployment) -> None:
    """The constants of a view and a filter keep their amounts in a currency without decimals."""
    topic = site.kafka.create_topic(f"{site.topic}-prices")
    with mock.patch.dict(os.environ, LOCPATH=locale_path("ja_JP")):
        site.server.restart()
        site.relay.sql("ALTER SYSTEM SET lc_monetary = 'ja_JP.UTF-8'")
        site.server.restart()
        site.relay.sql(f"""
            CREATE TABLE prices (id int PRIMARY KEY, total money);
            ALTER TABLE prices REPLICA IDENTITY FULL;
            CREATE VIEW dear AS
                SELECT '{site.topic}' AS topic, id AS payload FROM prices WHERE total > '1235';
            SELECT pglsn_kafka.add_route('dear');
            SELECT pglsn_kafka.capture('prices', '{topic}', columns => '{{id}}',
                                       filter => $$total > '1235'$$, snapshot => false)""")
        site.relay.pause()
        site.relay.sql("INSERT INTO prices VALUES (1, 1235), (2, 1236)")

        site.upgrade()
        site.relay.sql("ALTER TABLE prices ADD note text")
        site.relay.sql("INSERT INTO prices VALUES (3, 1235), (4, 1236)")

    site.expect("2")
    site.expect("4")
    site.check_delivery()
    assert rows_in(site, topic) == [{"id": 2}, {"id": 4}]


@SCENARIOS.add("at_least_once")
def half_a_snapshot_by_jsonb(site: Deployment) -> None:
    """0.2.0 read such a table in the order of its key, and 0.3 reads it by pages."""
    topic = site.kafka.create_topic(f"{site.topic}-keyed")
    site.relay.sql(f"""
        CREATE TABLE keyed (id jsonb PRIMARY KEY);
        INSERT INTO keyed SELECT to_jsonb(n) FROM generate_series(20000, 1, -1) n;
        ANALYZE keyed;
        CREATE FUNCTION gate(id jsonb) RETURNS boolean LANGUAGE sql
            RETURN id <> '15000' OR pg_advisory_xact_lock_shared(1) IS NOT NULL;
        SELECT pglsn_kafka.capture('keyed', '{topic}', snapshot => false)""")
    with site.relay.connect() as gate:
        gate.execute("SELECT pg_advisory_lock(1)")
        site.relay.sql("SELECT pglsn_kafka.snapshot('keyed', 'gate(id)')")
        wait_until(lambda: site.relay.snapshots()[0]["rows_sent"] > 0, 60, "half a snapshot")
        site.relay.pause()

    site.upgrade()
    site.relay.wait_snapshots()

    assert {int(row["id"]) for row in rows_in(site, topic)} == set(range(1, 20001))
