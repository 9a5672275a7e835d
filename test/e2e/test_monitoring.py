"""The views, the metrics, and the alert rules and dashboard that are built on them."""

import json
import re
import urllib.parse
import urllib.request
from contextlib import suppress
from datetime import timedelta

import psycopg
import pytest
from capturing import EXACTLY_ONCE, ORDERS, capture
from observe import NO_AUTO_CREATE, wait_stats

from harness import Relay, free_port, wait_until
from harness.paths import CHECKOUT
from harness.process import run, spawn

DOCS = CHECKOUT / "docs"
VIEWS = ("stats", "topic_stats", "broker_stats")
TOPICS = "SELECT * FROM pglsn_kafka.topic_stats"


def metrics(relay):
    return relay.value("SELECT pglsn_kafka.metrics()")


def samples(text):
    lines = (line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))
    return {series: float(value) for series, value in lines}


def assert_promtool_accepts(text):
    result = run(["promtool", "check", "metrics"], stdin=text)
    assert result.stdout + result.stderr == ""


def lsn_number(text):
    high, low = text.split("/")
    return int(high, 16) << 32 | int(low, 16)


def wait_for_broker(relay):
    query = "SELECT * FROM pglsn_kafka.broker_stats WHERE state = 'up' AND rtt IS NOT NULL"
    return wait_until(lambda: relay.dicts(query), 30, "a broker with a round-trip time")[0]


@pytest.fixture
def used_relay(relay):
    """Has delivered ten events and dead-lettered one, so that every series has a sample."""
    relay.sql("SELECT pglsn_kafka.set_retention('queue.events', '1 day', 'added_at')")
    relay.emit(10)
    relay.insert("1", topic="not a topic")
    relay.flush()
    wait_for_broker(relay)
    return relay


@pytest.fixture
def full_relay(used_relay, new_topic):
    """Also has a stale table."""
    used_relay.sql(f"{ORDERS}; INSERT INTO orders VALUES (1)")
    capture(used_relay, topic=new_topic())
    used_relay.wait_snapshots()
    used_relay.sql("TRUNCATE orders")
    wait_until(lambda: "capture_stale_since" in metrics(used_relay), 30, "a stale table")
    return used_relay


def topic_rows(relay):
    return {row["topic"]: row for row in relay.dicts(TOPICS)}


def wait_problem(relay, topic, words):
    def matching():
        row = topic_rows(relay).get(topic)
        return row if row and words in (row["problem"] or "") else None

    return wait_until(matching, 30, lambda: f"{words!r} in {topic_rows(relay).get(topic)}")


def test_views(used_relay, kafka, topic):
    relay = used_relay
    stats = relay.stats()
    topics = {row["topic"]: row for row in relay.dicts("TABLE pglsn_kafka.topic_stats")}

    counts = [stats[name] for name in ("events_received", "events_delivered", "dead_letters")]
    assert counts == [11, 10, 1]
    assert (stats["events_in_flight"], stats["lag"]) == (0, timedelta(0))
    assert 0 <= stats["lag_bytes"] <= stats["retained_wal_bytes"]
    assert stats["slot"] == "pglsn_kafka_shop"
    assert relay.value("SELECT datname FROM pg_stat_activity WHERE pid = %s", [stats["pid"]])
    assert topics.keys() == {topic, "(other)"}
    assert topics[topic]["events_delivered"] == 10
    assert topics[topic]["bytes_delivered"] == stats["bytes_delivered"] >= 81
    assert topics[topic]["last_delivery_at"] == stats["last_delivery_at"]
    assert topics["(other)"]["dead_letters"] == 1
    assert wait_for_broker(relay)["address"] == kafka.bootstrap


