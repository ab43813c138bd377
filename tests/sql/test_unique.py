"""Unique jobs: when a job counts, what a duplicate does, and producers that meet."""

import threading
from datetime import timedelta

import psycopg
import pytest
from calling import Caller, child
from interleaving import entries_read, hold_old_snapshot, impatient, stopped, waiting
from shortcuts import changed, end, kill, make_due, serve, start
from test_no_decay import buffers


def unique(db, args=None, **options):
    return db.enqueue(args=args, unique_key="u", **options)


def test_a_key_is_scoped_to_its_queue_and_kind_and_may_be_long(db):
    ids = [unique(db), unique(db, kind="other"), unique(db, queue="other")]
    ids += [db.enqueue(unique_key="x" * 10_000 + tail) for tail in "aba"]
    assert len(set(ids)) == 5
    assert db.enqueue_many(2, unique_key="u") == [ids[0]] * 2


def test_a_job_counts_in_every_live_state_and_keeps_its_args(db):
    job = unique(db, 1, delay="1h")
    assert unique(db, 2) == job
    make_due(db, job)
    claim = db.claim()
    assert unique(db, 3) == unique(db, 4, on_duplicate="replace") == job
    db.finish(claim, outcome="failed", delay="1h")
    assert (unique(db, 5), db.job(job).args) == (job, 1)


def test_an_ended_job_frees_its_key(db):
    completed = unique(db)
    end(db, completed)
    dead = unique(db)
    kill(db, dead)
    cancelled = unique(db)
    assert db.call("cancel_unique", "k", "u")
    assert not db.call("cancel_unique", "k", "u")
    assert not db.call("cancel_unique", "k", "unknown")
    assert completed < dead < cancelled < unique(db)


def test_a_job_that_is_unique_while_waiting_frees_its_key_when_it_starts(db):
    first = unique(db, unique_while="waiting")
    assert unique(db) == first
    claim = db.claim()
    second = unique(db, unique_while="waiting")
    db.finish(claim)
    assert first < second == unique(db)


def test_a_job_counts_for_a_while_after_it_ends_even_through_upkeep(db):
    job = unique(db, unique_for="1h")
    end(db, job)
    db.run("SELECT pgrondo._sweep_unique(clock_timestamp())")
    assert unique(db) == unique(db, on_duplicate="replace") == job
    db.run("UPDATE pgrondo.unique_end SET until = until - interval '1 hour'")
    assert unique(db) > job


def test_an_ended_key_is_forgotten_and_can_be_used_again(db):
    end(db, unique(db))
    db.run("SELECT pgrondo._sweep_unique(clock_timestamp())")
    for table in ("unique_key", "unique_anchor", "unique_end"):
        assert db.rows(f"SELECT * FROM pgrondo.{table}") == []
    assert unique(db) == unique(db)


@pytest.mark.parametrize("key", [None, "a"])
def test_replace_gives_the_job_new_args_and_a_new_time(db, key):
    job = unique(db, 1, key=key)
    serve(db)
    assert unique(db, 2, on_duplicate="replace", delay="1h") == job
    assert (db.state(job), start(db).ids) == ("scheduled", [])
    assert unique(db, 3, on_duplicate="replace") == job
    assert [(j.id, j.args) for j in start(db).jobs] == [(job, 3)]


def test_replace_keeps_a_ready_job_s_place_and_a_child_s_parents(db):
    first, second = unique(db, 1), db.enqueue()
    child = db.enqueue(unique_key="child", after=[second])
    unique(db, 2, on_duplicate="replace")
    db.enqueue(args=3, unique_key="child", on_duplicate="replace")
    assert db.state(child) == "blocked"
    assert db.drain(max_jobs=1) == [first, second, child]
    assert (db.job(first).args, db.job(child).args) == (2, 3)


@pytest.mark.parametrize("used_before", [False, True])
@pytest.mark.parametrize("verb", ["COMMIT", "ROLLBACK"])
def test_a_second_producer_waits_to_see_if_the_first_commits(db, connect, verb, used_before):
    if used_before:
        end(db, unique(db))
    a, b = connect(), connect()
    a.run("BEGIN")
    first = unique(a)
    with waiting(db, b, lambda: unique(b)) as second:
        a.run(verb)
    assert (second.result() == first) == (verb == "COMMIT")
    assert db.drain() == [second.result()]


