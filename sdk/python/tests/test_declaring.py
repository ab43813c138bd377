"""An app's name, defaults and hooks, and the refusal of options that do not exist."""

from datetime import timedelta
from zoneinfo import ZoneInfo

import pgrondo
import pytest
from conftest import SCHEMA
from pgrondo import NewJob
from pgrondo.testing import Recorder, drain, enqueued


def test_an_apps_defaults_lie_under_a_tasks_and_those_under_the_calls(conn, queue):
    defaults = {"queue": queue, "max_attempts": 5, "priority": 2, "retry_on": ConnectionError}
    app = pgrondo.App(schema=SCHEMA, defaults=defaults)

    @app.task(priority=1)
    def charge():
        raise KeyError("card")

    ids = [
        charge.enqueue(conn),
        charge.options(max_attempts=None).enqueue(conn),
        app.enqueue(conn, "elsewhere", delay="1h"),
    ]
    jobs = [app.job(conn, id) for id in ids]
    assert [(job.max_attempts, job.priority) for job in jobs] == [(5, 1), (20, 1), (5, 2)]
    drain(app, conn, raise_errors=False)
    assert [job.state for job in enqueued(app, conn, queue=queue)] == ["dead", "dead", "scheduled"]


@pytest.mark.parametrize(
    ("option", "hint"),
    [
        ("max_atempts", "did you mean max_attempts"),
        ("max_retries", "Celery's name; use max_attempts"),
        ("bind", "first parameter ctx"),
        ("expires", "a time and not a number of seconds"),
        ("traceparent", "it goes in meta"),
        ("zzz", "they are after, backoff"),
    ],
)
def test_an_unknown_option_fails_at_the_import(app, option, hint):
    with pytest.raises(TypeError, match=f"task send has no option {option}: .*{hint}"):
        app.task("send", **{option: 1})(lambda: None)
    with pytest.raises(TypeError, match=f"defaults has no option {option}: .*{hint}"):
        pgrondo.App(defaults={option: 1})


def test_celerys_habits_get_a_hint_at_the_enqueue(app, greet):
    with pytest.raises(TypeError, match="countdown: that is Celery's name; use delay"):
        greet.options(countdown=5)
    with pytest.raises(TypeError, match="traceparent: it goes in meta"):
        app.enqueue(Recorder(), "greet", traceparent="00-")
    with pytest.raises(TypeError, match=r"retry_on: .* belongs in @app\.task"):
        greet.options(retry_on=KeyError)
    with pytest.raises(AttributeError, match=r"Celery's name; use enqueue\(conn"):
        greet.delay("Ada")
    with pytest.raises(TypeError, match=r"an option goes in options\(delay="):
        greet.enqueue(Recorder(), "Ada", delay=5)


def test_a_schedule_that_no_worker_could_declare_fails_at_the_import(app, greet):
    with pytest.raises(TypeError, match=r"make one with task\.job"):
        app.schedule("greeting", "@daily", greet)
    with pytest.raises(TypeError, match="@every 5m"):
        app.schedule("greeting", timedelta(minutes=5), greet.job("Ada"))
    with pytest.raises(TypeError, match="the schedule greeting: JSON has no bytes"):
        app.schedule("greeting", "@daily", greet.job(b"Ada"))


def test_a_schedules_zone_may_be_an_object(conn, app, greet, queue):
    app.set_schedule(conn, queue, "@yearly", greet.job("Ada"), timezone=ZoneInfo("Asia/Tokyo"))
    assert [each.timezone for each in app.schedules(conn) if each.name == queue] == ["Asia/Tokyo"]
    app.remove_schedule(conn, queue)


def test_a_bad_name_is_refused():
    with pytest.raises(ValueError, match="1 to 1,000 bytes"):
        pgrondo.App(name="")


def test_hooks_add_to_the_meta_of_every_job_however_it_is_enqueued(conn, app, greet, queue):
    @app.on_enqueue
    def tag(job):
        job.meta["for"] = f"{job.kind} {job.args.get('name')} {job.queue == queue}"

    app.on_enqueue(lambda job: {"request": 7})

    @app.task(queue=queue, meta={"own": 1})
    def parent(ctx):
        ctx.enqueue(greet.job("child"))

    parent.enqueue(conn)
    greet.enqueue_many(conn, [{"name": "a"}, {"name": "b"}])
    app.enqueue_jobs(conn, [greet.job("c")])
    app.enqueue(conn, "greet", {"name": "d"}, queue=queue)
    app.close_batch(conn, app.create_batch(conn, on_end=greet.job("e")))
    drain(app, conn)
    first, *others = [job.meta for job in enqueued(app, conn, queue=queue)]
    assert first == {"own": 1, "for": "parent None True", "request": 7}
    assert [meta["for"] for meta in others] == [f"greet {n} True" for n in [*"abcde", "child"]]
    assert parent.job().options["meta"] == {"own": 1}


def test_an_async_hook_is_refused(app):
    async def hook(job): ...

    with pytest.raises(TypeError, match="cannot be async"):
        app.on_enqueue(hook)


def test_enqueue_many_takes_jobs_that_a_type_checker_can_check(greet, fail, queue):
    db = Recorder()
    moved = greet.options(queue="other")
    moved.enqueue_many(db, [greet.job("a"), greet.options(priority=1).job("b"), {"name": "c"}])
    assert db.jobs == [moved.job("a"), moved.options(priority=1).job("b"), moved.job("c")]
    with pytest.raises(TypeError, match=r"a job of fail needs app\.enqueue_jobs"):
        greet.enqueue_many(db, [fail.job(1)])


def test_set_schedule_says_whether_it_changed_anything(conn, app, queue):
    saves = [app.set_schedule(conn, queue, spec, NewJob("a")) for spec in ["@daily"] * 2]
    assert saves == [True, False] and app.remove_schedule(conn, queue)


def test_a_job_is_signalled_and_found_by_its_unique_key(conn, app, queue):
    @app.task(queue=queue)
    def order(ctx):
        return ctx.wait_for_signal("paid")

    id = order.options(unique_key="order-7").enqueue(conn)
    order.options(unique_key="order-8").enqueue(conn)
    assert [job.id for job in enqueued(app, conn, queue=queue, unique_key="order-7")] == [id]
    assert app.signal_unique(conn, "order", "order-7", "paid", {"cents": 5}, queue)
    assert not app.signal_unique(conn, "order", "order-9", "paid", queue=queue)
    drain(app, conn)
    assert app.job(conn, id).result == {"cents": 5}


def test_max_attempts_and_step_attempts_replace_each_other_from_a_nearer_level(conn, queue):
    app = pgrondo.App(schema=SCHEMA, defaults={"queue": queue, "step_attempts": 5})
    once = app.task("once", max_attempts=1)(lambda: 1 / 0)
    both = app.task("both", max_attempts=2, step_attempts=3)(lambda: None)
    id = once.enqueue(conn)
    drain(app, conn, raise_errors=False, skip_delays=True)
    assert len(app.attempts(conn, id)) == 1

    for task, options, sent in [
        (once, {"step_attempts": 4}, {"step_attempts": 4}),
        (both, {}, {"max_attempts": 2, "step_attempts": 3}),
        (both, {"max_attempts": 2}, {"max_attempts": 2}),
        (both, {"max_attempts": 9, "step_attempts": 3}, {"max_attempts": 9, "step_attempts": 3}),
    ]:
        db = Recorder()
        task.options(**options).enqueue(db)
        task.enqueue_many(db, [task.options(**options).job()])
        assert [job.options for job in db.jobs] == [{"queue": queue, **sent}] * 2
