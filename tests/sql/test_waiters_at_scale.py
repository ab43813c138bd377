"""Parents, children and batches in large numbers: each step is bounded, and holds up nobody.

PGRONDO_TEST_SCALE multiplies the sizes.
"""

import os

import pytest
import ring
from interleaving import hold_old_snapshot, impatient
from shortcuts import change, changed, end, kill, serve, start
from steps_of_work import assert_bounded, buffers, claim_cost, serving_costs

SCALE = int(os.environ.get("PGRONDO_TEST_SCALE", "1"))


def count(db, queue, state):
    return db.value(f"SELECT coalesce(sum({state}), 0) FROM pgrondo.queues WHERE queue = %s", queue)


def finish_cost(db, claim):
    leases = [claim.lease] * len(claim.ids)
    return buffers(db, "finish(%s::bigint[], %s::bigint[])", leases, claim.ids)


def skip_ids(db):
    db.run("SELECT setval('pgrondo.job_id', nextval('pgrondo.job_id') + 64)")


def enqueue_apart(db, size, queue, **options):
    """Each in a call and a block of its own, as when other producers are busy."""
    sql = """SELECT pgrondo.enqueue('k', '{}', %s, %s),
                    setval('pgrondo.job_id', currval('pgrondo.job_id') + 64)
             FROM generate_series(1, %s::int)"""
    return db.column(sql, queue, options, size)


@pytest.mark.parametrize("outcome", ["completed", "cancelled"])
def test_a_parent_of_many_children_ends_and_tells_them_in_bounded_steps(db, outcome):
    def costs_at(size):
        parent, queue = db.enqueue(), f"of {size}"
        children = db.enqueue_many(size, queue=queue, after=[parent])
        costs = serving_costs(db, queue)
        if outcome == "completed":
            costs.append(finish_cost(db, start(db)))
        else:
            costs.append(buffers(db, "cancel(%s)", parent))
        assert costs[-1] < 1000, "the ending itself reads the children"
        costs += serving_costs(db, queue)
        assert count(db, queue, "blocked") == 0
        assert db.state(children[-1]) == ("ready" if outcome == "completed" else outcome)
        return costs

    assert_bounded(costs_at, 1100 * SCALE)


def test_children_of_a_crowded_block_are_found_among_other_jobs_edges(db):
    early = db.enqueue(delay="1h")
    skip_ids(db)
    neighbour, parent = db.enqueue(delay="1h"), db.enqueue()
    skip_ids(db)
    late = db.enqueue(queue="late")
    first = db.enqueue(queue="a", after=[parent])
    db.enqueue_many(4200, queue="a", after=[neighbour])
    db.enqueue_many(10, queue="b", after=[early, parent])
    last = db.enqueue(queue="b", after=[late, parent])
    db.drain("late")
    serve(db, "a"), serve(db, "b")
    end(db, parent)
    assert (db.drain("a"), db.drain("b")) == ([first], [last])


def test_a_child_of_many_parents_is_rechecked_in_bounded_steps(db):
    def costs_at(size):
        queue = f"of {size}"
        parents = enqueue_apart(db, size, "parents")
        child = db.enqueue(queue=queue, after=parents)
        costs = serving_costs(db, queue)
        assert changed(db, "move", {"ids": [child]}, to="moved") == 1
        costs += serving_costs(db, "moved")
        db.finish(db.claim(size - 1, "parents"))
        costs += serving_costs(db, "moved")
        assert db.state(child) == "blocked"
        db.drain("parents")
        costs += serving_costs(db, "moved")
        assert db.drain("moved") == [child]
        return costs

    assert_bounded(costs_at, 1500 * SCALE, factor=5)


def test_a_stage_after_a_stage_is_rechecked_in_bounded_steps(db):
    def costs_at(size):
        parents = db.enqueue_many(640, queue="parents")
        children = db.enqueue_many(size, after=parents)
        plain = db.enqueue()
        claim = db.claim()
        assert (claim.ids, db.finish(claim)) == ([plain], {})
        costs = serving_costs(db)
        db.drain("parents")
        costs += serving_costs(db)
        assert sorted(db.drain()) == children
        return costs

    assert_bounded(costs_at, 200 * SCALE, factor=5)


@pytest.mark.parametrize("together", [True, False])
def test_a_locked_parent_costs_a_claim_one_probe_and_holds_up_no_stranger(db, connect, together):
    parent, duplicate = db.enqueue(queue="export", unique_key="nightly"), connect()
    duplicate.run("BEGIN")
    duplicate.enqueue(queue="export", unique_key="nightly")
    if together:
        db.enqueue_many(1500, after=[parent])
    else:
        enqueue_apart(db, 1500, "default", after=[parent])
    other = db.enqueue(queue="other")
    strangers = [db.enqueue(key="acme"), db.enqueue(after=[other])]
    serve(impatient(db))
    db.drain("other")
    assert db.claim(9).ids == strangers
    assert min(claim_cost(db) for _ in range(5)) < 200
    duplicate.run("COMMIT")
    db.drain("export")
    assert len(db.drain()) == 1500


