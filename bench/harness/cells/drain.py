"""Loads a backlog, starts the workers, and stops the clock when the database shows all done."""

import sys

from ..cell import Bench, Run
from ..driver import Setup, megabytes
from ..trial import open_trial

MOST_JOBS = 200_000
SECONDS = 3
# Rough rates of the peers on two cores, in jobs a second, which only size their backlogs: of plain
# jobs with many slots, of plain jobs with 16, and of everyday jobs.
ROUGH_RATES = {
    "awa": (7_000, 1_000, 4_000),
    "bullmq": (1_000, 1_000, 1_000),
    "dbos": (0, 0, 300),
    "graphile-worker": (21_000, 20_000, 20_000),
    "pgmq": (35_000, 13_000, 30_000),
    "pg-boss": (15_000, 3_000, 10_000),
    "pgqueuer": (7_500, 2_500, 6_000),
}


def jobs_for(bench: Bench, setup: Setup, seconds: float) -> int:
    if setup.system == "pgrondo":
        return bench.jobs(MOST_JOBS)
    many_slots, few_slots, everyday = ROUGH_RATES[setup.system]
    rate = everyday if setup.shape == "everyday" else many_slots if setup.slots > 16 else few_slots
    return bench.jobs(rate * seconds)


def measure(bench: Bench, setup: Setup, jobs: int, processes: int, *, singly: bool = False) -> Run:
    with open_trial(bench, setup) as trial:
        (trial.load_singly if singly else trial.load)(jobs)
        workers = [trial.add_worker() for _ in range(processes)]
        began = trial.start_workers()
        figures = {"per_s": jobs / (trial.finish() - began), "jobs": jobs}
        if sys.platform == "linux":
            figures["peak_mb"] = max(megabytes(each.process.pid, peak=True) for each in workers)
        return Run(figures)


def sized(setup: Setup, bench: Bench) -> Run:
    return measure(bench, setup, jobs_for(bench, setup, SECONDS), 1)


def fixed(setup: Setup, jobs: int, processes: int, bench: Bench) -> Run:
    return measure(bench, setup, bench.jobs(jobs), processes)


def of_singles(shape: str, jobs: int, bench: Bench) -> Run:
    setup = Setup("pgrondo", shape, default_slots=True)
    return measure(bench, setup, bench.jobs(jobs), 1, singly=True)
