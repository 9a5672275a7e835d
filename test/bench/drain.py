"""One timed drain of a backlog.

The contender is already streaming, so its start-up is over. Its slot's reader is stopped while the
backlog is written, so nothing is read ahead. The clock runs from letting the reader go until the
last event is in Kafka.
"""

import functools
import json
import os
import random
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from confluent_kafka import TopicPartition
from psycopg.sql import SQL, Composable

from harness import Postgres, wait_until
from harness.paths import scratch_dir
from harness.process import run

from . import contenders
from .contenders import Session
from .lab import END_TOPIC, Lab, program
from .meter import Meter, counted_again_mb, profiled, shared_mb

_TIMEOUT = 900
_HEAD_SIZE = len('{"n":"0000000000')
_WRITE = SQL("""
DO $$
DECLARE
    tail text := {tail};
BEGIN
    FOR start IN 0 .. {events} - 1 BY {rows} LOOP
        FOR commits IN 1 .. {other_commits} LOOP
            INSERT INTO other SELECT generate_series(1, {other_rows}), 'a row of no interest';
            COMMIT;
        END LOOP;
        INSERT INTO {table}
        SELECT 'bench.' || n % {topics}, lpad((n % 10000)::text, 4, '0'), {values}
        FROM generate_series(start, least(start + {rows}, {events}) - 1) AS n;
        COMMIT;
    END LOOP;
END
$$""")
_PAYLOAD = {
    "table": SQL("queue.events (topic, key, payload)"),
    "values": SQL("""('{"n":"' || lpad(n::text, 10, '0') || tail)::json"""),
}


@dataclass(frozen=True)
class Workload:
    events: int
    rows: int  # a transaction
    size: int = 200
    topics: int = 1
    partitions: int = 1  # of each
    other_commits: int = 0  # before each transaction of events
    other_rows: int = 0  # in each of those
    built: bool = False  # the members are columns, of which contenders.VIEW builds the payload
    is_avro: bool = False  # in Kafka

    def members(self) -> dict[str, str]:
        """Those after the event's number, in jsonb's order."""
        members = json.loads('{"n":"' + replace(self, built=False).tail())
        return {name: members[name] for name in sorted(members, key=len)[1:]}

    def tail(self) -> str:
        """What follows the event's number: short members with random values, up to the size."""
        if self.built:
            return '", ' + json.dumps(self.members())[1:]
        chance = random.Random(self.size)
        room = self.size - _HEAD_SIZE - len('","end":""}')
        count = room // len(',"f00000":"0123456789abcdef"')
        members = "".join(f',"f{n:05}":"{chance.getrandbits(64):016x}"' for n in range(count))
        return f'"{members},"end":"{"x" * (room - len(members))}"}}'


@dataclass(frozen=True)
class Run:
    events: int
    seconds: float
    cpu_seconds: float  # of the contender and its reader
    reader_cpu_seconds: float
    peak_mb: float  # likewise
    reader_peak_mb: float
    spilled_mb: float

    @property
    def rate(self) -> float:
        return self.events / self.seconds


@functools.cache
def warm_broker(lab: Lab) -> None:
    """Have its JVM compile the paths for batches with keys and headers. Call it before topics()."""
    with lab.topics(1, 12) as topics:
        for _ in range(6):
            produce_directly(lab, Workload(lab.scaled(300_000), rows=1, partitions=12), topics)


def warm_debezium(lab: Lab) -> None:
    """Have the JVM compile the paths for long and short transactions. Call it before topics()."""
    if "debezium" in lab.options.contenders and not lab.debezium_is_warm:
        with lab.topics(1, 12) as topics, contenders.start(lab, "debezium") as session:
            for events, rows in ((300_000, 100), (50_000, 1), (200_000, 100)):
                drain(lab, session, Workload(lab.scaled(events), rows, partitions=12), topics)
        lab.debezium_is_warm = True


