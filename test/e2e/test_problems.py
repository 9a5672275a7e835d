"""Problems are told apart by their codes and their tables, whatever words they happen to hold."""

import pytest
from observe import delivered, findings, notices, values
from remoting import SLOT
from test_slot import drop, invalidate

from harness.command import Command, listener_variables
from harness.remote import ROLE
from manual import blocks_of

PAGE = "docs/troubleshooting.md"


def test_a_route_is_not_given_the_warnings_of_a_table_with_a_longer_name(source, make_host):
    source.sql(f"""
        CREATE TABLE queue.event (topic text, payload json);
        ALTER TABLE queue.event OWNER TO {ROLE};
        ALTER TABLE queue.events ADD "Key" text""")
    relay = make_host(source, {"pglsn_kafka.tables": "queue.event, queue.events"}).create()

    assert notices(relay, "SELECT pglsn_kafka.add_remote_route('queue.event')") == ""
    source.sql("ALTER TABLE queue.event ADD stamp oid")
    route = "SELECT pglsn_kafka.add_remote_route('queue.event', payload_column => 'stamp')"
    assert '"stamp" of table queue.event has type oid' in notices(relay, route)


def test_only_a_hint_that_is_for_the_remote_server_says_so(source, make_host):
    relay = make_host(source, {"pglsn_kafka.tables": "queue.*"}).create(wait=False)
    assert relay.wait_state("blocked")["last_error_code"] == "PUBLICATION_FORBIDDEN"

    assert findings(relay, "slot", "warning").endswith("the relay then makes it.")
    assert findings(relay, "retained_wal", "warning").endswith(" -- on the remote server")


def test_the_command_exits_though_an_error_quotes_the_name_of_a_call(stage, source, kafka):
    variables = listener_variables(source, kafka.bootstrap, "pg_listener")
    command = Command.of(stage, {**variables, "PGLSN_KAFKA_OPTIONS_FILE": "/nowhere/my_slot()"})
    command.variables["PGLSN_STATE_DIR"] = command.directory / "state"
    try:
        assert command.start(wait=False).wait() == 1
        assert "/nowhere/my_slot()" in command.log()
    finally:
        command.destroy()


def follow_the_manual_after_a_gap(relay, kafka, harm, code):
    before = relay.emit(1)
    relay.flush()
    relay.pause()
    since = relay.value("SELECT localtimestamp::text")
    missed = relay.emit(2)
    harm(relay)
    relay.resume(wait=False)
    relay.wait_state("blocked")
    assert f"{code}: " in relay.server.psql(blocks_of(PAGE, "concat_ws(")[0]).stdout

    *steps, proof = blocks_of(PAGE, "## After a gap", {"2026-01-01 09:00": since})
    for step in steps:
        relay.server.psql(step)

    assert relay.server.psql(proof, "-At").stdout == "t\n"
    assert values(delivered(relay, kafka)) == before + missed


@pytest.mark.parametrize(
    ("harm", "code"), [(drop, "SLOT_MISSING"), (invalidate, "SLOT_INVALIDATED")]
)
def test_the_manual_recovers_from_a_lost_slot(relay, kafka, harm, code):
    follow_the_manual_after_a_gap(relay, kafka, harm, code)


@pytest.mark.slow
def test_the_manual_recovers_from_a_lost_remote_slot(remote, kafka):
    def drop_there(relay):
        relay.source.sql("SELECT pg_drop_replication_slot(%s)", [SLOT])

    follow_the_manual_after_a_gap(remote, kafka, drop_there, "SLOT_MISSING")
