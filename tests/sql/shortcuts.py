"""Steps that many tests take on the way to what they test."""


def make_due(db, *ids):
    """Stands in for the passing of time."""
    sql = """UPDATE pgrondo.timer SET due = clock_timestamp(), stamp = pg_current_xact_id()
             WHERE id = ANY (%s::bigint[])"""
    assert db.run(sql, list(ids)).rowcount == len(ids)


def fresh_rechecks(db, queue="default"):
    """How many of a queue's rechecks wait, not counting those that were put back for a lock."""
    sql = """SELECT count(*) FROM pgrondo.ready
             WHERE queue = %s AND lane = ANY (pgrondo._recheck_lanes())
               AND traits -> 'again' IS NULL"""
    return db.value(sql, queue)


def serve(db, queue="default"):
    """Serves a queue's rechecks, and those that they leave, without starting a job."""
    db.claim(0, queue)
    while fresh_rechecks(db, queue):
        db.claim(0, queue)


def start(db, max_jobs=100, queue="default"):
    serve(db, queue)
    return db.claim(max_jobs, queue)


def end(db, job, queue="default", **outcome):
    """Runs the next job, which must be this one."""
    claim = start(db, 1, queue)
    assert claim.ids == [job]
    assert db.finish(claim, **outcome) == {}


def kill(db, job, queue="default", error="boom"):
    end(db, job, queue, outcome="failed", error=error, fatal=True)


def lapse(db, worker, *claims):
    """The worker's last heartbeat, whose lease period is over when this returns."""
    worker.heartbeat(*claims, lease="1ms")
    db.run("SELECT pg_sleep(0.002)")


def tally(db, queue="default"):
    sql = "SELECT * FROM pgrondo.tally WHERE queue = %s"
    return db.run(sql, queue).fetchone()


def change(db, action, job_filter, **options):
    """Runs a bulk change to its end. Returns the answer of each step."""
    steps = []
    while options is not None:
        steps.append(db.call("change_jobs", action, job_filter, options))
        options = steps[-1]["next"]
    return steps


def changed(db, action, job_filter, **options):
    return sum(step["changed"] for step in change(db, action, job_filter, **options))
