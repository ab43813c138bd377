"""A job that is retried or moved still waits for what it was enqueued to wait for."""

import pytest
import ring
from interleaving import impatient, refused, waiting
from shortcuts import change, changed, end, kill, serve, start
from test_batches import BOTH, Batch


@pytest.fixture
def batch(db):
    return Batch(impatient(db))


# Children.


@pytest.mark.parametrize("how", ["completed", "dead"])
def test_a_child_that_has_run_waits_for_a_parent_that_is_retried_with_it(db, how):
    parent = db.enqueue()
    child = db.enqueue(after=[parent])
    end(db, parent)
    (kill if how == "dead" else end)(db, child)
    assert changed(db, "retry", {"ids": [parent, child]}) == 2
    claim = start(db)
    assert (claim.ids, db.explain(child).reason) == ([parent], "parents")
    db.finish(claim)
    assert db.drain() == [child]


def test_a_child_waits_again_for_a_parent_that_its_walk_had_passed(db):
    low = db.enqueue(queue="low")
    db.run("SELECT setval('pgrondo.job_id', 1000)")
    high = db.enqueue(queue="high")
    child = db.enqueue(after=[low, high])
    db.drain("high")
    serve(db)
    db.call("retry", high)
    db.drain("low")
    assert start(db).ids == []
    db.drain("high")
    assert db.drain() == [child]


@pytest.mark.parametrize("child_was", ["released", "blocked", "cancelled first"])
@pytest.mark.parametrize("outcome", ["completed", "cancelled"])
def test_a_retried_child_remembers_how_a_pruned_parent_ended(db, child_was, outcome):
    parent, other = db.enqueue(queue="parents"), db.enqueue(delay="1h")
    child = db.enqueue(after=[parent] if child_was == "released" else [parent, other], delay="1h")
    serve(db)
    if child_was == "cancelled first":
        db.call("cancel", child)
    end(db, parent, "parents", outcome=outcome)
    serve(db)
    db.call("cancel", child)
    # As upkeep does once the parent, and not yet the child, is past the retention.
    db.run("SELECT pgrondo._delete_jobs(1::smallint, %s::bigint[])", [parent])
    assert db.state(parent) is None
    assert db.call("retry", other) and db.call("retry", child)
    db.drain()
    assert db.state(child) == outcome


@pytest.mark.parametrize("served", [False, True])
@pytest.mark.parametrize("waits_for", ["parent", "batch", "signal"])
@pytest.mark.parametrize("comes", ["before", "during", "after"])
def test_a_moved_waiter_needs_no_claim_of_its_old_queue(db, connect, waits_for, comes, served):
    if waits_for == "parent":
        parent = db.enqueue(queue="parents")
        job = db.enqueue(queue="old", after=[parent])
        claim = start(db, 1, "parents")
        call = "complete", claim.lease, parent
    elif waits_for == "batch":
        batch = db.call("create_batch", {"on_end": {"kind": "k", "queue": "old"}})
        job, call = batch + 1, ("close_batch", batch)
    else:
        job = db.enqueue(queue="old")
        end(db, job, "old", outcome="waiting", signal="go")
        call = "signal", job, "go"
    if served:
        serve(db, "old")
    other = connect()
    if comes == "during":
        # Its recheck goes to the old queue, which upkeep serves.
        other.run("BEGIN")
    if comes != "after":
        other.call(*call)
    assert changed(impatient(db), "move", {"queue": "old"}, to="new") == 1
    serve(db, "new")
    if comes == "during":
        other.run("COMMIT")
        ring.maintain(db)
    elif comes == "after":
        other.call(*call)
    assert db.drain("new") == [job]


def test_a_change_that_version_1_began_goes_on(db):
    ids = db.enqueue_many(30, queue="old")
    change(db, "move", {"queue": "old"}, to="new", before=ids[10], pages=[ids[10], ids[20]])
    assert db.drain("new") == ids[:20]
    with refused("pages must be"):
        change(db, "cancel", {}, pages=[1])


