"""Claiming: order, priorities, expiry, and tickets that are shared or locked."""

import json

import psycopg
import pytest
from interleaving import impatient, refused, stopped
from psycopg.types.json import Jsonb
from shortcuts import make_due, tally


def test_a_claim_takes_no_more_than_it_asks_for_in_id_order(db):
    ids = db.enqueue_many(200)
    claims = [db.claim(size) for size in (1, 70, 0, 3, 1000)]
    assert [len(claim.ids) for claim in claims] == [1, 70, 0, 3, 126]
    assert [job for claim in claims for job in claim.ids] == ids
    assert db.claim().status == {"more": False, "limited": False}


def test_jobs_of_one_transaction_keep_their_order_however_they_were_added(db):
    db.run("BEGIN")
    ids = [db.enqueue(), *db.enqueue_many(3), db.enqueue(timeout=5)]
    jobs = [{"kind": "k", "options": {"timeout": 1 + n % 2}} for n in range(6)]
    ids += db.column("SELECT id FROM pgrondo.enqueue_jobs(%s)", Jsonb(jobs))
    db.run("COMMIT")
    assert db.drain(max_jobs=1) == ids


def test_a_job_that_commits_during_a_claim_is_not_overtaken_by_a_later_one(db, connect):
    slow, worker = connect(), connect()
    slow.run("BEGIN")
    first = slow.enqueue()
    unrelated = db.enqueue()
    with stopped(db, worker, lambda: worker.claim(2), "_take") as claim:
        slow.run("COMMIT")
        second = db.enqueue()
    order = claim.result().ids + worker.drain(max_jobs=1)
    assert [job for job in order if job != unrelated] == [first, second]


def test_higher_priorities_go_first_with_or_without_keys(db):
    ids = {p: db.enqueue(priority=p, key="a" if p % 2 else None) for p in (5, 2, 4, 1, 3)}
    assert db.drain(max_jobs=1) == [ids[p] for p in (1, 2, 3, 4, 5)]


@pytest.mark.parametrize(("size", "claims"), [(1, 200), (40, 5)])
def test_low_priorities_get_their_share_while_higher_ones_wait(db, size, claims):
    db.enqueue_many(300, priority=1)
    db.enqueue_many(300, priority=5)
    assert {job.priority for job in db.claim(50).jobs} == {1}
    db.call("configure_queue", "default", {"low_priority_share": 0.25})
    db.run("SELECT setseed(0.5)")
    started = [job.priority for _ in range(claims) for job in db.claim(size).jobs]
    assert len(started) == 200
    assert 35 <= started.count(5) <= 65


def test_a_share_that_low_priorities_cannot_use_goes_to_the_high_ones(db):
    db.call("configure_queue", "default", {"low_priority_share": 0.5})
    high, low = db.enqueue_many(30, priority=2), db.enqueue(priority=4)
    assert db.claim(20).ids == [*high[:19], low]


@pytest.mark.parametrize("key", [None, "a"])
def test_large_args_end_a_claim_early_but_never_empty(db, key):
    ids = [db.enqueue(args="x" * 60_000, key=key) for _ in range(6)]
    assert db.claim(6, max_bytes=1).ids == ids[:1]
    assert db.claim(6, max_bytes=130_000).ids == ids[1:3]
    assert db.claim(6).ids == ids[3:]


@pytest.mark.parametrize("obstacle", ["expired jobs", "rechecks"])
def test_a_claim_that_only_clears_the_way_asks_for_the_next_at_once(db, obstacle):
    if obstacle == "rechecks":
        jobs = [{"kind": "k", "options": {"key": str(n)}} for n in range(6000)]
        db.run("SELECT pgrondo.enqueue_jobs(%s::jsonb)", json.dumps(jobs))
    else:
        db.enqueue_many(2000, expires_at="2001-01-01")
    claim = db.claim()
    assert (claim.ids, claim.status["wait"]) == ([], 0.001)


@pytest.mark.parametrize("before", [0, 1, 62, 63])
@pytest.mark.parametrize("count", [1, 2, 63, 64, 65, 200])
def test_a_bulk_of_any_length_at_any_offset_gives_each_job_once(db, before, count):
    db.enqueue_many(before, queue="other")
    ids = db.enqueue_many(count)
    assert (len(ids), db.claim(1000).ids) == (count, ids)


