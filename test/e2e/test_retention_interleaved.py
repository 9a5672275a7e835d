"""Sessions change routes, views and lists at random, and retention must lose no row.

One thread drives all sessions, so the test knows the order of their commits. A statement that
waits for a lock times out and is undone. RETENTION_SEEDS=100-150 runs other seeds.
"""

import itertools
import os
import random
from contextlib import suppress
from dataclasses import dataclass, field

import psycopg
import pytest
from retaining import now, retain, status

from harness import wait_until

pytestmark = pytest.mark.slow

FIRST, _, LAST = os.environ.get("RETENTION_SEEDS", "1-2").partition("-")
TABLES_IN_USE = 3  # new ones keep replacing them, or all would soon be relayed in several ways
SESSIONS = 3
STEPS = 350
LEVELS = ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"]
# Not relayed, no such route or view, a view too many, a lock, and a conflict between transactions.
REFUSALS = {"55000", "42704", "42P01", "42P07", "55P03", "40001", "40P01"}


def table_of(row):
    return row.split()[0]


@dataclass
class Transaction:
    """What becomes true if it commits. A row is its payload, which begins with its table's name."""

    rows: set = field(default_factory=set)
    excused: set = field(default_factory=set)  # left out, or counted by set_retention()
    backfilled: set = field(default_factory=set)
    routed: set = field(default_factory=set)  # tables and views
    covered_tables: set = field(default_factory=set)  # by a backfill after its own route
    touched: set = field(default_factory=set)  # tables that it may keep retention from
    suppressed: bool = False


class Session:
    def __init__(self, world, name):
        self.world, self.name = world, name
        self.connection = None
        self.transaction = None

    def run(self, statement):
        """Its first value, or True; None if it was refused."""
        self.connection.execute("SAVEPOINT step")
        try:
            cursor = self.connection.execute(statement)
            result = cursor.fetchone()[0] if cursor.description else True
        except psycopg.Error as error:
            assert error.sqlstate in REFUSALS, error
            self.connection.execute("ROLLBACK TO step")
            result = None
        self.world.diary.append(f"{self.name}: {statement} -> {result}")
        return result

    def begin(self):
        if not self.connection:
            self.connection = self.world.relay.connect(options="-c lock_timeout=10ms")
        if not self.transaction:
            level = self.world.chance.choice(LEVELS)
            self.world.diary.append(f"{self.name}: BEGIN {level}")
            self.connection.execute(f"BEGIN ISOLATION LEVEL {level}; SELECT 1")
            self.transaction = Transaction()

    def step(self):
        chance = self.world.chance
        self.begin()
        actions = {
            self.insert: 3,
            self.add_route: 1,
            self.drop_route: 2,
            self.add_view: 1,
            self.drop_view: 1,
            self.replace_view: 4,
            self.backfill: 0.5,
            self.set_retention: 1,
            self.migrate: 5,
            self.suppress: 0.3,
        }
        if not self.transaction.touched or chance.random() < 0.3:
            (action,) = chance.choices(list(actions), list(actions.values()))
            table = chance.choice(self.world.tables[-TABLES_IN_USE:])
            self.transaction.touched.add(table)
            action(table)
            if chance.random() < 0.8:
                return
        self.end(chance.choices(["COMMIT", "ROLLBACK", "PREPARE"], [8, 1, 2])[0])

    def end(self, how):
        transaction, self.transaction = self.transaction, None
        name = f"p{next(self.world.numbers)}"
        statement = f"PREPARE TRANSACTION '{name}'" if how == "PREPARE" else how
        with suppress(psycopg.errors.SerializationFailure):
            self.connection.execute(statement)
            self.world.diary.append(f"{self.name}: {statement}")
            if how == "PREPARE":
                self.world.prepared[name] = transaction
            elif how == "COMMIT":
                self.world.note_commit(transaction)

    def disconnect(self):
        if self.connection:
            self.connection.close()
        self.connection = self.transaction = None

    def insert(self, table):
        chance = self.world.chance
        draft = chance.random() < 0.1
        row = f"{table} {next(self.world.numbers)}{' draft' * draft}"
        topic = "not a topic" if chance.random() < 0.05 else self.world.relay.topic
        values = f"('{topic}', '{row}', {draft}, {chance.randrange(2)})"
        if self.run(f"INSERT INTO {table} VALUES {values}"):
            self.transaction.rows.add(row)
            if draft or self.transaction.suppressed:
                self.transaction.excused.add(row)

    def suppress(self, _table):
        self.transaction.suppressed |= self.run("SELECT pglsn_kafka.suppress()") is not None

    def add_route(self, source):
        is_new = f"NOT EXISTS (SELECT FROM pglsn_kafka.routes WHERE source = '{source}'::regclass)"
        if self.run(f"SELECT {is_new}, pglsn_kafka.add_route('{source}', key_column => 'topic')"):
            self.transaction.routed.add(source)

    def drop_route(self, table):
        self.run(f"SELECT pglsn_kafka.drop_route('{table}')")

    def create_view(self, table):
        self.run(f"CREATE VIEW {table}_view AS SELECT topic, payload FROM {table} WHERE NOT draft")

    def add_view(self, table):
        self.create_view(table)
        if self.world.chance.random() < 0.7:
            self.add_route(f"{table}_view")

    def drop_view(self, table):
        self.run(f"DROP VIEW {table}_view")

    def replace_view(self, table):
        self.drop_view(table)
        self.insert(table)
        self.create_view(table)

    def present(self, table):
        own = {row for row in self.transaction.rows if table_of(row) == table}
        return self.world.present(table) | own

    def backfill(self, table, source=None):
        source = source or self.world.chance.choice([table, f"{table}_view"])
        if self.run(f"SELECT pglsn_kafka.backfill('{source}')") is not None:
            self.transaction.backfilled |= self.present(table)
            if source in self.transaction.routed:
                self.transaction.covered_tables.add(table)

    def set_retention(self, table):
        count = self.run(f"SELECT pglsn_kafka.set_retention('{table}', '0')")
        if count is not None:
            counted = self.present(table)
            assert count == len(counted)
            self.transaction.excused |= counted

    def migrate(self, table):
        source = self.world.chance.choice([table, f"{table}_view"])
        if source != table:
            self.create_view(table)
        self.add_route(source)
        if self.world.chance.random() < 0.6:
            self.backfill(table, source)
        if self.world.chance.random() < 0.8:
            self.set_retention(table)


