"""Random interleavings of three sessions at all isolation levels.

Producers, workers, operators and upkeep each open a transaction, which may stay open while the
others go on, and may roll back. model_of_features.py checks each commit. At the end the faults
stop, and then every job must end. The files simulated_*.py add features.
"""

import random
import uuid
from collections import defaultdict
from dataclasses import dataclass, field

import ring
from model_of_features import LIVE, Batch, Job, Model
from psycopg import errors
from psycopg.types.json import Jsonb
from shortcuts import make_due
from simulated_operators import QUEUES, Operators

STEPS = 200
LEVELS = ("READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE")
KEYS = [{}, {}, {}, {"key": "strict", "key_limit": 1}, {"key": "tenant"}]


@dataclass
class Transaction:
    level: str
    # What was committed when it took its snapshot: job ids, and the version of each batch.
    jobs: list
    batches: dict
    # Its effects on the model, and the statuses that it may leave jobs in.
    effects: list = field(default_factory=list)
    expected: dict = field(default_factory=dict)
    new_batches: list = field(default_factory=list)
    old_batches: set = field(default_factory=set)
    subscriptions: set = field(default_factory=set)
    feeds: set = field(default_factory=set)
    is_producer: bool = False
    has_cancelled: bool = False
    may_wait: bool = False
    may_be_refused: bool = False
    # Whether it touches what a stranger may touch too, such as a unique key or a running job.
    is_entangled: bool = False

    def set(self, target, **values):
        self.effects.append(lambda: vars(target).update(values))


