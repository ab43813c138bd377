import asyncio

import pgrondo
import psycopg
import pytest
from kit.database import migrated_database
from pgrondo import NewJob
from pgrondo._emptying import KEPT
from pgrondo.testing import AsyncRecorder, FakeJob, Recorder, adrain, drain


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


def test_a_task_that_breaks_the_tests_transaction_is_shown_as_the_cause(conn, app, queue):
    @app.task(queue=queue)
    def divide():
        conn.execute("SELECT 1 / 0")

    with pytest.raises(psycopg.errors.InFailedSqlTransaction) as raised, conn.transaction():
        divide.enqueue(conn)
        drain(app, conn)
    assert isinstance(raised.value.__cause__, psycopg.errors.DivisionByZero)


def test_drain_runs_async_tasks_that_complete_themselves(conn, app, queue):
    @app.task(queue=queue)
    async def settle(ctx):
        await ctx.complete(conn, "inside")
        return "outside"

    id = settle.enqueue(conn)
    drain(app, conn)
    assert app.job(conn, id).result == "inside"


@pytest.fixture
def review(app, greet, fail, queue):
    @app.task(queue=queue)
    async def double(n):
        return 2 * n

    @app.task(queue=queue)
    async def review(ctx, name):
        ctx.emit(await ctx.call("hello", greet.job(name)))
        two, failed = await ctx.gather("both", [double.job(1), fail.job(7)], return_exceptions=True)
        ctx.log("asking")
        first = await ctx.wait_for_any(["approve", "reject"])
        return [
            two,
            "order 7 is missing" in str(failed),
            first,
            await ctx.wait_for_signal("approve"),
        ]

    return review


REVIEWED = [2, True, ["reject", "no"], "yes"]


def test_drain_runs_children_several_signals_and_feeds(conn, app, review):
    id = review.enqueue(conn, "Ada")
    drain(app, conn, raise_errors=False, skip_delays=True)
    assert [(job.name, job.state) for job in app.called_jobs(conn, id)] == [
        ("hello", "completed"),
        ("both", "completed"),
        ("both", "dead"),
    ]
    app.signal(conn, id, "reject", "no")
    app.signal(conn, id, "approve", "yes")
    drain(app, conn)
    assert app.job(conn, id).result == REVIEWED
    assert [(entry.type, entry.value) for entry in app.watch(conn, id)][-2:] == [
        ("emit", "Hello, Ada!"),
        ("log", {"level": "info", "message": "asking"}),
    ]


def test_a_fake_job_runs_children_several_signals_and_feeds(review, greet):
    job = FakeJob(signals={"reject": ["no"], "approve": ["yes"]})
    assert asyncio.run(job.run(review, "Ada")) == [2, True, ("reject", "no"), "yes"]
    assert (job.emitted, job.logs) == (["Hello, Ada!"], [("info", "asking")])
    assert job.called["hello"] == [greet.job("Ada")]


def test_a_fake_job_can_stand_in_for_its_children(app, greet):
    @app.task
    def parent(ctx):
        return ctx.gather("all", [greet.job("Ada"), NewJob("far")])

    assert FakeJob(results={"far": 1}).run(parent) == ["Hello, Ada!", 1]
    with pytest.raises(pgrondo.ChildFailed, match="refused"):
        FakeJob(results={"far": 1, "greet": OSError("refused")}).run(parent)
    with pytest.raises(LookupError, match="no task far: give FakeJob its results"):
        FakeJob().run(parent)


@pytest.fixture
def index(app, queue):
    @app.task(queue=queue, chunk=3, max_attempts=1)
    def index(jobs):
        for job in jobs:
            if job.args["n"] == 1:
                job.fail(KeyError("one"))
            else:
                job.succeed(len(jobs))

    return index


def test_drain_fills_chunks_and_keeps_each_jobs_outcome(conn, app, index):
    ids = index.enqueue_many(conn, [{"n": n} for n in range(5)])
    with pytest.raises(KeyError, match="one"):
        drain(app, conn)
    assert drain(app, conn) == 2
    jobs = [app.job(conn, id) for id in ids]
    assert [job.result or job.state for job in jobs] == [3, "dead", 3, 2, 2]


