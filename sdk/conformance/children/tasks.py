"""The conformance tasks as sync Python functions."""

import ctypes
import json
import os
import subprocess
import threading
import time
from contextvars import ContextVar
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any

import pgrondo
from pgrondo import Context

app = pgrondo.App()
TENANT: ContextVar[str | None] = ContextVar("tenant", default=None)
UNSTORABLE = {"nan": float("nan"), "nul": "a\0b", "surrogate": "\ud800", "set": {1}}


@app.task
def noop() -> None:
    pass


@app.task
def echo(**args: Any) -> Any:
    return args


@app.task
def describe(ctx: Context) -> Any:
    names = ("id", "kind", "queue", "attempt", "max_attempts", "key", "meta")
    return {name: getattr(ctx, name) for name in names}


@app.task
def fail(message: str = "boom", nul: bool = False) -> None:
    raise ValueError(message + "\0" * nul)


@app.task
def fatal() -> None:
    raise pgrondo.Fatal("no such customer")


@app.task
def retry_once(ctx: Context) -> int:
    if ctx.attempt == 1:
        raise pgrondo.Retry("try again", delay="10ms")
    return ctx.attempt


@app.task
def snooze_once(ctx: Context) -> int:
    if ctx.checkpoint() is None:
        ctx.save_checkpoint("snoozed")
        raise pgrondo.Snooze(timedelta(milliseconds=10))
    return ctx.attempt


@app.task
def crash_once(ctx: Context) -> int:
    if ctx.attempt == 1:
        os._exit(3)
    return ctx.attempt


@app.task
def spin(ctx: Context) -> None:
    ctx.progress(0.5, "spinning")
    ctx.save_checkpoint("started")
    while True:
        pass


@app.task
def hang(ctx: Context) -> None:
    ctx.save_checkpoint(subprocess.Popen(["sleep", "600"]).pid)
    while True:
        try:
            time.sleep(600)
        except pgrondo.Cancelled:
            continue


@app.task
def gated(ctx: Context, gate: str) -> None:
    ctx.log("at the gate")
    while not Path(gate).exists():
        time.sleep(0.005)


@app.task
def until_stopped(ctx: Context, note: str) -> None:
    try:
        ctx.save_checkpoint("started")
        while True:
            time.sleep(0.005)
    finally:
        Path(note).touch()


@app.task
def whoami() -> Any:
    return {"pid": os.getpid(), "parent": os.getppid()}


@app.task
def hog(gate: str) -> None:
    # A call through PyDLL keeps the GIL, as a long regular expression does.
    script = f"touch {gate}.held; until [ -e {gate} ]; do sleep 0.01; done"
    ctypes.PyDLL(None).system(script.encode())


@app.task
def flow(ctx: Context, pause: float = 0.02) -> Any:
    first = ctx.step("first", lambda: ctx.attempt)
    ctx.sleep("pause", pause)
    if ctx.attempt == 1:
        raise pgrondo.Retry("try again", delay=0)
    return [first, ctx.attempt]


@app.task
def approval(ctx: Context, timeout: float) -> Any:
    try:
        return [ctx.wait_for_signal("approved", timeout), ctx.wait_for_signal("approved", timeout)]
    except pgrondo.SignalTimeout:
        return "timed out"


@app.task
def gather(ctx: Context) -> Any:
    return [{"id": parent.id, "result": parent.result} for parent in ctx.parents()]


@app.task
def spawn(ctx: Context) -> int:
    return ctx.enqueue(echo.options(queue=ctx.queue).job(parent=ctx.id))[0]


@app.task
def family(ctx: Context) -> Any:
    results = ctx.gather("both", [echo.options(queue=ctx.queue).job(n=n) for n in range(2)])
    name, payload = ctx.wait_for_any(["approve", "reject"])
    for n in range(20):
        ctx.emit(n)
    return [results, name, payload]


@app.task(chunk=3, chunk_wait="1h")
def rows(jobs: list[pgrondo.ChunkJob]) -> None:
    for job in jobs:
        if job.args["ok"]:
            job.succeed(len(jobs))
        else:
            job.fail("a bad row")


@app.task
def unstorable(what: str) -> Any:
    return {"value": UNSTORABLE[what]}


@app.task
def chatter() -> None:
    print('{"type":"completed","id":0}')


@app.task
def remember(name: str) -> str | None:
    before = TENANT.get()
    TENANT.set(name)
    return before


@app.on_stop
def say_goodbye() -> None:
    if "GOODBYE" in os.environ:
        Path(os.environ["GOODBYE"]).touch()


@app.task
def trace() -> Any:
    from opentelemetry.trace import get_current_span

    span: Any = get_current_span()
    return [f"{span.get_span_context().trace_id:032x}", f"{span.parent.span_id:016x}", span.name]


@cache
def database(thread: int) -> Any:
    import psycopg

    return psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)


@app.task
def transfer(ctx: Context, source: int, target: int, cents: int) -> None:
    conn = database(threading.get_ident())
    with conn.transaction():
        for account, change in sorted([(source, -cents), (target, cents)]):
            conn.execute("UPDATE accounts SET cents = cents + %s WHERE id = %s", [change, account])
        noop.options(queue="receipts").enqueue(conn)
        ctx.complete(conn, cents)
    # Widens the window between the commit and the report, where a kill must not repeat the job.
    time.sleep(0.01)


if "SCHEDULE" in os.environ:
    ticks = echo.options(queue=os.environ["SCHEDULE"]).job(tick=True)
    app.schedule(os.environ["SCHEDULE"], "* * * * * *", ticks, timezone="Europe/Berlin")

if "TRACING" in os.environ:
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.trace import set_tracer_provider

    set_tracer_provider(TracerProvider())

if __name__ == "__main__":
    app.serve(**json.loads(os.environ.get("SERVE", "{}")))
