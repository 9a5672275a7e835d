"""The contenders. Each is started on a new server, and streams from queue.events."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from harness import Postgres, Relay, relay_settings, wait_until
from harness.command import Command, listener_variables
from harness.debezium import router_options
from harness.process import children, spawn
from harness.registry import Registry
from harness.relay import OUTBOX_DDL
from harness.remote import RemoteRelay

from . import release
from .broker import END_TOPIC
from .lab import Lab, socket_conninfo
from .programs import program
from .tuning import debezium_tuning

LABELS = {
    "native": "pglsn_kafka, native",
    "exactly-once": "pglsn_kafka, native, exactly once",
    "wal2json": "pglsn_kafka, wal2json",
    "view": "pglsn_kafka, native, through a view",
    "avro": "pglsn_kafka, native, as Avro",
    "placeholder": "pglsn_kafka, native, with placeholders",
    "remote": "pglsn_kafka, of a remote server",
    "remote-tcp": "pglsn_kafka, of a remote server, by TCP",
    "command": "the pglsn-kafka command",
    "debezium": "Debezium",
    "debezium-cache": "Debezium, with every row in its cache",
    "one-at-a-time": "one record at a time",
    "wal2json-ceiling": "wal2json ceiling",
    "pgoutput-ceiling": "pgoutput ceiling",
    "pgoutput-tcp-ceiling": "pgoutput ceiling, by TCP",
    "direct": "librdkafka alone",
}
RELAYS = ("native", "exactly-once", "wal2json")
DEBEZIUMS = ("debezium", "debezium-cache")
# Each of those as it was released. They run only if they are named, and are never published.
RELEASED = {name: f"{name}-{release.VERSION}" for name in RELAYS}
LABELS |= {old: f"{LABELS[name]}, {release.VERSION}" for name, old in RELEASED.items()}
NEED_WAL2JSON = ("wal2json", RELEASED["wal2json"], "one-at-a-time", "wal2json-ceiling")
AVRO_FIELDS = ("n", *(f"f{number:05}" for number in range(6)), "end")  # of 200 bytes of JSON
MAX_BUFFER_MB = 64
MEMORY_LIMIT_MB = MAX_BUFFER_MB + 32

# Writing is quicker without compression, and with a cast that does not parse the JSON.
_OUTBOX = f"""{OUTBOX_DDL}
ALTER TABLE queue.events ADD COLUMN key text, ALTER COLUMN payload SET STORAGE EXTERNAL;
CREATE CAST (varchar AS json) WITHOUT FUNCTION;
CREATE TABLE tails (number int PRIMARY KEY, characters text);
ALTER TABLE tails ALTER characters SET STORAGE PLAIN;
CREATE TABLE other (id int, note text);
CREATE TABLE facts (
    id bigserial PRIMARY KEY, added_at timestamp NOT NULL DEFAULT clock_timestamp(),
    topic text, key text, n text, first text, second text, last text);
"""
VIEW = """
CREATE VIEW built AS
SELECT topic, key,
       jsonb_build_object('n', n, 'f00000', first, 'f00001', second, 'end', last) AS payload
