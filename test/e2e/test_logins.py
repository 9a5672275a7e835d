"""OIDC, Amazon MSK's IAM and Kerberos, on a real broker.

Every source of AWS's credentials is a stand-in on loopback, or a file of the test's.
"""

import time
from contextlib import closing
from types import SimpleNamespace
from urllib.parse import parse_qsl

import pytest
from observe import assert_no_secret, delivered, findings, values

from harness import Kafka, Relay, wait_until
from harness.aws import CONTAINER_TOKEN, WEB_TOKEN, Aws, MskProxy, credentials_of
from harness.commit_proxy import LISTENER
from harness.kerberos import REALM, Kdc
from harness.oauth import Issuer
from harness.process import children
from harness.secure import PASSWORDS, Authority

pytestmark = pytest.mark.slow

SECURITY = "org.apache.kafka.common.security"
OAUTH = f"{SECURITY}.oauthbearer.OAuthBearerLoginModule required"
KERBEROS = "com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true storeKey=true"
IAM = "software.amazon.msk.auth.iam"
ROLE = "arn:aws:iam::123456789012:role/"


@pytest.fixture(scope="session")
def site():
    with Kdc() as kdc:
        unsigned = f'{OAUTH} unsecuredLoginStringClaim_sub="broker";'
        keytab = kdc.keytab("broker", "kafka/127.0.0.1")
        proxied = f"listener.name.{LISTENER.lower()}"
        cluster = Kafka(
            listeners={"SASL": "SASL_PLAINTEXT", LISTENER: "SASL_PLAINTEXT"},
            jvm_args=[f"-Djava.security.krb5.conf={kdc.config}"],
            properties={
                "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
                "super.users": "User:ANONYMOUS;User:alice;User:relay",
                "sasl.kerberos.service.name": "kafka",
                "listener.name.sasl.sasl.enabled.mechanisms": "GSSAPI,OAUTHBEARER",
                "listener.name.sasl.oauthbearer.sasl.jaas.config": unsigned,
                "listener.name.sasl.gssapi.sasl.jaas.config": (
                    f'{KERBEROS} isInitiator=false keyTab="{keytab}" '
                    f'principal="kafka/127.0.0.1@{REALM}";'
                ),
                f"{proxied}.sasl.enabled.mechanisms": "OAUTHBEARER",
                f"{proxied}.oauthbearer.sasl.jaas.config": unsigned,
            },
        )
        with closing(MskProxy(cluster)) as msk, cluster:
            yield SimpleNamespace(kafka=cluster, kdc=kdc, msk=msk)


@pytest.fixture
def kafka(site):
    return site.kafka


@pytest.fixture
def log_in(make_postgres, topic):
    """Starts or restarts the test's server with these options and this environment."""
    server = make_postgres({"pglsn_kafka.kafka_options_file": "kafka.properties"}, start=False)
    relay = Relay(server, topic=topic)
    payloads = []

    def start(brokers, properties, environment=None):
        is_new = not server.running
        if not is_new:
            assert_no_secret(relay)
            server.stop()
        server.write_file(
            "data/kafka.properties", f"security.protocol=SASL_PLAINTEXT\n{properties}"
        )
        server.configure({"pglsn_kafka.brokers": brokers})
        server.launcher = [f"{name}={value}" for name, value in (environment or {}).items()]
        server.start()
        return relay.create(wait=False) if is_new else relay

    def assert_delivers(kafka):
        payloads.extend(relay.emit(2))
        assert list(dict.fromkeys(values(delivered(relay, kafka)))) == payloads

    start.assert_delivers = assert_delivers
    yield start
    assert_no_secret(relay)


def test_oidc_with_any_librdkafka(log_in, kafka):
    authority = Authority()
    with Issuer(authority.issue("issuer", "issuer")) as issuer:
        issuer.life = 4
        properties = f"""
            sasl.mechanism=OAUTHBEARER
            sasl.login.callback.handler.class={SECURITY}.oauthbearer.OAuthBearerLoginCallbackHandler
            sasl.oauthbearer.token.endpoint.url={issuer.url}/token
            sasl.jaas.config={OAUTH} clientId="relay" clientSecret="{PASSWORDS["alice"]}" \\
                scope="a b&c" extension_logicalCluster="one" extension_identityPoolId="two";
        """
        trusted = f"{properties}https.ca.location={authority.certificate}\n"
        relay = log_in(kafka.address("SASL"), trusted)
        log_in.assert_delivers(kafka)
        asked = len(issuer.requests)
        wait_until(lambda: len(issuer.requests) > asked, 30, "a renewal while idle")
        form = dict(parse_qsl(issuer.requests[0].body.decode()))
        assert form == {"grant_type": "client_credentials", "scope": "a b&c"}

        for text, fragment in [
            (properties, "certificate"),
            (trusted.replace(PASSWORDS["alice"], "wrong-s3cret"), "status 401 (invalid_client)"),
        ]:
            relay.server.write_file(
                "data/kafka.properties", f"security.protocol=sasl_plaintext{text}"
            )
            assert fragment in findings(relay, "brokers", "error")
        relay.server.reload()
        relay.wait_state("retrying", "invalid_client")


def keys_file(*profiles):
    sections = [
        f"[{name}] # ours\r\naws_access_key_id = {key}\r\n"
        f"AWS_SECRET_ACCESS_KEY={credentials_of(key).secret_key}\r\n"
        for name, key in profiles
    ]
    return "\ufeff" + "".join(sections)


