"""delivery = exactly_once: fencing, timeouts and commits of unknown outcome."""

import os
import time
from contextlib import closing, nullcontext
from pathlib import Path

import pytest
from confluent_kafka import TopicPartition
from observe import default_transactional_id, values_in, wait_stats

from harness import wait_until
from harness.process import frozen, spawn

pytestmark = pytest.mark.settings({"pglsn_kafka.delivery": "exactly_once"})

TIMEOUT = 90


@pytest.mark.slow
def test_a_fenced_relay_blocks_and_does_not_fence_back(relay, kafka, new_topic, topic):
    sent = relay.emit(5)
    relay.flush()
    rival = kafka.producer({"transactional.id": default_transactional_id(relay)})
    rival.init_transactions(30)
    held = relay.emit(5)
    relay.wait_state("blocked", "fenced")
    assert "reset_slot()" in relay.stats()["last_error"]

    relay.server.reload()
    assert not relay.try_flush(2)
    rival.begin_transaction()
    rival.produce(kafka.create_topic(new_topic()), b"still in charge")
    rival.commit_transaction(30)
    assert values_in(kafka, topic) == sent

    relay.sql("SELECT pglsn_kafka.reset_slot()")
    later = relay.emit(5)
    relay.flush()
    assert values_in(kafka, topic) == sent + held + later


@pytest.mark.parametrize("stalled", ["network", "relay"])
@pytest.mark.slow
def test_a_timed_out_transaction_is_not_taken_for_fencing(
    stalled, make_proxied_relay, proxy, strict_kafka, topic
):
    relay = make_proxied_relay("transaction.timeout.ms=3000")
    sent = relay.emit(5)
    relay.flush()
    pid = relay.stats()["pid"]
    proxy.lose = "request"
    sent += relay.emit(5)
    assert proxy.lost.wait(30)
    partition = TopicPartition(topic, 0)
    with frozen(pid) if stalled == "relay" else nullcontext():
        try:
            with closing(strict_kafka.consumer()) as consumer:

                def is_aborted():
                    return consumer.get_watermark_offsets(partition, 10)[1] > len(sent) + 1

                wait_until(is_aborted, 30, "the broker to abort the transaction")
        finally:
            proxy.heal()

    strict_kafka.consume(topic, len(sent), TIMEOUT)
    relay.flush()
    assert values_in(strict_kafka, topic) == sent


@pytest.mark.parametrize("lost", ["request", "response"])
@pytest.mark.parametrize("then", ["nothing", "crash"])
def test_a_commit_of_unknown_outcome_is_resolved(
    lost, then, make_proxied_relay, proxy, strict_kafka, topic
):
    relay = make_proxied_relay()
    sent = relay.emit(5)
    relay.flush()
    proxy.lose = lost
    sent += relay.emit(5)
    assert proxy.lost.wait(30)
    assert not relay.try_flush(0.3)
    if then == "crash":
        relay.server.crash()
    proxy.heal()
    if then == "crash":
        relay.server.start()
    sent += relay.emit(5)
    relay.flush(TIMEOUT)
    assert values_in(strict_kafka, topic) == sent


@pytest.mark.slow
def test_commits_succeed_while_librdkafka_is_short_of_cpu(relay, kafka, topic):
    """Its answers then come late, and none may be taken for the answer to something else."""
    sent = relay.emit()
    relay.flush()
    threads = Path(f"/proc/{relay.sender_pid()}/task").iterdir()
    # The first is the producer's. A later one is that of the client that asks about topics.
    main = min(int(each.name) for each in threads if (each / "comm").read_text() == "rdk:main\n")
    cpu = {min(os.sched_getaffinity(0))}
    hog = spawn(["sh", "-c", "while :; do :; done"], relay.server.directory / "hog.log")
    try:
        os.sched_setaffinity(hog.pid, cpu)
        os.sched_setaffinity(main, cpu)
        os.sched_setscheduler(main, os.SCHED_BATCH, os.sched_param(0))
        for _ in range(60):
            sent += relay.emit()
            relay.flush()
    finally:
        hog.kill()
        hog.wait()

    stats = relay.stats()
    assert (stats["last_error"], stats["restarts"]) == (None, 0)
    assert values_in(kafka, topic) == sent


@pytest.mark.slow
def test_feedback_and_shutdown_stay_live_while_a_commit_hangs(
    make_proxied_relay, proxy, strict_kafka, topic
):
    relay = make_proxied_relay()
    relay.flush()
    proxy.lose = "response"
    sent = relay.emit(5)
    assert proxy.lost.wait(30)

    reader, heartbeats = relay.slot()["active_pid"], relay.stats()["heartbeats"]
    for _ in range(3):
        heartbeats = wait_stats(relay, lambda stats, last=heartbeats: stats["heartbeats"] > last)[
            "heartbeats"
        ]
    assert relay.slot()["active_pid"] == reader

    started = time.monotonic()
    relay.server.stop("fast")
    assert time.monotonic() - started < 5
    proxy.heal()
    relay.server.start()
    relay.flush(TIMEOUT)
    assert values_in(strict_kafka, topic) == sent


@pytest.mark.slow
def test_too_large_a_transaction_blocks_until_the_timeout_is_raised(
    make_proxied_relay, proxy, strict_kafka, topic
):
    relay = make_proxied_relay("transaction.timeout.ms=2000 batch.num.messages=50")
    relay.pause()
    small = relay.emit(5)
    large = relay.emit(10_000)
    proxy.produce_delay = 0.05
    relay.resume(wait=False)
    relay.wait_state("blocked", "transaction.timeout.ms", TIMEOUT)
    assert values_in(strict_kafka, topic) == small

    relay.set(kafka_options="transaction.timeout.ms=60000")
    relay.flush(TIMEOUT)
    assert values_in(strict_kafka, topic) == small + large
    assert relay.dead_letters() == []
