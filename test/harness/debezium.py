"""Debezium's PostgreSQL connector and outbox router, on a standalone Kafka Connect worker."""

import json
import shutil
import urllib.error
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .kafka_client import KafkaClient
from .maven import classpath, resolve_artifacts
from .paths import scratch_dir
from .ports import free_port, release_port
from .postgres import DATABASE, Postgres
from .process import Process, spawn
from .service import Service
from .wait import wait_until

DEBEZIUM_VERSION = "3.7.1.Final"
CONNECT_VERSION = "4.3.1"  # the one that this Debezium is built against
JDBC_SINK_VERSION = "3.3.1.Final"
STRING_CONVERTER = "org.apache.kafka.connect.storage.StringConverter"
JSON_CONVERTER = "org.apache.kafka.connect.json.JsonConverter"
BINARY_CONVERTER = "io.debezium.converters.BinaryDataConverter"
DEFAULT_SLOT = "debezium"

_HOST = "127.0.0.1"
_QUICK_START_JVM = ("-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")
_ARTIFACTS = {
    "connect": [
        f"org.apache.kafka:connect-runtime:{CONNECT_VERSION}",
        "org.slf4j:slf4j-simple:1.7.36",
    ],
    "debezium": [f"io.debezium:debezium-connector-postgres:{DEBEZIUM_VERSION}"],
    "junixsocket": [
        f"com.kohlschutter.junixsocket:junixsocket-{part}:2.10.1"
        for part in ("common", "native-common")
    ],
}
# Only what an outbox cannot do without: the default plugin is not part of PostgreSQL.
_OUTBOX_CONNECTOR = {
    "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
    "plugin.name": "pgoutput",
    "key.converter": STRING_CONVERTER,
    "value.converter": STRING_CONVERTER,
    "transforms": "outbox",
    "transforms.outbox.type": "io.debezium.transforms.outbox.EventRouter",
}


def _jars(name: str) -> Path:
    return resolve_artifacts(name, _ARTIFACTS[name])


def download() -> None:
    """Fetch now what a worker would fetch when it first starts."""
    for name in _ARTIFACTS:
        _jars(name)


def table_settings(*, schemas: bool = False) -> dict[str, object]:
    """Makes a connector one for ordinary tables, with JsonConverter."""
    return {
        "transforms": "",
        **{f"{part}.converter": JSON_CONVERTER for part in ("key", "value")},
        **{f"{part}.converter.schemas.enable": schemas for part in ("key", "value")},
    }


def router_options(options: Mapping[str, object]) -> dict[str, object]:
    """EventRouter options as settings of the connector."""
    return {f"transforms.outbox.{name}": value for name, value in options.items()}


