"""A run whose relay reads another server: that server, the link to it, and their faults."""

import json
import random
import time
from collections.abc import Callable, Iterator, Mapping

from harness import Postgres, Stage, wait_until
from harness.link import Link
from harness.remote import make_remote, plain_stage, remote_conninfo

from .checker import Row
from .cluster import Cluster
from .faults import OF_MIRRORS, WEIGHTS, Faults
from .mirrors import Mirrors
from .servers import Servers
from .workload import SCHEMA, Workload

_WITHOUT = (
    "terminate_snapshot",
    "freeze_snapshot",
    "terminate_retention",
    "freeze_retention",
    *OF_MIRRORS,
)
_OF_THE_LINK = {
    "cut_link": 130,
    "cut_relays_end": 70,
    "stall_link": 130,
    "stall_and_cut": 50,
    "lose_link": 5,
    "crash_source": 40,
    "restart_source": 15,
    "terminate_watcher": 20,
    "backfill": 40,
}
REMOTE_WEIGHTS = {
    **{kind: (weight + 1) // 2 for kind, weight in WEIGHTS.items() if kind not in _WITHOUT},
    **_OF_THE_LINK,
}
_OLD_ROWS = 30_000  # of queue.old, which are there before the slot
_FIRST_BACKFILL = 10**9  # among the numbers of commits


class RemoteServers(Servers):
    """`primary` is the relay's host, and the writers write to `source`."""

    def __init__(self, stage: Stage, settings: Mapping[str, object], old_topic: str) -> None:
        schema = f"{SCHEMA} CREATE TABLE queue.old (id int PRIMARY KEY, LIKE queue.events);"
        self.source = make_remote(plain_stage(), {"max_prepared_transactions": 10}, schema=schema)
        self.link = Link(self.source.port)
        self.backfills: list[range] = []
        self._old_topic = old_topic
        tables = {"pglsn_kafka.tables": "queue.events, queue.old", "wal_level": "replica"}
        super().__init__(stage, {**settings, **tables})

    @property
    def written(self) -> Postgres:
        return self.source

    def start(self, *, with_standby: bool) -> None:
        with (
            self.source.connect() as session,
            session.cursor().copy("COPY queue.old FROM STDIN") as copy,
        ):
            for number in range(_OLD_ROWS):
                copy.write_row((number, *self._old_row(number)))
        self.primary.configure(
            {"pglsn_kafka.remote": remote_conninfo(self.primary, self.link.port)}
        )
        self._start_primary()
        self.primary.sql("CREATE EXTENSION pglsn_kafka")
        self.relay.wait_state("streaming", timeout=120)
        self.primary.sql(
            "SELECT pglsn_kafka.add_remote_route('queue.placed', key_column => 'key', "
            "partition_column => 'part')"
        )

    def destroy(self) -> None:
        super().destroy()
        self.link.close()
        self._remove(self.source)

    def _old_row(self, number: int) -> tuple[str, str, str]:
        return self._old_topic, f"key-{number % 50}", json.dumps(["old", number])

    def backfilled_rows(self) -> Iterator[Row]:
        for commit, numbers in enumerate(self.backfills, _FIRST_BACKFILL):
            for number in numbers:
                topic, key, payload = self._old_row(number)
                yield Row((topic, key.encode(), payload.encode()), commit, number)


class RemoteFaults(Faults):
    def __init__(
        self,
        servers: RemoteServers,
        cluster: Cluster,
        workload: Workload,
        mirrors: Mirrors,
        chance: random.Random,
        await_delivery: Callable[[], object],
    ) -> None:
        super().__init__(servers, cluster, workload, mirrors, chance, await_delivery)
        self._remote = servers
        self._link = servers.link

    def cut_link(self) -> None:
        self._link.cut()

    def cut_relays_end(self) -> None:
        self._link.cut_relays_end()

    def stall_link(self) -> None:
        with self._link.stalled():
            time.sleep(self._random.uniform(0.05, 0.6))

    def stall_and_cut(self) -> None:
        """What was on its way, the relay's confirmations too, never arrives."""
        with self._link.stalled():
            time.sleep(self._random.uniform(0.2, 1.2))
            self._link.cut()

    def lose_link(self) -> None:
        pid = self._relay_pid()
        self._reader_pid()
        self._link.lose()
        wait_until(lambda: self._servers.stats().get("pid") != pid, 30, "the silence to be noticed")

    def crash_source(self) -> None:
        self._remote.source.crash()
        self._remote.source.start()

    def restart_source(self) -> None:
        """It waits for any walsender whose link has just died, until that one's timeout."""
        self._remote.source.stop("fast", timeout=90)
        self._remote.source.start()

    def terminate_watcher(self) -> None:
        self._remote.source.sql(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE application_name = 'pglsn_kafka' AND backend_type = 'client backend'"
        )

    def backfill(self) -> None:
        """And end the relay about when it has those events in flight."""
        done = self._remote.backfills
        first = done[-1].stop if done else 0
        numbers = range(first, min(first + self._random.randint(1, 1200), _OLD_ROWS))
        condition = f"id >= {numbers.start} AND id < {numbers.stop}"
        self._servers.relay.sql("SELECT pglsn_kafka.backfill('queue.old', %s)", [condition])
        done.append(numbers)
        time.sleep(self._random.uniform(0, 0.15))
        self._random.choice([self.terminate_relay, self.kill_sender, self.cut_link])()

    def _reader_pid(self) -> int:
        query = "SELECT active_pid FROM pg_replication_slots"
        return int(wait_until(lambda: self._remote.source.value(query), 120, "the slot's reader"))
