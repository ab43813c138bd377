"""With notify off, whatever a producer does can be prepared, and workers poll."""

import os
import subprocess

import psycopg
import pytest
from engine import wait_until
from interleaving import prepared, refused
from pgmq_setup import install_ours
from shortcuts import start
from test_doorbell import Listener

ASLEEP = "'pgrondo.timer'::regclass::int, pgrondo._bell_key('default')"
# What a producer holds in the middle of _is_free, and of _has_sleeper.
PROBES = [
    f"pg_advisory_lock({ASLEEP})",
    f"pg_advisory_lock({ASLEEP.replace('timer', 'running')}), pg_advisory_lock_shared({ASLEEP})",
]


def test_every_call_of_a_producer_can_be_prepared_while_a_worker_sleeps(db, connect):
    install_ours(db)
    db.run("SELECT pgmq.create('default'), pgmq.bind_topic('#', 'default')")
    db.run("SELECT pgmq.enable_notify_insert('default', 0)")
    db.call("subscribe", "mailer", "shop.#", "k")
    db.call("configure_queue", "default", {"max_running": 9})
    running, parked, finishing = (db.enqueue(unique_key=key) for key in "abc")
    claim = start(db)
    db.finish(claim, [parked], outcome="waiting", signal="go")
    batch = db.call("create_batch", {"on_end": {"kind": "k"}})
    db.call("fall_asleep", "default")
    producer = connect()
    calls = [
        "pgrondo.enqueue('k')",
        """pgrondo.enqueue('k', options => '{"key": "a", "delay": 9}')""",
        "pgrondo.enqueue_many('k', '{1, 2}')",
        """pgrondo.enqueue_jobs('[{"kind": "k"}]')""",
        "pgrondo.publish('shop.paid', '{}')",
        "pgrondo.wake('default')",
        f"pgrondo.cancel({running})",
        f"pgrondo.signal({parked}, 'go')",
        f"pgrondo.close_batch({batch})",
        f"pgrondo.cancel_batch({batch})",
        f"pgrondo.complete({claim.lease}, {finishing})",
        "pgmq.send('default', '1')",
        "pgmq.send_batch('default', '{1, 2}')",
        "pgmq.send_topic('x', '1')",
    ]

    def can_be_prepared(call):
        producer.run(f"BEGIN; SELECT {call}")
        try:
            with prepared(producer):
                return True
        except psycopg.errors.FeatureNotSupported:
            return False

    assert [call for call in calls if can_be_prepared(call)] == []
    db.call("configure", "notify", "off")
    assert [call for call in calls if not can_be_prepared(call)] == []


def test_workers_are_told_to_poll_and_a_sleeper_hears_of_the_change(db, connect):
    listener = Listener(connect())
    assert listener.call("fall_asleep") and "wait" not in db.claim().status
    db.call("configure", "notify", "off")
    assert listener.rang()
    assert not listener.call("will_ring")
    assert db.claim().status["wait"] == 0.2
    assert db.value("SELECT status FROM pgrondo.look('{default}')")["wait"] == 0.2
    db.call("configure", "notify", "on")
    assert listener.call("will_ring") and "wait" not in db.claim().status
    with refused("on, off"):
        db.call("configure", "notify", "no")


def test_a_worker_that_fell_asleep_before_the_change_goes_on_working(db, url):
    command = [os.environ["PGRONDO_BIN"], "--database-url", url, "run", "--poll", "off"]
    with subprocess.Popen([*command, "--exec", "--", "true"]) as worker:
        try:
            sleeps = "SELECT pgrondo._has_sleeper(pgrondo._bell_key('default'))"
            wait_until("it sleeps", lambda: db.value(sleeps))
            db.call("configure", "notify", "off")
            for _ in range(3):
                job = db.enqueue()
                wait_until("the job has run", lambda job=job: db.state(job) == "completed")
        finally:
            worker.terminate()


def test_upkeep_rings_pgmq_s_channel_in_the_sender_s_place(db, connect):
    install_ours(db)
    db.run("SELECT pgmq.create('mail'), pgmq.enable_notify_insert('mail', 0)")
    db.call("configure", "notify", "off")
    db.heartbeat(upkeep=True, lease="1h")
    listener = Listener(connect())
    listener.session.run('LISTEN "pgmq.q_mail.INSERT"')
    assert db.call("fire_schedules") <= 0.2
    db.run("SELECT pgmq.send('mail', '1')")
    assert not listener.hear("pgmq.q_mail.INSERT")
    db.call("fire_schedules")
    assert listener.hear("pgmq.q_mail.INSERT")


@pytest.mark.parametrize("probe", PROBES)
def test_a_producer_does_not_take_another_s_probe_for_a_sleeper(db, connect, background, probe):
    producer, listener = connect(), Listener(connect())
    db.run(f"SELECT {probe}")
    producer.run("BEGIN")
    enqueued = background(producer.enqueue)
    naps = "SELECT wait_event = 'PgSleep' FROM pg_stat_activity WHERE pid = %s"
    wait_until("it has met the probe", lambda: enqueued.done() or db.value(naps, producer.pid))
    db.run("SELECT pg_advisory_unlock_all()")
    enqueued.result()
    producer.run("COMMIT")
    assert not listener.rang()
