from itertools import pairwise

import psycopg
import pytest
from ring import DAY, age, completed, maintain, recycle, seal, segment, step_until, tally


def test_a_finished_job_stays_for_the_retention_and_then_its_disk_is_given_back(db):
    ids = completed(db, 5000)
    full = segment(db).bytes
    age(db, DAY - 60)
    maintain(db)
    assert segment(db).state == "sealed"
    assert db.state(ids[0]) == "completed"

    age(db, DAY + 1)
    step_until(db, "free")
    assert db.job(ids[0]) is None
    assert segment(db).bytes < full / 5
    assert tally(db) == {"default": (5000, 5000, 0, 0)}


def test_an_empty_segment_is_never_sealed_and_a_thin_one_waits_for_the_age_ceiling(db):
    db.run("UPDATE pgrondo.segment SET opened_at = opened_at - interval '1 year'")
    maintain(db)
    assert segment(db).state == "open"
    completed(db)
    age(db, DAY // 4)
    maintain(db)
    assert segment(db).state == "open"
    db.enqueue_many(10_000)
    maintain(db)
    assert segment(db).state == "sealed"


def test_with_no_free_segment_the_open_one_grows(db):
    db.call("hold_upkeep")
    ids = []
    for _ in range(18):
        ids += completed(db, 1)
        seal(db)
    states = db.column("SELECT state FROM pgrondo.segments WHERE segment > 0 ORDER BY segment")
    assert states == ["sealed"] * 15 + ["open"]
    assert [db.state(job) for job in ids] == ["completed"] * 18


def test_stragglers_are_carried_with_their_history_and_pin_no_segment(db):
    old = completed(db, 100)
    dead, retrying, running, recent = db.enqueue_many(4)
    claim = db.claim(4)
    db.finish(claim, [dead], outcome="failed", error="for good", fatal=True)
    db.finish(claim, [retrying], outcome="failed", error="for now", delay="1w")
    db.heartbeat(claim)
    far = db.enqueue(args={"keep": 1}, delay="365d")
    ready = db.enqueue(queue="other")
    seal(db)
    db.finish(claim, [recent], outcome="completed", result=7)
    step_until(db, "free")

    assert db.job(old[0]) is None
    jobs = [db.job(job) for job in (dead, retrying, running, recent, far, ready)]
    assert [(job.state, job.error, job.result) for job in jobs] == [
        ("dead", "for good", None),
        ("retrying", "for now", None),
        ("running", None, None),
        ("completed", None, 7),
        ("scheduled", None, None),
        ("ready", None, None),
    ]
    assert db.finish(claim, [running]) == {}
    assert db.call("retry", far)
    assert [job.args for job in db.claim().jobs] == [{"keep": 1}]
    assert db.value("SELECT count(*) FROM pgrondo.jobs") == 6
    assert tally(db) == {"default": (105, 102, 0, 1), "other": (1, 0, 0, 0)}


def test_a_carried_job_is_deleted_once_its_own_retention_has_passed(db):
    job = db.enqueue()
    recycle(db)
    db.drain()
    age(db, DAY - 60)
    maintain(db)
    assert db.state(job) == "completed"
    age(db, 61)
    maintain(db)
    assert db.job(job) is None
    assert db.value("SELECT count(*) FROM pgrondo.attempt_0") == 0
    assert tally(db) == {"default": (1, 1, 0, 0)}


def test_a_mostly_live_segment_is_left_alone_until_free_ones_run_short(db):
    ids = db.enqueue_many(5000, queue="later", delay="365d")
    seal(db)
    maintain(db)
    assert segment(db).state == "sealed"
    assert db.value("SELECT count(*) FROM pgrondo.job_0") == 0

    db.run("UPDATE pgrondo.segment SET state = 'sealed', sealed_at = now() WHERE state = 'free'")
    carried = {0}
    while segment(db).state != "free":
        db.run("UPDATE pgrondo.segment SET next_try_at = '-infinity'")
        db.call("upkeep_step")
        carried.add(db.value("SELECT count(*) FROM pgrondo.job_0"))
    sizes = sorted(carried)
    assert sizes[-1] == 5000
    assert max(b - a for a, b in pairwise(sizes)) <= 2000
    assert db.state(ids[-1]) == "scheduled"


def test_dead_jobs_stay_until_their_set_age(db):
    job = db.enqueue()
    db.finish(db.claim(), outcome="failed", error="no", fatal=True)
    recycle(db)
    age(db, 400 * DAY)
    maintain(db)
    assert db.call("list_jobs", {"state": "dead"})["jobs"][0]["id"] == job

    db.call("configure", "dead_retention", "30d")
    maintain(db)
    assert db.call("list_jobs", {"state": "dead"})["jobs"] == []
    age(db, DAY + 1)
    maintain(db)
    assert db.job(job) is None
    assert tally(db) == {"default": (1, 0, 0, 1)}


def test_a_parents_result_is_kept_while_a_live_job_depends_on_it(db):
    parent = db.enqueue()
    db.finish(db.claim(), outcome="completed", result="needed")
    child = db.enqueue(after=[parent], delay="365d")
    recycle(db)
    age(db, 10 * DAY)
    maintain(db)
    assert db.column("SELECT result FROM pgrondo.parents(%s)", child) == ["needed"]

    assert db.call("cancel", child)
    maintain(db)
    assert db.job(parent) is None


def test_nothing_expires_under_a_transaction_that_is_adding_a_child(db, connect):
    parent = db.enqueue()
    producer = connect()
    producer.run("BEGIN")
    seal(db)
    child = producer.enqueue(after=[parent])
    db.finish(db.claim(), outcome="completed", result="needed")
    db.call("hold_upkeep")
    maintain(db)
    db.call("release_upkeep")
    age(db, DAY + 1)
    maintain(db)
    assert segment(db).blocker_pid == producer.pid
    producer.run("COMMIT")
    assert db.claim().ids == [child]
    assert db.column("SELECT result FROM pgrondo.parents(%s)", child) == ["needed"]


@pytest.mark.parametrize("reclaim", ["truncate", "delete"])
@pytest.mark.parametrize("carried", [False, True])
def test_all_state_is_reclaimed_with_its_jobs(db, reclaim, carried):
    db.call("configure", "reclaim", reclaim)
    batch = db.call("create_batch", {"on_end": {"kind": "end"}})
    parent = db.enqueue(key="k", unique_key="u", batch=batch)
    db.enqueue(after=[parent])
    db.call("close_batch", batch)
    db.call("signal", parent, "go")
    if carried:
        recycle(db)
    claim = db.claim()
    db.call("save_step", claim.lease, parent, "step", {})
    db.call("save_progress", claim.lease, parent, {"fraction": 1})
    db.finish(claim)
    assert len(db.drain()) == 2
    seal(db)
    for _ in range(3):
        maintain(db)

    tables = [
        "_all_jobs",
        "_all_attempts",
        "ready",
        "step",
        "sent_signal",
        "progress",
        "edge",
        "batch",
        "batch_member",
        "batch_delta",
        "batch_callback",
        "batch_sweep",
        "key_state",
        "unique_key",
        "unique_anchor",
        "unique_end",
        "summary",
        "tally_delta",
    ]
    assert [t for t in tables if db.value(f"SELECT count(*) FROM pgrondo.{t}")] == []
    assert tally(db) == {"default": (3, 3, 0, 0)}


def test_reclaiming_by_delete_never_truncates_or_waits_for_a_reader(db, connect):
    db.call("configure", "reclaim", "delete")
    completed(db, 25_000)
    reader = connect()
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ")
    assert reader.value("SELECT count(*) FROM pgrondo.jobs") == 25_000
    recycle(db)
    assert db.value("SELECT count(*) FROM pgrondo.jobs") == 0
    assert reader.value("SELECT count(*) FROM pgrondo.jobs") == 25_000


def test_a_hold_keeps_history_until_it_is_released_or_lapses(db):
    (job,) = completed(db, 1)
    db.call("hold_upkeep")
    seal(db)
    maintain(db)
    assert db.state(job) == "completed"
    db.call("hold_upkeep", "1h")
    maintain(db)
    assert db.state(job) == "completed"
    db.call("hold_upkeep", "0s")
    assert "held_until" not in db.column("SELECT name FROM pgrondo.config")
    step_until(db, "free")


def test_a_longer_retention_brings_back_a_retired_segment(db):
    (job,) = completed(db, 1)
    seal(db)
    step_until(db, "retired")
    assert db.job(job) is None
    db.call("configure", "retention", "30 days")
    maintain(db)
    assert db.state(job) == "completed"


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("retension", "1h", 'did you mean "retention"'),
        ("retention", "soon", "must be a duration"),
        ("retention", "forever", "must be a duration"),
        ("retention", "10ms", "at least 1s"),
        ("reclaim", "drop", "unknown way to reclaim"),
    ],
)
def test_a_bad_setting_is_refused_with_its_cause(db, name, value, message):
    with pytest.raises(psycopg.errors.InvalidParameterValue, match=message):
        db.call("configure", name, value)


