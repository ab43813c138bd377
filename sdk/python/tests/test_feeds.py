"""Following feeds. The test plays the worker, so that it decides when each entry is written."""

import asyncio
import json
import uuid

import asyncpg
import psycopg
import pytest
from conftest import SCHEMA
from kit.waiting import PATIENCE
from pgrondo import _polling
from psycopg.sql import SQL, Identifier


class Running:
    def __init__(self, conn, greet, queue, count=1):
        self.conn = conn
        self.ids = greet.enqueue_many(conn, [{"name": "Ada"}] * count)
        self.id = self.ids[0]
        self._call("claim(%s, %s, 7, %s)", queue, uuid.uuid4(), count)

    def _call(self, call, *params):
        query = SQL("SELECT * FROM {}." + call).format(Identifier(SCHEMA))
        return self.conn.execute(query, params).fetchall()

    def emit(self, *values):
        ids = [int(id) for id in self.ids for _ in values]
        texts = [json.dumps(value) for value in values] * len(self.ids)
        call = "append_feed(%s::bigint[], %s::bigint[], %s::text[], %s::jsonb[])"
        assert self._call(call, [7] * len(ids), ids, ["emit"] * len(ids), texts) == []

    def finish(self):
        ids = list(map(int, self.ids))
        assert self._call("finish(%s::bigint[], %s::bigint[])", [7] * len(ids), ids) == []


@pytest.fixture
def job(conn, greet, queue):
    return Running(conn, greet, queue)


def test_a_follower_gets_each_entry_live_and_ends_with_the_job(conn, app, job):
    follower = app.watch(conn, job.id, timeout=PATIENCE)
    job.emit("a")
    first = next(follower)
    assert (first.seq, first.type, first.value, first.at.year > 2000) == (1, "emit", "a", True)
    job.emit(*range(2500))
    job.finish()
    assert [entry.value for entry in follower] == list(range(2500))
    assert [entry.seq for entry in app.watch(conn, job.id, after=2499)] == [2500, 2501]
    assert app.feed(conn, job.id)[0] == first and len(app.feed(conn, job.id, after=1)) == 2500


def test_followers_of_one_job_each_keep_their_own_place(url, app, job):
    # The page of the first stops short of the second's place, which must not pass for the end.
    job.emit(*range(1, 3001))
    job.finish()

    async def follow(mine, after):
        return [entry.value async for entry in app.watch(mine, job.id, after, PATIENCE)]

    async def main():
        mine = await asyncpg.connect(url)
        found = await asyncio.gather(*(follow(mine, after) for after in (0, 0, 2900, 3000)))
        await mine.close()
        return found

    assert asyncio.run(main()) == [list(range(after + 1, 3001)) for after in (0, 0, 2900, 3000)]


def test_a_thousand_followers_share_one_connection_and_its_polls(url, conn, app, greet, queue):
    jobs, polls, started = Running(conn, greet, queue, 1000), [], []

    async def follow(mine, id):
        values = []
        async for entry in app.watch(mine, id, timeout=PATIENCE):
            values.append(entry.value)
            started.append(id)
            if len(started) == 1000:
                jobs.emit("b", "c")
                jobs.finish()
        return values

    async def main():
        mine = await asyncpg.connect(url)
        mine.add_query_logger(polls.append)
        jobs.emit("a")
        found = await asyncio.gather(*(follow(mine, id) for id in jobs.ids))
        await mine.close()
        return found

    assert asyncio.run(main()) == [["a", "b", "c"]] * 1000
    assert len(polls) < 50


def test_an_abandoned_follower_leaves_nothing_behind(conn, app, job):
    job.emit("a")
    follower = app.watch(conn, job.id)
    next(follower)
    assert _polling._groups == {}


def test_a_follower_says_why_it_cannot_go_on(url, conn, app, job):
    with pytest.raises(LookupError, match="unknown"):
        list(app.watch(conn, 2**50))
    with pytest.raises(ValueError, match="after is the seq"):
        app.watch(conn, job.id, after=-1)
    with pytest.raises(TimeoutError, match=f"job {job.id} did not end"):
        list(app.watch(conn, job.id, timeout="10ms"))
    with psycopg.connect(url) as frozen, pytest.raises(RuntimeError, match="can never see"):
        frozen.isolation_level = psycopg.IsolationLevel.SERIALIZABLE
        list(app.watch(frozen, job.id, timeout=PATIENCE))


def test_a_job_that_never_stops_emitting_still_times_out(conn, app, job):
    job.emit(0)
    with pytest.raises(TimeoutError):
        for entry in app.watch(conn, job.id, timeout=0):
            assert entry.seq == 1
            job.emit(0)
