"""Threads that keep writing to the primary, whichever server that is, and holding them back."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import psycopg

from harness import Postgres

Connection = psycopg.Connection[tuple[Any, ...]]
Step = Callable[[Connection], None]


class Gate:
    """Any number of writers pass at once, unless the one thread that injects faults closes it."""

    def __init__(self) -> None:
        self._change = threading.Condition()
        self._is_closed = False
        self._passing = 0

    @contextmanager
    def passage(self) -> Iterator[None]:
        with self._change:
            self._change.wait_for(lambda: not self._is_closed)
            self._passing += 1
        try:
            yield
        finally:
            with self._change:
                self._passing -= 1
                self._change.notify_all()

    @contextmanager
    def closed(self) -> Iterator[None]:
        """The block begins once no writer is in a passage."""
        try:
            with self._change:
                self._is_closed = True
                if not self._change.wait_for(lambda: not self._passing, 120):
                    raise TimeoutError("the writers did not end their transactions")
            yield
        finally:
            with self._change:
                self._is_closed = False
                self._change.notify_all()


class Sessions:
    """Repeats each step in a session of its own, and connects again after a crash or a failover."""

    def __init__(self, primary: Callable[[], Postgres], pause: float) -> None:
        self.stopping = threading.Event()
        self._primary = primary
        self._pause = pause
        self._pool = ThreadPoolExecutor(thread_name_prefix="session")
        self._runs: list[Future[None]] = []

    def start(self, steps: Sequence[Step]) -> None:
        self._runs = [self._pool.submit(self._repeat, step) for step in steps]

    def stop(self) -> None:
        self.stopping.set()
        self._pool.shutdown()

    def raise_failure(self) -> None:
        for run in self._runs:
            if run.done():
                run.result()

    def _repeat(self, step: Step) -> None:
        while not self.stopping.wait(0.2):
            server = self._primary()
            with suppress(psycopg.OperationalError), server.connect() as connection:
                while server is self._primary() and not self.stopping.wait(self._pause):
                    step(connection)
