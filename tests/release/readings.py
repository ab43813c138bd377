"""What the public SQL says about the stored jobs, which an upgrade must not change."""

import json

JOBS = "(SELECT * FROM pgrondo.jobs WHERE queue <> ALL ('{old, new, load, crossing}')) j"
ABOUT_EACH_JOB = ("job", "attempts", "steps", "parents", "children")
QUERIES = [
    f"SELECT * FROM {JOBS} ORDER BY id",
    *(
        f"SELECT j.id AS of_job, x.* FROM {JOBS}, pgrondo.{function}(j.id) WITH ORDINALITY x"
        " ORDER BY j.id, x.ordinality"
        for function in ABOUT_EACH_JOB
    ),
    f"SELECT id, reason FROM {JOBS}, pgrondo.explain(j.id) ORDER BY id",
    *(
        f"SELECT * FROM pgrondo.{view} WHERE queue IN (SELECT queue FROM {JOBS}) ORDER BY queue"
        for view in ("queues", "tally", "dead_causes()")
    ),
    f"SELECT * FROM pgrondo.batches WHERE id IN (SELECT batch FROM {JOBS}) ORDER BY id",
    *(f"SELECT * FROM pgrondo.{view} ORDER BY 1" for view in ("schedules", "rate_limits")),
    "SELECT jsonb_object_agg(name, value) AS config FROM pgrondo.config",
    *(
        f"SELECT * FROM pgmq.{view} ORDER BY 1"
        for view in ("q_orders", "a_orders", "q_mixed_case", "meta", "topic_bindings")
    ),
    "SELECT queue_name, throttle_interval_ms FROM pgmq.notify_insert_throttle",
    "SELECT queue_length, total_messages, queue_visible_length FROM pgmq.metrics('orders')",
    # These change things, and are rolled back.
    "SELECT msg_id, read_ct, message, headers FROM pgmq.read('orders', 60, 10) ORDER BY 1",
    "SELECT id, kind, args, attempt, priority, enqueued_at, options"
    " FROM pgrondo.claim('options', gen_random_uuid(), 1, 100) WHERE id IS NOT NULL ORDER BY id",
    """SELECT * FROM pgrondo.enqueue_jobs('[{"kind": "k", "queue": "ended",
        "options": {"unique_key": "counts"}}]')""",
]


def read(db):
    answers = {}
    for query in QUERIES:
        # The view of all jobs looks costly enough to be compiled, which would take seconds.
        db.run("BEGIN; SET LOCAL jit = off")
        answers[query] = db.column(f"SELECT to_jsonb(answer) FROM ({query}) answer")
        db.run("ROLLBACK")
        assert answers[query], f"the stored database has nothing for: {query}"
    return answers


def is_kept(old, new):
    """An object may gain keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        return all(key in new and is_kept(value, new[key]) for key, value in old.items())
    return old == new


def changes(before, after):
    found = []
    for query, old in before.items():
        new = after[query]
        if len(old) != len(new):
            found.append(f"{len(old)} rows became {len(new)} in: {query}")
        elif pair := next((p for p in zip(old, new, strict=True) if not is_kept(*p)), None):
            found.append(f"{json.dumps(pair[0])} became {json.dumps(pair[1])} in: {query}")
    return found
