"""Retention of a table that only views relay."""

import pytest
from observe import values
from retaining import UNSENT, payloads, retain, status, wait_payloads, wait_reason

ROUTE = "SELECT pglsn_kafka.add_route('{}')".format


@pytest.fixture
def log(relay, topic):
    select = f"AS SELECT '{topic}' AS topic, payload FROM log WHERE payload <> 'left out'"
    relay.sql(f"CREATE TABLE log (payload text); CREATE VIEW v {select}; CREATE VIEW w {select}")


@pytest.mark.parametrize("change", [ROUTE("v"), f"{ROUTE('w')}; DROP VIEW v"])
def test_a_view_leaves_the_list_during_a_backlog(relay, log, kafka, topic, change):
    relay.set(tables="v")
    retain(relay, "log")
    relay.sql("INSERT INTO log VALUES ('sent'), ('left out')")
    wait_payloads(relay, [], "log")
    assert values(kafka.read_all(topic)) == [b"sent"]

    relay.pause()
    relay.sql(f"INSERT INTO log VALUES ('never sent'); {change}")
    relay.set(tables="", enabled=True)

    wait_reason(relay, "stopped", UNSENT, "log")
    assert payloads(relay, "log") == ["never sent"]


def test_a_listed_table_gives_way_to_a_view_during_a_backlog(relay, log):
    relay.sql(ROUTE("v"))
    retain(relay)
    retain(relay, "log")
    relay.flush()
    relay.pause()
    relay.insert("1")
    relay.sql(f"CREATE VIEW e AS SELECT topic, payload FROM queue.events; {ROUTE('e')}")
    relay.sql("INSERT INTO log VALUES ('sent')")
    relay.set(tables="", enabled=True)

    wait_reason(relay, "stopped", UNSENT)
    wait_payloads(relay, [], "log")
    assert payloads(relay) == ["1"]


def test_a_list_that_no_relay_has_read(relay, log):
    relay.pause()
    relay.set(tables="queue.events, v")
    retain(relay, "log")
    relay.sql(f"INSERT INTO log VALUES ('never sent'); {ROUTE('w')}; DROP VIEW v")
    relay.set(tables="queue.events", enabled=True)

    wait_reason(relay, "stopped", UNSENT, "log")
    assert payloads(relay, "log") == ["never sent"]


def test_a_list_that_only_a_migration_has_counted_on(relay, log):
    relay.sql(ROUTE("w"))
    retain(relay, "log")
    relay.pause()
    relay.set(tables="queue.events, v")
    relay.sql("SELECT pglsn_kafka.drop_route('w')")
    relay.sql(f"INSERT INTO log VALUES ('never sent'); {ROUTE('w')}")
    relay.set(tables="queue.events", enabled=True)

    wait_reason(relay, "stopped", UNSENT, "log")
    assert payloads(relay, "log") == ["never sent"]


def test_a_list_that_changes_under_an_open_migration(relay, topic):
    create = f"CREATE VIEW v AS SELECT '{topic}' AS topic, id AS payload FROM queue.events"
    relay.sql(f"{create}; {ROUTE('v')}")
    retain(relay)
    relay.flush()
    with relay.connect(autocommit=False) as migration:
        migration.execute("DROP VIEW v")
        migration.execute("INSERT INTO queue.events (topic, payload) VALUES (%s, '1')", [topic])
        migration.execute(create)
        relay.set(tables="")
        relay.flush()

    relay.flush()
    assert UNSENT in (status(relay)["reason"] or "")
    assert payloads(relay) == ["1"]


def test_it_stops_only_at_a_row_that_no_view_reads(relay, log, topic):
    turn = f"CREATE OR REPLACE VIEW v AS SELECT '{topic}' AS topic, payload FROM {{}}".format
    relay.sql(f"CREATE TABLE other (LIKE log); {ROUTE('v')}; {ROUTE('w')}")
    retain(relay, "log")
    relay.sql(f"{turn('other')}; DROP VIEW w")
    relay.sql(f"{turn('log')}; INSERT INTO log VALUES ('sent')")
    wait_payloads(relay, [], "log")

    relay.sql(f"{turn('other')}; INSERT INTO log VALUES ('never sent'); {turn('log')}")
    wait_reason(relay, "stopped", UNSENT, "log")
    assert payloads(relay, "log") == ["never sent"]


@pytest.mark.unsanitized
@pytest.mark.slow
def test_a_row_that_its_dead_letter_cannot_hold_stays(relay, topic):
    relay.sql(f"""
        CREATE TABLE log (n int, payload text);
        CREATE VIEW v AS SELECT '{topic}' AS topic, 1 / n || left(payload, 1) AS payload FROM log;
        {ROUTE("v")}""")
    retain(relay, "log")
    relay.sql("INSERT INTO log VALUES (0, repeat('x', 151000000))")

    wait_reason(relay, "stopped", "too large for its dead letter", "log")
    assert "too large to keep whole" in relay.dead_letters()[0]["error"]
    assert relay.value("SELECT count(*) FROM log") == 1
