"""Keys: limits, strict order and taking turns."""

from collections import Counter

import pytest
from interleaving import entries_read, hold_old_snapshot, impatient, stopped
from psycopg.types.json import Jsonb
from shortcuts import changed, end, kill, lapse, make_due, serve, start


def strict(db, count, key="a", **options):
    return db.enqueue_many(count, key=key, key_limit=1, **options)


def test_a_key_runs_as_many_as_its_limit_and_each_finish_frees_one_slot(db):
    ids = db.enqueue_many(6, key="a", key_limit=2)
    claim = db.claim(10)
    assert (claim.ids, start(db).ids) == (ids[:2], [])
    assert not db.claim().status["more"]
    db.finish(claim, ids[1:2])
    assert db.claim(10).ids == ids[2:3]


def test_keys_are_scoped_to_their_queue(db):
    here, there = strict(db, 2), strict(db, 2, queue="other")
    assert (start(db).ids, start(db, queue="other").ids) == (here[:1], there[:1])


@pytest.mark.parametrize(
    "outcome",
    [
        {"outcome": "failed", "delay": "1h"},
        {"outcome": "snoozed", "delay": "1h"},
        {"outcome": "unknown_kind", "delay": "1h"},
        {"outcome": "waiting", "signal": "go"},
    ],
    ids=lambda outcome: outcome["outcome"],
)
def test_a_strict_key_waits_for_a_job_that_will_run_again(db, outcome):
    first, second = strict(db, 2)
    end(db, first, **outcome)
    assert start(db).ids == []
    assert not db.claim().status["more"]
    make_due(db, first)
    assert db.drain() == [first, second]


def test_a_key_with_a_higher_limit_goes_on_while_a_job_backs_off(db):
    first, *rest = db.enqueue_many(3, key="a", key_limit=2)
    end(db, first, outcome="failed", delay="1h")
    assert start(db).ids == rest


def test_a_strict_key_goes_on_when_its_first_job_leaves(db):
    dead, cancelled, moved, last = strict(db, 4)
    kill(db, dead)
    end(db, cancelled, outcome="failed", delay="1h")
    assert start(db).ids == []
    db.call("cancel", cancelled)
    end(db, moved, outcome="failed", delay="1h")
    assert start(db).ids == []
    assert changed(db, "move", {"ids": [moved]}, to="other") == 1
    assert start(db).ids == [last]


def test_a_replayed_job_goes_to_the_head_of_its_strict_key(db):
    first, second, third = strict(db, 3)
    kill(db, first)
    claim = start(db)
    db.call("retry", first)
    assert (claim.ids, start(db).ids) == ([second], [])
    db.finish(claim)
    assert db.drain() == [first, third]


def test_a_job_joins_its_key_when_it_is_first_due(db):
    (later,), (now,), (last,) = strict(db, 1, delay="1h"), strict(db, 1), strict(db, 1)
    end(db, now)
    make_due(db, later)
    assert db.drain() == [later, last]


def test_a_strict_key_runs_its_lowest_committed_id_first(db, connect):
    slow = connect()
    slow.run("BEGIN")
    late = strict(slow, 1)
    first, second = strict(db, 2)
    claim = db.claim(9)
    slow.run("COMMIT")
    assert (claim.ids, start(db).ids) == ([first], [])
    db.finish(claim)
    assert db.drain() == [*late, second]


def test_a_strict_key_ignores_priorities_and_lends_its_best_to_its_head(db):
    plain = db.enqueue(priority=3)
    ids = [*strict(db, 1, priority=5), *strict(db, 1, priority=1)]
    assert db.drain(max_jobs=1) == [*ids, plain]


@pytest.mark.parametrize("limit", [None, 2])
def test_other_keys_start_their_jobs_by_priority(db, limit):
    low = db.enqueue(key="a", key_limit=limit, priority=5)
    serve(db)
    plain, high = db.enqueue(), db.enqueue(key="a", key_limit=limit, priority=1)
    assert db.drain(max_jobs=1) == [high, plain, low]


@pytest.mark.parametrize("limit", [None, 50])
def test_a_new_key_is_among_the_next_to_start_behind_a_large_one(db, limit):
    db.enqueue_many(5000, key="large", key_limit=limit)
    db.claim(3)
    small = db.enqueue(key="small", key_limit=limit)
    assert small in db.claim().ids + db.claim().ids


def test_keys_share_a_claim_with_each_other_and_with_plain_jobs(db):
    for key in ("a", "b", "c", None):
        db.enqueue_many(100, key=key)
    started = Counter((job.options or {}).get("key") for job in db.claim(60).jobs)
    assert started == {"a": 10, "b": 10, "c": 10, None: 30}


