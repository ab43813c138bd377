"""One run: start everything, apply load and faults, let the queue drain, and close the ledger."""

import collections
import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from engine import wait_until

from . import workload
from .audit import Auditor
from .deployment import PATIENCE, Caller, Site
from .faults import LANES
from .fleet import EVERY_WAY, LANGUAGES, ONE_OF_EACH_LANGUAGE, Fleet
from .ledger import Ledger
from .workload import Producer

# Producers hold back beyond these, so that a slow machine builds no endless backlog.
MOST_UNAUDITED = 250
MOST_BULK = 30_000


@dataclass
class Plan:
    """A run lasts until it has reached all of `seconds`, `jobs` and `faults`."""

    seed: int = 1
    seconds: float = 0
    jobs: int = 20_000
    faults: int = 0
    lease: int = 3
    route: str = "direct"
    programs: str | None = None
    plant: tuple[str, ...] = ()


class Run:
    def __init__(self, plan, folder):
        self.plan, self.folder = plan, folder
        self.ledger = Ledger()
        self.recoveries = collections.defaultdict(list)
        self.facts = {}
        self.calm, self.over = threading.Event(), threading.Event()
        self.dealt = set()

    def execute(self):
        plan = self.plan
        with contextlib.ExitStack() as stack:
            self.own = lambda thing: stack.enter_context(contextlib.closing(thing))
            self.site = Site(stack, plan.route, plan.programs, with_standby=plan.faults > 0)
            stack.callback(self.keep_server_logs)
            if plan.faults:
                self.site.replicate_synchronously()
            self.operator = self.own(Caller(lambda: self.site.url("operator")))
            workload.configure(self.operator)
            old_worker = self.own(Caller(lambda: self.site.primary.url))
            workload.declare_an_older_release(old_worker)
            old_worker.close()
            ways = EVERY_WAY if plan.faults else ONE_OF_EACH_LANGUAGE
            self.fleet = self.own(Fleet(self.folder, self.site.url("worker"), plan.lease, ways))
            self.auditor = self.own(Auditor(self.site, self.ledger, self.fleet))
            self.await_service(self.producer("first"))
            declared = "SELECT FROM pgrondo.topic_subscriptions WHERE app = 'chaos'"
            wait_until("the app has subscribed", lambda: self.operator.rows(declared), PATIENCE)
            self.apply_load()
            self.drain()
            self.note_facts()
            self.auditor.close_the_books()
            self.facts |= self.fleet.count_completions(self.ledger.endings.values())
        return self

    def keep_server_logs(self):
        for log in self.site.primary.folder.glob("*.log"):
            (self.folder / log.name).write_bytes(log.read_bytes())

    def producer(self, name):
        return self.own(Producer(self.site, self.ledger, f"{self.plan.seed}-{name}"))

    def fault_count(self):
        return sum(map(len, list(self.recoveries.values())))

    def progress(self):
        reached = (time.monotonic() - self.began, self.fault_count())
        wanted = (self.plan.seconds, self.plan.faults)
        return min([1] + [have / want for have, want in zip(reached, wanted, strict=True) if want])

    def apply_load(self):
        self.began = time.monotonic()
        self.producers = [self.producer(name) for name in "ab"]
        lanes = [
            self.own(lane(self.site, self.fleet, self.ledger, f"{self.plan.seed}-{lane.__name__}"))
            for lane in LANES
            if self.plan.faults
        ]
        with ThreadPoolExecutor(8) as threads:
            load = [threads.submit(self.mix, producer) for producer in self.producers]
            load += [threads.submit(self.pour, self.producer("bulk"))]
            faults = [
                threads.submit(self.inflict, each, self.producer(i)) for i, each in enumerate(lanes)
            ]
            try:
                while not (self.calm.is_set() and all(lane.done() for lane in faults)):
                    self.auditor.look()
                    for thread in load + faults:
                        if thread.done():
                            thread.result()
                    is_dealt = self.dealt >= {*self.producers, *lanes}
                    if is_dealt and self.progress() == 1 and self.ledger.enqueued >= self.plan.jobs:
                        self.calm.set()
                    time.sleep(0.25)
            finally:
                self.calm.set()
                self.over.set()
            for thread in load + faults:
                thread.result()

    def mix(self, producer):
        while not self.over.wait(0.03):
            if len(self.ledger.unaudited) > MOST_UNAUDITED:
                producer.follow_up()
                continue
            producer.step()
            if not producer.deck:
                self.dealt.add(producer)
        producer.follow_up()

    def pour(self, producer):
        """Spreads the bulk of the jobs over the whole run."""
        while not self.over.wait(0.1):
            is_behind = self.ledger.enqueued < self.plan.jobs * self.progress()
            if self.auditor.backlog < MOST_BULK:
                producer.bulk(producer.random.randint(1, 2000 if is_behind else 10))

    def inflict(self, lane, canary):
        while True:
            faults = lane.faults()
            for fault in lane.random.sample(faults, len(faults)):
                if self.calm.wait(lane.random.uniform(0, lane.rest)):
                    return
                for _ in fault():
                    healed = time.monotonic()
                    self.await_service(canary, f" after {fault.__name__}")
                    self.recoveries[fault.__name__].append(time.monotonic() - healed)
            self.dealt.add(lane)

    def await_service(self, canary, when=""):
        """Waits until a new job has completed in each language."""

        def fill(db):
            for language in LANGUAGES:
                canary.add(db, "work", language, {"priority": 1})

        def committed():
            transaction = canary.transact(fill)
            return transaction.outcome == "committed" and transaction

        ids = [job.id for job in wait_until(f"a commit lands{when}", committed, PATIENCE).jobs]
        sql = "SELECT FROM pgrondo.results(%s::bigint[])"
        wait_until(
            f"the jobs {ids} have run{when}",
            lambda: len(canary.caller.rows(sql, ids)) == len(ids),
            PATIENCE,
        )

    def drain(self):
        self.operator.call("remove_schedule", "tick")
        for producer in self.producers:
            producer.settle_doubts()
        for name in self.plan.plant:
            getattr(self, f"plant_{name}")(self.producer(name))
        fewest, since = float("inf"), time.monotonic()
        while (live := self.auditor.live_jobs()) and time.monotonic() < since + PATIENCE / 2:
            if live < fewest:
                fewest, since = live, time.monotonic()
            self.auditor.look()
            time.sleep(0.1)
        for worker in self.fleet.workers:
            self.fleet.assert_alive(worker)

    def plant_loss(self, producer):
        """Removes a committed job's ticket behind the queue's back."""
        [job] = producer.transact(lambda db: producer.add(db, "work", "rust", {"delay": "1d"})).jobs
        assert self.auditor.caller.rows(
            "DELETE FROM pgrondo.timer WHERE id = %s RETURNING 1", job.id
        )

    def plant_duplicate(self, producer):
        """Makes a job that has taken effect run again."""
        [job] = producer.transact(lambda db: producer.add(db, "effect", "rust")).jobs
        wait_until(
            "it completes", lambda: self.operator.insist(lambda db: db.state(job.id)) == "completed"
        )
        assert self.operator.call("retry", job.id)

    def note_facts(self):
        def value(sql):
            return self.auditor.caller.rows(sql)[0][0]

        self.facts = {
            "postgres": value("SHOW server_version"),
            "seconds": round(time.monotonic() - self.began),
            "segments pruned": value("SELECT sum(pruned)::int FROM pgrondo.segments"),
            "jobs rescued": value("SELECT sum(rescues)::int FROM pgrondo.tally"),
            # A producer's or a claim's lock ends with its transaction.
            "advisory locks of idle sessions": value(
                "SELECT count(*) FROM pg_locks l JOIN pg_stat_activity a USING (pid) WHERE"
                " locktype = 'advisory' AND state = 'idle' AND virtualtransaction LIKE '%/0'"
            ),
            "worker connections without TLS": value(
                "SELECT count(*) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)"
                " WHERE usename = 'worker' AND NOT ssl"
            ),
        }
