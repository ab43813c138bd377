"""Calls and transactions that begin under the old schema and end under the new one."""

import contextlib

from engine import wait_until
from interleaving import stopped

from .stored import EVERYDAY, session

QUEUE = "crossing"


def work_a_little(db, round):
    """Most features of a producer and a handler, so that their functions are compiled."""
    batch = db.call("create_batch")
    parent = db.enqueue(queue=QUEUE, batch=batch, **EVERYDAY)
    db.enqueue(queue=QUEUE, after=[parent])
    db.enqueue(queue=QUEUE, key="k", key_limit=1, unique_key=f"round {round}")
    db.enqueue_many(70, queue=QUEUE)
    db.call("close_batch", batch)
    assert db.call("cancel", db.enqueue(queue=QUEUE, delay="1h"))
    assert db.call("signal", parent, "go")
    claim = db.claim(3, QUEUE)
    stepping, failing, plain = claim.ids
    db.call("save_step", claim.lease, stepping, "step", {"round": round})
    db.call("isolate", claim.lease, stepping)
    db.call("complete", claim.lease, stepping)
    assert db.finish(claim, [failing], outcome="failed", error="again", delay=0) == {}
    assert db.finish(claim, [plain]) == {}


@contextlib.contextmanager
def open_transaction(url):
    """Yields its session. It works before the block and after it, and then commits."""
    db = session(url, "worker")
    db.heartbeat(lease="1h")
    db.run("BEGIN")
    work_a_little(db, 1)
    with contextlib.closing(db.conn):
        yield db
        work_a_little(db, 2)
        db.run("COMMIT")


@contextlib.contextmanager
def calls_in_flight(url):
    """Each call stands at the first line of its old function for the length of the block."""
    owner = session(url)
    owner.heartbeat(lease="1h")
    owner.enqueue_many(4, queue=QUEUE, **EVERYDAY)
    finishing, failing, stepping = (owner.claim(1, QUEUE) for _ in range(3))
    waiting = owner.enqueue(queue=QUEUE, delay="1h")
    jobs = f"""'[{{"kind": "k", "queue": "{QUEUE}", "options": {{"key": "other"}}}}]'"""
    calls = [
        ("enqueue", lambda db: db.enqueue(queue=QUEUE)),
        ("enqueue", lambda db: db.enqueue(queue=QUEUE, unique_key="flying", **EVERYDAY)),
        ("enqueue_many", lambda db: db.enqueue_many(2, queue=QUEUE, key="other")),
        ("enqueue_jobs", lambda db: db.rows(f"SELECT * FROM pgrondo.enqueue_jobs({jobs})")),
        ("cancel", lambda db: db.call("cancel", waiting)),
        ("claim", lambda db: db.finish(db.claim(5, QUEUE)) == {}),
        ("finish", lambda db: db.finish(finishing) == {}),
        ("finish", lambda db: db.finish(failing, outcome="failed", error="no", delay=0) == {}),
        (
            "save_step",
            lambda db: db.call("save_step", stepping.lease, *stepping.ids, "s", {"a": 1}),
        ),
        ("heartbeat", lambda db: db.heartbeat(lease="1h") is not None),
    ]
    with contextlib.ExitStack() as stack:
        futures = []
        for function, call in calls:
            db = session(url, "worker")
            held = stopped(owner, db, lambda db=db, call=call: call(db), function)
            futures.append(stack.enter_context(held))
        try:
            yield
        except BaseException:
            owner.run("SELECT pg_advisory_unlock_all()")
            raise
    for (function, _), future in zip(calls, futures, strict=True):
        assert future.result(), f"{function} did not do its work"
    assert owner.finish(stepping) == {}


def assert_all_end(db):
    def has_ended():
        db.drain(QUEUE)
        return db.value("SELECT live = 0 FROM pgrondo.tally WHERE queue = %s", QUEUE)

    wait_until("the jobs that crossed the migration have ended", has_ended)
    tally = "SELECT cancelled, dead, failures, rescues FROM pgrondo.tally WHERE queue = %s"
    assert db.rows(tally, QUEUE) == [(3, 0, 3, 0)]
