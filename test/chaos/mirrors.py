"""The mirrored tables: captured tables whose topics the broker compacts, and what befalls them.

Faults alter and truncate them, delete their topics and open gaps. At each checkpoint every table
must equal its topic or be stale, and must equal it after repair().

A later write to a row would hide a difference, so the writer leaves a third of the keys alone. A
later repair() would hide it too, so one table gets none between checkpoints, and only causes that
mend by themselves.
"""

import random
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

import psycopg

from harness import Postgres, Record, Relay, wait_until

from .account_checker import PLACEHOLDER, Change
from .accounts import STORY
from .checker import Verdict
from .cluster import Cluster
from .follower import Follower, Place
from .mirror_checker import (
    SELF_MENDING,
    Cause,
    Differences,
    Sighting,
    check_sightings,
    differences,
    judge,
    sight,
)
from .sessions import Connection, Gate, Sessions

T = TypeVar("T")

_PARTITIONS = 2
_COMPACTED = {
    "cleanup.policy": "compact",
    "segment.ms": 2000,
    "min.cleanable.dirty.ratio": 0.01,
    # The follower has that long to read a record, however old its commit is.
    "message.timestamp.type": "LogAppendTime",
    "min.compaction.lag.ms": 3000,
    "delete.retention.ms": 30_000,
}
_WRITTEN_IDS, _IDS = 200, 300
_PATIENCE = 90  # seconds for a table to become right at a checkpoint

# Triggers number each change and copy it to queue.mirror_history, which is not relayed.
_SCHEMA = """
CREATE TABLE queue.mirror_history (source text, id int, version bigint, op text, story text);
CREATE SEQUENCE queue.mirror_versions;
CREATE FUNCTION queue.note_mirrored() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_WHEN = 'BEFORE' THEN
        NEW.version := nextval('queue.mirror_versions');
        RETURN NEW;
    END IF;
    IF OLD.id IS NOT NULL AND OLD.id IS DISTINCT FROM NEW.id THEN
        INSERT INTO queue.mirror_history
        VALUES (TG_ARGV[0], OLD.id, nextval('queue.mirror_versions'), 'd');
    END IF;
    IF NEW.id IS NOT NULL THEN
        INSERT INTO queue.mirror_history VALUES (TG_ARGV[0], NEW.id, NEW.version, 'u',
            md5(coalesce(to_jsonb(NEW)->>'story', to_jsonb(NEW)->>'tale')));
    END IF;
    RETURN NULL;
END $$;
"""
# Rows are written through the view, which keeps its names when a column is renamed.
_TABLE = """
CREATE TABLE {table} (
    id int PRIMARY KEY, version bigint, story text, amount numeric(12, 2) DEFAULT 1 + 99 * random()
) {partitioning};
CREATE VIEW {table}_rows AS SELECT id, version, story FROM {table};
CREATE TRIGGER number BEFORE INSERT OR UPDATE ON {table}
    FOR EACH ROW EXECUTE FUNCTION queue.note_mirrored();
CREATE TRIGGER copy AFTER INSERT OR UPDATE OR DELETE ON {table}
    FOR EACH ROW EXECUTE FUNCTION queue.note_mirrored('{table}');
"""
_PARTITION = """
CREATE TABLE {table}_{part} PARTITION OF {table} FOR VALUES WITH (MODULUS 2, REMAINDER {part});
"""
_NOTE_REMOVALS = """
LOCK {table};
INSERT INTO queue.mirror_history
SELECT '{table}', id, nextval('queue.mirror_versions'), 'd' FROM {emptied};
"""
_INSERT = f"""
INSERT INTO {{table}}_rows (id, story)
SELECT id, CASE WHEN id % 3 > 0 THEN {STORY} ELSE 'short' END
FROM generate_series({{first}}, {{last}}) AS id WHERE random() < {{share}} ON CONFLICT DO NOTHING;
"""
_STATEMENTS = {
    "UPDATE {table}_rows SET version = 0 WHERE id = {first}": 40,
    f"UPDATE {{table}}_rows SET story = {STORY} WHERE id = {{first}}": 10,
    "DELETE FROM {table}_rows WHERE id = {first}": 10,
    _INSERT: 30,
    """UPDATE {table}_rows SET id = {other} WHERE id = {first}
       AND NOT EXISTS (SELECT FROM {table}_rows WHERE id = {other})""": 10,
}
_DAMAGE = f"""
{_INSERT}
UPDATE {{table}}_rows SET version = 0 WHERE random() < 0.1;
DELETE FROM {{table}}_rows WHERE random() < 0.2;
"""
_COLUMNS = """
SELECT column_name::text, numeric_scale FROM information_schema.columns
WHERE table_schema || '.' || table_name = %s
"""
_STATE = """
SELECT state, reason,
       EXISTS (SELECT FROM pglsn_kafka.snapshots WHERE source::text = %(table)s AND state <> 'done')
FROM pglsn_kafka.capture_stats WHERE source::text = %(table)s
"""


