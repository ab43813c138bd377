"""Takes an attempt from its thread to the event loop, and back.

Middleware and tasks may each be sync or async. A sync task's job begins on a thread, and an async
one's on the loop. It crosses over wherever the next layer is of the other sort, while the layer
outside waits. So async code always runs on the one loop, and sync code never does. A stop goes to
the innermost layer, and unwinds the others as an exception of their own sort.
"""

import asyncio
import contextvars
import queue
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

from . import _frameworks, _threads
from ._attempt import Ending, Run
from .errors import Cancelled

T = TypeVar("T")


def new_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    _threads.spawn(loop.run_forever, "pgrondo-loop")
    return loop


spare_loop = cache(new_loop)
"""For a job that is not run by a child, which has its own."""


@cache
def spare_threads() -> ThreadPoolExecutor:
    # The jobs' concurrency is the limit. A lower one here could make jobs wait for each other.
    return ThreadPoolExecutor(1 << 20, "pgrondo-task")


class _Canceller:
    """Interrupts the code in an asyncio task, as an `Interrupter` does that on a thread."""

    __slots__ = ("_run", "_task")

    def __init__(self, run: Run, task: asyncio.Task[Any]) -> None:
        self._run, self._task = run, task

    def __call__(self) -> None:
        self._task.get_loop().call_soon_threadsafe(self._cancel)

    def _cancel(self) -> None:
        if self._run.interrupt is self:
            self._task.cancel(self._run.stop_reason)


async def armed(run: Run, work: Callable[[Run], Awaitable[T]]) -> T:
    """Await the application's code, which a stop may cancel. It never lands after this."""
    task = asyncio.current_task()
    assert task is not None
    run.interrupt = _Canceller(run, task)
    try:
        if run.stop_reason is not None:
            raise asyncio.CancelledError(run.stop_reason)
        return await work(run)
    finally:
        run.interrupt = None


def on_loop(run: Run, work: Callable[[Run], Awaitable[Any]]) -> Any:
    """From a thread, which meanwhile runs any sync layer further in."""
    inbox: queue.SimpleQueue[Callable[[Any], object] | Ending] = queue.SimpleQueue()
    tasks: list[object] = []

    async def cross() -> None:
        # The loop keeps only a weak reference to a task. This thread's frame keeps a strong one.
        tasks.append(asyncio.current_task())
        try:
            async with _frameworks.AsyncRequest(run):
                ending: Ending = await armed(run, work), None
        except BaseException as error:
            ending = None, error
        inbox.put(ending)

    here = run.interrupt or _threads.interrupter()
    with _threads.shielded(run, then_raise=False):
        outer, run.home = run.home, inbox
        try:
            asyncio.run_coroutine_threadsafe(cross(), (run.loop or spare_loop)())
            while callable(message := inbox.get()):
                message(here)
        finally:
            run.home = outer
    result, error = message
    if isinstance(error, asyncio.CancelledError) and run.stop_reason is not None:
        raise Cancelled(run.stop_reason) from error
    if error is not None:
        raise error
    return result


async def on_thread(run: Run, work: Callable[[Run], Any]) -> Any:
    """From the loop, to the job's own thread if it has one."""
    loop, home, outer = asyncio.get_running_loop(), run.home, run.interrupt
    done: asyncio.Future[Ending] = loop.create_future()

    def cross(here: _threads.Interrupter | None) -> None:
        ending: Ending
        try:
            if here is not None:
                ending = here.call(run, work), None
            else:
                with _frameworks.Request(run):
                    ending = _threads.interrupter().call(run, work), None
        except BaseException as error:
            ending = None, error
        loop.call_soon_threadsafe(done.set_result, ending)

    run.interrupt, run.loop = None, lambda: loop
    variables = contextvars.copy_context()
    if home is None:
        spare_threads().submit(lambda: variables.run(cross, None))
    else:
        home.put(lambda here: variables.run(cross, here))
    cancelled = None
    while not done.done():
        try:
            await asyncio.shield(done)
        except asyncio.CancelledError as caught:
            # A thread cannot be left behind: the job's outcome would be sent while it runs.
            cancelled = caught
    run.interrupt = outer
    result, error = done.result()
    if isinstance(error, Cancelled):
        # As a KeyboardInterrupt, it would end the loop if it left an asyncio task.
        raise asyncio.CancelledError(run.stop_reason) from error
    if (error := error or cancelled) is not None:
        raise error
    return result
