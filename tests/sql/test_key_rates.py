"""A rate for each key, and the one timer of a key that waits."""

import pytest
from engine import wait_until
from interleaving import entries_read, hold_old_snapshot, impatient, refused
from shortcuts import changed, make_due, serve, start
from steps_of_work import buffers, claim_cost


def key_timers(db):
    return db.column("SELECT id FROM pgrondo.timer WHERE id < 0")


def pass_time(db, interval):
    db.run(
        """UPDATE pgrondo.key_bucket SET counted_at = counted_at - %s::interval,
                                         idle_at = idle_at - %s::interval""",
        *(interval, interval),
    )
    db.run(
        """UPDATE pgrondo.timer SET due = due - %s::interval, stamp = pg_current_xact_id()
           WHERE id < 0""",
        interval,
    )


def settle(db):
    """Claims until the queue shows nothing more. Returns the ids and the last status."""
    ids = []
    while (claim := db.claim(100)).status["more"]:
        ids += claim.ids
    return sorted(ids), claim.status


def hours_to_wait(db):
    """After a slow look for timers, a session looks only a second ahead for a while."""

    def far_wait():
        ids, status = settle(db)
        assert ids == []
        return status["wait"] > 1 and status["wait"]

    return round(wait_until("a claim looks further than a second", far_wait) / 3600, 1)


@pytest.fixture(params=["job", "queue"])
def rated(db, request):
    """The options of a job whose key may start 3 at once and then one an hour."""
    terms = {"key_rate": "1/h", "key_burst": 3}
    if request.param == "job":
        return terms
    db.call("configure_queue", "default", terms)
    return {}


def test_each_key_has_a_burst_and_then_its_rate(db, rated):
    a, b = (db.enqueue_many(9, key=key, **rated) for key in "ab")
    plain = db.enqueue_many(9)
    ids, status = settle(db)
    assert ids == a[:3] + b[:3] + plain
    assert hours_to_wait(db) == 1 and status["limited"] and "held" not in status
    pass_time(db, "150 min")
    assert settle(db)[0] == a[3:5] + b[3:5]
    pass_time(db, "30 days")
    assert settle(db)[0] == a[5:8] + b[5:8]
    assert db.value("SELECT rate_limits FROM pgrondo.queues") is None


def test_a_key_with_no_token_has_one_timer_whatever_happens_to_its_jobs(db):
    db.enqueue_many(200, key="a", key_rate="1/h")
    claim = start(db)
    timers = key_timers(db)
    db.finish(claim)
    for _ in range(3):
        db.enqueue(key="a", key_rate="1/h")
        assert settle(db)[0] == []
    assert len(timers) == 1 and key_timers(db) == timers
    assert db.rows("SELECT scheduled, blocked FROM pgrondo.queues") == [(0, 202)]
    assert db.call("list_jobs", {"state": "scheduled"})["jobs"] == []


def test_a_hundred_jobs_take_a_hundred_runs_at_their_rate(db, connect):
    ids = db.enqueue_many(100, key="a", key_rate="200/s", key_burst=5)
    workers, done = [db, connect()], []

    def work():
        for worker in workers:
            claim = worker.claim(7)
            worker.finish(claim)
            done.extend(claim.ids)
        return len(done) >= 100

    began = db.value("SELECT clock_timestamp()")
    wait_until("all have run", work)
    assert done == ids
    starts = db.column("SELECT started_at FROM pgrondo.jobs ORDER BY id")
    assert all(n <= 5 + 200 * (at - began).total_seconds() for n, at in enumerate(starts, 1))


def test_a_jobs_own_rate_goes_before_its_queues_and_a_retry_pays_again(db):
    db.call("configure_queue", "default", {"key_rate": "1/h"})
    own = db.enqueue_many(3, key="a", key_rate="1/h", key_burst=2)
    other = db.enqueue(key="b")
    claim = start(db)
    assert claim.ids == [*own[:2], other]
    db.finish(claim, outcome="failed", delay=0)
    assert settle(db)[0] == []
    pass_time(db, "61 min")
    assert settle(db)[0] == [own[0], other]


def test_a_job_that_came_back_pays_though_it_is_its_keys_only_one(db):
    job = db.enqueue(key="a", key_rate="1/h")
    db.finish(start(db), outcome="snoozed", delay=0)
    assert settle(db)[0] == []
    pass_time(db, "61 min")
    assert settle(db)[0] == [job]


