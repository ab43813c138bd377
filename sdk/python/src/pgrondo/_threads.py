"""Threads that run jobs, and how a stop reaches the code on one."""

import ctypes
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from ._attempt import STOPPING, Run
from .errors import Cancelled

T = TypeVar("T")

# Ignored by default and hardly used, so it takes no signal away from the application.
_SIGNAL = signal.SIGURG


class Interrupter:
    """Raises `Cancelled` in the thread that made it, when that next runs Python code."""

    def __init__(self) -> None:
        self.thread = threading.get_ident()
        self.run: Run | None = None

    def __call__(self) -> None:
        _raise_in(self.thread, Cancelled)

    def call(self, run: Run, work: Callable[[Run], T]) -> T:
        """Call the application's code, which a stop may interrupt. It never lands after this."""
        try:
            self.run, run.interrupt = run, self
            if run.stop_reason is not None:
                run.interrupt = None
                raise Cancelled(run.stop_reason)
            return work(run)
        finally:
            self.run = run.interrupt = None
            if run.stop_reason is not None:
                self.withdraw()

    def withdraw(self) -> None:
        # Whoever stops the job may have seen it armed a moment ago.
        with STOPPING:
            _raise_in(self.thread, None)

    def _take_stop(self) -> Cancelled | None:
        """For an interrupt that arrives late, and must see whether its job still runs here."""
        run = self.run
        if run is None or run.interrupt is not self or run.stop_reason is None:
            return None
        run.interrupt = None
        return Cancelled(run.stop_reason)


class _BySignal(Interrupter):
    """A signal also ends a blocking call, but Python handles it on the main thread only."""

    def __init__(self) -> None:
        super().__init__()
        signal.signal(_SIGNAL, self._on_signal)

    def __call__(self) -> None:
        signal.pthread_kill(self.thread, _SIGNAL)

    def _on_signal(self, _signal: int, _frame: object) -> None:
        if (stop := self._take_stop()) is not None:
            raise stop

    def withdraw(self) -> None:
        pass


class _InGreenlet(Interrupter):
    """Under gevent's patch a thread is a greenlet, which the hub can throw into where it waits."""

    def __init__(self, gevent: Any) -> None:
        super().__init__()
        self._hub, self._greenlet = gevent.get_hub(), gevent.getcurrent()

    def __call__(self) -> None:
        self._hub.loop.run_callback_threadsafe(self._throw)

    def _throw(self) -> None:
        if (stop := self._take_stop()) is not None:
            self._greenlet.throw(stop)

    def withdraw(self) -> None:
        pass


def interrupter(*, owns_signals: bool = False) -> Interrupter:
    """For the calling thread. Signals are ours only in a process that does nothing but serve."""
    monkey = sys.modules.get("gevent.monkey")
    if monkey is not None and monkey.is_module_patched("threading"):
        return _InGreenlet(sys.modules["gevent"])
    return _BySignal() if owns_signals and is_main_thread() else Interrupter()


def is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextmanager
def shielded(run: Run, *, then_raise: bool) -> Iterator[None]:
    """Keep a stop from landing in this thread. `then_raise` delivers one that came meanwhile."""
    armed = run.interrupt
    if not isinstance(armed, Interrupter) or armed.thread != threading.get_ident():
        yield
        return
    with STOPPING:
        # A stop that was sent before now has landed, or does so before this block ends.
        stopped_before = run.stop_reason is not None
        if not stopped_before:
            run.interrupt = None
    try:
        yield
    finally:
        if not stopped_before:
            with STOPPING:
                missed = run.stop_reason
                armed.run, run.interrupt = run, None if missed else armed
            if missed and then_raise:
                raise Cancelled(missed)


def _raise_in(thread: int, error: type[BaseException] | None) -> None:
    exception = None if error is None else ctypes.py_object(error)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), exception)


def die(error: BaseException) -> None:
    """Without one of its threads, the child would leave jobs unanswered for good."""
    traceback.print_exception(error)
    os._exit(1)


def spawn(work: Callable[[], object], name: str) -> threading.Thread:
    def guarded() -> None:
        try:
            work()
        except BaseException as error:
            die(error)

    thread = threading.Thread(target=guarded, name=name, daemon=True)
    thread.start()
    return thread
