"""The publication of a remote server, and migrations there, which no trigger follows."""

import pytest
from observe import delivered, findings, refusal, slot_names, values
from remoting import SLOT, WAL2JSON, each_decoder, problems

from harness import wait_until
from harness.remote import ROLE

PARTITIONED = """
CREATE SCHEMA queue;
CREATE TABLE queue.events (day int NOT NULL DEFAULT 1, topic text, payload json)
    PARTITION BY LIST (day);
CREATE TABLE queue.day_1 PARTITION OF queue.events FOR VALUES IN (1);
"""
GAP = "There may be a gap"


def put(relay, table, payload, day=None):
    columns, more = ("", "") if day is None else (", day", f", {day}")
    relay.source.sql(
        f"INSERT INTO {table} (topic, payload{columns}) VALUES (%s, %s{more})",
        [relay.topic, str(payload)],
    )


def numbers(relay, kafka):
    return [int(value) for value in values(delivered(relay, kafka))]


def publish(source, definition):
    source.sql(f"CREATE PUBLICATION {SLOT} {definition}")


@pytest.fixture
def partitioned(make_source):
    return make_source(schema=PARTITIONED)


def test_our_publication_breaks_no_update_and_covers_later_partitions(
    partitioned, make_host, kafka
):
    relay = make_host(partitioned).create()
    put(relay, "queue.events", 1)
    partitioned.sql("UPDATE queue.events SET topic = 'x'; DELETE FROM queue.events")
    relay.pause()
    partitioned.sql(
        """CREATE SCHEMA elsewhere;
           CREATE TABLE elsewhere.day_2 (payload json, topic text, day int NOT NULL)"""
    )
    put(relay, "elsewhere.day_2", 0, 2)
    partitioned.sql("ALTER TABLE queue.events ATTACH PARTITION elsewhere.day_2 FOR VALUES IN (2)")
    put(relay, "queue.events", 2, 2)
    partitioned.sql("DROP TABLE elsewhere.day_2")
    relay.resume()
    assert numbers(relay, kafka) == [1, 2]


def test_a_role_that_may_not_publish_is_given_the_statement(source, make_host, kafka):
    source.sql("ALTER TABLE queue.events OWNER TO postgres")
    relay = make_host(source).create(wait=False)
    error = relay.wait_state("blocked", "may not make publication")["last_error"]
    assert slot_names(source) == []
    assert "CREATE PUBLICATION" in findings(relay, "publication", "error")
    source.sql(error[error.index("CREATE PUBLICATION") :])
    relay.flush()
    sent = relay.emit(1)
    assert values(delivered(relay, kafka)) == sent
    assert source.sql("SELECT pubupdate, pubdelete, pubviaroot FROM pg_publication") == [
        (False, False, True)
    ]

    source.sql("CREATE TABLE queue.more (LIKE queue.events)")
    refused = refusal(relay, "SELECT pglsn_kafka.add_remote_route('queue.more')")
    assert f"ALTER PUBLICATION {SLOT} ADD TABLE ONLY queue.more;" in refused.text


def test_a_wildcard_takes_later_tables(source, make_host, kafka):
    relay = make_host(source, {"pglsn_kafka.tables": "queue.*"}).create(wait=False)
    error = relay.wait_state("blocked", "FOR ALL TABLES")["last_error"]
    source.sql(error[error.index("CREATE PUBLICATION") :])
    relay.flush()
    source.sql(
        "CREATE TABLE queue.later (topic text, payload int); CREATE TABLE queue.plain (a int)"
    )
    put(relay, "queue.later", 1)
    source.sql("INSERT INTO queue.plain VALUES (1); UPDATE queue.plain SET a = 2")
    assert numbers(relay, kafka) == [1]


@pytest.mark.parametrize(
    ("definition", "words"),
    [
        ("", "lacks table queue.events"),
        ("FOR TABLE queue.events WITH (publish = 'update')", "does not publish inserts"),
        pytest.param(
            "FOR TABLE queue.events WHERE (id > 5)",
            "filters the rows of table queue.events",
            marks=pytest.mark.min_pg(15),
        ),
        pytest.param(
            "FOR TABLE queue.events (id, topic)",
            'leaves out column "payload" of table queue.events',
            marks=pytest.mark.min_pg(15),
        ),
    ],
)
def test_a_publication_that_would_lose_rows_is_named(definition, words, source, make_host):
    publish(source, definition)
    relay = make_host(source).create(wait=False)
    relay.wait_state("blocked", words)
    assert words in findings(relay, "publication", "error")
    assert slot_names(source) == []


