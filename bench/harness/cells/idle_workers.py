"""What one job costs the database when many workers are waiting for it."""

import time
from contextlib import ExitStack

from ..cell import Bench, Run
from ..driver import RunFailed, Setup
from ..supervisor import supervise
from ..systems import BINARY
from ..trial import open_trial, wait_for

WORKERS = 20
GAP_SECONDS = 0.7
CLAIMS = r"""SELECT coalesce(sum(calls), 0)::int FROM pg_stat_statements
    JOIN pg_database d ON d.oid = dbid
    WHERE datname = current_database() AND query ~ 'pgrondo"?\.claim\w*\('"""


def measure(bench: Bench) -> Run:
    jobs = max(round(8 * bench.scale), 2)
    with open_trial(bench, Setup("pgrondo")) as trial, ExitStack() as stack:
        run = trial.database.run
        run("CREATE EXTENSION pg_stat_statements")
        run(f"ALTER DATABASE {trial.database.name} SET pg_stat_statements.track = top")
        workers = [
            stack.enter_context(supervise(trial, BINARY, "--concurrency", "1"))
            for _ in range(WORKERS)
        ]
        wait_for(WORKERS, lambda: run("SELECT count(*) FROM pgrondo.workers")[0][0], 0.1)
        # Their first claims find nothing, and they fall asleep.
        time.sleep(2)
        [(before,)] = run(CLAIMS)
        for _ in range(jobs):
            trial.produce("bulk", jobs=1)
            wait_for(trial.sent, workers[0].completed, shortest_pause=0.05)
            time.sleep(GAP_SECONDS)
        claims = run(CLAIMS)[0][0] - before
        # Workers that had died, or claims under another name, would look very cheap.
        for worker in workers:
            worker.check_alive()
        if claims < jobs:
            raise RunFailed(f"{jobs} jobs ran, but only {claims} claims were counted")
        trial.check_database(trial.producer.ask("counts"))
    return Run({"claims": claims / jobs, "claims_each": claims / jobs / WORKERS})
