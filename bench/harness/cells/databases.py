"""One supervisor over many databases: what a job costs each side, and what idle databases cost."""

import os
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import psycopg

from ..cell import Bench, Run
from ..database import Database
from ..driver import RunFailed, Setup, megabytes
from ..supervisor import children, supervise
from ..systems import BINARY
from ..trial import ARGS, open_trial, wait_for

JOBS = 800_000
IDLE_DATABASES = 100
# Longer than it takes a pool to close the spare connections of the start.
SETTLE_SECONDS, WATCH_SECONDS = 10, 15
# The view `tally` would also count the new jobs that upkeep has not, which costs the server.
COMPLETED = """SELECT (SELECT coalesce(sum(completed), 0) FROM pgrondo.tally_total)::bigint
                    + (SELECT coalesce(sum(completed), 0) FROM pgrondo.tally_delta)::bigint"""
CLIENTS = "pg_stat_activity WHERE backend_type = 'client backend' AND datname = ANY (%s)"


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def installed(bench: Bench, stack: ExitStack, count: int) -> list[Database]:
    databases = [stack.enter_context(bench.server.fresh_database()) for _ in range(count)]
    for database in databases:
        command = [str(bench.build.binary), "migrate", "--database-url", database.url]
        subprocess.run(command, check=True, capture_output=True)
    return databases


def flags(databases: list[Database]) -> list[str]:
    return [f"--database=db{n}={database.url}" for n, database in enumerate(databases)]


def reading(
    bench: Bench, databases: list[Database], pid: int, jobs: int
) -> tuple[int, float, dict[int, float]]:
    """Once this many jobs are done: how many, and the times of the supervisor and its sessions."""
    with ExitStack() as stack:
        sessions = [
            stack.enter_context(psycopg.connect(each.url, autocommit=True)) for each in databases
        ]

        def done() -> int:
            return sum(session.execute(COMPLETED).fetchall()[0][0] for session in sessions)

        ours = [session.info.backend_pid for session in sessions]
        wait_for(jobs, done, 0.1)
        count, used = done(), cpu_seconds(pid)
        query = f"SELECT array_agg(pid) FROM {CLIENTS} AND pid <> ALL (%s)"
        backends = bench.server.value(query, [each.name for each in databases], ours)
    return count, used, {backend: cpu_seconds(backend) for backend in backends}


def per_job(count: int, bench: Bench) -> Run:
    """The ids collide, as each database has the same number of jobs.

    The first quarter of the jobs is left out, since each new session first compiles and plans.
    """
    each = bench.jobs(JOBS) // count
    with open_trial(bench, Setup("pgrondo")) as trial, ExitStack() as stack:
        databases = installed(bench, stack, count)
        for nth, database in enumerate(databases):
            database.run(
                f"""SELECT pgrondo.enqueue_many('noop', array_agg({ARGS})) IS NULL
                    FROM generate_series({nth * each}, {(nth + 1) * each - 1}) n
                    GROUP BY n / 10000; ANALYZE"""
            )
        trial.sent = each * count
        # The side with one is as a user of one database has it, with no name.
        named = flags(databases) if count > 1 else []
        url = databases[0].url
        with supervise(trial, "pgrondo-python", *named, *children(2), url=url) as supervisor:
            pid = supervisor.process.pid
            first, used_before, served_before = reading(bench, databases, pid, trial.sent // 4)
            _, used, served = reading(bench, databases, pid, trial.sent)
            trial.check_handlers(supervisor.stop())
    if (jobs := trial.sent - first) < trial.sent // 4:
        raise RunFailed("the jobs were nearly done before the clock started: raise --scale")
    on_server = sum(seconds - served_before.get(pid, 0) for pid, seconds in served.items())
    return Run({"cpu_us": 1e6 * (used - used_before) / jobs, "server_us": 1e6 * on_server / jobs})


def idle(bench: Bench) -> Run:
    count = max(round(IDLE_DATABASES * min(bench.scale, 1)), 2)
    with open_trial(bench, Setup("pgrondo")) as trial, ExitStack() as stack:
        databases = installed(bench, stack, count)
        names = [database.name for database in databases]
        for database in databases:
            database.run("SELECT pgrondo.enqueue('noop', '{}')")
        with supervise(trial, BINARY, *flags(databases)) as supervisor:
            for database in databases:
                wait_for(1, lambda: database.run(COMPLETED)[0][0], 0.1)  # noqa: B023
            time.sleep(SETTLE_SECONDS)
            counts = (
                f"SELECT array_agg(n) FROM (SELECT count(*) n FROM {CLIENTS} GROUP BY datname) c"
            )
            pid, most, began = supervisor.process.pid, 0, time.monotonic()
            before = cpu_seconds(pid)
            while time.monotonic() < began + WATCH_SECONDS:
                # A database that the worker had left would look very cheap.
                if len(seen := bench.server.value(counts, names)) < count:
                    raise RunFailed(f"only {len(seen)} of {count} databases have a connection")
                most = max(most, *seen)
                time.sleep(0.1)
            figures = {
                "peak_mb": megabytes(pid, peak=True),
                "connections": most,
                "cpu_ms": 1000 * (cpu_seconds(pid) - before) / WATCH_SECONDS,
                "threads": len(os.listdir(f"/proc/{pid}/task")),
                "databases": count,
            }
    return Run(figures)
