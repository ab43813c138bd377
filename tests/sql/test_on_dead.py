"""The job that is enqueued for each death."""

import pytest
from calling import Caller, child
from interleaving import impatient, refused
from shortcuts import changed, end, kill, lapse, start

ALERT = {"kind": "alert", "queue": "alerts"}


def alerts(db):
    return db.column("SELECT args FROM pgrondo.jobs WHERE kind = 'alert' ORDER BY id")


@pytest.fixture(params=["job", "queue"])
def watched(db, request):
    if request.param == "job":
        return {"on_dead": ALERT}
    db.call("configure_queue", "default", {"on_dead": ALERT})
    return {}


@pytest.mark.parametrize("how", ["failed", "crashed", "rescued"])
def test_each_death_enqueues_one_job_whoever_causes_it(db, connect, watched, how):
    job = db.enqueue("charge", max_attempts=1, **watched)
    worker = connect()
    claim = worker.claim()
    if how == "rescued":
        lapse(db, worker, claim)
        assert db.call("rescue") == 1
    worker.finish(claim, outcome=how, alone=True, error="boom")
    worker.finish(claim, outcome=how, alone=True, error="boom")
    error = db.job(job).error
    assert alerts(db) == [{"job": job, "kind": "charge", "queue": "default", "error": error}]
    assert len(db.drain("alerts")) == 1


def test_no_other_ending_does_and_a_second_death_does_again(db, watched):
    done, cancelled, dead = db.enqueue_many(3, **watched)
    end(db, done)
    db.call("cancel", cancelled)
    end(db, dead, outcome="failed", delay=0)
    assert alerts(db) == []
    kill(db, dead, error="once")
    db.call("retry", dead)
    kill(db, dead, error="twice")
    assert changed(db, "discard", {}) == 1
    assert [alert["error"] for alert in alerts(db)] == ["once", "twice"]


def test_it_commits_and_rolls_back_with_the_death(db, watched):
    ids = db.enqueue_many(100, **watched)
    claim = db.claim(100)
    for ending, told in (("ROLLBACK", []), ("COMMIT", ids)):
        db.run("BEGIN")
        db.finish(claim, outcome="failed", fatal=True)
        db.run(ending)
        assert [alert["job"] for alert in alerts(db)] == told


def test_a_jobs_own_goes_before_its_queues_and_brings_its_options(db):
    db.call("configure_queue", "default", {"on_dead": {"kind": "unwanted"}})
    options = {"delay": "1h", "priority": 1, "key": "ops", "meta": {"a": 1}}
    kill(db, db.enqueue(on_dead={"kind": "alert", "options": options}))
    sql = "SELECT kind, queue, state, priority, key, meta FROM pgrondo.jobs WHERE kind <> 'k'"
    assert db.rows(sql) == [("alert", "default", "scheduled", 1, "ops", {"a": 1})]


def test_the_job_that_it_makes_has_no_on_dead_not_even_its_queues(db):
    db.call("configure_queue", "default", {"on_dead": {"kind": "alert"}})
    job = db.enqueue()
    kill(db, job)
    kill(db, job + 1)
    db.call("retry", job + 1)
    kill(db, job + 1)
    assert len(alerts(db)) == 1


def test_a_bad_one_fails_no_finish_and_spares_its_neighbours(db):
    bad, good = db.enqueue(), db.enqueue(on_dead=ALERT)
    spoilt = {"on_dead": {"kind": "alert", "options": {"from_a_later_version": 1}}}
    db.run("INSERT INTO pgrondo.queue_default VALUES ('default', %s)", spoilt)
    warnings = []
    db.conn.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    assert db.finish(db.claim(9), outcome="failed", fatal=True) == {}
    assert [alert["job"] for alert in alerts(db)] == [good] and db.state(bad) == "dead"
    assert f"the on_dead of job {bad} could not be enqueued: unknown option" in warnings[0]


def test_the_finish_waits_for_no_producer_or_operator(db, connect):
    db.enqueue(on_dead={**ALERT, "options": {"key": "ops"}})
    claim, other = start(db), connect()
    other.run("BEGIN")
    other.enqueue("alert", queue="alerts", key="ops")
    other.call("configure_queue", "default", {"on_dead": ALERT})
    assert impatient(db).finish(claim, outcome="failed", fatal=True) == {}
    assert len(alerts(db)) == 1


def test_a_bad_one_is_refused_when_given(db):
    for on_dead, cause in [
        ("alert", "on_dead must be an object"),
        ({}, "the kind of on_dead is empty"),
        ({"kind": 1}, "on_dead's kind must be text"),
        ({"kind": "a", "queue": ""}, "the queue of on_dead is empty"),
        ({"kind": "a", "args": {}}, 'unknown on_dead field "args"'),
        ({"kind": "a", "options": []}, "expected a JSON object"),
        ({"kind": "a", "options": {"priority": 9}}, "priority must be"),
        ({"kind": "a", "options": {"unique_key": "x"}}, "on_dead takes no unique_key"),
        ({"kind": "a", "options": {"on_dead": ALERT}}, "can have no on_dead itself"),
        ({"kind": "a", "options": {"batch": 1}}, "batch suits one job"),
    ]:
        with refused(cause):
            db.enqueue(on_dead=on_dead)
        with refused(cause):
            db.call("configure_queue", "default", {"on_dead": on_dead})


def test_the_jobs_that_it_calls_have_only_an_on_dead_of_their_own(db):
    db.call("configure_queue", "default", {"on_dead": ALERT})
    kill(db, db.enqueue())
    notice = Caller.of(db, "alerts")
    plain, watched = notice.wait_for([child("default"), child("default", on_dead=ALERT)])
    kill(db, plain), kill(db, watched)
    assert [alert["job"] for alert in alerts(db)][1:] == [watched]


@pytest.mark.parametrize("ending", ["completed", "cancelled", "discarded"])
@pytest.mark.parametrize("which", ["the notice", "a job that it calls"])
def test_a_retry_after_any_ending_does_not_bring_the_queues_on_dead_back(db, which, ending):
    for queue in ("default", "alerts", "children"):
        db.call("configure_queue", queue, {"on_dead": ALERT})
    kill(db, db.enqueue())
    run = Caller.of(db, "alerts")
    if which == "a job that it calls":
        run.wait_for([child()])
        run = Caller.of(db, "children")
    if ending == "discarded":
        run.finish(outcome="failed", fatal=True)
        assert changed(db, "discard", {"ids": [run.id]}) == 1
    else:
        run.finish(outcome=ending)
    assert db.call("retry", run.id)
    kill(db, run.id, run.queue)
    assert len(alerts(db)) == 1 and db.job(run.id).options == {}
