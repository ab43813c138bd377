"""What the first release left stuck among parents and batches carries on after the upgrade."""

import pytest
import ring
from conftest import SQL
from shortcuts import end
from steps_of_work import serving_costs

from . import stored
from .releases import RELEASES


@pytest.fixture
def db(server_url):
    with stored.loaded(RELEASES[0], server_url) as url:
        session = stored.session(url)
        yield session
        session.conn.close()


def migrate(db):
    later = sorted(SQL.glob("migrations/*.sql"))[1:]
    with db.conn.transaction():
        db.run("SET LOCAL search_path = pg_catalog, pg_temp")
        for path in later + sorted(SQL.glob("functions/**/*.sql")):
            db.conn.execute(path.read_text())


def run_next(db, job, queue, **outcome):
    claim = db.claim(1, queue)
    assert (claim.ids, db.finish(claim, **outcome)) == ([job], {})


def prune(db, job):
    db.run("SELECT pgrondo._delete_jobs(pgrondo._open_segment(), %s::bigint[])", [job])
    assert db.state(job) is None


def test_a_queue_that_a_fan_in_had_wedged_is_served_in_steps(db):
    parents = db.enqueue_many(640, queue="map")
    children = db.enqueue_many(400, queue="reduce", after=parents)
    migrate(db)
    assert len(serving_costs(db, "reduce")) >= 4
    db.drain("map")
    assert sorted(db.drain("reduce")) == children


@pytest.mark.parametrize("pruned", ["before", "after"])
@pytest.mark.parametrize("outcome", ["completed", "cancelled"])
def test_a_retried_child_is_judged_by_how_its_pruned_parent_ended(db, outcome, pruned):
    parent = db.enqueue(queue="p")
    child = db.enqueue(queue="c", after=[parent], delay="1h")
    db.claim(1, "c")
    run_next(db, parent, "p", outcome=outcome)
    db.claim(1, "c")
    db.call("cancel", child)
    if pruned == "before":
        prune(db, parent)
        assert db.call("retry", child)
        assert (db.claim(1, "c").ids, db.state(child)) == ([], "cancelled")
    migrate(db)
    if pruned == "after":
        prune(db, parent)
    assert db.call("retry", child)
    db.drain("c")
    assert db.state(child) == outcome


def test_a_batch_whose_member_was_retried_is_kept_and_its_callback_waits(db):
    batch = db.call("create_batch", {"on_success": {"kind": "k", "queue": "b"}})
    member = db.enqueue(queue="m", batch=batch)
    db.call("cancel_batch", batch)
    db.claim(1, "b")
    assert db.call("retry", member)
    migrate(db)
    ring.age(db, ring.DAY + 1)
    db.run("SELECT pgrondo._sweep_batches(now() - interval '1 day')")
    assert db.call("retry", batch + 1)
    assert db.drain("b") == []
    end(db, member, "m")
    db.drain("m")
    assert db.drain("b") == [batch + 1]
