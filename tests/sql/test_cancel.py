"""Cancelling a job wherever it is, and while it moves."""

import pytest
from interleaving import impatient, waiting
from shortcuts import changed, end, kill, lapse, make_due, tally


def test_a_waiting_job_ends_at_once_and_its_neighbours_stay(db):
    before, ready, after = db.enqueue_many(3)
    others = [db.enqueue(**options) for options in ({"delay": 9}, {"key": "a"}, {"after": [after]})]
    for job in (ready, *others):
        assert db.call("cancel", job)
        assert (db.state(job), db.job(job).attempt) == ("cancelled", 0)
    assert db.drain() == [before, after]
    assert tally(db).cancelled == 4


def test_an_ended_or_unknown_job_is_left_alone(db):
    done, dead, cancelled = db.enqueue_many(3)
    end(db, done)
    kill(db, dead)
    db.call("cancel", cancelled)
    assert not any(db.call("cancel", job) for job in (done, dead, cancelled, 999, -1, None))
    assert (db.state(done), db.state(dead)) == ("completed", "dead")


def test_a_running_job_is_asked_to_stop_and_ends_unless_it_completes(db):
    outcomes = ["completed", "failed", "snoozed", "released", "crashed", "unknown_kind"]
    *ids, bystander = db.enqueue_many(len(outcomes) + 1)
    claim = db.claim(99)
    assert all(db.call("cancel", job) for job in ids)
    assert sorted(db.heartbeat(claim)["cancel"]) == ids
    for job, outcome in zip(ids, outcomes, strict=True):
        assert db.finish(claim, [job], outcome=outcome) == {}
    db.finish(claim, [bystander], outcome="released")
    assert [db.state(job) for job in ids] == ["completed"] + ["cancelled"] * 5
    assert db.state(bystander) == "ready"


def test_a_cancel_outlives_the_job_s_worker(db, connect):
    job, worker = db.enqueue(), connect()
    lapse(db, worker, worker.claim())
    db.call("cancel", job)
    db.call("rescue")
    assert db.state(job) == "cancelled"


def test_a_cancel_that_waits_for_a_claim_of_the_neighbours_finds_its_job(db, connect):
    first, job = db.enqueue_many(2)
    worker, canceller = connect(), connect()
    worker.run("BEGIN")
    assert worker.claim().ids == [first]
    with waiting(db, canceller, lambda: canceller.call("cancel", job)) as cancelled:
        worker.run("COMMIT")
    assert cancelled.result()
    assert (db.state(first), db.state(job)) == ("running", "cancelled")


@pytest.mark.parametrize("options", [{}, {"delay": 99}, {"key": "a"}])
def test_a_cancel_follows_a_job_into_running(db, connect, options):
    job, worker, canceller = db.enqueue(**options), connect(), connect()
    if "delay" in options:
        make_due(db, job)
    worker.run("BEGIN")
    claim = worker.claim()
    with waiting(db, canceller, lambda: canceller.call("cancel", job)) as cancelled:
        worker.run("COMMIT")
    assert cancelled.result()
    assert worker.heartbeat(claim)["cancel"] == [job]


@pytest.mark.parametrize(("outcome", "state"), [("failed", "cancelled"), ("completed",) * 2])
def test_a_cancel_follows_a_job_out_of_running(db, connect, outcome, state):
    job, worker, canceller = db.enqueue(), connect(), connect()
    claim = worker.claim()
    worker.run("BEGIN")
    worker.finish(claim, outcome=outcome)
    with waiting(db, canceller, lambda: canceller.call("cancel", job)) as cancelled:
        worker.run("COMMIT")
    assert (cancelled.result(), db.state(job)) == (state == "cancelled", state)


@pytest.mark.parametrize("state", ["ready", "running"])
def test_cancels_of_different_jobs_on_shared_tickets_do_not_wait_for_each_other(db, connect, state):
    mail, sms = (db.enqueue_many(3, queue=queue) for queue in ("mail", "sms"))
    claims = [db.claim(3, queue) for queue in ("mail", "sms") if state == "running"]
    one, two = connect(), connect()
    for session, job in ((one, mail[0]), (two, sms[0])):
        session.run("BEGIN")
        assert session.call("cancel", job)
    for session, job in ((one, sms[1]), (two, mail[1])):
        assert impatient(session).call("cancel", job)
    one.run("COMMIT")
    two.run("COMMIT")
    started = db.drain("mail") + db.drain("sms")
    if state == "ready":
        assert started == [mail[2], sms[2]]
        assert [db.state(job) for job in mail[:2] + sms[:2]] == ["cancelled"] * 4
    else:
        assert sorted(db.heartbeat(*claims)["cancel"]) == mail[:2] + sms[:2]


def test_a_postponed_cancel_is_rolled_back_with_its_transaction(db, connect):
    first, second = db.enqueue_many(2)
    one, two = connect(), connect()
    for session, job in ((one, first), (two, second)):
        session.run("BEGIN")
        assert session.call("cancel", job)
    one.run("COMMIT")
    two.run("ROLLBACK")
    assert db.drain() == [second]


@pytest.mark.parametrize("obstacle", ["the queue's lock", "a move"])
def test_a_job_whose_cancel_was_postponed_never_starts(db, connect, obstacle):
    first, second, third = db.enqueue_many(3)
    one, two = connect(), connect()
    one.run("BEGIN")
    one.call("cancel", first)
    assert two.call("cancel", second)
    one.run("COMMIT")
    one.run("BEGIN; SELECT pgrondo._try_lock_queue('default')")
    queue = "other" if obstacle == "a move" else "default"
    if obstacle == "a move":
        changed(db, "move", {"ids": [second, third]}, to=queue)
    assert db.claim(9, queue).ids == [third]
    assert db.state(second) == "cancelled"
    one.run("COMMIT")
    assert db.call("retry", second)
    assert db.drain(queue) + db.drain() == [second]
    assert db.rows("SELECT * FROM pgrondo.late_cancel") == []
