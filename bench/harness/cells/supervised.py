"""Python and Node tasks under `pgrondo run`."""

import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from .. import systems
from ..cell import Bench, Run
from ..driver import RunFailed, Setup, peak_megabytes, tail
from ..trial import STALL, Trial, open_trial, wait_for
from .drain import MOST_JOBS

CHILDREN = 100
STARTED_CHILDREN = """SELECT count(*) FROM pgrondo.workers,
    jsonb_path_query(info, '$.pools[*].children[*] ? (@.state == "busy" || @.state == "idle")')"""


@dataclass
class Supervisor:
    trial: Trial
    process: subprocess.Popen[bytes]
    folder: Path
    log: IO[bytes]

    def completed(self) -> int:
        if self.process.poll() is not None:
            raise RunFailed(f"the supervisor ended: {tail(self.log)}")
        return int(self.trial.producer.ask("counts")["completed"])

    def stop(self) -> list[dict[str, Any]]:
        """Returns what each child ran."""
        self.process.terminate()
        self.process.wait(STALL)
        return [json.loads(file.read_text()) for file in self.folder.glob("*.json")]


@contextmanager
def supervise(trial: Trial, system: str, *flags: str, nap: float = 0) -> Iterator[Supervisor]:
    settings = {"DATABASE_URL": trial.database.url, "BENCH_NAP_SECONDS": str(nap)}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("a+b") as log:
        process = subprocess.Popen(
            [systems.pgrondo_binary(), "run", *flags, "--", *systems.command(system)],
            cwd=folder,
            env=systems.environment() | settings,
            stdout=log,
            stderr=log,
        )
        try:
            yield Supervisor(trial, process, Path(folder), log)
        finally:
            process.kill()
            process.wait()


def drain(system: str, bench: Bench) -> Run:
    with open_trial(bench.server, Setup("pgrondo")) as trial:
        trial.load(bench.jobs(MOST_JOBS))
        with supervise(trial, system) as supervisor:
            done = wait_for(trial.sent, supervisor.completed, shortest_pause=0.01)
            done_by_the_calendar = time.time() - (time.monotonic() - done)
            children = supervisor.stop()
        trial.check_handlers(children)
        trial.check_database(trial.producer.ask("counts"))
        # As for the peers, the clock starts once the first interpreter has loaded its code.
        seconds = done_by_the_calendar - min(child["began"] for child in children)
        return Run({"per_s": trial.sent / seconds, "jobs": trial.sent})


def memory(bench: Bench) -> Run:
    """The supervisor's own peak, once each child has run a hundred jobs on average."""
    children = max(round(CHILDREN * min(bench.scale, 1)), 2)
    size = ["--min-children", str(children), "--max-children", str(children)]
    with open_trial(bench.server, Setup("pgrondo")) as trial:
        trial.load(bench.jobs(500_000))
        with supervise(trial, "pgrondo-python", *size, nap=0.02) as supervisor:
            wait_for(min(100 * children, trial.sent), supervisor.completed, shortest_pause=0.1)
            wait_for(children, lambda: trial.database.run(STARTED_CHILDREN)[0][0], 0.5)
            peak = peak_megabytes(supervisor.process.pid)
            ran = sum(child["count"] for child in supervisor.stop())
        # The backlog is too deep to finish, so only the jobs that did run can be checked.
        if (completed := trial.producer.ask("counts")["completed"]) != ran:
            raise RunFailed(f"{ran:,} jobs ran, but the database counts {completed:,}")
        return Run({"peak_mb": peak, "children": children, "jobs": trial.sent})
