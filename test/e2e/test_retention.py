"""Which rows and partitions retention removes, and that it stays out of the way."""

from itertools import pairwise

import pytest
from capturing import capture, records_of, state_of
from observe import NO_AUTO_CREATE, delivered, findings, notices, refusal, values
from retaining import (
    catch_up,
    outbox,
    payloads,
    retain,
    status,
    wait_payloads,
    wait_reason,
    wait_status,
    whole_pass,
    workers,
)

from harness import wait_until
from harness.process import run

INSERT = "INSERT INTO queue.events (added_at, topic, payload) VALUES ('2001-01-01', %s, %s)"
JOURNAL = outbox("journal", "at timestamptz", "PARTITION BY RANGE (at)")


def year(number, table="journal", rest=""):
    return f"""CREATE TABLE {table}_{number} PARTITION OF {table}
               FOR VALUES FROM ('{number}-01-01') TO ('{number + 1}-01-01') {rest};"""


def partitions(relay, table="journal"):
    query = "SELECT relid::text FROM pg_partition_tree(%s) WHERE level > 0 ORDER BY 1"
    return [name for (name,) in relay.sql(query, [table])]


@pytest.mark.slow
def test_delivered_rows_go_and_the_views_say_so(relay, kafka):
    sent = relay.emit(5000)
    assert workers(relay) == []

    said = notices(relay, "SELECT pglsn_kafka.set_retention('queue.events', '0')")
    sent += relay.emit(15000)

    assert "covers the 5000 rows already in table queue.events" in said
    catch_up(relay)
    assert payloads(relay) == []
    assert values(kafka.read_all(relay.topic)) == sent
    row = status(relay)
    assert (row["state"], row["reason"], row["rows_deleted"]) == ("running", None, 20000)
    assert "queue.events is running" in findings(relay, "retention", "ok")
    relay.sql('ALTER TABLE queue.events RENAME TO "é""\\"')
    series = r'_rows_deleted_total{database="shop",table="queue.\"é\"\"\\\""} 20000'
    wait_until(lambda: series in relay.http("/metrics")[1], 30, series)
    checked = run(["promtool", "check", "metrics"], stdin=relay.http("/metrics")[1])
    assert checked.stdout + checked.stderr == ""
    counted = "SELECT n_tup_del FROM pg_stat_user_tables WHERE schemaname = 'queue'"
    wait_until(lambda: relay.value(counted) == 20000, 60, "autovacuum's statistics")

    relay.sql("SELECT pglsn_kafka.set_retention(source, NULL) FROM pglsn_kafka.retention")
    wait_until(lambda: not workers(relay), 30, "the worker to exit")
    assert relay.sql("TABLE pglsn_kafka.retention_stats") == []


@pytest.mark.parametrize("delivery", ["at_least_once", "exactly_once"])
@pytest.mark.settings({**NO_AUTO_CREATE, "max_prepared_transactions": 1})
@pytest.mark.slow
def test_no_row_goes_before_it_is_delivered(relay, kafka, topic, new_topic, delivery):
    """Each late row has an old time and an old transaction id, and is frozen where it can be."""
    missing = new_topic()
    kafka.create_topic(topic)
    relay.set(delivery=delivery, position_topic=new_topic())
    retain(relay, keep="1 hour", column="added_at")
    with relay.connect(autocommit=False) as long, relay.connect() as prepared:
        with long.transaction():
            long.execute(INSERT, [missing, "1"])
            with long.transaction():
                long.execute(INSERT, [missing, "2"])
            prepared.execute("BEGIN")
            prepared.execute(INSERT, [missing, "3"])
            prepared.execute("PREPARE TRANSACTION 'late'")
            relay.sql(INSERT, [topic, "0"])
            catch_up(relay)
            assert payloads(relay) == []
            relay.sql("VACUUM queue.events")  # the next row takes the deleted one's place
        prepared.execute("COMMIT PREPARED 'late'")
        prepared.execute("SET synchronous_commit = off")
        prepared.execute(INSERT, [missing, "4"])
    relay.sql("VACUUM FREEZE queue.events")

    whole_pass(relay)
    assert payloads(relay) == ["1", "2", "3", "4"]
    kafka.create_topic(missing)
    wait_payloads(relay, [])
    assert values(delivered(relay, kafka, missing)) == [b"1", b"2", b"3", b"4"]


