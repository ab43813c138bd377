from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import Enum
from uuid import uuid4

import psycopg
import pytest
from pgrondo import NewJob
from pgrondo.testing import drain, enqueued


def test_options_reach_the_job(conn, app, greet, queue):
    when = datetime(2099, 1, 2, 3, 4, 5, tzinfo=UTC)
    base = greet.options(delay="1m", priority=1, meta={"a": 1}, timeout=timedelta(seconds=90))
    chosen = base.options(run_at=when, max_attempts=4, key="acme", key_limit=2, meta={"b": 2})
    job = app.job(conn, chosen.enqueue(conn, "Ada", punctuation="?"))
    assert (job.queue, job.args) == (queue, {"name": "Ada", "punctuation": "?"})
    assert (job.state, job.run_at, job.priority, job.max_attempts) == ("scheduled", when, 1, 4)
    assert (job.key, job.meta, job.options["timeout"]) == ("acme", {"a": 1, "b": 2}, 90)
    assert app.job(conn, greet.enqueue(conn, "Bo")).priority == 3


def test_a_misspelt_option_gets_a_suggestion(conn, greet):
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="max_attempts"):
        greet.options(max_atempts=3).enqueue(conn, name="Ada")


def test_a_time_without_a_zone_is_refused(conn, greet):
    with pytest.raises(ValueError, match="no time zone"):
        greet.options(run_at=datetime(2099, 1, 1)).enqueue(conn, name="Ada")


def test_args_that_the_task_cannot_take_are_refused_at_the_enqueue(conn, greet):
    with pytest.raises(TypeError, match=r"task greet.*name"):
        greet.enqueue(conn, nmae="Ada")
    with pytest.raises(TypeError, match=r"task greet.*name"):
        greet.enqueue_many(conn, [{"name": "Ada"}, {}])


def test_a_duplicate_is_flagged_replaced_and_cancelled_by_its_key(conn, app, greet, queue):
    once = greet.options(unique_key="ada", delay="1h")
    first, second = (
        once.enqueue(conn, "Ada"),
        once.options(on_duplicate="replace").enqueue(conn, "Bo"),
    )
    assert (second, first.duplicate, second.duplicate) == (first, False, True)
    assert app.job(conn, first).args == {"name": "Bo"}
    assert [id.duplicate for id in once.enqueue_many(conn, [{"name": "Cy"}])] == [True]
    assert app.cancel_unique(conn, "greet", "ada", queue)
    assert app.job(conn, first).state == "cancelled"


def test_bulk_enqueues_return_ids_in_order(conn, app, greet, queue):
    ids = greet.enqueue_many(conn, ({"name": n} for n in range(1200)))
    ids += app.enqueue_jobs(
        conn, [greet.job(1200), NewJob("other", {"name": 1201}, {"queue": queue})]
    )
    found = {job.id: job.args["name"] for job in enqueued(app, conn, queue=queue)}
    assert [found[id] for id in ids] == list(range(1202))
    assert greet.enqueue_many(conn, []) == app.enqueue_jobs(conn, []) == []


def test_values_come_back_unchanged(conn, app, greet):
    value = [2**80, Decimal("0.10000000000000000000001"), 0.1, 1e-7, "\\u0000", None, {"": []}]
    back = app.job(conn, greet.enqueue(conn, value)).args["name"]
    assert back == value and list(map(type, back)) == list(map(type, value))


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (float("inf"), "NaN or Infinity"),
        (Decimal("NaN"), "NaN"),
        ("\\\0", "NUL"),
        ("\udc80", "surrogate"),
        (b"bytes", "JSON has no bytes"),
    ],
)
def test_a_value_that_json_cannot_hold_leaves_the_transaction_usable(
    conn, app, greet, value, cause
):
    with conn.transaction():
        with pytest.raises(
            (TypeError, ValueError), match=f"cannot store the args of greet.*{cause}"
        ):
            greet.enqueue(conn, value)
        id = greet.enqueue(conn, "Ada")
    assert app.job(conn, id).state == "ready"


def test_a_job_enqueued_without_a_bell_runs_after_a_wake(conn, app, greet, queue):
    greet.options(notify=False).enqueue(conn, "Ada")
    app.wake(conn, queue)
    assert drain(app, conn) == 1


def test_two_tasks_cannot_share_a_kind(app, greet):
    with pytest.raises(ValueError, match="already a task named 'greet'"):
        app.task("greet")(lambda: None)


def test_an_enum_names_its_value_in_every_call(conn, app, queue):
    names = Enum("Names", {"QUEUE": queue, "KIND": "send"}, type=str)
    send = app.task(names.KIND, queue=names.QUEUE)(lambda: None)
    ids = [
        send.enqueue(conn),
        *send.enqueue_many(conn, [{}]),
        *app.enqueue_jobs(conn, [send.job()]),
    ]
    assert {(job.kind, job.queue) for job in (app.job(conn, id) for id in ids)} == {("send", queue)}
    assert app.pause(conn, names.QUEUE) and app.resume(conn, queue)
    assert drain(app, conn) == 3


def test_an_object_that_prints_as_code_is_not_taken_for_a_name(conn, app, greet):
    with pytest.raises(TypeError, match="not a Task; give its kind"):
        app.enqueue(conn, greet, {"name": "Ada"})
    with pytest.raises(TypeError, match="a text or a number, not a list"):
        app.pause(conn, ["mail"])
    with pytest.raises(TypeError, match="wait_all takes a list of ids"):
        app.wait_all(conn, "12", timeout=0)


def test_a_task_and_a_uuid_find_a_unique_job(conn, app, greet, queue):
    order = uuid4()
    id = greet.options(key=order, unique_key=order).enqueue(conn, "Ada")
    assert [(job.id, job.key) for job in enqueued(app, conn, key=order)] == [(id, str(order))]
    assert app.signal_unique(conn, greet, order, "paid")
    assert not app.cancel_unique(conn, greet, order, "default")
    assert app.cancel_unique(conn, greet, order)