class Debezium(Service):
    """A worker, which outlives its connectors. flush_interval_ms=None keeps Connect's default."""

    def __init__(
        self,
        kafka: KafkaClient,
        jvm_args: Sequence[str] = _QUICK_START_JVM,
        *,
        flush_interval_ms: int | None = 1000,
        unix_socket: bool = False,
        jdbc_sink: bool = False,
    ) -> None:
        self.kafka = kafka
        self.jvm_args = jvm_args
        self.flush_interval_ms = flush_interval_ms
        self.unix_socket = unix_socket  # to PostgreSQL, in place of TCP
        self.jdbc_sink = jdbc_sink
        self.directory = scratch_dir("debezium")
        self.log_path = self.directory / "connect.log"
        self.port = free_port()
        self._process: Process | None = None

    @property
    def pid(self) -> int:
        assert self._process, "the worker was never started"
        return self._process.pid

    def url(self, name: str) -> str:
        return f"http://{_HOST}:{self.port}/connectors/{name}"

    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def start(self) -> None:
        plugins = self.directory / "plugins"
        if self.unix_socket:
            shutil.copytree(_jars("junixsocket"), plugins / "debezium")
        shutil.copytree(_jars("debezium"), plugins / "debezium", dirs_exist_ok=True)
        if self.jdbc_sink:
            sink = [f"io.debezium:debezium-connector-jdbc:{JDBC_SINK_VERSION}"]
            # With a Jackson of its own, it would find the worker's modules and fail on them.
            others = shutil.ignore_patterns("jackson-*")
            jars = resolve_artifacts("jdbc-sink", sink)
            shutil.copytree(jars, plugins / "jdbc-sink", ignore=others)
        properties = {
            "bootstrap.servers": self.kafka.bootstrap,
            "listeners": f"http://{_HOST}:{self.port}",
            "rest.advertised.host.name": _HOST,
            "plugin.path": plugins,
            "plugin.discovery": "service_load",
            "key.converter": STRING_CONVERTER,
            "value.converter": STRING_CONVERTER,
            "offset.storage.file.filename": self.directory / "offsets",
        }
        if self.flush_interval_ms is not None:
            properties["offset.flush.interval.ms"] = self.flush_interval_ms
        path = self.directory / "worker.properties"
        path.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
        command = [
            "java",
            *self.jvm_args,
            "-XX:-UsePerfData",
            "-Djava.net.preferIPv4Stack=true",
            f"-Djava.io.tmpdir={self.directory}",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            *("-cp", classpath(_jars("connect"))),
            *("org.apache.kafka.connect.cli.ConnectStandalone", str(path)),
        ]
        self._process = spawn(command, self.log_path)
        wait_until(self._is_ready, 180, lambda: f"Kafka Connect:\n{self.log()[-4000:]}")

    def _is_ready(self) -> bool:
        assert self._process
        if self._process.poll() is not None:
            raise RuntimeError(f"Kafka Connect exited:\n{self.log()[-4000:]}")
        with suppress(OSError, RuntimeError):
            return bool(self._request("GET", "/health")["status"] == "healthy")
        return False

    def destroy(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
        shutil.rmtree(self.directory, ignore_errors=True)
        release_port(self.port)

    @contextmanager
    def connector(
        self,
        name: str,
        server: Postgres,
        table: str,
        settings: Mapping[str, object] | None = None,
        *,
        wait: bool = True,
    ) -> Iterator[None]:
        """Relay a table with the least work for Debezium, through a slot also called name."""
        least_work = {
            "table.include.list": table,
            "snapshot.mode": "no_data",
            "publication.autocreate.mode": "filtered",
            "publication.name": name,
            "slot.name": name,
            "database.sslmode": "disable",
        }
        with self.default_connector(name, server, {**least_work, **(settings or {})}, wait=wait):
            yield

    @contextmanager
    def default_connector(
        self, name: str, server: Postgres, settings: Mapping[str, object], *, wait: bool = True
    ) -> Iterator[None]:
        """An outbox router with Debezium's defaults, for the length of the block.

        The block begins once it streams, unless wait is false. Its slot and its publication stay
        behind.
        """
        config = {
            **_OUTBOX_CONNECTOR,
            "database.hostname": server.host,
            "database.port": server.port,
            "database.user": "postgres",
            "database.dbname": DATABASE,
            "topic.prefix": name,
            **settings,
        }
        if self.unix_socket:
            config["database.hostname"] = "localhost"  # the only name that this factory takes
            config["driver.socketFactory"] = "org.newsclub.net.unix.AFUNIXSocketFactory$FactoryArg"
            config["driver.socketFactoryArg"] = server.directory / f".s.PGSQL.{server.port}"
        texts = {key: str(value) for key, value in config.items()}
        slot = texts.get("slot.name", DEFAULT_SLOT)
        self._request("POST", "/connectors", {"name": name, "config": texts})
        try:
            if wait:
                self.wait_streaming(name, server, slot)
            yield
        finally:
            self._request("DELETE", f"/connectors/{name}")
        self.wait_released(server, slot)

    @contextmanager
    def sink(
        self, name: str, server: Postgres, database: str, settings: Mapping[str, object]
    ) -> Iterator[None]:
        """Debezium's JDBC sink, which keeps a table of that database equal to each topic."""
        config = {
            "connector.class": "io.debezium.connector.jdbc.JdbcSinkConnector",
            "connection.url": f"jdbc:postgresql://{server.host}:{server.port}/{database}",
            "connection.username": "postgres",
            "connection.password": "unused",
            "insert.mode": "upsert",
            "delete.enabled": True,
            "primary.key.mode": "record_key",
            **table_settings(schemas=True),
            **settings,
        }
        texts = {key: str(value) for key, value in config.items()}
        self._request("POST", "/connectors", {"name": name, "config": texts})
        try:
            yield
        finally:
            self._request("DELETE", f"/connectors/{name}")

    def wait_streaming(self, name: str, server: Postgres, slot: str = DEFAULT_SLOT) -> None:
        def is_streaming() -> bool:
            self.check(name)
            query = """SELECT r.state = 'streaming' FROM pg_replication_slots s
                       JOIN pg_stat_replication r ON r.pid = s.active_pid WHERE slot_name = %s"""
            return bool(server.value(query, [slot]))

        wait_until(is_streaming, 120, lambda: f"Debezium to stream:\n{self.log()[-4000:]}")

    def wait_released(self, server: Postgres, slot: str = DEFAULT_SLOT) -> None:
        active = "SELECT active FROM pg_replication_slots WHERE slot_name = %s"
        wait_until(lambda: not server.value(active, [slot]), 60, "Debezium to release its slot")

    def store_position(self, name: str, server: Postgres) -> None:
        """Connect does so once a minute. Until the first time, a restart takes another snapshot."""
        self._request("PUT", f"/connectors/{name}/stop")
        self.wait_released(server)
        self._request("PUT", f"/connectors/{name}/resume")
        self.wait_streaming(name, server)

    def check(self, name: str) -> None:
        """Raise the reason if a connector has failed."""
        status = self._request("GET", f"/connectors/{name}/status")
        for part in (status["connector"], *status["tasks"]):
            if part["state"] == "FAILED":
                raise RuntimeError(f"Debezium's connector {name} failed:\n{part.get('trace')}")

    def _request(self, method: str, path: str, body: object = None) -> Any:
        request = urllib.request.Request(
            f"http://{_HOST}:{self.port}{path}",
            data=None if body is None else json.dumps(body).encode(),
            headers={"Content-Type": "application/json"},
            method=method,
        )
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(request, timeout=120) as response:
                return json.loads(response.read() or "null")
        except urllib.error.HTTPError as error:
            raise RuntimeError(f"{method} {path}: {error.read().decode()}") from None
