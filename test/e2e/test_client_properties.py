"""Properties mean what they mean to Kafka's other clients, under each of their names."""

import base64

import pytest
from observe import findings

from harness import Relay, free_port
from harness.oauth import Issuer

# Each alias in CONFIGURATION.md of librdkafka 2.0 to 2.15, its property, and some values.
ALIASES = [
    ("acks", "request.required.acks", "all", "1"),
    ("bootstrap.servers", "metadata.broker.list", "kafka:9092"),
    ("compression.type", "compression.codec", "zstd"),
    ("delivery.timeout.ms", "message.timeout.ms", "0", "5"),
    ("enable.auto.commit", "auto.commit.enable", "false"),
    ("linger.ms", "queue.buffering.max.ms", "5"),
    ("max.in.flight", "max.in.flight.requests.per.connection", "1"),
    ("max.partition.fetch.bytes", "fetch.message.max.bytes", "1000"),
    ("retries", "message.send.max.retries", "2147483647", "0"),
    ("sasl.mechanism", "sasl.mechanisms", "AWS_MSK_IAM", "other"),
    ("sasl.oauthbearer.client.credentials.client.id", "sasl.oauthbearer.client.id", "a"),
    ("sasl.oauthbearer.client.credentials.client.secret", "sasl.oauthbearer.client.secret", "a"),
]


@pytest.mark.slow
def test_a_property_and_its_aliases_are_treated_alike(postgres):
    relay = Relay(postgres)
    relay.sql("CREATE EXTENSION pglsn_kafka")
    relay.sql("ALTER DATABASE shop SET pglsn_kafka.kafka_options_file = 'kafka.properties'")
    relay.sql("ALTER DATABASE shop SET pglsn_kafka.brokers = ''")
    relay.sql("""CREATE FUNCTION refusal_of(options text) RETURNS text LANGUAGE plpgsql AS $$
        DECLARE hint text;
        BEGIN
            EXECUTE format('ALTER DATABASE template1 SET pglsn_kafka.kafka_options = %L', options);
            RETURN NULL;
        EXCEPTION WHEN invalid_parameter_value THEN
            GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
            RETURN hint;
        END $$""")

    def file_verdict(text):
        postgres.write_file("data/kafka.properties", text)
        return relay.sql("SELECT status, hint FROM pglsn_kafka.check() WHERE name = 'settings'")

    def verdicts(line):
        return file_verdict(line), relay.value("SELECT refusal_of(%s)", [line])

    for alias, name, *values in ALIASES:
        for value in values:
            expected = verdicts(f"{alias}={value}")
            assert verdicts(f"{name}={value}") == expected, name
            assert verdicts(f"topic.{name}={value}") == expected, name

    # A prefixed property is refused only if the relay has no value for it under any name.
    nothing_wrong = file_verdict("group.id=a")
    for text in [
        "producer.sasl.mechanism=PLAIN\nsasl.mechanisms=PLAIN",
        "producer.sasl.mechanisms=PLAIN\nsasl.mechanism=PLAIN",
        "producer.ssl.truststore.certificates=a\nssl.ca.pem=a",
    ]:
        assert file_verdict(text) == nothing_wrong, text


def test_an_oauth_secret_is_encoded_as_by_the_client_whose_file_it_is(make_postgres):
    """The token is asked for before any broker is, so none is needed."""
    relay = Relay(make_postgres({"pglsn_kafka.enabled": "off"}))
    relay.sql("CREATE EXTENSION pglsn_kafka")
    relay.sql("ALTER DATABASE shop SET pglsn_kafka.kafka_options_file = 'kafka.properties'")
    relay.sql(f"ALTER DATABASE shop SET pglsn_kafka.brokers = '127.0.0.1:{free_port()}'")
    login = "sasl.jaas.config=a.OAuthBearerLoginModule required"
    kafka = f'{login} clientId="a:b" clientSecret="+%41 ~*é";'
    strimzi = f'{login} oauth.client.id="a:b" oauth.client.secret="+%41 ~*é";'
    plain, encoded = "a:b:+%41 ~*é", "a%3Ab:%2B%2541+%7E*%C3%A9"
    with Issuer() as issuer:
        common = f"""security.protocol=SASL_PLAINTEXT
            sasl.mechanism=OAUTHBEARER
            sasl.oauthbearer.method=oidc
            sasl.oauthbearer.token.endpoint.url={issuer.url}
        """
        for text, expected in [
            (kafka, plain),
            (f"sasl.oauthbearer.header.urlencode=true\n{kafka}", encoded),
            (strimzi, encoded),
            (f"sasl.oauthbearer.header.urlencode=false\n{strimzi}", plain),
        ]:
            relay.server.write_file("data/kafka.properties", common + text)
            found = findings(relay, "brokers", "error")
            given = issuer.requests[-1].headers["Authorization"].split()[1]
            assert base64.b64decode(given).decode() == expected, text
        assert "sasl.oauthbearer.header.urlencode" in found
