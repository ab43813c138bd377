#!/usr/bin/env python3
"""Times every page of the dashboard over a large queue, and checks its counts against the truth.

    scripts/bench-dashboard.py [--jobs 5000000] [--binary target/release/pgrondo]

It needs psycopg and DATABASE_URL, and works in a scratch schema, which it removes. It exits 1 if a
page was slower than the limit or a count was wrong.
"""

import argparse
import json
import os
import random
import re
import statistics
import subprocess
import sys
import time
import uuid
from collections import Counter
from typing import Any
from urllib.request import urlopen

import psycopg

LIMIT_MS = 300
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
    def __init__(self, connection: psycopg.Connection[Any], schema: str) -> None:
        self.connection, self.schema = connection, schema
        self.worker = uuid.uuid4()
        self.leases: list[int] = []

    def run(self, query: str, *params: object) -> list[Any]:
        cursor = self.connection.execute(query.replace("pgrondo.", f"{self.schema}."), params)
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
            print(f"\rfilled {made.total():,}", end="", file=sys.stderr)
        print(file=sys.stderr)
        tables = "SELECT tablename FROM pg_tables WHERE schemaname = %s"
        for (table,) in self.run(tables, self.schema):
            self.run(f"VACUUM (ANALYZE) pgrondo.{table}")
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


def measure(base: str, total: int, made: Counter[str], passes: int) -> bool:
    paths = ["", "?range=day", "queues", "queue?queue=mail", "jobs", "jobs/1", f"jobs/{total}"]
    paths += [f"jobs?state={state}" for state in SHARES]
    paths += [f"jobs?before={total // 2}", "jobs?queue=mail&state=dead", "jobs?kind=unheard_of"]
    paths += ["jobs?search=unheard-of", "jobs?error=503", "dead", "workers", "schedules"]
    paths += ["batches", "storage", "bulk/replay?queue=mail"]
    times: dict[str, list[float]] = {path: [] for path in paths}
    filled: dict[str, float] = {}
    for _ in range(passes):
        for path in paths:
            answers, whole, _ = fetch(base + path)
            times[path] += answers
            filled[path] = max(filled.get(path, 0), whole)
        # Past the cache's floor, so that each pass makes the database answer again.
        time.sleep(2)
    print(f"{'page':32}{'median ms':>12}{'slowest ms':>12}{'filled in ms':>14}")
    for path, answers in times.items():
        median = statistics.median(answers)
        print(f"/{path:31}{median:12.0f}{max(answers):12.0f}{filled[path]:14.0f}")

    overview = fetch(base)[2]
    shown = dict(re.findall(r'data-count="(\w+)">([\d,]+)', overview))
    shown["completed"] = re.findall(r"([\d,]+) jobs completed", overview)[0]
    wrong = {state: text for state, text in shown.items() if text != f"{made[state]:,}"}
    slowest = max(max(answers) for answers in times.values())
    print(f"\n{total:,} jobs; the slowest answer took {slowest:.0f} ms of {LIMIT_MS} allowed")
    print(f"wrong counts: {wrong}" if wrong else f"all {len(shown)} counts are right")
    return slowest < LIMIT_MS and len(shown) == 7 and not wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").splitlines()[0])
    parser.add_argument("--jobs", type=int, default=5_000_000)
    parser.add_argument("--passes", type=int, default=5)
    parser.add_argument("--binary", default=os.environ.get("PGRONDO_BIN", "target/release/pgrondo"))
    args = parser.parse_args()
    schema = f"dashboard_bench_{os.getpid()}"
    command = [args.binary, "--schema", schema]
    with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as connection:
        subprocess.run([*command, "migrate"], check=True)
        try:
            filler = Filler(connection, schema)
            made = filler.fill(args.jobs)
            truth = dict(filler.run("SELECT state, count(*) FROM pgrondo.jobs GROUP BY 1"))
            if truth != made:
                sys.exit(f"the fill meant {dict(made)}, but the view jobs has {truth}")
            serve = [*command, "serve", "--listen", "0"]
            with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
                try:
                    assert server.stdout
                    base = server.stdout.readline().strip()
                    passed = measure(base, made.total(), made, args.passes)
                finally:
                    server.terminate()
        finally:
            connection.execute(f"DROP SCHEMA {schema} CASCADE")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