def test_one_claim_fills_its_slots_with_whatever_may_run(db):
    for n in range(20):
        strict(db, 3, key=f"k{n}")
    db.enqueue_many(100, key="free")
    db.enqueue_many(5)
    db.enqueue_many(7, key="low", priority=5)
    assert len(db.claim(90).ids) == 90
    assert len(db.claim(90).ids) == 20 + 100 + 5 + 7 - 90


def test_the_queue_s_limit_can_be_changed_live_and_a_job_s_own_wins(db):
    db.call("configure_queue", "default", {"key_limit": 1})
    ids, own = db.enqueue_many(9, key="a"), db.enqueue_many(5, key="b", key_limit=2)
    claim = start(db)
    assert claim.ids == [ids[0], *own[:2]]
    db.call("configure_queue", "default", {"key_limit": 3})
    assert start(db).ids == ids[1:3]
    db.call("configure_queue", "default", {"key_limit": 2})
    db.finish(claim, ids[:1])
    assert start(db).ids == []
    db.call("configure_queue", "default", {"key_limit": None})
    assert start(db).ids == ids[3:]


def test_a_limit_that_is_raised_during_a_claim_leaves_no_key_idle(db, connect):
    db.call("configure_queue", "default", {"key_limit": 2})
    ids, worker = db.enqueue_many(3, key="a"), connect()
    serve(db)
    with stopped(db, worker, lambda: worker.claim(9), "_find_heads") as claim:
        db.call("configure_queue", "default", {"key_limit": 3})
    assert claim.result().ids + start(db).ids == ids


def test_a_rescued_job_s_old_run_frees_no_slot(db, connect):
    first, _ = strict(db, 2, backoff=0)
    worker = connect()
    old = worker.claim()
    lapse(db, worker, old)
    db.call("rescue")
    assert start(db).ids == [first]
    assert worker.finish(old) == {first: "stale"}
    assert start(db).ids == []


@pytest.mark.parametrize("last_to_commit", ["producer", "finisher"])
def test_a_job_that_commits_as_its_key_s_holder_finishes_runs(db, connect, last_to_commit):
    strict(db, 1)
    claim = start(db)
    sessions = {"producer": impatient(connect()), "finisher": impatient(connect())}
    for session in sessions.values():
        session.run("BEGIN")
    job = strict(sessions["producer"], 1)
    sessions["finisher"].finish(claim)
    last = sessions.pop(last_to_commit)
    sessions.popitem()[1].run("COMMIT")
    assert start(db).ids == []
    last.run("COMMIT")
    assert db.claim().ids == job


def test_two_claims_at_once_do_not_exceed_a_limit(db, connect):
    ids, plain = db.enqueue_many(4, key="a", key_limit=2), db.enqueue(priority=4)
    serve(db)
    other = connect()
    other.run("BEGIN")
    assert other.claim(1).ids == ids[:1]
    db.enqueue(key="a", key_limit=2, priority=1)
    claim = impatient(db).claim(9)
    assert (claim.ids, claim.status["more"]) == ([plain], True)
    other.run("COMMIT")
    assert len(start(db).ids) == 1


def test_a_locked_job_is_not_overtaken_within_its_key(db, connect):
    first = db.enqueue(key="a", unique_key="u")
    second, other = db.enqueue(key="a"), db.enqueue(key="b")
    duplicate = connect()
    duplicate.run("BEGIN")
    duplicate.enqueue(unique_key="u")
    assert start(impatient(db)).ids == [other]
    duplicate.run("COMMIT")
    assert start(db).ids == [first, second]


def test_a_job_whose_recheck_is_not_served_yet_is_not_overtaken(db, connect):
    slow, worker = connect(), connect()
    slow.run("BEGIN")
    first = slow.enqueue(key="a")
    unrelated = db.enqueue(key="a")
    with stopped(db, worker, lambda: worker.claim(9), "_play_turns") as claim:
        slow.run("COMMIT")
        second = db.enqueue(key="a")
    assert claim.result().ids + db.drain(max_jobs=1) == [unrelated, first, second]


def test_a_job_that_is_moved_during_its_turn_does_not_start_from_its_old_queue(db, connect):
    job, worker = db.enqueue(key="a"), connect()
    with stopped(db, worker, worker.claim, "_play_turn") as claim:
        assert changed(db, "move", {"ids": [job]}, to="other") == 1
    assert (claim.result().ids, db.drain("other")) == ([], [job])


def test_a_job_that_is_woken_just_as_it_parks_keeps_its_slot(db, connect):
    db.call("configure_queue", "default", {"key_limit": 3})
    (dead, job), worker = db.enqueue_many(2, key="a"), connect()
    claim = start(db)
    db.finish(claim, [dead], outcome="failed", fatal=True)
    db.call("retry", dead)
    db.call("signal", job, "go")
    with stopped(db, worker, lambda: worker.claim(9), "_serve_rechecks", "IF cardinality(waiter"):
        db.finish(claim, [job], outcome="waiting", signal="go")
    db.enqueue_many(3, key="a")
    start(db)
    assert db.value("SELECT running FROM pgrondo.queues") == 3


