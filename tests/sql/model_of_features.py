"""The manual's rules for every feature together, as checks on what each commit changes.

When a recheck is served is left open, so this model does not predict states as model.py does. After
each commit it reads the committed state, and demands a reason for every difference.
"""

from collections import Counter
from dataclasses import dataclass, field

RETENTION_HOURS = 24
LIVE = {"waiting", "running"}
LOST = {"cancelled", "discarded"}

TICKETS = """SELECT j.id, t.place, t.why, t.queue, t.attempt
             FROM pgrondo._tickets(0, 1000000) t, pgrondo._ids(t.block, t.mask) j"""
ENDINGS = """SELECT j.id, a.outcome FROM pgrondo._all_attempts a, pgrondo._ids(a.block, a.mask) j
             WHERE a.final"""
BATCHES = """SELECT v.*, b.xmin::text AS version, b.settled_at
             FROM pgrondo.batches v JOIN pgrondo.batch b USING (id)"""


@dataclass
class Job:
    id: int
    queue: str
    options: dict
    # For a callback: which it is, and of what batch.
    callback: str | None = None
    awaits: int | None = None
    status: str = "waiting"
    place: str | None = None
    why: str | None = None
    attempt: int = 0
    lease: int | None = None
    hours_since_end: int = 0
    pruned: bool = False
    signals_sent: int = 0
    # By the names that the wait was for.
    signals_taken: Counter = field(default_factory=Counter)
    steps: set = field(default_factory=set)
    feed: list = field(default_factory=list)
    # The ids of each call's jobs, their states in its last answer, and those seen to have ended.
    calls: dict = field(default_factory=dict)
    answers: dict = field(default_factory=dict)
    seen_ended: set = field(default_factory=set)
    # The job that is to take it along when it is cancelled.
    follows: int | None = None
    is_notice: bool = False
    # What it waits for while it is parked.
    awaits_signal: bool = False
    awaits_calls: tuple = ()
    # The rest is forgotten at a retry.
    retried: bool = False
    has_started: bool = False
    must_stop: bool = False
    too_early: bool = False
    parked: bool = False
    orphaned: bool = False
    # Those that count against its attempts.
    failures: int = 0
    # Whether it has been seen to deserve a cancellation, and what it has been seen not to wait for.
    doomed: bool = False
    passed: set = field(default_factory=set)

    @property
    def parents(self):
        return self.options.get("after", [])

    @property
    def needs_success(self):
        return self.options.get("on_parent_failure") != "run"

    @property
    def expired(self):
        return "expires_at" in self.options and not self.retried

    @property
    def may_be_forgotten(self):
        return self.status in {"completed", *LOST} and self.hours_since_end >= RETENTION_HOURS

    @property
    def has_signal(self):
        return self.signals_sent > self.signals_taken.total()

    def store(self, step):
        if step not in self.steps and "step_attempts" in self.options:
            self.failures = 0
        self.steps.add(step)

    def revive(self):
        self.failures, self.orphaned = 0, False
        self.retried, self.passed, self.hours_since_end = True, set(), 0
        self.has_started = self.must_stop = self.too_early = self.parked = self.doomed = False


@dataclass
class Batch:
    id: int
    closed: bool = False
    cancelled: bool = False
    expired: bool = False
    # It changes whenever the batch's row does.
    version: str | None = None