def test_a_generated_key_is_sent_or_named(source, make_host, kafka):
    source.sql("ALTER TABLE queue.events ADD key text GENERATED ALWAYS AS (id::text) STORED")
    relay = make_host(source).create(wait=False)
    if source.major < 18:
        relay.wait_state("blocked", 'column "key" of table queue.events, which is generated')
        return
    relay.emit(1)
    assert [record.key for record in delivered(relay, kafka)] == [b"1"]


def test_a_partition_that_is_published_as_its_parent_is_named(partitioned, make_host):
    publish(partitioned, "FOR TABLE queue.events WITH (publish_via_partition_root)")
    relay = make_host(partitioned, {"pglsn_kafka.tables": "queue.day_1"}).create(wait=False)
    relay.wait_state("blocked", "rows of partition queue.day_1 as those of queue.events")


def test_debeziums_slot_is_adopted_with_its_publication(source, make_host, kafka):
    source.sql("CREATE PUBLICATION dbz_publication FOR ALL TABLES")
    source.sql("SELECT pg_create_logical_replication_slot('debezium', 'pgoutput')")
    relay = make_host(
        source, {"pglsn_kafka.slot": "debezium", "pglsn_kafka.tables": "queue.evnets"}
    )
    backlog = relay.emit(2)
    source.sql(
        """UPDATE queue.events SET topic = 'x'; DELETE FROM queue.events; TRUNCATE queue.events;
           CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE other AS SELECT 'ok'::mood"""
    )
    relay.create(wait=False).wait_state("blocked", "there is dbz_publication")
    relay.set(publication="dbz_publication")
    relay.wait_state("blocked", "table queue.evnets does not exist")
    relay.set(tables="queue.events")
    assert values(delivered(relay, kafka)) == backlog
    relay.sql("SELECT pglsn_kafka.drop_slot()")
    assert source.sql("SELECT pubname FROM pg_publication") == [("dbz_publication",)]


def test_a_publication_that_is_younger_than_the_backlog_loses_nothing(source, make_host):
    source.sql("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", [SLOT])
    relay = make_host(source)
    relay.emit(1)
    publish(source, "FOR TABLE queue.events")
    before = source.value("SELECT confirmed_flush_lsn FROM pg_replication_slots")
    relay.create(wait=False).wait_state("blocked", "older than all that the slot holds")
    assert relay.slot()["confirmed_flush_lsn"] == before


@pytest.mark.parametrize(
    "mishap",
    [
        """ALTER PUBLICATION {0} DROP TABLE queue.events; {1};
           ALTER PUBLICATION {0} ADD TABLE queue.events""",
        "ALTER PUBLICATION {0} DROP TABLE queue.events; {1}",
        "DROP PUBLICATION {0}; {1}",
        "DROP TABLE queue.events; CREATE TABLE queue.events (topic text, payload json); {1}",
        "ALTER PUBLICATION {0} SET (publish = 'update'); {1}",
    ],
    ids=["taken_out_for_a_while", "taken_out", "dropped", "table_made_anew", "no_inserts"],
)
@pytest.mark.slow
def test_rows_that_the_publication_missed_are_a_gap(mishap, remote, kafka):
    missed = f"INSERT INTO queue.events (topic, payload) VALUES ('{remote.topic}', '1')"
    remote.as_owner(mishap.format(SLOT, missed))
    assert not remote.try_flush(1)
    remote.wait_state("blocked", GAP)
    remote.source.sql("TRUNCATE queue.events")
    if "publish" in mishap:
        remote.as_owner(f"ALTER PUBLICATION {SLOT} SET (publish = 'insert')")
    remote.sql("SELECT pglsn_kafka.restart()")
    assert not remote.try_flush(0.5)

    remote.sql("SELECT pglsn_kafka.reset_slot()")
    put(remote, "queue.events", 2)
    assert numbers(remote, kafka) == [2]