def test_the_tally_counts_a_producer_that_commits_after_its_id_was_passed(db, connect):
    slow = connect()
    slow.run("BEGIN")
    slow.enqueue()
    completed(db, 10)
    for _ in range(3):
        maintain(db)
    assert tally(db) == {"default": (10, 10, 0, 0)}
    slow.run("COMMIT")
    assert tally(db) == {"default": (11, 10, 0, 0)}
    maintain(db)
    maintain(db)
    assert tally(db) == {"default": (11, 10, 0, 0)}
    assert db.value("SELECT enqueued FROM pgrondo.tally_total") == 11


def test_the_tally_counts_a_prepared_producer(db, connect):
    slow = connect()
    slow.run("BEGIN")
    slow.enqueue(notify=False)
    completed(db, 1)
    maintain(db)
    slow.run(f"PREPARE TRANSACTION 'tally {slow.pid}'")
    try:
        maintain(db)
        maintain(db)
    finally:
        db.run(f"COMMIT PREPARED 'tally {slow.pid}'")
    assert tally(db) == {"default": (2, 1, 0, 0)}


@pytest.mark.parametrize("reclaim", ["truncate", "delete"])
def test_the_tally_keeps_jobs_that_are_pruned_before_they_could_be_counted(db, connect, reclaim):
    db.call("configure", "reclaim", reclaim)
    slow = connect()
    slow.run("BEGIN")
    slow.call("create_batch")
    completed(db, 10)
    recycle(db)
    assert db.value("SELECT counted_through FROM pgrondo.upkeep") == 0
    assert tally(db) == {"default": (10, 10, 0, 0)}


def test_idle_upkeep_writes_nothing(db):
    completed(db)
    db.enqueue(delay="365d")
    recycle(db)
    maintain(db)
    age(db, 10 * DAY)
    db.run("SELECT set_config(pgrondo._session_setting('sweep'), '', false)")
    db.run("BEGIN")
    assert db.call("upkeep_step") > 0
    assert db.call("rescue") == 0
    assert db.call("fire_schedules") is None
    assert db.claim().ids == []
    assert db.value("SELECT pg_current_xact_id_if_assigned()") is None


def test_tickets_with_stamps_from_another_cluster_run_and_are_restamped(db):
    ids = db.enqueue_many(3)
    keyed = db.enqueue(key="k")
    timer = db.enqueue(delay="1h")
    for table in ("ready", "timer", "blocked"):
        db.run(f"UPDATE pgrondo.{table} SET stamp = '900000000000'")
    assert db.claim().ids in ([ids[0]], [keyed])
    maintain(db)
    for table in ("ready", "timer"):
        assert not db.value(f"SELECT count(*) FROM pgrondo.{table} WHERE stamp = '900000000000'")
    assert len(db.drain()) == 3
    assert db.state(timer) == "scheduled"
