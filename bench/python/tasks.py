"""A child of `pgrondo run`. As it ends, it leaves what it ran in the working directory."""

import json
import os
import threading
import time
from pathlib import Path

import pgrondo

NAP = float(os.environ.get("BENCH_NAP_SECONDS", "0"))

app = pgrondo.App()
report = {"count": 0, "sum": 0, "began": time.time()}
counting = threading.Lock()


def count(n: int) -> None:
    report["count"] += 1
    report["sum"] += n


@app.task("noop")
def noop(n: int, filler: str) -> None:
    if NAP:
        time.sleep(NAP)
    count(n)


@app.task("everyday")
def everyday(n: int, filler: str) -> dict[str, int]:
    count(n)
    return {"ok": n}


@app.task("steps")
def steps(ctx: pgrondo.Context, n: int, filler: str) -> list[int]:
    results = [ctx.step(name, lambda: n) for name in "abc"]
    # Only these jobs share their child with others.
    with counting:
        count(n)
    return results


@app.task("echo")
def echo(n: int, filler: str) -> str:
    count(n)
    return filler


@app.on_stop
def leave_report() -> None:
    Path(f"{os.getpid()}.json").write_text(json.dumps(report))


app.serve()