def test_many_signals_to_a_locked_job_cost_a_claim_one_probe(db, connect):
    job, duplicate = db.enqueue(unique_key="u"), connect()
    end(db, job, outcome="waiting", signal="go")
    duplicate.run("BEGIN")
    duplicate.enqueue(unique_key="u")
    db.run("SELECT pgrondo.signal(%s, 'go') FROM generate_series(1, 500)", job)
    assert min(claim_cost(db) for _ in range(8)) < 200
    duplicate.run("COMMIT")
    assert db.drain() == [job]


@pytest.mark.parametrize("old_snapshot", [False, True])
def test_a_batch_whose_members_add_members_costs_no_more_as_it_grows(db, connect, old_snapshot):
    batch = db.call("create_batch", {"on_success": {"kind": "k"}})
    db.enqueue(batch=batch)
    db.call("close_batch", batch)
    if old_snapshot:
        hold_old_snapshot(connect())
    costs = []
    for _ in range(150):
        claim = db.claim()
        skip_ids(db)
        db.enqueue(batch=batch)
        db.finish(claim)
        costs.append(claim_cost(db))
    assert min(costs[-10:]) <= 1.5 * min(costs[10:20])
    assert db.drain()[1:] == [batch + 1]


def test_a_large_batch_ends_and_is_reclaimed_in_bounded_steps(db):
    def costs_at(size):
        batch = db.call("create_batch", {"on_end": {"kind": "k", "queue": "ends"}})
        sql = "SELECT pgrondo.enqueue('k', '{}', 'default', %s) FROM generate_series(1, %s::int)"
        db.run(sql, {"batch": batch}, size)
        db.drain()
        db.call("close_batch", batch)
        costs = serving_costs(db, "ends")
        assert db.drain("ends") == [batch + 1]
        assert db.rows("SELECT total, completed FROM pgrondo.batches") == [(size, size)]
        ring.age(db, ring.DAY)
        sweeps = []
        while db.value("SELECT EXISTS (SELECT FROM pgrondo.batch_sweep)"):
            sweeps.append(buffers(db, "_sweep_batches(now() - interval '1h')"))
        assert (
            db.rows("SELECT FROM pgrondo.batch_member UNION ALL SELECT FROM pgrondo.batch_delta")
            == []
        )
        endings.append(costs)
        return sweeps

    endings = []
    db.run("SET enable_seqscan = off; SET enable_bitmapscan = off")
    # Both sizes are above what one step may read.
    assert_bounded(costs_at, 6000 * SCALE, factor=3)
    assert max(endings[1]) <= 2 * max(endings[0])


def test_many_batches_that_end_at_once_are_served_in_bounded_steps(db):
    def costs_at(size):
        sql = """SELECT pgrondo.close_batch(pgrondo.create_batch('{"on_end": {"kind": "k"}}'))
                 FROM generate_series(1, %s::int)"""
        db.run(sql, size)
        costs = serving_costs(db)
        assert len(db.drain()) == size
        return costs

    assert_bounded(costs_at, 200 * SCALE, factor=5)


@pytest.mark.parametrize("closed", [True, False])
def test_a_batch_that_outlives_its_jobs_keeps_its_counts_and_no_row_for_each(db, closed):
    batch = db.call("create_batch", {"on_success": {"kind": "k"}})
    sql = "SELECT pgrondo.enqueue('k', '{}', 'default', %s) FROM generate_series(1, 700)"
    dead = db.column(sql, {"batch": batch})[0]
    if closed:
        db.call("close_batch", batch)
    kill(db, dead)
    db.drain()
    ring.recycle(db)
    ring.age(db, ring.DAY + 1)
    ring.maintain(db)
    for table in ("batch_member", "batch_delta"):
        assert db.value(f"SELECT count(*) FROM pgrondo.{table}") == 1
    assert db.rows("SELECT total, completed, dead FROM pgrondo.batches") == [(700, 699, 1)]
    assert changed(db, "replay", {"batch": batch}) == 1
    db.call("close_batch", batch)
    assert db.drain() == [dead, batch + 1]


def test_a_step_of_a_change_stays_bounded_when_its_page_has_filled_since_it_was_found(db):
    ids = db.enqueue_many(9000, queue="old")
    db.enqueue_many(2000, queue="old")
    claim = db.claim(9000, "old")
    db.finish(claim, [ids[0], ids[-1]], outcome="released")
    job_filter = {"queue": "old", "state": "ready"}
    # As an earlier step found it, when only the two ends were ready.
    options = {"to": "new", "pages": [ids[0], ids[-1] + 1]}
    db.call("release", claim.lease)
    steps = change(db, "move", job_filter, **options)
    assert max(step["changed"] for step in steps) <= 2000
    assert sum(step["changed"] for step in steps) == 9000
    assert db.claim(2, "new").ids[-1] <= ids[2000]


def test_moving_children_does_not_read_their_parents(db):
    def cost(parents):
        queue = f"of {parents}"
        db.enqueue_many(50, queue=queue, after=enqueue_apart(db, parents, "parents"))
        return buffers(db, "change_jobs('move', %s, %s)", {"queue": queue}, {"to": "new"})

    few = cost(2)
    assert cost(100) <= 2 * few
