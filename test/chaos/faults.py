"""The faults, and how often each is drawn."""

import os
import random
import signal
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from confluent_kafka.admin import AclOperation

from harness import Broker, Relay, wait_until
from harness.process import children, frozen, is_alive

from .cluster import Cluster
from .mirrors import Mirrors
from .servers import SENDER_SIGNALS, Servers
from .workload import Workload

# These need no events in flight. They come right after another fault, while the relay is behind.
IN_TABLES = {"alter_table": 40, "truncate_table": 15, "suppress_changes": 10, "start_repair": 25}
OF_MIRRORS = {**IN_TABLES, "remake_captured_topic": 15, "open_gap": 10}
# Each name is a method of Faults. Those that stop delivery for seconds are rare, so that most of
# a run is spent with events in flight.
WEIGHTS = {
    "terminate_relay": 90,
    "terminate_reader": 65,
    "terminate_snapshot": 45,
    "freeze_snapshot": 15,
    "terminate_retention": 15,
    "freeze_retention": 5,
    "restart_relay": 55,
    "reload": 55,
    "pause": 35,
    "freeze_relay": 45,
    "freeze_reader": 40,
    "kill_sender": 95,
    "freeze_sender": 55,
    "hang_sender": 5,
    "freeze_broker": 85,
    "kill_broker": 10,
    "terminate_in_outage": 5,
    "move_leaders": 60,
    "forbid_topic": 25,
    "recreate_topic": 15,
    "skip_topic": 10,
    "crash_server": 40,
    "restart_server": 15,
    **OF_MIRRORS,
}
FAILOVER_WEIGHTS = {
    **{kind: weight for kind, weight in WEIGHTS.items() if kind != "open_gap"},
    "promote_after_crash": 100,
    "promote_after_shutdown": 50,
    "promote_beside_primary": 100,
}
# The only ones that may cut a connection.
AIMED_AT_SERVER = {
    "crash_server",
    "restart_server",
    "promote_after_crash",
    "promote_after_shutdown",
}
_DRAIN_LIMIT = 180  # seconds for the rows that have committed to arrive
_NEED_ALL_BACK = {
    *("kill_broker", "terminate_in_outage", "recreate_topic", "skip_topic", "remake_captured_topic")
}


def draw(weights: Mapping[str, int], count: int, chance: random.Random) -> list[str]:
    """A shuffled list in these proportions, with every kind in it if there is room."""
    shares = [
        (taken / weight, -weight, kind)
        for kind, weight in weights.items()
        for taken in range(count)
    ]
    kinds = [kind for *_, kind in sorted(shares)[:count]]
    chance.shuffle(kinds)
    return kinds


