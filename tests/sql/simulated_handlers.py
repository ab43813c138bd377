"""What handlers do beside ending their jobs: calls, steps and feeds. And signals by unique key."""

from model_of_features import LIVE, Job, Model
from psycopg.types.json import Jsonb
from simulation import LEVELS, QUEUES, Simulation

# A job with one of these never calls. Two callers that held the keys of each other's jobs would
# wait for ever, as asked.
LEAF_KEYS, LEAF_UNIQUE = {"strict": "strict leaf", "tenant": "leaf"}, "w"


class ModelOfHandlers(Model):
    def called(self, job, *names):
        return [self.jobs[child] for name in names or job.calls for child in job.calls[name]]

    def note_what_has_come(self, job):
        super().note_what_has_come(job)
        job.seen_ended |= {child.id for child in self.called(job) if child.status not in LIVE}
        job.doomed |= bool(job.follows) and self.jobs[job.follows].status == "cancelled"

    def update(self, job, ticket, ending):
        was_live, was_pruned = job.status in LIVE, job.pruned
        super().update(job, ticket, ending)
        if was_live != (job.status in LIVE):
            for child in self.called(job):
                follows = child.follows == job.id and "unique_key" not in child.options
                child.orphaned = follows and child.status in LIVE and job.status == "cancelled"
        if job.pruned and not was_pruned:
            callers = [c for c in self.having(*LIVE, "dead") if job in self.called(c)]
            assert all(c.retried for c in callers), f"{job} is pruned before its caller"

    def observe(self, expected):
        super().observe(expected)
        (entries,) = self.read("SELECT id, seq, value FROM pgrondo.feed_entry ORDER BY id, seq")
        for job in self.jobs.values():
            feed = [(entry.seq, entry.value) for entry in entries if entry.id == job.id]
            if job.may_be_forgotten and not feed:
                job.feed = []
            assert feed == list(enumerate(job.feed, 1)) and not (feed and job.pruned), (job, feed)

    def may_wake(self, job):
        ended = [name for name in job.awaits_calls if job.seen_ended >= {*job.calls[name]}]
        return super().may_wake(job) or bool(ended)

    def reasons(self, job):
        return {"children"} if job.why == "signal" and job.awaits_calls else super().reasons(job)

    def has_reason_to_wait(self, job):
        assert not job.orphaned, f"{job} was not cancelled with its caller"
        for name in job.awaits_calls if job.why == "signal" else ():
            if not any(child.status in LIVE for child in self.called(job, name)):
                return False
        return super().has_reason_to_wait(job)


