"""Settings, and the mistakes in a set-up that a relay must explain without harming the server."""

import re

import psycopg
import pytest
from observe import NO_SPARE_WORKER, delivered, findings, values, values_in

from harness import Relay, wait_until

SECRET = "s3cret-Xy12"


def wait_unhealthy(relay, fragment):
    def error():
        stats = relay.stats()
        text = stats.get("last_error") or ""
        return stats.get("state") in ("retrying", "blocked") and fragment in text and text

    return wait_until(error, 30, lambda: f"{fragment!r}; stats: {relay.stats()}")


def settings_finding(server):
    return server.dicts("SELECT * FROM pglsn_kafka.check() WHERE name = 'settings'")[0]


@pytest.mark.slow
def test_malformed_settings_in_the_file_block_the_relay_and_lose_nothing(relay, kafka, topic):
    server = relay.server
    payloads = []
    for name, bad, fragment in [
        ("tables", "queue.events other", "A comma is missing at character 14"),
        ("brokers", "localhost", "A colon and a port are expected"),
        ("slot", "My-Slot", "not a legal name"),
        ("start_lsn", "12345", "not a WAL position"),
        ("position_topic", "a b", "not a legal name"),
        ("new_topics", "retention.ms=7d", "with no unit"),
        ("conninfo", f"password=a {SECRET}", "not a connection string"),
        ("kafka_options", "acks=1", 'Property "acks" in entry 1 is not allowed'),
        ("kafka_options_file", "absent.properties", "No such file"),
    ]:
        good = server.value(f"SHOW pglsn_kafka.{name}")
        server.configure({f"pglsn_kafka.{name}": bad})
        server.reload()
        error = relay.wait_state("blocked", f"pglsn_kafka.{name}")["last_error"]
        assert fragment in error
        assert SECRET not in error
        payloads += relay.emit()
        server.configure({f"pglsn_kafka.{name}": good})
        server.reload()
        relay.flush()
        assert server.log().count(f'invalid value for parameter "pglsn_kafka.{name}"') == 1

    assert values_in(kafka, topic) == payloads


@pytest.mark.settings({"pglsn_kafka.tables": '"queue.events'})
def test_malformed_setting_at_start_is_logged_once(postgres):
    relay = Relay(postgres).create(wait=False)

    relay.wait_state("blocked", "never closed")
    assert not relay.try_flush(1.5)
    assert postgres.log().count('blocked: invalid value for parameter "pglsn_kafka.tables"') == 1


def test_malformed_list_of_databases_is_reported(relay):
    relay.server.configure({"pglsn_kafka.databases": 'shop, "other'})
    relay.server.reload()

    wait_until(lambda: relay.http("/healthz")[0] == 503, 30, "/healthz to fail")
    assert "pglsn_kafka.databases" in relay.http("/healthz")[1]
    assert "pglsn_kafka_launcher_error 1\n" in relay.http("/metrics")[1]
    query = "SELECT status FROM pglsn_kafka.check() WHERE name = 'database'"
    assert relay.value(query) == "error"


def test_reload_inside_a_transaction_accepts_malformed_text(postgres):
    with postgres.connect(autocommit=False) as session:
        session.execute("SELECT 1")
        postgres.configure({"pglsn_kafka.tables": "a b"})
        postgres.reload()

        def shown():
            return session.execute("SHOW pglsn_kafka.tables").fetchone()[0]

        wait_until(lambda: shown() == "a b", 30, "the session to reload")


def test_refused_statements_keep_secrets_out_of_the_log(postgres):
    for statement in [
        f"ALTER SYSTEM SET pglsn_kafka.kafka_options = 'sasl.password=a {SECRET}'",
        f"ALTER SYSTEM SET pglsn_kafka.kafka_options = 'sasl.password=a {SECRET}=b'",
        f"ALTER SYSTEM SET pglsn_kafka.conninfo = 'password=a {SECRET}'",
        f"ALTER DATABASE shop SET pglsn_kafka.kafka_options = 'sasl.password={SECRET}'",
        f"ALTER DATABASE shop SET pglsn_kafka.conninfo = 'postgresql://relay:{SECRET}@/shop'",
        f"ALTER ROLE postgres SET pglsn_kafka.conninfo = 'password={SECRET}'",
    ]:
        with pytest.raises(psycopg.errors.InvalidParameterValue) as refusal:
            postgres.sql(statement)
        assert SECRET not in str(refusal.value)
        assert refusal.value.diag.message_hint

    assert SECRET not in postgres.log()


