"""One run: start everything, apply load and faults, let the queue drain, and close the ledger."""

import collections
import contextlib
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from engine import wait_until

from . import workload
from .audit import Auditor
from .canary import Canary
from .deployment import PATIENCE, Caller, Site
from .disks import Disk
from .faults import Database, Network, Processes
from .fleet import SMALL_FLEET, USUAL_FLEET, WHOLE_FLEET, Fleet, Rust, languages_of
from .ledger import Ledger
from .logs import stalled_log
from .upgrade import Upgrade, latest_release
from .workload import FEATURES, RELEASED_FEATURES, Producer

# Producers hold back beyond these, so that a slow machine builds no endless backlog.
MOST_UNAUDITED = 250
MOST_BULK = 30_000
# The share of a run that is over when its upgrade begins.
UPGRADE_AT = 1 / 3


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
    long: bool = False
    disks: bool = False
    upgrade: bool = False
    plant: tuple[str, ...] = ()


class Run:
    def __init__(self, plan, folder):
        self.plan, self.folder = plan, folder
        self.ledger = Ledger()
        self.recoveries = collections.defaultdict(list)
        self.facts = {}
        self.calm, self.over = threading.Event(), threading.Event()
        self.features = RELEASED_FEATURES if plan.upgrade else FEATURES
        # The producers and lanes that have been through a whole deck, with every feature in use.
        self.dealt = set()
        self.ways = WHOLE_FLEET if plan.long else USUAL_FLEET if plan.faults else SMALL_FLEET
        self.languages = languages_of(self.ways)
        apps = workload.apps_of(self.languages)
        self.ledger.declared_schedules = {f"renamed-{language}" for language in apps}

    def execute(self):
        with contextlib.ExitStack() as stack:
            self.own = lambda thing: stack.enter_context(contextlib.closing(thing))
            self.deploy(stack)
            self.apply_load()
            self.drain()
            self.note_facts()
            self.auditor.close_the_books()
            self.facts |= self.fleet.count_completions(self.ledger.endings.values())
        return self

    def deploy(self, stack):
        plan, self.log_disk = self.plan, None
        release = latest_release() if plan.upgrade else None
        self.site = Site(stack, plan.route, plan.programs, plan.faults > 0, plan.disks, release)
        stack.callback(self.keep_logs, self.site.primary.folder)
        if plan.disks:
            self.log_disk = stack.enter_context(Disk(self.folder / "log-disk"))
            stack.callback(self.keep_logs, self.log_disk.path)
        if plan.faults:
            self.site.replicate_synchronously()
        self.operator = self.own(Caller(lambda: self.site.url("operator")))
        workload.configure(self.operator)
        if not release:
            workload.configure_new_features(self.site, self.languages)
        ways = [way for way in self.ways if way.is_released or not release]
        url = self.site.url("worker")
        self.fleet = self.own(Fleet(self.folder, url, plan.lease, ways, release))
        self.auditor = self.own(Auditor(self.site, self.ledger, self.fleet))
        self.canary("first").probe(self.fleet.workers, "at the start")
        if not release:
            workload.await_subscriptions(self.site, self.languages)

    def keep_logs(self, folder):
        for log in folder.glob("*.log"):
            shutil.copy(log, self.folder)

    def producer(self, name):
        seed = f"{self.plan.seed}-{name}"
        return self.own(Producer(self.site, self.ledger, seed, self.languages))

    def canary(self, name):
        return Canary(self.producer(name))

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
            self.own(lane(self.plan, self.site, self.fleet, self.canary(i), self.log_disk))
            for i, lane in enumerate((Processes, Network, Database))
            if self.plan.faults
        ]
        if self.plan.upgrade:
            self.upgrade_steps = Upgrade(self.site, self.fleet, lanes[0].canary, self.ways).steps()
        with ThreadPoolExecutor(8) as threads:
            load = [threads.submit(self.mix, producer) for producer in self.producers]
            load += [threads.submit(self.pour, self.producer("bulk"))]
            faults = [threads.submit(self.inflict, lane) for lane in lanes]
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
            producer.step(self.features)
            if not producer.deck and producer.features is FEATURES:
                self.dealt.add(producer)
        producer.follow_up()

    def pour(self, producer):
        """Spreads the bulk of the jobs over the whole run."""
        while not self.over.wait(0.1):
            behind = int(self.plan.jobs * self.progress()) - self.ledger.enqueued
            if self.auditor.backlog < MOST_BULK:
                most = min(max(behind, 2000), 10_000) if behind > 0 else 10
                producer.bulk(producer.random.randint(1, most))

    def inflict(self, lane):
        while True:
            has_every_feature, faults = self.features is FEATURES, lane.faults()
            for fault in lane.random.sample(faults, len(faults)):
                if self.calm.wait(lane.random.uniform(0, lane.rest)):
                    return
                self.suffer(fault, lane.canary)
                # In this lane, so that no two threads stop or start one worker.
                if isinstance(lane, Processes):
                    self.advance_upgrade(lane.canary)
            if has_every_feature:
                self.dealt.add(lane)

    def suffer(self, fault, canary):
        for _ in fault():
            healed = time.monotonic()
            canary.await_service(f"after {fault.__name__}")
            self.recoveries[fault.__name__].append(time.monotonic() - healed)

    def advance_upgrade(self, canary):
        if self.features is FEATURES or self.progress() < UPGRADE_AT:
            return
        self.facts.setdefault("jobs before the upgrade", self.ledger.enqueued)
        if step := next(self.upgrade_steps, None):
            self.suffer(step, canary)
        else:
            self.features = FEATURES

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

    def plant_stall(self, producer):
        """Asks of a Rust worker, whose subscriber waits for its log, what a supervisor promises."""
        worker = next(worker for worker in self.fleet.workers if isinstance(worker, Rust))
        canary = Canary(producer)
        with stalled_log(worker, canary):
            canary.probe([worker], "while its log was stalled", ["flaky"], patience=0.5)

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

        self.facts |= {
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
