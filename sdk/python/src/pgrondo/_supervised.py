"""A process that `pgrondo run` started, to be a child or the parent that forks them."""

import io
import os
import signal
import socket
import sys
from typing import NamedTuple, Self

from . import _logs, _preload
from ._channel import Channel
from ._child import Child
from ._served import Served
from ._threads import is_main_thread, spawn


class Launch(NamedTuple):
    """What the supervisor said in the environment."""

    path: str | None
    slot: str | None
    descriptor: str | None
    preload: str | None

    @classmethod
    def take(cls) -> Self:
        # Popped, so that a subprocess does not take itself for a child of the supervisor.
        names = ("PGRONDO_SOCKET", "PGRONDO_SLOT", "PGRONDO_FD", "PGRONDO_PRELOAD")
        return cls(*(os.environ.pop(name, None) for name in names))

    def connect(self) -> tuple[socket.socket, dict[str, object]]:
        """The socket, and what the hello must add on it."""
        if self.path is not None:
            connected = socket.socket(socket.AF_UNIX)
            try:
                connected.connect(self.path)
            except OSError as error:
                connected.close()
                # A launcher that changes the user or hides the folder may still pass it on.
                if self.descriptor is None:
                    raise SystemExit(f"cannot reach pgrondo at {self.path}: {error}") from None
            else:
                return connected, {"slot": self.slot, "pid": os.getpid()}
        assert self.descriptor is not None
        return socket.socket(fileno=int(self.descriptor)), {}


def serve(app: Served, launch: Launch, *, capture_logs: bool) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    if launch.preload:
        launch = Launch(launch.path, _preload.fork_children(*launch.connect()), None, None)
    child = Child(app)
    work = child.lend_thread()
    child.call_hooks(app._on_start)
    child.prepare()
    connected, names = launch.connect()
    # Once the supervisor is gone, so are the leases: no job may run on.
    channel = Channel(connected, on_broken=lambda: os._exit(1))
    slots = max(1, int(os.environ.get("PGRONDO_JOBS_PER_CHILD", "1")))
    child.greet(channel, slots, is_new=launch.path is not None, **names)
    if launch.path is not None:
        _retire_on_sigterm(channel)
    if capture_logs:
        _logs.capture(channel)

    def read() -> None:
        for frames in channel.batches():
            child.take(frames)
        if child.held:
            os._exit(1)
        _logs.release()
        channel.end()
        child.dismiss_threads()

    spawn(read, "pgrondo-reader")
    work()
    child.call_hooks(app._on_stop[::-1])


def _retire_on_sigterm(channel: Channel) -> None:
    """A service manager signals every process at once. The supervisor decides when jobs end."""
    if not is_main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        return
    ours = os.getpid()

    def retire(*_: object) -> None:
        if os.getpid() == ours:
            channel.post(b'{"type":"retire"}\n')
        else:
            # A task's own fork, such as a worker of `multiprocessing`, must still die of it.
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)

    signal.signal(signal.SIGTERM, retire)
