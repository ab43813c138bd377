"""Inside a handler: steps, sleeps, signals, progress, and completing in its own transaction."""

import psycopg
import pytest
from interleaving import hold_old_snapshot, impatient, refused, waiting
from psycopg.types.json import Jsonb
from shortcuts import end, kill, lapse, make_due, start


class Run:
    """The next job, claimed."""

    def __init__(self, db):
        self.db = db
        self.claim = start(db, 1)
        (self.id,) = self.claim.ids

    def call(self, function, *params):
        return self.db.call(function, self.claim.lease, self.id, *params)

    def await_signal(self, name, nth=1, timeout=None):
        sql = "SELECT * FROM pgrondo.await_signal(%s, %s, %s, %s, %s)"
        return self.db.rows(sql, self.claim.lease, self.id, name, nth, Jsonb(timeout))[0]

    def finish(self, outcome, **more):
        assert self.db.finish(self.claim, outcome=outcome, **more) == {}


@pytest.fixture
def run(db):
    db.enqueue(backoff=0)
    return Run(db)


def test_a_step_s_first_result_wins_and_survives_a_retry(db, run):
    assert run.call("save_step", "charge", {"id": 1}) == {"id": 1}
    assert run.call("save_step", "mail", None) is None
    run.finish("failed")
    assert Run(db).call("save_step", "charge", {"id": 2}) == {"id": 1}
    steps = db.rows("SELECT name, result FROM pgrondo.steps(%s)", run.id)
    assert steps == [("charge", {"id": 1}), ("mail", None)]


def test_a_sleep_counts_from_its_first_call(db, run):
    first = run.call("sleep_step", "nap", Jsonb("1h"))
    run.finish("snoozed", delay=first)
    assert start(db).ids == []
    make_due(db, run.id)
    again = Run(db)
    assert 3000 < again.call("sleep_step", "nap", Jsonb("9h")) < first <= 3600
    assert again.call("sleep_step", "blink", Jsonb(0)) == 0


@pytest.mark.parametrize("seconds", [0, 0.000001, 0.02])
def test_the_first_call_of_a_sleep_returns_exactly_its_duration(run, seconds):
    assert {run.call("sleep_step", str(n), Jsonb(seconds)) for n in range(30)} == {seconds}


def test_each_wait_takes_one_signal_and_gets_the_same_on_every_run(db, run):
    for n in (1, 2):
        assert db.call("signal", run.id, "vote", Jsonb(n))
    for current in (run, None):
        current = current or Run(db)
        answers = [current.await_signal("vote", nth)[:2] for nth in (1, 2, 3)]
        assert answers == [("received", 1), ("received", 2), ("waiting", None)]
        current.finish("failed")


def test_a_waiting_job_is_woken_only_by_its_own_signal(db, run):
    assert run.await_signal("paid") == ("waiting", None, None)
    run.finish("waiting", signal="paid")
    db.call("signal", run.id, "shipped")
    assert (start(db).ids, db.claim().status) == ([], {"more": False, "limited": False})
    db.call("signal", run.id, "paid")
    again = Run(db)
    assert (again.claim.jobs[0].attempt, again.await_signal("paid").status) == (1, "received")


def test_a_wait_that_timed_out_stays_so_and_leaves_a_late_signal_to_the_next(db, run):
    assert run.await_signal("paid", timeout=0).status == "timed_out"
    db.call("signal", run.id, "paid")
    assert run.await_signal("paid", timeout="1h").status == "timed_out"
    assert run.await_signal("paid", 2).status == "received"
    wait = run.await_signal("paid", 3, "1h").wait
    run.finish("waiting", signal="paid", delay=wait)
    assert 0 < start(db).status["wait"] < wait <= 3600
    due = "SELECT date_part('epoch', due - clock_timestamp()) FROM pgrondo.timer WHERE id = %s"
    assert 3000 < db.value(due, run.id) < wait


def test_a_signal_does_not_cut_a_back_off_short(db, run):
    run.finish("waiting", signal="go", delay="1h")
    make_due(db, run.id)
    Run(db).finish("failed", delay="1h")
    db.call("signal", run.id, "go")
    assert start(db).ids == []


@pytest.mark.parametrize("last_to_commit", ["sender", "worker"])
def test_a_signal_that_commits_as_its_job_parks_wakes_it(db, connect, run, last_to_commit):
    sessions = {"sender": impatient(connect()), "worker": impatient(connect())}
    for session in sessions.values():
        session.run("BEGIN")
    sessions["sender"].call("signal", run.id, "go")
    sessions["worker"].finish(run.claim, outcome="waiting", signal="go")
    last = sessions.pop(last_to_commit)
    sessions.popitem()[1].run("COMMIT")
    assert start(db).ids == []
    last.run("COMMIT")
    assert start(db).ids == [run.id]


def test_a_signal_wakes_a_job_that_was_locked_when_it_came(db, connect, run):
    run.finish("waiting", signal="go")
    operator = connect()
    operator.run("BEGIN")
    operator.call("cancel", run.id)
    impatient(db).call("signal", run.id, "go")
    assert start(db).ids == []
    operator.run("ROLLBACK")
    assert start(db).ids == [run.id]


