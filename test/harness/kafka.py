"""A throwaway cluster of real Apache Kafka brokers, each also a KRaft controller."""

import functools
import shutil
import signal
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from confluent_kafka import KafkaException

from .kafka_client import KafkaClient
from .maven import classpath, resolve_pom
from .paths import cache_dir, fingerprint, locked, scratch_dir
from .ports import free_port, release_port
from .process import Process, run, spawn
from .service import Service
from .wait import wait_until

_HOST = "127.0.0.1"
_QUICK_START_JVM = ["-Xms128m", "-Xmx768m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
_FAST_JVM = ["-Xms1g", "-Xmx1g", "-XX:+UseParallelGC"]
_RECORD_CLASSES = "-XX:ArchiveClassesAtExit="
# A test run has several brokers that mostly idle, and each of their threads wakes on a timer.
_FRUGAL = {"num.io.threads": 2, "num.network.threads": 1, "metadata.max.idle.interval.ms": 0}


def kafka_jars() -> Path:
    return resolve_pom("kafka", Path(__file__).with_name("pom.xml").read_text())


@functools.cache
def _class_archive() -> Path:
    """A broker's classes, parsed and verified. A JVM ignores an archive that is unfit."""
    java = Path(shutil.which("java") or "java").resolve()
    key = fingerprint(kafka_jars(), java, java.stat().st_mtime_ns)
    archive = cache_dir() / "kafka" / f"classes-{key}.jsa"
    with locked(archive):
        if not archive.exists():
            partial = archive.with_suffix(".partial")
            with Kafka(jvm_args=[f"{_RECORD_CLASSES}{partial}"]) as kafka:
                kafka.read_all(kafka.create_topic("sample"))
                kafka.brokers[0].stop(timeout=120)
            partial.rename(archive)
    return archive


def _jvm_options(fast: bool, jvm_args: Sequence[str]) -> list[str]:
    if fast:
        return [*_FAST_JVM, *jvm_args]
    options = [*_QUICK_START_JVM, "-XX:+UseTransparentHugePages", *jvm_args]
    if not any(each.startswith(_RECORD_CLASSES) for each in jvm_args):
        options.append(f"-XX:SharedArchiveFile={_class_archive()}")
    return options


class Kafka(KafkaClient, Service):
    """`with` starts the cluster and destroys it. The constructor alone leaves it stopped.

    listeners maps further listener names to security protocols, such as {"TLS": "SSL"}; the
    harness itself always uses PLAINTEXT. format_args go to `kafka-storage format`. fast trades
    start-up time for throughput.
    """

    def __init__(
        self,
        brokers: int = 1,
        *,
        auto_create: bool = True,
        properties: Mapping[str, object] | None = None,
        listeners: Mapping[str, str] | None = None,
        format_args: Sequence[str] = (),
        jvm_args: Sequence[str] = (),
        fast: bool = False,
    ) -> None:
        self.directory = scratch_dir("kafka")
        self.cluster_id = uuid.uuid4().hex[:21] + "A"  # 16 bytes in base64
        self.protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **(listeners or {})}
        self.java = [
            "java",
            *_jvm_options(fast, jvm_args),
            "-XX:-UsePerfData",
            "-Djava.net.preferIPv4Stack=true",
            f"-Djava.io.tmpdir={self.directory}",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            *("-cp", classpath(kafka_jars())),
        ]
        self.brokers = [Broker(self, number) for number in range(1, brokers + 1)]
        super().__init__(self.address("PLAINTEXT"))
        self.properties = {
            **self._default_properties(),
            **({} if fast else _FRUGAL),
            "auto.create.topics.enable": auto_create,
            **(properties or {}),
        }
        for broker in self.brokers:
            broker.format(format_args)

    def _default_properties(self) -> dict[str, object]:
        replicas = min(len(self.brokers), 3)
        in_sync = max(replicas - 1, 1)
        return {
            "process.roles": "broker,controller",
            "controller.listener.names": "CONTROLLER",
            "inter.broker.listener.name": "PLAINTEXT",
            "controller.quorum.voters": ",".join(
                f"{broker.id}@{broker.address('CONTROLLER')}" for broker in self.brokers
            ),
            "listener.security.protocol.map": ",".join(map(":".join, self.protocols.items())),
            "default.replication.factor": replicas,
            "min.insync.replicas": in_sync,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": replicas,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": replicas,
            "transaction.state.log.min.isr": in_sync,
            "group.initial.rebalance.delay.ms": 0,
            # A killed broker cannot register again until its session expires.
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 4000,
            "log.cleaner.dedupe.buffer.size": 8 << 20,
            "log.index.size.max.bytes": 1 << 20,
            # Tests send records with old timestamps.
            "log.retention.ms": -1,
        }

    def address(self, listener: str) -> str:
        """The bootstrap list for one listener."""
        return ",".join(broker.address(listener) for broker in self.brokers)

    def advertise(self, listener: str, address: str) -> None:
        """Have the only broker send a listener's clients to a proxy. Call it before start()."""
        (broker,) = self.brokers
        self.properties["advertised.listeners"] = ",".join(
            f"{name}://{address if name == listener else broker.address(name)}"
            for name in broker.ports
        )

    def start(self, wait: bool = True) -> None:
        """Bring every broker up, be it stopped, killed or frozen."""
        for broker in self.brokers:
            broker.start(wait=False)
        if wait:
            for broker in self.brokers:
                broker.wait_ready()

    def stop(self) -> None:
        for broker in self.brokers:
            broker.stop()

    def kill(self) -> None:
        for broker in self.brokers:
            broker.kill()

    def freeze(self) -> None:
        for broker in self.brokers:
            broker.freeze()

    def thaw(self) -> None:
        for broker in self.brokers:
            broker.thaw()

    def destroy(self) -> None:
        self.kill()
        shutil.rmtree(self.directory, ignore_errors=True)
        for broker in self.brokers:
            for port in broker.ports.values():
                release_port(port)


