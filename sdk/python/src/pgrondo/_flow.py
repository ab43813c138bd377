"""The steps and waits of one run, of which an async task can have several under way at once.

A wait that is not ready does not raise where it stands: `asyncio.wait` would take it for done,
and a `TaskGroup` would cancel the steps beside it. It suspends. Once the task can do nothing more
without one of its waits, the job is unwound from the top, and parks on all of them together.
Until then each wait asks again every second, so a task whose state we cannot read is never wrong,
but only keeps its slot.
"""

import asyncio
import logging
import threading
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ._attempt import Run
from ._awaiting import LOCKED, awaited_by, has_failing_group
from .errors import Parked, Snooze

_ASK_AGAIN = 1.0
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.001, 0.05
# The database parks a job on this many signals, and as many calls.
_MOST_NAMES = 1000
# How soon a job runs again when what it parks on may not be all that it waits for.
_LOOK_AGAIN = 60.0
LINGER = 600.0
"""How long an async step may go on after its task has failed or returned. Without a limit, a step
that waits for something from a failed sibling would keep its slot for good."""

_creating = threading.Lock()


class Wait(NamedTuple):
    signals: Sequence[str] = ()
    calls: Sequence[str] = ()
    delay: float | None = None


HELD_BACK = Wait()
"""Waits only until the job can do nothing else."""


def unwinding(waits: Iterable[Wait]) -> Snooze | Parked:
    """What ends a run so that it starts again as soon as any of these waits is over."""
    waits = list(waits)
    signals = list({name: None for wait in waits for name in wait.signals})
    calls = list({name: None for wait in waits for name in wait.calls})
    delays = [wait.delay for wait in waits if wait.delay is not None]
    if not signals and not calls:
        return Snooze(min(delays))
    if max(len(signals), len(calls)) > _MOST_NAMES:
        delays.append(_LOOK_AGAIN)
    return Parked(signals[:_MOST_NAMES], calls[:_MOST_NAMES], min(delays, default=None))


def warn_of_reuse(name: str) -> None:
    message = "two steps of one run are named %r, so they share one result: number them"
    logging.getLogger("pgrondo").warning(message, name)


def _wake(woken: asyncio.Future[None]) -> None:
    if not woken.done():
        woken.set_result(None)


def flow_of(run: Run) -> "Flow":
    if run.flow is None:
        with _creating:
            run.flow = run.flow or Flow(run)
    flow: Flow = run.flow
    return flow


