"""The decoder's WAL filter drops what nobody wants, and never a row that is an event."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from observe import delivered, first_deliveries, lsn, values, wait_for_lock, wal_position

from harness import Relay, wait_until

pytestmark = pytest.mark.settings(
    {
        "pglsn_kafka.decoder": "native",
        "pglsn_kafka.tables": "queue.*",
        "logical_decoding_work_mem": "64kB",
        "max_prepared_transactions": 10,
    }
)


def slot_figures(relay):
    """Those of a transaction are reported only after it has been sent."""
    query = "SELECT * FROM pg_stat_replication_slots WHERE slot_name = %s"
    return relay.dicts(query, [relay.stats()["slot"]])[0]


def test_unrelated_changes_are_not_spilled(relay, kafka, topic):
    relay.sql("""
        CREATE TABLE busy (id int PRIMARY KEY, note text);
        ALTER TABLE busy ALTER note SET STORAGE EXTERNAL""")
    relay.emit(2000)
    relay.flush()
    before = wait_until(lambda: (f := slot_figures(relay))["spill_bytes"] and f, 30, "a spill")

    with relay.connect(autocommit=False) as connection:
        connection.execute("INSERT INTO busy SELECT generate_series(1, 5000)")
        connection.execute("SAVEPOINT inner_work")
        with connection.cursor().copy("COPY busy FROM STDIN") as copy:
            for number in range(5001, 5500):
                copy.write_row([number, "toasted" * 1000])
        connection.execute("""
            INSERT INTO busy SELECT generate_series(4000, 9000), repeat('x', 3000)
            ON CONFLICT (id) DO UPDATE SET note = excluded.note;
            UPDATE busy SET note = 'short';
            DELETE FROM busy;
            DELETE FROM queue.events""")
        connection.execute("INSERT INTO queue.events (topic, payload) VALUES (%s, '1')", [topic])

    assert values(delivered(relay, kafka))[2000:] == [b"1"]
    wait_until(lambda: slot_figures(relay)["total_txns"] > before["total_txns"], 30, "its figures")
    assert slot_figures(relay)["spill_bytes"] == before["spill_bytes"]


def let_slot_and_vacuum_advance(relay):
    for _ in range(3):
        relay.sql("SELECT pg_current_xact_id()")
        relay.sql("CHECKPOINT")
        relay.flush()
    relay.sql("VACUUM pg_enum")


def test_a_late_route_gets_rows_that_were_dropped(relay, kafka, topic):
    """Their replay needs the label's old name, which the slot must have kept from vacuum."""
    relay.sql(f"""
        CREATE TYPE label AS ENUM ('old');
        CREATE TABLE late (topic text DEFAULT '{topic}', payload text, key label DEFAULT 'old')""")
    relay.flush()
    large = random.Random(1).randbytes(20_000).hex()
    with relay.connect(autocommit=False) as writer:
        writer.execute("INSERT INTO late (payload) VALUES ('early'), (%s)", [large])
        relay.sql("ALTER TYPE label RENAME VALUE 'old' TO 'new'")
        let_slot_and_vacuum_advance(relay)
        relay.sql("SELECT pglsn_kafka.add_route('late', key_column => 'key')")

    records = delivered(relay, kafka)
    assert [(r.key, r.value) for r in records] == [(b"old", b"early"), (b"old", large.encode())]


def test_a_table_that_becomes_wanted_in_the_middle_of_a_row(relay, kafka):
    """The index holds the upsert between its TOAST chunks and row, and its confirmation."""
    relay.set(tables="queue.events, listed.t")
    relay.sql("""
        CREATE SCHEMA plain;
        CREATE TABLE plain.t (id int PRIMARY KEY, note text);
        CREATE FUNCTION held(int) RETURNS int IMMUTABLE LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN $1; END';
        CREATE INDEX ON plain.t (held(id))""")
    relay.flush()
    large = random.Random(1).randbytes(20_000).hex()
    upsert = "INSERT INTO plain.t VALUES (1, %s) ON CONFLICT (id) DO NOTHING"
    with relay.connect() as writer, ThreadPoolExecutor() as pool, relay.connect() as gate:
        gate.execute("SELECT pg_advisory_lock(1)")
        written = pool.submit(writer.execute, upsert, [large])
        wait_for_lock(relay, writer)
        gate.execute("ALTER SCHEMA plain RENAME TO listed")
        gate.execute("SELECT pg_advisory_unlock(1)")
        written.result()
    payloads = relay.emit(1)

    assert values(delivered(relay, kafka)) == payloads
    assert relay.stats()["errors"] == 0


