"""The benchmark's Kafka broker, and the three ways to reach it."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from harness import Kafka, free_port
from harness.process import run, spawn
from harness.secure import Authority

from .programs import program

# Of the event that ends a run. It is also the topic that a captured table called finish gets.
END_TOPIC = "bench.public.finish"
ROUND_TRIP_MS = 2

_PROPERTIES = {
    "log.message.timestamp.type": "LogAppendTime",
    "socket.send.buffer.bytes": -1,
    "socket.receive.buffer.bytes": -1,
    "broker.session.timeout.ms": 60_000,
    # Records that have been verified leave the memory within a second, a whole segment at a time.
    "log.segment.bytes": 64 << 20,
    "log.retention.check.interval.ms": 1000,
    "log.initial.task.delay.ms": 0,
    "log.segment.delete.delay.ms": 100,  # also how often a thread looks for deleted topics
}
_JVM = ("-XX:+AlwaysPreTouch", "-XX:+UseTransparentHugePages")


@dataclass(frozen=True)
class Broker:
    kafka: Kafka
    pid: int
    logs: Path
    distant_address: str  # of a proxy that adds ROUND_TRIP_MS
    tls_address: str
    authority: Path  # the certificate that signed the broker's


def start_broker(stack: ExitStack, properties: Mapping[str, object]) -> Broker:
    """It ends with the stack."""
    authority, proxy_port = Authority(), free_port()
    keystore = {"ssl.keystore.type": "PEM", "ssl.keystore.location": authority.issue("tls", "tls")}
    kafka = Kafka(
        auto_create=False,
        properties={**_PROPERTIES, **keystore, **properties},
        listeners={"DISTANT": "PLAINTEXT", "TLS": "SSL"},
        jvm_args=_JVM,
        fast=True,
    )
    (node,) = kafka.brokers
    distant = f"127.0.0.1:{proxy_port}"
    kafka.advertise("DISTANT", distant)
    stack.enter_context(kafka)
    arguments = (proxy_port, node.ports["DISTANT"], ROUND_TRIP_MS * 1000 // 2)
    proxy = spawn([program("delay"), *map(str, arguments)], kafka.directory / "delay.log")
    stack.callback(proxy.wait)
    stack.callback(proxy.kill)
    kafka.create_topic(END_TOPIC)
    # Let the broker's JVM compile its paths for requests before the first contender meets it.
    topic = kafka.create_topic("bench.warm-up")
    run([program("latency"), kafka.bootstrap, topic, "20000", "80000"])
    kafka.delete_topic(topic)
    return Broker(kafka, node.pid, node.data, distant, node.address("TLS"), authority.certificate)