def test_metrics_agree_with_the_views(used_relay, topic):
    relay = used_relay
    assert_promtool_accepts(metrics(relay))
    relay.pause()
    stats, series = relay.stats(), samples(metrics(relay))

    def own(name, labels=""):
        return series[f'pglsn_kafka_{name}{{database="shop"{labels}}}']

    for name in ("events_received", "events_delivered", "bytes_delivered", "dead_letters"):
        assert own(f"{name}_total") == stats[name]
    assert own("confirmed_lsn") == lsn_number(stats["confirmed_lsn"])
    assert own("last_delivery_timestamp_seconds") == stats["last_delivery_at"].timestamp()
    assert (own("state", ',state="paused"'), own("state", ',state="streaming"')) == (1, 0)
    assert own("topic_events_delivered_total", f',topic="{topic}"') == 10
    buckets = [value for name, value in series.items() if "_bucket{" in name]
    assert buckets == sorted(buckets)
    assert buckets[-1] == own("delivery_latency_seconds_count") == 10
    assert 0 < own("delivery_latency_seconds_sum") < 300
    assert {name: value for name, value in series.items() if name.startswith("pg_listener")} == {
        "pg_listener_processed_messages_total": 10,
        "pg_listener_last_committed_wal_location": own("confirmed_lsn"),
        "pg_listener_logged_errors_total": stats["errors"],
        "pg_listener_raw_buffer_bytes": stats["buffer_bytes"],
        "pg_listener_received_heartbeats_total": stats["heartbeats"],
    }


@pytest.mark.slow
def test_lag_grows_while_nothing_is_delivered(relay):
    relay.set(brokers=f"127.0.0.1:{free_port()}")
    relay.wait_state("retrying")
    relay.emit(100)
    first = wait_until(lambda: relay.stats()["lag"], 30, "a lag")

    stats = relay.stats()
    assert stats["lag"] > first
    assert stats["lag_bytes"] > 5000
    relay.sql("SELECT pglsn_kafka.reset_stats()")
    assert relay.stats()["last_error"]

    relay.pause()
    relay.server.restart()
    stats = relay.wait_state("paused")
    assert stats["lag"] is None
    assert stats["retained_wal_bytes"] >= stats["lag_bytes"] > 5000


def test_dead_letters_waiting_follows_the_table(relay):
    def wait_for(count):
        wait_stats(relay, lambda stats: stats["dead_letters_waiting"] == count, 5)
        assert samples(metrics(relay))['pglsn_kafka_dead_letters_waiting{database="shop"}'] == count

    wait_for(0)
    relay.emit(3, "not a topic")
    wait_for(3)
    relay.sql("SELECT pglsn_kafka.reset_stats()")
    relay.pause()
    relay.server.restart()
    wait_for(3)
    relay.sql("DELETE FROM pglsn_kafka.dead_letters WHERE payload = '{\"n\": 1}'")
    wait_for(2)
    relay.resume()
    relay.sql("UPDATE pglsn_kafka.dead_letters SET topic = %s", [relay.topic])
    relay.sql("SELECT pglsn_kafka.retry_dead_letters()")
    wait_for(0)


def test_a_slot_that_no_relay_reads_keeps_its_series(relay):
    retained = 'pglsn_kafka_retained_wal_bytes{database="shop"}'
    relay.flush()
    for settings, state in [
        ({"enabled": False}, "paused"),
        ({"enabled": True, "brokers": ""}, "waiting"),
    ]:
        relay.set(**settings)
        relay.wait_state(state)
        assert samples(metrics(relay))[retained] > 0

    relay.set(databases="postgres")

    for _ in range(2):
        wait_until(
            lambda: samples(metrics(relay))["pglsn_kafka_unlisted_slots"] == 1, 30, "the slot"
        )
        assert samples(metrics(relay))[retained] > 0
        assert_promtool_accepts(metrics(relay))
        relay.server.restart()
    relay.sql("SELECT pglsn_kafka.drop_slot()")
    series = samples(metrics(relay))
    assert (series["pglsn_kafka_unlisted_slots"], retained in series) == (0, False)


@pytest.mark.parametrize("page", ["monitoring.md", "troubleshooting.md"])
@pytest.mark.slow
def test_the_manuals_first_query_tells_past_from_present(relay, kafka, page):
    query = re.search(r"```sql\n(.*?);", (DOCS / page).read_text(), re.S)[1]
    address = f"127.0.0.1:{free_port()}"
    relay.set(brokers=address)
    relay.wait_state("retrying", address)
    assert address in str(relay.sql(query))

    relay.set(brokers=kafka.bootstrap)

    assert address in relay.wait_state("streaming")["last_error"]
    assert address not in str(relay.sql(query))