class Model:
    def __init__(self, observer):
        self.db = observer
        # Planning a query over every segment is slow, and with no threshold nothing is prepared.
        observer.conn.prepare_threshold = 10**9
        self.jobs, self.batches, self.settings = {}, {}, {}

    def read(self, *queries):
        with self.db.conn.pipeline():
            cursors = [self.db.conn.execute(sql, prepare=True) for sql in queries]
        return [cursor.fetchall() for cursor in cursors]

    def having(self, *statuses):
        return [job for job in self.jobs.values() if job.status in statuses and not job.pruned]

    def members(self, batch_id):
        return [job for job in self.jobs.values() if job.options.get("batch") == batch_id]

    def key_limit(self, job):
        return job.options.get("key_limit") or self.settings[job.queue].get("key_limit")

    def peers(self, job, *statuses):
        key = job.options.get("key")
        same = [o for o in self.having(*statuses) if o.options.get("key") == key and o is not job]
        return [other for other in same if other.queue == job.queue]

    # What a job waits for.

    def is_done_with(self, child, parent):
        if not child.needs_success:
            return parent.status not in LIVE
        return parent.status == "completed"

    def batch_allows(self, callback):
        batch, members = self.batches[callback.awaits], self.members(callback.awaits)
        if batch.expired:
            return True
        if callback.callback == "on_end":
            return batch.closed and not any(job.status in LIVE for job in members)
        return batch.closed and all(job.status == "completed" for job in members)

    def batch_dooms(self, callback):
        batch, members = self.batches[callback.awaits], self.members(callback.awaits)
        failed = batch.cancelled or any(job.status in LOST for job in members)
        return callback.callback == "on_success" and batch.closed and failed

    def note_what_has_come(self, job):
        for parent in map(self.jobs.get, job.parents):
            if self.is_done_with(job, parent) or (job.attempt > 0 and parent.may_be_forgotten):
                job.passed.add(parent.id)
            job.doomed |= job.needs_success and parent.status in LOST
        if job.awaits:
            job.doomed |= self.batch_dooms(job)
            if self.batch_allows(job):
                job.passed.add(job.awaits)

    # The checks.

    def observe(self, expected):
        """`expected` gives the statuses that the commit may leave, for the jobs that it touched."""
        tickets, endings, batches = self.read(TICKETS, ENDINGS, BATCHES)
        for rows in (tickets, endings):
            assert len({row.id for row in rows}) == len(rows), "a job is there twice"
            assert {row.id for row in rows} <= self.jobs.keys(), "a job came from nowhere"
        tickets, endings = {row.id: row for row in tickets}, dict(endings)
        before = {job.id: job.status for job in self.jobs.values()}
        for job in self.jobs.values():
            self.update(job, tickets.get(job.id), endings.get(job.id))
        self.check_batches({row.id: row for row in batches})
        for job in self.jobs.values():
            if before[job.id] in LIVE or job.status in LIVE:
                self.note_what_has_come(job)
        for job in self.jobs.values():
            self.check_change(job, before[job.id], expected.get(job.id, {before[job.id]}))
        holders = Counter(
            (job.queue, job.options["unique_key"])
            for job in self.having(*LIVE)
            if "unique_key" in job.options and not (job.must_stop or job.expired)
            if not (job.doomed and job.follows)
        )
        assert max(holders.values(), default=0) <= 1, "two live jobs hold one unique key"

    def update(self, job, ticket, ending):
        job.place, job.why = (ticket.place, ticket.why) if ticket else (None, None)
        if ticket:
            assert ending == ("dead" if ticket.place == "dead" else None), (job, ending)
            status = ticket.place if ticket.place in ("running", "dead") else "waiting"
            if job.status not in LIVE and status in LIVE:
                job.revive()
            job.status, job.queue, job.attempt = status, ticket.queue, ticket.attempt
        elif ending:
            assert ending != "dead" and not job.pruned, (job, ending)
            job.hours_since_end *= job.status == ending
            job.status = ending
        elif not job.pruned:
            assert job.may_be_forgotten, f"{job} is lost"
            children = [c for c in self.having(*LIVE, "dead") if job.id in c.parents]
            assert all(child.retried for child in children), f"{job} is pruned before its child"
            job.pruned = True

    def check_change(self, job, before, expected):
        justified = job.must_stop or job.expired or job.doomed
        was_cancelled = job.status == "cancelled" and before in LIVE
        assert job.status in expected or (was_cancelled and justified), (job, before, expected)
        if job.status == "running" and before != "running":
            assert job.passed >= {*job.parents, job.awaits} - {None}, f"{job} starts early"
            assert not (job.too_early or job.expired), f"{job} starts at the wrong time"
            assert not job.parked or self.may_wake(job), f"{job} wakes for nothing"
            job.has_started, job.parked = True, False

    def may_wake(self, job):
        return job.awaits_signal and job.has_signal

    def check_batches(self, rows):
        for batch in self.batches.values():
            count = Counter(job.status for job in self.members(batch.id))
            if row := rows.get(batch.id):
                batch.version = row.version
                assert not (row.settled_at and LIVE & count.keys()), f"{batch} takes no jobs"
                assert (row.total, row.completed, row.cancelled, row.dead) == (
                    *(count.total(), count["completed"], count["cancelled"]),
                    count["dead"] + count["discarded"],
                ), (row, count)
            elif not batch.expired:
                assert batch.closed and not LIVE & count.keys(), f"{batch} is gone too soon"
                batch.expired = True

    def check_limits(self, queue, started):
        """Against what is committed at the moment of the claim."""
        settings = self.settings[queue]
        running = [job for job in self.having("running") if job.queue == queue] + started
        assert not started or not settings.get("paused"), "a paused queue starts a job"
        assert not started or len(running) <= (settings.get("max_running") or len(running))
        for job in started:
            if (key := job.options.get("key")) and (limit := self.key_limit(job)):
                assert sum(other.options.get("key") == key for other in running) <= limit, job
                assert limit > 1 or not self.goes_first(job), f"{job} is out of order"

    def goes_first(self, job):
        """The jobs that a strict key must run before this one."""
        return [
            other
            for other in self.peers(job, "waiting")
            if other.id < job.id and not (other.expired or other.must_stop)
            # The same claim may have cancelled it with its caller.
            if not (other.doomed and other.follows)
            if other.why == "key" or (other.place == "timer" and other.has_started)
        ]

    def check_at_rest(self):
        """With no transaction open and no claim left to make, each job waits for a reason."""
        for job in self.having("waiting"):
            assert not job.must_stop, f"{job} was never cancelled"
            assert self.has_reason_to_wait(job), f"{job} is stuck"

    def check_explanations(self):
        sql = "SELECT id, e.* FROM unnest(%s::bigint[]) id, pgrondo.explain(id) e"
        for told in self.db.rows(sql, [job.id for job in self.having("waiting")]):
            job = self.jobs[told.id]
            assert told.detail and told.reason in self.reasons(job), (job, told)

    def reasons(self, job):
        """What explain may say of a job that waits while the workers are idle."""
        if job.why not in (None, "key"):
            return {"backoff" if job.why == "retry" else job.why}
        settings = self.settings[job.queue]
        if settings.get("paused"):
            return {"paused"}
        of_key = {"key_limit", "key_turn"} if "key" in job.options else set()
        return of_key | ({"queue_limit"} if settings.get("max_running") else set())

    def has_reason_to_wait(self, job):
        if job.why == "parents":
            parents = [self.jobs[parent] for parent in job.parents]
            if job.needs_success and any(
                p.status in LOST and not p.may_be_forgotten for p in parents
            ):
                return False
            return any(p.status not in LOST and not self.is_done_with(job, p) for p in parents)
        if job.why == "batch":
            has_ended = not any(other.status in LIVE for other in self.members(job.awaits))
            is_overdue = has_ended and self.batch_dooms(job) and not job.retried
            return not (self.batch_allows(job) or is_overdue)
        if job.why == "signal":
            return not (job.awaits_signal and job.has_signal)
        settings = self.settings[job.queue]
        running = sum(other.queue == job.queue for other in self.having("running"))
        if job.place == "timer" or settings.get("paused"):
            return True
        if running >= (settings.get("max_running") or running + 1):
            return True
        if job.why == "key" and (limit := self.key_limit(job)):
            # A key starts its jobs by priority, so a strict job may wait for any that is parked.
            parked = [o for o in self.peers(job, "waiting") if o.place == "timer" and o.has_started]
            return len(self.peers(job, "running")) >= limit or (limit == 1 and bool(parked))
        return False
