"""Fixtures of the end-to-end tests.

A run has one staged installation and one shared broker, which xdist's controller lends to its
workers. Each test has a server of its own, whose log must show no crash afterwards.
"""

import functools
import re
import uuid
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)
from selection import installation, installation_for

from harness import Kafka, KafkaClient, Postgres, Relay, Stage, relay_settings
from harness.commit_proxy import LISTENER, CommitProxy
from harness.process import CommandError

pytest_plugins = ["remoting", "selection"]

SERVERS = pytest.StashKey[list[Postgres]]()


@functools.cache
def shared_services(config):
    """The stage's root and the shared broker's address."""
    if hasattr(config, "workerinput"):
        return config.workerinput["shared_services"]
    broker = Kafka()
    config.add_cleanup(broker.destroy)
    broker.start(wait=False)
    try:
        stage = installation().stage()
    except CommandError as error:
        pytest.exit(f"the extension does not build: {error}", returncode=1)
    broker.start()
    return str(stage.root), broker.bootstrap


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["shared_services"] = shared_services(node.config)


def with_standbys(servers):
    for server in servers:
        yield server
        yield from with_standbys(server.standbys)


def log_tail(server):
    return "\n".join(server.log().splitlines()[-200:])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.when != "teardown":
        report.sections.append(("decoder", f"DECODER={installation_for(item).decoder}"))
        for server in with_standbys(item.stash.get(SERVERS, [])):
            report.sections.append((f"log of the server on port {server.port}", log_tail(server)))
    return report


@pytest.fixture
def stage(request):
    return Stage(installation_for(request.node), Path(shared_services(request.config)[0]))


@pytest.fixture(scope="session")
def stage_without_wal2json():
    return installation().stage(wal2json=False)


@pytest.fixture(scope="session")
def shared_kafka(pytestconfig):
    return KafkaClient(shared_services(pytestconfig)[1])


@pytest.fixture(scope="session")
def private_cluster():
    with Kafka(auto_create=False) as cluster:
        yield cluster


@pytest.fixture
def private_kafka(private_cluster):
    """A broker that the test may stop, kill or freeze. It does not create topics by itself."""
    private_cluster.start()
    return private_cluster


@pytest.fixture
def kafka(request):
    """The relay's broker: private_kafka if the test uses that, otherwise the shared one."""
    private = "private_kafka" in request.fixturenames
    return request.getfixturevalue("private_kafka" if private else "shared_kafka")


@pytest.fixture
def new_topic(request):
    """Gives topic names that no other test uses. It does not create the topics."""
    prefix = re.sub(r"[^a-zA-Z0-9]+", "-", request.node.name.removeprefix("test_"))[:40]
    return lambda: f"{prefix}-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def topic(new_topic):
    return new_topic()


@pytest.fixture
def make_postgres(request, stage, kafka):
    """Makes servers that are set up to relay queue.events in shop to the kafka fixture.

    Settings come from the test's `settings` markers, then from the argument. None leaves one out.
    """
    servers = request.node.stash.setdefault(SERVERS, [])
    defaults = relay_settings(stage, kafka.bootstrap)
    for mark in reversed(list(request.node.iter_markers("settings"))):
        defaults.update(*mark.args)

    def make(settings=None, *, stage=stage, start=True, **options):
        merged = {**defaults, **(settings or {})}
        chosen = {name: value for name, value in merged.items() if value is not None}
        server = Postgres(stage, chosen, **options)
        servers.append(server)
        cleanup.callback(server.destroy)
        if start:
            server.start()
        return server

    with ExitStack() as cleanup:
        yield make
        for server in with_standbys(servers):
            stop_and_check(server)


def stop_and_check(server):
    try:
        server.stop("fast")
        problems = server.log_problems()
    except TimeoutError as error:
        problems = [str(error)]
    if problems:
        pytest.fail("\n".join([*problems, "", "Server log:", log_tail(server)]), pytrace=False)


@pytest.fixture
def postgres(make_postgres):
    """A running server with the library preloaded, before CREATE EXTENSION."""
    return make_postgres()


@pytest.fixture
def relay(postgres, topic):
    """A streaming relay, whose emit() sends to the topic fixture."""
    return Relay(postgres, topic=topic).create()


@pytest.fixture(scope="session")
def strict_cluster():
    """A broker that has ACLs, aborts overdue transactions promptly, and has a proxy in front."""
    properties = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": True,
        "transaction.abort.timed.out.transaction.cleanup.interval.ms": 250,
    }
    kafka = Kafka(auto_create=False, properties=properties, listeners={LISTENER: "PLAINTEXT"})
    with closing(CommitProxy(kafka)) as proxy, kafka:
        yield kafka, proxy


@pytest.fixture
def strict_kafka(strict_cluster, topic):
    strict_cluster[0].create_topic(topic)
    return strict_cluster[0]


@pytest.fixture
def proxy(strict_cluster):
    yield strict_cluster[1]
    strict_cluster[1].heal()


@pytest.fixture
def make_proxied_relay(make_postgres, strict_kafka, proxy, topic):
    def make(kafka_options=None):
        settings = {
            "pglsn_kafka.brokers": proxy.address,
            "pglsn_kafka.kafka_options": kafka_options,
        }
        return Relay(make_postgres(settings), topic=topic).create()

    return make


@pytest.fixture
def deny(strict_kafka):
    """Denies one operation on a resource to everyone; deny.lift() ends all denials."""
    admin = strict_kafka.admin()
    everything = AclBindingFilter(
        ResourceType.ANY,
        None,
        ResourcePatternType.ANY,
        None,
        None,
        AclOperation.ANY,
        AclPermissionType.ANY,
    )

    def add(kind, name, operation):
        rules = [(AclOperation.ALL, AclPermissionType.ALLOW), (operation, AclPermissionType.DENY)]
        for rule in rules:
            acl = AclBinding(kind, name, ResourcePatternType.LITERAL, "User:*", "*", *rule)
            admin.create_acls([acl])[acl].result()

    add.lift = lambda: admin.delete_acls([everything])[everything].result()
    yield add
    add.lift()