@pytest.mark.slow
def test_a_relay_is_not_streaming_before_a_broker_has_answered(make_postgres):
    server = make_postgres({"pglsn_kafka.brokers": f"127.0.0.1:{free_port()}"})
    relay = Relay(server).create(wait=False)
    seen = set()

    wait_until(lambda: seen.add(relay.stats()["state"]) or "retrying" in seen, 30, "a failure")

    assert "streaming" not in seen


def test_reset_stats_touches_only_this_database(used_relay, new_topic):
    relay = used_relay
    other = Relay(relay.server, "other", new_topic()).create()
    other.emit(3)
    other.flush()
    assert samples(metrics(relay))["pg_listener_processed_messages_total"] == 13
    before = relay.stats()["stats_reset"]

    relay.sql("SELECT pglsn_kafka.reset_stats()")
    relay.emit(2)
    relay.flush()
    stats = relay.stats()
    assert (stats["events_delivered"], stats["dead_letters"], stats["last_error"]) == (2, 0, None)
    assert before is None or stats["stats_reset"] > before
    query = "SELECT database, topic, events_delivered FROM pglsn_kafka.topic_stats"
    assert relay.sql(query) == [("other", other.topic, 3), ("shop", relay.topic, 2)]


def test_topics_are_bounded(relay, topic):
    """The events are too large for the producer, so the broker need not make 250 topics."""
    relay.set(kafka_options="message.max.bytes=1000")
    relay.flush()
    relay.sql(
        """INSERT INTO queue.events (topic, payload)
           SELECT %s::text || n, to_json(repeat('x', 2000)) FROM generate_series(1, 250) AS n""",
        [topic],
    )
    relay.flush()

    topics = dict(relay.sql("SELECT topic, dead_letters FROM pglsn_kafka.topic_stats"))
    assert (len(topics), topics["(other)"], sum(topics.values())) == (201, 50, 250)
    assert_promtool_accepts(metrics(relay))


@pytest.mark.slow
@pytest.mark.settings({"pglsn_kafka.max_buffer": "2MB"})
def test_a_topic_that_is_behind_has_a_row_and_a_problem(relay, kafka, topic, new_topic):
    """Dead letters for 1,000 topics take the places, so that the broker need not make those."""
    relay.set(kafka_options="message.max.bytes=1000, allow.auto.create.topics=false")
    missing, absent = new_topic(), new_topic()
    kafka.create_topic(topic)
    relay.emit()
    relay.flush()
    relay.sql(
        """INSERT INTO queue.events (topic, payload)
           SELECT %s::text || n, to_json(repeat('x', 1000)) FROM generate_series(1, 1000) AS n""",
        [topic],
    )
    relay.flush()
    relay.emit(3, absent)
    relay.emit(7, missing)
    relay.emit()

    row = wait_problem(relay, missing, f'topic "{missing}" does not exist')
    assert (row["events_waiting"], row["events_delivered"]) == (7, None)
    assert timedelta(seconds=1) < row["lag"] < topic_rows(relay)[missing]["lag"]
    assert wait_problem(relay, absent, f"skip_topic('{absent}')")["events_waiting"] == 3
    rows, series = topic_rows(relay), samples(metrics(relay))
    healthy = [rows[topic][name] for name in ("events_waiting", "lag", "problem")]
    assert (len(rows), healthy) == (203, [0, timedelta(0), None])
    labels = f'{{database="shop",topic="{missing}"}}'
    figures = [
        series[f"pglsn_kafka_topic_{name}{labels}"] for name in ("events_waiting", "problem")
    ]
    assert figures == [7, 1] and series[f"pglsn_kafka_topic_lag_seconds{labels}"] > 1
    assert_promtool_accepts(metrics(relay))
    assert relay.stats()["last_error_code"] == "TOPIC_MISSING"

    relay.emit(3000, missing)
    stats = relay.wait_state("retrying", f'stopped, because events for topic "{missing}" fill')
    assert stats["last_error_code"] == "BUFFER_FULL"
    assert all(words in stats["last_error"] for words in ("not exist", "skip_topic(", "raise"))
    assert wait_problem(relay, topic, "all topics have stopped")["lag"] is None

    relay.pause()
    assert wait_problem(relay, topic, "paused")["events_waiting"] == 0
    assert topic_rows(relay)[missing]["events_waiting"] > 1000
    kafka.create_topic(missing)
    kafka.create_topic(absent)
    relay.resume()
    relay.flush()
    assert {(row["events_waiting"], row["problem"]) for row in relay.dicts(TOPICS)} == {(0, None)}


