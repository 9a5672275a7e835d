"""The same random migrations under a relay inside the server and under one that reads it remotely.

The local relay follows each statement, so it says which rows were events. The remote relay sees
only the catalog's present. It must send each of those rows, make it a dead letter, or be blocked.

`SEEDS=1-200` runs other seeds, and a failure prints its seed and its statements.
"""

import os
import random
from collections import Counter
from dataclasses import dataclass, field

import pytest
from migrations import DRASTIC, ORDINARY, Application, Step
from observe import values_in
from remoting import SLOT

from harness import KafkaClient, Relay, wait_until
from harness.remote import RemoteRelay

ROUNDS = 4
PAIRS = [
    pytest.param(("native", "pgoutput", None), id="publication_by_name"),
    pytest.param(("native", "pgoutput", "FOR ALL TABLES"), id="publication_for_all"),
    pytest.param(("wal2json", "wal2json", None), id="wal2json", marks=pytest.mark.both_decoders),
]


def seeds(default):
    first, _, last = os.environ.get("SEEDS", default).partition("-")
    return range(int(first), int(last or first) + 1)


@dataclass
class Pair:
    local: Relay
    remote: RemoteRelay
    kafka: KafkaClient
    publication: str | None  # one that the user makes; without it the relay makes its own
    is_by_name: bool
    story: list[str] = field(default_factory=list)

    def begin(self, application, new_topic):
        self.story = []
        self.local.topic, self.remote.topic = new_topic(), new_topic()
        self.run(Step(application.create(), tables=application.listed))
        if self.publication:
            self.remote.source.sql(f"CREATE PUBLICATION {SLOT} {self.publication}")
        for relay in (self.local, self.remote):
            relay.sql("CREATE EXTENSION pglsn_kafka")
        for relay in (self.local, self.remote):
            relay.flush()
        application.caught_up()

    def end(self):
        schemas = """SELECT string_agg(nspname, ',') FROM pg_namespace
                     WHERE nspname !~ '^(pg_|public|information_schema)'"""
        for relay in (self.local, self.remote):
            relay.sql("SELECT pglsn_kafka.drop_slot()")
            relay.sql("DELETE FROM pglsn_kafka.dead_letters; DROP EXTENSION pglsn_kafka")
        for server in (self.local.server, self.remote.source):
            server.sql(f"DROP PUBLICATION IF EXISTS {SLOT}")
            server.sql(f"DROP SCHEMA {server.value(schemas)} CASCADE")

    def run(self, step):
        self.story += filter(None, [step.sql])
        if step.sql:
            self.local.sql(step.sql.replace("$topic", self.local.topic))
        statements = step.sql.replace("$topic", self.remote.topic)
        if step.publish and self.is_by_name:
            # A running relay may have added the table itself.
            statements += f"""DO $$ BEGIN ALTER PUBLICATION {SLOT} ADD TABLE {step.publish};
                              EXCEPTION WHEN duplicate_object THEN NULL; END $$"""
            self.story.append(f"-- publish {step.publish}{', in that commit' if step.sql else ''}")
        if step.is_alone:
            self.remote.source.sql(statements)
        elif statements:
            self.remote.as_owner(statements)
        if step.tables:
            self.story.append(f"-- tables = {step.tables}")
            for relay in (self.local, self.remote):
                relay.set(tables=step.tables)

    def play(self, application, changes):
        """One round of migrations, with both relays either running or stopped."""
        is_down = application.rng.random() < 0.6
        self.story.append("-- both are stopped" if is_down else "-- both are running")
        relays = (self.local, self.remote) if is_down else ()
        for relay in relays:
            relay.pause()
        self.run(Step(application.write(application.outbox)))
        for _ in range(application.rng.randint(1, 4)):
            for step in application.steps(changes):
                self.run(step)
        # A session adds its inserts to the tables' counters when it ends, at the latest.
        writers = """SELECT count(*) = 1 FROM pg_stat_activity
                     WHERE backend_type = 'client backend' AND usename = current_user"""
        wait_until(lambda: self.remote.source.value(writers), 30, "the writers to end")
        for relay in relays:
            relay.resume(wait=False)
        self.local.flush()
        application.caught_up()

    def remote_block(self):
        """Waits until the remote relay has caught up, or is blocked again after a restart."""
        blocked_at = []

        def outcome():
            if self.remote.try_flush(0.3):
                return ("",)
            stats = self.remote.stats()
            if stats.get("state") != "blocked":
                return None
            blocked_at.append(stats["restarts"])
            return stats["restarts"] > blocked_at[0] + 1 and (stats["last_error"],)

        return wait_until(outcome, 60, lambda: f"an outcome; stats: {self.remote.stats()}")[0]

    def sent(self, relay):
        return {int(value) for value in values_in(self.kafka, relay.topic)}

    def remote_letters(self):
        return {int(bytes(letter["payload"])) for letter in self.remote.dead_letters()}


@pytest.fixture(params=PAIRS)
def pair(request, make_postgres, make_source, make_host, kafka):
    local_decoder, remote_decoder, publication = request.param
    local = Relay(make_postgres({"pglsn_kafka.decoder": local_decoder}))
    remote = make_host(make_source(schema=""), {"pglsn_kafka.decoder": remote_decoder})
    return Pair(local, remote, kafka, publication, remote_decoder == "pgoutput" and not publication)


def play_seeds(pair, new_topic, chosen, changes, check):
    """Calls check() after each round."""
    for seed in chosen:
        application = Application(random.Random(seed))
        try:
            pair.begin(application, new_topic)
            for _ in range(ROUNDS):
                pair.play(application, changes)
                check(application)
        except Exception:
            print(f"seed {seed}:", *pair.story, sep="\n")
            raise
        pair.end()


@pytest.mark.slow
def test_ordinary_migrations_give_the_same_records(pair, new_topic):
    def check(application):
        assert pair.remote_block() == ""
        assert pair.remote_letters() == set()
        assert pair.sent(pair.remote) == pair.sent(pair.local) != set()

    play_seeds(pair, new_topic, seeds("1-2"), ORDINARY, check)


@pytest.mark.slow
def test_no_migration_loses_a_row_in_silence(pair, new_topic):
    """Each block is ended as its hint says. Only a gap excuses rows, and only those before it."""
    lost_in_gaps, counts = set(), Counter()

    def check(application):
        has_gap = False
        for _ in range(3):
            if not (block := pair.remote_block()):
                break
            if "is no longer listed" in block:
                application.list_outbox()
                pair.run(Step(tables=application.listed))
            else:
                assert pair.is_by_name and "There may be a gap" in block
                pair.remote.sql("SELECT pglsn_kafka.reset_slot()")
                has_gap = True
        assert not block
        events, sent = pair.sent(pair.local), pair.sent(pair.remote)
        assert events and not application.private & (events | sent)
        topic = pair.remote.topic
        lost = {(topic, row) for row in events - sent - pair.remote_letters()} - lost_in_gaps
        assert has_gap or not lost
        lost_in_gaps.update(lost)
        counts["a gap that lost rows" if lost else "a gap in vain" if has_gap else "no gap"] += 1

    play_seeds(pair, new_topic, seeds("1-3"), ORDINARY + DRASTIC * 2, check)
    print("rounds with", dict(counts))
