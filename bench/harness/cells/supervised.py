"""Python and Node tasks under `pgrondo run`."""

import time
from urllib.parse import urlsplit

from kit.proxy import Proxy

from ..cell import Bench, Run
from ..driver import Setup, megabytes
from ..supervisor import children, supervise
from ..trial import Trial, open_trial, wait_for
from .drain import MOST_JOBS

CHILDREN = 100
STARTED_CHILDREN = """SELECT count(*) FROM pgrondo.workers,
    jsonb_path_query(info, '$.pools[*].children[*] ? (@.state == "busy" || @.state == "idle")')"""
LARGE_JOBS, LARGE_BYTES = 6, 30_000_000
LATER_SECONDS = 5


def drain(trial: Trial, system: str, *flags: str) -> Run:
    with supervise(trial, system, *flags) as supervisor:
        done = wait_for(trial.sent, supervisor.completed, shortest_pause=0.01)
        done_by_the_calendar = time.time() - (time.monotonic() - done)
        reports = supervisor.finish()
    # As for the peers, the clock starts once the first interpreter has loaded its code.
    seconds = done_by_the_calendar - min(child["began"] for child in reports)
    return Run({"per_s": trial.sent / seconds, "jobs": trial.sent})


def drain_of_bulks(system: str, bench: Bench) -> Run:
    with open_trial(bench, Setup("pgrondo")) as trial:
        trial.load(bench.jobs(MOST_JOBS))
        return drain(trial, system)


def drain_of_singles(system: str, shape: str, jobs: int, flags: list[str], bench: Bench) -> Run:
    with open_trial(bench, Setup("pgrondo", shape)) as trial:
        trial.load_singly(bench.jobs(jobs))
        return drain(trial, system, *flags)


def distant(round_trip: float, bench: Bench) -> Run:
    """The near side goes through the proxy too, so that the two differ only in the delay."""
    with open_trial(bench, Setup("pgrondo")) as trial:
        trial.load(5_000 + bench.jobs(5_000))
        url = urlsplit(trial.database.url)
        user = "".join(url.netloc.rpartition("@")[:2])
        with Proxy([url.port or 5432], str(url.hostname), delay=round_trip / 2) as proxy:
            through = url._replace(netloc=f"{user}127.0.0.1:{proxy.ports[0]}").geturl()
            flags = ["--concurrency", "4", *children(4)]
            with supervise(trial, "pgrondo-python", *flags, nap=0.005, url=through) as supervisor:
                wait_for(200, supervisor.completed, shortest_pause=0.05)
                before, began = supervisor.completed(), time.monotonic()
                time.sleep(bench.seconds(3))
                rate = (supervisor.completed() - before) / (time.monotonic() - began)
                supervisor.abandon()
    return Run({"per_s": rate})


def memory(bench: Bench) -> Run:
    """The supervisor's own peak, once each child has run a hundred jobs on average."""
    count = max(round(CHILDREN * min(bench.scale, 1)), 2)
    with open_trial(bench, Setup("pgrondo")) as trial:
        trial.load(bench.jobs(500_000))
        with supervise(trial, "pgrondo-python", *children(count), nap=0.02) as supervisor:
            wait_for(min(100 * count, trial.sent), supervisor.completed, shortest_pause=0.1)
            wait_for(count, lambda: trial.database.run(STARTED_CHILDREN)[0][0], 0.5)
            peak = megabytes(supervisor.process.pid, peak=True)
            supervisor.abandon()
        return Run({"peak_mb": peak, "children": count, "jobs": trial.sent})


def memory_with_large_jobs(bench: Bench) -> Run:
    """Each job has a child of its own, and returns its args."""
    with open_trial(bench, Setup("pgrondo")) as trial:
        filler = f"repeat(md5(n::text), {bench.jobs(LARGE_BYTES) // 32})"
        args = f"jsonb_build_object('n', n, 'filler', {filler})"
        [(trial.sent,)] = trial.database.run(
            f"""SELECT count(pgrondo.enqueue('echo', {args}))
                FROM generate_series(0, {LARGE_JOBS - 1}) n"""
        )
        with supervise(trial, "pgrondo-python", *children(LARGE_JOBS)) as supervisor:
            wait_for(trial.sent, supervisor.completed, shortest_pause=0.1)
            time.sleep(bench.seconds(LATER_SECONDS))
            pid = supervisor.process.pid
            figures = {"peak_mb": megabytes(pid, peak=True), "later_mb": megabytes(pid, peak=False)}
            supervisor.finish()
        return Run(figures)
