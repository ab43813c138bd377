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
def stalled_log(worker: Worker, canary: Canary) -> Iterator[Path]:
    """Its output is a full pipe that nobody reads. Yields the file that gets it afterwards."""
    pipe = worker.fleet.folder / "pipe"
    os.mkfifo(pipe)
    # Each end waits for the other to be opened, and the reader leaves with the last writer.
    script = f'exec grep --text --line-buffered -v {"x" * 100} <"$0" >>"$1"'
    copy = worker.fleet.folder / f"after-{worker.name}.log"
    reader = subprocess.Popen(["sh", "-c", script, pipe, copy])
    try:
        restart(worker, pipe, canary)
        reader.send_signal(signal.SIGSTOP)
        os.waitpid(reader.pid, os.WUNTRACED)
        write_until_full(pipe, FILLER)
        yield copy
    finally:
        pipe.unlink()
        reader.send_signal(signal.SIGCONT)
        spawn(reader.wait)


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
    """A failure and a timeout make the worker log, and `loud` prints more than it holds back.

    That takes many small jobs: on a busy machine, other faults would keep restarting a large one.
    """
    return ["flaky", "slow"] + ["loud"] * 20 * worker.logs_its_children


class Tail:
    """What is added to a log from now on."""

    def __init__(self, path: Path) -> None:
        self.path, self.start = path, path.stat().st_size

    def has(self, text: str) -> bool:
        with self.path.open("rb") as log:
            log.seek(self.start)
            return text.encode() in log.read()
