"""A captured table: its writers, and the snapshots that run beside them.

Triggers number each change and copy it to queue.history, which is not relayed. Each snapshot begins
with a change to the rows under suppress(), so the topic ends up wrong unless the snapshot works.
"""

import random
from collections.abc import Callable, Iterator

from harness import Postgres

from .account_checker import Change
from .cluster import CLIENT_LIMIT
from .sessions import Connection, Gate, Sessions, Step

TABLE = "queue.accounts"
_IDS = 1500
_WRITERS = 2
STORY = "(SELECT string_agg(md5(g || random()::text), '') FROM generate_series(1, 70) g)"
_SCHEMA = f"""
CREATE TABLE queue.accounts (
    id int PRIMARY KEY, version bigint, via text DEFAULT 'stream', story text, note text
) PARTITION BY HASH (id);
CREATE TABLE queue.accounts_0 PARTITION OF queue.accounts FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE queue.accounts_1 PARTITION OF queue.accounts FOR VALUES WITH (MODULUS 2, REMAINDER 1);
CREATE TABLE queue.history (id int, version bigint, op text, via text, story text);
CREATE SEQUENCE queue.versions;
CREATE FUNCTION queue.note_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_WHEN = 'BEFORE' THEN
        NEW.version := nextval('queue.versions');
        RETURN NEW;
    END IF;
    IF OLD.id IS NOT NULL AND OLD.id IS DISTINCT FROM NEW.id THEN
        INSERT INTO queue.history VALUES (OLD.id, nextval('queue.versions'), 'd', 'stream');
    END IF;
    IF NEW.id IS NOT NULL THEN
        INSERT INTO queue.history VALUES (NEW.id, NEW.version,
            CASE WHEN OLD.id = NEW.id THEN 'u' ELSE 'c' END, NEW.via, md5(NEW.story));
    END IF;
    RETURN NULL;
END $$;
CREATE FUNCTION queue.slowly(id int) RETURNS int LANGUAGE plpgsql COST 10000 AS $$
BEGIN
    PERFORM pg_sleep(0.001) WHERE id % 4 = 0;
    RETURN id;
END $$;
CREATE TRIGGER number BEFORE INSERT OR UPDATE ON queue.accounts
    FOR EACH ROW EXECUTE FUNCTION queue.note_change();
CREATE TRIGGER copy AFTER INSERT OR UPDATE OR DELETE ON queue.accounts
    FOR EACH ROW EXECUTE FUNCTION queue.note_change();
INSERT INTO queue.accounts (id, via, story)
    SELECT g, 'quiet', CASE WHEN g % 15 = 1 THEN {STORY} END
    FROM generate_series(1, {_IDS}) g WHERE g % 3 > 0;
ANALYZE queue.accounts;
"""
# The condition takes its time, so that most faults meet a snapshot.
_ROUND = """
SELECT pglsn_kafka.suppress();
UPDATE queue.accounts SET via = 'quiet'
    WHERE id IN (SELECT id FROM queue.accounts FOR UPDATE SKIP LOCKED);
SELECT pglsn_kafka.snapshot('queue.accounts', 'queue.slowly(id) IS NOT NULL');
"""
_UNFINISHED = "SELECT FROM pglsn_kafka.snapshots WHERE state <> 'done'"
_RETRY = """
SELECT pglsn_kafka.retry_dead_letters(array_agg(event_id)) FROM pglsn_kafka.dead_letters
WHERE topic = %s HAVING count(*) > 0
"""
_ONE = "WHERE id = %(id)s"
_STATEMENTS = {
    f"UPDATE queue.accounts SET via = 'stream' {_ONE}": 50,
    f"UPDATE queue.accounts SET via = 'stream', story = {STORY} {_ONE} AND id %% 5 = 0": 5,
    f"DELETE FROM queue.accounts {_ONE}": 10,
    "INSERT INTO queue.accounts (id) VALUES (%(id)s) ON CONFLICT DO NOTHING": 20,
    f"""UPDATE queue.accounts SET via = 'stream', id = %(other)s {_ONE}
        AND NOT EXISTS (SELECT FROM queue.accounts WHERE id = %(other)s)""": 15,
}


class Accounts:
    def __init__(self, primary: Callable[[], Postgres], topic: str, seed: int, gate: Gate) -> None:
        self._primary = primary
        self._topic = topic
        self._seed = seed
        self._gate = gate
        self._sessions = Sessions(primary, 0.03)
        self.retried = 0
        self.snapshots = 0

    def start(self) -> None:
        self._primary().sql(_SCHEMA)
        self._primary().sql("SELECT pglsn_kafka.capture('queue.accounts', %s)", [self._topic])
        self._sessions.start([self._tend, *(self._writer(number) for number in range(_WRITERS))])

    def stop(self) -> None:
        self._sessions.stop()

    def raise_failure(self) -> None:
        self._sessions.raise_failure()

    def retry_dead_letters(self) -> None:
        self.retried += sum(count for (count,) in self._primary().sql(_RETRY, [self._topic]))

    def history(self) -> Iterator[Change]:
        return (Change(*row) for row in self._primary().sql("TABLE queue.history"))

    def versions(self) -> dict[int, int]:
        return dict(self._primary().sql("SELECT id, version FROM queue.accounts"))

    def _tend(self, connection: Connection) -> None:
        with self._gate.passage():
            if connection.execute(_UNFINISHED).fetchall():
                return
            self.retry_dead_letters()
            with connection.transaction():
                connection.execute(_ROUND)
        self.snapshots += 1

    def _writer(self, number: int) -> Step:
        """Each has keys of its own, so that a key's versions rise in commit order."""
        chance = random.Random(f"{self._seed}-accounts-{number}")

        def any_id() -> int:
            return chance.randrange(number, _IDS, _WRITERS)

        def transact(connection: Connection) -> None:
            with self._gate.passage(), connection.transaction(force_rollback=chance.random() < 0.1):
                if chance.random() < 0.2:
                    connection.execute("SET LOCAL synchronous_commit = off")
                count = chance.randint(1, 5)
                for text in chance.choices([*_STATEMENTS], [*_STATEMENTS.values()], k=count):
                    connection.execute(text, {"id": any_id(), "other": any_id()})
                if chance.random() < 0.01:
                    _spoil(connection, any_id())
                if chance.random() < 0.2:
                    self._sessions.stopping.wait(chance.uniform(0, 0.05))

        return transact


def _spoil(connection: Connection, id: int) -> None:
    """Make a dead letter, and mend the row in a way that only its retry or a snapshot shows."""
    update = f"UPDATE queue.accounts SET via = %(via)s, note = repeat('x', %(size)s) {_ONE}"
    connection.execute(update, {"id": id, "via": "large", "size": CLIENT_LIMIT + 2})
    connection.execute("SELECT pglsn_kafka.suppress()")
    connection.execute(update, {"id": id, "via": "mended", "size": 0})
