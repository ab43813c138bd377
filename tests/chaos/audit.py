"""Copies what the queue says of each job into the ledger, before pruning removes it."""

import collections

from .deployment import Caller
from .ledger import Ending

ENDINGS = """
    SELECT r.id, r.state, r.result, a.completions, a.worker, a.started_at
    FROM pgrondo.results(%s::bigint[]) r, LATERAL (
        SELECT count(*) AS completions, max(worker::text) AS worker,
               date_part('epoch', max(started_at)) AS started_at
        FROM pgrondo.attempts(r.id) WHERE outcome = 'completed') a
"""
# In one snapshot: a job that has ended has all its entries, until the retention has passed.
FEEDS = """
    SELECT f.id, j.finished_at > now() - interval '10 seconds' AS is_whole,
           (SELECT coalesce(jsonb_agg(jsonb_build_array(seq, coalesce(value -> 'message', value))
                                      ORDER BY seq), '[]')
            FROM pgrondo.feed(f.id, f.after))
    FROM unnest(%s::bigint[], %s::bigint[]) f (id, after), pgrondo.job(f.id) j
"""
TICKS = """
    SELECT j.id, j.meta ->> 'scheduled_at',
           date_part('epoch', (j.options ->> 'run_at')::timestamptz - j.enqueued_at)
    FROM jsonb_array_elements(pgrondo.list_jobs('{"queue": "cron", "limit": 10}') -> 'jobs') listed,
         pgrondo.job((listed -> 'id')::bigint) j
"""


class Auditor:
    def __init__(self, site, ledger, fleet):
        self.ledger, self.fleet = ledger, fleet
        self.caller = Caller(lambda: site.primary.url)
        self.holders = {}
        self.backlog = 0

    def close(self):
        self.caller.close()

    def look(self):
        ledger, rows = self.ledger, self.caller.rows
        for worker, pid in rows("SELECT id::text, info -> 'pid' FROM pgrondo.workers"):
            if pid and worker not in self.holders:
                self.holders[worker] = self.fleet.name_of(pid)
        endings = rows(ENDINGS, list(ledger.unaudited))
        self.follow_feeds()
        for job_id, state, result, count, worker, at in endings:
            job = ledger.unaudited.pop(job_id)
            # No state: it was pruned before this look, or it is lost. The other rules tell which.
            if state:
                ledger.endings[job.n] = Ending(state, result, count, self.holders.get(worker), at)
        for job_id, instant, jitter in rows(TICKS):
            ledger.instants[instant].add(job_id)
            ledger.jitters[job_id] = jitter or 0
        [(self.backlog,)] = rows(
            "SELECT coalesce(sum(live), 0) FROM pgrondo.tally WHERE queue = 'bulk'"
        )

    def follow_feeds(self):
        """Each read resumes after the last entry of the one before."""
        feeds = self.ledger.feeds
        jobs = {job.id: job.n for job in [*self.ledger.unaudited.values()] if job.kind == "chatty"}
        if not jobs:
            return
        afters = [feeds[n][-1][0] if feeds[n] else 0 for n in jobs.values()]
        for job_id, is_whole, entries in self.caller.rows(FEEDS, [*jobs], afters):
            feeds[jobs[job_id]] += entries
            if is_whole:
                self.ledger.whole_feeds.add(jobs[job_id])

    def live_jobs(self):
        live = "ready + running + scheduled + retrying + blocked"
        return self.caller.rows(f"SELECT coalesce(sum({live}), 0) FROM pgrondo.queues")[0][0]

    def close_the_books(self):
        self.look()
        ledger, rows = self.ledger, self.caller.rows
        ledger.sales = {n for (n,) in rows("SELECT n FROM app.sale")}
        ledger.effects = collections.Counter(n for (n,) in rows("SELECT n FROM app.effect"))
        counts = "enqueued, completed, cancelled, dead"
        ledger.tally = {r[0]: r[1:] for r in rows(f"SELECT queue, {counts} FROM pgrondo.tally")}
        ledger.stuck = rows(
            "SELECT id, queue, kind, state, (pgrondo.explain(id)).detail FROM pgrondo.jobs"
            " WHERE state NOT IN ('completed', 'cancelled', 'dead') LIMIT 20"
        )
        ledger.schedules = {name for (name,) in rows("SELECT name FROM pgrondo.schedules")}
        ledger.read_journals(self.fleet.folder)
