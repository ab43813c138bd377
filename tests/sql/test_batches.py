"""Batches: their counts, their two callbacks, and jobs that join or end as they close."""

import psycopg
import pytest
from interleaving import hold_old_snapshot, impatient, refused, waiting
from shortcuts import changed, end, kill, serve, start


class Batch:
    def __init__(self, db):
        self.db = db
        callbacks = {
            name: {"kind": name, "queue": "callbacks"} for name in ("on_success", "on_end")
        }
        self.id = db.call("create_batch", {"name": "import", **callbacks})

    def row(self):
        return self.db.run("SELECT * FROM pgrondo.batches WHERE id = %s", self.id).fetchone()

    def counts(self):
        row = self.row()
        return row.state, row.total, row.pending, row.completed, row.cancelled, row.dead

    def close(self):
        self.db.call("close_batch", self.id)

    def callbacks(self):
        """Runs the callbacks that have been released, and returns their kinds."""
        serve(self.db)
        claim = start(self.db, queue="callbacks")
        self.db.finish(claim)
        return [job.kind for job in claim.jobs]


BOTH = ["on_success", "on_end"]


@pytest.fixture
def batch(db):
    return Batch(impatient(db))


def test_callbacks_run_once_when_the_batch_is_closed_and_all_have_completed(db, batch):
    db.enqueue_many(200, batch=batch.id)
    db.drain()
    assert (batch.callbacks(), batch.counts()) == ([], ("open", 200, 0, 200, 0, 0))
    last = db.enqueue(batch=batch.id)
    batch.close()
    assert (batch.callbacks(), batch.counts()) == ([], ("running", 201, 1, 200, 0, 0))
    end(db, last)
    assert (batch.callbacks(), batch.counts()) == (BOTH, ("completed", 201, 0, 201, 0, 0))
    batch.close()
    assert batch.callbacks() == []
    with refused("has ended and takes no more jobs"):
        db.enqueue(batch=batch.id)


def test_an_empty_batch_ends_when_it_is_closed(batch):
    batch.close()
    assert batch.callbacks() == BOTH


def test_a_closed_batch_s_own_jobs_can_add_more(db, batch):
    first = db.enqueue(batch=batch.id)
    batch.close()
    claim = start(db)
    db.run("BEGIN")
    db.call("complete", claim.lease, first)
    db.run("SELECT setval('pgrondo.job_id', 1000)")
    second = db.enqueue(batch=batch.id)
    db.run("COMMIT")
    assert batch.callbacks() == []
    end(db, second)
    assert batch.callbacks() == BOTH


@pytest.mark.parametrize("action", ["replay", "discard"])
def test_on_success_waits_for_what_becomes_of_a_dead_job(db, batch, action):
    job = db.enqueue(batch=batch.id)
    batch.close()
    kill(db, job)
    assert (batch.callbacks(), batch.counts()) == (["on_end"], ("failed", 1, 0, 0, 0, 1))
    changed(db, action, {"batch": batch.id})
    db.drain()
    if action == "replay":
        assert (batch.callbacks(), batch.counts()) == (BOTH[:1], ("completed", 1, 0, 1, 0, 0))
    else:
        assert (batch.callbacks(), db.state(batch.row().on_success)) == ([], "cancelled")


def test_a_cancelled_member_cancels_on_success(db, batch):
    db.call("cancel", db.enqueue_many(2, batch=batch.id)[0])
    batch.close()
    db.drain()
    assert (batch.callbacks(), batch.counts()) == (["on_end"], ("failed", 2, 0, 1, 1, 0))


def test_a_cancelled_batch_ends_once_its_running_jobs_have(db, batch):
    db.enqueue_many(100, batch=batch.id)
    db.enqueue(batch=batch.id, delay="1h")
    claim, outsider = db.claim(), db.enqueue()
    assert db.call("cancel_batch", batch.id) == 101
    assert batch.callbacks() == []
    db.finish(claim, outcome="failed")
    assert (batch.callbacks(), batch.counts()) == (["on_end"], ("cancelled", 101, 0, 0, 101, 0))
    assert db.drain() == [outsider]
    with refused("was cancelled"):
        db.enqueue(batch=batch.id)


def test_a_duplicate_is_not_counted(db, batch):
    db.enqueue_many(3, batch=batch.id, unique_key="u")
    assert batch.row().total == 1


