"""Upkeep goes on while there is work, stops when there is none, and holds nobody up."""

import uuid

import pytest
from interleaving import impatient
from kit.waiting import wait_until
from ring import DAY, age, completed, maintain, seal, segment, step_until, steps, tally


def chain(db, links, queues=("default",)):
    jobs = [db.enqueue(delay="1h")]
    for n in range(links - 1):
        jobs.append(db.enqueue(queue=queues[n % len(queues)], after=jobs[-1:]))
    maintain(db)
    return jobs


def cancelled(db):
    return db.value("SELECT sum(cancelled) FROM pgrondo.tally")


@pytest.mark.parametrize("queues", [("default",), ("a", "b", "c")])
def test_a_cancel_runs_down_a_chain_without_a_pause_while_its_worker_is_full(db, queues):
    jobs = chain(db, 20, queues)
    db.heartbeat(queues=list(queues), lease="1h")
    db.call("cancel", jobs[0])
    list(steps(db))
    assert cancelled(db) == 20


def test_a_long_chain_does_not_starve_the_other_chores(db):
    jobs = chain(db, 40)
    db.call("cancel", jobs[0])
    for _ in steps(db):
        if cancelled(db) == 5:
            break
    stranger = db.enqueue(queue="other", delay="1h")
    child = db.enqueue(queue="other", after=[stranger])
    db.call("cancel", stranger)
    for _ in steps(db):
        if db.state(child) == "cancelled":
            break
    assert db.state(child) == "cancelled" and cancelled(db) < 20


def test_upkeep_leaves_a_chain_to_a_worker_that_serves_it_again(db):
    jobs = chain(db, 20)
    db.call("cancel", jobs[0])
    for _ in steps(db):
        if cancelled(db) >= 3:
            db.claim()
            db.run("SELECT set_config(pgrondo._session_setting('sweep'), 'Infinity', false)")
            break
    left_at = cancelled(db)
    list(steps(db, hurry=False))
    assert cancelled(db) == left_at < 20


def test_upkeep_does_not_spin_on_rechecks_that_others_keep_adding(db, connect):
    producer = connect()
    producer.enqueue(key="first")
    for n, _ in enumerate(steps(db)):
        producer.enqueue(key=f"k{n}")
        assert n < 20


def test_upkeep_does_not_spin_on_a_recheck_that_meets_a_lock(db, connect):
    parent = db.enqueue()
    db.enqueue(queue="children", after=[parent])
    holder = connect()
    holder.run("BEGIN; SELECT FROM pgrondo.ready WHERE queue = 'default' FOR UPDATE")
    assert len(list(steps(db, most=20))) < 20


def test_a_round_goes_on_from_where_another_session_stopped(db, connect):
    db.run(
        "SELECT pgrondo.enqueue('k', '{}', 'q' || n, jsonb_build_object('key', 'k'))"
        " FROM generate_series(1, 50) n"
    )
    waiting = "SELECT count(*) FROM pgrondo.ready WHERE lane = 0"
    for _ in steps(db):
        if db.value(waiting) < 45:
            break
    other = connect()
    other.run("SELECT set_config(pgrondo._session_setting('sweep'), 'Infinity', false)")
    list(steps(other, hurry=False))
    assert db.value(waiting) == 0


def test_a_sweep_that_meets_a_lock_holds_up_no_other(db, connect):
    jobs = chain(db, 2)
    db.call("cancel", jobs[0])
    connect().run("BEGIN; LOCK pgrondo.unique_end")
    list(steps(db))
    assert cancelled(db) == 2


def test_the_unique_keys_that_upkeep_holds_are_few_and_it_commits_them_first(db, connect):
    db.run(
        "SELECT pgrondo.enqueue('k', options => jsonb_build_object('unique_key', n))"
        " FROM generate_series(1, 600) n"
    )
    db.drain()
    db.enqueue(queue="other", key="k")
    age(db, 61)
    producer = impatient(connect())
    keys = "SELECT count(*) FROM pgrondo.unique_key"
    rechecks = "SELECT count(*) FROM pgrondo.ready WHERE lane = 0"
    for _ in steps(db):
        held = producer.value(keys) - db.value(keys)
        assert held <= 250
        assert not (held and producer.value(rechecks) != db.value(rechecks))
    assert (db.value(keys), db.value(rechecks)) == (0, 0)


def test_a_long_carry_does_not_starve_the_chores(db):
    jobs = chain(db, 2)
    db.enqueue_many(45_000, queue="later")
    seal(db)
    db.run("UPDATE pgrondo.segment SET carry_from = 0 WHERE segment = 1")
    db.call("cancel", jobs[0])
    for _ in steps(db):
        if db.state(jobs[1]) == "cancelled":
            break
    assert db.value("SELECT count(*) FROM pgrondo.job_0") < 45_000


