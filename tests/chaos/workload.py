"""Producers. Each transaction uses one feature, beside a row of the application's own."""

import random
import time

import psycopg
from psycopg.types.json import Jsonb

from .deployment import Caller
from .fleet import LANGUAGES
from .ledger import Job, Transaction

CAP = 3
RATE, BURST = 20, 5
# Crashes use attempts up, and a job's fate must not depend on how many hit it.
STUBBORN = {"max_attempts": 1000, "backoff": "20ms"}


def configure(operator):
    operator.call("configure", "retention", "15s")
    operator.call("configure", "snapshot_grace", "3s")
    operator.call("configure_queue", "capped", {"max_running": CAP})
    operator.call("configure_queue", "rated", {"rate": f"{RATE}/s", "burst": BURST})
    operator.call("set_schedule", "tick", "* * * * * *", "work", {"n": 0}, "cron")


class Producer:
    def __init__(self, site, ledger, seed):
        self.ledger, self.name = ledger, seed
        self.random = random.Random(seed)
        self.caller = Caller(lambda: site.url("producer"))
        self.follow_ups = []
        self.doubtful = []
        self.deck = []

    def close(self):
        self.caller.close()

    def transact(self, fill, commit=True):
        self.current = transaction = Transaction(self.ledger.numbers()[0])

        def work(db):
            db.run("BEGIN")
            db.run("INSERT INTO app.sale VALUES (%s)", transaction.n)
            fill(db)
            if commit:
                transaction.outcome = "in doubt"
                db.run("COMMIT")
                transaction.outcome = "committed"
            else:
                db.run("ROLLBACK")

        try:
            self.caller.attempt(work)
        except psycopg.OperationalError:
            time.sleep(0.05)
        self.ledger.record(transaction)
        return transaction

    def add(self, db, kind, queue, options=None, **expected):
        job = Job(self.ledger.numbers()[0], kind, queue, **expected)
        self.current.jobs.append(job)
        job.id = db.enqueue(kind, {"n": job.n}, queue, **STUBBORN | (options or {}))
        return job

    def anywhere(self):
        return self.random.choice(LANGUAGES)

    def with_sdk(self):
        return self.random.choice(("rust", "python"))

    def step(self):
        """Deals from a shuffled deck, so that a short run uses every feature too."""
        if not self.deck:
            self.deck = self.random.sample(FEATURES, len(FEATURES))
        feature, self.planned = self.deck[-1], []
        transaction = self.transact(lambda db: feature(self, db), self.random.random() > 0.1)
        if transaction.outcome != "rolled back":
            self.deck.pop()
            self.follow_ups += [(transaction, call) for call in self.planned]
        if self.random.random() < 0.3:
            self.follow_up()

    def follow_up(self):
        """Sends the cancels and signals that jobs wait for."""
        for transaction, call in self.follow_ups:
            if transaction.outcome == "in doubt":
                # Those are settled at the end: the id may be another job's by now.
                self.doubtful.append((transaction, call))
            else:
                self.caller.call(*call)
        self.follow_ups = []

    def bulk(self, count):
        def fill(db):
            self.current.bulk = numbers = self.ledger.numbers(count)
            db.run(
                "SELECT cardinality(pgrondo.enqueue_many('plain', ARRAY("
                "SELECT jsonb_build_object('n', n) FROM generate_series(%s::int, %s::int) n"
                "), 'bulk'))",
                *(numbers[0], numbers[-1]),
            )

        self.transact(fill, self.random.random() > 0.05)

    def priorities(self, db):
        for priority in range(1, 6):
            self.add(db, "work", self.anywhere(), {"priority": priority, "meta": {"tag": "x"}})

    def delays(self, db):
        delay = self.random.uniform(0.05, 2)
        self.add(db, "work", self.anywhere(), {"delay": delay}, not_before=self.began(db) + delay)

    def began(self, db):
        return db.value("SELECT date_part('epoch', now())")

    def failures(self, db):
        self.add(db, "flaky", self.anywhere())
        self.add(db, "snooze", self.with_sdk())
        self.add(db, "fatal", self.with_sdk(), fate="dead")

    def timeouts(self, db):
        self.add(db, "slow", self.anywhere(), {"timeout": "200ms"})

    def cancels(self, db):
        never = {"fate": "cancelled", "may_run": False}
        self.add(db, "work", self.anywhere(), {"expires_at": "2001-01-01T00:00:00Z"}, **never)
        waiting = self.add(db, "work", self.anywhere(), {"delay": "1d"}, **never)
        running = self.add(db, "hang", self.anywhere(), {"timeout": "5s"}, fate="cancelled")
        self.planned += [("cancel", waiting.id), ("cancel", running.id)]

    def effects(self, db):
        for queue in ("rust", "python", "rust"):
            self.add(db, "effect", queue)

    def keys(self, db):
        for _ in range(6):
            limit = self.random.choice((1, 1, 2))
            # One producer to a key, so that the order of `n` is the order of the commits.
            key = {"key": f"{self.name}-{limit}-{self.random.randrange(2)}", "key_limit": limit}
            kind = self.random.choice(("work", "work", "work", "flaky"))
            self.add(db, kind, "keyed", key | {"priority": self.random.randint(1, 5)}, **key)

    def limits(self, db):
        for queue in ["capped"] * 6 + ["rated"] * 2:
            self.add(db, "work", queue)

    def uniqueness(self, db):
        job = Job(self.ledger.numbers()[0], "work", "rust")
        options = STUBBORN | {"unique_key": str(self.random.randrange(2)), "delay": "1s"}
        asked = [{"kind": job.kind, "args": {"n": job.n}, "queue": job.queue, "options": options}]
        [(job.id, duplicate)] = db.rows("SELECT * FROM pgrondo.enqueue_jobs(%s)", Jsonb(asked))
        # A duplicate stays out of the ledger, so a run of it would be that of an unknown job.
        if not duplicate:
            self.current.jobs.append(job)

    def dependencies(self, db):
        parents = [self.add(db, kind, self.anywhere()) for kind in ("work", "flaky", "work")]
        after = {"after": [parent.id for parent in parents]}
        self.add(db, "work", self.anywhere(), after, parents=tuple(p.n for p in parents))

    def batches(self, db):
        callback = Job(self.ledger.numbers()[0], "work", self.anywhere())
        self.current.jobs.append(callback)
        asked = {"kind": "work", "args": {"n": callback.n}, "queue": callback.queue}
        batch = db.call("create_batch", {"on_success": asked | {"options": STUBBORN}})
        callback.id = db.value("SELECT on_success FROM pgrondo.batches WHERE id = %s", batch)
        members = [self.add(db, k, self.anywhere(), {"batch": batch}) for k in ("work", "flaky")]
        callback.parents = tuple(member.n for member in members)
        db.call("close_batch", batch)

    def workflows(self, db):
        job = self.add(db, "flow", self.with_sdk())
        self.planned.append(("signal", job.id, "go", Jsonb(job.n)))

    def settle_doubts(self):
        """Follows up the transactions whose commit turns out to have happened."""
        for transaction, (function, job_id, *rest) in self.doubtful:
            for (args,) in self.caller.rows("SELECT args FROM pgrondo.job(%s)", job_id):
                if any(job.n == args["n"] for job in transaction.jobs):
                    self.caller.call(function, job_id, *rest)


FEATURES = [
    Producer.priorities,
    Producer.delays,
    Producer.failures,
    Producer.timeouts,
    Producer.cancels,
    Producer.effects,
    Producer.keys,
    Producer.keys,
    Producer.limits,
    Producer.uniqueness,
    Producer.uniqueness,
    Producer.dependencies,
    Producer.batches,
    Producer.workflows,
]
