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
            self.holders[worker] = self.holders.get(worker) or self.fleet.name_of(pid)
        for job_id, state, result, count, worker, at in rows(ENDINGS, list(ledger.unaudited)):
            job = ledger.unaudited.pop(job_id)
            # No state: it was pruned before this look, or it is lost. The other rules tell which.
            if state:
                ledger.endings[job.n] = Ending(state, result, count, self.holders.get(worker), at)
        for job in self.caller.call("list_jobs", {"queue": "cron", "limit": 10})["jobs"]:
            ledger.instants[job["meta"]["scheduled_at"]].add(job["id"])
        [(self.backlog,)] = rows(
            "SELECT coalesce(sum(live), 0) FROM pgrondo.tally WHERE queue = 'bulk'"
        )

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
        ledger.read_journals(self.fleet.folder)
