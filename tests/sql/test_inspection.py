"""What operators are told of kinds, workers, keys and a job's surroundings."""

import math
import random

import pytest
from interleaving import refused
from shortcuts import end, kill, lapse, serve, start


def hand_over(db, kind, runs, failed=0, ago="0"):
    """A heartbeat with these run times, in seconds, as if it had come some time ago."""
    buckets = [512 + int(4 * math.log2(seconds * 1e6)) for seconds in runs]
    counts = {
        "counters": [0, 1, *buckets],
        "counts": [len(runs) - failed, failed] + [1] * len(runs),
    }
    db.heartbeat(kind_counts=[{"kind": kind, **counts}])
    sql = "UPDATE pgrondo.kind_delta SET at = at - %s::interval WHERE at > now() - interval '9s'"
    db.run(sql, ago)


def figures(db, period="hour"):
    return {row.kind: row for row in db.rows("SELECT * FROM pgrondo.kind_figures(%s)", period)}


def test_the_figures_of_kinds_are_the_same_before_and_after_upkeep_has_folded_them(db):
    draw = random.Random(1)
    runs = sorted(draw.lognormvariate(-2, 1.5) for _ in range(1000))
    hand_over(db, "mail", [9], ago="30 hours")
    hand_over(db, "gone", [1, 1], ago="90 minutes")
    hand_over(db, "mail", [0.01] * 10, ago="90 minutes")
    hand_over(db, "mail", runs[::2], failed=7, ago="20 minutes")
    hand_over(db, "mail", runs[1::2], ago="1 minute")
    for unfolded in (5, 0):
        assert db.value("SELECT count(*) FROM pgrondo.kind_delta") == unfolded
        hour, day = figures(db), figures(db, "day")
        mail = hour["mail"]
        assert (mail.attempts, mail.completed, mail.failed, mail.wait_p50) == (1000, 993, 7, None)
        truth = (runs[499], runs[949], runs[989])
        assert (mail.run_p50, mail.run_p95, mail.run_p99) == pytest.approx(truth, rel=0.1)
        assert 1000 / 65.1 < mail.per_minute <= 1000 / 60
        assert mail.previous["run_p95"] == pytest.approx(0.01, rel=0.1)
        assert (hour["gone"].attempts, hour["gone"].previous["attempts"]) == (0, 2)
        assert (day["mail"].attempts, day["mail"].previous["attempts"]) == (1010, 1)
        db.run("CALL pgrondo.maintain()")
    db.run("SELECT pgrondo._sweep_kind_counts(now() + interval '50 hours')")
    assert db.value("SELECT count(*) FROM pgrondo.kind_total") == 0
    with refused('did you mean "hour"'):
        figures(db, "hours")


def test_counts_that_make_no_sense_cost_no_heartbeat(db):
    good = {"kind": "a", "counters": [0], "counts": [1]}
    odd = [{"kind": ""}, {"counts": [-1]}, {"counts": [1, 2]}, {"counters": [1e9]}, {"counts": "x"}]
    for counts in [5, {}, [5], *([good | change] for change in odd)]:
        assert db.heartbeat(kind_counts=counts)["lost"] == []
    assert (figures(db), db.value("SELECT info FROM pgrondo.workers")) == ({}, {})


def test_a_kind_is_unknown_until_a_worker_of_its_queue_names_it(db):
    jobs = db.enqueue_many(3, "typo")
    db.heartbeat(queues=["default"], kinds=["type"])
    db.finish(db.claim(3), outcome="unknown_kind")
    assert db.rows("SELECT * FROM pgrondo.unknown_kinds()") == [("default", "typo", 3, jobs[0])]
    db.heartbeat(queues=["default"], kinds=["typo"])
    assert db.rows("SELECT * FROM pgrondo.unknown_kinds()") == []


def test_a_worker_is_late_and_then_lost_with_its_jobs_until_it_beats_again(db, connect):
    worker, jobs = connect(), db.enqueue_many(2, "mail")
    claim = worker.claim(2)
    for pace, late in ((60, False), (1e-9, True)):
        worker.heartbeat(claim, beats_every=pace)
        assert db.rows("SELECT alive, late FROM pgrondo.workers") == [(True, late)]
    assert db.rows("SELECT id, kind FROM pgrondo.worker_jobs()") == [(job, "mail") for job in jobs]
    lapse(db, worker, claim)
    db.run("CALL pgrondo.maintain()")
    lost = "SELECT id, rescued, jobs FROM pgrondo.lost_workers()"
    assert db.rows(lost) == [(worker.worker, 2, jobs)]
    worker.heartbeat()
    assert db.rows(lost) == []


