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
from .deployment import PATIENCE
from .disks import enter_own_mount_namespace
from .run import Plan, Run

EXTRAS = {
    "long": "add Node's other ways, and a database that is away for ten leases",
    "disks": "add full disks; needs Linux, and root with CAP_SYS_ADMIN or user namespaces",
    "upgrade": "start on the latest release, and upgrade in mid-run; needs the git history",
}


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
    for name, effect in EXTRAS.items():
        add(f"--{name}", action="store_true", help=effect)
    plants = ["loss", "duplicate", "stall"]
    add("--plant", choices=plants, action="append", default=[], help="must fail")
    plan = Plan(**vars(parser.parse_args()))
    if not plan.faults and (plan.disks or plan.upgrade):
        parser.error("--disks and --upgrade add faults, so they cannot go with --faults 0")
    if plan.long and plan.faults and plan.lease > PATIENCE // 20:
        parser.error(f"with --long, the lease period can be at most {PATIENCE // 20} s")
    return plan


def report(run, checker, breaches):
    ledger = run.ledger
    counts = {
        "seed": run.plan.seed,
        "route": run.plan.route,
        "left out": " ".join(f"--{n}" for n in EXTRAS if not getattr(run.plan, n)) or "nothing",
        **run.facts,
        "jobs committed": len(checker.jobs) + sum(len(t.bulk) for t in checker.committed),
        "of those, with features": len(checker.jobs),
        "of those, read back": len(ledger.endings),
        "feeds followed to their end": len(ledger.whole_feeds),
        "bulk jobs run again": sum(count > 1 for count in ledger.bulk_starts),
        "faults": run.fault_count(),
    }
    outcomes = collections.Counter(transaction.outcome for transaction in ledger.transactions)
    counts |= {f"transactions {outcome}": count for outcome, count in sorted(outcomes.items())}
    for name, value in counts.items():
        print(f"{name:40}{value}")
    if run.recoveries:
        print(f"\n{'seconds to recover from':32}{'times':>6}{'median':>8}{'worst':>8}")
    for name, times in sorted(run.recoveries.items()):
        print(f"{name:32}{len(times):6}{statistics.median(times):8.2f}{max(times):8.2f}")
    print()
    for rule in RULES:
        sentences = breaches.get(rule, [])
        print(f"{rule:40}{f'BROKEN {len(sentences)} times' if sentences else 'holds'}")
        for sentence in sentences[:10]:
            print(f"    {sentence}")


def main():
    plan = parse_plan()
    if plan.disks:
        enter_own_mount_namespace()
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
