"""What surrounds one attempt: middleware, the current job, the retry policy and its error."""

import asyncio
import contextvars
import functools
import itertools
import threading
import uuid
from decimal import Decimal

import pgrondo
import pytest
from kit.waiting import wait_until

tenant = contextvars.ContextVar("tenant", default=None)


def layer(sort, name, seen):
    def sync(ctx, call_next):
        tenant.set(name)
        try:
            return [name, call_next()]
        except Exception as error:
            seen.append((name, type(error)))
            raise
        finally:
            seen.append((name, ctx.stop_reason))

    async def awaiting(ctx, call_next):
        tenant.set(name)
        try:
            return [name, await call_next()]
        except Exception as error:
            seen.append((name, type(error)))
            raise
        finally:
            seen.append((name, ctx.stop_reason))

    return sync if sort == "sync" else awaiting


@pytest.mark.parametrize(("outer", "inner"), list(itertools.product(["sync", "async"], repeat=2)))
def test_middleware_of_either_sort_surrounds_tasks_of_either_sort(app, jobs, outer, inner):
    seen, running = [], threading.Event()
    app.middleware(layer(outer, "outer", seen))
    app.middleware(layer(inner, "inner", seen))

    def begin(ctx, does):
        assert pgrondo.current_job() is ctx
        running.set()
        if does == "fail":
            raise KeyError

    @app.task
    def sync(ctx, does):
        begin(ctx, does)
        while does == "spin":
            threading.Event().wait(0.002)
        ctx.wait_for_signal("go")
        return tenant.get()

    @app.task
    async def awaiting(ctx, does):
        begin(ctx, does)
        if does == "spin":
            await asyncio.Event().wait()
        await asyncio.gather(ctx.wait_for_signal("go"))
        return tenant.get()

    for task in (sync, awaiting):
        jobs.reaches(id := jobs.run(task, {"does": "wait"}), "blocked")
        jobs.signal(id, "go")
        assert jobs.result(id) == ["outer", ["inner", "inner"]]
        assert seen == [("inner", None), ("outer", None)] * 2
        seen.clear()

        assert "KeyError" in jobs.error(jobs.run(task, {"does": "fail"}))
        assert seen == [(name, what) for name in ("inner", "outer") for what in (KeyError, None)]
        seen.clear(), running.clear()

        id = jobs.run(task, {"does": "spin"})
        wait_until("it runs", running.is_set)
        app.cancel(jobs.conn, id)
        jobs.reaches(id, "cancelled")
        assert seen == [("inner", "cancel"), ("outer", "cancel")]
        seen.clear()
    assert pgrondo.current_job() is None


def test_middleware_of_the_wrong_shape_is_refused(app):
    with pytest.raises(TypeError, match="two arguments"):
        app.middleware(lambda ctx: None)
    with pytest.raises(TypeError, match="does not yield"):
        app.middleware(lambda ctx, call_next: (yield))


def test_each_async_job_has_its_own_task_and_variables(app, jobs):
    tasks = []

    @app.task
    async def remember():
        tasks.append(asyncio.current_task())
        before = tenant.get()
        tenant.set("left behind")
        return [before, pgrondo.current_job().id]

    ids = [jobs.add(remember) for _ in range(50)]
    jobs.start()
    assert [jobs.result(id) for id in ids] == [[None, id] for id in ids]
    assert len(set(tasks)) == 50


def test_the_retry_policy_chooses_errors_and_delays(jobs):
    delays = []
    defaults = {
        "retry_on": ConnectionError,
        "retry_delay": lambda *asked: delays.append(asked) or 0,
    }
    jobs.app = app = pgrondo.App(schema=jobs.app.schema, defaults=defaults)
    errors = {
        "listed": ConnectionResetError(),
        "grouped": ExceptionGroup("both", [KeyError(), ConnectionError()]),
        "asked": pgrondo.Retry("busy", delay=0),
        "outage": pgrondo.CallFailed("the database is away", "unavailable"),
        "other": KeyError(),
    }

    @app.task
    def fail(how):
        raise errors[how]

    @app.task(retry_on=lambda error: 1 / 0)
    def broken_policy():
        raise KeyError("the first cause")

    for how in errors:
        jobs.error(id := jobs.run(fail, {"how": how}, max_attempts=2, backoff="1h"))
        assert len(jobs.outcomes(id)) == (1 if how == "other" else 2), how
    assert delays[:2] == [(1, errors["listed"]), (2, errors["listed"])]
    error = jobs.error(jobs.run(broken_policy))
    assert "the first cause" in error and "ZeroDivisionError" in error


@pytest.mark.parametrize("delay", ["Wed, 21 Oct 2026 07:28:00 GMT", -1, "6000w"])
def test_a_delay_that_is_no_duration_keeps_the_tasks_error(app, jobs, delay):
    def fail(error):
        raise error

    app.task("retry")(lambda: fail(pgrondo.Retry("busy", delay=delay)))
    app.task("snooze")(lambda: fail(pgrondo.Snooze(delay)))
    app.task("policy", retry_delay=lambda *_: delay)(lambda: fail(KeyError("card")))
    for kind, own in [("retry", "Retry: busy"), ("snooze", "Snooze: "), ("policy", "KeyError")]:
        error = jobs.error(jobs.run(kind))
        assert own in error and f"{delay!r} is not a duration" in error


def test_a_result_that_cannot_be_stored_does_not_repeat_the_work(app, jobs):
    ran = []

    def work():
        ran.append(1)
        return uuid.uuid4()

    app.task("large")(lambda: "é" * (16 << 20))
    app.task("overflow")(lambda: Decimal("1e200000"))
    app.task("result")(work)
    app.task("step")(lambda ctx: ctx.step("work", work))
    for kind in ("result", "step"):
        assert "JSON has no UUID" in jobs.error(jobs.run(kind, max_attempts=5))
    assert ran == [1, 1]

    for kind, cause in [("large", "over 32 MiB"), ("overflow", "overflows")]:
        id = jobs.run(kind, max_attempts=2)
        assert cause in jobs.error(id) and len(jobs.outcomes(id)) == 1, kind


def test_a_stored_error_holds_no_secret(app, jobs):
    secret = uuid.uuid4().hex

    @app.task
    def call_out():
        cause = ConnectionError(f"https://ada:{secret}@example.com/x refused Bearer {secret}")
        error = RuntimeError(f"the call failed: smtp://a@b.example:{secret}@c/?password={secret}")
        error.request = cause.request = {"headers": {"x-api-key": secret}}
        raise ExceptionGroup("calls", [error]) from cause

    error = jobs.error(jobs.run(call_out))
    assert "https://ada:***@example.com/x refused Bearer ***" in error
    assert "the call failed" in error and secret not in error


def test_a_sync_wrapper_may_run_its_async_function_or_hand_it_on(app, jobs):
    async def flow(ctx, price: Decimal):
        await ctx.sleep("nap", 0.01)
        return await ctx.step("price", repr, price)

    app.task("runs")(functools.wraps(flow)(lambda *a, **k: asyncio.run(flow(*a, **k))))
    app.task("hands on")(functools.wraps(flow)(lambda *a, **k: flow(*a, **k)))
    for kind in ("runs", "hands on"):
        assert jobs.result(jobs.run(kind, {"price": Decimal("19.90")})) == "Decimal('19.90')"
