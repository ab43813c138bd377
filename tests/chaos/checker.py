"""The rules. Each reads the ledger, and yields a sentence for each breach."""

import collections
import itertools

from .workload import BURST, CAP, RATE

# The number in the args of every job that the schedule enqueues.
TICK = 0


class Checker:
    def __init__(self, ledger):
        self.ledger = ledger
        # The application's own row tells what became of a commit whose answer was lost.
        self.committed = [
            t
            for t in ledger.transactions
            if t.outcome == "committed" or (t.outcome == "in doubt" and t.n in ledger.sales)
        ]
        self.jobs = {job.n: job for t in self.committed for job in t.jobs}
        # The run whose finish the queue took held its lease from its start to its end.
        self.accepted = {
            n: run
            for n, ending in ledger.endings.items()
            for run in self.runs(n)
            if run.name == ending.result and run.end
        }

    def runs(self, n):
        return self.ledger.runs.get(n, ())

    def breaches(self):
        """Returns the sentences of each rule that is broken."""
        found = {name: list(rule(self)) for name, rule in RULES.items()}
        return {name: sentences for name, sentences in found.items() if sentences}

    def losses(self):
        for transaction in self.committed:
            if transaction.n not in self.ledger.sales:
                yield f"the server lost the confirmed transaction {transaction.n}"
            yield from (f"bulk job {n} never ran" for n in transaction.bulk if not self.runs(n))
        for job in self.jobs.values():
            ending = self.ledger.endings.get(job.n)
            if job.fate == "completed" and not any(run.end for run in self.runs(job.n)):
                yield f"{job} never ran to its end"
            elif ending and ending.state != job.fate:
                yield f"{job} ended {ending.state}"
        yield from (f"a job is stuck: {tuple(row)}" for row in self.ledger.stuck)

    def phantoms(self):
        allowed = {n for transaction in self.committed for n in transaction.bulk}
        allowed.update(job.n for job in self.jobs.values() if job.may_run)
        for n in self.ledger.runs.keys() - allowed - {TICK}:
            yield f"job {n} ran, though it was rolled back, a duplicate, expired or cancelled"

    def stale_finishes(self):
        for n, ending in self.ledger.endings.items():
            if ending.state != "completed":
                continue
            run = self.accepted.get(n)
            if run is None or run.id != self.jobs[n].id:
                yield f"job {n} has the result {ending.result!r}, which no run of it returned"
            elif ending.holder and not run.name.startswith(ending.holder + "/"):
                yield f"job {n} was held by {ending.holder}, and ended by {run.name}"
            elif ending.completions > 1:
                yield f"job {n} completed {ending.completions} times"
        for answer in self.ledger.stale_answers:
            if answer != "stale":
                yield f"a finish under a rescued lease was answered with {answer!r}"

    def order(self):
        def started_early(job, before):
            earlier = self.accepted.get(before)
            return earlier and any(run.start < earlier.end for run in self.runs(job.n))

        latest = {}
        # A commit in doubt may have landed after its producer's next one.
        for job in (j for t in self.committed if t.outcome == "committed" for j in t.jobs):
            if job.key_limit == 1:
                if started_early(job, latest.get(job.key)):
                    yield f"{job} started before job {latest[job.key]} of its key had ended"
                latest[job.key] = job.n
        for job in self.jobs.values():
            if any(started_early(job, parent) for parent in job.parents):
                yield f"{job} started before its parents had ended"
            if any(run.start < job.not_before for run in self.runs(job.n)):
                yield f"{job} started before it was due"

    def limits(self):
        changes = collections.defaultdict(list)
        for n, run in self.accepted.items():
            job = self.jobs[n]
            if job.key or job.queue == "capped":
                group = (job.key or job.queue, job.key_limit or CAP)
                changes[group] += [(run.start, 1), (run.end, -1)]
        for (name, limit), steps in changes.items():
            if (most := max(itertools.accumulate(step for _, step in sorted(steps)))) > limit:
                yield f"{most} jobs of {name} ran at once, and its limit is {limit}"

        rated = (e for n, e in self.ledger.endings.items() if self.jobs[n].queue == "rated")
        # A claim reads the clock a moment after it takes its tokens: allow it half a second.
        size = BURST + RATE / 2
        tokens, last = size, 0
        for at in sorted(ending.started_at for ending in rated if ending.started_at):
            tokens, last = min(size, tokens + (at - last) * RATE) - 1, at
            if tokens < 0:
                yield f"more than {RATE} jobs a second started at {at}"

    def effects(self):
        wanted = {job.n for job in self.jobs.values() if job.kind == "effect"}
        for n in wanted | self.ledger.effects.keys():
            if self.ledger.effects[n] != (n in wanted):
                yield f"job {n} took effect {self.ledger.effects[n]} times"
        for instant, ids in self.ledger.instants.items():
            if len(ids) > 1:
                yield f"the schedule enqueued {sorted(ids)} for {instant}"

    def tally(self):
        fates = collections.Counter((job.queue, job.fate) for job in self.jobs.values())
        fates["bulk", "completed"] = sum(len(transaction.bulk) for transaction in self.committed)
        fates["cron", "completed"] = len({run.id for run in self.runs(TICK)})
        for queue in sorted({queue for queue, _ in fates} | self.ledger.tally.keys()):
            ended = [fates[queue, fate] for fate in ("completed", "cancelled", "dead")]
            expected, found = (sum(ended), *ended), self.ledger.tally.get(queue, (0, 0, 0, 0))
            if found != expected:
                yield f"{queue}: enqueued, completed, cancelled, dead are {found}, not {expected}"


RULES = {
    "no committed job is lost": Checker.losses,
    "no rolled-back job runs": Checker.phantoms,
    "no stale finish is accepted": Checker.stale_finishes,
    "order is kept": Checker.order,
    "limits are kept": Checker.limits,
    "effects happen exactly once": Checker.effects,
    "the tally equals the ledger": Checker.tally,
}