def test_a_strict_key_keeps_its_order_and_its_rate(db):
    options = {"key": "a", "key_limit": 1, "key_rate": "1/h"}
    ids = [db.enqueue(priority=priority, **options) for priority in (5, 1, 3)]
    for job in ids:
        assert db.drain() == [job]
        pass_time(db, "61 min")


def test_a_cost_above_the_burst_starts_on_a_full_bucket_and_leaves_a_debt(db, rated):
    cheap = db.enqueue(key="a", **rated)
    costly = db.enqueue(key="a", cost=10, **rated)
    behind = db.enqueue_many(3, key="a", **rated)
    assert settle(db)[0] == [cheap]
    pass_time(db, "61 min")
    assert settle(db)[0] == [costly] and hours_to_wait(db) == 8
    pass_time(db, "481 min")
    assert settle(db)[0] == behind[:1]


def test_a_cheaper_urgent_job_brings_its_keys_timer_forward(db):
    options = {"key": "a", "key_rate": "1/h", "key_burst": 5}
    db.enqueue_many(2, cost=5, **options)
    settle(db)
    assert hours_to_wait(db) == 5
    db.enqueue(priority=1, **options)
    assert hours_to_wait(db) == 1
    assert len(key_timers(db)) == 1


def test_an_expired_job_takes_no_token(db, rated):
    expired = db.enqueue_many(5, key="a", expires_at="2001-01-01", **rated)
    fresh = db.enqueue_many(3, key="a", **rated)
    assert settle(db)[0] == fresh and db.state(expired[-1]) == "cancelled"


def test_a_changed_rate_of_the_queue_wakes_its_keys(db):
    db.call("configure_queue", "default", {"key_rate": "1/d"})
    ids = db.enqueue_many(5, key="a")
    assert settle(db)[0] == ids[:1]
    db.call("configure_queue", "default", {"key_rate": None})
    assert settle(db)[0] == ids[1:]


def test_a_job_that_is_moved_leaves_its_keys_tokens_behind(db):
    _, second = db.enqueue_many(2, key="a", key_rate="1/d")
    settle(db)
    assert changed(db, "move", {"ids": [second]}, to="other") == 1
    assert db.drain("other") == [second]
    make_due(db, *key_timers(db))
    assert settle(db)[0] == [] and key_timers(db) == []


def test_two_claims_at_once_do_not_spend_one_token(db, connect):
    ids = db.enqueue_many(2, key="a", key_rate="1/h")
    serve(db)
    other = connect()
    other.run("BEGIN")
    assert other.claim().ids == ids[:1]
    assert impatient(db).claim().ids == []
    other.run("ROLLBACK")
    assert settle(db)[0] == ids[:1]


@pytest.mark.parametrize("ending", ["COMMIT", "ROLLBACK"])
def test_a_key_is_woken_though_its_turn_came_while_its_timer_was_being_promoted(
    db, connect, ending
):
    options = {"key": "a", "key_rate": "1/h"}
    ids = db.enqueue_many(2, **options)
    settle(db)
    make_due(db, *key_timers(db))
    holder, promoter = connect(), connect()
    holder.run("BEGIN; SELECT pgrondo._try_lock_queue('default')")
    promoter.run("BEGIN")
    promoter.claim()
    holder.run("COMMIT")
    db.enqueue(**options)
    assert impatient(db).claim().ids == []
    promoter.run(ending)
    assert hours_to_wait(db) == 1
    pass_time(db, "61 min")
    assert settle(db)[0] == ids[1:]


def test_a_new_timer_wakes_the_other_workers(db, connect):
    db.enqueue_many(2, key="a", key_rate="1/h")
    serve(db)
    sleeper = connect()
    sleeper.run(f"LISTEN {db.call('doorbell', 'default')}")
    sleeper.call("fall_asleep", "default")
    assert len(db.claim(9).ids) == 1
    assert list(sleeper.conn.notifies(timeout=60, stop_after=1))
    (status,) = sleeper.column("SELECT status FROM pgrondo.look('{default}')")
    assert not status["more"] and status["wait"] > 3500


def waiting_keys(db, count):
    db.run(
        """SELECT count(*) FROM pgrondo.enqueue_jobs((
               SELECT jsonb_agg(jsonb_build_object('kind', 'k', 'options', jsonb_build_object(
                   'key', n / 2, 'key_rate', '1/h')))
               FROM generate_series(0, 2 * %s - 1) n))""",
        count,
    )


