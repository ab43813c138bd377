"""With step_attempts, a job dies only of failures in a row that store no step."""

import pytest
from calling import Caller
from interleaving import refused
from shortcuts import lapse, make_due


def fail(job, step=None):
    """Fails an attempt, and starts the next. Returns whether there was one."""
    if step is not None:
        job.db.call("save_step", job.claim.lease, job.id, str(step), {})
    job.finish(outcome="failed", delay=0)
    return job.runs()


@pytest.mark.parametrize("given_to", ["job", "queue"])
def test_each_step_has_its_own_attempts_and_a_replay_has_them_again(db, given_to):
    if given_to == "queue":
        db.call("configure_queue", "default", {"step_attempts": 3})
    job = Caller(db, **{"step_attempts": 3, "max_attempts": 1} if given_to == "job" else {})
    for step in range(11):
        assert fail(job, step) and fail(job)
        last = job.claim.jobs[0]
        assert last.attempt == last.options["max_attempts"] == db.job(job.id).max_attempts
    assert not fail(job) and (db.state(job.id), db.job(job.id).attempt) == ("dead", 23)
    assert db.call("retry", job.id) and job.runs()
    assert fail(job) and fail(job) and not fail(job)


def test_a_jobs_own_max_attempts_comes_before_its_queues_step_attempts(db):
    db.call("configure_queue", "default", {"step_attempts": 3})
    assert not fail(Caller(db, max_attempts=1), step=1)
    job = Caller(db)
    assert fail(job) and fail(job)
    db.call("configure_queue", "default", {"step_attempts": None})
    assert fail(job) and db.job(job.id).max_attempts == 20
    with refused("step_attempts must be a whole number from 1"):
        db.enqueue(step_attempts=0)


def test_the_back_off_starts_again_with_each_step(db):
    job = Caller(db, step_attempts=5, backoff=100)
    delays = []
    for step in ["a", "a", "a", "b"]:
        db.call("save_step", job.claim.lease, job.id, step, {})
        job.finish(outcome="failed")
        delays.append(db.value("SELECT date_part('epoch', due - now()) FROM pgrondo.timer"))
        make_due(db, job.id), job.runs()
    for delay, least in zip(delays, [100, 200, 400, 100], strict=True):
        assert least - 20 < delay <= least * 1.25


def test_a_rescue_counts_the_steps_of_each_job_on_a_shared_ticket(db, connect):
    stuck, advancing = db.enqueue_many(2, step_attempts=2)
    for attempt in range(2):
        worker = connect()
        claim = worker.claim(2)
        db.call("save_step", claim.lease, advancing, str(attempt), {})
        # From its sixth crash on, each counts as a failure.
        db.run("""UPDATE pgrondo.running SET traits = traits || '{"crashes": 5}'""")
        lapse(db, worker, claim)
        assert db.call("rescue") == 2
        make_due(db, *db.column("SELECT id FROM pgrondo.timer"))
    assert (db.state(stuck), db.state(advancing)) == ("dead", "retrying")
