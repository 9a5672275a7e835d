"""The manual's settings for Patroni, from its own text, through a switchover and a lost leader."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psycopg
import pytest
import yaml
from observe import values_in

from harness import Relay, wait_until
from harness.patroni import Patroni
from harness.standby import wait_slot_synced
from manual import blocks_of

pytestmark = [pytest.mark.slow, pytest.mark.min_pg(17)]

SLOT = "pglsn_kafka_shop"


@pytest.fixture
def cluster(stage, kafka):
    shared, on_pg1 = blocks_of("docs/high-availability.md", "## Patroni")
    dynamic = yaml.safe_load(shared)
    dynamic["postgresql"]["parameters"] |= {
        "pglsn_kafka.brokers": kafka.bootstrap,
        "pglsn_kafka.decoder": stage.installation.decoder,
    }
    local = {"pg1": yaml.safe_load(on_pg1), "pg2": yaml.safe_load(on_pg1.replace("pg2", "pg1"))}
    with Patroni(stage, dynamic, local) as patroni:
        yield patroni
        for member in patroni.members:
            print(f"Log of {member.name}:", *member.log().splitlines()[-200:], sep="\n")
        for member in patroni.members:
            member.stop()
            assert member.log_problems() == []


@contextmanager
def writing(cluster, topic, writers=2):
    """Commit distinct events all the while, on whichever member takes them."""
    done = threading.Event()
    insert = """INSERT INTO queue.events (topic, payload)
                SELECT %s, to_json(gen_random_uuid()) FROM generate_series(1, 3)"""

    def write():
        while not done.wait(0.1):
            with (
                suppress(psycopg.OperationalError),
                psycopg.connect(cluster.conninfo(), autocommit=True) as connection,
            ):
                while not done.wait(0.02):
                    connection.execute(insert, [topic])

    with ThreadPoolExecutor(writers) as pool:
        running = [pool.submit(write) for _ in range(writers)]
        try:
            yield
        finally:
            done.set()
        for each in running:
            each.result()


def wait_delivering(leader):
    """Until the leader has taken new events from the writers, and delivered them."""
    relay = Relay(leader)
    relay.wait_state("streaming")
    count = "SELECT count(*) FROM queue.events"
    before = relay.value(count)
    wait_until(lambda: relay.value(count) >= before + 100, 30, f"writes on {leader.name}")
    relay.flush()


def crash_ahead_of_the_replica(leader, topic):
    """Kill a leader that has a commit which its replica lacks, and return that event."""
    walsender = leader.value("""SELECT active_pid FROM pg_replication_slots
                                WHERE slot_type = 'physical' AND active""")
    os.kill(walsender, signal.SIGSTOP)
    relay = Relay(leader, topic=topic)
    (event,) = relay.emit()
    delivered = relay.try_flush(1)
    leader.crash()
    assert not delivered
    return event


def test_each_committed_event_arrives_once(cluster, kafka, topic):
    pg1, pg2 = cluster.members
    pg1.create_database("shop")
    Relay(pg1).create()

    with writing(cluster, topic):
        wait_delivering(pg1)
        wait_slot_synced(pg1, pg2, SLOT)

        cluster.switch_over(pg1, pg2)
        wait_delivering(pg2)
        wait_slot_synced(pg2, pg1, SLOT)

        lost = crash_ahead_of_the_replica(pg2, topic)
        pg1.wait_role("primary")
        pg2.start()
        wait_delivering(pg1)
        wait_slot_synced(pg1, pg2, SLOT)

    Relay(pg1).flush()
    committed = [text.encode() for (text,) in pg1.sql("SELECT payload::text FROM queue.events")]
    assert lost not in committed
    assert sorted(values_in(kafka, topic)) == sorted(committed)
