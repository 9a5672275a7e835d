"""Migrations that a remote relay sees only afterwards. Each row is sent, kept, or known to be lost.

A case runs while the relay is stopped. `put(n, table)` in it inserts a row with the payload n.
"""

import re
from dataclasses import dataclass, field, replace

import pytest
from observe import values_in
from remoting import SLOT, WAL2JSON

from harness import wait_until
from harness.remote import ROLE

COLUMNS = "(day int, topic text, payload json)"
PLAIN = f"CREATE TABLE queue.events {COLUMNS}"
PARTITIONED = f"""{PLAIN} PARTITION BY LIST (day);
                  CREATE TABLE queue.rest PARTITION OF queue.events DEFAULT"""
DAY_1 = "CREATE TABLE queue.day_1 PARTITION OF queue.events FOR VALUES IN (1)"
PUBLISH = f"ALTER PUBLICATION {SLOT} ADD TABLE"
SWAP = f"ALTER TABLE queue.events RENAME TO old; {PLAIN}"
VIA_ROOT = f"""DO $$ BEGIN ALTER PUBLICATION {SLOT} SET (publish_via_partition_root);\
               EXCEPTION WHEN undefined_object THEN NULL; END $$"""
PARENT = f"CREATE TABLE queue.parent {COLUMNS} PARTITION BY LIST (day); {PUBLISH} queue.parent"
ATTACH = "ALTER TABLE queue.parent ATTACH PARTITION queue.events DEFAULT"
PROMOTE = "ALTER TABLE queue.events RENAME TO old; ALTER TABLE queue.parent RENAME TO events"
FORGET = "RESET ROLE; SELECT pg_stat_reset()"


@dataclass
class Case:
    steps: str  # one transaction a line; a line that begins with "older:" continues an earlier one
    schema: str = PLAIN
    tables: str = "queue.events"  # at the next start
    sent: list[int] = field(default_factory=list)
    letters: list[int] = field(default_factory=list)
    gap: str = ""  # the words of it
    needs_oids: bool = False  # wal2json gives none, so with it the rows of `sent` are dead letters