def test_a_stream_that_starts_in_the_middle_of_a_row(relay, kafka, topic):
    """The chunks before the start are queued, so the row that uses them up must be too."""
    relay.sql("""
        CREATE TABLE busy (note text);
        CREATE TABLE queue.short (topic varchar(100), payload int)""")
    relay.flush()
    relay.pause()
    with relay.connect(autocommit=False) as writer:
        writer.execute("SAVEPOINT inner_work")
        before = lsn(wal_position(relay.server))
        writer.execute("INSERT INTO busy VALUES (%s)", [random.Random(1).randbytes(50_000).hex()])
        middle = (before + lsn(wal_position(relay.server))) // 2
        writer.execute("INSERT INTO queue.short VALUES (%s, 1)", [topic])

    relay.set(start_lsn=f"{middle >> 32:X}/{middle & 0xFFFFFFFF:X}", enabled=True)

    assert values(delivered(relay, kafka, timeout=10)) == [b"1"]


def test_a_transaction_that_makes_a_table_an_outbox_has_its_rows_sent(relay, kafka, topic):
    relay.sql(f"CREATE TABLE t (topic text DEFAULT '{topic}', payload text)")
    relay.sql("INSERT INTO t (payload) VALUES ('not yet')")
    relay.flush()

    relay.sql("""
        BEGIN; SAVEPOINT a; ALTER TABLE t SET SCHEMA queue; RELEASE a;
        SAVEPOINT b; INSERT INTO queue.t (payload) VALUES ('same transaction'); COMMIT""")
    relay.sql("INSERT INTO queue.t (payload) VALUES ('next')")

    assert values(delivered(relay, kafka)) == [b"same transaction", b"next"]


class Table:
    def __init__(self, number, schema):
        self.number, self.schema, self.name, self.parent = number, schema, f"t{number}", None

    def __str__(self):
        return f"{self.schema}.{self.name}"


