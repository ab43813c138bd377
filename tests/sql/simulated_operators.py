"""The part of the simulation that operators and upkeep play."""

import ring
from model_of_features import LIVE, Job
from shortcuts import change

QUEUES = ("default", "other")


class Operators:
    def change_jobs(self, action=None, jobs=None):
        self.tx.may_wait = True
        action = action or self.pick(["cancel", "cancel", "retry", "retry", "discard", "move"])
        if jobs is None:
            statuses = {"retry": ("completed", "cancelled", "discarded", "dead", "waiting")}
            jobs = self.model.having(*statuses.get(action, (*LIVE, "dead")))
            jobs = self.rng.sample(jobs, min(len(jobs), self.rng.choice([1, 1, 2, 6])))
        options = {"to": self.pick(QUEUES)} if action == "move" else {}
        self.tx.has_cancelled |= action == "cancel"
        change(self.db, action, {"ids": [job.id for job in jobs]}, **options)
        for job in jobs:
            self.expect(action, job)
        return action, [job.id for job in jobs], options

    def cancel_side_by_side(self):
        """Chance alone seldom has two open transactions cancel neighbours on one ticket."""
        self.at_once(self.enqueue_neighbours)
        first, second, third = self.sessions
        for db, job in zip((first, second), list(self.model.jobs.values())[-2:], strict=True):
            self.act(db, self.change_jobs, "cancel", [job])
        self.act(third, self.claim)
        for db in self.rng.sample(list(self.open), len(self.open)):
            self.end(db, "COMMIT" if self.chance(0.8) else "ROLLBACK")

    def enqueue_neighbours(self):
        queue, options = self.pick(QUEUES), {"max_attempts": 2}
        for job_id in self.db.enqueue_many(3, queue=queue, **options):
            self.add(Job(job_id, queue, options))

    def expect(self, action, job):
        if action == "cancel" and job.status in LIVE:
            self.tx.set(job, must_stop=True)
            # Beside another open cancel it may be postponed, until a claim has come by.
            may_stay = job.status == "running" or any(
                tx.has_cancelled for tx in self.open.values() if tx is not self.tx
            )
            self.tx.expected[job.id] = {job.status if may_stay else "cancelled"}
        elif action == "discard" and job.status == "dead":
            self.tx.expected[job.id] = {"discarded"}
        elif action == "retry" and job.status not in LIVE:
            may_stay = "unique_key" in job.options or job.may_be_forgotten
            if not may_stay or self.db.rows(
                "SELECT FROM pgrondo._ticket_of(%s) WHERE place <> 'dead'", job.id
            ):
                self.tx.expected[job.id] = {"waiting"}
        elif action == "retry" and job.why in ("scheduled", "retry"):
            self.tx.set(job, too_early=False)

    def cancel_batch(self):
        self.tx.may_wait = True
        if batch := self.model.batches.get(self.pick(list(self.tx.batches)[-3:])):
            live = [job for job in self.model.members(batch.id) if job.status in LIVE]
            assert self.db.call("cancel_batch", batch.id) == len(live)
            sql = "SELECT state = 'cancelled' FROM pgrondo.batches WHERE id = %s"
            self.tx.set(batch, closed=True, cancelled=self.db.value(sql, batch.id))
            for job in self.model.having(*LIVE):
                is_retried_callback = job.awaits == batch.id and job.retried and job.why == "batch"
                if job in live:
                    self.tx.set(job, must_stop=True)
                elif is_retried_callback and job.callback == "on_success":
                    self.tx.set(job, doomed=True)
            return batch.id

    def configure(self, queue=None, **settings):
        self.tx.may_wait, queue = True, queue or self.pick(QUEUES)
        choices = {
            "key_limit": [None, 1, 1, 2],
            "max_running": [None, None, 4],
            "paused": [0, 0, 1],
        }
        name = self.pick(choices)
        settings = settings or {name: self.pick(choices[name])}
        if settings.get("paused") == self.model.settings[queue].get("paused", 0):
            # It would lock nothing, so the order of the commits would not say which call wins.
            return None
        if "paused" in settings:
            self.db.call("pause" if settings["paused"] else "resume", queue)
        else:
            self.db.call("configure_queue", queue, settings)
        self.tx.effects.append(lambda: self.model.settings[queue].update(settings))
        return queue, settings

    def upkeep(self):
        self.tx.may_wait = True
        self.db.call("_hurry_upkeep")
        self.tx.may_wait = False
        return self.db.call("upkeep_step")

    def grow_old(self, hours):
        print(f"{hours} hours pass")
        ring.age(self.observer, hours * 3600)
        for job in self.model.jobs.values():
            job.hours_since_end += hours * (job.status not in LIVE)
        for _ in range(100):
            ring.age_ring(self.observer, 0)
            self.observer.call("_hurry_upkeep")
            is_done = self.observer.call("upkeep_step") > 0
            self.model.observe({})
            if is_done:
                return
        raise AssertionError("upkeep never rests")