# For the plugins that give the rows of every table.
PLACING = {
    "a renamed schema": Case(
        """put(1, queue.events)
           ALTER SCHEMA queue RENAME TO moved
           put(2, moved.events)""",
        tables="moved.events",
        sent=[1, 2],
    ),
    "a schema that had another's name for a while": Case(
        """ALTER SCHEMA queue RENAME TO moved
           put(1, moved.events)
           ALTER SCHEMA moved RENAME TO queue
           ALTER SCHEMA aside RENAME TO moved""",
        schema=f"{PLAIN}; CREATE TABLE aside.events {COLUMNS}",
        sent=[1],
        needs_oids=True,
    ),
    "a grant on the schema of a table like the outbox": Case(
        """put(1, aside.log)
           GRANT USAGE ON SCHEMA queue, aside TO PUBLIC""",
        schema=f"{PARTITIONED}; CREATE TABLE aside.log {COLUMNS}",
    ),
    "a moved table": Case(
        """put(1, queue.events)
           ALTER TABLE queue.events SET SCHEMA aside""",
        schema=PARTITIONED,
        tables="aside.events",
        sent=[1],
    ),
    "a view in a renamed table's place": Case(
        """put(1, queue.events)
           ALTER TABLE queue.events RENAME TO outbox; CREATE VIEW queue.events AS TABLE queue.outbox
           put(2, queue.events)""",
        tables="queue.outbox",
        sent=[1, 2],
    ),
    "a partition that came and went between new columns": Case(
        f"""ALTER TABLE queue.events ADD a int
            {DAY_1}
            put(1, queue.events)
            DROP TABLE queue.day_1
            ALTER TABLE queue.events ADD b int""",
        schema=PARTITIONED,
        letters=[1],
    ),
    "a partition that came and went in another schema": Case(
        f"""{DAY_1.replace("queue.day", "aside.day")}
            put(1, queue.events)
            DROP TABLE aside.day_1""",
        schema=PARTITIONED,
        letters=[1],
    ),
    "a partition whose name is used again": Case(
        f"""{DAY_1}
            put(1, queue.events)
            DROP TABLE queue.day_1
            CREATE TABLE queue.day_1 (LIKE queue.events)""",
        schema=PARTITIONED,
        letters=[1],
    ),
    "a partition that moved to an archive": Case(
        f"""{DAY_1}; CREATE TABLE aside.archive {COLUMNS} PARTITION BY LIST (day)
            put(1, queue.events)
            ALTER TABLE queue.events DETACH PARTITION queue.day_1
            ALTER TABLE aside.archive ATTACH PARTITION queue.day_1 DEFAULT""",
        schema=PARTITIONED,
        letters=[1],
    ),
    "a dropped partition whose payload had another name": Case(
        f"""{DAY_1}; ALTER TABLE queue.events RENAME payload TO body
            put(1, queue.events)
            DROP TABLE queue.day_1; ALTER TABLE queue.events RENAME body TO payload""",
        schema=PARTITIONED,
        letters=[1],
    ),
    "a payload that had another name for a while": Case(
        """ALTER TABLE queue.events RENAME payload TO body
           put(1, queue.events)
           ALTER TABLE queue.events RENAME body TO payload
           put(2, queue.events)""",
        sent=[2],
        letters=[1],
    ),
    "a swap that is rolled back": Case(
        f"""{SWAP}
            put(1, queue.events)
            DROP TABLE queue.events; ALTER TABLE queue.old RENAME TO events""",
        sent=[1],
    ),
    "a swap for a partitioned table that is rolled back": Case(
        f"""{SWAP} PARTITION BY LIST (day); {DAY_1}
            put(1, queue.events)
            ALTER TABLE queue.events RENAME TO failed; ALTER TABLE queue.old RENAME TO events""",
        letters=[1],
    ),
    "a new partitioned table like the outbox": Case(
        f"""CREATE TABLE aside.log {COLUMNS} PARTITION BY LIST (day)
            CREATE TABLE aside.rest PARTITION OF aside.log DEFAULT
            put(1, aside.log)""",
        schema=PARTITIONED,
    ),
    "altered tables that are somewhat like the outbox": Case(
        """CREATE TABLE aside.hooks (day int, url text, payload json)
           CREATE TABLE aside.mail (day int, topic text, payload json, address text)
           put(1, aside.hooks); put(2, aside.mail)
           GRANT SELECT ON aside.hooks, aside.mail TO PUBLIC""",
        schema=PARTITIONED,
    ),
    "a partition that came and went before the publication hid partitions": Case(
        f"""{DAY_1}
            put(1, queue.events)
            DROP TABLE queue.day_1
            RESET ROLE; {VIA_ROOT}""",
        schema=PARTITIONED,
        letters=[1],
    ),
    "unlogged and back": Case(
        """ALTER TABLE queue.events SET UNLOGGED
           put(1, queue.events)
           ALTER TABLE queue.events SET LOGGED""",
        gap="table queue.events may have had rows inserted while it was unlogged",
    ),
    "a copy of the outbox that came and went, and upkeep": Case(
        """CREATE TABLE aside.copy (LIKE queue.events)
            put(1, aside.copy)
            DROP TABLE aside.copy
            put(2, queue.events)
            ALTER TABLE queue.events ADD a float8 DEFAULT random()
            ALTER TABLE queue.events DROP a
            VACUUM FULL queue.events
            TRUNCATE queue.events
            put(3, queue.events)""",
        sent=[2, 3],
    ),
}