class World:
    def __init__(self, relay, seed):
        self.relay = relay
        self.chance = random.Random(seed)
        self.numbers = itertools.count()
        self.diary = []
        self.sessions = [Session(self, f"session {number}") for number in range(SESSIONS)]
        self.prepared = {}
        self.committed = Transaction()
        self.forfeited = set()  # rows that retention was free to delete, and that have no excuse
        self.paused = False
        self.application = Session(self, "application")
        self.observer = relay.connect()
        self.tables = []
        self.listed = set()
        for _ in range(TABLES_IN_USE):
            self.add_table()

    def add_table(self):
        """Half of them are not relayed at first. The others have retention."""
        table = f"t{len(self.tables)}"
        columns = f"{table} (topic text, payload text, draft boolean, part int)"
        self.observer.execute(
            f"CREATE TABLE {columns}"
            if self.chance.random() < 0.5
            else f"""CREATE TABLE {columns} PARTITION BY LIST (part);
                     CREATE TABLE {table}_0 PARTITION OF {table} FOR VALUES IN (0);
                     CREATE TABLE {table}_1 PARTITION OF {table} DEFAULT"""
        )
        self.tables.append(table)
        if self.chance.random() < 0.5:
            self.diary.append(self.reload_list(self.chance.choice([table, table, f"{table}_view"])))
            self.application.begin()
            self.application.add_view(table)
            self.application.set_retention(table)
            self.application.end("COMMIT")
        return f"made {table}"

    def present(self, table):
        return {row for (row,) in self.observer.execute(f"SELECT payload FROM {table}")}

    def any_table(self):
        """Mostly one that an open transaction is working on."""
        busy = sorted(table for each in self.open_transactions() for table in each.touched)
        in_use = self.tables[-TABLES_IN_USE:]
        return self.chance.choice(busy if busy and self.chance.random() < 0.7 else in_use)

    def open_transactions(self):
        in_sessions = [session.transaction for session in self.sessions if session.transaction]
        return [*in_sessions, *self.prepared.values()]

    def note_commit(self, transaction):
        self.committed.rows |= transaction.rows
        self.committed.excused |= transaction.excused
        self.committed.backfilled |= transaction.backfilled
        for other in self.open_transactions():
            covered = other.covered_tables
            other.backfilled |= {row for row in transaction.rows if table_of(row) in covered}

    def step(self):
        actions = {
            self.use_session: 45,
            self.add_table: 7,
            self.write_beside: 25,
            self.note_forfeited: 6,
            self.end_prepared: 10,
            self.reload_list: 7,
            self.alter_database: 4,
            self.restart_relay: 1,
            self.pause_or_resume: 4 if self.paused else 1,
            self.restart_server: 0.4,
            self.let_retention_work: 0.5,
        }
        (action,) = self.chance.choices(list(actions), list(actions.values()))
        if what := action():
            self.diary.append(what)

    def use_session(self):
        self.chance.choice(self.sessions).step()

    def write_beside(self):
        self.application.begin()
        self.application.insert(self.any_table())
        self.application.end("COMMIT")

    def note_forfeited(self):
        """This finds a loss without waiting for it, and before another call can count the row."""
        if self.paused:
            return None
        self.relay.flush(60)
        query = "SELECT source::text FROM pglsn_kafka.retention_stats WHERE state <> 'stopped'"
        for (table,) in self.observer.execute(query).fetchall():
            self.forfeited |= self.present(table) - self.committed.excused
        return "flush()"

    def end_prepared(self):
        if not self.prepared:
            return None
        name = self.chance.choice(sorted(self.prepared))
        how = "COMMIT" if self.chance.random() < 0.8 else "ROLLBACK"
        self.observer.execute(f"{how} PREPARED '{name}'")
        transaction = self.prepared.pop(name)
        if how == "COMMIT":
            self.note_commit(transaction)
        return f"{how} PREPARED '{name}'"

    def toggled(self, name=None):
        name = name or self.any_table() + self.chance.choice(["", "", "_view"])
        return self.listed ^ {name}

    def reload_list(self, name=None):
        self.listed = self.toggled(name)
        tables = "public.*" if self.chance.random() < 0.05 else ",".join(sorted(self.listed))
        self.relay.set(tables=tables)
        return f"reload with '{tables}'"

    def alter_database(self):
        setting = "pglsn_kafka.tables"
        own = f"SET {setting} = '{','.join(sorted(self.toggled()))}'"
        change = own if self.chance.random() < 0.3 else f"RESET {setting}"
        self.observer.execute(f"ALTER DATABASE shop {change}")
        return f"ALTER DATABASE {change}"

    def restart_relay(self):
        self.observer.execute("SELECT pglsn_kafka.restart()")
        return "restart()"

    def pause_or_resume(self):
        self.paused = not self.paused
        self.relay.set(enabled=not self.paused)
        return "pause" if self.paused else "resume"

    def disconnect(self):
        for session in (*self.sessions, self.application):
            session.disconnect()
        self.observer.close()

    def restart_server(self):
        mode = self.chance.choice(["fast", "immediate"])
        self.disconnect()
        self.relay.server.expect_crash |= mode == "immediate"
        self.relay.server.restart(mode)
        self.observer = self.relay.connect()
        return f"{mode} restart"

    def let_retention_work(self):
        if self.paused:
            return None
        moment = now(self.relay)
        busy = [table for each in self.open_transactions() for table in each.touched]
        query = """SELECT source::text, state, reason FROM pglsn_kafka.retention_stats
                   WHERE state <> 'stopped' AND (caught_up_to > %s) IS NOT TRUE
                   AND source::text <> ALL (%s::text[])"""
        self.relay.flush(60)
        wait_until(
            lambda: not self.relay.sql(query, [moment, busy]),
            60,
            lambda: f"retention: {self.relay.sql(query, [moment, busy])}",
        )
        return "retention has caught up"

    def finish(self):
        for session in self.sessions:
            if session.transaction:
                session.end("COMMIT")
        while self.prepared:
            self.diary.append(self.end_prepared())
        if self.paused:
            self.pause_or_resume()
        self.note_forfeited()
        self.let_retention_work()


