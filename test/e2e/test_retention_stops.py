"""Retention stops wherever a row may not have been an event, until it is set again."""

import pytest
from observe import findings, lsn, notices, wal_position
from retaining import (
    UNSENT,
    catch_up,
    outbox,
    payloads,
    retain,
    status,
    wait_payloads,
    wait_reason,
    workers,
)

from harness import Relay, wait_until
from harness.standby import wait_slot_synced

LISTED = "PARTITION BY LIST (payload)"
ROW = "INSERT INTO {0} VALUES ('unsent');"
# For each table: how it is made, what is then done to it, and what retention says of that.
CHANGES = {
    "unlogged": (
        outbox("unlogged"),
        f"ALTER TABLE {{0}} SET UNLOGGED; {ROW} ALTER TABLE {{0}} SET LOGGED",
        "public.unlogged was unlogged",
    ),
    "partly": (
        outbox("partly", rest=LISTED),
        f"CREATE UNLOGGED TABLE u PARTITION OF {{0}} DEFAULT; {ROW} ALTER TABLE u SET LOGGED",
        "public.u was unlogged",
    ),
    "attached": (
        outbox("attached", rest=LISTED) + "CREATE TABLE a AS SELECT 'unsent' AS payload;",
        "ALTER TABLE {0} ATTACH PARTITION a DEFAULT",
        "public.a was attached with rows",
    ),
    "inserted": (
        outbox("inserted"),
        f"""DELETE FROM pglsn_kafka.retention WHERE source = '{{0}}'::regclass;
            INSERT INTO pglsn_kafka.retention VALUES ('{{0}}', '0'); {ROW}""",
        "restored or inserted",
    ),
}


@pytest.mark.slow
def test_ddl_stops_it(relay):
    for table, (creation, change, reason) in CHANGES.items():
        relay.sql(creation)
        retain(relay, table)
        said = notices(relay, change.format(table))
        assert reason in status(relay, table)["reason"]
        finding = findings(relay, "retention", "warning")
        assert reason in finding
        # In the other order, whoever follows the hint deletes the rows that were not sent.
        assert finding.index("backfill()") < finding.index("set_retention()")
        assert reason in said or table == "inserted"
    for table, change in {"retyped": "ALTER at TYPE timestamp", "cut": "DROP at"}.items():
        relay.sql(outbox(table, "at timestamptz DEFAULT '2001-01-01'"))
        retain(relay, table, "1 day", "at")
        assert "time_column" in notices(relay, f"ALTER TABLE {table} {change}; {ROW.format(table)}")
    relay.sql(f"""
        {outbox("elder")} CREATE TABLE heir () INHERITS (elder); {ROW.format("heir")}
        {outbox("grown", rest=LISTED)} CREATE TABLE empty (payload text);
        CREATE FOREIGN DATA WRAPPER nowhere; CREATE SERVER far FOREIGN DATA WRAPPER nowhere;
        CREATE FOREIGN TABLE abroad PARTITION OF grown FOR VALUES IN ('far') SERVER far""")
    for table, other in {"elder": "heir", "grown": "abroad"}.items():
        said = notices(relay, f"SELECT pglsn_kafka.set_retention('{table}', '0')")
        assert f"leaves table public.{other} alone" in said
    relay.sql("ALTER TABLE grown ATTACH PARTITION empty DEFAULT; INSERT INTO grown VALUES ('sent')")

    catch_up(relay, "elder", "grown")
    assert payloads(relay, "empty") == []
    for table in (*CHANGES, "retyped", "cut", "heir"):
        assert payloads(relay, table) == ["unsent"], table
    stopped = 'retention_state{database="shop",table="public.attached",state="stopped"} 1'
    assert stopped in relay.value("SELECT pglsn_kafka.metrics()")

    assert retain(relay, "attached") == 1
    wait_payloads(relay, [], "attached")
    relay.sql("DROP TABLE attached")
    assert relay.value("SELECT count(*) FROM pglsn_kafka.retention") == len(CHANGES) + 3


def test_ddl_that_nothing_followed_holds_it(relay):
    relay.sql(CHANGES["attached"][0])
    retain(relay, "attached")
    relay.sql("""ALTER EVENT TRIGGER pglsn_kafka_ddl_end DISABLE;
                 ALTER TABLE attached ATTACH PARTITION a DEFAULT""")

    def has_noticed():
        reason = status(relay, "attached")["reason"] or ""
        return any(text in reason for text in ("unnoticed", "attached with rows", "is blocked"))

    wait_until(has_noticed, 60, lambda: str(status(relay, "attached")))
    assert payloads(relay, "attached") == ["unsent"]


