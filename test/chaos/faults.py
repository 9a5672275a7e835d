"""The faults, and how often each is drawn."""

import random
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from harness import Broker, Kafka, Relay, wait_until
from harness.process import frozen, is_alive

from .servers import Servers

# Each name is a method of Faults. Those that stop delivery for seconds are rare, so that most of
# a run is spent with events in flight.
WEIGHTS = {
    "terminate_relay": 190,
    "terminate_walsender": 150,
    "restart_relay": 100,
    "reload": 130,
    "pause": 50,
    "freeze_broker": 170,
    "freeze_relay": 80,
    "freeze_walsender": 60,
    "crash_server": 40,
    "restart_server": 15,
    "kill_broker": 10,
    "terminate_in_outage": 5,
}
FAILOVER_WEIGHTS = {
    **WEIGHTS,
    "promote_after_crash": 100,
    "promote_after_shutdown": 50,
    "promote_beside_primary": 100,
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
    """Brokers come back in the background, so later faults overlap their absence."""

    def __init__(
        self,
        servers: Servers,
        kafka: Kafka,
        chance: random.Random,
        await_delivery: Callable[[], object],
    ) -> None:
        self._servers = servers
        self._kafka = kafka
        self._random = chance
        self._await_delivery = await_delivery
        self._pool = ThreadPoolExecutor(len(kafka.brokers), "recovery")
        self._recoveries: dict[Broker, Future[None]] = {}

    def prepare(self, kind: str) -> None:
        """Do the waiting that a fault needs, so that inject() strikes at once."""
        if kind.startswith("promote"):
            self._servers.prepare_failover()
        elif kind in ("kill_broker", "terminate_in_outage"):
            self._await_brokers()
        elif kind == "freeze_broker":
            wait_until(self._healthy_brokers, 240, "a healthy broker")

    def inject(self, kind: str) -> None:
        getattr(self, kind)()

    def heal(self) -> None:
        self._await_brokers()
        self._pool.shutdown()

    # The relay

    def terminate_relay(self) -> None:
        self._servers.query(f"SELECT pg_terminate_backend({self._relay_pid()})")

    def terminate_walsender(self) -> None:
        self._servers.query(f"SELECT pg_terminate_backend({self._walsender_pid()})")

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

    def freeze_walsender(self) -> None:
        self._freeze(self._walsender_pid())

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

    def _recover(self, broker: Broker, delay: float, remedy: Callable[[], None]) -> None:
        def recover() -> None:
            time.sleep(delay)
            remedy()

        self._recoveries[broker] = self._pool.submit(recover)

    def _healthy_brokers(self) -> list[Broker]:
        for broker, recovery in list(self._recoveries.items()):
            if recovery.done():
                self._recoveries.pop(broker).result()
        return [broker for broker in self._kafka.brokers if broker not in self._recoveries]

    def _await_brokers(self) -> None:
        while self._recoveries:
            self._recoveries.popitem()[1].result()

    def _relay_pid(self) -> int:
        return self._await_pid("SELECT pid FROM pglsn_kafka.stats", "a relay")

    def _walsender_pid(self) -> int:
        query = "SELECT active_pid AS pid FROM pg_replication_slots WHERE slot_type = 'logical'"
        return self._await_pid(query, "a walsender")

    def _await_pid(self, query: str, what: str) -> int:
        def find() -> int | None:
            return next((row["pid"] for row in self._servers.query(query) if row["pid"]), None)

        return wait_until(find, 120, lambda: f"{what}; stats: {self._servers.stats()}")

    def _freeze(self, pid: int) -> None:
        length = self._random.uniform(0.02, 0.2)
        with suppress(ProcessLookupError), frozen(pid):
            time.sleep(length)
