"""Times every page of the dashboard over a large queue, and checks its counts against the truth."""

import html
import json
import random
import re
import subprocess
import time
import uuid
from collections import Counter
from itertools import count
from typing import Any
from urllib.request import urlopen

import psycopg

from .. import systems
from ..cell import Bench, Run
from ..driver import RunFailed, Setup
from ..trial import open_trial

JOBS = 5_000_000
KINDS = 1000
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
        self.streaming = 0
        self.kinds = (f"task_{n % KINDS}" for n in count())

    def run(self, query: str, *params: object) -> list[Any]:
        cursor = self.connection.execute(query, params)
        return cursor.fetchall() if cursor.description else []

    def enqueue(self, queue: str, jobs: int, **options: object) -> list[int]:
        query = """SELECT pgrondo.enqueue_many(%s, ARRAY(
            SELECT jsonb_build_object('account', n, 'note', md5(n::text))
            FROM generate_series(1, %s::int) n), %s, %s::jsonb)"""
        return list(self.run(query, next(self.kinds), jobs, queue, json.dumps(options))[0][0])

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

    def add_figures(self) -> None:
        """Two days of every kind's counts, each with 40 buckets of waits and 40 of run times."""
        counters = [0, 1, *range(290, 330), *range(550, 590)]
        counts = [390, 10, *[10] * 80]
        insert = """INSERT INTO pgrondo.kind_delta
            SELECT now() - make_interval(mins => %s), 'task_' || n, %s::int2[], %s::int8[]
            FROM generate_series(0, %s::int - 1) n"""
        for minutes in (*range(47 * 60, 120, -60), *range(120, 0, -5)):
            self.run(insert, minutes, counters, counts, KINDS)
        self.run("CALL pgrondo.maintain()")

    def add_features(self, made: Counter[str]) -> int:
        """Keys at their limit, subscriptions, and a job with a long feed, which it returns."""
        for key in range(200):
            self.enqueue("tenants", 20, key=f"tenant {key}", key_limit=1)
            self.run("SELECT pgrondo.subscribe(%s, 'order.#', 'task_0')", f"subscriber {key}")
        lease, jobs = random.getrandbits(62), list[int]()
        self.run("SELECT pgrondo.heartbeat(%s, %s::int8[], %s::jsonb)", *self.beat(lease))
        claim = "SELECT id FROM pgrondo.claim('tenants', %s, %s, 200) WHERE id IS NOT NULL"
        while len(jobs) < 200:
            jobs += [row[0] for row in self.run(claim, self.worker, lease)]
        self.leases.append(lease)
        made.update(running=200, blocked=200 * 19)
        append = "SELECT pgrondo.append_feed(%s::int8[], %s::int8[], %s::text[], %s::jsonb[])"
        self.run(append, *([value] * 10_000 for value in (lease, jobs[0], "emit", '"a token"')))
        return int(jobs[0])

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
            for part in range(min(3, jobs["ready"])):
                self.enqueue(queue, len(range(part, jobs["ready"], 3)), batch=batch)
            self.run("CALL pgrondo.maintain()")
            made.update(jobs)
        self.streaming = self.add_features(made)
        self.add_figures()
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


def search_to_the_end(base: str, path: str) -> tuple[list[float], float]:
    """Follows a search as the page's script does: each answer's time, and the whole time."""
    times, whole, page = fetch(base + path)
    while onward := re.search(r'data-next="/([^"]*)" data-unfinished', page):
        more, took, page = fetch(base + html.unescape(onward[1]))
        times, whole = times + more, whole + took
    return times, whole


def pages(total: int, streaming: int) -> dict[str, list[str]]:
    """Each group gives one figure."""
    lists = ["jobs", f"jobs?before={total // 2}", "jobs?queue=mail&state=dead", "jobs?kind=unheard"]
    rest = ["queue?queue=tenants", "subscriptions", f"jobs/{streaming}"]
    return {
        "small": [
            "queues",
            "queue?queue=mail",
            "workers",
            "schedules",
            "batches",
            "storage",
            *rest,
        ],
        "kinds": ["kinds", "kinds?range=day&sort=run"],
        "jobs": ["jobs/1", f"jobs/{total}", *lists, *(f"jobs?state={state}" for state in SHARES)],
        "search": [
            "jobs?search=unheard-of",
            "jobs?error=503",
            "jobs?search=account+7",
            "jobs?failed=true",
        ],
        "dead": ["dead"],
        "overview": ["", "?range=day", "bulk/replay?queue=mail", "bulk/discard?queue=mail"],
    }


def time_pages(base: str, groups: dict[str, list[str]]) -> dict[str, float]:
    slowest = dict.fromkeys([*groups, "filled"], 0.0)
    for _ in range(PASSES):
        for group, paths in groups.items():
            for path in paths:
                answers, whole, _page = fetch(base + path)
                slowest[group] = max(slowest[group], *answers)
                slowest["filled"] = max(slowest["filled"], whole)
        # Past the cache's floor, so that each pass makes the database answer again.
        time.sleep(2)
    answers, slowest["whole_search"] = search_to_the_end(base, "jobs?search=unheard-of")
    slowest["search"] = max(slowest["search"], *answers)
    slowest["slowest"] = max(slowest[group] for group in groups)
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
            filler = Filler(connection)
            made = filler.fill(bench.jobs(JOBS))
        serve = [str(bench.build.binary), "serve", "--listen", "0"]
        env = systems.environment(bench.build) | {"DATABASE_URL": trial.database.url}
        with subprocess.Popen(serve, env=env, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout
                base = server.stdout.readline().strip()
                figures = time_pages(base, pages(made.total(), filler.streaming))
                check_counts(fetch(base)[2], made)
                if f"of {KINDS:,}." not in fetch(base + "kinds")[2]:
                    raise RunFailed(f"the page of kinds does not list {KINDS} of them")
            finally:
                server.terminate()
    return Run(figures | {"jobs": made.total()})