def test_keys_that_wait_cost_an_idle_worker_no_more_than_one_does(db):
    def idle_cost():
        db.drain()
        claim_cost(db, max_jobs=9)
        buffers(db, "look('{default}')")
        return claim_cost(db, max_jobs=9)

    waiting_keys(db, 1)
    one = idle_cost()
    waiting_keys(db, 1000)
    assert idle_cost() <= 2 * one
    assert len(key_timers(db)) == 1000


def test_a_row_of_keys_without_tokens_does_not_make_a_worker_pause(db):
    waiting_keys(db, 100)
    claim = start(db, 100)
    assert len(claim.ids) == 100
    job = db.enqueue(key="new")
    while not (claim := db.claim()).ids:
        assert claim.status["wait"] == 0.001
    assert claim.ids == [job]


def test_an_old_snapshot_does_not_slow_a_keys_turn(db, connect):
    hold_old_snapshot(connect())
    db.enqueue_many(60, key="a", key_rate="1/h", key_burst=100)
    serve(db)
    reads = [entries_read(db, "key_bucket_pkey", db.claim) for _ in range(50)]
    assert reads[-1] <= reads[2]


def test_upkeep_forgets_a_full_bucket_and_keeps_a_debt(db):
    db.enqueue(key="a", key_rate="1/h")
    db.enqueue(key="b", key_rate="1/h", cost=5)
    db.drain()
    for interval, kept, limited in (("2h", ["b"], True), ("4h", [], False)):
        pass_time(db, interval)
        db.run("CALL pgrondo.maintain()")
        assert db.column("SELECT key FROM pgrondo.key_bucket") == kept
        assert db.claim().status["limited"] == limited


def test_explain_says_when_the_key_has_its_tokens(db):
    db.heartbeat(queues=["default"], lease="1h")
    options = {"key": "acme", "key_rate": "1/h", "key_burst": 5}
    ids = [db.enqueue(cost=cost, **options) for cost in (3, 5, 1)]
    settle(db)
    for job in ids[1:]:
        reason, detail = db.explain(job)
        assert reason == "key_rate" and '"acme" is limited to 1/h' in detail and "3 h" in detail


def test_a_huge_cost_at_a_tiny_rate_fails_no_claim(db):
    ids = db.enqueue_many(2, key="a", key_rate="0.000000001/5000w", cost=10**9)
    assert settle(db)[0] == ids[:1]


def test_bad_rates_and_costs_are_refused_with_their_cause(db):
    rates = ("10", "0/s", "fast", "", 10, {}, True)
    for options, cause in [
        *[({"key": "a", "key_rate": rate}, "a rate must be a count above 0") for rate in rates],
        ({"key_rate": "1/s"}, "key_rate needs a key"),
        ({"key": "a", "key_burst": 2}, "key_burst needs a key_rate"),
        ({"key": "a", "key_rate": "1/s", "key_burst": 0}, "key_burst must be a whole number"),
        *[({"cost": cost}, "cost must be a whole number") for cost in (0, -1, 0.5, "x", 10**10)],
    ]:
        with refused(cause):
            db.enqueue(**options)
    for settings, cause in [
        ({"key_rate": "often"}, "a rate must be"),
        ({"key_burst": 2}, "key_burst needs a key_rate"),
        ({"step_attempts": 0}, "step_attempts must be"),
    ]:
        with refused(cause):
            db.call("configure_queue", "default", settings)
    assert db.rows("SELECT * FROM pgrondo.queues") == []


@pytest.mark.parametrize("how", ["expires", "is postponed"])
def test_a_key_does_not_sleep_for_a_costly_job_that_has_left(db, how):
    terms = {"key": "a", "key_rate": "1/h", "key_burst": 10}
    db.enqueue(cost=8, **terms), db.drain()
    soon = db.value("SELECT (clock_timestamp() + interval '500 ms')::text")
    db.enqueue(cost=10, unique_key="u", expires_at=soon if how == "expires" else None, **terms)
    behind = db.enqueue(**terms)
    early = settle(db)[0]
    if how == "is postponed":
        db.enqueue(unique_key="u", on_duplicate="replace", delay="1d")
    assert wait_until("the job behind it starts", lambda: early + start(db).ids) == [behind]


def test_no_call_takes_a_keys_timer_for_a_job(db):
    db.enqueue_many(2, key="a", key_rate="1/h"), settle(db)
    (timer,) = key_timers(db)
    assert [db.call(function, timer) for function in ("cancel", "retry", "erase")] == [False] * 3
    assert db.rows("SELECT id, state FROM pgrondo.results(%s::bigint[])", [timer]) == [
        (timer, None)
    ]
    with refused("is unknown"):
        db.call("signal", timer, "go")
    assert key_timers(db) == [timer]
