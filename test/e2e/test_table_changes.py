"""DDL on relayed tables: no row is missed without a word."""

from hashlib import sha224

import pytest
from observe import delivered, notices, own_headers, refusal, values

PARTITIONED = """
    CREATE TABLE queue.parts (day int, topic text DEFAULT '{topic}', payload text)
        PARTITION BY LIST (day);
    CREATE TABLE queue.day1 PARTITION OF queue.parts FOR VALUES IN (1);
"""

pytestmark = pytest.mark.settings({"pglsn_kafka.tables": "queue.events, queue.parts"})


@pytest.fixture(params=["live", "backlog"])
def play(request, relay, kafka):
    """Runs statements, with the relay keeping up or paused, and returns the records."""

    def run(script):
        if request.param == "backlog":
            relay.pause()
        for statement in filter(str.strip, script.format(topic=relay.topic).split(";\n")):
            relay.sql(statement)
            if request.param == "live":
                relay.flush()
        relay.resume(wait=False)
        records = delivered(relay, kafka)
        assert relay.dead_letters() == []
        return records

    return run


def numbers(count):
    return [b"%d" % number for number in range(1, count + 1)]


def test_partitions_come_and_go(play):
    records = play(
        PARTITIONED
        + """
        INSERT INTO queue.parts (day, payload) VALUES (1, '1');
        CREATE TABLE public.day2 PARTITION OF queue.parts FOR VALUES IN (2, 3)
            PARTITION BY LIST (day);
        CREATE TABLE deep PARTITION OF day2 DEFAULT;
        INSERT INTO deep (day, payload) VALUES (2, '2');
        CREATE TABLE shuffled (payload text, gone int, topic text, day int);
        ALTER TABLE shuffled DROP COLUMN gone;
        INSERT INTO shuffled VALUES ('before it is attached', '{topic}', 4);
        ALTER TABLE queue.parts ATTACH PARTITION shuffled FOR VALUES IN (4);
        INSERT INTO queue.parts (day, payload) VALUES (4, '3'), (3, '4'), (1, '5');
        ALTER TABLE queue.day1 RENAME TO first_day;
        INSERT INTO queue.parts (day, payload) VALUES (1, '6');
        DROP TABLE queue.first_day;
        ALTER TABLE queue.parts DETACH PARTITION shuffled;
        INSERT INTO shuffled VALUES ('after it is detached', '{topic}', 4);
        ALTER TABLE queue.parts DETACH PARTITION day2 CONCURRENTLY;
        INSERT INTO deep (day, payload) VALUES (2, 'after its parent is detached');
        CREATE TABLE brief PARTITION OF queue.parts DEFAULT; INSERT INTO queue.parts (day, payload)
            VALUES (9, '7'); DROP TABLE brief;
        DROP TABLE queue.parts;
        """
    )

    assert values(records) == numbers(7)


def test_a_wide_partition_is_detached_concurrently(play):
    """The statement ends without a snapshot, and a description this long is stored out of line."""
    wide = ", ".join(f"ADD c{sha224(b'%d' % number).hexdigest()} int" for number in range(200))
    records = play(
        PARTITIONED
        + f"""
        ALTER TABLE queue.parts {wide};
        INSERT INTO queue.parts (day, payload) VALUES (1, '1');
        ALTER TABLE queue.parts DETACH PARTITION queue.day1 CONCURRENTLY;
        INSERT INTO queue.day1 (day, payload) VALUES (1, 'after it is detached');
        """
    )

    assert values(records) == numbers(1)


