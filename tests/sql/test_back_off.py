"""Holding a key, or a whole queue, for a time."""

import json

import pytest
from engine import wait_until
from interleaving import impatient, refused, stopped
from psycopg.types.json import Jsonb
from shortcuts import end, serve, start
from test_key_rates import hours_to_wait, key_timers, settle


def back_off(db, duration, key=None, queue="default"):
    db.call("back_off", queue, Jsonb(duration), key)


def test_a_queue_starts_nothing_and_says_for_how_long(db):
    back_off(db, "1h")
    for _ in range(3):
        claim = db.claim(9)
        assert (claim.ids, claim.status.get("held")) == ([], "back_off")
        assert not claim.status["more"]
        assert 3500 < claim.status["wait"] <= 3600 and claim.mark is None
        db.enqueue(), db.enqueue(key="a")
        db.run("CALL pgrondo.maintain()")
    elsewhere = db.enqueue(queue="other")
    assert db.drain("other") == [elsewhere]


def test_a_key_waits_on_one_timer_and_the_others_go_on(db):
    db.enqueue_many(5, key="a")
    others = [db.enqueue(key="b"), db.enqueue()]
    back_off(db, "1h", "a")
    ids, status = settle(db)
    assert ids == others and hours_to_wait(db) == 1 and not status["limited"]
    db.enqueue(key="a", priority=1)
    assert settle(db)[0] == [] and len(key_timers(db)) == 1


@pytest.mark.parametrize("key", [None, "a"])
def test_it_ends_by_itself_and_leaves_nothing_behind(db, key):
    ids = db.enqueue_many(3, key="a")
    began = db.value("SELECT clock_timestamp()")
    back_off(db, "200ms", key)
    assert wait_until("the jobs start", lambda: db.claim(9).ids) == ids
    assert (db.job(ids[0]).started_at - began).total_seconds() >= 0.2
    db.run("CALL pgrondo.maintain()")
    assert db.value("SELECT count(*) FROM pgrondo.backed_off") == 0
    # A slow look for timers leaves a wait of a second behind it.
    wait_until("nothing is due", lambda: settle(db)[1] == {"more": False, "limited": False})


@pytest.mark.parametrize("key", [None, "a"])
def test_it_only_moves_later_and_resume_ends_it(db, key):
    job = db.enqueue(key="a")
    for duration in ("1h", "2h", "1ms", 0):
        back_off(db, duration, key)
    assert hours_to_wait(db) == 2
    assert (db.call("resume", "default"), db.call("resume", "default")) == (True, False)
    assert db.drain() == [job]


def test_a_claim_with_a_mark_is_held_too(db):
    mark = db.claim().mark
    back_off(db, "1h")
    serve(db)
    db.enqueue()
    assert db.claim(mark=mark).ids == []


def test_a_claim_is_held_while_another_serves_the_recheck(db, connect):
    back_off(db, "1h")
    db.enqueue()
    first, second = connect(), connect()
    first.run("BEGIN")
    assert first.claim().ids == impatient(db).claim().ids == []
    with stopped(db, second, second.claim, "_find_heads") as claim:
        first.run("COMMIT")
    assert claim.result().status["held"] == "back_off"


def test_cancels_still_spread_in_a_queue_that_backs_off(db):
    parent = db.enqueue()
    child = db.enqueue(after=[parent])
    back_off(db, "1h")
    db.call("cancel", parent)
    serve(db)
    assert db.state(child) == "cancelled"


@pytest.mark.parametrize("scope, runs", [("key", ["b"]), ("queue", []), (None, ["a", "b"])])
def test_a_snooze_takes_its_scope_along_and_costs_no_attempt(db, scope, runs):
    job = db.enqueue(key="a")
    end(db, job, outcome="snoozed", delay="1h", scope=scope)
    db.enqueue(key="a"), db.enqueue(key="b")
    assert [db.job(started).key for started in settle(db)[0]] == runs
    assert (db.state(job), db.job(job).attempt) == ("scheduled", 0)


def test_a_job_with_no_key_snoozes_alone_and_a_bad_scope_fails_only_its_attempt(db):
    first, second, third = db.enqueue_many(3)
    end(db, first, outcome="snoozed", delay="1h", scope="key")
    end(db, second, outcome="snoozed", delay="1h", scope="planet")
    assert "makes no sense" in db.job(second).error
    assert db.claim().ids == [third]


def test_a_finish_that_backs_off_waits_for_nobody(db, connect):
    db.enqueue(key="a")
    claim = start(db)
    other = connect()
    other.run("BEGIN")
    other.call("pause", "default")
    back_off(other, "1h"), back_off(other, "1h", "a")
    assert impatient(db).finish(claim, outcome="snoozed", delay="1h", scope="queue") == {}
    back_off(db, "1h", "a")


def test_workers_are_told_even_where_the_names_fill_a_notification(db, connect):
    worker, odd = connect(), "\x01" * 1000
    worker.run(f"LISTEN {db.call('control_channel')}")
    back_off(db, 1, "a"), back_off(db, 1), back_off(db, 1, odd, odd), back_off(db, 1, None, odd)
    assert [json.loads(n.payload) for n in worker.conn.notifies(timeout=60, stop_after=4)] == [
        {"back_off": {"queue": "default", "key": "a"}},
        {"back_off": {"queue": "default"}, "queue": "default"},
        *[{"back_off": {"queue": odd}}] * 2,
    ]


def test_explain_and_the_view_say_until_when(db):
    job = db.enqueue(key="acme")
    for duration, key, fact in (("3h", "acme", 'key "acme"'), ("5h", None, 'queue "default"')):
        assert db.value("SELECT backed_off_until FROM pgrondo.queues") is None
        back_off(db, duration, key)
        reason, detail = db.explain(job)
        assert reason == "back_off" and fact in detail and f"in {duration[0]} h" in detail
    assert db.value("SELECT backed_off_until > now() + '4h' FROM pgrondo.queues")


def test_bad_input_is_refused_with_its_cause(db):
    for duration in ("soon", -1, None, "200 years"):
        with refused("the back-off must be a duration"):
            back_off(db, duration)
    for key, queue, cause in (("", "q", "the key is empty"), (None, "", "the queue is empty")):
        with refused(cause):
            back_off(db, 1, key, queue)
