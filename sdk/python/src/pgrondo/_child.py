"""Runs the jobs that a supervisor sends, however this process came to be its child.

One thread reads frames, so that a stop or a recall is served however busy the tasks are. Jobs
queue for `concurrency` slots. A sync job's slot is held by a thread, which writes each outcome and
takes the next job itself, so a stream of jobs costs no hand-over between threads. An async job has
an asyncio task of its own, which starts the next job's as it ends.
"""

import asyncio
import contextvars
import inspect
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from time import CLOCK_MONOTONIC, clock_gettime
from typing import Any

from . import _tracing
from ._attempt import Run, line
from ._channel import Channel
from ._crossing import new_loop
from ._perform import perform, perform_async
from ._served import Served
from ._threads import Interrupter, die, interrupter, spawn
from ._values import seconds

_NAME = "pgrondo-job"

Inbox = queue.SimpleQueue[Run | None]


class Child:
    channel: Channel

    def __init__(self, app: Served, loop: asyncio.AbstractEventLoop | None = None) -> None:
        self.app = app
        self.lock = threading.Lock()
        self.slots = self.free = 0
        self.held: dict[int, Run] = {}
        """By job id. Each job of a chunk leads to the one run that stands for them all."""
        self.waiting: deque[Run] = deque()
        self.unanswered: dict[Run, None] = {}
        """In the order of arrival, until the outcome is written. Kept only to announce starts."""
        self.announces_starts = False
        self.main: Inbox | None = None
        self.idle: deque[Inbox] = deque()
        self._loop, self._making_loop = loop, threading.Lock()
        self._async_jobs: dict[Run, asyncio.Task[None]] = {}

    def loop(self) -> asyncio.AbstractEventLoop:
        if self._loop is None:
            with self._making_loop:
                self._loop = self._loop or new_loop()
        return self._loop

    def call_hooks(self, hooks: Iterable[Callable[[], object]]) -> None:
        for hook in hooks:
            if inspect.iscoroutine(done := hook()):
                asyncio.run_coroutine_threadsafe(done, self.loop()).result()

    def prepare(self) -> None:
        """Call it after the start hooks, on their thread."""
        _tracing.load()
        # Each job gets a copy, so that the context variables that it sets end with it.
        self.variables = contextvars.copy_context()

    def lend_thread(self) -> Callable[[], None]:
        """Offer the calling thread to sync jobs, first of all. It serves in what this returns."""
        self.main = queue.SimpleQueue()
        self.idle.append(self.main)
        return partial(self._work, self.main, interrupter(owns_signals=True))

    def dismiss_threads(self) -> None:
        with self.lock:
            for inbox in {*self.idle, *filter(None, [self.main])}:
                inbox.put(None)

    def greet(self, channel: Channel, slots: int, *, is_new: bool, **more: object) -> None:
        """`is_new` says that the supervisor is later than the protocol's first release."""
        self.channel, self.slots, self.free = channel, slots, slots
        self.announces_starts = is_new and slots > 1
        hello = {
            "type": "hello",
            "protocol": 1,
            "kinds": list(self.app._tasks),
            "concurrency": slots,
            "ahead": True,
            "clock": int(clock_gettime(CLOCK_MONOTONIC) * 1000),
            "steps": True,
            "aliases": True,
            **more,
            **self.app._declaration(),
        }
        if self.announces_starts:
            hello["starts"] = True
        chunks = {
            kind: {"size": policy.chunk, "wait": seconds(policy.chunk_wait or 0)}
            for kind, task in self.app._tasks.items()
            if (policy := task._policy).chunk is not None
        }
        channel.send(line(hello | {"chunks": chunks} if chunks else hello))

    def take(self, frames: list[dict[str, Any]]) -> None:
        for frame in frames:
            if frame["type"] == "job":
                if (run := self._run_for(frame)) is not None:
                    self.held[run.frame_id] = run
                    self._line_up(run)
            else:
                self._control(frame)
        with self.lock:
            self._fill_slots()

    def abandon(self) -> None:
        """The supervisor has gone, and with it the leases: no job may start or run on."""
        with self.lock:
            for run in self.waiting:
                self._forget(run)
            self.waiting.clear()
            self.unanswered.clear()
        for run in list(self.held.values()):
            for each in [*(run.members or ()), run]:
                each.stop("lost")
        self.channel.end()

    def is_busy(self) -> bool:
        return self.free < self.slots

    def _run_for(self, frame: dict[str, Any]) -> Run | None:
        if "kind" not in frame:
            self.channel.send(line({"type": "failed", "id": frame["id"], "error": frame["error"]}))
        elif (task := self.app._tasks.get(frame["kind"])) is None:
            self.channel.send(line({"type": "unknown_kind", "id": frame["id"]}))
        else:
            run = Run(frame, task)
            run.link, run.loop, run.is_request = self.channel, self.loop, True
            return run
        return None

    def _line_up(self, run: Run) -> None:
        if self.announces_starts:
            with self.lock:
                self.unanswered[run] = None
        self.waiting.append(run)

    def _forget(self, run: Run) -> None:
        if run.members is None:
            del self.held[run.frame_id]
        else:
            for member in run.members:
                del self.held[member.frame_id]

    def _control(self, frame: dict[str, Any]) -> None:
        if frame["type"] == "reply":
            self.channel.deliver(frame)
        elif frame["type"] == "chunk":
            members = [run for job in frame["jobs"] if (run := self._run_for(job)) is not None]
            if members and (chunk := self._run_for(members[0].frame)) is not None:
                chunk.members = members
                self.held.update({member.frame_id: chunk for member in members})
                self._line_up(chunk)
        elif frame["type"] == "stop" and (run := self.held.get(frame["id"])) is not None:
            self._stop(run, frame["id"], frame["reason"])
        elif frame["type"] == "recall":
            with self.lock:
                # The supervisor counts a job as started once there is a slot for it.
                self._fill_slots()
                recalled = list(self.waiting)
                self.waiting.clear()
            for run in recalled:
                self._forget(run)
            self.channel.send(b"".join(map(_released, recalled)))
            with self.lock:
                for run in recalled:
                    self.unanswered.pop(run, None)

    def _stop(self, run: Run, id: int, reason: str) -> None:
        with self.lock:
            if run in self.waiting:
                del self.held[id]
                if run.members is not None:
                    run.members = [member for member in run.members if member.frame_id != id]
                if not run.members:
                    self.waiting.remove(run)
                    self.unanswered.pop(run, None)
                else:
                    run.frame, run.frame_id = run.members[0].frame, run.members[0].frame_id
                # Under the lock, or the next job could start while the supervisor still counts it
                # as waiting behind this one, and be taken back.
                self.channel.send(line({"type": "stopped", "id": id}))
                return
        for member in run.members or ():
            if member.frame_id == id:
                member.stop(reason)
        # One job's cancel is no reason to spoil the work on the others.
        if run.members is None or reason != "cancel" or all(m.stop_reason for m in run.members):
            run.stop(reason)

    def _fill_slots(self) -> None:
        while self.free and self.waiting:
            self.free -= 1
            self._hand_over(self.waiting.popleft())

    def _hand_over(self, run: Run) -> None:
        """Give a job, and the slot that it has, to a thread or to the loop. Needs the lock."""
        if run.task._is_async:
            self.loop().call_soon_threadsafe(self._start_async, run)
        elif self.idle:
            self.idle.pop().put(run)
        else:
            inbox: Inbox = queue.SimpleQueue()
            inbox.put(run)
            spawn(lambda: self._work(inbox, interrupter()), "pgrondo-task")

    def _finish(self, run: Run, outcome: bytes, inbox: Inbox | None) -> Run | None:
        """Report a job, and return the next one if the caller can start it."""
        self._forget(run)
        self.channel.send(outcome)
        with self.lock:
            if self.announces_starts:
                self.unanswered.pop(run, None)
            if not self.waiting:
                self.free += 1
            elif self.waiting[0].task._is_async is (inbox is None):
                return self.waiting.popleft()
            else:
                self._hand_over(self.waiting.popleft())
            if inbox is not None:
                (self.idle.append if inbox is self.main else self.idle.appendleft)(inbox)
        return None

    def _too_late(self, run: Run) -> bytes | None:
        """The outcome of a job that the supervisor may have taken back. Ask just before its code
        would run, which is after the outcome that freed its slot was written."""
        start_by = run.frame.get("start_by")
        if start_by is None:
            return None
        if self.announces_starts:
            with self.lock:
                is_oldest = next(iter(self.unanswered), run) is run
            if not is_oldest:
                self.channel.send(b'{"type":"started","id":%d}\n' % run.frame_id)
        return None if clock_gettime(CLOCK_MONOTONIC) * 1000 < start_by else _released(run)

    def _work(self, inbox: Inbox, here: Interrupter) -> None:
        while (run := inbox.get()) is not None:
            while run is not None:
                outcome = self._too_late(run) or self.variables.copy().run(perform, run, here)
                run = self._finish(run, outcome, inbox)

    def _start_async(self, run: Run) -> None:
        # The loop keeps only a weak reference to a task. Its factory is passed over, since one
        # that starts tasks eagerly would nest each job inside the one before.
        work, variables = self._work_async(run), self.variables.copy()
        self._async_jobs[run] = asyncio.Task(work, loop=self._loop, name=_NAME, context=variables)

    async def _work_async(self, run: Run) -> None:
        try:
            following = self._finish(run, self._too_late(run) or await perform_async(run), None)
            del self._async_jobs[run]
            if following is not None:
                self._start_async(following)
        except Exception as error:
            die(error)


def _released(run: Run) -> bytes:
    runs = run.members or [run]
    return b"".join(b'{"type":"released","id":%d}\n' % one.frame_id for one in runs)