def test_a_listed_table_is_followed_through_renames(play, relay):
    records = play("""
        ALTER TABLE queue.events ALTER topic SET DEFAULT '{topic}';
        INSERT INTO queue.events (payload) VALUES ('1');
        ALTER TABLE queue.events RENAME TO old;
        INSERT INTO queue.old (payload) VALUES ('2');
        CREATE TABLE queue.events (LIKE queue.old INCLUDING ALL);
        INSERT INTO queue.events (payload) VALUES ('3');
        ALTER TABLE queue.old SET SCHEMA public;
        INSERT INTO public.old (payload) VALUES ('4');
        ALTER TABLE queue.events RENAME payload TO body;
        INSERT INTO queue.events (body) VALUES ('5'); ALTER TABLE queue.events RENAME topic
            TO destination; INSERT INTO queue.events (body) VALUES ('6');
        ALTER SCHEMA queue RENAME TO line;
        INSERT INTO line.events (body) VALUES ('7');
        DROP TABLE line.events;
        CREATE SCHEMA queue CREATE TABLE fresh (topic text, payload text);
        INSERT INTO queue.fresh VALUES ('{topic}', 'before it has the name');
        ALTER TABLE queue.fresh RENAME TO parts;
        INSERT INTO queue.parts VALUES ('{topic}', '8');
        """)

    assert values(records) == numbers(8)
    assert relay.sql("SELECT source::text, automatic FROM pglsn_kafka.routes") == [("old", True)]


def test_a_route_follows_renames_and_passes_to_the_next_table_of_that_name(play):
    records = play("""
        CREATE TABLE t (kind text DEFAULT '{topic}', body text,
                        k text DEFAULT 'k', h int DEFAULT 7);
        SELECT pglsn_kafka.add_route('t', '${{kind}}', 'body', 'k',
                                     header_columns => '{{"h": "h"}}');
        INSERT INTO t (body) VALUES ('1');
        ALTER TABLE t RENAME TO old; CREATE TABLE t (LIKE old INCLUDING ALL);
        INSERT INTO old (body) VALUES ('2');
        INSERT INTO t (body) VALUES ('3');
        DROP TABLE t;
        CREATE TABLE t (LIKE old INCLUDING ALL);
        INSERT INTO t (body) VALUES ('4');
        ALTER TABLE t RENAME kind TO kind2;
        ALTER TABLE t RENAME body TO body2;
        ALTER TABLE t RENAME k TO k2;
        ALTER TABLE t RENAME h TO h2;
        ALTER TABLE t ADD body text DEFAULT 'a new column with the old name';
        INSERT INTO t (body2) VALUES ('5');
        """)

    assert values(records) == numbers(5)
    assert all((record.key, own_headers(record)) == (b"k", [("h", b"7")]) for record in records)


def test_columns_change_and_tables_are_rewritten(play):
    records = play("""
        ALTER TABLE queue.events ALTER topic SET DEFAULT '{topic}';
        INSERT INTO queue.events (payload) VALUES ('1');
        ALTER TABLE queue.events DROP added_at, ADD key text DEFAULT 'k';
        INSERT INTO queue.events (payload) VALUES ('2');
        VACUUM FULL queue.events;
        CLUSTER queue.events USING events_pkey;
        ALTER TABLE queue.events ALTER payload TYPE bytea USING payload::text::bytea;
        INSERT INTO queue.events (payload) VALUES ('3'); ALTER TABLE queue.events ALTER payload
            TYPE text USING 'rewritten'; INSERT INTO queue.events (payload) VALUES ('4');
        ALTER TABLE queue.events ADD noise float8 DEFAULT random();
        ALTER TABLE queue.events RENAME key TO owner;
        INSERT INTO queue.events (payload) VALUES ('5');
        CREATE TABLE child () INHERITS (queue.events);
        INSERT INTO child (payload) VALUES ('inheritance does not count');
        """)

    assert values(records) == numbers(5)
    assert [record.key for record in records] == [None, b"k", b"k", b"k", b"k"]