# For a publication that names its tables.
PUBLISHING = {
    "published late by an older transaction": Case(
        f"""older: SELECT pg_current_xact_id()
            {SWAP}
            put(1, queue.events)
            older: {PUBLISH} queue.events; COMMIT""",
        gap=f'table queue.events may have had rows inserted while publication "{SLOT}" lacked it',
    ),
    "published when it was made, and renamed later": Case(
        f"""CREATE TABLE queue.fresh {COLUMNS}; {PUBLISH} queue.fresh
            put(1, queue.fresh)
            DROP TABLE queue.events; ALTER TABLE queue.fresh RENAME TO events
            put(2, queue.events)""",
        sent=[2],
    ),
    "a swap that is rolled back": Case(
        f"""{SWAP}
            put(1, queue.events)
            DROP TABLE queue.events; ALTER TABLE queue.old RENAME TO events""",
        gap="table queue.events has lost its name and got it back",
    ),
    "two swaps, of which the first is not published": Case(
        f"""{SWAP}
            put(1, queue.events)
            ALTER TABLE queue.events RENAME TO failed; {PLAIN}; {PUBLISH} queue.events""",
        gap="table queue.failed may have had rows inserted under a relayed table's name",
    ),
    "a swap that is not published, and a new name": Case(
        f"""DROP TABLE queue.events; {PLAIN}
            put(1, queue.events)
            ALTER SCHEMA queue RENAME TO moved""",
        tables="moved.events",
        gap=f'table moved.events may have had rows inserted while publication "{SLOT}" lacked it',
    ),
    "a partition that was unlogged": Case(
        """ALTER TABLE queue.rest SET UNLOGGED
           put(1, queue.events)
           ALTER TABLE queue.rest SET LOGGED""",
        schema=PARTITIONED,
        gap="table queue.rest may have had rows inserted while it was unlogged",
    ),
    "no inserts for a while": Case(
        f"""ALTER PUBLICATION {SLOT} SET (publish = 'update')
            put(1, queue.events)
            ALTER PUBLICATION {SLOT} SET (publish = 'insert')""",
        gap=f'publication "{SLOT}" was changed and changed back',
    ),
    "an outbox under a new parent, which then takes its name": Case(
        f"""{PARENT}; {ATTACH}
            put(1, queue.events)
            {PROMOTE}""",
        gap="table queue.old may have had rows inserted while it was a partition of a table that",
    ),
    "an outbox under a new parent, which takes its name at once": Case(
        f"""{PARENT}
            put(1, queue.events)
            {ATTACH}; {PROMOTE}
            put(2, queue.events)""",
        sent=[1, 2],
    ),
    "an outbox under a new parent for a while": Case(
        f"""{PARENT}; {ATTACH}
            put(1, queue.events)
            ALTER TABLE queue.parent DETACH PARTITION queue.events""",
        gap="table queue.events may have had rows inserted while it was a partition of a table",
    ),
    "a swap that is not published, a TRUNCATE, and lost counters": Case(
        f"""{SWAP}
            put(1, queue.events)
            TRUNCATE queue.events
            {FORGET}""",
        gap=f'table queue.events may have had rows inserted while publication "{SLOT}" lacked it',
    ),
    "a swap that is not published, a VACUUM, and lost counters": Case(
        f"""{SWAP}
            put(1, queue.events); DELETE FROM queue.events
            VACUUM queue.events
            {FORGET}""",
        gap=f'table queue.events may have had rows inserted while publication "{SLOT}" lacked it',
    ),
    "a swap that is not published, a VACUUM, lost counters, and an ANALYZE": Case(
        f"""{SWAP}
            put(1, queue.events); DELETE FROM queue.events
            VACUUM queue.events
            {FORGET}
            ANALYZE queue.events""",
        gap=f'table queue.events may have had rows inserted while publication "{SLOT}" lacked it',
    ),
    "a swap that is not published, a rewrite, an ANALYZE, and lost counters": Case(
        f"""{SWAP}
            put(1, queue.events); DELETE FROM queue.events
            ALTER TABLE queue.events ALTER day TYPE bigint
            ANALYZE queue.events
            {FORGET}""",
        gap=f'table queue.events may have had rows inserted while publication "{SLOT}" lacked it',
    ),
    "a swap that is published before its first row, and lost counters": Case(
        f"""{SWAP}
            VACUUM ANALYZE queue.events
            {PUBLISH} queue.events; {FORGET}"""
    ),
    "an outbox under a new parent, which takes its name and drops it": Case(
        f"""{PARENT}; {ATTACH}
            put(1, queue.events)
            {PROMOTE}
            DROP TABLE queue.old""",
        letters=[1],
    ),
    "an outbox under a new parent, which takes its name and detaches it": Case(
        f"""{PARENT}; {ATTACH}
            put(1, queue.events)
            {PROMOTE}
            ALTER TABLE queue.events DETACH PARTITION queue.old""",
        letters=[1],
    ),
    "an outbox under a new parent for a while, before the publication named partitions": Case(
        f"""{PARENT}; {ATTACH}
            put(1, queue.events)
            ALTER TABLE queue.parent DETACH PARTITION queue.events
            ALTER PUBLICATION {SLOT} SET (publish_via_partition_root = false)""",
        gap="table queue.events may have had rows inserted while it was a partition of a table",
    ),
    "upkeep of a healthy outbox, and lost counters": Case(
        f"""put(1, queue.events); DELETE FROM queue.events
            VACUUM ANALYZE queue.events
            {FORGET}
            VACUUM FULL queue.events
            TRUNCATE queue.events
            put(2, queue.events)""",
        sent=[1, 2],
    ),
    "a new owner": Case(
        """RESET ROLE; ALTER TABLE queue.events OWNER TO postgres
           put(1, queue.events)""",
        sent=[1],
    ),
}


