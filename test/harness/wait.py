"""Waiting for a condition instead of for a length of time."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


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
    while not (value := condition()):
        if time.monotonic() > deadline:
            what = description() if callable(description) else description
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.3, longest_pause)
    return value