class Twins:
    """The same random work in two databases, while their relays run.

    Tables wander between a schema that is listed and one that is not, and between a parent in each.
    """

    def __init__(self, seed, relays):
        self.random = random.Random(seed)
        self.relays = relays
        self.tables = [Table(number, "other" if number % 3 else "queue") for number in range(9)]
        self.serial = 0
        self.done = Counter()
        self.prepared = []  # each as its name and its tables
        self.long_tables = []  # those of the long transaction, if one is open
        self.connect()
        columns = "part int, id int, topic text, key text, payload text, PRIMARY KEY (part, id)"
        self.run("CREATE SCHEMA other")
        for schema in ("queue", "other"):
            self.run(f"CREATE TABLE {schema}.parts ({columns}) PARTITION BY LIST (part)")
        for table in self.tables:
            self.run(f"CREATE TABLE {table} ({columns})")

    def connect(self):
        options = "-c lock_timeout=20s -c client_min_messages=error"
        self.main, self.long = (
            [relay.connect(options=options) for relay in self.relays] for _ in range(2)
        )

    def close(self):
        for connection in (*self.main, *self.long):
            connection.close()

    def run(self, statement, sessions=None):
        for relay, connection in zip(self.relays, sessions or self.main, strict=True):
            connection.execute(statement.replace("DATABASE", relay.database))

    def rows(self, table, count):
        for _ in range(count):
            self.serial += 1
            size = self.random.choice([0, 5, 5, 5, 3000, 12_000])
            yield table.number, self.serial, f"{self.serial} {self.random.randbytes(size).hex()}"

    def write(self, table, sessions):
        kind = self.random.choice(["insert", "copy", "upsert", "update", "delete"])
        target = table.parent if table.parent and sessions is self.main else table
        rows = list(self.rows(table, self.random.randint(1, 6)))
        for relay, connection in zip(self.relays, sessions, strict=True):
            full = [(part, id_, relay.topic, f"k{id_}", payload) for part, id_, payload in rows]
            insert = f"INSERT INTO {target} VALUES (%s, %s, %s, %s, %s)"
            if kind == "copy":
                with connection.cursor().copy(f"COPY {target} FROM STDIN") as copy:
                    for row in full:
                        copy.write_row(row)
            elif kind == "upsert":
                upsert = f"{insert} ON CONFLICT (part, id) DO UPDATE SET payload = %s"
                connection.cursor().executemany(upsert, [(*row, row[4][::-1]) for row in full * 2])
            else:
                connection.cursor().executemany(insert, full)
            own = f"WHERE part = {table.number} AND id >= {rows[0][1]}"
            if kind == "update":
                connection.execute(f"UPDATE {table} SET payload = reverse(payload) {own}")
            elif kind == "delete":
                connection.execute(f"DELETE FROM {table} {own}")
        self.done[kind] += 1

    def change(self, table):
        self.serial += 1
        other_schema = "other" if table.schema == "queue" else "queue"
        parent = f"{self.random.choice(['queue', 'other'])}.parts"
        kinds = {
            "truncate": (f"TRUNCATE {table}", {}),
            "rename": (
                f"ALTER TABLE {table} RENAME TO n{self.serial}",
                {"name": f"n{self.serial}"},
            ),
            "move": (f"ALTER TABLE {table} SET SCHEMA {other_schema}", {"schema": other_schema}),
            "add route": (f"SELECT pglsn_kafka.add_route('{table}', key_column => 'id')", {}),
            "drop route": (
                f"DELETE FROM pglsn_kafka.routes WHERE source = '{table}'::regclass",
                {},
            ),
            "rewrite": (f"CLUSTER {table} USING t{table.number}_pkey", {}),
        }
        if table.parent and table.parent not in [held.parent for held in self.held_tables()]:
            statement = f"ALTER TABLE {table.parent} DETACH PARTITION {table}"
            kinds["detach"] = (statement, {"parent": None})
        elif not table.parent:
            statement = (
                f"ALTER TABLE {parent} ATTACH PARTITION {table} FOR VALUES IN ({table.number})"
            )
            kinds["attach"] = (statement, {"parent": parent})
        kind = self.random.choice(sorted(kinds))
        self.run(kinds[kind][0])
        self.done[kind] += 1
        vars(table).update(kinds[kind][1])

    def held_tables(self):
        return [*self.long_tables, *(table for _, tables in self.prepared for table in tables)]

    def free_tables(self):
        return [table for table in self.tables if table not in self.held_tables()]

    def steps(self, depth):
        """A transaction, or a savepoint in one."""
        before = [dict(vars(table)) for table in self.tables]
        self.run(f"SAVEPOINT s{depth}" if depth else "BEGIN")
        for _ in range(self.random.randint(1, 5)):
            chance = self.random.random()
            if chance < 0.15 and depth < 2:
                self.steps(depth + 1)
            elif chance < 0.3 and self.free_tables():
                self.change(self.random.choice(self.free_tables()))
            else:
                self.write(self.random.choice(self.tables), self.main)
        if self.random.random() < 0.15:
            self.run(f"ROLLBACK TO s{depth}" if depth else "ROLLBACK")
            for table, state in zip(self.tables, before, strict=True):
                vars(table).update(state)
        else:
            self.run(f"RELEASE s{depth}" if depth else "COMMIT")

    def go_on_with_long(self, end=False):
        if not end and (not self.long_tables or self.random.random() < 0.6):
            if not self.long_tables:
                self.run("BEGIN", self.long)
            self.long_tables.append(self.random.choice(self.tables))
            self.write(self.long_tables[-1], self.long)
        elif self.long_tables:
            if len(self.prepared) < 2 and self.random.random() < 0.5:
                self.prepared.append((f"DATABASE {self.serial}", self.long_tables))
                self.run(f"PREPARE TRANSACTION '{self.prepared[-1][0]}'", self.long)
                self.done["prepared"] += 1
            else:
                self.run("COMMIT", self.long)
                self.done["long"] += 1
            self.long_tables = []

    def end_prepared(self):
        if self.prepared:
            verb = self.random.choice(["COMMIT", "COMMIT", "ROLLBACK"])
            self.run(f"{verb} PREPARED '{self.prepared.pop(0)[0]}'")

    def restart_relays(self):
        self.run("CHECKPOINT")
        self.run("VACUUM pg_class, pg_attribute, pg_inherits, pg_depend")
        self.run("SELECT pglsn_kafka.restart()")

    def restart_server(self, mode):
        self.go_on_with_long(end=True)
        self.close()
        self.relays[0].server.restart(mode)
        self.connect()

    def work(self, rounds):
        for number in range(1, rounds + 1):
            self.steps(0)
            self.go_on_with_long()
            if self.random.random() < 0.2:
                self.end_prepared()
            if number % 25 == 0:
                self.restart_relays()
            if number % 60 == 0:
                self.restart_server(self.random.choice(["fast", "immediate"]))
        self.go_on_with_long(end=True)
        while self.prepared:
            self.end_prepared()


@pytest.mark.both_decoders
@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.slow
def test_the_filtered_decoder_and_wal2json_give_the_same_records(relay, kafka, new_topic, seed):
    plain = Relay(relay.server, "plain", new_topic()).create()
    plain.sql("SELECT pglsn_kafka.switch_decoder('wal2json')")
    twins = Twins(seed, [relay, plain])
    try:
        twins.work(130)
    finally:
        twins.close()

    records, expected = (
        [
            (record.key, record.value)
            for record in first_deliveries(delivered(each, kafka, None, 120))
        ]
        for each in (relay, plain)
    )
    assert (relay.stats()["decoder"], plain.stats()["decoder"]) == ("native", "wal2json")
    assert len(twins.done) == 15, f"each kind of work is done: {twins.done}"
    assert 200 < len(expected) < 0.9 * twins.serial, "some rows are events, and some are not"
    assert records == expected
    assert relay.dead_letters() == []
