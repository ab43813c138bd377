"""The transactions that a worker makes when it has nothing to do."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

from ..cell import Bench, Outcome, Run, Side, failure, show, summarise
from ..driver import Setup
from ..trial import open_trial

# A backend may keep its counts to itself for 10 s, and those of the start must be in by then.
SETTLE_SECONDS = 12
SECONDS = 30


def measure(system: str, queues: int, bench: Bench) -> Run:
    setup = Setup(system, slots=16, queues=queues, notify=True)
    with open_trial(bench, setup) as trial:
        worker = trial.add_worker()
        trial.start_workers()
        trial.produce("bulk", jobs=1)
        trial.finish()
        trial.producer.stop()
        # Or autovacuum's first visit to the new schema would count against whichever side it met.
        trial.database.run("VACUUM ANALYZE")
        time.sleep(bench.seconds(SETTLE_SECONDS))
        before, seconds = bench.server.transactions(trial.database), bench.seconds(SECONDS)
        time.sleep(seconds)
        rate = (bench.server.transactions(trial.database) - before) / seconds
        # A worker that had died would look very quiet.
        trial.check_handlers([worker.ask("ran")])
        return Run({"tx_per_s": rate})


def side_by_side(bench: Bench, sides: list[Side]) -> dict[str, Outcome]:
    """Idle workers do not compete, so they are measured together, once, each in its database."""

    def outcome(side: Side) -> Outcome:
        try:
            run = side.measure(bench)
        except Exception as error:
            return failure(side.name, error)
        print(show(side.name, run.figures), file=sys.stderr)
        return summarise([run])

    with ThreadPoolExecutor(len(sides)) as threads:
        outcomes = threads.map(outcome, sides)
        return dict(zip((side.name for side in sides), outcomes, strict=True))
