"""The doorbell: a sleeper is rung, or is told not to sleep; and nobody rings for the awake."""

import json

import psycopg
import pytest
from engine import wait_until
from interleaving import impatient, prepared, stopped
from shortcuts import kill, lapse, serve, start


class Listener:
    def __init__(self, session, queue="default"):
        self.session, self.queue = session, queue
        self.heard = []
        self.bell = session.call("doorbell", queue)
        self.control = session.call("control_channel")
        session.conn.add_notify_handler(self.heard.append)
        session.run(f"LISTEN {self.bell}; LISTEN {self.control}; LISTEN marker")

    def call(self, function):
        return self.session.call(function, self.queue)

    def hear(self, channel):
        """Notifications arrive in commit order, so none from before the marker is under way."""

        def marked():
            self.session.run("SELECT")
            return any(n.channel == "marker" for n in self.heard)

        self.session.run("NOTIFY marker")
        wait_until("the marker arrives", marked)
        payloads = [n.payload for n in self.heard if n.channel == channel]
        self.heard.clear()
        return payloads

    def rang(self):
        return bool(self.hear(self.bell))


@pytest.fixture
def listener(connect):
    return Listener(connect())


def test_only_a_sleeper_is_rung_and_each_time(db, listener):
    db.enqueue()
    assert not listener.rang()
    assert listener.call("fall_asleep")
    for _ in range(2):
        db.enqueue()
        assert listener.rang()
    listener.call("wake_up")
    db.enqueue()
    assert not listener.rang()


@pytest.mark.parametrize("end", ["COMMIT", "ROLLBACK"])
def test_a_worker_may_not_sleep_while_a_silent_producer_is_in_flight(db, listener, end):
    db.run("BEGIN")
    db.enqueue()
    assert not listener.call("fall_asleep")
    assert not listener.call("will_ring")
    db.run(end)
    assert listener.call("will_ring")


def test_a_worker_that_falls_asleep_between_a_producer_s_two_tests_is_rung(db, connect, listener):
    producer = connect()
    before = "IF pg_try_advisory_xact_lock_shared"
    with stopped(db, producer, producer.enqueue, "_ring", before):
        assert listener.call("fall_asleep")
        assert not db.claim().status["more"]
    assert listener.rang()


def test_a_producer_that_meets_a_worker_s_probe_rings_and_does_not_wait(db, listener):
    sql = "SELECT pg_advisory_lock('pgrondo.ready'::regclass::int, pgrondo._bell_key('default'))"
    listener.session.run(sql)
    impatient(db).enqueue()
    assert listener.rang()


def test_work_after_a_savepoint_s_rollback_is_covered_again(db, listener):
    db.run("BEGIN; SAVEPOINT s")
    db.enqueue()
    db.run("ROLLBACK TO s")
    assert listener.call("fall_asleep")
    db.enqueue()
    db.run("COMMIT")
    assert listener.rang()


def test_everything_that_makes_work_rings(db, connect, listener):
    listener.call("fall_asleep")

    def rings(call, *args, **options):
        listener.rang()
        result = call(*args, **options)
        assert listener.rang(), (call, args, options)
        return result

    job = rings(db.enqueue, delay="1h", backoff=0)
    rings(db.call, "retry", job)
    rings(db.call, "release", db.claim().lease)
    rings(db.finish, db.claim(), outcome="snoozed")
    doomed = connect()
    lapse(db, doomed, doomed.claim())
    rings(db.call, "rescue")
    rings(db.finish, start(db), outcome="failed", delay=0)
    kill(db, job)
    rings(db.call, "retry", job)
    db.finish(db.claim(), outcome="waiting", signal="go")
    rings(db.call, "signal", job, "go")
    db.drain()

    batch = db.call("create_batch", {"on_end": {"kind": "k"}})
    rings(db.call, "close_batch", batch)
    db.drain()
    parent = db.enqueue(queue="other")
    rings(db.enqueue, after=[parent])
    serve(db)
    rings(db.drain, "other")
    db.drain()
    rings(db.enqueue_many, 2, key="a", key_limit=1)
    rings(db.finish, db.claim())
    db.drain()

    db.call("pause", "default")
    rings(db.call, "resume", "default")
    rings(db.call, "configure_queue", "default", {"max_running": 1})
    stray = db.enqueue(queue="other")
    rings(db.call, "change_jobs", "move", {"ids": [stray]}, {"to": "default"})
    rings(db.finish, db.claim())


def test_a_plain_finish_does_not_ring(db, listener):
    db.enqueue()
    listener.call("fall_asleep")
    db.finish(db.claim())
    assert not listener.rang()


def test_queues_that_share_a_doorbell_share_its_channel(db, listener):
    sql = """SELECT min(q) FROM (SELECT 'q' || n AS q FROM generate_series(1, 20000) n) names
             WHERE (pgrondo._bell_key(q) = pgrondo._bell_key('default')) = %s"""
    twin, stranger = db.value(sql, True), db.value(sql, False)
    listener.call("fall_asleep")
    db.enqueue(queue=stranger)
    assert not listener.rang()
    db.enqueue(queue=twin)
    assert listener.rang()
    assert db.call("doorbell", twin) == listener.bell


def test_a_cancelled_probe_leaks_no_lock(db, connect):
    prober = connect()
    prober.call("will_ring", "default")
    probes = "SELECT count(pgrondo.will_ring('default')) FROM (SELECT generate_series(1, 1e9)) n"
    for _ in range(100):
        prober.run("BEGIN")
        with pytest.raises(psycopg.errors.QueryCanceled):
            prober.run("SET LOCAL statement_timeout = '2ms';" + probes)
        prober.run("ROLLBACK")
    sql = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = %s"
    assert db.value(sql, prober.pid) == 0


def test_a_producer_can_be_prepared_while_a_worker_sleeps_and_wake_it_later(db, listener):
    parent, batch = db.enqueue(queue="other"), db.call("create_batch")
    listener.call("fall_asleep")
    db.run("BEGIN")
    for options in ({}, {"delay": 9}, {"key": "a"}, {"after": [parent]}, {"batch": batch}):
        db.enqueue(notify=False, **options)
        db.enqueue_many(2, notify=False, **options)
    for _ in range(2):
        db.enqueue(notify=False, unique_key="u", on_duplicate="replace", delay=9)
    with prepared(db) as end:
        end("COMMIT")
    assert not listener.rang()
    db.call("wake", "default")
    assert listener.rang()


def test_the_control_channel_tells_of_cancels_and_changed_queues(db, listener):
    job = db.enqueue()
    db.claim()
    db.call("cancel", job)
    db.call("pause", "mail")
    db.call("resume", "mail")
    messages = [json.loads(payload) for payload in listener.hear(listener.control)]
    assert messages == [{"cancel": [job]}, {"queue": "mail"}, {"queue": "mail"}]


def test_an_open_cancel_is_taken_for_a_sleeper_at_no_doorbell(db, connect):
    """A producer that cannot ask for sleepers tries for a second, and then assumes one."""
    job, canceller = db.enqueue(), connect()
    canceller.run("BEGIN")
    canceller.call("cancel", job)
    keys = "SELECT key FROM generate_series(0, 1023) key WHERE pgrondo._has_sleeper(key)"
    assert db.column(keys) == []
