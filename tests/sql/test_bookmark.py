"""The bookmark never hides a ticket, and steps over dead rows whatever stays behind."""

import pytest
from interleaving import entries_read, hold_old_snapshot, prepared


def churn(db, rounds=60):
    for _ in range(rounds):
        job = db.enqueue()
        assert db.claim().ids == [job]


def cost_of_a_claim(db):
    return entries_read(db, "ready_order", db.claim)


def test_a_late_commit_is_not_stepped_over(db, connect):
    slow = connect()
    slow.run("BEGIN")
    late = slow.enqueue()
    churn(db, 3)
    assert not db.claim().status["more"]
    slow.run("COMMIT")
    after = db.enqueue()
    assert db.drain(max_jobs=1) == [late, after]


def test_a_transaction_that_is_older_than_its_first_job_is_not_stepped_over(db, connect):
    slow = connect()
    slow.run("BEGIN; SELECT pg_current_xact_id()")
    churn(db, 3)
    slow.run("SAVEPOINT s")
    late = [slow.enqueue(priority=1), slow.enqueue(key="a"), slow.enqueue(priority=5)]
    slow.run("COMMIT")
    assert db.drain(max_jobs=1) == late


def test_a_transaction_that_claims_does_not_step_over_its_own_later_jobs(db, connect):
    db.run("BEGIN; SELECT pg_current_xact_id()")
    connect().enqueue(queue="other")
    assert db.claim().ids == []
    job = db.enqueue()
    db.run("COMMIT")
    assert db.claim().ids == [job]


def test_a_prepared_producer_is_not_stepped_over(db, connect):
    slow = connect()
    slow.run("BEGIN")
    late = slow.enqueue(notify=False)
    with prepared(slow) as end:
        churn(db, 3)
        end("COMMIT")
    assert db.claim().ids == [late]


@pytest.mark.parametrize("undo", ["ROLLBACK", "ROLLBACK TO s; COMMIT"])
def test_claims_that_roll_back_hide_nothing(db, undo):
    ids = [db.enqueue() for _ in range(3)]
    db.run("BEGIN; SAVEPOINT s")
    assert db.drain(max_jobs=1) == ids
    db.run(undo)
    assert db.drain(max_jobs=1) == ids


def test_claims_that_are_prepared_and_rolled_back_hide_nothing(db):
    ids = [db.enqueue() for _ in range(3)]
    db.run("BEGIN")
    assert db.drain(max_jobs=1) == ids
    with prepared(db) as end:
        end("ROLLBACK")
    assert db.drain(max_jobs=1) == ids


def test_a_cancel_that_is_prepared_and_rolled_back_hides_nothing(db):
    job = db.enqueue()
    db.run("BEGIN")
    db.call("cancel", job)
    assert db.claim().ids == []
    with prepared(db) as end:
        end("ROLLBACK")
    assert db.claim().ids == [job]


def test_a_claim_reads_no_more_under_an_old_snapshot(db, connect):
    hold_old_snapshot(connect())
    churn(db)
    assert cost_of_a_claim(db) < 10
    assert cost_of_a_claim(connect()) >= 60


def test_a_late_commit_does_not_drag_the_bookmark_back(db, connect):
    hold_old_snapshot(connect())
    slow = connect()
    slow.run("BEGIN")
    late = slow.enqueue()
    churn(db)
    slow.run("COMMIT")
    assert cost_of_a_claim(db) + cost_of_a_claim(db) < 20
    assert db.state(late) == "running"


def test_an_open_producer_is_not_probed_until_it_ends(db, connect):
    slow = connect()
    slow.run("BEGIN")
    slow.enqueue_many(6400)
    churn(db, 2)
    assert cost_of_a_claim(db) < 10


def test_a_ticket_that_stays_locked_does_not_hold_the_bookmark_back(db, connect):
    hold_old_snapshot(connect())
    stuck = db.enqueue(unique_key="u")
    duplicate = connect()
    duplicate.run("BEGIN")
    duplicate.enqueue(unique_key="u")
    churn(db)
    assert cost_of_a_claim(db) < 20
    assert db.claim().status["more"]
    duplicate.run("COMMIT")
    assert db.claim().ids == [stuck]


def test_a_session_that_loses_its_bookmark_loses_no_job(db):
    ids = [db.enqueue() for _ in range(4)]
    assert db.claim(2).ids == ids[:2]
    db.run("DISCARD ALL")
    assert db.drain() == ids[2:]
