"""Children, signals, chunks, feeds and declarations, as a task uses them."""

import asyncio
import logging
import threading
from decimal import Decimal

import pgrondo
import psycopg
import pytest
from kit.waiting import wait_until


def test_children_run_once_on_one_slot_and_their_failure_is_raised_or_returned(app, jobs):
    ran = []

    @app.task(queue=jobs.queue)
    def half(n):
        ran.append(n)
        if n % 2:
            raise pgrondo.Fatal(f"{n} is odd")
        return n // 2

    @app.task
    def parent(ctx):
        one = ctx.call("one", half.job(8))
        many = ctx.gather("many", (half.job(n) for n in (2, 3, 4)), return_exceptions=True)
        with pytest.raises(pgrondo.ChildFailed, match=r"child half ended dead: .*5 is odd"):
            ctx.call("odd", half.job(5))
        return [one, many[0], many[1].state, many[2], ctx.gather("none", [])]

    @app.task
    async def async_parent(ctx):
        return await asyncio.gather(ctx.call("a", half.job(10)), ctx.gather("b", [half.job(12)]))

    assert jobs.result(jobs.run(parent)) == [4, 1, "dead", 2, []]
    assert jobs.result(jobs.run(async_parent)) == [5, [6]]
    assert sorted(ran) == [2, 3, 4, 5, 8, 10, 12]


def test_a_cancel_reaches_the_children_that_are_not_detached(app, jobs):
    @app.task
    async def parent(ctx):
        nobody = {"queue": f"{jobs.queue}-unserved"}
        await asyncio.gather(
            ctx.call("kept", pgrondo.NewJob("kept", {}, nobody), detach=True),
            ctx.call("ended", pgrondo.NewJob("ended", {}, nobody)),
        )

    jobs.reaches(id := jobs.run(parent), "blocked")
    called = {job.kind: job.id for job in app.called_jobs(jobs.conn, id)}
    app.cancel(jobs.conn, id)
    jobs.reaches(called["ended"], "cancelled")
    assert app.job(jobs.conn, called["kept"]).state == "ready"


def test_a_child_that_could_never_be_made_is_fatal(app, jobs):
    @app.task
    def parent(ctx):
        ctx.call("bad", pgrondo.NewJob("child", {}, {"priority": 99}))

    assert "priority" in jobs.error(id := jobs.run(parent, max_attempts=5))
    assert len(jobs.outcomes(id)) == 1


def test_a_wait_for_any_takes_one_signal_and_leaves_the_other(app, jobs):
    @app.task
    def flow(ctx):
        both = [ctx.wait_for_any(["approve", "reject"]) for _ in range(2)]
        with pytest.raises(pgrondo.SignalTimeout):
            ctx.wait_for_any(["approve", "reject"], timeout=0.01)
        return both

    jobs.reaches(id := jobs.run(flow), "blocked")
    with jobs.conn.transaction():
        jobs.signal(id, "reject", 1)
        jobs.signal(id, "approve", 2)
    assert jobs.result(id) == [["reject", 1], ["approve", 2]]


def test_each_step_has_attempts_of_its_own(app, jobs):
    failed = set()

    def fail_once(n):
        if n not in failed:
            failed.add(n)
            raise ConnectionError

    @app.task(queue=jobs.queue, step_attempts=2, backoff=0.001)
    def flow(ctx):
        for n in range(4):
            ctx.step(f"step {n}", fail_once, n)
        return ctx.attempt

    jobs.start()
    assert jobs.result(flow.enqueue(jobs.conn)) == 5


def test_the_feed_has_what_is_emitted_and_logged_in_order(app, jobs):
    @app.task
    def stream(ctx):
        for n in range(300):
            ctx.emit(n)
        ctx.log("all sent", "warn")
        with jobs.conn.__class__.connect(jobs.url) as conn:
            ctx.complete(conn)

    jobs.result(id := jobs.run(stream))
    *emitted, logged = app.feed(jobs.conn, id)
    assert [entry.value for entry in emitted] == list(range(300))
    assert (logged.type, logged.value) == ("log", {"level": "warn", "message": "all sent"})


