"""Jobs that show whether the queue, or one worker, is in service."""

import contextlib
import time
from collections.abc import Iterable
from functools import partial

from engine import Session
from kit.waiting import GaveUp, wait_until

from .deployment import PATIENCE
from .fleet import Worker
from .ledger import Job, Probe, Transaction
from .workload import Producer

OPTIONS = {"slow": {"timeout": "200ms"}}
# Longer than one outage of ten default leases can account for.
SUSPICIOUS = 45


class Canary:
    def __init__(self, producer: Producer) -> None:
        self.producer = producer

    def enqueue(self, queues: Iterable[str], kinds: Iterable[str] = ("work",)) -> list[Job]:
        wanted = [(kind, queue) for queue in queues for kind in kinds]

        def fill(db: Session) -> None:
            for kind, queue in wanted:
                self.producer.add(db, kind, queue, {"priority": 1, **OPTIONS.get(kind, {})})

        def committed() -> Transaction | None:
            transaction = self.producer.transact(fill)
            return transaction if transaction.outcome == "committed" else None

        return wait_until("a commit lands", committed, PATIENCE).jobs

    def wait_for(self, jobs: list[Job], patience: float = PATIENCE) -> list[Job]:
        """Returns those that have not ended, once none has for this long."""
        waiting = {job.id: job for job in jobs}

        def some_have_ended() -> bool:
            sql = "SELECT id FROM pgrondo.results(%s::bigint[])"
            ended = self.producer.caller.rows(sql, [*waiting])
            for (job_id,) in ended:
                del waiting[job_id]
            return bool(ended)

        with contextlib.suppress(GaveUp):
            while waiting:
                wait_until("some have ended", some_have_ended, patience)
        return [*waiting.values()]

    def await_service(self, when: str) -> None:
        """Waits until a new job has completed in each language."""
        jobs = self.enqueue(self.producer.languages)
        deadline = time.monotonic() + PATIENCE
        slow = self.wait_for(jobs, SUSPICIOUS)
        # A run that passes keeps no logs, so this is all that will be known of the delay.
        for job in slow:
            why = self.producer.caller.insist(partial(Session.explain, job_id=job.id))
            print(f"job {job.id} has waited {SUSPICIOUS} s {when}: {why}", flush=True)
        late = self.wait_for(slow, deadline - time.monotonic())
        assert not late, f"these jobs have not run {when}: {late}"

    def probe(
        self,
        workers: Iterable[Worker],
        when: str,
        kinds: Iterable[str] = ("work",),
        patience: float = PATIENCE,
    ) -> None:
        """Notes in the ledger whether each of these workers ends jobs that no other can take."""
        jobs = self.enqueue([worker.own_queue for worker in workers], kinds)
        self.producer.ledger.probes.append(Probe(when, self.wait_for(jobs, patience)))
