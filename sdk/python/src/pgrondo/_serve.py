"""A child of `pgrondo run`.

One thread reads frames, so that a stop or a recall is served however busy the tasks are. Jobs
queue for `concurrency` slots. A slot is held by a thread for sync tasks (the main one first) or
by an asyncio task for async ones. Its holder writes each outcome and takes the next job itself,
so a stream of jobs costs no hand-over between threads and no new asyncio task.
"""

import asyncio
import contextvars
import ctypes
import inspect
import io
import os
import signal
import sys
import threading
import traceback
import types
from collections import deque
from collections.abc import Callable, Coroutine, Generator, Mapping
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from time import CLOCK_MONOTONIC, clock_gettime, monotonic
from typing import Any

from . import _tracing
from ._attempt import Run, completed, line, raised, unwrap
from ._channel import Channel
from .errors import Cancelled
from .task import Task

# Ignored by default and hardly used, so it takes no signal away from the application.
_INTERRUPT = signal.SIGURG
# How long async jobs that never suspend may keep the loop from its other jobs.
_TIME_SLICE = 0.002

Inbox = SimpleQueue[Run | None]
Hooks = list[Callable[[], object]]


class Child:
    def __init__(self, descriptor: int, tasks: Mapping[str, Task[..., Any]]) -> None:
        self.channel = Channel(descriptor)
        self.tasks = tasks
        self.lock = threading.Lock()
        self.stopping = threading.Lock()
        self.free = max(1, int(os.environ.get("PGRONDO_JOBS_PER_CHILD", "1")))
        self.held: dict[int, Run] = {}
        self.waiting: deque[Run] = deque()
        self.main: Inbox = SimpleQueue()
        self.idle: deque[Inbox] = deque([self.main])
        self.on_main: Run | None = None
        self.loop: asyncio.AbstractEventLoop | None = None
        self.async_holders: set[asyncio.Task[None]] = set()

    def serve(self, schedules: list[dict[str, Any]], on_start: Hooks, on_stop: Hooks) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True)
        signal.signal(_INTERRUPT, self._on_interrupt)
        self._call_hooks(on_start)
        _tracing.load()
        # Each job gets a copy, so that the context variables that it sets end with it.
        self.variables = contextvars.copy_context()
        hello = {
            "type": "hello",
            "protocol": 1,
            "kinds": list(self.tasks),
            "ahead": True,
            "clock": int(_clock()),
            "steps": True,
        }
        self.channel.send(line({**hello, "concurrency": self.free, "schedules": schedules}))
        _spawn(self._read, "pgrondo-reader")
        self._work(self.main)
        self._call_hooks(on_stop[::-1])

    def _call_hooks(self, hooks: Hooks) -> None:
        for hook in hooks:
            if inspect.iscoroutine(done := hook()):
                asyncio.run_coroutine_threadsafe(done, self._running_loop()).result()

    def _running_loop(self) -> asyncio.AbstractEventLoop:
        if self.loop is None:
            self.loop = asyncio.new_event_loop()
            _spawn(self.loop.run_forever, "pgrondo-loop")
        return self.loop

    def _read(self) -> None:
        for frames in self.channel.batches():
            for frame in frames:
                if frame["type"] == "job":
                    self._accept(frame)
                else:
                    self._control(frame)
            with self.lock:
                self._fill_slots()
        if self.held:
            os._exit(1)
        self.main.put(None)

    def _accept(self, frame: dict[str, Any]) -> None:
        if "kind" not in frame:
            self.channel.send(line({"type": "failed", "id": frame["id"], "error": frame["error"]}))
        elif (task := self.tasks.get(frame["kind"])) is None:
            self.channel.send(line({"type": "unknown_kind", "id": frame["id"]}))
        else:
            run = self.held[frame["id"]] = Run(frame, task)
            self.waiting.append(run)

    def _control(self, frame: dict[str, Any]) -> None:
        if frame["type"] == "reply":
            self.channel.deliver(frame)
        elif frame["type"] == "stop" and (run := self.held.get(frame["id"])) is not None:
            self._stop(run, frame["reason"])
        elif frame["type"] == "recall":
            with self.lock:
                # The supervisor counts a job as started once there is a slot for it.
                self._fill_slots()
                ids = [self.held.pop(run.id).id for run in self.waiting]
                self.waiting.clear()
            self.channel.send(b"".join(line({"type": "released", "id": id}) for id in ids))

    def _stop(self, run: Run, reason: str) -> None:
        with self.lock:
            if unstarted := run in self.waiting:
                self.waiting.remove(run)
                del self.held[run.id]
                # Under the lock, or the next job could start while the supervisor still counts it
                # as waiting behind this one, and be taken back.
                self.channel.send(line({"type": "stopped", "id": run.id}))
        if not unstarted and run.stop_reason is None:
            with self.stopping:
                run.stop_reason = reason
                if run.armed and run.interrupt is not None:
                    run.interrupt()

    def _fill_slots(self) -> None:
        while self.free and self.waiting:
            self.free -= 1
            self._hand_over(self.waiting.popleft())

    def _hand_over(self, run: Run) -> None:
        """Give a job, and the slot that it has, to a holder of its sort. Needs the lock."""
        if run.task._is_async:
            self._running_loop().call_soon_threadsafe(self._start_async_holder, run)
        elif self.idle:
            self.idle.pop().put(run)
        else:
            inbox: Inbox = SimpleQueue()
            inbox.put(run)
            _spawn(partial(self._work, inbox), "pgrondo-task")

    def _finish(self, run: Run, outcome: bytes, inbox: Inbox | None) -> Run | None:
        """Report a job, and return the next one if the same holder can run it."""
        del self.held[run.id]
        self.channel.send(outcome)
        with self.lock:
            if not self.waiting:
                self.free += 1
            elif self.waiting[0].task._is_async is (inbox is None):
                return self.waiting.popleft()
            else:
                self._hand_over(self.waiting.popleft())
            if inbox is self.main:
                self.idle.append(self.main)
            elif inbox is not None:
                self.idle.appendleft(inbox)
        return None

    def _work(self, inbox: Inbox) -> None:
        thread, is_main = threading.get_ident(), inbox is self.main
        # A signal also ends a blocking call, but Python handles it on the main thread only.
        interrupt: Callable[[], object] = (
            partial(signal.pthread_kill, thread, _INTERRUPT)
            if is_main
            else partial(_raise_in, thread, Cancelled)
        )
        while (run := inbox.get()) is not None:
            while run is not None:
                run.interrupt = interrupt
                if is_main:
                    self.on_main = run
                outcome = _too_late(run) or self._run_sync(run, is_main)
                run = self._finish(run, outcome, inbox)
            if is_main:
                self.on_main = None

    def _run_sync(self, run: Run, is_main: bool) -> bytes:
        try:
            try:
                run.armed = True
                if run.stop_reason is not None:
                    run.armed = False
                    raise Cancelled(run.stop_reason)
                result = self.variables.copy().run(run.task._start, run, self.channel)
            finally:
                run.armed = False
                if run.stop_reason is not None and not is_main:
                    # The reader may have seen the job armed. Its exception must not land later.
                    with self.stopping:
                        _raise_in(threading.get_ident(), None)
        except BaseException as error:
            _drop_broken_django_connections()
            return raised(run, unwrap(error))
        return completed(run, result)

    def _on_interrupt(self, _signal: int, _frame: object) -> None:
        run = self.on_main
        if run is not None and run.armed and run.stop_reason is not None:
            run.armed = False
            raise Cancelled(run.stop_reason)

    def _start_async_holder(self, run: Run) -> None:
        holder = asyncio.ensure_future(self._work_async(run))
        self.async_holders.add(holder)
        holder.add_done_callback(self._end_async_holder)

    def _end_async_holder(self, holder: asyncio.Task[None]) -> None:
        self.async_holders.discard(holder)
        if not holder.cancelled() and (error := holder.exception()) is not None:
            _die(error)

    async def _work_async(self, run: Run | None) -> None:
        loop, holder = asyncio.get_running_loop(), asyncio.current_task()
        assert holder is not None

        def cancel(stopped: Run) -> None:
            if stopped.armed:
                holder.cancel(stopped.stop_reason)

        yield_at = monotonic() + _TIME_SLICE
        while run is not None:
            try:
                if monotonic() > yield_at:
                    await asyncio.sleep(0)
                    yield_at = monotonic() + _TIME_SLICE
                if (outcome := _too_late(run)) is None:
                    run.interrupt = partial(loop.call_soon_threadsafe, cancel, run)
                    run.armed = True
                    if run.stop_reason is not None:
                        raise asyncio.CancelledError(run.stop_reason)
                    variables = self.variables.copy()
                    work = variables.run(run.task._start, run, self.channel)
                    outcome = completed(run, await _within(variables, work))
            except BaseException as error:
                outcome = raised(run, unwrap(error))
            run.armed, run.interrupt = False, None
            while holder.cancelling():
                holder.uncancel()
            run = self._finish(run, outcome, None)