def test_reload_applies_new_settings_and_leaves_an_unchanged_relay_alone(relay, kafka, topic):
    relay.sql("CREATE TABLE more (LIKE queue.events INCLUDING ALL)")
    relay.flush()
    pid = relay.stats()["pid"]
    relay.server.set(work_mem="5MB")
    relay.flush()
    assert relay.stats()["pid"] == pid

    relay.set(tables=["queue.events", "More"])
    relay.flush()
    relay.sql("INSERT INTO more (topic, payload) VALUES (%s, '1')", [topic])
    relay.flush()
    assert values_in(kafka, topic) == [b"1"]


def test_values_for_one_database(relay, kafka, topic, new_topic):
    other = Relay(relay.server, "Other-DB", new_topic()).create()
    other.sql('ALTER DATABASE "Other-DB" SET pglsn_kafka.enabled = off')
    other.sql("SELECT pglsn_kafka.restart()")
    other.wait_state("paused")
    held, sent = other.emit(), relay.emit()
    relay.flush()
    assert (values_in(kafka, topic), values_in(kafka, other.topic)) == (sent, [])

    # This session inherits the value that it then resets.
    with other.connect() as session:
        session.execute('ALTER DATABASE "Other-DB" RESET pglsn_kafka.enabled')
        session.execute("SELECT pglsn_kafka.restart()")
        assert session.execute("SELECT pglsn_kafka.flush()").fetchone() == (True,)
    assert values_in(kafka, other.topic) == held


def test_database_names_need_no_quotes(make_postgres):
    server = make_postgres({"pglsn_kafka.databases": ' shop ,My-Shop, "a,b", shop,'})
    for name in ("My-Shop", "a,b"):
        server.create_database(name)
    server.sql("CREATE EXTENSION pglsn_kafka")

    def listed():
        return sorted(name for (name,) in server.sql("SELECT database FROM pglsn_kafka.stats"))

    wait_until(lambda: listed() == ["My-Shop", "a,b", "shop"], 30, lambda: str(listed()))


def test_properties_files_as_people_save_them(postgres):
    """The last line is refused by name and line, which shows how the ones before it were read."""
    postgres.sql("CREATE EXTENSION pglsn_kafka")
    postgres.sql("ALTER DATABASE shop SET pglsn_kafka.kafka_options_file = 'kafka.properties'")
    text = "# café \\\n! note\n\n  linger.ms : 5 \nclient.id a\\\n   b\\u00e9\\\\\nac\\\n ks=1"
    for content in [
        text.encode(),
        text.encode("utf-8-sig"),
        text.encode("latin-1"),
        text.encode("utf-16"),
        text.encode("utf-16-be"),
        text.replace("\n", "\r\n").encode(),
        text.replace("\n", "\r").encode(),
    ]:
        postgres.write_file("data/kafka.properties", content)
        assert 'Property "acks" on line 7 is not allowed' in settings_finding(postgres)["detail"]


def test_files_that_cannot_work_are_told_why(postgres):
    postgres.sql("CREATE EXTENSION pglsn_kafka")
    postgres.sql("ALTER DATABASE shop SET pglsn_kafka.kafka_options_file = 'kafka.properties'")
    postgres.sql("ALTER DATABASE shop SET pglsn_kafka.brokers = ''")
    oauth = "security.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER\n"
    jaas = "a.PlainLoginModule required"
    for content, fragment in [
        ('sasl.mechanism="PLAIN"', '"sasl.mechanism" on line 1 has quotes'),
        ("acks='all'", "has quotes"),
        ("ssl.ca.location=\u201c/etc/ca.pem\u201d", "has quotes"),
        (f"sasl.jaas.config=\"{jaas} password='{SECRET}';\"", "has quotes"),
        (f"sasl.jaas.config={jaas} password=\u201c{SECRET}\u201d;", "has curly quotes"),
        (
            f"sasl.jaas.config={jaas} \\ \npassword='{SECRET}';",
            "after the backslash that ends line 1",
        ),
        (f"sasl.jaas.config={jaas}\npassword='{SECRET}';", "end that with a backslash"),
        (f'sasl.jaas.config={jaas} password="${{env:PASSWORD}}";', "has a placeholder"),
        ("ssl.key.password=${file:/run/secrets:key}", "has a placeholder"),
        ("sasl.password=${PASSWORD}", "has a placeholder"),
        ("sasl.username={{ CLUSTER_API_KEY }}", "has a placeholder"),
        ("security.protocol=SSL # always", "has a comment"),
        ("secuirty.protocol=SSL", "Did you mean security.protocol?"),
        ("SECURITY_PROTOCOL=SSL", "Did you mean security.protocol?"),
        (f"sasl.jass.config={jaas};", "Did you mean sasl.jaas.config?"),
        ("producer.security.protocol=SSL", "Write just security.protocol."),
        ("sasl.jaas.config=com.example.OwnLoginModule required;", "only Java can load"),
        (f"sasl.jaas.config={jaas} username=a pasword={SECRET};", "an option, number 2,"),
        ("security.protocol=SASL_SSL\nsasl.mechanism=GSSAPI", "needs a keytab"),
        ("sasl.kerberos.kinit.cmd=kinit -k", "would run other code"),
        ("sasl.oauthbearer.method=odic", "Use default, oidc or"),
        (f'sasl.jaas.config=a.PlainLoginModule required password="{SECRET};', "is malformed"),
        ("security.protocol=SASL_SSL", "no mechanism is set"),
        ("security.protocol=SASL_SSL\nsasl.mechanism=plain", "needs a user name and a password"),
        (oauth, "no source of tokens"),
        (f"{oauth}sasl.oauthbearer.method=default", "no source of tokens"),
        (f"{oauth}enable.sasl.oauthbearer.unsecure.jwt=false", "no source of tokens"),
        (f"sasl.password=\n{SECRET}", "The property on line 2 is not one"),
        ("ssl.ca.location=C:\\users\\ca.pem", "malformed \\u escape"),
        (b"\xfe\xed\xfe\xed\0\0\0\2", "not text"),
        ("#" * 2_000_000, "larger than 1 MB"),
    ]:
        postgres.write_file("data/kafka.properties", content)
        finding = settings_finding(postgres)
        assert finding["status"] == "error"
        assert fragment in f"{finding['detail']} {finding['hint']}"
        assert SECRET not in str(finding)


