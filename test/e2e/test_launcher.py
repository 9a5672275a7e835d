"""The launcher's own start."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from harness import wait_until
from harness.process import children


def launcher_of(server):
    """By its title, since a process is in pg_stat_activity only once it has connected."""
    for pid in children(server.pid):
        with suppress(OSError):
            if b"pglsn_kafka launcher" in Path(f"/proc/{pid}/cmdline").read_bytes():
                return pid
    return None


@pytest.mark.slow
def test_a_reload_reaches_a_launcher_that_is_just_starting(relay):
    server = relay.server
    with relay.connect() as session:

        def reload(*changes):
            for change in changes:
                session.execute(f"ALTER SYSTEM {change}")
            session.execute("SELECT pg_reload_conf()")

        def databases():
            return session.execute("SELECT database FROM pglsn_kafka.stats").fetchall()

        # The next launcher pauses before it heeds signals.
        reload("SET post_auth_delay = 1")
        first = launcher_of(server)
        os.kill(first, signal.SIGTERM)
        wait_until(lambda: launcher_of(server) not in (None, first), 30, "the next launcher")
        reload("RESET post_auth_delay", "SET pglsn_kafka.databases = 'shop, later'")

        wait_until(lambda: ("later",) in databases(), 10, "the database that was added")
