"""Runs everyday jobs at a fixed rate, holds a snapshot and a transaction id, and releases them.

It fails unless latency, cost, the ring and memory level off and recover. With the default of an
hour it takes 76 minutes: 6 before, and 10 after. The retention is then a minute, and
snapshot_grace and autovacuum have their defaults. Every one of these times scales with --seconds.
"""

import argparse
import contextlib
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from engine import Session
from kit.server import private_server
from kit.waiting import wait_until
from soak import running

from .gauges import Gauges, Window
from .load import produce
from .verdict import judge

WINDOWS = {"before": 3, "held": 30, "after": 5}
COLUMNS = {
    "minute": "minute",
    "rate": "jobs/s",
    "p50": "p50 ms",
    "p99": "p99 ms",
    "cpu": "CPU ms",
    "job_pages": "pages",
    "upkeep_pages": "+upkeep",
    "ring": "ring MB",
    "other_tables": "other MB",
    "supervisor": "superv.",
    "children": "children",
    "backend": "backend",
    "cores": "cores",
}
LEGEND = """p50 and p99 are of pick-up: from when a job was due until its handler started.
CPU is the server's, for each job. So are the pages, of the jobs' own calls and then of upkeep.
Memory is private, in MB, and that of the largest backend. Cores are those of the whole run.
"""


@contextlib.contextmanager
def old_snapshot(url: str) -> Iterator[None]:
    holder = Session(url)
    with holder.conn:
        holder.run("BEGIN ISOLATION LEVEL REPEATABLE READ")
        xid = holder.value("SELECT pg_current_xact_id()")
        yield
        assert holder.value("SELECT pg_current_xact_id()") == xid, "the snapshot was not held"


def measure(plan: argparse.Namespace, folder: Path) -> Iterator[Window]:
    with contextlib.ExitStack() as stack:
        settings = {
            "fsync": "on",
            "shared_preload_libraries": "pg_stat_statements",
            "autovacuum_naptime": max(1, plan.seconds // 60),
        }
        server = stack.enter_context(private_server(**settings))
        with running(folder, "migrate", url=server.url) as migrate:
            assert migrate.wait() == 0
        db = Session(server.url)
        db.run("CREATE EXTENSION pg_stat_statements")
        db.call("configure", "retention", f"{max(1, plan.seconds // 60)}s")
        db.call("configure", "snapshot_grace", f"{plan.seconds // 6}s")
        if plan.plant:
            db.call("hold_upkeep")

        waits = stack.enter_context((folder / "waits").open("w+"))
        flags = ["--concurrency=32", "--jobs-per-child=32", "--poll=off"]
        tasks = [sys.executable, Path(__file__).with_name("tasks.py")]
        worker = stack.enter_context(running(folder, "run", *flags, "--", *tasks, url=server.url))
        wait_until("the worker is up", lambda: db.rows("SELECT FROM pgrondo.workers"))
        threads, stop = stack.enter_context(ThreadPoolExecutor(1)), threading.Event()
        stack.callback(stop.set)
        producer = threads.submit(produce, server.url, plan.rate, plan.at_once, stop)

        print(f"PostgreSQL {db.value('SHOW server_version')}, fsync {db.value('SHOW fsync')}")
        print(LEGEND)
        print(f"{'':7}" + "".join(f"{title:>9}" for title in COLUMNS.values()))
        gauges = Gauges(db, server.process.pid, worker.pid, waits)
        for phase, count in WINDOWS.items():
            with old_snapshot(server.url) if phase == "held" else contextlib.nullcontext():
                for _ in range(count):
                    if producer.done():
                        producer.result()
                    yield gauges.watch(phase, plan.seconds / WINDOWS["held"])

        stop.set()
        sent = producer.result()
        wait_until("all have ended", lambda: db.value("SELECT sum(live) = 0 FROM pgrondo.tally"))
        completed = db.value("SELECT sum(completed) FROM pgrondo.tally")
        assert completed == sent, f"{completed} of {sent} jobs completed"
        prunes = db.value("SELECT sum(pruned) FROM pgrondo.segments")
        print(f"\nAll {sent} jobs completed, and {prunes} segments were pruned.")


def print_parts(title: str, parts: list[dict[str, float]], least: float) -> None:
    """Each phase's last figures, for the parts that ever reached `least`."""
    print(f"\n{title:26}" + "".join(f"{phase:>9}" for phase in WINDOWS))
    largest = {name: max(part.get(name, 0) for part in parts) for name in set().union(*parts)}
    for name in sorted(largest, key=largest.__getitem__, reverse=True):
        if largest[name] >= least:
            print(f"{name:26}" + "".join(f"{part.get(name, 0):9.2f}" for part in parts))


def main() -> None:
    parser = argparse.ArgumentParser("scripts/prove old-snapshot", description=__doc__)
    parser.add_argument("--seconds", type=int, default=3600, help="how long the snapshot is held")
    parser.add_argument("--rate", type=int, default=200, help="jobs a second")
    parser.add_argument("--at-once", type=int, default=40, help="jobs in each commit")
    parser.add_argument("--plant", action="store_true", help="hold pruning, so that it must fail")
    plan = parser.parse_args()
    if plan.seconds < 60 or not 1 <= plan.at_once <= plan.rate:
        parser.error("--seconds must be 60 or more, and --at-once from 1 to --rate")
    if sys.platform != "linux":
        sys.exit("error: this check reads CPU and memory from Linux's /proc")
    # So that the server and the worker are stopped on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    phases: dict[str, list[Window]] = {phase: [] for phase in WINDOWS}
    with (
        tempfile.TemporaryDirectory(prefix="pgrondo-old-snapshot-") as folder,
        contextlib.closing(measure(plan, Path(folder))) as windows,
    ):
        for window in windows:
            phases[window.phase].append(window)
            figures = "".join(f"{getattr(window, figure):9.2f}" for figure in COLUMNS)
            print(f"{window.phase:7}{figures}", flush=True)

    last = [windows[-1] for windows in phases.values()]
    print_parts("MB, with indexes", [{"the ring": w.ring} | w.tables for w in last], least=0.2)
    print("Outside the ring, tables grow for as long as the snapshot is held, and keep that size.")
    print_parts("pages for a job", [window.pages_by_call for window in last], least=0.05)
    checks = list(judge(**phases))
    print(f"\n{'':48}{'reference':>10}{'found':>10}{'bound':>10}")
    for check in checks:
        figures = f"{check.reference:10.2f}{check.found:10.2f}{check.bound:10.2f}"
        print(f"{check.what:48}{figures}  {'ok' if check.holds else 'FAILED'}")
    if broken := [check.what for check in checks if not check.holds]:
        sys.exit("out of bounds: " + "; ".join(broken))


if __name__ == "__main__":
    main()