def flush_counters(session):
    """Counts that a session still holds would outlast pg_stat_reset()."""
    query = "SELECT n_tup_ins FROM pg_stat_user_tables WHERE relid = 'queue.events'::regclass"
    wait_until(lambda: session.execute(query).fetchone()[0] > 0, 30, "the counters")


def migrate(source, steps, topic):
    """New tables belong to the relay's role, so that the relay can publish them."""
    insert = rf"INSERT INTO \2 VALUES (1, '{topic}', '\1')"
    with source.connect() as usual, source.connect(autocommit=False) as older:
        usual.execute(f"SET ROLE {ROLE}")
        for line in re.sub(r"put\((\d), ([\w.]+)\)", insert, steps).splitlines():
            _, is_older, statements = line.rpartition("older:")
            if statements.strip() == FORGET:
                flush_counters(usual)
            (older if is_older else usual).execute(statements)


def outcome(relay, case, kafka):
    """The case as it turned out."""
    wait_until(lambda: relay.try_flush(0.2) or relay.stats()["state"] == "blocked", 60)
    stats = relay.stats()
    if stats["state"] == "blocked":
        gap = case.gap if case.gap and case.gap in stats["last_error"] else stats["last_error"]
        return replace(case, sent=[], letters=[], gap=gap)
    sent = [int(value) for value in values_in(kafka, relay.topic)]
    letters = [int(bytes(letter["payload"])) for letter in relay.dead_letters()]
    return replace(case, sent=sent, letters=letters, gap="")


@pytest.mark.parametrize(
    ("settings", "publication", "cases"),
    [
        pytest.param(
            WAL2JSON,
            "",
            PLACING,
            id="wal2json",
            marks=pytest.mark.both_decoders,
        ),
        pytest.param({}, "FOR ALL TABLES", PLACING, id="publication_for_all"),
        pytest.param({}, "", PUBLISHING, id="publication_by_name"),
    ],
)
@pytest.mark.slow
def test_no_row_is_lost_in_silence(
    settings, publication, cases, make_source, make_host, kafka, new_topic
):
    source = make_source(schema="")
    relay = make_host(source, settings)
    wrong = {}
    for name, case in cases.items():
        relay.topic = new_topic()
        relay.as_owner(f"CREATE SCHEMA queue; CREATE SCHEMA aside; {case.schema}")
        if publication:
            source.sql(f"CREATE PUBLICATION {SLOT} {publication}")
        relay.set(tables="queue.events", enabled=True)
        relay.create().flush()
        relay.pause()
        migrate(source, case.steps, relay.topic)
        relay.set(tables=case.tables)
        relay.resume(wait=False)
        is_unsure = case.needs_oids and settings == WAL2JSON
        expected = replace(case, sent=[], letters=case.sent) if is_unsure else case
        if (found := outcome(relay, case, kafka)) != expected:
            wrong[name] = (found.sent, found.letters, found.gap)
        relay.sql("SELECT pglsn_kafka.drop_slot()")
        relay.sql("DELETE FROM pglsn_kafka.dead_letters; DROP EXTENSION pglsn_kafka")
        source.sql(f"DROP PUBLICATION IF EXISTS {SLOT}")
        source.sql("DROP SCHEMA IF EXISTS queue, aside, moved CASCADE")
    assert not wrong, "\n".join(f"{name}: {found}" for name, found in wrong.items())