def test_a_key_whose_limit_is_raised_while_a_job_backs_off_runs_all_its_jobs(db):
    db.call("configure_queue", "default", {"key_limit": 1})
    first = db.enqueue(key="a")
    end(db, first, outcome="failed", delay="1h")
    urgent = db.enqueue(key="a", key_limit=1, priority=1)
    serve(db)
    db.call("configure_queue", "default", {"key_limit": 5})
    later = db.enqueue(key="a")
    assert start(db).ids == []
    make_due(db, first)
    assert db.drain(max_jobs=1) == [first, urgent, later]


@pytest.mark.parametrize("outcome", ["failed", "snoozed", "unknown_kind"])
@pytest.mark.parametrize("change", ["move", "lower the limit"])
def test_a_key_that_becomes_strict_waits_for_a_job_that_was_backing_off(db, outcome, change):
    first, second = db.enqueue_many(2, key="a")
    end(db, first, outcome=outcome, delay="1h")
    queue = "new" if change == "move" else "default"
    # More timers before it than one step reads.
    db.enqueue_many(1500, queue=queue, delay="30m")
    db.call("configure_queue", queue, {"key_limit": 1})
    if change == "move":
        assert changed(db, "move", {"ids": [first, second]}, to="new") == 2
    assert db.drain(queue) == []
    make_due(db, first)
    assert db.drain(queue) == [first, second]


def test_a_new_limit_reaches_more_keys_than_one_step_reads(db):
    db.call("configure_queue", "default", {"key_limit": 1})
    jobs = [{"kind": "k", "options": {"key": n % 1100}} for n in range(2200)]
    db.run("SELECT count(*) FROM pgrondo.enqueue_jobs(%s)", Jsonb(jobs))
    assert sum(len(start(db, 500).ids) for _ in range(4)) == 1100
    db.call("configure_queue", "default", {"key_limit": 2})
    assert sum(len(start(db, 500).ids) for _ in range(4)) == 1100


def test_jobs_that_come_back_read_none_of_their_key_s_dead_rows(db, connect):
    hold_old_snapshot(connect())
    sleepers = db.enqueue_many(2, key="a")
    held = start(db)
    db.enqueue_many(1500, key="a")
    db.drain()
    waiting = db.enqueue(key="a")
    db.finish(held, outcome="snoozed")
    claims = []
    for _ in range(3):
        assert entries_read(db, "blocked_key", lambda: claims.append(db.claim())) < 10
    assert [claim.ids for claim in claims] == [[job] for job in [*sleepers, waiting]]


def test_more_jobs_than_a_key_lists_come_back_in_order(db):
    ids = db.enqueue_many(50, key="a") + db.enqueue_many(5, key="a", priority=4)
    db.finish(start(db, 53), outcome="released")
    db.call("cancel", ids.pop(3))
    assert db.drain(max_jobs=7) == ids


def test_a_strict_key_waits_for_a_job_that_was_moved_away_and_back(db):
    ids = first, _ = strict(db, 2)
    end(db, first, outcome="failed", delay="1h")
    for queue in ("other", "default"):
        assert changed(db, "move", {"ids": ids}, to=queue) == 2
    assert db.drain() == []
    make_due(db, first)
    assert db.drain() == ids


def test_a_strict_key_s_urgent_timer_does_not_pass_its_earlier_one(db):
    backlog = db.enqueue_many(2500, delay=99)
    ids = strict(db, 1, delay=99) + strict(db, 1, delay=99, priority=1)
    make_due(db, *backlog, *ids)
    assert [job for job in db.drain(max_jobs=500) if job in ids] == ids


def test_a_replayed_job_that_had_parents_goes_to_the_head_of_its_strict_key(db):
    parent = db.enqueue(queue="parents")
    (first,) = strict(db, 1, after=[parent])
    end(db, parent, "parents")
    claim = start(db)
    rest = strict(db, 2)
    db.finish(claim, outcome="failed", fatal=True)
    db.call("retry", first)
    assert db.drain() == [first, *rest]


def test_a_queues_first_key_does_not_make_a_claim_wait_for_an_open_resume(db, connect):
    db.call("pause", "default")
    job = db.enqueue(key="a")
    operator = connect()
    operator.run("BEGIN")
    operator.call("resume", "default")
    db.run("SET lock_timeout = '1ms'")
    assert db.claim().ids == []
    operator.run("COMMIT")
    assert db.claim().ids == [job]
