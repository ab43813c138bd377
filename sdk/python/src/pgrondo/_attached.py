"""Jobs in the application's process: it starts `pgrondo run --attach`, and is its only child."""

import asyncio
import inspect
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from time import monotonic, sleep
from typing import Any, Self

from . import _binary
from ._channel import Channel
from ._child import Child
from ._served import Served
from ._threads import is_main_thread, spawn

_RESTART_AFTER = 1.0
# How long a stop waits for jobs that have outlasted both the grace and their interrupt.
_LAST_WAIT = 1.0
_RETIRE = b'{"type":"retire"}\n'

_log = logging.getLogger("pgrondo")


class _Binary:
    """One life of the program, which has accepted its flags once this is made."""

    def __init__(self, flags: Sequence[str], env: dict[str, str]) -> None:
        command = [_binary.find(), "run"]
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [*command, f"--attach={theirs.fileno()}", *flags],
                env=os.environ | env,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                # Ctrl-C is for the application, which then asks the program to stop.
                start_new_session=True,
            )
        self.channel = Channel(ours, on_broken=lambda: None)
        self.batches: Iterator[list[dict[str, Any]]] = self.channel.batches()
        if not (first := next(self.batches, None)):
            raise RuntimeError(f"pgrondo could not start (status {self.close()}): see its output")
        self.slots: int = first[0]["jobs_per_child"]

    def close(self) -> int:
        """Only once no job's code runs: the program then releases the jobs, and exits."""
        self.channel.close()
        return self.process.wait()


class Worker:
    """Runs an app's jobs in this process for the length of a `with` or an `async with`."""

    def __init__(self, app: Served, flags: Sequence[str], env: dict[str, str]) -> None:
        self._app, self._flags = app, flags
        self._env = {"PGRONDO_SCHEMA": app.schema, **env}
        self._is_used = False
        self._is_retiring = False
        self._is_stuck = False
        self._status = 0
        self._ended = threading.Event()

    def __enter__(self) -> Self:
        self._make_child(None).call_hooks(self._app._on_start)
        self._child.prepare()
        try:
            self._start()
        except BaseException:
            self._child.call_hooks(self._app._on_stop[::-1])
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._retire()
        self._ended.wait()
        self._child.call_hooks(self._app._on_stop[::-1])

    async def __aenter__(self) -> Self:
        self._make_child(asyncio.get_running_loop())
        await _await_hooks(self._app._on_start)
        self._child.prepare()
        try:
            await asyncio.to_thread(self._start)
        except BaseException:
            # If this was cancelled, the thread goes on, and must find that it is not wanted.
            self._retire()
            await _await_hooks(self._app._on_stop[::-1])
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._retire()
        await asyncio.to_thread(self._ended.wait)
        await _await_hooks(self._app._on_stop[::-1])

    def _make_child(self, loop: asyncio.AbstractEventLoop | None) -> Child:
        if self._is_used:
            raise RuntimeError("a worker runs once: call app.work() again")
        self._is_used, self._child = True, Child(self._app, loop)
        self._channel: Channel | None = None
        return self._child

    def _start(self) -> None:
        binary = _Binary(self._flags, self._env)
        spawn(lambda: self._keep(binary), "pgrondo-reader")

    def _retire(self) -> None:
        """Safe in a signal handler."""
        self._is_retiring = True
        if (channel := self._channel) is not None:
            channel.post(_RETIRE)

    def _keep(self, binary: _Binary | None) -> None:
        while binary is not None:
            self._attend(binary)
            if self._is_retiring or "--until-empty" in self._flags:
                break
            _log.error("pgrondo ended with status %d, and is started again", self._status)
            binary = self._start_again()
        self._child.dismiss_threads()
        self._ended.set()

    def _attend(self, binary: _Binary) -> None:
        child = self._child
        child.greet(binary.channel, binary.slots, is_new=True)
        # In this order on both sides, so that either this or `_retire` writes the frame.
        self._channel = binary.channel
        if self._is_retiring:
            binary.channel.post(_RETIRE)
        for frames in binary.batches:
            child.take(frames)
        self._channel = None
        child.abandon()
        give_up_at = monotonic() + _LAST_WAIT
        while child.is_busy():
            if self._is_retiring and not self._is_stuck and monotonic() > give_up_at:
                _log.error("jobs %s ignored their interrupt, and still run", list(child.held))
                self._is_stuck = True
                self._ended.set()
            sleep(0.01)
        self._status = binary.close()

    def _start_again(self) -> _Binary | None:
        while True:
            sleep(_RESTART_AFTER)
            if self._is_retiring:
                return None
            # The program may be missing for a moment, in the middle of an upgrade.
            try:
                return _Binary(self._flags, self._env)
            except (OSError, RuntimeError) as error:
                _log.error("%s", error)

    def _serve(self) -> None:
        """Work until SIGINT or SIGTERM, with sync jobs on this thread, where a debugger works."""
        child = self._make_child(None)
        work = child.lend_thread()
        child.call_hooks(self._app._on_start)
        child.prepare()
        signals = (signal.SIGINT, signal.SIGTERM) if is_main_thread() else ()
        before = {number: signal.signal(number, self._on_signal) for number in signals}
        try:
            try:
                self._start()
            except (OSError, RuntimeError) as error:
                raise SystemExit(str(error)) from None
            spawn(self._exit_if_stuck, "pgrondo-exit")
            work()
            self._ended.wait()
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
            child.call_hooks(self._app._on_stop[::-1])
        if self._status != 0:
            raise SystemExit(1)

    def _on_signal(self, number: int, _frame: object) -> None:
        if self._is_retiring and number == signal.SIGINT:
            _exit_now(128 + number)
        self._retire()

    def _exit_if_stuck(self) -> None:
        self._ended.wait()
        if self._is_stuck:
            _exit_now(1)


def _exit_now(status: int) -> None:
    with suppress(Exception):
        sys.stdout.flush()
    os._exit(status)


async def _await_hooks(hooks: Sequence[Any]) -> None:
    for hook in hooks:
        if inspect.iscoroutine(done := hook()):
            await done
