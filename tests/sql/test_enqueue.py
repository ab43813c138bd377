"""Enqueueing: what is stored, and what is refused."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from interleaving import impatient, refused
from psycopg.types.json import Jsonb


def enqueue_jobs(db, jobs):
    return db.rows("SELECT * FROM pgrondo.enqueue_jobs(%s)", Jsonb(jobs))


def test_a_job_has_the_stated_defaults(db):
    job = db.job(db.call("enqueue", "greet"))
    assert (job.queue, job.kind, job.args, job.state) == ("default", "greet", {}, "ready")
    assert (job.attempt, job.max_attempts, job.priority, job.key) == (0, 20, 3, None)
    assert job.run_at == job.enqueued_at
    assert db.rows("SELECT * FROM pgrondo.jobs") == [job]
    assert db.job(job.id + 1) is None


def test_a_job_exists_only_if_its_transaction_and_savepoint_commit(db, connect):
    producer = connect()
    producer.run("BEGIN")
    producer.enqueue()
    producer.run("ROLLBACK; BEGIN")
    kept = producer.enqueue()
    producer.run("SAVEPOINT s")
    producer.enqueue(key="a")
    producer.run("ROLLBACK TO s")
    assert db.drain() == []
    producer.run("COMMIT")
    assert db.drain() == [kept]


def test_options_reach_the_handler_in_one_form(db):
    db.enqueue(timeout="1m30s", max_attempts="3", key=7, meta={"tag": None}, priority=None)
    (job,) = db.claim().jobs
    assert job.options == {"timeout": 90, "max_attempts": 3, "key": "7", "meta": {"tag": None}}
    assert (job.attempt, job.priority) == (1, 3)


def test_null_args_and_options_mean_the_defaults(db):
    ids = [
        db.value("SELECT pgrondo.enqueue('k', NULL, 'default', NULL)"),
        *db.value("SELECT pgrondo.enqueue_many('k', ARRAY[NULL]::jsonb[], 'default', 'null')"),
        enqueue_jobs(db, [{"kind": "k", "queue": None, "options": None}])[0].id,
    ]
    assert [(job.id, job.args) for job in db.claim(9).jobs] == [(i, {}) for i in ids]
    assert db.value("SELECT pgrondo.enqueue_many('k', NULL)") == []
    assert enqueue_jobs(db, []) == []


def test_numbers_keep_every_digit(db):
    text = '{"n": 123456789012345678901234567890, "x": 0.10000000000000000000001}'
    db.run("SELECT pgrondo.enqueue('k', %s::jsonb)", text)
    sql = "SELECT args::text FROM pgrondo.claim('default', %s, 1)"
    assert db.value(sql, db.worker) == text


def test_every_way_to_write_a_duration_is_read(db):
    durations = {"250ms": 0.25, "90": 90, 1.5: 1.5, "1h30m": 5400, "2 Days": 172800, ".5w": 302400}
    for duration, seconds in durations.items():
        assert db.job(db.enqueue(timeout=duration)).options["timeout"] == seconds


def test_a_delay_or_a_time_schedules_the_job(db):
    job = db.job(db.enqueue(delay="1h"))
    assert job.state == "scheduled"
    assert timedelta(minutes=59) < job.run_at - job.enqueued_at <= timedelta(hours=1)
    job = db.job(db.enqueue(run_at="2999-01-31T09:00:00+01:00"))
    assert job.run_at == datetime(2999, 1, 31, 8, tzinfo=UTC)
    assert db.state(db.enqueue(run_at="2001-01-01T00:00:00Z")) == "ready"


def test_bulk_ids_follow_the_args_and_share_tickets(db):
    args = [Jsonb({"n": n}) for n in range(640)]
    ids = db.value("SELECT pgrondo.enqueue_many('k', %s::jsonb[])", args)
    assert db.value("SELECT count(*) FROM pgrondo.ready") == 11
    assert [(job.id, job.args["n"]) for job in db.claim(1000).jobs] == [
        (job, n) for n, job in enumerate(ids)
    ]


def test_mixed_jobs_each_get_their_own_queue_and_options(db):
    shapes = [{}, {}, {"queue": "other"}, {"options": {"priority": 1}}, {"options": {"delay": 99}}]
    shapes += [{"options": {"unique_key": "u"}}] * 2 + [{"options": {"key": "a"}}, {}]
    rows = enqueue_jobs(db, [{"kind": "k", "args": n, **s} for n, s in enumerate(shapes)])
    ids = [row.id for row in rows]
    assert [row.duplicate for row in rows] == [n == 6 for n in range(9)]
    assert [db.job(job).args for job in ids] == [0, 1, 2, 3, 4, 5, 5, 7, 8]
    assert db.claim().ids == [ids[3]]
    assert sorted(db.drain()) == [ids[n] for n in (0, 1, 5, 7, 8)]
    assert db.drain("other") == [ids[2]]


@pytest.mark.parametrize(
    "queue", ["q" * 100, "a-b", 'it\'s "x"; --', "📬", "\x01" * 1000], ids=range(5)
)
def test_any_queue_name_works(db, connect, queue):
    listener = connect()
    listener.run(f"LISTEN {listener.call('doorbell', queue)}")
    assert listener.call("fall_asleep", queue)
    db.call("configure_queue", queue, {"rate": "1000/s", "max_running": 9})
    jobs = [db.enqueue(queue=queue), db.enqueue(queue=queue, key="k" * 1000)]
    assert sorted(db.drain(queue)) == jobs


def test_a_new_queue_changes_no_catalog_and_waits_for_no_open_producer(db, connect):
    catalog = "SELECT count(*), max(xmin::text::bigint) FROM pg_class"
    before = db.rows(catalog)
    producer = connect()
    producer.run("BEGIN")
    batch = db.call("create_batch")
    parent = impatient(db).enqueue(queue="new")
    for session in (producer, db):
        for options in ({}, {"key": "a"}, {"delay": 1}, {"batch": batch}, {"after": [parent]}):
            session.enqueue(queue="new", **options)
    assert parent in db.drain("new")
    assert db.rows(catalog) == before


def test_bad_options_are_refused_with_their_cause(db):
    bad = [
        ({"priorty": 1}, 'did you mean "priority"'),
        ({"priority": 6}, "priority must be a whole number from 1 to 5"),
        ({"priority": 1.5}, "priority must be a whole number"),
        ({"max_attempts": 0}, "max_attempts must be a whole number from 1"),
        *[({"delay": d}, "delay must be a duration") for d in ("", "1x", -1, 4e9, "m", True, [])],
        ({"timeout": 0}, "timeout must be above 0"),
        *[({"run_at": t}, "run_at must be a timestamp") for t in ("soon", "infinity", 5)],
        ({"run_at": "2030-01-01", "delay": 1}, "exclude each other"),
        ({"key": ""}, "the key is empty"),
        ({"key": "k" * 1001}, "the limit is 1000"),
        ({"key": {}}, "key must be text"),
        ({"key_limit": 1}, "key_limit needs a key"),
        ({"unique_for": 1}, "need a unique_key"),
        ({"unique_key": "u", "on_duplicate": "replac"}, 'did you mean "replace"'),
        ({"after": 1}, "after must be an array"),
        ({"after": [None]}, "each id in after"),
        ({"after": [10**6]}, "job 1000000, which is unknown"),
        ({"batch": 10**6}, "batch 1000000 is unknown"),
        ({"meta": []}, "meta must be an object"),
        ({"meta": {"x": "x" * 2**20}}, "the limit is 1 MiB"),
        ({"notify": "no"}, "notify must be true or false"),
    ]
    for options, cause in bad:
        with refused(cause):
            db.enqueue(**options)
        with refused(cause):
            db.enqueue_many(2, **options)
        with refused(cause):
            enqueue_jobs(db, [{"kind": "good"}, {"kind": "k", "options": options}])
    assert db.rows("SELECT * FROM pgrondo.jobs") == []


def test_bad_names_and_shapes_are_refused_with_their_cause(db):
    bad = {
        "enqueue('')": "the kind is empty",
        "enqueue(NULL)": "the kind is empty",
        "enqueue('k', '{}', NULL)": "the queue is empty",
        "enqueue('k', '{}', repeat('é', 501))": "1002 bytes long",
        "enqueue('k', '{}', 'q', '[]')": "expected a JSON object",
        "enqueue_many('', '{}')": "the kind is empty",
        "enqueue_jobs(NULL)": "jobs must be an array",
        "enqueue_jobs('[null]')": "expected a JSON object",
        "enqueue_jobs('[{}]')": "the kind is empty",
        """enqueue_jobs('[{"kind": 1}]')""": "kind must be text",
        """enqueue_jobs('[{"kind": "k"}, {"kind": "k", "arg": 1}]')""": 'did you mean "args"',
        "wake('')": "the queue is empty",
    }
    for call, cause in bad.items():
        with refused(cause):
            db.run(f"SELECT pgrondo.{call}")
    assert db.rows("SELECT * FROM pgrondo.jobs") == []


def test_args_may_be_32_mib_and_no_more(db):
    args = "to_jsonb(repeat('x', %s))"
    job = db.value(f"SELECT pgrondo.enqueue('k', {args})", 2**25 - len(json.dumps("")))
    for call in (
        f"enqueue('k', {args})",
        f"enqueue_many('k', ARRAY['1', {args}])",
        f"enqueue_jobs(jsonb_build_array(jsonb_build_object('kind', 'k', 'args', {args})))",
    ):
        with refused("the limit is 32 MiB"):
            db.run(f"SELECT pgrondo.{call}", 2**25 - 1)
    assert db.column("SELECT id FROM pgrondo.jobs") == [job]