def test_the_tables_that_release_0_2_0_stored_are_still_known(make_source, make_host, kafka):
    source = make_source(schema=f"CREATE SCHEMA queue; {PARTITIONED}; {DAY_1}")
    source.sql(f"CREATE PUBLICATION {SLOT} FOR ALL TABLES")
    relay = make_host(source).create()
    source.sql("ALTER TABLE queue.events RENAME TO outbox")
    relay.flush()
    relay.pause()
    relay.sql(
        """UPDATE pglsn_kafka.remote_state SET horizon = DEFAULT, publication_trace = DEFAULT,
           tables = (SELECT jsonb_agg(t - %s::text[]) FROM jsonb_array_elements(tables) t)""",
        ["{named, shaped, reoptioned, type_xid, schema_xid, rewrite_xid, role, columns_sum}"],
    )
    migrate(
        source, "put(1, queue.outbox)\nDROP TABLE queue.day_1\nput(2, queue.outbox)", relay.topic
    )
    relay.resume()
    relay.flush()
    assert (values_in(kafka, relay.topic), relay.dead_letters()) == ([b"1", b"2"], [])


@pytest.mark.both_decoders
def test_a_schema_that_release_0_2_0_did_not_ask_for_is_a_gap(make_source, make_host):
    source = make_source(schema=f"CREATE SCHEMA queue; CREATE SCHEMA aside; {PARTITIONED}")
    relay = make_host(source, WAL2JSON).create()

    def upgrade_after_partition(schema, day):
        relay.flush()
        relay.pause()
        relay.sql(
            """UPDATE pglsn_kafka.remote_state SET horizon = DEFAULT, tables = (
                 SELECT jsonb_agg(t || '{"coverage": "queue"}')
                 FROM jsonb_array_elements(tables) t)"""
        )
        source.sql(
            f"""CREATE TABLE {schema}.day_{day} PARTITION OF queue.events FOR VALUES IN ({day});
                INSERT INTO queue.events VALUES ({day}, '{relay.topic}', '1')"""
        )
        relay.resume(wait=False)
        wait_until(lambda: relay.try_flush(0.2) or relay.stats()["state"] == "blocked", 60)
        return relay.stats()

    assert upgrade_after_partition("queue", 1)["state"] != "blocked"
    stats = upgrade_after_partition("aside", 2)
    assert stats["state"] == "blocked"
    assert "aside.day_2 may have had rows inserted while wal2json was not" in stats["last_error"]


def test_a_discarded_table_becomes_a_partition_under_its_own_name(make_source, make_host, kafka):
    source = make_source(
        schema=f"""CREATE SCHEMA queue; {PLAIN} PARTITION BY LIST (day);
                   CREATE TABLE queue.log {COLUMNS}"""
    )
    source.sql(f"CREATE PUBLICATION {SLOT} FOR ALL TABLES WITH (publish_via_partition_root)")
    relay = make_host(source, {})
    relay.set(tables="queue.events")
    relay.create().flush()

    # The relay has passed over a row of queue.log, and reads the next one before any review.
    for payload in (1, 2):
        source.sql(f"INSERT INTO queue.log VALUES (1, '{relay.topic}', '{payload}')")
        relay.flush()
    source.sql(
        f"""ALTER TABLE queue.events ATTACH PARTITION queue.log DEFAULT;
            ALTER PUBLICATION {SLOT} SET (publish_via_partition_root = false)"""
    )
    source.sql(f"INSERT INTO queue.events VALUES (1, '{relay.topic}', '3')")
    kafka.consume(relay.topic, 1)
    relay.flush()
    assert (values_in(kafka, relay.topic), relay.dead_letters()) == ([b"3"], [])
