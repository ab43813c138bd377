"""A closed loop: a producer runs beside the worker, and waits while the backlog is full."""

import bisect
import time
from contextlib import nullcontext
from dataclasses import dataclass

from ..cell import Bench, Run
from ..driver import Setup
from ..trial import open_trial
from .enqueue import CONNECTIONS

BACKLOG = 10_000
POINTS = 30


@dataclass
class Progress:
    times: list[float]
    counts: list[int]

    def at(self, moment: float) -> float:
        after = min(max(bisect.bisect(self.times, moment), 1), len(self.times) - 1)
        share = (moment - self.times[after - 1]) / (self.times[after] - self.times[after - 1])
        return self.counts[after - 1] + share * (self.counts[after] - self.counts[after - 1])

    def rate(self, start: float, end: float) -> float:
        return (self.at(end) - self.at(start)) / (end - start)


def flow(bench: Bench, setup: Setup, seconds: float, *, snapshot: bool) -> Progress:
    backlog = bench.jobs(BACKLOG)
    with (
        open_trial(bench, setup, CONNECTIONS if setup.singles else 1) as trial,
        trial.database.old_snapshot() if snapshot else nullcontext(),
    ):
        if not setup.singles:
            trial.load(backlog)
        trial.add_worker()
        began, progress = trial.start_workers(), Progress([0], [0])
        while progress.times[-1] < seconds:
            ran = trial.ran()
            progress.times.append(time.monotonic() - began)
            progress.counts.append(ran)
            room = backlog - (trial.sent - ran)
            if room <= 0:
                time.sleep(0.01)
            elif setup.singles:
                trial.produce("singles", connections=CONNECTIONS, seconds=0.5)
            else:
                trial.produce("bulk", jobs=room + -room % 1_000)
        trial.finish()
        return progress


def over_time(progress: Progress, seconds: float, window: float) -> Run:
    step = seconds / POINTS
    figures = {
        "per_s": progress.rate(0, seconds),
        "first_per_s": progress.rate(0, window),
        "last_per_s": progress.rate(seconds - window, seconds),
        "seconds": seconds,
        "window_seconds": window,
    }
    ends = [step * (point + 1) for point in range(POINTS)]
    return Run(figures, timeline=[(end, progress.rate(end - step, end)) for end in ends])


def steady(system: str, bench: Bench) -> Run:
    warm_up = bench.seconds(0.7)
    end = warm_up + bench.seconds(3)
    progress = flow(bench, Setup(system, nap_ms=1), end, snapshot=False)
    return Run({"per_s": progress.rate(warm_up, end)})


def old_snapshot(system: str, bench: Bench) -> Run:
    seconds = bench.seconds(bench.snapshot_seconds)
    progress = flow(bench, Setup(system), seconds, snapshot=True)
    return over_time(progress, seconds, min(10, seconds / 2))


def long(singles: bool, snapshot: bool, bench: Bench) -> Run:
    seconds = bench.seconds(bench.long_seconds)
    progress = flow(bench, Setup("pgrondo", singles=singles), seconds, snapshot=snapshot)
    return over_time(progress, seconds, min(60, seconds / 2))