class Broker:
    """One JVM. It keeps its ports and data, and reads cluster.properties at each start."""

    def __init__(self, cluster: Kafka, number: int) -> None:
        self.cluster = cluster
        self.id = number
        self.ports = {listener: free_port() for listener in cluster.protocols}
        self.data = cluster.directory / f"broker{number}"
        self.log_path = self.data.with_suffix(".log")
        self._process: Process | None = None

    def address(self, listener: str = "PLAINTEXT") -> str:
        return f"{_HOST}:{self.ports[listener]}"

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def pid(self) -> int:
        assert self._process, "the broker was never started"
        return self._process.pid

    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def format(self, format_args: Sequence[str]) -> None:
        """Format the storage. That takes a JVM, so its bootstrap records are cached."""
        cached = cache_dir() / "kafka" / f"bootstrap-{fingerprint(kafka_jars(), [*format_args])}"
        checkpoint = self.data / "bootstrap.checkpoint"
        with locked(cached):
            if not cached.exists():
                tool = [*self.cluster.java, "kafka.tools.StorageTool", "format", *format_args]
                run([*tool, "-t", self.cluster.cluster_id, "-c", self._write_properties()])
                shutil.copy(checkpoint, cached)
                return
        self.data.mkdir()
        shutil.copy(cached, checkpoint)
        (self.data / "meta.properties").write_text(
            f"version=1\ncluster.id={self.cluster.cluster_id}\nnode.id={self.id}\n"
        )

    def _write_properties(self) -> Path:
        listeners = ",".join(f"{name}://{self.address(name)}" for name in self.ports)
        properties = {
            "node.id": self.id,
            "log.dirs": self.data,
            "listeners": listeners,
            "advertised.listeners": listeners,
            **self.cluster.properties,
        }
        path = self.data.with_suffix(".properties")
        path.write_text(
            "".join(
                f"{name}={str(value).lower() if isinstance(value, bool) else value}\n"
                for name, value in properties.items()
            )
        )
        return path

    def start(self, wait: bool = True) -> None:
        self.thaw()
        if not self.running:
            command = [*self.cluster.java, "kafka.Kafka", str(self._write_properties())]
            self._process = spawn(command, self.log_path)
        if wait:
            self.wait_ready()

    def wait_ready(self, timeout: float = 180) -> None:
        """Wait until the broker answers and counts itself a live member of the cluster."""
        admin = KafkaClient(self.address()).admin()

        def is_ready() -> bool:
            if not self.running:
                raise RuntimeError(f"Kafka broker {self.id} exited:\n{self.log()[-4000:]}")
            with suppress(KafkaException):
                return self.id in admin.list_topics(timeout=1).brokers
            return False

        wait_until(is_ready, timeout, lambda: f"Kafka broker {self.id}:\n{self.log()[-4000:]}")

    def stop(self, timeout: float = 30) -> None:
        """Shut down cleanly. Without a quorum that cannot finish, so kill after the timeout."""
        self.thaw()
        self._signal(signal.SIGTERM)
        with suppress(TimeoutError):
            wait_until(lambda: not self.running, timeout)
        self.kill()

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()

    def freeze(self) -> None:
        """Keep the sockets open, but answer nothing."""
        self._signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._signal(signal.SIGCONT)

    def _signal(self, number: signal.Signals) -> None:
        if self._process:
            self._process.send_signal(number)