def test_a_new_owner_does_not_hide_that_a_table_was_published_late(remote):
    remote.pause()
    remote.source.sql(
        "DROP TABLE queue.events; CREATE TABLE queue.events (topic text, payload json)"
    )
    put(remote, "queue.events", 1)
    remote.source.sql(f"ALTER PUBLICATION {SLOT} ADD TABLE queue.events")
    remote.source.sql(f"ALTER TABLE queue.events OWNER TO {ROLE}")
    remote.resume(wait=False)
    remote.wait_state("blocked", GAP)


@pytest.mark.slow
def test_an_outbox_that_is_published_as_its_new_parent_is_a_gap(source, make_host, kafka):
    publish(source, "FOR ALL TABLES WITH (publish_via_partition_root)")
    relay = make_host(source).create()
    source.sql(
        """CREATE TABLE queue.parent (LIKE queue.events) PARTITION BY RANGE (id);
           ALTER TABLE queue.parent ATTACH PARTITION queue.events DEFAULT"""
    )
    put(relay, "queue.events", 1)
    assert not relay.try_flush(1)
    relay.wait_state("blocked")
    relay.set(tables="queue.parent")
    assert not relay.try_flush(1)
    relay.wait_state("blocked", GAP)
    relay.sql("SELECT pglsn_kafka.reset_slot()")
    put(relay, "queue.events", 2)
    assert numbers(relay, kafka)[-1] == 2


def test_a_table_made_and_published_at_once_misses_only_that_migrations_rows(remote, kafka):
    remote.as_owner(
        f"""ALTER TABLE queue.events RENAME TO old;
            CREATE TABLE queue.events (topic text, payload json);
            INSERT INTO queue.events VALUES ('{remote.topic}', '0');
            ALTER PUBLICATION {SLOT} ADD TABLE queue.events;
            INSERT INTO queue.events VALUES ('{remote.topic}', '1')"""
    )
    put(remote, "queue.events", 2)
    assert numbers(remote, kafka) == [1, 2]


def test_tables_that_come_in_time_are_no_gap(remote, kafka):
    remote.as_owner("DROP TABLE queue.events; CREATE TABLE queue.events (topic text, payload json)")
    remote.flush()
    put(remote, "queue.events", 1)
    remote.as_owner(
        f"""CREATE TABLE queue.fresh (topic text, payload json);
            INSERT INTO queue.fresh SELECT topic, '0' FROM queue.events;
            ALTER PUBLICATION {SLOT} ADD TABLE queue.fresh;
            ALTER TABLE queue.events RENAME TO old; ALTER TABLE queue.fresh RENAME TO events;
            INSERT INTO queue.events SELECT topic, '2' FROM queue.old;
            CREATE TABLE queue.more AS TABLE queue.old"""
    )
    remote.set(tables="queue.events, queue.more")
    remote.flush()
    put(remote, "queue.more", 3)
    assert numbers(remote, kafka) == [1, 2, 3]


@each_decoder
def test_a_renamed_table_stays_relayed(decoder, source, make_host, kafka):
    relay = make_host(source, decoder).create()
    source.sql("ALTER TABLE queue.events RENAME TO outbox")
    put(relay, "queue.outbox", 1)
    assert numbers(relay, kafka) == [1]
    relay.pause()
    put(relay, "queue.outbox", 2)
    source.sql("ALTER TABLE queue.outbox RENAME TO postbox")
    put(relay, "queue.postbox", 3)
    relay.resume()
    assert numbers(relay, kafka) == [1, 2, 3]
    assert "under its former name queue.events" in findings(relay, "tables", "warning")


@each_decoder
def test_a_renamed_payload_blocks_until_it_is_routed(decoder, source, make_host, kafka):
    relay = make_host(source, decoder).create()
    relay.pause()
    put(relay, "queue.events", 1)
    source.sql("ALTER TABLE queue.events RENAME payload TO body")
    source.sql("INSERT INTO queue.events (topic, body) VALUES (%s, '2')", [relay.topic])
    relay.resume(wait=False)
    relay.wait_state("blocked", 'no column "payload". Name the columns that it has with')
    relay.sql("SELECT pglsn_kafka.add_remote_route('queue.events', payload_column => 'body')")
    assert numbers(relay, kafka) == [1, 2]


