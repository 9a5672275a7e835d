"""The work for each captured table does not grow with their number.

`make bench` times that. Here it is counted, as rows that are read from the extension's tables.
"""

import pytest

from harness import wait_until

TABLES = 200
ROWS_READ = """SELECT sum(seq_tup_read + coalesce(idx_tup_fetch, 0))::int8 FROM pg_stat_{}_tables
               WHERE schemaname = 'pglsn_kafka' AND relname ~ '{}'"""


def for_each(statement, first, last):
    return f"DO $$ BEGIN FOR i IN {first} .. {last} LOOP {statement}; END LOOP; END $$"


def rows_read_by(relay, statement):
    with relay.connect() as session, session.transaction():
        session.execute(statement)
        return session.execute(ROWS_READ.format("xact_all", "")).fetchone()[0]


@pytest.mark.slow
def test_a_table_costs_as_much_among_many_as_among_few(relay):
    create = "EXECUTE format('CREATE TABLE t%s (id int PRIMARY KEY)', i)"
    capture = "PERFORM pglsn_kafka.capture(('t' || i)::regclass)"
    check = "SELECT * FROM pglsn_kafka.check()"
    relay.pause()
    relay.sql(for_each(create, 1, TABLES))
    relay.sql(for_each(capture, 1, TABLES // 10))
    few = rows_read_by(relay, check)
    relay.sql(for_each(capture, TABLES // 10 + 1, TABLES - 1))
    assert rows_read_by(relay, for_each(capture, TABLES, TABLES)) < TABLES / 4
    assert rows_read_by(relay, "ALTER TABLE t1 ADD n int") < TABLES / 4
    assert rows_read_by(relay, check) <= 12 * few

    # A process reports its counts when it ends, so the relay is stopped before they are read.
    before = relay.value(ROWS_READ.format("all", "^snapshot"))
    relay.resume()
    unfinished = "SELECT 1 FROM pglsn_kafka.snapshot_jobs WHERE finished_at IS NULL LIMIT 1"
    with relay.connect(options="-c track_counts=off") as session:
        wait_until(lambda: not session.execute(unfinished).fetchone(), 120, "the snapshots")
    relay.server.restart()
    assert relay.value(ROWS_READ.format("all", "^snapshot")) - before < TABLES * TABLES