@pytest.mark.parametrize("options", [{}, {"delay": 99}, {"key": "a"}], ids=str)
def test_a_duplicate_holds_the_job_back_until_it_commits(db, connect, options):
    job = unique(db, **options)
    if "delay" in options:
        make_due(db, job)
    duplicates = [impatient(connect()), impatient(connect())]
    for duplicate in duplicates:
        duplicate.run("BEGIN")
        assert unique(duplicate) == job
    for duplicate in duplicates:
        claim = start(impatient(db))
        assert (claim.ids, claim.status["more"]) == ([], True)
        duplicate.run("COMMIT")
    assert start(db).ids == [job]


@pytest.mark.parametrize("on_duplicate", ["keep", "replace"])
def test_a_duplicate_that_meets_the_claim_adds_the_next_job(db, connect, on_duplicate):
    options = {"unique_while": "waiting", "on_duplicate": on_duplicate}
    job, worker, producer = unique(db, 1, **options), connect(), connect()
    worker.run("BEGIN")
    worker.claim()
    with waiting(db, producer, lambda: unique(producer, 2, **options)) as second:
        worker.run("COMMIT")
    assert (db.job(job).args, db.job(second.result()).args) == (1, 2)


def test_a_producer_with_an_old_snapshot_fails_rather_than_add_a_twin(db, connect):
    old = connect()
    hold_old_snapshot(old)
    unique(db)
    with pytest.raises(psycopg.errors.SerializationFailure):
        unique(old)


def test_a_replay_takes_its_key_back_unless_a_live_job_has_it(db):
    dead = unique(db)
    kill(db, dead)
    newer = unique(db)
    assert (db.call("retry", dead), db.state(dead)) == (False, "dead")
    end(db, newer)
    assert db.call("retry", dead)
    assert unique(db) == dead


def test_a_producer_that_saw_a_job_dead_does_not_take_the_key_from_its_replay(db, connect):
    dead, producer = unique(db), connect()
    kill(db, dead)
    before = "DELETE FROM pgrondo.unique_key"
    with stopped(db, producer, lambda: unique(producer), "_find_duplicate", before) as second:
        assert db.call("retry", dead)
    assert second.result() == dead


def test_a_hot_key_reads_no_more_under_an_old_snapshot(db, connect):
    hold_old_snapshot(connect())
    for _ in range(40):
        end(db, unique(db))
    assert entries_read(db, "unique_key_pkey", lambda: unique(db)) < 5


def test_a_run_sees_the_data_of_every_call_that_asked_for_it(db, connect, background):
    db.run("CREATE TABLE request (key int)")
    count = "SELECT count(*) FROM request WHERE key = %s"
    seen, finished = {}, threading.Event()

    def produce(session):
        for n in range(50):
            session.run("BEGIN")
            assert session.enqueue(args=n % 10, unique_key=n % 10, unique_while="waiting")
            session.run("INSERT INTO request VALUES (%s)", n % 10)
            session.run("COMMIT")

    def work(session):
        while True:
            last = finished.is_set()
            claim = session.claim(10)
            seen.update({job.args: session.value(count, job.args) for job in claim.jobs})
            session.finish(claim)
            if last and not claim.status["more"]:
                return

    worker = background(work, connect())
    try:
        for producer in [background(produce, connect()) for _ in range(4)]:
            producer.result()
    finally:
        finished.set()
    worker.result()
    assert seen == dict.fromkeys(range(10), 20)


@pytest.mark.parametrize("on_duplicate", ["keep", "replace"])
@pytest.mark.parametrize(
    "options",
    [{"expires_at": "2020-01-01"}, {"expires_at": "2100-01-01", "run_at": "2101-01-01"}],
    ids=["has expired", "will expire first"],
)
def test_a_job_that_can_never_start_swallows_no_enqueue(db, options, on_duplicate):
    unique(db, 1, **options)
    unique(db, 2, on_duplicate=on_duplicate)
    assert [job.args for job in start(db).jobs] == [2]


def test_a_replace_that_moves_a_job_past_its_deadline_brings_its_own(db):
    job = unique(db, expires_at="2100-01-01")
    assert unique(db, on_duplicate="replace", expires_at="2103-01-01") == job
    assert db.job(job).options["expires_at"].startswith("2100")
    unique(db, on_duplicate="replace", run_at="2101-01-01", expires_at="2102-01-01")
    assert (db.job(job).run_at.year, db.job(job).options["expires_at"][:4]) == (2101, "2102")
    unique(db, on_duplicate="replace", run_at="2104-01-01")
    assert (db.job(job).run_at.year, "expires_at" in db.job(job).options) == (2104, False)


