"""Dependencies: no child starts early, and none is left waiting."""

import os
import random

import psycopg
import pytest
from interleaving import hold_old_snapshot, impatient, patch
from shortcuts import changed, end, kill, serve, start

FAN_IN = int(os.environ.get("PGRONDO_TEST_FAN_IN", "10000"))


def test_a_child_runs_after_all_its_parents_and_reads_their_results(db):
    db.run("BEGIN")
    left, right = db.enqueue(), db.enqueue(queue="other")
    child = db.enqueue(after=[right, left, left])
    db.run("COMMIT")
    end(db, left, outcome="completed", result=1)
    assert (start(db).ids, db.state(child)) == ([], "blocked")
    end(db, right, "other", outcome="completed", result=2)
    assert db.claim().ids == [child]
    assert db.rows("SELECT id, result FROM pgrondo.parents(%s)", child) == [(left, 1), (right, 2)]
    assert db.rows("SELECT id, state FROM pgrondo.children(%s)", left) == [(child, "running")]


def test_a_recheck_that_fails_holds_back_only_its_own_job(db):
    parent = db.enqueue()
    poisoned, sibling = db.enqueue(after=[parent]), db.enqueue(after=[parent])
    serve(db)
    fault = f"\nBEGIN\n    IF {poisoned} = ANY (walking) THEN PERFORM 1 / 0; END IF;\n"
    patch(db, "_walk_edges", lambda text: text.replace("\nBEGIN\n", fault, 1))
    end(db, parent)
    other = db.enqueue()
    assert sorted(job for _ in range(4) for job in db.claim(9).ids) == [sibling, other]
    assert db.state(poisoned) == "blocked"
    patch(db, "_walk_edges", lambda text: text.replace(fault, "\nBEGIN\n"))
    assert db.drain() == [poisoned]


def test_a_parent_that_has_already_ended_counts(db):
    done, cancelled = db.enqueue_many(2)
    end(db, done)
    db.call("cancel", cancelled)
    runs, doomed = db.enqueue(after=[done]), db.enqueue(after=[done, cancelled])
    assert (db.drain(), db.state(doomed)) == ([runs], "cancelled")
    assert f"job {cancelled}" in db.job(doomed).error


def test_a_child_waits_through_its_parent_s_retries_death_and_replay(db):
    parent = db.enqueue(backoff=0)
    child = db.enqueue(after=[parent])
    end(db, parent, outcome="failed")
    end(db, parent, outcome="released")
    kill(db, parent)
    late = db.enqueue(after=[parent])
    assert (db.drain(), db.state(child), db.state(late)) == ([], "blocked", "blocked")
    db.call("retry", parent)
    assert db.drain() == [parent, child, late]


@pytest.mark.parametrize("how", ["cancel", "discard", "expire"])
def test_a_parent_that_will_never_complete_cancels_its_descendants(db, how):
    chain = [db.enqueue(expires_at="2001-01-01" if how == "expire" else None)]
    live = db.enqueue(delay="1h")
    for _ in range(5):
        chain.append(db.enqueue(after=[live, chain[-1]]))
    cleanup = db.enqueue(after=chain, on_parent_failure="run")
    serve(db)
    if how == "discard":
        kill(db, chain[0])
    if how != "expire":
        assert changed(db, how, {"ids": chain[:1]}) == 1
    assert db.drain() == [cleanup]
    assert {db.state(job) for job in chain[1:]} == {"cancelled"}
    assert changed(db, "retry", {"ids": [*chain, live]}) == 7
    assert [job for job in db.drain() if job != live] == chain


def test_a_child_that_runs_regardless_starts_once_all_have_ended(db):
    dead, done = db.enqueue_many(2)
    child = db.enqueue(after=[dead, done], on_parent_failure="run")
    kill(db, dead)
    assert db.drain() == [done, child]


def test_a_child_also_keeps_its_own_time_and_key(db):
    parent = db.enqueue()
    later = db.enqueue(after=[parent], delay="1h")
    keyed = db.enqueue_many(2, after=[parent], key="a", key_limit=1)
    end(db, parent)
    assert (start(db).ids, db.state(later)) == (keyed[:1], "scheduled")


