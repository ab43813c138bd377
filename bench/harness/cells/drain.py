"""Loads a backlog, starts the workers, and stops the clock when the database shows all done."""

import sys
import time

from ..cell import Bench, Run
from ..driver import Setup, peak_megabytes
from ..trial import open_trial, wait_for

MOST_JOBS = 200_000
SECONDS = 4


def pilot(bench: Bench, system: str, slots: int) -> float:
    """A rough rate, which only sizes the runs that count."""
    with open_trial(bench.server, Setup(system, slots)) as trial:
        trial.load(bench.jobs(25_000))
        trial.add_worker()
        started = trial.start_workers()
        wait_for(1, trial.ran)
        first, began = trial.ran(), time.monotonic()
        while (ran := trial.ran()) < trial.sent and time.monotonic() < began + bench.seconds(1):
            time.sleep(0.02)
        ended = time.monotonic()
        return max((ran - first) / (ended - began), ran / (ended - started))


def jobs_for(bench: Bench, system: str, slots: int, seconds: float) -> int:
    """As many as the system drains in that time, up to MOST_JOBS."""
    if (system, slots) not in bench.pilots:
        bench.pilots[system, slots] = pilot(bench, system, slots)
    return bench.jobs(min(round(bench.pilots[system, slots] * seconds, -3), MOST_JOBS))


def measure(bench: Bench, setup: Setup, jobs: int, processes: int) -> Run:
    with open_trial(bench.server, setup) as trial:
        trial.load(jobs)
        workers = [trial.add_worker() for _ in range(processes)]
        began = trial.start_workers()
        figures = {"per_s": jobs / (trial.finish() - began), "jobs": jobs}
        if sys.platform == "linux":
            figures["peak_mb"] = max(peak_megabytes(worker.process.pid) for worker in workers)
        return Run(figures)


def sized(setup: Setup, bench: Bench) -> Run:
    return measure(bench, setup, jobs_for(bench, setup.system, setup.slots, SECONDS), 1)


def fixed(setup: Setup, jobs: int, processes: int, bench: Bench) -> Run:
    return measure(bench, setup, bench.jobs(jobs), processes)