FROM facts;
SELECT pglsn_kafka.add_route('built');
"""
_READER_OPTIONS = {
    "wal2json": """"format-version" '2', "include-types" '0', "actions" 'insert',
                   "add-tables" 'queue.events'""",
    "pgoutput": """proto_version '1', publication_names 'bench', "binary" 'true'""",
}
_session_numbers = itertools.count(1)


@dataclass(frozen=True)
class Session:
    """A contender that is streaming."""

    server: Postgres
    pids: tuple[int, ...]  # its own processes: for a relay, its sender and the launcher too
    reader: int  # the decoder or walsender that reads its slot
    check: Callable[[], None]  # raises if the contender has failed
    tally: Path | None = None  # where a reader that discards reports, as Kafka gets nothing
    transactional: Relay | None = None  # the relay, if its records count only once committed
    whole_server: tuple[int, ...] = ()  # of pids, those of a server of its own, postmaster first


def kafka_options(lab: Lab) -> str:
    properties = {"compression.codec": "none", **lab.producer_properties}
    return " ".join([*map("=".join, properties.items()), lab.options.kafka_options])


def _conninfo(name: str, server: Postgres, **options: str) -> str:
    return server.conninfo(**options) if "-tcp" in name else socket_conninfo(server, **options)


@contextmanager
def start(
    lab: Lab, name: str, partitions: int = 12, size: int = 200, low_latency: bool = False
) -> Iterator[Session]:
    if name == "view":
        contender = _relay(lab, "native", VIEW)
    elif name == "avro":
        contender = _relay_of_avro(lab)
    elif name in (*RELAYS, *RELEASED.values()):
        contender = _relay(lab, name)
    elif name in ("remote", "remote-tcp"):
        contender = _remote(lab, name)
    elif name == "command":
        contender = _command(lab)
    elif name == "debezium":
        contender = _debezium(lab, debezium_tuning(partitions, size, low_latency))
    else:
        contender = _reader(lab, name)
    with contender as session:
        yield session
        session.check()


@contextmanager
def start_relay(lab: Lab, name: str, **more_settings: object) -> Iterator[Relay]:
    stage = lab.stage if name in RELAYS else lab.release_stage
    settings = relay_settings(
        stage,
        lab.bootstrap,
        decoder="wal2json" if name in NEED_WAL2JSON else "native",
        delivery="exactly_once" if name.startswith("exactly-once") else "at_least_once",
        transactional_id=f"bench-{next(_session_numbers)}",
        max_buffer=f"{MAX_BUFFER_MB}MB",
        kafka_options=kafka_options(lab),
        **more_settings,
    )
    with lab.server(settings, stage) as server:
        server.sql(_OUTBOX)
        server.sql("CREATE EXTENSION pglsn_kafka")
        relay = Relay(server)
        relay.wait_state("streaming", timeout=120)
        yield relay


def relay_session(relay: Relay, source: Postgres | None = None) -> Session:
    """The relay's processes as they are now. Its check fails if one is replaced."""
    server, pid = relay.server, relay.stats()["pid"]
    pids = (pid, relay.sender_pid())
    exactly_once = relay.value("SHOW pglsn_kafka.delivery") == "exactly_once"

    def check() -> None:
        stats = relay.stats()
        replaced = (stats["pid"], *children(pid)) != pids
        if stats["state"] == "blocked" or replaced or stats["dead_letters"]:
            raise RuntimeError(f"the relay failed: {stats}\n{server.log()[-4000:]}")

    transactional = relay if exactly_once else None
    launcher = server.value(
        "SELECT pid FROM pg_stat_activity WHERE backend_type = 'pglsn_kafka launcher'"
    )
    read = source or server
    return Session(read, (*pids, launcher), slot_reader(read), check, transactional=transactional)


@contextmanager
def _relay(lab: Lab, name: str, statements: str | None = None) -> Iterator[Session]:
    with start_relay(lab, name) as relay:
        if statements:
            relay.sql(statements)
            relay.flush()
        yield relay_session(relay)


@contextmanager
def _relay_of_avro(lab: Lab) -> Iterator[Session]:
    with Registry() as registry, start_relay(lab, "native", schema_registry=registry.url) as relay:
        fields = [{"name": name, "type": "string"} for name in AVRO_FIELDS]
        registry.register("bench.0-value", {"type": "record", "name": "Event", "fields": fields})
        registry.register(f"{END_TOPIC}-value", "int")
        relay.sql("SELECT pglsn_kafka.set_format('queue.events', 'avro')")
        relay.flush()
        yield relay_session(relay)


@contextmanager
def _remote(lab: Lab, name: str) -> Iterator[Session]:
    with lab.server() as source:
        source.sql(_OUTBOX)
        settings = relay_settings(
            lab.stage,
            lab.bootstrap,
            remote=_conninfo(name, source),
            decoder="pgoutput",
            max_buffer=f"{MAX_BUFFER_MB}MB",
            kafka_options=kafka_options(lab),
        )
        with lab.server(settings) as host:
            relay = RemoteRelay(host, source).create()
            session = relay_session(relay, source=source)
            yield replace(session, pids=(*session.pids, _watcher(source)))


