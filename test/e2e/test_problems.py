"""Problems are told apart by their codes and their tables, whatever words they happen to hold."""

from observe import findings, notices

from harness.command import Command, listener_variables
from harness.remote import ROLE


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