# Batches.


@pytest.mark.parametrize("how", ["cancel", "cancel_batch"])
@pytest.mark.parametrize("served_between", [False, True])
def test_a_retried_on_success_waits_for_members_retried_after_it(db, batch, how, served_between):
    members, callback = db.enqueue_many(3, batch=batch.id), batch.row().on_success
    batch.close()
    changed(db, how, {"batch": batch.id}) if how == "cancel" else db.call(how, batch.id)
    assert (batch.callbacks(), db.state(callback)) == (["on_end"], "cancelled")
    assert db.call("retry", callback)
    if served_between:
        assert batch.callbacks() == []
        assert "a retry of the 3 cancelled" in db.explain(callback).detail
    assert changed(db, "retry", {"ids": members}) == 3
    end(db, members[0])
    assert batch.callbacks() == []
    db.drain()
    assert batch.callbacks() == ["on_success"]


@pytest.mark.parametrize("ended_by", ["retention", "cancel_batch"])
def test_a_retried_on_success_is_cancelled_if_its_members_never_are_retried(db, batch, ended_by):
    db.call("cancel", db.enqueue(batch=batch.id))
    batch.close()
    batch.callbacks()
    callback = batch.row().on_success
    db.call("retry", callback)
    if ended_by == "retention":
        ring.age(db, ring.DAY + 1)
        ring.maintain(db)
    else:
        assert db.call("cancel_batch", batch.id) == 0
    assert (batch.callbacks(), db.state(callback)) == ([], "cancelled")


def test_callbacks_that_are_retried_alone_run_again(db, batch):
    db.enqueue(batch=batch.id)
    batch.close()
    db.drain()
    assert batch.callbacks() == BOTH
    assert changed(db, "retry", {"queue": "callbacks", "state": "completed"}) == 2
    assert batch.callbacks() == BOTH


def test_a_retried_on_end_waits_for_the_retried_members(db, batch):
    member = db.enqueue(batch=batch.id)
    batch.close()
    db.drain()
    batch.callbacks()
    assert changed(db, "retry", {"ids": [batch.row().on_end, member]}) == 2
    assert batch.callbacks() == []
    db.drain()
    assert batch.callbacks() == ["on_end"]


def test_a_retried_member_keeps_its_batch_and_can_add_to_it(db, batch):
    member = db.enqueue(batch=batch.id)
    batch.close()
    db.drain()
    batch.callbacks()
    db.call("retry", member)
    ring.age(db, ring.DAY + 1)
    ring.maintain(db)
    assert batch.row() and batch.counts() == ("running", 1, 1, 0, 0, 0)
    db.enqueue(batch=batch.id)
    db.drain()
    assert (batch.callbacks(), batch.counts()) == ([], ("completed", 2, 0, 2, 0, 0))
    with refused("has ended"):
        db.enqueue(batch=batch.id)


def test_a_member_that_is_retried_as_its_batch_settles_reopens_it(db, connect, batch):
    member, server, operator = db.enqueue(batch=batch.id), connect(), connect()
    db.drain()
    batch.close()
    server.run("BEGIN")
    server.claim(0, "callbacks")
    with waiting(db, operator, lambda: operator.call("retry", member)):
        server.run("COMMIT")
    db.enqueue(batch=batch.id)
    assert batch.counts() == ("running", 2, 2, 0, 0, 0)


def test_a_member_that_is_replayed_below_the_cursor_is_waited_for(db, batch):
    low = db.enqueue(batch=batch.id)
    db.run("SELECT setval('pgrondo.job_id', 1000)")
    high = db.enqueue(batch=batch.id)
    batch.close()
    kill(db, low)
    claim = start(db)
    assert (claim.ids, db.value("SELECT count(*) FROM pgrondo.batch_cursor")) == ([high], 1)
    db.call("retry", low)
    db.finish(claim)
    assert batch.callbacks() == []
    db.drain()
    assert batch.callbacks() == BOTH