def test_a_callback_can_belong_to_another_batch(db, batch):
    inner = db.call("create_batch", {"on_success": {"kind": "k", "options": {"batch": batch.id}}})
    batch.close()
    assert batch.callbacks() == []
    db.call("close_batch", inner)
    assert len(db.drain()) == 1
    assert batch.callbacks() == BOTH


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ"])
@pytest.mark.parametrize("last_to_commit", ["closer", "handler"])
def test_a_batch_that_closes_as_its_last_job_ends_still_ends(
    db, connect, batch, last_to_commit, isolation
):
    job = db.enqueue(batch=batch.id)
    claim = start(db)
    sessions = {"closer": impatient(connect()), "handler": impatient(connect())}
    for session in sessions.values():
        session.run(f"BEGIN ISOLATION LEVEL {isolation}")
    sessions["handler"].call("complete", claim.lease, job)
    sessions["closer"].call("close_batch", batch.id)
    last = sessions.pop(last_to_commit)
    sessions.popitem()[1].run("COMMIT")
    assert batch.callbacks() == []
    last.run("COMMIT")
    assert batch.callbacks() == BOTH


@pytest.mark.parametrize("verb", ["COMMIT", "ROLLBACK"])
def test_a_batch_does_not_end_while_a_job_is_being_added(db, connect, batch, verb):
    producer = connect()
    producer.run("BEGIN")
    job = producer.enqueue(batch=batch.id)
    batch.close()
    assert batch.callbacks() == []
    producer.run(verb)
    if verb == "COMMIT":
        assert batch.callbacks() == []
        end(db, job)
    assert batch.callbacks() == BOTH


def test_a_job_that_comes_as_the_batch_ends_is_refused(db, connect, batch):
    server, producer, old = connect(), connect(), connect()
    hold_old_snapshot(old)
    batch.close()
    server.run("BEGIN")
    server.claim(0, "callbacks")
    with waiting(db, producer, lambda: producer.enqueue(batch=batch.id)) as added:
        server.run("COMMIT")
    with refused("has ended"):
        added.result()
    with pytest.raises(psycopg.errors.SerializationFailure):
        old.enqueue(batch=batch.id)


def test_cancelling_a_batch_includes_a_job_that_is_being_added(db, connect, batch):
    producer, canceller = connect(), connect()
    producer.run("BEGIN")
    job = producer.enqueue(batch=batch.id)
    with waiting(db, canceller, lambda: canceller.call("cancel_batch", batch.id)):
        producer.run("COMMIT")
    assert db.state(job) == "cancelled"


@pytest.mark.parametrize("verb", ["COMMIT", "ROLLBACK"])
def test_cancelling_a_batch_does_not_wait_for_a_member_s_handler(db, connect, batch, verb):
    """The handler may be about to add a member, and so to wait for the cancel."""
    member, other = db.enqueue_many(2, batch=batch.id)
    claim, handler = start(db, 1), connect()
    handler.run("BEGIN")
    handler.call("complete", claim.lease, member)
    assert db.call("cancel_batch", batch.id) == 2
    assert (start(db).ids, db.state(other)) == ([], "cancelled")
    handler.run(verb)
    serve(db)
    assert db.heartbeat(claim)["cancel"] == ([member] if verb == "ROLLBACK" else [])
    db.finish(claim, outcome="failed")
    assert batch.callbacks() == ["on_end"]


def test_a_member_that_was_locked_at_the_cancel_is_not_cancelled_after_a_retry(db, connect, batch):
    member, operator = db.enqueue(batch=batch.id), connect()
    operator.run("BEGIN")
    operator.call("cancel", member)
    db.call("cancel_batch", batch.id)
    operator.call("retry", member)
    operator.run("COMMIT")
    assert db.drain() == [member]


def test_a_batch_ends_although_its_callback_was_locked(db, connect, batch):
    operator = connect()
    operator.run("BEGIN")
    operator.call("cancel", batch.row().on_end)
    batch.close()
    assert batch.callbacks() == []
    operator.run("ROLLBACK")
    assert batch.callbacks() == BOTH


def test_a_bad_batch_is_refused_with_its_cause(db):
    for options, cause in [
        ({"on_sucess": {}}, 'did you mean "on_success"'),
        ({"on_end": {}}, "the kind is empty"),
        ({"on_end": "k"}, "expected a JSON object"),
        ({"on_end": {"kind": "k", "options": {"unique_key": "u"}}}, "cannot have the options"),
    ]:
        with refused(cause):
            db.call("create_batch", options)
    for function in ("close_batch", "cancel_batch"):
        with refused("batch 999 is unknown"):
            db.call(function, 999)


def test_a_callback_keeps_the_meta_that_it_was_given(db):
    meta = {"batch": "import-42"}
    batch = db.call("create_batch", {"on_end": {"kind": "k", "options": {"meta": meta}}})
    assert db.job(db.value("SELECT on_end FROM pgrondo.batches WHERE id = %s", batch)).meta == meta
