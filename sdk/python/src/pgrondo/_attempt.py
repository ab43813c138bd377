"""One attempt at a job: what it was given, and how its end is put in the protocol's words."""

import asyncio
import re
import threading
import traceback
from collections.abc import Callable
from contextvars import ContextVar
from queue import SimpleQueue
from typing import Any, Protocol

from ._values import clean, dumps, seconds, setting
from .errors import CallFailed, Duration, Fatal, Parked, Retry, Snooze, Unstorable

_ERROR_HALF = 32_000
_LARGEST_RESULT = 32 << 20
_LONGEST_DELAY = 36_525 * 86_400
# Clients repeat an address or a header in their messages. The bounds keep the search linear.
_SECRET = re.compile(
    r"(://[^\s/:]{0,256}:)[^\s/]{1,1024}(?=@)"
    r"|(\bBearer )[\w.~+/=-]{16,}"
    r"|(password=)[^\s&'\"]+"
)
_PACKAGE = __file__.rpartition("/")[0] + "/"

Deliver = Callable[[dict[str, Any]], object]
Ending = tuple[Any, BaseException | None]
"""What a call returned, or else what it raised."""

STOPPING = threading.Lock()
"""Held while a stop is sent, so that code which has just disarmed can wait until it is out."""


class Link(Protocol):
    """Whoever answers a task's requests: the supervisor, the database, or a test helper."""

    def ask(self, type: str, id: int, fields: str, deliver: Deliver | None) -> None:
        """`fields` is a JSON object. `deliver` gets the reply, if the request has one."""


class Run:
    link: Link

    # Python reads an attribute faster if the class has no default for it, and each job reads many.
    def __init__(self, frame: dict[str, Any], task: Any) -> None:
        self.frame = frame
        self.frame_id: int = frame["id"]
        """What frames call the job. That is an alias if another database's job has its id."""
        self.task = task
        self.stop_reason: str | None = None
        self.interrupt: Callable[[], object] | None = None
        """Set only while the application's code runs, the one place where it may be interrupted."""
        self.is_over = False
        self.is_request = False
        """Whether framework connections are the job's to clean. In a test they are the test's."""
        self.loop: Callable[[], asyncio.AbstractEventLoop] | None = None
        """Gives the loop on which code that began on a thread may go on."""
        self.home: SimpleQueue[Any] | None = None
        """Takes work for the job's own thread, while that waits for the loop."""
        self.root: asyncio.Task[Any] | None = None
        """The asyncio task in which an async task's function runs, while it does."""
        self.context: Any = None
        """Made by `context_of`, when it is first needed."""
        self.flow: Any = None
        """Made by `flow_of`, when it is first needed."""
        self.keywords: dict[str, Any] | None = None
        self.members: list[Run] | None = None
        """The jobs of a chunk, if this run is the one call that stands for them all."""
        self.ending: Ending | None = None
        """What a chunk's task said of this job."""

    @property
    def job_id(self) -> int:
        """The id that a user knows the job by."""
        return self.frame.get("job_id") or self.frame_id

    def stop(self, reason: str) -> None:
        """Interrupt the job's code, once, from any thread."""
        with STOPPING:
            if self.stop_reason is None:
                self.stop_reason = reason
                if (interrupt := self.interrupt) is not None:
                    interrupt()


CURRENT: ContextVar[Run | None] = ContextVar("pgrondo.job", default=None)


def result_text(task: Any, result: object) -> str:
    try:
        return dumps(task._storable(result), "the result")
    except (TypeError, ValueError) as error:
        raise Unstorable(str(error)) from None


def completion(run: Run, result: object) -> bytes:
    """The outcome of a job that returned. Raises `Unstorable`."""
    if result is None:
        return b'{"type":"completed","id":%d}\n' % run.frame_id
    text = result_text(run.task, result).encode()
    # The database would fail only this attempt, and the next would repeat the work.
    if len(text) > _LARGEST_RESULT:
        raise Unstorable(f"cannot store the result: its {len(text):,} bytes are over 32 MiB")
    return b'{"type":"completed","id":%d,"result":%b}\n' % (run.frame_id, text)