def test_a_fake_job_runs_a_chunk(index):
    done, failed = FakeJob().run_chunk(index, [{"n": 0}, {"n": 1}])
    assert (done, type(failed)) == (2, KeyError)


def test_drain_can_skip_sleeps_delays_and_back_offs_but_no_signals_timeout(conn, app, queue):
    seen = []

    @app.task(queue=queue, backoff="1h")
    def remind(ctx, name):
        ctx.sleep("a week", "7d")
        if ctx.attempt == 1:
            raise ConnectionError
        seen.append(name)
        ctx.wait_for_signal("opened", timeout="1d")

    late = remind.options(delay="30d").enqueue(conn, "late")
    remind.enqueue(conn, "asleep")
    assert drain(app, conn) == 1 and seen == []
    drain(app, conn, raise_errors=False, skip_delays=True)
    assert seen == ["asleep", "late"]
    assert app.explain(conn, late).reason == "signal"


def test_skipping_gives_up_on_a_task_that_never_ends(conn, app, queue, monkeypatch):
    @app.task(queue=queue, key="acme")
    def poll():
        raise pgrondo.Snooze("1m", scope="key")

    monkeypatch.setattr("pgrondo.testing._drain._MOST_SKIPS", 3)
    poll.enqueue(conn)
    with pytest.raises(RuntimeError, match="always snoozes"):
        drain(app, conn, skip_delays=True)


def test_adrain_runs_async_tasks_on_the_tests_loop(conn, app, queue):
    @app.task(queue=queue)
    async def where(ctx):
        await ctx.sleep("nap", "1h")
        return id(asyncio.get_running_loop())

    async def main():
        job = where.enqueue(conn)
        await adrain(app, conn, skip_delays=True)
        assert app.job(conn, job).result == id(asyncio.get_running_loop())

    asyncio.run(main())


def test_emptying_keeps_just_the_tables_that_a_new_installation_fills():
    with migrated_database() as url, psycopg.connect(url) as conn:
        tables = conn.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'pgrondo'")
        filled = [t for (t,) in tables if conn.execute(f"TABLE pgrondo.{t} LIMIT 1").rowcount]
    assert sorted(filled) == KEPT


def test_drain_in_an_async_test_points_to_adrain(conn, app, queue):
    @app.task(queue=queue)
    async def nothing(): ...

    async def test():
        drain(app, conn)

    nothing.enqueue(conn)
    with pytest.raises(RuntimeError, match="await adrain"):
        asyncio.run(test())


def test_each_helper_can_name_the_database_of_a_job_and_its_children(app, conn, queue):
    @app.task(queue=queue)
    def child(ctx):
        return ctx.database

    @app.task(queue=queue)
    def parent(ctx):
        return [ctx.database, ctx.call("ask", child.job())]

    assert FakeJob().run(parent) == [None, None]
    assert FakeJob(database="eu").run(parent) == ["eu", "eu"]
    id = parent.enqueue(conn)
    drain(app, conn, queue, database="eu")
    assert app.job(conn, id).result == ["eu", "eu"]


def test_a_fake_job_refuses_a_result_that_a_worker_would(app):
    @app.task
    async def later():
        return {1}

    with pytest.raises(pgrondo.Fatal, match="JSON has no set"):
        FakeJob().run(app.task("now")(lambda: {1}))
    with pytest.raises(pgrondo.Fatal, match="JSON has no set"):
        asyncio.run(FakeJob().run(later))
    with pytest.raises(pgrondo.Fatal, match="JSON has no set"):
        FakeJob().run(app.task("inside")(lambda ctx: ctx.complete(Recorder(), {1})))
    assert FakeJob().run(app.task("pair")(lambda: (1, 2))) == (1, 2)


def test_a_fake_job_has_the_result_that_was_given_to_complete(app):
    @app.task
    def child(ctx):
        ctx.complete(Recorder(), 7)

    @app.task
    async def async_child(ctx):
        await ctx.complete(Recorder(), 8)
        return {"ignored"}

    @app.task
    def parent(ctx):
        return ctx.gather("both", [child.job(), async_child.job()])

    @app.task(chunk=2)
    def index(jobs):
        jobs[0].complete(Recorder(), 9)

    assert FakeJob().run(parent) == [7, 8]
    assert FakeJob().run_chunk(index, [{}, {}]) == [9, None]
