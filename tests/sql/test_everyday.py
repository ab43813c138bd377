"""Jobs that are enqueued singly, with options and results, are claimed and finished in sets."""

import random

import psycopg
import pytest
from interleaving import hold_old_snapshot, impatient, patch, stopped
from psycopg.types.json import Jsonb
from test_no_decay import buffers

EVERYDAY = {"max_attempts": 5, "timeout": "30s", "priority": 2}


def singles(db, count, **options):
    sql = """SELECT pgrondo.enqueue('k', '{}', 'default',
                 %s || jsonb_build_object('meta', jsonb_build_object('traceparent', n)))
             FROM generate_series(1, %s::int) n"""
    return db.column(sql, EVERYDAY | options, count)


def finish(db, claim, outcomes):
    sql = "SELECT * FROM pgrondo.finish(%s::bigint[], %s::bigint[], %s::jsonb[])"
    reports = [outcome and Jsonb(outcome) for outcome in outcomes.values()]
    return db.rows(sql, [claim.lease] * len(outcomes), list(outcomes), reports)


def test_single_jobs_share_running_tickets_and_keep_their_own_traces(db):
    ids = singles(db, 200)
    claim = db.claim(150)
    assert claim.ids == ids[:150]
    assert [job.options for job in claim.jobs] == [
        EVERYDAY | {"timeout": 30, "meta": {"traceparent": n + 1}} for n in range(150)
    ]
    assert db.value("SELECT count(*) FROM pgrondo.running") == 3


