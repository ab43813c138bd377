"""A producer. It counts a job as enqueued only once the server has acknowledged the commit."""

import contextlib
import itertools
import random
import threading
from typing import Any

import psycopg
from psycopg.types.json import Jsonb

# Neither has a unique index, which would hide a second row.
TABLES = "CREATE TABLE purchase (n bigint, kind text); CREATE TABLE effect (n bigint, run text)"
SHARES = {"plain": 45, "effect": 20, "flow": 10, "slow": 4, "delay": 7, "key": 7, "unique": 7}
PAUSE = 0.04
numbers = itertools.count()


def job(sort: str) -> dict[str, Any]:
    n = next(numbers)
    options = {
        # It outlasts the retention, and so is carried out of its segment.
        "delay": {"delay": 5},
        "key": {"key": f"tenant-{n % 10}", "key_limit": 1},
        "unique": {"unique_key": f"purchase-{n}"},
    }
    return {
        "kind": sort if sort in ("effect", "flow") else "work",
        # A slow one is still running when the server is back, so a lost claim would show.
        "args": {"n": n} | ({"seconds": 3} if sort == "slow" else {}),
        "options": options.get(sort, {}),
    }


def produce(url: str, seed: int, acknowledged: dict[int, int], stop: threading.Event) -> None:
    """Adds each job's number and id to `acknowledged`. One transaction in ten rolls back."""
    dice = random.Random(seed)
    while not stop.wait(PAUSE):
        with contextlib.suppress(psycopg.OperationalError), psycopg.connect(url) as conn:
            while not stop.wait(dice.uniform(0, 2 * PAUSE)):
                sorts = dice.choices(list(SHARES), list(SHARES.values()), k=dice.randint(1, 5))
                jobs = [job(sort) for sort in sorts]
                ns, kinds = [each["args"]["n"] for each in jobs], [each["kind"] for each in jobs]
                insert = "INSERT INTO purchase SELECT * FROM unnest(%s::bigint[], %s::text[])"
                conn.execute(insert, [ns, kinds])
                ids = conn.execute("SELECT id FROM pgrondo.enqueue_jobs(%s)", [Jsonb(jobs)])
                if dice.random() < 0.1:
                    conn.rollback()
                else:
                    conn.commit()
                    acknowledged.update(zip(ns, (row[0] for row in ids), strict=True))