@pytest.mark.settings(NO_AUTO_CREATE)
@pytest.mark.slow
def test_more_subtransactions_than_a_snapshot_lists(relay, topic):
    retain(relay)
    with relay.connect(autocommit=False) as long:
        long.execute(f"""DO $$BEGIN FOR n IN 1..100 LOOP BEGIN
            INSERT INTO queue.events (topic, payload) VALUES ('{topic}', '1');
            EXCEPTION WHEN division_by_zero THEN END; END LOOP; END$$""")
        relay.sql("SELECT pg_current_xact_id()")
        catch_up(relay)

    whole_pass(relay)
    assert len(payloads(relay)) == 100


@pytest.mark.settings({"timezone": "Etc/GMT+8"})
def test_each_kind_of_time_column(relay):
    milliseconds = "extract(epoch FROM {}) * 1000"
    kinds = {
        "zoned": ("timestamptz", "{}"),
        "local": ("timestamp", "{}"),
        "counted": ("moment", milliseconds),
    }
    relay.sql("CREATE DOMAIN moment AS bigint")
    for name, (kind, form) in kinds.items():
        old, young = (form.format(f"now() - interval '{age}'") for age in ("61 min", "1 min"))
        relay.sql(outbox(name, f"at {kind}"))
        relay.sql(f"INSERT INTO {name} VALUES ('old', {old}), ('young', {young}), ('null', NULL)")
        said = notices(relay, f"SELECT pglsn_kafka.set_retention('{name}', '1 hour', 'at')")
        assert "covers the 3 rows" in said and "to go now: 1." in said
        assert ('WARNING: column "at" of table public.local has no time zone' in said) == (
            name == "local"
        )
    relay.sql(f"""{outbox("dated", "at date")} {outbox("seconds", "at bigint")}
        INSERT INTO dated VALUES ('old', '2001-01-01'), ('oldest', '-infinity'),
            ('young', now() - interval '1 min'), ('null', 'infinity');
        INSERT INTO seconds VALUES ('young', extract(epoch FROM now()))""")
    assert retain(relay, "dated", "1 hour", "at") == 4
    retain(relay, "seconds", "1 hour", "at")

    catch_up(relay, *kinds, "dated")
    for name in (*kinds, "dated"):
        assert payloads(relay, name) == ["null", "young"]
    wait_reason(relay, "retrying", "milliseconds", "seconds")
    assert payloads(relay, "seconds") == ["young"]

    relay.sql("""ALTER TABLE zoned RENAME at TO since; ALTER TABLE zoned RENAME TO renamed;
                 UPDATE pglsn_kafka.retention SET keep = '1 s' WHERE time_column = 'since'""")
    wait_payloads(relay, ["null"], "renamed")


