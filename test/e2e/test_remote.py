"""A relay of another server: what it delivers, and what its SQL functions do."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest
from observe import (
    NO_AUTO_CREATE,
    assert_no_secret,
    delivered,
    findings,
    notices,
    own_headers,
    refusal,
    slot_names,
    values,
    values_in,
    wait_stats,
)
from remoting import EXACTLY_ONCE, SLOT, each_decoder, each_delivery, problems

from harness import free_port, wait_until
from harness.conda import conda_pg_config
from harness.process import is_alive
from harness.remote import PASSWORD, ROLE, plain_stage, remote_conninfo

ROUTE = "pglsn_kafka.add_remote_route"


def test_a_row_of_another_server_is_relayed_from_create_extension_on(source, make_host, kafka):
    relay = make_host(source)
    assert notices(relay, "CREATE EXTENSION pglsn_kafka") == ""
    sent = relay.emit(3)
    with source.connect(autocommit=False) as session:
        session.execute("INSERT INTO queue.events (topic) VALUES (%s)", [relay.topic])
        session.rollback()
        session.execute("SET synchronous_commit = off")
        session.execute("INSERT INTO queue.events (topic, payload) VALUES (%s, '1')", [relay.topic])

    assert values(delivered(relay, kafka)) == [*sent, b"1"]
    stats = relay.stats()
    assert (stats["slot"], stats["decoder"]) == (SLOT, "pgoutput")
    assert stats["confirmed_lsn"] >= relay.slot()["confirmed_flush_lsn"]
    assert stats["lag"] == timedelta()
    assert slot_names(relay.server) == []
    assert source.sql("SELECT extname FROM pg_extension") == [("plpgsql",)]
    assert source.sql(
        "SELECT DISTINCT usename, ssl FROM pg_stat_activity JOIN pg_stat_ssl USING (pid) "
        "WHERE application_name = 'pglsn_kafka'"
    ) == [(ROLE, True)]
    assert relay.sql("SELECT name FROM pglsn_kafka.check() WHERE status <> 'ok'") == [
        ("retained_wal",)
    ]
    assert_no_secret(relay)


@pytest.mark.debian_server
@pytest.mark.parametrize("major", [14, 16, 17, 18])
@pytest.mark.slow
def test_each_version_is_read(major, make_source, make_host, kafka):
    source = make_source(stage=plain_stage(conda_pg_config(major)))
    relay = make_host(source, EXACTLY_ONCE).create()
    sent = relay.emit(3)
    relay.flush()
    source.restart("immediate")
    sent += relay.emit(3)

    assert values(delivered(relay, kafka)) == sent
    assert relay.value("SELECT pglsn_kafka.backfill('queue.events', 'id = 1')") == 1
    assert values(delivered(relay, kafka)) == [*sent, sent[0]]
    assert relay.slot().get("failover", False) == (major >= 17)
    assert problems(relay) == ""


@each_decoder
def test_records_equal_those_of_a_relay_inside_the_server(
    decoder, make_postgres, make_host, kafka, new_topic
):
    """Down to their ids. So the remote server may have the extension, and even be relayed."""
    inside, outside = new_topic(), new_topic()
    source = make_postgres({"pglsn_kafka.tables": None, "timezone": "Asia/Tokyo"})
    source.sql(
        """CREATE EXTENSION pglsn_kafka;
           CREATE DOMAIN blob AS bytea; CREATE DOMAIN flag AS boolean;
           CREATE TABLE rich (n numeric, body blob, raw bytea, head jsonb, flag flag, plain boolean,
                              at timestamptz, span interval, part int, "Ünï" text)"""
    )
    route = """SELECT {}('public.rich', '{}', 'body', 'n', 'head', timestamp_column => 'at',
                 partition_column => 'part', header_columns =>
                 '{{"r": "raw", "f": "flag", "p": "plain", "s": "span", "u": "Ünï"}}')"""
    source.sql(route.format("pglsn_kafka.add_route", inside))
    settings = {"remote": source.conninfo(), "slot": "outside", "tables": None}
    relay = make_host(source, {**decoder, **{f"pglsn_kafka.{k}": v for k, v in settings.items()}})
    relay.create().sql(route.format(ROUTE, outside))
    source.sql("SELECT pglsn_kafka.send(%s, 'not for the other')", [new_topic()])
    with source.connect() as session, session.cursor().copy("COPY rich FROM STDIN") as copy:
        copy.write_row(
            [10**30, b"\0\xff", b"\1", '{"a": "b"}', True, False, "now", "1 day", 0, "é"]
        )
        copy.write_row([1, None, b"", None, None, None, None, None, None, ""])
        copy.write_row([None, b"x" * 100_000, None, "[]", False, True, None, None, None, None])

    source.sql("SELECT pglsn_kafka.flush()")
    wanted, got = kafka.read_all(inside), delivered(relay, kafka, outside)
    assert len(wanted) == 3
    assert [(r.key, r.value, r.header_list, r.timestamp) for r in got] == [
        (r.key, r.value, r.header_list, r.timestamp) for r in wanted
    ]
    relay.sql("SELECT pglsn_kafka.backfill('public.rich')")
    assert [(r.key, r.value, own_headers(r)) for r in delivered(relay, kafka, outside)[3:]] == [
        (r.key, r.value, own_headers(r)) for r in wanted
    ]


@each_decoder
@pytest.mark.parametrize(
    ("encoding", "stored", "sent"),
    [("LATIN1", b"\xe9", "é".encode()), ("SQL_ASCII", b"\xe9", b"\xe9")],
)
def test_text_of_another_encoding(decoder, encoding, stored, sent, make_source, make_host, kafka):
    schema = "CREATE SCHEMA queue; CREATE TABLE queue.events (topic text, payload text)"
    source = make_source(initdb_args=(f"--encoding={encoding}",), schema=schema)
    relay = make_host(source, decoder).create()
    source.sql(
        "INSERT INTO queue.events VALUES (%s, convert_from(%s, 'SQL_ASCII'))", [relay.topic, stored]
    )
    relay.flush()
    relay.sql("SELECT pglsn_kafka.backfill('queue.events')")
    assert values(delivered(relay, kafka)) == [sent, sent]


@each_delivery
def test_dead_letters_are_kept_here_and_retried(delivery, source, make_host, kafka):
    relay = make_host(source, delivery).create()
    first = relay.emit(1)
    relay.insert('"mended"', "no such topic")
    last = relay.emit(1)
    assert values(delivered(relay, kafka)) == first + last
    (letter,) = relay.dead_letters()
    assert letter["source"] == "queue.events"

    assert relay.value("SELECT pglsn_kafka.retry_dead_letters()") == 1
    relay.flush()
    relay.sql("UPDATE pglsn_kafka.dead_letters SET topic = %s", [relay.topic])
    with relay.connect(autocommit=False) as session:
        session.execute("SELECT pglsn_kafka.retry_dead_letters()")
        session.rollback()
    assert relay.value("SELECT pglsn_kafka.retry_dead_letters()") == 1
    relay.flush()
    relay.server.restart("immediate")
    later = relay.emit(1)

    records = delivered(relay, kafka)
    assert values(records) == [*first, *last, b'"mended"', *later]
    assert records[2].headers["pglsn-original-id"] == letter["event_id"].encode()
    assert relay.dead_letters() == relay.sql("TABLE pglsn_kafka.queued_events") == []


@each_delivery
def test_backfill_reads_the_remote_table(delivery, source, make_host, kafka):
    relay = make_host(source, {**delivery, "pglsn_kafka.max_buffer": "256kB"})
    old = relay.emit(3000)
    relay.create()
    assert relay.value("SELECT pglsn_kafka.backfill('queue.events', 'id > 500')") == 2500
    new = relay.emit(5)

    records = delivered(relay, kafka)
    assert [each for each in values(records) if each not in new] == old[500:]
    assert len({record.id for record in records}) == 2505
    relay.sql("SELECT pglsn_kafka.restart()")
    assert len(delivered(relay, kafka)) == 2505


def test_a_batch_that_kafka_has_committed_is_not_sent_again(source, make_host, kafka):
    relay = make_host(source, EXACTLY_ONCE)
    old = relay.emit(3)
    relay.create().pause()
    relay.sql("SELECT pglsn_kafka.backfill('queue.events')")
    with relay.connect(autocommit=False) as holder:
        holder.execute("LOCK pglsn_kafka.queued_events IN SHARE MODE")
        relay.resume(wait=False)
        wait_until(lambda: relay.topic in kafka.topics() and values_in(kafka, relay.topic) == old)
        relay.server.restart("immediate")
        holder.close()
    new = relay.emit(1)
    assert values(delivered(relay, kafka)) == old + new


@pytest.mark.settings(NO_AUTO_CREATE)
@pytest.mark.slow
def test_a_stuck_topic_holds_up_no_other_and_is_skipped(remote, kafka, new_topic):
    missing = new_topic()
    kafka.create_topic(remote.topic)
    remote.emit(2, missing)
    sent = remote.emit(3)
    remote.sql("SELECT pglsn_kafka.backfill('queue.events')")
    wait_stats(remote, lambda stats: stats["events_delivered"] == 6)
    remote.sql("SELECT pglsn_kafka.restart()")

    assert remote.value("SELECT pglsn_kafka.skip_topic(%s)", [missing]) == 4
    assert values(delivered(remote, kafka)) == sent + sent


@pytest.mark.unsanitized
@pytest.mark.slow
def test_backfill_holds_one_row_at_a_time(source, make_host):
    source.sql(
        """INSERT INTO queue.events (topic, payload)
           SELECT 't', to_json(repeat('x', 200000)) FROM generate_series(1, 400)"""
    )
    relay = make_host(source, {"shared_buffers": "1MB"}).create()
    with relay.connect(autocommit=False) as session:
        status = Path(f"/proc/{session.info.backend_pid}/status")
        session.execute("SELECT pglsn_kafka.backfill('queue.events')")
        peak_kb = int(status.read_text().split("VmHWM:")[1].split()[0])
        session.rollback()
    assert peak_kb < 60_000


def test_a_cancelled_backfill_ends_on_the_remote_server_too(remote):
    remote.emit(1)
    running = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    with remote.connect() as session, ThreadPoolExecutor() as pool:
        call = "SELECT pglsn_kafka.backfill('queue.events', 'pg_sleep(600) IS NULL')"
        waiting = pool.submit(session.execute, call)
        wait_until(lambda: remote.source.sql(running))
        session.cancel()
        assert waiting.exception().sqlstate == "57014"
    wait_until(lambda: not remote.source.sql(running))


@pytest.mark.slow
def test_a_large_batch_that_waits_for_kafka_does_not_hold_the_relay(source, make_host):
    relay = make_host(source, {"work_mem": "64kB", "pglsn_kafka.max_buffer": "256MB"})
    relay.emit(1)
    relay.create().pause()
    relay.sql("SELECT pglsn_kafka.backfill('queue.events')")
    relay.sql(
        """INSERT INTO pglsn_kafka.queued_events SELECT batch, place + 200 * n, message
           FROM pglsn_kafka.queued_events, generate_series(1, 100000) n"""
    )
    relay.set(brokers=f"127.0.0.1:{free_port()}")
    relay.resume(wait=False)
    pid = wait_stats(relay, lambda stats: stats["events_in_flight"] > 100_000)["pid"]
    relay.sql("SELECT pg_terminate_backend(%s)", [pid])
    wait_until(lambda: not is_alive(pid))


def test_backfill_names_the_grant_that_it_lacks(remote):
    remote.source.sql("ALTER TABLE queue.events OWNER TO postgres")
    refused = refusal(remote, "SELECT pglsn_kafka.backfill('queue.events')")
    assert (refused.sqlstate, f"grant role {ROLE} USAGE" in refused.text) == ("42501", True)


def test_mistakes_with_backfill_and_routes(remote):
    remote.as_owner(
        "CREATE TABLE queue.other (a text); CREATE VIEW queue.seen AS TABLE queue.events"
    )
    for statement, sqlstate, words in [
        ("SELECT pglsn_kafka.backfill('queue.other')", "55000", "no relayed table queue.other"),
        ("SELECT pglsn_kafka.backfill('a.b.c')", "42602", "not the name of a table"),
        ("SELECT pglsn_kafka.backfill('queue.events', 'nope')", "42703", "remote server reports"),
        ("SELECT pglsn_kafka.backfill('queue.events', 'true) LIMIT (1')", "42601", "expression"),
        (f"SELECT {ROUTE}('queue.nope')", "42P01", "does not exist on the remote server"),
        (f"SELECT {ROUTE}('queue.*')", "42602", "not the name of a table"),
        (f"SELECT {ROUTE}(NULL)", "42602", "not the name of a table"),
        (f"SELECT {ROUTE}('queue.other')", "42703", 'no column "topic"'),
        (f"SELECT {ROUTE}('queue.other', '${{a', 'a')", "22023", "invalid topic template"),
        (f"SELECT {ROUTE}('queue.other', 't', 'a', format => 'xml')", "22023", "xml"),
        (f"SELECT {ROUTE}('queue.seen')", "0A000", "is a view"),
        ("SELECT pglsn_kafka.drop_remote_route('queue.other')", "42704", "has no route"),
    ]:
        refused = refusal(remote, statement)
        assert (refused.sqlstate, words in refused.text) == (sqlstate, True), refused
    assert remote.sql("TABLE pglsn_kafka.remote_routes") == []
    query = f"SELECT count(*) FROM pg_stat_activity WHERE usename = '{ROLE}'"
    wait_until(lambda: remote.source.value(query) == 2)


@pytest.mark.slow
def test_a_route_covers_the_next_row_and_is_dumped(remote, kafka, make_host):
    remote.as_owner('CREATE TABLE queue."Orders" (id int, body jsonb)')
    remote.sql(f"""SELECT {ROUTE}('queue."Orders"', %s, 'body', 'id')""", [remote.topic])
    remote.source.sql("""INSERT INTO queue."Orders" VALUES (7, '{"a": 1}')""")
    (record,) = delivered(remote, kafka)
    assert (record.key, json.loads(record.value)) == (b"7", {"a": 1})

    dump = remote.server.pg_dump()
    remote.server.stop()
    remote.source.sql("""INSERT INTO queue."Orders" VALUES (8, '{}')""")
    restored = make_host(remote.source)
    restored.server.psql(dump)
    restored.wait_state("blocked", "restored from a dump")
    restored.sql("SELECT pglsn_kafka.reset_slot()")
    assert [record.key for record in delivered(restored, kafka)] == [b"7", b"8"]

    restored.sql("""SELECT pglsn_kafka.drop_remote_route('QUEUE."Orders"')""")
    remote.source.sql("""INSERT INTO queue."Orders" VALUES (9, '{}')""")
    assert len(delivered(restored, kafka)) == 2


def test_what_does_not_work_with_a_remote_server_says_so(remote):
    remote.sql("CREATE TABLE here (id int PRIMARY KEY, topic text, payload text)")
    for call in [
        "send('t', 'p')",
        "suppress()",
        "add_route('here')",
        "set_format('here', 'avro')",
        "capture('here')",
        "snapshot('here')",
        "set_retention('here', '0')",
        "switch_decoder('wal2json')",
        "backfill('here'::regclass)",
    ]:
        refused = refusal(remote, f"SELECT pglsn_kafka.{call}")
        assert (refused.sqlstate, "pglsn_kafka.remote" in refused.text) == ("0A000", True), call


def test_the_remote_role_is_not_lent_to_whoever_may_backfill(remote):
    remote.sql("CREATE ROLE app LOGIN")
    call = "SELECT pglsn_kafka.backfill('queue.events')"
    assert "backfill(regclass, text)" in refusal(remote, call, user="app").text
    assert refusal(remote, f"SELECT {ROUTE}('queue.events')", user="app").sqlstate == "42501"
    remote.sql("GRANT EXECUTE ON FUNCTION pglsn_kafka.backfill(regclass, text) TO app")
    assert "add_remote_route" in refusal(remote, call, user="app").text
    remote.sql(f"GRANT EXECUTE ON FUNCTION {ROUTE} TO app; GRANT pg_write_all_data TO app")
    assert remote.value(call, user="app") == 0
    for table, row in [("queued_events", "1, 1, ''"), ("remote_routes", "'a.b'")]:
        statement = f"INSERT INTO pglsn_kafka.{table} VALUES ({row})"
        assert refusal(remote, statement, user="app").sqlstate == "42501"


def test_a_password_in_the_setting_is_hidden(source, make_host):
    relay = make_host(source, {"pglsn_kafka.remote": source.conninfo(user=ROLE, password=PASSWORD)})
    relay.create().sql("CREATE ROLE watcher LOGIN IN ROLE pg_monitor")
    assert relay.value("SHOW pglsn_kafka.remote", user="watcher") == "(hidden)"
    assert "pglsn_kafka.remote holds" in findings(relay, "secrets", "warning")
    statement = "ALTER DATABASE shop SET pglsn_kafka.remote = 'password=x'"
    assert "is a secret" in refusal(relay, statement).text


def test_each_wrong_setting_is_named(source, make_host):
    relay = make_host(source, {"pglsn_kafka.decoder": "native"})
    assert "relay is not ready" in notices(relay, "CREATE EXTENSION pglsn_kafka")
    relay.wait_state("blocked", "native decoder cannot read a remote server")
    source.sql(f"CREATE ROLE plain LOGIN PASSWORD '{PASSWORD}'")
    source.write_file("data/pg_hba.conf", "host all postgres all trust\nhost all all all md5\n")
    source.reload()
    for options, state, words in [
        ({"password": "wrong"}, "blocked", "authentication of the connection"),
        ({"dbname": "nope"}, "blocked", "Correct the dbname in pglsn_kafka.remote"),
        ({"user": "plain", "password": PASSWORD}, "blocked", "role with REPLICATION"),
        ({"host": "localhost"}, "retrying", "does not match host name"),
        ({"port": 1}, "retrying", "could not connect to the remote server"),
    ]:
        relay.set(remote=remote_conninfo(relay.server, **{"port": source.port, **options}))
        relay.wait_state(state, words)
        assert words in findings(relay, "login", "error")
    source.configure({"wal_level": "replica"})
    source.restart()
    relay.set(remote=remote_conninfo(relay.server, source.port))
    relay.wait_state("blocked", "wal_level of the remote server is replica")


def test_pgoutput_is_only_for_a_remote_server(relay):
    relay.set(decoder="pgoutput")
    relay.wait_state("blocked", "pgoutput is only for pglsn_kafka.remote")
    assert "is not set" in refusal(relay, f"SELECT {ROUTE}('queue.events')").text


def test_setting_and_resetting_remote_are_gaps(relay, source, kafka):
    """The host's LSNs are ahead of the source's, and must not be taken for them."""
    for _ in range(3):
        relay.sql("SELECT pg_switch_wal(), pg_current_xact_id()")
    sent = relay.emit(1)
    relay.flush()
    relay.set(remote=remote_conninfo(relay.server, source.port), decoder="pgoutput")
    relay.wait_state("blocked", "has read this database until now")
    relay.sql("SELECT pglsn_kafka.reset_slot()")
    source.sql("INSERT INTO queue.events (topic, payload) VALUES (%s, '1')", [relay.topic])
    assert values(delivered(relay, kafka)) == [*sent, b"1"]
    assert SLOT in findings(relay, "orphaned_slots", "warning")

    relay.set(remote=None, decoder=None)
    relay.wait_state("blocked", "has read a remote server until now")
    relay.sql("SELECT pglsn_kafka.reset_slot()")
    later = relay.emit(1)
    assert values(delivered(relay, kafka)) == [*sent, b"1", *later]
    assert "of the remote server is no longer used" in relay.server.log()


def test_removing_the_relay_leaves_nothing_behind(remote, kafka):
    assert "drop_slot()" in refusal(remote, "DROP EXTENSION pglsn_kafka").text
    remote.sql("SELECT pglsn_kafka.drop_slot()")
    assert slot_names(remote.source) == remote.source.sql("TABLE pg_publication") == []
    remote.sql("SELECT pglsn_kafka.reset_slot()")
    sent = remote.emit(1)
    assert values(delivered(remote, kafka)) == sent
    remote.sql("SELECT pglsn_kafka.drop_slot()")
    remote.sql("DROP EXTENSION pglsn_kafka")
    assert slot_names(remote.source) == []


def test_dropping_the_hosts_database_names_the_slot_that_is_left(remote):
    said = []
    with remote.server.connect("postgres") as session:
        session.add_notice_handler(lambda notice: said.append(notice.message_hint))
        session.execute("DROP DATABASE shop WITH (FORCE)")
    assert f"pg_drop_replication_slot('{SLOT}')" in "".join(said)


def test_the_remote_slot_is_measured_while_paused(remote):
    remote.source.sql(
        "CREATE TABLE filler AS SELECT repeat('x', 100) FROM generate_series(1, 20000)"
    )
    remote.flush()
    assert remote.stats()["lag_bytes"] < 100_000
    remote.pause()
    remote.source.sql("INSERT INTO filler SELECT * FROM filler")
    remote.sql("SELECT pglsn_kafka.restart()")
    stats = wait_stats(remote, lambda stats: (stats["lag_bytes"] or 0) > 2_000_000)
    assert stats["retained_wal_bytes"] >= stats["lag_bytes"]
