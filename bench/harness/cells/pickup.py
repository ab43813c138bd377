"""From before the enqueue call to the handler's start, with an idle worker."""

import random
import statistics
import time

from ..cell import Bench, Run
from ..driver import Setup
from ..trial import open_trial

PER_SECOND = 20
SAMPLES = 110
# Enough for PostgreSQL to settle on its plans, and for Node to compile the path.
WARM_UP = 20


def measure(system: str, bench: Bench) -> Run:
    samples = max(round(SAMPLES * bench.scale), 5)
    gaps = [random.expovariate(PER_SECOND) for _ in range(samples)]
    with open_trial(bench.server, Setup(system, slots=16, notify=True)) as trial:
        # One process enqueues and works, so that both times come from one clock.
        worker = trial.add_worker()
        worker.ask("connect", connections=1)
        trial.start_workers()
        # Some workers begin to listen only after their start has returned.
        time.sleep(0.2)
        worker.ask("pickup", gaps=[0.01] * WARM_UP)
        waits = worker.ask("pickup", gaps=gaps)["ms"]
        trial.sent = WARM_UP + samples
        trial.finish()
        return Run({"p50_ms": statistics.median(waits)}, waits=waits)