def _watcher(source: Postgres) -> int:
    """The server's process for a remote relay's second connection."""
    query = """SELECT pid FROM pg_stat_activity
               WHERE application_name = 'pglsn_kafka' AND backend_type = 'client backend'"""
    return int(source.value(query))


@contextmanager
def _command(lab: Lab) -> Iterator[Session]:
    """With a state folder, as it is meant to run, and with all the processes of its server."""
    with lab.server() as source, ExitStack() as cleanup:
        source.sql(_OUTBOX)
        variables = {
            **listener_variables(source, lab.bootstrap, "bench"),
            "PGLSN_DB_HOST": source.directory,
            "PGLSN_DB_USER": "postgres",
            "PGLSN_KAFKA_OPTIONS": kafka_options(lab),
        }
        command = Command.of(lab.stage, variables)
        command.variables["PGLSN_STATE_DIR"] = command.directory / "state"
        cleanup.callback(command.destroy)
        command.start()
        wait_until(lambda: b"[local]" not in b"".join(map(_title, command.pids())))
        pids = [pid for pid in command.pids() if b"autovacuum worker" not in _title(pid)]

        def check() -> None:
            if not set(pids) <= set(command.pids()):
                raise RuntimeError(f"the command failed:\n{command.log()}")

        yield Session(
            source,
            (*pids, _watcher(source)),
            slot_reader(source),
            check,
            whole_server=tuple(pids[1:]),
        )
        command.stop()


def _title(pid: int) -> bytes:
    with suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_bytes()
    return b""


@contextmanager
def _debezium(lab: Lab, tuning: dict[str, object]) -> Iterator[Session]:
    name = f"bench_{next(_session_numbers)}"
    routing = {
        "route.by.field": "topic",
        "route.topic.replacement": "${routedByValue}",
        "table.field.event.key": "key",
    }
    settings = {
        **tuning,
        **router_options(routing),
        "producer.override.bootstrap.servers": lab.bootstrap,
        **lab.options.debezium_options,
    }
    worker = lab.debezium
    with lab.server() as server:
        server.sql(_OUTBOX)
        with worker.connector(name, server, "queue.events", settings):
            if server.value("SELECT client_port FROM pg_stat_replication") != -1:
                raise RuntimeError("Debezium does not use the Unix socket")
            yield Session(server, (worker.pid,), slot_reader(server), lambda: worker.check(name))


@contextmanager
def _reader(lab: Lab, name: str) -> Iterator[Session]:
    plugin = "wal2json" if name in NEED_WAL2JSON else "pgoutput"
    discards = name.endswith("-ceiling")
    with lab.server() as server:
        server.sql(_OUTBOX)
        server.sql("CREATE PUBLICATION bench FOR TABLE queue.events WITH (publish = 'insert')")
        if server.value("SELECT current_setting('output_plugin_libraries', true)") is not None:
            server.set(output_plugin_libraries=plugin)
        server.sql("SELECT pg_create_logical_replication_slot('bench', %s)", [plugin])
        output = server.directory / "reader.log"
        command: list[str | Path] = [
            program("reader"),
            _conninfo(name, server, replication="database"),
            f"START_REPLICATION SLOT bench LOGICAL 0/0 ({_READER_OPTIONS[plugin]})",
            END_TOPIC,
        ]
        reader = spawn(command if discards else [*command, lab.kafka.bootstrap], output)

        def check() -> None:
            if reader.poll() is not None:
                raise RuntimeError(f"the reader failed: {output.read_text()[-2000:]}")

        try:
            yield Session(
                server, (reader.pid,), slot_reader(server), check, output if discards else None
            )
        finally:
            reader.kill()
            reader.wait()


def slot_reader(server: Postgres) -> int:
    # That of the relay's temporary slot may not have exited yet.
    query = """SELECT active_pid FROM pg_replication_slots
               LEFT JOIN pg_stat_replication ON pid = active_pid
               WHERE NOT temporary AND coalesce(state, 'streaming') = 'streaming'"""
    return int(wait_until(lambda: server.value(query), 60, lambda: f"a reader:\n{server.log()}"))
