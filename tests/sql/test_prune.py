"""Prune and carry against everything that can be going on at the same time."""

import contextlib
import threading

import psycopg
import pytest
from engine import wait_until
from interleaving import patch, prepared
from ring import (
    age_ring,
    completed,
    maintain,
    recycle,
    seal,
    segment,
    segment_locks,
    step_until,
    tally,
)


@pytest.fixture
def retired(db):
    # Or a test's own polling could pass for an old reader, while another database holds xmin back.
    db.call("configure", "snapshot_grace", "0s")
    completed(db)
    seal(db)
    step_until(db, "retired")


def enqueue_into(session, n):
    """As a producer would that had read the hint just before the seal."""
    session.run("SELECT setval('pgrondo.open_segment', %s)", n)
    return session.enqueue()


def test_a_blocked_prune_names_its_blocker_and_does_not_queue(db, connect, retired):
    reader = connect()
    reader.run("SET application_name = 'night report'")
    reader.run("BEGIN")
    reader.run("SELECT count(*) FROM pgrondo.jobs")
    maintain(db)
    s = segment(db)
    assert (s.state, s.last_outcome, s.blocked) == ("retired", "blocked", 1)
    assert (s.blocker_pid, s.blocker_application) == (reader.pid, "night report")
    assert s.blocker_query == "SELECT count(*) FROM pgrondo.jobs"
    assert s.blocker_since is not None
    reader.run("COMMIT")
    maintain(db)
    assert (segment(db).state, segment(db).pruned) == ("free", 1)


def test_one_stuck_segment_stops_no_other(db, connect, retired):
    reader = connect()
    reader.run("BEGIN; LOCK pgrondo.job_1 IN ACCESS SHARE MODE")
    completed(db)
    db.run("UPDATE pgrondo.job_2 SET enqueued_at = enqueued_at - interval '2 days'")
    db.run("UPDATE pgrondo.attempt_2 SET ended_at = ended_at - interval '2 days'")
    maintain(db)
    age_ring(db, 200_000)
    maintain(db)
    assert [segment(db, n).state for n in (1, 2)] == ["retired", "free"]


def test_only_ad_hoc_readers_queue_behind_a_starved_prune(db, connect, retired, background):
    reader, upkeep, user = connect(), connect(), connect()
    user.run("SET lock_timeout = '1ms'")
    db.run("UPDATE pgrondo.segment SET tries = 20")

    def queued():
        reader.run("COMMIT; BEGIN; SELECT count(*) FROM pgrondo.job_1")
        step = background(maintain, upkeep)
        wait_until("the prune waits", lambda: db.is_waiting(upkeep) or step.done())
        return None if step.done() else step

    step = wait_until("the prune waits", queued)
    job = user.enqueue(after=[user.enqueue()])
    assert len(user.drain()) == 2
    assert user.state(job) == "completed"
    assert user.explain(job).reason == "finished"
    assert len(user.call("list_jobs")["jobs"]) == 2
    assert user.value("SELECT count(*) FROM pgrondo.tally, pgrondo.segments, pgrondo.queues") == 17
    reader.run("COMMIT")
    step.result()
    step_until(db, "free")


@pytest.mark.parametrize("hidden_by", ["track_activities", "prepare"])
def test_a_prune_does_not_queue_behind_a_long_holder_whose_age_is_hidden(
    db, connect, retired, hidden_by
):
    """Another role's age is hidden in the same way, unless the owner has pg_read_all_stats."""
    holder = connect()
    holder.run("SET track_activities = off")
    holder.run("BEGIN; SELECT count(*) FROM pgrondo.job_1")
    waits = "PERFORM set_config('lock_timeout', wait_ms"
    patch(db, "_lock_segment", lambda text: text.replace(waits, f"ASSERT false; {waits}"))
    with prepared(holder) if hidden_by == "prepare" else contextlib.nullcontext():
        maintain(db)
        age_ring(db, 6)
        db.run("UPDATE pgrondo.segment SET tries = 20")
        maintain(db)
        assert segment(db).last_outcome == "blocked"