@pytest.mark.both_decoders
def test_a_table_that_is_renamed_with_its_payload_loses_no_row(source, make_host, kafka):
    relay = make_host(source, WAL2JSON).create()
    relay.flush()
    source.sql(
        f"""ALTER TABLE queue.events RENAME payload TO body;
            ALTER TABLE queue.events RENAME TO outbox;
            INSERT INTO queue.outbox (topic, body) VALUES ('{relay.topic}', '1')"""
    )
    relay.wait_state("blocked", 'no column "payload"')
    relay.sql("SELECT pglsn_kafka.add_remote_route('queue.outbox', payload_column => 'body')")
    assert numbers(relay, kafka) == [1]


@pytest.mark.both_decoders
@pytest.mark.parametrize("has_rows", [True, False])
def test_a_name_that_wal2json_was_told_to_leave_out(has_rows, source, make_host, kafka):
    source.sql("CREATE TABLE queue.outbox (legacy int)")
    relay = make_host(source, WAL2JSON).create()
    source.sql("DROP TABLE queue.outbox; ALTER TABLE queue.events RENAME TO outbox")
    if has_rows:
        put(relay, "queue.outbox", 1)
        relay.sql("SELECT pglsn_kafka.restart()")
        relay.wait_state("blocked", GAP)
        relay.sql("SELECT pglsn_kafka.reset_slot()")
    relay.flush()
    put(relay, "queue.outbox", 2)
    source.sql("ALTER TABLE queue.outbox ADD note text")
    assert numbers(relay, kafka)[-1] == 2


def test_a_key_that_goes_is_warned_of(remote):
    remote.source.sql("ALTER TABLE queue.events ADD key text")
    remote.flush()
    remote.source.sql("ALTER TABLE queue.events RENAME key TO name")
    remote.flush()
    assert 'column "key" of table queue.events is gone' in remote.server.log()


@each_decoder
def test_partitions_that_come_under_their_own_names(decoder, partitioned, make_host, kafka):
    publish(partitioned, "FOR ALL TABLES")
    partitioned.sql("CREATE TABLE queue.day_3 (LIKE queue.events)")
    relay = make_host(partitioned, decoder).create()
    partitioned.sql(
        f"""CREATE TABLE queue.day_2 PARTITION OF queue.events FOR VALUES IN (2);
            INSERT INTO queue.events VALUES (2, '{relay.topic}', '1')"""
    )
    put(relay, "queue.day_3", 0, 3)
    relay.flush()
    partitioned.sql("ALTER TABLE queue.events ATTACH PARTITION queue.day_3 FOR VALUES IN (3)")
    put(relay, "queue.events", 2, 3)
    partitioned.sql("ALTER TABLE queue.events DETACH PARTITION queue.day_2")
    relay.flush()
    put(relay, "queue.day_2", 0, 2)
    assert numbers(relay, kafka) == [1, 2]

    relay.pause()
    put(relay, "queue.events", 3, 1)
    for day in (4, 5):
        partitioned.sql(
            f"CREATE TABLE queue.day_{day} PARTITION OF queue.events FOR VALUES IN ({day})"
        )
        put(relay, "queue.events", day, day)
    partitioned.sql(
        """DROP TABLE queue.day_1, queue.day_4;
           ALTER TABLE queue.events DETACH PARTITION queue.day_5"""
    )
    relay.resume()
    assert numbers(relay, kafka) == [1, 2, 3]
    letters = relay.dead_letters()
    assert [letter["source"] for letter in letters] == ["queue.day_4", "queue.day_5"]
    assert "may not have been a partition of queue.events" in letters[0]["error"]
    relay.sql("SELECT pglsn_kafka.retry_dead_letters()")
    assert numbers(relay, kafka) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("options", ["", "WITH (publish_via_partition_root)"])