@pytest.mark.slow
@pytest.mark.settings({**EXACTLY_ONCE, **NO_AUTO_CREATE})
def test_a_topic_that_waits_behind_another_says_so(relay, kafka, topic, new_topic):
    kafka.create_topic(topic)
    relay.emit(1, missing := new_topic())
    relay.emit(2)

    row = wait_problem(relay, topic, "all later commits wait too")
    assert (row["events_waiting"], row["events_delivered"], row["last_delivery_at"]) == (2, 0, None)
    assert missing in row["problem"]
    relay.sql("SELECT pglsn_kafka.drop_slot()")
    wait_until(lambda: not relay.sql(TOPICS), 30, "the events to go with the slot")


@pytest.mark.slow
def test_a_stale_table_among_many_is_in_the_metrics_after_a_restart(relay, kafka, topic):
    def states():
        series = samples(relay.http("/metrics")[1])
        return [name for name, value in series.items() if "_capture_state{" in name and value]

    count = 2000
    relay.sql(f'{ORDERS}; INSERT INTO orders VALUES (1); ALTER TABLE orders RENAME TO "o""é"')
    capture(relay, '"o""é"')
    relay.wait_snapshots()
    relay.sql('TRUNCATE "o""é"')
    wait_until(lambda: 'state="stale"' in "".join(states()), 30, "a stale table")
    relay.pause()
    relay.sql(f"""DO $$ BEGIN FOR i IN 2 .. {count} LOOP
                      EXECUTE format('CREATE TABLE t%s (id int)', i);
                      EXECUTE format('ALTER TABLE t%s REPLICA IDENTITY FULL', i);
                      PERFORM pglsn_kafka.capture(('t' || i)::regclass, snapshot => false);
                      IF i % 200 = 0 THEN COMMIT; END IF;
                  END LOOP; END $$""")

    relay.server.restart()

    wait_until(lambda: len(states()) == count, 30, "the state of each table")
    labels = f'database="shop",table="public.\\"o\\"\\"é\\"",topic="{topic}"'
    stale = [name for name in states() if "stale" in name]
    assert stale == [f'pglsn_kafka_capture_state{{{labels},state="stale"}}']
    since = relay.value("SELECT min(stale_since) FROM pglsn_kafka.capture_stats").timestamp()
    text = relay.http("/metrics")[1]
    assert samples(text)[f"pglsn_kafka_capture_stale_since_timestamp_seconds{{{labels}}}"] == since
    assert_promtool_accepts(text)


def test_awkward_names_and_encodings(relay):
    server = relay.server
    server.create_database('a"b\\c д')
    latin = Relay(server, "latin").create(encoding="LATIN1")
    relay.set(databases='shop, latin, "a""b\\c д"', kafka_options_file="é-д.properties")
    wait_until(lambda: 'database="a\\"b\\\\c д"' in metrics(relay), 30, "the awkward name")
    relay.wait_state("blocked", "é-д.properties")

    query = "SELECT last_error FROM pglsn_kafka.stats WHERE database = 'shop'"
    assert "é-?.properties" in latin.value(query)
    assert_promtool_accepts(metrics(latin))
    assert_promtool_accepts(relay.http("/metrics")[1])


