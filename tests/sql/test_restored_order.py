"""After a copy into a younger cluster, the copied jobs keep their order and go before new ones."""

import pytest
from ring import maintain, steps

FUTURE = "stamp >= pg_snapshot_xmax(pg_current_snapshot())"


def as_if_restored(db, connect, lead=1_000_000):
    """Moves the first stamp this far ahead of the cluster, and returns a new session."""
    now = db.value("SELECT pg_current_xact_id()::text::bigint")
    shift = now + lead - db.value("SELECT min(stamp::text::bigint) FROM pgrondo.ready")
    for table in ("ready", "timer", "blocked"):
        db.run(f"UPDATE pgrondo.{table} SET stamp = (stamp::text::bigint + {shift})::text::xid8")
    return connect()


def one_by_one(db, count):
    """Jobs that each have a ticket and a transaction of their own."""
    first = db.enqueue()
    db.run(
        f"DO $$ BEGIN FOR i IN 2..{count} LOOP PERFORM pgrondo.enqueue('k'); COMMIT; END LOOP;"
        " END $$"
    )
    return list(range(first, first + count))


def in_line(db):
    return db.column("SELECT first_id FROM pgrondo.ready ORDER BY stamp, first_id")


def test_copied_jobs_are_claimed_before_a_new_one(db, connect):
    old = one_by_one(db, 3)
    db = as_if_restored(db, connect)
    new = db.enqueue()
    maintain(db)
    assert db.drain(max_jobs=1) == [*old, new]


@pytest.mark.parametrize(("lead", "early"), [(1_000_000, 1200), (50, 100), (-1100, 10)])
def test_a_line_longer_than_a_step_is_put_in_order_while_jobs_arrive(db, connect, lead, early):
    """With a small lead, the cluster overtakes some stamps before and between the steps."""
    jobs = one_by_one(db, 2500)
    db = as_if_restored(db, connect, lead)
    jobs += one_by_one(db, early)
    producer = connect()
    for _ in steps(db):
        jobs.append(producer.enqueue())
    assert in_line(db) == jobs
    assert db.value(f"SELECT count(*) FROM pgrondo.ready WHERE {FUTURE}") == 0


def test_a_worker_that_claims_meanwhile_misses_no_job(db, connect):
    jobs = one_by_one(db, 1500)
    db = as_if_restored(db, connect)
    worker, done = connect(), []
    for _ in steps(db):
        jobs.append(worker.enqueue())
        done += worker.claim(2).ids
    while ids := worker.claim(1000).ids:
        done += ids
    assert sorted(done) == jobs


@pytest.mark.parametrize("had_turns", [False, True])
def test_copied_keys_take_their_turns_before_a_new_key(db, connect, had_turns):
    old = [db.enqueue(key=key, key_limit=1) for key in "abc"]
    if had_turns:
        db.claim(0)
    db = as_if_restored(db, connect)
    same_key, new_key = (db.enqueue(key=key, key_limit=1) for key in "az")
    if had_turns:
        db.claim(0)
    maintain(db)
    assert db.drain(max_jobs=1) == [*old, new_key, same_key]


def test_copied_timers_of_many_queues_are_all_restamped(db, connect):
    db.enqueue()
    db.enqueue_many(2500, delay="1h")
    for n in range(5):
        db.enqueue(queue=f"q{n}", delay="1h")
    db = as_if_restored(db, connect)
    maintain(db)
    assert db.value(f"SELECT count(*) FROM pgrondo.timer WHERE {FUTURE}") == 0