@pytest.mark.parametrize("scope", ["key", "queue"])
def test_a_snooze_with_a_scope_holds_its_neighbours(app, jobs, scope):
    @app.task
    def limited():
        raise pgrondo.Snooze("1h", scope=scope)

    app.task("noop")(lambda: None)
    jobs.reaches(jobs.run(limited, key="acme"), "scheduled")
    same, other = jobs.add("noop", key="acme"), jobs.add("noop", key="other")
    if scope == "key":
        jobs.result(other)
    for id in [same] if scope == "key" else [same, other]:
        wait_until("it is held", lambda id=id: "back" in app.explain(jobs.conn, id).reason)


@pytest.mark.parametrize("sort", ["sync", "async"])
def test_each_job_of_a_chunk_has_its_own_outcome(app, jobs, sort):
    seen = []

    def index(chunk):
        seen.append([job.args["n"] for job in chunk])
        for job in chunk:
            if job.args["n"] == 1:
                job.succeed(str(job.args["price"]))
            elif job.args["n"] == 2:
                job.fail(pgrondo.Fatal("a bad row"))
        if 4 in seen[-1]:
            raise ValueError("the whole call")

    async def async_index(chunk):
        index(chunk)

    app.task("index", chunk=3, chunk_wait="1h")(index if sort == "sync" else async_index)
    jobs.start()
    price = Decimal("19.99")
    first = [jobs.add("index", {"n": n, "price": price}) for n in (1, 2, 3)]
    assert [jobs.result(first[0]), jobs.result(first[2])] == ["19.99", None]
    assert "a bad row" in jobs.error(first[1])
    second = [jobs.add("index", {"n": n, "price": price}) for n in (1, 4, 5)]
    assert jobs.result(second[0]) == "19.99"
    assert all("the whole call" in jobs.error(id) for id in second[1:])
    assert seen == [[1, 2, 3], [1, 4, 5]]


def test_a_cancel_marks_one_job_of_a_chunk_and_a_timeout_interrupts_all(app, jobs):
    running = threading.Event()

    @app.task(chunk=2, chunk_wait="1h")
    async def index(chunk):
        running.set()
        while not any(job.stop_reason == "cancel" for job in chunk):
            await asyncio.sleep(0.005)

    kept, cancelled = jobs.run(index), jobs.run(index)
    wait_until("the chunk runs", running.is_set)
    app.cancel(jobs.conn, cancelled)
    jobs.result(kept)
    jobs.reaches(cancelled, "cancelled")
    for id in [jobs.run(index, timeout=0.05) for _ in range(2)]:
        assert "timed out" in jobs.error(id)


def test_a_chunk_does_not_end_while_a_step_of_one_job_is_under_way(app, jobs):
    began = []

    @app.task(chunk=2, chunk_wait="1h")
    async def index(chunk):
        async def work():
            began.append(1)
            await asyncio.sleep(0.2)

        async def fail_once():
            await asyncio.sleep(0)
            assert chunk[0].attempt > 1

        await asyncio.gather(*(job.step("work", work) for job in chunk), fail_once())

    for id in [jobs.run(index, max_attempts=2) for _ in range(2)]:
        jobs.result(id)
    assert began == [1, 1]


def test_a_named_app_owns_what_it_declares(jobs):
    def deploy(name):
        jobs.app = app = pgrondo.App(schema=jobs.app.schema, name=jobs.queue)
        task = app.task("mail", queue=jobs.queue)(lambda **args: args)
        app.schedule(name, "0 3 1 1 *", task.job(), jitter="1m")
        app.subscribe(name, f"{jobs.queue}.*", task)
        return jobs.work()

    def declared():
        both = [*jobs.app.schedules(jobs.conn), *jobs.app.subscriptions(jobs.conn)]
        return [each.name for each in both if each.name.startswith(jobs.queue)]

    for name in (f"{jobs.queue}-old", f"{jobs.queue}-new"):
        with deploy(name):
            wait_until("only it is declared", lambda name=name: declared() == [name, name])
            (id,) = jobs.app.publish(jobs.conn, f"{jobs.queue}.paid", {"order": 7})
            assert jobs.result(id) == {"order": 7}


