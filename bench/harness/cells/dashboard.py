"""Times every page of the dashboard over a large queue, and checks its counts against the truth."""

import json
import random
import re
import subprocess
import time
import uuid
from collections import Counter
from typing import Any
from urllib.request import urlopen

import psycopg

from .. import systems
from ..cell import Bench, Run
from ..driver import RunFailed, Setup
from ..trial import open_trial

JOBS = 5_000_000
PASSES = 5
ROUNDS = 100
QUEUES = ["default", "mail", "media", "reports"]
ERRORS = ["timeout after 30 s", "HTTP 503 from upstream", "no such user 42"]
# Each round makes these shares of its jobs, so that every state is spread over all ids.
SHARES = {
    "completed": 0.55,
    "cancelled": 0.005,
    "dead": 0.02,
    "retrying": 0.03,
    "running": 0.001,
    "scheduled": 0.08,
    "blocked": 0.014,
    "ready": 0.3,
}


class Filler:
    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self.connection = connection
        self.worker = uuid.uuid4()
        self.leases: list[int] = []

    def run(self, query: str, *params: object) -> list[Any]:
        cursor = self.connection.execute(query, params)
        return cursor.fetchall() if cursor.description else []

    def enqueue(self, queue: str, jobs: int, **options: object) -> list[int]:
        query = """SELECT pgrondo.enqueue_many(%s, ARRAY(
            SELECT jsonb_build_object('account', n, 'note', md5(n::text))
            FROM generate_series(1, %s::int) n), %s, %s::jsonb)"""
        return list(self.run(query, f"{queue}_task", jobs, queue, json.dumps(options))[0][0])

    def work(self, queue: str, jobs: int, outcome: dict[str, object] | None) -> None:
        """Runs new jobs ahead of the backlog. Without an outcome they stay running."""
        self.enqueue(queue, jobs, priority=1)
        while jobs:
            lease = random.getrandbits(62)
            self.run("SELECT pgrondo.heartbeat(%s, %s::int8[], %s::jsonb)", *self.beat(lease))
            claim = "SELECT id FROM pgrondo.claim(%s, %s, %s, %s::int) WHERE id IS NOT NULL"
            ids = [row[0] for row in self.run(claim, queue, self.worker, lease, min(jobs, 2000))]
            jobs -= len(ids)
            if outcome is None:
                self.leases.append(lease)
                continue
            outcomes = [json.dumps(outcome)] * len(ids) if outcome else None
            finish = "SELECT pgrondo.finish(%s::int8[], %s::int8[], %s::jsonb[])"
            self.run(finish, [lease] * len(ids), ids, outcomes)

    def beat(self, lease: int) -> tuple[object, ...]:
        return self.worker, [*self.leases, lease], json.dumps({"lease": "1d", "queues": QUEUES})

    def fill(self, total: int) -> Counter[str]:
        made: Counter[str] = Counter()
        for turn in range(ROUNDS):
            queue, error = QUEUES[turn % len(QUEUES)], ERRORS[turn % len(ERRORS)]
            jobs = {state: max(1, round(total * share / ROUNDS)) for state, share in SHARES.items()}
            failed = {"outcome": "failed", "error": error}
            self.work(queue, jobs["completed"], {})
            self.work(queue, jobs["cancelled"], {"outcome": "cancelled"})
            self.work(queue, jobs["dead"], failed | {"fatal": True})
            self.work(queue, jobs["retrying"], failed | {"delay": "30d"})
            self.work(queue, jobs["running"], None)
            later = self.enqueue(queue, jobs["scheduled"], delay="30d")
            self.enqueue(queue, jobs["blocked"], after=later[:1])
            batch = self.run("SELECT pgrondo.create_batch()")[0][0] if turn % 25 == 0 else None
            self.enqueue(queue, jobs["ready"], batch=batch)
            self.run("CALL pgrondo.maintain()")
            made.update(jobs)
        self.run("VACUUM ANALYZE")
        if (truth := dict(self.run("SELECT state, count(*) FROM pgrondo.jobs GROUP BY 1"))) != made:
            raise RunFailed(f"the fill meant {dict(made)}, but the view jobs has {truth}")
        return made


def fetch(url: str) -> tuple[list[float], float, str]:
    """Asks until the page is past "counting": each answer's time, the whole time, and the page."""
    began, times = time.perf_counter(), []
    while True:
        asked = time.perf_counter()
        with urlopen(url) as response:
            page = response.read().decode()
        times.append((time.perf_counter() - asked) * 1000)
        if response.status != 202:
            return times, (time.perf_counter() - began) * 1000, page


def pages(total: int) -> dict[str, list[str]]:
    """Each group gives one figure."""
    lists = ["jobs", f"jobs?before={total // 2}", "jobs?queue=mail&state=dead", "jobs?kind=unheard"]
    return {
        "small": ["queues", "queue?queue=mail", "workers", "schedules", "batches", "storage"],
        "jobs": ["jobs/1", f"jobs/{total}", *lists, *(f"jobs?state={state}" for state in SHARES)],
        "search": ["jobs?search=unheard-of", "jobs?error=503"],
        "dead": ["dead"],
        "overview": ["", "?range=day", "bulk/replay?queue=mail"],
    }


def time_pages(base: str, total: int) -> dict[str, float]:
    slowest = dict.fromkeys([*pages(total), "filled"], 0.0)
    for _ in range(PASSES):
        for group, paths in pages(total).items():
            for path in paths:
                answers, whole, _page = fetch(base + path)
                slowest[group] = max(slowest[group], *answers)
                slowest["filled"] = max(slowest["filled"], whole)
        # Past the cache's floor, so that each pass makes the database answer again.
        time.sleep(2)
    slowest["slowest"] = max(slowest[group] for group in pages(total))
    return {f"{group}_ms": ms for group, ms in slowest.items()}


def check_counts(overview: str, made: Counter[str]) -> None:
    shown = dict(re.findall(r'data-count="(\w+)">([\d,]+)', overview))
    shown["completed"] = re.findall(r"([\d,]+) jobs completed", overview)[0]
    truth = {state: f"{made[state]:,}" for state in SHARES if state != "cancelled"}
    if shown != truth:
        raise RunFailed(f"the overview shows {shown}, and not {truth}")


def measure(bench: Bench) -> Run:
    with open_trial(bench, Setup("pgrondo")) as trial:
        with psycopg.connect(trial.database.url, autocommit=True) as connection:
            made = Filler(connection).fill(bench.jobs(JOBS))
        serve = [str(bench.build.binary), "serve", "--listen", "0"]
        env = systems.environment(bench.build) | {"DATABASE_URL": trial.database.url}
        with subprocess.Popen(serve, env=env, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout
                base = server.stdout.readline().strip()
                figures = time_pages(base, made.total())
                check_counts(fetch(base)[2], made)
            finally:
                server.terminate()
    return Run(figures | {"jobs": made.total()})
