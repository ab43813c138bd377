"""Waits for the first of several signals, and jobs that are found by their unique key."""

import pytest
import ring
from calling import Caller
from interleaving import impatient, refused
from psycopg.types.json import Jsonb
from shortcuts import changed, kill, make_due, start


def first_of(job, names, nth=1, timeout=None):
    sql = "SELECT status, name, payload FROM pgrondo.await_signals(%s, %s, %s::text[], %s, %s)"
    return job.db.rows(sql, job.claim.lease, job.id, names, nth, Jsonb(timeout))[0]


def test_a_wait_takes_the_oldest_signal_keeps_that_answer_and_leaves_the_others(db):
    job, names = Caller(db), ["approve", "reject"]
    assert first_of(job, names) == ("waiting", None, None)
    job.finish(outcome="waiting", signals=names)
    db.call("signal", job.id, "other")
    assert not job.runs()
    assert db.explain(job.id).detail == 'It waits for the signal "approve", or the signal "reject".'
    for n, name in enumerate(["reject", "approve", "reject", "approve"]):
        db.call("signal", job.id, name, Jsonb(n))
    assert job.runs()
    for _ in range(2):
        assert first_of(job, names) == ("received", "reject", 0)
        sql = "SELECT payload FROM pgrondo.await_signal(%s, %s, 'approve')"
        assert db.value(sql, job.claim.lease, job.id) == 1
        assert first_of(job, names, nth=2) == ("received", "reject", 2)
        assert first_of(job, ["x", "approve"]) == ("received", "approve", 3)
        assert first_of(job, names, nth=3).status == "waiting"


def test_a_wait_that_has_timed_out_stays_so_and_a_late_signal_goes_to_the_next(db):
    job, names = Caller(db), ["a", "b"]
    assert first_of(job, names, timeout=0).status == "timed_out"
    db.call("signal", job.id, "b")
    assert first_of(job, names, timeout="1h").status == "timed_out"
    assert first_of(job, names, nth=2).name == "b"
    job.finish(outcome="waiting", signals=names, delay="1h")
    make_due(db, job.id)
    assert job.runs() and db.value("SELECT traits FROM pgrondo.running") is None


@pytest.mark.parametrize("last", ["signal", "park"])
def test_whichever_commits_last_of_a_park_and_a_signal_wakes_the_job(db, connect, last):
    job, sender = Caller(connect(), unique_key="order"), connect()
    job.db.run("BEGIN"), sender.run("BEGIN")
    job.finish(outcome="waiting", signal="a", signals=["b", "c"])
    assert impatient(sender).call("signal_unique", "k", "order", "c")
    for session in [job.db, sender] if last == "signal" else [sender, job.db]:
        assert not start(db).ids
        session.run("COMMIT")
    assert job.runs()


def test_a_bad_wait_is_refused_and_a_bad_outcome_fails_its_attempt(db):
    job = Caller(db)
    for names, nth, cause in [
        ([], 1, "from 1 to 1000 names"),
        (None, 1, "from 1 to 1000 names"),
        (["a"] * 1001, 1, "not 1001"),
        (["a", None], 1, "the signal's name is empty"),
        (["a"], 0, "nth must be"),
    ]:
        with refused(cause):
            first_of(job, names, nth)
    assert first_of(job, [f"{n:01000}" for n in range(1000)]).status == "waiting"
    for waits, cause in [
        ({"signals": []}, "it names nothing to wait for"),
        ({"signals": "a"}, "signals must be an array of names"),
        ({"signals": ["a", 1]}, "signals must be an array of names"),
        ({"signal": "", "delay": 1}, "signal must be a name"),
        ({"calls": ["a"] * 1001}, "at most 1000 calls at once"),
        ({"calls": ["typo"]}, 'it has made no call named "typo"'),
    ]:
        job.finish(outcome="waiting", **waits)
        assert cause in db.job(job.id).error and db.call("retry", job.id) and job.runs()
    job.finish(outcome="waiting", delay="1h")
    assert db.state(job.id) == "scheduled"


def test_a_signal_by_unique_key_goes_to_the_last_job_of_that_kind_queue_and_key(db):
    def send(kind="k", key="7", queue="default"):
        return db.call("signal_unique", kind, key, "paid", Jsonb(1), queue)

    db.enqueue(unique_key=7, unique_for="1ms")
    db.drain()
    assert not send()
    db.run("SELECT pg_sleep(0.002)")
    job = db.enqueue(unique_key=7, unique_for="30d")
    assert [send(), send(kind="x"), send(key="8"), send(queue="x")] == [True, False, False, False]
    assert db.column("SELECT id FROM pgrondo.sent_signal") == [job]
    db.drain(), ring.recycle(db)
    assert not send()
    for bad, cause in [({"key": None}, "unique_key is empty"), ({"kind": ""}, "kind is empty")]:
        with refused(cause):
            send(**bad)
    with refused("the signal's name is empty"):
        db.call("signal_unique", "k", "unknown", "")


def unique_rows(db):
    tables = ["unique_key", "unique_anchor", "unique_end"]
    return [db.value(f"SELECT count(*) FROM pgrondo.{table}") for table in tables]


def sweep(db):
    db.run("SELECT pgrondo._sweep_unique('infinity')")


def test_a_dead_job_is_found_by_its_unique_key_until_it_is_discarded(db):
    job = db.enqueue(unique_key=7)
    kill(db, job), sweep(db)
    assert db.call("signal_unique", "k", "7", "paid")
    assert db.column("SELECT id FROM pgrondo.sent_signal") == [job]
    changed(db, "discard", {}), sweep(db)
    assert not db.call("signal_unique", "k", "7", "paid") and unique_rows(db) == [0, 0, 0]


def test_a_dead_job_that_is_still_found_holds_no_unique_key(db):
    job = db.enqueue(unique_key=7, unique_for="1d")
    kill(db, job), sweep(db), changed(db, "discard", {})
    assert db.enqueue(unique_key=7) != job


def test_a_discard_that_crosses_the_sweep_leaves_no_unique_key_behind(db, connect):
    kill(db, db.enqueue(unique_key=7))
    operator = connect()
    operator.run("BEGIN"), changed(operator, "discard", {})
    sweep(impatient(db))
    operator.run("COMMIT"), sweep(db)
    assert unique_rows(db) == [0, 0, 0]


def test_filters_find_every_job_of_a_unique_key(db):
    dead = db.enqueue(unique_key=7)
    kill(db, dead), kill(db, db.enqueue(unique_key=8))
    live = db.enqueue(unique_key="7")
    db.enqueue(key="7")
    assert [job["id"] for job in db.call("list_jobs", {"unique_key": 7})["jobs"]] == [live, dead]
    assert db.column("SELECT jobs FROM pgrondo.dead_causes(%s)", {"unique_key": "7"}) == [1]
    assert changed(db, "cancel", {"unique_key": "7"}) == 1 and db.state(live) == "cancelled"
    with refused("unique_key must be text"):
        db.call("list_jobs", {"unique_key": [7]})
