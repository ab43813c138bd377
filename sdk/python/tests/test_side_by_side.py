"""Steps and waits that are under way together: no step runs twice, and no job hangs."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pgrondo
import pytest
from kit.waiting import wait_until
from pgrondo import _flow, _siblings


async def by_gather(*branches):
    return await asyncio.gather(*branches)


async def by_group(*branches):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(branch) for branch in branches]
    return [task.result() for task in tasks]


async def by_group_and_its_body(first, second):
    async with asyncio.TaskGroup() as group:
        task = group.create_task(first)
        result = await second
    return [task.result(), result]


async def by_body_and_its_group(first, second):
    return (await by_group_and_its_body(second, first))[::-1]


async def by_nested_groups(first, second):
    (results,), result = await by_group(by_group(by_gather(first)), second)
    return [*results, result]


async def first_of(**branches):
    tasks = {asyncio.ensure_future(branch): name for name, branch in branches.items()}
    done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in pending:
        task.cancel()
    return sorted(tasks[task] for task in done)


@pytest.mark.parametrize(
    "together",
    [by_gather, by_group, by_group_and_its_body, by_body_and_its_group, by_nested_groups],
)
def test_a_step_runs_once_beside_a_sleep_a_wait_a_child_a_snooze_or_a_failure(app, jobs, together):
    began, runs = [], []

    @app.task(queue=jobs.queue)
    async def child():
        return "child"

    @app.task
    async def flow(ctx, sibling):
        runs.append(sibling)
        working, disturbed = asyncio.Event(), asyncio.Event()

        async def work():
            began.append(sibling)
            working.set()
            await disturbed.wait()
            # Only widens the window in which a run that wrongly ends would abandon this.
            await asyncio.sleep(0.03)
            return "done"

        async def other():
            if runs.count(sibling) == 1:
                await working.wait()
                disturbed.set()
                if sibling in ("failure", "snooze"):
                    raise ValueError() if sibling == "failure" else pgrondo.Snooze(0)
            if sibling == "sleep":
                await ctx.sleep("nap", 0.1)
            elif sibling == "wait":
                await ctx.wait_for_signal("go")
            elif sibling == "child":
                await ctx.call("child", child.job())
            return sibling

        return await together(ctx.step("work", work), other())

    siblings = ["sleep", "wait", "child", "snooze", "failure"]
    ids = {name: jobs.run(flow, {"sibling": name}, max_attempts=2) for name in siblings}
    jobs.reaches(ids["wait"], "blocked")
    jobs.signal(ids["wait"], "go")
    for name, id in ids.items():
        assert jobs.result(id) == ["done", name]
        assert ("failed" in jobs.outcomes(id)) == (name == "failure")
    assert sorted(began) == sorted(siblings)


def test_either_of_two_signals_wakes_a_wait_for_the_first(app, jobs):
    @app.task
    async def flow(ctx):
        return await first_of(yes=ctx.wait_for_signal("yes"), no=ctx.wait_for_signal("no"))

    for name in ("yes", "no"):
        jobs.reaches(id := jobs.run(flow), "blocked")
        jobs.signal(id, name)
        assert jobs.result(id) == [name]


def test_a_race_keeps_its_winner_and_its_loser_does_not_run_again(app, jobs):
    began, winners = [], []

    @app.task
    async def flow(ctx):
        async def endless():
            began.append(1)
            await asyncio.Event().wait()

        racers = {name: ctx.wait_for_signal(name) for name in ("late", "early")}
        winners.append(await first_of(step=ctx.step("endless", endless), **racers))
        await ctx.wait_for_signal("end")

    jobs.signal(id := jobs.add(flow), "early")
    jobs.start()
    jobs.reaches(id, "blocked")
    jobs.signal(id, "late")
    jobs.signal(id, "end")
    jobs.result(id)
    assert winners == [["early"], ["early"]]
    assert began == [1]


def test_a_timeout_cancels_a_step_at_once_and_the_next_attempt_tries_it_again(app, jobs):
    @app.task
    async def flow(ctx):
        async def work():
            if ctx.attempt == 1:
                limit.reschedule(0)
                await asyncio.Event().wait()
            return ctx.attempt

        async with asyncio.timeout(None) as limit:
            return await by_group(ctx.step("work", work))

    assert jobs.result(jobs.run(flow, max_attempts=2)) == [2]


def test_a_step_keeps_its_asyncio_task_and_its_own_timeouts_and_groups(app, jobs):
    async def fail():
        raise ValueError

    @app.task
    async def flow(ctx):
        async def work():
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(0):
                    await asyncio.Event().wait()
            with pytest.raises(ExceptionGroup):
                await by_group_and_its_body(fail(), asyncio.Event().wait())
            await ctx.wait_for_signal("go")
            return asyncio.current_task() is outside

        outside = asyncio.current_task()
        return await ctx.step("work", work)

    jobs.reaches(id := jobs.run(flow), "blocked")
    jobs.signal(id, "go")
    assert jobs.result(id) is True


@pytest.mark.parametrize("together", [by_gather, by_group])
def test_a_step_that_outlives_a_failure_ends_with_a_cancel_or_at_the_limit(
    app, jobs, together, monkeypatch
):
    failed, ended = threading.Event(), []

    @app.task
    async def flow(ctx):
        working = asyncio.Event()

        async def endless():
            working.set()
            try:
                await asyncio.Event().wait()
            finally:
                ended.append(ctx.stop_reason)

        async def fail():
            await working.wait()
            asyncio.get_running_loop().call_later(0.01, failed.set)
            raise ValueError("the sibling")

        await together(ctx.step("endless", endless), fail())

    id = jobs.run(flow)
    wait_until("the sibling fails", failed.is_set)
    app.cancel(jobs.conn, id)
    jobs.reaches(id, "cancelled")
    for module in (_flow, _siblings):
        monkeypatch.setattr(module, "LINGER", 0)
    assert "the sibling" in jobs.error(jobs.run(flow))
    assert ended == ["cancel", None]


def test_a_step_on_another_thread_ends_before_the_job_sleeps(app, jobs):
    began = []

    @app.task
    def flow(ctx):
        working, unwound = threading.Event(), threading.Event()

        def work():
            began.append(1)
            working.set()
            unwound.wait()
            threading.Event().wait(0.05)
            return "done"

        step = ThreadPoolExecutor(1).submit(ctx.step, "work", work)
        step.add_done_callback(lambda _: working.set())
        working.wait()
        try:
            ctx.sleep("nap", 0.01)
        finally:
            unwound.set()
        return step.result()

    assert jobs.result(jobs.run(flow)) == "done"
    assert began == [1]


def test_a_name_used_twice_warns_side_by_side_and_is_refused_in_turn(app, jobs, caplog):
    @app.task
    async def side_by_side(ctx):
        results = await by_gather(*(ctx.step("same", asyncio.sleep, 0, n) for n in (1, 2)))
        await ctx.wait_for_signal("go")
        return len(set(results))

    @app.task
    def in_turn(ctx):
        return [ctx.step("same", int, n) for n in (1, 2)]

    jobs.reaches(id := jobs.run(side_by_side), "blocked")
    assert "two steps of one run are named 'same'" in caplog.text
    jobs.signal(id, "go")
    assert jobs.result(id) == 1
    assert "already passed a step named 'same'" in jobs.error(jobs.run(in_turn))