def _clock() -> float:
    """The protocol's clock, in milliseconds."""
    return clock_gettime(CLOCK_MONOTONIC) * 1000


def _too_late(run: Run) -> bytes | None:
    """The outcome of a job that the supervisor may have taken back. Ask once the job has its slot,
    which is after the outcome that freed the slot was written."""
    start_by = run.frame.get("start_by")
    if start_by is None or _clock() < start_by:
        return None
    return b'{"type":"released","id":%d}\n' % run.id


@types.coroutine
def _within(
    variables: contextvars.Context, work: Coroutine[Any, Any, Any]
) -> Generator[Any, Any, Any]:
    """Await `work` with context variables of its own, as a new asyncio task would."""
    resume: Callable[[Any], Any] = work.send
    value: Any = None
    while True:
        try:
            awaited = variables.run(resume, value)
        except StopIteration as done:
            return done.value
        try:
            resume, value = work.send, (yield awaited)
        except BaseException as error:
            resume, value = work.throw, error


def _raise_in(thread: int, error: type[BaseException] | None) -> None:
    exception = None if error is None else ctypes.py_object(error)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), exception)


def _die(error: BaseException) -> None:
    """Without one of its threads or holders, the child would leave jobs unanswered for good."""
    traceback.print_exception(error)
    os._exit(1)


def _spawn(work: Callable[[], object], name: str) -> None:
    def guarded() -> None:
        try:
            work()
        except BaseException as error:
            _die(error)

    threading.Thread(target=guarded, name=name, daemon=True).start()


def _drop_broken_django_connections() -> None:
    # Django does this between requests. Without it, one lost connection fails every later job.
    if (db := sys.modules.get("django.db")) is not None:
        with suppress(Exception):
            db.close_old_connections()
