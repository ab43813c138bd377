"""A call about one job reads the same few rows, however many other jobs there are in each state."""

import pytest

OTHERS = 4000

CALLS = [
    "SELECT * FROM pgrondo.job({id})",
    "SELECT * FROM pgrondo.results(ARRAY[{id}::bigint])",
    "SELECT * FROM pgrondo.attempts({id})",
    "SELECT * FROM pgrondo.parents({id})",
    "SELECT * FROM pgrondo.children({id})",
    "SELECT * FROM pgrondo.steps({id})",
    "SELECT pgrondo.list_jobs(jsonb_build_object('ids', ARRAY[{id}::bigint]))",
    "SELECT pgrondo.enqueue('k', options => jsonb_build_object('after', ARRAY[{id}::bigint]))",
    "SELECT pgrondo.signal({id}, 'go')",
    "SELECT pgrondo.cancel({id})",
    "SELECT pgrondo.retry({id})",
]

ROWS_READ = """SELECT sum(pg_stat_get_xact_tuples_returned(oid))::int FROM pg_class
               WHERE relnamespace = 'pgrondo'::regnamespace"""


def one_in_each_state(db):
    jobs = {state: db.enqueue(queue=state) for state in ("ready", "running", "completed", "dead")}
    db.claim(1, "running")
    db.finish(db.claim(1, "completed"))
    db.finish(db.claim(1, "dead"), outcome="failed", error="no", fatal=True)
    jobs["scheduled"] = db.enqueue(delay="365d")
    jobs["blocked"] = db.enqueue(after=[db.enqueue(delay="365d")])
    return jobs


def crowd(db):
    singly = "SELECT pgrondo.enqueue('k', '{}', 'crowd') FROM generate_series(1, %s)"
    db.run(singly, OTHERS)
    for _ in range(2):
        db.finish(db.claim(OTHERS // 4, "crowd"), outcome="failed", error="no", fatal=True)
    db.drain("crowd")
    db.run(singly, OTHERS)
    db.enqueue_many(OTHERS, after=db.enqueue_many(OTHERS, delay="365d")[:1])


def rows_read(db, call, job):
    db.run("BEGIN")
    before = db.value(ROWS_READ)
    db.run(call.format(id=job))
    read = db.value(ROWS_READ) - before
    db.run("ROLLBACK")
    return read


@pytest.mark.parametrize("analysed", [False, True])
def test_a_call_about_one_job_does_not_read_the_others(db, analysed):
    jobs = one_in_each_state(db)
    crowd(db)
    if analysed:
        db.run("ANALYZE")
    costs = {(c, state): rows_read(db, c, job) for c in CALLS for state, job in jobs.items()}
    assert min(costs[CALLS[0], state] for state in jobs) > 0, "the server counts no rows"
    assert {case: rows for case, rows in costs.items() if rows > OTHERS / 3} == {}
