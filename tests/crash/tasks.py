"""The worker's tasks. They note what they do in the file `journal`, which keeps its power."""

import contextlib
import os
import threading
import time
import uuid
from collections.abc import Iterator

import pgrondo
import psycopg

app = pgrondo.App()
journal = os.open("journal", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
local = threading.local()


def note(event: str, ctx: pgrondo.Context, value: str) -> None:
    os.write(journal, f"{event} {ctx.args['n']} {ctx.id} {value}\n".encode())


@contextlib.contextmanager
def noted_run(ctx: pgrondo.Context) -> Iterator[str]:
    run = uuid.uuid4().hex
    note("start", ctx, run)
    try:
        yield run
    except BaseException:
        note("stop", ctx, run)
        raise
    note("end", ctx, run)


def commit_effect(ctx: pgrondo.Context, run: str) -> None:
    if not hasattr(local, "conn") or local.conn.closed:
        local.conn = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)
    with local.conn.transaction():
        local.conn.execute("INSERT INTO effect VALUES (%s, %s)", [ctx.args["n"], run])
        ctx.complete(local.conn)
    note("effect", ctx, run)


@app.task
def work(ctx: pgrondo.Context, n: int, seconds: float = 0) -> int:
    with noted_run(ctx):
        time.sleep(seconds)
    return n


@app.task
def effect(ctx: pgrondo.Context, n: int) -> None:
    with noted_run(ctx) as run:
        commit_effect(ctx, run)


@app.task
def flow(ctx: pgrondo.Context, n: int) -> None:
    """Its step is read back a second later, so that many are saved before a cut and read after."""
    with noted_run(ctx) as run:
        note("step", ctx, ctx.step("draw", lambda: run))
        ctx.sleep("nap", 1)
        commit_effect(ctx, run)


app.serve()
