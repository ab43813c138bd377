"""The steps of many jobs: saved in one call, and sent with a claim."""

import pytest
from interleaving import impatient, refused
from psycopg.types.json import Jsonb
from shortcuts import lapse


def save(db, *entries):
    """Each entry is (lease, id, name, result). Returns (status, result) by nth."""
    leases, ids, names, results = map(list, zip(*entries, strict=True))
    sql = "SELECT * FROM pgrondo.save_steps(%s::bigint[], %s::bigint[], %s::text[], %s::jsonb[])"
    rows = db.rows(sql, leases, ids, names, [Jsonb(result) for result in results])
    return {row.nth: (row.status, row.result) for row in rows}


def stored(db, job):
    return db.rows("SELECT name, result FROM pgrondo.steps(%s)", job)


def test_each_step_has_an_answer_of_its_own(db):
    a, b = db.enqueue_many(2)
    lease = db.claim(2).lease
    assert save(db, (lease, a, "z", 1), (lease, b, "z", None), (lease, a, "y", [2])) == {}
    answers = save(
        db,
        (lease, a, "z", 9),
        (lease + 1, b, "new", 3),
        (lease, b, "", 4),
        (lease, b, "twice", 5),
        (lease, b, "twice", 6),
        (lease, b, "large", "x" * (32 << 20)),
    )
    assert answers == {
        1: ("kept", 1),
        2: ("stale", None),
        3: ("refused", "the step's name is empty: give it a name of 1 to 1000 bytes"),
        5: ("kept", 5),
        6: ("refused", "33554434 bytes is too large for a step's result: the limit is 32 MiB"),
    }
    assert stored(db, a) == [("z", 1), ("y", [2])]
    assert stored(db, b) == [("z", None), ("twice", 5)]


def test_arrays_of_different_lengths_are_refused(db):
    with refused("of the same length"):
        db.run("SELECT pgrondo.save_steps('{1}', '{1}', '{a}', '{}')")


def test_a_locked_job_holds_up_no_other_step(db, connect):
    a, b = db.enqueue_many(2)
    lease = db.claim(2).lease
    db.call("isolate", lease, a)
    other = connect()
    other.run("BEGIN")
    other.call("complete", lease, a)
    assert save(impatient(db), (lease, a, "s", 1), (lease, b, "s", 2)) == {1: ("locked", None)}
    other.run("COMMIT")
    assert save(db, (lease, a, "s", 1)) == {1: ("stale", None)}
    assert (stored(db, a), stored(db, b)) == ([], [("s", 2)])


def test_a_job_is_not_rescued_while_its_step_is_being_saved(db, connect):
    job = db.enqueue()
    worker = connect()
    claim = worker.claim()
    lapse(db, worker, claim)
    worker.run("BEGIN")
    assert save(worker, (claim.lease, job, "s", 1)) == {}
    assert db.call("rescue") == 0
    worker.run("COMMIT")
    assert db.call("rescue") == 1


@pytest.mark.parametrize("size", [200_000, 2_000_000])
def test_a_claim_sends_the_stored_steps_unless_they_are_large(db, size):
    ids = small, none, large = db.enqueue_many(3)
    claim = db.claim(3)
    assert [job.status for job in claim.jobs] == [None] * 3
    steps = [(small, "a", None), (small, "b", 2), (large, "a", list(range(size // 10)))]
    save(db, *((claim.lease, *step) for step in steps))
    db.call("sleep_step", claim.lease, none, "nap", Jsonb(0))
    db.finish(claim, outcome="released")
    again = db.claim(3, steps=True)
    assert again.ids == ids
    assert [job.status for job in again.jobs] == [
        {"steps": {"a": None, "b": 2}},
        {"steps": {}},
        None,
    ]
