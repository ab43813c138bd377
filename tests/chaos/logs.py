"""Troubles with the log of a worker. Each restarts the worker with a log that it then spoils."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

from kit.proxy import spawn

from .canary import Canary
from .disks import Disk, write_until_full
from .fleet import Worker

# The kind `loud` prints such lines too.
FILLER = b"x" * 4095 + b"\n"


def restart(worker: Worker, log: Path, canary: Canary) -> None:
    worker.stop(signal.SIGTERM)
    worker.start(log)
    canary.probe([worker], "after a restart")


@contextlib.contextmanager
def stalled_log(worker: Worker, canary: Canary) -> Iterator[None]:
    """Its output is a full pipe that nobody reads."""
    pipe = worker.fleet.folder / "pipe"
    os.mkfifo(pipe)
    unread = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    try:
        restart(worker, pipe, canary)
        write_until_full(pipe, FILLER)
        yield
    finally:
        pipe.unlink()
        os.set_blocking(unread, True)
        with worker.log.open("a") as log:
            copy = ["grep", "--text", "--line-buffered", "-v", "x" * 100]
            spawn(subprocess.Popen(copy, stdin=unread, stdout=log, start_new_session=True).wait)
        os.close(unread)


@contextlib.contextmanager
def log_on_full_disk(worker: Worker, canary: Canary, disk: Disk) -> Iterator[Path]:
    """Its output is a file that cannot grow. Yields that file."""
    log = disk.path / f"after-{worker.name}.log"
    restart(worker, log, canary)
    with disk.full():
        # The file's last page has room of its own.
        write_until_full(log, b"\n" * 64)
        yield log


def noisy_kinds(worker: Worker) -> list[str]:
    """A failure and a timeout make the worker log, and `loud` prints more than it holds back."""
    return ["flaky", "slow"] + ["loud"] * worker.logs_its_children


class Tail:
    """What is added to a log from now on."""

    def __init__(self, path: Path) -> None:
        self.path, self.start = path, path.stat().st_size

    def has(self, text: str) -> bool:
        with self.path.open("rb") as log:
            log.seek(self.start)
            return text.encode() in log.read()
