"""A thin driver for the SQL API: each method is one call, on one connection."""

import random
import uuid

import psycopg
from kit.waiting import wait_until
from psycopg.rows import namedtuple_row
from psycopg.types.json import Jsonb

DEADLINE = 60


class Claim:
    def __init__(self, lease, rows):
        self.lease = lease
        self.jobs = sorted(rows[:-1], key=lambda job: (job.priority, job.id))
        self.ids = [job.id for job in self.jobs]
        self.status = rows[-1].status
        self.mark = self.status.pop("mark", None)


class Session:
    """In autocommit: a test says BEGIN itself, and so decides every interleaving."""

    def __init__(self, url):
        self.conn = psycopg.connect(
            url, autocommit=True, row_factory=namedtuple_row, prepare_threshold=None
        )
        self.pid = self.conn.info.backend_pid
        self.worker = uuid.uuid4()
        # A call that waits when it should not then fails its test, instead of hanging it.
        self.run(f"SET statement_timeout = '{DEADLINE}s'")

    def run(self, sql, *params):
        return self.conn.execute(
            sql, [Jsonb(p) if isinstance(p, dict) else p for p in params] or None
        )

    def rows(self, sql, *params):
        return self.run(sql, *params).fetchall()

    def column(self, sql, *params):
        return [row[0] for row in self.rows(sql, *params)]

    def value(self, sql, *params):
        return self.run(sql, *params).fetchone()[0]

    def call(self, function, *params):
        return self.value(f"SELECT pgrondo.{function}({', '.join(['%s'] * len(params))})", *params)

    def enqueue(self, kind="k", args=None, queue="default", **options):
        return self.call("enqueue", kind, Jsonb({} if args is None else args), queue, options)

    def enqueue_many(self, count, kind="k", queue="default", **options):
        return self.value(
            "SELECT pgrondo.enqueue_many(%s, array_fill('{}'::jsonb, ARRAY[%s::int]), %s, %s)",
            *(kind, count, queue, options),
        )

    def claim(self, max_jobs=1, queue="default", **options):
        lease = random.getrandbits(63)
        sql = "SELECT * FROM pgrondo.claim(%s, %s, %s, %s, %s)"
        return Claim(lease, self.rows(sql, queue, self.worker, lease, max_jobs, options))

    def finish(self, claim, ids=None, **outcome):
        """Returns the status of each job that was not changed."""
        ids = claim.ids if ids is None else ids
        outcomes = [Jsonb(outcome)] * len(ids) if outcome else None
        sql = "SELECT * FROM pgrondo.finish(%s::bigint[], %s::bigint[], %s::jsonb[])"
        return dict(self.rows(sql, [claim.lease] * len(ids), ids, outcomes))

    def drain(self, queue="default", max_jobs=1000):
        """Completes jobs until the queue shows nothing. Returns their ids in order."""
        done = []

        def empty():
            while (claim := self.claim(max_jobs, queue)).ids:
                assert self.finish(claim) == {}
                done.extend(claim.ids)
            return not claim.status["more"]

        wait_until("the queue is empty", empty)
        return done

    def heartbeat(self, *claims, **info):
        sql = "SELECT pgrondo.heartbeat(%s, %s::bigint[], %s)"
        return self.value(sql, self.worker, [claim.lease for claim in claims], info)

    def job(self, job_id):
        return self.run("SELECT * FROM pgrondo.job(%s)", job_id).fetchone()

    def state(self, job_id):
        job = self.job(job_id)
        return job and job.state

    def explain(self, job_id):
        return self.run("SELECT * FROM pgrondo.explain(%s)", job_id).fetchone()

    def is_waiting(self, other):
        """Whether the other session waits for a lock."""
        return self.value("SELECT pg_blocking_pids(%s) <> '{}'", other.pid)
