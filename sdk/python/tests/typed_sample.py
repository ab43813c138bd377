"""What a type checker must see. mypy checks this file, and reports an `ignore` that is unused."""

from typing import assert_type

import pgrondo
import psycopg
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

app = pgrondo.App()


@app.task("greet", priority=1)
def greet(name: str) -> str:
    return name


@app.task
async def count(ctx: pgrondo.AsyncContext, upto: int) -> int:
    return await ctx.step("once", abs, upto)


def with_sync_drivers(conn: psycopg.Connection, session: Session) -> None:
    assert_type(greet("Ada"), str)
    assert_type(greet.options(delay="1m").enqueue(conn, name="Ada"), pgrondo.JobId)
    assert_type(count.enqueue(session, upto=3), pgrondo.JobId)
    assert_type(app.job(conn, 1), pgrondo.Job | None)
    greet.enqueue(conn, name=1)  # type: ignore[call-overload]
    greet.options(dealy="1m")  # type: ignore[call-arg]


async def with_async_drivers(conn: psycopg.AsyncConnection, session: AsyncSession) -> None:
    assert_type(await greet.enqueue(conn, "Ada"), pgrondo.JobId)
    assert_type(await greet.enqueue_many(session, [{"name": "Ada"}]), list[pgrondo.JobId])
    assert_type(await app.pause(conn, "default"), bool)
