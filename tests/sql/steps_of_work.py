"""Measures each transaction of a long piece of work, to show that none grows with the whole."""

import random

from shortcuts import fresh_rechecks


def buffers(db, call, *params):
    """What one call of a function reads."""
    sql = f"EXPLAIN (ANALYZE, BUFFERS, TIMING OFF, FORMAT JSON) SELECT * FROM pgrondo.{call}"
    (plan,) = db.value(sql, *params)
    return plan["Plan"]["Shared Hit Blocks"] + plan["Plan"]["Shared Read Blocks"]


def claim_cost(db, queue="default", max_jobs=0):
    return buffers(db, "claim(%s, %s, %s, %s)", queue, db.worker, random.getrandbits(62), max_jobs)


def serving_costs(db, queue="default"):
    """Serves a queue's rechecks to the end. Returns the buffers of each claim."""
    costs = [claim_cost(db, queue)]
    while fresh_rechecks(db, queue):
        assert len(costs) < 2000, "the rechecks never end"
        costs.append(claim_cost(db, queue))
    return costs


def assert_bounded(costs_at, size, factor=10):
    """`costs_at(size)` does the work, and returns the buffers of each of its transactions."""
    small, large = costs_at(size), costs_at(factor * size)
    print(f"{size}: {len(small)} steps, at most {max(small)} buffers, {sum(small)} in all")
    print(f"{factor * size}: {len(large)} steps, at most {max(large)} buffers, {sum(large)} in all")
    assert max(large) <= 2 * max(small), "one transaction grows with the work"
    assert sum(large) <= 2 * factor * sum(small), "the whole grows faster than the work"
