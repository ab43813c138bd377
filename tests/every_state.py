"""Jobs in every state, for tests that move or migrate a queue and expect it to carry on."""

from types import SimpleNamespace

from engine import wait_until

QUEUE = "states"
# A stored database must look the same however long it is kept.
FAR = "30000d"
STATES = {"scheduled", "blocked", "ready", "running", "retrying", "completed", "cancelled", "dead"}


def picture(db):
    return db.rows("SELECT * FROM pgrondo.jobs WHERE queue = %s ORDER BY id", QUEUE)


def fill(db):
    """Returns the ids that a test needs later, as JSON."""

    def add(**options):
        return db.enqueue(queue=QUEUE, args={"big": 10**30}, **options)

    def run(**outcome):
        job = add()
        assert db.finish(db.claim(queue=QUEUE), **outcome) == {}
        return job

    run(outcome="completed", result=1)
    run(outcome="cancelled", error="not wanted")
    notes = {"dead": run(outcome="failed", error="for good", fatal=True)}
    notes["later"] = [run(outcome="failed", error="for now", delay=FAR), add(delay=FAR)]
    notes["signalled"] = run(outcome="waiting", signal="go")
    notes["running"] = add(key="acme", key_limit=1)
    held = wait_until("the key starts", lambda: (c := db.claim(queue=QUEUE)).ids and c)
    notes["lease"] = held.lease
    db.heartbeat(held, lease=FAR)
    db.call("save_step", held.lease, notes["running"], "first", {"done": True})
    add(key="acme", key_limit=1)
    notes["child"] = add(after=notes["later"])
    notes["unique"] = add(unique_key="once")
    notes["batch"] = db.call("create_batch", {"on_success": {"kind": "k", "queue": QUEUE}})
    db.enqueue_many(100, queue=QUEUE, batch=notes["batch"])
    db.call("close_batch", notes["batch"])
    db.call("set_schedule", "yearly", "0 0 1 1 *", "k")
    db.call("configure_queue", QUEUE, {"max_running": 50})
    return notes


class EveryState:
    def __init__(self, db, notes=None):
        """With the notes of an earlier one, it takes up the jobs that are there."""
        self.notes = notes or fill(db)
        self.jobs = picture(db)
        assert {job.state for job in self.jobs} == STATES

    def assert_carries_on(self, db):
        notes = self.notes
        # A later version's view may have more columns.
        assert [job[: len(self.jobs[0])] for job in picture(db)] == self.jobs
        assert db.enqueue(queue=QUEUE, unique_key="once") == notes["unique"]
        assert db.column("SELECT name FROM pgrondo.steps(%s)", notes["running"]) == ["first"]
        assert db.column("SELECT name FROM pgrondo.schedules") == ["yearly"]
        assert db.enqueue(queue=QUEUE) > self.jobs[-1].id

        assert db.finish(SimpleNamespace(lease=notes["lease"], ids=[notes["running"]])) == {}
        assert db.call("signal", notes["signalled"], "go")
        assert all(db.call("retry", job) for job in [notes["dead"], *notes["later"]])

        def has_ended():
            db.run("CALL pgrondo.maintain()")
            db.drain(QUEUE)
            return sum(job.state == "completed" for job in picture(db)) == len(self.jobs)

        wait_until("all but the cancelled job have completed", has_ended)
        tally = "SELECT enqueued, completed, cancelled, live FROM pgrondo.tally WHERE queue = %s"
        assert db.rows(tally, QUEUE) == [(len(self.jobs) + 1, len(self.jobs), 1, 0)]
