"""An operator's changes: retry, replay, discard, move, cancel in bulk, and erase."""

from datetime import timedelta
from itertools import pairwise

import pytest
from interleaving import impatient, refused
from shortcuts import change, changed, end, kill, lapse, serve, start, tally


def dead_jobs(db, count, **options):
    ids = db.enqueue_many(count, **options)
    db.finish(db.claim(count), outcome="failed", fatal=True, error="boom")
    return ids


def test_retry_runs_a_waiting_job_now_and_leaves_other_live_ones(db):
    running, backing_off, signalled = db.enqueue_many(3)
    db.claim()
    end(db, backing_off, outcome="failed", delay="1h")
    end(db, signalled, outcome="waiting", signal="s")
    ready, scheduled = db.enqueue(), db.enqueue(delay="1h")
    assert not any(db.call("retry", job) for job in (running, signalled, ready, 999, None))
    assert all(db.call("retry", job) for job in (backing_off, scheduled))
    assert db.drain(max_jobs=1) == [ready, backing_off, scheduled]


@pytest.mark.parametrize("outcome", ["completed", "cancelled", "failed"])
def test_retry_gives_an_ended_job_a_fresh_set_of_attempts(db, outcome):
    job, neighbour = db.enqueue_many(2, max_attempts=2, backoff=0)
    db.finish(
        db.claim(2), **({} if outcome == "completed" else {"outcome": outcome, "fatal": True})
    )
    ended = db.state(neighbour)
    assert db.call("retry", job)
    assert (db.job(job).max_attempts, db.job(job).finished_at, tally(db).live) == (3, None, 1)
    end(db, job, outcome="failed")
    end(db, job, outcome="failed")
    assert (db.state(job), db.job(job).attempt, db.state(neighbour)) == ("dead", 3, ended)
    assert db.column("SELECT attempt FROM pgrondo.attempts(%s)", job) == [1, 2, 3]


def test_a_retried_job_no_longer_expires(db):
    job = db.enqueue(expires_at="2001-01-01")
    assert db.drain() == []
    db.call("retry", job)
    assert db.drain() == [job]


def test_jobs_that_died_in_one_rescue_can_be_replayed_at_once(db, connect):
    first, second = db.enqueue_many(2, max_attempts=1)
    for _ in range(6):
        worker = connect()
        lapse(db, worker, worker.claim(2))
        db.call("rescue")
    other = connect()
    other.run("BEGIN")
    assert other.call("retry", first)
    assert impatient(db).call("retry", second)
    other.run("COMMIT")
    db.drain()
    assert db.column("SELECT state FROM pgrondo.jobs") == ["completed"] * 2


def test_a_dry_run_counts_and_a_change_of_several_pages_keeps_the_order(db):
    ids = db.enqueue_many(4500, queue="typo")
    other = db.enqueue(queue="other")
    steps = change(db, "move", {"queue": "typo"}, to="default", dry_run=True)
    assert [sum(step[n] for step in steps) for n in ("matched", "changed")] == [4500, 0]
    steps = change(db, "move", {"queue": "typo"}, to="default")
    assert [sum(step[n] for step in steps) for n in ("matched", "changed")] == [4500, 4500]
    assert max(step["changed"] for step in steps) <= 2000
    assert (db.drain(max_jobs=700), db.state(other)) == (ids, "ready")
    assert tally(db)[1:3] == (4500, 4500)


def test_a_replay_at_a_rate_spreads_the_starts_across_its_pages(db):
    ids = dead_jobs(db, 2100)
    assert changed(db, "replay", {}, rate="1/h") == 2100
    due = db.column("SELECT due FROM pgrondo.timer ORDER BY id")
    assert {later - earlier for earlier, later in pairwise(due)} == {timedelta(hours=1)}
    assert db.drain() == ids[:1]


def test_each_action_touches_only_the_jobs_that_it_applies_to(db):
    dead, completed = dead_jobs(db, 2), db.enqueue()
    end(db, completed)
    running = db.enqueue()
    claim = db.claim()
    scheduled, ready = db.enqueue(delay="1h"), db.enqueue()

    def matched(action, job_filter, **options):
        return change(db, action, job_filter, dry_run=True, **options)[0]["matched"]

    assert [matched(action, {}) for action in ("cancel", "retry", "replay")] == [3, 3, 2]
    assert matched("retry", {"state": "completed"}) == matched("retry", {"ids": [completed]}) == 1
    assert (matched("move", {}, to="other"), matched("discard", {"state": "ready"})) == (4, 0)
    assert changed(db, "cancel", {}) == 3
    assert [db.state(job) for job in (scheduled, ready, *dead)] == ["cancelled"] * 2 + ["dead"] * 2
    assert db.heartbeat(claim)["cancel"] == [running]


def test_a_discarded_job_stays_readable_and_leaves_the_dead_list(db):
    discarded, kept = dead_jobs(db, 2)
    assert changed(db, "discard", {"ids": [discarded]}) == 1
    assert (db.state(discarded), db.job(discarded).error, tally(db).dead) == ("dead", "boom", 2)
    assert [job["id"] for job in db.call("list_jobs", {"state": "dead"})["jobs"]] == [kept]
    assert db.call("retry", discarded)
    assert (db.drain(), tally(db).dead) == ([discarded], 1)


