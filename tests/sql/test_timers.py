"""Timers: promotion, the time to the next one, and the bookmark that finds them."""

import pytest
from engine import wait_until
from interleaving import entries_read, hold_old_snapshot, impatient, patch, prepared
from shortcuts import make_due


def promote_some(db, rounds=3):
    for _ in range(rounds):
        job = db.enqueue(delay=99)
        make_due(db, job)
        assert db.claim().ids == [job]


def test_a_timer_starts_once_it_is_due_and_not_before(db):
    db.enqueue(delay="1h")
    job = db.enqueue(delay="50ms")
    assert wait_until("it starts", lambda: db.claim(9).ids) == [job]
    assert db.job(job).started_at >= db.job(job).run_at


def test_an_empty_claim_says_how_long_to_sleep(db):
    assert "wait" not in db.claim().status
    db.enqueue(delay="2h")
    db.enqueue(delay="10m", queue="other")
    assert 0 < db.claim().status.get("wait", 0) <= 7200
    db.enqueue(delay="1h")
    status = db.claim().status
    assert not status["more"]
    assert 0 < status["wait"] <= 3600


@pytest.mark.parametrize("hole", [True, False])
def test_a_timer_that_commits_after_its_time_was_passed_is_found(db, connect, hole):
    slow = connect()
    slow.run("BEGIN")
    late = slow.enqueue(delay=99)
    make_due(slow, late)
    if hole:
        promote_some(db)
    assert not db.claim().status["more"]
    slow.run("COMMIT")
    assert db.claim().ids == [late]


def test_a_locked_timer_is_skipped_and_found_later(db, connect):
    stuck = db.enqueue(delay=99, unique_key="u")
    make_due(db, stuck)
    duplicate = connect()
    duplicate.run("BEGIN")
    duplicate.enqueue(unique_key="u")
    promote_some(impatient(db))
    db.claim()
    assert db.claim().status["more"]
    duplicate.run("COMMIT")
    assert db.claim().ids == [stuck]


def test_more_due_timers_than_one_claim_promotes_all_start(db):
    ids = db.enqueue_many(2500, delay=99)
    make_due(db, *ids)
    assert sorted(db.drain(max_jobs=400)) == ids


def test_a_promotion_that_is_prepared_and_rolled_back_hides_nothing(db):
    job = db.enqueue(delay=99)
    make_due(db, job)
    db.run("BEGIN")
    assert db.drain() == [job]
    with prepared(db) as end:
        end("ROLLBACK")
    assert db.claim().ids == [job]


def test_promotion_reads_no_more_under_an_old_snapshot_behind_a_locked_timer(db, connect):
    hold_old_snapshot(connect())
    make_due(db, db.enqueue(delay=99, unique_key="u"))
    duplicate = connect()
    duplicate.run("BEGIN")
    duplicate.enqueue(unique_key="u")
    db.enqueue(delay=50)
    promote_some(db, 60)
    db.claim()
    assert entries_read(db, "timer_due", db.claim) < 10
    assert entries_read(db, "timer_stamp", db.claim) < 10


def test_a_session_s_date_style_and_zone_change_nothing(db):
    db.run("SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Kolkata'")
    db.enqueue(delay="1h")
    make_due(db, db.enqueue(delay=99))
    assert db.value("SELECT count(id) FROM pgrondo.claim('default', %s, 1)", db.worker) == 1
    assert 0 < db.claim().status["wait"] <= 3600


def test_urgent_timers_start_before_a_backlog_of_earlier_ones(db):
    patch(db, "_lock_urgent_timers", lambda text: text.replace("60000", "5000"))
    backlog = db.enqueue_many(12_000, delay=99, priority=5)
    usual = db.enqueue_many(1500, delay=99)
    urgent = db.enqueue(delay=99, priority=1)
    make_due(db, *backlog, *usual, urgent)
    assert [job for _ in range(3) for job in db.claim().ids][-1] == urgent
    # More of them than one pass takes: it reads ahead again for the rest.
    started = [job for _ in range(5) for job in db.claim(300).ids]
    assert sorted(started) == usual


def test_a_backlog_of_timers_is_read_ahead_only_once(db):
    make_due(db, *db.enqueue_many(8000, delay=99))
    db.claim()
    assert entries_read(db, "timer_due", db.claim) < 2100


def test_a_timer_that_was_passed_over_is_found_once_worse_ones_are_at_the_head(db):
    first = db.enqueue_many(1000, delay=99)
    backlog = db.enqueue_many(5000, delay=99, priority=5)
    last = db.enqueue(delay=99)
    make_due(db, *first, *backlog, last)
    assert db.claim(1000).ids == first
    assert db.claim().ids == [last]
