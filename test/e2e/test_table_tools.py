"""pg_repack and pg_partman, from Debian's packages with their defaults, and a clock that is set."""

import shlex
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from observe import delivered, values

from harness import Relay, wait_until
from harness.process import run
from manual import block_of, runs

PAGE = "docs/schema-changes.md"

pytestmark = [
    pytest.mark.slow,
    pytest.mark.debian_server,
    pytest.mark.settings({"pglsn_kafka.tables": "*.*"}),
]


def files(relay, *tables):
    return [relay.value("SELECT pg_relation_filenode(%s)", [table]) for table in tables]


def repack(relay, arguments, *rewritten):
    """pg_repack skips a table with only a warning, so see that each of these was rewritten."""
    before = files(relay, *rewritten)
    result = relay.server.tool("pg_repack", *arguments)
    assert not set(before) & set(files(relay, *rewritten)), result.stderr


@contextmanager
def repacking(relay, table):
    """Hold pg_repack between its copy and its swap, where it waits for older transactions."""
    copy = "SELECT to_regclass('repack.table_' || %s::regclass::oid)"
    with ThreadPoolExecutor() as pool:
        with relay.connect(autocommit=False) as older:
            older.execute("SELECT 1")
            job = pool.submit(repack, relay, ["--table", table], table)
            wait_until(lambda: job.done() or relay.value(copy, [table]), 30, "pg_repack's copy")
            assert not job.done(), job.result()
            yield
        job.result()


class TestRepack:
    @pytest.fixture(autouse=True)
    def extension(self, relay):
        relay.sql("CREATE EXTENSION pg_repack")

    def test_an_outbox_is_not_sent_again(self, relay, kafka):
        sent = relay.emit(100)

        repack(relay, shlex.split(block_of(PAGE, "pg_repack --"))[1:], "queue.events")

        sent += relay.emit(10)
        records = delivered(relay, kafka)
        assert len(records) == 110
        assert values(records) == sent

    def test_rows_inserted_meanwhile_are_sent_once(self, relay, kafka):
        sent = relay.emit(10)

        with repacking(relay, "queue.events"):
            sent += relay.emit(10)

        sent += relay.emit(10)
        assert values(delivered(relay, kafka)) == sent
        assert relay.value("SELECT count(*) FROM queue.events") == 30

    def test_check_does_not_call_the_working_copy_relayed(self, relay):
        with repacking(relay, "queue.events"):
            said = [row[0] for row in relay.sql("SELECT c::text FROM pglsn_kafka.check() c")]

        assert [line for line in said if "queue.events is relayed" in line]
        assert not [line for line in said if "repack.table_" in line]

    def test_a_routed_table_keeps_its_route_and_its_backlog(self, relay, kafka, topic):
        relay.sql(f"""
            CREATE TABLE orders (id int PRIMARY KEY, unused int, body text);
            ALTER TABLE orders DROP unused;
            SELECT pglsn_kafka.add_route('orders', '{topic}', 'body', 'id')""")
        relay.pause()
        relay.sql("INSERT INTO orders VALUES (1, 'before')")

        with repacking(relay, "orders"):
            relay.sql("INSERT INTO orders VALUES (2, 'during')")

        relay.sql("INSERT INTO orders VALUES (3, 'after')")
        relay.resume()
        records = [(record.key, record.value) for record in delivered(relay, kafka)]
        assert records == [(b"1", b"before"), (b"2", b"during"), (b"3", b"after")]

    def test_dead_letters_are_kept_and_not_sent(self, relay, kafka, topic):
        relay.insert('"before"', "not a topic")
        relay.flush()
        relay.sql("UPDATE pglsn_kafka.dead_letters SET topic = %s", [topic])

        with repacking(relay, "pglsn_kafka.dead_letters"):
            relay.insert('"during"', "not a topic")
            relay.flush()

        relay.insert('"after"', "not a topic")
        assert delivered(relay, kafka) == []
        payloads = [letter["payload"] for letter in relay.dead_letters()]
        assert payloads == [b'"before"', b'"during"', b'"after"']

    def test_a_route_added_while_sources_is_repacked_lasts(self, relay, kafka, topic):
        relay.sql("CREATE TABLE orders (body text)")

        with repacking(relay, "pglsn_kafka.sources"):
            relay.sql("SELECT pglsn_kafka.add_route('orders', %s, 'body')", [topic])

        relay.sql("ALTER TABLE orders RENAME body TO content; INSERT INTO orders VALUES ('routed')")
        assert values(delivered(relay, kafka)) == [b"routed"]

    def test_the_whole_database(self, relay, kafka, topic):
        sent = relay.emit(10)
        relay.insert("1", "not a topic")
        relay.flush()
        letters = relay.dead_letters()

        repack(relay, [], "queue.events", "pglsn_kafka.sources", "pglsn_kafka.dead_letters")

        relay.sql(f"""
            CREATE TABLE orders (body text);
            SELECT pglsn_kafka.add_route('orders', '{topic}', 'body');
            INSERT INTO orders VALUES ('routed')""")
        relay.flush()
        relay.sql("SELECT pglsn_kafka.restart()")
        sent += [b"routed", *relay.emit(10)]
        assert values(delivered(relay, kafka)) == sent
        assert relay.dead_letters() == letters != []


