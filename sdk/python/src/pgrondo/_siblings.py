"""Keeps an async step or wait from being repeated because of what runs beside it.

A `TaskGroup` cancels its other tasks when one fails, which would abandon a step halfway and repeat
it in the next attempt. So that one cancel is put off until the step is stored. Any other cancel is
the task's own choice, and lands at once. Its victim has lost a race, which is stored too: a later
run holds the loser back, so that it neither starts its work again nor wins this time.
"""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from contextlib import asynccontextmanager
from time import monotonic
from typing import Any

from ._attempt import Run
from ._awaiting import StandIn
from ._flow import HELD_BACK, LINGER, flow_of

_CHECK_EVERY = 0.05


@asynccontextmanager
async def racing(run: Run, key: str, call: Callable[..., Awaitable[Any]]) -> AsyncIterator[None]:
    """Around the step or wait that `key` stands for in every run of the job."""
    me, flow = asyncio.current_task(), flow_of(run)
    if me is None or run.root is None or me is run.root or me.get_loop() is not run.root.get_loop():
        yield
        return
    digest = hashlib.sha256(key.encode(errors="replace")).hexdigest()
    name, steps, has_lost = f"pgrondo:lost:{digest[:16]}", run.frame.get("steps"), False
    try:
        if steps is None:
            has_lost = (await call("load_step", name=name))["found"]
        else:
            has_lost = name in steps
            # Siblings all begin before a stored step returns, as they did in the first run.
            await asyncio.sleep(0)
        while has_lost:
            await flow.suspend(HELD_BACK)
            if not flow.asking:
                break
        yield
    except asyncio.CancelledError:
        if not has_lost and me.cancelling() and flow.is_going_on() and not flow.is_failing():
            flow.store(name)
        raise


class Shelter:
    """Awaits a step's work in the caller's own asyncio task, which sessions may be scoped to."""

    def __init__(self, run: Run, work: Awaitable[Any]) -> None:
        self._run, self._work = run, work
        self._timer: asyncio.TimerHandle | None = None
        self.put_off: asyncio.CancelledError | None = None
        """For the caller to raise once the result is stored."""

    def __await__(self) -> Generator[Any, None, Any]:
        work = self._work.__await__()
        error: BaseException | None = None
        try:
            while True:
                try:
                    awaited = work.send(None) if error is None else work.throw(error)
                except StopIteration as done:
                    return done.value
                error = yield from self._pause(awaited)
        finally:
            if self._timer is not None:
                self._timer.cancel()

    def _pause(self, awaited: Any) -> Generator[Any, None, BaseException | None]:
        """Does what an asyncio task does with what its coroutine yields. Returns what to throw."""
        if awaited is not None:
            awaited._asyncio_future_blocking = False
        while True:
            try:
                if awaited is None:
                    yield
                else:
                    yield from self._stand_in(awaited)
            except asyncio.CancelledError as cancel:
                if self._puts_off(cancel):
                    continue
                if awaited is None or not awaited.cancel(*cancel.args[:1]):
                    return cancel
            if awaited is None or awaited.done():
                return None

    def _stand_in(self, awaited: asyncio.Future[Any]) -> StandIn:
        stand_in = StandIn()
        stand_in.work, stand_in.awaited = self._work, awaited
        awaited.add_done_callback(lambda _: None if stand_in.done() else stand_in.set_result(None))
        return stand_in

    def _puts_off(self, cancel: asyncio.CancelledError) -> bool:
        flow, me = flow_of(self._run), asyncio.current_task()
        # A group cancels only once, so a second cancel is someone else's, such as a timeout's.
        if self.put_off or me is None or not flow.is_going_on() or not flow.is_failing():
            return False
        self.put_off = cancel
        self._watch(me, monotonic() + LINGER)
        return True

    def _watch(self, task: asyncio.Task[Any], until: float) -> None:
        """A group that has cancelled its tasks passes no later cancel on, not even a stop."""
        if self._run.stop_reason is not None or monotonic() > until:
            task.cancel(self._run.stop_reason)
        else:
            self._timer = task.get_loop().call_later(_CHECK_EVERY, self._watch, task, until)