@pytest.mark.slow
def test_a_shared_file_has_its_faults_told_at_once_and_its_strangers_listed(postgres):
    postgres.sql("CREATE EXTENSION pglsn_kafka")
    postgres.set(**{"pglsn_kafka.kafka_options_file": "kafka.properties"})
    strangers = [
        "use.latest.version",
        "ssl.client.auth",
        "sasl.login.retry.backoff.ms",
        "producer.security.protocol",
        "schema.registry.ssl.truststore.location",
        "topic",
    ]
    text = "".join(f"{name}=1\n" for name in strangers)
    text += 'security.protocol=SSL\nclient.id="a #1"\nsasl.password="p$x{y} #z"\n'
    postgres.write_file("data/kafka.properties", f"{text}my.S3cret=x")
    finding = settings_finding(postgres)
    assert finding["status"] == "ok", finding
    assert finding["detail"].endswith(f"ignored: {', '.join(strangers[:-1])}, line 6, line 10")

    faults = "acks=1\nlingr.ms=5\nssl.ca.location=C:\\users\nplugin.library.paths=x"
    postgres.write_file("data/kafka.properties", text + faults)
    finding = settings_finding(postgres)
    assert sorted(re.findall(r"on line (\d+)", finding["detail"])) == ["10", "11", "12", "13"]
    assert "acks=all" in finding["hint"] and "linger.ms?" in finding["hint"]


def test_pausing_works_whatever_else_is_wrong(relay):
    path = relay.server.write_file("kafka.properties", "acks=1")
    relay.server.configure({"pglsn_kafka.tables": "a b", "pglsn_kafka.brokers": "no port"})
    relay.set(kafka_options_file=path)
    relay.wait_state("blocked")

    relay.pause()

    relay.resume(wait=False)
    relay.wait_state("blocked")


def test_a_misspelt_table_is_told_the_nearest_name(relay):
    relay.sql("CREATE TABLE queue.event_log (); CREATE TABLE invoices ()")
    for written in ("queue.evnets", "queu.events", "events", "queue.event", '"Queue"."Events"'):
        relay.set(tables=written)
        assert "Did you mean queue.events" in findings(relay, "tables", "warning"), written
    relay.server.wait_log("DETAIL: +Did you mean queue.events")

    relay.set(tables="queue.outbox")
    assert "CREATE TABLE queue.outbox" in findings(relay, "tables", "warning")


def test_value_that_librdkafka_refuses(relay):
    relay.set(kafka_options="compression.type=rar")

    relay.wait_state("blocked", "compression.codec")


@pytest.mark.settings({"shared_preload_libraries": None})
def test_not_preloaded(postgres):
    created = postgres.psql("CREATE EXTENSION pglsn_kafka")

    assert "shared_preload_libraries" in created.stderr
    for query in ("TABLE pglsn_kafka.stats", "SELECT pglsn_kafka.metrics()"):
        with pytest.raises(psycopg.Error, match="shared_preload_libraries"):
            postgres.sql(query)


@pytest.mark.settings({"wal_level": "replica"})
def test_wal_level_too_low(postgres):
    relay = Relay(postgres).create(wait=False)

    assert "logical" in relay.wait_state("blocked", "wal_level")["last_error"]
    logged = postgres.log().count("wal_level")
    assert logged > 0
    assert not relay.try_flush(1.5)
    assert postgres.log().count("wal_level") == logged


