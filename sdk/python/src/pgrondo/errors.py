"""What a task raises to steer its job, and what the SDK raises at its caller."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Literal

Duration = float | str | timedelta
"""Seconds, a `timedelta`, or a text such as ``"250ms"`` or ``"1h30m"``."""


class Fatal(Exception):
    """Raise it in a task to end the job as `dead`, with no further attempt."""


class Retry(Exception):
    """Raise it in a task to fail the attempt and choose the delay before the next."""

    def __init__(self, message: str, *, delay: Duration) -> None:
        super().__init__(message)
        self.delay = delay


class Interrupt(BaseException):
    """Unwinds a task without failing it. `except Exception` lets it pass, as it must."""


class Snooze(Interrupt):
    """Raise it in a task to run the job again after `delay`, at no cost in attempts.

    With a `scope`, no job of the same key, or of the whole queue, starts before then either.
    """

    def __init__(self, delay: Duration, *, scope: Literal["key", "queue"] | None = None) -> None:
        if scope not in (None, "key", "queue"):
            raise ValueError(f'the scope of a snooze is "key" or "queue", not {scope!r}')
        super().__init__(delay)
        self.delay = delay
        self.scope = scope


class Parked(Interrupt):
    """Unwinds a task that waits for signals or children, so that the wait holds no slot.

    The job runs again when any one of them is ready, or after `delay`.
    """

    def __init__(self, signals: Sequence[str], calls: Sequence[str], delay: float | None) -> None:
        super().__init__(*signals, *calls)
        self.signals = signals
        self.calls = calls
        self.delay = delay


class Cancelled(Interrupt, KeyboardInterrupt):
    """Raised in a sync task that was cancelled, timed out or is being shut down.

    It is a `KeyboardInterrupt` so that libraries clean up as they do for one: psycopg cancels
    its query, and `subprocess.run` ends its process.
    """


class SignalTimeout(TimeoutError):
    """The signal that a task waited for did not come in time."""


class CallFailed(Exception):
    """A call through a task's context failed. `code` is `stale`, `invalid` or `unavailable`."""

    def __init__(self, message: str, code: str = "invalid") -> None:
        super().__init__(message)
        self.code = code


class Refused(CallFailed, Fatal):
    """A call that can never succeed, however often the job runs, such as a step too large."""


class Unstorable(Fatal, TypeError, ValueError):
    """A result that JSON cannot hold. The work is done, and a retry would only do it again."""


class JobFailed(Exception):
    """The awaited job ended `dead` or `cancelled`."""

    def __init__(self, id: int, state: str, error: str | None) -> None:
        super().__init__(id, state, error)
        self.id = id
        self.state = state
        self.error = error

    def __str__(self) -> str:
        return f"job {self.id} ended {self.state}" + (f": {self.error}" if self.error else "")


class ChildFailed(JobFailed):
    """A job that the task called ended `dead` or `cancelled`."""

    def __init__(self, id: int, state: str, error: str | None, kind: str) -> None:
        super().__init__(id, state, error)
        self.args = (id, state, error, kind)
        self.kind = kind

    def __str__(self) -> str:
        cause = _telling_line(self.error or "")
        return f"child {self.kind} ended {self.state}{cause and ': '}{cause} (job {self.id})"


def _telling_line(error: str) -> str:
    """In a traceback it follows the last frame, and more of its message may follow it."""
    lines = error.strip().splitlines() or [""]
    if "Traceback (most recent call last)" not in error:
        return lines[0]
    after = error.rpartition("\n  File ")[2].splitlines()[1:]
    return next((line for line in after if line[:1].strip()), lines[-1])
