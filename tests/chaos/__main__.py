"""Runs a mixed workload under faults, on servers of its own, and checks it against a ledger."""

import argparse
import collections
import shutil
import signal
import statistics
import sys
import tempfile
from pathlib import Path

from .checker import RULES, Checker
from .run import Plan, Run


def parse_plan():
    parser = argparse.ArgumentParser("scripts/prove chaos", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=1, help="fixes the choices, but not the timing")
    add("--jobs", type=int, default=20_000, help="run until this many are committed")
    add("--faults", type=int, default=21, help="and this many faults, each kind at least once")
    add("--seconds", type=float, default=0, help="and for this long")
    add("--lease", type=int, default=3, help="the workers' lease period, in seconds")
    add("--route", choices=["direct", "pgbouncer", "tls"], default="direct")
    add("--programs", metavar="DIR", help="PostgreSQL's; default PGRONDO_PG_BIN")
    add("--plant", choices=["loss", "duplicate"], action="append", default=[], help="must fail")
    return Plan(**vars(parser.parse_args()))


def report(run, checker, breaches):
    ledger = run.ledger
    counts = {
        "seed": run.plan.seed,
        "route": run.plan.route,
        **run.facts,
        "jobs committed": len(checker.jobs) + sum(len(t.bulk) for t in checker.committed),
        "of those, with features": len(checker.jobs),
        "of those, read back": len(ledger.endings),
        "feeds followed to their end": len(ledger.whole_feeds),
        "bulk jobs run again": sum(
            len(checker.runs(n)) > 1 for t in checker.committed for n in t.bulk
        ),
        "faults": run.fault_count(),
    }
    outcomes = collections.Counter(transaction.outcome for transaction in ledger.transactions)
    counts |= {f"transactions {outcome}": count for outcome, count in sorted(outcomes.items())}
    for name, value in counts.items():
        print(f"{name:34}{value}")
    if run.recoveries:
        print(f"\n{'seconds to recover from':26}{'times':>6}{'median':>8}{'worst':>8}")
    for name, times in sorted(run.recoveries.items()):
        print(f"{name:26}{len(times):6}{statistics.median(times):8.2f}{max(times):8.2f}")
    print()
    for rule in RULES:
        sentences = breaches.get(rule, [])
        print(f"{rule:34}{f'BROKEN {len(sentences)} times' if sentences else 'holds'}")
        for sentence in sentences[:10]:
            print(f"    {sentence}")


def main():
    plan = parse_plan()
    # So that the servers and workers are stopped on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="pgrondo-chaos-"))
    print(f"Journals and logs are in {folder}, which is kept if the run fails.\n", flush=True)
    run = Run(plan, folder).execute()
    checker = Checker(run.ledger)
    breaches = checker.breaches()
    report(run, checker, breaches)
    if breaches:
        sys.exit(1)
    shutil.rmtree(folder)


main()
