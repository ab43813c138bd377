"""The conformance tasks as async Python functions. Some stay sync, so that both share a child."""

import asyncio
import os
import subprocess
import time
from pathlib import Path
from typing import Any

import pgrondo
import tasks
from pgrondo import AsyncContext

app = pgrondo.App()
pools: list[Any] = []

for shared in (tasks.describe, tasks.chatter, tasks.crash_once):
    app.task(shared.function)


@app.task
async def noop() -> None:
    pass


@app.task
async def echo(**args: Any) -> Any:
    await asyncio.sleep(0)
    return args


@app.task
async def fail(message: str = "boom", nul: bool = False) -> None:
    raise ValueError(message + "\0" * nul)


@app.task
async def fatal() -> None:
    tasks.fatal()


@app.task
async def retry_once(ctx: AsyncContext) -> int:
    if ctx.attempt == 1:
        raise pgrondo.Retry("try again", delay="10ms")
    return ctx.attempt


@app.task
async def snooze_once(ctx: AsyncContext) -> int:
    if await ctx.checkpoint() is None:
        await ctx.save_checkpoint("snoozed")
        raise pgrondo.Snooze(0.01)
    return ctx.attempt


@app.task
async def spin(ctx: AsyncContext) -> None:
    ctx.progress(0.5, "spinning")
    await ctx.save_checkpoint("started")
    await asyncio.Event().wait()


@app.task
async def hang(ctx: AsyncContext) -> None:
    await ctx.save_checkpoint(subprocess.Popen(["sleep", "600"]).pid)
    time.sleep(600)


@app.task
async def gated(ctx: AsyncContext, gate: str) -> None:
    ctx.log("at the gate")
    while not Path(gate).exists():
        await asyncio.sleep(0.005)


@app.task
async def flow(ctx: AsyncContext, pause: float = 0.02) -> Any:
    first = await ctx.step("first", asyncio.sleep, 0, ctx.attempt)
    async with asyncio.TaskGroup() as group:
        group.create_task(ctx.sleep("pause", pause))
    if ctx.attempt == 1:
        raise pgrondo.Retry("try again", delay=0)
    return [first, ctx.attempt]


@app.task
async def approval(ctx: AsyncContext, timeout: float) -> Any:
    try:
        return [await ctx.wait_for_signal("approved", timeout) for _ in range(2)]
    except pgrondo.SignalTimeout:
        return "timed out"


@app.task
async def gather(ctx: AsyncContext) -> Any:
    return [{"id": parent.id, "result": parent.result} for parent in await ctx.parents()]


@app.task
async def spawn(ctx: AsyncContext) -> int:
    return (await ctx.enqueue(echo.options(queue=ctx.queue).job(parent=ctx.id)))[0]


@app.task
async def family(ctx: AsyncContext) -> Any:
    results = await ctx.gather("both", [echo.options(queue=ctx.queue).job(n=n) for n in range(2)])
    name, payload = await ctx.wait_for_any(["approve", "reject"])
    for n in range(20):
        ctx.emit(n)
    return [results, name, payload]


@app.task(chunk=3, chunk_wait="1h")
async def rows(jobs: list[Any]) -> None:
    tasks.rows(jobs)


@app.task
async def unstorable(what: str) -> Any:
    return tasks.unstorable(what)


@app.task
async def trace() -> Any:
    await asyncio.sleep(0)
    return tasks.trace()


@app.task
async def remember(name: str) -> str | None:
    await asyncio.sleep(0)
    return tasks.remember(name)


@app.on_stop
async def say_goodbye() -> None:
    tasks.say_goodbye()


@app.on_start
async def connect() -> None:
    if "LEDGER" in os.environ:
        import asyncpg

        pools.append(await asyncpg.create_pool(os.environ["DATABASE_URL"], min_size=1))


@app.task
async def transfer(ctx: AsyncContext, source: int, target: int, cents: int) -> None:
    await ctx.isolate()
    async with pools[0].acquire() as conn, conn.transaction(isolation="repeatable_read"):
        for account, change in sorted([(source, -cents), (target, cents)]):
            await conn.execute(
                "UPDATE accounts SET cents = cents + $1 WHERE id = $2", change, account
            )
        await noop.options(queue="receipts").enqueue(conn)
        await ctx.complete(conn, cents)
    await asyncio.sleep(0.01)


if __name__ == "__main__":
    app.serve()
