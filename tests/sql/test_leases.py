"""Leases, heartbeats and rescue."""

import pytest
from interleaving import impatient, patch, refused, stopped
from ring import completed, seal, step_until
from shortcuts import lapse, start, tally


@pytest.fixture
def worker(connect):
    return connect()


def age(db, table, column, interval):
    """Moves a time into the past, on a server that has been up for longer."""
    if not db.value("SELECT pgrondo._reachable_since(NULL) = '-infinity'"):
        uptime = "pg_postmaster_start_time()"
        patch(db, "_reachable_since", lambda text: text.replace(uptime, "'-infinity'"))
    db.run(f"UPDATE pgrondo.{table} SET {column} = {column} - %s::interval", interval)


def test_a_claim_whose_answer_was_lost_is_released_at_no_cost(db):
    ids = db.enqueue_many(100)
    kept, lost = db.claim(10), db.claim(90)
    assert (db.call("release", lost.lease), db.call("release", lost.lease)) == (90, 0)
    assert [(job.id, job.attempt) for job in db.claim(100).jobs] == [(i, 1) for i in ids[10:]]
    assert db.finish(lost) == dict.fromkeys(lost.ids, "stale")
    assert db.finish(kept) == {}


def test_a_worker_that_leaves_releases_what_it_holds(db, worker):
    job = db.enqueue()
    worker.heartbeat(worker.claim())
    worker.call("leave", worker.worker)
    assert (db.state(job), db.job(job).attempt) == ("ready", 0)
    assert db.rows("SELECT * FROM pgrondo.workers") == []


def test_only_a_lapsed_worker_s_jobs_are_rescued(db, worker):
    mine, *theirs = db.enqueue_many(3)
    kept, lost = db.claim(), worker.claim(2)
    lapse(db, worker, lost)
    assert db.heartbeat(kept, lease="1h")["rescue"]
    assert [db.call("rescue", db.worker) for _ in range(2)] == [2, 0]
    assert not db.heartbeat(kept, lease="1h")["rescue"]
    assert [db.state(job) for job in (mine, *theirs)] == ["running", "ready", "ready"]
    assert worker.heartbeat(lost)["lost"] == [lost.lease]
    assert worker.finish(lost) == dict.fromkeys(theirs, "stale")
    assert tally(db).rescues == 2


def test_a_job_that_completes_as_rescue_picks_it_stays_completed(db, worker):
    job = db.enqueue()
    claim = worker.claim()
    lapse(db, worker, claim)
    worker.run("BEGIN")
    worker.finish(claim)
    assert impatient(db).call("rescue") == 0
    worker.run("COMMIT")
    assert (db.call("rescue"), db.state(job)) == (0, "completed")


def test_a_finish_that_comes_just_after_rescue_changes_nothing(db, worker):
    job = db.enqueue(backoff="1h")
    claim = worker.claim()
    lapse(db, worker, claim)
    db.run("BEGIN")
    assert db.call("rescue") == 1
    assert impatient(worker).finish(claim) == {job: "locked"}
    db.run("COMMIT")
    assert worker.finish(claim) == {job: "stale"}
    assert (db.state(job), db.job(job).attempt) == ("retrying", 1)


def test_rescue_goes_in_steps_and_blames_no_job_of_many(db, worker):
    db.enqueue_many(2001, key="a")
    lapse(db, worker, *(worker.claim(500) for _ in range(5)))
    assert [db.call("rescue") for _ in range(3)] == [2000, 1, 0]
    assert db.value("SELECT max(attempt) FROM pgrondo.jobs") == 0


def test_the_hundred_thousand_jobs_of_a_dead_worker_are_all_ready_again(db, worker):
    db.enqueue_many(100_000)
    lapse(db, worker, worker.claim(100_000))
    db.run("CALL pgrondo.maintain()")
    assert db.rows("SELECT ready, running FROM pgrondo.queues") == [(100_000, 0)]


def test_a_claim_that_crossed_a_heartbeat_is_kept_until_a_later_one_leaves_it_out(db, worker):
    job = db.enqueue()
    worker.claim()
    worker.heartbeat(lease="1h")
    assert db.call("rescue") == 0
    age(db, "running", "started_at", "61 min")
    assert db.call("rescue") == 1
    assert (db.state(job), db.job(job).attempt) == ("ready", 0)


def test_a_listed_job_may_run_for_ever_unless_it_has_a_timeout(db, worker):
    endless, timed = db.enqueue(), db.enqueue(timeout="1m", backoff="1h")
    worker.heartbeat(worker.claim(2), lease="10m", grace="1h")
    age(db, "running", "started_at", "1 hour")
    assert db.call("rescue") == 0
    age(db, "running", "started_at", "1 hour")
    assert db.call("rescue") == 1
    assert (db.state(endless), db.state(timed)) == ("running", "retrying")
    assert "timed out" in db.job(timed).error


def test_a_worker_that_never_beat_has_the_default_lease_period(db, worker):
    db.enqueue()
    worker.claim()
    age(db, "running", "started_at", "0")
    assert db.call("rescue") == 0
    age(db, "running", "started_at", "31 s")
    assert db.call("rescue") == 1


def test_after_an_outage_every_worker_gets_a_lease_period_to_report_in(db, worker):
    db.enqueue()
    worker.heartbeat(worker.claim(), lease="10m")
    db.heartbeat(lease="1h")
    age(db, "worker", "beat_at", "2 hours")
    assert db.call("rescue", db.worker) == 0
    assert not db.heartbeat(lease="1h")["rescue"]
    assert db.call("rescue", db.worker) == 0
    age(db, "worker", "reconnected_at", "11 min")
    assert db.call("rescue", db.worker) == 1


def test_only_the_job_that_kills_its_process_ends_dead(db):
    ids = db.enqueue_many(50, max_attempts=2, backoff=0)
    culprit = ids[17]
    for _ in range(2):
        claim = db.claim(50)
        assert not any((job.options or {}).get("solo") for job in claim.jobs)
        db.finish(claim, outcome="crashed")
    while (claim := db.claim()).ids:
        assert claim.jobs[0].options["solo"]
        db.finish(claim, outcome="crashed" if claim.ids == [culprit] else "completed", alone=True)
    assert (db.state(culprit), tally(db).completed) == ("dead", 49)


def test_a_job_that_is_never_run_alone_does_not_crash_for_ever(db):
    job = db.enqueue(max_attempts=1)
    for _ in range(6):
        db.finish(start(db), outcome="crashed")
    assert db.state(job) == "dead"


def test_the_oldest_live_worker_that_offers_holds_the_upkeep_turn(db, connect, worker):
    assert not connect().heartbeat()["upkeep"]
    assert worker.heartbeat(upkeep=True, lease="1h")["upkeep"]
    assert not db.heartbeat(upkeep=True)["upkeep"]
    lapse(db, worker)
    assert db.heartbeat(upkeep=True)["upkeep"]


def test_a_bad_heartbeat_is_refused_with_its_cause(db):
    for info, cause in (({"lease": "x"}, "lease must be"), ({"queues": "q"}, "must be an array")):
        with refused(cause):
            db.heartbeat(**info)


def test_pruning_goes_on_while_a_rescue_is_under_way(db, worker):
    db.call("configure", "snapshot_grace", "0s")
    completed(db)
    seal(db)
    job = db.enqueue()
    lapse(db, worker, worker.claim())
    with stopped(db, worker, lambda: worker.call("rescue"), "_take_back") as rescued:
        step_until(impatient(db), "free")
    assert (rescued.result(), db.state(job)) == (1, "retrying")
