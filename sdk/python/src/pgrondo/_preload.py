"""The parent of a pool with `preload`: it has imported the application, and forks each child.

It starts no thread and holds no connection, since a fork would copy neither in working order.
"""

import gc
import json
import os
import select
import signal
import socket
import sys
import threading
from contextlib import suppress
from typing import Any

from . import _frameworks, _tracing
from ._attempt import line

# These libraries start their threads again in a forked process.
_FORK_SAFE_THREADS = ("sentry", "raven", "Otel")


def fork_children(connected: socket.socket, names: dict[str, object]) -> str:
    """Returns only in a forked child, with its slot. The parent exits when its socket ends."""
    can_fork = _prepare()
    connected.sendall(line({"type": "hello", "protocol": 1, **names, "forks": can_fork}))
    asked = _Parent(connected).serve()
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        pipe = os.open(asked[name], os.O_WRONLY)
        os.dup2(pipe, descriptor)
        os.close(pipe)
    os.environ["PGRONDO_JOBS_PER_CHILD"] = str(asked["jobs_per_child"])
    return str(asked["slot"])


def is_clean() -> bool:
    """Whether a fork would have all that this process has. It closes what would open again."""
    return not _frameworks.prepare_to_fork() and not _threads_left_behind()


def _threads_left_behind() -> list[str]:
    others = [each.name for each in threading.enumerate() if each is not threading.current_thread()]
    return [name for name in others if not name.startswith(_FORK_SAFE_THREADS)]


def _prepare() -> bool:
    _tracing.load()
    if still_open := _frameworks.prepare_to_fork():
        _warn(
            f"the import left a {' and a '.join(still_open)} open, which children cannot share, "
            "so each starts on its own. Open it in an @app.on_start hook"
        )
        return False
    if others := _threads_left_behind():
        _warn(
            f"the import started threads, which children will not have: {', '.join(others)}. "
            "Start them in an @app.on_start hook"
        )
    # A collection writes to every object that it visits, which would copy the page in each child.
    gc.freeze()
    return True


def _warn(message: str) -> None:
    print(f"preload: {message}", file=sys.stderr, flush=True)


class _Parent:
    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected
        self._slots: dict[int, str] = {}
        # A child's end must wake the same `select` as a frame does.
        self._woken, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        self._old_waker = signal.set_wakeup_fd(self._waker.fileno(), warn_on_full_buffer=False)
        self._old_handlers = {
            signal.SIGCHLD: signal.signal(signal.SIGCHLD, lambda *_: None),
            signal.SIGTERM: signal.signal(signal.SIGTERM, signal.SIG_IGN),
        }

    def serve(self) -> dict[str, Any]:
        """Returns in each child, with the frame that asked for it."""
        unread = b""
        with suppress(ConnectionError):
            while True:
                ready = select.select([self._socket, self._woken], [], [])[0]
                if self._woken in ready:
                    self._woken.recv(4096)
                    self._reap()
                if self._socket in ready:
                    if not (received := self._socket.recv(1 << 16)):
                        break
                    *lines, unread = (unread + received).split(b"\n")
                    frames: list[dict[str, Any]] = [json.loads(each) for each in lines if each]
                    for frame in frames:
                        if frame["type"] == "fork" and self._fork(frame["slot"]):
                            return frame
        raise SystemExit(0)

    def _fork(self, slot: str) -> bool:
        sys.stdout.flush()
        sys.stderr.flush()
        try:
            pid = os.fork()
        except OSError as error:
            self._socket.sendall(line({"type": "exited", "slot": slot, "error": str(error)}))
            return False
        # Both sides set the group, so that it is there whichever of them runs first.
        with suppress(OSError):
            os.setpgid(pid, pid)
        if pid == 0:
            self._leave()
            return True
        self._slots[pid] = slot
        self._socket.sendall(line({"type": "forked", "slot": slot, "pid": pid}))
        return False

    def _leave(self) -> None:
        signal.set_wakeup_fd(self._old_waker)
        for number, handler in self._old_handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        for each in (self._socket, self._woken, self._waker):
            each.close()

    def _reap(self) -> None:
        # By pid, since the application may wait for subprocesses of its own.
        for pid in list(self._slots):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                code = os.waitstatus_to_exitcode(status)
                how = {"signal": -code} if code < 0 else {"code": code}
                self._socket.sendall(line({"type": "exited", "slot": self._slots.pop(pid), **how}))
