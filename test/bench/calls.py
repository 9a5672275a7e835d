"""The section on send(), backfill() and retry_dead_letters(), each beside rows of the outbox.

A case runs small and at ten times the size, from a new session, while the relay streams. The clock
runs from the call until the broker has appended the last record.
"""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from psycopg.sql import SQL, Composed

from harness import Postgres, Relay, relay_settings
from harness.relay import OUTBOX_DDL
from harness.remote import RemoteRelay

from . import contenders
from .drain import freeze_reader
from .lab import Lab, socket_conninfo
from .meter import Meter, profiled
from .report import Report, number
from .workload import Workload, verify

_TIMEOUT = 900
_FACTOR = 10
_MOST_RATIO = 12
_MOST_GROWTH_MB = 4
_PARTITIONS = 12
_TOPIC = "bench.0"

_OUTBOX = f"""{OUTBOX_DDL}
ALTER TABLE queue.events ADD COLUMN key text, ALTER COLUMN payload SET STORAGE EXTERNAL"""
_LOOP = SQL("""
DO $$
DECLARE
    tail text := {tail};
BEGIN
    SET plan_cache_mode = force_generic_plan; -- or planning would cost more than the statement
    FOR start IN 0 .. {events} - 1 BY {rows} LOOP
        {statement} FROM generate_series(start, least(start + {rows}, {events}) - 1) AS n;
        COMMIT;
    END LOOP;
END
$$""")
_EVENT = SQL("""{}, ('{{"n":"' || lpad(n::text, 10, '0') || tail)::varchar::json,
                lpad((n % 10000)::text, 4, '0')""")
_INSERT = SQL("INSERT INTO queue.events (topic, payload, key) SELECT {}")
_SEND = SQL("PERFORM pglsn_kafka.send({})")

_SENDS = {
    "1 a transaction": Workload(50_000, rows=1, partitions=_PARTITIONS),
    "100 a statement": Workload(400_000, rows=100, partitions=_PARTITIONS),
    "10 kB": Workload(15_000, rows=10, size=10_000, partitions=_PARTITIONS),
}
_BACKFILL = Workload(400_000, rows=100, partitions=_PARTITIONS)
_LETTERS = Workload(120_000, rows=100, partitions=_PARTITIONS)

_DRAINED = "rows drained"
_STORED = "dead letters stored"
_RETRIED = "`retry_dead_letters()`"
_RETRIED_BY_ID = "`retry_dead_letters(ids)`"


@dataclass(frozen=True)
class Timing:
    events: int
    seconds: float
    call_seconds: float  # until the call returned
    caller_cpu_seconds: float
    relay_cpu_seconds: float  # with the sender and the slot's reader
    caller_mb: float

    @property
    def rate(self) -> float:
        return self.events / self.seconds


Timings = dict[str, Timing]


def _loop(statement: SQL, workload: Workload, topic: str = _TOPIC) -> Composed:
    return _LOOP.format(
        tail=workload.tail(),
        events=workload.events,
        rows=workload.rows,
        statement=statement.format(_EVENT.format(topic)),
    )


@dataclass(frozen=True)
class Rig:
    """A streaming relay, and the server whose outbox it reads."""

    lab: Lab
    relay: Relay
    source: Postgres

    def time(self, call: Composed, workload: Workload, reaches_kafka: bool = True) -> Timing:
        session = contenders.relay_session(self.relay, source=self.source)
        offsets = self.lab.end_offsets([_TOPIC])
        with self.relay.connect() as connection:
            backend = connection.info.backend_pid
            with (
                profiled((backend, *session.pids, session.reader), self.lab.options.perf),
                Meter(*session.pids, session.reader) as relay,
            ):
                with Meter(backend) as caller:
                    start = time.time()
                    connection.execute(call)
                    returned = time.time()
                self.relay.flush(_TIMEOUT)
                flushed = time.time()
        end = verify(self.lab, workload, offsets) if reaches_kafka else flushed
        return Timing(
            workload.events,
            max(end, returned) - start,
            returned - start,
            caller.cpu_seconds,
            relay.cpu_seconds,
            caller.peak_mb,
        )

    def drain(self, workload: Workload) -> Timing:
        """Unlike drain.drain(), this leaves the rows in the outbox, and no other."""
        session = contenders.relay_session(self.relay, source=self.source)
        offsets = self.lab.end_offsets([_TOPIC])
        self.source.sql("TRUNCATE queue.events")
        freeze_reader(session)
        self.source.sql(_loop(_INSERT, workload))
        with Meter(*session.pids, session.reader) as relay:
            start = time.time()
            os.kill(session.reader, signal.SIGCONT)
            self.relay.flush(_TIMEOUT)
        seconds = verify(self.lab, workload, offsets) - start
        return Timing(workload.events, seconds, 0, 0, relay.cpu_seconds, 0)

    def warmed(self) -> "Rig":
        """After an untimed run, the producer is connected and knows the topic."""
        self.drain(replace(_BACKFILL, events=self.lab.scaled(20_000)))
        return self

    def expect_letters(self, count: int) -> None:
        if (found := self.relay.value("SELECT count(*) FROM pglsn_kafka.dead_letters")) != count:
            raise RuntimeError(f"there are {found} dead letters, and not {count}")