def warm_up(lab: Lab, session: Session, workload: Workload, topics: Sequence[str]) -> None:
    """A short untimed run, after which the producer is connected and knows every topic."""
    events = max(min(workload.events // 20, (4 << 20) // workload.size), workload.topics)
    drain(lab, session, replace(workload, events=events, other_commits=0), topics)


def drain(
    lab: Lab, session: Session, workload: Workload, topics: Sequence[str], perf: Path | None = None
) -> Run:
    finish = _tally_watch(session.tally, session) if session.tally else None
    offsets = lab.end_offsets(topics)
    spilled = _spilled_mb(session.server)
    with _end_watch(lab, session) as await_end_event:
        freeze_reader(session)
        _write(session.server, workload)
        with (
            profiled((*session.pids, session.reader), perf),
            Meter(*session.pids) as contender,
            Meter(session.reader) as reader,
        ):
            start = time.time()
            os.kill(session.reader, signal.SIGCONT)
            if finish:
                end = finish(workload.events)
            else:
                end = await_end_event()
                # Kafka keeps no order between topics, so the end event may have overtaken others.
                total = sum(offsets) + workload.events
                wait_until(lambda: sum(lab.end_offsets(topics)) >= total, 120, "the last events")
    if session.transactional:
        # Commit markers take offsets too, so the count above may have been reached early.
        session.transactional.flush(_TIMEOUT)
        lab.await_commit(topics)
    if not finish:
        end = max(end, verify(lab, workload, offsets))
    whole = session.whole_server
    shared = shared_mb(whole[0]) - sum(map(counted_again_mb, whole)) if whole else 0
    return Run(
        events=workload.events,
        seconds=end - start,
        cpu_seconds=contender.cpu_seconds + reader.cpu_seconds,
        reader_cpu_seconds=reader.cpu_seconds,
        peak_mb=contender.peak_mb + reader.peak_mb + shared,
        reader_peak_mb=reader.peak_mb,
        spilled_mb=_spilled_mb(session.server) - spilled,
    )


def produce_directly(lab: Lab, workload: Workload, topics: Sequence[str]) -> Run:
    offsets = lab.end_offsets(topics)
    command = [program("produce"), lab.bootstrap, workload.events, _tail_file(workload), END_TOPIC]
    start, cpu = (int(word) / 1e6 for word in run([*map(str, command)]).stdout.split())
    return Run(workload.events, verify(lab, workload, offsets) - start, cpu, 0, 0, 0, 0)


def _spilled_mb(server: Postgres) -> float:
    return float(server.value("SELECT sum(spill_bytes) FROM pg_stat_replication_slots") or 0) / 1e6


@functools.cache
def _tail_file(workload: Workload) -> Path:
    path = scratch_dir("bench") / "tail"
    path.write_text(workload.tail())
    return path


def verify(lab: Lab, workload: Workload, offsets: Sequence[int]) -> float:
    """Check every record from the offsets on, and return when the broker appended the last."""
    if workload.is_avro:
        return _verify_avro(lab, workload, offsets)
    command = [program("verify"), lab.kafka.bootstrap, workload.events, _tail_file(workload)]
    return int(run([*map(str, (*command, workload.partitions, *offsets))]).stdout) / 1000


def _verify_avro(lab: Lab, workload: Workload, offsets: Sequence[int]) -> float:
    """Each member is a short string, so its length is one byte."""
    members = json.loads('{"n":"' + workload.tail())
    tail = b"".join(bytes([2 * len(text)]) + text.encode() for text in [*members.values()][1:])
    numbers, latest = [], 0
    for message in lab.read_from("bench.0", list(offsets)):
        value = message.value() or b""
        numbers.append(
            int(value[6:16]) if value[:6] + value[16:] == b"\0\0\0\0\1\x14" + tail else -1
        )
        latest = max(latest, message.timestamp()[1])
    if sorted(numbers) != list(range(workload.events)):
        raise RuntimeError(
            f"{len(numbers)} records of {workload.events}, {numbers.count(-1)} wrong"
        )
    return latest / 1000


def freeze_reader(session: Session) -> None:
    """Stop it while it waits for WAL: at any other moment it might hold a lock."""
    query = """SELECT lower(wait_event) IN ('walsenderwaitforwal', 'extension')
               FROM pg_stat_activity WHERE pid = %s"""
    status = Path(f"/proc/{session.reader}/status")

    with session.server.connect() as connection:

        def stop_if_idle() -> bool:
            os.kill(session.reader, signal.SIGSTOP)
            wait_until(lambda: "(stopped)" in status.read_text(), 30, "the reader to stop")
            if connection.execute(query, [session.reader]).fetchone() == (True,):
                return True
            os.kill(session.reader, signal.SIGCONT)
            return False

        wait_until(stop_if_idle, 60, "the reader to be idle")


def _columns(workload: Workload) -> dict[str, Composable]:
    values = SQL("lpad(n::text, 10, '0'), {}, {}, {}").format(*workload.members().values())
    return {"table": SQL("facts (topic, key, n, last, first, second)"), "values": values}


def _write(server: Postgres, workload: Workload) -> None:
    with server.connect() as connection:
        connection.execute("SET synchronous_commit = off")
        row = _columns(workload) if workload.built else _PAYLOAD
        connection.execute(_WRITE.format(tail=workload.tail(), **row, **vars(workload)))
        # Only the WAL is needed, and the kernel would write the table out during the run.
        connection.execute("TRUNCATE queue.events, facts, other")
        connection.execute("RESET synchronous_commit")
        connection.execute(
            "INSERT INTO queue.events (topic, key, payload) VALUES (%s, '', '0')", [END_TOPIC]
        )


@contextmanager
def _end_watch(lab: Lab, session: Session) -> Iterator[Callable[[], float]]:
    """Gives a function that waits until a read_committed consumer has the end event."""
    config = {"isolation.level": "read_committed", "enable.partition.eof": True}
    with closing(lab.kafka.consumer(config)) as consumer:
        consumer.assign([TopicPartition(END_TOPIC, 0, lab.end_offsets([END_TOPIC])[0])])
        # Its first answer, the end of the partition, shows that its own start-up is over.
        wait_until(lambda: consumer.poll(1) is not None, 60, "the consumer to start")

        def arrival() -> float | None:
            message = consumer.poll(3)
            if message is not None and not message.error():
                return time.time()
            session.check()
            return None

        yield lambda: wait_until(arrival, _TIMEOUT, "the end of the backlog")


def _tally_watch(tally: Path, session: Session) -> Callable[[int], float]:
    """Gives a function that waits for a discarding reader's next report, and checks its count."""
    known = len(tally.read_text())

    def report() -> str:
        session.check()
        return tally.read_text()[known:]

    def finish(events: int) -> float:
        rows, microseconds = map(int, wait_until(report, _TIMEOUT, "the reader").split())
        if rows != events:
            raise RuntimeError(f"the reader saw {rows} rows of {events}")
        return microseconds / 1e6

    return finish
