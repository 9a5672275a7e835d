"""A relay's walsender can run further ahead of its client than another's."""

import fcntl
import sys
import termios

from observe import allow_plugins

from harness import wait_until


def bytes_ahead(server, application_name):
    """What a walsender has put into its Unix socket once that is full."""
    options = {"host": str(server.directory), "application_name": application_name}
    state = "SELECT lower(wait_event) FROM pg_stat_activity WHERE pid = %s"
    create = "SELECT pg_create_logical_replication_slot('{}', 'pglsn_kafka', true)"
    with server.connect(replication="database", **options) as connection:
        connection.execute(create.format(application_name))
        server.sql("INSERT INTO t SELECT 't', repeat('x', 1000) FROM generate_series(1, 4000)")
        start = f"START_REPLICATION SLOT {application_name} LOGICAL 0/0 (tables 'public.t')"
        connection.pgconn.send_query(start.encode())
        pid = connection.info.backend_pid
        wait_until(lambda: server.value(state, [pid]) == "walsenderwritedata", 30, "a full socket")
        waiting = fcntl.ioctl(connection.pgconn.socket, termios.FIONREAD, bytes(4))
        connection.close()
    return int.from_bytes(waiting, sys.byteorder)


def test_the_relays_walsender_has_a_larger_socket(relay):
    allow_plugins(relay.server)
    relay.server.sql("CREATE TABLE t (topic text, payload text)")

    assert bytes_ahead(relay.server, "pglsn_kafka") > 1.5 * bytes_ahead(relay.server, "another")
