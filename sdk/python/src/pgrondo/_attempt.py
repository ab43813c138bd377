"""One attempt at a job: what it was given, and how its end is put in the protocol's words."""

import traceback
from collections.abc import Callable
from typing import Any, Protocol

from ._values import clean, dumps, setting
from .errors import Fatal, Parked, Retry, Snooze

_ERROR_HALF = 32_000
_PACKAGE = __file__.rpartition("/")[0] + "/"

Deliver = Callable[[dict[str, Any]], object]


class Link(Protocol):
    """Whoever answers a task's requests: the supervisor, or a test helper."""

    def ask(self, type: str, id: int, fields: str, deliver: Deliver | None) -> None:
        """`fields` is a JSON object. `deliver` gets the reply, if the request has one."""


class Run:
    __slots__ = ("armed", "frame", "id", "interrupt", "stop_reason", "task")

    def __init__(self, frame: dict[str, Any], task: Any) -> None:
        self.frame = frame
        self.id: int = frame["id"]
        self.task = task
        self.stop_reason: str | None = None
        # True only while the task's own code runs, the one place where it may be interrupted.
        self.armed = False
        self.interrupt: Callable[[], object] | None = None


def completed(run: Run, result: object) -> bytes:
    id = run.id
    if result is None:
        return b'{"type":"completed","id":%d}\n' % id
    try:
        text = dumps(run.task._storable(result), "the result")
    except (TypeError, ValueError) as error:
        # The work is done, and another attempt would only do it again.
        return line({"type": "failed", "id": id, "error": clean(str(error)), "fatal": True})
    return b'{"type":"completed","id":%d,"result":%b}\n' % (id, text.encode())


def raised(run: Run, error: BaseException) -> bytes:
    try:
        return line({"type": None, "id": run.id} | _outcome(run, error))
    except (TypeError, ValueError) as unusable:
        return line({"type": "failed", "id": run.id, "error": describe(unusable)})


def _outcome(run: Run, error: BaseException) -> dict[str, object]:
    if run.stop_reason is not None:
        return {"type": "stopped", "error": describe(error)}
    if isinstance(error, Snooze):
        return {"type": "snoozed", "delay": setting(error.delay)}
    if isinstance(error, Parked):
        return {"type": "waiting", "signal": error.signal, "delay": error.delay}
    outcome: dict[str, object] = {"type": "failed", "error": describe(error)}
    if isinstance(error, Fatal):
        outcome["fatal"] = True
    elif isinstance(error, Retry):
        outcome["delay"] = setting(error.delay)
    return outcome


def unwrap(error: BaseException) -> BaseException:
    """A `TaskGroup` wraps whatever its tasks raise, also a snooze or a wait for a signal."""
    if isinstance(error, BaseExceptionGroup):
        inner = [unwrap(each) for each in error.exceptions]
        if all(isinstance(each, Snooze | Parked) for each in inner):
            return inner[0]
    return error


def describe(error: BaseException) -> str:
    """The traceback, without the SDK's frames."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(_PACKAGE)]
    text = "".join(report.format()).rstrip()
    # The database cuts a long error at its end, which is where Python names the exception.
    if len(text) > 2 * _ERROR_HALF:
        text = f"{text[:_ERROR_HALF]}\n[...]\n{text[-_ERROR_HALF:]}"
    return clean(text)


def line(frame: dict[str, object]) -> bytes:
    return dumps(frame, "the outcome").encode() + b"\n"
