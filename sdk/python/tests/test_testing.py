import asyncio

import pgrondo
import pytest
from pgrondo import NewJob
from pgrondo.testing import AsyncRecorder, FakeJob, Recorder, drain


@pytest.fixture
def onboard(app, greet, queue):
    @app.task(queue=queue)
    def onboard(ctx, name):
        account = ctx.step("account", lambda: ctx.attempt)
        ctx.progress(0.5, "waiting")
        ctx.sleep("settle", 0)
        plan = ctx.wait_for_signal("chosen", timeout="1h")
        ctx.save_checkpoint(plan)
        ctx.enqueue(greet.job(name))
        return [account, ctx.checkpoint(), [parent.result for parent in ctx.parents()]]

    return onboard


def test_a_recorder_keeps_enqueues_without_a_database(app, greet):
    db, async_db = Recorder(), AsyncRecorder()
    assert greet.options(delay=5).enqueue(db, "Ada") == 1
    assert greet.enqueue_many(db, [{"name": "Bo"}]) == [2]
    assert asyncio.run(app.enqueue(async_db, "other", unique_key="k")) == 1
    assert db.jobs == [greet.options(delay=5).job("Ada"), greet.job("Bo")]
    assert async_db.jobs == [NewJob("other", {}, {"unique_key": "k"})]
    with pytest.raises(TypeError, match="needs a database"):
        app.cancel(db, 1)


def test_a_fake_job_keeps_its_steps_for_the_next_run(onboard, greet):
    job = FakeJob()
    with pytest.raises(pgrondo.SignalTimeout):
        job.run(onboard, "Ada")
    job.signals = {"chosen": ["pro"]}
    assert job.run(onboard, "Ada") == [1, "pro", []]
    assert (job.sleeps, job.progress[0]) == ({"settle": 0}, (0.5, "waiting"))
    assert job.enqueued.jobs == [greet.job("Ada")]


def test_a_step_name_used_twice_in_one_run_is_an_error(app):
    @app.task
    async def loop(ctx: pgrondo.AsyncContext):
        return [await ctx.step("same", str, n) for n in range(2)]

    with pytest.raises(ValueError, match="already passed a step named 'same'"):
        asyncio.run(FakeJob().run(loop))


def test_drain_runs_a_workflow_inside_the_tests_transaction(conn, app, onboard, greet):
    with conn.transaction(force_rollback=True):
        id = onboard.options(after=[greet.enqueue(conn, "parent")]).enqueue(conn, "Ada")
        assert drain(app, conn) == 2
        assert app.explain(conn, id).reason == "signal"
        app.signal(conn, id, "chosen", "pro")
        assert drain(app, conn) == 2
        assert app.job(conn, id).result == [1, "pro", ["Hello, parent!"]]


def test_drain_records_an_error_and_then_raises_it(conn, app, fail):
    id = fail.enqueue(conn, 7)
    with pytest.raises(pgrondo.Fatal):
        drain(app, conn)
    assert app.job(conn, id).state == "dead"


def test_drain_runs_async_tasks_that_complete_themselves(conn, app, queue):
    @app.task(queue=queue)
    async def settle(ctx):
        await ctx.complete(conn, "inside")
        return "outside"

    id = settle.enqueue(conn)
    drain(app, conn)
    assert app.job(conn, id).result == "inside"
