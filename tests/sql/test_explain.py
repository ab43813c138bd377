"""Each reason that explain gives, and the facts in its sentence."""

import pytest
from shortcuts import end, kill, lapse, serve, start


@pytest.fixture
def says(db):
    db.heartbeat(queues=["default"], lease="1h", host="box")

    def check(job, reason, *facts):
        explained = db.explain(job)
        assert explained.reason == reason, explained
        assert [fact for fact in facts if fact not in explained.detail] == [], explained

    return check


def test_an_unknown_job_has_no_explanation(db):
    assert db.explain(999) is None


def test_a_job_through_its_life(db, says):
    job = db.enqueue(run_at="2999-01-31T09:00:00Z", max_attempts=3)
    says(job, "scheduled", "2999-01-31 09:00:00 UTC")
    db.call("retry", job)
    claim = start(db)
    says(job, "running", "Attempt 1 of 3", str(db.worker), "box")
    db.finish(claim, outcome="failed", delay="1h")
    says(job, "backoff", "Attempt 1 of 3 failed", " min")
    db.call("retry", job)
    kill(db, job, error="disk full")
    says(job, "finished", "dead", "2 attempts", "disk full")


def test_a_running_job_whose_worker_is_gone_or_was_told_to_stop(db, connect, says):
    job, worker = db.enqueue(), connect()
    lapse(db, worker, worker.claim())
    db.call("cancel", job)
    says(job, "running", "asked to stop", "stopped reporting")


def test_no_worker_suggests_the_nearest_queue_that_has_one(db, connect, says):
    gone = connect()
    gone.heartbeat(queues=["defualt"], lease=0)
    says(db.enqueue(queue="defualt"), "no_worker", '"defualt"', 'that has one is "default"')


def test_an_unknown_kind_suggests_the_nearest_known_one(db, says):
    job = db.enqueue("send_mial")
    says(job, "workers_busy")
    end(db, job, outcome="unknown_kind", delay="1h")
    says(job, "unknown_kind", '"send_mial"')
    db.heartbeat(queues=["default"], kinds=["resize", "send_mail"], lease="1h")
    says(db.enqueue("send_mial"), "unknown_kind", 'knows is "send_mail"')
    db.heartbeat(queues=["default"], kinds=["send_mial"], lease="1h")
    says(job, "scheduled")


def test_a_pause_says_who_and_why_and_comes_before_a_missing_worker(db, says):
    db.call("pause", "mail", "the provider is down", "ops")
    says(db.enqueue(queue="mail"), "paused", "by ops", "the provider is down")
    says(db.enqueue(queue="mail", delay="1h"), "scheduled")


def test_busy_workers_count_the_jobs_ahead(db, says):
    ids = db.enqueue_many(100)
    db.claim(10)
    db.enqueue_many(5, priority=1)
    db.enqueue_many(5, priority=5)
    says(ids[80], "workers_busy", "75 jobs are ahead", "10 jobs are running")


def test_a_full_key_names_its_holders(db, says):
    first, second, _, fourth = db.enqueue_many(4, key="acme", key_limit=2)
    says(fourth, "key_turn", '"acme"', "3 jobs are ahead", f"job {first}")
    start(db)
    says(fourth, "key_limit", "limit of 2", f"jobs {first}, {second}", "1 job is ahead")


def test_a_strict_key_names_the_job_that_backs_off(db, says):
    first, second = db.enqueue_many(2, key="acme", key_limit=1)
    end(db, first, outcome="failed", delay="1h")
    says(second, "key_limit", f"held by job {first}")
    serve(db)
    says(second, "key_limit", f"held by job {first}")


def test_a_cap_names_the_running_jobs(db, says):
    db.call("configure_queue", "default", {"max_running": 1})
    first, second = db.enqueue_many(2)
    start(db)
    says(second, "queue_limit", "may run 1", f"job {first}")


def test_a_rate_limit_says_which_and_when_the_next_token_comes(db, says):
    db.call("set_rate_limit", "stripe", "1/d")
    db.call("configure_queue", "default", {"rate": "1/h", "rate_limits": ["stripe"]})
    _, second = db.enqueue_many(2)
    says(second, "workers_busy")
    start(db)
    says(second, "rate_limit", '"stripe"', "1/d", "in 24 h")


def test_a_child_names_its_live_and_dead_parents(db, says):
    done, dead, live = db.enqueue_many(3)
    child = db.enqueue(after=[done, dead, live])
    end(db, done)
    kill(db, dead)
    says(child, "parents", f"jobs {live}, {dead}.", f"replay: job {dead}.")


def test_a_callback_names_its_batch(db, says):
    batch = db.call("create_batch", {"on_success": {"kind": "k"}})
    db.enqueue_many(2, batch=batch)
    callback = db.value("SELECT on_success FROM pgrondo.batches")
    says(callback, "batch", f"batch {batch}", "not closed", "2 of 2")


def test_a_waiting_job_names_its_signal_until_that_comes(db, says):
    job = db.enqueue()
    end(db, job, outcome="waiting", signal="paid", delay="1h")
    says(job, "signal", '"paid" until')
    db.call("signal", job, "paid")
    says(job, "workers_busy")
