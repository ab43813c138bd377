"""One run of one system: a fresh database, a producer, workers, and the proof that all jobs ran."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from .database import Database, Server
from .driver import Driver, RunFailed, Setup, start_driver

STALL = 60


def wait_for(goal: int, progress: Callable[[], int], shortest_pause: float = 0.002) -> float:
    """Returns when the look that saw `goal` began, since a statement sees that moment's state.

    Looking costs CPU, so it is rare until the end is near.
    """
    seen, seen_at = progress(), time.monotonic()
    asked, pause = seen_at, shortest_pause
    while seen < goal:
        time.sleep(pause)
        asked = time.monotonic()
        if (count := progress()) > seen:
            remaining = (goal - count) * (asked - seen_at) / (count - seen)
            pause = min(max(remaining / 4, shortest_pause), 0.1)
            seen, seen_at = count, asked
        elif asked - seen_at > STALL:
            raise RunFailed(f"stalled at {seen:,} of {goal:,} jobs")
    return asked


class Trial:
    def __init__(self, setup: Setup, database: Database, stack: ExitStack) -> None:
        self.setup, self.database, self.stack = setup, database, stack
        self.producer = stack.enter_context(start_driver(setup, database.url, worker=False))
        self.workers: list[Driver] = []
        self.sent = 0

    def add_worker(self) -> Driver:
        """Its process is ready, and works once it is asked to."""
        worker = self.stack.enter_context(start_driver(self.setup, self.database.url, worker=True))
        self.workers.append(worker)
        return worker

    def produce(self, request: str, **fields: object) -> float:
        """Returns jobs a second."""
        before, began = self.sent, time.monotonic()
        self.sent = int(self.producer.ask(request, **fields)["sent"])
        return (self.sent - before) / (time.monotonic() - began)

    def analyze(self) -> None:
        """Gives the planner the statistics that it would have on a server in use."""
        self.database.run("ANALYZE")

    def load(self, jobs: int) -> None:
        for done in range(0, jobs, 200_000):
            self.produce("bulk", jobs=min(200_000, jobs - done))
        self.analyze()

    def start_workers(self) -> float:
        began = time.monotonic()
        for worker in self.workers:
            worker.send("work")
        for worker in self.workers:
            worker.answer()
        return began

    def ran(self) -> int:
        return sum(worker.ask("ran")["count"] for worker in self.workers)

    def finish(self) -> float:
        """Checks the run, and returns the moment at which the database showed all jobs done."""
        wait_for(self.sent, self.ran)
        all_ran = asked = time.monotonic()
        while (counts := self.producer.ask("counts"))["live"]:
            if asked - all_ran > STALL:
                raise RunFailed(f"{counts['live']:,} jobs that ran are still live in the database")
            time.sleep(0.002)
            asked = time.monotonic()
        self.check_handlers(worker.ask("ran") for worker in self.workers)
        self.check_database(counts)
        return asked

    def check_handlers(self, reports: Iterable[dict[str, Any]]) -> None:
        """The sum tells a job that ran twice in place of one that never did."""
        count, excess = 0, -(self.sent * (self.sent - 1) // 2)
        for report in reports:
            count += report["count"]
            excess += report["sum"]
        if count != self.sent or excess % 2**32:
            raise RunFailed(f"the {self.sent:,} jobs did not each run once: {count:,} runs")

    def check_database(self, counts: dict[str, int | None]) -> None:
        if counts["live"] or counts["completed"] not in (None, self.sent):
            raise RunFailed(f"{self.sent:,} jobs were sent, but the database shows {counts}")


@contextmanager
def open_trial(server: Server, setup: Setup, connections: int = 1) -> Iterator[Trial]:
    with ExitStack() as stack:
        trial = Trial(setup, stack.enter_context(server.fresh_database()), stack)
        trial.producer.ask("install")
        trial.producer.ask("connect", connections=connections)
        server.checkpoint()
        yield trial
