"""The worker's tasks. Each notes in the file `waits` how long after it was due it first started."""

import os
import time

import pgrondo

app = pgrondo.App()
waits = os.open("waits", os.O_WRONLY | os.O_APPEND)


def note_wait(ctx: pgrondo.AsyncContext, due: float) -> None:
    if ctx.attempt == 1:
        os.write(waits, f"{time.time() - due:.6f}\n".encode())


@app.task
async def work(ctx: pgrondo.AsyncContext, n: int, due: float) -> dict[str, int]:
    note_wait(ctx, due)
    return {"receipt": n}


@app.task
async def flaky(ctx: pgrondo.AsyncContext, n: int, due: float) -> dict[str, int]:
    note_wait(ctx, due)
    if ctx.attempt == 1:
        raise RuntimeError("a first attempt fails")
    return {"receipt": n}


@app.task
async def flow(ctx: pgrondo.AsyncContext, n: int, due: float) -> dict[str, int]:
    note_wait(ctx, due)
    first = await ctx.step("first", lambda: n)
    return {"receipt": await ctx.step("second", lambda: first)}


app.serve()