def completed(run: Run, result: object) -> bytes:
    try:
        return completion(run, result)
    except Unstorable as error:
        return raised(run, error)


def raised(run: Run, error: BaseException) -> bytes:
    try:
        return line({"type": None, "id": run.frame_id} | _outcome(run, error))
    except Exception as unusable:
        # A delay that is no duration, or a retry policy that itself failed.
        unusable.__context__ = unusable.__context__ or error
        return line({"type": "failed", "id": run.frame_id, "error": describe(unusable)})


def _outcome(run: Run, error: BaseException) -> dict[str, object]:
    if run.stop_reason is not None:
        return {"type": "stopped", "error": describe(error)}
    if isinstance(error, Snooze):
        scope = {} if error.scope is None else {"scope": error.scope}
        return {"type": "snoozed", "delay": _delay(error.delay), **scope}
    if isinstance(error, Parked):
        if len(error.signals) == 1 and not error.calls:
            return {"type": "waiting", "signal": error.signals[0], "delay": error.delay}
        awaited = {"signals": error.signals, "calls": error.calls}
        return {"type": "waiting", **{k: v for k, v in awaited.items() if v}, "delay": error.delay}
    outcome: dict[str, object] = {"type": "failed", "error": describe(error)}
    policy = run.task._policy
    if isinstance(error, Retry):
        outcome["delay"] = None if error.delay is None else _delay(error.delay)
    elif _is_fatal(error) or not (_is_outage(error) or policy.retries(error)):
        outcome["fatal"] = True
    elif policy.retry_delay is not None:
        chosen = policy.retry_delay(run.frame["attempt"], error)
        outcome["delay"] = None if chosen is None else _delay(chosen)
    return outcome


def _delay(given: Duration) -> object:
    """The supervisor would refuse the whole outcome for a bad one, the task's error included."""
    if isinstance(given, bool) or not 0 <= seconds(given) <= _LONGEST_DELAY:
        raise ValueError(f"{given!r} is not a duration from 0 to 100 years")
    return setting(given)


def _is_fatal(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return any(map(_is_fatal, error.exceptions))
    return isinstance(error, Fatal)


def _is_outage(error: BaseException) -> bool:
    """The queue's own trouble, which no task's `retry_on` should have to foresee."""
    if isinstance(error, BaseExceptionGroup):
        return any(map(_is_outage, error.exceptions))
    return isinstance(error, CallFailed) and error.code != "invalid"


def is_failure(run: Run, error: BaseException) -> bool:
    """False for what costs no attempt: a sleep, a wait, or a stop that is not a timeout."""
    if run.stop_reason is not None:
        return run.stop_reason == "timeout"
    return not isinstance(unwrap(error), Snooze | Parked)


def unwrap(error: BaseException) -> BaseException:
    """A `TaskGroup` wraps whatever its tasks raise, also what is meant to steer the job."""
    if isinstance(error, BaseExceptionGroup):
        inner = [unwrap(each) for each in error.exceptions]
        for steering in (Snooze | Parked, Retry):
            if all(isinstance(each, steering) for each in inner):
                return inner[0]
    return error


def describe(error: BaseException) -> str:
    """The traceback, without the SDK's frames, and without the exception's attributes."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(_PACKAGE)]
    text = "".join(report.format()).rstrip()
    if isinstance(error, BaseExceptionGroup):
        # A group's report ends with a ruled line, which would be the cause of every such death.
        text += f"\n{type(error).__name__} of {_first_of(error)}"
    text = masked(text)
    # The database cuts a long error at its end, which is where Python names the exception.
    if len(text) > 2 * _ERROR_HALF:
        text = f"{text[:_ERROR_HALF]}\n[...]\n{text[-_ERROR_HALF:]}"
    return clean(text)


def _first_of(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    # A SyntaxError begins with indented lines that show the place.
    lines = "".join(traceback.format_exception_only(error)).splitlines()
    return next(each for each in lines if not each.startswith(" "))


def masked(text: str) -> str:
    return _SECRET.sub(r"\1\2\3***", text)


def line(frame: dict[str, object]) -> bytes:
    return dumps(frame, "the outcome").encode() + b"\n"
