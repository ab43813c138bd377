"""A change does what its operator was shown, and says what else follows from it."""

import json

import pytest
from interleaving import refused
from kit.waiting import wait_until
from shortcuts import change, changed, end, kill, serve, start


def count(db, action, job_filter, **options):
    steps = change(db, action, job_filter, dry_run=True, **options)
    total = {
        name: sum(step.get(name, 0) for step in steps)
        for name in ("matched", "dependents", "skipped_unique")
    }
    return total | {"counted": "".join(step["counted"] for step in steps)}


def test_a_count_binds_its_change_to_the_very_jobs_that_it_counted(db):
    jobs = db.enqueue_many(45)
    claim = db.claim(45)
    db.finish(claim, jobs[20:25], outcome="failed", fatal=True)
    counted = count(db, "discard", {})["counted"]
    db.finish(claim, jobs[:20] + jobs[25:], outcome="failed", fatal=True)
    # This one is dead once more, of something that nobody has looked at.
    db.call("retry", jobs[20])
    kill(db, jobs[20])
    assert changed(db, "discard", {}, counted=counted) == 4
    assert db.column("SELECT id FROM pgrondo.dead ORDER BY id") == jobs[:21] + jobs[25:]
    assert changed(db, "discard", {}, counted="") == 0


def test_a_count_of_many_steps_keeps_the_order_and_the_filter(db):
    jobs = db.enqueue_many(2100)
    counted = count(db, "move", {"state": "ready"}, to="b")["counted"]
    assert counted.count("_") > 1
    db.enqueue()
    assert db.claim().ids == jobs[:1]
    assert changed(db, "move", {"state": "ready"}, to="b", counted=counted) == 2099
    assert db.drain("b") == jobs[1:]
    for bad in ("x", "1-2.3", "1-2.3_x_", 5):
        with refused("counted must be"):
            change(db, "cancel", {}, counted=bad)


def test_a_cause_chooses_only_dead_jobs(db):
    kill(db, db.enqueue(), error="down")
    end(db, db.enqueue())
    db.enqueue(delay="1h")
    for action, state in (("cancel", "scheduled"), ("retry", "completed")):
        job_filter = {"state": state, "cause": "down"}
        assert (changed(db, action, job_filter), db.call("list_jobs", job_filter)["jobs"]) == (
            0,
            [],
        )
    assert db.rows("SELECT * FROM pgrondo.dead_causes(%s)", {"state": "ready"}) == []
    assert changed(db, "retry", {"cause": "down"}) == 1


@pytest.mark.parametrize("outcome", [{}, {"outcome": "failed", "fatal": True}])
def test_a_retry_that_is_sent_twice_runs_its_job_once(db, outcome):
    job = db.enqueue()
    end(db, job, **outcome)
    seen = db.job(job)
    expected = {"ids": [job], "state": seen.state}
    assert changed(db, "retry", expected, as_of=seen.finished_at.isoformat()) == 1
    end(db, job, **outcome)
    assert changed(db, "retry", expected, as_of=seen.finished_at.isoformat()) == 0
    assert changed(db, "retry", {"ids": [job], "state": "scheduled"}) == 0
    assert db.call("retry", job)


def test_a_retry_that_waited_for_its_twin_does_not_repeat_it(db, connect, background):
    job, other = db.enqueue(), connect()
    end(db, job)
    seen = {"as_of": db.job(job).finished_at.isoformat()}
    db.run("BEGIN")
    assert changed(db, "retry", {"ids": [job]}, **seen) == 1
    second = background(changed, other, "retry", {"ids": [job]}, **seen)
    wait_until("the second waits", lambda: db.is_waiting(other))
    end(db, job)
    db.run("COMMIT")
    assert (second.result(), db.state(job)) == (0, "completed")


def test_a_schedule_runs_once_for_each_job_seen_and_tells_of_a_duplicate(db):
    def run(*last_job):
        return tuple(db.rows("SELECT * FROM pgrondo.run_schedule_once('s', %s)", *last_job)[0])

    db.call("set_schedule", "s", "@daily", "k", {}, "default", {"unique_key": "one"})
    job, outcome = run(0)
    assert outcome == "enqueued"
    assert [run(0), run(job), run(None)] == [(job, "overtaken"), *[(job, "duplicate")] * 2]


def test_a_count_includes_the_jobs_that_would_be_cancelled_along(db):
    batch = db.call("create_batch", {"on_success": {"kind": "done"}})
    parent = db.enqueue(batch=batch)
    db.call("close_batch", batch)
    db.enqueue(after=[db.enqueue(after=[parent])])
    serve(db)
    kill(db, parent)
    db.enqueue(after=[parent], on_parent_failure="run", queue="other")
    assert count(db, "discard", {})["dependents"] == 3
    change(db, "discard", {})
    serve(db)
    assert db.value("SELECT count(*) FROM pgrondo.jobs WHERE state = 'cancelled'") == 3
    assert "was discarded" in db.explain(parent).detail
    assert db.call("list_jobs", {"ids": [parent]})["jobs"][0]["discarded"]

    caller = db.enqueue()
    calls = json.dumps([{"kind": "a"}, {"kind": "b"}])
    db.run("SELECT pgrondo.call_jobs(%s, %s, 'c', %s::jsonb)", start(db).lease, caller, calls)
    assert count(db, "cancel", {"ids": [caller]})["dependents"] == 2


def test_jobs_that_their_unique_key_keeps_back_are_counted_apart(db):
    for _ in range(2):
        kill(db, db.enqueue(unique_key="u"))
    [step] = change(db, "replay", {})
    assert (step["matched"], step["changed"], step["skipped_unique"]) == (2, 1, 1)
    assert count(db, "replay", {})["skipped_unique"] == 1
    assert count(db, "move", {}, to="b").items() >= {"matched": 0, "skipped_unique": 2}.items()


def test_a_move_to_a_name_with_a_stray_space_needs_a_worker_of_that_name(db):
    db.enqueue(queue="a")
    for name in ("default ", " default", "default\n", "default\u00a0"):
        with refused("begins or ends with a space"):
            change(db, "move", {}, to=name)
    db.heartbeat(queues=["odd "])
    assert changed(db, "move", {}, to="odd ") == changed(db, "move", {}, to="voilà tout") == 1
