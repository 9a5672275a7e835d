"""One timed drain of a backlog.

The contender is already streaming, so its start-up is over. Its slot's reader is stopped while the
backlog is written, so nothing is read ahead. The clock runs from letting the reader go until the
last event is in Kafka.
"""

import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from harness import Postgres, wait_until

from .broker import END_TOPIC
from .contenders import Session
from .lab import Lab
from .meter import cpu_seconds, profiled, shared_mb
from .stopwatch import Run, Stopwatch
from .workload import Workload, verify, write

_TIMEOUT = 120
_QUIET_SECONDS = 0.05
_QUIET_SHARE = 0.1  # of a core
_MOST_SECONDS_UNASKED = 1
_CHECK_SECONDS = 10  # a check of the contender costs CPU, so most runs are over before the first


@dataclass(frozen=True)
class Backlog:
    events: int
    records: int  # that the events become
    topics: Sequence[str]
    write: Callable[[], None]  # the events, and then one for END_TOPIC
    verify: Callable[[Sequence[int]], float]  # from these offsets; gives the last record's time


def drain(lab: Lab, session: Session, workload: Workload, topics: Sequence[str]) -> Run:
    """Of an outbox."""
    backlog = Backlog(
        workload.events,
        workload.events,
        topics,
        lambda: write(session.server, workload),
        lambda offsets: verify(lab, workload, offsets),
    )
    return drain_backlog(lab, session, backlog)


def drain_backlog(lab: Lab, session: Session, backlog: Backlog) -> Run:
    server, topics = session.server, backlog.topics
    finish = _tally_watch(session.tally, session) if session.tally else None
    offsets, spilled = lab.end_offsets(topics), _spilled_mb(server)
    # The checkpoint after the last run let the slot move past its WAL, and this one removes that.
    server.sql("CHECKPOINT")
    await_end_event = _end_watch(lab, session)
    with _frozen_reader(session):
        backlog.write()
        lab.prepare_run(topics, backlog.events)
    with (
        profiled((*session.pids, session.reader), lab.options.perf),
        Stopwatch(lab, session.pids, session.reader) as watch,
    ):
        os.kill(session.reader, signal.SIGCONT)
        end = finish(backlog.events) if finish else await_end_event()
        if not finish and not session.transactional:
            # Kafka keeps no order between topics, so the end event may have overtaken others.
            await_records(lab, topics, sum(offsets) + backlog.records, session.check, session.pids)
    if session.transactional:
        session.transactional.flush(_TIMEOUT)
        lab.await_commit(topics)
    server.sql("CHECKPOINT")
    if not finish:
        end = max(end, backlog.verify(offsets))
        lab.discard_records(topics)
    run, whole = watch.run(backlog.events, end), session.whole_server
    shared = shared_mb(whole[0]) if whole else 0
    return replace(run, peak_mb=run.peak_mb + shared, spilled_mb=_spilled_mb(server) - spilled)


def await_records(
    lab: Lab, topics: Sequence[str], total: int, check: Callable[[], None], pids: Sequence[int]
) -> None:
    """The records have the times, so this can be late and leave the cores to the contender.

    To ask for the offsets of a thousand partitions costs the broker and this process some 50 ms.
    So it asks only once the contender's processes have gone quiet, or a second has passed.
    """
    started = time.monotonic()

    def is_quiet() -> bool:
        before = sum(map(cpu_seconds, pids))
        time.sleep(_QUIET_SECONDS)
        return sum(map(cpu_seconds, pids)) - before < _QUIET_SHARE * _QUIET_SECONDS

    def has_all() -> bool:
        with suppress(TimeoutError):
            wait_until(is_quiet, _MOST_SECONDS_UNASKED, longest_pause=0)
        if time.monotonic() - started > _CHECK_SECONDS:
            check()
        return sum(lab.end_offsets(topics)) >= total

    wait_until(has_all, _TIMEOUT, "the last records")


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


@contextmanager
def _frozen_reader(session: Session) -> Iterator[None]:
    """It stays frozen unless the block fails, since then it would hold up the server's end."""
    freeze_reader(session)
    try:
        yield
    except BaseException:
        os.kill(session.reader, signal.SIGCONT)
        raise


def _spilled_mb(server: Postgres) -> float:
    return float(server.value("SELECT sum(spill_bytes) FROM pg_stat_replication_slots") or 0) / 1e6


def _end_watch(lab: Lab, session: Session) -> Callable[[], float]:
    """Gives a function that waits until a read_committed consumer has the next end event."""
    consumer, (offset,) = lab.end_consumer, lab.end_offsets([END_TOPIC])

    def arrival() -> float | None:
        message = consumer.poll(_CHECK_SECONDS)
        if message is None or message.error():
            session.check()
        elif (message.offset() or 0) >= offset:
            return time.time()
        return None

    return lambda: wait_until(arrival, _TIMEOUT, "the end of the backlog")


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
