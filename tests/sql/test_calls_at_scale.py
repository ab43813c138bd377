"""Calls of many jobs, and jobs with many callers: each step is bounded, and the whole is linear.

PGRONDO_TEST_SCALE multiplies the sizes.
"""

import pytest
from calling import Caller, child
from psycopg.types.json import Jsonb
from shortcuts import start
from steps_of_work import assert_bounded, buffers, serving_costs
from test_waiters_at_scale import SCALE, count, finish_cost


@pytest.mark.parametrize("order", ["first to last", "last to first"])
def test_a_gather_is_linear(db, order):
    def costs_at(size):
        caller, jobs = Caller(db, f"caller of {size}"), [child()] * size

        def call_cost():
            arguments = caller.claim.lease, caller.id, Jsonb(jobs)
            return buffers(db, "call_jobs(%s, %s, 'work', %s)", *arguments)

        total = call_cost()
        caller.park()
        claims = [start(db, 250, "children") for _ in range(size // 250)]
        costs = []
        for claim in claims[:: 1 if order == "first to last" else -1]:
            assert db.state(caller.id) == "blocked"
            total += finish_cost(db, claim)
            costs += serving_costs(db, caller.queue)
        assert caller.runs()
        total += call_cost()
        assert caller.answer(jobs) == ["completed"] * size
        return total + sum(costs), sorted(costs)[len(costs) // 2]

    (small, small_step), (large, large_step) = costs_at(1000 * SCALE), costs_at(10_000 * SCALE)
    print(f"buffers in all: {small} -> {large}; of the median claim: {small_step} -> {large_step}")
    assert large <= 15 * small and large_step <= 2 * small_step


def test_a_walk_over_many_jobs_that_have_ended_goes_in_steps(db):
    def costs_at(blocks):
        caller = Caller(db, f"caller of {blocks}")
        caller.call([])
        db.run("UPDATE pgrondo.job_call SET last_live_block = %s", blocks)
        db.run(
            "INSERT INTO pgrondo.call_edge SELECT %s, n, 1, 1, 'work'"
            " FROM generate_series(1, %s) n",
            *(caller.id, blocks),
        )
        caller.park()
        costs = serving_costs(db, caller.queue)
        assert caller.runs()
        return costs

    assert_bounded(costs_at, 2100 * SCALE, factor=5)


def test_a_job_with_more_calls_than_a_claims_budget_is_woken_by_its_last(db):
    caller, names = Caller(db), [str(n) for n in range(30)]
    db.run("CREATE OR REPLACE FUNCTION pgrondo._call_budget() RETURNS int LANGUAGE sql RETURN 1")
    for name in names:
        caller.call([child(name)], name=name)
    caller.park(*names)
    assert len(serving_costs(db)) == 1 and not caller.runs()
    db.drain(names[-1])
    assert len(serving_costs(db)) == 1 and caller.runs()


def test_a_cancel_reaches_many_jobs_in_bounded_steps(db):
    def costs_at(size):
        caller = Caller(db)
        caller.wait_for([child(delay="1h")] * size)
        costs = [buffers(db, "cancel(%s)", caller.id), *serving_costs(db)]
        assert count(db, "children", "scheduled") == 0
        return costs

    assert_bounded(costs_at, 1000 * SCALE, factor=4)


def test_a_unique_job_wakes_many_callers_in_bounded_steps(db):
    db.run("CREATE OR REPLACE FUNCTION pgrondo._call_budget() RETURNS int LANGUAGE sql RETURN 20")

    def costs_at(size):
        queue = f"of {size}"
        db.enqueue_many(size, queue=queue)
        claim, jobs = db.claim(size, queue), Jsonb([child(unique_key="once")])
        sql = "SELECT pgrondo.call_jobs(%s, id, 'work', %s) FROM unnest(%s::bigint[]) id"
        db.run(sql, claim.lease, jobs, claim.ids)
        db.finish(claim, outcome="waiting", calls=["work"])
        serving_costs(db, queue)
        costs = [finish_cost(db, start(db, 1, "children")), *serving_costs(db, "children")]
        costs += serving_costs(db, queue)
        assert count(db, queue, "ready") == size
        return costs

    assert_bounded(costs_at, 80 * SCALE, factor=4)
