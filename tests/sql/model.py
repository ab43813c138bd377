"""The queue as its manual describes it: a dict of jobs, and each transaction's changes."""

from collections import ChainMap
from dataclasses import dataclass, replace

KEY_LIMITS = {None: None, "strict": 1, "pair": 2, "free": None}
MAX_ATTEMPTS = 2
LIVE = ("later", "due", "ready", "running")


@dataclass(frozen=True)
class Job:
    """`later` waits for a time. `due` has reached it, and waits for a claim to notice."""

    id: int
    state: str
    priority: int
    key: str | None
    unique_key: str | None
    unique_while: str | None
    # The transaction that enqueued it, for as long as the guarantee of order covers it.
    origin: "Transaction | None"
    attempt: int = 0
    spent: int = 0
    lease: int | None = None
    cancel: bool = False
    keeps_place: bool = False

    def counts_as_unique(self):
        started = self.state == "running" or self.attempt > 0
        return self.state in LIVE and not (self.unique_while == "waiting" and started)

    def precedes(self, other):
        if not (self.origin and other.origin):
            return False
        if (self.priority, self.key) != (other.priority, other.key):
            return False
        if self.origin is other.origin:
            return self.id < other.id
        return self.origin.committed_at < other.origin.began_at

    def after(self, outcome, delay=0, fatal=False):
        attempt = self.attempt + (outcome != "released" and (outcome != "snoozed" or self.cancel))
        if outcome == "completed":
            state = outcome
        elif self.cancel:
            state = "cancelled"
        elif outcome == "failed" and (fatal or attempt >= self.spent + MAX_ATTEMPTS):
            state = "dead"
        else:
            state = "later" if delay and outcome != "released" else "ready"
        return replace(
            self, state=state, attempt=attempt, lease=None, cancel=False, keeps_place=state in LIVE
        )


class Transaction:
    """Sees what is committed, under its own changes: one layer of them per savepoint."""

    def __init__(self, committed, now):
        self.began_at, self.committed_at = now, float("inf")
        self.rows = ChainMap({}, committed)
        # Whether it may hold a lock that another call could meet.
        self.locks = False
        self.notified = False

    def changes(self):
        return ChainMap(*self.rows.maps[:-1])

    def commit(self, now):
        self.rows.maps[-1].update(self.changes())
        self.committed_at = now

    def jobs(self, *states):
        return [job for job in self.rows.values() if isinstance(job, Job) and job.state in states]

    def save(self, job, **changes):
        self.rows[job.id] = replace(job, **changes)

    def holder(self, unique_key):
        job = self.rows.get(self.rows.get(("holder", unique_key)))
        return job if job and job.counts_as_unique() else None

    def is_held_by_its_key(self, job):
        limit = KEY_LIMITS[job.key]
        peers = [other for other in self.jobs(*LIVE) if other.key == job.key and other is not job]
        if limit == 1 and any(
            p.id < job.id and (p.state == "ready" or p.keeps_place) for p in peers
        ):
            return True
        return limit is not None and sum(peer.state == "running" for peer in peers) >= limit
