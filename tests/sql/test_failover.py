"""A failover to an asynchronous standby loses the last commits, and gives their ids out again."""

import contextlib
import signal

import pytest
from chaos.deployment import Site
from chaos.fleet import SMALL_FLEET, Fleet, languages_of
from chaos.ledger import Ledger
from engine import Session, wait_until

LANGUAGES = languages_of(SMALL_FLEET)


def started(folder, numbers):
    ledger = Ledger()
    ledger.read_journals(folder)
    return all(ledger.runs[n] for n in numbers) and ledger.runs


def enqueue(db, numbers):
    """Two jobs for each language."""
    queues = [language for language in LANGUAGES for _ in range(2)]
    return [db.enqueue("gated", {"n": n}, q) for n, q in zip(numbers, queues, strict=True)]


@pytest.mark.parametrize("old_runs_end", ["before the new ones start", "after"])
def test_no_surviving_worker_ends_a_job_that_it_did_not_run(tmp_path, old_runs_end):
    lost, new = range(1, 7), range(11, 17)

    def open_gates(numbers):
        for n in numbers:
            (tmp_path / f"gate-{n}").touch()

    with contextlib.ExitStack() as stack:
        site = Site(stack)
        site.standby.follow(site.primary).stop()
        fleet = Fleet(tmp_path, site.url("worker"), 60, SMALL_FLEET)
        stack.callback(fleet.close)
        ids = enqueue(Session(site.primary.url), lost)
        wait_until("the jobs that will be lost run", lambda: started(tmp_path, lost))

        for worker in fleet.workers:
            worker.signal(signal.SIGSTOP)
        site.primary.kill()
        site.standby.start().promote()
        db = Session(site.standby.url)
        assert enqueue(db, new) == ids
        # One id of each pair goes to another worker, and one back to the worker that has it.
        elsewhere = [db.claim(queue=language) for language in LANGUAGES]
        db.heartbeat(*elsewhere, lease="1h")
        if old_runs_end != "after":
            open_gates(lost)
        for worker in fleet.workers:
            worker.signal(signal.SIGCONT)
        wait_until("the new jobs run", lambda: started(tmp_path, new[1::2]))
        open_gates(lost)
        open_gates(new)
        wait_until("they complete", lambda: {db.state(job) for job in ids[1::2]} == {"completed"})
        # A worker that stops has sent every finish.
        for worker in fleet.workers:
            fleet.assert_alive(worker)
            worker.stop(signal.SIGTERM)

        assert [db.state(job) for job in ids] == ["running", "completed"] * 3
        runs = started(tmp_path, new[1::2])
        for n, job in zip(new[1::2], ids[1::2], strict=True):
            assert (db.job(job).result, db.job(job).attempt) == (runs[n][-1].name, 1)
        assert [db.finish(claim) for claim in elsewhere] == [{}] * 3
