import asyncio
from concurrent.futures import ThreadPoolExecutor

import asyncpg
import psycopg
import pytest
from pgrondo import JobFailed
from pgrondo.testing import drain

PATIENCE = 90


def test_many_async_waiters_share_one_connection_and_its_polls(url, conn, app, greet):
    ids = greet.enqueue_many(conn, [{"name": n} for n in range(200)])
    polls = []

    async def main():
        # asyncpg refuses a second query on a connection while one is running.
        mine = await asyncpg.connect(url)
        mine.add_query_logger(polls.append)
        waiters = [asyncio.create_task(app.wait(mine, id, PATIENCE)) for id in ids]
        while len(polls) < 2:
            await asyncio.sleep(0.001)
        assert len(polls) < 100
        waiters[0].cancel()
        await asyncio.to_thread(drain, app, conn)
        results = await asyncio.gather(*waiters[1:])
        await mine.close()
        return results

    assert asyncio.run(main()) == [f"Hello, {n}!" for n in range(1, 200)]


def test_threads_share_one_connection(url, conn, app, greet):
    ids = greet.enqueue_many(conn, [{"name": n} for n in range(8)])
    with psycopg.connect(url, autocommit=True) as mine, ThreadPoolExecutor(16) as threads:
        results = threads.map(lambda id: app.wait(mine, id, PATIENCE), ids * 2)
        drain(app, conn)
        assert list(results) == [f"Hello, {n}!" for n in range(8)] * 2


def test_a_wait_says_how_the_job_failed(conn, app, greet, fail):
    dead, cancelled = fail.enqueue(conn, 7), greet.enqueue(conn, "Ada")
    app.cancel(conn, cancelled)
    drain(app, conn, raise_errors=False)
    with pytest.raises(JobFailed, match="order 7 is missing"):
        app.wait(conn, dead)
    with pytest.raises(JobFailed, match="ended cancelled"):
        app.wait(conn, cancelled)
    with pytest.raises(LookupError, match="unknown"):
        app.wait(conn, 2**50)


def test_a_wait_times_out_and_leaves_the_job_alone(conn, app, greet):
    id = greet.enqueue(conn, "Ada")
    with pytest.raises(TimeoutError):
        app.wait(conn, id, timeout="0s 20ms")
    with pytest.raises(ValueError, match="not a duration"):
        app.wait(conn, id, timeout="2 months")
    assert app.job(conn, id).state == "ready"


def test_waiting_for_ones_own_uncommitted_job_is_refused(conn, app, greet):
    with conn.transaction(), pytest.raises(RuntimeError, match="commit before you wait"):
        app.wait(conn, greet.enqueue(conn, "Ada"))


def test_wait_all_keeps_the_order_and_raises_the_first_failure_at_once(conn, app, greet, fail):
    ada, bo = greet.enqueue_many(conn, [{"name": "Ada"}, {"name": "Bo"}])
    dead, never = fail.enqueue(conn, 7), greet.options(delay="1h").enqueue(conn, "Cy")
    drain(app, conn, raise_errors=False)
    assert app.wait_all(conn, [bo, ada, bo]) == ["Hello, Bo!", "Hello, Ada!", "Hello, Bo!"]
    assert app.wait_all(conn, []) == []
    with pytest.raises(JobFailed, match="order 7"):
        app.wait_all(conn, [never, dead], timeout=PATIENCE)
    with pytest.raises(TimeoutError, match=f"job {never} did not"):
        app.wait_all(conn, [never, dead], timeout=0, return_exceptions=True)
    found = app.wait_all(conn, [dead, ada, 2**50], return_exceptions=True)
    assert list(map(type, found)) == [JobFailed, str, LookupError]


@pytest.mark.parametrize("level", ["repeatable read", "serializable"])
def test_a_wait_is_refused_only_where_its_snapshot_cannot_change(url, conn, app, greet, level):
    id = greet.enqueue(conn, "Ada")
    with psycopg.connect(url, autocommit=True) as mine:
        mine.execute(f"SET default_transaction_isolation = '{level}'")
        with mine.transaction(), pytest.raises(RuntimeError, match=f"can never see job {id} end"):
            app.wait(mine, id, PATIENCE)
        with pytest.raises(TimeoutError):
            app.wait(mine, id, timeout=0.1)
        drain(app, conn)
        with mine.transaction():
            assert app.wait(mine, id) == "Hello, Ada!"
