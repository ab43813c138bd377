"""The Python worker's tasks. The Rust worker has the same kinds, and task.sh the simple ones.

Each run notes its start and its end in the journal, and returns its own name as the result.
"""

import itertools
import os
import time

import pgrondo

MOMENT = 0.005
WORKER = os.environ["CHAOS_WORKER"]

app = pgrondo.App()
journal = os.open(f"{WORKER}.runs", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
serials = itertools.count(time.time_ns())


def note(event, n, ctx, run):
    os.write(journal, f"{event} {n} {ctx.id} {run} {time.time()}\n".encode())


def start(ctx, n):
    run = f"{WORKER}/{os.getpid()}.{next(serials)}"
    note("start", n, ctx, run)
    return run


def journaled(body):
    def task(ctx, n):
        run = start(ctx, n)
        body(ctx, n)
        note("end", n, ctx, run)
        return run

    app.task(body.__name__)(task)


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
        time.sleep(3600)


@journaled
def hang(ctx, n):
    """Only a cancel ends it."""
    time.sleep(3600)


@journaled
def gated(ctx, n):
    while not os.path.exists(f"gate-{n}"):
        time.sleep(MOMENT)


@journaled
def flow(ctx, n):
    stored = ctx.step("first", lambda: n)
    ctx.progress(0.5, "half way")
    ctx.sleep("nap", 10 * MOMENT)
    if (stored, ctx.wait_for_signal("go")) != (n, n):
        raise pgrondo.Fatal("it got another job's step or signal")


@app.task
def effect(ctx, n):
    # Children are replaced often, and most never need it.
    import psycopg

    run = start(ctx, n)
    note("end", n, ctx, run)
    with psycopg.connect(os.environ["DATABASE_URL"], prepare_threshold=None) as conn:
        conn.execute("INSERT INTO app.effect VALUES (%s)", [n])
        ctx.complete(conn, run)
    return run


if __name__ == "__main__":
    app.serve()
