"""Producers. Each transaction uses one feature, beside a row of the application's own."""

import contextlib
import random
import time
import uuid

import psycopg
from kit.waiting import wait_until
from psycopg.types.json import Jsonb

from .deployment import PATIENCE, Caller
from .ledger import Job, Transaction

CAP = 3
RATE, BURST = 20, 5
JITTER = 0.3
LINES, CHUNK = 12, 4
# Crashes use attempts up, and a job's fate must not depend on how many hit it.
STUBBORN = {"max_attempts": 1000, "backoff": "20ms"}
TICK = ("tick", "* * * * * *", "work", {"n": 0}, "cron")


def configure(operator):
    operator.call("configure", "retention", "15s")
    operator.call("configure", "snapshot_grace", "3s")
    operator.call("configure_queue", "capped", {"max_running": CAP})
    operator.call("configure_queue", "rated", {"rate": f"{RATE}/s", "burst": BURST})
    operator.call("set_schedule", *TICK)


def apps_of(languages):
    """The languages whose tasks declare a schedule and a subscription."""
    return [language for language in languages if language in ("python", "node")]


def configure_new_features(site, languages):
    """Those that the release lacks. Call it before the apps of the working tree start."""
    with contextlib.closing(Caller(lambda: site.url("operator"))) as operator:
        operator.call("set_schedule", *TICK, {"jitter": JITTER})
        operator.call("subscribe", "by hand", "order.*", "work", "rust", STUBBORN)
        operator.call("subscribe", "never sent", "order.*.late", "work", "rust")
    # An older version of each app has come and gone. The app must remove what it renamed since.
    with contextlib.closing(Caller(lambda: site.primary.url)) as caller:
        for language in apps_of(languages):
            worker = uuid.uuid4()
            schedule = {"name": f"misnamed-{language}", "spec": "@every 5000w", "kind": "plain"}
            caller.call("declare", worker, f"chaos-{language}", "code", {"schedules": [schedule]})
            caller.call("leave", worker)


def await_subscriptions(site, languages):
    sql = "SELECT FROM pgrondo.topic_subscriptions WHERE app LIKE 'chaos-%%' AND queue = %s"
    with contextlib.closing(Caller(lambda: site.url("operator"))) as operator:
        for app in apps_of(languages):
            wait_until(f"{app} has subscribed", lambda app=app: operator.rows(sql, app), PATIENCE)


