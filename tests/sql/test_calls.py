"""A handler calls other jobs, and waits for their results without a slot."""

import pytest
import ring
from calling import WAITING, Caller, child
from interleaving import impatient, patch, refused
from psycopg import errors
from shortcuts import changed, end, kill, serve, start

TWIN = [child(unique_key="once")]


def test_a_caller_gets_the_endings_of_its_jobs_in_order_and_starts_them_once(db):
    caller, jobs = Caller(db), [child("default")] * 3
    first, second, third = caller.wait_for(jobs)
    assert db.state(caller.id) == "blocked" and db.job(caller.id).attempt == 0
    assert db.explain(caller.id) == ("children", 'It waits for jobs 2, 3, 4 of its call "work".')
    db.call("cancel", third)
    end(db, first, outcome="completed", result={"n": 1})
    kill(db, second)
    for _ in range(2):
        assert caller.runs()
        assert [tuple(job[f] for f in ("id", "kind", "state", "result", "error"))
                for job in caller.call(jobs)["jobs"]] == [
            (first, "child", "completed", {"n": 1}, None),
            (second, "child", "dead", None, "boom"),
            (third, "child", "cancelled", None, None),
        ]  # fmt: skip
        caller.finish(outcome="failed", delay=0)
    assert db.value("SELECT count(*) FROM pgrondo.jobs") == 4


def test_called_jobs_are_no_parents_children_or_steps(db):
    before = db.enqueue()
    db.drain()
    caller = Caller(db, after=[before])
    after = db.enqueue(queue="later", after=[caller.id])
    assert caller.call([], name="none") == {"status": "ended", "jobs": []}
    (called,) = caller.wait_for([child()])
    for relatives, expected in [("parents", before), ("children", after), ("called_jobs", called)]:
        assert db.column(f"SELECT id FROM pgrondo.{relatives}(%s)", caller.id) == [expected]
    assert db.rows("SELECT FROM pgrondo.parents(%s)", called) == []
    assert db.rows("SELECT FROM pgrondo.children(%s)", called) == []
    assert db.rows("SELECT FROM pgrondo.steps(%s)", caller.id) == []


def test_jobs_of_every_sort_can_be_called(db):
    batch, parent = db.call("create_batch"), db.enqueue(queue="children")
    jobs = [child(key="k"), child(delay="1h"), child(after=[parent]), child(batch=batch), *TWIN * 2]
    caller = Caller(db, key="k", key_limit=1)
    ids = caller.wait_for(jobs)
    db.drain("children")
    assert not caller.runs() and ids[4] == ids[5]
    db.call("retry", ids[1])
    db.drain("children")
    assert caller.runs() and caller.answer(jobs) == ["completed"] * 6


@pytest.mark.parametrize("whose", ["its own", "another's"])
def test_a_called_job_that_wakes_in_the_same_claim_has_not_ended(db, whose):
    jobs = [child("default", unique_key="once")]
    caller = Caller(db)
    if whose == "another's":
        db.enqueue("child", unique_key="once")
    caller.call(jobs)
    (called,) = caller.called()
    db.finish(start(db), outcome="waiting", signal="go")
    db.call("signal", called, "go")
    caller.park()
    claim = start(db)
    assert claim.ids == [called]
    db.finish(claim)
    assert caller.runs() and caller.answer(jobs) == ["completed"]


def test_a_job_runs_again_when_any_of_its_waits_is_over(db):
    caller = Caller(db)
    caller.call([child("slow")], name="slow"), caller.call([child("quick")], name="quick")
    caller.finish(outcome="waiting", calls=["slow", "quick"], signals=["stop"], delay="1h")
    assert not caller.runs()
    db.drain("quick")
    assert db.explain(caller.id).reason == "no_worker" and caller.runs()
    caller.finish(outcome="waiting", calls=["slow"], signals=["stop"])
    assert not caller.runs()
    db.call("signal", caller.id, "stop")
    assert caller.runs()


# Races between a caller and its jobs.


def test_a_job_that_ends_before_its_caller_is_parked_wakes_it(db):
    caller = Caller(db)
    assert caller.call([child()]) == WAITING
    db.drain("children")
    serve(db)
    caller.park()
    assert caller.runs()


