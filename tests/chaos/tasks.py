"""The Python worker's tasks. Node and Rust have the same kinds, and task.sh the simple ones.

Each run notes its start and its end in the journal, and returns its own name as the result. What
a body returns is noted as what it saw. Rust lacks `loud`, `killed` and `subscriber`.
"""

import itertools
import json
import os
import signal
import socket
import sys
import time

import pgrondo

MOMENT = 0.005
WORKER = os.environ["CHAOS_WORKER"]

app = pgrondo.App(name="chaos-python")
journal = os.open(f"{WORKER}.runs", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
serials = itertools.count(time.time_ns())


def note(event, n, ctx, run, saw=None):
    os.write(journal, f"{event} {n} {ctx.id} {run} {time.time()} {json.dumps(saw)}\n".encode())


def start(ctx, n):
    run = f"{WORKER}/{os.getpid()}.{next(serials)}"
    note("start", n, ctx, run)
    return run


def sleep_until_stopped():
    """In naps, since a thread is interrupted only between them, and some ways kill nothing."""
    while True:
        time.sleep(10 * MOMENT)


def journaled(body):
    def task(ctx, n):
        run = start(ctx, n)
        note("end", n, ctx, run, saw=body(ctx, n))
        return run

    app.task(body.__name__)(task)


def connect():
    # Children are replaced often, and most never need it.
    import psycopg

    return psycopg.connect(os.environ["DATABASE_URL"], prepare_threshold=None)


@app.task
def plain(ctx, n):
    start(ctx, n)


@journaled
def work(ctx, n):
    time.sleep(MOMENT)


@journaled
def flaky(ctx, n):
    if ctx.attempt == 1:
        raise RuntimeError("a first attempt fails")


@journaled
def fatal(ctx, n):
    raise pgrondo.Fatal("as planned")


@journaled
def snooze(ctx, n):
    if ctx.checkpoint() is None:
        ctx.save_checkpoint(True)
        raise pgrondo.Snooze(10 * MOMENT)


@journaled
def slow(ctx, n):
    """Its first attempt runs into its timeout."""
    if ctx.attempt == 1:
        sleep_until_stopped()


@journaled
def hang(ctx, n):
    """Only a cancel ends it."""
    sleep_until_stopped()


@journaled
def gated(ctx, n):
    while not os.path.exists(f"gate-{n}"):
        time.sleep(MOMENT)


@journaled
def loud(ctx, n):
    """It prints 512 KiB."""
    sys.stderr.write(("x" * 4095 + "\n") * 128)


@journaled
def flow(ctx, n):
    stored = ctx.step("first", lambda: n)
    ctx.progress(0.5, "half way")
    ctx.sleep("nap", 10 * MOMENT)
    if (stored, ctx.wait_for_signal("go")) != (n, n):
        raise pgrondo.Fatal("it got another job's step or signal")


@app.task
def effect(ctx, n):
    run = start(ctx, n)
    note("end", n, ctx, run)
    with connect() as conn:
        conn.execute("INSERT INTO app.effect VALUES (%s)", [n])
        ctx.complete(conn, run)
    return run


@journaled
def throttled(ctx, n):
    if ctx.checkpoint() is None:
        ctx.save_checkpoint(True)
        raise pgrondo.Snooze(10 * MOMENT, scope="key")


@journaled
def killed(ctx, n):
    if "PGRONDO_POOL" not in os.environ:
        raise RuntimeError("this process is no supervisor's child, so none would replace it")
    os.kill(os.getpid(), signal.SIGKILL)


@app.task
def notice(ctx, job, kind, queue, error):
    n = ctx.meta["n"]
    note("end", n, ctx, start(ctx, n), saw=job)


@journaled
def callback(ctx, n):
    return ctx.meta["batch"]


def call_children(ctx, **how):
    jobs = [pgrondo.NewJob(**child) for child in ctx.meta["children"]]
    return ctx.gather("children", jobs, **how)


@journaled
def parent(ctx, n):
    results = call_children(ctx, return_exceptions=True)
    return [each.state if isinstance(each, pgrondo.ChildFailed) else each for each in results]


@journaled
def doomed_parent(ctx, n):
    call_children(ctx, detach=ctx.meta["detach"])
    ctx.wait_for_signal("nobody sends this")


@journaled
def cancel_parent(ctx, n):
    """It waits for the call, so that the ledger can count on the children.

    A run may cancel and then die. By the next, the parent may have been pruned with its call.
    """
    with connect() as conn:
        sql = """SELECT pgrondo.cancel(%(id)s)
                 WHERE EXISTS (SELECT FROM pgrondo.called_jobs(%(id)s))
                    OR EXISTS (SELECT FROM pgrondo.results(ARRAY[%(id)s::bigint]))"""
        if not conn.execute(sql, {"id": ctx.meta["parent"]}).fetchall():
            raise pgrondo.Snooze(40 * MOMENT)


@journaled
def choose(ctx, n):
    return ctx.wait_for_any(["approve", "reject"])


@journaled
def stumble(ctx, n):
    """It fails once after each step."""
    for step in range(ctx.meta["steps"]):
        is_new = []
        ctx.step(str(step), is_new.append, True)
        if is_new:
            raise RuntimeError("it stumbles")


@app.task
def chatty(ctx, n):
    run = start(ctx, n)
    for line in range(ctx.meta["lines"]):
        (ctx.emit if line % 2 else ctx.log)(f"{run} {line}")
        time.sleep(MOMENT)
    note("end", n, ctx, run)
    return run


@app.task(chunk=4, chunk_wait=10 * MOMENT)
def chunked(jobs):
    for job in jobs:
        n = job.args["n"]
        run = start(job, n)
        note("end", n, job, run, saw=len(jobs))
        if job.meta["fails"]:
            job.fail(pgrondo.Fatal("as planned"))
        else:
            job.succeed(run)


@app.task(queue="python", max_attempts=1000, backoff="20ms")
def subscriber(ctx, n):
    """The payload's own number is that of the other subscriber's job."""
    run = start(ctx, n + 1)
    note("end", n + 1, ctx, run, saw=ctx.meta["topic"])
    return run


app.subscribe("of the code", "#.paid", subscriber)
app.schedule("renamed-python", "@every 5000w", plain.job(n=0))


def serve_over_http(listener):
    import uvicorn
    from psycopg_pool import ConnectionPool

    settings = {"min_size": 1, "max_size": 4, "timeout": 2, "kwargs": {"prepare_threshold": None}}
    with ConnectionPool(os.environ["DATABASE_URL"], reconnect_timeout=2, **settings) as pool:
        handler = app.handler(os.environ["CHAOS_SECRET"], database=pool)
        uvicorn.Server(uvicorn.Config(handler.asgi, log_level="warning")).run([listener])


if "CHAOS_LISTENER" in os.environ:
    serve_over_http(socket.socket(fileno=int(os.environ["CHAOS_LISTENER"])))
else:
    app.serve(**json.loads(os.environ.get("CHAOS_SERVE", "{}")))
