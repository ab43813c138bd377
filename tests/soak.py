"""A steady mixed load while segments recycle, beside the same load with pruning held.

60 jobs a second go to a fast, a slow and a flaky queue, some are cancelled, the dashboard is
open, and two ad-hoc readers of `jobs` overlap. Both runs share one private server.

    PGRONDO_BIN=target/release/pgrondo python tests/soak.py --seconds 900 --retention 30
"""

import argparse
import contextlib
import json
import os
import random
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from engine import Session, wait_until
from kit.processes import unused_port
from psycopg.conninfo import make_conninfo
from ring import tally

RATE = 60
PAGES = ["/", "/queues", "/jobs", "/dead", "/storage", "/metrics"]
HOT_CALL = re.compile(r"\.(enqueue|claim|finish|cancel|heartbeat|job)\(")
TASKS = """
import random, time, pgrondo
app = pgrondo.App()
app.task("fast")(lambda: None)
app.task("slow")(lambda: time.sleep(random.uniform(0.5, 3)))
app.task("flaky")(lambda: 1 / random.randrange(3))
app.serve()
"""


@contextlib.contextmanager
def running(folder, *args, url=None):
    environment = os.environ | {
        "HOME": str(folder),
        "PGRONDO_LOG": "error",
        "PYTHONPATH": str(Path(__file__).parent.parent.resolve() / "sdk/python/src"),
    }
    command = [Path(os.environ["PGRONDO_BIN"]).resolve(), "--json", *args]
    command[1:1] = ["--database-url", url] if url else []
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.terminate()


def produce(url, seconds):
    """Returns each enqueue's time, and how many jobs went to each queue."""
    db, dice = Session(url), random.Random(1)
    times, sent = [], dict.fromkeys(["fast", "slow", "flaky"], 0)
    started = time.monotonic()
    for n in range(seconds * RATE):
        time.sleep(max(0, started + n / RATE - time.monotonic()))
        (queue,) = dice.choices(list(sent), [40, 5, 15])
        options = {"max_attempts": 3, "backoff": "200ms"} if queue == "flaky" else {}
        before = time.perf_counter()
        job = db.enqueue(queue, queue=queue, **options)
        times.append(time.perf_counter() - before)
        sent[queue] += 1
        if dice.random() < 0.03:
            db.call("cancel", job)
            db.job(job)
    return times, sent


def read(url, until):
    db = Session(url)
    while time.monotonic() < until:
        db.run("BEGIN")
        db.rows("SELECT state, count(*) FROM pgrondo.jobs WHERE id %% 100 = %s GROUP BY 1", 0)
        time.sleep(random.uniform(0.1, 0.4))
        db.run("COMMIT")


def browse(port, until):
    while time.monotonic() < until:
        for page in PAGES:
            urllib.request.urlopen(f"http://127.0.0.1:{port}{page}").read()
        time.sleep(2)


def p99_ms(times):
    return round(statistics.quantiles(times, n=100)[98] * 1000, 2)


def load(folder, url, seconds, retention, held):
    with running(folder, "migrate", url=url) as migrate:
        assert migrate.wait() == 0
    db, port = Session(url), unused_port()
    db.call("configure", "retention", f"{retention}s")
    if held:
        db.call("hold_upkeep")
    queues = ["--queue", "fast", "--queue", "slow", "--queue", "flaky"]
    slots = ["--concurrency", "32", "--jobs-per-child", "32", "--poll", "off"]
    with (
        running(folder, "serve", "--listen", f"127.0.0.1:{port}", url=url),
        running(folder, "run", *queues, *slots, "--", sys.executable, "-c", TASKS, url=url),
        ThreadPoolExecutor(3) as pool,
    ):
        wait_until("the worker is up", lambda: db.rows("SELECT 1 FROM pgrondo.workers"))
        wait_until("the dashboard is up", lambda: is_listening(port))
        until = time.monotonic() + seconds
        others = [pool.submit(read, url, until) for _ in range(2)]
        others.append(pool.submit(browse, port, until))
        times, sent = produce(url, seconds)
        for other in others:
            other.result()
        wait_until("all have ended", lambda: db.value("SELECT sum(live) = 0 FROM pgrondo.tally"))
        if not held:
            left = "SELECT count(*) FROM pgrondo.jobs WHERE state <> 'dead'"
            wait_until("the history is gone", lambda: db.value(left) == 0, 60 + 3 * retention)

    fifths = [p99_ms(times[n * len(times) // 5 : (n + 1) * len(times) // 5]) for n in range(5)]
    return {
        "sent": sent,
        "tally": tally(db),
        "prunes": db.value("SELECT sum(pruned)::int FROM pgrondo.segments"),
        "blocked_prunes": db.value("SELECT sum(blocked)::int FROM pgrondo.segments"),
        "enqueue_p50_ms": round(statistics.median(times) * 1000, 2),
        "enqueue_p99_ms": p99_ms(times),
        "enqueue_p99_ms_by_fifth": fifths,
    }


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def waits_in(log):
    """The statements that waited for a table's lock for longer than deadlock_timeout."""
    statements = []
    for match in re.finditer(r"\[(\d+)\] LOG: .* still waiting for \w+ on relation", log):
        statement = re.compile(rf"\[{match[1]}\] STATEMENT: (.*)").search(log, match.end())
        statements.append(statement[1] if statement else "")
    return statements


def soak(seconds, retention):
    settings = ["log_lock_waits=on", "deadlock_timeout=2ms", "log_line_prefix=%m [%p] "]
    flags = [word for setting in settings for word in ("--set", setting)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        with running(folder, "dev", "--dir", "data", "--listen", "0", *flags) as dev:
            server = json.loads(dev.stdout.readline())["url"]
            urls = {run: make_conninfo(server, dbname=run) for run in ("pruning", "held")}
            with ThreadPoolExecutor(2) as pool:
                runs = {}
                for run, url in urls.items():
                    Session(server).run(f"CREATE DATABASE {run}")
                    runs[run] = pool.submit(load, folder, url, seconds, retention, run == "held")
                report = {run: future.result() for run, future in runs.items()}
            log = (folder / "data/postgres.log").read_text()
    waits = waits_in(log)
    return report | {
        "lock_errors": re.findall(r"ERROR: .*(?:lock|autovacuum).*", log),
        "table_lock_waits": len(waits),
        "hot_path_waits": [statement for statement in waits if HOT_CALL.search(statement)],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=900)
    parser.add_argument("--retention", type=int, default=30)
    print(json.dumps(soak(**vars(parser.parse_args())), indent=2))