@pytest.mark.parametrize("counted", [False, True])
def test_a_moved_job_keeps_what_it_waits_for_and_takes_its_count_along(db, counted):
    (dead,) = dead_jobs(db, 1)
    signalled, parent = db.enqueue(), db.enqueue(queue="parents")
    end(db, signalled, outcome="waiting", signal="go")
    batch = db.call("create_batch", {"on_end": {"kind": "k"}})
    child, keyed = db.enqueue(after=[parent]), db.enqueue_many(2, key="a", key_limit=1)
    scheduled, unique = db.enqueue(delay="1h"), db.enqueue(unique_key="u")
    serve(db)
    if counted:
        db.call("_hurry_upkeep")
    assert changed(db, "move", {"queue": "default"}, to="new") == 7
    assert (db.drain(), db.drain("new"), db.state(scheduled)) == ([unique], keyed, "scheduled")
    db.call("signal", signalled, "go")
    db.call("retry", dead)
    db.call("close_batch", batch)
    db.drain("parents")
    assert sorted(db.drain("new")) == [dead, signalled, batch + 1, child]
    assert (tally(db)[1:6], tally(db, "new")[1:6]) == ((1, 1, 0, 0, 0), (7, 6, 0, 0, 1))


def test_erase_wipes_one_ended_job_and_leaves_its_neighbour(db):
    job = db.enqueue(args={"card": "secret"}, meta={"m": "secret"}, backoff=0)
    claim = start(db)
    db.call("save_step", claim.lease, job, "s", {"v": "secret"})
    db.call("save_progress", claim.lease, job, {"checkpoint": "secret"})
    db.call("signal", job, "s", {"v": "secret"})
    with refused("is live"):
        db.call("erase", job)
    db.finish(claim, outcome="failed", error="secret")
    kill(db, job, error="secret")
    first, second = db.enqueue_many(2)
    db.drain()
    assert db.call("erase", job) and db.call("erase", first) and not db.call("erase", 999)
    for table in ("_all_jobs", "_all_attempts", "dead", "step", "sent_signal", "progress"):
        assert db.rows(f"SELECT * FROM pgrondo.{table} t WHERE t::text ~ 'secret'") == []
    assert [(db.state(i), db.job(i).args) for i in (job, first, second)] == [
        ("dead", None),
        ("completed", None),
        ("completed", {}),
    ]


def test_a_bad_change_is_refused_with_its_cause(db):
    job = db.enqueue()
    for action, job_filter, options, cause in [
        ("cancle", {}, {}, 'did you mean "cancel"'),
        ("cancel", {"limit": 1}, {}, "takes no limit"),
        ("cancel", {"queu": "x"}, {}, 'did you mean "queue"'),
        ("cancel", {}, {"dryrun": True}, 'did you mean "dry_run"'),
        ("cancel", {}, {"rate": "1/s"}, "rate is for retry and replay"),
        ("replay", {}, {"rate": "fast"}, "a rate must be"),
        ("move", {}, {}, "the queue to move to is empty"),
    ]:
        with refused(cause):
            db.call("change_jobs", action, job_filter, options)
    assert db.state(job) == "ready"


@pytest.mark.parametrize(
    ("action", "state"),
    [("replay", "dead"), ("retry", "dead"), ("retry", "completed"), ("retry", "cancelled")],
)
def test_an_erased_job_runs_again_only_when_it_is_named(db, action, state):
    sql = "SELECT pgrondo.enqueue('k', 'null')"
    erased, without_args = db.value(sql), db.value(sql)
    outcome = {"outcome": "failed", "fatal": True} if state == "dead" else {"outcome": state}
    db.finish(db.claim(2), **outcome)
    db.call("erase", erased)
    for _ in range(2):
        assert db.job(erased).options == {}
        assert change(db, action, {"state": state}, dry_run=True)[0]["matched"] == 1
        assert changed(db, action, {"state": state}) == 1
        assert (db.state(erased), db.state(without_args)) == (state, "ready")
        assert changed(db, action, {"ids": [erased]}) == 1
        db.finish(db.claim(2), **outcome)


def test_a_replay_leaves_a_job_that_was_erased_since_the_count_or_by_version_1(db):
    since, long_ago, other = dead_jobs(db, 3)
    db.call("erase", long_ago)
    segment = db.value("SELECT min(segment) FROM pgrondo.dead")
    db.run(f"UPDATE pgrondo.job_{segment} SET options = NULL")
    (count,) = change(db, "replay", {}, dry_run=True)
    db.call("erase", since)
    assert changed(db, "replay", {}, counted=count["counted"]) == 1
    assert db.drain() == [other]
    assert changed(db, "discard", {}) == 2


def test_a_retry_at_a_rate_spreads_jobs_that_were_due_sooner_too(db):
    ids = db.enqueue_many(3, delay="1m")
    assert changed(db, "retry", {}, rate="1/h") == 3
    assert db.drain() == ids[:1]
    assert db.job(ids[2]).run_at - db.job(ids[1]).run_at == timedelta(hours=1)