@pytest.mark.parametrize("last", ["child", "caller"])
def test_whichever_commits_last_of_a_park_and_an_end_wakes_the_caller(db, connect, last):
    caller, worker, other = Caller(connect()), connect(), impatient(db)
    caller.call([child()])
    claim = start(worker, queue="children")
    caller.db.run("BEGIN"), worker.run("BEGIN")
    caller.park(), worker.finish(claim)
    for session in [caller.db, worker] if last == "child" else [worker, caller.db]:
        assert not start(other).ids
        session.run("COMMIT")
    assert caller.runs()


def test_a_caller_that_is_locked_when_its_job_ends_is_woken_later(db, connect):
    caller, holder = Caller(impatient(db)), connect()
    caller.wait_for([child()])
    holder.run("BEGIN; SELECT FROM pgrondo.timer FOR UPDATE")
    db.drain("children")
    assert not caller.runs()
    holder.run("COMMIT")
    assert caller.runs()


def test_a_called_job_completes_at_repeatable_read_while_its_caller_parks(db, connect):
    caller, handler = Caller(db), connect()
    caller.call([child()])
    claim = start(handler, queue="children")
    handler.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    caller.park()
    assert not caller.runs()
    handler.call("complete", claim.lease, claim.ids[0])
    handler.run("COMMIT")
    assert caller.runs()


def test_a_moved_caller_is_woken_in_its_new_queue(db):
    caller = Caller(db)
    caller.wait_for([child()])
    assert changed(db, "move", {"ids": [caller.id]}, to="new") == 1
    caller.queue = "new"
    assert not caller.runs()
    db.drain("children")
    assert caller.runs()


def test_a_stale_lease_starts_nothing(db):
    caller = Caller(db)
    db.call("release", caller.claim.lease)
    with pytest.raises(errors.ObjectNotInPrerequisiteState):
        caller.call([child()])


# Duplicates of unique jobs.


def test_every_caller_of_one_unique_job_gets_its_result(db):
    twin = db.enqueue("child", queue="children", unique_key="once")
    callers = [Caller(db, queue) for queue in "ab"]
    assert [caller.wait_for(TWIN) for caller in callers] == [[twin], [twin]]
    end(db, twin, "children", outcome="completed", result=7)
    serve(db, "children")
    for caller in callers:
        assert caller.runs() and caller.answer(TWIN, "result") == [7]


def test_a_unique_job_that_is_ending_as_it_is_called_wakes_its_second_caller(db, connect):
    first, second, worker = Caller(db, "a"), Caller(impatient(db), "b"), connect()
    first.wait_for(TWIN)
    claim = start(worker, queue="children")
    worker.run("BEGIN")
    worker.finish(claim)
    second.wait_for(TWIN)
    worker.run("COMMIT")
    assert second.runs()


def test_a_handler_whose_snapshot_is_older_than_its_adoption_cannot_complete(db, connect):
    db.enqueue("child", queue="children", unique_key="once")
    handler = connect()
    claim = start(handler, queue="children")
    handler.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    Caller(db).wait_for(TWIN)
    with pytest.raises(errors.SerializationFailure):
        handler.call("complete", claim.lease, claim.ids[0])


def test_a_unique_job_that_still_counts_after_its_end_answers_at_once(db):
    jobs = [child(unique_key="once", unique_for="30d")]
    db.enqueue("child", queue="children", unique_key="once", unique_for="30d")
    db.drain("children")
    caller = Caller(db)
    assert caller.answer(jobs) == ["completed"]
    caller.finish()
    ring.recycle(db)
    assert Caller(db, "later").answer(jobs, "error") == [
        "it ended longer ago than the retention, so its result is gone"
    ]


# Cancelling.


def test_cancelling_a_caller_cancels_its_jobs_and_theirs_but_not_the_detached(db):
    top = Caller(db)
    top.call([child("detached")], name="free", detach=True)
    detached, middle, busy = top.wait_for([child("middle"), child("busy")])
    claim, running = start(db, queue="middle"), start(db, queue="busy")
    top.id, top.claim, top.queue = middle, claim, "middle"
    (bottom,) = top.wait_for([child()])
    db.call("cancel", 1)
    ring.maintain(db)
    assert [db.state(job) for job in (detached, middle, bottom)] == [
        *("ready", "cancelled", "cancelled")
    ]
    assert db.job(bottom).error == f"its caller, job {middle}, was cancelled"
    assert db.heartbeat(running)["cancel"] == [busy]