def write(relay, payload, when="now()"):
    """Insert into the journal, and return the partition that took the row."""
    return relay.value(
        f"INSERT INTO queue.journal VALUES ({when}, %s, %s) RETURNING tableoid::regclass::text",
        [relay.topic, payload],
    )


@pytest.mark.parametrize(
    "tables",
    [
        pytest.param("routed", marks=pytest.mark.settings({"pglsn_kafka.tables": "queue.events"})),
        "wildcard",
    ],
)
class TestPartman:
    @pytest.fixture(autouse=True)
    @runs(PAGE, "create_parent")
    def journal(self, relay, tables):
        relay.sql("CREATE SCHEMA partman; CREATE EXTENSION pg_partman SCHEMA partman")
        relay.sql(block_of(PAGE, "create_parent"))
        if tables == "wildcard":
            relay.sql("SELECT pglsn_kafka.drop_route('queue.journal')")

    @runs(PAGE, "DELETE FROM queue.journal_default;")
    def test_maintenance_and_retention_lose_nothing(self, relay, kafka):
        relay.pause()
        expired = write(relay, "1", "now() - interval '3 days'")
        write(relay, "2", "now() + interval '3 days'")
        assert write(relay, "3", "'2020-01-15'") == "queue.journal_default"
        relay.sql(block_of(PAGE, "DELETE FROM queue.journal_default;"))
        partitions = "SELECT relid::text FROM pg_partition_tree('queue.journal')"
        before = relay.sql(partitions)

        relay.sql("CALL partman.run_maintenance_proc()")

        assert relay.value("SELECT to_regclass(%s)", [expired]) is None
        made = write(relay, "4", "now() + interval '6 days'")
        assert (made,) not in before
        relay.resume()
        assert values(delivered(relay, kafka)) == [b"1", b"2", b"3", b"4"]

    @runs(PAGE, "ATTACH PARTITION")
    def test_only_partman_sends_rows_again_when_it_moves_them(self, relay, kafka):
        write(relay, "1", "'2020-01-15'")
        write(relay, "2", "'2020-01-20'")

        relay.server.psql(block_of(PAGE, "ATTACH PARTITION"))

        assert relay.value("SELECT count(*) FROM queue.journal_p2020_01_15") == 1
        assert write(relay, "3", "'2020-01-15'") == "queue.journal_p2020_01_15"
        assert values(delivered(relay, kafka)) == [b"1", b"2", b"3"]

        # Its default is to sleep for a second after each batch.
        relay.sql("CALL partman.partition_data_proc('queue.journal', p_wait => 0)")

        assert relay.value("SELECT count(*) FROM queue.journal_default") == 0
        records = delivered(relay, kafka)
        assert values(records) == [b"1", b"2", b"3", b"2"]
        assert records[1].id != records[3].id


# For one server alone, the time of day is an hour earlier once its data directory has this file.
CLOCK_SET_BACK = """
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

int gettimeofday(struct timeval *restrict time, void *restrict zone)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    time->tv_sec = now.tv_sec - (access("set_back", F_OK) == 0 ? 3600 : 0);
    time->tv_usec = now.tv_nsec / 1000;
    return 0;
}
"""


class TestClock:
    def test_setting_it_back_does_not_stretch_a_timeout(self, make_postgres, topic):
        server = make_postgres(start=False)
        library = server.directory / "clock.so"
        run(["gcc", "-shared", "-fPIC", "-o", library, "-xc", "-"], stdin=CLOCK_SET_BACK)
        after_any_sanitizer = 'LD_PRELOAD="$LD_PRELOAD $0" exec "$@"'
        server.launcher = [*server.launcher, "sh", "-c", after_any_sanitizer, str(library)]
        server.start()
        relay = Relay(server, topic=topic).create()
        relay.pause()
        before = relay.value("SELECT now()")
        waiting = (
            "SELECT 1 FROM pg_stat_activity WHERE query ~ 'flush' AND wait_event = 'Extension'"
        )

        with ThreadPoolExecutor() as pool, relay.connect() as session:
            job = pool.submit(session.execute, "SELECT pglsn_kafka.flush('3s')")
            try:
                wait_until(lambda: job.done() or relay.sql(waiting), 30, "flush() to wait")
                server.write_file("data/set_back", "")
                assert relay.value("SELECT now()") < before
                assert job.result(timeout=15).fetchone() == (False,)
            finally:
                session.cancel()

    def test_flush_takes_any_interval(self, relay):
        relay.emit(1)
        for interval in ("178000000 years", "2147483647 days", "2562047788 hours"):
            assert relay.value("SELECT pglsn_kafka.flush(%s::interval)", [interval])
        relay.pause()
        for interval in ("0", "-1s", "-178000000 years", "-2562047788 hours", "1 day -25 hours"):
            assert not relay.value("SELECT pglsn_kafka.flush(%s::interval)", [interval])