@pytest.mark.settings({"pglsn_kafka.tables": "queue.*"})
def test_tables_that_change_with_their_type_or_their_extension(play):
    records = play("""
        CREATE TYPE shape AS (topic text, payload text);
        CREATE TABLE queue.typed OF shape;
        INSERT INTO queue.typed VALUES ('{topic}', '1');
        ALTER TYPE shape RENAME ATTRIBUTE payload TO body CASCADE;
        INSERT INTO queue.typed VALUES ('{topic}', '2');
        CREATE EXTENSION hstore SCHEMA queue;
        CREATE TABLE queue.member (topic text, payload text);
        ALTER EXTENSION hstore ADD TABLE queue.member;
        ALTER EXTENSION hstore SET SCHEMA public;
        INSERT INTO public.member VALUES ('{topic}', '3');
        """)

    assert values(records) == numbers(3)


def test_a_version_sequence_that_was_set_back_hides_no_change(play):
    records = play("""
        CREATE TABLE t (payload text, body text);
        SELECT pglsn_kafka.add_route('t', '{topic}');
        INSERT INTO t VALUES ('1');
        SELECT setval('pglsn_kafka.source_versions', 1, false);
        ALTER TABLE t RENAME TO u;
        INSERT INTO u VALUES ('2');
        SELECT setval('pglsn_kafka.source_versions', 1, false);
        SELECT pglsn_kafka.add_route('u', '{topic}', 'body');
        INSERT INTO u VALUES ('no longer the payload', '3');
        """)

    assert values(records) == numbers(3)


def test_dropping_a_needed_column_is_refused(relay, kafka, topic):
    relay.sql(f"""
        CREATE DOMAIN owner AS text;
        CREATE TABLE t (body text, k owner, spare int);
        SELECT pglsn_kafka.add_route('t', '{topic}', 'body', 'k')""")

    for statement, column in [
        ("ALTER TABLE queue.events DROP payload", "payload"),
        ("ALTER TABLE queue.events DROP topic", "topic"),
        ("SET session_replication_role = replica; ALTER TABLE t DROP body", "body"),
        ("DROP DOMAIN owner CASCADE", '"k"'),
    ]:
        assert column in refusal(relay, statement).text, statement

    relay.sql("ALTER TABLE t DROP spare; INSERT INTO t VALUES ('kept')")
    relay.sql("SELECT pglsn_kafka.drop_route('t'); ALTER TABLE t DROP body")
    assert values(delivered(relay, kafka)) == [b"kept"]


def test_a_listed_table_without_a_payload_column_blocks(relay, kafka, topic):
    relay.sql("CREATE TABLE shapeless (topic text, body text)")
    relay.pause()
    relay.sql("INSERT INTO shapeless VALUES (%s, 'unsent')", [topic])
    payloads = relay.emit(1)

    relay.set(tables="queue.events, shapeless", enabled=True)

    assert "shapeless" in relay.wait_state("blocked", "payload")["last_error"]
    assert kafka.read_all(topic) == []
    relay.set(tables="queue.events")
    assert values(delivered(relay, kafka)) == payloads


def test_ddl_says_what_it_means_for_the_relay(relay, topic):
    assert notices(relay, PARTITIONED.format(topic=topic)) == ""
    relay.sql("""
        CREATE TABLE empty (LIKE queue.parts);
        CREATE TABLE filled (LIKE queue.parts);
        INSERT INTO filled VALUES (3, 't', 'p')""")
    attach = "ALTER TABLE queue.parts ATTACH PARTITION"

    assert "backfill" not in notices(relay, f"{attach} empty FOR VALUES IN (2)")
    assert "backfill" in notices(relay, f"{attach} filled FOR VALUES IN (3)")
    assert "filled" in notices(relay, "ALTER TABLE queue.parts DETACH PARTITION filled")
    for statement in (
        "ALTER TABLE queue.events SET UNLOGGED",
        "CREATE UNLOGGED TABLE fast PARTITION OF queue.parts DEFAULT",
        "ALTER TABLE filled SET UNLOGGED; SELECT pglsn_kafka.add_route('filled')",
    ):
        said = notices(relay, statement)
        assert "WARNING" in said and "unlogged" in said, statement
    assert "route" in notices(relay, "ALTER TABLE queue.parts RENAME TO pieces")
    assert notices(relay, "CREATE UNLOGGED TABLE unrelated (topic text, payload text)") == ""
