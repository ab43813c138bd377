"""What an autoscaler reads: only the work that a claim could start, at a bounded cost."""

import pytest
from interleaving import refused
from shortcuts import make_due, serve, start
from test_no_decay import buffers


def demand(db, up_to=1000):
    sql = "SELECT startable, running FROM pgrondo.demand('{default}', %s)"
    return tuple(db.rows(sql, up_to)[0])


def assert_startable(db, jobs):
    """It must agree with the claims, both before any has been made and after their rechecks."""
    assert demand(db)[0] == jobs
    serve(db)
    assert demand(db)[0] == jobs
    assert len(start(db).ids + start(db).ids) == jobs
    assert demand(db)[0] == 0


def test_it_counts_what_is_ready_or_due_and_nothing_that_waits(db):
    assert demand(db) == (0, 0)
    db.enqueue_many(70)
    due, _ = db.enqueue_many(2, delay="1h")
    make_due(db, due)
    db.enqueue(after=[db.enqueue(queue="other")])
    assert_startable(db, 71)
    assert demand(db) == (0, 71)


@pytest.mark.parametrize(
    ("settings", "jobs"),
    [
        ({"max_running": 3}, 3),
        ({"rate": "1/h", "burst": 4}, 4),
        ({"key_limit": 1}, 2),
        ({"key_limit": 3}, 5),
        ({"key_rate": "1/h", "key_burst": 4}, 6),
        ({}, 12),
    ],
)
def test_it_stays_within_the_limits(db, settings, jobs):
    db.call("configure_queue", "default", settings)
    db.enqueue_many(10, key="a")
    make_due(db, *db.enqueue_many(2, key="b", delay="1h"))
    assert_startable(db, jobs)


def test_a_strict_key_counts_once_its_job_has_ended_but_not_while_that_waits_to_retry(db):
    first, *_ = db.enqueue_many(3, key="a", key_limit=1)
    db.finish(start(db), outcome="failed", delay="1h")
    serve(db)
    db.enqueue(key="a", key_limit=1)
    assert demand(db)[0] == 0
    make_due(db, first)
    assert demand(db)[0] == 1
    db.finish(start(db))
    assert_startable(db, 1)


def test_a_pause_and_a_back_off_count_for_nothing(db):
    db.enqueue_many(2, key="a")
    db.enqueue()
    db.run("SELECT pgrondo.back_off('default', '3600', 'a')")
    assert demand(db)[0] == 1
    db.run("SELECT pgrondo.back_off('default', '3600')")
    assert demand(db)[0] == 0
    db.call("resume", "default")
    assert demand(db)[0] == 3
    db.call("pause", "default")
    assert demand(db)[0] == 0


def test_a_fleet_of_no_workers_is_woken_for_a_child_whose_parent_has_ended(db):
    db.enqueue(after=[db.enqueue(queue="other")])
    serve(db)
    assert demand(db)[0] == 0
    db.drain("other")
    assert_startable(db, 1)


def test_its_cost_does_not_follow_the_backlog(db):
    def cost_after(jobs):
        db.enqueue_many(jobs * 20)
        make_due(db, *db.enqueue_many(jobs, delay="1h"))
        db.enqueue_many(jobs, key="a")
        assert demand(db, 10)[0] == 10
        return buffers(db, "SELECT * FROM pgrondo.demand('{default}', 10)")

    assert cost_after(100) * 2 >= cost_after(3000)
    with refused("up_to from 1 to 100000"):
        demand(db, 0)


@pytest.mark.parametrize("cancelled", [False, True])
def test_a_keys_timer_counts_only_while_the_key_has_jobs(db, cancelled):
    _, second = db.enqueue_many(2, key="a", key_rate="1/h")
    db.finish(start(db))
    start(db)
    if cancelled:
        db.call("cancel", second)
        serve(db)
    make_due(db, db.value("SELECT id FROM pgrondo.timer"))
    oldest = db.value("SELECT oldest_ready_at FROM pgrondo.queues")
    assert (demand(db)[0], oldest is None) == (0 if cancelled else 1, cancelled)