@pytest.mark.settings(NO_AUTO_CREATE)
@pytest.mark.slow
def test_a_partition_is_dropped_once_it_is_past_and_delivered(relay, kafka, topic):
    relay.sql(f"""
        CREATE TABLE journal (payload text, at timestamptz) PARTITION BY RANGE (at);
        SELECT pglsn_kafka.add_route('journal', '{topic}');
        CREATE TABLE journal_rest PARTITION OF journal DEFAULT; {year(2999)}""")
    # A bound that counts seconds says nothing.
    for table, kind, bounds in [
        ("dated", "date", ["MINVALUE", "'2001-01-01'", "current_date + 2"]),
        ("counted", "bigint", ["0", "4e9", "1e12", "MAXVALUE"]),
    ]:
        relay.sql(outbox(table, f"at {kind}", "PARTITION BY RANGE (at)"))
        for n, (low, high) in enumerate(pairwise(bounds)):
            bound = f"FOR VALUES FROM ({low}) TO ({high})"
            relay.sql(f"CREATE TABLE {table}_{n} PARTITION OF {table} {bound}")
        retain(relay, table, "0", "at")
    retain(relay, "journal", "1 day", "at")
    catch_up(relay, "journal", "dated", "counted")
    assert partitions(relay, "dated") == ["dated_1"]
    assert partitions(relay, "counted") == ["counted_0", "counted_2"]
    relay.sql(f"""
        {year(2001)} {year(2002, rest="PARTITION BY HASH (payload)")} {year(2003)}
        CREATE TABLE part PARTITION OF journal_2002 FOR VALUES WITH (MODULUS 1, REMAINDER 0);
        INSERT INTO journal VALUES ('a', '2001-06-01'), ('b', '2002-06-01'), ('c', '1999-01-01'),
            ('young', now())""")

    whole_pass(relay, "journal")
    assert partitions(relay) == [f"journal_{n}" for n in (2001, 2002, 2999, "rest")] + ["part"]
    assert payloads(relay, "journal") == ["a", "b", "c", "young"]
    kafka.create_topic(topic)
    catch_up(relay, "journal")
    assert partitions(relay) == ["journal_2999", "journal_rest"]
    assert payloads(relay, "journal") == ["young"]
    row = status(relay, "journal")
    assert (row["rows_deleted"], row["partitions_dropped"]) == (3, 3)


@pytest.mark.settings({"log_lock_waits": True, "deadlock_timeout": "1ms"})
def test_a_captured_partition_is_emptied_before_it_is_dropped(relay, kafka):
    relay.sql(f"""
        {outbox("log", "at timestamptz PRIMARY KEY", "PARTITION BY RANGE (at)")}
        CREATE TABLE past PARTITION OF log FOR VALUES FROM (MINVALUE) TO ('2002-01-01');
        CREATE TABLE present PARTITION OF log FOR VALUES FROM ('2002-01-01') TO (MAXVALUE)""")
    capture(relay, "log", snapshot=False)
    relay.sql("INSERT INTO log VALUES ('old', '2001-01-01'), ('new', now())")
    retain(relay, "log", "1 day", "at")

    wait_status(relay, lambda row: row["partitions_dropped"] == 1, "log")
    assert [row["payload"] for row in state_of(records_of(relay, kafka))] == ["new"]


@pytest.mark.slow
def test_locks_are_not_waited_for(relay):
    relay.sql(f"""{JOURNAL} {year(2001)} {year(2999)} {outbox("locked")}
        INSERT INTO journal VALUES ('old', '2001-06-01');
        INSERT INTO locked VALUES ('free'), ('held')""")
    with relay.connect(autocommit=False) as application:
        application.execute("INSERT INTO journal VALUES ('young', '2999-06-01')")
        application.execute("SELECT FROM locked WHERE payload = 'held' FOR KEY SHARE")
        retain(relay, "journal", "1 day", "at")
        retain(relay, "locked")

        wait_reason(relay, "retrying", "journal_2001 cannot be dropped while", "journal")
        wait_payloads(relay, [], "journal")
        catch_up(relay, "locked")
        assert payloads(relay, "locked") == ["held"]

    wait_status(relay, lambda row: row["state"] == "running", "journal")
    assert partitions(relay) == ["journal_2999"]
    wait_payloads(relay, [], "locked")
    assert "retention: LOG:  process" not in relay.server.log()