def _sends(rig: Rig, workload: Workload) -> Timings:
    inserted = rig.time(_loop(_INSERT, workload), workload)
    rig.source.sql("TRUNCATE queue.events")
    return {"`INSERT`": inserted, "`send()`": rig.time(_loop(_SEND, workload), workload)}


def _backfill(rig: Rig, workload: Workload) -> Timings:
    drained = rig.drain(workload)
    rig.source.sql("VACUUM ANALYZE queue.events")
    call = SQL("SELECT pglsn_kafka.backfill({})").format("queue.events")
    return {_DRAINED: drained, "`backfill()`": rig.time(call, workload)}


def _letters(rig: Rig, workload: Workload) -> Timings:
    """The table has no statistics, as just after the trouble that filled it."""
    timings = {}
    ids = SQL("ARRAY(SELECT event_id FROM pglsn_kafka.dead_letters)")
    few = replace(workload, events=max(workload.events // 20, 1))
    for name, argument, each in ((_RETRIED_BY_ID, ids, few), (_RETRIED, SQL(""), workload)):
        rig.relay.sql("TRUNCATE queue.events, pglsn_kafka.dead_letters")
        timings[_STORED] = rig.time(_loop(_INSERT, each, "no topic"), each, reaches_kafka=False)
        rig.expect_letters(each.events)
        rig.relay.sql("UPDATE pglsn_kafka.dead_letters SET topic = %s", [_TOPIC])
        call = SQL("SELECT pglsn_kafka.retry_dead_letters({})").format(argument)
        timings[name] = rig.time(call, each)
        rig.expect_letters(0)
    return {name: timings[name] for name in (_STORED, _RETRIED, _RETRIED_BY_ID)}


@contextmanager
def _local(lab: Lab) -> Iterator[Rig]:
    with contenders.start_relay(lab, "native") as relay:
        yield Rig(lab, relay, relay.server).warmed()


@contextmanager
def _remote(lab: Lab) -> Iterator[Rig]:
    with lab.server() as source:
        source.sql(_OUTBOX)
        settings = relay_settings(
            lab.stage,
            lab.bootstrap,
            remote=socket_conninfo(source),
            decoder="pgoutput",
            kafka_options=contenders.kafka_options(lab),
        )
        with lab.server(settings) as host:
            yield Rig(lab, RemoteRelay(host, source).create(), source).warmed()


def _add_case(
    report: Report, rig: Rig, case: str, run: Callable[[Rig, Workload], Timings], large: Workload
) -> Timings:
    """Adds a row for each thing that `run` times, and returns the timings of the large size."""
    events = rig.lab.scaled(large.events // _FACTOR)
    few, many = (run(rig, replace(large, events=events * times)) for times in (1, _FACTOR))
    for name, timing in many.items():
        label, small = ", ".join(filter(None, (name, case))), few[name]
        cpu = (timing.caller_cpu_seconds, timing.relay_cpu_seconds)
        figures = (
            small.seconds,
            timing.seconds,
            timing.call_seconds,
            timing.rate,
            *(1e6 * seconds / timing.events for seconds in cpu),
            timing.caller_mb,
        )
        cells = [number(figure) if figure else "" for figure in figures]
        report.rows.append([label, f"{timing.events:,}", *cells])
        print(f"{label}: {number(timing.rate)} a second", flush=True)
        if name not in ("`INSERT`", _DRAINED):
            report.at_most(
                _MOST_RATIO, f"{label}: ten times the size", timing.seconds, small.seconds
            )
        if name in ("`backfill()`", _RETRIED):
            growth = timing.caller_mb - small.caller_mb
            report.at_most(_MOST_GROWTH_MB, f"{label}: more MB for ten times the size", growth)
    return many


def _add_backfill(report: Report, rig: Rig, case: str) -> Timing:
    drained, filled = _add_case(report, rig, case, _backfill, _BACKFILL).values()
    report.at_least(0.5, f"`backfill()` / a drain, {case}", filled.rate, drained.rate)
    return filled


def _add_local(report: Report, rig: Rig) -> None:
    for case, workload in _SENDS.items():
        inserted, sent = _add_case(report, rig, case, _sends, workload).values()
        report.at_least(1, f"`send()` / `INSERT`, {case}", sent.rate, inserted.rate)
        cpu = (sent.caller_cpu_seconds, inserted.caller_cpu_seconds)
        report.at_most(1, f"the caller's CPU, `send()` / `INSERT`, {case}", *cpu)
    filled = _add_backfill(report, rig, "local")
    letters = _add_case(report, rig, "", _letters, _LETTERS)
    for name in (_STORED, _RETRIED):
        report.at_least(0.2, f"{name} / `backfill()`", letters[name].rate, filled.rate)


def calls(lab: Lab) -> Report:
    report = Report(
        "From the call until Kafka has the records. Payloads are 200 bytes unless a row says "
        "otherwise. CPU is in µs an event.",
        [
            *("", "events", "seconds for a tenth", "seconds", "of those, the call"),
            *("events a second", "caller's CPU", "relay's CPU", "caller's MB"),
        ],
    )

    def local() -> None:
        with _local(lab) as rig:
            _add_local(report, rig)

    def remote() -> None:
        with _remote(lab) as rig:
            _add_backfill(report, rig, "remote")

    with lab.topics(1, _PARTITIONS):
        for name, measure in (("native", local), ("remote", remote)):
            if lab.chosen((name,)):
                lab.attempt(name, measure)
    return report
