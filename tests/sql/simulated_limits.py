"""Rates, costs, back-offs and on_dead.

Tokens come so slowly, and back-offs last so long, that time passes for them only when the
simulation says so. Then every bucket is full again.
"""

from collections import defaultdict
from contextlib import contextmanager

from model_of_features import Job
from psycopg.types.json import Jsonb
from simulated_handlers import ModelOfHandlers, WithHandlers
from simulation import QUEUES

KEY_BURST, QUEUE_BURST, RATED = 3, 25, "other"
METERED = {"key_rate": "1/d", "key_burst": KEY_BURST}
NOTICE = {"kind": "k", "queue": "other", "options": {"max_attempts": 2, "priority": 1}}
PASS_TIME = """
    UPDATE pgrondo.bucket SET counted_at = counted_at - interval '100 days';
    UPDATE pgrondo.key_bucket SET counted_at = counted_at - interval '100 days',
        wakes_at = wakes_at - interval '100 days', idle_at = idle_at - interval '100 days';
    UPDATE pgrondo.backed_off SET until = until - interval '100 days';
    UPDATE pgrondo.timer SET due = clock_timestamp(), stamp = pg_current_xact_id() WHERE id < 0"""


class ModelOfLimits(ModelOfHandlers):
    def __init__(self, observer):
        super().__init__(observer)
        # The tokens used, by queue and key, and the back-offs. No key stands for the whole queue.
        self.spent, self.back_offs = defaultdict(int), []

    def buckets(self, job):
        """Each bucket that a start of the job takes tokens from, with its burst."""
        if job.queue == RATED:
            yield (job.queue, None), QUEUE_BURST
        if "key_rate" in job.options:
            yield (job.queue, job.options["key"]), KEY_BURST

    def is_backed_off(self, job):
        scopes = {(job.queue, None), (job.queue, job.options.get("key"))}
        return any((queue, key) in scopes for queue, key, _ in self.back_offs)

    def check_limits(self, queue, started):
        super().check_limits(queue, started)
        needed = defaultdict(int)
        for job in started:
            assert not self.is_backed_off(job), f"{job} starts during a back-off"
            for bucket, burst in self.buckets(job):
                needed[bucket] += min(job.options.get("cost", 1), burst)
                assert self.spent[bucket] + needed[bucket] <= burst, f"{job} has no tokens"

    def pay(self, job):
        for bucket, _ in self.buckets(job):
            self.spent[bucket] += job.options.get("cost", 1)

    def lacks_tokens(self, job):
        """Whether any job that it may stand behind could be too dear."""
        return any(
            self.spent[queue, key] + min(other.options.get("cost", 1), burst) > burst
            for other in self.having("waiting")
            for (queue, key), burst in self.buckets(other)
            if queue == job.queue and key in (None, job.options.get("key"))
        )

    def reasons(self, job):
        reasons = super().reasons(job)
        if job.why not in (None, "key") or reasons == {"paused"}:
            return reasons
        if self.is_backed_off(job):
            return {"back_off"}
        return reasons | ({"key_rate", "rate_limit"} if self.lacks_tokens(job) else set())

    def has_reason_to_wait(self, job):
        is_in_line = job.why in (None, "key") and not job.orphaned
        if is_in_line and (self.is_backed_off(job) or self.lacks_tokens(job)):
            return True
        return super().has_reason_to_wait(job)


class WithLimits(WithHandlers):
    model_type = ModelOfLimits

    def __init__(self, seed, sessions):
        super().__init__(seed, sessions)
        self.observer.call("configure_queue", RATED, {"rate": "1/d", "burst": QUEUE_BURST})
        self.observer.call("configure_queue", "default", {"on_dead": NOTICE})

    def weights(self):
        return super().weights() | {self.back_off: 0.7}

    def options(self):
        options = super().options()
        if "key" in options and self.chance(0.4):
            options |= METERED
        if self.chance(0.25):
            options["cost"] = self.pick([2, 5])
        if self.chance(0.3):
            options["on_dead"] = NOTICE | {"queue": "default"}
        return options

    def claim(self, queue=None, wanted=None):
        answer = super().claim(queue, wanted)
        for job in map(self.model.jobs.get, self.last_claim.ids):
            self.tx.effects.append(lambda job=job: self.model.pay(job))
        return answer

    def back_off(self):
        queue, key = self.pick(QUEUES), self.pick([None, "strict", "tenant", "leaf"])
        self.db.call("back_off", queue, Jsonb("30d"), key)
        self.expect_back_off(queue, key)
        return queue, key

    def expect_back_off(self, queue, key):
        self.tx.effects.append(lambda: self.model.back_offs.append((queue, key, object())))

    def configure(self, queue=None, **settings):
        answer = super().configure(queue, **settings)
        if answer and answer[1] == {"paused": 0}:
            # A resume ends the back-offs that it can see.
            ended = [each for each in self.model.back_offs if each[0] == answer[0]]
            kept = self.model.back_offs
            self.tx.effects.append(lambda: [kept.remove(each) for each in ended if each in kept])
        return answer

    def report(self, job):
        if self.chance(0.04):
            return {"outcome": "snoozed", "delay": "30d", "scope": self.pick(["key", "queue"])}
        return super().report(job)

    def finish(self, job=None):
        with self.telling_of_deaths():
            return super().finish(job)

    def rescue(self):
        with self.telling_of_deaths():
            return super().rescue()

    @contextmanager
    def telling_of_deaths(self):
        id_before, self.notices = self.last_id(), {}
        yield
        for told in map(self.db.job, range(id_before + 1, self.last_id() + 1)):
            notice = self.notices.pop(told.args["job"])
            assert told.queue == notice["queue"]
            self.add(Job(told.id, told.queue, notice["options"], is_notice=True))
        assert not self.notices, "a death was not told of"

    def expect_outcome(self, job, report):
        super().expect_outcome(job, report)
        sql = "SELECT place FROM pgrondo._ticket_of(%s)"
        place = self.db.column(sql, job.id)
        if place and report.get("scope") == "queue":
            self.expect_back_off(job.queue, None)
        elif place and report.get("scope") == "key" and "key" in job.options:
            self.expect_back_off(job.queue, job.options["key"])
        default = NOTICE if job.queue == "default" and not job.is_notice else None
        notice = job.options.get("on_dead", default)
        if place == ["dead"] and notice:
            self.notices[job.id] = notice

    def refill(self):
        print("the buckets fill, and the back-offs end")
        self.observer.run(PASS_TIME)
        self.model.spent.clear()
        self.model.back_offs.clear()

    def come_to_rest(self):
        super().come_to_rest()
        if self.model.back_offs or any(map(self.model.lacks_tokens, self.model.having("waiting"))):
            self.refill()
            # At the end, no job may be left that only waits for tokens.
            (super() if self.has_faults else self).come_to_rest()