def test_a_partition_that_cannot_be_dropped_is_emptied(relay):
    relay.sql(f"""{JOURNAL} {year(2001)} {year(2999)}
        CREATE VIEW dependent AS SELECT at FROM journal_2001;
        INSERT INTO journal VALUES ('old', '2001-06-01')""")
    retain(relay, "journal", "1 day", "at")

    wait_reason(relay, "retrying", "depend on it", "journal")
    wait_payloads(relay, [], "journal")
    assert partitions(relay) == ["journal_2001", "journal_2999"]
    relay.sql("DROP VIEW dependent")
    wait_status(relay, lambda row: row["partitions_dropped"] == 1, "journal")
    assert partitions(relay) == ["journal_2999"]


def test_the_owners_code_runs_as_the_owner_and_its_errors_hold_up_nothing(relay):
    relay.sql("""
        CREATE ROLE app LOGIN; GRANT ALL ON SCHEMA public TO app;
        GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA pglsn_kafka TO app""")
    relay.sql(
        f"""
        CREATE TABLE seen (who name, path text, restricted boolean, what text);
        CREATE FUNCTION note(what text) RETURNS boolean LANGUAGE plpgsql AS $$
        DECLARE restricted boolean := false;
        BEGIN
            BEGIN RESET SESSION AUTHORIZATION;
            EXCEPTION WHEN insufficient_privilege THEN restricted := true; END;
            INSERT INTO public.seen
                VALUES (current_user, current_setting('search_path'), restricted, what);
            RETURN true;
        END$$;
        CREATE FUNCTION fire() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM public.note(TG_NAME); RETURN NULL; END';
        {outbox("mine", "id int UNIQUE")}
        CREATE CONSTRAINT TRIGGER deferred AFTER DELETE ON mine INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION fire();
        CREATE TABLE holder (id int REFERENCES mine (id) INITIALLY DEFERRED);
        CREATE TABLE follower (id int REFERENCES mine (id) ON DELETE CASCADE);
        INSERT INTO mine SELECT n, n FROM generate_series(1, 500) n;
        INSERT INTO holder VALUES (1), (250); INSERT INTO follower VALUES (2);

        {outbox("journal", "at timestamptz", "PARTITION BY RANGE (at)")} {year(2001)} {year(2002)}
        INSERT INTO journal VALUES ('free', '2001-06-01'), ('held', '2002-06-01');
        ALTER TABLE journal ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
        CREATE POLICY reads ON journal FOR SELECT USING (true);
        CREATE POLICY deletes ON journal FOR DELETE USING (note('policy') AND payload <> 'held');

        {outbox("referred", "at timestamptz UNIQUE", "PARTITION BY RANGE (at)")}
        {year(2001, "referred")} CREATE TABLE referrer (at timestamptz REFERENCES referred (at))""",
        user="app",
    )
    pid = relay.stats()["pid"]

    said = notices(relay, "SELECT pglsn_kafka.set_retention('mine', '0')", user="app")
    retain(relay, "journal", "1 day", "at")
    retain(relay, "referred", "1 day", "at")

    assert "also deletes rows of table public.follower" in said
    wait_payloads(relay, ["1", "250"], "mine")
    assert "holder" in wait_reason(relay, "retrying", "foreign key", "mine")["reason"]
    assert "foreign key" in findings(relay, "retention", "warning")
    wait_until(lambda: partitions(relay) == ["journal_2002"], 60, "the emptied partition to go")
    wait_until(lambda: partitions(relay, "referred") == [], 60, "the referenced partition to go")
    assert payloads(relay, "journal") == ["held"]
    assert relay.sql("TABLE follower") == []
    assert relay.sql("SELECT DISTINCT * FROM seen ORDER BY what") == [
        ("app", "pg_catalog, pg_temp", True, what) for what in ("deferred", "policy")
    ]
    assert relay.stats()["pid"] == pid
    assert "(id)=" not in relay.server.log()

    relay.sql(f"{year(2003)} INSERT INTO journal VALUES ('theirs', '2003-06-01')")
    wait_reason(relay, "retrying", "journal_2003 OWNER TO app", "journal")
    assert payloads(relay, "journal") == ["held", "theirs"]


