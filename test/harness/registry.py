"""A schema registry: franz-go's, behind a front that has the logins and the faults.

That server takes any schema, so the front has Apache Avro's own checker apply Confluent's default
rule, BACKWARD. The front also adds what Confluent's answers have and the server does not keep.
"""

import http.client
import json
import re
import shutil
import threading
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import avro.schema
from avro.compatibility import ReaderWriterCompatibilityChecker
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from .conda import conda_environment
from .kafka_client import Record
from .paths import cache_dir, fingerprint, locked, scratch_dir
from .ports import free_port, release_port
from .process import Process, run, spawn
from .wait import wait_until
from .web import Request, WebServer

_BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}


def server_program() -> Path:
    source = Path(__file__).with_name("registry_server")
    name = fingerprint([path.read_text() for path in sorted(source.iterdir())])
    program = cache_dir() / "go" / f"registry-{name}"
    with locked(program):
        if not program.exists():
            go = shutil.which("go") or conda_environment("go", ["go-nocgo"]) / "bin/go"
            command: list[str | Path] = [go, "build", "-buildvcs=false", "-o", program]
            run(command, cwd=source, env={"CGO_ENABLED": "0"})
    return program


class Registry(WebServer):
    """The relay uses `url`. A test's own calls go past the front."""

    def __init__(self, identity: Path | None = None, clients: Path | None = None) -> None:
        super().__init__(identity, clients)
        self.authorization: str | None = None  # the header that it demands
        self.fault: tuple[int, str] | None = None  # its answer to everything
        self.additions: dict[str, dict[str, object]] = {}  # to its answer, by path without query
        self.is_quick = threading.Event()  # requests wait while this is clear
        self.is_quick.set()
        self.checks_compatibility = True
        self._inner_port = free_port()
        self._process: Process | None = None
        client = SchemaRegistryClient({"url": f"http://127.0.0.1:{self._inner_port}"})
        self._avro: Any = AvroDeserializer(client, conf=_BY_TOPIC)
        self._json: Any = JSONDeserializer(None, schema_registry_client=client, conf=_BY_TOPIC)

    def start(self) -> None:
        def answers() -> bool:
            with suppress(OSError):
                return self._call("GET", "/subjects")[0] == 200
            return False

        if not self._process:
            command: list[str | Path] = [server_program(), f"127.0.0.1:{self._inner_port}"]
            self._process = spawn(command, scratch_dir("registry") / "log")
            wait_until(answers, 30, "the schema registry")
        super().start()

    def destroy(self) -> None:
        self.is_quick.set()
        super().destroy()
        if self._process:
            self._process.kill()
            self._process.wait()
        release_port(self._inner_port)

    def answer(self, request: Request) -> tuple[int, str]:
        self.is_quick.wait()
        given = request.headers["Authorization"]
        if self.fault:
            return self.fault
        if self.authorization and given != self.authorization:
            return 401, json.dumps({"error_code": 401, "message": f"Unauthorized: {given}"})
        registers = re.fullmatch(r"(/subjects/[^/]+/versions)\?.*", request.path)
        if registers and (faults := self._incompatibilities(registers[1], request.body)):
            return 409, json.dumps({"error_code": 409, "message": faults})
        status, text = self._call(request.method, request.path, request.body)
        if added := self.additions.get(unquote(request.path.partition("?")[0])):
            return 200, json.dumps((json.loads(text) if status == 200 else {}) | added)
        return status, text

    def register(
        self,
        subject: str,
        schema: object,
        kind: str = "AVRO",
        references: Sequence[Mapping[str, object]] = (),
        rules: Sequence[Mapping[str, object]] = (),
    ) -> int:
        version = {"schema": json.dumps(schema), "schemaType": kind, "references": references}
        body = json.dumps(version | ({"ruleSet": {"domainRules": rules}} if rules else {}))
        status, text = self._call("POST", f"/subjects/{quote(subject, '')}/versions", body.encode())
        assert status == 200, text
        return int(json.loads(text)["id"])

    def schema_text(self, framed: bytes) -> str:
        """That which a record's frame names."""
        text = self._call("GET", f"/schemas/ids/{schema_id(framed)}")[1]
        return str(json.loads(text)["schema"])

    def versions(self, subject: str) -> list[int]:
        status, text = self._call("GET", f"/subjects/{quote(subject, '')}/versions")
        return list(json.loads(text)) if status == 200 else []

    def value_of(self, record: Record, *, is_json: bool = False) -> Any:
        """As Confluent's deserializers read it."""
        read = self._json if is_json else self._avro
        return read(record.value, SerializationContext(record.topic, MessageField.VALUE))

    def key_of(self, record: Record) -> Any:
        return self._avro(record.key, SerializationContext(record.topic, MessageField.KEY))

    def _incompatibilities(self, versions: str, body: bytes) -> str:
        status, latest = self._call("GET", f"{versions}/latest")
        if status != 200 or not self.checks_compatibility:
            return ""
        reader, writer = (avro.schema.parse(json.loads(each)["schema"]) for each in (body, latest))
        result = ReaderWriterCompatibilityChecker().get_compatibility(reader, writer)
        return ", ".join(sorted(each.value for each in result.incompatibilities))

    def _call(self, method: str, path: str, body: bytes | None = None) -> tuple[int, str]:
        with closing(http.client.HTTPConnection("127.0.0.1", self._inner_port, timeout=30)) as link:
            link.request(method, path, body)
            response = link.getresponse()
            return response.status, response.read().decode()


def schema_id(framed: bytes) -> int:
    assert framed[0] == 0, framed
    return int.from_bytes(framed[1:5], "big")
