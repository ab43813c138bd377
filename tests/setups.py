"""Runs the chaos workload on each supported setup, always with unprivileged roles."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from chaos.checker import Checker
from chaos.run import Plan, Run
from kit.programs import ROOT, programs_of

MAJORS = (14, 18)
SUITE = ["rust", "sql", "release", "python", "node", "conformance", "web"]


def examine(plan, major):
    """Returns what is wrong."""
    folder = Path(tempfile.mkdtemp(prefix="pgrondo-setup-"))
    run = Run(plan, folder).execute()
    problems = [line for lines in Checker(run.ledger).breaches().values() for line in lines[:10]]
    version = run.facts["postgres"].split()[0]
    if major and not version.startswith(str(major)):
        problems.append(f"the server is of version {version}")
    if plan.route == "tls" and run.facts["worker connections without TLS"]:
        problems.append("a worker connected without TLS")
    if plan.route == "pgbouncer":
        if run.facts["advisory locks of idle sessions"]:
            problems.append("an advisory lock was left on a pooled session")
        if not plan.faults:
            silent = [w.name for w in run.fleet.workers if "poll" not in w.log.read_text()]
            problems += [f"{name} did not say that it polls" for name in silent]
    outcome = f"FAILED, see {folder}" if problems else "passed"
    amount = f"{run.ledger.enqueued} jobs, {run.fault_count()} faults"
    print(f"PostgreSQL {version}, {plan.route}: {amount}, {outcome}", *problems, sep="\n    ")
    if not problems:
        shutil.rmtree(folder)
    return problems


def passes_suite(programs):
    fresh = {k: v for k, v in os.environ.items() if not k.startswith("PGRONDO_TEST_")}
    command = [ROOT / "scripts/test", *SUITE]
    return subprocess.run(command, env=fresh | {"PGRONDO_PG_BIN": str(programs)}).returncode == 0


def main():
    parser = argparse.ArgumentParser("scripts/prove setups", description=__doc__)
    parser.add_argument("--faults", action="store_true", help="add every fault on each setup")
    parser.add_argument("--suite", action="store_true", help="add the test suite on each version")
    parser.add_argument("--majors", nargs="*", type=int, default=MAJORS, help="of PostgreSQL")
    asked = parser.parse_args()
    size = {"jobs": 20_000, "faults": 21} if asked.faults else {"jobs": 2000, "lease": 30}
    versions = {major: programs_of(major) for major in asked.majors}
    plans = [Plan(programs=path, **size) for path in versions.values()]
    plans += [Plan(route=route, **size) for route in ("pgbouncer", "tls")]
    with ThreadPoolExecutor(1 if asked.faults else 2) as threads:
        problems = list(threads.map(examine, plans, [*versions, None, None]))
    suites = [passes_suite(path) for path in versions.values() if asked.suite]
    sys.exit(any(problems) or not all(suites))


if __name__ == "__main__":
    main()