def test_expired_jobs_are_cancelled_and_take_no_slot(db):
    expired = db.enqueue_many(70, expires_at="2001-01-01T00:00:00Z")
    expired.append(db.enqueue(delay="1h", expires_at="2001-01-01T00:00:00Z"))
    fresh = db.enqueue(expires_at="2999-01-01T00:00:00Z")
    assert db.claim().ids == [fresh]
    for job in (expired[0], expired[-1]):
        assert (db.state(job), db.job(job).attempt) == ("cancelled", 0)
        assert "expired at 2001" in db.job(job).error
    assert tally(db).cancelled == 71


def test_a_timer_is_due_no_later_than_its_expiry(db):
    job = db.job(db.enqueue(run_at="2999-01-01T00:00:00Z", expires_at="2998-01-01T00:00:00Z"))
    assert job.run_at.year == 2998


def test_a_claim_skips_what_another_holds_and_says_that_more_is_there(db, connect):
    ids = db.enqueue_many(5)
    other = connect()
    other.run("BEGIN")
    assert other.claim(2).ids == ids[:2]
    claim = impatient(db).claim(5)
    assert (claim.ids, claim.status["more"]) == ([], True)
    other.run("ROLLBACK")
    assert db.claim(5).ids == ids


def test_jobs_on_different_attempts_do_not_merge(db):
    first, second = db.enqueue_many(2)
    db.finish(db.claim(), outcome="failed", delay=0)
    claim = db.claim(2)
    assert [(job.id, job.attempt) for job in claim.jobs] == [(first, 2), (second, 1)]


def test_keyed_and_unique_jobs_never_share_a_ticket(db):
    db.enqueue_many(3, key="a")
    make_due(db, *db.enqueue_many(3, key="b", delay=99))
    for name in "xyz":
        db.enqueue(unique_key=name)
    db.enqueue_many(3)
    assert len(db.claim(99).ids) == 12
    sizes = db.column("SELECT bit_count(mask::bit(64)) FROM pgrondo.running ORDER BY 1")
    assert sizes == [1] * 9 + [3]


def test_no_index_holds_a_mask(db):
    sql = "SELECT indexdef FROM pg_indexes WHERE schemaname = 'pgrondo' AND indexdef ~ 'mask'"
    assert db.column(sql) == []


def test_every_table_can_be_published(db):
    sql = """SELECT relname FROM pg_class c
             WHERE relnamespace = 'pgrondo'::regnamespace AND relkind = 'r' AND relreplident <> 'f'
               AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)"""
    assert db.column(sql) == []


def test_plans_made_on_empty_tables_scan_no_ticket_table(db):
    db.run("ANALYZE pgrondo.ready, pgrondo.running, pgrondo.timer, pgrondo.blocked")
    sql = """SELECT sum(seq_scan) FROM pg_stat_xact_user_tables
             WHERE relname IN ('ready', 'running', 'timer', 'blocked')"""
    db.run("BEGIN")
    before = db.value(sql)
    db.enqueue()
    db.enqueue(key="a")
    assert len(db.drain()) == 2
    assert db.value(sql) == before


def test_has_work_names_the_queues_worth_a_claim(db):
    db.enqueue(queue="ready")
    db.enqueue(queue="later", delay=99)
    make_due(db, db.enqueue(queue="due", delay=99))
    db.enqueue(queue="paused")
    db.call("pause", "paused")
    queues = ["empty", "ready", "later", "due", "paused", None]
    assert db.call("has_work", queues) == ["ready", "due"]


def test_a_bad_claim_is_refused(db):
    db.enqueue()
    for max_jobs in (-1, 100_001, None):
        with refused("max_jobs from 0 to 100000"):
            db.claim(max_jobs)
    with refused('did you mean "max_bytes"'):
        db.claim(max_byte=1)
    db.run("SET default_transaction_isolation = 'repeatable read'")
    with pytest.raises(psycopg.errors.InvalidTransactionState, match="needs READ COMMITTED"):
        db.claim()


def test_a_recheck_of_an_unknown_kind_is_kept_and_holds_nothing_up(db):
    db.run("SELECT pgrondo._recheck('default', %s)", {"from_a_later_version": 1})
    job = db.enqueue(key="a")
    assert db.claim().ids == [job]
    (note,) = db.column("SELECT traits FROM pgrondo.ready")
    assert note["from_a_later_version"] == 1 and "does not know" in note["error"]
