"""Finding jobs, and grouping the dead ones by cause."""

from interleaving import refused
from shortcuts import end, kill, start


def found(db, **job_filter):
    ids, before = [], None
    for _ in range(100):
        page = db.call("list_jobs", {**job_filter, "before": before})
        ids += [job["id"] for job in page["jobs"]]
        if (before := page["next"]) is None:
            return ids
    raise AssertionError("the pages do not end")


def test_each_state_finds_its_own_job(db):
    ids = {}
    for state, outcome in {
        "completed": {},
        "cancelled": {"outcome": "cancelled"},
        "dead": {"outcome": "failed", "fatal": True},
        "retrying": {"outcome": "failed", "delay": "1h"},
        "blocked": {"outcome": "waiting", "signal": "s"},
    }.items():
        ids[state] = db.enqueue()
        end(db, ids[state], **outcome)
    ids["running"] = db.enqueue()
    start(db)
    ids |= {"ready": db.enqueue(), "scheduled": db.enqueue(delay="1h")}
    assert {state: found(db, state=state) for state in ids} == {s: [i] for s, i in ids.items()}
    assert dict(db.rows("SELECT state, id FROM pgrondo.jobs")) == ids
    assert db.rows("SELECT * FROM pgrondo.jobs ORDER BY id") == [db.job(i) for i in ids.values()]


def test_each_filter_finds_its_job_before_and_after_upkeep_has_summarised(db):
    db.enqueue_many(1100, queue="noise")
    since = db.value("SELECT clock_timestamp()").isoformat()
    batch = db.call("create_batch")
    job = db.enqueue("mail", {"to": "Ada 100%"}, key="Tenant", batch=batch)
    end(db, job, outcome="failed", error="Mailbox FULL", delay="1h")
    until = db.value("SELECT clock_timestamp()").isoformat()
    db.enqueue_many(1100, queue="noise")
    filters = [{"queue": "default"}, {"kind": "mail"}, {"key": "Tenant"}, {"batch": batch}]
    filters += [{"since": since, "until": until}, {"ids": [job, 10**9]}, {"error": "box full"}]
    filters += [{"search": text} for text in ("ada 1", "%", "tenant", "MAIL", "full")]
    for _ in range(2):
        assert [f for f in filters if found(db, **f) != [job]] == []
        assert found(db, ids=[]) == found(db, kind="mail", queue="noise") == []
        db.call("_hurry_upkeep")


def test_pages_hold_every_job_once_newest_first(db):
    ids = db.enqueue_many(1100)
    db.run("SELECT setval('pgrondo.job_id', 10000000000)")
    ids += db.enqueue_many(100)
    for _ in range(2):
        db.call("_hurry_upkeep")
    assert found(db, limit=400) == ids[::-1]
    assert len(db.call("list_jobs")["jobs"]) == 50


def test_a_page_leaves_out_large_values(db):
    db.enqueue(args="x" * 70_000)
    (job,) = db.call("list_jobs")["jobs"]
    assert (job["args"], job["abridged"]) == (None, True)


def test_a_bad_filter_is_refused_with_its_cause(db):
    for job_filter, cause in [
        ({"stat": "dead"}, 'did you mean "state"'),
        ({"state": "died"}, 'did you mean "dead"'),
        ({"limit": 1001}, "from 1 to 1000"),
        ({"since": "lately"}, "since must be a timestamp"),
        ({"ids": 3}, "ids must be an array"),
    ]:
        with refused(cause):
            db.call("list_jobs", job_filter)


def test_dead_jobs_are_grouped_by_their_error_without_its_ids_and_numbers(db):
    traceback = "Traceback (most recent call last):\r\n  File 'a.py', line {0}\r\nKeyError: {0}\r\n"
    groups = {
        "user # timed out after #s": [f"user {n} timed out after {n}.5s\nat {n}" for n in range(4)],
        "no order # for #": [
            "no order 6f1e2d3c-aaaa-4bbb-8ccc-0123456789ab for ada@example.com",
            "no order 5e884898da28 for bo+1@example.org",
            "\n  no order 17 for 10.0.0.1:5432",
        ],
        "KeyError: #": [traceback.format(1), traceback.format(22)],
        "no message": [" \n "],
    }
    for errors in groups.values():
        for error in errors:
            kill(db, db.enqueue(), error=error)
    causes = db.rows("SELECT * FROM pgrondo.dead_causes()")
    assert [(c.cause, c.jobs, c.example_error) for c in causes] == [
        (cause, len(errors), errors[-1]) for cause, errors in groups.items()
    ]
    assert [len(found(db, cause=cause)) for cause in groups] == [4, 3, 2, 1]
    sql = "SELECT jobs FROM pgrondo.dead_causes(%s)"
    assert db.column(sql, {"error": "ORDER 17"}) == db.column(sql, {"search": "ada@"}) == [1]


def test_the_view_is_not_planned_as_so_costly_that_it_is_compiled(db):
    (plan,) = db.value("EXPLAIN (FORMAT JSON) SELECT * FROM pgrondo.jobs")
    assert plan["Plan"]["Total Cost"] < db.value("SELECT current_setting('jit_above_cost')::int")
