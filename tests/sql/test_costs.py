"""A job's cost under the rate limits of its queue."""

import pytest
from shortcuts import changed, start
from test_limits import configure, pass_time


@pytest.mark.parametrize("options", [{}, {"key": "a"}])
def test_a_start_takes_its_cost_and_the_rest_keep_their_order(db, options):
    configure(db, rate="1/h", burst=10)
    ids = db.enqueue_many(5, cost=4, **options)
    assert start(db).ids == ids[:2]
    status = db.claim(9).status
    assert (status["held"], status["wait"]) == ("rate_limit", 5)
    pass_time(db, "121 min")
    assert db.claim(9).ids == ids[2:3]
    pass_time(db, "1 day")
    assert db.claim(9).ids == ids[3:]


def test_a_cost_above_the_burst_starts_on_a_full_bucket_and_leaves_a_debt(db):
    configure(db, rate="1/h", burst=3)
    cheap, costly, behind = db.enqueue(), db.enqueue(cost=10), db.enqueue_many(5)
    assert (db.claim(9).ids, db.claim(9).ids) == ([cheap], [])
    pass_time(db, "61 min")
    assert db.claim(9).ids == [costly]
    assert round(db.claim().status["wait"] / 3600) == 8
    pass_time(db, "481 min")
    assert db.claim(9).ids == behind[:1]


def test_a_cost_is_taken_from_each_limit_and_a_refused_start_pays_none(db):
    db.call("set_rate_limit", "api", "1/h", 6)
    configure(db, rate="1/h", burst=100, rate_limits=["api"], key_rate="1/h", key_burst=50)
    ids = db.enqueue_many(3, key="a", cost=4)
    assert (start(db).ids, start(db).ids) == (ids[:1], [])
    sql = "SELECT round(tokens) FROM pgrondo.bucket UNION ALL "
    assert sorted(db.column(sql + "SELECT round(tokens) FROM pgrondo.key_bucket")) == [2, 46, 96]


def share_a_limit(db, **options):
    db.call("set_rate_limit", "api", "1/h", 5)
    for queue in ("cheap", "costly"):
        configure(db, queue, rate_limits=["api"])
    db.enqueue_many(99, queue="cheap")
    db.enqueue_many(9, queue="costly", cost=5, **options)
    assert len(db.claim(9, "cheap").ids) == 5


@pytest.mark.parametrize("key", [None, "a"])
@pytest.mark.parametrize("order", [("cheap", "costly"), ("costly", "cheap")])
def test_neither_cheap_nor_costly_jobs_starve_the_others_of_a_shared_limit(db, order, key):
    share_a_limit(db, key=key)
    started = {"cheap": 0, "costly": 0}
    for _ in range(20):
        for queue in order * 2:
            started[queue] += len(db.claim(9, queue).ids)
        pass_time(db, "1h")
    assert min(started.values()) >= 2
    assert 14 <= started["cheap"] + 5 * started["costly"] <= 19


@pytest.mark.parametrize("why", ["its time passes", "the rate changes"])
def test_tokens_are_not_kept_for_a_queue_that_does_not_come_back(db, why):
    share_a_limit(db)
    db.claim(9, "costly")
    pass_time(db, "1 day")
    assert db.claim(9, "cheap").ids == []
    if why == "the rate changes":
        db.call("set_rate_limit", "api", "2/h", 5)
    else:
        db.run("UPDATE pgrondo.token_line SET places = jsonb_set(places, '{0, until}', '0')")
    assert len(db.claim(9, "cheap").ids) == 5


def expire(db, job):
    for table in ("ready", "blocked"):
        db.run(
            f"""UPDATE pgrondo.{table}
                SET traits = traits || jsonb_build_object('expires_at', now())
                WHERE traits ? 'cost'"""
        )


LEAVES = {
    "cancelled": lambda db, job: db.call("cancel", job),
    "moved": lambda db, job: changed(db, "move", {"ids": [job]}, to="elsewhere"),
    "expired": expire,
    "postponed": lambda db, job: db.enqueue(unique_key="u", on_duplicate="replace", delay="1d"),
}
IS_HELD = {
    "paused": lambda db, job: db.call("pause", "default"),
    "backed off": lambda db, job: db.call("back_off", "default", "3600"),
}


def costly_job_in_line(db, how=None, **options):
    """Its queue has 2 tokens, of the 10 that it needs."""
    db.enqueue(cost=8), db.drain()
    job = db.enqueue(cost=10, unique_key="u" if how == "postponed" else None, **options)
    assert start(db).status["held"] == "rate_limit"
    return job