class WithHandlers(Simulation):
    model_type = ModelOfHandlers

    def weights(self):
        return super().weights() | {self.call: 7, self.emit: 3, self.save_step: 3}

    def producer_calls(self):
        return [*super().producer_calls(), self.signal_unique]

    def options(self):
        return super().options() | ({"step_attempts": 2} if self.chance(0.4) else {})

    def signal_unique(self):
        queue, key = self.pick(QUEUES), self.pick("uv")
        self.tx.is_entangled = True
        if not self.db.call("signal_unique", "k", key, "go", Jsonb(None), queue):
            holders = [j for j in self.model.having(*LIVE) if not (j.must_stop or j.expired)]
            # Nor may it miss a holder, unless its snapshot is older, or it has completed that job.
            assert self.tx.level != LEVELS[0] or not [
                job
                for job in holders
                if (job.queue, job.options.get("unique_key")) == (queue, key)
                and job.id not in self.tx.expected
            ]
            return None
        job_id = self.db.value("SELECT id FROM pgrondo.sent_signal ORDER BY sent_at DESC LIMIT 1")

        def count():
            job = self.model.jobs[job_id]
            assert job.options["unique_key"] == key
            self.count_signal(job)

        self.tx.effects.append(count)
        return job_id

    def child(self):
        options = self.options()
        if "key" in options:
            options["key"] = LEAF_KEYS[options["key"]]
        if self.chance(0.25):
            options = {"max_attempts": 2, "unique_key": LEAF_UNIQUE}
        return {"kind": "k", "queue": self.pick(QUEUES), "options": options}

    def call(self):
        callers = [
            job
            for job in self.model.having("running")
            if job.options.get("key") not in LEAF_KEYS.values()
            if job.options.get("unique_key") != LEAF_UNIQUE
        ]
        if not (job := self.pick([j for j in callers if j.calls] * 2 + callers)):
            return None
        self.tx.may_wait, name, detach = True, self.pick("ab"), self.chance(0.2)
        if name in job.calls:
            return self.call_again(job, name)
        jobs = [self.child() for _ in range(self.rng.randint(1, 3))]
        if needs_its_key := "key" in job.options and self.model.key_limit(job) == 1 and detach:
            jobs[0] = {"kind": "k", "queue": job.queue, "options": {"key": job.options["key"]}}
            self.tx.may_be_refused = True
        last_id = self.last_id()
        answer = self.db.call("call_jobs", job.lease, job.id, name, Jsonb(jobs), {"detach": detach})
        assert answer == {"status": "waiting"} and not needs_its_key
        sql = "SELECT jobs FROM pgrondo.job_call WHERE id = %s AND name = %s"
        ids = self.db.value(sql, job.id, name)
        for child, asked in dict(zip(ids, jobs, strict=True)).items():
            if child > last_id:
                follows = None if detach else job.id
                made = Job(child, asked["queue"], asked["options"], follows=follows)
                made.is_notice = job.is_notice
                self.add(made)
            else:
                assert self.model.jobs[child].options == asked["options"]
        self.tx.effects.append(lambda: job.calls.update({name: ids}))
        return job.id, name, ids, jobs, detach

    def last_id(self):
        return self.db.value("SELECT last_value FROM pgrondo.job_id")

    def call_again(self, job, name):
        children, earlier = self.model.called(job, name), job.answers.get(name, {})
        jobs = Jsonb([{"kind": "k"}] * len(children))
        answer = self.db.call("call_jobs", job.lease, job.id, name, jobs)
        is_final = set(earlier.values()) == {"completed"}
        is_waiting = not is_final and any(child.status in LIVE for child in children)
        assert (answer["status"] == "waiting") == is_waiting, (job, children, answer)
        if not is_waiting:
            states = {row["id"]: row["state"] for row in answer["jobs"]}
            for child in children:
                now = "dead" if child.status == "discarded" else child.status
                allowed = {"completed" if earlier.get(child.id) == "completed" else now}
                # Only a caller that had ended can have lost one.
                if job.retried and child.may_be_forgotten:
                    allowed.add(earlier.get(child.id, "cancelled"))
                assert states[child.id] in allowed, (job, child, answer)
            self.tx.effects.append(lambda: job.answers.update({name: states}))
            self.store(job, ("call", name))
        return job.id, name, answer

    def report(self, job):
        if not job.calls or self.chance(0.4):
            return super().report(job)
        calls = self.rng.sample(list(job.calls), self.rng.randint(1, len(job.calls)))
        report = self.wait_for_signal(job) if self.chance(0.3) else {"outcome": "waiting"}
        return report and report | {"calls": calls}

    def expect_outcome(self, job, report):
        super().expect_outcome(job, report)
        self.tx.set(job, awaits_calls=tuple(report.get("calls", ())))

    def save_step(self):
        if job := self.pick(self.model.having("running")):
            self.tx.may_wait, name = True, self.pick("xyz")
            self.db.call("save_step", job.lease, job.id, name, {})
            self.store(job, name)
            return job.id, name

    def emit(self):
        if job := self.pick(self.model.having("running")):
            # Only for another writer of the same feed.
            self.tx.may_wait = any(job.id in tx.feeds for tx in self.open.values())
            values = [self.rng.getrandbits(20) for _ in range(self.rng.randint(1, 3))]
            arrays = [[one] * len(values) for one in (job.lease, job.id, "emit")]
            sql = "SELECT pgrondo.append_feed(%s::bigint[], %s::bigint[], %s::text[], %s::jsonb[])"
            assert self.db.rows(sql, *arrays, [*map(Jsonb, values)]) == []
            self.tx.feeds.add(job.id)
            self.tx.effects.append(lambda: job.feed.extend(values))
            return job.id, values

    def grow_old(self, hours):
        ended = self.model.having("completed", "cancelled", "dead")
        if job := self.pick(j for j in ended if j.feed and not (j.calls or j.may_be_forgotten)):
            print(f"job {job.id} is erased")
            assert self.observer.call("erase", job.id)
            job.feed, job.steps, job.signals_sent = [], set(), 0
            job.signals_taken.clear()
        super().grow_old(hours)
