"""Random interleavings of the SQL calls on three sessions, checked against a model of the queue.

The model is exact, for one queue: it knows each job's state and the order of claims. A failure
prints the calls that led to it. test_model_of_features.py adds every other feature.
"""

import random
from collections import Counter

import psycopg
from interleaving import prepared
from model import KEY_LIMITS, LIVE, MAX_ATTEMPTS, Job, Transaction
from seeds import seeds
from shortcuts import make_due, tally

STEPS = 250
WAITED = object()


class Simulation:
    def __init__(self, seed, sessions):
        self.rng = random.Random(seed)
        self.sessions = sessions
        self.committed, self.open, self.claims, self.now = {}, {}, [], 0
        self.cap = self.rng.choice([None, None, 6])
        self.keys = self.rng.choice([[None], [None, *KEY_LIMITS], ["strict", "pair"]])
        sessions[0].call("configure_queue", "default", {"max_running": self.cap})
        for db in sessions:
            db.run("SET lock_timeout = '2s'")

    def step(self, db, action):
        self.now += 1
        self.db, self.started = db, []
        self.tx = self.open.get(db) or Transaction(self.committed, self.now)
        self.others = [tx for session, tx in self.open.items() if session is not db]
        self.contended = any(tx.locks for tx in self.others)
        print(self.now, f"session {self.sessions.index(db)}", action.__name__, action())
        if db not in self.open and self.tx:
            self.tx.commit(self.now)

    def unless_it_waits(self, call):
        """For the calls that may wait for another transaction, and then give up."""
        self.tx.locks = True
        if not self.contended:
            return call()
        try:
            with self.db.conn.transaction():
                self.db.run("SET LOCAL lock_timeout = '1ms'")
                result = call()
                self.db.run("SET LOCAL lock_timeout = '2s'")
                return result
        except psycopg.errors.LockNotAvailable:
            return WAITED

    def change(self, job, **changes):
        assert not any(job.id in tx.changes() for tx in self.others), f"two changes to {job}"
        self.tx.locks = True
        self.tx.save(job, **changes)

    def pick(self, *states):
        return self.rng.choice(self.tx.jobs(*states) or [None])

    def options(self):
        key = self.rng.choice(self.keys)
        options = {"key": key, "key_limit": KEY_LIMITS[key], "max_attempts": MAX_ATTEMPTS}
        priority, delay = self.rng.choice([2, 3, 3, 3]), self.rng.choice([None] * 4 + ["1h"])
        return {**options, "priority": priority, "delay": delay}

    def add(self, job_id, options):
        assert job_id not in self.tx.rows
        state, origin = ("later", None) if options["delay"] else ("ready", self.tx)
        given = map(options.get, ("priority", "key", "unique_key", "unique_while"))
        self.tx.save(Job(job_id, state, *given, origin))

    # The actions.

    def begin(self):
        if self.db not in self.open:
            self.db.run("BEGIN")
            self.open[self.db] = self.tx
        elif len(self.tx.rows.maps) > 2 and self.rng.random() < 0.7:
            self.db.run("ROLLBACK TO s; RELEASE s")
            self.tx.rows = self.tx.rows.parents
            return "back to the savepoint"
        else:
            self.db.run("SAVEPOINT s")
            self.tx.rows = self.tx.rows.new_child()
            return "savepoint"

    def end(self):
        if self.open.pop(self.db, None):
            verb = self.rng.choice(["COMMIT"] * 3 + ["ROLLBACK"])
            if self.tx.notified or self.rng.random() < 0.7:
                self.db.run(verb)
            else:
                with prepared(self.db) as end:
                    end(verb)
            self.tx = self.tx if verb == "COMMIT" else None
            return verb

    def enqueue(self):
        options, count = self.options(), self.rng.choice([1, 1, 1, 2, 5])
        if options["key"] is None and self.rng.random() < 0.5:
            # With no options it would have 20 attempts, so it is only made to fail for good.
            ids, options = [self.db.enqueue("plain")], {"delay": None, "priority": 3}
        else:
            ids = self.db.enqueue_many(count, **options)
        for job_id in ids:
            self.add(job_id, options)
        return ids, options

    def enqueue_unique(self):
        name, mode = self.rng.choice(["live", "waiting"]), self.rng.choice(["keep", "replace"])
        options = {**self.options(), "unique_key": name, "unique_while": name, "on_duplicate": mode}
        job_id = self.unless_it_waits(lambda: self.db.enqueue(**options))
        holder = self.tx.holder(name)
        if job_id is WAITED:
            return "waited"
        if holder is None:
            assert not any(("holder", name) in tx.changes() for tx in self.others)
            self.add(job_id, options)
            self.tx.rows["holder", name] = job_id
        else:
            assert job_id == holder.id
            if mode == "replace" and holder.state != "running":
                state = "later" if options["delay"] else "ready"
                self.change(holder, state=state, origin=None)
            elif holder.state != "running":
                self.tx.rows["pinned", job_id, self.now] = True
        return job_id, options

    def claim(self):
        wanted = self.rng.choice([0, 1, 1, 2, 4, 50])
        # Any earlier mark is still true, whichever session was given it.
        marks = [claim.mark for claim in self.claims if claim.mark]
        claim = self.db.claim(wanted, mark=self.rng.choice([None, *marks[-3:]]))
        self.claims.append(claim)
        self.tx.locks = True
        timers = self.db.column("SELECT id FROM pgrondo.timer")
        for job in self.tx.jobs("due"):
            if job.id not in timers:
                self.change(job, state="ready")
        assert len(claim.ids) <= wanted
        for row in claim.jobs:
            self.start(self.tx.rows[row.id], row, claim.lease)
        if not self.contended:
            self.check_what_was_left(claim, wanted)
        return wanted, claim.ids, claim.status

    def start(self, job, row, lease):
        assert (job.state, job.attempt + 1) == ("ready", row.attempt)
        assert not self.tx.is_held_by_its_key(job), job
        self.change(job, state="running", lease=lease, keeps_place=False, origin=None)
        self.started.append(job)
        theirs = [row for tx in self.others for row in tx.changes().items()]
        assert not any(key[:2] == ("pinned", job.id) for key, _ in theirs if type(key) is tuple)
        running = {j.id: j for j in self.tx.jobs("running")}
        running |= {i: j for i, j in theirs if type(j) is Job and j.state == "running"}
        assert len(running) <= (self.cap or len(running))
        assert sum(j.key == job.key for j in running.values()) <= (KEY_LIMITS[job.key] or 10**9)

    def check_what_was_left(self, claim, wanted):
        assert self.tx.jobs("due") == []
        left = self.tx.jobs("ready")
        plain = [job for job in left if job.key is None]
        for job in self.started:
            assert not any(other.precedes(job) for other in left), job
            assert not any(other.priority < job.priority for other in plain) or job.key, job
        if len(self.tx.jobs("running")) != self.cap:
            assert len(claim.ids) == wanted or not plain
            assert claim.status["more"] or all(map(self.tx.is_held_by_its_key, left))

    def finish(self):
        held = {job.lease for job in self.tx.jobs("running")}
        stale_too = self.rng.random() < 0.1
        claims = [c for c in self.claims if c.ids and (stale_too or c.lease in held)]
        if not claims:
            return None
        claim = self.rng.choice(claims)
        ids = self.rng.sample(claim.ids, self.rng.randint(1, len(claim.ids)))
        outcome = self.rng.choice(["completed"] * 3 + ["failed"] * 2 + ["snoozed", "released"])
        report = {"delay": self.rng.choice([0, 3600]), "fatal": self.rng.random() < 0.2}
        report["fatal"] |= any(job.kind == "plain" for job in claim.jobs)
        left = self.db.finish(claim, ids, outcome=outcome, **report)
        for job_id in ids:
            job = self.tx.rows.get(job_id)
            if job is None or job.lease != claim.lease:
                assert left[job_id] == "stale"
            elif job_id in left:
                assert (left[job_id], self.contended) == ("locked", True)
            else:
                self.change(job.after(outcome, **report))
        return ids, outcome, report, left

    def release(self):
        if (job := self.pick("running")) and not self.contended:
            held = [other for other in self.tx.jobs("running") if other.lease == job.lease]
            assert self.db.call("release", job.lease) == len(held)
            for other in held:
                self.change(other.after("released"))
            return [other.id for other in held]

    def cancel(self):
        if job := self.pick(*LIVE, "dead"):
            self.tx.notified = True
            cancelled = self.unless_it_waits(lambda: self.db.call("cancel", job.id))
            assert cancelled in (WAITED, job.state in LIVE)
            if cancelled is True and job.state == "running":
                self.change(job, cancel=True)
            elif cancelled is True:
                self.change(job, state="cancelled", keeps_place=False, origin=None)
            return job.id, cancelled

    def retry(self):
        if job := self.pick("later", "dead", "cancelled"):
            retried = self.unless_it_waits(lambda: self.db.call("retry", job.id))
            ended = job.state != "later"
            assert retried in (WAITED, not (ended and self.tx.holder(job.unique_key)))
            if retried is True:
                self.change(job, state="ready", spent=job.attempt if ended else job.spent)
                if ended and job.unique_key:
                    self.tx.rows["holder", job.unique_key] = job.id
            return job.id, retried

    def pass_time(self):
        if job := self.pick("later"):
            if self.unless_it_waits(lambda: make_due(self.db, job.id)) is not WAITED:
                self.change(job, state="due")
            return job.id

    def count(self):
        if self.db not in self.open:
            self.db.call("_hurry_upkeep")

    def run(self):
        weights = {
            **{self.begin: 4, self.end: 4, self.enqueue: 4, self.enqueue_unique: 3, self.claim: 7},
            **{self.finish: 8, self.release: 1, self.cancel: 2, self.retry: 2, self.pass_time: 3},
            self.count: 1,
        }
        for n in range(1, STEPS + 1):
            (action,) = self.rng.choices(list(weights), list(weights.values()))
            self.step(self.rng.choice(self.sessions), action)
            if n % 50 == 0:
                self.check_at_rest()

    def check_at_rest(self):
        """Ends every transaction, and has each session claim until the queue says to sleep."""
        for db in self.sessions:
            self.step(db, self.end)
        for db in self.sessions:
            for _ in range(200):
                self.step(db, self.claim)
                if not self.claims[-1].status["more"]:
                    break
            assert not self.claims[-1].status["more"], "the queue never lets its worker sleep"

        jobs = [job for job in self.committed.values() if isinstance(job, Job)]
        names = {"scheduled": "later", "retrying": "later", "blocked": "ready"}
        stored = db.rows("SELECT id, state, attempt FROM pgrondo.jobs ORDER BY id")
        assert [(i, names.get(state, state), attempt) for i, state, attempt in stored] == sorted(
            (job.id, job.state, job.attempt + (job.state == "running")) for job in jobs
        )
        tickets = """SELECT id FROM pgrondo._tickets(0, 1000) t, pgrondo._ids(t.block, t.mask)
                     WHERE place <> 'dead' ORDER BY id"""
        live = db.column(tickets)
        assert live == sorted(job.id for job in jobs if job.state in LIVE)
        ended = Counter(job.state for job in jobs)
        counts = (len(jobs), ended["completed"], ended["cancelled"], ended["dead"], len(live))
        assert not jobs or tally(db)[1:6] == counts


@seeds(6)
def test_the_queue_behaves_like_its_model(sessions, seed):
    Simulation(seed, sessions[:3]).run()