def test_a_running_caller_takes_its_jobs_along_once_it_has_stopped(db):
    caller = Caller(db)
    db.call("cancel", caller.id)
    caller.call([child("default")])
    caller.park()
    assert start(db).ids == [] and db.state(caller.called()[0]) == "cancelled"


def test_a_cancel_reaches_a_called_job_that_was_locked(db, connect):
    caller, holder = Caller(impatient(db)), connect()
    (job,) = caller.wait_for([child()])
    holder.run("BEGIN; SELECT FROM pgrondo.ready FOR UPDATE")
    db.call("cancel", caller.id)
    serve(db)
    holder.run("COMMIT")
    assert start(db, queue="children").ids == [] and db.state(job) == "cancelled"


def test_a_cancel_spares_a_unique_job_that_another_enqueued_or_waits_for(db):
    theirs = db.enqueue("child", queue="children", unique_key="theirs")
    first, second = Caller(db, "a"), Caller(db, "b")
    _, shared = first.wait_for([child(unique_key="theirs"), *TWIN])
    second.wait_for(TWIN)
    db.call("cancel", first.id)
    serve(db, "a")
    assert db.drain("children") == [theirs, shared] and second.runs()


# Retries.


def test_a_caller_that_is_retried_at_once_keeps_its_jobs_until_it_is_cancelled_again(db):
    caller = Caller(db)
    (job,) = caller.wait_for([child()])
    db.call("cancel", caller.id), db.call("retry", caller.id)
    serve(db)
    assert db.state(job) == "ready"
    db.call("cancel", caller.id)
    serve(db)
    assert db.state(job) == "cancelled"


@pytest.mark.parametrize("ending", ["dead", "cancelled"])
def test_a_retried_caller_waits_for_a_job_that_was_retried_with_it(db, ending):
    caller, jobs = Caller(db), [child(), child()]
    good, bad = caller.wait_for(jobs)
    end(db, good, "children", outcome="completed", result="first")
    end(db, bad, "children", outcome="failed" if ending == "dead" else ending, fatal=True)
    assert caller.runs() and caller.answer(jobs) == ["completed", ending]
    caller.finish(outcome="failed", fatal=True)
    assert changed(db, "retry", {"ids": [caller.id, good, bad]}) == 3
    assert caller.runs()
    caller.wait_for(jobs)
    assert not caller.runs()
    db.finish(start(db, queue="children"), outcome="completed", result="second")
    serve(db, "children")
    assert caller.runs() and caller.answer(jobs, "result") == ["first", "second"]


# Deadlocks, and bad input.


@pytest.mark.parametrize("strict_by", ["job", "queue"])
def test_a_call_that_needs_the_callers_strict_key_is_refused(db, strict_by):
    if strict_by == "queue":
        db.call("configure_queue", "default", {"key_limit": 1})
    caller = Caller(db, key="acme", **{"key_limit": 1} if strict_by == "job" else {})
    with refused('needs the key "acme", whose limit of 1 is held by job 1'):
        caller.call([child(), child("default", key="acme")])
    assert db.value("SELECT count(*) FROM pgrondo.jobs") == 1
    caller.id, _ = caller.wait_for([child("middle", key="acme"), child(key="acme")])
    caller.queue = "middle"
    assert caller.runs()
    with refused("held by job 1"):
        caller.call([child("default", key="acme")])


def test_a_caller_shares_a_key_that_is_not_strict_with_its_jobs(db):
    caller = Caller(db, key="acme", key_limit=2)
    ids = caller.wait_for([child("default", key="acme", key_limit=2)] * 3)
    assert db.drain() == [*ids, caller.id]


def test_bad_calls_are_refused_with_the_cause(db):
    caller = Caller(db, unique_key="me")
    caller.call([child()], name="made")
    for jobs, more, cause in [
        ([{"kind": "k", "options": {"unique_key": "me"}}], {}, "is a duplicate of job 1"),
        ([child(after=[caller.id])], {}, "runs after job 1"),
        ([child(), child(prority=1)], {}, 'did you mean "priority"'),
        ([child()] * 2, {"name": "made"}, "first made with 1 jobs, and now with 2"),
        ([1] * 100_001, {}, "at most 100000 jobs"),
        ([3], {}, "expected a JSON object"),
        ({}, {}, "jobs must be an array"),
        ([], {"name": ""}, "the call's name is empty"),
        ([], {"detach": 1}, "detach must be true or false"),
        ([], {"detached": True}, 'did you mean "detach"'),
    ]:
        with refused(cause):
            caller.call(jobs, **more)
    assert db.value("SELECT count(*) FROM pgrondo.jobs") == 2