@pytest.mark.settings({"max_prepared_transactions": 50})
@pytest.mark.parametrize("seed", range(int(FIRST), int(LAST or FIRST) + 1))
def test_no_row_is_lost(relay, kafka, topic, seed):
    kafka.create_topic(topic)
    relay.sql("CREATE TABLE steady (payload text)")
    relay.sql("SELECT pglsn_kafka.add_route('steady', %s)", [topic])
    retain(relay, "steady")
    world = World(relay, seed)
    try:
        for _ in range(STEPS):
            world.step()
        relay.sql("INSERT INTO steady VALUES ('steady')")
        world.finish()
        kept = set().union(*map(world.present, world.tables))
    finally:
        world.disconnect()
        print(*world.diary, sep="\n")

    sent = {record.value.decode() for record in kafka.read_all(topic)}
    sent |= {letter["payload"].decode() for letter in relay.dead_letters()}
    committed = world.committed
    print(f"{len(committed.rows)} rows, {len(sent)} sent, {len(committed.rows - kept)} deleted")
    assert committed.rows - kept - sent - committed.excused == set()
    assert world.forfeited - sent == set()
    assert {row for row in committed.backfilled - sent if "draft" not in row} == set()
    assert sent - committed.rows == {"steady"}

    # Stopping for no reason would be safe too, and useless.
    assert status(relay, "steady")["state"] == "running"
    assert relay.sql("TABLE steady") == []
