"""Tasks that tell where they run. It serves by itself, or under a supervisor."""

import os

if "GEVENT" in os.environ:
    from gevent import monkey

    monkey.patch_all()

import logging
import sys
import time
from pathlib import Path

import pgrondo

if "LEAK" in os.environ:
    import psycopg

    leaked = psycopg.connect(os.environ["DATABASE_URL"])

app = pgrondo.App()
imported_by, started_by = os.getpid(), []
app.on_start(lambda: started_by.append(os.getpid()))
app.on_stop(lambda: Path("stopped").touch())
logging.basicConfig(level=logging.INFO)


@app.task
def whoami():
    return {"pid": os.getpid(), "imported_by": imported_by, "started_by": started_by}


@app.task
def crash():
    os._exit(3)


@app.task
def debug(answer):
    breakpoint()
    return answer


@app.task
def gated(ctx):
    try:
        Path("began").touch()
        while not Path("gate").exists():
            time.sleep(0.005)
    finally:
        Path("ended").write_text(str(ctx.stop_reason))


@app.task
def block():
    try:
        time.sleep(600)
    finally:
        Path("cleaned").touch()


@app.task
async def chatter(n):
    log = logging.getLogger("shop")
    log.debug("not shown")
    log.warning("card %d declined", n, extra={"order": {"n": n}, "odd": {float("nan")}})
    try:
        raise KeyError(n)
    except KeyError:
        log.exception("it broke")


@app.task
def print_json():
    print('{"event": "paid", "level": "error", "cents": 1200}', file=sys.stderr)


if __name__ == "__main__":
    if "TWICE" in os.environ:
        import plain

        plain.app.task("late")(lambda: "served")
    app.serve(queues=[os.environ["QUEUE"]], flags=["--poll=off"])
