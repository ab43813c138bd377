"""A claim with a mark takes an only job the short way, and answers as any claim would."""

import pytest
from engine import wait_until
from interleaving import entries_read, hold_old_snapshot, impatient, patch, prepared, refused


def close_the_usual_way(db):
    patch(db, "_serve_queue", lambda text: text.replace("\nBEGIN\n", "\nBEGIN\nASSERT false;\n"))


def test_an_only_job_is_taken_the_short_way_on_any_session(db, connect):
    unrelated = connect()
    unrelated.run("BEGIN; SELECT pg_current_xact_id()")
    db.enqueue(delay="1h")
    mark = connect().claim().mark
    unrelated.run("COMMIT")
    job = db.enqueue("greet", {"name": "Ada"}, priority=2, meta={"a": 1})
    db.run("BEGIN")
    usual = db.claim(10)
    db.run("ROLLBACK")

    close_the_usual_way(db)
    short = db.claim(10, mark=mark)
    assert short.jobs == usual.jobs and short.ids == [job]
    assert short.status == usual.status | {"wait": pytest.approx(3600, abs=120)}
    assert db.state(job) == "running"
    assert db.finish(short) == {} and db.state(job) == "completed"


@pytest.mark.parametrize("first", ["job", "timer", "known timer", "late job", "late timer"])
def test_a_mark_changes_no_order(db, connect, first):
    producer = connect()
    options = {"priority": 1} | ({"delay": "50ms"} if "timer" in first else {})
    if first == "known timer":
        # An hour ahead, so that the mark is taken in time. Both are then moved to the past.
        urgent = producer.enqueue(priority=1, delay="1h")
    elif "late" in first:
        producer.run("BEGIN")
        urgent = producer.enqueue(**options)
        db.enqueue(queue="other")
    mark = db.claim().mark
    assert mark
    if first == "known timer":
        db.run("UPDATE pgrondo.timer SET due = due - interval '1h'")
        mark[2] -= 3600
    plain = db.enqueue()
    if "late" in first:
        producer.run("COMMIT")
    elif first != "known timer":
        urgent = producer.enqueue(**options)
    sql = "SELECT NOT EXISTS (SELECT FROM pgrondo.timer WHERE due > clock_timestamp())"
    wait_until("the timer is due", lambda: db.value(sql))
    worker = connect()
    assert worker.claim(mark=mark).ids == [urgent]
    assert worker.claim(mark=mark).ids == [plain]


@pytest.mark.parametrize(
    "hold", ["pause('default')", """configure_queue('default', '{"rate": "1/h"}')"""]
)
def test_a_mark_passes_no_pause_or_limit(db, hold):
    mark = db.claim().mark
    db.run(f"SELECT pgrondo.{hold}")
    started = []
    for _ in range(2):
        db.enqueue()
        started += db.claim(mark=mark).ids
    assert len(started) == ("rate" in hold)


def test_a_mark_takes_no_more_than_was_asked_and_no_expired_or_locked_job(db, connect):
    mark = db.claim().mark
    ids = db.enqueue_many(2)
    assert db.claim(0, mark=mark).ids == []
    assert [db.claim(mark=mark).ids for _ in ids] == [[job] for job in ids]

    expired = db.enqueue(expires_at="2020-01-01T00:00:00Z")
    assert (db.claim(mark=mark).ids, db.state(expired)) == ([], "cancelled")

    locked, canceller = db.enqueue(), connect()
    canceller.run("BEGIN")
    canceller.call("cancel", locked)
    claim = impatient(db).claim(mark=mark)
    assert (claim.ids, claim.status["more"], claim.mark) == ([], True, None)


def test_a_claim_with_a_mark_that_is_prepared_and_rolled_back_hides_nothing(db):
    mark = db.claim().mark
    job = db.enqueue()
    db.run("BEGIN")
    assert db.claim(mark=mark).ids == [job]
    assert db.claim().ids == []
    with prepared(db) as end:
        end("ROLLBACK")
    assert db.claim().ids == [job]


def test_a_claim_with_a_mark_reads_no_more_under_an_old_snapshot(db, connect):
    old = connect()
    hold_old_snapshot(old)
    old.run("SELECT pg_current_xact_id()")

    def cost():
        mark = db.claim().mark
        db.enqueue()
        return entries_read(db, "ready_order", lambda: db.claim(mark=mark))

    assert {cost() for _ in range(40)} == {1}


def test_a_wrong_mark_hides_no_job_and_a_malformed_one_is_refused(db):
    job = db.enqueue()
    assert db.claim(mark=[str(1 << 50), "{}", None]).ids == [job]
    with refused("mark must be what an earlier claim"):
        db.claim(mark=7)