@pytest.mark.settings({"pglsn_kafka.decoder": "wal2json"})
@pytest.mark.slow
def test_wal2json_missing(make_postgres, stage_without_wal2json, kafka, topic):
    relay = Relay(make_postgres(stage=stage_without_wal2json), topic=topic).create(wait=False)

    assert "native" in wait_unhealthy(relay, "wal2json")
    assert not relay.try_flush(1.5)
    assert len(relay.server.log().splitlines()) < 50

    relay.set(decoder="native")
    relay.wait_state("streaming")
    payloads = relay.emit()
    relay.flush()
    assert values_in(kafka, topic) == payloads


@pytest.mark.settings(NO_SPARE_WORKER)
@pytest.mark.slow
def test_least_privilege_role_with_a_password_file(relay, kafka, topic):
    server = relay.server
    server.sql(f"CREATE ROLE relay LOGIN REPLICATION PASSWORD '{SECRET}'")
    if server.value("SELECT current_setting('output_plugin_libraries', true)") is not None:
        server.sql("ALTER ROLE relay SET output_plugin_libraries = 'wal2json', 'pglsn_kafka'")
    server.write_file(
        "data/pg_hba.conf",
        "local shop relay scram-sha-256\nhost all postgres 127.0.0.1/32 trust\n",
    )
    relay.set(conninfo="user=relay")

    assert "conninfo" in wait_unhealthy(relay, "password")
    payloads = relay.emit()
    assert not relay.try_flush(1.5)
    assert len(server.log().splitlines()) < 60

    passfile = server.write_file("pgpass", f"*:*:*:relay:{SECRET}\n")
    relay.set(conninfo=f"user=relay passfile={passfile}.absent")
    wait_unhealthy(relay, "No such file")
    relay.set(conninfo=f"user=relay passfile={server.write_file('other', '*:*:*:x:y')}")
    wait_unhealthy(relay, "has no line for this login")
    passfile.chmod(0o644)
    relay.set(conninfo=f"user=relay passfile={passfile}")
    assert "chmod 0600" in wait_unhealthy(relay, "mode 0644")
    assert "mode 0644" in findings(relay, "login", "error")
    passfile.chmod(0o600)
    relay.flush()
    assert values_in(kafka, topic) == payloads
    assert server.value("SELECT usename FROM pg_stat_replication") == "relay"


@pytest.mark.settings(NO_SPARE_WORKER)
def test_output_plugin_libraries(postgres, kafka, topic):
    """Minor releases without the setting allow every plugin, so both roles just work there."""
    restricted = postgres.value("SELECT current_setting('output_plugin_libraries', true)")
    postgres.sql("CREATE ROLE relay LOGIN REPLICATION")
    relay = Relay(postgres, topic=topic).create()
    payloads = relay.emit()
    relay.flush()
    assert postgres.value("SELECT current_setting('output_plugin_libraries', true)") == restricted

    relay.set(conninfo="user=relay")
    if restricted is not None:
        assert "ALTER ROLE" in wait_unhealthy(relay, "output_plugin_libraries")
        query = "SELECT hint FROM pglsn_kafka.check() WHERE name = 'plugin_allowed'"
        postgres.sql(postgres.value(query))
        relay.sql("SELECT pglsn_kafka.restart()")
    payloads += relay.emit()
    relay.flush()
    assert values_in(kafka, topic) == payloads


@pytest.mark.slow
def test_a_reload_reaches_a_relay_that_is_just_starting(relay, kafka, topic):
    relay.sql("CREATE TABLE t (topic text, payload text)")
    restarts = relay.stats()["restarts"]
    with relay.connect() as session:

        def reload(*changes):
            for change in changes:
                session.execute(f"ALTER SYSTEM {change}")
            session.execute("SELECT pg_reload_conf()")

        def holds(condition):
            return session.execute(f"SELECT {condition} FROM pglsn_kafka.stats").fetchone()[0]

        # The relay starts again for its new setting, and then pauses before it heeds signals.
        reload("SET post_auth_delay = 1", "SET pglsn_kafka.tables = ''")
        wait_until(lambda: holds(f"restarts > {restarts}"), 30, "the next relay")
        reload("RESET post_auth_delay", "SET pglsn_kafka.tables = 't'")
        wait_until(lambda: holds("pid IS NOT NULL"), 30, "that relay's start")

    relay.flush()
    relay.sql("INSERT INTO t VALUES (%s, 'listed')", [topic])
    assert values(delivered(relay, kafka)) == [b"listed"]
