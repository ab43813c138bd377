"""Tests wait for a condition, never for a time."""

import time
from collections.abc import Callable, Iterator
from typing import TypeVar

# In seconds. It is long because only a failing test reaches it.
PATIENCE = 90

T = TypeVar("T")


class GaveUp(AssertionError):
    pass


def wait_until(what: str, condition: Callable[[], T], seconds: float = PATIENCE) -> T:
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    pause = 0.002
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise GaveUp(f"gave up waiting until {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value


def ever_longer(seconds: float) -> Iterator[float]:
    """Deadlines for a test that must get somewhere before one passes. It breaks once it has."""
    while seconds < PATIENCE:
        yield seconds
        seconds *= 4
    raise GaveUp("no deadline was long enough")