def test_msk_iam_with_each_source_of_credentials(log_in, kafka, site):
    msk, directory = site.msk, site.kdc.directory
    files = {
        "web": f"{WEB_TOKEN}\n",
        "pod": CONTAINER_TOKEN,
        "credentials": keys_file(("default", "AKIA-DEFAULT"), ("base", "AKIA-BASE")),
        "config": f"[profile chain]\ns3 =\n  role_arn = no\nrole_arn={ROLE}b\nsource_profile=base",
    }
    for name, text in files.items():
        (directory / name).write_text(text)
    module = (
        f"sasl.mechanism=AWS_MSK_IAM\nsasl.jaas.config={IAM}.IAMLoginModule required {{}};\n"
        f"sasl.client.callback.handler.class={IAM}.IAMClientCallbackHandler"
    )
    bearer = (
        f"sasl.mechanism=OAUTHBEARER\nsasl.jaas.config={OAUTH};\n"
        f"sasl.login.callback.handler.class={IAM}.IAMOAuthBearerLoginCallbackHandler\n"
        f"sasl.client.callback.handler.class={IAM}.IAMOAuthBearerLoginCallbackHandler"
    )
    session = credentials_of("ASIA-ENV")
    keys = {
        "AWS_ACCESS_KEY_ID": session.access_key,
        "AWS_SECRET_ACCESS_KEY": session.secret_key,
        "AWS_SESSION_TOKEN": session.token,
    }
    profiles = {
        "AWS_SHARED_CREDENTIALS_FILE": directory / "credentials",
        "AWS_CONFIG_FILE": directory / "config",
    }
    web = {"AWS_ROLE_ARN": f"{ROLE}a", "AWS_WEB_IDENTITY_TOKEN_FILE": directory / "web"}
    role = f'awsRoleArn="{ROLE}c" awsRoleSessionName="mine" awsRoleExternalId="x"'
    with Aws() as aws:
        pod = {
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{aws.url}/container",
            "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": directory / "pod",
        }
        for properties, environment, key in [
            (bearer, keys | web | profiles | pod, "ASIA-ENV"),
            (bearer, web | profiles | pod, "ASIA-a-pglsn_kafka-WEB-"),
            (bearer, profiles | pod, "AKIA-DEFAULT"),
            (
                module.format("awsProfileName=chain"),
                keys | profiles,
                "ASIA-b-pglsn_kafka-AKIA-BASE",
            ),
            (module.format(role), pod, "ASIA-c-mine-x-ASIA-CONTAINER-"),
            (module.format(""), {}, "ASIA-INSTANCE-"),
        ]:
            aws.life = 3600 if environment else 4
            msk.keys.clear()
            relay = log_in(msk.address, properties, aws.environment() | environment)
            log_in.assert_delivers(kafka)
            assert msk.keys and all(each.startswith(key) for each in msk.keys), msk.keys

        # While idle, it gets the instance's next keys, and logs in with those after a cut.
        asked, used = len(aws.requests), set(msk.keys)
        wait_until(lambda: len(aws.requests) > asked + 3, 30, "a renewal while idle")
        msk.heal()
        log_in.assert_delivers(kafka)
        assert set(msk.keys) > used
        assert findings(relay, "brokers", "ok")

        (directory / "web").write_text("stale-s3cret")
        relay = log_in(msk.address, bearer, aws.environment() | web | pod)
        assert "role/a, answers with status 403 (AccessDenied)" in findings(
            relay, "brokers", "error"
        )
        for lines, fragment in [
            (module.format("awsProfileName=absent"), 'profile "absent" is missing'),
            (f"{bearer}\nsasl.aws.region=eu west", "region is malformed"),
            (module.format('awsRoleAccessKeyId=AKIA awsRoleSecretAccessKey="s3cret"'), "Connect"),
        ]:
            relay.server.write_file(
                "data/kafka.properties", f"security.protocol=SASL_PLAINTEXT\n{lines}"
            )
            assert fragment in findings(relay, "brokers", "error")


def test_kerberos_with_a_keytab_and_no_command(log_in, kafka, site):
    kdc = site.kdc
    keytab = kdc.keytab("client", "nobody", "relay")
    kdc.admin('modprinc -maxlife "5 seconds" relay')
    keytab = keytab.rename(keytab.with_name('$(touch oops) "`.keytab'))
    properties = f"""sasl.kerberos.service.name=kafka
        sasl.jaas.config={KERBEROS} keyTab='{keytab}' principal="relay@{REALM}";"""
    relay = log_in(kafka.address("SASL"), properties, {"KRB5_CONFIG": kdc.config})
    log_in.assert_delivers(kafka)
    assert not children(relay.sender_pid())
    assert not (relay.server.data / "oops").exists()

    # Its ticket has ended when the broker comes back, and the same sender gets another.
    sender, tickets, since = (
        relay.sender_pid(),
        kdc.log_path.read_text().count("AS_REQ"),
        time.time(),
    )
    kafka.kill()
    wait_until(lambda: time.time() > since + 5, 10, "the ticket to end")
    kafka.start()
    log_in.assert_delivers(kafka)
    assert kdc.log_path.read_text().count("AS_REQ") > tickets
    assert (relay.sender_pid(), findings(relay, "brokers", "error")) == (sender, "")

    for old, new, fragment in [
        ("relay@", "stranger@", "No key table entry found for stranger"),
        (keytab.name, "absent", "not found"),
        ("name=kafka", "name=other", "Server other/127.0.0.1@SHOP.TEST not found"),
    ]:
        text = f"security.protocol=SASL_PLAINTEXT\n{properties.replace(old, new)}"
        relay.server.write_file("data/kafka.properties", text)
        assert fragment in findings(relay, "brokers", "error")