def test_a_row_that_no_route_takes_stops_it(relay, topic):
    drop = "SELECT pglsn_kafka.drop_route('{0}');"
    add = "SELECT pglsn_kafka.add_route('{0}', 'retained');"
    stopping = {
        "briefly": drop + ROW + add,
        "captured": f"{drop} SELECT pglsn_kafka.capture('{{0}}', '{topic}'); {ROW}",
        "split": f"{drop} CREATE TABLE elsewhere.late PARTITION OF {{0}} DEFAULT; {ROW}",
        "renamed": f"{drop} ALTER TABLE {{0}} RENAME TO r; {ROW.format('r')}"
        "ALTER TABLE r RENAME TO {0}",
    }
    harmless = {
        "idle": drop,
        "suppressed": f"{drop} SELECT pglsn_kafka.suppress(); {ROW}",
        "undone": f"{drop} SAVEPOINT s; {ROW} ROLLBACK TO s; {add} {ROW}",
        "counted": f"{drop} {ROW} {add} SELECT pglsn_kafka.set_retention('{{0}}', '0')",
    }
    relay.sql("CREATE SCHEMA elsewhere")
    for table, change in (stopping | harmless).items():
        relay.sql(outbox(table, "PRIMARY KEY (payload)", LISTED if table == "split" else ""))
        retain(relay, table)
        relay.sql(f"BEGIN; {change.format(table)}; COMMIT")

    catch_up(relay, *harmless)
    for table in harmless:
        assert (status(relay, table)["state"], payloads(relay, table)) == ("running", [])
    for table in stopping:
        assert UNSENT in status(relay, table)["reason"]
        assert payloads(relay, table) == ["unsent"]
    assert UNSENT in findings(relay, "retention", "warning")


def test_a_table_that_left_the_list_for_a_while(relay):
    relay.sql("""CREATE TABLE queue.later (LIKE queue.events INCLUDING ALL);
                 CREATE TABLE queue.routed (LIKE queue.events INCLUDING ALL)""")
    insert = "INSERT INTO {} (topic, payload) VALUES ('retained', '1')".format
    relay.set(tables="queue.*")
    retain(relay)
    retain(relay, "queue.routed")
    relay.flush()
    relay.pause()
    relay.sql(insert("queue.routed"))
    relay.sql("SELECT pglsn_kafka.add_route('queue.routed')")
    with relay.connect(autocommit=False) as slow:
        slow.execute("SELECT pglsn_kafka.set_retention('queue.later', '0')")
        relay.set(tables="", enabled=True)
        relay.insert("1")
        relay.sql(insert("queue.later"))
        relay.flush()
        relay.set(tables="queue.*")
        relay.flush()

    for table in ("queue.events", "queue.later", "queue.routed"):
        wait_reason(relay, "stopped", UNSENT, table)
        assert payloads(relay, table) == ["1"]

    # The running relay has yet to read this list, and the term has yet to commit.
    relay.sql("CREATE TABLE unread (LIKE queue.events INCLUDING ALL)")
    relay.flush()
    relay.sql("ALTER DATABASE shop SET pglsn_kafka.tables = 'unread'")
    with relay.connect(autocommit=False) as slow:
        slow.execute("SELECT pglsn_kafka.set_retention('unread', '0')")
        relay.sql(insert("unread"))
        end = lsn(wal_position(relay.server))
        wait_until(lambda: lsn(relay.stats()["confirmed_lsn"]) >= end, 60, "the row to be passed")
    assert UNSENT in status(relay, "unread")["reason"]


@pytest.mark.settings({"pglsn_kafka.on_error": "stop"})
def test_it_waits_for_the_relay_and_stops_at_each_gap(relay):
    retain(relay)
    relay.insert("1", "not a topic")
    wait_reason(relay, "waiting", "the relay is blocked")
    relay.pause()
    wait_reason(relay, "waiting", "the relay is paused")
    wait_until(lambda: not workers(relay), 30, "the worker to exit")

    relay.set(start_lsn=wal_position(relay.server), enabled=True)
    wait_reason(relay, "stopped", "start_lsn")

    for call in ("reset_slot()", "drop_slot()"):
        with relay.connect(autocommit=False) as slow:
            slow.execute("SELECT pglsn_kafka.set_retention('queue.events', '0')")
            relay.sql(f"SELECT pglsn_kafka.{call}")
        assert f"{call} was called" in status(relay)["reason"]
    assert payloads(relay) == ["1"]

    relay.sql("SELECT pglsn_kafka.reset_slot()")
    assert retain(relay) == 1
    wait_payloads(relay, [])


@pytest.mark.min_pg(17)
def test_a_promotion_stops_it(relay):
    standby = relay.server.make_standby()
    retain(relay)
    wait_slot_synced(relay.server, standby, relay.stats()["slot"])
    standby.wait_replay(relay.server)
    promoted = Relay(standby)
    assert status(promoted)["state"] == "waiting"
    relay.server.stop()

    standby.promote()

    wait_reason(promoted, "stopped", "promoted")


@pytest.mark.wal2json
def test_an_unnoticed_rename_hides_no_row(relay):
    relay.sql(outbox("before"))
    retain(relay, "before")
    relay.sql("SELECT pglsn_kafka.drop_route('before')")
    relay.flush()
    relay.sql(f"""ALTER EVENT TRIGGER pglsn_kafka_ddl_end DISABLE;
                  ALTER TABLE before RENAME TO after; {ROW.format("after")}""")

    relay.wait_state("blocked", "unnoticed")
    assert payloads(relay, "after") == ["unsent"]


def test_a_term_of_the_last_release_answers_for_the_whole_backlog(relay):
    relay.sql(outbox("steady") + outbox("unrouted"))
    relay.pause()
    retain(relay, "steady")
    retain(relay, "unrouted")
    relay.sql(f"""
        UPDATE pglsn_kafka.retention_state SET since_lsn = NULL, since_xid = NULL;
        SELECT pglsn_kafka.drop_route('unrouted'); {ROW.format("unrouted")}
        SELECT pglsn_kafka.add_route('unrouted', 'retained'); INSERT INTO steady VALUES ('sent')""")
    relay.resume()

    wait_payloads(relay, [], "steady")
    assert UNSENT in status(relay, "unrouted")["reason"]
    assert payloads(relay, "unrouted") == ["unsent"]
