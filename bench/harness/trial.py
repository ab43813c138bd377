"""One run of one system: a fresh database, a producer, workers, and the proof that all jobs ran."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

from .builds import Build
from .cell import Bench
from .database import Database
from .driver import Driver, RunFailed, Setup, start_driver

STALL = 60

FILLER = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789abcd"
ARGS = f"jsonb_build_object('n', n, 'filler', '{FILLER}')"
EVERYDAY = """jsonb_build_object('max_attempts', 5, 'timeout', 30, 'priority', 2,
    'meta', jsonb_build_object('traceparent', '00-' || md5(n::text) || '-00f067aa0ba902b7-01'))"""
# The kind and the options of each shape.
SINGLY = {"plain": ("noop", "'{}'"), "everyday": ("everyday", EVERYDAY), "steps": ("steps", "'{}'")}
IS_EVERYDAY = """SELECT max_attempts = 5 AND priority = 2 AND options ? 'timeout'
    AND meta ? 'traceparent' AND result -> 'ok' = args -> 'n' FROM pgrondo.jobs LIMIT 1"""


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
    def __init__(self, build: Build, setup: Setup, database: Database, stack: ExitStack) -> None:
        self.build, self.setup, self.database, self.stack = build, setup, database, stack
        self.producer = self.start_driver(worker=False)
        self.workers: list[Driver] = []
        self.sent = 0

    def start_driver(self, *, worker: bool) -> Driver:
        driver = start_driver(self.build, self.setup, self.database.url, worker=worker)
        return self.stack.enter_context(driver)

    def add_worker(self) -> Driver:
        """Its process is ready, and works once it is asked to."""
        worker = self.start_driver(worker=True)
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

    def load_singly(self, jobs: int) -> None:
        """Leaves pgrondo's jobs as single enqueues do, with a ticket each, in fewer commits."""
        kind, options = SINGLY[self.setup.shape]
        calls = [
            f"""SELECT count(pgrondo.enqueue('{kind}', {ARGS}, 'default', {options}))
                FROM generate_series({first}, {min(first + 2_000, jobs) - 1}) n"""
            for first in range(0, jobs, 2_000)
        ]
        with ThreadPoolExecutor(2) as threads:
            self.sent += sum(rows[0][0] for rows in threads.map(self.database.run, calls))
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
        is_everyday = (self.setup.system, self.setup.shape) == ("pgrondo", "everyday")
        if is_everyday and self.database.run(IS_EVERYDAY) != [(True,)]:
            raise RunFailed("an everyday job was stored without its options or its result")


@contextmanager
def open_trial(bench: Bench, setup: Setup, connections: int = 1) -> Iterator[Trial]:
    with ExitStack() as stack:
        trial = Trial(bench.build, setup, stack.enter_context(bench.server.fresh_database()), stack)
        trial.producer.ask("install")
        trial.producer.ask("connect", connections=connections)
        bench.server.checkpoint()
        yield trial
