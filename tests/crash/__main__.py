"""Cuts the power of a server with fsync on, under producers and workers.

The server's files are on ext4 on a loop device. A cut kills the server and shuts that file system
down without a flush, so what was not synced is gone. Every third cut takes one of the two workers
with it. It needs Linux and root.
"""

import argparse
import contextlib
import os
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
from kit.processes import descendants_of, send
from kit.programs import binary
from kit.server import Server, server_folder
from kit.waiting import GaveUp, wait_until

from .disk import Disk
from .load import TABLES, produce
from .rules import Evidence, check

PRODUCERS = 3
LEASE = 6
TALLY = (
    "SELECT coalesce(sum(enqueued), 0)::int, coalesce(sum(completed), 0)::int FROM pgrondo.tally"
)


class Worker:
    def __init__(self, server: Server) -> None:
        self.server = server
        self.start()

    def start(self) -> None:
        flags = [f"--lease={LEASE}s", "--poll=off", "--concurrency=32", "--jobs-per-child=32"]
        tasks = [sys.executable, Path(__file__).with_name("tasks.py")]
        with (self.server.folder / "workers.log").open("a") as log:
            self.process = subprocess.Popen(
                [binary(), "run", *flags, "--", *tasks],
                cwd=self.server.folder,
                env=os.environ | {"DATABASE_URL": self.server.url},
                stdout=log,
                stderr=log,
            )

    def kill(self) -> None:
        if self.process.poll() is None:
            for pid in (self.process.pid, *descendants_of(self.process.pid)):
                send(pid, signal.SIGKILL)
            self.process.wait()


def install(server: Server, disk: Disk, plant: str | None) -> None:
    server.create(**{"fsync": "on", "max_wal_size": "256MB"} | ({plant: "off"} if plant else {}))
    server.start()
    migrate = [binary(), "migrate", "--database-url", server.url]
    subprocess.run(migrate, check=True, stdout=subprocess.DEVNULL)
    # So short that cuts fall among seals, carries and prunes.
    server.execute(TABLES, "SELECT pgrondo.configure('retention', '2s')", "CHECKPOINT")
    disk.sync()


def wait_for_work(server: Server, acknowledged: dict[int, int]) -> None:
    """Until a job that is enqueued from now on has its effect."""
    sql = f"SELECT FROM effect WHERE n > {max(acknowledged.copy(), default=0)} LIMIT 1"
    wait_until("new jobs run", lambda: server.execute(sql))


def suffer(plan: argparse.Namespace, server: Server, disk: Disk) -> dict[int, int]:
    """Returns the id of each job whose commit was acknowledged, by its number."""
    dice, stop = random.Random(plan.seed), threading.Event()
    acknowledged: dict[int, int] = {}
    with contextlib.ExitStack() as stack:
        workers = [Worker(server), Worker(server)]
        for worker in workers:
            stack.callback(worker.kill)
        threads = stack.enter_context(ThreadPoolExecutor(PRODUCERS))
        stack.callback(stop.set)
        producers = [
            threads.submit(produce, server.url, dice.getrandbits(32), acknowledged, stop)
            for _ in range(PRODUCERS)
        ]
        wait_for_work(server, acknowledged)
        dropped = 0
        print(f"{'cut':>4}{'acknowledged':>14}{'server up, s':>14}{'then jobs run, s':>18}")
        for cut in range(1, plan.cuts + 1):
            time.sleep(dice.uniform(0.5, 2))
            # Recovery then starts from pages that were written under load.
            if dice.random() < 0.5:
                server.execute("CHECKPOINT")
            time.sleep(dice.uniform(0, 2))
            assert all(each.process.poll() is None for each in workers), "a worker has ended"
            victims = [dice.choice(workers)] if cut % 3 == 0 else []
            server.kill()
            for worker in victims:
                worker.kill()
            began = time.monotonic()
            dropped += disk.cut_power()
            server.start()
            up = time.monotonic()
            for worker in victims:
                worker.start()
            wait_for_work(server, acknowledged)
            row = f"{cut:4}{len(acknowledged):14}{up - began:14.2f}{time.monotonic() - up:18.2f}"
            print(row + "  with a worker" * len(victims), flush=True)
        # The kernel may happen to write the canary out in time, but not at every cut.
        assert dropped, "this kernel kept what was not synced, so the run shows nothing"
        print(f"A write that was not synced was gone after {dropped} of {plan.cuts} cuts.")
        stop.set()
        for producer in producers:
            producer.result()
        # Jobs that never end are then reported as lost.
        with contextlib.suppress(GaveUp):
            live = "SELECT FROM pgrondo.jobs WHERE state <> 'completed' LIMIT 1"
            wait_until("every job has completed", lambda: not server.execute(live))
    return acknowledged


def gather(server: Server, acknowledged: dict[int, int]) -> Evidence:
    return Evidence(
        acknowledged,
        (server.folder / "journal").read_text(),
        dict(server.execute("SELECT n, kind FROM purchase")),
        server.execute("SELECT n, run FROM effect"),
        *server.execute(TALLY)[0],
    )


def main() -> None:
    parser = argparse.ArgumentParser("scripts/prove crash", description=__doc__)
    parser.add_argument("--cuts", type=int, default=30)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--plant", choices=["fsync", "synchronous_commit"], help="turn it off, so the run must fail"
    )
    plan = parser.parse_args()
    if plan.cuts < 1:
        parser.error("--cuts must be 1 or more")
    # So that the disk is unmounted on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    with server_folder() as folder, Disk(folder) as disk:
        server = Server(folder)
        server.data = disk.path / "data"
        with server:
            install(server, disk, plan.plant)
            try:
                figures, breaches = check(gather(server, suffer(plan, server, disk)))
            except (AssertionError, psycopg.Error) as error:
                error.add_note((folder / "workers.log").read_text()[-2000:])
                raise
            [(version, figures["segments pruned"])] = server.execute(
                "SELECT current_setting('server_version'), sum(pruned)::int FROM pgrondo.segments"
            )

    print(f"\nPostgreSQL {version}")
    for name, count in figures.items():
        print(f"{name:36}{count:8}")
    print()
    for name, jobs in breaches.items():
        print(f"{name:36}{len(jobs):8}  {sorted(jobs)[:5] or ''}".rstrip())
    if broken := [f"{name}: {len(jobs)}" for name, jobs in breaches.items() if jobs]:
        sys.exit("; ".join(broken))


if __name__ == "__main__":
    main()