def test_held_keys_have_their_reasons_and_free_keys_are_left_out(db):
    db.enqueue_many(3, key="full", key_limit=1)
    db.enqueue_many(4, key="slow", key_rate="1/h")
    db.enqueue(key="free", key_limit=2)
    db.run("""SELECT pgrondo.back_off('default', '"1h"', 'off')""")
    start(db)
    start(db)
    assert db.rows("SELECT key, reason, waiting, key_limit, key_rate FROM pgrondo.held_keys()") == [
        ("slow", "key_rate", 3, None, "1/h"),
        ("full", "key_limit", 2, 1, None),
        ("off", "back_off", 0, None, None),
    ]
    assert db.rows("SELECT * FROM pgrondo.held_keys('other')") == []


def test_a_key_is_no_longer_held_once_its_back_off_or_its_rate_is_lifted(db):
    db.run("""SELECT pgrondo.configure_queue('default', '{"key_rate": "1/h"}'),
                     pgrondo.back_off('default', '"1h"', 'off')""")
    db.enqueue_many(3, key="slow"), db.enqueue(key="off")
    start(db), start(db)
    held = "SELECT key, reason FROM pgrondo.held_keys()"
    assert db.rows(held) == [("slow", "key_rate"), ("off", "back_off")]
    db.call("resume", "default")
    start(db)
    assert db.rows(held) == [("slow", "key_rate")]
    db.run("""SELECT pgrondo.configure_queue('default', '{"key_rate": null}')""")
    assert db.rows(held) == []


@pytest.mark.parametrize("options", [{}, {"key": "acme"}])
def test_a_job_that_is_run_early_is_no_longer_due_later(db, options):
    job = db.enqueue(delay="1h", **options)
    is_due = f"SELECT run_at <= coalesce(started_at, now()) FROM pgrondo.job({job})"
    assert not db.value(is_due)
    db.call("retry", job)
    assert db.value(is_due)
    claim = start(db)
    assert db.value(is_due)
    db.finish(claim, [job])
    assert db.value(is_due)


def test_a_sample_of_parents_has_the_dead_one_first(db):
    parents = db.enqueue_many(30)
    child = db.enqueue(after=parents)
    claim = start(db)
    db.finish(claim, parents[:-1])
    db.finish(claim, parents[-1:], outcome="failed", fatal=True)
    sample = db.value("SELECT parents FROM pgrondo.job_details(%s)", child)
    assert sample["total"] == 30
    assert [job["id"] for job in sample["jobs"]] == parents[-1:] + parents[:11]


def test_the_backlog_is_known_by_the_minute_without_upkeep(db):
    db.enqueue()
    db.run("CALL pgrondo.maintain()")
    db.enqueue_many(20)
    serve(db)
    db.finish(db.claim(5))
    rows = db.rows("SELECT * FROM pgrondo._backlog_changes()")
    assert (rows[0], sum(row.jobs for row in rows[1:])) == ((None, "default", 1), 15)


def test_a_search_ignores_how_json_is_spaced_and_quoted_between_its_words(db):
    job = db.enqueue(args={"order": 420, "note": "a.b (c) \\d"})
    db.enqueue(args={"order": 7, "amount": 420, "note": "axb c"})
    for text in ("order 420", '"order":420', "ORDER: 420 ", "a.b (c) \\\\d", '"a.b'):
        assert [j["id"] for j in db.call("list_jobs", {"search": text})["jobs"]] == [job], text
    for text in ('"420"', "\t"):
        assert db.call("list_jobs", {"search": text})["jobs"] == [], text


def test_jobs_that_have_failed_are_found_in_any_state(db):
    end(db, db.enqueue())
    mended = db.enqueue()
    end(db, mended, outcome="failed", delay=0)
    end(db, mended)
    kill(db, dead := db.enqueue())
    assert [j["id"] for j in db.call("list_jobs", {"failed": True})["jobs"]] == [dead, mended]


def test_a_cause_keeps_a_status_and_a_tracebacks_exception(db):
    frames = "Traceback (most recent call last):\n" + '  File "a.py", line 1\n    f()\n' * 20
    for error, cause in [
        ("HTTP 503 from partner 12", "HTTP 503 from partner #"),
        ("order 503 failed with status code 410", "order # failed with status code 410"),
        ("404 Client Error: for /users/7", "404 Client Error: for /users/#"),
        ("code 123456 expired", "code # expired"),
        (frames + "db.Error: no row 5\nDETAIL: more\n", "db.Error: no row #"),
    ]:
        kill(db, job := db.enqueue(), error=error)
        assert db.value("SELECT cause FROM pgrondo.dead WHERE id = %s", job) == cause
    assert db.explain(job).detail.endswith(": db.Error: no row 5")
