"""Small rows that ask for gigabytes or hours: in a view, in a filter, and as text."""

import json
import os
import signal
import time

import psycopg
import pytest
from capturing import capture, capture_call, changes
from observe import delivered, peak_private_memory, private_memory, refusal, values
from remoting import problems
from retaining import wait_reason

from harness import wait_until

MB = 1000 * 1000
# A row's 256 MB, what a function can fill before it is stopped, and the relay itself.
MOST_MEMORY = 550 * MB

# Each is 1.1 GB or more as text, and at most a few kB on disk.
HUGE_JSONB = "to_jsonb(array_fill(1e131071, '{8400}'))"
HUGE_NUMERICS = "array_fill(1e131071, '{30000}')"

# Of the columns s = 'a' and n = 100,000,000. Those marked * ignore interrupts in PostgreSQL 15.
NEED_MEMORY = [
    "array_to_string(array_fill(s, ARRAY[n]), '')",  # *
    "repeat(s, 9 * n)",
    "lpad(s, 2 * n)",  # *
]
NEED_TIME = [
    "array_fill(1, ARRAY[n / 100]) && array_fill(2, ARRAY[n / 100])",  # *
    "strpos(repeat(s, n / 10), 'b' || repeat(s, n / 100))",  # *
    r"repeat(s, n / 100 + 3) ~ '^(aa+)\1+$'",
]
# These fill memory bit by bit, so the machine's speed decides which limit they meet.
NEED_BOTH = [
    "format('%*s', 9 * n, s)",  # *
    "array_fill(1e131071, ARRAY[n / 10000])",  # *
    "('[' || repeat('1,', n / 10) || '1]')::jsonb ->> 0",
]


def route(relay, select, name="v"):
    relay.sql(f"""CREATE VIEW {name} AS SELECT '{relay.topic}' AS topic, {select};
                  SELECT pglsn_kafka.add_route('{name}')""")


def errors(relay):
    return [letter["error"] for letter in relay.dead_letters()]


@pytest.mark.unsanitized
@pytest.mark.slow
def test_no_function_takes_more_than_a_rows_memory_and_time(relay, kafka):
    cases = NEED_MEMORY + NEED_TIME + NEED_BOTH
    branches = " ".join(f"WHEN {number} THEN ({each})::text" for number, each in enumerate(cases))
    relay.sql("CREATE TABLE t (number int, s text DEFAULT 'a', n int DEFAULT 100000000)")
    route(relay, f"CASE number {branches} ELSE s END AS payload FROM t")
    relay.flush()
    pid = relay.stats()["pid"]

    relay.sql(f"INSERT INTO t SELECT generate_series(0, {len(cases)})")

    assert values(delivered(relay, kafka, timeout=120)) == [b"a"]
    for case, error in zip(cases, errors(relay), strict=True):
        memory, cpu = "256 MB of memory" in error, "1000 ms of CPU time" in error
        assert memory if case in NEED_MEMORY else cpu if case in NEED_TIME else memory or cpu, case
    assert relay.stats()["pid"] == pid
    assert peak_private_memory(pid) < MOST_MEMORY

    # A retry runs the view in the caller's session.
    first = relay.dead_letters()[0]
    with relay.connect() as session:
        session.execute("SELECT pglsn_kafka.retry_dead_letters(%s)", [[first["event_id"]]])
        assert peak_private_memory(session.info.backend_pid) < MOST_MEMORY
    relay.flush()
    assert errors(relay)[-1] == first["error"]


@pytest.mark.unsanitized
def test_a_filter_has_the_same_bounds_and_xml_is_only_passed_on(relay, kafka, new_topic):
    relay.sql("CREATE TABLE orders (n int PRIMARY KEY); INSERT INTO orders VALUES (8e8)")
    rows = new_topic()
    capture(relay, topic=rows, filter="repeat('a', n) <> ''")
    relay.wait_snapshots()
    relay.sql("INSERT INTO orders VALUES (9e8), (3)")

    assert changes(relay, kafka, rows) == [("c", (3,), (3,))]
    assert ["filter failed" in each and "memory" in each for each in errors(relay)] == [True] * 2

    relay.sql("CREATE TABLE t (doc xml, docs xml[])")
    for select in ("xpath('//a', doc)::text", "xmlexists('//a' PASSING doc)", "doc::text::xml[]"):
        statement = f"""CREATE VIEW v AS SELECT 'a' AS topic, {select} AS payload FROM t;
                        SELECT pglsn_kafka.add_route('v')"""
        assert "stored generated column" in refusal(relay, statement).text
    statement = capture_call(relay, filter="xml_is_well_formed_content(n::text)")
    assert "stored generated column" in refusal(relay, statement).text
    route(relay, "json_build_array(doc, docs, docs[2]) AS payload FROM t")
    relay.sql("INSERT INTO t VALUES ('<a/>', '{<b/>,<c/>}')")
    assert json.loads(delivered(relay, kafka)[0].value) == ["<a/>", ["<b/>", "<c/>"], "<c/>"]


