"""Kills, stalls and fails over one of three databases under one supervisor.

The other two must keep their pace meanwhile, and all three must lose nothing.
"""

import argparse
import collections
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
from engine import wait_until
from kit.programs import binary

from .deployment import PATIENCE, Caller, Site

NAMES = ("victim", "eu", "us")
SDK = Path(__file__).parents[2] / "sdk/python/src"
JOBS_AT_ONCE, PAUSE = 10, 0.05
# The others' pace under a fault, as a share of what was enqueued meanwhile.
LEAST_PACE = 0.8


def serve():
    """The child. Its journal says which database it took each job to be from."""
    import pgrondo

    app = pgrondo.App()
    journal = os.open(os.environ["JOURNAL"], os.O_WRONLY | os.O_APPEND)

    @app.task("note")
    def note(ctx: pgrondo.Context, home, n, at):
        time.sleep(0.005)
        os.write(journal, f"{ctx.database} {home} {n} {at} {time.time()}\n".encode())
        return [ctx.database, n]

    app.serve()


class Producer:
    def __init__(self, name, site):
        self.name, self.caller = name, Caller(lambda: site.primary.url)
        # The time of each commit that was confirmed, by the job's number.
        self.committed = {}

    def run(self, stop):
        sql = """SELECT pgrondo.enqueue_many('note', array_agg(jsonb_build_object(
                     'home', %s::text, 'n', n, 'at', %s::float8)))
                 FROM unnest(%s::int[]) n"""
        first = 0
        while not stop.wait(PAUSE):
            numbers, at = list(range(first, first + JOBS_AT_ONCE)), time.time()
            first += JOBS_AT_ONCE
            with contextlib.suppress(psycopg.OperationalError):
                self.caller.attempt(lambda db: db.rows(sql, self.name, at, numbers))  # noqa: B023
                self.committed |= dict.fromkeys(numbers, at)


def calm(site, seconds):
    time.sleep(seconds)


def kill(site, seconds):
    site.primary.kill()
    time.sleep(seconds)
    site.primary.start()


def stall(site, seconds):
    """New links stall too."""
    stalled, end = set(), time.monotonic() + seconds
    while time.monotonic() < end:
        for link in site.proxy.links():
            link.flowing.clear()
            stalled.add(link)
        time.sleep(0.005)
    for link in stalled:
        link.flowing.set()


def fail_over(site, seconds):
    site.primary.kill()
    time.sleep(seconds)
    site.fail_over()


def work(sites, folder, lease):
    flags = [f"--database={name}={site.url('worker')}" for name, site in sites.items()]
    flags += [f"--lease={lease}s", "--poll=off", "--concurrency=16", "--jobs-per-child=8"]
    paths = os.pathsep.join(map(str, (SDK, Path(__file__).parents[1])))
    env = os.environ | {"JOURNAL": str(folder / "journal"), "PYTHONPATH": paths}
    command = [binary(), "run", *flags, "--", sys.executable, "-m", __spec__.name, "--serve"]
    (folder / "journal").touch()
    with (folder / "log").open("w") as log:
        return subprocess.Popen(command, env=env, stdout=log, stderr=log)


def has_drained(site):
    return site.primary.execute("SELECT sum(live) FROM pgrondo.tally") == [(0,)]


def suffer(plan, folder):
    """Returns the producers, each fault's span, and each database's results."""
    with contextlib.ExitStack() as stack:
        sites = {name: Site(stack, with_standby=name == "victim") for name in NAMES}
        victim = sites["victim"]
        victim.replicate_synchronously()
        worker = work(sites, folder, plan.lease)
        stack.callback(worker.wait)
        stack.callback(worker.terminate)
        producers, stop = {name: Producer(name, sites[name]) for name in NAMES}, threading.Event()
        threads = stack.enter_context(ThreadPoolExecutor(len(NAMES)))
        stack.callback(stop.set)
        producing = [threads.submit(producer.run, stop) for producer in producers.values()]

        def recover():
            since = time.time()
            has_run = "SELECT FROM pgrondo.jobs WHERE state = 'completed' AND args -> 'at' > '%s'"
            wait_until("its jobs run", lambda: victim.primary.execute(has_run % since), PATIENCE)

        spans = []
        recover()
        for fault in [calm, *[kill, stall, fail_over] * plan.rounds]:
            began = time.time()
            fault(victim, plan.lease * 1.5)
            spans.append((fault.__name__, began, time.time()))
            recover()
            if fault is fail_over:
                victim.replicate_synchronously()
        stop.set()
        for each in producing:
            each.result()
        for site in sites.values():
            wait_until("every job has ended", lambda site=site: has_drained(site), PATIENCE)
        assert worker.poll() is None, "the supervisor has ended"
        sql = "SELECT (args -> 'n')::int, result FROM pgrondo.jobs WHERE state = 'completed'"
        return producers, spans, {name: dict(sites[name].primary.execute(sql)) for name in NAMES}


def judge(producers, spans, results, journal):
    """Prints what was seen, and yields each breach."""
    runs = {name: collections.defaultdict(list) for name in NAMES}
    for database, home, n, _, at in map(str.split, journal.splitlines()):
        runs[home][int(n)].append(float(at))
        if database != home:
            yield f"job {n} of {home} was taken for one of {database}"
    print(f"{'':12}{'committed':>10}{'lost':>6}{'run again':>11}")
    for name, producer in producers.items():
        lost = [n for n in producer.committed if results[name].get(n) != [name, n]]
        lost += [n for n in producer.committed if n not in runs[name] and n not in lost]
        again = sum(len(times) > 1 for times in runs[name].values())
        print(f"{name:12}{len(producer.committed):10}{len(lost):6}{again:11}")
        if lost or (again and name != "victim"):
            yield f"{name} lost {len(lost)} jobs, and ran {again} again"
    print(f"\n{'the others':12}{'pace':>10}{'median wait':>13}{'longest':>9}")
    for fault, began, ended in spans:
        jobs = [
            (at, min(runs[name].get(n, [float("inf")])))
            for name in NAMES[1:]
            for n, at in producers[name].committed.items()
        ]
        waits = sorted(ran - at for at, ran in jobs if began <= at < ended)
        pace = sum(began <= ran < ended for _, ran in jobs) / len(waits)
        print(f"{fault:12}{pace:10.2f}{waits[len(waits) // 2]:13.3f}{waits[-1]:9.3f}")
        if pace < LEAST_PACE or waits[-1] > (ended - began) / 3:
            yield f"the others were held up during: {fault}"


def main():
    parser = argparse.ArgumentParser("scripts/prove databases", description=__doc__)
    parser.add_argument("--rounds", type=int, default=1, help="of the three faults")
    parser.add_argument("--lease", type=int, default=4, help="a fault lasts half as long again")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    plan = parser.parse_args()
    if plan.serve:
        return serve()
    # So that the servers and the worker are stopped on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="pgrondo-chaos-") as name:
        folder, breaches = Path(name), ["the run did not finish"]
        try:
            breaches = list(judge(*suffer(plan, folder), (folder / "journal").read_text()))
        finally:
            if breaches and (folder / "log").exists():
                print((folder / "log").read_text()[-4000:], file=sys.stderr)
    sys.exit("\n".join(breaches[:10]) or None)


if __name__ == "__main__":
    main()
