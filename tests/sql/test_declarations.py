"""Schedules and subscriptions that follow the code, and a schedule's jitter."""

import uuid

import pytest
from interleaving import impatient, refused, waiting
from shortcuts import lapse
from steps_of_work import buffers


def declare(worker, *names, app="shop", source="code", spec="@daily"):
    """Each name stands for a schedule and a subscription."""
    worker.heartbeat(lease="1h")
    declaration = {
        "schedules": [{"name": name, "spec": spec, "kind": "k"} for name in names],
        "subscriptions": [{"name": name, "topic": "t", "kind": spec} for name in names],
    }
    return worker.call("declare", worker.worker, app, source, declaration)


def saved(db):
    db.run("CALL pgrondo.maintain()")
    schedules = dict(db.rows("SELECT name, spec FROM pgrondo.schedules"))
    return schedules, dict(db.rows("SELECT name, kind FROM pgrondo.topic_subscriptions"))


def names(db):
    schedules, subscriptions = saved(db)
    assert schedules.keys() == subscriptions.keys()
    return sorted(schedules)


def leave(worker):
    worker.call("leave", worker.worker)


@pytest.mark.parametrize("how", ["leaves", "dies", "reloads"])
def test_a_renamed_one_goes_with_the_last_worker_that_declares_it(db, connect, how):
    old, new = connect(), connect()
    assert declare(old, "before", "kept") == {"problems": [], "warnings": []}
    declare(new, "after", "kept")
    assert names(db) == ["after", "before", "kept"]
    if how == "leaves":
        leave(old)
    elif how == "dies":
        lapse(db, old)
        db.call("upkeep_step")
        db.run("UPDATE pgrondo.worker_declaration SET declared_at = declared_at - interval '1m'")
        db.run("UPDATE pgrondo.declared_name SET dropped_at = dropped_at - interval '1m'")
    else:
        declare(old, "after", "kept")
    assert names(db) == ["after", "kept"]
    assert db.column("SELECT app FROM pgrondo.schedules") == ["shop", "shop"]


def test_an_old_worker_that_repeats_itself_changes_nothing_but_a_rollback_wins(db, connect):
    old, new = connect(), connect()
    declare(old, "a", spec="@daily")
    declare(new, "a", spec="@hourly")
    lapse(db, old)
    db.call("rescue")
    declare(old, "a", spec="@daily")
    assert saved(db) == ({"a": "@hourly"},) * 2
    declare(connect(), "a", spec="@daily")
    assert saved(db) == ({"a": "@daily"},) * 2
    for spec in ("@weekly", "@hourly"):
        declare(new, "a", spec=spec)
        assert saved(db) == ({"a": spec},) * 2


def test_stopping_workers_removes_nothing(db, connect):
    old, canary = connect(), connect()
    declare(old, "a")
    declare(canary, "b")
    for worker in (canary, old):
        leave(worker)
        assert names(db) == ["a", "b"]
    declare(connect())
    assert db.value("SELECT count(*) FROM pgrondo.schedules") == 0


def test_what_was_made_at_run_time_by_another_app_or_by_another_source_stays(db, connect):
    db.call("set_schedule", "by hand", "@daily", "k")
    db.call("subscribe", "by hand", "t", "k")
    others = [connect() for _ in range(3)]
    declare(others[0], "theirs", app="blog")
    declare(others[1], "filed", source="file")
    declare(others[2], "nameless", app=None)
    for other in others:
        leave(other)
    answer = declare(db, "theirs", spec="@hourly")
    assert "".join(answer["problems"]).startswith(
        'the schedule "theirs" was not saved: it belongs to the app "blog"'
    )
    declare(db)
    declare(db, app=None)
    assert names(db) == ["by hand", "filed", "nameless", "theirs"]
    assert saved(db)[0]["theirs"] == "@daily"


def test_one_that_is_removed_and_made_again_by_hand_is_no_longer_the_apps(db):
    declare(db, "a")
    db.call("remove_schedule", "a"), db.call("unsubscribe", "a")
    db.call("set_schedule", "a", "@daily", "k"), db.call("subscribe", "a", "t", "k")
    declare(db)
    assert names(db) == ["a"]


def test_one_that_moves_to_the_file_keeps_its_pause(db):
    declare(db, "a")
    db.call("pause_schedule", "a")
    declare(db, "a", source="file")
    declare(db)
    assert names(db) == ["a"] and db.value("SELECT paused FROM pgrondo.schedules")


def test_with_no_app_name_every_declaration_is_saved(db, connect):
    declare(db, "a", app=None)
    declare(connect(), "a", app=None, spec="@hourly")
    declare(db, "a", app=None)
    assert saved(db) == ({"a": "@daily"},) * 2


