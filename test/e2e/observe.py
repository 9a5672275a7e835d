"""What a user sees of the extension: records, notices, errors and log lines."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psycopg
import pytest

from harness import wait_until
from harness.process import children

# Every secret of the tests has the first. The last two begin a JWT and a token of MSK's.
SECRET_MARKS = ("s3cret", "PRIVATE KEY", "eyJhbGci", "aHR0cHM6Ly9rYWZr")
PLUGINS = {"wal2json": "wal2json", "native": "pglsn_kafka"}
# With this option a topic stays missing until the test creates it, on any broker.
NO_AUTO_CREATE = {"pglsn_kafka.kafka_options": "allow.auto.create.topics=false"}
# The two launchers and one relay. With this, either decoder is read through a walsender.
NO_SPARE_WORKER = {"max_worker_processes": 3}


def delivered(relay, kafka, topic=None, timeout=30):
    """Every record of a topic once the relay has caught up."""
    relay.flush(timeout)
    return kafka.read_all(topic or relay.topic)


def values(records):
    return [record.value for record in records]


def values_in(kafka, topic):
    """What a read_committed consumer finds in a topic now."""
    return values(kafka.read_all(topic))


def own_headers(record):
    """The headers after pglsn-id, which comes first."""
    assert record.header_list[0][0] == "pglsn-id"
    return record.header_list[1:]


def first_deliveries(records):
    """Drop the repeats, each of which must equal the record that first had its id."""
    first = {}
    for record in records:
        original = first.setdefault(record.id, record)
        assert (record.key, record.value) == (original.key, original.value)
    return list(first.values())


def lsn(text):
    high, low = text.split("/")
    return int(high, 16) << 32 | int(low, 16)


def wal_position(server):
    return server.value("SELECT pg_current_wal_insert_lsn()", database="postgres")


def _full_text(diagnostic):
    parts = diagnostic.message_primary, diagnostic.message_detail, diagnostic.message_hint
    return f"{diagnostic.severity_nonlocalized}: {' '.join(filter(None, parts))}"


def notices(target, statement, **options):
    """Run a statement on a server or a relay; return its notices and warnings, one a line."""
    seen = []
    with target.connect(**options) as connection:
        connection.add_notice_handler(lambda notice: seen.append(_full_text(notice)))
        connection.execute(statement)
    return "\n".join(seen)


@dataclass
class Refusal:
    sqlstate: str
    text: str  # message, detail and hint


def refusal(target, statement, params=None, **options):
    """Run a statement that must fail, with an error that was meant for users."""
    with pytest.raises(psycopg.Error) as caught:
        target.sql(statement, params, **options)
    assert caught.value.sqlstate not in (None, "XX000"), caught.value
    return Refusal(caught.value.sqlstate, _full_text(caught.value.diag))


def findings(relay, name, status):
    """The details and hints of check()'s rows with this name and status, one a line."""
    query = """SELECT concat_ws(' ', detail, hint) FROM pglsn_kafka.check()
               WHERE (name, status) = (%s, %s)"""
    found = "\n".join(text for (text,) in relay.sql(query, [name, status]))
    assert [each for each in SECRET_MARKS if each in found] == []
    return found


def assert_no_secret(relay, *others):
    visible = relay.server.log()
    if relay.server.running:
        visible += relay.value("SELECT pglsn_kafka.metrics()")
        for view in ("stats", "broker_stats", "dead_letters"):
            visible += str(relay.sql(f"TABLE pglsn_kafka.{view}"))
        visible += str(relay.sql("TABLE pg_settings")) + str(relay.sql("TABLE pg_stat_activity"))
        pid = relay.stats().get("pid")
        for sender in children(pid) if pid else []:
            for name in ("cmdline", "environ"):
                with suppress(OSError):
                    visible += Path(f"/proc/{sender}/{name}").read_text()
    assert [each for each in (*SECRET_MARKS, *others) if each in visible] == []


def log_lines(server, since):
    return len(server.log(since).splitlines())


def wait_stats(relay, condition, timeout=30):
    def matching():
        stats = relay.stats()
        return stats if stats and condition(stats) else None

    return wait_until(matching, timeout, lambda: f"a condition on the stats: {relay.stats()}")


def _memory_sizes(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return {name: int(size) for name, size in re.findall(r"(\w+):\s+(\d+) kB", status)}


def private_memory(pid):
    """With a relay's store of records, which only its sender shares."""
    stored = 0
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            if str(link.readlink()).startswith("/memfd:pglsn_kafka"):
                stored += link.stat().st_blocks * 512
    return _memory_sizes(pid)["RssAnon"] * 1024 + stored


def wait_for_lock(relay, session):
    query = "SELECT 1 FROM pg_locks WHERE pid = %s AND NOT granted"
    wait_until(lambda: relay.value(query, [session.info.backend_pid]), 30, "a lock to be awaited")


@contextmanager
def held_up(relay, statement):
    """Run a statement that waits for a lock, which the block must release."""
    with relay.connect() as session, ThreadPoolExecutor() as pool:
        running = pool.submit(session.execute, statement)
        try:
            wait_for_lock(relay, session)
            yield
            running.result()
        finally:
            session.cancel()


def peak_private_memory(pid):
    """A process's peak resident bytes, less the libraries and shared memory that it has mapped."""
    sizes = _memory_sizes(pid)
    return (sizes["VmHWM"] - sizes["RssFile"] - sizes["RssShmem"]) * 1024


def restricts_plugins(server):
    return bool(server.sql("SELECT 1 FROM pg_settings WHERE name = 'output_plugin_libraries'"))


def allow_plugins(server):
    """Let any session use either decoder's plugin, as older minor releases do anyway."""
    if restricts_plugins(server):
        server.set(output_plugin_libraries=["test_decoding", *PLUGINS.values()])


def create_slot(server, name):
    """Make a slot for the decoder under test, as another tool or a person would."""
    allow_plugins(server)
    plugin = PLUGINS[server.stage.installation.decoder]
    server.sql("SELECT pg_create_logical_replication_slot(%s, %s)", [name, plugin])


def slot_names(server):
    query = "SELECT slot_name FROM pg_replication_slots WHERE NOT temporary ORDER BY 1"
    return [name for (name,) in server.sql(query, database="postgres")]


def default_transactional_id(relay):
    return relay.value("SELECT transactional_id FROM pglsn_kafka.installation")
