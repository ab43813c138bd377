"""A driver's process, and the requests that it answers. bench/README.md lists them."""

import json
import select
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Any

from . import systems
from .builds import Build

PATIENCE = 180


class RunFailed(Exception):
    pass


@dataclass(frozen=True)
class Setup:
    """rust/protocol/src/lib.rs says what each field means."""

    system: str
    shape: str = "plain"
    slots: int = 256
    default_slots: bool = False
    queues: int = 1
    nap_ms: int = 0
    failing: bool = False
    notify: bool = False
    poll_ms: int = 50
    timed: bool = False
    singles: bool = False


def tail(log: IO[bytes]) -> str:
    log.seek(0)
    return log.read()[-1500:].decode(errors="replace").strip()


def megabytes(pid: int, *, peak: bool) -> float:
    """Resident memory."""
    status = Path(f"/proc/{pid}/status")
    if not status.exists():
        raise RunFailed("memory is read from /proc, which only Linux has")
    return int(status.read_text().split("VmHWM:" if peak else "VmRSS:")[1].split()[0]) * 1024 / 1e6


@dataclass
class Driver:
    process: subprocess.Popen[bytes]
    log: IO[bytes]

    def send(self, request: str, **fields: object) -> None:
        assert self.process.stdin
        # If the driver has ended, `answer` says why.
        with suppress(BrokenPipeError):
            self.process.stdin.write(json.dumps({"do": request, **fields}).encode() + b"\n")
            self.process.stdin.flush()

    def answer(self) -> Any:
        assert self.process.stdout
        if not select.select([self.process.stdout], [], [], PATIENCE)[0]:
            raise RunFailed(f"the driver was silent for {PATIENCE} s: {tail(self.log)}")
        if not (line := self.process.stdout.readline()):
            raise RunFailed(f"the driver ended: {tail(self.log)}")
        return json.loads(line)

    def ask(self, request: str, **fields: object) -> Any:
        self.send(request, **fields)
        return self.answer()

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()


@contextmanager
def start_driver(build: Build, setup: Setup, url: str, *, worker: bool) -> Iterator[Driver]:
    """Returns once the process has loaded its code, and before it connects."""
    argument = json.dumps(asdict(setup) | {"url": url, "worker": worker})
    with tempfile.TemporaryFile("a+b") as log:
        process = subprocess.Popen(
            [*systems.command(setup.system, build), argument],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=systems.environment(build),
        )
        driver = Driver(process, log)
        try:
            driver.answer()
            yield driver
        finally:
            driver.stop()
