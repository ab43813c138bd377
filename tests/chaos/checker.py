"""The rules. Each reads the ledger, and yields a sentence for each breach."""

import collections
import itertools

from .workload import BURST, CAP, CHUNK, JITTER, LINES, RATE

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
        starts = self.ledger.bulk_starts
        for transaction in self.committed:
            if transaction.n not in self.ledger.sales:
                yield f"the server lost the confirmed transaction {transaction.n}"
            yield from (f"bulk job {n} never ran" for n in transaction.bulk if not starts[n])
        for job in self.jobs.values():
            ending = self.ledger.endings.get(job.n)
            if job.fate == "completed" and not any(run.end for run in self.runs(job.n)):
                yield f"{job} never ran to its end"
            elif ending and ending.state != job.fate:
                yield f"{job} ended {ending.state}"
        yield from (f"a job is stuck: {tuple(row)}" for row in self.ledger.stuck)

    def phantoms(self):
        committed, starts = {t.n for t in self.committed}, self.ledger.bulk_starts
        for bulk in (t.bulk for t in self.ledger.transactions if t.n not in committed):
            yield from (f"bulk job {n} ran, though it was rolled back" for n in bulk if starts[n])
        allowed = {job.n for job in self.jobs.values() if job.may_run}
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

        starts = collections.defaultdict(list)
        for n, ending in self.ledger.endings.items():
            job = self.jobs[n]
            if ending.started_at and (job.metered_by or job.queue == "rated"):
                starts[job.metered_by or job.queue].append((ending.started_at, job.cost))
        # A claim reads the clock a moment after it takes its tokens: allow it half a second.
        size = BURST + RATE / 2
        for name, costs in starts.items():
            tokens, last = size, 0
            for at, cost in sorted(costs):
                tokens, last = min(size, tokens + (at - last) * RATE) - cost, at
                if tokens < 0:
                    yield f"{name} used more than {RATE} tokens a second at {at}"

    def effects(self):
        wanted = {job.n for job in self.jobs.values() if job.kind == "effect"}
        for n in wanted | self.ledger.effects.keys():
            if self.ledger.effects[n] != (n in wanted):
                yield f"job {n} took effect {self.ledger.effects[n]} times"
        for instant, ids in self.ledger.instants.items():
            if len(ids) > 1:
                yield f"the schedule enqueued {sorted(ids)} for {instant}"
        for job in self.jobs.values():
            if len(ids := {run.id for run in self.runs(job.n)}) > 1:
                yield f"{job} was enqueued as each of {sorted(ids)}"

    def messages(self):
        for job in self.jobs.values():
            for saw in (run.saw for run in self.runs(job.n) if run.end):
                if job.sees is not None and saw != job.sees:
                    yield f"{job} was told {saw!r}"
                elif job.children and not self.are_results(saw, job.children):
                    yield f"{job} got {saw!r} from its children"
                elif job.kind == "chunked" and saw > CHUNK:
                    yield f"{job} came in a chunk of {saw}"

    def are_results(self, results, children):
        def may_give(n):
            is_dead = self.jobs[n].fate == "dead"
            return {"dead"} if is_dead else {run.name for run in self.runs(n) if run.end}

        return len(results) == len(children) and all(
            result in may_give(n) for result, n in zip(results, children, strict=True)
        )

    def feeds(self):
        """A run that was cut off may lack the end of its lines. The one that counts lacks none."""
        for n, entries in self.ledger.feeds.items():
            if [seq for seq, _ in entries] != list(range(1, len(entries) + 1)):
                yield f"the feed of job {n} has a gap"
            lines = collections.defaultdict(list)
            for run, line in (text.split() for _, text in entries if isinstance(text, str)):
                lines[run].append(int(line))
            for run, seen in lines.items():
                if seen != list(range(len(seen))):
                    yield f"the feed of job {n} has the lines {seen} of {run}"
            accepted = n in self.ledger.whole_feeds and self.accepted.get(n)
            if accepted and len(lines[accepted.name]) != LINES:
                yield f"the feed of job {n} lacks lines of the run that completed it"

    def schedules(self):
        if self.ledger.schedules != self.ledger.declared_schedules:
            yield f"the schedules are {sorted(self.ledger.schedules)}, and not the apps' own"
        jitters = self.ledger.jitters.values()
        if len(jitters) >= 5 and not 0 < max(jitters) <= JITTER:
            yield f"the longest jitter of {len(jitters)} jobs is {max(jitters)} s"

    def service(self):
        for probe in self.ledger.probes:
            for job in probe.unserved:
                yield f"the worker of {job.queue} did not end a {job.kind} job {probe.when}"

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
    "handlers are told the truth": Checker.messages,
    "feeds skip nothing": Checker.feeds,
    "schedules follow the code": Checker.schedules,
    "workers carry on": Checker.service,
    "the tally equals the ledger": Checker.tally,
}