@dataclass
class Mirror:
    table: str
    format: str = "json"
    envelope: str = "debezium"
    is_partitioned: bool = False
    is_spared: bool = False  # from what needs repair(), gaps aside
    topic: str = ""
    causes: set[Cause] = field(default_factory=set)
    follower: Follower | None = None
    sightings: list[Sighting] = field(default_factory=list)
    compacted: set[Place] = field(default_factory=set)  # in the topic's present life
    repair: Future[None] | None = None  # the latest among the faults


def verified_differences(server: Postgres, table: str) -> Differences:
    rows = server.sql("SELECT key, problem FROM pglsn_kafka.verify(%s)", [table])
    return {int(re.findall(r"\d+", key)[0]): problem for key, problem in rows}


class Mirrors:
    def __init__(self, primary: Callable[[], Postgres], cluster: Cluster, seed: int) -> None:
        self.counts: Counter[str] = Counter()  # how often each thing happened
        self.verdict = Verdict(exactly_once=False)  # of the checkpoints
        self._primary = primary
        self._cluster = cluster
        self._mirrors = [
            Mirror("queue.prices", is_spared=True),
            Mirror("queue.stock", "connect_json", "flat"),
            Mirror("queue.visits", is_partitioned=True),
        ]
        self._exposed = [each for each in self._mirrors if not each.is_spared]
        self._random = random.Random(f"{seed}-mirrors")
        self._writers_random = random.Random(f"{seed}-mirror-writer")
        self._writer = Sessions(primary, 0.04)
        self._gate = Gate()
        self._pool = ThreadPoolExecutor(len(self._mirrors), "mirror")
        self._ending_repairs = threading.Event()
        self._counting = threading.Lock()

    def start(self) -> None:
        server = self._primary()
        server.sql(_SCHEMA)
        for mirror in self._mirrors:
            table, parts = mirror.table, range(2 * mirror.is_partitioned)
            mirror.topic = self._cluster.add_topic(table, _PARTITIONS, _COMPACTED)
            self._follow(mirror)
            server.sql(
                _TABLE.format(table=table, partitioning="PARTITION BY HASH (id)" * bool(parts))
                + "".join(_PARTITION.format(table=table, part=part) for part in parts)
                + _INSERT.format(table=table, first=0, last=_IDS - 1, share=0.8)
            )
            call = "SELECT pglsn_kafka.capture(%s, %s, format => %s, envelope => %s)"
            server.sql(call, [table, mirror.topic, mirror.format, mirror.envelope])
        self._writer.start([self._write])

    def stop(self) -> None:
        self._ending_repairs.set()
        self._writer.stop()
        self._pool.shutdown()
        for mirror in self._mirrors:
            if mirror.follower:
                mirror.follower.stop()

    def _count(self, what: str, amount: int = 1) -> None:
        with self._counting:
            self.counts[what] += amount

    def _follow(self, mirror: Mirror) -> None:
        def take(record: Record) -> None:
            mirror.sightings.append(sight(record))

        mirror.compacted = set()
        mirror.follower = Follower(self._cluster.kafka, mirror.topic, _PARTITIONS, take)

    def _write(self, connection: Connection) -> None:
        """There is one writer, so that a key's versions rise in commit order."""
        chance = self._writers_random
        table, count = chance.choice(self._mirrors).table, chance.randint(1, 6)
        script = ["SET LOCAL synchronous_commit = off"] * (chance.random() < 0.2)
        for text in chance.choices([*_STATEMENTS], [*_STATEMENTS.values()], k=count):
            id, other = chance.randrange(_WRITTEN_IDS), chance.randrange(_WRITTEN_IDS)
            script.append(text.format(table=table, first=id, last=id, other=other, share=1))
        with self._gate.passage(), connection.transaction(force_rollback=chance.random() < 0.1):
            connection.execute(";".join(script))

    # Faults

    def _choose_for_self_mending(self) -> Mirror:
        """The first such cause after a checkpoint goes to the table where no repair() hides it."""
        waiting = [each for each in self._mirrors if each.is_spared and not each.causes]
        return self._random.choice(waiting or self._mirrors)

    def alter(self) -> None:
        """Changes the values of all rows, or their spelling."""
        mirror = self._choose_for_self_mending()
        scales = dict(self._primary().sql(_COLUMNS, [mirror.table]))
        scale = scales["amount"]
        other_scale = self._random.choice([each for each in (1, 2, 4) if each != scale])
        default = self._random.choice(["7", "1000 * random()"])
        changes = {
            "another scale": f"ALTER amount TYPE numeric(12, {other_scale})",
            "new values": f"ALTER amount TYPE numeric(12, {scale}) USING amount + 1",
            "a renamed column": "RENAME tale TO story"
            if "tale" in scales
            else "RENAME story TO tale",
        }
        if "added" in scales:
            changes["a dropped column"] = "DROP added"
        else:
            changes["a new column"] = f"ADD added int DEFAULT {default}"
        what = self._random.choice([*changes])
        self._cause(mirror, Cause.DDL, what, f"ALTER TABLE {mirror.table} {changes[what]}")

    def truncate(self, mirror: Mirror | None = None) -> None:
        mirror = mirror or self._random.choice(self._exposed)
        table, part = mirror.table, self._random.randrange(2)
        ways = [("a truncated table", table, f"TRUNCATE {table};")]
        if mirror.is_partitioned:
            name, create = f"{table}_{part}", _PARTITION.format(table=table, part=part)
            ways.append(("a truncated partition", name, f"TRUNCATE {name};"))
            ways.append(("a dropped partition", name, f"DROP TABLE {name}; {create}"))
        what, emptied, statement = self._random.choice(ways)
        refill = _INSERT.format(table=table, first=0, last=_IDS - 1, share=0.4)
        script = _NOTE_REMOVALS.format(table=table, emptied=emptied) + statement + refill
        self._cause(mirror, Cause.TRUNCATION, what, script)

    def suppress_changes(self, mirror: Mirror | None = None) -> None:
        mirror = mirror or self._random.choice(self._exposed)
        script = f"SELECT pglsn_kafka.suppress(); {_damage(mirror)}"
        self._cause(mirror, Cause.SUPPRESSION, "suppressed changes", script)

    def change_in_gap(self) -> None:
        for mirror in self._mirrors:
            mirror.causes.add(Cause.GAP)
            self._cause(mirror, Cause.GAP, "changes in a gap", _damage(mirror))

    def delete_topic(self) -> tuple[str, Callable[[], None]]:
        """With whatever is in flight. Gives the topic, and a function that makes it anew."""
        mirror = self._choose_for_self_mending()
        assert mirror.follower
        mirror.causes.add(Cause.NEW_TOPIC)
        self._count("cause: a deleted topic")
        self._cluster.delete(mirror.topic)
        mirror.follower.stop()

        def create() -> None:
            self._cluster.create(mirror.topic, _PARTITIONS, _COMPACTED)
            self._follow(mirror)

        return mirror.topic, create

    def start_repair(self) -> None:
        """It has something to do, and runs beside the writer and the next faults."""
        mirror = self._random.choice(self._exposed)
        self._random.choice([self.truncate, self.suppress_changes])(mirror)
        if not mirror.repair or mirror.repair.done():
            if mirror.repair:
                mirror.repair.result()
            mirror.repair = self._pool.submit(self._repair_amid_faults, mirror)

    def _repair_amid_faults(self, mirror: Mirror) -> None:
        while True:
            try:
                sent = self._repair(mirror)
            except psycopg.InternalError:
                raise
            except psycopg.Error as error:
                self._count(f"repair() amid faults: failed with {error.sqlstate or 'no answer'}")
            else:
                self._count("repair() amid faults: ended")
                self._count("repair() amid faults: keys sent", sent)
                return
            if self._ending_repairs.wait(0.5):
                return

    def _repair(self, mirror: Mirror) -> int:
        call, limit = "SELECT pglsn_kafka.repair(%s)", f"-c statement_timeout={_PATIENCE}s"
        return int(self._primary().value(call, [mirror.table], options=limit))

    def _cause(self, mirror: Mirror, cause: Cause, what: str, script: str) -> None:
        """A repair() that waits for Kafka may hold a lock, and the faults must go on."""
        try:
            with self._gate.closed():
                self._primary().sql(script, options="-c lock_timeout=3s")
        except (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected):
            self._count("cause: none, for want of a lock")
        else:
            mirror.causes.add(cause)
            self._count(f"cause: {what}")

    # Checking

    def checkpoint(self) -> bool:
        """Call it while no fault is injected and every topic is there. False if a table failed."""
        self._ending_repairs.set()
        for mirror in self._mirrors:
            if mirror.repair:
                mirror.repair.result()
        self._ending_repairs.clear()
        self._writer.raise_failure()
        with self._gate.closed():
            # flush() does not wait for asynchronous commits that are not on disk yet.
            self._primary().sql("CHECKPOINT")
            verdicts = list(self._pool.map(self._check, self._mirrors))
        for mirror, verdict in zip(self._mirrors, verdicts, strict=True):
            for name, offenders in verdict.violations().items():
                self.verdict.findings()[name].extend(
                    f"{mirror.table}: {each}" for each in offenders
                )
        self._count("checkpoints")
        return not self.verdict.violations()

    def _check(self, mirror: Mirror) -> Verdict:
        verdict, state, found = self._await_rest(mirror)
        causes, mirror.causes = mirror.causes, set()
        if verdict.violations():
            return verdict
        if state != "stale":
            how = "mended by itself" if causes <= SELF_MENDING else "mended amid faults"
            self._count(f"table: {how if causes else 'had no cause'}")
            return verdict
        self._count(f"table: stale, and {'differed' if found else 'was equal'}")
        for problem, count in Counter(found.values()).items():
            self._count(f"keys found {problem}", count)
        sent = _insist(lambda: self._repair(mirror))
        verdict = self._await_rest(mirror)[0]
        verdict.unmended[:] = [f"after repair(), {each}" for each in verdict.unmended]
        if sent > len(found):
            verdict.misjudged.append(f"repair() sent {sent} keys where {len(found)} differed")
        return verdict

    def _await_rest(self, mirror: Mirror) -> tuple[Verdict, str, Differences]:
        """A relay takes a while to notice a cause and to mend it, so only the last look counts."""
        relay, deadline = Relay(self._primary()), time.monotonic() + _PATIENCE
        restful = ["streaming"] if mirror.causes <= SELF_MENDING else ["streaming", "stale"]

        def is_at_rest() -> bool:
            ((state, _, has_snapshot),) = relay.sql(_STATE, {"table": mirror.table})
            return state in restful and not has_snapshot

        while True:
            with suppress(TimeoutError):
                wait_until(
                    lambda: is_at_rest() and relay.try_flush(5) and is_at_rest(),
                    deadline - time.monotonic(),
                )
            rows = relay.dicts(f"TABLE {mirror.table}")
            found = differences(rows, self._read_topic(mirror))
            ((state, reason, _),) = relay.sql(_STATE, {"table": mirror.table})
            # verify() marks a table that differs, so it comes only once the state is judged right.
            verdict = judge(mirror.causes, state, found, verified=found)
            if not verdict.violations():
                verified = _insist(lambda: verified_differences(relay.server, mirror.table))
                verdict = judge(mirror.causes, state, found, verified)
            if not verdict.violations() or time.monotonic() > deadline:
                verdict.unmended[:] = [f"{each}; its reason: {reason}" for each in verdict.unmended]
                return verdict, state, found
            self._count("looks that were repeated")
            time.sleep(0.5)

    def _read_topic(self, mirror: Mirror) -> Sequence[Record]:
        """As a new consumer finds it. What only the follower has, compaction has removed."""
        follower = mirror.follower
        assert follower
        earlier = follower.places()
        records = self._cluster.kafka.read_all(mirror.topic)
        present = {(record.partition, record.offset) for record in records}
        wait_until(lambda: present <= follower.places(), 60, f"the follower of {mirror.topic}")
        self._count("records compacted away", len(earlier - present - mirror.compacted))
        mirror.compacted |= earlier - present
        return records

    def finish(self, verdict: Verdict) -> None:
        """Adds the findings of the checkpoints, and of all that the followers have read."""
        self.stop()
        for name, offenders in self.verdict.violations().items():
            verdict.findings()[name].extend(offenders)
        query = (
            "SELECT id, version, op, 'stream', story FROM queue.mirror_history WHERE source = %s"
        )
        for mirror in self._mirrors:
            history = [Change(*row) for row in self._primary().sql(query, [mirror.table])]
            check_sightings(mirror.table, history, mirror.sightings, verdict)
            self._count("changes", len(history))
            self._count("records followed", len(mirror.sightings))
            for each in mirror.sightings:
                self.counts["records followed: deletes"] += each.version is None
                self.counts["records followed: with a value read again"] += each.is_reread
                self.counts["records followed: with a placeholder"] += each.story == PLACEHOLDER


def _damage(mirror: Mirror) -> str:
    return _DAMAGE.format(table=mirror.table, first=0, last=_IDS - 1, share=0.6)


def _insist(call: Callable[[], T]) -> T:
    """At a checkpoint, a broker may still be on its way back."""
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            return call()
        except psycopg.OperationalError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.5)