def test_a_faulty_one_is_reported_keeps_its_old_form_and_spares_the_rest(db):
    declare(db, "a")
    schedules = [
        {"name": "a", "spec": "often", "kind": "k"},
        {"name": "b", "spec": "0 12 * * ? *", "kind": "k", "jitter": "1m"},
        {"name": "c", "spec": "@daily", "kind": "k", "options": 1},
        "nonsense",
    ]
    answer = db.call("declare", db.worker, "shop", "code", {"schedules": schedules})
    assert [problem.split(" was")[0] for problem in answer["problems"]] == [
        f"the schedule {name}" for name in ('"a"', '"c"', "null")
    ]
    assert [warning[:19] for warning in answer["warnings"]] == ['in the schedule "b"']
    assert saved(db) == ({"a": "@daily", "b": "0 12 * * ? *"}, {"a": "@daily"})


def declare_faulty(worker, name, app="shop"):
    worker.heartbeat(lease="1h")
    schedules = [{"name": name, "spec": "0 25 * * *", "kind": "k"}]
    return worker.call("declare", worker.worker, app, "code", {"schedules": schedules})


@pytest.mark.parametrize("how", ["reloads", "is replaced", "follows a canary"])
def test_a_faulty_declaration_removes_nothing_until_it_is_mended(db, connect, how):
    old, new = connect(), connect()
    declare(old, "before")
    if how == "is replaced":
        leave(old)
    elif how == "follows a canary":
        declare(new)
        leave(new)
    worker = new if how == "is replaced" else old
    assert declare_faulty(worker, "after")["problems"]
    declare_faulty(worker, "after")
    assert names(db) == ["before"]
    declare(worker, "after")
    assert names(db) == ["after"]


def test_two_apps_with_the_same_faulty_declaration_each_keep_their_own(db, connect):
    for app in ("blog", "shop"):
        worker = connect()
        declare(worker, app, app=app)
        declare_faulty(worker, "after", app=app)
    assert names(db) == ["blog", "shop"]


def test_a_worker_that_declares_during_a_removal_gets_its_schedule(db, connect):
    old, new, rollback = connect(), connect(), connect()
    declare(old, "a")
    leave(old)
    new.run("BEGIN")
    declare(new)
    with waiting(db, rollback, lambda: declare(rollback, "a")):
        new.run("COMMIT")
    assert names(db) == ["a"]


def test_upkeep_removes_nothing_that_a_worker_is_declaring(db, connect):
    old, new, rollback = connect(), connect(), connect()
    declare(old, "a")
    declare(new)
    leave(old)
    rollback.run("BEGIN")
    rollback.call("_note_declaration", rollback.worker, "shop", "code", {})
    impatient(db)
    assert names(db) == ["a"]


def test_bad_input_is_refused_with_its_cause(db):
    for arguments, cause in [
        ((db.worker, "shop", "cli", {}), 'unknown source "cli"'),
        ((db.worker, "", "code", {}), "the app's name is empty"),
        ((None, "shop", "code", {}), "needs a worker"),
        ((db.worker, "shop", "code", {"schedule": []}), 'did you mean "schedules"'),
        ((db.worker, "shop", "code", {"schedules": {}}), "schedules must be an array"),
        ((db.worker, "shop", "code", {"schedules": [0] * 20_001}), "at most 20000"),
    ]:
        with refused(cause):
            db.call("declare", *arguments)
    with refused("jitter must be a duration"):
        db.call("set_schedule", "a", "@daily", "k", {}, "default", {"jitter": "some"})


def test_jitter_spreads_the_starts_after_the_delay_but_not_a_run_by_hand(db):
    options = {"jitter": "1h", "delay": "1h", "missed": "all"}
    assert db.call("set_schedule", "a", "@minutely", "k", {}, "default", options)
    assert not db.call("set_schedule", "a", "@minutely", "k", {}, "default", options)
    assert db.rows("SELECT jitter, options FROM pgrondo.schedules") == [(3600, {"delay": "1h"})]
    db.run("UPDATE pgrondo.schedule SET next_at = next_at - interval '100 minutes'")
    db.call("fire_schedules")
    sql = "SELECT round(extract(epoch FROM run_at - enqueued_at) / 60) FROM pgrondo.jobs"
    minutes = db.column(sql)
    assert 60 <= min(minutes) < 75 and 105 < max(minutes) <= 120
    assert db.column(sql + " WHERE id = %s", db.call("run_schedule", "a")) == [60]


def subscriptions(count):
    return {
        "subscriptions": [
            {"name": str(uuid.uuid4()), "topic": "t", "kind": "k"} for _ in range(count)
        ]
    }


def test_a_deploy_that_renames_everything_reads_in_proportion_to_the_names(db):
    def costs(count):
        for _release in ("old", "new"):
            arguments = uuid.uuid4(), str(count), subscriptions(count)
            declaring = buffers(db, "declare(%s, %s, 'code', %s)", *arguments)
        return declaring / count, buffers(db, "_sweep_declarations()")

    few, many = costs(50), costs(600)
    assert many[0] <= 2 * few[0] and many[1] <= 600


def test_a_declaration_saves_no_subscription_beyond_the_limit(db):
    db.run(
        """INSERT INTO pgrondo.topic_subscriber
           SELECT n, 't', 't', NULL, 'k', 'default', '{}', '{}' FROM generate_series(1, 9998) n"""
    )
    (problem,) = db.call("declare", db.worker, "shop", "code", subscriptions(3))["problems"]
    assert "10000 subscriptions already" in problem