def test_a_migration_cannot_end_a_listed_view_that_parses_xml(relay, kafka, topic):
    relay.set(tables="public.v")
    relay.sql("CREATE TABLE t (doc xml)")
    create = f"""CREATE VIEW public.v AS SELECT '{topic}' AS topic,
                 (xpath('/a/text()', doc))[1]::text AS payload FROM public.t"""

    # A dump has both settings, and a migration tool has only the first.
    relay.sql(f"SET LOCAL check_function_bodies = off; SET LOCAL search_path = ''; {create}")
    migration = f"SET LOCAL check_function_bodies = off; DROP VIEW v; {create}"
    assert "stored generated column" in refusal(relay, migration).text

    relay.sql("INSERT INTO t VALUES ('<a>sent</a>')")
    assert values(delivered(relay, kafka)) == [b"sent"]


@pytest.mark.unsanitized
def test_a_row_that_is_stopped_inside_icu_leaves_no_memory_behind(relay, kafka):
    """To compare texts that differ only in case, ICU keeps eight bytes for each letter."""
    relay.sql("CREATE TABLE t (n int)")
    route(relay, """repeat('ж', n) < repeat('Ж', n) COLLATE "en-x-icu" AS payload FROM t""")
    relay.flush()
    pid = relay.stats()["pid"]

    relay.sql("INSERT INTO t VALUES (2e7), (2e7), (100)")

    assert values(delivered(relay, kafka, timeout=120)) == [b"true"]
    assert len(errors(relay)) == 2
    assert private_memory(pid) < 40 * MB


@pytest.mark.slow
def test_a_retry_can_be_cancelled_while_a_row_overruns(relay):
    relay.sql("CREATE TABLE t (n int)")
    route(relay, f"{NEED_TIME[0]} AS payload FROM t")
    relay.sql("INSERT INTO t VALUES (1e8)")
    relay.flush()

    with relay.connect() as session, pytest.raises(psycopg.errors.QueryCanceled):
        session.execute("SET statement_timeout = '500ms'")
        session.execute("SELECT pglsn_kafka.retry_dead_letters()")


@pytest.mark.unsanitized
def test_rows_cannot_fill_the_servers_caches(relay, kafka):
    relay.sql("CREATE TABLE t (zone text)")
    route(relay, "timestamptz '2030-01-01' AT TIME ZONE zone AS payload FROM t")
    relay.flush()
    pid = relay.stats()["pid"]

    relay.sql("""INSERT INTO t VALUES ('Europe/Oslo');
                 INSERT INTO t SELECT format('<Z%s>+1', n) FROM generate_series(1, 8000) n;
                 INSERT INTO t VALUES ('Europe/Oslo')""")

    assert delivered(relay, kafka)[-1].value == b"2030-01-01 01:00:00"
    assert "time zone" in errors(relay)[-1]
    assert peak_private_memory(pid) < 150 * MB


@pytest.mark.unsanitized
@pytest.mark.settings({"pglsn_kafka.decoder": "native"})
@pytest.mark.slow
def test_a_value_too_long_to_print_is_a_dead_letter_in_the_stream(relay, kafka):
    relay.sql("CREATE TABLE t (j jsonb, numbers numeric[], note text DEFAULT 'fine')")
    route(relay, "concat(j, numbers, note) AS payload FROM t")
    relay.flush()
    reader = relay.slot()["active_pid"]

    relay.sql(f"""INSERT INTO t (j, numbers)
                  VALUES ({HUGE_JSONB}, NULL), (NULL, {HUGE_NUMERICS}), (NULL, NULL)""")

    assert values(delivered(relay, kafka)) == [b"fine"]
    assert ["more than 1 GB as text" in each for each in errors(relay)] == [True] * 2
    assert peak_private_memory(reader) < 50 * MB


