"""The producer. It keeps to a timetable, so a slow enqueue shows in the waits of later jobs."""

import itertools
import random
import threading
import time
from typing import Any

import psycopg
from psycopg.types.json import Jsonb

SHARES = {"everyday": 80, "retry": 3, "delay": 5, "key": 5, "unique": 5, "steps": 2}
DELAY = 1
TENANTS = 50


def job(sort: str, n: int, due: float) -> dict[str, Any]:
    options = {"max_attempts": 5, "timeout": "5m", "meta": {"request": n}} | {
        "retry": {"backoff": "500ms"},
        "delay": {"delay": DELAY},
        "key": {"key": f"tenant-{n % TENANTS}", "key_limit": 2},
        "unique": {"unique_key": f"order-{n}"},
    }.get(sort, {})
    return {
        "kind": {"retry": "flaky", "steps": "flow"}.get(sort, "work"),
        "args": {"n": n, "due": due + DELAY * (sort == "delay")},
        "options": options,
    }


def produce(url: str, rate: int, at_once: int, stop: threading.Event) -> int:
    """Returns how many jobs it enqueued."""
    dice, began = random.Random(1), time.time()
    with psycopg.connect(url, autocommit=True) as conn:
        for sent in itertools.count(step=at_once):
            due = began + sent / rate
            if stop.wait(due - time.time()):
                break
            sorts = dice.choices(list(SHARES), list(SHARES.values()), k=at_once)
            jobs = [job(sort, n, due) for n, sort in enumerate(sorts, sent)]
            conn.execute("SELECT count(*) FROM pgrondo.enqueue_jobs(%s)", [Jsonb(jobs)])
    return sent