def test_a_log_entry_is_kept_whatever_its_level_is_called(app, jobs):
    @app.task
    def talk(ctx):
        for level in ("warning", "CRITICAL", logging.DEBUG, "notice"):
            ctx.log(KeyError(7), level)

    jobs.result(id := jobs.run(talk))
    expected = [{"level": level, "message": "7"} for level in ("warn", "error", "debug", "info")]
    assert [entry.value for entry in app.feed(jobs.conn, id)] == expected


def test_a_cause_is_the_line_that_names_the_exception(app, jobs):
    @app.task(queue=jobs.queue, max_attempts=1)
    def query():
        raise OSError("no such table\n(Background on this error at: the manual)")

    @app.task
    def parent(ctx):
        ctx.call("query", query.job())

    @app.task
    async def grouped():
        async def fetch():
            raise KeyError("page")

        async with asyncio.TaskGroup() as group:
            group.create_task(fetch())

    for task in (parent, grouped):
        jobs.error(jobs.run(task))
    assert {each.kind: each.cause for each in app.dead_causes(jobs.conn, queue=jobs.queue)} == {
        "query": "OSError: no such table",
        "parent": "pgrondo.errors.ChildFailed: "
        "child query ended dead: OSError: no such table (job #)",
        "grouped": "ExceptionGroup of KeyError: 'page'",
    }


def test_a_step_that_is_written_wrongly_says_how_to_write_it(app, jobs):
    async def fetch(): ...

    @app.task
    def wrong(ctx, how):
        ctx.step(*{"called": ("a", len("")), "unnamed": (len, ""), "async": ("a", fetch)}[how])

    @app.task
    async def hasty():
        return asyncio.get_running_loop().create_future()

    for how in ("called", "unnamed"):
        assert "a function that is not yet called" in jobs.error(jobs.run(wrong, {"how": how}))
    assert "must be an `async def`" in jobs.error(jobs.run(wrong, {"how": "async"}))
    assert "an await is missing" in jobs.error(jobs.run(hasty))


@pytest.mark.parametrize("padding", [0, 1 << 20], ids=["steps sent", "steps asked for"])
def test_a_signal_that_a_stored_step_took_is_not_given_out_again(app, jobs, padding):
    @app.task
    def votes(ctx):
        def both():
            return [ctx.step("inner", ctx.wait_for_signal, "vote"), ctx.wait_for_any(["a", "b"])]

        ctx.step("padding", lambda: "x" * padding)
        first = ctx.step("outer", both)
        ctx.sleep("pause", "50ms")
        return [*first, ctx.wait_for_signal("vote"), ctx.wait_for_any(["a", "b"])]

    @app.task
    async def async_votes(ctx):
        await ctx.step("padding", lambda: "x" * padding)
        first = await ctx.step("long " * 60, ctx.wait_for_signal, "vote")
        await ctx.sleep("pause", "50ms")
        return [first, await ctx.wait_for_signal("vote")]

    ids = [jobs.add(task) for task in (votes, async_votes)]
    for id in ids:
        for name, payload in [("vote", 1), ("vote", 2), ("a", 3), ("b", 4)]:
            jobs.signal(id, name, payload)
    jobs.start()
    assert list(map(jobs.result, ids)) == [[1, ["a", 3], 2, ["b", 4]], [1, 2]]


def test_a_step_between_complete_and_its_commit_fails_and_does_not_hang(app, jobs):
    @app.task
    def late(ctx):
        with psycopg.connect(jobs.url) as conn:
            ctx.complete(conn)
            ctx.step("after", int)

    assert "that completes the job is still open" in jobs.error(jobs.run(late))


def test_a_job_that_completed_itself_stays_so_when_its_chunk_fails(app, jobs):
    @app.task(chunk=2, chunk_wait="1h")
    def index(chunk):
        with psycopg.connect(jobs.url) as conn:
            chunk[0].complete(conn, 7)
        raise KeyError("the second")

    first, second = jobs.add(index), jobs.add(index)
    jobs.start()
    assert "the second" in jobs.error(second)
    assert jobs.result(first) == 7 and "failed" not in jobs.outcomes(first)
