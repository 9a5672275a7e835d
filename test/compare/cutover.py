"""The manual's cut-over, run from its own text while an application keeps writing."""

import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from harness import Postgres, Relay, wait_until
from harness.paths import CHECKOUT

from .peers import DEFAULT_TABLE, Peers

_TOPICS = ["outbox.event.order"]
_INSERT = """INSERT INTO outboxevent (aggregatetype, aggregateid, payload)
             SELECT 'order', n %% 20, to_jsonb(n) FROM generate_series(%s::int, %s) AS n"""


def _manual_steps(peers: Peers, slot: str) -> list[str]:
    section = (CHECKOUT / "docs/from-debezium.md").read_text().partition("\n## Cut-over\n")[2]
    blocks = re.findall(r"```pgsql\n(.*?)```", section, re.S)
    if peers.decoder == "native":
        blocks = [block.replace("wal2json", "pglsn_kafka") for block in blocks]
    return [block.replace("debezium", slot).replace("dbz_publication", slot) for block in blocks]


@contextmanager
def _application(server: Postgres) -> Iterator[Callable[[], int]]:
    """Commits events numbered from 0, three at a time. Gives a function that counts them."""
    committed = 0
    stop = threading.Event()

    def write() -> None:
        nonlocal committed
        with server.connect() as connection:
            while not stop.wait(0.01):
                connection.execute(_INSERT, [committed, committed + 2])
                committed += 3

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            yield lambda: committed
        finally:
            stop.set()
            writer.result()


def cut_over(peers: Peers) -> None:
    with peers.server(_TOPICS) as server:
        server.sql(DEFAULT_TABLE)
        with ExitStack() as debezium:
            slot = debezium.enter_context(peers.connector(server))
            copy_slot, start_relay, clean_up = _manual_steps(peers, slot)
            confirmed = "SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name = %s"
            first_position = server.value(confirmed, [slot])
            with _application(server) as committed:

                def let_it_write() -> None:
                    goal = committed() + 150
                    wait_until(lambda: committed() >= goal, 60, "the application")

                let_it_write()
                wait_until(
                    lambda: server.value(confirmed, [slot]) != first_position,
                    120,
                    "Debezium to confirm",
                )
                debezium.close()
                for step in (copy_slot, start_relay, clean_up):
                    let_it_write()
                    server.psql(step)
                let_it_write()
        relay = Relay(server)
        relay.flush()
        assert relay.stats()["decoder"] == peers.decoder, relay.stats()
        slots = server.sql("SELECT slot_name FROM pg_replication_slots WHERE NOT temporary")
        assert slots == [("pglsn_kafka_shop",)], slots
        _check_stream(peers, committed())


def _check_stream(peers: Peers, count: int) -> None:
    theirs, ours = peers.read(_TOPICS)
    before, after = ({int(record.value or b"") for record in side} for side in (theirs, ours))
    missing = set(range(count)) - before - after
    assert not missing, f"{len(missing)} events fell into a gap, from {min(missing)}"
    assert before | after == set(range(count)), "Kafka has events that were not committed"
    assert 0 in before - after, "the relay did not start where Debezium had confirmed"
    assert len(after - before) >= 450, "the relay did not send what was written meanwhile"

    by_key: dict[bytes | None, list[tuple[int, int]]] = {}
    for record in sorted([*theirs, *ours], key=lambda record: record.offset):
        by_key.setdefault(record.key, []).append((record.partition, int(record.value or b"")))
    for key, events in by_key.items():
        first_deliveries = list(dict.fromkeys(events))
        assert len({partition for partition, _ in events}) == 1, f"{key!r} changed its partition"
        assert first_deliveries == sorted(first_deliveries), f"{key!r} is out of order"
    print(f"  {count} events, none missing, {len(before & after)} sent by both")