@pytest.mark.parametrize("key", [None, "a"])
@pytest.mark.parametrize("how", LEAVES)
def test_a_queue_does_not_wait_for_the_tokens_of_a_job_that_has_left(db, how, key):
    configure(db, rate="1/h", burst=10)
    job, behind = costly_job_in_line(db, how, key=key), db.enqueue(key=key)
    assert start(db).ids == []
    LEAVES[how](db, job)
    assert start(db).ids + start(db).ids == [behind]


@pytest.mark.parametrize("how", LEAVES | IS_HELD)
def test_nor_do_the_queues_that_share_its_limit(db, how):
    db.call("set_rate_limit", "api", "1/h", 10)
    for queue in ("default", "other"):
        configure(db, queue, rate_limits=["api"])
    job, other = costly_job_in_line(db, how), db.enqueue(queue="other")
    status = db.claim(9, "other").status
    assert (status["held"], status["wait"]) == ("rate_limit", 5)
    (LEAVES | IS_HELD)[how](db, job)
    assert db.claim(9, "other").ids == [other]


@pytest.mark.parametrize("key", [None, "a"])
def test_an_urgent_job_passes_a_costly_one_which_then_gets_its_tokens(db, key):
    configure(db, rate="1/h", burst=10)
    costly = costly_job_in_line(db, key=key)
    db.enqueue(key=key)
    urgent = db.enqueue(priority=1)
    assert (start(db).ids, start(db).ids) == ([urgent], [])
    pass_time(db, "1 day")
    assert start(db).ids == [costly]


def test_tokens_are_not_kept_for_a_queue_that_its_own_rate_holds(db):
    db.call("set_rate_limit", "api", "1/s", 5)
    configure(db, "slow", rate="1/d", burst=5, rate_limits=["api"])
    configure(db, "quick", rate_limits=["api"])
    db.enqueue_many(2, queue="slow", cost=4)
    db.enqueue_many(9, queue="quick")
    assert len(db.claim(9, "slow").ids) == 1
    pass_time(db, "1 min")
    assert db.claim(9, "slow").status["held"] == "rate_limit"
    assert len(db.claim(9, "quick").ids) == 5


def test_a_cost_counts_against_no_cap_and_nothing_without_a_rate(db):
    ids = db.enqueue_many(6, cost=10**9)
    assert db.claim(2).ids == ids[:2]
    configure(db, max_running=5)
    assert db.claim(9).ids == ids[2:5]


def test_explain_says_how_many_tokens_are_needed(db):
    db.heartbeat(queues=["default"], lease="1h")
    configure(db, rate="1/h", burst=10)
    _, second = db.enqueue_many(2, cost=7)
    db.claim(9)
    reason, detail = db.explain(second)
    assert reason == "rate_limit" and "needs 7 tokens, which come in 4 h" in detail


def hold_the_key(db, how):
    """Key a has a job that runs, or has run."""
    if how == "backs off":
        db.call("back_off", "default", "3600", "a")
    elif how == "lacks tokens":
        configure(db, key_rate="1/d", key_burst=10)
    else:
        configure(db, key_limit=1)


def start_a_job_of_the_key(db, how):
    """It leaves 2 tokens of 10, both to the queue and to its key."""
    db.enqueue(key="a", cost=8, key_rate="1/d", key_burst=10)
    claim = start(db)
    if how == "waits for a retry":
        db.finish(claim, outcome="failed", delay="1h")


KEY_IS_HELD = ["backs off", "lacks tokens", "is at its limit", "waits for a retry"]


@pytest.mark.parametrize("since", ["before", "after"])
@pytest.mark.parametrize("queue", ["default", "other"])
@pytest.mark.parametrize("how", KEY_IS_HELD)
def test_tokens_are_not_kept_for_a_job_whose_key_cannot_start_it(db, how, queue, since):
    db.call("set_rate_limit", "api", "1/h", 10)
    for name in ("default", "other"):
        configure(db, name, rate_limits=["api"])
    start_a_job_of_the_key(db, how)
    db.run("UPDATE pgrondo.bucket SET tokens = 0")
    if since == "before":
        hold_the_key(db, how)
    db.enqueue(key="a", cost=10)
    cheap = db.enqueue(queue=queue, key="b")
    assert start(db).ids == []
    if since == "after":
        hold_the_key(db, how)
    pass_time(db, "2h")
    assert start(db).ids + start(db, queue=queue).ids == [cheap]


def test_a_costly_job_behind_a_held_key_still_gets_its_tokens(db):
    share_a_limit(db, key="b")
    db.enqueue(queue="costly", key="a", cost=5, priority=1)
    db.call("back_off", "costly", "3600", "a")
    started = []
    for _ in range(7):
        pass_time(db, "1h")
        started += start(db, queue="costly").ids
        db.claim(9, "cheap")
    assert [db.job(job).key for job in started] == ["b"]
