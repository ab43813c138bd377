"""Starts a Citus cluster, installs pgrondo on it, and checks a workload against the ledger.

A node, the worker and the coordinator are killed in turn. A node is replaced by its standby, nodes
come and go, and a shard moves. A Rust worker follows the cluster beside the supervisor.
Citus 13 or newer must be installed in the PostgreSQL that it uses.
"""

import argparse
import collections
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from kit.programs import find_programs

from ..checker import Checker
from .cluster import Cluster
from .run import Run
from .setup import CHECKS


def torn(run: Run, checker: Checker) -> Iterator[str]:
    wanted = {transaction.n: len(transaction.jobs) for transaction in checker.committed}
    for n in wanted.keys() | run.sales.keys():
        if run.sales[n] != wanted.get(n, 0):
            yield f"transaction {n} left {run.sales[n]} rows, and not {wanted.get(n, 0)}"
    if not run.spanning:
        yield "no transaction spanned nodes"


def judge(run: Run) -> bool:
    checker = Checker(run.execute())
    outcomes = collections.Counter(each.outcome for each in run.ledger.transactions)
    counts = {
        "jobs committed": len(checker.jobs),
        **{f"transactions {outcome}": count for outcome, count in sorted(outcomes.items())},
        "commits that spanned nodes": run.spanning,
    }
    print("", *(f"{name:54}{value}" for name, value in counts.items()), "", sep="\n")
    rules = {
        "no committed job is lost": checker.losses(),
        "no rolled-back job runs": checker.phantoms(),
        "a transaction commits on all its nodes or on none": torn(run, checker),
        "a job runs on the node that held its tenant": checker.messages(),
        "order is kept": checker.order(),
        "effects happen exactly once": checker.effects(),
        "the tallies add up to the ledger": checker.tally(),
    }
    breaches = {rule: list(sentences) for rule, sentences in rules.items()}
    for rule, sentences in breaches.items():
        verdict = f"BROKEN {len(sentences)} times" if sentences else "holds"
        print(f"{rule:54}{verdict}", *sentences[:10], sep="\n    ")
    return not any(breaches.values())


def main() -> None:
    parser = argparse.ArgumentParser("scripts/prove citus", description=__doc__)
    parser.add_argument("--programs", metavar="DIR", help="PostgreSQL's; default PGRONDO_PG_BIN")
    parser.add_argument("--seconds", type=float, default=3, help="of load around each fault")
    parser.add_argument("--seed", type=int, default=1, help="fixes the choices, but not the timing")
    plan = parser.parse_args()
    programs = find_programs(plan.programs)
    shared = subprocess.check_output([programs / "pg_config", "--sharedir"], text=True).strip()
    if not Path(shared, "extension/citus.control").exists():
        sys.exit(f"error: Citus is not installed for {programs}; name another with --programs")
    # So that the servers and the worker are stopped on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="pgrondo-chaos-"))
    print(f"The journal and the log are in {folder}, which is kept if the run fails.\n")
    with ExitStack() as stack:
        cluster = Cluster(stack, programs)
        versions = "SELECT extversion, current_setting('server_version') FROM pg_extension"
        print(
            "Citus {} on PostgreSQL {}\n".format(
                *cluster.rows(f"{versions} WHERE extname = 'citus'")[0]
            )
        )
        for check in CHECKS:
            check(cluster)
            print(f"{check.__name__.replace('_', ' '):54}holds", flush=True)
        if not judge(Run(cluster, folder, plan.seconds, plan.seed)):
            sys.exit(1)
    shutil.rmtree(folder)


main()
