"""Topics and schedules, which an app declares while its workers start, reload and stop."""

import uuid

from model_of_features import Job
from psycopg.types.json import Jsonb
from simulated_limits import METERED, ModelOfLimits, WithLimits
from simulation import LEVELS

# By name: its pattern, the topics that this matches, and its job.
SUBSCRIPTIONS = {
    "a": ("order.*", {"order.paid"}, "default", {"max_attempts": 2}),
    "b": ("#.paid", {"order.paid", "paid"}, "other", {"max_attempts": 2, "priority": 2}),
    "c": ("paid", {"paid"}, "default", {"max_attempts": 2, "key": "tenant", **METERED}),
}
# The names that each release of the app declares, as a subscription and as a schedule.
RELEASES = {1: "abc", 2: "ab", 3: "bc"}
SCHEDULED = {"max_attempts": 2, "delay": "1h"}
SAVED = """SELECT name, s.args, t.topic
           FROM pgrondo.schedules s FULL JOIN pgrondo.topic_subscriptions t USING (name)"""


def declaration(release):
    timing = {"spec": "@every 5000w", "missed": "all", "jitter": "1h"}
    return {
        "schedules": [
            {"name": name, "kind": "k", "args": release, "options": SCHEDULED, **timing}
            for name in RELEASES[release]
        ],
        "subscriptions": [
            {"name": name, "topic": topic, "kind": "k", "queue": queue, "options": options}
            for name, (topic, _, queue, options) in SUBSCRIPTIONS.items()
            if name in RELEASES[release]
        ],
    }


class ModelOfDeploys(ModelOfLimits):
    def __init__(self, observer):
        super().__init__(observer)
        # The release of each live worker, and the one that last saved each name.
        self.workers, self.saved = {}, {}
        # For each name that a declaration has lacked, the workers that have declared since.
        self.dropped = {}
        self.unwanted = set()

    def declare(self, worker, release):
        if self.workers.get(worker) == release:
            return
        self.workers[worker] = release
        for name in RELEASES[release]:
            self.saved[name] = release
            self.dropped.pop(name, None)
            self.unwanted.discard(name)
        for name in self.saved.keys() - {*RELEASES[release]}:
            self.dropped.setdefault(name, set()).add(worker)

    def is_unwanted(self, name):
        is_declared = any(name in RELEASES[release] for release in self.workers.values())
        return not is_declared and bool(self.dropped.get(name, set()) & self.workers.keys())

    def observe(self, expected):
        super().observe(expected)
        self.unwanted |= set(filter(self.is_unwanted, self.saved))
        (rows,) = self.read(SAVED)
        found = {row.name: row.args for row in rows}
        for name in self.unwanted - found.keys():
            del self.saved[name], self.dropped[name]
            self.unwanted.remove(name)
        assert found == self.saved and all(row.topic for row in rows), rows


class WithDeploys(WithLimits):
    model_type = ModelOfDeploys

    def __init__(self, seed, sessions):
        super().__init__(seed, sessions)
        self.workers = [uuid.uuid4() for _ in range(3)]
        self.at_once(self.declare)

    def weights(self):
        return super().weights() | {self.declare: 2, self.leave: 1, self.fire: 0.5}

    def producer_calls(self):
        return [*super().producer_calls(), self.publish]

    def begin(self, db, level):
        super().begin(db, level)
        self.open[db].subscriptions = {*self.model.saved}

    def declare(self):
        self.tx.may_wait, worker, release = True, self.pick(self.workers), self.pick(RELEASES)
        self.db.run("SELECT pgrondo.heartbeat(%s, '{}', %s)", worker, {"lease": "1h"})
        assert not self.db.call("declare", worker, "app", "code", declaration(release))["problems"]
        self.tx.effects.append(lambda: self.model.declare(worker, release))
        return self.workers.index(worker), release

    def leave(self):
        if worker := self.pick(self.model.workers):
            self.tx.may_wait = True
            self.db.call("leave", worker)
            self.tx.effects.append(lambda: self.model.workers.pop(worker))
            return self.workers.index(worker)

    def publish(self):
        topic = self.pick(["order.paid", "paid", "order.paid.late"])
        given = {"batch": batch} if self.chance(0.3) and (batch := self.use_batch()) else {}
        ids = self.db.call("publish", topic, Jsonb({}), given)
        seen = self.model.saved if self.tx.level == LEVELS[0] else self.tx.subscriptions
        wanted = [
            job
            for name, (_, topics, *job) in SUBSCRIPTIONS.items()
            if name in seen and topic in topics
        ]
        for job_id, (queue, options) in zip(ids, wanted, strict=True):
            self.add(Job(job_id, queue, options | given))
        return topic, ids

    def fire(self):
        self.tx.may_wait, name = True, self.pick(self.model.saved)
        self.db.run("UPDATE pgrondo.schedule SET next_at = now() WHERE name = %s", name)
        self.db.call("fire_schedules")
        job = self.db.job(self.last_id())
        assert (job.meta["schedule"], job.args) == (name, self.model.saved[name])
        assert 3599 < (job.run_at - job.enqueued_at).total_seconds() <= 7200
        self.add(Job(job.id, "default", SCHEDULED))
        return name, job.id

    def grow_old(self, hours):
        super().grow_old(hours)
        assert not any(map(self.model.is_unwanted, self.model.saved)), "upkeep left a dropped one"
