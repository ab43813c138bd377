"""What a type checker must see. mypy checks this file, and reports an `ignore` that is unused."""

from collections.abc import AsyncIterator, Iterator
from typing import Any, assert_type
from uuid import UUID

import pgrondo
import psycopg
import psycopg_pool
from pgrondo.django import aconnection
from pgrondo.django import app as django_app
from pgrondo.testing import AsyncRecorder, Recorder
from sqlalchemy import Connection, Engine, orm
from sqlalchemy.ext import asyncio as orm_async

app = pgrondo.App()


@app.task("greet", priority=1)
def greet(name: str) -> str:
    return name


@app.task
async def count(ctx: pgrondo.AsyncContext, upto: int) -> int:
    assert_type(await ctx.call("one", greet.job("Ada")), str)
    assert_type(await ctx.gather("all", [count.job(1)]), list[int])
    return await ctx.step("once", abs, upto)


def with_sync_drivers(
    conn: psycopg.Connection,
    cursor: psycopg.Cursor,
    pool: psycopg_pool.ConnectionPool,
    session: orm.Session,
    scoped: orm.scoped_session[orm.Session],
    core: Connection,
    engine: Engine,
) -> None:
    assert_type(greet("Ada"), str)
    assert_type(greet.options(delay="1m").enqueue(conn, name="Ada"), pgrondo.JobId)
    assert_type(count.enqueue(cursor, upto=3), pgrondo.JobId)
    assert_type(count.enqueue(pool, upto=3), pgrondo.JobId)
    assert_type(count.enqueue(session, upto=3), pgrondo.JobId)
    assert_type(count.enqueue(scoped, upto=3), pgrondo.JobId)
    assert_type(count.enqueue(core, upto=3), pgrondo.JobId)
    assert_type(count.enqueue(engine, upto=3), pgrondo.JobId)
    assert_type(count.enqueue(Recorder(), upto=3), pgrondo.JobId)
    assert_type(greet.enqueue_many(conn, [greet.job("Ada")]), list[pgrondo.JobId])
    assert_type(app.job(conn, 1), pgrondo.Job | None)
    assert_type(greet.wait(conn, 1), str)
    assert_type(count.wait(conn, 1), int)
    assert_type(app.wait_all(conn, [1]), list[Any])
    assert_type(app.watch(conn, 1), Iterator[pgrondo.FeedEntry])
    greet.enqueue(conn, name=1)  # type: ignore[call-overload]
    greet.enqueue("Ada", "Ada")  # type: ignore[call-overload]
    greet.job(name=1)  # type: ignore[arg-type]
    greet.enqueue_many(conn, ["Ada"])  # type: ignore[list-item]
    greet.options(dealy="1m")  # type: ignore[call-arg]
    app.cancel(1)  # type: ignore[call-overload]


async def with_async_drivers(
    conn: psycopg.AsyncConnection,
    cursor: psycopg.AsyncCursor,
    pool: psycopg_pool.AsyncConnectionPool,
    session: orm_async.AsyncSession,
    scoped: orm_async.async_scoped_session[orm_async.AsyncSession],
    core: orm_async.AsyncConnection,
    engine: orm_async.AsyncEngine,
) -> None:
    assert_type(await greet.enqueue(conn, "Ada"), pgrondo.JobId)
    assert_type(await greet.enqueue(cursor, "Ada"), pgrondo.JobId)
    assert_type(await greet.enqueue(pool, "Ada"), pgrondo.JobId)
    assert_type(await greet.enqueue(scoped, "Ada"), pgrondo.JobId)
    assert_type(await greet.enqueue(core, "Ada"), pgrondo.JobId)
    assert_type(await greet.enqueue(engine, "Ada"), pgrondo.JobId)
    assert_type(await greet.enqueue(AsyncRecorder(), "Ada"), pgrondo.JobId)
    assert_type(await greet.enqueue_many(session, [{"name": "Ada"}]), list[pgrondo.JobId])
    assert_type(await app.pause(conn, "default"), bool)
    assert_type(await greet.wait(engine, 1), str)
    assert_type(await count.wait(engine, 1), int)
    assert_type(app.watch(engine, 1), AsyncIterator[pgrondo.FeedEntry])
    greet.enqueue(session, "Ada")  # type: ignore[unused-coroutine]


@django_app.task(queue="mail")
def welcome(ctx: pgrondo.Context, reader: UUID) -> bool:
    return True


async def with_django(reader: UUID, conn: psycopg.Connection) -> None:
    assert_type(welcome.enqueue(reader), pgrondo.JobId)
    assert_type(welcome.options(delay=1).enqueue(reader=reader), pgrondo.JobId)
    assert_type(welcome.enqueue(conn, reader), pgrondo.JobId)
    assert_type(await welcome.aenqueue(reader), pgrondo.JobId)
    assert_type(welcome.enqueue_many([welcome.job(reader)]), list[pgrondo.JobId])
    assert_type(welcome.wait(1), bool)
    assert_type(await welcome.wait(aconnection, 1), bool)
    assert_type(django_app.cancel(1), bool)
    assert_type(await django_app.cancel(aconnection, 1), bool)
    assert_type(await django_app.wait_all(aconnection, [1]), list[Any])
    welcome.enqueue(reader="Ada")  # type: ignore[call-overload]