@pytest.mark.slow
def test_a_slow_trigger_holds_up_neither_delivery_nor_shutdown(relay, kafka):
    relay.sql("""
        CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
            LOOP BEGIN PERFORM pg_sleep(3600); EXCEPTION WHEN query_canceled THEN END; END LOOP;
        END$$;
        CREATE TRIGGER slow BEFORE DELETE ON queue.events FOR EACH ROW EXECUTE FUNCTION dawdle()""")
    sent = relay.emit()
    retain(relay)

    def wait_for_trigger():
        query = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
        wait_until(lambda: relay.value(query), 60, "the trigger to sleep")

    wait_for_trigger()
    sent += relay.emit()
    assert values(delivered(relay, kafka)) == sent
    relay.server.restart("fast")

    wait_for_trigger()
    relay.sql("SELECT pglsn_kafka.drop_slot()")
    relay.sql("DROP EXTENSION pglsn_kafka")
    wait_until(lambda: not workers(relay), 30, "the worker to exit")
    idle = """SELECT 1 FROM pg_stat_activity
              WHERE backend_type = 'pglsn_kafka relay' AND query LIKE 'waiting%'"""
    wait_until(lambda: relay.value(idle), 30, "the relay to await the extension")
    relay.server.sql("DROP DATABASE shop", database="postgres")


@pytest.mark.settings({"pglsn_kafka.decoder": "native", "max_worker_processes": 5})
@pytest.mark.slow
def test_it_takes_no_worker_that_delivery_needs(relay):
    """The two launchers, the relay and its decoder leave one, until the HTTP port wants it."""
    retain(relay)
    wait_until(lambda: workers(relay), 30, "the worker")

    assert relay.http("/healthz")[0] == 200

    wait_reason(relay, "waiting", "max_worker_processes")
    assert "max_worker_processes" in findings(relay, "retention", "warning")
    relay.emit()
    relay.set(http_port=0)
    wait_payloads(relay, [])


def test_bad_input_and_other_roles_are_refused(relay):
    relay.sql(f"""
        CREATE ROLE other LOGIN; CREATE ROLE writer LOGIN IN ROLE pg_write_all_data;
        GRANT ALL ON queue.events, pglsn_kafka.retention TO other;
        GRANT ALL ON SCHEMA queue, public TO other;
        GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA pglsn_kafka TO other;
        CREATE VIEW seen AS TABLE queue.events; CREATE TABLE plain (id int);
        {outbox("keyless")} CREATE PUBLICATION some_tables FOR TABLE keyless;
        {outbox("fleeting")} ALTER TABLE fleeting SET UNLOGGED;
        {outbox("tree", "id int PRIMARY KEY, up int REFERENCES tree ON DELETE CASCADE")}
        {outbox("lent")} GRANT TRIGGER ON lent TO other;
        {outbox("writers")} ALTER TABLE writers OWNER TO writer""")
    relay.sql(
        """CREATE FUNCTION mine() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
           CREATE TRIGGER mine AFTER DELETE ON lent EXECUTE FUNCTION mine()""",
        user="other",
    )
    for arguments, sqlstate, text in [
        ("NULL, '0'", "42P01", "existing table"),
        ("'seen', '0'", "42809", "Name its table"),
        ("'pglsn_kafka.dead_letters', '0'", "42809", "cannot have retention"),
        ("'plain', '0'", "55000", "not relayed"),
        ("'queue.events', '1 day'", "22023", "must be zero"),
        ("'queue.events', '-1 s', 'added_at'", "22023", "negative"),
        ("'queue.events', '9999 years', 'added_at'", "22023", "1000 years"),
        ("'queue.events', '1 day', 'Added_at'", "42703", "no column"),
        ("'queue.events', '1 day', 'topic'", "42804", "timestamptz"),
        ("'keyless', '0'", "55000", "REPLICA IDENTITY"),
        ("'fleeting', '0'", "55000", "SET LOGGED"),
        ("'tree', '0'", "55000", "ON DELETE CASCADE"),
        ("'lent', '0'", "42501", "as a superuser"),
    ]:
        refused = refusal(relay, f"SELECT pglsn_kafka.set_retention({arguments})")
        assert refused.sqlstate == sqlstate and text in refused.text, arguments

    relay.sql("""SET IntervalStyle = sql_standard;
        SELECT pglsn_kafka.set_retention('queue.events', '1 mon 2 days 3.000004 s', 'added_at')""")
    for user, statement in [
        ("other", "SELECT pglsn_kafka.set_retention('queue.events', '0')"),
        ("other", "SELECT pglsn_kafka.set_retention('queue.events', NULL)"),
        ("other", "INSERT INTO pglsn_kafka.retention VALUES ('tree', '0')"),
        ("other", "UPDATE pglsn_kafka.retention SET keep = '0'"),
        ("other", "DELETE FROM pglsn_kafka.retention"),
        ("other", "TRUNCATE pglsn_kafka.retention"),
        ("writer", "INSERT INTO pglsn_kafka.retention VALUES ('writers', '0')"),
        ("writer", "INSERT INTO pglsn_kafka.retention_state VALUES (1, 1)"),
    ]:
        assert refusal(relay, statement, user=user).sqlstate == "42501", statement
    for change in ("keep = '-1 s'", "time_column = 'topic'", "source = 'tree'"):
        refusal(relay, f"UPDATE pglsn_kafka.retention SET {change}")
    kept = "SELECT source::text, keep::text FROM pglsn_kafka.retention"
    assert relay.sql(kept) == [("queue.events", "1 mon 2 days 00:00:03.000004")]

    many = "".join(
        f"{outbox(f't{n}')} SELECT pglsn_kafka.set_retention('t{n}', '0');" for n in range(100)
    )
    assert refusal(relay, many).sqlstate == "54000"