@pytest.mark.parametrize("outcome", ["completed", "cancelled"])
@pytest.mark.parametrize("watched", [False, True])
@pytest.mark.parametrize("last_to_commit", ["child", "parent"])
def test_a_child_that_commits_as_its_parent_ends_is_not_left_waiting(
    db, connect, last_to_commit, watched, outcome
):
    parent = db.enqueue(queue="parents")
    if watched:
        db.enqueue(queue="parents", after=[parent])
    claim = start(db, 1, "parents")
    sessions = {"child": impatient(connect()), "parent": impatient(connect())}
    for session in sessions.values():
        session.run("BEGIN")
    sessions["parent"].finish(claim, outcome=outcome)
    child = sessions["child"].enqueue(after=[parent])
    last = sessions.pop(last_to_commit)
    sessions.popitem()[1].run("COMMIT")
    assert start(impatient(db)).ids == []
    last.run("COMMIT")
    db.drain()
    assert db.state(child) == outcome


def test_a_parent_that_ends_while_it_is_being_marked_tells_its_child(db, connect):
    parent, server = db.enqueue(), connect()
    claim = start(db)
    child = db.enqueue(after=[parent])
    server.run("BEGIN")
    server.claim(0)
    assert db.finish(claim) == {parent: "locked"}
    server.run("COMMIT")
    assert db.finish(claim) == {}
    assert db.drain() == [child]


def test_two_parents_that_end_at_once_release_their_child(db, connect):
    parents = [db.enqueue(), db.enqueue()]
    child = db.enqueue(after=parents)
    claims, slow = [start(db, 1), start(db, 1)], connect()
    slow.run("BEGIN")
    slow.finish(claims[0])
    db.finish(claims[1])
    assert start(impatient(db)).ids == []
    slow.run("COMMIT")
    assert db.drain() == [child]


def test_a_child_that_is_locked_when_its_parent_ends_is_released_later(db, connect):
    parent, duplicate = db.enqueue(), connect()
    child = db.enqueue(after=[parent], unique_key="u")
    claim = start(db)
    duplicate.run("BEGIN")
    duplicate.enqueue(unique_key="u")
    db.finish(claim)
    assert start(impatient(db)).ids == []
    duplicate.run("COMMIT")
    assert db.drain() == [child]


@pytest.mark.parametrize("watched", [False, True])
def test_a_handler_whose_snapshot_lacks_a_marked_child_fails_to_complete(db, connect, watched):
    parent, handler = db.enqueue(), connect()
    children = [db.enqueue(after=[parent])] if watched else []
    claim = start(db)
    hold_old_snapshot(handler)
    children.append(db.enqueue(after=[parent]))
    serve(db)
    with pytest.raises(psycopg.errors.SerializationFailure):
        handler.call("complete", claim.lease, parent)
    handler.run("ROLLBACK")
    hold_old_snapshot(handler)
    handler.call("complete", claim.lease, parent)
    handler.run("COMMIT")
    assert db.drain() == children


def test_a_handler_with_an_old_snapshot_that_completes_first_releases_an_unseen_child(db, connect):
    parent, handler = db.enqueue(), connect()
    claim = start(db)
    hold_old_snapshot(handler)
    child = db.enqueue(after=[parent])
    handler.call("complete", claim.lease, parent)
    assert start(impatient(db)).ids == []
    handler.run("COMMIT")
    assert db.drain() == [child]


def test_a_producer_with_an_old_snapshot_may_name_a_parent_that_has_since_ended(db, connect):
    parent, producer = db.enqueue(), connect()
    hold_old_snapshot(producer)
    db.drain()
    child = producer.enqueue(after=[parent])
    producer.run("COMMIT")
    assert db.drain() == [child]


