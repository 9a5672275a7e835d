"""One timed drain of a backlog.

The contender is already streaming, so its start-up is over. Its walsender is stopped while the
backlog is written, so nothing is read ahead. The clock runs from letting the walsender go until the
last event is in Kafka.
"""

import os
import random
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from confluent_kafka import TopicPartition
from psycopg.sql import SQL

from harness import Postgres, wait_until
from harness.process import run

from . import contenders
from .contenders import Session
from .lab import END_TOPIC, Lab, program
from .meter import Meter, profiled

_TIMEOUT = 900
_HEAD_SIZE = len('{"n":"0000000000')
_WRITE = SQL("""
DO $$
DECLARE
    tail text := {tail};
BEGIN
    FOR start IN 0 .. {events} - 1 BY {rows} LOOP
        INSERT INTO queue.events (topic, payload)
        SELECT 'bench.' || n % {topics}, ('{{"n":"' || lpad(n::text, 10, '0') || tail)::json
        FROM generate_series(start, least(start + {rows}, {events}) - 1) AS n;
        COMMIT;
    END LOOP;
END
$$""")


@dataclass(frozen=True)
class Workload:
    events: int
    rows: int  # a transaction
    size: int = 200
    topics: int = 1

    def tail(self) -> str:
        """What follows the event's number: short members with random values, up to the size."""
        chance = random.Random(self.size)
        room = self.size - _HEAD_SIZE - len('","end":""}')
        count = room // len(',"f00000":"0123456789abcdef"')
        members = "".join(f',"f{n:05}":"{chance.getrandbits(64):016x}"' for n in range(count))
        return f'"{members},"end":"{"x" * (room - len(members))}"}}'


@dataclass(frozen=True)
class Run:
    events: int
    seconds: float
    cpu_seconds: float  # of the contender and its walsender
    walsender_cpu_seconds: float
    peak_mb: float
    walsender_peak_mb: float

    @property
    def rate(self) -> float:
        return self.events / self.seconds


def warm_debezium(lab: Lab) -> None:
    """Have the JVM compile the paths for long and short transactions. Call it before topics()."""
    if "debezium" in lab.options.contenders and not lab.debezium_is_warm:
        with lab.topics(1) as topics, contenders.start(lab, "debezium") as session:
            for events, rows in ((300_000, 100), (50_000, 1), (200_000, 100)):
                drain(lab, session, Workload(lab.scaled(events), rows), topics)
        lab.debezium_is_warm = True


def warm_up(lab: Lab, session: Session, workload: Workload, topics: Sequence[str]) -> None:
    """A short untimed run, after which the producer is connected and knows every topic."""
    events = max(min(workload.events // 20, (4 << 20) // workload.size), workload.topics)
    drain(lab, session, replace(workload, events=events), topics)


def drain(
    lab: Lab, session: Session, workload: Workload, topics: Sequence[str], perf: Path | None = None
) -> Run:
    finish = _tally_watch(session.tally, session) if session.tally else None
    offsets = lab.end_offsets(topics)
    with _end_watch(lab, session) as await_end_event:
        freeze_walsender(session)
        _write(session.server, workload)
        with (
            profiled((*session.pids, session.walsender), perf),
            Meter(*session.pids) as contender,
            Meter(session.walsender) as walsender,
        ):
            start = time.time()
            os.kill(session.walsender, signal.SIGCONT)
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
        end = max(end, verify(lab, session.server, workload, offsets))
    return Run(
        events=workload.events,
        seconds=end - start,
        cpu_seconds=contender.cpu_seconds + walsender.cpu_seconds,
        walsender_cpu_seconds=walsender.cpu_seconds,
        peak_mb=contender.peak_mb,
        walsender_peak_mb=walsender.peak_mb,
    )


def verify(lab: Lab, server: Postgres, workload: Workload, offsets: Sequence[int]) -> float:
    """Check every record from the offsets on, and return when the broker appended the last."""
    tail = server.write_file("tail", workload.tail())
    command = [program("verify"), lab.kafka.bootstrap, workload.events, tail, *offsets]
    return int(run([str(word) for word in command]).stdout) / 1000


def freeze_walsender(session: Session) -> None:
    """Stop it while it waits for WAL: at any other moment it might hold a lock."""
    query = "SELECT wait_event ILIKE 'WalSenderWaitForWal' FROM pg_stat_activity WHERE pid = %s"
    status = Path(f"/proc/{session.walsender}/status")

    with session.server.connect() as connection:

        def stop_if_idle() -> bool:
            os.kill(session.walsender, signal.SIGSTOP)
            wait_until(lambda: "(stopped)" in status.read_text(), 30, "the walsender to stop")
            if connection.execute(query, [session.walsender]).fetchone() == (True,):
                return True
            os.kill(session.walsender, signal.SIGCONT)
            return False

        wait_until(stop_if_idle, 60, "the walsender to be idle")


def _write(server: Postgres, workload: Workload) -> None:
    with server.connect() as connection:
        connection.execute("SET synchronous_commit = off")
        connection.execute(_WRITE.format(tail=workload.tail(), **vars(workload)))
        # Only the WAL is needed, and the kernel would write the table out during the run.
        connection.execute("TRUNCATE queue.events")
        connection.execute("RESET synchronous_commit")
        connection.execute(
            "INSERT INTO queue.events (topic, payload) VALUES (%s, '0')", [END_TOPIC]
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
