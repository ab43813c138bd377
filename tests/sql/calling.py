"""A handler's side of calls, for the tests that need one."""

from psycopg.types.json import Jsonb
from shortcuts import serve, start

WAITING = {"status": "waiting"}


def child(queue="children", **options):
    return {"kind": "child", "queue": queue, "options": options}


class Caller:
    """A job in a queue of its own, which is running once this has been made."""

    def __init__(self, db, queue="default", **options):
        self.db, self.queue = db, queue
        self.id = db.enqueue(queue=queue, **options)
        assert self.runs()

    @classmethod
    def of(cls, db, queue):
        """The next job of a queue, in place of a new one."""
        caller = cls.__new__(cls)
        caller.db, caller.queue, caller.claim = db, queue, start(db, 1, queue)
        (caller.id,) = caller.claim.ids
        return caller

    def runs(self):
        """Claims the job, if it is ready."""
        claim = start(self.db, 1, self.queue)
        if claim.ids:
            assert claim.ids == [self.id]
            self.claim = claim
        return bool(claim.ids)

    def call(self, jobs, name="work", **options):
        return self.db.call("call_jobs", self.claim.lease, self.id, name, Jsonb(jobs), options)

    def finish(self, **outcome):
        assert self.db.finish(self.claim, **outcome) == {}

    def park(self, *names):
        self.finish(outcome="waiting", calls=list(names or ["work"]))

    def wait_for(self, jobs, **options):
        """Makes the call, parks, and has its recheck served. Returns the ids of the jobs."""
        assert self.call(jobs, **options) == WAITING
        self.park()
        serve(self.db, self.queue)
        return self.called()

    def called(self):
        return self.db.column("SELECT id FROM pgrondo.called_jobs(%s)", self.id)

    def answer(self, jobs, field="state"):
        return [job[field] for job in self.call(jobs)["jobs"]]
