"""The options of a task that concern how it is run. They never reach the database."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Self, TypedDict

from ._values import seconds
from .errors import Duration

RetryOn = type[BaseException] | tuple[type[BaseException], ...] | Callable[[BaseException], bool]
RetryDelay = Callable[[int, BaseException], Duration | None]


class RunOptions(TypedDict, total=False):
    """How a worker runs a task, whoever enqueued the job."""

    retry_on: RetryOn | None
    """The errors that are worth another attempt. Any other makes the job `dead`."""
    retry_delay: RetryDelay | None
    """Gets the attempt, from 1, and its error. Its answer, unless None, replaces `backoff`."""
    chunk: int | None
    """The task gets a list of up to this many jobs."""
    chunk_wait: Duration | None
    """How long the first job of a chunk waits for others."""


def _is_error_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, BaseException)


@dataclass(frozen=True, slots=True)
class Policy:
    retry_on: RetryOn | None = None
    retry_delay: RetryDelay | None = None
    chunk: int | None = None
    chunk_wait: Duration | None = None

    @classmethod
    def take(cls, kind: str, options: Mapping[str, Any]) -> tuple[Self, dict[str, Any]]:
        """The policy among a task's options, and the rest, which are for the enqueue."""
        rest = dict(options)
        policy = cls(**{each.name: rest.pop(each.name, None) for each in fields(cls)})
        if problem := policy._problem():
            raise TypeError(f"task {kind}: {problem}")
        return policy, rest

    def _problem(self) -> str | None:
        retry_on = self.retry_on
        if isinstance(retry_on, type | tuple):
            usable = all(map(_is_error_class, retry_on if type(retry_on) is tuple else [retry_on]))
        else:
            usable = retry_on is None or callable(retry_on)
        if not usable:
            return f"retry_on takes an exception class, a tuple of them or a function: {retry_on!r}"
        if self.retry_delay is not None and not callable(self.retry_delay):
            return "retry_delay takes a function of (attempt, error); a duration goes in backoff"
        if self.chunk is not None and (type(self.chunk) is not int or self.chunk < 1):
            return f"chunk takes a whole number from 1, not {self.chunk!r}"
        if self.chunk_wait is not None and self.chunk is None:
            return "chunk_wait needs chunk"
        if self.chunk_wait is not None and seconds(self.chunk_wait) < 0:
            return f"chunk_wait cannot be negative: {self.chunk_wait!r}"
        return None

    def retries(self, error: BaseException) -> bool:
        retry_on = self.retry_on
        if retry_on is None:
            return True
        if isinstance(error, BaseExceptionGroup) and any(map(self.retries, error.exceptions)):
            return True
        if isinstance(retry_on, type | tuple):
            return isinstance(error, retry_on)
        return bool(retry_on(error))
