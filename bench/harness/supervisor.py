"""A `pgrondo run` on a trial's database."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from . import systems
from .driver import RunFailed, tail
from .trial import STALL, Trial


@dataclass
class Supervisor:
    trial: Trial
    process: subprocess.Popen[bytes]
    folder: Path
    log: IO[bytes]

    def check_alive(self) -> None:
        if self.process.poll() is not None:
            raise RunFailed(f"the supervisor ended: {tail(self.log)}")

    def completed(self) -> int:
        self.check_alive()
        return int(self.trial.producer.ask("counts")["completed"])

    def stop(self) -> list[dict[str, Any]]:
        """Returns what each child ran."""
        self.process.terminate()
        self.process.wait(STALL)
        return [json.loads(file.read_text()) for file in self.folder.glob("*.json")]

    def finish(self) -> list[dict[str, Any]]:
        """Stops, and checks that every job ran once."""
        children = self.stop()
        self.trial.check_handlers(children)
        self.trial.check_database(self.trial.producer.ask("counts"))
        return children

    def abandon(self) -> None:
        """Stops with a backlog left, so only the jobs that did run can be checked."""
        ran = sum(child["count"] for child in self.stop())
        if (completed := self.trial.producer.ask("counts")["completed"]) != ran:
            raise RunFailed(f"{ran:,} jobs ran, but the database counts {completed:,}")


def children(count: int) -> list[str]:
    return ["--min-children", str(count), "--max-children", str(count)]


@contextmanager
def supervise(
    trial: Trial, system: str, *flags: str, nap: float = 0, url: str | None = None
) -> Iterator[Supervisor]:
    settings = {"DATABASE_URL": url or trial.database.url, "BENCH_NAP_SECONDS": str(nap)}
    if system == systems.BINARY:
        pool: list[str | Path] = ["--exec", "--", "true"]
    else:
        pool = ["--", *systems.command(system, trial.build)]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("a+b") as log:
        process = subprocess.Popen(
            [trial.build.binary, "run", *flags, *pool],
            cwd=folder,
            env=systems.environment(trial.build) | settings,
            stdout=log,
            stderr=log,
        )
        try:
            yield Supervisor(trial, process, Path(folder), log)
        finally:
            process.kill()
            process.wait()