def test_an_outbox_that_is_replaced_by_a_partitioned_one(options, source, make_host, kafka):
    source.sql("CREATE TABLE queue.day_2 (day int, topic text, payload json)")
    publish(source, f"FOR TABLE queue.events, queue.day_2 {options}")
    relay = make_host(source).create()
    put(relay, "queue.day_2", 0, 2)
    relay.flush()
    source.sql(
        f"""DROP TABLE queue.events;
            CREATE TABLE queue.events (LIKE queue.day_2) PARTITION BY LIST (day);
            CREATE TABLE queue.day_1 PARTITION OF queue.events FOR VALUES IN (1);
            ALTER TABLE queue.events ATTACH PARTITION queue.day_2 FOR VALUES IN (2);
            ALTER PUBLICATION {SLOT} ADD TABLE queue.events;
            INSERT INTO queue.events VALUES (2, '{relay.topic}', '2'), (1, '{relay.topic}', '1')"""
    )
    assert values(kafka.consume(relay.topic, 2)) == [b"2", b"1"]
    assert numbers(relay, kafka) == [2, 1]


def test_a_misspelt_name_in_place_of_a_relayed_one_discards_nothing(remote, kafka):
    remote.pause()
    put(remote, "queue.events", 1)
    remote.set(tables="queue.evnets")
    remote.resume(wait=False)
    remote.wait_state("blocked", "queue.evnets does not exist, and queue.events is no longer")
    remote.set(tables="queue.events")
    assert numbers(remote, kafka) == [1]


@pytest.mark.slow
def test_a_blocked_relay_does_not_repeat_what_is_queued(remote, kafka):
    put(remote, "queue.events", 1)
    remote.flush()  # or the relay that fails may have this row in flight, and it comes again
    remote.pause()
    remote.sql("SELECT pglsn_kafka.backfill('queue.events')")
    remote.source.sql("ALTER TABLE queue.events RENAME payload TO body")
    remote.source.sql("INSERT INTO queue.events (topic, body) VALUES (%s, '2')", [remote.topic])
    remote.resume(wait=False)
    remote.wait_state("blocked")
    restarts = remote.stats()["restarts"]
    wait_until(lambda: not remote.try_flush(0.3) and remote.stats()["restarts"] > restarts + 3)
    remote.sql("SELECT pglsn_kafka.add_remote_route('queue.events', payload_column => 'body')")
    assert sorted(numbers(remote, kafka)) == [1, 1, 2]


def test_a_partition_that_an_older_transaction_detached(partitioned, make_host, kafka):
    publish(partitioned, "FOR ALL TABLES")
    relay = make_host(partitioned).create()
    relay.pause()
    partitioned.sql("CREATE TABLE queue.day_2 PARTITION OF queue.events FOR VALUES IN (2)")
    with partitioned.connect(autocommit=False) as job:
        job.execute("SELECT pg_current_xact_id()")
        put(relay, "queue.events", 2, 2)
        job.execute("ALTER TABLE queue.events DETACH PARTITION queue.day_2")
        job.commit()
    relay.resume()
    relay.flush()
    assert [letter["source"] for letter in relay.dead_letters()] == ["queue.day_2"]


@pytest.mark.both_decoders
def test_wal2json_gives_a_partition_in_any_schema(partitioned, make_host, kafka):
    relay = make_host(partitioned, WAL2JSON).create()
    make = (
        "CREATE SCHEMA s{0}; CREATE TABLE s{0}.day PARTITION OF queue.events FOR VALUES IN ({0});"
    )
    partitioned.sql(make.format(2))
    relay.flush()
    put(relay, "queue.events", 1, 2)
    assert numbers(relay, kafka) == [1]
    partitioned.sql(make.format(3) + f"INSERT INTO queue.events VALUES (3, '{relay.topic}', '2')")
    assert numbers(relay, kafka) == [1, 2]


def test_tables_that_cannot_be_relayed_are_named(remote):
    remote.as_owner(
        """CREATE UNLOGGED TABLE queue.quick (topic text, payload text);
           CREATE VIEW queue.seen AS TABLE queue.events"""
    )
    remote.set(tables="queue.events, queue.quick, queue.nope")
    remote.flush()
    warnings = findings(remote, "tables", "warning")
    assert "queue.quick SET LOGGED" in warnings
    assert "queue.nope does not exist on the remote server" in warnings
    remote.set(tables="queue.seen")
    remote.wait_state("blocked", "queue.seen is a view")
    assert "queue.seen is a view" in problems(remote)