def test_segments_recycle_under_readers_that_always_overlap(db, connect, background):
    completed(db)
    seal(db)
    step_until(db, "retired")
    stop = threading.Event()
    readers = [connect(), connect()]
    readers[0].run("BEGIN; SELECT count(*) FROM pgrondo.jobs")
    watcher = connect()

    def hand_over():
        """Each reader lets go only once the other holds the lock, or queues for it."""
        while not stop.is_set():
            holder, other = readers
            taken = background(other.run, "BEGIN; SELECT count(*) FROM pgrondo.jobs")
            wait_until("the next reader", lambda: taken.done() or watcher.is_waiting(other))  # noqa: B023
            holder.run("COMMIT")
            taken.result()
            readers.reverse()

    reading = background(hand_over)
    step_until(db, "free")
    stop.set()
    reading.result()
    assert segment(db).blocked >= 3


def test_a_prune_waits_for_an_older_snapshot_until_the_grace_is_over(db, connect):
    completed(db)
    dump = connect()
    dump.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    seal(db)
    maintain(db)
    maintain(db)
    s = segment(db)
    assert (s.state, s.last_outcome, s.blocker_pid) == ("retired", "snapshot", dump.pid)
    age_ring(db, 601)
    maintain(db)
    assert segment(db).state == "free"


def test_a_prune_that_has_long_waited_for_a_snapshot_tries_seldom(db, connect):
    completed(db)
    connect().run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    seal(db)
    maintain(db)
    age_ring(db, 300)
    maintain(db)
    pause = "SELECT extract(epoch FROM next_try_at - last_attempt_at) FROM pgrondo.segment"
    assert segment(db).last_outcome == "snapshot"
    assert round(db.value(pause + " WHERE segment = 1")) == 10


def test_newer_snapshots_do_not_hold_up_a_prune_when_an_old_transaction_is_open(db, connect):
    old, first, second = connect(), connect(), connect()
    old.run("BEGIN; SELECT pg_current_xact_id()")
    completed(db)
    seal(db)
    first.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    maintain(db)
    assert segment(db).last_outcome == "snapshot"
    second.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    first.run("COMMIT")
    maintain(db)
    assert segment(db).state == "free"


@pytest.mark.parametrize("level", ["REPEATABLE READ", "SERIALIZABLE"])
def test_upkeep_refuses_other_isolation_and_maintain_sets_its_own(db, connect, retired, level):
    session = connect()
    session.run(f"SET default_transaction_isolation = '{level}'")
    with pytest.raises(psycopg.errors.InvalidTransactionState, match="needs READ COMMITTED"):
        session.call("upkeep_step")
    session.run("CALL pgrondo.maintain()")
    assert segment(db).state == "free"


def test_maintain_commits_each_step(db, connect, background):
    completed(db)
    seal(db)
    gate = connect()
    gate.run("BEGIN; LOCK pgrondo.unique_end")
    upkeep = connect()
    running = background(upkeep.run, "CALL pgrondo.maintain()")
    wait_until("the sweep, a later step, waits", lambda: db.is_waiting(upkeep) or running.done())
    assert segment_locks(db, upkeep.pid).count("attempt_1") == 0
    assert db.value("SELECT state FROM pgrondo.segment WHERE segment = 1") == "free"
    gate.run("COMMIT")
    running.result()


def test_lookups_inside_a_transaction_leave_no_lock_on_a_segment(db, connect):
    (job,) = completed(db, 1)
    app = connect()
    app.run("BEGIN")
    assert app.state(job) == "completed"
    for call in ("explain(%s)", "attempts(%s)", "results(ARRAY[%s])", "signal(%s, 'x')"):
        assert app.rows(f"SELECT * FROM pgrondo.{call}", job)
    app.run("SELECT pgrondo.list_jobs() FROM pgrondo.tally, pgrondo.segments, pgrondo.queues")
    assert segment_locks(db, app.pid) == []
    recycle(db)


def test_a_segment_is_not_retired_under_an_open_producer(db, connect):
    completed(db)
    producer = connect()
    producer.run("BEGIN")
    job = producer.enqueue()
    seal(db)
    maintain(db)
    assert (segment(db).state, segment(db).blocker_pid) == ("sealed", producer.pid)
    producer.run("COMMIT")
    step_until(db, "free")
    assert db.drain() == [job]