def test_who_may_read(relay):
    relay.sql("""
        CREATE ROLE plain LOGIN;
        CREATE ROLE monitor LOGIN IN ROLE pg_monitor;
        CREATE ROLE granted LOGIN;
        GRANT SELECT ON pglsn_kafka.stats TO granted;
    """)

    def may(user, query):
        with suppress(psycopg.errors.InsufficientPrivilege):
            relay.sql(query, user=user)
            return True
        return False

    for view in VIEWS:
        for query in (f"TABLE pglsn_kafka.{view}", f"SELECT pglsn_kafka.read_{view}()"):
            allowed = [may(user, query) for user in ("plain", "monitor", "granted")]
            assert allowed == [False, True, view == "stats"]
    assert may("monitor", "SELECT pglsn_kafka.metrics()")
    assert not may("plain", "SELECT pglsn_kafka.metrics()")
    assert not may("monitor", "SELECT pglsn_kafka.reset_stats()")
    assert not may("plain", "SHOW pglsn_kafka.conninfo")
    assert not may("plain", "SHOW pglsn_kafka.kafka_options")


def test_reference_is_complete(full_relay):
    relay = full_relay
    columns = relay.sql(
        """SELECT column_name FROM information_schema.columns
           WHERE table_schema = 'pglsn_kafka' AND table_name = ANY(%s)""",
        [[*VIEWS, "capture_stats"]],
    )
    findings = relay.sql("SELECT name FROM pglsn_kafka.check()")
    settings = relay.sql("SELECT substr(name, 13) FROM pg_settings WHERE name ~ '^pglsn_kafka'")
    series = re.findall(r"^# TYPE (\S+)", metrics(relay), re.MULTILINE)
    source = (CHECKOUT / "src/settings/kafka/allow_list.c").read_text()
    properties = re.findall(r'\{"([a-z.]+)", VALUE_', source)

    for page, names in [
        ("monitoring.md", series + [name for (name,) in columns + findings]),
        ("configuration.md", properties + [name for (name,) in settings]),
    ]:
        text = (DOCS / page).read_text()
        assert [name for name in names if f"`{name}`" not in text] == []


def test_alert_rules():
    run(["promtool", "check", "rules", "--lint-fatal", DOCS / "monitoring/alerts.yml"])
    run(["promtool", "test", "rules", DOCS / "monitoring/alerts_test.yml"])


@pytest.fixture
def prometheus(full_relay, tmp_path):
    """Gives a function that runs a query on a Prometheus that scrapes the relay."""
    full_relay.http("/metrics")
    target = f"127.0.0.1:{full_relay.value('SHOW pglsn_kafka.http_port')}"
    job = {"job_name": "pglsn_kafka", "static_configs": [{"targets": [target]}]}
    config = tmp_path / "prometheus.yml"
    config.write_text(json.dumps({"global": {"scrape_interval": "250ms"}, "scrape_configs": [job]}))
    address = f"127.0.0.1:{free_port()}"
    options = [f"--config.file={config}", f"--storage.tsdb.path={tmp_path}/data"]
    process = spawn(["prometheus", *options, f"--web.listen-address={address}"], tmp_path / "log")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def query(expression):
        url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        with opener.open(url, timeout=10) as response:
            return json.load(response)["data"]["result"]

    def is_scraping():
        with suppress(OSError):
            return query("count_over_time(pglsn_kafka_info[1m]) > 1")
        return False

    try:
        wait_until(is_scraping, 60, "Prometheus to scrape the relay")
        yield query
    finally:
        process.kill()
        process.wait()


@pytest.mark.slow
def test_every_query_of_the_dashboard_and_alerts_has_data(used_relay, prometheus):
    dashboard = json.loads((DOCS / "monitoring/dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    for variable in dashboard["templating"]["list"]:
        if variable["type"] == "query":
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            queries.append(f'{series}{{{label}!=""}}')
    queries += re.findall(r"pglsn_kafka_\w+", (DOCS / "monitoring/alerts.yml").read_text())
    used_relay.emit(10)
    used_relay.flush()

    for text in queries:
        query = text.replace("$__rate_interval", "1m")
        query = query.replace("$database", "shop").replace("$instance", ".*")

        def has_data(query=query):
            return any(result["value"][1] != "NaN" for result in prometheus(query))

        wait_until(has_data, 10, f"data for {query}")
