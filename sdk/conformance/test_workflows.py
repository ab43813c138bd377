from kit.waiting import ever_longer
from pgrondo import NewJob
from rig import app, wait_for


def test_a_retry_skips_a_finished_step_and_a_finished_sleep(child):
    # A sleep that is over by the time it is stored does not suspend the job.
    for pause in ever_longer(0.02):
        id = child.add("flow", {"pause": pause})
        assert child.result(id) == [1, 2]
        *sleeps, failed, completed = child.outcomes(id)
        assert (failed, completed) == ("failed", "completed")
        if sleeps:
            break
    assert set(sleeps) == {"snoozed"}


def test_a_wait_for_a_signal_holds_no_slot_and_each_wait_gets_its_own(child):
    id = child.add("approval", {"timeout": 600}, max_attempts=1)
    for payload in (1, 2):
        wait_for("the job to wait", lambda: child.reason(id) == "signal")
        assert child.result(child.add("noop")) is None
        assert app.signal(child.conn, id, "approved", payload)
    assert child.result(id) == [1, 2]


def test_signals_sent_before_the_wait_are_kept(child):
    with child.conn.transaction():
        id = child.add("approval", {"timeout": 600})
        app.signal(child.conn, id, "approved", "first")
        app.signal(child.conn, id, "approved", None)
    assert child.result(id) == ["first", None]


def test_a_wait_for_a_signal_times_out(child):
    assert child.result(child.add("approval", {"timeout": 0.05}, max_attempts=1)) == "timed out"


def test_a_job_reads_its_parents_results(child):
    with child.conn.transaction():
        parents = [child.add("echo", {"n": 2**70 + n}) for n in range(3)]
        id = child.add("gather", after=parents)
    found = [(parent["id"], parent["result"]) for parent in child.result(id)]
    assert found == [(parent, {"n": 2**70 + n}) for n, parent in enumerate(parents)]


def test_a_task_enqueues_through_the_supervisor(child):
    id = child.add("spawn")
    assert child.result(child.result(id)) == {"parent": id}


def test_a_batch_runs_its_callback_after_its_jobs(child):
    with child.conn.transaction():
        callback = NewJob("echo", {"all": "done"}, {"queue": child.name})
        batch = app.create_batch(child.conn, on_success=callback)
        for _ in range(3):
            child.add("retry_once", batch=batch)
        app.close_batch(child.conn, batch)
    assert child.result(app.batch(child.conn, batch).on_success) == {"all": "done"}
    assert app.batch(child.conn, batch).completed == 3


def test_a_parent_waits_for_its_children_on_one_slot_and_its_feed_keeps_its_order(sdk):
    id = sdk.add("family", max_attempts=1)
    wait_for("the job to wait", lambda: sdk.reason(id) == "signal")
    app.signal(sdk.conn, id, "reject", "too dear")
    assert sdk.result(id) == [[{"n": 0}, {"n": 1}], "reject", "too dear"]
    assert [entry.value for entry in app.feed(sdk.conn, id)] == list(range(20))


def test_each_job_of_a_chunk_has_its_own_outcome(sdk):
    # Only once a child has said hello does the worker know which kinds to gather.
    sdk.result(sdk.add("noop"))
    with sdk.conn.transaction():
        first, bad, last = (sdk.add("rows", {"ok": ok}, max_attempts=1) for ok in (1, 0, 1))
    size = 1 if sdk.way == "http" else 3
    assert (sdk.result(first), sdk.result(last)) == (size, size)
    state, error = sdk.ending(bad)
    assert state == "dead" and "a bad row" in error
