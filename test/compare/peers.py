"""Debezium and pglsn_kafka on one table, both writing to the same topics."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from harness import Kafka, Postgres, Record, Relay, Stage, relay_settings, wait_until
from harness.debezium import Debezium
from harness.postgres import Settings

PARTITIONS = 10
CONTEXT_HEADERS = "__debezium.context."
ONLY_THE_OUTBOX = {"table.include.list": "public.outboxevent"}
DEFAULT_TABLE = """
CREATE TABLE outboxevent (
    id            uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    aggregatetype varchar(255) NOT NULL,
    aggregateid   varchar(255),
    type          varchar(255) NOT NULL DEFAULT 'Created',
    payload       jsonb
)"""
DEFAULT_ROUTE = """
SELECT pglsn_kafka.add_route('outboxevent', topic => 'outbox.event.${aggregatetype}',
       key_column => 'aggregateid', header_columns => '{"id": "id"}')"""

_BESIDE_US = {"message.prefix.exclude.list": "pglsn_kafka.*"}  # as the manual says
_connector_numbers = itertools.count(1)


def comparable(record: Record) -> tuple[object, ...]:
    """A record less what tells which relay sent it."""
    headers = [
        (name, value)
        for name, value in record.header_list
        if name != "pglsn-id" and not name.startswith(CONTEXT_HEADERS)
    ]
    return record.topic, record.partition, record.key, record.value, sorted(headers)


@dataclass(frozen=True)
class Peers:
    stage: Stage
    kafka: Kafka
    debezium: Debezium
    decoder: str

    @contextmanager
    def server(
        self, topics: Sequence[str], settings: Settings, partitions: int = PARTITIONS
    ) -> Iterator[Postgres]:
        """A server without the extension, and topics that last as long as it does."""
        for topic in topics:
            self.kafka.create_topic(topic, partitions)
        with Postgres(self.stage, settings) as server:
            yield server
            server.stop()
            assert not server.log_problems(), server.log()
        for topic in topics:
            self.kafka.delete_topic(topic)

    @contextmanager
    def connector(self, server: Postgres, settings: Settings) -> Iterator[str]:
        """Debezium with its default slot and publication. Gives the connector's name."""
        name = f"outbox_{next(_connector_numbers)}"  # the worker remembers a position for each
        with self.debezium.default_connector(name, server, settings):
            publications = server.sql("SELECT pubname, puballtables FROM pg_publication")
            assert publications == [("dbz_publication", True)], publications
            yield name

    def read(self, topics: Sequence[str]) -> tuple[list[Record], list[Record]]:
        """Debezium's records and ours, each by topic, partition and offset."""
        records = [record for topic in topics for record in self.kafka.read_all(topic)]
        return (
            [record for record in records if "pglsn-id" not in record.headers],
            [record for record in records if "pglsn-id" in record.headers],
        )

    def relay_both(
        self,
        *,
        table: str,
        route: str,
        connector: Mapping[str, object],
        script: str,
        topics: Sequence[str],
        count: int,
    ) -> tuple[list[Record], list[Record]]:
        """Run a psql script that commits count events, and return what each relay made of them."""
        settings = relay_settings(self.stage, self.kafka.bootstrap, tables="", decoder=self.decoder)
        with self.server(topics, settings) as server:
            server.sql(table)
            server.sql("CREATE EXTENSION pglsn_kafka")
            server.sql(route)
            relay = Relay(server)
            relay.wait_state("streaming")
            with self.connector(server, {**ONLY_THE_OUTBOX, **_BESIDE_US, **connector}) as name:
                server.psql(script)
                relay.flush()

                def debezium_is_done() -> bool:
                    self.debezium.check(name)
                    return len(self.read(topics)[0]) >= count

                wait_until(debezium_is_done, 120, f"{count} records from Debezium")
            theirs, ours = self.read(topics)
            assert (len(theirs), len(ours)) == (count, count), (len(theirs), len(ours), count)
            return theirs, ours