class Faults:
    """Brokers and topics come back in the background, so later faults overlap their absence."""

    def __init__(
        self,
        servers: Servers,
        cluster: Cluster,
        workload: Workload,
        mirrors: Mirrors,
        chance: random.Random,
        await_delivery: Callable[[], object],
    ) -> None:
        self.problems: list[str] = []
        self._servers = servers
        self._cluster = cluster
        self._kafka = cluster.kafka
        self._workload = workload
        self._mirrors = mirrors
        self._random = chance
        self._await_delivery = await_delivery
        self._pool = ThreadPoolExecutor(
            len(self._kafka.brokers) + len(cluster.all_topics()), "recovery"
        )
        self._recoveries: dict[Broker | str, Future[None]] = {}  # a string is a topic

    def prepare(self, kind: str) -> None:
        """Do the waiting that a fault needs, so that inject() strikes at once."""
        if kind.startswith("promote"):
            self._servers.prepare_failover()
        elif kind in _NEED_ALL_BACK:
            self._await_recoveries()
        elif kind in ("forbid_topic", "open_gap"):
            self.await_topics()
        elif kind == "freeze_broker":
            wait_until(self._healthy_brokers, 240, "a healthy broker")

    def inject(self, kind: str) -> None:
        getattr(self, kind)()

    def await_topics(self) -> None:
        self._await_recoveries(*self._cluster.all_topics())

    def heal(self) -> None:
        self._await_recoveries()
        self._pool.shutdown()

    # The relay

    def terminate_relay(self) -> None:
        self._servers.query(f"SELECT pg_terminate_backend({self._relay_pid()})")

    def terminate_reader(self) -> None:
        self._servers.written.sql("SELECT pg_terminate_backend(%s)", [self._reader_pid()])

    def restart_relay(self) -> None:
        self._servers.query("SELECT pglsn_kafka.restart()")

    def reload(self) -> None:
        linger = self._random.choice(["", "", "linger.ms=0", "linger.ms=10"])
        batch = self._random.choice([20, 200, 10_000])
        changes: list[dict[str, object]] = [
            {"kafka_options": f"{linger} batch.num.messages={batch}"},
            {"max_buffer": f"{self._random.choice([2, 8, 64])}MB"},
            {"missing_topic_timeout": f"{self._random.randint(10, 60)}min"},
        ]
        self._servers.relay.set(**self._random.choice(changes))

    def pause(self) -> None:
        self._servers.relay.set(enabled=False)
        time.sleep(self._random.uniform(0, 0.1))
        self._servers.relay.set(enabled=True)

    def freeze_relay(self) -> None:
        self._freeze(self._relay_pid())

    def freeze_reader(self) -> None:
        self._freeze(self._reader_pid())

    def terminate_snapshot(self) -> None:
        self._servers.query(f"SELECT pg_terminate_backend({self._worker_pid('snapshot')})")

    def freeze_snapshot(self) -> None:
        self._freeze(self._worker_pid("snapshot"))

    def terminate_retention(self) -> None:
        self._servers.query(f"SELECT pg_terminate_backend({self._worker_pid('retention')})")

    def freeze_retention(self) -> None:
        self._freeze(self._worker_pid("retention"))

    # The sender

    def kill_sender(self) -> None:
        number = self._random.choice(SENDER_SIGNALS)
        with suppress(ProcessLookupError):
            os.kill(self._sender_pid(), number)

    def freeze_sender(self) -> None:
        self._freeze(self._sender_pid())

    def hang_sender(self) -> None:
        pid = self._sender_pid()
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGSTOP)
        wait_until(lambda: not is_alive(pid), 60, "the relay to end its frozen sender")

    # The server

    def crash_server(self) -> None:
        self._servers.primary.crash()
        self._servers.primary.start()

    def restart_server(self) -> None:
        self._servers.primary.restart("fast")

    def promote_after_crash(self) -> None:
        self._servers.primary.crash()
        self._servers.fail_over()

    def promote_after_shutdown(self) -> None:
        self._servers.primary.stop("fast")
        self._servers.fail_over()

    def promote_beside_primary(self) -> None:
        """The old primary runs until the next promotion, and its relay tries to come back."""
        old = Relay(self._servers.primary)
        self._servers.fail_over()
        old.sql(
            "INSERT INTO queue.events SELECT topic, key, 'never replicated' FROM queue.sent LIMIT 5"
        )
        self._await_delivery()
        old.sql("SELECT pg_terminate_backend(pid) FROM pglsn_kafka.stats")

    # Kafka

    def freeze_broker(self) -> None:
        length = self._random.uniform(0.05, 0.4)
        brokers = self._healthy_brokers()
        broker = brokers[int(self._random.random() * len(brokers))]
        broker.freeze()
        self._recover(broker, length, broker.thaw)

    def kill_broker(self) -> None:
        broker = self._random.choice(self._kafka.brokers)
        broker.kill()
        self._recover(broker, self._random.uniform(0, 1), broker.start)

    def terminate_in_outage(self) -> None:
        """End a relay that has had time to confirm events which Kafka never acknowledged."""
        pid = self._relay_pid()
        self._kafka.freeze()
        try:
            time.sleep(1.5)
            self._servers.query(f"SELECT pg_terminate_backend({pid})")
            wait_until(lambda: not is_alive(pid), 60, "the relay to exit while Kafka is frozen")
        finally:
            self._kafka.thaw()

    def move_leaders(self) -> None:
        # A generator of its own, since the number of draws depends on the cluster's state.
        self._cluster.move_leaders(random.Random(self._random.random()))

    # Topics

    def forbid_topic(self) -> None:
        topic = self._random.choice(self._cluster.all_topics())
        operation = self._random.choice([AclOperation.WRITE, AclOperation.ALL])
        self._cluster.forbid(topic, operation)
        length = self._random.uniform(0.3, 1.5)
        self._recover(topic, length, lambda: self._cluster.permit(topic, operation))

    def recreate_topic(self) -> None:
        """No row can vanish with the topic: none commits between its reading and its deletion."""
        with self._workload.fleeting_withheld() as rows:
            self._cluster.save_fleeting(rows - self._workload.skipped, _DRAIN_LIMIT)
            self._cluster.delete(self._cluster.topics.fleeting)
        self._restore_fleeting(self._random.uniform(0, 1.5))

    def skip_topic(self) -> None:
        """Exactly the rows that commit while the topic is gone must become dead letters."""
        workload, topic = self._workload, self._cluster.topics.fleeting
        with workload.fleeting_withheld() as before:
            # Or the relay might still wait for the acknowledgement of an earlier row.
            self._servers.flush(_DRAIN_LIMIT)
            self._cluster.save_fleeting(before - workload.skipped, _DRAIN_LIMIT)
            self._cluster.delete(topic)
        time.sleep(self._random.uniform(0.1, 0.6))
        with workload.fleeting_withheld() as rows:
            waiting = rows - before
            workload.skipped |= waiting
            self._servers.primary.sql("CHECKPOINT")
            count = self._servers.relay.value("SELECT pglsn_kafka.skip_topic(%s)", [topic])
        if count != len(waiting):
            self.problems.append(f"skip_topic() returned {count} when {len(waiting)} rows waited")
        self._restore_fleeting(0)

    # Mirrored tables

    def alter_table(self) -> None:
        self._mirrors.alter()

    def truncate_table(self) -> None:
        self._mirrors.truncate()

    def suppress_changes(self) -> None:
        self._mirrors.suppress_changes()

    def start_repair(self) -> None:
        self._mirrors.start_repair()

    def remake_captured_topic(self) -> None:
        topic, create = self._mirrors.delete_topic()
        self._recover(topic, self._random.uniform(0, 0.5), create)

    def open_gap(self) -> None:
        """No event of an outbox is in the gap, so the checker still misses every one that is lost.

        The mirrored tables and the table with retention are written to throughout.
        """
        server, relay = self._servers.primary, self._servers.relay
        with self._workload.gate.closed():
            # A writer commits what it had prepared before a crash as soon as it is back.
            wait_until(lambda: not server.sql("SELECT FROM pg_prepared_xacts"), 60, "the writers")
            self._servers.flush(_DRAIN_LIMIT)
            self._random.choice([self._drop_slot, self._advance_slot])()
            relay.sql("SELECT pglsn_kafka.reset_slot()", options="-c statement_timeout=120s")
            if self._random.random() < 0.5:
                self.terminate_relay()
            self._servers.flush(_DRAIN_LIMIT)

    def _drop_slot(self) -> None:
        self._servers.query("SELECT pglsn_kafka.drop_slot()")
        self._mirrors.change_in_gap()

    def _advance_slot(self) -> None:
        relay = self._servers.relay
        relay.pause()
        self._mirrors.change_in_gap()
        advance = "SELECT pg_replication_slot_advance(%s, pg_current_wal_flush_lsn())"
        relay.sql(advance, [relay.stats()["slot"]])
        relay.resume(wait=False)
        relay.wait_state("blocked", timeout=120)

    def _restore_fleeting(self, delay: float) -> None:
        topic, partitions = self._cluster.topics.fleeting, self._random.randint(1, 4)
        self._recover(topic, delay, lambda: self._cluster.create(topic, partitions))

    def _recover(self, victim: Broker | str, delay: float, remedy: Callable[[], None]) -> None:
        def recover() -> None:
            time.sleep(delay)
            remedy()

        self._recoveries[victim] = self._pool.submit(recover)

    def _healthy_brokers(self) -> list[Broker]:
        for victim, recovery in list(self._recoveries.items()):
            if recovery.done():
                self._recoveries.pop(victim).result()
        return [broker for broker in self._kafka.brokers if broker not in self._recoveries]

    def _await_recoveries(self, *only: str) -> None:
        for victim in list(self._recoveries):
            if not only or victim in only:
                self._recoveries.pop(victim).result()

    def _sender_pid(self) -> int:
        def is_sender(pid: int) -> bool:
            """Not so before its exec, when to freeze it would freeze the relay too."""
            with suppress(OSError):
                return b"pglsn_kafka_sender" in Path(f"/proc/{pid}/cmdline").read_bytes()
            return False

        def find() -> int | None:
            return next(filter(is_sender, children(self._relay_pid())), None)

        return wait_until(find, 120, lambda: f"a sender; stats: {self._servers.stats()}")

    def _relay_pid(self) -> int:
        return self._await_pid("SELECT pid FROM pglsn_kafka.stats", "a relay")

    def _reader_pid(self) -> int:
        query = "SELECT active_pid AS pid FROM pg_replication_slots WHERE slot_type = 'logical'"
        return self._await_pid(query, "the slot's reader")

    def _worker_pid(self, job: str) -> int:
        query = f"SELECT pid FROM pg_stat_activity WHERE backend_type = 'pglsn_kafka {job}'"
        return self._await_pid(query, f"a {job} worker")

    def _await_pid(self, query: str, what: str) -> int:
        def find() -> int | None:
            return next((row["pid"] for row in self._servers.query(query) if row["pid"]), None)

        return wait_until(find, 120, lambda: f"{what}; stats: {self._servers.stats()}")

    def _freeze(self, pid: int) -> None:
        length = self._random.uniform(0.02, 0.2)
        with suppress(ProcessLookupError), frozen(pid):
            time.sleep(length)
