"""How fast jobs go in, and how much WAL each writes in its whole life."""

from ..cell import Bench, Run
from ..driver import RunFailed, Setup
from ..trial import Trial, open_trial
from .drain import MOST_JOBS, jobs_for

CONNECTIONS = 16
WARM_UP = 0.4


def finish(trial: Trial) -> None:
    if trial.workers:
        trial.finish()
    else:
        trial.check_database(trial.producer.ask("counts"))


def bulk(system: str, bench: Bench) -> Run:
    # The WAL includes the drain's, so a slow worker limits the number of jobs.
    jobs = bench.jobs(MOST_JOBS) if system == "floor" else jobs_for(bench, Setup(system), 2)
    position = bench.server.wal_position
    with open_trial(bench, Setup(system)) as trial:
        # The first call fills the backend's caches.
        trial.produce("bulk", jobs=bench.jobs(1_000))
        warm_up, before = trial.sent, position()
        rate = trial.produce("bulk", jobs=jobs)
        enqueue_wal = position() - before
        trial.analyze()
        before = position()
        if system != "floor":
            trial.add_worker()
            trial.start_workers()
        finish(trial)
        wal = enqueue_wal / jobs + (position() - before) / (warm_up + jobs)
        return Run({"per_s": rate, "wal_bytes": wal, "jobs": jobs})


def singles(system: str, shape: str, bench: Bench) -> Run:
    with open_trial(bench, Setup(system, shape, singles=True), CONNECTIONS) as trial:
        if system != "floor":
            trial.add_worker()
            trial.start_workers()
        # The warm-up fills the backends' caches, and writes the checkpoint's full pages.
        trial.produce("singles", connections=CONNECTIONS, seconds=WARM_UP)
        finish(trial)
        warm_up, before = trial.sent, bench.server.wal_position()
        rate = trial.produce("singles", connections=CONNECTIONS, seconds=bench.seconds(2.5))
        finish(trial)
        jobs = trial.sent - warm_up
        wal = (bench.server.wal_position() - before) / jobs
        return Run({"per_s": rate, "wal_bytes": wal, "jobs": jobs})


def without_worker(system: str, shape: str, bench: Bench) -> Run:
    with open_trial(bench, Setup(system, shape, singles=True), CONNECTIONS) as trial:
        trial.produce("singles", connections=CONNECTIONS, seconds=WARM_UP)
        rate = trial.produce("singles", connections=CONNECTIONS, seconds=bench.seconds(2))
        if sum((counts := trial.producer.ask("counts")).values()) != trial.sent:
            raise RunFailed(f"{trial.sent:,} jobs were sent, but the database shows {counts}")
        return Run({"per_s": rate})
