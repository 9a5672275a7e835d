"""The events of an outbox run: what they are, writing them, and verifying them in Kafka."""

import functools
import json
import random
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from psycopg.sql import SQL, Composable, Composed, Literal

from harness import Postgres
from harness.paths import scratch_dir
from harness.process import run

from .broker import END_TOPIC
from .lab import Lab
from .programs import program

KEYS = 10_000

_HEAD = '{"n":"'
_DIGITS = 10
_VARIED_BYTES = 4_000_000  # several times a batch, so that a compressor meets few repeats
_WRITE = SQL("""
DO $$
DECLARE
    tail text := {tail};
BEGIN
    FOR start IN {writer} * {rows} .. {events} - 1 BY {writers} * {rows} LOOP
        FOR commits IN 1 .. {other_commits} LOOP
            INSERT INTO other SELECT generate_series(1, {other_rows}), 'a row of no interest';
            COMMIT;
        END LOOP;
        INSERT INTO {table}
        SELECT 'bench.' || n % {topics}, lpad((n % 10000)::text, 4, '0'), {values}
        FROM {numbers} AS numbers (n);
        COMMIT;
    END LOOP;
END
$$""")
# From varchar, the benchmark's servers cast to json without parsing.
_PAYLOAD = SQL("""('{{"n":"' || lpad(n::text, 10, '0') || {})::varchar::json""")


@dataclass(frozen=True)
class Workload:
    events: int = 0  # turns.py finds the number for a drain
    rows: int = 100  # a transaction
    size: int = 200
    topics: int = 1
    partitions: int = 1  # of each
    writers: int = 1  # 2 is quicker. Then rows must be 1 or 100, so that a key has one writer
    other_commits: int = 0  # before each transaction of events
    other_rows: int = 0  # in each of those
    built: bool = False  # the members are columns, of which contenders.VIEW builds the payload
    is_avro: bool = False  # in Kafka
    is_varied: bool = False  # otherwise the payloads differ only in their number
    stem: str = "bench."  # of the topics' names
    topic_of_key: tuple[int, ...] = ()  # for librdkafka alone; otherwise the keys take turns

    def tail(self) -> str:
        """What follows an event's number in its payload, unless the payloads are varied."""
        return _tails(self.size, False)[0]

    def describe(self) -> str:
        places = [f"{self.topics:,} topics"] * (self.topics > 1)
        places += [f"{self.partitions} partitions"] * (self.partitions > 1)
        over = f", over {' of '.join(places)}" if places else ""
        return f"{self.size:,} bytes, {self.rows:,} a transaction{over}"


def random_members(size: int, chance: random.Random) -> dict[str, str]:
    """Short members with random values, as many as fit in this much compact JSON."""
    count = size // len(',"f00000":"0123456789abcdef"')
    return {f"f{number:05}": f"{chance.getrandbits(64):016x}" for number in range(count)}


@functools.cache
def _tails(size: int, is_varied: bool) -> list[str]:
    """What follows an event's number in its payload. The events take them in turn."""
    chance, room = random.Random(size), size - len(_HEAD) - _DIGITS - len('","end":""}')

    def tail() -> str:
        pairs = random_members(room, chance).items()
        members = "".join(f',"{name}":"{value}"' for name, value in pairs)
        return f'"{members},"end":"{"x" * (room - len(members))}"}}'

    return [tail() for _ in range(_VARIED_BYTES // size + 1 if is_varied else 1)]


def _members(workload: Workload) -> dict[str, str]:
    """Those after the event's number."""
    members: dict[str, str] = json.loads(_HEAD + workload.tail())
    del members["n"]
    return members


def _in_jsonb_order(members: dict[str, str]) -> dict[str, str]:
    return {name: members[name] for name in sorted(members, key=len)}


def plan_file(workload: Workload) -> Path:
    """The events as they must be in Kafka, in the form of plan.h."""
    return _plan_file(replace(workload, events=0))


@functools.cache
def _plan_file(workload: Workload) -> Path:
    head, tails = _HEAD, _tails(workload.size, workload.is_varied)
    if workload.built:
        head, tails = '{"n": "', ['", ' + json.dumps(_in_jsonb_order(_members(workload)))[1:]]
    if workload.is_avro:
        # The frame of schema 1, and then short strings, whose length is one byte.
        head = f"\0\0\0\0\1{chr(2 * _DIGITS)}"
        tails = ["".join(chr(2 * len(text)) + text for text in _members(workload).values())]
    topics = workload.topic_of_key or [key % workload.topics for key in range(KEYS)]
    words = (workload.stem, len(head), len(tails[0]), len(tails), *topics)
    path = scratch_dir("bench") / "plan"
    path.write_bytes(f"{' '.join(map(str, words))}\n{head}{''.join(tails)}".encode("ascii"))
    return path


def verify(lab: Lab, workload: Workload, offsets: Sequence[int]) -> float:
    """Check every record from the offsets on, and return when the broker appended the last."""
    numbers = (workload.events, workload.rows, workload.writers, workload.partitions, *offsets)
    command = [program("verify"), lab.kafka.bootstrap, plan_file(workload), *numbers]
    return int(run([*map(str, command)]).stdout.split()[1]) / 1000


def write_at_once(server: Postgres, scripts: Sequence[Composed | str]) -> None:
    """Each in a session of its own. The caller's next commit flushes their WAL."""

    def write(script: Composed | str) -> None:
        with server.connect() as connection:
            connection.execute("SET synchronous_commit = off; SET enable_seqscan = off")
            connection.execute(script)

    with ThreadPoolExecutor(len(scripts)) as pool:
        list(pool.map(write, scripts))


def write(server: Postgres, workload: Workload) -> None:
    """The events, and then the one that ends a run."""
    tails = _tails(workload.size, workload.is_varied)
    table = SQL("queue.events (topic, key, payload)")
    values: Composable = _PAYLOAD.format(SQL("tail"))
    if workload.built:
        table = SQL("facts (topic, key, n, first, second, last)")
        values = SQL("lpad(n::text, 10, '0'), {}, {}, {}").format(*_members(workload).values())
    elif workload.is_varied:
        _store_tails(server, tails)
        lookup = SQL("(SELECT characters FROM tails WHERE number = n % {})").format(len(tails))
        values = _PAYLOAD.format(lookup)
    numbers = SQL("(VALUES (start))" if workload.rows == 1 else "generate_series(start, {} - 1)")
    end = SQL("least(start + {}, {})").format(workload.rows, workload.events)
    parts = {"tail": Literal(tails[0]), "table": table, "values": values, **vars(workload)}
    scripts = [
        _WRITE.format(writer=writer, numbers=numbers.format(end), **parts)
        for writer in range(workload.writers)
    ]
    write_at_once(server, scripts)
    with server.connect() as connection:
        connection.execute("TRUNCATE queue.events, facts, other")  # only the WAL is needed
        insert = "INSERT INTO queue.events (topic, key, payload) VALUES (%s, '', '0')"
        connection.execute(insert, [END_TOPIC])


def _store_tails(server: Postgres, tails: Sequence[str]) -> None:
    with server.connect() as connection:
        if connection.execute("SELECT FROM tails LIMIT 1").rowcount == 0:
            with connection.cursor().copy("COPY tails FROM STDIN") as copy:
                for row in enumerate(tails):
                    copy.write_row(row)
