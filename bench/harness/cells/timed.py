"""Jobs are sent on a schedule, whatever the system does, and each one's start is noted."""

import itertools
import random
import statistics
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ..cell import Bench, Run
from ..driver import RunFailed, Setup
from ..trial import Trial, open_trial
from .enqueue import CONNECTIONS

FIXED_RATE = 2_000
BURST, BURST_RATE, CALM_RATE = 5_000, 20_000, 250
# A job that starts within this many seconds shows that a backlog is gone.
PROMPT = 0.1
MANY_QUEUES = 10_000


@dataclass
class Times:
    """A job's moments, in seconds from the start of its schedule."""

    due: float
    called: float
    started: float


def send(trial: Trial, schedule: Iterable[float], connections: int, grace: float) -> list[Times]:
    """A producer that is behind gives up `grace` after the last job was due.

    A job that it never sent counts as started at that moment, which flatters the system.
    """
    origin, first = time.monotonic() + 0.05, trial.sent
    due = [origin + offset for offset in schedule]
    deadline = due[-1] + grace
    calls = trial.producer.ask("timed", connections=connections, due=due, deadline=deadline)[
        "calls"
    ]
    trial.sent += len(calls)
    trial.finish()
    starts = dict(trial.workers[0].ask("starts")["starts"])
    calls += [deadline] * (len(due) - len(calls))
    return [
        Times(at - origin, call - origin, starts.get(n, deadline) - origin)
        for n, (at, call) in enumerate(zip(due, calls, strict=True), first)
    ]


def evenly(rate: float, start: float, end: float) -> list[float]:
    return [start + n / rate for n in range(round((end - start) * rate))]


@contextmanager
def warm_trial(bench: Bench, setup: Setup, connections: int, rate: int) -> Iterator[Trial]:
    with open_trial(bench, setup, connections) as trial:
        trial.add_worker()
        trial.start_workers()
        # Some workers begin to listen only after their start has returned.
        time.sleep(0.2)
        # PostgreSQL settles on its plans, and Node compiles the path.
        send(trial, evenly(rate, 0, 0.4), connections, grace=0.1)
        yield trial


def pickup(system: str, bench: Bench) -> Run:
    gaps = [random.expovariate(20) for _ in range(max(round(110 * bench.scale), 5))]
    setup = Setup(system, slots=16, notify=True, timed=True)
    with warm_trial(bench, setup, 1, rate=100) as trial:
        jobs = send(trial, itertools.accumulate(gaps), 1, grace=60)
    waits = [(job.started - job.called) * 1000 for job in jobs]
    return Run({"p50_ms": statistics.median(waits)}, waits=waits)


def fixed_load(setup: Setup, bench: Bench) -> Run:
    seconds = bench.seconds(4)
    with warm_trial(bench, setup, CONNECTIONS, FIXED_RATE) as trial:
        jobs = send(trial, evenly(FIXED_RATE, 0, seconds), CONNECTIONS, grace=0.5)
    figures = {
        "offered_per_s": FIXED_RATE,
        "sent_per_s": sum(job.called < seconds + PROMPT for job in jobs) / seconds,
        "per_s": sum(job.started < seconds + PROMPT for job in jobs) / seconds,
    }
    return Run(figures, waits=[(job.started - job.due) * 1000 for job in jobs])


def catch_up(setup: Setup, bench: Bench) -> Run:
    """Caught up is when a job has started promptly again, and so has every job before it."""
    calm, watched = bench.jobs(BURST) / BURST_RATE, bench.seconds(6)
    burst = evenly(BURST_RATE, 0, calm)
    with warm_trial(bench, setup, CONNECTIONS, FIXED_RATE) as trial:
        jobs = send(trial, burst + evenly(CALM_RATE, calm, calm + watched), CONNECTIONS, 2 * PROMPT)
    all_started = itertools.accumulate((job.started for job in jobs), max)
    moments = (
        moment - calm
        for job, moment in zip(jobs, all_started, strict=True)
        if job.due >= calm and job.started - job.due < PROMPT
    )
    return Run({"seconds": min(next(moments, watched), watched), "watched_seconds": watched})


def many_queues(major: int | None, bench: Bench) -> Run:
    version = int(bench.server.value("SELECT current_setting('server_version_num')"))
    if major not in (None, version // 10_000):
        raise RunFailed(f"this cell is for PostgreSQL {major}: name it with --pg-bin")
    setup = Setup("pgrondo", slots=16, queues=bench.jobs(MANY_QUEUES), timed=True)
    with open_trial(bench, setup) as trial:
        trial.producer.ask("timed", connections=1, due=[0], deadline=time.monotonic() + 60)
        trial.sent, worker = 1, trial.add_worker()
        began = trial.start_workers()
        trial.finish()
        [(_, started)] = worker.ask("starts")["starts"]
        jobs = send(trial, evenly(10, 0, bench.seconds(2)), 1, grace=60)
    slowest = max(job.started - job.called for job in jobs)
    figures = {"first_ms": (started - began) * 1000, "slowest_ms": slowest * 1000}
    return Run(figures | {"queues": setup.queues})
