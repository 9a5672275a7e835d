"""Secured Kafka, on a real broker. No test may leave a secret where it can be read."""

import re
import shlex
import time

import pytest
from observe import assert_no_secret, findings

from harness import Relay, wait_until
from harness.paths import CHECKOUT
from harness.process import run
from harness.secure import KEY_PASSWORD, PASSWORDS, SCRAM, Authority, SecureKafka

pytestmark = pytest.mark.slow

WRONG_PASSWORD = "wrong-s3cret-Hh1"
JAAS = "org.apache.kafka.common.security.{}LoginModule required"


@pytest.fixture(scope="module")
def secure_cluster():
    with SecureKafka() as cluster:
        cluster.authority.issue("client", "relay")
        yield cluster


@pytest.fixture
def kafka(secure_cluster):
    secure_cluster.start()
    return secure_cluster


@pytest.fixture
def connect(make_postgres, kafka, topic):
    """Starts a relay on one of the broker's listeners, with these lines in its options file."""
    relays = []

    def start(listener, properties, **settings):
        kafka.create_topic(topic)
        server = make_postgres(start=False)
        settings["brokers"] = kafka.address(listener)
        settings["kafka_options_file"] = server.write_file("kafka.properties", properties)
        server.configure({f"pglsn_kafka.{name}": value for name, value in settings.items()})
        server.start()
        relays.append(Relay(server, topic=topic).create(wait=False))
        return relays[-1]

    yield start
    for relay in relays:
        assert_no_secret(relay)


def tls(kafka):
    return f"security.protocol=SSL\nssl.ca.location={kafka.authority.certificate}\n"


def sasl(kafka, user, password=None, mechanism="PLAIN"):
    return tls(kafka) + (
        f"security.protocol=SASL_SSL\nsasl.mechanism={mechanism}\n"
        f"sasl.username={user}\nsasl.password={password or PASSWORDS[user]}\n"
    )


def rewrite(relay, properties):
    relay.server.write_file("kafka.properties", properties)
    relay.server.reload()


def assert_delivers(relay, kafka, earlier=()):
    payloads = [*earlier, *relay.emit(3)]
    relay.flush(60)
    assert list(dict.fromkeys(record.value for record in kafka.read_all(relay.topic))) == payloads
    assert relay.dead_letters() == []


def wait_for_error(relay, *fragments):
    """Waits until the relay is unhealthy and its error has one of the fragments."""

    def error():
        stats = relay.stats()
        text = stats.get("last_error") or ""
        unhealthy = stats.get("state") in ("retrying", "blocked")
        return unhealthy and any(each in text.lower() for each in fragments) and text

    return wait_until(error, 30, lambda: f"one of {fragments}; stats: {relay.stats()}")


def brokers_finding(relay):
    return relay.dicts("SELECT * FROM pglsn_kafka.check() WHERE name = 'brokers'")[0]


def test_tls(connect, kafka):
    relay = connect("TLS", tls(kafka))

    assert_delivers(relay, kafka)
    assert brokers_finding(relay)["status"] == "ok"


def test_broker_from_another_authority_is_refused(connect, kafka):
    relay = connect("TLS", f"security.protocol=SSL\nssl.ca.location={Authority().certificate}")
    relay.emit()

    wait_for_error(relay, "certificate")
    assert kafka.read_all(relay.topic) == []


def test_expired_broker_certificate(connect, kafka):
    relay = connect("EXPIRED", tls(kafka))
    payloads = relay.emit(2)
    wait_for_error(relay, "certificate")

    relay.set(brokers=kafka.address("TLS"))
    assert_delivers(relay, kafka, payloads)


def test_mutual_tls_with_an_expired_certificate_renewed_in_place(connect, kafka):
    authority = kafka.authority
    both = authority.issue("renewed", "relay", days=0)
    issued = time.time()
    wait_until(lambda: time.time() > issued + 1, 5, "the certificate to expire")
    relay = connect(
        "MTLS", tls(kafka) + f"ssl.certificate.location={both}\nssl.key.location={both}"
    )
    payloads = relay.emit(2)
    wait_for_error(relay, "certificate", "ssl")

    authority.issue("renewed", "relay")
    relay.server.reload()
    assert_delivers(relay, kafka, payloads)


def test_wrong_password_then_the_right_one(connect, kafka):
    relay = connect("SASL", sasl(kafka, "alice", WRONG_PASSWORD))
    payloads = relay.emit(2)

    wait_for_error(relay, "authentication")
    finding = brokers_finding(relay)
    assert finding["status"] == "error"
    assert "authentication" in finding["detail"].lower()
    assert "s3cret" not in str(finding)
    assert_no_secret(relay)

    rewrite(relay, sasl(kafka, "alice"))
    assert_delivers(relay, kafka, payloads)


