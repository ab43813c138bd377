"""The buffers that each hot call reads do not depend on backlog, history or an old snapshot.

PGRONDO_SCALE=100 gives the full sizes: 5 million waiting jobs, 1 million timers, 1 million done.
"""

import os
import statistics

import pytest
from calling import Caller, child

SCALE = int(os.environ.get("PGRONDO_SCALE", "1"))


def buffers(db, sql, *params):
    plan = db.value(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {sql}", *params)[0]["Plan"]
    return plan["Shared Hit Blocks"] + plan["Shared Read Blocks"]


def wal_bytes(db, sql, *params):
    return db.value(f"EXPLAIN (ANALYZE, WAL, FORMAT JSON) {sql}", *params)[0]["Plan"]["WAL Bytes"]


def costs(db, measure=buffers):
    """Medians over rounds that leave the queue as they found it."""
    rounds = []
    claim = "SELECT * FROM pgrondo.claim('default', %s, %s, 1)"
    held = "SELECT pgrondo._first_id(block, mask) FROM pgrondo.running WHERE lease = %s"
    finish = "SELECT * FROM pgrondo.finish(ARRAY[%s::bigint], ARRAY[%s::bigint])"
    for lease in range(1, 43, 2):
        cost = {"enqueue": measure(db, "SELECT pgrondo.enqueue('k')")}
        cost["claim"] = measure(db, claim, db.worker, lease)
        cost["finish"] = measure(db, finish, lease, db.value(held, lease))
        db.enqueue(delay="5ms")
        db.run("SELECT pg_sleep(0.005)")
        cost["promotion"] = measure(db, claim, db.worker, lease + 1)
        db.run(finish, lease + 1, db.value(held, lease + 1))
        rounds.append(cost)
    return {call: statistics.median(r[call] for r in rounds) for call in rounds[0]}


def backlog(db, connect):
    for _ in range(SCALE):
        db.enqueue_many(45_000)
        db.run("SELECT pgrondo.enqueue('k') FROM generate_series(1, 5000)")


def far_timers(db, connect):
    for _ in range(SCALE):
        db.enqueue_many(10_000, delay="365d")


def old_snapshot(db, connect):
    connect().run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()")
    for _ in range(SCALE):
        # A ticket each, and half of them through a timer, which leaves the most dead rows.
        db.run("SELECT pgrondo.enqueue('k') FROM generate_series(1, 5000)")
        db.enqueue_many(5000, delay="50ms")
        db.run("SELECT pg_sleep(0.05)")
        assert len(db.drain()) == 10_000


@pytest.mark.parametrize("load", [backlog, far_timers, old_snapshot])
def test_hot_calls_cost_at_most_twice_what_they_do_fresh(db, connect, load):
    db.run("SET statement_timeout = 0")
    # Fresh is a queue in use, whose indexes have a root, not one that has never held a job.
    db.run("SELECT pgrondo.enqueue('k', '{}', 'other') FROM generate_series(1, 1000)")
    db.enqueue_many(1000, queue="other", delay="365d")
    fresh = costs(db)
    load(db, connect)
    loaded = costs(db)
    print(f"\n{load.__name__}:", {call: (fresh[call], loaded[call]) for call in fresh})
    assert {call: loaded[call] for call in fresh if loaded[call] > 2 * fresh[call]} == {}


def use_rates_calls_feeds_and_topics(db):
    terms = {"key_rate": "1/d", "on_dead": {"kind": "k"}, "step_attempts": 2}
    db.call("configure_queue", "rated", terms)
    db.call("subscribe", "all", "#", "k", "rated")
    for n in range(20):
        db.run("SELECT pgrondo.publish('t', '{}', %s) FROM generate_series(1, 2)", {"key": f"k{n}"})
    db.drain("rated")
    db.run("SELECT pgrondo.back_off('rated', '3600', key) FROM unnest('{k0, NULL}'::text[]) key")
    caller = Caller(db, "calling")
    sql = "SELECT pgrondo.append_feed(ARRAY[%s::bigint], ARRAY[%s::bigint], '{emit}', '{1}')"
    db.run(sql, caller.claim.lease, caller.id)
    caller.wait_for([child()] * 20)


def test_a_plain_job_touches_no_table_of_a_feature(db):
    use_rates_calls_feeds_and_topics(db)
    sql = """SELECT regexp_replace(relname, '_[0-9]+$', ''),
                    sum(seq_scan + coalesce(idx_scan, 0) + n_tup_ins)
             FROM pg_stat_xact_user_tables GROUP BY 1"""
    db.run("BEGIN")
    before = dict(db.rows(sql))
    db.enqueue()
    assert db.finish(db.claim()) == {}
    touched = {table for table, uses in db.rows(sql) if uses > before[table]}
    assert touched == {"job", "attempt", "ready", "running", "timer", "queue", "tally_delta"}


@pytest.mark.parametrize("measure", [buffers, wal_bytes])
def test_a_plain_job_costs_the_same_beside_queues_that_use_every_feature(db, measure):
    db.run("SELECT pgrondo.enqueue('k', '{}', 'idle') FROM generate_series(1, 3000)")
    db.enqueue_many(1000, queue="idle", delay="365d")
    db.call("configure_queue", "other", {"rate": "1000000/s", "max_running": 1000, "key_limit": 2})
    db.enqueue_many(1000, queue="other")
    db.drain("other", 1)
    before = costs(db, measure)
    batch = db.call("create_batch")
    for n in range(200):
        parent = db.enqueue(queue="other", key=f"k{n}", unique_key=f"u{n}", batch=batch)
        db.call("signal", db.enqueue(queue="other", after=[parent]), "go")
    db.finish(db.claim(100, "other"))
    use_rates_calls_feeds_and_topics(db)
    after = costs(db, measure)
    print(
        f"\n{measure.__name__} beside features:",
        {call: (before[call], after[call]) for call in before},
    )
    assert sum(after.values()) <= 1.05 * sum(before.values())