class Flow:
    def __init__(self, run: Run) -> None:
        self._run = run
        self.passed: set[str] = set()
        self.tried: set[str] = set()
        self.waits: Counter[object] = Counter()
        self.lease: dict[str, Any] | None = None
        self.fake_result: str | None = None
        """The JSON that `complete` was given under a `FakeJob`, which has no lease."""
        self.steps: dict[tuple[object, str], None] = {}
        """Each step that is under way, as its asyncio task or its thread, and its name."""
        self.asking: set[object] = set()
        """Requests whose reply has not come, even if whoever asked was cancelled since."""
        self.is_closing = False
        self._suspended: dict[asyncio.Future[None], tuple[Wait, float]] = {}
        self._watch: asyncio.TimerHandle | None = None
        self._busy_at = 0.0
        self._parked: Snooze | Parked | None = None
        self._is_parking = False
        self._is_failing: bool | None = None

    def is_going_on(self) -> bool:
        """False once a cancel may come from the job's being stopped or parked."""
        return not (self._is_parking or self._run.stop_reason or self._run.is_over)

    def is_failing(self) -> bool:
        """Whether a `TaskGroup` of this job is cancelling its tasks because of an error."""
        root = self._run.root
        if root is None or root.get_loop() is not asyncio.get_running_loop():
            return False
        # Kept for one turn of the loop, in which every task of a large group asks.
        if self._is_failing is None:
            self._is_failing = has_failing_group(root)
            root.get_loop().call_soon(setattr, self, "_is_failing", None)
        return self._is_failing

    def store(self, name: str) -> None:
        """Save a step that has no work. The run does not end before the reply."""
        self.asking.add(name)
        fields = f'{{"name":"{name}","result":true}}'
        self._run.link.ask(
            "save_step", self._run.frame_id, fields, lambda _: self.asking.discard(name)
        )

    def check_new(self, name: str) -> None:
        # In a loop, a reused name would silently give every turn the first turn's result.
        if name in self.passed:
            raise ValueError(f"this run has already passed a step named {name!r}: number it")

    async def suspend(self, wait: Wait) -> None:
        """Returns when it is time to ask again, unless the job parks first."""
        loop, root = asyncio.get_running_loop(), self._run.root
        if root is None or root.get_loop() is not loop:
            if wait is HELD_BACK:
                return
            # Middleware, or a loop of the task's own making: there is no top to unwind from.
            await self._others_end(asyncio.current_task())
            raise unwinding([wait])
        if root is asyncio.current_task() and not (self._suspended or self.steps or self.asking):
            raise unwinding([wait])
        woken: asyncio.Future[None] = loop.create_future()
        self._suspended[woken] = wait, loop.time()
        pause = _ASK_AGAIN if wait.delay is None else min(wait.delay, _ASK_AGAIN)
        timer = loop.call_later(pause, _wake, woken)
        self._look_in(_SHORTEST_PAUSE, None)
        try:
            await woken
        finally:
            timer.cancel()
            del self._suspended[woken]

    def _look_in(self, pause: float, seen: set[object] | None) -> None:
        if self._watch is not None:
            self._watch.cancel()
        self._watch = asyncio.get_running_loop().call_later(pause, self._look, pause, seen)

    def _look(self, pause: float, seen_before: set[object] | None) -> None:
        root = self._run.root
        if root is None or not self._suspended or self.is_closing or self._parked:
            return
        seen: set[object] = set()
        tasks = [root, *(owner for owner, _ in self.steps)]
        is_stuck = not self.asking and all(self._is_stuck(task, seen) for task in tasks)
        if not is_stuck or seen.isdisjoint(self._suspended):
            self._busy_at = root.get_loop().time()
            self._look_in(min(2 * pause, _LONGEST_PAUSE), None)
        elif seen != seen_before:
            # News of a task that has ended may be on its way up, one turn of the loop at a time.
            self._look_in(_SHORTEST_PAUSE, seen)
        elif held := [each for each, (wait, _) in self._suspended.items() if wait is HELD_BACK]:
            for woken in held:
                _wake(woken)
            self._look_in(_SHORTEST_PAUSE, None)
        else:
            self._park(root, is_sure=LOCKED not in seen)

    def _is_stuck(self, future: object, seen: set[object]) -> bool:
        """Whether only a suspended wait can move this task or future on."""
        if future in seen:
            return True
        seen.add(future)
        if future in self._suspended:
            return isinstance(future, asyncio.Future) and not future.done()
        awaited = awaited_by(future)
        if awaited is None:
            return False
        if awaited is LOCKED:
            seen.add(LOCKED)
            return True
        pending = [each for each in awaited if not each.done()]
        return bool(pending) and all(self._is_stuck(each, seen) for each in pending)

    def _park(self, root: asyncio.Task[Any], *, is_sure: bool) -> None:
        self._is_parking, waits = True, []
        for wait, since in self._suspended.values():
            if wait.delay is not None and self._busy_at > since:
                wait = wait._replace(delay=max(0, wait.delay - (self._busy_at - since)))
            waits.append(wait)
        parked = unwinding(waits if is_sure else [*waits, Wait(delay=_LOOK_AGAIN)])
        if (own := getattr(root, "_fut_waiter", None)) in self._suspended:
            own.set_exception(parked)
        else:
            self._parked = parked
            root.cancel("the job waits, and will run again")

    async def _others_end(self, me: object) -> None:
        pause = _SHORTEST_PAUSE
        while any(owner is not me for owner, _ in list(self.steps)):
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def close(self) -> None:
        """The async task has returned or raised. Let its steps end, and no more begin."""
        root, self._run.root, self.is_closing = self._run.root, None, True
        if self._watch is not None:
            self._watch.cancel()
        parked, self._parked = self._parked, None
        if parked is not None and root is not None:
            root.uncancel()
        for woken in self._suspended:
            woken.cancel()
        pause, cancelled, stopping = _SHORTEST_PAUSE, None, False
        until = time.monotonic() + LINGER
        while (
            self.steps
            or self._suspended
            or (self.asking and not stopping and self._run.stop_reason is None)
        ):
            if not stopping and (cancelled or self._run.stop_reason or time.monotonic() > until):
                stopping = True
                for owner, _ in list(self.steps):
                    if isinstance(owner, asyncio.Task):
                        owner.get_loop().call_soon_threadsafe(owner.cancel)
            try:
                await asyncio.sleep(pause)
            except asyncio.CancelledError as caught:
                cancelled = caught
            pause = min(2 * pause, _LONGEST_PAUSE)
        self.is_closing = self._is_parking = False
        if (error := cancelled or parked) is not None:
            raise error from None

    def close_threads(self) -> None:
        """The sync task has returned or raised. Let the steps on its other threads end."""
        me, self.is_closing = threading.get_ident(), True
        try:
            while any(isinstance(owner, int) and owner != me for owner, _ in list(self.steps)):
                time.sleep(5 * _SHORTEST_PAUSE)
        finally:
            self.is_closing = False