@pytest.mark.parametrize(
    ("history", "staying", "how"),
    [(14_000, 1100, "dead"), (14_000, 1100, "scheduled"), (2500, 17_000, "scheduled")],
)
def test_history_goes_after_the_retention_however_many_jobs_stay_beside_it(
    db, history, staying, how
):
    gone = completed(db, history)
    kept = db.enqueue_many(staying, **({} if how == "dead" else {"delay": "365d"}))
    db.finish(db.claim(staying), outcome="failed", error="the provider is down", fatal=True)
    seal(db)
    maintain(db)
    assert db.value("SELECT count(*) FROM pgrondo.jobs") == staying
    assert (db.state(gone[-1]), db.state(kept[-1])) == (None, how)
    assert db.value("SELECT count(*) FROM pgrondo.job_0") <= history, "the larger part was copied"
    assert tally(db)["default"][:2] == (history + staying, history)


def test_a_mostly_live_segment_is_looked_at_again_by_the_time_its_history_is_overdue(db):
    db.enqueue_many(2000)
    seal(db)
    age(db, 400 * DAY)
    db.finish(db.claim(10))
    maintain(db)
    wait = "SELECT extract(epoch FROM next_try_at - now()) FROM pgrondo.segment WHERE segment = 1"
    assert DAY < db.value(wait) <= 1.25 * DAY


def begin_a_walk(db):
    """Returns a job that the count of a large segment has passed."""
    job = completed(db, 20_000)[0]
    seal(db)
    for _ in steps(db):
        if db.value("SELECT count(*) FROM pgrondo.segment_walk"):
            break
    assert segment(db).state == "sealed"
    return job


def test_a_job_that_runs_again_behind_a_walk_keeps_its_history(db):
    job = begin_a_walk(db)
    assert db.call("retry", job)
    assert db.drain() == [job]
    step_until(db, "free")
    assert db.state(job) == "completed"


def test_a_retention_that_is_lengthened_during_a_walk_holds(db):
    job = begin_a_walk(db)
    db.call("configure", "retention", "1d 1s")
    assert db.value("SELECT count(*) FROM pgrondo.segment_walk") == 0
    assert db.state(job) == "completed"


@pytest.fixture
def two_phase(db, connect):
    """Each call prepares a transaction that adds a child, and then commits the one before."""
    session, names = connect(), []

    def overlap():
        names.append(uuid.uuid4().hex)
        session.run("BEGIN")
        session.enqueue(after=[session.enqueue(notify=False)], notify=False)
        session.run(f"PREPARE TRANSACTION '{names[-1]}'")
        if len(names) > 1:
            session.run(f"COMMIT PREPARED '{names.pop(0)}'")

    yield overlap
    for name in names:
        session.run(f"ROLLBACK PREPARED '{name}'")


@pytest.mark.parametrize("carried", [False, True])
def test_short_prepared_transactions_that_always_overlap_stop_no_pruning(db, two_phase, carried):
    job = db.enqueue()
    if carried:
        seal(db)
        step_until(db, "free")
    db.drain()
    seal(db)
    for _ in range(6):
        two_phase()
        maintain(db)
    assert db.job(job) is None and segment(db).state == "free"


def test_short_prepared_transactions_that_always_overlap_stop_no_counting(db, two_phase):
    for _ in range(6):
        two_phase()
        maintain(db)
    assert db.value("SELECT sum(enqueued) FROM pgrondo.tally_total") >= 4
    assert tally(db)["default"][0] == 10


def test_nothing_expires_under_a_child_whose_transaction_is_prepared_after_upkeep_saw_it(
    db, connect
):
    parent = db.enqueue()
    seal(db)
    step_until(db, "free")
    producer = connect()
    producer.run("BEGIN")
    child = producer.enqueue(after=[parent], notify=False)
    maintain(db)
    name = uuid.uuid4().hex
    producer.run(f"PREPARE TRANSACTION '{name}'")
    try:
        db.finish(db.claim(), outcome="completed", result="needed")
        db.call("configure", "retention", "1s")
        expired = "SELECT ended_at < now() - interval '1s' FROM pgrondo.attempt_0"
        wait_until("the parent has expired", lambda: db.value(expired))
        for _ in range(3):
            maintain(db)
    finally:
        db.run(f"COMMIT PREPARED '{name}'")
    assert db.column("SELECT result FROM pgrondo.parents(%s)", child) == ["needed"]
