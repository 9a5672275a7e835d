"""Ending a piece of work that hangs, wherever it waits."""

import math
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

_AGAIN_SECONDS = 10  # the clean-up after an interruption can hang too
_ends = [math.inf]  # of the blocks that are open, the innermost last


class OutOfTime(BaseException):
    """Not an Exception, so that no code that retries after errors swallows it."""


@contextmanager
def time_limit(end: float) -> Iterator[None]:
    """Raises OutOfTime in the block, which must be in the main thread, at this time.monotonic()."""
    _ends.append(min(end, _ends[-1]))
    signal.signal(signal.SIGALRM, _interrupt)
    try:
        _set_alarm()
        yield
    finally:
        _ends.pop()
        _set_alarm()


def _set_alarm() -> None:
    left = _ends[-1] - time.monotonic()
    signal.setitimer(signal.ITIMER_REAL, max(left, 1) if left < math.inf else 0, _AGAIN_SECONDS)


def _interrupt(*_signal: object) -> None:
    raise OutOfTime("it ran out of time")