@pytest.mark.settings({"pglsn_kafka.decoder": "native"})
@pytest.mark.slow
def test_a_value_too_long_to_print_is_a_dead_letter_in_a_snapshot(relay, kafka, new_topic):
    relay.sql(f"""
        CREATE TABLE orders (j jsonb, ranges numrange[], id int PRIMARY KEY);
        INSERT INTO orders VALUES ({HUGE_JSONB}, NULL, 1), ('1', NULL, 3),
                                  (NULL, array_fill(numrange(0, 1e131071), '{{30000}}'), 2);
        CREATE TABLE keyed (id jsonb PRIMARY KEY);
        INSERT INTO keyed VALUES ({HUGE_JSONB}), ('1')""")
    keyed = new_topic()

    capture(relay)
    capture(relay, "keyed", topic=keyed)

    assert changes(relay, kafka) == [("r", (3,), ("1", None, 3))]
    assert changes(relay, kafka, keyed) == [("r", ("1",), ("1",))]
    assert ["more than 100 MB as text" in each for each in errors(relay)] == [True] * 3
    relay.sql("UPDATE orders SET j = '2', ranges = NULL; SELECT pglsn_kafka.retry_dead_letters()")
    relay.wait_snapshots()
    assert [letter["source"] for letter in relay.dead_letters()] == ["public.keyed"]


@pytest.mark.slow
def test_a_value_too_long_to_print_is_a_dead_letter_in_a_backfill(relay, kafka, topic):
    """A field stays compressed, so the composite value has 2 kB."""
    relay.sql(f"""
        CREATE TABLE wrapped (body jsonb);
        INSERT INTO wrapped VALUES ('1'), ({HUGE_JSONB}), ('3');
        CREATE TABLE t (id serial PRIMARY KEY, payload wrapped);
        INSERT INTO t (payload) SELECT ROW(body)::wrapped FROM wrapped""")
    relay.flush()
    relay.sql(f"SELECT pglsn_kafka.add_route('t', '{topic}', key_column => 'id')")
    relay.sql("SELECT pglsn_kafka.set_retention('queue.events', '0')")

    assert relay.value("SELECT pglsn_kafka.backfill('t')") == 3

    assert values(delivered(relay, kafka)) == [b"(1)", b"(3)"]
    (letter,) = relay.dead_letters()
    assert (letter["topic"], letter["key"], letter["payload"]) == (None, b"2", None)
    assert "more than 256 MB as text" in letter["error"]
    wait_reason(relay, "stopped", "only its table has it")


def test_a_record_that_repeats_a_column_beyond_1_gb_is_a_dead_letter(relay, kafka, topic):
    headers = json.dumps({f"h{number}": "note" for number in range(60)})
    relay.sql(f"""CREATE TABLE t (payload text, note text);
                  SELECT pglsn_kafka.add_route('t', '{topic}', header_columns => '{headers}')""")

    relay.sql("INSERT INTO t VALUES ('huge', repeat('n', 20000000)), ('small', 'n')")

    assert values(delivered(relay, kafka)) == [b"small"]
    assert "more than 1 GB as text" in errors(relay)[0]


def assert_never_healthy(relay, until):
    """Samples all that monitoring reads, with no pause, so that a short flap is seen."""
    deadline = time.monotonic() + 120
    while not until():
        assert time.monotonic() < deadline
        assert relay.stats()["state"] in ("retrying", "blocked")
        assert relay.http("/healthz")[0] == 503
        assert 'state="streaming"} 1' not in relay.http("/metrics")[1]


@pytest.mark.unsanitized
@pytest.mark.slow
def test_a_relay_that_the_walsender_fails_stays_blocked(remote, kafka):
    remote.as_owner("ALTER TABLE queue.events ALTER payload TYPE jsonb")
    remote.insert("1")
    remote.flush()
    remote.as_owner(f"INSERT INTO queue.events (topic, payload) VALUES ('t', {HUGE_JSONB})")
    remote.insert("2")

    failed = remote.wait_state("blocked", "cannot give a row", timeout=120)
    assert_never_healthy(remote, lambda: remote.stats()["last_error_at"] > failed["last_error_at"])

    assert "cannot give a row" in problems(remote)
    remote.set(start_lsn=failed["last_error"].split("start_lsn = '")[1].split("'")[0])
    remote.wait_state("streaming")
    assert values(delivered(remote, kafka)) == [b"1", b"2"]


@pytest.mark.parametrize("victim", ["reader", "sender"])
@pytest.mark.slow
def test_a_relay_that_fails_soon_after_each_start_does_not_look_healthy(relay, kafka, victim):
    def find_victim():
        return relay.sender_pid() if victim == "sender" else relay.slot()["active_pid"]

    def work_for(seconds):
        """The states that the relay shows while it delivers events."""
        states, end = set(), time.monotonic() + seconds
        while not states or time.monotonic() < end:
            relay.emit()
            relay.flush()
            states.add(relay.stats()["state"])
        return states

    def fail():
        pid = find_victim()
        os.kill(pid, signal.SIGKILL if victim == "sender" else signal.SIGTERM)
        wait_until(lambda: find_victim() not in (pid, None), 30, f"another {victim}")

    fail()
    relay.wait_state("streaming")
    assert work_for(1) == {"streaming"}
    fail()

    assert work_for(0) == {"retrying"}
    relay.wait_state("streaming")