@pytest.mark.parametrize("seed", range(int(os.environ.get("PGRONDO_TEST_SEEDS", "4"))))
def test_in_a_random_graph_no_child_starts_early_or_is_left_waiting(db, seed):
    rng = random.Random(seed)
    parents, regardless, ended, claims = {}, set(), {}, []

    def add():
        after = rng.sample(sorted(parents), min(len(parents), rng.randrange(4)))
        mode = rng.choice(["wait", "wait", "run"])
        options = {"queue": rng.choice("ab"), "key": rng.choice([None, "k"]), "backoff": 0}
        for job in db.enqueue_many(
            rng.choice([1, 1, 3]), after=after, on_parent_failure=mode, **options
        ):
            parents[job] = after
            if mode == "run":
                regardless.add(job)
        db.run("SELECT setval('pgrondo.job_id', %s)", job + rng.choice([0, 64]))

    def claim(queue):
        claims.append(db.claim(rng.randint(1, 5), queue))
        for job in claims[-1].ids:
            for parent in parents[job]:
                # A parent's cancellation may have come from its own parent.
                allowed = ended.get(parent) or db.state(parent) == "cancelled"
                assert allowed if job in regardless else ended.get(parent) == "completed"
        return claims[-1]

    def finish(claim, outcomes):
        for job in claim.ids:
            outcome = rng.choice(outcomes)
            db.finish(
                claim, [job], outcome=outcome.replace("dead", "failed"), fatal=outcome == "dead"
            )
            if outcome != "failed":
                ended[job] = outcome

    for _ in range(120):
        step = rng.random()
        if step < 0.3:
            add()
        elif step < 0.65:
            claim(rng.choice("ab"))
        elif step < 0.95 and claims:
            outcomes = ["completed"] * 12 + ["failed", "dead"] * 3 + ["cancelled"]
            finish(claims.pop(rng.randrange(len(claims))), outcomes)
        else:
            changed(db, "replay", {})
    while claims or changed(db, "replay", {}) or db.call("has_work", ["a", "b"]):
        for queue in db.call("has_work", ["a", "b"]):
            claim(queue)
        while claims:
            finish(claims.pop(), ["completed"])

    states = dict(db.rows("SELECT id, state FROM pgrondo.jobs"))
    for job, after in parents.items():
        doomed = job not in regardless and any(states[parent] == "cancelled" for parent in after)
        assert states[job] == ("cancelled" if doomed else ended.get(job)), job


def buffers_of_a_fan_in(db, size):
    def measure(sql, *params):
        (plan,) = db.value(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) SELECT {sql}", *params)
        return plan["Plan"]["Shared Hit Blocks"] + plan["Plan"]["Shared Read Blocks"]

    parents = db.enqueue_many(size)
    buffers = measure("pgrondo.enqueue('child', '{}', 'default', %s)", {"after": parents})
    for lease, low in enumerate(range(0, size, 100)):
        ids = parents[low : low + 100]
        buffers += measure("* FROM pgrondo.claim('default', %s, %s, 100)", db.worker, lease)
        buffers += measure("* FROM pgrondo.finish(%s::bigint[], %s::bigint[])", [lease] * 100, ids)
    buffers += measure("* FROM pgrondo.claim('default', %s, -1)", db.worker)
    db.call("complete", -1, parents[-1] + 1)
    return buffers


def test_a_fan_in_costs_in_proportion_to_its_parents(db):
    buffers_of_a_fan_in(db, 100)  # Fills the session's caches.
    small, large = buffers_of_a_fan_in(db, FAN_IN // 10), buffers_of_a_fan_in(db, FAN_IN)
    print(f"{FAN_IN // 10} parents: {small} buffers; {FAN_IN}: {large}; ratio {large / small:.2f}")
    assert large <= 12 * small


def test_a_child_starts_though_its_parent_s_neighbour_has_many_in_a_queue_with_no_worker(db):
    parent, neighbour = db.enqueue_many(2, queue="parents")
    db.enqueue_many(300, queue="unserved", after=[neighbour])
    child = db.enqueue(after=[parent])
    serve(db)
    end(db, parent, "parents")
    assert db.drain() == [child]