class Producer:
    def __init__(self, site, ledger, seed, languages):
        self.ledger, self.name, self.languages = ledger, seed, languages
        self.random = random.Random(seed)
        self.caller = Caller(lambda: site.url("producer"))
        self.operator = Caller(lambda: site.url("operator"))
        self.follow_ups = []
        self.doubtful = []
        self.features, self.deck = None, []

    def close(self):
        self.caller.close()
        self.operator.close()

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

    def expect(self, kind, queue, **expected):
        job = Job(self.ledger.numbers()[0], kind, queue, **expected)
        self.current.jobs.append(job)
        return job

    def add(self, db, kind, queue, options=None, **expected):
        job = self.expect(kind, queue, **expected)
        job.id = db.enqueue(kind, {"n": job.n}, queue, **STUBBORN | (options or {}))
        return job

    def anywhere(self):
        return self.random.choice(self.languages)

    def with_sdk(self):
        return self.random.choice([each for each in self.languages if each != "exec"])

    def step(self, features):
        """Deals from a shuffled deck, so that a short run uses every feature too."""
        if not self.deck or features is not self.features:
            self.features, self.deck = features, self.random.sample(features, len(features))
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
        for _ in range(3):
            self.add(db, "effect", self.with_sdk())

    def keys(self, db):
        for _ in range(6):
            limit = self.random.choice((1, 1, 2))
            # One producer to a key, so that the order of `n` is the order of the commits.
            key = {"key": f"{self.name}-{limit}-{self.random.randrange(2)}", "key_limit": limit}
            kind = self.random.choice(("work", "work", "work", "flaky"))
            self.add(db, kind, "keyed", key | {"priority": self.random.randint(1, 5)}, **key)

    def limits(self, db):
        for _ in range(6):
            self.add(db, "work", "capped")
        self.add(db, "work", "rated")

    def costs(self, db):
        self.add(db, "work", "rated", {"cost": 3}, cost=3)

    def key_rates(self, db):
        """Both producers use the same keys, and ask for more at once than a bucket holds."""
        key = f"metered-{self.random.randrange(2)}"
        terms = {"key": key, "key_rate": f"{RATE}/s", "key_burst": BURST}
        for cost in (1, 2, 5, 5, 5):
            self.add(db, "work", "keyed", terms | {"cost": cost}, metered_by=key, cost=cost)

    def back_offs(self, db):
        key, began = f"{self.name}-throttled", self.began(db)
        for queue, scope, seconds in (("keyed", key, 1), ("capped", None, 0.2)):
            self.operator.call("back_off", queue, Jsonb(seconds), scope)
            self.add(db, "work", queue, {"key": scope}, not_before=began + seconds)
        queue = self.with_sdk()
        for kind in ("throttled", "work"):
            self.add(db, kind, queue, {"key": key})

    def deaths(self, db):
        """By an error, a timeout and a kill. A fault may turn any of them into a rescue."""
        for kind, queue, options in (
            ("fatal", self.with_sdk(), {}),
            ("hang", self.anywhere(), {"max_attempts": 1, "timeout": "200ms"}),
            ("killed", self.random.choice(apps_of(self.languages)), {"max_attempts": 1}),
        ):
            notice = self.expect("notice", self.with_sdk())
            its_options = STUBBORN | {"meta": {"n": notice.n}}
            on_dead = {"kind": notice.kind, "queue": notice.queue, "options": its_options}
            notice.sees = self.add(db, kind, queue, options | {"on_dead": on_dead}, fate="dead").id

    def add_parent(self, db, kind, called, delay=None, detach=False, **expected):
        options = STUBBORN | {"delay": delay}
        asked = [
            {"kind": job.kind, "args": {"n": job.n}, "options": options | {"queue": job.queue}}
            for job in called
        ]
        meta = {"children": asked, "detach": detach}
        return self.add(db, kind, self.with_sdk(), {"meta": meta}, **expected)

    def calls(self, db):
        children = [self.expect(kind, self.anywhere()) for kind in ("work", "flaky")]
        children.append(self.expect("fatal", self.with_sdk(), fate="dead"))
        self.add_parent(db, "parent", children, children=tuple(job.n for job in children))

    def cancelled_calls(self, db):
        attached = self.expect("work", self.anywhere(), fate="cancelled", may_run=False)
        detached = self.expect("work", self.anywhere())
        for child, how in ((attached, {"delay": "1d"}), (detached, {"delay": 1, "detach": True})):
            parent = self.add_parent(db, "doomed_parent", [child], fate="cancelled", **how)
            self.add(db, "cancel_parent", self.with_sdk(), {"meta": {"parent": parent.id}})

    def approvals(self, db):
        order, answer = str(uuid.uuid4()), self.random.choice(("approve", "reject"))
        job = self.add(db, "choose", self.with_sdk(), {"unique_key": order}, sees=[answer, order])
        self.planned.append(("signal_unique", job.kind, order, answer, Jsonb(order), job.queue))

    def step_attempts(self, db):
        """It fails more often in all than one step may, which leaves room for crashes."""
        self.add(db, "stumble", self.with_sdk(), {"step_attempts": 10, "meta": {"steps": 11}})

    def topics(self, db):
        n, next_n = self.ledger.numbers(2)
        jobs = [Job(n, "work", "rust"), Job(next_n, "subscriber", "python", sees="order.paid")]
        self.current.jobs += jobs
        for job, job_id in zip(jobs, db.call("publish", "order.paid", {"n": n}), strict=True):
            job.id = job_id
        if "node" in self.languages:
            job = self.expect("subscriber", "node", sees="invoice.sent")
            [job.id] = db.call("publish", job.sees, {"n": job.n})

    def chunks(self, db):
        queue = self.with_sdk()
        for fate in ("completed", "dead", "completed", "completed", "completed"):
            self.add(db, "chunked", queue, {"meta": {"fails": fate == "dead"}}, fate=fate)

    def feeds(self, db):
        self.add(db, "chatty", self.with_sdk(), {"meta": {"lines": LINES}})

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
        queue = self.anywhere()
        knows_callback = queue != "exec" and self.features is FEATURES
        callback = self.expect("callback" if knows_callback else "work", queue)
        asked = {"kind": callback.kind, "args": {"n": callback.n}, "queue": callback.queue}
        batch = db.call("create_batch", {"on_success": asked | {"options": STUBBORN}})
        callback.id = db.value("SELECT on_success FROM pgrondo.batches WHERE id = %s", batch)
        callback.sees = batch if callback.kind == "callback" else None
        members = [self.add(db, k, self.anywhere(), {"batch": batch}) for k in ("work", "flaky")]
        callback.parents = tuple(member.n for member in members)
        db.call("close_batch", batch)

    def workflows(self, db):
        job = self.add(db, "flow", self.with_sdk())
        self.planned.append(("signal", job.id, "go", Jsonb(job.n)))

    def settle_doubts(self):
        """Follows up the transactions whose commit turns out to have happened."""
        for transaction, call in self.doubtful:
            # No other job has its unique key, but another may have its id.
            sql = "SELECT FROM pgrondo.job(%s) WHERE (args -> 'n')::bigint = ANY (%s::bigint[])"
            numbers = [job.n for job in transaction.jobs]
            if call[0] == "signal_unique" or self.caller.rows(sql, call[1], numbers):
                self.caller.call(*call)


RELEASED_FEATURES = [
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
FEATURES = [
    *RELEASED_FEATURES,
    Producer.costs,
    Producer.key_rates,
    Producer.back_offs,
    Producer.deaths,
    Producer.calls,
    Producer.cancelled_calls,
    Producer.approvals,
    Producer.step_attempts,
    Producer.topics,
    Producer.chunks,
    Producer.feeds,
]