def test_credentials_rotate_under_load(connect, kafka):
    relay = connect("SASL", sasl(kafka, "alice"))
    payloads = []
    for user in ("bob", "alice"):
        payloads += relay.emit(10)
        relay.flush()
        pid = relay.stats()["pid"]
        payloads += relay.emit(5000)
        rewrite(relay, sasl(kafka, user))
        payloads += relay.emit(100)
        relay.flush()
        assert relay.stats()["pid"] != pid

    assert_delivers(relay, kafka, payloads)


@pytest.mark.current_librdkafka
@pytest.mark.parametrize("mechanism", SCRAM)
def test_scram(mechanism, connect, kafka):
    assert_delivers(connect("SASL", sasl(kafka, "alice", mechanism=mechanism)), kafka)


@pytest.mark.old_librdkafka
def test_scram_says_that_it_needs_a_newer_librdkafka(connect, kafka):
    relay = connect("SASL", sasl(kafka, "alice", mechanism="SCRAM-SHA-512"))
    relay.emit()

    wait_for_error(relay, "2.6.1")
    assert "2.6.1" in str(brokers_finding(relay))


def test_acl_denial_holds_events_until_it_is_lifted(connect, kafka, topic):
    relay = connect("SASL", sasl(kafka, "limited"))
    payloads = relay.emit(3)
    wait_for_error(relay, "authoriz")
    assert relay.dead_letters() == []

    kafka.allow("limited", "TOPIC", topic, "WRITE")
    assert_delivers(relay, kafka, payloads)


def test_documented_acls_are_enough_for_exactly_once(connect, kafka, topic, new_topic):
    positions = kafka.create_topic(new_topic(), config={"cleanup.policy": "compact"})
    kafka.allow("limited", "TOPIC", topic, "WRITE")
    kafka.allow("limited", "TOPIC", positions, "READ", "WRITE")
    kafka.allow("limited", "TRANSACTIONAL_ID", topic, "WRITE")
    relay = connect(
        "SASL",
        sasl(kafka, "limited"),
        delivery="exactly_once",
        transactional_id=topic,
        position_topic=positions,
    )
    payloads = relay.emit(2)
    relay.flush(60)
    relay.sql("SELECT pglsn_kafka.restart()")

    assert_delivers(relay, kafka, payloads)


def test_fast_shutdown_with_a_frozen_broker(connect, kafka):
    relay = connect("TLS", tls(kafka))
    payloads = relay.emit(1)
    relay.flush()
    kafka.freeze()
    try:
        payloads += relay.emit(100)
        wait_until(lambda: relay.stats()["events_in_flight"] > 0, 30, "events in flight")
        relay.server.stop("fast", timeout=10)
    finally:
        kafka.thaw()

    relay.server.start()
    assert_delivers(relay, kafka, payloads)


def test_java_client_file_for_sasl(connect, kafka):
    lines = [
        "# Required connection configs for Kafka producer, consumer, and admin",
        "bootstrap.servers=127.0.0.1:1",
        "security.protocol = SASL_SSL",
        "sasl.mechanism: PLAIN ",
        f"sasl.jaas.config={JAAS.format('plain.Plain')} \\",
        "    username='alice' \\",
        f'    password="{PASSWORDS["alice"]}";',
        "ssl.truststore.type=PEM",
        f"ssl.truststore.location={kafka.authority.certificate}",
        "ssl.endpoint.identification.algorithm=",
        "client.dns.lookup=use_all_dns_ips",
        "session.timeout.ms=45000",
        "key.serializer=org.apache.kafka.common.serialization.StringSerializer",
        "acks=all",
        "enable.idempotence=true",
        "compression.type=lz4",
    ]
    assert_delivers(connect("SASL", "\r\n".join(lines).encode("utf-8-sig")), kafka)


def test_java_client_file_with_a_pkcs12_store_and_inline_pem(connect, kafka):
    inline = " \\\n  ".join(kafka.authority.certificate.read_text().splitlines())
    properties = f"""
        security.protocol=SSL
        ssl.truststore.type=PEM
        ssl.truststore.certificates={inline}
        ssl.keystore.type=PKCS12
        ssl.keystore.location={kafka.authority.keystore("client")}
        ssl.keystore.password={KEY_PASSWORD}
        ssl.key.password={KEY_PASSWORD}
    """
    assert_delivers(connect("MTLS", properties), kafka)


def stores(trust, key, password=KEY_PASSWORD):
    return "security.protocol=SSL\n" + "".join(
        f"ssl.{kind}.type=JKS\nssl.{kind}.location={path}\nssl.{kind}.password={password}\n"
        for kind, path in {"truststore": trust, "keystore": key}.items()
    )