def test_a_job_that_is_being_cancelled_swallows_no_enqueue(db):
    old = unique(db)
    claim = db.claim()
    assert db.call("cancel_unique", "k", "u")
    new = unique(db)
    db.finish(claim, outcome="cancelled")
    assert old < new == unique(db)
    assert db.drain() == [new]


@pytest.mark.parametrize(
    "outcome",
    [
        {"outcome": "snoozed", "delay": "1h"},
        {"outcome": "waiting", "signal": "go"},
        {"outcome": "released"},
        {"outcome": "crashed"},
    ],
    ids=lambda outcome: outcome["outcome"],
)
def test_a_job_that_is_unique_while_waiting_stays_free_once_it_has_started(db, outcome):
    first = unique(db, unique_while="waiting")
    end(db, first, **outcome)
    assert unique(db, unique_while="waiting") > first


@pytest.mark.parametrize("on_duplicate", ["keep", "replace"])
def test_a_job_that_runs_and_comes_back_during_a_duplicate_does_not_swallow_it(
    db, connect, on_duplicate
):
    options = {"unique_while": "waiting", "on_duplicate": on_duplicate}
    first, producer = unique(db, **options), connect()
    function = "_pin" if on_duplicate == "keep" else "_find_duplicate"
    before = None if on_duplicate == "keep" else "IF pgrondo._replace("
    with stopped(db, producer, lambda: unique(producer, **options), function, before) as second:
        end(db, first, outcome="snoozed")
    assert second.result() > first


def test_a_debounce_that_is_repeated_in_one_transaction_costs_the_same_each_time(db):
    def cost(calls):
        sql = """SELECT count(pgrondo.enqueue('k', '{}', 'default', %s))
                 FROM generate_series(1, %s::int)"""
        options = {"unique_key": calls, "on_duplicate": "replace", "delay": "1h"}
        return buffers(db, sql, options, calls)

    cost(5)
    assert cost(1000) < 15 * cost(100)


def test_a_repeated_debounce_is_never_early_and_at_most_a_second_late(db):
    db.run("BEGIN")
    for _ in range(3):
        job = unique(db, on_duplicate="replace", delay="1h")
    for shift in (0.1, 0.5, 1.5, 60):
        wanted = db.job(job).run_at + timedelta(seconds=shift)
        unique(db, on_duplicate="replace", run_at=wanted.isoformat())
        assert wanted <= db.job(job).run_at <= wanted + timedelta(seconds=1)
    db.run("COMMIT")
    wanted += timedelta(seconds=0.1)
    unique(db, on_duplicate="replace", run_at=wanted.isoformat())
    assert db.job(job).run_at == wanted


def test_serializable_producers_of_different_new_keys_all_commit(connect):
    sessions = [connect() for _ in range(3)]
    for session in sessions:
        session.run("BEGIN ISOLATION LEVEL SERIALIZABLE")
    jobs = {session.enqueue(unique_key=session.pid) for session in sessions}
    for session in sessions:
        session.run("COMMIT")
    assert set(sessions[0].drain()) == jobs


@pytest.mark.parametrize("outcome", ["dead", "completed"])
def test_of_jobs_with_one_key_that_are_retried_together_only_the_first_runs(db, outcome):
    ids = []
    for _ in range(3):
        ids.append(unique(db))
        (kill if outcome == "dead" else end)(db, ids[-1])
    assert changed(db, "retry", {"ids": ids}) == 1
    assert db.drain() == ids[:1]


@pytest.mark.parametrize("then", ["snoozed", "failed", "cancelled"])
def test_replace_leaves_a_job_that_has_called_others_with_its_old_args(db, then):
    run = Caller(db, args=1, unique_key="u")
    run.call([child()])
    run.finish(outcome=then, delay="1h")
    if then == "cancelled":
        assert db.call("retry", run.id)
    before = db.job(run.id)
    assert unique(db, 2, on_duplicate="replace", delay="1d") == run.id
    assert db.job(run.id) == before


def test_replace_changes_a_job_that_has_run_and_called_none(db):
    run = Caller(db, args=1, unique_key="u")
    db.call("save_step", run.claim.lease, run.id, "s", {})
    run.finish(outcome="failed", delay="1h")
    assert unique(db, 2, on_duplicate="replace") == run.id
    assert run.runs() and db.job(run.id).args == 2
