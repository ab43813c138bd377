"""Drives upkeep without waiting: time passes by moving the stored times back."""

from engine import wait_until

DAY = 86400


def age(db, seconds):
    shift = f"interval '{seconds} seconds'"
    used = "SELECT segment FROM pgrondo.segment WHERE state <> 'free'"
    for n in db.column(used):
        db.run(f"UPDATE pgrondo.job_{n} SET enqueued_at = enqueued_at - {shift}")
        db.run(f"UPDATE pgrondo.attempt_{n} SET ended_at = ended_at - {shift}")
    age_ring(db, seconds)
    db.run(f"UPDATE pgrondo.dead SET died_at = died_at - {shift}")
    db.run(f"UPDATE pgrondo.batch SET settled_at = settled_at - {shift}")
    db.run(f"UPDATE pgrondo.batch_sweep SET swept_at = swept_at - {shift}")
    db.run(f"UPDATE pgrondo.unique_end SET until = until - {shift}")
    db.run(f"UPDATE pgrondo.key_state SET version = version - {seconds} * 1000000::bigint")


def age_ring(db, seconds):
    """Touches no job, so it works while other sessions hold them."""
    shift = f"interval '{seconds} seconds'"
    db.run(
        f"UPDATE pgrondo.segment SET sealed_at = sealed_at - {shift}, "
        f"retired_at = retired_at - {shift}, held_since = held_since - {shift}, "
        "next_try_at = '-infinity'"
    )
    if seconds:
        db.run(
            f"UPDATE pgrondo.upkeep_round SET safe_until = safe_until - {shift}, "
            f"writers_seen_at = writers_seen_at - {shift}"
        )


def maintain(db):
    age_ring(db, 0)
    db.run("CALL pgrondo.maintain()")


def steps(db, most=500, hurry=True):
    """Does upkeep until it asks for a rest. Yields before each step commits."""
    if hurry:
        db.call("_hurry_upkeep")
    for _ in range(most):
        db.run("BEGIN")
        try:
            if db.call("upkeep_step") > 0:
                return
            yield
        finally:
            db.run("COMMIT")


def segment(db, n=1):
    return db.run("SELECT * FROM pgrondo.segments WHERE segment = %s", n).fetchone()


def seal(db):
    """Seals the open segment and moves its retention into the past."""
    age(db, DAY)
    maintain(db)
    age(db, DAY + 1)


def step_until(db, state, n=1):
    def reached():
        age_ring(db, 0)
        db.call("upkeep_step")
        return db.value("SELECT state FROM pgrondo.segment WHERE segment = %s", n) == state

    wait_until(f"segment {n} is {state}", reached)


def recycle(db, n=1):
    seal(db)
    step_until(db, "free", n)


def completed(db, count=10, **options):
    ids = db.enqueue_many(count, **options)
    assert db.drain() == ids
    return ids


def tally(db):
    """The totals, after checking them against the tickets in the same snapshot."""
    rows = db.rows(
        "SELECT t.*, q.ready + q.running + q.scheduled + q.retrying + q.blocked AS tickets "
        "FROM pgrondo.tally t FULL JOIN pgrondo.queues q USING (queue) WHERE t.queue IS NOT NULL"
    )
    for row in rows:
        assert row.enqueued == row.completed + row.cancelled + row.dead + row.tickets, row
    return {row.queue: (row.enqueued, row.completed, row.cancelled, row.dead) for row in rows}


def segment_locks(db, pid):
    return db.column(
        "SELECT c.relname FROM pg_locks l JOIN pg_class c ON c.oid = l.relation "
        "WHERE l.pid = %s AND c.relname ~ '^(job|attempt)_[1-9]' AND l.mode <> 'SIReadLock'",
        pid,
    )
