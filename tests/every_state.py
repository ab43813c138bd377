"""Jobs in every state, for tests that move or migrate a queue and expect it to carry on."""

from engine import wait_until

QUEUE = "states"
STATES = {"scheduled", "blocked", "ready", "running", "retrying", "completed", "cancelled", "dead"}


def picture(db):
    return db.rows("SELECT * FROM pgrondo.jobs WHERE queue = %s ORDER BY id", QUEUE)


class EveryState:
    def __init__(self, db):
        def add(**options):
            return db.enqueue(queue=QUEUE, args={"big": 10**30}, **options)

        def run(**outcome):
            job = add()
            assert db.finish(db.claim(queue=QUEUE), **outcome) == {}
            return job

        run(outcome="completed", result=1)
        run(outcome="cancelled", error="not wanted")
        self.dead = run(outcome="failed", error="for good", fatal=True)
        self.later = [run(outcome="failed", error="for now", delay="1d"), add(delay="1d")]
        self.signalled = run(outcome="waiting", signal="go")
        add(key="acme", key_limit=1)
        self.held = wait_until("the key starts", lambda: (c := db.claim(queue=QUEUE)).ids and c)
        db.heartbeat(self.held, lease="1d")
        db.call("save_step", self.held.lease, self.held.ids[0], "first", {"done": True})
        add(key="acme", key_limit=1)
        add(after=self.later)
        self.unique = add(unique_key="once")
        self.batch = db.call("create_batch", {"on_success": {"kind": "k", "queue": QUEUE}})
        db.enqueue_many(100, queue=QUEUE, batch=self.batch)
        db.call("close_batch", self.batch)
        db.call("set_schedule", "yearly", "0 0 1 1 *", "k")
        db.call("configure_queue", QUEUE, {"max_running": 50})
        self.jobs = picture(db)
        assert {job.state for job in self.jobs} == STATES

    def assert_carries_on(self, db):
        assert picture(db) == self.jobs
        assert db.enqueue(queue=QUEUE, unique_key="once") == self.unique
        assert db.column("SELECT name FROM pgrondo.steps(%s)", self.held.ids[0]) == ["first"]
        assert db.column("SELECT name FROM pgrondo.schedules") == ["yearly"]
        assert db.enqueue(queue=QUEUE) > self.jobs[-1].id

        assert db.finish(self.held) == {}
        assert db.call("signal", self.signalled, "go")
        assert all(db.call("retry", job) for job in [self.dead, *self.later])

        def has_ended():
            db.run("CALL pgrondo.maintain()")
            db.drain(QUEUE)
            return sum(job.state == "completed" for job in picture(db)) == len(self.jobs)

        wait_until("all but the cancelled job have completed", has_ended)
        tally = "SELECT enqueued, completed, cancelled, live FROM pgrondo.tally WHERE queue = %s"
        assert db.rows(tally, QUEUE) == [(len(self.jobs) + 1, len(self.jobs), 1, 0)]
