"""Producers at REPEATABLE READ and SERIALIZABLE do not fail for a stranger's sake."""

import pytest
import ring
from interleaving import impatient, refused, stopped
from shortcuts import changed, end, kill, serve, start


def use_own(db, queue):
    batch = db.call("create_batch", {"on_end": {"kind": "k", "queue": queue}})
    parent = db.enqueue(queue=queue, batch=batch)
    db.enqueue(queue=queue, after=[parent], batch=batch, delay="1ms")
    assert db.call("signal", parent, "go")
    db.call("close_batch", batch)


USES = {
    "after": lambda db, parent, batch: db.enqueue(after=[parent]),
    "batch": lambda db, parent, batch: db.enqueue(batch=batch),
    "signal": lambda db, parent, batch: db.call("signal", parent, "go"),
    "close_batch": lambda db, parent, batch: db.call("close_batch", batch),
}


@pytest.mark.parametrize("sealed", [False, True])
@pytest.mark.parametrize("use", USES)
def test_serializable_producers_with_nothing_in_common_all_commit(db, connect, use, sealed):
    producers = {queue: connect() for queue in "abc"}
    stored = {
        queue: (db.enqueue(queue=queue), db.call("create_batch", {"on_end": {"kind": "k"}}))
        for queue in producers
    }
    if sealed:
        ring.age(db, ring.DAY)
        ring.maintain(db)
        assert ring.segment(db).state == "sealed"
    for queue, producer in producers.items():
        impatient(producer).run("BEGIN ISOLATION LEVEL SERIALIZABLE")
        USES[use](producer, *stored[queue])
    for queue, producer in producers.items():
        use_own(producer, queue)
    for producer in producers.values():
        producer.run("COMMIT")
    assert [len(db.drain(queue)) > 1 for queue in producers] == [True] * 3


def test_serializable_producers_may_share_a_parent_and_a_batch(db, connect):
    parent, batch = db.enqueue(), db.call("create_batch")
    producers, children = [impatient(connect()) for _ in range(3)], []
    for producer in producers:
        producer.run("BEGIN ISOLATION LEVEL SERIALIZABLE")
        children.append(producer.enqueue(after=[parent], batch=batch))
        assert producer.call("signal", parent, "go")
    for producer in producers:
        producer.run("COMMIT")
    assert db.drain() == [parent, *children]


def test_a_serializable_producer_gets_the_same_answers_and_leaves_nothing_behind(db, connect):
    done, dead, moved = db.enqueue_many(3)
    end(db, done)
    kill(db, dead)
    producer, slow = connect(), connect()
    slow.run("BEGIN")
    uncommitted = slow.enqueue()
    producer.run("SET default_transaction_isolation = 'serializable'")
    for unknown in (uncommitted, 999):
        with refused(f"after names job {unknown}, which is unknown"):
            producer.enqueue(after=[done, unknown])
        with refused("cannot be signalled"):
            producer.call("signal", unknown, "go")
        with refused(f"batch {unknown} is unknown"):
            producer.enqueue(batch=unknown)
        with refused(f"batch {unknown} is unknown"):
            producer.call("close_batch", unknown)
    slow.run("ROLLBACK")
    producer.run("BEGIN; SELECT 1")
    changed(db, "move", {"ids": [moved]}, to="other")
    assert [producer.call("signal", job, "go") for job in (done, dead, moved)] == [
        False,
        True,
        True,
    ]
    child = producer.enqueue(after=[done, moved])
    assert ring.segment_locks(db, producer.pid) == ["job_1"]
    producer.run("COMMIT")
    assert (db.drain("other"), db.drain()) == ([moved], [child])
    assert db.column("SELECT id FROM pgrondo.jobs ORDER BY id") == [done, dead, moved, child]
    assert db.rows("SELECT * FROM pgrondo.batches") == []


@pytest.mark.parametrize("isolation", ["REPEATABLE READ", "SERIALIZABLE"])
def test_a_producer_with_an_old_snapshot_joins_a_batch_that_has_moved_on(db, connect, isolation):
    batch, producer = db.call("create_batch"), connect()
    db.enqueue(batch=batch)
    db.call("close_batch", batch)
    producer.run(f"BEGIN ISOLATION LEVEL {isolation}; SELECT 1")
    for last_id in (1000, 2000):
        claim = start(db)
        db.run("SELECT setval('pgrondo.job_id', %s)", last_id)
        db.enqueue(batch=batch)
        db.finish(claim)
    serve(db)
    producer.enqueue(batch=batch)
    producer.call("close_batch", batch)
    producer.run("COMMIT")
    assert len(db.drain()) == 2


def test_a_member_that_commits_just_before_the_batch_is_locked_is_counted(db, connect):
    batch, server = db.call("create_batch", {"on_end": {"kind": "k"}}), connect()
    db.call("close_batch", batch)
    with stopped(db, server, lambda: server.claim(0), "_end_batch"):
        member = db.enqueue(batch=batch)
    assert start(db).ids == [member]
