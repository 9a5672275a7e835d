"""The section on verify(): its rate beside a snapshot's of the same table, and its memory."""

import re
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from statistics import median

from harness import Relay
from harness.process import children

from . import contenders
from .capture import capture
from .lab import Lab
from .meter import SharedMemory, private_mb
from .orders import PREFIX
from .report import Report, spread
from .snapshot import ORDERS, time_snapshot
from .stopwatch import Run

_FACTOR = 10
_SAMPLE_SECONDS = 0.05
_SPOILED_ID = 7
_SPOIL = f"""SELECT pglsn_kafka.suppress();
             UPDATE orders0 SET weight = weight + 1 WHERE id = {_SPOILED_ID}"""


@dataclass(frozen=True)
class _Round:
    snapshot: Run
    rate: float  # of verify()
    peak_mb: float  # of its session and its sender


def verify(lab: Lab) -> Report:
    report = Report(
        "A snapshot of the same table, over 12 partitions, and then `verify()` of that topic.",
        ["rows", "runs", "snapshot's rows a second", "`verify()`'s rows a second", "its peak MB"],
    )
    if not lab.chosen(("native",)):
        return report
    rows = lab.scaled(200_000, least=20_000)
    with (
        lab.named_topics(ORDERS.topics, ORDERS.partitions),
        contenders.start_relay(lab, "native", topic_prefix=PREFIX) as relay,
    ):
        ORDERS.create(relay.server)
        capture(relay, ORDERS)
        small, took = [_round(lab, relay, rows)], 0.0
        large: list[_Round] = []
        for _ in range(lab.options.repeats):
            started = time.monotonic()
            if large and started + took > lab.deadline:
                break
            large.append(_round(lab, relay, _FACTOR * rows))
            took = time.monotonic() - started
    peaks = [max(each.peak_mb for each in rounds) for rounds in (small, large)]
    for rounds, peak in zip((small, large), peaks, strict=True):
        rates = spread(each.snapshot.rate for each in rounds), spread(each.rate for each in rounds)
        report.rows.append(
            [f"{rounds[0].snapshot.events:,}", str(len(rounds)), *rates, f"{peak:.1f}"]
        )
    verified, sent = (
        median(each.rate for each in large),
        median(each.snapshot.rate for each in large),
    )
    report.at_least(1, "rows a second, `verify()` / a snapshot", verified, sent)
    report.at_most(1.1, "memory, ten times the table", peaks[1], peaks[0])
    return report


def _round(lab: Lab, relay: Relay, rows: int) -> _Round:
    """One row changes unseen after the snapshot, and verify() must name that row and no other."""
    lab.empty_partitions(lab.places(ORDERS.topics))
    snapshot = time_snapshot(lab, relay, rows)
    relay.sql(_SPOIL)
    relay.flush()
    with ThreadPoolExecutor(1) as pool, relay.connect() as connection:

        def call() -> tuple[list[tuple[str, str]], float]:
            start = time.monotonic()
            found = connection.execute("SELECT * FROM pglsn_kafka.verify('orders0')").fetchall()
            return found, time.monotonic() - start

        memory = _SessionMemory(connection.info.backend_pid)
        running = pool.submit(call)
        while not wait([running], _SAMPLE_SECONDS).done:
            memory.sample()
        found, seconds = running.result()
    if [(re.findall(r"\d+", key), what) for key, what in found] != [
        ([str(_SPOILED_ID)], "different")
    ]:
        raise RuntimeError(f"only row {_SPOILED_ID} differs, but verify() gave {found[:10]}")
    if not memory.has_seen_sender:
        raise RuntimeError("the memory of verify()'s sender was never sampled")
    return _Round(snapshot, rows / seconds, memory.peak_mb)


class _SessionMemory:
    """Of a session and of the sender that it starts, which lasts only as long as the call."""

    def __init__(self, backend: int) -> None:
        self.peak_mb = 0.0
        self.has_seen_sender = False
        self._pids = [backend]
        self._shared = SharedMemory(self._pids)

    def sample(self) -> None:
        if not self.has_seen_sender and (senders := children(self._pids[0])):
            self.has_seen_sender = True
            self._pids += senders
            self._shared = SharedMemory(self._pids)
        with suppress(OSError):
            self.peak_mb = max(self.peak_mb, sum(map(private_mb, self._pids)) + self._shared.mb())