@pytest.mark.slow
def test_no_other_roles_code_runs_as_a_superuser_from_afar(relay):
    """It lies on a table that a foreign key's action changes, or on a neighbouring partition."""
    relay.sql(f"""
        CREATE ROLE app;
        CREATE FUNCTION fire() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
        ALTER FUNCTION fire OWNER TO app;
        {outbox("parted", "n int", "PARTITION BY LIST (n)")}
        CREATE TABLE ours PARTITION OF parted FOR VALUES IN (1);
        CREATE TABLE theirs PARTITION OF parted FOR VALUES IN (2);
        ALTER TABLE parted ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY""")
    for number, action in enumerate(["CASCADE", "SET NULL"]):
        relay.sql(f"""
            {outbox(f"o{number}", "id int UNIQUE")}
            CREATE TABLE c{number} (id int REFERENCES o{number} (id) ON DELETE {action});
            CREATE TRIGGER t AFTER UPDATE OR DELETE ON c{number} EXECUTE FUNCTION fire()""")
        statement = f"SELECT pglsn_kafka.set_retention('o{number}', '0')"
        assert f"through table public.c{number}" in refusal(relay, statement).text

    retain(relay, "parted")
    relay.sql("ALTER TABLE theirs OWNER TO app; INSERT INTO parted VALUES ('kept', 1)")
    relay.flush()
    wait_reason(relay, "retrying", "another owner", "parted")
    for _ in range(2):
        whole_pass(relay, "parted")
    assert payloads(relay, "parted") == ["kept"]


def test_a_roles_time_zone_keeps_its_rows(relay):
    relay.sql("CREATE ROLE west LOGIN SUPERUSER; ALTER ROLE west SET timezone = 'Pacific/Honolulu'")
    relay.sql(outbox("local", "at timestamp"))
    retain(relay, "local", "1 hour", "at")

    relay.sql(
        "INSERT INTO local VALUES ('fresh', now()), ('old', now() - interval '3 h')", user="west"
    )

    wait_payloads(relay, ["fresh"], "local")
