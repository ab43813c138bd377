"""What was asked of the queue and what came of it, kept outside the queue.

A job is known by `n`, a number in its args: after a crash, a rolled-back id can be given out again.
"""

import collections
import json
import threading
from dataclasses import dataclass, field


@dataclass(slots=True)
class Job:
    n: int
    kind: str
    queue: str
    # 0 for one that a handler or a death enqueues, whose id its producer never learns.
    id: int = 0
    fate: str = "completed"
    may_run: bool = True
    key: str | None = None
    key_limit: int | None = None
    not_before: float = 0
    parents: tuple[int, ...] = ()
    children: tuple[int, ...] = ()
    # The key whose rate it counts against, and the tokens that it takes.
    metered_by: str | None = None
    cost: int = 1
    # What its handler must be told, such as a topic or the id of a dead job.
    sees: object = None


@dataclass(slots=True)
class Transaction:
    """`outcome` is committed, rolled back, or in doubt when the answer to COMMIT was lost."""

    n: int
    outcome: str = "rolled back"
    jobs: list[Job] = field(default_factory=list)
    bulk: range = range(0)


@dataclass(slots=True)
class Run:
    name: str
    id: int
    start: float
    end: float | None = None
    saw: object = None


@dataclass(slots=True)
class Ending:
    """What the queue said of a job. `holder` is the process whose lease it ended under."""

    state: str
    result: str | None
    completions: int
    holder: str | None
    started_at: float | None


@dataclass(slots=True)
class Probe:
    """Jobs were given to certain workers at such a time. `unserved` are those that did not end."""

    when: str
    unserved: list[Job]


class Ledger:
    def __init__(self):
        self.lock = threading.Lock()
        self.last = 0
        self.transactions = []
        self.enqueued = 0
        self.unaudited = {}
        self.endings = {}
        self.instants = collections.defaultdict(set)
        self.stale_answers = []
        self.probes = []
        # What a follower has read of each feed, and which it read to their end.
        self.feeds = collections.defaultdict(list)
        self.whole_feeds = set()
        # For each job of the schedule, the seconds by which it was put off.
        self.jitters = {}
        self.declared_schedules = set()
        # These are read once the run is over.
        self.runs = collections.defaultdict(list)
        # How often each bulk job started, by `n`. They are too many to keep as runs.
        self.bulk_starts = bytearray()
        self.sales = set()
        self.effects = collections.Counter()
        self.tally = {}
        self.stuck = []
        self.schedules = set()

    def numbers(self, count=1):
        with self.lock:
            self.last += count
            return range(self.last - count + 1, self.last + 1)

    def record(self, transaction):
        with self.lock:
            self.transactions.append(transaction)
            if transaction.outcome == "committed":
                self.enqueued += len(transaction.jobs) + len(transaction.bulk)
                self.unaudited.update({job.id: job for job in transaction.jobs if job.id})

    def read_journals(self, folder):
        self.bulk_starts, is_bulk = bytearray(self.last + 1), bytearray(self.last + 1)
        for bulk in (transaction.bulk for transaction in self.transactions):
            is_bulk[bulk.start : bulk.stop] = b"\1" * len(bulk)
        for path in folder.glob("*.runs"):
            with path.open() as lines:
                for line in lines:
                    event, n, job_id, name, at, *saw = line.split(maxsplit=5)
                    n = int(n)
                    if n <= self.last and is_bulk[n]:
                        self.bulk_starts[n] = min(self.bulk_starts[n] + 1, 255)
                        continue
                    runs = self.runs[n]
                    if event == "start":
                        runs.append(Run(name, int(job_id), float(at)))
                    else:
                        run = next(run for run in reversed(runs) if run.name == name)
                        run.end, run.saw = float(at), json.loads(saw[0]) if saw else None