@pytest.mark.parametrize("seed", range(4))
def test_any_mix_of_tickets_is_claimed_in_order_and_to_the_number(db, seed):
    rng, ids = random.Random(seed), []
    for _ in range(25):
        count = rng.choice([1, 11, 13, 40, 90])
        ids += rng.choice(
            [
                lambda n: singles(db, n),
                lambda n: singles(db, n, max_attempts=rng.randint(1, 2)),
                lambda n: singles(db, n // 4, expires_at="2100-01-01"),
                lambda n: db.enqueue_many(n, **EVERYDAY),
            ]
        )(count)
    while ids:
        size = rng.choice([1, 24, 37, 64, 200])
        assert db.claim(size).ids == ids[:size]
        del ids[:size]


def test_a_claim_of_many_singles_locks_only_what_it_takes(db, connect):
    ids = singles(db, 30) + db.enqueue_many(100, **EVERYDAY) + singles(db, 100)
    other = connect()
    other.run("BEGIN")
    assert other.claim(130).ids == ids[:130]
    assert impatient(db).claim(500).ids == ids[130:]


def test_a_claim_of_many_singles_skips_locked_ones_and_finds_them_later(db, connect):
    ids, other = singles(db, 100), connect()
    other.run("BEGIN")
    other.call("cancel", ids[50])
    assert impatient(db).claim(80).ids == ids[:50] + ids[51:81]
    other.run("ROLLBACK")
    assert db.claim(80).ids == [ids[50], *ids[81:]]


def test_a_claim_of_many_singles_leaves_those_that_commit_during_it(db, connect):
    slow, worker = connect(), connect()
    slow.run("BEGIN")
    late = singles(slow, 1)
    first = singles(db, 20)
    with stopped(db, worker, lambda: worker.claim(99), "_take_singles") as claim:
        slow.run("COMMIT")
        last = singles(db, 1)
    assert (claim.result().ids, db.drain(max_jobs=1)) == (first, late + last)


@pytest.mark.parametrize("options", [{}, {"key": "a"}], ids=str)
def test_each_job_of_a_finish_gets_its_own_result_or_error(db, options):
    ids = singles(db, 150, **options)
    claim = db.claim(150)
    results = [{"n": 1}, None, False, "x" * 5000, [None], 0]
    outcomes = {
        job: {"outcome": "completed", "result": results[job % 9]} if job % 9 < 6 else None
        for job in ids
    }
    outcomes |= {job: {"outcome": "failed", "error": str(job)} for job in ids if job % 9 == 8}
    shuffled = random.Random(1).sample(list(outcomes.items()), len(ids))
    for part in (shuffled[:70], shuffled[70:]):
        assert finish(db, claim, dict(part)) == []
    assert db.rows("SELECT id, state, result, error FROM pgrondo.jobs ORDER BY id") == [
        (job, "retrying", None, str(job))
        if job % 9 == 8
        else (job, "completed", results[job % 9] if job % 9 < 6 else None, None)
        for job in ids
    ]
    assert db.value("SELECT count(*) FROM pgrondo.jobs WHERE result = 'null'") == 0


def test_an_only_job_with_options_is_taken_the_short_way_and_keeps_them(db):
    mark = db.claim().mark
    (job,) = singles(db, 1, max_attempts=1)
    patch(db, "_serve_queue", lambda text: text.replace("\nBEGIN\n", "\nBEGIN\nASSERT false;\n"))
    claim = db.claim(mark=mark)
    db.finish(claim, outcome="failed")
    assert (claim.ids, db.state(job)) == ([job], "dead")


def look(db, queues):
    return dict(db.rows("SELECT * FROM pgrondo.look(%s::text[])", queues))


@pytest.mark.parametrize("by_bookmarks", [False, True])
def test_a_look_says_what_each_queue_needs(db, by_bookmarks):
    patch(db, "look", lambda text: text.replace(":= 0.001", ":= -1" if by_bookmarks else ":= 99"))
    queues = ["idle", "ready", None, "later", "paused", "keyed", "", "signal"]
    assert look(db, queues) == {}
    db.enqueue(queue="ready")
    db.enqueue(queue="later", delay="1h")
    db.enqueue(queue="paused")
    db.call("pause", "paused")
    db.enqueue(queue="keyed", key="a")
    db.claim(0, "keyed")
    assert look(db, queues) == {
        2: {"more": True},
        4: {"more": False, "wait": pytest.approx(3600, abs=120)},
        5: {"more": False, "held": "paused"},
        6: {"more": True},
    }


def test_a_look_says_when_another_claim_has_all_that_it_saw(db, connect):
    patch(db, "look", lambda text: text.replace(":= 0.001", ":= 99"))
    singles(db, 2)
    other = connect()
    other.run("BEGIN")
    other.claim()
    assert look(db, ["default"]) == {1: {"more": True}}
    other.claim()
    assert look(db, ["default"]) == {1: {"more": True, "locked": True}}


@pytest.mark.parametrize("is_newest", [True, False])
@pytest.mark.parametrize("end", ["COMMIT", "ROLLBACK"])
def test_a_look_calls_a_ticket_locked_only_while_it_is(db, connect, end, is_newest):
    patch(db, "look", lambda text: text.replace(":= 0.001", ":= 99"))
    job, other = db.enqueue(unique_key="hot"), connect()
    other.run("BEGIN")
    assert other.enqueue(unique_key="hot") == job
    if not is_newest:
        db.enqueue(queue="other")
    assert look(db, ["default"]) == {1: {"more": True, "locked": True}}
    other.run(end)
    assert look(db, ["default"]) == {1: {"more": True}}


def test_a_look_does_not_call_a_partly_claimed_ticket_locked(db):
    patch(db, "look", lambda text: text.replace(":= 0.001", ":= 99"))
    db.run("SELECT pgrondo.enqueue_many('k', array_fill('{}'::jsonb, '{10}'))")
    db.claim(2)
    assert look(db, ["default"]) == {1: {"more": True}}


def test_a_value_from_a_table_is_measured_whole_and_not_as_it_is_compressed(db):
    db.run("""CREATE TABLE docs AS SELECT to_jsonb(repeat('x', 100000)) AS body,
                  ('{"meta": {"m": "' || repeat('x', 2 << 20) || '"}}')::jsonb AS options""")
    assert db.value("SELECT pg_column_size(body) FROM docs") < 2048
    db.run("SELECT pgrondo.enqueue('k', body) FROM docs")
    db.run("SELECT pgrondo.enqueue('k', body, options => '{\"priority\": 2}') FROM docs")
    assert db.column("SELECT traits -> 'bytes' FROM pgrondo.ready") == [128 << 10] * 2
    with pytest.raises(psycopg.Error, match="too large"):
        db.run("SELECT pgrondo.enqueue('k', options => options) FROM docs")


def test_a_look_that_was_slow_reads_no_dead_rows_again(db, connect):
    patch(db, "look", lambda text: text.replace(":= 0.001", ":= -1"))
    hold_old_snapshot(connect())
    costs = []
    for count in (1, 3000):
        singles(db, count)
        db.drain()
        costs.append(min(buffers(db, "SELECT * FROM pgrondo.look('{default}')") for _ in range(3)))
    assert costs[1] <= 2 * costs[0]


def test_a_session_keeps_few_settings_however_many_queues_it_serves(db):
    sql = """SELECT count(DISTINCT pgrondo._queue_setting('bookmarks', 'q' || n)),
                    count(pgrondo._memorize('bookmarks', 'q' || n, n::text)) AS written
             FROM generate_series(1, 3000) n"""
    assert db.value(sql) <= 256
    db.run("SELECT pgrondo._memorize('bookmarks', 'q' || n, '') FROM generate_series(1, 3000, 2) n")
    sql = "SELECT pgrondo._recall('bookmarks', 'q' || n)::int FROM generate_series(1, 3000) n"
    assert db.column(sql) == [None if n % 2 else n for n in range(1, 3001)]
