"""A server that is being upgraded, and the events that it owes to Kafka."""

import itertools
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import psycopg

from harness import KafkaClient, Postgres, Relay, Stage, relay_settings, wait_until
from manual import block_of

PAGE = "docs/upgrading.md"
VERSION = "SELECT extversion FROM pg_extension WHERE extname = 'pglsn_kafka'"
Session = psycopg.Connection[tuple[Any, ...]]


@dataclass(frozen=True)
class Versions:
    old: Stage
    old_version: str
    new: Stage
    new_version: str


class ReleasedRelay(Relay):
    """A relay of release 0.1.0 or 0.2.0 misses a reload that comes while it starts."""

    def set(self, **settings: object) -> None:
        super().set(**settings)
        wait_until(lambda: self.stats().get("pid"), 30, "a relay that hears a reload")
        self.server.reload()


class Deployment:
    def __init__(self, server: Postgres, kafka: KafkaClient, versions: Versions) -> None:
        self.server = server
        self.kafka = kafka
        self.versions = versions
        self.topic = f"upgrade-{uuid.uuid4().hex[:8]}"
        self.relay = ReleasedRelay(server, topic=self.topic)
        # The payloads for each key, in commit order. The topic has one partition.
        self.owed: dict[bytes | None, list[bytes | None]] = defaultdict(list)
        self._numbers = itertools.count(1)

    # Events

    def payload(self, label: str) -> str:
        """A JSON string that no other event has."""
        return f'"{label} {next(self._numbers)}"'

    def expect(self, payload: str, key: str | None = None) -> None:
        self.owed[key.encode() if key else None].append(payload.encode())

    def send_in(self, session: Session, label: str, key: str | None = None) -> str:
        """Call send(). It is for the caller to expect() the payload, once that is committed."""
        payload = self.payload(label)
        session.execute("SELECT pglsn_kafka.send(%s, %s::text, %s)", [self.topic, payload, key])
        return payload

    def write(self, label: str, rows: int = 3) -> None:
        """Commit some rows, and then a send()."""
        self.owed[None] += self.relay.emit(rows)
        with self.relay.connect() as session:
            self.expect(self.send_in(session, label))

    def in_kafka(self) -> dict[bytes | None, list[bytes | None]]:
        found = defaultdict(list)
        for record in self.kafka.read_all(self.topic):
            found[record.key].append(record.value)
        return found

    def check_delivery(self) -> None:
        """Kafka has each event once and in order, and nothing else."""
        self.relay.flush()
        found = self.in_kafka()
        assert found, "no event was written"
        for key in {*found, *self.owed}:
            pairs = itertools.zip_longest(found[key], self.owed[key])
            for number, (got, wanted) in enumerate(pairs, 1):
                assert got == wanted, f"record {number} of key {key!r} is {got!r}, not {wanted!r}"

    # The steps of an upgrade

    def restart_on(self, stage: Stage, server: Postgres | None = None) -> None:
        server = server or self.server
        server.stop()
        server.stage = stage
        server.start()

    def upgrade(self, *, wait: bool = True) -> None:
        """New files and a restart, with the relay enabled if it was paused."""
        self.server.stop()
        self.server.stage = self.versions.new
        settings = self.server.data / "postgresql.auto.conf"
        settings.write_text(f"{settings.read_text()}pglsn_kafka.enabled = on\n")
        self.server.start()
        if wait:
            self.await_update()

    def upgrade_paused(self) -> None:
        """New files and a restart, with the schema left as it is."""
        self.relay.pause()
        self.restart_on(self.versions.new)
        self.relay.wait_state("paused", f"stays at version {self.versions.old_version}")

    def await_update(self) -> None:
        wait_until(
            lambda: self.version() == self.versions.new_version,
            30,
            lambda: f"the update; stats: {self.relay.stats()}",
        )

    def update_by_hand(self) -> None:
        self.server.psql(block_of(PAGE, "ALTER EXTENSION"))
        assert self.version() == self.versions.new_version

    def version(self) -> str:
        return str(self.relay.value(VERSION))

    def fail_over(self, standby: Postgres) -> None:
        standby.wait_replay(self.server)
        self.server.stop()
        standby.promote()
        self.server = self.relay.server = standby


@contextmanager
def deploy(
    versions: Versions, kafka: KafkaClient, decoder: str, delivery: str
) -> Iterator[Deployment]:
    """A streaming relay of the old version."""
    settings = relay_settings(versions.old, kafka.bootstrap, decoder=decoder, delivery=delivery)
    with Postgres(versions.old, {**settings, "max_prepared_transactions": 2}) as server:
        deployment = Deployment(server, kafka, versions)
        kafka.create_topic(deployment.topic)
        try:
            deployment.relay.create()
            yield deployment
            for each in (server, *server.standbys):
                each.stop()
                assert not each.log_problems(), each.log_problems()
        except Exception:
            print(*deployment.server.log().splitlines()[-40:], sep="\n")
            raise
