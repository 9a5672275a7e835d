"""Waiting for a condition instead of for a length of time."""

import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

# Connections that the polls of the current wait share, and that are closed when it ends.
shared_by_polls: ContextVar[dict[Hashable, Any] | None] = ContextVar("shared", default=None)


def wait_until(
    condition: Callable[[], T | None],
    timeout: float = 30,
    description: str | Callable[[], str] = "a condition",
    longest_pause: float = 0.1,
) -> T:
    """Return the first true value of condition(), or raise TimeoutError.

    A callable description is evaluated at the timeout, so it can report what was seen last.
    """
    deadline = time.monotonic() + timeout
    pause = 0.005
    with _sharing():
        while not (value := condition()):
            if time.monotonic() > deadline:
                what = description() if callable(description) else description
                raise TimeoutError(f"waited {timeout:g} s for {what}")
            time.sleep(pause)
            pause = min(pause * 1.3, longest_pause)
    return value


@contextmanager
def _sharing() -> Iterator[None]:
    connections: dict[Hashable, Any] = {}
    token = shared_by_polls.set(connections)
    try:
        yield
    finally:
        shared_by_polls.reset(token)
        for connection in connections.values():
            connection.close()
