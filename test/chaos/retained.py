"""An outbox with retention, whose route keeps being dropped and made again.

Each row is copied to queue.retained_copy, which is not relayed. Rows that commit without a route
are sent only by the next backfill, so they never reach Kafka if retention deletes them first.
"""

import random
from collections.abc import Callable, Iterable
from datetime import datetime

from psycopg.sql import SQL

from harness import Postgres, Record, wait_until

from .checker import Verdict
from .sessions import Connection, Gate, Sessions

_SCHEMA = """
CREATE TABLE queue.retained (payload uuid) PARTITION BY HASH (payload);
CREATE TABLE queue.retained_0 PARTITION OF queue.retained FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE queue.retained_1 PARTITION OF queue.retained FOR VALUES WITH (MODULUS 2, REMAINDER 1);
CREATE TABLE queue.retained_copy (payload uuid);
"""
_INSERT = """
WITH copy AS (INSERT INTO queue.retained_copy VALUES (gen_random_uuid()) RETURNING payload)
INSERT INTO queue.retained TABLE copy
"""
_DROP_ROUTE = "DELETE FROM pglsn_kafka.routes WHERE source = 'queue.retained'::regclass"
_ADD_ROUTE = "SELECT pglsn_kafka.add_route('queue.retained', {});"
_RESUME = """
SELECT pglsn_kafka.backfill('queue.retained');
SELECT pglsn_kafka.set_retention('queue.retained', '0');
"""
_STATE = "SELECT state = 'stopped', caught_up_to > %s FROM pglsn_kafka.retention_stats"
_DELETED = "SELECT count(*) FROM (TABLE queue.retained_copy EXCEPT TABLE queue.retained) AS gone"


class Retained:
    def __init__(self, primary: Callable[[], Postgres], topic: str, seed: int, gate: Gate) -> None:
        self._primary = primary
        self._add_route = SQL(_ADD_ROUTE).format(topic)
        self._migration = self._add_route + SQL(_RESUME)
        self._random = random.Random(f"{seed}-retained")
        self._gate = gate  # for the backfills alone: rows that commit in a gap must be kept
        self._sessions = Sessions(primary, 0.04)
        self._stopping = self._sessions.stopping
        self._unrouted_at: datetime | None = None  # until retention has stopped or passed that
        self.stops = 0
        self.deleted = 0  # while the faults went on

    def start(self) -> None:
        self._primary().sql(_SCHEMA)
        self._primary().sql(self._migration)
        self._sessions.start([self._write, self._tend])

    def stop(self) -> None:
        self._sessions.stop()

    def finish(self, timeout: float) -> None:
        """Send what is left, and wait until retention has emptied the table."""
        self.stop()
        self._sessions.raise_failure()
        server = self._primary()
        self.deleted = server.value(_DELETED)
        server.sql(self._migration)
        wait_until(
            lambda: not server.sql("TABLE queue.retained LIMIT 1"),
            timeout,
            lambda: f"retention: {server.dicts('TABLE pglsn_kafka.retention_stats')}",
        )

    def check(self, records: Iterable[Record], verdict: Verdict) -> None:
        """Backfills repeat rows, so only their presence counts."""
        rows = {str(row) for (row,) in self._primary().sql("TABLE queue.retained_copy")}
        sent = {(record.value or b"").decode() for record in records}
        verdict.retained = len(rows)
        verdict.deleted_unsent = sorted(rows - sent)
        verdict.invented += [f"{row} for queue.retained" for row in sorted(sent - rows)]

    def _write(self, connection: Connection) -> None:
        connection.execute(_INSERT)

    def _tend(self, connection: Connection) -> None:
        """A crash may cut it off anywhere. The next call then goes on waiting, or begins anew."""
        if self._unrouted_at:
            is_stopped, has_passed = connection.execute(_STATE, [self._unrouted_at]).fetchall()[0]
            if not (is_stopped or has_passed):
                return
            self.stops += is_stopped
            self._unrouted_at = None
        with self._gate.passage(), connection.transaction():
            connection.execute(self._migration)
            self._stopping.wait(self._random.uniform(0, 0.2))
        self._stopping.wait(self._random.uniform(0, 8))
        connection.execute(_DROP_ROUTE)
        self._stopping.wait(self._random.uniform(0.05, 0.5))
        self._unrouted_at = connection.execute("SELECT clock_timestamp()").fetchall()[0][0]
        if self._random.random() < 0.5:
            connection.execute(self._add_route)