@pytest.mark.parametrize("finished", [False, True])
def test_a_job_written_to_a_retired_segment_is_not_pruned(db, retired, finished):
    job = enqueue_into(db, 1)
    if finished:
        db.drain()
    step_until(db, "free")
    assert segment(db).revived == 1
    assert db.state(job) == ("completed" if finished else "ready")
    assert tally(db) == {"default": (11, 10 + finished, 0, 0)}


def test_a_job_that_commits_while_the_prune_waits_for_its_lock_survives(
    db, connect, retired, background
):
    producer, upkeep = connect(), connect()
    db.run("UPDATE pgrondo.segment SET tries = 20")
    producer.run("BEGIN")
    job = enqueue_into(producer, 1)
    step = background(maintain, upkeep)
    wait_until("the prune waits", lambda: db.is_waiting(upkeep))
    producer.run("COMMIT")
    step.result()
    assert db.drain() == [job]
    assert db.state(job) == "completed"


def test_a_job_written_to_a_free_segment_is_found_and_recycled(db):
    job = enqueue_into(db, 9)
    assert db.drain() == [job]
    assert db.state(job) == "completed"
    maintain(db)
    assert segment(db, 9).state == "sealed"
    recycle(db, 9)
    assert tally(db) == {"default": (1, 1, 0, 0)}


def begin_action(action, session, job, claim):
    """Starts the action in an open transaction, and returns the state that it leads to."""
    session.run("BEGIN")
    if action == "claim":
        assert session.claim().ids == [job]
        return "running"
    if action == "finish":
        assert session.finish(claim) == {}
        return "completed"
    assert session.call("cancel", job)
    return "cancelled"


@pytest.mark.parametrize("action", ["claim", "finish", "cancel"])
def test_upkeep_leaves_a_job_that_a_transaction_is_changing(db, connect, action):
    job = db.enqueue(args={"n": 1})
    claim = db.claim() if action == "finish" else None
    seal(db)
    other = connect()
    state = begin_action(action, other, job, claim)
    maintain(db)
    maintain(db)
    assert segment(db).state == "sealed"
    other.run("COMMIT")
    step_until(db, "free")
    assert (db.job(job).state, db.job(job).args) == (state, {"n": 1})
    tally(db)


@pytest.mark.parametrize("action", ["claim", "finish", "cancel"])
def test_a_job_that_is_being_carried_is_changed_afterwards(db, connect, background, action):
    job = db.enqueue(args={"n": 1})
    claim = db.claim() if action == "finish" else None
    seal(db)
    carrier, other = connect(), connect()
    while True:
        carrier.run("BEGIN")
        assert carrier.call("upkeep_step") == 0
        if carrier.value("SELECT count(*) FROM pgrondo.job_0"):
            break
        carrier.run("COMMIT")

    assert db.job(job).args == {"n": 1}
    if action == "claim":
        skipped = other.claim()
        assert (skipped.ids, skipped.status["more"]) == ([], True)
        carrier.run("COMMIT")
        assert other.claim().jobs[0].args == {"n": 1}
    elif action == "finish":
        assert other.finish(claim) == {job: "locked"}
        carrier.run("COMMIT")
        assert other.finish(claim) == {}
    else:
        cancelled = background(other.call, "cancel", job)
        wait_until("the cancel waits", lambda: db.is_waiting(other))
        carrier.run("COMMIT")
        assert cancelled.result()
    step_until(db, "free")
    states = {"claim": "running", "finish": "completed", "cancel": "cancelled"}
    assert db.state(job) == states[action]
    tally(db)


def test_a_publication_of_all_tables_refuses_nothing(db):
    db.run("CREATE PUBLICATION everything FOR ALL TABLES")
    without_identity = db.column(
        "SELECT relname FROM pg_class c WHERE relnamespace = 'pgrondo'::regnamespace "
        "AND relkind = 'r' AND relreplident <> 'f' "
        "AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)"
    )
    assert without_identity == []
    completed(db, key="k")
    far = db.enqueue(delay="1w")
    recycle(db)
    assert db.state(far) == "scheduled"
