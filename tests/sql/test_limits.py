"""Rate limits, the cap on running jobs, and pausing."""

from engine import wait_until
from interleaving import impatient, refused, waiting
from shortcuts import make_due, start


def configure(db, queue="default", **settings):
    db.call("configure_queue", queue, settings)


def pass_time(db, interval):
    db.run("UPDATE pgrondo.bucket SET counted_at = counted_at - %s::interval", interval)


def test_a_burst_starts_at_once_and_the_rest_at_the_rate(db):
    configure(db, rate="1/h", burst=5)
    db.enqueue_many(20)
    assert len(db.claim(3).ids) + len(db.claim(9).ids) == 5
    status = db.claim().status
    assert (status["held"], status["more"], status["limited"]) == ("rate_limit", False, True)
    assert 3000 < status["wait"] <= 3600
    pass_time(db, "150 min")
    assert len(db.claim(9).ids) == 2
    assert db.claim().status["wait"] <= 1800
    pass_time(db, "30 days")
    assert len(db.claim(9).ids) == 5


def test_a_token_comes_by_itself(db):
    configure(db, rate="20/s")
    ids = db.enqueue_many(2)
    assert db.claim(9).ids == ids[:1]
    assert wait_until("a token comes", lambda: db.claim(9).ids) == ids[1:]


def test_only_jobs_that_start_spend_tokens(db):
    configure(db, rate="1/d", burst=3)
    db.enqueue_many(4, expires_at="2001-01-01")
    db.enqueue_many(4, key="a", key_limit=1)
    assert len(start(db).ids + start(db).ids) == 1
    db.enqueue_many(4)
    assert len(start(db).ids) == 2


def test_a_clock_that_steps_back_takes_no_token_away(db):
    configure(db, rate="1/h", burst=2)
    db.enqueue_many(3)
    db.claim()
    pass_time(db, "-1 day")
    assert len(db.claim(9).ids) == 1


def test_queues_share_a_named_limit_and_obey_the_tightest(db):
    db.call("set_rate_limit", "api", "1/h", 5)
    configure(db, "a", rate_limits=["api"], rate="1/h", burst=2)
    configure(db, "b", rate_limits=["api"])
    for queue in "ab":
        db.enqueue_many(9, queue=queue)
    assert [len(db.claim(9, queue).ids) for queue in "abab"] == [2, 3, 0, 0]
    assert db.rows("SELECT * FROM pgrondo.rate_limits") == [("api", "1/h", 5, ["a", "b"])]
    configure(db, "b", rate_limits=[])
    assert len(db.claim(9, "b").ids) == 6


def test_two_claims_at_once_do_not_spend_one_token(db, connect):
    db.call("set_rate_limit", "api", "1/h", 1)
    for queue in "ab":
        configure(db, queue, rate_limits=["api"])
        db.enqueue(queue=queue)
    other = connect()
    other.run("BEGIN")
    assert other.claim(1, "a").ids
    claim = impatient(db).claim(1, "b")
    assert (claim.ids, claim.status["more"]) == ([], True)
    other.run("ROLLBACK")
    assert db.claim(1, "b").ids


def test_a_cap_counts_the_jobs_of_all_workers_and_those_from_before_it(db, connect):
    db.enqueue_many(20)
    early = connect().claim(2)
    configure(db, max_running=5)
    assert len(db.claim(2).ids) == 2
    pass_time(db, "1 min")
    assert len(db.claim(9).ids) == 1
    assert db.claim().status["held"] == "queue_limit"
    db.finish(early, outcome="failed", delay="1h")
    assert len(db.claim(9).ids) == 2


def test_a_cap_that_is_set_again_counts_what_started_in_between(db):
    db.enqueue_many(20)
    configure(db, max_running=2)
    db.claim()
    pass_time(db, "1 min")
    db.claim()
    configure(db, max_running=None)
    db.claim(3)
    configure(db, max_running=6)
    assert len(db.claim(9).ids) == 1


def test_a_cap_counts_a_claim_that_was_under_way_when_it_was_set(db, connect):
    for _ in range(9):
        db.enqueue()
    early = connect()
    early.run("BEGIN")
    early.claim(2)
    configure(db, max_running=4)
    db.claim()
    early.run("COMMIT")
    assert len(db.claim(9).ids) == 1


def test_two_claims_at_once_do_not_exceed_a_cap(db, connect):
    configure(db, max_running=1)
    db.enqueue()
    db.enqueue()
    other = connect()
    other.run("BEGIN")
    assert other.claim().ids
    assert impatient(db).claim().ids == []


def test_a_paused_queue_takes_jobs_and_starts_none(db):
    running = db.enqueue()
    claim = db.claim()
    assert db.call("pause", "default", "maintenance", "ops")
    assert not db.call("pause", "default", "another reason")
    ids = [db.enqueue(), db.enqueue(key="a"), db.enqueue(delay=9), db.enqueue(after=[running])]
    make_due(db, ids[2])
    assert db.finish(claim) == {}
    claim = start(db)
    assert (claim.ids, claim.status["more"], claim.status["held"]) == ([], False, "paused")
    assert db.rows("SELECT paused_by, pause_reason FROM pgrondo.queues") == [("ops", "maintenance")]
    assert (db.call("resume", "default"), db.call("resume", "default")) == (True, False)
    assert sorted(db.drain()) == ids


def test_an_operator_s_open_transaction_holds_up_no_producer_or_worker(db, connect):
    operator = connect()
    operator.run("BEGIN")
    operator.call("pause", "default")
    impatient(db).enqueue(key="a")
    plain = db.enqueue()
    assert db.claim(9).ids == [plain]


def test_a_limit_cannot_be_dropped_while_a_queue_starts_to_use_it(db, connect):
    db.call("set_rate_limit", "api", "1/s")
    user, dropper = connect(), connect()
    user.run("BEGIN")
    configure(user, rate_limits=["api"])
    with waiting(db, dropper, lambda: dropper.call("drop_rate_limit", "api")) as dropped:
        user.run("COMMIT")
    with refused('is used by "default"'):
        dropped.result()
    configure(db, rate_limits=None)
    assert (db.call("drop_rate_limit", "api"), db.call("drop_rate_limit", "api")) == (True, False)


def test_bad_settings_are_refused_with_their_cause(db):
    db.call("set_rate_limit", "stripe", "5/10s")
    rates = ("10", "0/s", "-1/s", "10/0s", "10/", "1/lightyear", "10/5", "", 10, {})
    bad = [
        *[({"rate": rate}, "a rate must be a count above 0 per duration") for rate in rates],
        ({"burst": 5}, "burst needs a rate"),
        ({"key_limit": 0}, "key_limit must be a whole number"),
        ({"max_running": "many"}, "max_running must be a whole number"),
        *[({"low_priority_share": share}, "from 0 to 0.5") for share in (0.6, -1, "0.1", True)],
        ({"rate_limits": ["strip"]}, 'no rate limit named "strip"'),
        ({"rate_limits": [None]}, "must be text"),
        ({"max_runing": 1}, 'did you mean "max_running"'),
    ]
    for settings, cause in bad:
        with refused(cause):
            configure(db, **settings)
    for args, cause in ((("x", None), "a rate must be"), (("x", "1/s", 0), "burst must be")):
        with refused(cause):
            db.call("set_rate_limit", *args)
    assert db.rows("SELECT * FROM pgrondo.queues") == []
