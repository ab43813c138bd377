"""Topics, `on_dead`, rates for each key and back-offs, as Python spells them."""

from datetime import UTC, datetime, timedelta
from uuid import UUID

import pgrondo
import psycopg
import pytest
from conftest import SCHEMA
from pgrondo.testing import Recorder, drain, enqueued, save_subscriptions


def test_each_subscriber_gets_a_typed_job_in_the_publishers_transaction(conn, queue):
    app, got = pgrondo.App(schema=SCHEMA, typed=True, defaults={"queue": queue}), []
    app.on_enqueue(lambda job: {"by": job.kind})

    @app.task(priority=1)
    def bill(ctx, order: UUID):
        got.append((order, ctx.meta))

    app.subscribe(f"{queue}-bill", f"{queue}.*", bill)
    save_subscriptions(app, conn)
    assert app.set_subscription(conn, f"{queue}-far", f"{queue}.#", "far", delay="1h")
    with conn.transaction(force_rollback=True):
        app.publish(conn, f"{queue}.paid", {"order": UUID(int=1)})
    ids = app.publish(conn, f"{queue}.paid", {"order": UUID(int=2)}, max_attempts=3)
    jobs = enqueued(app, conn, queue=queue)
    assert [(job.id, job.kind, job.priority, job.max_attempts) for job in jobs] == [
        (ids[0], "bill", 1, 3),
        (ids[1], "far", 3, 3),
    ]
    drain(app, conn)
    assert got == [(UUID(int=2), {"topic": f"{queue}.paid", "by": f"{queue}.paid"})]
    assert app.remove_subscription(conn, f"{queue}-far")
    assert [each.kind for each in app.subscriptions(conn) if each.queue == queue] == ["bill"]


def test_a_bad_subscription_is_refused(conn, app, greet):
    app.subscribe("once", "a", greet)
    with pytest.raises(ValueError, match="already a subscription named 'once'"):
        app.subscribe("once", "b", greet)
    with pytest.raises(TypeError, match="takes a task"):
        app.subscribe("other", "b", greet.job("Ada"))
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="topic"):
        app.set_subscription(conn, "bad", "a..b", greet)


def test_a_recorder_keeps_what_was_published(app):
    db = Recorder()
    assert app.publish(db, "order.paid", {"order": 7}) == []
    assert db.published == [("order.paid", {"order": 7})]


def test_on_dead_takes_a_task_for_a_job_or_for_a_queue(conn, app, queue, fail):
    paged = []

    @app.task(queue=queue, timeout=timedelta(minutes=1))
    def page(job, kind, queue, error):
        paged.append((job, kind, "is missing" in error))

    own = fail.options(on_dead=page).enqueue(conn, 1)
    drain(app, conn, raise_errors=False)
    app.configure_queue(conn, queue, on_dead=page)
    by_queue = fail.enqueue(conn, 2)
    drain(app, conn, raise_errors=False)
    assert paged == [(own, "fail", True), (by_queue, "fail", True)]


def test_an_on_dead_that_could_not_run_fails_at_the_import(app, greet):
    with pytest.raises(TypeError, match="task greet gets the args job, kind, queue, error"):
        app.task("a", on_dead=greet)(lambda: None)
    with pytest.raises(TypeError, match="on_dead takes a task"):
        app.task("b", on_dead=print)(lambda: None)


def test_a_keys_rate_counts_each_jobs_cost(conn, app, greet):
    costly = greet.options(key_rate="1/h", key_burst=5, cost=2)
    for key in "aaab":
        costly.options(key=key).enqueue(conn, key)
    assert drain(app, conn) == 3


def test_a_back_off_holds_a_key_or_the_queue_until_a_resume(conn, app, greet, queue):
    app.back_off(conn, queue, timedelta(hours=1), key="a")
    for key in "ab":
        greet.options(key=key).enqueue(conn, key)
    assert drain(app, conn) == 1
    app.back_off(conn, queue, "1h")
    greet.enqueue(conn, "c")
    (held,) = (each for each in app.queues(conn) if each.queue == queue)
    assert drain(app, conn) == 0 and held.backed_off_until > datetime.now(UTC)
    app.resume(conn, queue)
    assert drain(app, conn) == 2