class Simulation(Operators):
    model_type = Model

    def __init__(self, seed, sessions):
        self.rng = random.Random(seed)
        self.observer, *self.sessions = sessions
        self.model, self.open = self.model_type(self.observer), {}
        self.model.settings = {queue: {} for queue in QUEUES}
        self.has_faults = True
        # What each job or batch waits for, committed or not.
        self.waits = defaultdict(list)
        for db in sessions:
            # One thread drives them all, so a call that waits at all would wait for ever.
            db.run("SET lock_timeout = '1ms'; SET jit = off")
            db.heartbeat(lease="1h", queues=QUEUES)

    def chance(self, share):
        return self.rng.random() < share

    def pick(self, items):
        return self.rng.choice(list(items) or [None])

    # Transactions.

    def begin(self, db, level):
        db.run(f"BEGIN ISOLATION LEVEL {level}; SELECT 1")
        batches = {b.id: b.version for b in self.model.batches.values() if not b.expired}
        self.open[db] = Transaction(level, list(self.model.jobs), batches)

    def act(self, db, action, *args, **options):
        if db not in self.open:
            is_the_users = action in (self.produce, self.handle)
            self.begin(db, self.pick(LEVELS) if is_the_users else LEVELS[0])
        self.db, self.tx = db, self.open[db]
        print(f"session {self.sessions.index(db)} {self.tx.level}: {action.__name__}", end=" ")
        try:
            print(action(*args, **options))
        except (errors.LockNotAvailable, errors.SerializationFailure, errors.DataError) as error:
            self.check_failure(error)
            self.end(db, "ROLLBACK")
        finally:
            serializable = [tx for tx in self.open.values() if tx.level == LEVELS[2]]
            if self.tx.level == LEVELS[2] and any(t.is_entangled for t in [self.tx, *serializable]):
                for tx in serializable:
                    tx.is_entangled = True

    def check_failure(self, error):
        """Guarantee 2: who may wait or fail, and for what."""
        print(type(error).__name__, error.diag.message_primary)
        tx, batches = self.tx, self.model.batches
        changed = any(
            batches[b].version != tx.batches[b] or batches[b].expired for b in tx.old_batches
        )
        if isinstance(error, errors.LockNotAvailable):
            assert tx.may_wait and len(self.open) > 1, error
        elif isinstance(error, errors.SerializationFailure):
            others = [other for other in self.open.values() if other.level == LEVELS[2]]
            assert changed or tx.is_entangled or any(o.is_entangled for o in others), error
        else:
            assert tx.may_be_refused, error

    def end(self, db, verb):
        self.tx = self.open[db]
        print(f"session {self.sessions.index(db)}: {verb}")
        try:
            db.run(verb)
        except errors.SerializationFailure as error:
            self.check_failure(error)
            verb = "ROLLBACK"
        del self.open[db]
        if verb == "COMMIT":
            for effect in self.tx.effects:
                effect()
            self.model.observe(self.tx.expected)

    def at_once(self, action, *args, **options):
        db = self.rng.choice(self.sessions)
        self.act(db, action, *args, **options)
        if db in self.open:
            self.end(db, "COMMIT")

    # Producers.

    def produce(self):
        self.tx.is_producer = True
        call = self.rng.choice(self.producer_calls())
        return call.__name__, call()

    def producer_calls(self):
        return [self.enqueue] * 6 + [self.create_batch, self.close_batch, self.signal]

    def produce_side_by_side(self):
        """Chance alone seldom overlaps two SERIALIZABLE producers far enough to conflict."""
        pair = self.sessions[:2]
        for db in pair:
            self.begin(db, LEVELS[2])
            self.open[db].jobs = [j.id for j in self.model.jobs.values() if not j.may_be_forgotten]
        for db in pair * 2:
            if db in self.open:
                self.act(db, self.produce)
        for db in list(self.open):
            self.end(db, "COMMIT")

    def use_batch(self):
        batch_id = self.pick([*self.tx.new_batches, *list(self.tx.batches)[-3:]])
        if batch_id in self.tx.batches:
            self.tx.old_batches.add(batch_id)
            # A batch that is closed may have ended, or be ending. An operator may be cancelling it.
            self.tx.may_wait = True
            self.tx.may_be_refused |= self.model.batches[batch_id].closed
        return batch_id

    def use_jobs(self, count):
        recent = self.tx.jobs[-12:] if self.chance(0.8) else self.tx.jobs
        ids = self.rng.sample(recent, min(count, len(recent)))
        stored = [self.model.jobs[job] for job in ids if job in self.model.jobs]
        self.tx.may_be_refused |= any(job.may_be_forgotten for job in stored)
        # At SERIALIZABLE, a job that is not found quietly is looked for in the ordinary way.
        self.tx.is_entangled |= any(job.may_be_forgotten or job.pruned for job in stored)
        return ids

    def options(self):
        options = {"max_attempts": 2, "priority": self.rng.choice([2, 3, 3]), **self.pick(KEYS)}
        if self.chance(0.4) and (batch_id := self.use_batch()):
            options["batch"] = batch_id
        if self.chance(0.15):
            options["delay"] = "1h"
        elif self.chance(0.05):
            options["expires_at"] = "2001-01-01"
        return options

    def add(self, job):
        job.too_early = "delay" in job.options
        self.tx.jobs.append(job.id)
        self.waits[job.id] = [job.awaits] if job.awaits else job.parents
        self.waits[job.options.get("batch")].append(job.id)
        self.tx.effects.append(lambda: self.model.jobs.update({job.id: job}))

    def awaited_by(self, ids):
        found, new = set(), set(ids)
        while new:
            found |= new
            new = {other for waiter in new for other in self.waits[waiter]} - found
        return found

    def enqueue(self):
        queue, options = self.pick(QUEUES), self.options()
        if self.chance(0.5) and (parents := self.use_jobs(self.rng.randint(1, 4))):
            options |= {"after": parents, "on_parent_failure": self.pick(["wait", "wait", "run"])}
            if options.get("batch") in self.awaited_by(parents):
                # A member that runs after its own batch's callback would wait for ever, as asked.
                del options["batch"]
        if self.chance(0.3):
            self.db.run("SELECT setval('pgrondo.job_id', nextval('pgrondo.job_id') + 64)")
        if self.chance(0.85):
            ids = self.db.enqueue_many(self.rng.choice([1, 1, 3]), queue=queue, **options)
        else:
            options["unique_key"] = self.pick("uv")
            self.tx.may_wait = self.tx.is_entangled = True
            jobs = Jsonb([{"kind": "k", "queue": queue, "options": options}])
            sql = "SELECT id FROM pgrondo.enqueue_jobs(%s) WHERE NOT duplicate"
            ids = self.db.column(sql, jobs)
        for job_id in ids:
            self.add(Job(job_id, queue, options))
        return ids, queue, options

    def create_batch(self):
        callbacks = {
            name: {"kind": "k", "queue": self.pick(QUEUES), "options": self.options()}
            for name in ("on_success", "on_end")
            if self.chance(0.8)
        }
        batch = Batch(self.db.call("create_batch", callbacks))
        self.tx.new_batches.append(batch.id)
        self.tx.effects.append(lambda: self.model.batches.update({batch.id: batch}))
        for job_id, (name, job) in enumerate(callbacks.items(), batch.id + 1):
            self.add(Job(job_id, job["queue"], job["options"], callback=name, awaits=batch.id))
        return batch.id, callbacks

    def close_batch(self):
        if batch_id := self.use_batch():
            self.tx.is_entangled |= batch_id in self.tx.batches
            self.db.call("close_batch", batch_id)
            self.tx.effects.append(lambda: setattr(self.model.batches[batch_id], "closed", True))
        return batch_id

    def signal(self, job_id=None):
        parked = [job.id for job in self.model.having("waiting") if job.parked]
        job_id = job_id or self.pick({*parked} & {*self.tx.jobs} or self.use_jobs(1))
        if job_id and self.db.call("signal", job_id, "go"):
            self.tx.effects.append(lambda: self.count_signal(self.model.jobs[job_id]))
        return job_id

    def count_signal(self, job):
        job.signals_sent += 1

    # Workers.

    def claim(self, queue=None, wanted=None):
        queue, wanted = queue or self.pick(QUEUES), wanted or self.rng.choice([0, 1, 2, 4, 50])
        self.last_claim = claim = self.db.claim(wanted, queue)
        started = [self.model.jobs[job_id] for job_id in claim.ids]
        for job in started:
            assert (job.status, job.queue, job.must_stop) == ("waiting", queue, False), job
            self.tx.expected[job.id] = {"running"}
            self.tx.set(job, lease=claim.lease)
        self.model.check_limits(queue, started)
        return queue, claim.ids, claim.status

    def finish(self, job=None):
        if not (job := job or self.pick(self.model.having("running"))):
            return None
        # The jobs of a chunk share a key and one finish, and each has an outcome of its own.
        is_chunk = self.has_faults and self.chance(0.3)
        chunk = [job, *self.model.peers(job, "running")[: 2 * is_chunk]]
        reports = {
            job.id: report
            for job in chunk
            if (report := self.report(job) if self.has_faults else {"outcome": "completed"})
        }
        leases = [self.model.jobs[job_id].lease for job_id in reports]
        sql = "SELECT * FROM pgrondo.finish(%s::bigint[], %s::bigint[], %s::jsonb[])"
        left = dict(self.db.rows(sql, leases, [*reports], [*map(Jsonb, reports.values())]))
        assert not left or ({*left.values()} == {"locked"} and len(self.open) > 1)
        for job_id, report in reports.items():
            if job_id not in left:
                self.expect_outcome(self.model.jobs[job_id], report)
        return reports, left

    def rescue(self):
        """A worker that held only this job has stopped reporting."""
        if job := self.pick(self.model.having("running")):
            self.tx.may_wait, worker = True, uuid.uuid4()
            self.db.call("isolate", job.lease, job.id)
            self.db.run("SELECT pgrondo.heartbeat(%s, '{}', %s)", worker, {"lease": "1ms"})
            sql = """UPDATE pgrondo.running SET worker = %s
                     WHERE block = pgrondo._block_of(%s) AND pgrondo._has(mask, %s)"""
            self.db.run(sql, worker, job.id, job.id)
            self.db.run("SELECT pg_sleep(0.002)")
            assert self.db.call("rescue") == 1
            self.expect_outcome(job, {"outcome": "failed", "fatal": False})
            # Its back-off is a second or so, which must not pass by itself.
            self.db.run("UPDATE pgrondo.timer SET due = due + '1h' WHERE id = %s", job.id)
            self.tx.set(job, too_early=True)
            return job.id

    def report(self, job):
        outcomes = ["completed"] * 5 + ["failed"] * 3 + ["released", "crashed", "waiting"]
        report = {"outcome": self.pick(outcomes)}
        if report["outcome"] == "failed":
            report |= {"delay": self.pick([0, 0, 3600]), "fatal": self.chance(0.3)}
        elif report["outcome"] == "waiting":
            return self.wait_for_signal(job)
        return report

    def wait_for_signal(self, job):
        """Returns the outcome that parks the job, unless the wait has taken a signal."""
        self.tx.may_wait = True
        names = self.pick([None, ("stop", "go")])
        nth = job.signals_taken[names] + 1
        wait = (
            "await_signals(%s, %s, '{stop, go}', %s)" if names else "await_signal(%s, %s, 'go', %s)"
        )
        status = self.db.value(f"SELECT status FROM pgrondo.{wait}", job.lease, job.id, nth)
        assert (status == "received") == job.has_signal, job
        self.store(job, ("wait", names, nth))
        if status == "received":
            self.tx.effects.append(lambda: job.signals_taken.update([names]))
            return None
        return {"outcome": "waiting"} | ({"signals": list(names)} if names else {"signal": "go"})

    def store(self, job, step):
        self.tx.effects.append(lambda: job.store(step))

    def expect_outcome(self, job, report):
        status = "completed" if report["outcome"] == "completed" else "waiting"
        if report["outcome"] == "failed":
            allowed = job.options.get("step_attempts") or job.options["max_attempts"]
            status = "dead" if report["fatal"] or job.failures + 1 >= allowed else "waiting"
            self.tx.set(job, failures=job.failures + 1)
        self.tx.expected[job.id] = {status}
        self.tx.set(
            job,
            parked=report["outcome"] == "waiting",
            awaits_signal=bool(report.keys() & {"signal", "signals"}),
            too_early=bool(report.get("delay")),
        )

    def handle(self):
        """A handler completes its job in its own transaction, which goes on to produce."""
        if job := self.pick(self.model.having("running")):
            self.tx.is_producer = self.tx.may_wait = self.tx.is_entangled = True
            # Nothing can stop it from sharing its ticket here, where its neighbours would wait.
            self.db.call("isolate", job.lease, job.id)
            self.db.call("complete", job.lease, job.id)
            self.tx.expected[job.id] = {"completed"}
            return job.id

    def pass_time(self, job=None):
        self.tx.may_wait = True
        timers = [job for job in self.model.having("waiting") if job.why in ("scheduled", "retry")]
        if job := job or self.pick(timers):
            make_due(self.db, job.id)
            self.tx.set(job, too_early=False)
            return job.id

    # The run.

    def weights(self):
        return {
            **{self.produce: 12, self.claim: 12, self.finish: 12, self.handle: 3, self.upkeep: 1},
            **{self.change_jobs: 6, self.cancel_batch: 1, self.configure: 2, self.pass_time: 2},
            self.rescue: 1.5,
        }

    def run(self):
        weights = self.weights()
        for n in range(1, STEPS + 1):
            db = self.rng.choice(self.sessions)
            if db not in self.open:
                self.act(db, *self.rng.choices(list(weights), list(weights.values())))
            elif self.open[db].is_producer:
                self.act(db, self.produce)
            if db in self.open and self.chance(0.7):
                self.end(db, "COMMIT" if self.chance(0.9) else "ROLLBACK")
            if n % 50 == 0:
                self.come_to_rest()
                self.produce_side_by_side()
                self.cancel_side_by_side()
                self.grow_old(self.rng.choice([13, 25]))
        self.end_every_job()

    def come_to_rest(self):
        """Ends every transaction, and claims until each queue says to sleep."""
        for db in list(self.open):
            self.end(db, "COMMIT")
        # A queue that backs off keeps a recheck in its line.
        sql = """SELECT EXISTS (SELECT FROM pgrondo.ready WHERE NOT traits ? 'back_off'
                                AND lane = ANY (pgrondo._recheck_lanes()))"""
        for _ in range(100):
            more = False
            for queue in QUEUES:
                self.at_once(self.claim, queue, 50)
                more |= self.last_claim.status["more"]
            if not more and not self.observer.value(sql):
                self.model.check_at_rest()
                return self.model.check_explanations() if self.has_faults else None
        raise AssertionError("the queues never let their workers sleep")

    def end_every_job(self):
        """The faults stop. Each job gets what it waits for from outside, and nothing else."""
        self.has_faults, model = False, self.model
        for queue in QUEUES:
            self.at_once(self.configure, queue, paused=0)
        for batch in model.batches.values():
            if not batch.closed:
                self.observer.call("close_batch", batch.id)
                batch.closed = True
        for _ in range(300):
            self.come_to_rest()
            calls = [(self.finish, job) for job in model.having("running")]
            for job in model.having("waiting"):
                if job.why == "signal" and job.awaits_signal:
                    calls.append((self.signal, job.id))
                elif job.why in ("scheduled", "retry"):
                    calls.append((self.pass_time, job))
            if not calls and (dead := model.having("dead")):
                calls = [(self.change_jobs, self.pick(["retry", "discard"]), dead)]
            for call in calls:
                self.at_once(*call)
            if not calls and not model.having("waiting"):
                ring.tally(self.observer)
                return
            if not calls:
                # A retried on_success waits for cancelled members until its batch expires.
                waiting = len(model.having("waiting"))
                self.grow_old(25)
                assert len(model.having("waiting")) < waiting, model.having("waiting")
        raise AssertionError(f"these never end: {model.having(*LIVE)}")