def test_results_that_are_too_large_together_are_refused_and_errors_are_cut(db):
    caller, jobs = Caller(db), [child()] * 128
    caller.call(jobs[:3], name="large"), caller.call(jobs)
    patch(db, "_size_limit", lambda text: text.replace("32 * 1024 * 1024", "2500"))
    db.finish(start(db, 3, "children"), outcome="completed", result="x" * 1000)
    db.finish(start(db, 128, "children"), outcome="failed", fatal=True, error="x" * 40_000)
    with refused("add up to 3006 bytes"):
        caller.call(jobs[:3], name="large")
    assert {len(error) for error in caller.answer(jobs, "error")} == {4 * 2**20 // 128}


# Pruning and erasing.


def test_called_jobs_last_while_their_caller_lives_and_their_answer_while_it_is_stored(db):
    caller, jobs = Caller(db), [child(), child("slow")]
    quick, _ = caller.wait_for(jobs)
    end(db, quick, "children", outcome="completed", result="kept")
    ring.seal(db), list(ring.steps(db, most=20))
    assert db.column("SELECT id FROM pgrondo.job_0 ORDER BY id") == [caller.id, *caller.called()]
    ring.age(db, 2 * ring.DAY), ring.maintain(db)
    db.drain("slow")
    assert caller.runs() and caller.answer(jobs, "result") == ["kept", None]
    caller.finish()
    ring.maintain(db)
    assert db.job(quick) is None and db.call("retry", caller.id)
    assert caller.runs() and caller.answer(jobs, "result") == ["kept", None]
    caller.finish()
    ring.age(db, 2 * ring.DAY), ring.maintain(db)
    for table in ("job_call", "call_edge", "step"):
        assert db.rows(f"SELECT FROM pgrondo.{table}") == []


def test_a_segment_that_has_retired_comes_back_for_a_job_that_is_called_then(db):
    jobs = [child(unique_key="once", unique_for="30d")]
    twin = db.enqueue("child", queue="children", unique_key="once", unique_for="30d")
    db.drain("children")
    ring.seal(db), ring.step_until(db, "retired")
    assert Caller(db).call([*jobs, child()]) == WAITING
    ring.maintain(db)
    assert db.state(twin) == "completed"


def test_a_prune_takes_the_calls_of_its_jobs_along(db):
    caller = Caller(db)
    caller.wait_for([child("default")])
    db.drain()
    ring.recycle(db)
    assert db.rows("SELECT FROM pgrondo.job_call UNION ALL SELECT FROM pgrondo.call_edge") == []


def test_erasing_a_called_job_erases_its_result_from_the_callers_answer(db):
    caller, jobs = Caller(db), [child(), child()]
    erased, _ = caller.wait_for(jobs)
    db.finish(start(db, queue="children"), outcome="completed", result="secret")
    assert caller.runs() and caller.answer(jobs, "result") == ["secret", "secret"]
    db.call("erase", erased)
    assert caller.answer(jobs, "result") == [None, "secret"]


def test_a_callback_can_tell_which_batch_it_follows(db):
    callback = {"kind": "k", "options": {"meta": {"trace": "t"}}}
    batch = db.call("create_batch", {"on_success": callback, "on_end": {"kind": "k"}})
    db.call("close_batch", batch)
    assert [job.options["meta"] for job in start(db).jobs] == [
        *({"trace": "t", "batch": batch}, {"batch": batch})
    ]


@pytest.mark.parametrize("budget", [1, 2, 3, 4, 5])
def test_an_adopted_job_wakes_a_caller_whose_edges_lie_on_two_pages(db, budget):
    db.run(
        "CREATE OR REPLACE FUNCTION pgrondo._call_budget() RETURNS int LANGUAGE sql"
        f" RETURN {budget}"
    )
    db.enqueue("child", queue="other", unique_key="once")
    twin = db.enqueue("child", queue="children", unique_key="once")
    callers = [Caller(db, f"caller {n}") for n in range(3)]
    for caller in callers:
        caller.call([child("other", unique_key="once")], name="first")
        caller.wait_for(TWIN)
    end(db, twin, "children")
    serve(db, "children")
    assert [caller.runs() for caller in callers] == [True] * 3
