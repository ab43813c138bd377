"""Finishing: each outcome, back-off, and batches with a bad or locked member."""

from datetime import timedelta

from interleaving import impatient, refused
from psycopg.types.json import Jsonb
from shortcuts import end, kill, make_due, tally


def attempts(db, job):
    return db.rows("SELECT * FROM pgrondo.attempts(%s)", job)


def finish_each(db, claim, outcomes):
    sql = "SELECT * FROM pgrondo.finish(%s::bigint[], %s::bigint[], %s::jsonb[])"
    outcomes = [None if outcome is None else Jsonb(outcome) for outcome in outcomes]
    return dict(db.rows(sql, [claim.lease] * len(claim.ids), claim.ids, outcomes))


def test_one_call_gives_each_job_of_a_ticket_its_own_outcome(db):
    expected = [
        (None, "completed", 1),
        ({"outcome": "completed", "result": [1]}, "completed", 1),
        ({"outcome": "failed", "error": "e", "delay": "1h"}, "retrying", 1),
        ({"outcome": "failed", "fatal": True}, "dead", 1),
        ({"outcome": "snoozed", "delay": "1h"}, "scheduled", 0),
        ({"outcome": "released"}, "ready", 0),
        ({"outcome": "unknown_kind"}, "scheduled", 0),
        ({"outcome": "crashed"}, "ready", 0),
        ({"outcome": "crashed", "alone": True}, "retrying", 1),
        ({"outcome": "cancelled"}, "cancelled", 1),
        ({"outcome": "waiting", "signal": "s"}, "blocked", 0),
    ]
    ids = db.enqueue_many(len(expected))
    assert finish_each(db, db.claim(99), [outcome for outcome, *_ in expected]) == {}
    assert [(db.state(i), db.job(i).attempt) for i in ids] == [row[1:] for row in expected]
    assert db.job(ids[1]).result == [1]
    assert attempts(db, ids[5]) == attempts(db, ids[6]) == []
    assert tally(db)[1:] == (11, 2, 1, 1, 7, 3, 0)


def test_plain_successes_share_one_attempt_row(db):
    db.enqueue_many(60)
    db.drain()
    assert db.value("SELECT count(*) FROM pgrondo._all_attempts") == 1


def test_a_repeated_finish_and_a_wrong_lease_change_nothing(db):
    first, second = db.enqueue_many(2)
    claim, other = db.claim(), db.claim()
    assert db.finish(other, [first]) == {first: "stale"}
    assert db.finish(claim, [first, first]) == {}
    assert db.finish(claim, [first, None], outcome="failed") == {first: "stale", None: "stale"}
    assert (db.state(first), db.state(second), tally(db).completed) == ("completed", "running", 1)


def test_the_back_off_doubles_with_jitter_up_to_an_hour(db):
    job = db.enqueue(backoff="10m")
    for _ in range(5):
        end(db, job, outcome="failed")
        make_due(db, job)
    delays = [(a.retry_at - a.ended_at) / timedelta(minutes=1) for a in attempts(db, job)]
    for delay, base in zip(delays, (10, 20, 40, 60, 60), strict=True):
        assert base - 1 < delay <= base * 1.25
    assert max(delays[3:]) > 60.001


def test_a_job_dies_after_its_last_attempt_and_keeps_each_error(db):
    job = db.enqueue(max_attempts=3, backoff=0)
    end(db, job, outcome="snoozed")
    for n in (1, 2, 3):
        end(db, job, outcome="failed", error=f"try {n}")
    assert (db.state(job), db.job(job).error, db.claim().ids) == ("dead", "try 3", [])
    assert [(a.attempt, a.outcome, a.error) for a in attempts(db, job)] == [
        (1, "snoozed", None),
        (1, "failed", "try 1"),
        (2, "failed", "try 2"),
        (3, "dead", "try 3"),
    ]


def test_a_success_hides_the_earlier_error(db):
    job = db.enqueue(backoff=0)
    end(db, job, outcome="failed", error="first")
    assert db.job(job).error == "first"
    end(db, job, outcome="completed", result=7)
    sql = "SELECT * FROM pgrondo.results(%s::bigint[]) ORDER BY id"
    assert db.rows(sql, [job, db.enqueue(), 999]) == [
        (job, "completed", 7, None),
        (999, None, None, None),
    ]


def test_a_malformed_outcome_fails_only_its_own_attempt(db):
    bad = ["completed", [], {}, {"outcome": "done"}, {"outcome": "waiting"}]
    bad += [{"outcome": "snoozed", "delay": delay} for delay in ("soon", -1, 1e300, {})]
    *ids, good = db.enqueue_many(len(bad) + 1, backoff="1h")
    assert finish_each(db, db.claim(99), [*bad, None]) == {}
    assert {(db.state(i), "makes no sense" in db.job(i).error) for i in ids} == {("retrying", True)}
    assert db.state(good) == "completed"


def test_an_oversized_result_fails_only_its_own_attempt(db):
    large, good = db.enqueue_many(2)
    sql = """SELECT pgrondo.finish(%s::bigint[], %s::bigint[], ARRAY[
             jsonb_build_object('outcome', 'completed', 'result', repeat('x', 1 << 25)), NULL])"""
    db.run(sql, [db.claim(2).lease] * 2, [large, good])
    assert "the limit is 32 MiB" in db.job(large).error
    assert db.state(good) == "completed"


def test_an_error_is_stored_as_it_is_and_a_long_one_keeps_both_ends(db):
    odd, long = db.enqueue_many(2)
    kill(db, odd, error="a \\u0000 ' \" %s \ufffd")
    assert db.job(odd).error == "a \\u0000 ' \" %s \ufffd"
    kill(db, long, error="Traceback (most recent call last)" + "é " * 10**5 + "tail")
    error = db.job(long).error
    assert (error[:9], error[-4:], len(error) <= 65536) == ("Traceback", "tail", True)


def test_arrays_that_do_not_start_at_one_still_run_in_parallel(db):
    failed, good = db.enqueue_many(2)
    sql = "SELECT pgrondo.finish(%s::bigint[], %s::bigint[], %s::jsonb[])"
    outcomes = r'[0:1]={"{\"outcome\": \"failed\"}",NULL}'
    db.run(sql, [db.claim(2).lease] * 2, f"[0:1]={{{failed},{good}}}", outcomes)
    assert (db.job(failed).error, db.state(good)) == ("failed without a message", "completed")


def test_arrays_of_different_lengths_are_refused(db):
    for arrays in ("'{1}', '{1, 2}'", "NULL, '{1}'", "'{1}', '{1}', '{}'"):
        with refused("of the same length"):
            db.run(f"SELECT pgrondo.finish({arrays})")


def test_a_finish_skips_a_locked_ticket_and_lands_the_rest(db, connect):
    held, free = db.enqueue_many(2)
    claim = db.claim(2)
    handler = connect()
    handler.call("isolate", claim.lease, held)
    handler.run("BEGIN")
    handler.call("complete", claim.lease, held)
    assert impatient(db).finish(claim) == {held: "locked"}
    assert db.state(free) == "completed"
    handler.run("ROLLBACK")
    assert db.finish(claim, [held]) == {}
