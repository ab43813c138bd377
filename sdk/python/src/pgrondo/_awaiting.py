"""What an asyncio task is waiting for.

asyncio has no public way to ask, so this reads its frames and private fields. Each is read with
a default, so a name that asyncio drops makes the answer "unknown", which is safe.
"""

import asyncio
import inspect
from collections.abc import Iterator
from types import FrameType
from typing import Any

LOCKED: Any = object()
"""A task waits for a lock or a semaphore, which one of its job's waits presumably holds."""


class StandIn(asyncio.Future[None]):
    """What a task awaits in place of `awaited`, on which the coroutine `work` waits."""

    work: object
    awaited: asyncio.Future[Any]


def _frames_of(coroutine: Any) -> Iterator[FrameType]:
    while (frame := getattr(coroutine, "cr_frame", None)) is not None:
        yield frame
        coroutine = coroutine.cr_await


def awaited_by(future: object) -> Any:
    """The futures on which a task or a `gather` waits, or `LOCKED`, or None if that is unknown."""
    if (children := getattr(future, "_children", None)) is not None:
        return children
    waiter = getattr(future, "_fut_waiter", None)
    if not isinstance(future, asyncio.Task) or waiter is None:
        return None
    frames = list(_frames_of(future.get_coro()))
    while isinstance(waiter, StandIn) and not waiter.done():
        frames += _frames_of(waiter.work)
        waiter = waiter.awaited
    if waiter.done():
        return None
    for frame in frames:
        if not frame.f_globals.get("__name__", "").startswith("asyncio."):
            continue
        local = frame.f_locals
        match frame.f_code.co_qualname:
            case "_wait":
                return local.get("fs")
            case "wait_for" if frame is frames[-1] and asyncio.isfuture(local.get("fut")):
                return [local["fut"]]
            case "TaskGroup.__aexit__":
                return getattr(local.get("self"), "_tasks", None)
            case "_AsCompletedIterator._wait_for_one":
                return getattr(local.get("self"), "_todo", None)
            case "as_completed.<locals>._wait_for_one":
                return _feeding(local.get("done"))
            case "Semaphore.acquire" | "Lock.acquire":
                return LOCKED
    return [waiter]


def _feeding(done: object) -> Any:
    """Before Python 3.13, `as_completed` shows its tasks only in the callback that they share."""
    for task in asyncio.all_tasks():
        for callback, _ in getattr(task, "_callbacks", None) or ():
            if getattr(callback, "__qualname__", "") == "as_completed.<locals>._on_completion":
                shared = inspect.getclosurevars(callback).nonlocals
                if shared.get("done") is done:
                    return shared.get("todo")
    return None


def has_failing_group(root: asyncio.Task[Any]) -> bool:
    """Whether a `TaskGroup` in or below `root` is cancelling its tasks because of an error."""
    seen: set[object] = set()
    unseen: list[object] = [root]
    while unseen:
        if (future := unseen.pop()) in seen:
            continue
        seen.add(future)
        if (awaited := awaited_by(future)) not in (None, LOCKED):
            unseen += awaited
        for frame in _stack_of(future) if isinstance(future, asyncio.Task) else ():
            local = frame.f_locals
            if frame.f_code.co_qualname == "TaskGroup.__aexit__":
                error = local.get("exc")
                if error is not None and not isinstance(error, asyncio.CancelledError):
                    return True
            # `isinstance` would wake lazy objects, such as Django's.
            for group in (each for each in local.values() if type(each) is asyncio.TaskGroup):
                if getattr(group, "_errors", None):
                    return True
                unseen += getattr(group, "_tasks", ())
    return False


def _stack_of(task: asyncio.Task[Any]) -> Iterator[FrameType]:
    if task is not asyncio.current_task():
        yield from _frames_of(task.get_coro())
        return
    # A coroutine that is running does not say what it awaits.
    frame, top = inspect.currentframe(), getattr(task.get_coro(), "cr_frame", None)
    while frame is not None and frame is not top:
        if (frame := frame.f_back) is not None:
            yield frame
