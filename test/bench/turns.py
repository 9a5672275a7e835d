"""Sizing each contender's backlog from its own rate, and timing the contenders in turns.

Rates differ a hundredfold between contenders, and a run of half a second cannot tell a gain of a
tenth from noise. So the length of a run is fixed, and the backlog follows from it.
"""

import math
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass

from .contenders import DEBEZIUMS
from .lab import Lab
from .stopwatch import Run

Runs = dict[str, list[Run]]

_MARGIN = 1.15  # so that few runs come out short
_WIDE_MARGIN = 1.35  # a short run's rate is too low, since its start and end weigh more
_SIZING_SECONDS = 0.3  # a shorter run says little about a rate
_SETTLED_GAIN = 1.5
_MOST_COMPILER_SHARE = 0.25
_MOST_GROWTH = 30
_COLD_JVM_SECONDS = 8
_WARM_JVM_SECONDS = 2


@dataclass(frozen=True)
class Entrant:
    drain: Callable[[int], Run]  # writes, times and verifies a backlog of so many events
    least: int  # events in the first untimed run, which must reach every topic
    step: int  # every backlog is a multiple of it
    repeats: int
    warm_up_seconds: float = 0  # of untimed runs; up to twice that while its JVM compiles


def jvm_warm_up_seconds(lab: Lab, name: str, work: str) -> float:
    """Debezium's JVM needs longer the first time that it does a kind of work."""
    if name not in DEBEZIUMS:
        return 0
    is_warm = work in lab.debezium_has_run
    lab.debezium_has_run.add(work)
    return _WARM_JVM_SECONDS if is_warm else _COLD_JVM_SECONDS


def take_turns(
    lab: Lab, entrants: Mapping[str, AbstractContextManager[Entrant]], case: str = ""
) -> Runs:
    """In turns, so that a slow minute of the machine does not fall on one contender.

    One that fails is ended at once and has no runs in the result. The others go on.
    """
    lanes = [_Lane(lab, name, entrant, case) for name, entrant in entrants.items()]
    with ExitStack() as stack:
        for lane in lanes:
            stack.callback(lane.end)
            lane.start()
        for turn in range(lab.options.repeats):
            due = [lane for lane in lanes if turn < lane.repeats]
            if turn > 0 and time.monotonic() + sum(lane.took for lane in due) > lab.deadline:
                break
            for lane in due:
                lane.take_turn()
    return {lane.name: lane.runs for lane in lanes if lane.runs}


class _Lane:
    """One contender, from its start to its end."""

    def __init__(
        self, lab: Lab, name: str, entrant: AbstractContextManager[Entrant], case: str
    ) -> None:
        self.name = name
        self.runs: list[Run] = []
        self.repeats = 0  # none unless it has started and has not failed
        self.took = 0.0  # seconds for its last run, with the writing and verifying
        self._lab = lab
        self._label = f"{case}, {name}" if case else name
        self._context = entrant
        self._stack = ExitStack()
        self._rate = 0.0

    def start(self) -> None:
        def start() -> None:
            started = time.monotonic()
            self._entrant = self._stack.enter_context(self._context)
            print(f"  {self.name} started in {time.monotonic() - started:.1f} s", file=sys.stderr)
            self._rate = warm_up(self.name, self._entrant)
            self.repeats = self._entrant.repeats

        self._attempt(start)

    def take_turn(self) -> None:
        self._attempt(self._time_one_run)

    def end(self) -> None:
        if self.repeats:
            self._attempt(self._stack.close)
        self._stack.close()

    def _time_one_run(self) -> None:
        seconds = self._lab.options.seconds
        margin = _MARGIN if self.runs else _WIDE_MARGIN
        while True:
            started = time.monotonic()
            run = _drain(self.name, self._entrant, self._rate * seconds * margin)
            self.took = time.monotonic() - started
            # It follows a faster run at once, and a slower one half way.
            self._rate = max((self._rate + run.rate) / 2, run.rate)
            if run.seconds >= seconds:
                self.runs.append(run)
                return
            margin = _WIDE_MARGIN

    def _attempt(self, action: Callable[[], None]) -> None:
        def act() -> bool:
            # A contender that failed must not go on writing to the topics that the others share.
            with ExitStack() as on_failure:
                on_failure.push(self._stack)
                action()
                on_failure.pop_all()
            return True

        if not self._lab.attempt(self._label, act):
            self.repeats, self.runs = 0, []


def warm_up(name: str, entrant: Entrant) -> float:
    """Untimed runs, after which the producer knows every topic. Returns the highest rate."""
    run = _drain(f"({name})", entrant, entrant.least)
    # The first run waits for connections and metadata, so its rate is too low to end on.
    rate, spent = run.rate, run.seconds
    while True:
        seconds = max(2 * _SIZING_SECONDS, entrant.warm_up_seconds / 2)
        events = max(min(rate * seconds, run.events * _MOST_GROWTH), run.events)
        run = _drain(f"({name})", entrant, events)
        has_settled = run.seconds >= _SIZING_SECONDS and run.rate < _SETTLED_GAIN * rate
        rate, spent = max(rate, run.rate), spent + run.seconds
        is_compiled = (
            run.compiler_share < _MOST_COMPILER_SHARE or spent > 2 * entrant.warm_up_seconds
        )
        if has_settled and is_compiled and spent >= entrant.warm_up_seconds * 0.9:
            return rate


def _drain(label: str, entrant: Entrant, events: float) -> Run:
    started = time.monotonic()
    run = entrant.drain(math.ceil(events / entrant.step) * entrant.step)
    print(
        f"  {label}: {run.events:,} events in {run.seconds:.2f} s, {run.rate:,.0f} a second; "
        f"broker {1e6 * run.broker_cpu_seconds / run.events:.2f} µs an event; "
        f"harness {run.harness_share:.1%} of a core; {time.monotonic() - started:.1f} s in all",
        file=sys.stderr,
    )
    return run
