"""Tasks for a worker over several databases, whose URLs are in `URLS` by name."""

import json
import os
import socket
import time
from pathlib import Path

import pgrondo
import psycopg
from pgrondo import _child

URLS = json.loads(os.environ["URLS"])
app = pgrondo.App(name="python")
line = _child.line


@app.task("leaf")
def leaf(ctx: pgrondo.Context):
    return ctx.database


@app.task("tour")
def tour(ctx: pgrondo.Context, home):
    step = ctx.step("where", lambda: home)
    child = ctx.call("leaf", leaf.options(queue=ctx.queue).job())
    ctx.emit(home)
    with psycopg.connect(URLS[ctx.database]) as conn:
        ctx.complete(conn, [ctx.database, ctx.id, step, child])


@app.task("hold")
def hold(ctx: pgrondo.Context, folder):
    Path(folder, f"{ctx.database}-{ctx.id}-{os.getpid()}").touch()
    while not Path(folder, "go").exists():
        if ctx.cancelled:
            raise RuntimeError("stopped")
        time.sleep(0.02)
    return ctx.database


@app.task("meet")
def meet(ctx: pgrondo.Context, folder):
    hold(ctx, folder)
    step = ctx.step("where", lambda: ctx.database)
    ctx.emit(ctx.database)
    with psycopg.connect(URLS[ctx.database]) as conn:
        ctx.complete(conn, [ctx.id, step])


@app.task("together", chunk=4)
def together(jobs):
    for job in jobs:
        job.succeed([job.database, job.id, job.args["home"]])


app.schedule("python-each", "0 0 1 1 *", leaf.job())
app.schedule("python-one", "0 0 1 1 *", leaf.job(), database="us")

if "NO_ALIASES" in os.environ:
    _child.line = lambda frame: line(frame | {"aliases": None})

if "LISTENER" in os.environ:
    import uvicorn

    conns = {name: psycopg.connect(url, autocommit=True) for name, url in URLS.items()}
    handler = app.handler(os.environ["JOBS_SECRET"], database=conns)
    server = uvicorn.Server(uvicorn.Config(handler.asgi, log_level="warning"))
    server.run([socket.socket(fileno=int(os.environ["LISTENER"]))])
else:
    app.serve()