def test_a_certificate_from_an_intermediate_authority(connect, kafka):
    authority = kafka.authority
    authority.issue("middle", "Middle CA", is_ca=True)
    authority.issue("leaf", "relay", by="middle")
    files = {path.name: path.read_text() for path in authority.directory.glob("*.[ck][re][ty]")}
    others = authority.directory / "others.pem"
    others.write_text(files["broker.crt"] + files["ca.crt"] + files["middle.crt"])
    store = authority.keystore("leaf", "-certfile", others.name, suffix="jks")
    relay = connect("MTLS", stores(authority.truststore("PKCS12"), store))
    assert_delivers(relay, kafka)

    earlier = [record.value for record in kafka.read_all(relay.topic)]
    chain, key = (
        " \\\n  ".join(text.splitlines())
        for text in (files["leaf.crt"] + files["middle.crt"], files["leaf.key"])
    )
    rewrite(relay, f"{tls(kafka)}ssl.keystore.certificate.chain={chain}\nssl.keystore.key={key}")
    relay.flush(60)
    assert_delivers(relay, kafka, earlier)


def test_stores_that_cannot_be_read_are_both_named_with_their_fix(connect, kafka):
    authority = kafka.authority
    trust, key = authority.truststore("JKS"), authority.keystore("client", "-legacy", suffix="old")
    relay = connect("MTLS", stores(trust, key))
    payloads = relay.emit(2)
    error = wait_for_error(relay, "jks store")
    assert "RC2" in error
    commands = re.findall(r'"(keytool [^"]*)"', error)
    assert len(commands) == 2
    for command in commands:
        run([*shlex.split(command), "-srcstorepass", KEY_PASSWORD, "-deststorepass", KEY_PASSWORD])
    trust, key = (path.with_name(f"{path.name}.p12") for path in (trust, key))
    trust.chmod(0o644)
    key.chmod(0o644)

    for properties, fragments in [
        (stores(trust, key, WRONG_PASSWORD), ["ssl.truststore.password", "ssl.keystore.password"]),
        (stores("missing.p12", trust), ["No such file", "has no key"]),
        (stores("PG_VERSION", "base"), ["neither PKCS #12 nor PEM", "not a regular file"]),
    ]:
        rewrite(relay, properties)
        assert fragments[1] in wait_for_error(relay, fragments[0].lower())

    rewrite(relay, stores(trust, key))
    assert_delivers(relay, kafka, payloads)


def test_the_providers_recipes(connect, kafka):
    page = (CHECKOUT / "docs/logins.md").read_text().partition("## Providers")[2]
    confluent, aiven, strimzi, azure = re.findall(r"```properties\n(.*?)```", page, re.S)
    authority = kafka.authority
    ours = {
        "API_KEY": "alice",
        "API_SECRET": PASSWORDS["alice"],
        "/etc/postgresql/ca.pem": authority.certificate,
        "/etc/postgresql/service.cert": authority.directory / "client.crt",
        "/etc/postgresql/service.key": authority.directory / "client.key",
        "/etc/postgresql/ca.p12": authority.truststore("PKCS12"),
        "/etc/postgresql/user.p12": authority.keystore("client"),
        "CA_PASSWORD": KEY_PASSWORD,
        "USER_PASSWORD": KEY_PASSWORD,
    }
    relay, trust = connect("TLS", tls(kafka)), f"ssl.ca.location={authority.certificate}\n"
    for listener, text in [
        ("SASL", trust + confluent),
        ("MTLS", aiven),
        ("MTLS", strimzi),
        ("SASL", trust + azure),
    ]:
        for name, value in ours.items():
            text = text.replace(name, str(value))
        relay.server.write_file("kafka.properties", text)
        relay.set(brokers=kafka.address(listener))
        assert brokers_finding(relay)["status"] == "ok", brokers_finding(relay)


def test_what_is_left_over_in_a_file_does_no_harm(connect, kafka):
    unused = "ssl.truststore.password=${env:UNUSED}\nssl.key.password=a${b:c}d\n"
    other = " \\\n".join(Authority().certificate.read_text().splitlines())
    relay = connect("TLS", f"{tls(kafka)}{unused}ssl.ca.pem={other}")
    assert_delivers(relay, kafka)

    relay.server.write_file(
        "kafka.properties", "ssl.keystore.location=absent\nsasl.mechanism=PLAIN"
    )
    relay.set(brokers=kafka.bootstrap)
    assert brokers_finding(relay)["status"] == "ok"
    assert "security.protocol" in findings(relay, "settings", "warning")
