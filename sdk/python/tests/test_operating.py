from datetime import UTC, datetime

import psycopg
import pytest
from pgrondo import Changed
from pgrondo.testing import drain, enqueued


def test_a_paused_queue_starts_nothing_and_explains_why(conn, app, greet, queue):
    id = greet.enqueue(conn, "Ada")
    assert app.pause(conn, queue, "the mail server is down", paused_by="ops")
    assert drain(app, conn) == 0
    why = app.explain(conn, id)
    assert why.reason == "paused" and "ops" in why.detail
    assert app.resume(conn, queue) and not app.resume(conn, queue)
    assert drain(app, conn) == 1


def test_queue_settings_and_shared_rate_limits_take_effect(conn, app, greet, queue):
    app.set_rate_limit(conn, queue, "1/h", burst=2)
    app.configure_queue(conn, queue, key_limit=2, max_running=5, rate_limits={queue})
    greet.enqueue_many(conn, [{"name": n} for n in range(3)])
    assert drain(app, conn) == 2
    (found,) = [each for each in app.queues(conn) if each.queue == queue]
    assert (found.key_limit, found.max_running, found.rate_limits, found.ready) == (
        2,
        5,
        [queue],
        1,
    )
    app.configure_queue(conn, queue, rate_limits=None)
    app.drop_rate_limit(conn, queue)
    assert drain(app, conn) == 1


def test_dead_jobs_are_grouped_by_cause_and_replayed(conn, app, fail, queue):
    ids = fail.enqueue_many(conn, [{"n": n} for n in (101, 202, 303)])
    drain(app, conn, raise_errors=False)
    (cause,) = app.dead_causes(conn, queue=queue)
    assert cause.jobs == 3 and "is missing" in cause.cause
    assert app.change_jobs(conn, "replay", queue=queue, dry_run=True) == Changed(3, 0)
    assert app.retry(conn, ids[0])
    assert app.change_jobs(conn, "replay", queue=queue, cause=cause.cause) == Changed(2, 2)
    assert len(enqueued(app, conn, queue=queue, state="ready")) == 3


def test_a_bulk_change_goes_on_until_every_job_is_done(conn, app, greet, queue):
    greet.enqueue_many(conn, [{"name": n} for n in range(2500)])
    with pytest.raises(ValueError, match="key is None"):
        app.change_jobs(conn, "cancel", queue=queue, key=None)
    assert app.change_jobs(conn, "move", queue=queue, to=f"{queue}-new").changed == 2500
    assert app.change_jobs(conn, "cancel", queue=f"{queue}-new").changed == 2500


def test_a_schedule_is_saved_paused_run_and_removed(conn, app, greet, queue):
    app.set_schedule(conn, queue, "0 3 * * *", greet.job("Ada"), timezone="Europe/Berlin")
    assert app.pause_schedule(conn, queue)
    (saved,) = [each for each in app.schedules(conn) if each.name == queue]
    assert (saved.paused, saved.timezone, saved.queue) == (True, "Europe/Berlin", queue)
    assert app.resume_schedule(conn, queue)
    assert app.job(conn, app.run_schedule(conn, queue)).args == {"name": "Ada"}
    assert app.remove_schedule(conn, queue) and not app.remove_schedule(conn, queue)
    with pytest.raises(psycopg.Error, match="Europe/Berln"):
        app.set_schedule(conn, queue, "@daily", greet.job("Ada"), timezone="Europe/Berln")


def test_next_instants_follow_the_zone(conn, app):
    after = datetime(2027, 3, 26, 12, tzinfo=UTC)
    found = app.next_instants(conn, "0 3 * * *", "Europe/Berlin", 2, after)
    assert found == [datetime(2027, 3, 27, 2, tzinfo=UTC), datetime(2027, 3, 28, 1, tzinfo=UTC)]


def test_a_cancelled_batch_ends_its_jobs_and_runs_only_on_end(conn, app, greet):
    id = app.create_batch(conn, "import", on_success=greet.job("won"), on_end=greet.job("ended"))
    greet.options(batch=id).enqueue_many(conn, [{"name": "a"}, {"name": "b"}])
    assert app.cancel_batch(conn, id) == 2
    assert drain(app, conn) == 1
    batch = app.batch(conn, id)
    assert (batch.name, batch.state, batch.cancelled) == ("import", "cancelled", 2)
    assert app.job(conn, batch.on_end).result == "Hello, ended!"
