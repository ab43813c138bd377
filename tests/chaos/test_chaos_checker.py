"""The checker of tests/chaos can fail: on faults planted in a real run, and in its ledger."""

import copy

from chaos.checker import Checker
from chaos.ledger import Run as Attempt
from chaos.run import Plan, Run


def of(checker, test):
    return [run for n, run in checker.accepted.items() if test(checker.jobs[n])]


def run_a_rolled_back_job(ledger, checker):
    ledger.runs[ledger.last + 1].append(Attempt("rust-0/0", 1, 0))


def bulk_of(checker):
    return next(transaction for transaction in checker.committed if transaction.bulk)


def lose_a_bulk_job(ledger, checker):
    ledger.bulk_starts[bulk_of(checker).bulk[-1]] = 0


def run_rolled_back_bulk_jobs(ledger, checker):
    bulk_of(checker).outcome = "rolled back"


def end_a_job_under_another_lease(ledger, checker):
    ledger.endings[next(iter(checker.accepted))].holder = "somebody-else"


def take_a_late_finish(ledger, checker):
    ledger.stale_answers.append(None)


def overtake_within_a_key(ledger, checker):
    for run in of(checker, lambda job: job.key_limit == 1):
        run.start, run.end = -run.end, -run.start


def start_before_a_parent(ledger, checker):
    of(checker, lambda job: job.parents)[0].start = 0


def exceed_a_cap(ledger, checker):
    for run in of(checker, lambda job: job.queue == "capped"):
        run.start = 0


def fire_an_instant_twice(ledger, checker):
    ledger.instants["noon"] = {1, 2}


def exceed_the_rate_of_a_key(ledger, checker):
    for n, ending in ledger.endings.items():
        if checker.jobs[n].metered_by:
            ending.started_at = 1


def runs_of(checker, kind):
    runs = (run for job in checker.jobs.values() if job.kind == kind for run in checker.runs(job.n))
    return [run for run in runs if run.end]


def tell_of_a_death_twice(ledger, checker):
    n = next(job.n for job in checker.jobs.values() if job.kind == "notice")
    ledger.runs[n].append(Attempt("python-0/0", -1, 0))


def tell_of_another_death(ledger, checker):
    runs_of(checker, "notice")[0].saw += 1


def swap_the_results_of_children(ledger, checker):
    runs_of(checker, "parent")[0].saw.reverse()


def overfill_a_chunk(ledger, checker):
    runs_of(checker, "chunked")[0].saw = 5


def skip_an_entry(ledger, checker):
    del ledger.feeds[min(ledger.whole_feeds)][3]


def lose_the_last_entry(ledger, checker):
    ledger.feeds[min(ledger.whole_feeds)].pop()


def keep_an_old_name(ledger, checker):
    ledger.schedules.add("misnamed")


def ignore_the_jitter(ledger, checker):
    ledger.jitters = dict.fromkeys(range(5), 0)


def miscount(ledger, checker):
    ledger.tally["keyed"] = (0, 0, 0, 0)


PLANTED = (
    "no committed job is lost",
    "effects happen exactly once",
    "workers carry on",
    "the tally equals the ledger",
)
FORGERIES = {
    lose_a_bulk_job: "no committed job is lost",
    run_rolled_back_bulk_jobs: "no rolled-back job runs",
    run_a_rolled_back_job: "no rolled-back job runs",
    end_a_job_under_another_lease: "no stale finish is accepted",
    take_a_late_finish: "no stale finish is accepted",
    overtake_within_a_key: "order is kept",
    start_before_a_parent: "order is kept",
    exceed_a_cap: "limits are kept",
    fire_an_instant_twice: "effects happen exactly once",
    exceed_the_rate_of_a_key: "limits are kept",
    tell_of_a_death_twice: "effects happen exactly once",
    tell_of_another_death: "handlers are told the truth",
    swap_the_results_of_children: "handlers are told the truth",
    overfill_a_chunk: "handlers are told the truth",
    skip_an_entry: "feeds skip nothing",
    lose_the_last_entry: "feeds skip nothing",
    keep_an_old_name: "schedules follow the code",
    ignore_the_jitter: "schedules follow the code",
    miscount: "the tally equals the ledger",
}


def test_a_planted_loss_a_planted_duplicate_and_each_forgery_are_caught(tmp_path):
    plan = Plan(jobs=1000, lease=30, plant=("stall", "loss", "duplicate"))
    ledger = Run(plan, tmp_path).execute().ledger
    lost, doubled = (transaction.jobs[0] for transaction in ledger.transactions[-2:])

    found = Checker(ledger).breaches()
    assert found["no committed job is lost"][0] == f"{lost} never ran to its end"
    assert found["effects happen exactly once"] == [f"job {doubled.n} took effect 2 times"]
    assert found["workers carry on"] == [
        "the worker of only-0-rust-library did not end a flaky job while its log was stalled"
    ]

    assert max(run.saw for run in runs_of(Checker(ledger), "chunked")) > 1
    # The auditor may have read the doubled job after its second completion.
    others = [line for rule in found.keys() - {*PLANTED} for line in found[rule]]
    assert others in ([], [f"job {doubled.n} completed 2 times"])

    ledger.lock = None
    for forge, rule in FORGERIES.items():
        forged = copy.deepcopy(ledger)
        forge(forged, Checker(forged))
        assert len(Checker(forged).breaches().get(rule, [])) > len(found.get(rule, [])), forge