def test_only_a_job_that_can_still_run_takes_a_signal(db):
    done, dead = db.enqueue_many(2)
    end(db, done)
    kill(db, dead)
    assert (db.call("signal", done, "go"), db.call("signal", dead, "go")) == (False, True)
    db.call("retry", dead)
    assert Run(db).await_signal("go").status == "received"
    with refused("job 999 is unknown"):
        db.call("signal", 999, "go")


def test_progress_keeps_what_a_later_report_leaves_out(db, run):
    run.call("save_progress", {"fraction": 0.25, "message": "a", "checkpoint": {"row": 7}})
    db.heartbeat(run.claim, progress=[{"lease": run.claim.lease, "id": run.id, "fraction": 0.5}])
    run.finish("failed")
    job = db.job(run.id)
    assert (job.progress, job.checkpoint) == ({"fraction": 0.5, "message": "a"}, {"row": 7})


def test_a_heartbeat_ignores_progress_that_is_stale_bad_or_locked(db, connect, run):
    mine = {"lease": run.claim.lease, "id": run.id, "fraction": 1}
    bad = [{**mine, "lease": 1}, {**mine, "id": "x"}, {**mine, "lease": 1e30}, {}, None, 5]
    db.heartbeat(run.claim, progress=bad)
    handler = connect()
    handler.run("BEGIN")
    handler.call("complete", run.claim.lease, run.id)
    assert impatient(db).heartbeat(run.claim, progress=[mine])["lost"] == []
    assert db.job(run.id).progress is None


def test_a_heartbeat_names_the_progress_that_a_checkpoint_made_it_skip(db, connect, run):
    mine = {"lease": run.claim.lease, "id": run.id, "fraction": 0.5}
    handler = connect()
    handler.run("BEGIN")
    handler.call("save_progress", run.claim.lease, run.id, Jsonb({"checkpoint": 1}))
    assert impatient(db).heartbeat(run.claim, progress=[mine])["skipped_progress"] == [run.id]
    handler.run("COMMIT")
    assert db.job(run.id).progress is None
    assert "skipped_progress" not in db.heartbeat(run.claim, progress=[mine])
    assert db.job(run.id).progress["fraction"] == 0.5


def test_a_stale_lease_changes_nothing(db, run):
    run.finish("released")
    Run(db)
    for call in (
        ("save_step", "s", {}),
        ("sleep_step", "s", Jsonb(1)),
        ("await_signal", "s"),
        ("save_progress", {"fraction": 1}),
        ("complete",),
    ):
        with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="is stale"):
            run.call(*call)
    assert not run.call("isolate")
    assert (db.state(run.id), db.rows("SELECT * FROM pgrondo.step")) == ("running", [])


def test_bad_input_from_a_handler_is_refused_with_its_cause(run):
    for call, cause in [
        (("save_step", "", {}), "step's name is empty"),
        (("sleep_step", "s", None), "a sleep must be a duration"),
        (("await_signal", None), "signal's name is empty"),
        (("await_signal", "s", None), "nth must be a whole number"),
        (("await_signal", "s", 1, Jsonb("soon")), "timeout must be a duration"),
        (("save_progress", {"fraction": 2}), "from 0 to 1"),
        (("save_progress", {"fraction": "half"}), "from 0 to 1"),
        (("save_progress", {"mesage": ""}), 'did you mean "message"'),
    ]:
        with refused(cause):
            run.call(*call)


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"])
def test_a_job_completes_with_its_handler_s_transaction_or_not_at_all(db, run, isolation):
    for verb, state in (("ROLLBACK", "running"), ("COMMIT", "completed")):
        db.run(f"BEGIN ISOLATION LEVEL {isolation}")
        run.call("complete", {"ok": True})
        follow_up = db.enqueue(after=[run.id])
        db.run(verb)
        assert db.state(run.id) == state
    assert db.finish(run.claim, outcome="failed") == {run.id: "stale"}
    assert (db.job(run.id).result, db.drain()) == ({"ok": True}, [follow_up])


def test_a_job_must_leave_a_shared_ticket_before_its_handler_completes_it(db, connect):
    ids = db.enqueue_many(2)
    claim = db.claim(2)
    with refused("shares its ticket"):
        db.call("complete", claim.lease, ids[0])
    handlers = [impatient(connect()), impatient(connect())]
    for handler, job in zip(handlers, ids, strict=True):
        assert handler.call("isolate", claim.lease, job)
        handler.run("BEGIN")
        handler.call("complete", claim.lease, job)


def test_a_handler_that_completes_just_after_a_rescue_fails(db, connect, run):
    rescuer, handler, old = connect(), connect(), connect()
    hold_old_snapshot(old)
    lapse(db, db, run.claim)
    rescuer.run("BEGIN")
    assert rescuer.call("rescue") == 1
    with waiting(db, handler, lambda: handler.call("complete", run.claim.lease, run.id)) as done:
        rescuer.run("COMMIT")
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState):
        done.result()
    with pytest.raises(psycopg.errors.SerializationFailure):
        old.call("complete", run.claim.lease, run.id)


def test_a_step_follows_its_job_to_the_ticket_that_a_cancel_gives_it(db, connect):
    job, _ = db.enqueue_many(2)
    claim, canceller, handler = db.claim(2), connect(), connect()
    canceller.run("BEGIN")
    canceller.call("cancel", job)
    with waiting(db, handler, lambda: handler.call("save_step", claim.lease, job, "s", {})) as step:
        canceller.run("COMMIT")
    assert step.result() == {}
